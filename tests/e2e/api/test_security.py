import re
import subprocess

import grpc
import pytest
from google.protobuf import message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import SERVER, Endpoint, Server, free_port

import gradus
from gradus.v1 import service_pb2

METHODS = [
    m for service in service_pb2.DESCRIPTOR.services_by_name.values() for m in service.methods
]
TOKENS = "\ufeff# Who may call.\r\nsecret-of-north north\r\n\r\nsecret-of-south\tsouth\nsecret-of-default\n"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("server", "client", "stranger"):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "tokens").write_text(TOKENS)
    (folder / "north").write_text("secret-of-north\n")
    return folder


@pytest.fixture(scope="module")
def locked(keys, tmp_path_factory):
    flags = (
        "--tls-cert",
        keys / "server.crt",
        "--tls-key",
        keys / "server.key",
        "--token-file",
        keys / "tokens",
        "--log-level",
        "debug",
    )
    with Server(tmp_path_factory.mktemp("locked"), *flags) as server:
        yield server
    assert "secret-of" not in server.log.read_text()


@pytest.fixture
def channel(locked, keys):
    credentials = grpc.ssl_channel_credentials((keys / "server.crt").read_bytes())
    with grpc.secure_channel(
        locked.address, credentials, [("grpc.enable_http_proxy", 0)]
    ) as opened:
        yield opened


def tenant(server, keys, name):
    return gradus.Client(server.address, token=f"secret-of-{name}", tls_ca=keys / "server.crt")


def call(channel, path, request, token):
    """Any kind of RPC, with one message. Gives its code and all that it sent back."""
    metadata = [("authorization", token)] if token else []
    stream, replies = (
        channel.stream_stream(path)(iter([request]), metadata=metadata, timeout=30),
        [],
    )
    try:
        replies.extend(stream)
    except grpc.RpcError as error:
        return error.code(), b"".join(replies)
    return grpc.StatusCode.OK, b"".join(replies)


def path_of(method):
    return f"/{method.containing_service.full_name}/{method.name}"


def test_every_rpc_but_health_needs_the_token(channel):
    reflection = [
        f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1", "v1alpha")
    ]
    for path in [*map(path_of, METHODS), *reflection]:
        for token in (None, "Bearer secret-of-nort", "Bearer ", "secret-of-north"):
            assert call(channel, path, b"", token) == (grpc.StatusCode.UNAUTHENTICATED, b""), path
        assert (
            call(channel, path, b"", "bearer secret-of-north")[0] != grpc.StatusCode.UNAUTHENTICATED
        )
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


def naming(descriptor, session):
    """A request that names the session wherever it can."""
    request = message_factory.GetMessageClass(descriptor)()
    for field in descriptor.fields:
        if field.name in ("session_id", "session_uid"):
            setattr(request, field.name, session.id if field.name == "session_id" else session.uid)
        elif field.message_type and "session_id" in field.message_type.fields_by_name:
            getattr(request, field.name).append(naming(field.message_type, session))
    return request


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_no_rpc_tells_another_tenant_that_a_session_exists(locked, keys, channel, name, method):
    with tenant(locked, keys, "north") as north:
        session = north.create([1], "adam", session_id=name)
        before = session.describe()
        request = naming(method.input_type, session).SerializeToString()
        while_it_exists = call(channel, path_of(method), request, "Bearer secret-of-south")
        assert session.describe() == before
        session.delete()
        assert while_it_exists == call(channel, path_of(method), request, "Bearer secret-of-south")


def test_tenants_can_each_have_the_same_id(locked, keys, name):
    with tenant(locked, keys, "north") as north, tenant(locked, keys, "south") as south:
        mine = north.create([1], "adam", session_id=name)
        with pytest.raises(gradus.NotFound):
            south.get(name)
        theirs = south.create([2], "adam", session_id=name, ephemeral=True)
        copies = theirs.fork(f"{name}-f"), south.import_session(theirs.export(), f"{name}-i")
        assert [s.uid for s in north.list()] == [mine.uid]
        assert [s.uid for s in south.list()] == [theirs.uid, *(copy.uid for copy in copies)]


def test_earlier_sessions_belong_to_the_default_tenant(tmp_path, keys):
    with Server(tmp_path) as server:
        server.cli("create", "old", "--method", "adam", "--dimension", 1)
    with Server(tmp_path, "--token-file", keys / "tokens") as server:
        assert len(gradus.Client(server.address, token="secret-of-default").list()) == 1
        assert gradus.Client(server.address, token="secret-of-north").list() == []
        with pytest.raises(gradus.Unauthenticated):
            gradus.Client(server.address).list()


def test_cli_trains_over_tls_and_names_what_is_missing(locked, keys):
    trusting = "--tls-ca", keys / "server.crt"
    locked.cli(
        *trusting,
        "--token-file",
        keys / "north",
        "load",
        "--verify",
        "--warmup",
        0,
        "--duration",
        0.2,
    )
    assert "GRADUS_TOKEN" in locked.cli(*trusting, "list", expect=12).stderr
    assert "TLS" in locked.cli("--tls-ca", keys / "stranger.crt", "list", expect=5).stderr
    assert "TLS" in locked.cli("list", expect=5).stderr


def test_client_certificates_are_required_when_asked_for(tmp_path, keys):
    health = Endpoint(f"127.0.0.1:{free_port()}")
    flags = (
        "--tls-cert",
        keys / "server.crt",
        "--tls-key",
        keys / "server.key",
        "--tls-client-ca",
        keys / "client.crt",
    )
    with Server(tmp_path, *flags, "--health", health.address) as server:
        for name, code in (("client", 0), ("stranger", 5)):
            server.cli(
                "--tls-ca",
                keys / "server.crt",
                "--client-cert",
                keys / f"{name}.crt",
                "--client-key",
                keys / f"{name}.key",
                "--wait",
                1,
                "list",
                expect=code,
            )
        paths = {
            "tls_ca": keys / "server.crt",
            "client_cert": keys / "client.crt",
            "client_key": keys / "client.key",
        }
        assert gradus.Client(server.address, **paths).list() == []
        health.cli("health")
        health.cli("list", expect=1)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# None.\n",
        "secret-a,north\n",
        "secret-a north south\n",
        "secret-a north\nsecret-a south\n",
    ],
)
def test_bad_token_file_is_refused_without_quoting_it(tmp_path, text):
    (tmp_path / "tokens").write_text(text)
    done = subprocess.run(
        [
            SERVER,
            "--listen",
            "127.0.0.1:0",
            "--data",
            tmp_path,
            "--token-file",
            tmp_path / "tokens",
        ],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1
    assert re.search(r"line \d|no tokens|empty", done.stderr)
    assert "secret" not in done.stderr


def test_tls_or_tokens_alone_do_not_open_a_public_address(tmp_path, keys):
    for flags in (
        ["--token-file", keys / "tokens"],
        ["--tls-cert", keys / "server.crt", "--tls-key", keys / "server.key"],
    ):
        done = subprocess.run(
            [SERVER, "--listen", "0.0.0.0:0", "--data", tmp_path, *flags],
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert (done.returncode, "--insecure" in done.stderr) == (1, True)


def test_python_never_sends_a_token_off_the_machine_in_the_clear():
    with pytest.raises(gradus.InvalidArgument, match="unencrypted"):
        gradus.Client("gradus.invalid:1", token="secret")


def test_tls_address_trusts_the_systems_authorities(locked, keys, monkeypatch):
    address = f"tls://{locked.address}"
    with pytest.raises(gradus.Unavailable):
        gradus.Client(address, token="secret-of-north", connect_timeout=0).list()
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(keys / "server.crt"))
    assert gradus.Client(address, token="secret-of-north").server_info().version
    Endpoint(address).cli("--token-file", keys / "north", "methods")
