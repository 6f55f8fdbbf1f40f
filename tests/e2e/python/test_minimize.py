import os
import signal
import subprocess
import sys

import numpy as np
import problems
import pytest
import scipy.optimize
from harness import ROOT
from objectives import rosenbrock

import gradus


@pytest.fixture(autouse=True)
def _address(server, monkeypatch):
    monkeypatch.setenv("GRADUS_SERVER", server.address)


def test_result_has_scipys_fields_and_nothing_is_left_behind(client):
    before, calls = client.list(), []
    result = gradus.minimize(lambda x: calls.append(x) or rosenbrock(x), [-1.2, 1])
    assert result.success
    assert result.x == pytest.approx([1, 1], abs=1e-5)
    assert result.fun == rosenbrock(result.x)[0]
    assert 0 < result.nit < result.nfev == len(calls)
    assert "tolerance" in result["message"]
    with pytest.raises(ZeroDivisionError):
        gradus.minimize(lambda x: 1 / 0, [1])
    assert client.list() == before


@pytest.mark.parametrize("method", ["lbfgs", "adam", "nesterov"])
def test_fun_is_the_value_at_x_when_the_run_is_cut_short(method):
    for steps in (1, 2, 3, 7):
        result = gradus.minimize(rosenbrock, [-1.2, 1], method, max_steps=steps)
        assert not result.success
        assert result.fun == rosenbrock(result.x)[0]


@pytest.mark.parametrize("problem", problems.mgh_problems(), ids=lambda problem: problem.name)
@pytest.mark.parametrize("method", ["lbfgs", "cg_polak_ribiere"])
def test_standard_problem_ends_at_a_published_minimum(problem, method):
    with np.errstate(all="ignore"):
        result = gradus.minimize(problem.fg, problem.x0, method, ephemeral=True)
    assert result.success, result.message
    assert np.abs(problem.fg(result.x)[1]).max() <= 1e-6
    assert any(
        result.fun == pytest.approx(f, rel=1e-5, abs=1e-5)
        for f in (problem.f_min, *problem.other_minima)
    )


@pytest.mark.parametrize("bounds", [[(None, 0.5), (-1, None)], scipy.optimize.Bounds(-2, [0.5, 2])])
def test_plugs_into_scipy_with_bounds_and_a_callback(bounds):
    seen = []
    result = scipy.optimize.minimize(
        scipy.optimize.rosen,
        [-1.2, 1],
        jac=scipy.optimize.rosen_der,
        method=gradus.minimize,
        bounds=bounds,
        callback=seen.append,
        tol=1e-9,
    )
    assert result.x == pytest.approx([0.5, 0.25], abs=1e-9)
    assert len(seen) == result.nit
    assert list(seen[-1]) == list(result.x)


def test_scipys_other_conventions_hold():
    def solve(**arguments):
        return scipy.optimize.minimize(
            lambda x, c: rosenbrock(x - c), [0, 0], (1,), gradus.minimize, **arguments
        )

    def stop(intermediate_result):
        assert intermediate_result.fun < 401
        raise StopIteration

    assert solve(jac=True, options={"method": "cg_polak_ribiere"}).x == pytest.approx(
        [2, 2], abs=1e-5
    )
    assert solve(jac=True, options={"maxiter": 3}).nit == 3
    assert solve(jac=True, callback=stop).nit == 1
    with pytest.raises(ValueError, match="jac=True"):
        scipy.optimize.minimize(scipy.optimize.rosen, [0, 0], method=gradus.minimize)
    with pytest.raises(ValueError, match="constraints"):
        solve(jac=True, constraints={"type": "eq", "fun": sum})


def test_linear_cg_takes_products_from_hessp():
    problem = problems.quadratic(1e4)
    result = gradus.minimize(
        problem.fg, problem.x0, "cg_linear", hessp=lambda x, d: problem.data["A"] @ d
    )
    assert result.success
    assert result.x == pytest.approx(problem.x_min, abs=1e-5)


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    gradus.minimize(rosenbrock, [-1.2, 1])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    gradus.minimize(rosenbrock, [-1.2, 1])
    assert "lbfgs  step 1  value 24.2" in capsys.readouterr().err


SCRIPT = """
import os, signal, sys, gradus, objectives
def fun(x):
    fun.calls = getattr(fun, "calls", 0) + 1
    print("call", flush=True)
    if fun.calls == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return objectives.rosenbrock(x)
print(gradus.minimize(fun, [-1.2, 1], session_id=sys.argv[1]).x.tobytes().hex())
"""


def test_killed_script_ends_on_the_same_bits_having_repeated_one_evaluation(name):
    def run(session, fatal_call):
        environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/support")}
        return subprocess.run(
            [sys.executable, "-c", SCRIPT, session, str(fatal_call)],
            capture_output=True,
            text=True,
            env=environment,
        )

    killed, resumed, steady = run(name, 17), run(name, 0), run(f"{name}-steady", 0)
    assert (killed.returncode, resumed.returncode) == (-signal.SIGKILL, 0)
    assert killed.stdout + resumed.stdout == "call\n" + steady.stdout


def test_rule_on_an_objective_in_small_units_is_not_converged_at_its_start():
    result = gradus.minimize(
        lambda x: (1e-9 * x @ x, 2e-9 * x), [1], "gradient_descent", learning_rate=1e8
    )
    assert result.success
    assert abs(result.x[0]) <= 1e-3
