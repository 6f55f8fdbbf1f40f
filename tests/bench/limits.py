"""What the server does at its limits, and how its time and memory grow with the job.

Each case has a server of its own, whose data segment is capped at 2 GiB. Memory is the server's peak
resident size, less what it had when idle. The jobs of the last table are run three times, and the
quickest counts.
"""

import concurrent.futures
import contextlib
import sys
import tempfile
import time

import grpc
import numpy as np
from calls import OpenStream, create, step, stub_of
from harness import BUILD, Server

import gradus
from gradus.v1 import lifecycle_pb2, step_pb2

MIB = 2**20
TIME_CAP = 20
MEMORY, TRANSFERS = 64 * MIB, 128 * MIB
SMALL = "--memory", MEMORY, "--transfer-memory", TRANSFERS


@contextlib.contextmanager
def capped_server(*flags):
    cap = ["prlimit", f"--data={2 * 2**30}"]
    with (
        tempfile.TemporaryDirectory(dir=BUILD) as folder,
        Server(folder, *flags, prefix=cap) as server,
    ):
        server.cli("list")
        idle = server.memory()
        server.peak = lambda: (server.memory("VmHWM") - idle) / MIB
        yield server


def connect(server):
    return gradus.Client(server.address, retry_timeout=TIME_CAP)


def send_bytes(server, method, message):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        return channel.unary_unary(f"/gradus.v1.OptimizerService/{method}")(
            message, timeout=TIME_CAP
        )


def outcome(call):
    try:
        call()
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    except gradus.GradusError as error:
        return f"{error.code.name}: {error}"
    return "OK"


# ---- Past each stated limit.


def at_zero(server, dimension, **spec):
    request = lifecycle_pb2.CreateSessionRequest(
        spec={"method": {"adam": {}}, **spec}, dimension=dimension
    )
    send_bytes(server, "CreateSession", request.SerializeToString())


def too_many_sessions(server):
    for _ in range(11):
        at_zero(server, 1)


def too_many_streams(server):
    with stub_of(server) as stub:
        create(stub, "a")
        streams = [OpenStream(stub.StreamSteps) for _ in range(11)]
        for stream in streams:
            stream.ask(step("a", 1, [1]))


def too_many_rows(server):
    table = connect(server).create(np.zeros((2, 100_000)), "adagrad", row_size=100_000)
    request = step_pb2.StepRequest(
        session_id=table.id, step=1, rows={"indices": [0] * 1_000_000}, next_rows={}
    )
    send_bytes(server, "Step", request.SerializeToString())


REFUSALS = {
    "--max-dimension": ((), lambda server: at_zero(server, 10**12)),
    "--memory": (SMALL, lambda server: at_zero(server, 10**8)),
    "--memory, by a round": (SMALL, lambda server: at_zero(server, 10**5, workers={"count": 1000})),
    "--transfer-memory, by an upload": (
        SMALL,
        lambda server: connect(server).create(np.zeros(10**8, "f4"), "adam"),
    ),
    "--transfer-memory, by rows": (SMALL, too_many_rows),
    "--max-message": (SMALL, lambda server: send_bytes(server, "Step", bytes(65 * MIB))),
    "--max-message, ten times over": (
        SMALL,
        lambda server: send_bytes(server, "Step", bytes(640 * MIB)),
    ),
    "--max-sessions": (("--max-sessions", 10), too_many_sessions),
    "--max-streams": (("--max-streams", 10), too_many_streams),
    "3,000 steps in a batch": (
        (),
        lambda server: send_bytes(server, "BatchStep", b"\x0a\x00" * 8_000_000),
    ),
    "1,000 groups": ((), lambda server: at_zero(server, 20_000, groups=[{"size": 1}] * 20_000)),
    "1,000 workers": ((), lambda server: at_zero(server, 1, workers={"count": 10**9})),
    "1,000 pairs of lbfgs": ((), lambda server: connect(server).create([1], "lbfgs", memory=10**9)),
    "4 MiB in a unary reply": (
        (),
        lambda server: send_bytes(
            server,
            "Step",
            step(connect(server).create(np.zeros(10**6), "adam").id, 1, []).SerializeToString(),
        ),
    ),
    "10,000 modes": ((), lambda server: connect(server).analyze_momentum(np.ones(10**6))),
}


# ---- Callers that send much at once.


def large_unary_calls(server):
    request = lifecycle_pb2.CreateSessionRequest(
        spec={"method": {"adam": {}}},
        initial_point={"raw": bytes(60 * MIB), "raw_type": "DATA_TYPE_FLOAT64"},
    ).SerializeToString()
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        list(
            pool.map(
                lambda _: outcome(lambda: send_bytes(server, "CreateSession", request)), range(12)
            )
        )


def idle_streams_after_large_messages(server):
    with stub_of(server) as stub:
        create(stub, "a", np.zeros(500_000), ephemeral=True)
        streams = []
        for number in range(1, 101):
            streams.append(OpenStream(stub.StreamSteps))
            reply = streams[-1].ask(
                step("a", number, {"raw": bytes(4_000_000), "raw_type": "DATA_TYPE_FLOAT64"})
            )
            while reply.next.point.more:
                reply = next(streams[-1].call)


def many_workers(server):
    settings = {"session_id": "a", "resume": True, "workers": 48, "asynchronous": True}

    def work(rank):
        session = connect(server).create(np.zeros(2_000_000, "f4"), "adam", worker=rank, **settings)
        for _ in range(2):
            session.tell(session.ask())

    with concurrent.futures.ThreadPoolExecutor(48) as pool:
        list(pool.map(work, range(48)))


def lowered_lbfgs(server):
    curvatures = np.linspace(1, 1000, 40_000)
    for _ in range(3):
        session = connect(server).create(np.ones(40_000), "lbfgs", memory=50, ephemeral=True)
        for _ in range(55):
            session.tell(curvatures * session.ask(), curvatures @ session.ask() ** 2 / 2)
        session.update(memory=1)


PRESSURE = {
    "12 unary calls of 60 MiB": large_unary_calls,
    "100 idle streams, each after a message of 4 MB": idle_streams_after_large_messages,
    "48 asynchronous workers of 8 MB": many_workers,
    "lbfgs sessions whose memory is lowered": lowered_lbfgs,
}


# ---- Ten times the job.


def one_session(server, size):
    client = connect(server)
    session = client.create(np.ones(size), "adam")
    for _ in range(10):
        session.tell(session.ask())
    session.update(lower=np.full(size, -9.0))
    client.import_session(session.export()).delete()


def many_sessions(server, count):
    client = connect(server)
    for _ in range(count):
        client.create([1], "adam").tell([1])
    for found in client.list():
        client.delete(found.id)


def left_contributions(server, workers):
    client = connect(server)
    session = client.create(np.ones(10_000), "adam", workers=workers)
    for rank in range(workers):
        client.open(session.id, worker=rank).tell(np.ones(10_000), wait=False)


def check_and_salvage(server, count):
    client = connect(server)
    for _ in range(count):
        client.create(np.ones(100), "adam")
    server.run("--check")
    server.run("--salvage", server.data.parent / "copy")


GROWTH = {
    "Parameters: create, step, update, export, import": (one_session, 400_000),
    "Sessions: create, step, list, delete": (many_sessions, 300),
    "Workers who leave their contributions": (left_contributions, 100),
    "Sessions: create, check, salvage": (check_and_salvage, 500),
}


def timed(flags, work):
    with capped_server(*flags) as server:
        began = time.perf_counter()
        answer = outcome(lambda: work(server))
        seconds = time.perf_counter() - began
        assert server.is_healthy()
        return seconds, server.peak(), answer


def main():
    missed = []
    print("| Past the limit of | Seconds | MiB | Answer |\n|---|---|---|---|")
    for name, (flags, work) in REFUSALS.items():
        seconds, memory, answer = timed(flags, work)
        print(f"| {name} | {seconds:.2f} | {memory:.0f} | {answer[:150]} |", flush=True)
        if seconds > TIME_CAP or not answer.startswith(("RESOURCE_EXHAUSTED", "INVALID_ARGUMENT")):
            missed.append(name)

    limits = (MEMORY + TRANSFERS) / MIB
    print(
        f"\n| Under limits of {limits:.0f} MiB in all | Seconds | MiB | Over the limits |\n|---|---|---|---|"
    )
    for name, work in PRESSURE.items():
        seconds, memory, answer = timed(SMALL, work)
        print(f"| {name} | {seconds:.2f} | {memory:.0f} | {memory / limits:.2f} |", flush=True)
        if answer != "OK" or memory > 2 * limits:
            missed.append(f"{name} ({answer})")

    print(
        "\n| Job | Size | Seconds | MiB | At ten times: seconds | MiB |\n|---|---|---|---|---|---|"
    )
    for name, (work, size) in GROWTH.items():
        (seconds, memory, answer), (more_seconds, more_memory, later_answer) = (
            min(
                timed((), lambda server, work=work, size=size * factor: work(server, size))
                for _ in range(3)
            )
            for factor in (1, 10)
        )
        print(
            f"| {name} | {size:,} | {seconds:.2f} | {memory:.0f} | {more_seconds:.2f} | {more_memory:.0f} |",
            flush=True,
        )
        if (
            {answer, later_answer} != {"OK"}
            or more_seconds > 15 * seconds
            or more_memory > 12 * memory
        ):
            missed.append(f"{name} ({answer}, {later_answer})")
    print("\nMissed:", "; ".join(missed) or "none")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
