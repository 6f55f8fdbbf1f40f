"""Under default settings, sessions and secrets reach nobody else."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from harness import CLI, SERVER, Server, clean_environment

import gradus

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def as_user(name):
    user = pwd.getpwnam(name)
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]


@pytest.fixture(scope="module")
def programs():
    """A folder with copies of the programs, which any user can run and write in."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        for program in (CLI, SERVER):
            shutil.copy(program, folder)
        yield Path(folder)


@pytest.fixture
def of_daemon(programs, name):
    """Gives a server that the user `daemon` runs, and a way to call it as any user."""

    def start(*flags, listen="127.0.0.1:0"):
        (programs / name).mkdir()
        shutil.chown(programs / name, "daemon")
        return Server(
            programs / name,
            *flags,
            listen=listen,
            program=programs / SERVER.name,
            prefix=as_user("daemon"),
        )

    def call(server, user, *arguments, **variables):
        command = [*as_user(user), programs / CLI.name, "--server", server.address, *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, env=clean_environment(**variables)
        )

    return start, call


@needs_root
@pytest.mark.parametrize("listen", ["127.0.0.1:0", "[::1]:0"])
def test_server_with_no_token_admits_only_its_own_user_and_root(of_daemon, listen):
    start, call = of_daemon
    with start(listen=listen) as server:
        assert (
            call(
                server, "daemon", "create", "mine", "--method", "adam", "--dimension", "1"
            ).returncode
            == 0
        )
        for command in (
            ["list"],
            ["show", "mine"],
            ["export", "mine"],
            ["delete", "mine"],
            ["methods"],
        ):
            refusal = call(server, "nobody", *command)
            assert (refusal.returncode, refusal.stdout) == (12, "")
            assert "--token-file" in refusal.stderr
        assert call(server, "nobody", "health").returncode == 0
        assert "mine" in call(server, "root", "list").stdout


@needs_root
@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--allow-group", "nogroup"], {}),
        (["--tokens", "secret"], {"GRADUS_TOKEN": "secret"}),
        (["--insecure"], {}),
    ],
)
def test_other_users_can_be_let_in(of_daemon, flags, variables):
    start, call = of_daemon
    with start(*flags) as server:
        assert call(server, "nobody", "list", **variables).returncode == 0
        assert call(server, "bin", "list").returncode == (0 if flags == ["--insecure"] else 12)


@pytest.mark.parametrize("size", [50, 5000, 52_000])
def test_deleted_session_is_gone_from_the_disk(own_server, size):
    draw = np.random.default_rng(size)
    client = gradus.Client(own_server.address)
    # The smaller session takes over the other's spare segments, and does not fill them.
    secret, kept = (
        client.create(draw.random(length), "gradient_descent", workers=2, worker=0)
        for length in (size, size * 49 // 50)
    )
    values = [secret.ask()]
    for _ in range(8):
        values.append(draw.random(size))
        for session, gradient in ((secret, values[-1]), (kept, draw.random(kept.size))):
            session.tell(gradient, wait=False)
            client.open(session.id, worker=1).tell(gradient)
            session.refresh()
        values.append(secret.ask())

    def count_on_disk():
        data = b"".join(path.read_bytes() for path in own_server.data.rglob("*") if path.is_file())
        words = (np.frombuffer(data, "u8", len(data) // 8 - 1, offset) for offset in range(8))
        return sum(np.isin(np.concatenate(values).view("u8"), found).sum() for found in words)

    assert count_on_disk() >= size
    secret.delete()
    assert count_on_disk() == 0
    assert kept.describe().progress.steps == 8


@needs_root
def test_allowed_group_can_use_a_unix_socket(of_daemon, programs, name):
    start, call = of_daemon
    with start("--allow-group", "nogroup", listen=f"unix:{programs / name}.socket") as server:
        assert [call(server, user, "list").returncode for user in ("nobody", "bin")] == [0, 12]


@needs_root
def test_check_by_root_leaves_the_store_to_its_owner(of_daemon):
    start, _ = of_daemon
    server = start().start()
    server.stop()
    (server.data / "gradus.backup.lock").unlink()
    server.run("--check")
    assert {path.owner() for path in server.data.iterdir()} == {"daemon"}


def test_tokens_that_are_empty_by_mistake_admit_nobody(tmp_path):
    refusal = Server(tmp_path).run("--insecure", "--token-file", "", expect=2)
    assert "would admit everyone" in refusal.stderr


@pytest.mark.parametrize(
    "password", ["hunter2/swordfish", "12/swordfish", "hunter2@swordfish", "hunter2/sword?fish"]
)
def test_password_that_breaks_the_url_is_not_logged(tmp_path, password):
    server = Server(tmp_path, postgres=f"postgresql://gradus:{password}@127.0.0.1:1/gradus")
    log = server.run("--listen", "127.0.0.1:0", expect=1).stderr
    assert "%2F" in log
    assert not any(part in log for part in ("hunter2", "swordf", "fish")), log


def test_clients_are_not_told_where_the_database_is(postgres, serve):
    server = serve(postgres=postgres.url)
    client = gradus.Client(server.address, retry_timeout=0.2)
    session = client.create([1], "adam")
    postgres.crash()
    for call in (client.list, lambda: session.tell([1]), lambda: client.tell_all([(session, [1])])):
        with pytest.raises(gradus.Unavailable) as caught:
            call()
        assert str(caught.value) == "the store failed; the server's log has the cause"
    assert "not serving" in server.log.read_text() or "the store failed" in server.log.read_text()
