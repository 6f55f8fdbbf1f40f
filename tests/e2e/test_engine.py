"""file:DIR, and no address at all."""

import contextlib
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import time

import numpy as np
import pytest
from engines import OWN_NETWORK, cli, end_engines, engines_of, is_alive, python, run, with_engine
from harness import CLI, SERVER, Server, wait_until

import gradus

CREATE = ["create", "a", "--method", "adam", "--dimension", 2]
LIST = "import gradus, sys; print(*(s.id for s in gradus.Client(*sys.argv[1:]).list()))"
# It prints the error as the command line does, with no traceback.
REFUSED = """
import gradus, sys
try:
    gradus.Client(sys.argv[1]).list()
except gradus.GradusError as error:
    sys.exit(f"gradus: {error}")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", with_engine()["PATH"])
    yield tmp_path / "data"
    end_engines(tmp_path / "data")


def listed(folder, **options):
    return [line.split()[0] for line in cli(folder, "list", **options).stdout.splitlines()[1:]]


def assert_both_refuse(folder, *words, prefix=(), cli_program=CLI, **variables):
    address = f"file:{folder}"
    for command, code in (
        ([cli_program, "--server", address, "list"], 4),
        ([sys.executable, "-c", REFUSED, address], 1),
    ):
        (line,) = run(*prefix, *command, expect=code, seconds=20, **variables).stderr.splitlines()
        assert all(word in line for word in words), line


WORKER = """
import gradus, numpy, sys, time
address, name, pause = sys.argv[1:]
print(flush=True)
sys.stdin.read()
session = gradus.Client(address).create(numpy.arange(3.0) + len(name), "adam", session_id=name, max_steps=60)
while session.running:
    session.tell(numpy.sin(session.ask()))
    time.sleep(float(pause))
print(session.solution().tobytes().hex())
"""


def test_twenty_processes_share_one_engine_and_end_right_though_it_is_killed(folder, client):
    names = ["w" * size for size in range(1, 21)]
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, f"file:{folder}", name, "0.05"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in names
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    with gradus.Client(f"file:{folder}") as watcher:
        wait_until(lambda: len(watcher.list()) == 20)
        assert (folder / "gradus.engine.log").read_text().count("listening on") == 1
        for steps in (5, 25):
            wait_until(lambda n=steps: max(s.progress.steps for s in watcher.list()) >= n)
            assert end_engines(folder)
        assert any(worker.poll() is None for worker in workers)
    for name, worker in zip(names, workers, strict=True):
        alone = client.create(np.arange(3.0) + len(name), "adam", max_steps=60, ephemeral=True)
        while alone.running:
            alone.tell(np.sin(alone.ask()))
        with worker:
            assert worker.stdout.read().strip() == alone.solution().tobytes().hex()
    wait_until(lambda: not engines_of(folder), 30)


def test_engine_stays_for_an_idle_client_and_then_leaves_an_ordinary_store(folder):
    with gradus.Client(f"file:{folder}") as client:
        in_memory = client.create([1.0], "adam", ephemeral=True)
        cli(folder, *CREATE)
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        time.sleep(6.5)
        assert in_memory.tell([1.0]).steps == 1
        socket = (
            run(SERVER, "--attach", folder)
            .stdout.splitlines()[0]
            .removeprefix("listening on unix:")
        )
        assert stat.S_IMODE(os.stat(os.path.dirname(socket)).st_mode) == 0o700
    wait_until(lambda: not engines_of(folder), 30)
    assert not os.path.exists(socket)
    with Server(folder.parent) as server:
        assert server.json("show", "a")["id"] == "a"


def test_engine_holds_nothing_of_its_caller_and_outlives_ctrl_c(folder):
    reader, writer = os.pipe()
    # It takes Ctrl-C even where the tests have been started with that ignored.
    script = """
import gradus, signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_DFL)
session = gradus.Client(sys.argv[1]).create([1.0], "adam", session_id="a")
print(flush=True)
time.sleep(60)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, f"file:{folder}"],
        stdout=writer,
        stderr=writer,
        pass_fds=[writer],
        start_new_session=True,
    ) as caller:
        os.close(writer)
        with open(reader) as output:
            output.readline()
            (engine,) = engines_of(folder)
            os.killpg(caller.pid, signal.SIGINT)
            output.read()  # It ends only once no process has the pipe.
    assert caller.returncode == -signal.SIGINT
    assert listed(folder) == ["a"]
    assert engines_of(folder) == [engine]
    assert os.readlink(f"/proc/{engine}/cwd") == "/"


def test_command_line_starts_the_engine_again_in_the_middle_of_a_run(folder):
    kill = f'[ -e killed ] || {{ touch killed; kill -9 $(sed -n 2p "{folder}/gradus.lock"); }}'
    bowl = """awk '{ printf "%.17g %.17g\\n", ($1 - 1) ^ 2, 2 * ($1 - 1) }'"""
    create = ["a", "--method", "lbfgs", "--dimension", 1]
    cli(folder, "run", *create, "--", "sh", "-c", f"{kill}; {bowl}", cwd=folder.parent)
    assert float(cli(folder, "solution", "a").stdout) == pytest.approx(1)
    assert (folder / "gradus.engine.log").read_text().count("listening on") == 2


@pytest.mark.parametrize("name", ["x" * 200, "a b?c#d%41:é", "-rf", "new/deep/er"])
def test_any_path_serves_by_any_of_its_spellings(folder, name):
    place = folder.parent / name
    cli(name, *CREATE, cwd=folder.parent, TMPDIR="/" + "long" * 40)
    folder.symlink_to(place)
    assert listed(f"~/{name}/", HOME=folder.parent) == listed(f"//{folder}") == ["a"]
    assert python(LIST, f"file:~/{name}", HOME=folder.parent).stdout == "a\n"
    assert len(end_engines(place)) == 1


def test_relative_path_is_taken_when_the_client_is_made(folder, monkeypatch):
    cli(folder, *CREATE)
    monkeypatch.chdir(folder.parent)
    with gradus.Client("file:data") as client:
        monkeypatch.chdir("/")
        assert client.get("a").id == "a"


def test_engine_needs_no_folder_that_its_path_has_passed_through(folder):
    (folder.parent / "job").mkdir()
    cli("../data", *CREATE, cwd=folder.parent / "job")
    with gradus.Client(f"file:{folder}") as client:
        session = client.create([1.0], "adam", ephemeral=True)
        (folder.parent / "job").rmdir()
        time.sleep(0.6)
        assert session.tell([1.0]).steps == 1


def test_default_folder_is_remembered(folder):
    script = """
import gradus, os, pickle
session = gradus.Client().create([1.0], "adam")
os.chdir("data")
print(pickle.loads(pickle.dumps(session)).tell([1.0]).steps)
"""
    command = [*OWN_NETWORK, sys.executable, "-c", script]
    assert run(*command, cwd=folder.parent, GRADUS_DATA="data").stdout == "1\n"


def test_path_too_long_for_the_database_is_refused(folder):
    assert_both_refuse(folder / ("x" * 250) / ("y" * 250), "use a shorter one")


def test_folder_that_is_removed_starts_afresh(folder):
    with gradus.Client(f"file:{folder}") as client:
        client.create([1.0], "adam", session_id="old")
        old = int((folder / "gradus.lock").read_text().split()[1])
        shutil.rmtree(folder)
        cli(folder, *CREATE)
        wait_until(lambda: not is_alive(old))
        assert [session.id for session in client.list()] == ["a"]
    end_engines(folder)
    run(SERVER, "--data", folder, "--check")


def test_settings_for_a_server_or_a_remote_one_do_not_steer_the_engine(folder):
    variables = {"GRADUS_LISTEN": "nonsense", "GRADUS_TOKENS": "0" * 32, "GRADUS_TLS_CA": "/none"}
    cli(folder, *CREATE, GRADUS_MAX_DIMENSION=2, **variables)
    assert python(LIST, f"file:{folder}", **variables).stdout == "a\n"
    cli(folder, "create", "b", "--method", "adam", "--dimension", 3, expect=6)


def test_server_takes_over_from_an_engine_and_hands_back(folder):
    with gradus.Client(f"file:{folder}") as client:
        session = client.create([1.0], "adam", session_id="a")
        with Server(folder.parent) as server:
            session.tell([1.0])
            assert listed(folder) == ["a"]
            assert server.json("show", "a")["progress"]["steps"] == "1"
            assert not engines_of(folder)
        assert session.tell([1.0]).steps == 2


def test_server_does_not_take_over_where_ephemeral_sessions_would_be_lost(folder):
    with gradus.Client(f"file:{folder}") as client:
        session = client.create([1.0], "adam", ephemeral=True)
        done = run(SERVER, "--data", folder, "--listen", "127.0.0.1:0", expect=1)
        assert "ephemeral sessions" in done.stderr
        assert session.tell([1.0]).steps == 1


def test_tokens_of_a_server_hold_for_its_folder_too(folder):
    with Server(folder.parent, "--tokens", "0" * 32):
        cli(folder, "list", expect=12)
        cli(folder, "list", GRADUS_TOKEN="0" * 32)


def test_folder_that_another_host_holds_names_that_host(folder):
    elsewhere = ["unshare", "--uts", "--map-root-user", "sh", "-c", 'hostname node7 && exec "$@"']
    with Server(folder.parent, prefix=[*elsewhere, "sh"]):
        assert_both_refuse(folder, "on node7", "one host at a time")


def test_folder_that_cannot_be_written_is_refused(folder):
    folder.mkdir(mode=0o500)
    # With no mapping, not even root may pass over a file's permissions.
    for place in (folder, folder / "inner"):
        assert_both_refuse(
            place, str(place), "Permission denied", "can write", prefix=["unshare", "--user"]
        )
    (folder.parent / "file").touch()
    assert_both_refuse(folder.parent / "file", "Not a directory")


def test_store_of_a_newer_release_is_refused(folder):
    with Server(folder.parent):
        pass
    with contextlib.closing(sqlite3.connect(folder / "gradus.db")) as database:
        database.execute("PRAGMA user_version = 99")
    assert_both_refuse(folder, "newer release", "Upgrade")
    assert not engines_of(folder)


def test_missing_engine_is_named(folder, tmp_path):
    alone = shutil.copy(CLI, tmp_path)
    assert_both_refuse(folder, "install gradus-engine", cli_program=alone, PATH="")
    assert not folder.exists()


def in_own_network(folder, script, expect=0):
    variables = {"XDG_STATE_HOME": folder.parent, "PYTHON": sys.executable, "LIST": LIST}
    try:
        prelude = (
            f'gradus() {{ "{CLI}" "$@"; }}; trap "kill \\$(jobs -p) 2>/dev/null || true" EXIT; '
        )
        return run(*OWN_NETWORK, "bash", "-ec", prelude + script, expect=expect, **variables)
    finally:
        end_engines(folder.parent / "gradus")


def test_no_address_shows_the_same_sessions_with_and_without_a_server(folder):
    script = """
        gradus create a --method adam --dimension 2 > /dev/null
        "$PYTHON" -c "$LIST"
        gradus-server --log-level error &
        gradus --wait 30 --server 127.0.0.1:50051 create b --method adam --dimension 2 > /dev/null
        "$PYTHON" -c "$LIST"
        kill $!; wait
        "$PYTHON" -c "$LIST"
    """
    assert in_own_network(folder, script).stdout == "a\na b\na b\n"


def test_no_address_prefers_a_server_on_the_default_port(folder):
    script = f"""
        gradus-server --data "{folder}" --log-level error &
        gradus --wait 30 health > /dev/null
        gradus create a --method adam --dimension 2 > /dev/null
        "$PYTHON" -c "$LIST"
    """
    assert in_own_network(folder, script).stdout == "a\n"
    assert not (folder.parent / "gradus").exists()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("gradus --server 127.0.0.1:50051 list", 5),
        ("GRADUS_SERVER=127.0.0.1:50051 gradus list", 5),
        ("gradus --server '' list", 2),
        ("gradus health", 5),
        (
            "GRADUS_SERVER=127.0.0.1:50051 $PYTHON -c 'import gradus; gradus.Client(connect_timeout=0.2).list()'",
            1,
        ),
    ],
)
def test_given_address_and_health_probe_never_fall_back(folder, script, code):
    in_own_network(folder, script, expect=code)
    assert not (folder.parent / "gradus").exists()
