import uuid

import grpc
import pytest
from harness import Server

import gradus
from gradus.v1 import service_pb2_grpc


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared: a test that uses it must leave it running."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    with Server(tmp_path) as running:
        yield running


@pytest.fixture
def channel(server):
    """With gRPC's default limits, and none of our library."""
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return service_pb2_grpc.OptimizerServiceStub(channel)


@pytest.fixture
def client(server):
    with gradus.Client(server.address) as connected:
        yield connected


@pytest.fixture
def name():
    """A session id that no other test has."""
    return f"t-{uuid.uuid4().hex}"
