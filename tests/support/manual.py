"""Finds the blocks of a manual, runs them, and holds them to the output that they promise.

A fenced block of sh or python runs as written. Any other block needs an entry in FRAMES, which
supplies what the text leaves to the reader, or in NOT_RUN, which says why it cannot run.

A comment at the end of a line is the whole output of that line's command, unless it ends with a
full stop, which makes it prose. For a command that prints a report, FIELDS says which part is meant.
"""

import dataclasses
import os
import re
import subprocess
import textwrap

from harness import clean_environment


@dataclasses.dataclass(frozen=True)
class Block:
    language: str | None  # This is None for an indented block.
    code: str

    @property
    def runs_as_written(self):
        return self.language in ("sh", "python")

    def entry_in(self, table):
        """The value of the first key that the block starts with."""
        return next((value for key, value in table.items() if self.code.startswith(key)), None)


@dataclasses.dataclass(frozen=True)
class Frame:
    """A program in which the line BLOCK stands for the block."""

    language: str
    program: str
    replacements: dict = dataclasses.field(default_factory=dict)
    needs: str | None = None  # This is "torch" or "postgres".

    def around(self, block):
        code = block.code
        for old, new in self.replacements.items():
            assert old in code, f"{old!r} is no longer in this block:\n{code}"
            code = code.replace(old, new)
        program = re.sub(
            r"^( *)BLOCK\n",
            lambda line: textwrap.indent(code, line[1]),
            textwrap.dedent(self.program),
            flags=re.M,
        )
        return Block(self.language, program)


def pages(source):
    return {page.name: page for page in [source / "README.md", *sorted(source.glob("docs/*.md"))]}


def blocks(text):
    fenced = r"^```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^```"
    indented = r"(?<=\n\n)(?P<indented>    .*\n(?:\n*    .*\n)*)"
    return [
        Block(found["language"], found["fenced"] or textwrap.dedent(found["indented"]))
        for found in re.finditer(f"{fenced}|{indented}", text + "\n", re.M)
    ]


# By a part of a command, the pattern whose group is the field of its report that a comment shows.
FIELDS = {
    "OptimizerService/Step": r'"point": \{\s*"values": \[\s*(\S+)\s*\]',
    "gradus set net learning_rate": r"^ +learning_rate +(\S+)$",
    "gradus load": r"^steps .*, (\w+)$",
    "gradus list": r"^valley +\S+ +\d+ +(\S+)",
    "gradus import": r"^state +(\w+)",
    "gradus analyze 1 100": r"^1 +\S+ +(\S+)",
    "gradus diagnose": r"\A(\w+):",
    '|| echo "exit $?"': r"^(.*)\n\Z",
}

NOT_RUN = {
    "./dev demo\n./dev test": "It builds the project, and then runs these very tests.",
    "./dev serve": "It builds the project, and then takes the user's own port and data folder.",
    "./dev build\nninja": "It installs into the system. test_packages.py checks the packages.",
    "pip install": "It changes the environment. test_packaging.py installs the package apart.",
    "export GRADUS_TOKEN=$(openssl rand -hex 32)\ndocker": "It needs Docker and a cluster.",
    "sudo groupadd": "It changes the system's groups. test_leaks.py checks --allow-group.",
    "docker compose": "It needs Docker and a cluster. test_containers.py checks these files.",
    "gradus (CLI) ─": "It is a diagram.",
    "α ← max(": "It is a formula.",
}

_BOWL = """
    echo 3 > start.txt
    simulate() { awk '{ printf "%.17g %.17g\\n", ($1 - 1) ^ 2, 2 * ($1 - 1) }'; }
    export -f simulate
"""

# A server runs until it is stopped, so this stands in for the reader. It lets the server start,
# writes the ids of its sessions to the file `served`, and stops it.
_SERVE = """
    export GRADUS_LISTEN=127.0.0.1:0 XDG_STATE_HOME=$PWD
    gradus-server() {
      if [[ $* =~ --(backup|check|salvage) ]]; then command gradus-server "$@"; return; fi
      : > log
      env gradus-server "$@" 2> log &
      local server=$! code=0
      until grep -q 'listening on' log; do kill -0 $server || { cat log >&2; return 1; }; sleep 0.02; done
      local address=$(sed -n 's/.*listening on //p' log)
      gradus --server $address create new --method adam --dimension 1 > /dev/null &&
        gradus --server $address list | awk 'NR > 1 { print $1 }' | xargs > served || code=$?
      kill $server
      wait $server
      return $code
    }
"""

_WORKERS = """
    import concurrent.futures
    import numpy as np
    import gradus

    client = gradus.Client()
    x0 = np.zeros(2)
"""

# The loop may end its shell, so it gets one of its own.
_BATCH_LOOP = Frame(
    "sh",
    _BOWL
    + """
    gradus create ID --method gradient_descent --set learning_rate=0.25 --start start.txt --max-steps 3
    (
    BLOCK
    )
    gradus solution ID  # 1.25
    """,
)

# The manual of 0.1 never changes, so these entries stay even if today's manual drops their blocks.
FRAMES_OF_0_1 = {
    "gradus run ID": Frame(
        "sh",
        _BOWL
        + """
    BLOCK
    gradus solution ID | xargs printf '%.4f'  # 1.0000
    """,
        {"FILE": "start.txt", "COMMAND...": "bash -c simulate"},
    ),
    "while gradus ask ID": _BATCH_LOOP,
    "import gradus.torch": Frame(
        "python",
        """
    import torch

    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    BLOCK
    model(torch.ones(1)).backward()
    optimizer.step()
    print(optimizer.session.id, round(model.weight.item(), 6))  # run-7 -0.001
    """,
        needs="torch",
    ),
    "gradus-server --listen 0.0.0.0": Frame(
        "sh",
        _SERVE
        + """
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server \\
      -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt
    openssl rand -hex 32 > tokens
    export GRADUS_TOKEN=$(cat tokens) GRADUS_TLS_CA=server.crt
    BLOCK
    cat served  # new
    """,
        {"0.0.0.0:50051": "127.0.0.1:0"},  # A test listens on loopback only.
    ),
    "gradus-server --data DIR --backup": Frame(
        "sh",
        _SERVE
        + """
    ln -s data DIR
    gradus create kept --method adam --dimension 1
    BLOCK
    cat served  # kept new
    """,
    ),
    "gradus-server --postgres": Frame(
        "sh",
        _SERVE
        + """
    BLOCK
    cat served  # new
    """,
        {"postgresql://gradus@db/gradus": '"$DATABASE"'},
        needs="postgres",
    ),
    'session = client.create(x0, "lbfgs"': Frame(
        "python",
        _WORKERS
        + """
    def work(rank):
        my_rows, gradient, value = range(rank + 1), [1, 1], rank
        BLOCK
        return session.step, round(session.progress.value, 9)

    print(set(concurrent.futures.ThreadPoolExecutor(4).map(work, range(4))))  # {(2, 2.0)}
    """,
    ),
    'session = client.create(x0, "adam"': Frame(
        "python",
        _WORKERS
        + """
    for rank in range(4):
        BLOCK
        session.tell([1, -1])
    print(session.solution().round(6))  # [-0.004  0.004]
    """,
    ),
    "table = client.create": Frame(
        "python",
        _WORKERS
        + """
    gradient = np.ones((2, 64))
    BLOCK
    print(rows.shape, np.flatnonzero(table.solution().any(axis=1)))  # (2, 64) [ 3 17]
    """,
        {"1_000_000": "10_000"},  # The table as written would put half a gigabyte on the disk.
    ),
}

# Frames for blocks that were written since go here.
FRAMES = FRAMES_OF_0_1 | {
    "while :; do\n  gradus ask ID": _BATCH_LOOP,
    "gradus-server --data DIR --check": Frame(
        "sh",
        _SERVE
        + """
    ln -s data DIR
    gradus create kept --method adam --dimension 1
    BLOCK
    gradus-server --data NEW_DIR
    cat served  # kept new
    """,
    ),
    "gradus show ID.salvaged": Frame(
        "sh",
        """
    gradus create ID --method adam --dimension 1
    gradus create ID.salvaged --method adam --start <(echo 7)
    BLOCK
    gradus solution ID  # 7
    """,
    ),
}

_MARK = "-- a promise --"


def _mark_promises(block):
    """Returns the code with marks around each command that promises output, and the promises."""
    mark = f"echo '{_MARK}'" if block.language == "sh" else f"print('{_MARK}')"
    code, promises = [], []
    for command in re.findall(r"(?:.*\\\n)*.*\n", block.code):
        comment = re.search(r"\S  +# (.*[^.\n])$", command)
        if comment is None:
            code.append(command)
            continue
        line = re.match(" *", command)[0] + mark + "\n"
        code += [line, command, line]
        promises.append((command, comment[1]))
    return "".join(code), promises


def run(block, server, folder, cli_program, python, **variables):
    """Runs one block against the server. Its `gradus-server` is the server's own program."""
    programs = folder / "programs"
    if not programs.exists():
        programs.mkdir()
        (programs / "gradus").symlink_to(cli_program)
        (programs / "gradus-server").symlink_to(server.program)
    path = os.pathsep.join([str(programs), str(python.parent), os.environ["PATH"]])
    code, promises = _mark_promises(block)
    interpreter = ["bash", "-euo", "pipefail"] if block.language == "sh" else [python]
    done = subprocess.run(
        [*interpreter, "-c", code.replace("127.0.0.1:50051", server.address)],
        cwd=folder,
        capture_output=True,
        text=True,
        env=clean_environment(PATH=path, GRADUS_SERVER=server.address, **variables),
        timeout=600,
    )
    assert done.returncode == 0, block.code + done.stderr
    outputs = done.stdout.split(_MARK + "\n")[1::2]
    for (command, promised), output in zip(promises, outputs, strict=True):
        pattern = next((FIELDS[part] for part in FIELDS if part in command), r"\A(?s:(.*?))\n?\Z")
        shown = re.findall(pattern, output, re.M)
        assert shown == [promised], f"{command}does not print what it promises, but:\n{output}"


def unaccounted_for(source):
    """The blocks that would neither run nor have a reason not to."""
    return [
        f"{name}: {block.code}"
        for name, page in pages(source).items()
        for block in blocks(page.read_text())
        if not (block.runs_as_written or block.entry_in(FRAMES) or block.entry_in(NOT_RUN))
    ]


def framed_blocks(source):
    """The blocks that have a frame, each inside it, by the frame's key."""
    found = [
        (start, frame.around(block))
        for page in pages(source).values()
        for block in blocks(page.read_text())
        for start, frame in FRAMES.items()
        if block.code.startswith(start) and not block.runs_as_written
    ]
    assert len(dict(found)) == len(found), "two blocks start with the same key of FRAMES"
    return dict(found)
