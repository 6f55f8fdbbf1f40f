"""The measurements that speed.py, scale.py and regression.py share.

As a script, given ADDRESS SIZE SECONDS, it prints the time of a step from this interpreter's own
Python package.
"""

import concurrent.futures
import contextlib
import datetime
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cluster import Postgres, Proxy

import gradus

SIZES = [10**3, 10**5, 10**6, 10**7]

# These are flags of `gradus load`. The first is followed by the number of sessions.
TINY_SESSIONS = ("--dimension", 10, "--ephemeral", "--sessions")
ROUNDS = ("--workers", 4, "--ephemeral")


def sparse_rows(table_rows):
    return "--dimension", 64 * table_rows, "--row-size", 64, "--rows", 100


def output(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout


def load(server, *flags, seconds=1, warmup_share=1 / 3):
    return server.json("load", "--warmup", seconds * warmup_share, "--duration", seconds, *flags)


def median_microseconds(step, seconds):
    step()
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end or len(times) < 3:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return 1e6 * statistics.median(times)


def remote_step(server, size, seconds, *flags):
    """The median time of a float32 Adam step from the C++ client, in microseconds."""
    return load(server, "--dimension", size, *flags, seconds=seconds, warmup_share=0.5)["p50_us"]


def python_step(address, size, seconds):
    """The same from the Python package, for an ephemeral session."""
    gradient = np.full(size, 0.5, np.float32)
    with gradus.Client(address) as client:
        session = client.create(gradient, "adam", ephemeral=True)
        microseconds = median_microseconds(lambda: session.tell(gradient), seconds)
        session.delete()
    return microseconds


def core_step(release, size, seconds):
    """The mean time of the same step in core alone, in microseconds."""
    report = output(
        release.program("kernel_bench"),
        f"--benchmark_filter=CoreAdam/{size}/",
        "--benchmark_format=json",
        f"--benchmark_min_time={seconds}",
    )
    return json.loads(report)["benchmarks"][0]["real_time"]


def process_status(server, field):
    text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s*(\d+)", text, re.M)[1])


def memory(server, field):
    return 1024 * process_status(server, field)


def create_sessions(server, count):
    """Creates durable sessions of one parameter, and returns their ids."""
    with gradus.Client(server.address) as client, concurrent.futures.ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda _: client.create([0], "adam").id, range(count)))


def seconds_to_start(server):
    """The end comes from the server's log, since the harness looks only every 5 ms."""
    server.stop()
    began = time.time()
    server.start()
    logged = re.search(r"^(\S+) .*listening on", server.log.read_text(), re.M)[1]
    return datetime.datetime.fromisoformat(logged).timestamp() - began


@contextlib.contextmanager
def replicas_behind_a_proxy(release):
    """Yields the proxy and three replicas, which share a PostgreSQL of their own."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(Postgres()).url
        servers = [
            stack.enter_context(
                release.server(folder / str(i), "--metrics", "127.0.0.1:0", postgres=url)
            )
            for i in range(3)
        ]
        proxy = stack.enter_context(Proxy(folder, servers))
        proxy.cli_program = release.cli_program
        yield proxy, servers


if __name__ == "__main__":
    print(python_step(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
