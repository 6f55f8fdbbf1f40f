"""Reaches the sessions of a folder through its engine, which `gradus-server --attach` starts or finds."""

import importlib.metadata
import os
import shutil
import socket
import subprocess
import weakref

from gradus._errors import FailedPrecondition, InvalidArgument, Unavailable

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 50051

_SCHEME = "file:"
_LISTENING = "listening on "


def _find_engine() -> str | None:
    """Looks in the installed gradus-engine, whose environment need not be active, and then on the PATH."""
    for distribution in importlib.metadata.distributions(name="gradus-engine"):
        for file in distribution.files or ():
            if file.name == "gradus-server" and os.access(file.locate(), os.X_OK):
                return os.path.normpath(file.locate())
    return shutil.which("gradus-server")


def _is_default_port_closed() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((DEFAULT_HOST, DEFAULT_PORT)) != 0


def folder_of(address: str | None) -> str | None:
    """The folder that an address stands for, if it does. That is the absolute path of file:DIR.

    With no address, an engine installed and nothing on the default port, it is "", for the default folder.
    """
    if address is None:
        return "" if _is_default_port_closed() and _find_engine() else None
    if not address.startswith(_SCHEME):
        return None
    if address == _SCHEME:
        raise InvalidArgument("file: needs a folder after it")
    folder = address.removeprefix(_SCHEME)
    # A shell leaves a tilde alone in the middle of a word.
    return os.path.realpath(os.path.expanduser(folder) if f"{folder}/".startswith("~/") else folder)


def attach(folder: str) -> tuple[str, str]:
    """The address of the folder's server, and the folder's path. A fault that may pass is Unavailable."""
    engine = _find_engine()
    if engine is None:
        raise FailedPrecondition(
            "a file: address needs the engine; install gradus-engine, or put gradus-server on the PATH"
        )
    done = subprocess.run(
        [engine, "--attach", folder], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    said = os.fsdecode(done.stdout).removesuffix("\n")
    if said.startswith(_LISTENING):
        address, _, path = said.removeprefix(_LISTENING).partition("\n")
        return address, path
    if done.returncode < 0 or done.returncode == os.EX_TEMPFAIL:
        raise Unavailable(said or f"{engine} was killed")
    cause = " ".join(os.fsdecode(done.stderr).split())
    raise FailedPrecondition(said or f"{engine} cannot serve as an engine: {cause}")


class Hold:
    """Keeps the engine at an address from leaving, while this process or a forked child has no connection."""

    def __init__(self, address: str) -> None:
        import fcntl  # Windows has no such module, and no engine.

        descriptor = os.open(f"{address.removeprefix('unix:')}.held", os.O_CREAT | os.O_RDWR, 0o600)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
