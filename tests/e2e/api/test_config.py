"""The server's --config file, and how its flags read numbers."""

import subprocess

import pytest
from harness import SERVER, Server, clean_environment


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "gradus.toml").write_bytes(text.encode())
        return tmp_path / "gradus.toml"

    return write


def run_server(*flags, **variables):
    """For a server that is not meant to start: the address is one that it cannot listen on."""
    return subprocess.run(
        [SERVER, "--listen", "nowhere", *map(str, flags)],
        capture_output=True,
        text=True,
        env=clean_environment(**variables),
        timeout=60,
    )


def limits_of(folder, *flags):
    with Server(folder, *flags) as server:
        return {name: int(value) for name, value in server.json("methods")["limits"].items()}


def test_file_is_read_as_toml_specifies(tmp_path, config):
    path = config(
        "\ufeff# Saved on Windows.\r\n"
        "max-streams = 1_000\r\n"
        'memory = "2 GiB"  # A comment.\r\n'
        "'max-sessions' = 0x10\r\n"
        "insecure = false\r\n"
        'metrics = ""\r\n'
    )
    limits = limits_of(tmp_path, "--config", path)
    assert (limits["max_streams"], limits["max_sessions"]) == (1000, 16)
    assert limits["memory_bytes"] == 2 << 30


def test_hash_in_a_string_is_not_a_comment(tmp_path, config):
    with Server(tmp_path) as first:
        first.cli("create", "kept", "--method", "adam", "--dimension", 1)
    folder = first.data.rename(tmp_path / "run#2")
    second = Server(tmp_path)
    second.flags = ["--config", config(f'data = "{folder}"\n')]
    with second:
        assert [session["id"] for session in second.json("list")["sessions"]] == ["kept"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("memory = 2 GiB", 'memory = "2GiB"'),
        ("max-streams = 1,500", "TOML"),
        ("max-streams = 010", "TOML"),
        ("threads = 2", "threads"),
        ("max_streams = 5", "max_streams is not a setting"),
        ("[server]", "server is not a setting"),
        ("help = true", "help is not a setting"),
        ('config = "other.toml"', "config is not a setting"),
        ("max-streams = [1, 500]", "whole number"),
        ("max-streams = 1.5", "whole number"),
        ("max-streams = -1", "whole number"),
        ("max-streams = 0", "--max-streams"),
        ("metrics = true", "text in quotes"),
        ('insecure = "perhaps"', "--insecure"),
        ('memory = "2 GB of it"', "--memory"),
        ('log-level = "loud"', "loud"),
    ],
)
def test_mistake_names_the_file_and_the_line(tmp_path, config, line, words):
    path = config(f"threads = 1\n\n{line}\n")
    done = run_server("--config", path, "--data", tmp_path)
    assert done.returncode == 2
    assert f"{path}, line 3: " in done.stderr
    assert words in done.stderr


@pytest.mark.parametrize("name", ["absent.toml", "."])
def test_file_that_cannot_be_read_is_named(tmp_path, name):
    done = run_server("--data", tmp_path, GRADUS_CONFIG=str(tmp_path / name))
    assert done.returncode == 2
    assert str(tmp_path / name) in done.stderr


def test_flag_outranks_the_file(tmp_path, config):
    path = config("max-streams = 7\nmax-sessions = 8\n")
    limits = limits_of(tmp_path, "--max-streams", 9, f"--config={path}")
    assert (limits["max_streams"], limits["max_sessions"]) == (9, 8)


def test_integers_are_in_base_ten(tmp_path):
    limits = limits_of(tmp_path, "--max-streams", "010", "--memory", "0100MiB")
    assert (limits["max_streams"], limits["memory_bytes"]) == (10, 100 << 20)
    for done in (
        run_server("--data", tmp_path, "--max-streams", "0x10"),
        run_server("--data", tmp_path, GRADUS_MEMORY="0x10"),
    ):
        assert done.returncode == 2
        assert "base 10" in done.stderr
