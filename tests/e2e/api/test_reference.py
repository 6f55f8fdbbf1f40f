"""The trajectories of tests/data/vectors.json, through the server."""

import json

import numpy as np
import pytest
from harness import ROOT

REFERENCE = json.loads((ROOT / "tests/data/vectors.json").read_text())
# torch's SparseAdam has epsilon in another place than Adam has.
CASES = [case for case in REFERENCE["cases"] if case["rule"] != "sparse_adam"]


def assert_follows(got, expected, start, case):
    expected = np.array(expected)
    scale = np.maximum.accumulate(np.maximum(np.abs(expected), np.abs(start)))
    assert np.all(np.abs(np.array(got) - expected) <= case.get("rtol", REFERENCE["rtol"]) * scale)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_rule_follows_its_trajectory(client, case):
    method, settings = case["rule"], dict(case["hyperparameters"])
    for suffix, flag in (("_torch", "torch_form"), ("_epsilon_outside", "epsilon_outside")):
        if method.endswith(suffix):
            method, settings[flag] = method.removesuffix(suffix), True
    if "max_grad_norm" in settings:
        settings["max_norm"] = settings.pop("max_grad_norm")
    if method.endswith("_hd"):
        settings.setdefault("min_learning_rate", -np.inf)

    session = client.create(case["x0"], method, **settings)
    seen = []
    for t, gradient in enumerate(case["gradients"]):
        rate = case["learning_rates"][t] if "learning_rates" in case else None
        progress = session.tell(gradient, learning_rate=rate)
        seen.append((session.solution(), session.ask(), progress.learning_rate))
    solutions, queries, rates = zip(*seen, strict=True)

    assert_follows(solutions, case["expected"], case["x0"], case)
    assert_follows(
        queries, case.get("expected_next_evaluation", case["expected"]), case["x0"], case
    )
    if "expected_learning_rates" in case:
        assert_follows(rates, case["expected_learning_rates"], 0, case)


@pytest.mark.parametrize(("index", "method"), [(0, "steepest_descent"), (1, "cg_linear")])
def test_exact_search_follows_its_trajectory(client, index, method):
    case = REFERENCE["line_search_cases"][index]
    a, b = np.array(case["A"]), np.array(case["b"])
    session = client.create(case["x0"], method, gradient_tolerance=1e-12)
    for t, expected in enumerate(case["expected"]):
        while session.progress.iterations == t:
            x = session.ask()
            if session.want == "product":
                session.tell(a @ x)
            else:
                session.tell(a @ x - b, x @ a @ x / 2 - b @ x)
        assert session.solution() == pytest.approx(expected, abs=case["atol"], rel=0)
