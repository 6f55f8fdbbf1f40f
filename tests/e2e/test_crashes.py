"""The real server under SIGKILL."""

import concurrent.futures
import random
import sqlite3
import threading
import time

import numpy as np
from objectives import answer_bowl, rosenbrock
from proxy import breaking_proxy

import gradus

# The last keeps its records in segments.
WRITERS = [
    ("adam", 1000, "f4"),
    ("nesterov", 5, "f8"),
    ("adam_hd", 300, "f8"),
    ("momentum", 140_000, "f8"),
]


def write(session):
    """Each gradient depends on the point and the step, so a step lost or repeated shows for good."""
    session.tell(np.cos(session.step) + session.ask(), session.step)


def test_200_kills_leave_every_session_as_in_an_uninterrupted_run(own_server, client):
    finished = threading.Event()

    def work(method, size, dtype):
        # A new client for each outage, as gRPC's back-off would outlast the server's short lives.
        steps = 0
        while not finished.is_set():
            with gradus.Client(own_server.address, connect_timeout=0, retry_timeout=0) as mine:
                try:
                    session = mine.create(
                        np.ones(size, dtype), method, session_id=method, resume=True
                    )
                    assert session.progress.steps in (steps, steps + 1)
                    while not finished.is_set():
                        steps = session.progress.steps
                        write(session)
                except gradus.Unavailable:
                    time.sleep(0.005)

    moments = random.Random(1)
    with concurrent.futures.ThreadPoolExecutor(len(WRITERS)) as pool:
        writers = [pool.submit(work, *writer) for writer in WRITERS]
        try:
            for _ in range(200):
                time.sleep(moments.uniform(0, 0.12))
                own_server.crash_and_restart()
            time.sleep(0.5)
        finally:
            finished.set()
        for writer in writers:
            writer.result()

    with gradus.Client(own_server.address) as survivor:
        for method, size, dtype in WRITERS:
            crashed = survivor.open(method)
            steady = client.create(np.ones(size, dtype), method, ephemeral=True)
            while steady.step < crashed.step:
                write(steady)
            assert crashed.ask().tobytes() == steady.ask().tobytes()
            assert list(crashed.history()) == list(steady.history())
            steady.delete()
    own_server.kill()
    with sqlite3.connect(own_server.data / "gradus.db") as database:
        assert (
            database.execute("SELECT min(snapshot_revision) FROM session_heads").fetchone()[0] > 0
        )


def test_step_whose_reply_was_lost_is_applied_once_after_a_kill(own_server):
    with breaking_proxy(own_server.address, after_bytes=40_000) as proxy:
        with gradus.Client(proxy.address, retry_timeout=0) as client:
            session = client.create(np.zeros(1000), "gradient_descent", learning_rate=1)
            try:
                while True:
                    session.tell(np.ones(1000))
            except gradus.Unavailable:
                lost = session.step
        own_server.crash_and_restart()
    stdin = "1\n" * 1000
    assert own_server.json("show", session.id)["progress"]["steps"] == str(lost)
    own_server.cli("tell", session.id, "--step", lost, "--no-value", stdin=stdin)
    assert own_server.json("solution", session.id)["solution"] == [-lost] * 1000


def test_restart_after_every_evaluation_gives_the_same_bits_in_mid_search(own_server, server):
    def queries(connect, between):
        seen = {}
        for _ in range(40):
            with connect() as connected:
                for method in (
                    "lbfgs",
                    "cg_polak_ribiere",
                    "cg_fletcher_reeves",
                    "steepest_descent",
                    "cg_linear",
                ):
                    session = connected.create([-1.2, 1], method, session_id=method, resume=True)
                    if session.running and method == "cg_linear":
                        answer_bowl(session)
                    elif session.running:
                        session.tell(*reversed(rosenbrock(session.ask())))
                    seen.setdefault(method, []).append(
                        session.ask().tobytes() if session.running else session.progress
                    )
            between()
        return seen

    steady = queries(lambda: gradus.Client(server.address), lambda: None)
    assert (
        queries(lambda: gradus.Client(own_server.address), own_server.crash_and_restart) == steady
    )
