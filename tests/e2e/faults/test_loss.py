"""Nothing is half made, nothing acknowledged is lost, and damage is found."""

import os
import re
import shutil
import stat
import subprocess
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from calls import DESCENT, OpenStream, refused, stub_of
from cluster import Postgres, pgbouncer
from harness import CLI, ROOT, Server, wait_until

import gradus
from gradus.v1.lifecycle_pb2 import CreateSessionRequest


def counter(client, name="counter", size=1, **settings):
    """A session whose point rises by 1 with each `count`."""
    return client.create(
        np.zeros(size),
        "gradient_descent",
        session_id=name,
        resume=True,
        learning_rate=1,
        **settings,
    )


def count(session, times=1):
    for _ in range(times):
        session.tell(np.full(session.size, -1.0))


def ids(server):
    return [session["id"] for session in server.json("list").get("sessions", [])]


# ---- Uploads.


@pytest.mark.parametrize("more", [{}, {"more": True}], ids=["unannounced", "announced"])
@pytest.mark.parametrize(
    "sent", [{"dimension": 3}, {"initial_point": {"values": [1, 2, 3]}}], ids=["size", "start"]
)
def test_create_that_is_cut_behind_haproxy_makes_nothing(serve, proxy, sent, more):
    server = serve()
    with stub_of(proxy(server)) as stub:
        for number in range(10):
            upload = OpenStream(stub.StreamCreateSession.future)
            upload.send(
                CreateSessionRequest(
                    session_id=f"cut-{number}", spec={"method": DESCENT}, **sent, **more
                )
            )
            time.sleep(0.02)
            upload.call.cancel()
    time.sleep(0.4)
    assert ids(server) == []


def test_create_that_is_refused_malformed_or_short_makes_nothing(serve, tmp_path):
    server = serve("--max-message", "100KiB")
    np.save(tmp_path / "start.npy", np.ones(100_000))
    for _ in range(10):
        made = server.cli("create", "--method", "adam", "--start", tmp_path / "start.npy", expect=6)
        assert "max-message" in made.stderr

    first = CreateSessionRequest(session_id="a", spec={"method": DESCENT}, dimension=3)
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        upload = channel.stream_unary("/gradus.v1.OptimizerService/StreamCreateSession")
        with refused("INVALID_ARGUMENT", "not a valid"):
            upload(iter([first.SerializeToString(), b"\xff\xff"]))
        first.more = True
        with refused("INVALID_ARGUMENT", "cut short"):
            upload(iter([first.SerializeToString()]))
    assert ids(server) == []


# ---- Damage. tests/server/damage_test.cc tries far more places.


@pytest.fixture
def crashed(tmp_path):
    """A killed server, whose sessions a and b have 50 steps each."""
    server = Server(tmp_path).start()
    with gradus.Client(server.address) as client:
        for name in "ab":
            count(counter(client, name), 50)
    server.kill()
    yield server
    server.stop()


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 16
    path.write_bytes(data)


def steps_of(server, name):
    with gradus.Client(server.address) as client:
        return counter(client, name).progress.steps


def test_flipped_bit_in_the_log_is_reported_and_loses_no_step(crashed):
    assert crashed.run("--check").stdout == "2 sessions are whole, and 0 are damaged\n"
    flip(crashed.data / "gradus.db-wal", 32 + 40 * 4120 + 12)
    assert "write-ahead log is damaged" in crashed.run("--check", expect=1).stdout
    crashed.start()
    assert "the database is damaged" in crashed.log.read_text()
    assert [steps_of(crashed, name) for name in "ab"] == [50, 50]
    crashed.run("--check")


def test_log_that_is_cut_is_data_loss_and_the_sound_steps_are_salvaged(crashed, tmp_path):
    log = crashed.data / "gradus.db-wal"
    os.truncate(log, len(log.read_bytes().rstrip(b"\0")) * 3 // 4)
    assert 'session "b"' in crashed.run("--check", expect=1).stdout
    crashed.start()
    assert steps_of(crashed, "a") == 50
    with pytest.raises(gradus.DataLoss, match="--salvage"):
        steps_of(crashed, "b")

    copy = Server(tmp_path / "copy")
    report = crashed.run("--salvage", copy.data).stdout
    saved = int(re.search(r"its first (\d+) steps have been saved as b.salvaged", report)[1])
    assert 10 < saved < 50
    with copy, gradus.Client(copy.address) as client:
        assert steps_of(copy, "a") == 50
        assert client.open("b.salvaged").solution()[0] == saved
        with pytest.raises(gradus.DataLoss, match=r"b\.salvaged"):
            steps_of(copy, "b")
    crashed.cli("delete", "b")
    assert steps_of(crashed, "b") == 0


def test_empty_database_beside_a_good_log_starts_nothing_again(crashed):
    os.truncate(crashed.data / "gradus.db", 0)
    crashed.start()
    assert [steps_of(crashed, name) for name in "ab"] == [50, 50]


def test_store_that_may_lack_whole_sessions_is_refused_until_it_is_salvaged(crashed, tmp_path):
    crashed.start().stop()
    os.truncate(crashed.data / "gradus.witness", 0)
    os.truncate(crashed.data / "gradus.db", 0)
    assert "--salvage" in crashed.run("--listen", "127.0.0.1:0", expect=1).stderr
    assert "sessions may be missing" in crashed.run("--salvage", tmp_path / "copy").stdout


def test_damaged_log_of_release_0_1_is_refused_and_can_be_salvaged(tmp_path):
    old, copy = Server(tmp_path), Server(tmp_path / "copy")
    shutil.copytree(ROOT / "tests/data/format-1/crashed", old.data)
    (whole,) = re.findall(r"(\d+) sessions are whole, and 0 are damaged", old.run("--check").stdout)
    flip(old.data / "gradus.db-wal", 32 + 12)
    assert "--salvage" in old.run("--listen", "127.0.0.1:0", expect=1).stderr
    assert f"{whole} sessions are whole" in old.run("--salvage", copy.data).stdout
    copy.run("--check")


def test_damaged_record_on_postgres_is_found_and_salvaged(postgres, serve, tmp_path):
    server, copy = serve(postgres=postgres.url), Server(tmp_path / "copy")
    count(counter(gradus.Client(server.address)), 5)
    server.run("--check")
    postgres.sql("UPDATE gradus.session_records SET payload = '12345678' WHERE revision = 4")
    assert "revision 4" in server.run("--check", expect=1).stdout
    assert "first 3 steps" in server.run("--salvage", copy.data).stdout


def leave_three_of_four(server, size):
    client = gradus.Client(server.address)
    session = counter(client, size=size, workers=4, worker=0)
    log = server.data / "gradus.db-wal"
    log_before = len(log.read_bytes().rstrip(b"\0"))
    for worker in range(3):
        client.open(session.id, worker=worker).tell(np.full(size, 0.625), wait=False)
    server.kill()
    return log_before


@pytest.mark.parametrize("fault", ["cut log", "flipped payload"])
def test_contribution_that_is_lost_or_damaged_is_data_loss(tmp_path, fault):
    server, size = Server(tmp_path).start(), 10_000
    log_before = leave_three_of_four(server, size)
    if fault == "cut log":
        os.truncate(server.data / "gradus.db-wal", log_before + 4096)
    else:
        segments = (server.data / "segments").iterdir()
        flip(next(path for path in segments if np.fromfile(path, count=1) == 0.625), 100)
    assert 'session "counter"' in server.run("--check", expect=1).stdout
    assert "counter.salvaged" in server.run("--salvage", tmp_path / "copy").stdout
    with server, pytest.raises(gradus.DataLoss):
        gradus.Client(server.address).open("counter", worker=3).tell(np.ones(size), wait=False)


def test_witness_that_has_lost_its_end_costs_no_step(tmp_path):
    with Server(tmp_path) as server:
        client = gradus.Client(server.address)
        counter(client)
        early = (server.data / "gradus.witness").read_bytes()
        client.delete("counter")
        count(counter(client), 20)
    (server.data / "gradus.witness").write_bytes(early)
    server.start().stop()
    assert "first 20 steps" in server.run("--salvage", tmp_path / "copy").stdout


# ---- Copies.


def test_backup_of_a_damaged_store_fails_and_names_the_sessions(crashed, tmp_path):
    log = crashed.data / "gradus.db-wal"
    os.truncate(log, len(log.read_bytes().rstrip(b"\0")) * 3 // 4)
    copy = Server(tmp_path / "copy")
    assert 'session "b"' in crashed.run("--backup", copy.data, expect=1).stdout
    with copy:
        assert steps_of(copy, "a") == 50


@pytest.mark.parametrize("command", ["--backup", "--salvage"])
def test_copy_that_did_not_finish_is_never_served(own_server, tmp_path, command):
    counter(gradus.Client(own_server.address), size=1_000_000)
    copy = Server(tmp_path / "copy")
    limited = ["prlimit", "--fsize=2000000", own_server.program, "--data", own_server.data]
    failed = subprocess.run([*limited, command, copy.data], capture_output=True, text=True)
    assert (failed.returncode, "disk is full" in failed.stderr) == (1, True)
    assert "did not finish" in copy.run("--listen", "127.0.0.1:0", expect=1).stderr
    (copy.data / "gradus.db").touch()  # A copy that fails at its very end has a database.
    own_server.run(command, copy.data)
    with copy:
        assert ids(copy) == ["counter"]


@pytest.mark.parametrize("command", ["--backup", "--salvage"])
def test_copy_into_a_folder_with_a_stale_log_is_refused(crashed, tmp_path, command):
    (tmp_path / "copy").mkdir()
    shutil.copy(crashed.data / "gradus.db-wal", tmp_path / "copy")
    assert "gradus.db-wal" in crashed.run(command, tmp_path / "copy", expect=1).stderr
    assert os.listdir(tmp_path / "copy") == ["gradus.db-wal"]


@pytest.mark.parametrize("through_link", [False, True])
def test_export_is_synced_with_its_folder_and_keeps_the_mode(
    server, client, name, tmp_path, through_link
):
    counter(client, name)
    file = named = tmp_path / "saved"
    file.touch(mode=0o600)
    if through_link:
        (named := tmp_path / "link").symlink_to(file)
    command = [CLI, "--server", server.address, "export", name, named]
    calls = subprocess.run(
        ["strace", "-y", "-e", "trace=fsync,rename", *command],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert re.search(rf"fsync\(\d+<{file}.+\nrename\(.+\nfsync\(\d+<{tmp_path}>\) += 0", calls), (
        calls
    )
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.read_bytes().startswith(b"GRADUS")


def test_data_folder_needs_no_shared_memory(own_server):
    """A network filesystem cannot share mapped memory between machines."""
    count(counter(gradus.Client(own_server.address)))
    maps = Path(f"/proc/{own_server.process.pid}/maps").read_text()
    assert str(own_server.data) not in maps
    assert not (own_server.data / "gradus.db-shm").exists()


# ---- PostgreSQL.


def test_steps_behind_pgbouncer_survive_a_crash_of_a_careless_database(postgres, serve):
    with pgbouncer(postgres) as url:
        server = serve(postgres=url)
        count(counter(gradus.Client(server.address), size=10_000), 21)
        server.kill()
        postgres.crash()
    postgres.start()
    assert (
        counter(gradus.Client(serve(postgres=postgres.url).address), size=10_000).solution()[0]
        == 21
    )


@pytest.mark.parametrize("fault", ["restart", "cancel"])
@pytest.mark.parametrize("call", ["step", "create", "delete", "contribution"])
def test_nothing_is_acknowledged_until_the_standby_has_it(postgres, serve, pool, fault, call):
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with Postgres(primary=postgres) as standby:
        postgres.set("synchronous_standby_names", "*")
        client = gradus.Client(serve(postgres=postgres.url).address)
        session = counter(client)
        worker = counter(client, "round", workers=2, worker=0)
        standby.crash()
        answer = pool.submit(
            {
                "step": lambda: count(session),
                "create": lambda: counter(client, "new"),
                "delete": session.delete,
                "contribution": lambda: worker.tell([-1], wait=False),
            }[call]
        )
        wait_until(lambda: postgres.sql(f"SELECT count(*) {waiting}") != "0")
        if fault == "cancel":
            postgres.sql(f"SELECT pg_cancel_backend(pid) {waiting}")
        else:
            postgres.crash()
            postgres.start()
        time.sleep(1)
        assert not answer.done()
        standby.start()
        answer.result(60)
        postgres.crash()
        standby.run("pg_ctl", "promote", "-D", "data")

        promoted = gradus.Client(serve(postgres=standby.url).address)
        if call == "contribution":
            promoted.open("round", worker=1).tell([-1], wait=False)
        assert {found.id: found.progress.steps for found in promoted.list()} == {
            "step": {"counter": 1, "round": 0},
            "create": {"counter": 0, "new": 0, "round": 0},
            "delete": {"round": 0},
            "contribution": {"counter": 0, "round": 1},
        }[call]


# ---- Rounds.


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_contributions_of_jobs_that_have_ended_survive_a_crash(serve, request, store):
    options = {"postgres": request.getfixturevalue("postgres").url} if store == "postgres" else {}
    server = serve(**options)
    size = 10_000
    settings = "--method", "gradient_descent", "--set", "learning_rate=1", "--dimension", size
    server.cli("create", "fit", *settings, "--workers", 3, "--round-timeout", "0.2s")
    tell = "tell", "fit", "--step", 1, "--no-value", "--worker"
    assert "kept" in server.cli(*tell, 0, "--no-wait", stdin=f"{size}*-1\n").stderr
    server.crash_and_restart()
    assert "kept" in server.cli(*tell, 1, stdin=f"{size}*-2\n", expect=5).stderr
    server.crash_and_restart()
    server.cli(*tell, 2, "--no-wait", stdin=f"{size}*-6\n")
    assert server.json("solution", "fit")["solution"] == [3] * size


def test_round_whose_workers_have_all_left_closes_when_its_time_is_up(own_server):
    client = gradus.Client(own_server.address)
    worker = counter(client, workers=2, worker=0, quorum=1, round_timeout=0.5)
    assert worker.tell([-4], wait=False).steps == 0
    own_server.crash_and_restart()
    wait_until(lambda: worker.solution()[0] == 4)
