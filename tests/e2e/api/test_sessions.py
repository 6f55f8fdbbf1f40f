import math
import time

import pytest
from calls import DESCENT, create, get, refused, solution, step, update
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import wait_until

import gradus
from gradus.v1 import lifecycle_pb2, step_pb2


def test_spec_shows_the_values_in_force(stub, name):
    adam = create(stub, name, method={"adam": {"beta1": 0}}).session.spec.method.adam
    assert (adam.learning_rate, adam.beta1, adam.beta2, adam.epsilon) == (1e-3, 0, 0.999, 1e-8)


@pytest.mark.parametrize(
    ("request_fields", "words"),
    [
        ({"dimension": 1}, "spec.method is unset"),
        ({"spec": {"method": DESCENT}}, "initial_point"),
        (
            {"spec": {"method": DESCENT}, "dimension": 2, "initial_point": {"values": [1]}},
            "dimension is 2",
        ),
        ({"spec": {"method": {"adam": {"beta2": math.nan}}}, "dimension": 1}, "beta2 is nan"),
        ({"spec": {"method": {"lbfgs": {"memory": 0}}}, "dimension": 1}, "from 1 to 1000"),
        ({"spec": {"method": DESCENT, "data_type": 9}, "dimension": 1}, "data_type"),
        ({"spec": {"method": DESCENT, "ttl": {"seconds": -(2**63)}}, "dimension": 1}, "ttl"),
        ({"spec": {"method": DESCENT, "stop": {"max_steps": 0}}, "dimension": 1}, "max_steps"),
        (
            {"spec": {"method": {"cg_linear": {}}, "stop": {"value_tolerance": 1}}, "dimension": 1},
            "cannot honour",
        ),
    ],
)
def test_bad_creation_is_named_and_leaves_no_session(stub, name, request_fields, words):
    with refused("INVALID_ARGUMENT", words):
        stub.CreateSession(lifecycle_pb2.CreateSessionRequest(session_id=name, **request_fields))
    with refused("NOT_FOUND", name):
        get(stub, name)


def test_huge_dimension_and_hostile_id_are_refused(stub):
    with refused("RESOURCE_EXHAUSTED", "limit"):
        stub.CreateSession(
            lifecycle_pb2.CreateSessionRequest(spec={"method": DESCENT}, dimension=2**64 - 1)
        )
    with refused("INVALID_ARGUMENT", r"a\nb"):
        create(stub, "a\nb" + "é" * 9000)


def test_unknown_field_in_a_spec_is_refused(stub, name):
    request = lifecycle_pb2.CreateSessionRequest(
        session_id=name, spec={"method": {"adam": {}}}, dimension=1
    )
    request.spec.method.adam.MergeFromString(b"\xf8\x03\x01")
    with refused("INVALID_ARGUMENT", "Adam has field number 63"):
        stub.CreateSession(request)


def test_create_is_harmless_to_repeat_only_with_its_request_id(stub, name):
    first = create(stub, "", request_id=name).session
    assert create(stub, "", request_id=name).session.uid == first.uid
    with refused("ALREADY_EXISTS"):
        create(stub, first.id)


def test_resume_returns_the_session_as_it_stands(stub, name):
    create(stub, name, resume=True, stop={"max_steps": 1})
    stub.Step(step(name, 1, [2]))
    update(stub, name, method={"gradient_descent": {"learning_rate": 0.7}})
    assert not create(stub, name, resume=True, stop={"max_steps": 1}).HasField("next")
    resumed = create(stub, name, resume=True, stop={"max_steps": 9})
    assert (resumed.next.step, resumed.next.point.values) == (2, [0.8])
    assert resumed.session.spec.method.gradient_descent.learning_rate == 0.7


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"start": [2]}, "initial_point 1, and this request has 2"),
        ({"start": [1, 1]}, "dimension"),
        ({"method": {"adam": {}}}, "method gradient_descent"),
        ({"method": {"gradient_descent": {}}}, "learning_rate 0.1, and this request has 0.001"),
        ({"data_type": "DATA_TYPE_FLOAT32"}, "data_type"),
        ({"ephemeral": True}, "ephemeral"),
        ({"ttl": {"seconds": 5}}, "ttl"),
        ({"bounds": {"lower": {"values": [0]}}}, "bounds.lower"),
    ],
)
def test_resume_names_what_differs(stub, name, change, words):
    create(stub, name)
    with refused("ALREADY_EXISTS", words):
        create(stub, name, resume=True, **change)


def test_update_changes_the_leaves_that_are_set_or_masked(stub, name):
    create(
        stub,
        name,
        method={"adam": {"beta1": 0.5, "beta2": 0.5}},
        bounds={"lower": {"values": [0]}},
        ttl={"seconds": 900},
    )
    spec = update(
        stub, name, method={"adam": {"beta1": 0}}, bounds={"lower": {"values": [-1]}}
    ).spec
    assert (spec.method.adam.beta1, spec.method.adam.beta2, spec.bounds.lower.values) == (
        0,
        0.5,
        [-1],
    )
    session = update(stub, name, ["method.adam.beta2", "ttl", "bounds.lower"])
    assert (session.spec.method.adam.beta1, session.spec.method.adam.beta2) == (0, 0.999)
    assert not session.spec.HasField("ttl")
    assert not session.spec.HasField("bounds")
    assert session.revision == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"method": {"adam": {}}}, "method cannot change"),
        ({"data_type": "DATA_TYPE_FLOAT32"}, "data_type cannot change"),
        ({"ephemeral": True}, "ephemeral cannot change"),
        ({"bounds": {"upper": {"values": [0]}}}, "outside its bounds"),
        ({"paths": ["stop.steps"]}, "update_mask"),
    ],
)
def test_bad_update_changes_nothing(stub, name, change, words):
    before = create(stub, name).session
    with refused("INVALID_ARGUMENT", words):
        update(stub, name, **change)
    assert get(stub, name) == before


def test_list_pages_through_both_kinds_in_order(stub, name):
    ids = [f"{name}-{i}" for i in range(7)]
    for i in (3, 0, 6, 1, 5, 2, 4):
        create(stub, ids[i], ephemeral=i % 2 == 0)
    seen, request = [], lifecycle_pb2.ListSessionsRequest(page_size=3)
    while True:
        page = stub.ListSessions(request)
        assert len(page.sessions) <= 3
        seen += [session.id for session in page.sessions]
        request.page_token = page.next_page_token
        if not page.next_page_token:
            break
    assert [found for found in seen if found.startswith(name)] == ids


def test_delete_checks_the_uid(stub, name):
    uid = create(stub, name).session.uid
    with refused("FAILED_PRECONDITION"):
        stub.DeleteSession(lifecycle_pb2.DeleteSessionRequest(session_id=name, session_uid="other"))
    stub.DeleteSession(lifecycle_pb2.DeleteSessionRequest(session_id=name, session_uid=uid))
    with refused("NOT_FOUND"):
        solution(stub, name)
    assert create(stub, name).session.uid != uid


def test_unused_sessions_are_deleted_only_if_they_have_a_ttl(client, name):
    for suffix, settings in (
        ("a", {"ttl": 0.5}),
        ("b", {"ttl": 0.5, "ephemeral": True}),
        ("c", {}),
    ):
        client.create([1], "adam", session_id=name + suffix, **settings)
    assert wait_until(
        lambda: [s.id for s in client.list() if s.id.startswith(name)] == [name + "c"]
    )


def test_history_follows_until_the_session_stops(stub, name):
    create(stub, name, stop={"max_steps": 3})
    stub.Step(step(name, 1, [1], value=10))
    stub.Step(step(name, 2, [2], value=20))
    history = stub.ReadHistory(
        step_pb2.ReadHistoryRequest(session_id=name, after_step=1, follow=True)
    )
    assert [entry.value for entry in next(history).entries] == [20]
    time.sleep(0.3)
    stub.Step(step(name, 3, [3], value=30))
    assert [(e.value, e.gradient_norm) for message in history for e in message.entries] == [(30, 3)]


def test_fork_has_the_same_state_and_goes_its_own_way(client):
    parent = client.create([0], "momentum", learning_rate=1, momentum=0.5)
    parent.tell([1])
    child = parent.fork(learning_rate=0.1)
    child.tell([1])
    assert (child.solution()[0], parent.solution()[0]) == (-1.6, -1)
    assert len(list(child.history())) == 2
    with pytest.raises(gradus.AlreadyExists):
        parent.fork(child.id)


def test_damaged_export_is_refused_and_no_session_appears(client, name):
    data = client.create([1, 2, 3], "adam").export()
    flipped = data[:150] + bytes([data[150] ^ 1]) + data[151:]
    for damaged in (data[:-1], flipped, b"", b"x,y\n1,2\n3,4\n5,6\n"):
        with pytest.raises(gradus.DataLoss):
            client.import_session(damaged, name)
        with pytest.raises(gradus.NotFound):
            client.get(name)
    assert list(client.import_session(data, name).ask()) == [1, 2, 3]


def test_health_and_reflection_are_served(channel):
    for service in ("", "gradus.v1.OptimizerService"):
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    for symbol in ("gradus.v1.OptimizerService", "grpc.health.v1.Health"):
        assert database.FindFileContainingSymbol(symbol).service
