"""`gradus.check_gradient` and `gradus check`, which must agree."""

import json
import sys

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import gradus

# The parameters have very different sizes, and the last has a gradient of zero at the point.
SOURCE = """
import math
def objective(x, fault=1, digits=17):
    value = math.exp(1e6 * x[0]) + math.sin(x[1]) * x[2] / 1e4 + (x[3] - 2) ** 2
    gradient = [1e6 * math.exp(1e6 * x[0]), math.cos(x[1]) * x[2] / 1e4, fault * math.sin(x[1]) / 1e4, 2 * (x[3] - 2)]
    rounded = [float(f"{number:.{digits}g}") for number in (value, *gradient)]
    return rounded[0], rounded[1:]
"""
POINT = [1e-6, 1, 3e4, 2]
NAMES = ["rate", "angle", "load", "gap"]


def from_python(_, fault, digits):
    scope = {}
    exec(SOURCE, scope)
    check = gradus.check_gradient(scope["objective"], POINT, args=(fault, digits), names=NAMES)
    assert bool(check) == check.ok == ("agrees" in str(check).split())
    return check.ok, check.entries[0].name, check.entries[0].difference, check.evaluations


def from_command_line(server, fault, digits):
    program = f"{SOURCE}\nimport sys\nf, g = objective(list(map(float, sys.stdin)), {fault}, {digits})\nprint(f, *g)"
    arguments = (
        "--json",
        "check",
        "--start",
        "-",
        "--names",
        ",".join(NAMES),
        "--",
        sys.executable,
        "-S",
        "-c",
        program,
    )
    done = server.cli(*arguments, stdin=" ".join(map(str, POINT)), expect=0 if fault == 1 else 11)
    check = json.loads(done.stdout)
    worst = check["entries"][0]
    return check["ok"], worst["name"], worst["difference"], check["evaluations"]


both = pytest.mark.parametrize("check", [from_python, from_command_line])


@both
@pytest.mark.parametrize("digits", [17, 6])
def test_right_gradient_passes(server, check, digits):
    ok, *_, evaluations = check(server, 1, digits)
    assert ok
    assert evaluations <= 11 or digits == 6


@both
@pytest.mark.parametrize(("fault", "digits"), [(-1, 17), (0, 17), (1.01, 17), (-1, 6), (0, 6)])
def test_wrong_entry_is_named_with_its_true_value(server, check, fault, digits):
    true_value = pytest.approx(np.sin(1) / 1e4, rel=0.03 if digits == 6 else 1e-6)
    assert check(server, fault, digits)[:3] == (False, "load", true_value)


def test_point_at_the_edge_of_the_domain_is_not_called_right():
    def root(x):
        return (
            (np.sqrt(x[0] - 1 + 1e-9), [0.5 / np.sqrt(1e-9)]) if x[0] >= 1 else (np.nan, [np.nan])
        )

    assert "undefined nearby" in str(gradus.check_gradient(root, [1]))


def test_only_the_entries_that_are_asked_for_cost_evaluations():
    check = gradus.check_gradient(lambda x: (x @ x, 2 * x), np.ones(1000), entries=[3, 999])
    assert (check.ok, check.evaluations) == (True, 5)


@pytest.mark.parametrize(("x", "offset"), [([0.3, 0.5], 1e12), ([1e-14, 0.5], 0), ([1, 1], 0)])
def test_wrong_sign_shows_under_an_offset_near_zero_and_at_the_minimum(x, offset):
    def check(sign):
        return gradus.check_gradient(lambda x: (rosen(x) + offset, rosen_der(x) * [sign, 1]), x)

    assert (check(1).ok, [entry.index for entry in check(-1).wrong]) == (True, [0])
