"""When disk, descriptors or memory run short, the server says so, stays within its limits, and recovers."""

import contextlib
import itertools
import os
import socket
import time

import grpc
import numpy as np
import pytest
from calls import DESCENT, OpenStream, create, refused, step, stub_of
from harness import Endpoint, free_port, wait_until

import gradus
from gradus.v1 import lifecycle_pb2, step_pb2

MIB = 2**20


def raw(size):
    return {"raw": bytes(8 * size), "raw_type": "DATA_TYPE_FLOAT64"}


# ---- Disk.


def fill(path):
    with contextlib.suppress(OSError), path.open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def test_create_larger_than_the_disk_is_refused_and_leaves_nothing(small_disk):
    server, disk = small_disk
    client = gradus.Client(server.address, retry_timeout=10)
    small = client.create([1], "adam")
    with pytest.raises(gradus.ResourceExhausted, match="disk has no room"):
        client.create(np.ones(2_000_000), "adam")
    assert os.listdir(disk / "segments") == []
    assert small.tell([1]).steps == 1
    assert server.is_healthy()


def test_on_a_full_disk_deletes_work_health_says_so_and_steps_resume(small_disk, pool):
    server, disk = small_disk
    client = gradus.Client(server.address)
    large = client.create(np.ones(50_000), "adam")
    # This one has megabytes of small records, which are more than the log has room for at once.
    table = client.create(np.ones((1000, 100)), "adagrad", row_size=100)
    for _ in range(100):
        table.tell(np.ones((50, 100)), rows=range(50))
    others = [client.create([1], "adam") for _ in range(20)]
    fill(disk / "filler")
    wait_until(lambda: not server.is_healthy())
    with pytest.raises(gradus.Unavailable, match="disk is full"):
        gradus.Client(server.address, retry_timeout=0).open(large.id).tell(np.ones(50_000))

    for number, session in enumerate([*others, table]):
        fill(disk / "filler")
        if number == 10:
            server.crash_and_restart()
        session.delete(timeout=5)
    assert os.statvfs(disk).f_bavail * 4096 > MIB
    assert [session.id for session in client.list()] == [large.id]

    fill(disk / "filler")
    waiting = pool.submit(lambda: [large.tell(np.ones(50_000)) for _ in range(3)])
    wait_until(lambda: not server.is_healthy())
    (disk / "filler").unlink()
    assert waiting.result(30)[-1].steps == 3
    wait_until(server.is_healthy)


def test_small_sessions_that_fill_the_disk_can_all_be_deleted(small_disk):
    server, disk = small_disk
    client = gradus.Client(server.address, retry_timeout=10)
    sessions = []
    with pytest.raises(gradus.ResourceExhausted):
        sessions.extend(client.create(np.ones(2500), "adam") for _ in itertools.count())
    server.crash_and_restart()
    for session in sessions:
        session.delete()
    assert os.statvfs(disk).f_bavail * 4096 > 20 * MIB
    client.create(np.ones(100_000), "adam")


# ---- Descriptors.


def test_more_clients_than_descriptors_come_and_go(serve):
    server = serve(prefix=["prlimit", "--nofile=64"])
    session = gradus.Client(server.address).create(np.ones(20_000), "adam")
    host, port = server.address.split(":")
    for _ in range(2):
        with contextlib.ExitStack() as stack:
            for _ in range(70):
                stack.enter_context(socket.create_connection((host, port)))
            wait_until(lambda: server.metrics()["gradus_serving"] == 0)
            # The store still has descriptors for its segments.
            session.tell(np.ones(20_000))
        wait_until(server.is_healthy)
    assert server.json("show", session.id)["progress"]["steps"] == "2"


def test_idle_sockets_on_the_metrics_port_hold_up_no_check(serve):
    server = serve()
    wait_until(lambda: server.metrics()["gradus_serving"] == 1)
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            idle = stack.enter_context(socket.create_connection(server.metrics_address.split(":")))
        assert server.metrics()["gradus_serving"] == 1
        # The answer did not have to wait until the idle sockets were given up on.
        idle.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert b" 200 " in idle.recv(100)


def test_idle_sockets_on_the_health_port_leave_descriptors_for_clients(serve):
    port = free_port()
    server = serve("--health", f"127.0.0.1:{port}", prefix=["prlimit", "--nofile=128"])
    with contextlib.ExitStack() as stack:
        for _ in range(150):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        Endpoint(f"127.0.0.1:{port}").cli("health")
        assert gradus.Client(server.address).create([1], "adam").tell([1]).steps == 1


# ---- Memory.


def test_session_that_is_larger_than_the_transfer_memory_can_be_exported(serve):
    session = gradus.Client(serve("--transfer-memory", "1MiB").address).create(
        np.ones(100_000), "adam"
    )
    session.tell(np.ones(100_000))
    assert len(session.export()) > 2 << 20


def test_workers_that_do_not_fit_at_once_wait_for_each_other(serve, pool):
    size, workers = 1_000_000, 24
    server = serve("--transfer-memory", "20MiB")

    def join(rank):
        return gradus.Client(server.address).create(
            np.zeros(size, "f4"),
            "gradient_descent",
            session_id="fit",
            resume=True,
            ephemeral=True,
            learning_rate=1,
            workers=workers,
            worker=rank,
            asynchronous=True,
        )

    sessions = list(pool.map(join, range(workers)))
    list(
        pool.map(
            lambda session: [session.tell(np.full(size, -1, "f4")) for _ in range(3)], sessions
        )
    )
    assert set(sessions[0].solution()) == {3 * workers}


def test_durable_sessions_that_do_not_fit_at_once_take_turns(serve, pool):
    client = gradus.Client(serve("--memory", "16MiB").address, retry_timeout=0)
    sessions = list(pool.map(lambda _: client.create(np.ones(100_000), "adam"), range(12)))
    told = pool.map(lambda session: [session.tell(session.ask()) for _ in range(3)], sessions)
    assert {progress[-1].steps for progress in told} == {3}


@pytest.mark.parametrize("quorum", [24, 4])
def test_round_that_can_never_fit_is_refused_at_creation(serve, quorum):
    client = gradus.Client(serve("--memory", "16MiB").address)
    with pytest.raises(gradus.ResourceExhausted, match="round of 24 workers"):
        client.create(np.ones(100_000), "adam", workers=24, quorum=quorum)
    assert client.list() == []


@pytest.mark.parametrize("size", [10_000, 400_000], ids=["unary", "stream"])
def test_waiting_contribution_is_counted_once_and_an_abandoned_round_makes_room(serve, pool, size):
    gradient = 8 * size
    server = serve("--memory", 10 * gradient + 8192)
    client = gradus.Client(server.address)
    first = client.create(np.zeros(size), "adam", workers=2, worker=0, round_timeout=1.5)
    waiting = pool.submit(first.tell, np.ones(size))
    wait_until(lambda: server.metrics()["gradus_session_memory_bytes"] > 8 * gradient)
    wait_until(
        lambda: server.metrics()["gradus_transfer_memory_bytes"] == 0 and not waiting.done(), 1
    )
    with pytest.raises(gradus.NoQuorum):
        waiting.result()
    client.create(np.zeros(size), "adam").tell(np.ones(size))
    assert client.open(first.id, worker=1).tell(np.ones(size)).steps == 1


def test_transfers_that_stall_are_cut_and_give_their_memory_back(serve):
    server = serve("--stall-timeout", 1)
    with stub_of(server, ("grpc.http2.bdp_probe", 0)) as stub:
        create(stub, "a", np.zeros(400_000))
        chunk = raw(100_000) | {"more": True}
        export = b"".join(
            piece.data
            for piece in stub.ExportSession(lifecycle_pb2.ExportSessionRequest(session_id="a"))
        )
        uploads = []
        for method, message in [
            (stub.StreamSteps, step("a", 1, chunk)),
            (
                stub.StreamCreateSession.future,
                lifecycle_pb2.CreateSessionRequest(spec={"method": DESCENT}, initial_point=chunk),
            ),
            (
                stub.StreamUpdateSession.future,
                lifecycle_pb2.UpdateSessionRequest(
                    session_id="a", spec={"bounds": {"lower": chunk}}
                ),
            ),
            (
                stub.ImportSession.future,
                lifecycle_pb2.ImportSessionRequest(data=export[:1_000_000]),
            ),
        ]:
            uploads.append(OpenStream(method))
            uploads[-1].send(message)
        unread = stub.ReadPoint(step_pb2.ReadPointRequest(session_id="a"))
        wait_until(lambda: server.metrics()["gradus_transfer_memory_bytes"] > 6 * MIB)
        wait_until(lambda: server.metrics()["gradus_transfer_memory_bytes"] == 0)
        assert {upload.call.code() for upload in uploads} == {grpc.StatusCode.CANCELLED}
        unread.cancel()
    assert len(server.json("list")["sessions"]) == 1


def test_batch_of_millions_of_empty_steps_is_refused_before_it_is_parsed(serve):
    server = serve()
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        batch = channel.unary_unary("/gradus.v1.OptimizerService/BatchStep")
        with refused("RESOURCE_EXHAUSTED", "a batch may have 3000 steps"):
            batch(b"\x0a\x00" * 8_000_000)


def test_lowering_the_memory_of_lbfgs_drops_its_older_pairs(client):
    curvatures = np.linspace(1, 1000, 1000)
    session = client.create(np.ones(1000), "lbfgs", memory=50, gradient_tolerance=0, keep_bytes=0)
    for _ in range(40):
        x = session.ask()
        session.tell(curvatures * x, curvatures @ x**2 / 2)
    vector = 8 * 1000
    assert len(session.export()) > 60 * vector
    session.update(memory=2)
    assert len(session.export()) < 16 * vector


def test_idle_and_stopped_python_sessions_hold_nothing(serve):
    server = serve("--max-streams", 4)
    client = gradus.Client(server.address)
    sessions = []
    for number in range(40):
        size = 200_000 if number % 10 == 0 else 1
        sessions.append(
            client.create(np.ones(size), "adam", ephemeral=True, max_steps=1 + number % 2)
        )
        sessions[-1].tell(np.ones(size))
        history = sessions[-1].history(follow=True)
        next(history)
        history.close()
        time.sleep(0.002)
    wait_until(lambda: server.metrics()["gradus_open_calls"] == 0)
