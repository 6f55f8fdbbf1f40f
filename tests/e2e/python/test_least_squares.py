"""`gradus.least_squares`, and `minimize` from values alone. SciPy and NumPy give the expected values."""

import concurrent.futures
import threading

import numpy as np
import pytest
import scipy.optimize

import gradus

T = np.linspace(0, 4, 40)
OBSERVED = 3 * np.exp(-0.7 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.02, 40)
START = [1.0, 1.0, 0.0]
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def curve(t, a, k, c):
    return a * np.exp(-k * t) + c


def residuals(x, observed=OBSERVED):
    return curve(T, *x) - observed


def jacobian(x, observed=None):
    return np.column_stack([np.exp(-x[1] * T), -x[0] * T * np.exp(-x[1] * T), np.ones(40)])


def cost(x):
    return residuals(x) @ residuals(x)


BEST = scipy.optimize.least_squares(residuals, START, jacobian, **TIGHT).x


class Counted:
    def __init__(self, function, dies_at=None):
        self.function, self.dies_at, self.points = function, dies_at, []

    def __call__(self, x):
        if len(self.points) == self.dies_at:
            raise KeyboardInterrupt
        self.points.append(x.tobytes())
        return self.function(x)


@pytest.mark.parametrize("jac", ["2-point", jacobian])
@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), ([0, 0.8, -1], [2.9, 5, 1])])
def test_agrees_with_scipy(client, jac, loss, bounds):
    observed = OBSERVED + 0.6 * (np.arange(40) % 13 == 5)
    options = {"bounds": bounds, "loss": loss, "f_scale": 0.2, "kwargs": {"observed": observed}}
    start = [2.5, 1, 0.3]
    peer = scipy.optimize.least_squares(residuals, start, jacobian, **options, **TIGHT)
    ours = gradus.least_squares(residuals, start, jac, client=client, **options)
    assert ours.success, ours.message
    assert peer.keys() <= ours.keys()
    assert (ours.x, ours.cost) == (
        pytest.approx(peer.x, rel=2e-6),
        pytest.approx(peer.cost, rel=1e-10),
    )
    assert (ours.fun, ours.grad) == (
        pytest.approx(peer.fun, abs=1e-5),
        pytest.approx(peer.grad, abs=1e-4),
    )
    assert list(ours.active_mask) == list(peer.active_mask)


def test_weights_and_covariance_are_those_of_curve_fit(client):
    sigma = np.linspace(0.01, 0.1, 40)
    x, covariance = scipy.optimize.curve_fit(curve, T, OBSERVED, START, sigma, **TIGHT)
    ours = gradus.least_squares(residuals, START, weights=1 / sigma, client=client)
    errors = np.sqrt(np.diag(covariance))
    assert (ours.x, ours.covariance) == (
        pytest.approx(x, rel=1e-6),
        pytest.approx(covariance, rel=1e-3),
    )
    assert ours.standard_errors == pytest.approx(errors, rel=1e-3)
    assert ours.correlations == pytest.approx(covariance / np.outer(errors, errors), abs=1e-4)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_parameters_that_the_data_do_not_determine_are_named(client, noise):
    observed = curve(T, 3, 0.7, 0.5) + noise * np.sin(9 * T)
    names = ["gain", "dose", "rate", "floor", "unused"]
    ours = gradus.least_squares(
        lambda x: residuals([x[0] * x[1], x[2], x[3]], observed),
        [1, 2, 1, 0, 7],
        names=names,
        client=client,
    )
    x, covariance = scipy.optimize.curve_fit(curve, T, observed, START)
    assert ours.success, ours.message
    assert ours.undetermined == ["gain", "dose", "unused"]
    assert 'do not determine "gain", "dose", "unused"' in ours.message
    assert [ours.x[0] * ours.x[1], *ours.x[2:]] == pytest.approx([*x, 7], rel=1e-5)
    assert ours.standard_errors[2:4] == pytest.approx(
        np.sqrt(np.diag(covariance))[1:], rel=1e-3, abs=1e-9
    )


def printed(digits):
    return lambda values: np.array([float(f"{value:.{digits}g}") for value in np.ravel(values)])


def with_noise(size):
    random = np.random.default_rng(1)
    return lambda values: values + random.normal(0, size, np.shape(values))


ROUGH = {
    "six digits": (printed(6), 2e-4),
    "four digits": (printed(4), 5e-3),
    "float32": (np.float32, 1e-4),
    "noise of 1e-8": (with_noise(1e-8), 1e-4),
    "noise of 1e-4": (with_noise(1e-4), 1e-2),
}


@pytest.mark.parametrize("kind", ROUGH)
def test_differences_follow_the_noise(client, kind):
    roughen, error = ROUGH[kind]
    fit = gradus.least_squares(lambda x: roughen(curve(T, *x)) - OBSERVED, START, client=client)
    assert (fit.success, fit.x) == (True, pytest.approx(BEST, abs=error)), fit.message
    assert fit.nfev < 120
    found = gradus.minimize(lambda x: roughen(cost(x)), START, client=client)
    assert (found.success, found.x) == (True, pytest.approx(BEST, abs=3 * error)), found.message


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("units", [[1e-9, 1, 1e9], [1e7, 1e-7, 1e-12]])
@pytest.mark.parametrize("start", [START, [0, 1, 0]])
def test_units_of_the_parameters_do_not_matter(client, units, start):
    fit = gradus.least_squares(
        lambda x: residuals(x / units), np.multiply(start, units), client=client
    )
    assert (fit.success, fit.x / units) == (True, pytest.approx(BEST, rel=1e-5)), fit.message


def test_parameter_with_a_large_offset_is_found_to_its_own_width(client):
    def peak(x):
        return x[0] * np.exp(-((1e6 + T - x[1]) ** 2)) - 2 * np.exp(-((T - 2) ** 2))

    fit = gradus.least_squares(peak, [1, 1e6 + 1.5], client=client)
    assert (fit.success, fit.x - [0, 1e6]) == (True, pytest.approx([2, 2], abs=1e-6)), fit.message


@pytest.mark.parametrize(
    ("fun", "start", "answer"),
    [
        (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1], [1, 1]),
        (lambda x: x**2, [1], [0]),
        (lambda x: x, [0, 0], [0, 0]),
        (lambda x: np.log(x) + 5, [3], [np.exp(-5)]),
    ],
)
def test_exact_fit_ends_in_success(client, fun, start, answer):
    with np.errstate(all="ignore"):
        fit = gradus.least_squares(fun, start, client=client)
    assert (fit.success, fit.x) == (True, pytest.approx(answer, abs=1e-7)), fit.message
    assert fit.nfev < 200


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_wrong_jacobian_and_a_minimum_at_infinity_are_no_successes(client):
    wrong = gradus.least_squares(residuals, START, lambda x: -jacobian(x), client=client)
    assert (wrong.success, "check the Jacobian" in wrong.message) == (False, True)
    line = gradus.least_squares(
        lambda x: x[0] * T / (x[1] + T) - T**1.2, [1, 1], lower=0, client=client
    )
    assert (line.success, "infinity" in line.message) == (False, True), line.message


@pytest.mark.parametrize(
    ("solve", "fun"), [(gradus.least_squares, residuals), (gradus.minimize, cost)]
)
def test_killed_run_repeats_no_evaluation(client, name, solve, fun):
    whole, broken = Counted(fun), Counted(fun)
    expected = solve(whole, START, client=client)
    for broken.dies_at in (1, 2, 5, 13, 14):
        with pytest.raises(KeyboardInterrupt):
            solve(broken, START, session_id=name, client=client)
    broken.dies_at = None
    result = solve(broken, START, session_id=name, client=client)
    assert (list(result.x), result.nfev) == (list(expected.x), len(whole.points))
    assert broken.points == whole.points


@pytest.mark.parametrize(
    ("centre", "width"), [(2459000.5, 0.05), (2459000.5, 1), (1.7e9, 60), (1.7e9, 600)]
)
@pytest.mark.parametrize("has_scales", [False, True])
def test_peak_at_a_date_is_found(client, centre, width, has_scales):
    u = np.linspace(-3, 3, 40)
    observed = np.exp(-(u**2)) + 0.01 * np.sin(9 * u)

    def peak(x, times):
        return x[0] * np.exp(-(((times - x[1]) / x[2]) ** 2)) - observed

    peer = scipy.optimize.least_squares(peak, [0.5, -0.6, 0.7], args=(u,), **TIGHT)
    start, scales = (
        [0.5, centre - 0.6 * width, 0.7 * width],
        [1, width, width] if has_scales else None,
    )
    fit = gradus.least_squares(
        peak, start, args=(centre + u * width,), scales=scales, client=client
    )
    assert (fit.success, fit.cost) == (True, pytest.approx(peer.cost, rel=1e-4)), fit.message
    found = gradus.minimize(
        lambda x: -np.exp(-(((x[0] - centre) / width) ** 2)),
        start[1:2],
        scales=width if has_scales else None,
        client=client,
    )
    assert (found.success, found.fun) == (True, pytest.approx(-1, abs=1e-6)), found.message


@pytest.mark.parametrize("start", [1e-2, 1e-3, 1e-4, 1e-6])
def test_rate_whose_amplitude_starts_small_does_not_run_off(client, start):
    fit = gradus.least_squares(residuals, [start] * 3, client=client)
    assert (fit.success, fit.x) == (True, pytest.approx(BEST, rel=1e-5)), fit.message


def test_missing_observation_with_no_weight_is_left_out(client, name):
    is_there = np.arange(40) != 7
    observed = np.where(is_there, OBSERVED, np.nan)
    x, covariance = scipy.optimize.curve_fit(curve, T[is_there], OBSERVED[is_there], START, **TIGHT)
    fit = gradus.least_squares(
        residuals, START, args=(observed,), weights=is_there, session_id=name, client=client
    )
    assert (fit.x, fit.covariance) == (
        pytest.approx(x, rel=1e-6),
        pytest.approx(covariance, rel=1e-3),
    )
    first = next(client.open(name).evaluations())
    assert first.value == pytest.approx((residuals(START)[is_there] ** 2).sum() / 2)


@pytest.mark.parametrize(
    ("epoch", "span"), [(1.7e9, 60), (1.7e9, 3600), (2459000, 0.3), (2459000, 1)]
)
@pytest.mark.parametrize("start", [[0, 0], [0, 5], [1, 1]])
def test_line_through_timestamps_is_found(client, epoch, span, start):
    since = np.linspace(0, span, 100)
    for seed in range(3):
        seen = 10 * since / span + np.random.default_rng(seed).normal(0, 0.1, 100)
        least = np.polyfit(since, seen, 1, full=True)[1][0] / 2
        fit = gradus.least_squares(
            lambda p, seen=seen: p[0] * (epoch + since) + p[1] - seen, start, client=client
        )
        assert (fit.success, fit.cost) == (True, pytest.approx(least, rel=1e-3)), fit.message
        assert fit.nfev < 350


@pytest.mark.parametrize(
    ("loss", "noise"),
    [("soft_l1", 1), ("soft_l1", 10), ("huber", 3), ("cauchy", 1), ("arctan", 0.5)],
)
def test_standard_errors_under_a_robust_loss_are_the_spread_of_repeats(client, loss, noise):
    design = np.vander(np.linspace(-1, 1, 100), 2)
    fits = [
        gradus.least_squares(
            lambda p, seen=seen: design @ p - seen,
            [0, 0],
            lambda _: design,
            loss=loss,
            client=client,
        )
        for seen in np.random.default_rng(0).normal(0, noise, (50, 100))
    ]
    deviations = np.array([fit.x / fit.standard_errors for fit in fits])
    assert np.sqrt((deviations**2).mean()) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", ["map", "futures"])
def test_run_that_raises_loses_none_of_those_beside_it(client, name, kind):
    finished, together = [], threading.Barrier(3)

    def model(x, is_mended):
        if not is_mended and len(finished) >= 3:
            together.wait(30)
            if x[0] != START[0]:
                raise OSError("the licence server is down")
        finished.append(tuple(x))
        return residuals(x)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        workers = pool.map if kind == "map" else lambda f, xs: [pool.submit(f, x) for x in xs]
        with pytest.raises(OSError, match="licence"):
            gradus.least_squares(
                model, START, args=(False,), workers=workers, session_id=name, client=client
            )
    kept = [tuple(evaluation.point) for evaluation in client.open(name).evaluations()]
    assert (len(finished), sorted(kept)) == (5, sorted(finished))


def test_rerun_may_tighten_xtol(client, name):
    loose = gradus.least_squares(residuals, START, xtol=1e-2, session_id=name, client=client)
    tight = gradus.least_squares(residuals, START, xtol=1e-10, session_id=name, client=client)
    assert (tight.nfev > loose.nfev, tight.x) == (True, pytest.approx(BEST, rel=1e-6))


def test_model_that_fails_at_random_is_still_fitted(client):
    random = np.random.default_rng(0)
    for _ in range(6):
        fit = gradus.least_squares(
            lambda x: residuals(x) * (1 if list(x) == START or random.random() > 0.25 else np.nan),
            START,
            client=client,
        )
        assert (fit.success, fit.x) == (True, pytest.approx(BEST, rel=1e-4)), fit.message


def test_rerun_with_other_data_is_noticed(client, name):
    gradus.least_squares(residuals, START, args=(OBSERVED,), session_id=name, client=client)
    with pytest.warns(RuntimeWarning, match="another objective"):
        fit = gradus.least_squares(
            residuals, START, args=(OBSERVED + 1,), session_id=name, client=client
        )
    assert fit.x == pytest.approx(np.add(BEST, [0, 0, 1]), rel=1e-6)


@pytest.mark.parametrize(
    ("solve", "fun"), [(gradus.least_squares, residuals), (gradus.minimize, cost)]
)
def test_workers_change_no_bit(client, solve, fun):
    alone = solve(fun, START, client=client)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for workers in (2, pool.map, lambda f, points: [pool.submit(f, x) for x in points]):
            shared = solve(fun, START, workers=workers, client=client)
            assert (list(shared.x), shared.nfev) == (list(alone.x), alone.nfev)


def test_large_jacobian_crosses_in_chunks(client):
    design = np.random.default_rng(0).normal(size=(150_000, 3))
    observed = design @ [1, 2, 3] + np.sin(np.arange(150_000))
    fit = gradus.least_squares(
        lambda x: design @ x - observed, START, lambda _: design, client=client
    )
    assert fit.x == pytest.approx(np.linalg.lstsq(design, observed)[0], rel=1e-10)
    assert np.array_equal(fit.jac, design)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"weights": [1, 2]}, "40 residuals, but the session has 2 weights"),
        ({"loss": "hubert"}, "no loss"),
        ({"bounds": (2, 3)}, "outside its bounds"),
        ({"jac": lambda x: jacobian(x).T}, "needs a row of 3"),
        ({"x_scale": "jak"}, "x_scale"),
        ({"max_nfev": 0}, "max_nfev"),
        ({"workers": 0}, "workers is 0"),
        ({"args": (np.nan,)}, "not finite in the initial point"),
    ],
)
def test_bad_input_names_its_cause(client, options, reason):
    with pytest.raises(ValueError, match=reason):
        gradus.least_squares(residuals, START, client=client, **options)
