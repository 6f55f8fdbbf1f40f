import concurrent.futures
import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from cluster import Postgres, Proxy
from harness import Server


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(32) as threads:
        yield threads


@pytest.fixture
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def serve(tmp_path):
    """Starts a server with metrics, which is stopped after the test."""
    with contextlib.ExitStack() as stack:
        folders = (tmp_path / f"server-{number}" for number in range(100))
        yield lambda *flags, **options: stack.enter_context(
            Server(next(folders), "--metrics", "127.0.0.1:0", *flags, **options)
        )


@pytest.fixture
def proxy(tmp_path):
    """Puts the shipped HAProxy in front of some servers."""
    with contextlib.ExitStack() as stack:
        yield lambda *servers, **options: stack.enter_context(Proxy(tmp_path, servers, **options))


@pytest.fixture
def small_disk(tmp_path):
    """Gives a server on a tmpfs of 24 MiB, and the way to that from outside its namespace."""
    server = Server(tmp_path)
    server.data.mkdir()
    script = 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && exec cat'
    namespaces = ["--mount", *(["--map-root-user"] if os.geteuid() else [])]
    with subprocess.Popen(
        ["unshare", *namespaces, "sh", "-c", script, server.data],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        as_user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        server.prefix = ["nsenter", "--target", holder.pid, "--mount", *as_user]
        with server:
            yield server, Path(f"/proc/{holder.pid}/root{server.data}")
