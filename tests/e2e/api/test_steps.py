import queue
import struct

import numpy as np
import pytest
from calls import create, get, refused, solution, step, update

from gradus.v1 import lifecycle_pb2, session_pb2, step_pb2

F32, F64 = "DATA_TYPE_FLOAT32", "DATA_TYPE_FLOAT64"


def test_step_sent_twice_is_applied_once(stub, name):
    create(stub, name)
    replies = [stub.Step(step(name, 1, [2])) for _ in range(2)]
    assert [(r.next.point.values[0], r.next.step, r.replayed) for r in replies] == [
        (0.8, 2, False),
        (0.8, 2, True),
    ]


def test_last_step_can_be_retried_once_the_session_has_stopped(stub, name):
    create(stub, name, stop={"max_steps": 1})
    assert not stub.Step(step(name, 1, [2])).HasField("next")
    again = stub.Step(step(name, 1, [2]))
    assert again.replayed
    assert again.progress.state == session_pb2.SESSION_STATE_STEP_LIMIT
    with refused("FAILED_PRECONDITION", "stopped"):
        stub.Step(step(name, 2, [2]))
    update(stub, name, stop={"max_steps": 5})
    assert stub.Step(step(name, 2, [2])).next.step == 3


@pytest.mark.parametrize(
    ("number", "gradient", "fields", "code", "words"),
    [
        (0, [1, 1], {}, "INVALID_ARGUMENT", "step is unset"),
        (1, [1, 2], {}, "ABORTED", "other inputs"),
        (3, [1, 1], {}, "ABORTED", "expects step 2"),
        (2, [1], {}, "INVALID_ARGUMENT", "gradient has 1 values"),
        (2, [1, 1, 1], {}, "INVALID_ARGUMENT", "gradient has 3 values"),
        (2, [1, np.nan], {}, "INVALID_ARGUMENT", "index 1"),
        (2, [1e39, 1], {}, "INVALID_ARGUMENT", "index 0"),
        (2, [1e21, 1], {}, "OUT_OF_RANGE", "overflow"),
        (2, [1, 1], {"value": np.inf}, "INVALID_ARGUMENT", "value"),
        (2, [1, 1], {"failed": True}, "INVALID_ARGUMENT", "trial"),
        (2, [1, 1], {"learning_rate": np.nan}, "INVALID_ARGUMENT", "learning_rate"),
        (2, [1, 1], {"point_type": 77}, "INVALID_ARGUMENT", "point_type"),
        (2, [1, 1], {"session_uid": "x" * 9000}, "FAILED_PRECONDITION", "uid"),
        (2, {"raw": bytes(8)}, {}, "INVALID_ARGUMENT", "raw_type"),
        (2, {"raw": bytes(7), "raw_type": F32}, {}, "INVALID_ARGUMENT", "7 bytes"),
        (2, {"raw": bytes(8), "raw_type": F32, "values": [1, 1]}, {}, "INVALID_ARGUMENT", "both"),
        (2, {"values": [1, 1], "more": True}, {}, "INVALID_ARGUMENT", "cut short"),
    ],
)
def test_bad_step_is_named_and_changes_nothing(stub, name, number, gradient, fields, code, words):
    create(stub, name, [1, 1], {"adam": {}}, data_type=F32)
    stub.Step(step(name, 1, [1, 1]))
    before = get(stub, name), solution(stub, name)
    trailers = {"expected_step": "2"} if code == "ABORTED" else {}
    with refused(code, words, **trailers):
        stub.Step(step(name, number, gradient, **fields))
    with refused(code, words, **trailers):
        list(stub.StreamSteps(iter([step(name, number, gradient, **fields)])))
    assert (get(stub, name), solution(stub, name)) == before


def test_raw_is_answered_in_raw_of_the_sessions_type(stub, name):
    create(stub, name, method={"gradient_descent": {"learning_rate": 0.25}}, data_type=F32)
    gradient = {"raw": struct.pack("<d", 2), "raw_type": F64}
    assert stub.Step(step(name, 1, gradient)).next.point.raw == struct.pack("<f", 0.5)
    assert stub.Step(step(name, 1, gradient, point_type=F64)).next.point.raw == struct.pack(
        "<d", 0.5
    )
    assert stub.Step(step(name, 1, [2])).next.point.values == [0.5]


def test_stream_keeps_order_and_applies_nothing_after_a_refusal(stub, name):
    create(stub, name)
    ahead = [step(name, 1, [1]), step("", 2, [1]), step(name, 3, [np.nan]), step(name, 3, [1])]
    replies = stub.StreamSteps(iter(ahead))
    assert [next(replies).next.step for _ in range(2)] == [2, 3]
    with refused("INVALID_ARGUMENT"):
        next(replies)
    assert get(stub, name).progress.steps == 2


def test_stream_is_for_one_session(stub, name):
    create(stub, name)
    with refused("INVALID_ARGUMENT", "this stream is for"):
        list(stub.StreamSteps(iter([step(name, 1, [1]), step("other", 2, [1])])))


def in_chunks(values):
    parts = np.array_split(values, 6)
    return [{"raw": part.tobytes(), "raw_type": F64, "more": i < 5} for i, part in enumerate(parts)]


def test_large_vectors_cross_in_chunks_and_a_cut_upload_changes_nothing(stub, name):
    start = np.linspace(0, 1, 600_000)
    first = lifecycle_pb2.CreateSessionRequest(
        session_id=name, spec={"method": {"gradient_descent": {"learning_rate": 0.5}}}
    )
    upload = [
        first,
        *(lifecycle_pb2.CreateSessionRequest(initial_point=c) for c in in_chunks(start)),
    ]
    with refused("INVALID_ARGUMENT", "cut short"):
        stub.StreamCreateSession(iter(upload[:4]))
    assert not stub.StreamCreateSession(iter(upload)).next.HasField("point")

    with refused("RESOURCE_EXHAUSTED", "StreamSteps"):
        stub.Step(step(name, 1, {"raw": start.tobytes(), "raw_type": F64}))
    messages = [step_pb2.StepRequest(gradient=chunk) for chunk in in_chunks(start)]
    messages[0].session_id, messages[0].step = name, 1
    with refused("INVALID_ARGUMENT", "cut short"):
        list(stub.StreamSteps(iter(messages[:3])))
    outbox = queue.SimpleQueue()

    def half_then_hang_up():
        yield from messages[:3]
        outbox.get().cancel()

    call = stub.StreamSteps(half_then_hang_up())
    outbox.put(call)
    with pytest.raises(Exception, match="CANCELLED"):
        next(call)
    assert get(stub, name).progress.steps == 0

    replies = list(stub.StreamSteps(iter(messages)))
    assert max(reply.ByteSize() for reply in replies) <= 1 << 20
    assert b"".join(reply.next.point.raw for reply in replies) == (start / 2).tobytes()
    assert solution(stub, name) == list(start / 2)
