"""Refusals reach their callers, and what fails for a while is ridden out."""

import json
import signal
import subprocess
import time

import grpc
import numpy as np
import pytest
from cluster import Postgres
from harness import CLI, Server, clean_environment, wait_until

import gradus

# ---- Behind a proxy.


@pytest.mark.parametrize("size", [3, 1_000_000])
def test_refusals_reach_both_libraries_through_haproxy(serve, proxy, size):
    front = proxy(serve("--max-dimension", size))
    client = gradus.Client(front.address, retry_timeout=5)
    workers = {
        "workers": 2,
        "asynchronous": True,
        "max_staleness": 0,
        "session_id": "a",
        "resume": True,
    }
    fast, slow = (client.create(np.ones(size), "adam", worker=rank, **workers) for rank in range(2))
    for _ in range(5):
        with pytest.raises(gradus.InvalidArgument, match="index 0 is nan"):
            fast.tell(np.full(size, np.nan))
        with pytest.raises(gradus.InvalidArgument, match="the most it can have"):
            fast.tell(np.ones(5 * size))
        with pytest.raises(gradus.ResourceExhausted, match="--max-dimension"):
            client.create(np.ones(5 * size), "adam")
        fast.tell(np.ones(size))
        with pytest.raises(gradus.Aborted, match="stale") as caught:
            slow.tell(np.ones(size))
        assert (caught.value.reason, caught.value.expected_step) == ("TOO_STALE", fast.step)
        tell = "--wait", 5, "tell", "a", "--step", 1, "--worker", 1, "--sequence", 1, "--no-value"
        assert "stale" in front.cli(*tell, stdin=f"{size}*1\n", expect=4).stderr


@pytest.mark.parametrize("size", [2, 200_000])
def test_rounds_finish_behind_a_balancer_with_no_affinity(postgres, serve, proxy, pool, size):
    replicas = [serve(postgres=postgres.url) for _ in range(3)]
    front = proxy(*replicas, balance="roundrobin")

    def join(rank):
        return gradus.Client(front.address).create(
            np.zeros(size),
            "gradient_descent",
            session_id="fit",
            resume=True,
            learning_rate=1,
            max_steps=8,
            workers=4,
            worker=rank,
            quorum=2,
            round_timeout=600,
        )

    # All join first, so that their first steps follow each other and reach every replica.
    sessions = list(pool.map(join, range(4)))

    def work(rank):
        session = sessions[rank]
        while session.running:
            if rank == 0 and session.step == 4:
                replicas[0].crash_and_restart()
            session.tell(np.full(size, -2.0 * rank))
        return set(session.solution())

    # Every round has all four workers, whose mean is 3.
    assert list(pool.map(work, range(4), timeout=60)) == [{24}] * 4
    assert all(
        replica.metrics()['gradus_steps_total{outcome="applied"}'] for replica in replicas[1:]
    )
    assert postgres.sql("SELECT count(*) FROM gradus.session_records WHERE kind = 2") == "0"


def test_workers_on_two_replicas_that_disagree_are_told(postgres, serve):
    first, second = (gradus.Client(serve(postgres=postgres.url).address) for _ in range(2))
    zero = first.create([0], "gradient_descent", workers=2, worker=0)
    one = second.open(zero.id, worker=1)
    zero.tell([1], learning_rate=5, wait=False)
    with pytest.raises(gradus.InvalidArgument, match="learning rates"):
        one.tell([1], learning_rate=1)
    # The only worker so far may think again.
    zero.tell([3], learning_rate=1, wait=False)
    one.tell([1], learning_rate=1)
    assert one.solution()[0] == -2


# ---- Workers.


def test_loop_of_asynchronous_workers_ends_at_the_step_limit(server, client, name, pool):
    def work(rank):
        session = client.create(
            [1],
            "adam",
            session_id=name,
            resume=True,
            workers=5,
            worker=rank,
            asynchronous=True,
            max_steps=60,
        )
        while session.running:
            time.sleep(0.002)
            session.tell(session.ask())
        return session.progress.steps

    late = client.create(
        [1], "adam", session_id=name, workers=5, worker=4, asynchronous=True, max_steps=60
    )
    assert list(pool.map(work, range(4))) == [60] * 4
    assert late.tell([1]).state == "step_limit"


# ---- PostgreSQL.


def test_server_moves_on_from_a_primary_that_has_turned_read_only(postgres, serve):
    with Postgres(primary=postgres) as standby:
        server = serve(
            postgres=f"postgresql://gradus@127.0.0.1:{postgres.port},127.0.0.1:{standby.port}/postgres"
        )
        session = gradus.Client(server.address, retry_timeout=30).create([1], "adam")
        session.tell([1])
        replayed = (
            "SELECT count(*) FROM pg_stat_replication WHERE replay_lsn = pg_current_wal_lsn()"
        )
        wait_until(lambda: postgres.sql(replayed) == "1")
        postgres.set("default_transaction_read_only", "on")
        wait_until(lambda: not server.is_healthy())
        standby.run("pg_ctl", "promote", "-D", "data")
        assert session.tell([1]).steps == 2
        wait_until(server.is_healthy)


def test_health_says_so_while_commits_wait_for_a_standby(postgres, serve, pool):
    server = serve(postgres=postgres.url)
    session = gradus.Client(server.address).create([1], "adam")
    postgres.set("synchronous_standby_names", "absent")
    told = pool.submit(session.tell, [1])
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    wait_until(lambda: postgres.sql(cancel))
    wait_until(lambda: not server.is_healthy())
    postgres.set("synchronous_standby_names", "")
    assert told.result(30).steps == 1
    wait_until(server.is_healthy)


def test_every_call_works_under_a_publication_of_all_tables(serve):
    with Postgres("-c wal_level=logical") as postgres:
        postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES")
        client = gradus.Client(serve(postgres=postgres.url).address, retry_timeout=2)
        workers = [
            client.create(
                np.ones(10_000), "adam", session_id="a", resume=True, workers=2, worker=rank
            )
            for rank in range(2)
        ]
        for _ in range(12):
            for worker in workers:
                worker.refresh()
                worker.tell(np.ones(10_000), wait=False)
        workers[0].fork("b").delete()
        workers[0].delete()
        tables = ["session_records", "blob_pieces", "unfinished_deletes"]
        assert [postgres.sql(f"SELECT count(*) FROM gradus.{name}") for name in tables] == ["0"] * 3


def test_server_waits_for_a_database_that_is_down_at_the_start(postgres, tmp_path, pool):
    postgres.crash()
    server = Server(tmp_path, postgres=postgres.url)
    started = pool.submit(server.start)
    wait_until(lambda: server.log.exists() and "waiting for PostgreSQL" in server.log.read_text())
    postgres.start()
    started.result().cli("health")
    server.stop()
    wrong = Server(tmp_path, postgres=postgres.url + "_absent")
    assert "does not exist" in wrong.run("--listen", "127.0.0.1:0", expect=1).stderr


# ---- Clients.


def test_history_is_followed_over_restarts_that_are_far_apart(own_server, pool):
    client = gradus.Client(own_server.address, retry_timeout=2)
    session = client.create([1], "adam", max_steps=2)
    command = [
        CLI,
        "--server",
        own_server.address,
        "--wait",
        "2",
        "--json",
        "history",
        session.id,
        "-f",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment()) as follower:
        in_python = pool.submit(lambda: [entry.steps for entry in session.history(follow=True)])
        session.tell([1])
        follower.stdout.readline()
        own_server.crash_and_restart()
        time.sleep(4)
        own_server.crash_and_restart()
        session.tell([1])
        assert json.loads(follower.stdout.read())["steps"] == "2"
    assert (follower.returncode, in_python.result()) == (0, [1, 2])


def test_import_of_what_is_not_bytes_is_refused_before_any_call():
    with pytest.raises(gradus.InvalidArgument, match="data is a str"):
        gradus.Client("unix:/absent").import_session("text")


def test_proxy_that_answers_pings_and_fails_slowly_is_given_up_on(pool):
    class Slow(grpc.GenericRpcHandler):
        def service(self, _):
            def fail(_, context):
                time.sleep(3)
                context.abort(grpc.StatusCode.UNAVAILABLE, "no backend")

            return grpc.stream_stream_rpc_method_handler(fail)

    proxy = grpc.server(pool, [Slow()])
    address = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
    proxy.start()
    with subprocess.Popen([CLI, "--server", address, "--wait", "3", "list"]) as cli:
        try:
            client = gradus.Client(address, retry_timeout=3, connect_timeout=3)
            with client, pytest.raises(gradus.Unavailable):
                pool.submit(client.list).result(20)
            assert cli.wait(20) == 5
        finally:
            cli.kill()
            proxy.stop(0)


def test_frozen_server_is_given_up_on_within_the_callers_patience(own_server, pool):
    session = gradus.Client(own_server.address, retry_timeout=3).create([1], "adam")
    command = [CLI, "--server", own_server.address, "--wait", "3", "history", session.id, "-f"]
    session.tell([1])
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
        follower.stdout.readline()
        own_server.freeze()
        try:
            # Under gRPC's own time-outs, neither would end for over a minute.
            with pytest.raises(gradus.Unavailable):
                pool.submit(session.tell, [1]).result(15)
            assert follower.wait(15) == 5
        finally:
            own_server.thaw()
            follower.kill()


def test_bounds_larger_than_a_message_can_be_set_and_forked(serve):
    client = gradus.Client(serve("--max-message", "2MiB").address)
    session = client.create(np.zeros(900_000), "adam", ephemeral=True)
    lower = -np.linspace(1, 2, 900_000)
    session.update(lower=lower, max_steps=9)
    np.testing.assert_array_equal(session.fork(upper=-lower).bounds(), [lower, -lower])
    session.update(lower=None)
    assert np.isinf(session.bounds()).all()


def test_id_that_begins_with_a_dash_can_be_named(own_server):
    own_server.cli("create", "--method", "adam", "--dimension", 1, "--max-steps", 1, "--", "-rf")
    own_server.cli("run", "--id=-rf", "--", "echo", "1", "1", expect=8)
    own_server.cli("fork", "--", "-rf", "--help")
    assert own_server.json("show", "--id=--help")["progress"]["steps"] == "1"
    own_server.cli("delete", "--", "-rf", "--help")
    assert not own_server.json("list").get("sessions")


def test_server_outlives_its_terminal(own_server):
    own_server.process.send_signal(signal.SIGHUP)
    time.sleep(0.1)
    assert own_server.is_healthy()
