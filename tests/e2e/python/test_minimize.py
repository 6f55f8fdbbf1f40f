import os
import signal
import subprocess
import sys
from contextlib import nullcontext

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
@pytest.mark.parametrize("tolerance", [None, 1e-6])
def test_standard_problem_ends_at_a_published_minimum(problem, method, tolerance):
    with np.errstate(all="ignore"):
        result = gradus.minimize(problem.fg, problem.x0, method, ephemeral=True, gtol=tolerance)
    assert result.success, result.message
    assert np.abs(problem.fg(result.x)[1]).max() <= (tolerance or np.inf)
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
    with pytest.raises(ValueError, match="value, gradient"):
        gradus.minimize(scipy.optimize.rosen, [0, 0], jac=True)
    with pytest.raises(ValueError, match="constraints"):
        solve(jac=True, constraints={"type": "eq", "fun": sum})


def through_scipy(fun, x0, **arguments):
    return scipy.optimize.minimize(fun, x0, method=gradus.minimize, **arguments)


def test_result_is_what_l_bfgs_b_gives():
    matrix = np.array([[3.0, 1], [1, 2]])

    def bowl(x):
        return x @ matrix @ x / 2 - x[0], matrix @ x - [1, 0]

    theirs = scipy.optimize.minimize(bowl, [5, 7], jac=True, method="L-BFGS-B")
    ours = through_scipy(bowl, [5, 7], jac=True)
    assert isinstance(ours, scipy.optimize.OptimizeResult)
    assert {key: type(ours[key]) for key in ours} == {key: type(theirs[key]) for key in theirs} | {
        "fun": float
    }
    assert list(ours.jac) == list(bowl(ours.x)[1])
    assert ours.hess_inv.todense() == pytest.approx(np.linalg.inv(matrix), abs=0.05)


def test_untidy_arguments_are_taken_as_l_bfgs_b_takes_them():
    def square(x):
        return (x[0] - 1) ** 2, 2 * (x - 1)

    assert through_scipy(square, 0.1 + 0.2, jac=True, bounds=[(0, 0.3)]).x == [0.3]
    with pytest.warns(RuntimeWarning, match="hess"):
        assert through_scipy(square, [0], jac=True, hess=lambda x: [[2]]).success
    with pytest.warns(scipy.optimize.OptimizeWarning, match="colour"):
        assert through_scipy(square, [0], jac=True, options={"colour": 1}).success
    with pytest.raises(gradus.InvalidArgument, match="colour"):
        gradus.minimize(square, [0], colour=1)
    undefined = through_scipy(lambda x: (np.nan, x), [0], jac=True)
    assert (undefined.success, undefined.status, undefined.nfev) == (False, 2, 1)
    limited = gradus.minimize(rosenbrock, [-1.2, 1], method="L-BFGS-B", options={"maxiter": 2})
    assert (limited.status, limited.nit) == (1, 2)


@pytest.mark.parametrize("jac", [None, "3-point"])
def test_values_alone_are_enough_and_differences_stay_in_the_box(jac):
    seen = []
    result = gradus.minimize(
        lambda x: seen.append(x) or scipy.optimize.rosen(x), [0, 0, 0], jac=jac, bounds=(0, 1)
    )
    assert (result.success, result.x) == (True, pytest.approx(1, abs=1e-4))
    assert result.nfev == len(seen)
    assert 0 <= np.min(seen) <= np.max(seen) <= 1


def test_basin_hopping_finds_the_lowest_of_many_minima():
    def rippled(x):
        return np.cos(14.5 * x[0] - 0.3) + (x[0] + 0.2) * x[0]

    keywords = {"method": gradus.minimize, "options": {"ephemeral": True}}
    found = scipy.optimize.basinhopping(rippled, [1.0], 30, minimizer_kwargs=keywords, seed=1)
    assert found.x == pytest.approx([-0.1951], abs=1e-4)


def test_value_and_gradient_in_the_wrong_order_get_a_message_that_says_so(client):
    with pytest.raises(gradus.InvalidArgument, match="gradient first"):
        client.create([1, 2], "lbfgs", ephemeral=True).tell(*rosenbrock(np.ones(2)))
    with pytest.raises(gradus.InvalidArgument, match="value first"):
        gradus.minimize(lambda x: rosenbrock(x)[::-1], [1, 2])


class Shifted:
    """Rosenbrock's function, with its minimum at 1 + `shift` + its argument."""

    def __init__(self, shift=0):
        self.shift, self.calls = shift, 0

    def __call__(self, x, more=0):
        self.calls += 1
        return rosenbrock(x - self.shift - more)


@pytest.mark.parametrize("maxiter", [5, None], ids=["interrupted", "finished"])
@pytest.mark.parametrize("change", ["args", "code", "data"])
def test_rerun_with_another_objective_gives_that_objectives_answer(name, maxiter, change):
    gradus.minimize(Shifted(), [-1.2, 1], session_id=name, maxiter=maxiter)
    fun, args = {
        "args": (Shifted(), (2,)),
        "code": (lambda x: rosenbrock(x - 2), ()),
        "data": (Shifted(2), ()),
    }[change]
    # Other data in a run that was interrupted is found out only by the search itself.
    is_noticed = (change, maxiter) != ("data", 5)
    with pytest.warns(RuntimeWarning, match="another objective") if is_noticed else nullcontext():
        result = gradus.minimize(fun, [-1.2, 1], args=args, session_id=name)
    assert (result.success, result.x) == (True, pytest.approx([3, 3], abs=1e-5))


def test_rerun_of_a_finished_run_costs_one_evaluation(name):
    first, again = gradus.minimize(Shifted(), [-1.2, 1], session_id=name), Shifted()
    result = gradus.minimize(again, [-1.2, 1], session_id=name)
    assert (again.calls, result.success, list(result.x)) == (1, True, list(first.x))


def test_rule_in_small_units_keeps_its_tolerance_when_its_limit_is_raised(name):
    def solve(maxfun):
        return gradus.minimize(
            lambda x: (1e-9 * x @ x, 2e-9 * x),
            [1],
            "gradient_descent",
            learning_rate=1e7,
            maxfun=maxfun,
            session_id=name,
        )

    assert not solve(3).success
    result = solve(1000)
    assert (result.success, result.x) == (True, pytest.approx([0], abs=1e-3))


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


def test_rerun_with_a_mended_gradient_goes_on(name):
    def wrong(x):
        return rosenbrock(x)[0], np.multiply(rosenbrock(x)[1], [1, -1])

    assert not gradus.minimize(wrong, [-1.2, 1], session_id=name).success
    assert gradus.minimize(rosenbrock, [-1.2, 1], session_id=name).x == pytest.approx(1, abs=1e-5)


@pytest.mark.filterwarnings("error")
def test_rerun_does_not_take_noise_or_weight_decay_for_another_objective(name):
    random = np.random.default_rng(0)

    def noisy(x):
        return rosenbrock(x)[0] + 1 + 1e-7 * random.normal(), rosenbrock(x)[1]

    decayed = {"method": "gradient_descent", "learning_rate": 0.1, "weight_decay": 1}
    for suffix, fun, settings in (
        ("a", noisy, {}),
        ("b", lambda x: (x @ x - x[0], 2 * x - [1, 0]), decayed),
    ):
        first, again = (
            gradus.minimize(fun, [-1.2, 1], session_id=name + suffix, **settings) for _ in range(2)
        )
        assert list(again.x) == list(first.x)


def test_tol_below_the_rounding_succeeds_through_scipy_and_gtol_does_not():
    def large(x):
        return 1e8 * (np.exp(x[0]) - 3 * x[0]), 1e8 * (np.exp(x) - 3) + 1e-9

    assert through_scipy(large, [0], jac=True, tol=1e-12).success
    assert through_scipy(large, [0], jac=True, options={"gtol": 1e-12}).status == 2


def test_values_alone_serve_for_small_parameters_and_for_few_digits():
    small = gradus.minimize(lambda x: ((x / 1e-7 - [1, 2, 3]) ** 2).sum() + 1, [1e-7] * 3)
    assert small.x == pytest.approx([1e-7, 2e-7, 3e-7], rel=1e-5)
    printed = gradus.minimize(lambda x: float(f"{scipy.optimize.rosen(x):.6g}"), [-1.2, 1, 0.3])
    assert printed.fun < 1e-3 or not printed.success


def test_gradients_only_needs_no_value():
    assert gradus.minimize(lambda x: x - 3, [0, 1], gradients_only=True).x == pytest.approx(3)
