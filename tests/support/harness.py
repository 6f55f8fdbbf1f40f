"""The real binaries, for tests and benchmarks. GRADUS_BUILD picks the build."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / os.environ.get("GRADUS_BUILD", "release")
SERVER = BUILD / "bin/gradus-server"
CLI = BUILD / "bin/gradus"
if not CLI.exists():  # Only the server is built under sanitizers.
    CLI = ROOT / "build/release/bin/gradus"


def clean_environment(**variables):
    """Ours, less any GRADUS_* setting that would steer the programs under test."""
    return {k: v for k, v in os.environ.items() if not k.startswith("GRADUS_")} | variables


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.005)
    return result


class Endpoint:
    """Anything with an address that the CLI can call."""

    def __init__(self, address, cli_program=CLI):
        self.address = address
        self.cli_program = cli_program

    def cli(self, *arguments, stdin=None, expect=0):
        done = subprocess.run(
            [self.cli_program, "--server", self.address, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            env=clean_environment(),
            timeout=900,
        )
        assert done.returncode == expect, done.stderr
        return done

    def is_healthy(self):
        command = [self.cli_program, "--server", self.address, "health"]
        return subprocess.run(command, capture_output=True).returncode == 0

    def json(self, *arguments, **options):
        return json.loads(self.cli("--json", *arguments, **options).stdout)


class Server(Endpoint):
    """A gradus-server on loopback. After a restart it has the same address and data."""

    def __init__(
        self,
        folder,
        *flags,
        listen="127.0.0.1:0",
        postgres=None,
        program=SERVER,
        cli_program=CLI,
        prefix=(),
    ):
        super().__init__(listen, cli_program)
        self.program = program
        self.prefix = prefix  # A command that ends by becoming the server, such as prlimit.
        Path(folder).mkdir(exist_ok=True)
        self.data = Path(folder) / "data"
        self.log = Path(folder) / "server.log"
        self.flags = [*flags, *(("--postgres", postgres) if postgres else ("--data", self.data))]
        self.process = None

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [
                    *map(str, self.prefix),
                    self.program,
                    "--listen",
                    self.address,
                    *map(str, self.flags),
                ],
                stderr=log,
                env=clean_environment(),
            )

        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r'listening on ([^"\n]+)["\n]', self.log.read_text())

        self.address = wait_until(listening)[1]
        if metrics := re.search(r"metrics at http://([^/]+)", self.log.read_text()):
            self.metrics_address = self.flags[self.flags.index("--metrics") + 1] = metrics[1]
        return self

    def metrics(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = direct.open(f"http://{self.metrics_address}/metrics", timeout=30).read().decode()
        return {
            name: float(value) for name, value in re.findall(r"^(gradus\S+) (\S+)$", text, re.M)
        }

    def memory(self, field="VmRSS"):
        """Resident bytes; with VmHWM, the most that there have been."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])

    def run(self, *flags, expect=0):
        """Runs the program on the same store, for a command that exits."""
        done = subprocess.run(
            [self.program, *map(str, [*self.flags, *flags])],
            capture_output=True,
            text=True,
            env=clean_environment(),
            timeout=300,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        assert self.process.wait() == -signal.SIGKILL, self.log.read_text()

    def crash_and_restart(self):
        self.kill()
        self.start()

    def stop(self):
        """A sanitizer's report shows here, as an exit code."""
        if self.process.returncode is None:
            self.thaw()
            self.process.terminate()
            assert self.process.wait(120) == 0, self.log.read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


@contextlib.contextmanager
def temporary_server(*flags):
    # In the build folder, since /tmp may be memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder, Server(folder, *flags) as server:
        yield server


@contextlib.contextmanager
def echo_server():
    """Speaks the API, and answers each gradient with itself."""
    with subprocess.Popen(
        [BUILD / "bin/echo_server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Endpoint(process.stdout.readline().strip())
