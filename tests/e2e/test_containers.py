"""docker/, with no Docker engine: the image under buildah, and the rest against their validators."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import ROOT, Endpoint, clean_environment, free_port, wait_until

pytestmark = pytest.mark.containers

BASE = "docker.io/library/debian:bookworm-slim"
BUILDAH = ["buildah", "--storage-driver", "vfs", "--root", ROOT / "build/images"]


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=ROOT, **options
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


@pytest.fixture
def container(tmp_path):
    # The base is made from this machine's own Debian mirror, so that no registry is needed.
    if subprocess.run(
        [*BUILDAH, "inspect", "--type", "image", BASE], capture_output=True
    ).returncode:
        sources = [
            path
            for path in ("/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list")
            if Path(path).exists()
        ]
        run("mmdebstrap", "--variant=minbase", "bookworm", tmp_path / "base.tar", sources[0])
        empty = run(*BUILDAH, "from", "scratch")
        run(*BUILDAH, "add", empty, tmp_path / "base.tar", "/")
        run(*BUILDAH, "commit", "--rm", empty, BASE)
    run(
        *BUILDAH,
        "build",
        "--isolation",
        "chroot",
        "--pull-never",
        "--format",
        "docker",
        "-f",
        "docker/Dockerfile",
        "-t",
        "gradus",
        ".",
    )
    name = run(*BUILDAH, "from", "--pull-never", "gradus")
    yield name
    run(*BUILDAH, "rm", name)
    run(*BUILDAH, "rmi", "gradus")


def server_under(parent):
    """The process id of the gradus-server that descends from `parent`."""
    if Path(f"/proc/{parent}/comm").read_text() == "gradus-server\n":
        return parent
    children = [
        int(pid)
        for tasks in Path(f"/proc/{parent}/task").iterdir()
        for pid in (tasks / "children").read_text().split()
    ]
    return next(filter(None, map(server_under, children)), None)


def test_image_trains_stops_cleanly_and_finds_its_sessions_again(container, tmp_path):
    config = json.loads(run(*BUILDAH, "inspect", "--type", "image", "gradus"))["Docker"]["config"]
    volume = tmp_path / "volume"
    volume.mkdir()
    os.chown(volume, 10001, 10001)
    address, health = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    inside = [
        *BUILDAH,
        "run",
        "--isolation",
        "chroot",
        "-v",
        f"{volume}:/var/lib/gradus",
        "-e",
        f"GRADUS_SERVER={address}",
        container,
        "--",
    ]
    assert run(*inside, "sh", "-c", "id -u; command -v g++ cc || true") == "10001"
    refused = subprocess.run(
        [*inside, *config["Entrypoint"]], capture_output=True, text=True, timeout=60
    )
    assert "--insecure" in refused.stderr
    check = [word.replace("127.0.0.1:50052", health) for word in config["Healthcheck"]["Test"][1:]]
    assert subprocess.run([*inside, *check], capture_output=True).returncode != 0

    parabola = "awk '{ printf \"%.17g %.17g\", ($1 - 3) ^ 2, 2 * ($1 - 3) }'"
    for command in (parabola, "false"):  # The second time there is nothing left to evaluate.
        server = subprocess.Popen(
            [*inside, *config["Entrypoint"], "--listen", address, "--health", health]
        )
        try:
            Endpoint(address).cli("--wait", 60, "list")
            run(*inside, *check)
            assert (
                run(*inside, "gradus", "run", "fit", "--dimension", 1, "--", *shlex.split(command))
                == "3"
            )
        finally:
            os.kill(server_under(server.pid), signal.SIGTERM)
        assert server.wait(60) == 0


@pytest.mark.parametrize("name", ["compose.yaml", "compose.replicas.yaml"])
def test_compose_file_is_valid_needs_a_token_and_publishes_on_loopback_only(name):
    bare = subprocess.run(
        ["docker-compose", "-f", ROOT / "docker" / name, "config"],
        env=clean_environment(POSTGRES_PASSWORD="x"),
        capture_output=True,
        text=True,
    )
    assert "set GRADUS_TOKEN" in bare.stderr
    text = run(
        "docker-compose",
        "-f",
        f"docker/{name}",
        "config",
        "--format",
        "json",
        env=clean_environment(POSTGRES_PASSWORD="x", GRADUS_TOKEN="secret"),
    )
    servers = [
        each for each in json.loads(text)["services"].values() if each["image"] == "gradus:local"
    ]
    assert {each["environment"]["GRADUS_TOKENS"] for each in servers} == {"secret"}
    ports = [
        port
        for service in json.loads(text)["services"].values()
        for port in service.get("ports", [])
    ]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """For a real API server, with no nodes."""
    folder = tmp_path_factory.mktemp("kubernetes")
    store, peers, port = (free_port() for _ in range(3))
    run("openssl", "genrsa", "-out", folder / "key")
    (folder / "tokens").write_text("test,test,1,system:masters\n")
    commands = [
        f"etcd --data-dir etcd --listen-client-urls http://127.0.0.1:{store} --advertise-client-urls http://127.0.0.1:{store} --listen-peer-urls http://127.0.0.1:{peers}",
        f"kube-apiserver --etcd-servers http://127.0.0.1:{store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none --secure-port {port} --cert-dir . --token-auth-file tokens"
        " --service-account-key-file key --service-account-signing-key-file key --service-account-issuer test --service-cluster-ip-range 10.0.0.0/24",
    ]
    processes = [
        subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    command = [
        "kubectl",
        "--server",
        f"https://127.0.0.1:{port}",
        "--token",
        "test",
        "--insecure-skip-tls-verify",
        "--cache-dir",
        folder,
    ]
    try:
        wait_until(
            lambda: time.sleep(0.5)
            or subprocess.run(
                [*command, "get", "namespace", "default"], capture_output=True
            ).returncode
            == 0
        )
        yield command
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ("tlsSecret=a,tokenSecret=b", "statefulset"),
        ("tlsSecret=a,tokenSecret=b,postgresSecret=c,env.GRADUS_THREADS=2", "deployment"),
        ("insecure=true", "statefulset"),
    ],
)
def test_chart_passes_a_server_side_dry_run(kubectl, values, kind):
    manifests = run("helm", "template", "gradus", "docker/chart", "--set", values)
    applied = run(
        *kubectl, "apply", "--dry-run=server", "--validate=strict", "-f", "-", input=manifests
    )
    assert set(re.findall(r"^\w+", applied, re.M)) == {kind, "service", "poddisruptionbudget"}


def test_chart_writes_large_numbers_in_full(tmp_path):
    (tmp_path / "values.yaml").write_text(
        "env: {GRADUS_MAX_SESSIONS: 5000000, GRADUS_MEMORY: 2GiB}"
    )
    manifests = run(
        "helm", "template", "docker/chart", "--set", "insecure=true", "-f", tmp_path / "values.yaml"
    )
    assert '{name: "GRADUS_MAX_SESSIONS", value: "5000000"}' in manifests
    assert '{name: "GRADUS_MEMORY", value: "2GiB"}' in manifests


def test_chart_is_not_insecure_by_default():
    assert (
        "tlsSecret"
        in subprocess.run(
            ["helm", "template", "docker/chart"], cwd=ROOT, capture_output=True, text=True
        ).stderr
    )
