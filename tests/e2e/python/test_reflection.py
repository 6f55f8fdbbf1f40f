"""What the package learns from the server and from the .proto files, and does not assume."""

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, duration_pb2, timestamp_pb2
from objectives import rosenbrock

import gradus
from gradus import _spec, plot
from gradus.v1 import method_pb2, session_pb2, vector_pb2

METHODS = list(method_pb2.Method.DESCRIPTOR.fields_by_name)


def accepts(action):
    try:
        action()
    except gradus.InvalidArgument:
        return False
    return True


@pytest.mark.parametrize("method", METHODS)
def test_capabilities_say_what_the_server_does(client, method):
    (info,) = (each for each in client.server_info().methods if each.name == method)

    def create(**settings):
        return client.create([1, 1], method, ephemeral=True, ttl=60, **settings)

    assert accepts(lambda: create(lower=0)) == info.takes_bounds
    assert accepts(lambda: create(scales=2)) == info.takes_scales
    assert accepts(lambda: create(schedule={"warmup_steps": 2})) == info.takes_schedule
    assert accepts(lambda: create(row_size=1)) == info.takes_rows
    assert accepts(lambda: create(max_norm=1)) == info.element_wise
    assert accepts(lambda: create(workers=2, quorum=1)) == info.element_wise
    assert accepts(lambda: create(loss="huber")) == info.needs_residuals
    assert (create().want == "residuals") == info.needs_residuals
    if info.needs_residuals:
        assert not accepts(lambda: create().tell([1, 1], 1))
        return
    assert accepts(lambda: create().tell([1, 1], 1, learning_rate=0.1)) != info.adapts_rate
    assert accepts(lambda: create().tell([1, 1])) != info.needs_values
    session = create()
    session.tell([1, 1], 1)
    assert (session.want == "product") == info.needs_products


@pytest.fixture
def edit_info(client, monkeypatch):
    """Passes each GetServerInfo reply to a function, which may change it."""

    def install(edit):
        stub = client._connection._open_link().stub
        real = stub.GetServerInfo

        def edited(*arguments, **options):
            reply = real(*arguments, **options)
            edit(reply)
            return reply

        monkeypatch.setattr(stub, "GetServerInfo", edited)

    return install


def test_server_is_asked_once_for_each_client(client, edit_info):
    replies = []
    edit_info(replies.append)
    for method in ("lbfgs", "adam"):
        gradus.minimize(rosenbrock, [-1.2, 1], method, max_steps=2, client=client)
    assert len(replies) == 1


def test_package_goes_by_the_servers_word_and_not_by_the_name(client, edit_info):
    def swap(reply):
        for info in reply.methods:
            info.adapts_rate = info.name == "gradient_descent"
            info.needs_products = info.name == "lbfgs"

    edit_info(swap)
    for method, drawn in (("gradient_descent", True), ("sgd_hd", False)):
        session = client.create([1], method, ephemeral=True)
        session.tell([1])
        assert (
            "learning rate" in [a.get_ylabel() for a in plot.convergence(session).axes]
        ) == drawn
    assert gradus.minimize(rosenbrock, [-1.2, 1], hessp=np.multiply, client=client).success
    with pytest.warns(RuntimeWarning, match="hessp"):
        gradus.minimize(rosenbrock, [-1.2, 1], "cg_linear", hessp=np.multiply, client=client)


def test_server_that_reports_no_capabilities_is_not_misread(client, edit_info):
    def forget(reply):
        for info in reply.methods:
            info.element_wise = False

    edit_info(forget)
    with pytest.raises(gradus.FailedPrecondition, match="upgrade it"):
        gradus.minimize(rosenbrock, [-1.2, 1], "adam", client=client)


def test_new_field_in_the_proto_gets_a_keyword():
    pool = descriptor_pool.DescriptorPool()
    for module in (duration_pb2, timestamp_pb2, method_pb2, vector_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto.FromString(session_pb2.DESCRIPTOR.serialized_pb)
    messages = {message.name: message for message in file.message_type}
    messages["SessionSpec"].field.add(name="novelty", number=900, type="TYPE_UINT64")
    messages["Clipping"].field.add(name="max_steps", number=900, type="TYPE_DOUBLE")
    messages["StopRules"].field.add(
        name="time_limit", number=900, type="TYPE_MESSAGE", type_name=".google.protobuf.Duration"
    )
    pool.Add(file)

    found = _spec.find_settings(pool.FindMessageTypeByName("gradus.v1.SessionSpec"))
    assert found["novelty"].path == "novelty"
    assert found["time_limit"] == ("stop.time_limit", "google.protobuf.Duration")
    assert found["max_steps"].path == "stop.max_steps"
    assert found["clipping_max_steps"].path == "clipping.max_steps"
