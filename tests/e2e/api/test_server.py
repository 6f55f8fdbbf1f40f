"""The process: its flags, its address and its data folder."""

import contextlib
import resource
import sqlite3
import stat
import subprocess

import numpy as np
import pytest
from harness import SERVER, Server, clean_environment, wait_until

import gradus


def run_server(*flags, **variables):
    return subprocess.run(
        [SERVER, *flags],
        capture_output=True,
        text=True,
        env=clean_environment(**variables),
        timeout=60,
    )


def assert_one_line(done, words):
    assert done.returncode == 1
    assert words in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_address_that_is_not_loopback_is_refused(tmp_path, address):
    assert_one_line(run_server("--listen", address, "--data", tmp_path), "not a loopback address")


def test_second_server_is_refused_the_port_and_the_folder(server, tmp_path):
    assert_one_line(run_server("--listen", server.address, "--data", tmp_path), "already in use")
    assert_one_line(
        run_server("--listen", "127.0.0.1:0", "--data", server.data), "another gradus-server"
    )


def test_second_server_does_not_take_over_a_unix_socket(tmp_path):
    with Server(tmp_path, listen=f"unix:{tmp_path}/s") as first:
        assert_one_line(
            run_server("--listen", first.address, "--data", tmp_path / "other"),
            "another gradus-server",
        )
        first.crash_and_restart()
        with gradus.Client(first.address) as client:
            assert client.list() == []


def test_flag_outranks_variable_which_outranks_the_config_file(tmp_path):
    config = tmp_path / "gradus.toml"
    config.write_text(f'listen = "from-file"\ndata = "{tmp_path}"\n')
    assert "from-file" in run_server(GRADUS_CONFIG=str(config)).stderr
    assert "from-variable" in run_server("--config", config, GRADUS_LISTEN="from-variable").stderr
    assert (
        "from-flag"
        in run_server("--config", config, "--listen", "from-flag", GRADUS_LISTEN="x").stderr
    )
    assert run_server("--config", config, GRADUS_LOG_LEVEL="loud").returncode == 2
    config.write_text('listen = "from-file"\nlisen = "x"\n')
    assert "lisen" in run_server("--config", config).stderr


def test_default_folder_is_private_and_named_in_the_log(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as stderr:
        environment = clean_environment(XDG_STATE_HOME=str(tmp_path / "state"))
        process = subprocess.Popen(
            [SERVER, "--listen", "127.0.0.1:0"], stderr=stderr, env=environment
        )
    try:
        wait_until(lambda: "listening" in log.read_text())
    finally:
        process.terminate()
    assert process.wait(60) == 0
    folder = tmp_path / "state/gradus"
    assert str(folder) in log.read_text()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "gradus.db")] == [
        0o700,
        0o600,
    ]


def test_clean_stop_ends_open_streams_and_keeps_only_durable_sessions(own_server):
    with gradus.Client(own_server.address) as client:
        kept, lost = (client.create([1], "adam", ephemeral=flag) for flag in (False, True))
        kept.tell([1])
        lost.tell([1])
        own_server.stop()
        # The step is still in the log, since nothing needs a snapshot at a clean stop.
        with contextlib.closing(sqlite3.connect(own_server.data / "gradus.db")) as database:
            records = database.execute("SELECT kind, revision FROM session_records").fetchall()
        assert sorted(records) == [(0, 0), (1, 1)]
        own_server.start()
        assert kept.tell([1]).steps == 2
        with pytest.raises(gradus.NotFound):
            lost.tell([1])


def test_full_disk_refuses_the_step_and_service_resumes(own_server):
    with gradus.Client(own_server.address, retry_timeout=0) as client:
        session = client.create(np.zeros(1000), "gradient_descent", learning_rate=1)
        session.tell(np.ones(1000))
        resource.prlimit(own_server.process.pid, resource.RLIMIT_FSIZE, (4096, -1))
        with pytest.raises(gradus.Unavailable, match=r"the store failed|disk is full"):
            session.tell(np.ones(1000))
        assert session.solution()[0] == -1
        resource.prlimit(own_server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        session.tell(np.ones(1000))
    own_server.crash_and_restart()
    with gradus.Client(own_server.address) as client:
        assert client.open(session.id).solution()[0] == -2


def test_backup_of_a_live_store_restores(own_server, tmp_path):
    copy = tmp_path / "copy"
    with gradus.Client(own_server.address) as client:
        session = client.create([0], "gradient_descent", learning_rate=1)
        session.tell([1])
        assert run_server("--data", own_server.data, "--backup", copy / "data").returncode == 0
        assert_one_line(
            run_server("--data", own_server.data, "--backup", copy / "data"), "already holds"
        )
        session.tell([1])
    with Server(copy) as restored, gradus.Client(restored.address) as client:
        session = client.open(session.id)
        session.tell([5])
        assert (session.step, session.ask()[0]) == (3, -6)
