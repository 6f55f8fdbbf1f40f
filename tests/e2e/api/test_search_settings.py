"""Scales, names, and a change of objective."""

import numpy as np
import pytest
from harness import ROOT
from objectives import rosenbrock

import gradus


def advance(session, steps=10**6, shift=0):
    while session.running and steps > 0:
        value, gradient = rosenbrock(session.ask() - shift)
        session.tell(gradient, value)
        steps -= 1


def test_scales_and_names_of_any_length_survive_a_crash_and_a_copy(own_server):
    client = gradus.Client(own_server.address)
    scales, names = np.linspace(1, 2, 200_000), [f"k{i}" for i in range(100)]
    large = client.create(np.zeros(scales.size), "lbfgs", scales=scales)
    named = client.create(np.zeros(100), "adam", names=names)
    large.update(scales=2 * scales)
    own_server.crash_and_restart()
    assert list(client.import_session(large.export()).scales()) == list(2 * scales)
    assert named.fork().names == names
    assert all(listed.ByteSize() < 1000 for listed in client.list())
    large.update(scales=None)
    assert set(large.scales()) == {1}


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("lbfgs", {"scales": [1, 0]}, r"scales\[1\] is 0"),
        ("lbfgs", {"scales": np.nan}, r"scales\[0\] is nan"),
        ("adam", {"scales": 2}, "cannot honour scales"),
        ("lbfgs", {"names": ["a"]}, "1 names, but 2"),
        ("lbfgs", {"names": "ab"}, "must be a list"),
        ("lbfgs", {"names": ["a", "a"]}, "another parameter too"),
        ("lbfgs", {"names": ["a", "b\n1"]}, "control character"),
        ("lbfgs", {"initial_step": 0}, "initial_step is 0"),
        ("lbfgs", {"gradients_only": True, "value_tolerance": 1e-9}, "uses no values"),
    ],
)
def test_bad_setting_is_refused_by_name(client, method, settings, words):
    with pytest.raises(gradus.InvalidArgument, match=words):
        client.create([1, 2], method, **settings)


def test_resume_with_other_scales_is_refused(client, name):
    client.create([1, 2], "lbfgs", session_id=name, scales=[1, 2], fingerprint="one")
    client.create([1, 2], "lbfgs", session_id=name, scales=[1, 2], fingerprint="two", resume=True)
    with pytest.raises(gradus.AlreadyExists, match="scales"):
        client.create([1, 2], "lbfgs", session_id=name, scales=[1, 3], resume=True)


@pytest.mark.parametrize("steps", [7, 10**6], ids=["running", "converged"])
@pytest.mark.parametrize("method", ["lbfgs", "cg_polak_ribiere"])
def test_changed_objective_is_evaluated_at_the_solution_and_then_minimised(
    own_server, method, steps
):
    session = gradus.Client(own_server.address).create([-1.2, 1], method)
    advance(session, steps)
    solution, copy = session.solution(), session.fork(objective_changed=True)
    session.update(objective_changed=True)
    own_server.crash_and_restart()
    for changed in (session, copy):
        changed.refresh()
        assert (list(changed.ask()), changed.progress.value) == (list(solution), None)
        advance(changed, shift=1)
        assert changed.solution() == pytest.approx([2, 2], abs=1e-5)


def test_answer_to_the_withdrawn_query_is_refused(client):
    session = client.create([-1.2, 1], "lbfgs")
    advance(session, 3)
    late = client.open(session.id)
    session.update(objective_changed=True)
    step = session.step
    session.update(objective_changed=True)  # A retry changes nothing more.
    assert session.step == step
    with pytest.raises(gradus.Aborted, match="withdrawn"):
        advance(late, 1)


def test_contribution_to_the_withdrawn_query_does_not_count(client):
    first = client.create([0.0], "lbfgs", workers=2, worker=0)
    second = client.open(first.id, worker=1)
    first.tell([-2], 1, wait=False)
    second.tell([-2], 1)
    first.refresh()
    first.tell([100], 100, wait=False)
    second.update(objective_changed=True)
    second.tell([-4], 4, wait=False)
    first.refresh()
    assert first.tell([-4], 4).value == 4


def test_rule_that_had_converged_goes_on_with_a_changed_objective_after_a_crash(own_server):
    session = gradus.Client(own_server.address).create(
        [1.0], "gradient_descent", learning_rate=0.5, gradient_tolerance=0.1
    )
    assert session.tell([0]).state == "converged"
    session.update(objective_changed=True)
    session.tell([2])
    own_server.crash_and_restart()
    assert list(session.solution()) == [0]


def test_search_of_0_1_that_falls_back_on_an_earlier_trial_reports_that_trials_gradient(client):
    export = (ROOT / "tests/data/format-1/steepest_descent.gradus").read_bytes()
    session = client.import_session(export)
    session.update(gradient_tolerance=1e-9, max_steps=None)
    while session.running:
        session.tell_failed()
    assert (session.progress.state, session.progress.gradient_norm > 0) == ("stalled", True)
