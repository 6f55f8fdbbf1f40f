"""How the searches end, on objectives whose minima are known."""

import numpy as np
import pytest
import scipy.optimize
from geometries import geometry
from objectives import rosenbrock

import gradus

SEARCHES = ["lbfgs", "cg_polak_ribiere", "cg_fletcher_reeves", "steepest_descent"]
every_search = pytest.mark.parametrize("method", SEARCHES)


@pytest.fixture
def solve(client):
    def run(fun, x0, method="lbfgs", **settings):
        settings.setdefault("max_steps", 20_000)
        with np.errstate(all="ignore"):
            return gradus.minimize(fun, x0, method, client=client, ephemeral=True, **settings)

    return run


def bowl(x):
    """Its minimum is 1, at all ones."""
    e, weights = x - 1, np.arange(1, x.size + 1)
    return 1 + weights @ e**2 / 2 + (e**4).sum() / 4, weights * e + e**3


def least_squares(a, b):
    return lambda x: (((a @ x - b) ** 2).sum(), 2 * a.T @ (a @ x - b))


def in_units(fun, units):
    def scaled(x):
        value, gradient = fun(x / units)
        return value, gradient / units

    return scaled


def houses():
    random = np.random.default_rng(0)
    areas = random.uniform(50, 250, 50)
    return np.column_stack([areas, np.ones(50)]), 3000 * areas + random.normal(5e4, 2e4, 50)


@every_search
@pytest.mark.parametrize("factor", [0.5, 0.1, 2])
def test_gradient_that_is_off_by_a_factor_still_leads_to_the_minimum(solve, method, factor):
    result = solve(lambda x: ((x[0] - 50) ** 2, factor * 2 * (x - 50)), [0], method)
    assert result.x == pytest.approx([50], abs=1e-5)
    assert result.success, result.message


@every_search
@pytest.mark.parametrize("at_answer", [False, True])
def test_linear_fit_is_a_success_from_zero_and_from_its_answer(solve, method, at_answer):
    a, b = houses()
    answer = np.linalg.lstsq(a, b)[0]
    result = solve(least_squares(a, b), answer if at_answer else [0, 0], method)
    assert result.success, result.message
    assert result.x == pytest.approx(answer, rel=1e-4)
    assert result.nfev < 30 or not at_answer


# Steepest descent takes a hundred thousand steps in this valley, so it tries only one form.
@pytest.mark.parametrize(
    ("method", "factor", "offset"),
    [(m, *form) for m in SEARCHES[:3] for form in [(1e-9, 0), (1e9, 0), (1, 1e6), (1, -1e6)]]
    + [("steepest_descent", 1e-9, 0)],
)
def test_units_and_offset_of_the_value_do_not_move_the_ending(solve, method, factor, offset):
    def valley(point):
        x, y = point
        gradient = [-200 * x * (y - x * x) - 2 * (2 - x), 100 * (y - x * x)]
        return factor * (50 * (y - x * x) ** 2 + (2 - x) ** 2) + offset, factor * np.array(gradient)

    result = solve(valley, [-3, -3], method, max_steps=200_000)
    assert result.success, result.message
    assert result.x == pytest.approx([2, 4], abs=1e-3)


@every_search
@pytest.mark.parametrize(
    "units", [[1e-6, 1e6], [1e-9, 1, 1e9], [1e8, 1], [1, 1e7, 30], [1e-8, 1e-8]]
)
@pytest.mark.parametrize("start", ["zero", "one", "typical", "boxed"])
def test_parameters_of_very_different_sizes_are_all_found(solve, method, units, start):
    units = np.array(units)
    x0 = {"zero": 0 * units, "one": np.ones(units.size)}.get(start, 3 * units)
    box = {"lower": -units, "upper": 4 * units} if (start, method) == ("boxed", "lbfgs") else {}
    result = solve(in_units(bowl, units), x0, method, max_steps=2000, **box)
    if result.success or method == "lbfgs":
        assert (result.success, result.x / units) == (True, pytest.approx(1, abs=1e-4)), (
            result.message
        )
    else:
        assert "scales" in result.message


@every_search
@pytest.mark.parametrize(
    "units", [[90, 2e-7, 2e5, 4e4], [2e3, 8e6, 7e-7, 5e3, 7e6], [70, 3e-8, 3e3, 2e-8, 1e4]]
)
def test_steep_wall_in_one_parameter_is_not_taken_for_noise_in_the_others(solve, method, units):
    result = solve(in_units(bowl, np.array(units)), np.ones(len(units)), method, max_steps=2000)
    if result.success:
        assert result.x / units == pytest.approx(1, abs=1e-4), result.message
    else:
        assert "scales" in result.message


@every_search
@pytest.mark.parametrize("noise", [0, 1e-4])
@pytest.mark.parametrize("units", [[1e-6, 1e4], [1e-6, 1e6], [1e-2, 1e4, 1e-4], [1e6, 0.1, 1e-6]])
def test_large_parameter_that_is_coupled_to_a_small_one_is_found(solve, method, noise, units):
    random = np.random.default_rng(0)
    matrix = np.eye(len(units)) + 1

    def coupled(x):
        return 1 + (x - 1) @ matrix @ (x - 1) / 2 + noise * random.normal(), matrix @ (x - 1)

    result = solve(in_units(coupled, np.array(units)), np.ones(len(units)), method)
    if result.success or method == "lbfgs":
        assert (result.success, result.x / units) == (True, pytest.approx(1, abs=1e-2))
    else:
        assert "scales" in result.message


@every_search
def test_scales_make_a_problem_as_easy_as_in_its_own_units(solve, method):
    units = np.array([3e-7, 1, 7e5])
    plain = solve(bowl, [3, 3, 3], method, scales=1)
    scaled = solve(in_units(bowl, units), 3 * units, method, scales=units)
    assert scaled.success
    assert scaled.x / units == pytest.approx(1, abs=1e-5)
    assert scaled.nfev <= 1.2 * plain.nfev


@every_search
def test_one_gradient_with_its_sign_flipped_is_got_over(solve, method):
    steady = solve(bowl, [0, 3, -2, 5], method).nfev
    for wrong_call in range(1, 12):
        calls = []

        def faulty(x, wrong_call=wrong_call, calls=calls):
            calls.append(x)
            value, gradient = bowl(x)
            return value, -gradient if len(calls) == wrong_call else gradient

        result = solve(faulty, [0, 3, -2, 5], method)
        assert (result.success, result.x) == (True, pytest.approx(1, abs=1e-4)), wrong_call
        assert result.nfev < 1.5 * steady + 25, wrong_call


@every_search
@pytest.mark.parametrize("signs", [[-1, -1, -1], [1, -1, 1]])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_gradient_with_a_wrong_sign_is_blamed_soon(solve, method, signs, offset):
    result = solve(lambda x: (bowl(x)[0] + offset, signs * bowl(x)[1]), [0, 3, -2], method)
    assert not result.success
    assert "check_gradient" in result.message
    assert result.nfev < 60


@every_search
@pytest.mark.parametrize(
    ("in_value", "in_gradient"), [(1e-3, 0), (1e-3, 1e-3), (0, 1e-5), (1e-8, 1e-8)]
)
def test_noisy_objective_ends_in_success_as_near_as_the_noise_allows(
    solve, method, in_value, in_gradient
):
    for seed in range(5):
        random = np.random.default_rng(seed)

        def noisy(x, random=random):
            value, gradient = bowl(x)
            return value + in_value * random.normal(), gradient + in_gradient * random.normal(
                size=4
            )

        result = solve(noisy, [0, 3, -2, 5], method)
        assert result.success, (seed, result.message)
        assert result.x == pytest.approx(1, abs=1e-4 + 10 * in_gradient), seed


@every_search
@pytest.mark.parametrize("kind", ["float32 inside", "float32 state", "six digits"])
def test_objective_of_low_precision_ends_in_success(solve, method, kind):
    def rough(x):
        if kind == "six digits":
            value, gradient = bowl(x)
            return float(f"{value:.6g}"), [float(f"{entry:.6g}") for entry in gradient]
        return bowl((x / 3).astype("f4"))[0].astype("f4"), bowl((x / 3).astype("f4"))[1] / 3

    result = solve(
        rough, np.array([0, 4, -2, 5], "f4" if kind == "float32 state" else "f8"), method
    )
    assert result.success, result.message
    assert result.x == pytest.approx(1 if kind == "six digits" else 3, abs=2e-3)


ROUNDINGS = {
    "four decimals": lambda x: x.round(4),
    "float16": lambda x: x.astype("f2").astype("f8"),
}


@pytest.mark.parametrize("method", SEARCHES[:2])
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("orders", [0, 4])
@pytest.mark.parametrize("coupling", [0, 1])
def test_objective_that_rounds_its_argument_ends_on_its_lowest_steps(
    solve, method, rounding, orders, coupling
):
    successes = 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        n = 2 + seed % 3
        units, answer = 10.0 ** random.integers(-orders, orders + 1, n), random.uniform(0.5, 2, n)
        matrix = np.eye(n) + coupling

        def staircase(x, answer=answer, matrix=matrix, offset=100 * (seed // 6)):
            error = ROUNDINGS[rounding](x) - answer
            return offset + error @ matrix @ error / 2, matrix @ error

        result = solve(in_units(staircase, units), np.full(n, seed % 2), method)
        assert result.success or "scales" in result.message, (seed, result.message)
        if result.success or method == "lbfgs":
            assert result.x / units == pytest.approx(answer, abs=1e-2), seed
        successes += result.success
    assert successes >= 10


def printed(x, digits):
    return np.array([float(f"{entry:.{digits}g}") for entry in x])


@pytest.mark.parametrize("digits", [4, 5])
def test_rounding_that_hides_a_valley_is_no_success(solve, digits):
    for seed in range(20):
        random = np.random.default_rng(seed)
        a = np.column_stack([np.ones(60), random.uniform([50, 1950], [300, 2020], (60, 2))])
        b = a @ [5e4, 2e3, 100] + random.normal(0, 2e4, 60)
        fun, least = least_squares(a, b), np.linalg.lstsq(a, b)[1][0]
        result = solve(lambda x, fun=fun: fun(printed(x, digits)), np.full(3, seed % 2))
        assert result.fun < 1.002 * least if result.success else "scales" in result.message, seed
    far = solve(lambda x: rosenbrock(printed(x, 6)), [-13.65, 2092.29])
    assert far.fun < 1e-6 if far.success else "more digits" in far.message


def test_kinks_that_are_close_together_are_not_taken_for_noise(solve):
    for seed in range(12):
        random = np.random.default_rng(seed)
        a = (random.normal(size=(40, 5)) + 3) * 10 ** random.uniform(0, 3, 5)
        a[:, 0], b = 1, a @ random.normal(size=5) + random.normal(size=40)
        least = scipy.optimize.linprog(
            np.r_[np.zeros(5), np.ones(80)],
            A_eq=np.c_[a, np.eye(40), -np.eye(40)],
            b_eq=b,
            bounds=[(None, None)] * 5 + [(0, None)] * 80,
        ).fun

        def deviations(x, a=a, b=b):
            error = a @ x.astype("f4") - b
            return np.float32(np.abs(error).sum()), a.T @ np.sign(error)

        result = solve(deviations, np.zeros(5))
        assert not result.success or result.fun < 1.01 * least, seed


def test_noise_in_one_gradient_is_not_taken_for_a_kink(solve):
    for seed in range(60):
        random = np.random.default_rng(seed)

        def noisy(x, random=random):
            value, gradient = bowl(x)
            return value + 1e-6 * random.normal(), np.add(gradient, [1e-3 * random.normal(), 0])

        assert solve(noisy, [0, 3]).success, seed


def test_search_along_an_asymptote_says_so(solve):
    result = solve(
        lambda x: (1 + 1 / x[0] + (x[1] - 2) ** 2, [-1 / x[0] ** 2, 2 * (x[1] - 2)]),
        [1, 0],
        lower=0.1,
        names=["rate", "mass"],
    )
    assert not result.success
    assert '"rate" has grown' in result.message
    assert result.nfev < 300


@every_search
def test_first_trial_has_the_length_that_is_asked_for(client, method):
    session = client.create([3.0, 4.0], method, initial_step=0.01, ephemeral=True)
    session.tell([3, 4], 12.5)
    assert session.ask() == pytest.approx([3 - 0.006, 4 - 0.008], abs=1e-15)


def test_gradients_only_finds_where_a_force_with_no_energy_vanishes(client):
    force = np.array([[2, 0.5, 0], [-0.5, 1, 0.3], [0, -0.3, 4]])  # It is not symmetric.
    session = client.create(np.zeros(3), "lbfgs", gradients_only=True, max_steps=200)
    while session.running:
        assert session.want == "gradient"
        session.tell(force @ (session.ask() - [1, 2, 3]))
    assert (session.progress.state, session.progress.value) == ("converged", None)
    assert session.solution() == pytest.approx([1, 2, 3], abs=1e-4)


def test_gradients_only_shows_the_values_and_is_not_led_by_them(solve):
    random = np.random.default_rng(0)
    exact = solve(rosenbrock, [-1.2, 1], gradients_only=True)
    misled = solve(lambda x: (random.normal(), rosenbrock(x)[1]), [-1.2, 1], gradients_only=True)
    assert (exact.success, exact.x) == (True, pytest.approx([1, 1], abs=1e-5))
    assert (misled.nfev, list(misled.x)) == (exact.nfev, list(exact.x))


def polynomial_fit(degree, unit):
    u = np.linspace(0, 1, 40)
    y = 5 + 10 * u + 20 * u**2 + 0.1 * np.sin(40 * u)
    least = np.linalg.lstsq(np.vander(u, degree + 1), y)[1][0]
    return least_squares(np.vander(u * unit, degree + 1), y), least


@pytest.mark.parametrize(
    ("unit", "dtype", "has_gradient"),
    [
        (1e6, "f8", True),
        (1e8, "f8", True),
        (1e-6, "f8", True),
        (1e5, "f4", True),
        (1e3, "f8", False),
        (1e5, "f8", False),
    ],
)
def test_polynomial_in_raw_units_is_fitted_from_zero(solve, unit, dtype, has_gradient):
    fun, least = polynomial_fit(3, unit)
    result = solve(fun if has_gradient else lambda x: fun(x)[0], np.zeros(4, dtype))
    assert (result.success, result.fun) == (True, pytest.approx(least, rel=1e-3)), result.message


@pytest.mark.parametrize("units", [[1e-8, 1, 1e8], [1e-12, 1e3, 1], [1e-19, 1, 1e23]])
@pytest.mark.parametrize("start", [0, 0.5])
def test_valley_in_wild_units_is_followed_to_its_end(solve, units, start):
    units = np.array(units)
    valley = in_units(lambda x: (scipy.optimize.rosen(x) + 1, scipy.optimize.rosen_der(x)), units)
    result = solve(valley, start * units, max_steps=1000)
    assert (result.success, result.x / units) == (True, pytest.approx(1, abs=1e-4)), result.message


@pytest.mark.parametrize("method", SEARCHES[:3])
@pytest.mark.parametrize("start", [1.5, 2.5, 4])
def test_start_high_on_an_exponential_wall_is_no_reason_to_stop_early(solve, method, start):
    age = np.linspace(20, 70, 100)
    a = np.column_stack([np.ones(100), age, np.sin(age)])
    counts = np.exp(a @ [0.1, 0.03, 0.3])

    def poisson(b):
        return (np.exp(a @ b) - counts * (a @ b)).sum(), a.T @ (np.exp(a @ b) - counts)

    result = solve(poisson, [start] * 3, method)
    assert (result.success, result.x) == (True, pytest.approx([0.1, 0.03, 0.3], abs=1e-3)), (
        result.message
    )


def test_loss_that_decays_for_ever_ends(solve):
    result = solve(lambda x: (np.logaddexp(0, -x[0]), -1 / (1 + np.exp(x))), [0])
    assert result.success, result.message
    assert result.nfev < 500


@every_search
def test_first_trial_on_a_molecule_is_modest(client, method):
    atoms = geometry("ethanol")
    atoms.center(vacuum=5)
    session = client.create(atoms.positions, method, ephemeral=True)
    session.tell(-atoms.get_forces(), atoms.get_potential_energy())
    assert np.linalg.norm(session.ask() - atoms.positions, axis=1).max() < 0.3


@every_search
def test_search_that_crawls_along_a_steep_crease_gives_up_soon(solve, method):
    def crease(x):
        across = x[1] - x[0] ** 2
        return 1e16 * abs(across) + (x[0] - 9) ** 2, 1e16 * np.sign(across) * np.array(
            [-2 * x[0], 1]
        ) + [2 * (x[0] - 9), 0]

    result = solve(crease, [-1.2, 1.1], method)
    assert result.nfev < 300
    assert not result.success or result.x == pytest.approx([9, 81], abs=1e-3), result.message
