import concurrent.futures
import itertools
import time

import numpy as np
import pytest
from calls import create, get, refused, solution, step

import gradus
from gradus.v1 import step_pb2

UNIT_RATE = {"gradient_descent": {"learning_rate": 1}}


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        yield threads


def rounds(count, **settings):
    return {"count": count, "rounds": settings}


def leave_contribution(stub, request):
    """In a session whose time-out is short, this returns with the contribution kept."""
    with refused("DEADLINE_EXCEEDED", "Missing workers"):
        stub.Step(request)


SHORT = {"nanos": 20_000_000}


def test_retry_is_not_another_worker_and_the_first_contribution_stands(stub, name):
    create(stub, name, [0], UNIT_RATE, workers=rounds(2, timeout=SHORT))
    for gradient in (1, 1, 100):
        leave_contribution(stub, step(name, 1, [gradient], worker=0))
    assert stub.Step(step(name, 1, [3], worker=1)).next.point.values == [-2]
    assert stub.Step(step(name, 1, [1], worker=0)).replayed
    with refused("ABORTED", "other inputs", expected_step="2"):
        stub.Step(step(name, 1, [100], worker=0))


def test_all_waiters_get_the_weighted_mean(stub, name):
    create(stub, name, [0], UNIT_RATE, workers={"count": 2})
    calls = [
        stub.Step.future(step(name, 1, [g], worker=i, weight=w, value=g))
        for i, (g, w) in enumerate([(1, 3), (5, 1)])
    ]
    assert [(c.result().next.point.values, c.result().progress.value) for c in calls] == [
        ([-2], 2)
    ] * 2


def test_quorum_steps_at_the_time_out_and_the_straggler_is_told(stub, name):
    create(stub, name, [0], UNIT_RATE, workers=rounds(3, quorum=2, timeout={"seconds": 1}))
    calls = [stub.Step.future(step(name, 1, [g], worker=i)) for i, g in ((0, 1), (2, 3))]
    assert [call.result().next.point.values for call in calls] == [[-2]] * 2
    with refused("ABORTED", "without this sender", expected_step="2"):
        stub.Step(step(name, 1, [9], worker=1))


def test_short_of_a_quorum_the_missing_are_named(stub, name):
    create(stub, name, workers=rounds(3, timeout=SHORT))
    leave_contribution(stub, step(name, 1, [1], worker=0))
    with refused("DEADLINE_EXCEEDED", "Missing workers: 1", reason="NO_QUORUM"):
        stub.Step(step(name, 1, [1], worker=2))


def test_order_of_arrival_changes_no_bit(stub, name):
    for kind, large in (("DATA_TYPE_FLOAT32", 1e8), ("DATA_TYPE_FLOAT64", 1e17)):
        results = set()
        for i, order in enumerate(itertools.permutations(range(3))):
            session = f"{name}-{kind}-{i}"
            create(stub, session, [0], UNIT_RATE, data_type=kind, workers=rounds(3, timeout=SHORT))
            requests = [step(session, 1, [(large, 1, -large)[rank]], worker=rank) for rank in order]
            leave_contribution(stub, requests[0])
            leave_contribution(stub, requests[1])
            results.add(stub.Step(requests[2]).next.point.values[0])
        assert results == {float(np.float32(-1 / 3)) if large == 1e8 else 0}


@pytest.mark.parametrize(
    ("gradient", "fields", "code"),
    [
        ([np.nan], {"worker": 1}, "INVALID_ARGUMENT"),
        ([1e200], {"worker": 1}, "OUT_OF_RANGE"),
        ([1], {}, "INVALID_ARGUMENT"),
        ([1], {"worker": 2}, "INVALID_ARGUMENT"),
        ([1], {"worker": 1, "weight": 0}, "INVALID_ARGUMENT"),
        ([1], {"worker": 1, "learning_rate": 5}, "INVALID_ARGUMENT"),
        ([1], {"worker": 1, "sequence": 1}, "INVALID_ARGUMENT"),
    ],
)
def test_bad_contribution_is_refused_to_its_sender_alone(stub, name, gradient, fields, code):
    create(stub, name, method={"adam": {}}, workers=rounds(2, timeout=SHORT))
    leave_contribution(stub, step(name, 1, [1], worker=0))
    with refused(code):
        stub.Step(step(name, 1, gradient, **fields))
    assert stub.Step(step(name, 1, [1], worker=1)).progress.steps == 1


def test_one_failure_fails_the_trial_for_all(client, name, pool):
    first = client.create([0], "lbfgs", session_id=name, workers=2, worker=0, initial_step=1)
    second = client.open(name, worker=1)
    list(pool.map(lambda worker: worker.tell([1], 0), (first, second)))
    waiting = pool.submit(first.tell, [0], -5)
    second.tell_failed()
    assert waiting.result().iterations == 0
    assert first.ask()[0] == second.ask()[0] == -0.5


def test_deleting_a_session_releases_its_waiters(client, pool):
    session = client.create([0], "adam", workers=2, worker=0)
    waiting = pool.submit(session.tell, [1])
    time.sleep(0.1)
    client.delete(session.id)
    with pytest.raises(gradus.NotFound):
        waiting.result()


def test_round_of_rows_counts_a_missing_row_as_zero(client, name, pool):
    first = client.create(
        np.zeros((3, 1)),
        "gradient_descent",
        session_id=name,
        learning_rate=1,
        row_size=1,
        workers=2,
        worker=0,
    )
    waiting = pool.submit(first.tell, [[2], [4]], rows=[0, 1])
    client.open(name, worker=1).tell([[6]], rows=[1])
    waiting.result()
    assert first.ask().tolist() == [[-1], [-5], [0]]


def test_stale_gradient_is_refused_but_its_retry_is_recognised_first(own_server):
    with gradus.Client(own_server.address) as client:
        fast = client.create(
            [0], "gradient_descent", learning_rate=1, workers=2, max_staleness=1, worker=0
        )
        fast.tell([1])
        slow = client.open(fast.id, worker=1)
        for _ in range(4):
            fast.tell([1])
        with pytest.raises(gradus.Aborted, match="expects step 6") as stale:
            slow.tell([1])
        assert (stale.value.reason, slow.step) == ("TOO_STALE", 6)
        fast.tell([1])
        slow.tell([10])  # One step stale.
        for _ in range(70):
            fast.tell([0])
    own_server.crash_and_restart()
    again = ["tell", fast.id, "--worker", 1, "--step", 6, "--no-value", "--sequence"]
    assert own_server.json(*again, 1, stdin="10")["steps"] == "77"
    assert "which is 2" in own_server.cli(*again, 1, stdin="11", expect=4).stderr
    assert own_server.cli("solution", fast.id).stdout == "-16\n"


def test_gradient_one_step_past_max_staleness_is_refused(stub, name):
    create(stub, name, [0], UNIT_RATE, workers={"count": 2, "asynchronous": {"max_staleness": 1}})
    for number in (1, 2):
        stub.Step(step(name, number, [1], worker=0, sequence=number))
    with refused("ABORTED", "2 steps stale", expected_step="3"):
        stub.Step(step(name, 1, [10], worker=1, sequence=1))
    assert stub.Step(step(name, 2, [10], worker=1, sequence=1)).next.point.values == [-12]


def batch(stub, *steps):
    return stub.BatchStep(step_pb2.BatchStepRequest(steps=steps)).results


def test_batch_applies_in_order_and_each_step_fails_alone(stub, name):
    create(stub, name, [0], UNIT_RATE)
    create(stub, f"{name}-e", [0], UNIT_RATE, ephemeral=True)
    results = batch(
        stub,
        step(name, 1, [1]),
        step("absent", 1, [1]),
        step(name, 2, [np.nan]),
        step(f"{name}-e", 1, [7]),
        step(name, 2, [2]),
        step(name, 1, [1]),
        step(name, 9, [1]),
    )
    assert [r.error.reason or (*r.step.next.point.values, r.step.replayed) for r in results] == [
        (-1, False),
        "NO_SUCH_SESSION",
        "NOT_FINITE",
        (-7, False),
        (-3, False),
        (-3, True),
        "WRONG_STEP",
    ]
    assert (results[-1].error.code, results[-1].error.expected_step) == (10, 3)
    assert solution(stub, name) == [-3]


def test_batch_with_rounds_or_too_large_a_reply_applies_nothing(stub, name):
    create(stub, name, np.zeros(200_000))
    create(stub, f"{name}-r", workers={"count": 1})
    steps = [step(name, number, np.ones(200_000)) for number in (1, 2, 3)]
    with refused("INVALID_ARGUMENT", "rounds"):
        batch(stub, steps[0], step(f"{name}-r", 1, [1], worker=0))
    with refused("RESOURCE_EXHAUSTED", "4 MiB"):
        batch(stub, *steps)
    assert get(stub, name).progress.steps == 0


def test_python_batches_survive_a_crash(own_server):
    with gradus.Client(own_server.address) as client:
        sessions = [client.create([0, 0], "gradient_descent", learning_rate=1) for _ in range(3)]
        results = client.tell_all(
            [(sessions[0], [1, 2], 5), (sessions[1], [1]), (sessions[2], [3, 4])]
        )
        assert (results[0].value, type(results[1])) == (5, gradus.InvalidArgument)
        own_server.crash_and_restart()
        client.tell_all([(session, [1, 1]) for session in sessions])
        assert [list(session.ask()) for session in sessions] == [[-2, -3], [-1, -1], [-4, -5]]


@pytest.mark.parametrize(("gradient", "rows"), [([1], [1]), ([np.nan], [0])])
def test_repeated_contribution_is_checked_like_a_first(stub, name, gradient, rows):
    create(stub, name, row_size=1, workers=rounds(2, timeout=SHORT))
    leave_contribution(stub, step(name, 1, [1], worker=0, rows={"indices": [0]}))
    with refused("INVALID_ARGUMENT"):
        stub.Step(step(name, 1, gradient, worker=0, rows={"indices": rows}))


def test_neither_a_huge_weight_nor_a_stray_rate_wedges_a_round(stub, name):
    create(stub, name, [0], UNIT_RATE, workers=rounds(2, timeout=SHORT))
    leave_contribution(stub, step(name, 1, [1], worker=0, learning_rate=7))
    leave_contribution(stub, step(name, 1, [1e290], worker=0, weight=1e30))
    assert stub.Step(step(name, 1, [1], worker=1)).next.point.values == pytest.approx([-1e290])
