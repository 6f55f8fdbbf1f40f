"""Finds the engines that clients have started, which are no one's children."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from harness import CLI, SERVER, clean_environment

# The command gets a network with nothing but its own loopback, so the default port is its alone.
_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"""
OWN_NETWORK = ["unshare", "--net", "--map-root-user", sys.executable, "-c", _LOOPBACK_UP]


def with_engine(**variables):
    return clean_environment(PATH=f"{SERVER.parent}:{os.environ['PATH']}", **variables)


def _has_open(process, file):
    for link in process.glob("fd/*"):
        with contextlib.suppress(OSError):  # Descriptors come and go.
            if link.readlink() == file:
                return True
    return False


def engines_of(folder):
    """The ids of the live processes that were started for the folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if b"--attach" in words and _has_open(process, Path(folder) / "gradus.lock"):
                found.append(int(process.name))
    return found


def is_alive(process):
    with contextlib.suppress(OSError):
        return bool(Path(f"/proc/{process}/cmdline").read_bytes())
    return False


def end_engines(folder):
    found = engines_of(folder)
    for process in found:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    return found


def run(*command, expect=0, cwd=None, seconds=120, **variables):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        cwd=cwd,
        env=with_engine() | {name: str(value) for name, value in variables.items()},
        timeout=seconds,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def python(script, *arguments, **options):
    return run(sys.executable, "-c", script, *arguments, **options)


def cli(folder, *arguments, **options):
    return run(CLI, "--server", f"file:{folder}", *arguments, **options)
