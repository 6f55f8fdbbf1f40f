"""Shorthand for tests that speak the API through generated stubs."""

import contextlib
import queue

import grpc
import pytest

from gradus.v1 import lifecycle_pb2, service_pb2_grpc, step_pb2

DESCENT = {"gradient_descent": {"learning_rate": 0.1}}


@contextlib.contextmanager
def stub_of(endpoint, *options):
    with grpc.insecure_channel(
        endpoint.address, [("grpc.enable_http_proxy", 0), *options]
    ) as channel:
        yield service_pb2_grpc.OptimizerServiceStub(channel)


class OpenStream:
    """A call that stays open between the messages that a test sends on it."""

    def __init__(self, method):
        self._outbox = queue.SimpleQueue()
        self.call = method(iter(self._outbox.get, None))
        self.call.add_callback(self.end)

    def send(self, message):
        self._outbox.put(message)

    def ask(self, message):
        self.send(message)
        return next(self.call)

    def end(self):
        self._outbox.put(None)


def create(stub, name, start=(1,), method=DESCENT, resume=False, request_id="", **spec):
    return stub.CreateSession(
        lifecycle_pb2.CreateSessionRequest(
            session_id=name,
            spec={"method": method, **spec},
            initial_point={"values": start},
            resume=resume,
            request_id=request_id,
        )
    )


def step(name, number, gradient, **fields):
    vector = gradient if isinstance(gradient, dict) else {"values": gradient}
    return step_pb2.StepRequest(session_id=name, step=number, gradient=vector, **fields)


def get(stub, name):
    return stub.GetSession(lifecycle_pb2.GetSessionRequest(session_id=name)).session


def update(stub, name, paths=(), **spec):
    request = lifecycle_pb2.UpdateSessionRequest(
        session_id=name, spec=spec, update_mask={"paths": paths}
    )
    return stub.UpdateSession(request).session


def solution(stub, name):
    return [
        x
        for m in stub.ReadPoint(step_pb2.ReadPointRequest(session_id=name))
        for x in m.point.values
    ]


@contextlib.contextmanager
def refused(code, words="", **trailers):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == grpc.StatusCode[code], caught.value.details()
    assert words in caught.value.details()
    assert len(caught.value.details().encode()) <= 1024
    sent = dict(caught.value.trailing_metadata())
    assert sent["gradus-reason"]
    for key, value in trailers.items():
        assert sent["gradus-" + key.replace("_", "-")] == value
