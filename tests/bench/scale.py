"""Durability, many sessions, large models and tables. Each figure is a ratio taken in one run."""

import argparse
import concurrent.futures
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from cluster import Postgres, Proxy
from harness import Server, echo_server, temporary_server

import gradus


def load(server, *flags, seconds=1):
    return server.json("load", "--warmup", seconds / 3, "--duration", seconds, *flags)


def median_of(trial, rounds=5):
    return np.median([trial() for _ in range(rounds)], axis=0)


def memory(server, field):
    return 1024 * int(
        re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    )


def append_and_sync(folder, size):
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        times = []
        for _ in range(1000):
            began = time.perf_counter()
            file.write(bytes(size))
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - began)
    return 1e6 * statistics.median(times)


def durable(server):
    def trial():
        one, many = load(server), load(server, "--sessions", 32)
        floor = load(server, "--ephemeral")["p50_us"] + append_and_sync(server.data, 4000)
        return (
            one["p50_us"] / floor,
            many["steps_per_second"] / one["steps_per_second"],
            one["steps_per_second"],
        )

    print(
        "durable step over (ephemeral + append and fdatasync): {:.2f}; 32 sessions over one: {:.1f}; one: {:.0f} steps/s".format(
            *median_of(trial)
        )
    )


def small(server):
    tiny = ("--dimension", 10, "--ephemeral", "--sessions")

    def trial():
        ceiling = load(echo, *tiny, 64)["steps_per_second"]
        return ceiling, *(
            load(server, *tiny, *flags)["steps_per_second"] / ceiling
            for flags in ([64], [256, "--mode", "batch"])
        )

    with echo_server() as echo:
        print(
            "echo server: {:.0f} steps/s; 64 streams over it: {:.2f}; batches of 64 over it: {:.1f}".format(
                *median_of(trial)
            )
        )
    for flags in ([1000], [100_000, "--mode", "batch"]):
        result = load(server, *tiny, *flags, "--verify", seconds=3)
        print(
            f"{flags[0]} sessions: {result['steps_per_second']:.0f} steps/s, {result['errors']} errors"
        )


def large(server):
    for flags in (["--ephemeral"], []):
        each = [
            load(server, "--dimension", n, *flags, seconds=s)["p50_us"] / n
            for n, s in ((10**6, 2), (10**8, 15))
        ]
        print(
            f"{'ephemeral' if flags else 'durable'}: time per parameter at 1e8 over 1e6: {each[1] / each[0]:.2f}; step at 1e8: {each[1] * 100:.2f} s; peak memory over Adam's state: {memory(server, 'VmHWM') / 12e8:.2f}"
        )


def neighbours(server):
    flags = ("--sessions", 4, "--rate", 400)
    alone = load(server, *flags, seconds=6)["p99_us"]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(load, server, "--dimension", 10**7, seconds=9)
        time.sleep(2)
        print(
            f"p99 of small durable steps: {alone:.0f} µs alone, {load(server, *flags, seconds=6)['p99_us']:.0f} µs beside 1e7 parameters"
        )


def rows(server):
    for flags in (["--ephemeral"], []):
        times = [
            [
                load(server, "--dimension", 64 * n, "--row-size", 64, "--rows", 100, *flags)[
                    "p50_us"
                ]
                for n in (10**4, 10**6)
            ]
            for _ in range(3)
        ]
        print(
            f"{'ephemeral' if flags else 'durable'}: 100 rows of a million over 100 of ten thousand: {statistics.median(b / a for a, b in times):.2f}"
        )
    print(
        f"rounds of 4 workers: {load(server, '--workers', 4, '--ephemeral')['steps_per_second']:.0f} a second"
    )


def probe(server):
    def trial():
        # Weight for weight the same step: adagrad also has one slot, and is not watched.
        rates = [
            load(server, "--dimension", 20_000, "--ephemeral", "--method", m)["steps_per_second"]
            for m in ("adagrad", "momentum")
        ]
        return rates[0] / rates[1]

    print(
        f"mean step with curvature tracking over one without, at 20,000 parameters: {median_of(trial, 7):.3f}"
    )


def start(server):
    def seconds_to_start():
        server.stop()
        began = time.monotonic()
        server.start()
        return time.monotonic() - began

    empty = median_of(seconds_to_start)
    with gradus.Client(server.address) as client, concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: client.create([0], "adam").id, range(20_000)))
    print(f"start-up with 20,000 sessions over none: {median_of(seconds_to_start) / empty:.2f}")


def soak(server):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(
            server.json, "load", "--sessions", 16, "--rate", 1000, "--verify", "--duration", 598
        )
        sizes = []
        for _ in range(9):
            time.sleep(60)
            sizes.append(memory(server, "VmRSS") >> 20)
        print(f"MiB resident after each minute: {sizes}; errors: {running.result()['errors']}")


def replicas(_):
    with tempfile.TemporaryDirectory() as folder, Postgres() as database:
        servers = [
            Server(Path(folder, str(i)), "--metrics", "127.0.0.1:0", postgres=database.url).start()
            for i in range(3)
        ]
        with Proxy(Path(folder), servers) as proxy:
            for sessions in (1, 32):
                print(
                    f"{sessions} sessions on PostgreSQL: {load(proxy, '--sessions', sessions, seconds=3)['steps_per_second']:.0f} steps/s"
                )
            for fault, undo in (("kill", "start"), ("freeze", "thaw")):
                with concurrent.futures.ThreadPoolExecutor() as pool:
                    running = pool.submit(load, proxy, "--sessions", 12, "--verify", seconds=6)
                    time.sleep(3)
                    getattr(servers[0], fault)()
                    print(
                        f"longest step across a {fault}: {running.result()['max_us'] / 1e6:.2f} s"
                    )
                    getattr(servers[0], undo)()
                    time.sleep(2)
        for server in servers:
            server.stop()


def main():
    parts = {
        part.__name__: part
        for part in (durable, small, large, neighbours, rows, probe, start, replicas, soak)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="*", default=list(parts), help=f"some of: {', '.join(parts)}")
    for name in parser.parse_args().part:
        with temporary_server() as server:
            parts[name](server)


if __name__ == "__main__":
    main()
