"""Replicas on a real PostgreSQL, behind the shipped HAProxy configuration."""

import concurrent.futures
import contextlib
import subprocess
import time

import numpy as np
import pytest
from cluster import Postgres, Proxy
from harness import BUILD, SERVER, Server, clean_environment, wait_until
from proxy import breaking_proxy

import gradus


@pytest.fixture(scope="module")
def cluster():
    with Postgres() as running:
        yield running


@pytest.fixture
def database(cluster):
    cluster.sql("DROP SCHEMA IF EXISTS gradus CASCADE")
    return cluster


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        yield threads


@pytest.fixture
def replicas(database, tmp_path, pool):
    """Started all at once, on a database with no tables."""
    servers = [
        Server(tmp_path / str(i), "--metrics", "127.0.0.1:0", postgres=database.url)
        for i in range(3)
    ]
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.stop)
        list(pool.map(Server.start, servers))
        yield servers


@pytest.fixture
def clients(replicas):
    return [gradus.Client(replica.address) for replica in replicas]


def test_store_suite_and_model_pass(database):
    environment = clean_environment(GRADUS_TEST_POSTGRES=database.url)
    subprocess.run(
        [BUILD / "bin/server_tests", "--gtest_filter=EveryStore.*:Model.*"],
        env=environment,
        check=True,
    )
    assert database.sql("SELECT version FROM gradus.format") == "2"


def test_any_replica_serves_any_step_across_snapshots(clients, client, name):
    settings = {"row_size": 10, "max_norm": 3, "schedule": {"warmup_steps": 9}}
    clients[0].create(np.ones(1000), "nadam", session_id=name, **settings)
    steady = client.create(np.ones(1000), "nadam", **settings)
    for step, replica in enumerate(np.random.default_rng(0).integers(3, size=60)):
        for session in (clients[replica].open(name), steady):
            rows = [step, 7] if step % 3 == 0 else None
            session.tell(np.cos(session.ask(rows) * step).ravel(), rows=rows)
    assert [each.open(name).solution().tobytes() for each in clients] == [
        steady.solution().tobytes()
    ] * 3
    clients[1].delete(name)
    with pytest.raises(gradus.NotFound):
        clients[2].get(name)
    with pytest.raises(gradus.InvalidArgument, match="ephemeral"):
        clients[0].create([1], "adam", ephemeral=True)


def test_two_replicas_racing_for_a_step_have_one_winner(clients, name, pool):
    def tell(session, gradient):
        with contextlib.suppress(gradus.Aborted):
            session.tell([gradient])
            return gradient

    clients[0].create([0], "gradient_descent", session_id=name, learning_rate=1)
    total = 0
    for _ in range(30):
        (winner,) = filter(
            None, pool.map(tell, [each.open(name) for each in clients[:2]], (1, 100))
        )
        total += winner
    assert clients[2].open(name).solution()[0] == -total


def test_workers_and_batches_work_across_replicas(clients, name, pool):
    first = clients[0].create(
        [0],
        "gradient_descent",
        session_id=name,
        learning_rate=1,
        workers=2,
        worker=0,
        round_timeout=0.3,
    )
    with pytest.raises(gradus.NoQuorum):
        first.tell([1])
    assert clients[1].open(name, worker=1).tell([3]).steps == 1
    assert first.solution()[0] == -2

    for i in range(2):
        clients[0].create(
            [0],
            "gradient_descent",
            session_id=f"b{i}",
            learning_rate=1,
            workers=1,
            asynchronous=True,
        )
    for each in clients:
        each.tell_all([(each.open(f"b{i}", worker=0), [i + 1]) for i in range(2)])
    assert [clients[0].open(f"b{i}").solution()[0] for i in range(2)] == [-3, -6]


def test_cache_that_disagrees_after_a_restore_is_dropped(database, clients, name):
    session = clients[0].create([0], "gradient_descent", session_id=name, learning_rate=1)
    database.run("pg_dump", "--clean", "-n", "gradus", "-f", "dump", database.url)
    session.tell([1])
    database.run("psql", "-f", "dump", database.url)
    clients[1].open(name).tell([10])  # The same revision, of another history.
    session.tell([100])
    assert session.ask()[0] == -110


def test_commit_whose_outcome_was_never_heard_is_applied_once(database, tmp_path):
    with breaking_proxy(f"127.0.0.1:{database.port}", swallow=b"COMMIT\0") as link:
        url = (
            database.url.replace(str(database.port), link.address.split(":")[1])
            + "?sslmode=disable"
        )
        with Server(tmp_path, postgres=url) as server, gradus.Client(server.address) as client:
            session = client.create([0], "gradient_descent", learning_rate=1)
            link.swallows_left = 1
            session.tell([1])
            assert link.cuts == 1
            session.tell([1])
            assert (session.step, session.ask()[0]) == (3, -2)


def test_database_crash_loses_nothing_and_shows_in_health(database, replicas, clients):
    session = clients[0].create([0], "gradient_descent", learning_rate=1)
    for _ in range(5):
        session.tell([1])
    database.crash()
    wait_until(lambda: not replicas[0].is_healthy())
    database.start()
    wait_until(lambda: replicas[0].is_healthy())
    assert clients[1].open(session.id).solution()[0] == -5


def test_no_step_is_lost_repeated_or_wrong_through_kills_freezes_and_a_restart(
    database, replicas, tmp_path, pool
):
    with Proxy(tmp_path, replicas) as proxy:
        load = pool.submit(
            proxy.json, "load", "--verify", "--sessions", 9, "--warmup", 0, "--duration", 16
        )
        for replica in replicas:
            time.sleep(1)
            replica.crash_and_restart()
        time.sleep(1)
        replicas[0].freeze()
        time.sleep(5)
        replicas[0].thaw()
        database.crash()
        database.start()
        result = load.result()
    assert (result["errors"], result["steps"] > 100) == (0, True)
    assert database.sql("SELECT count(*) FROM gradus.session_heads") == "0"


def test_export_moves_a_session_between_stores(server, replicas, name, tmp_path):
    server.cli("create", name, "--method", "lbfgs", "--dimension", 1)
    server.cli("tell", name, "--step", 1, stdin="5 2")
    server.cli("export", name, tmp_path / "moved")
    replicas[0].cli("import", name, tmp_path / "moved")
    moved, original = replicas[1].json("ask", name), server.json("ask", name)
    assert moved.pop("uid") != original.pop("uid")
    assert moved == original
    assert replicas[1].json("evaluations", name) == server.json("evaluations", name)


def refusal(url):
    done = subprocess.run(
        [SERVER, "--listen", "127.0.0.1:0", "--postgres", url],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1
    return done.stderr


def test_unsafe_or_newer_database_is_refused_and_a_password_is_never_shown(database, replicas):
    database.sql("UPDATE gradus.format SET version = 99")
    assert "newer release" in refusal(database.url)
    assert "hunter2" not in refusal(f"postgresql://gradus:hunter2@127.0.0.1:{database.port}/x?%zz")
    with Postgres("-c fsync=off") as careless:
        assert "fsync" in refusal(careless.url)
