"""Durability, many sessions, large models and tables. Each figure is a ratio taken in one run."""

import argparse
import asyncio
import concurrent.futures
import contextlib
import os
import statistics
import tempfile
import time

import grpc
import numpy as np
from harness import echo_server, temporary_server
from measurements import (
    ROUNDS,
    TINY_SESSIONS,
    create_sessions,
    load,
    memory,
    process_status,
    replicas_behind_a_proxy,
    seconds_to_start,
    sparse_rows,
)
from releases import TODAY

from gradus.v1 import service_pb2_grpc, step_pb2


def median_of(trial, rounds=5):
    return np.median([trial() for _ in range(rounds)], axis=0)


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
    def trial():
        ceiling = load(echo, *TINY_SESSIONS, 64)["steps_per_second"]
        return ceiling, *(
            load(server, *TINY_SESSIONS, *flags)["steps_per_second"] / ceiling
            for flags in ([64], [256, "--mode", "batch"])
        )

    with echo_server() as echo:
        print(
            "echo server: {:.0f} steps/s; 64 streams over it: {:.2f}; batches of 64 over it: {:.1f}".format(
                *median_of(trial)
            )
        )
    for flags in ([1000], [100_000, "--mode", "batch"]):
        result = load(server, *TINY_SESSIONS, *flags, "--verify", seconds=3)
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
            [load(server, *sparse_rows(n), *flags)["p50_us"] for n in (10**4, 10**6)]
            for _ in range(3)
        ]
        print(
            f"{'ephemeral' if flags else 'durable'}: 100 rows of a million over 100 of ten thousand: {statistics.median(b / a for a, b in times):.2f}"
        )
    print(f"rounds of 4 workers: {load(server, *ROUNDS)['steps_per_second']:.0f} a second")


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
    empty = median_of(lambda: seconds_to_start(server))
    create_sessions(server, 20_000)
    full = median_of(lambda: seconds_to_start(server))
    print(f"start-up with 20,000 sessions over none: {full / empty:.2f}")


def streams(server, count=5000, thread_limit=32):
    """Opens a stream for each of many durable sessions, and steps on all of them at once, twice."""
    most_threads = 0

    async def watch_threads():
        nonlocal most_threads
        while True:
            most_threads = max(most_threads, process_status(server, "Threads"))
            await asyncio.sleep(0.01)

    async def step(stream, name, number):
        await stream.write(
            step_pb2.StepRequest(session_id=name, step=number, gradient={"values": [1]})
        )
        assert (await stream.read()).progress.steps == number

    async def run(names):
        watcher = asyncio.create_task(watch_threads())
        async with contextlib.AsyncExitStack() as stack:
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            stubs = [
                service_pb2_grpc.OptimizerServiceStub(
                    await stack.enter_async_context(
                        grpc.aio.insecure_channel(server.address, options)
                    )
                )
                for _ in range(50)
            ]
            opened = {name: stubs[i % 50].StreamSteps(timeout=300) for i, name in enumerate(names)}
            await asyncio.gather(*(step(stream, name, 1) for name, stream in opened.items()))
            await asyncio.sleep(2)
            idle = process_status(server, "Threads"), memory(server, "VmRSS")
            # The second step shows that every stream stayed open.
            await asyncio.gather(*(step(stream, name, 2) for name, stream in opened.items()))
            watcher.cancel()
            return idle

    threads, resident = asyncio.run(run(create_sessions(server, count)))
    verdict = "within" if max(most_threads, threads) <= thread_limit else "OVER"
    print(
        f"{count:,} open streams: {threads} threads and {resident >> 20} MiB while idle, and at most"
        f" {max(most_threads, threads)} threads while stepping, {verdict} the limit of {thread_limit}"
    )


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
    with replicas_behind_a_proxy(TODAY) as (proxy, servers):
        for sessions in (1, 32):
            print(
                f"{sessions} sessions on PostgreSQL: {load(proxy, '--sessions', sessions, seconds=3)['steps_per_second']:.0f} steps/s"
            )
        for fault, undo in (("kill", "start"), ("freeze", "thaw")):
            with concurrent.futures.ThreadPoolExecutor() as pool:
                running = pool.submit(load, proxy, "--sessions", 12, "--verify", seconds=6)
                time.sleep(3)
                getattr(servers[0], fault)()
                print(f"longest step across a {fault}: {running.result()['max_us'] / 1e6:.2f} s")
                getattr(servers[0], undo)()
                time.sleep(2)


def main():
    parts = {
        part.__name__: part
        for part in (durable, small, streams, large, neighbours, rows, probe, start, replicas, soak)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="*", default=list(parts), help=f"some of: {', '.join(parts)}")
    for name in parser.parse_args().part:
        with temporary_server() as server:
            parts[name](server)


if __name__ == "__main__":
    main()
