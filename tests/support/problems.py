"""Standard smooth test problems with analytic gradients.

`all_problems()` returns them; `python problems.py` checks every gradient by
finite differences and every published minimum with an independent solver.

MGH numbers refer to More, Garbow and Hillstrom, "Testing Unconstrained
Optimization Software", ACM TOMS 7(1), 1981. The set is that paper's list of 18
for unconstrained minimisation, plus the 2-D Rosenbrock function. Each is
f = sum(r_i^2), with no factor 1/2.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, log, sin, sqrt


@dataclass
class Problem:
    name: str
    family: str  # "mgh", "quadratic" or "logistic"
    x0: np.ndarray
    fg: Callable  # x -> (value, gradient)
    f_min: float
    x_min: np.ndarray | None = None
    other_minima: tuple = ()  # values at other known stationary points
    mgh_number: int | None = None
    rj: Callable | None = None  # x -> (residuals, Jacobian), MGH only
    data: dict | None = None


# ------------------------------------------------------------------ MGH


def _columns(*cols):
    return np.column_stack(np.broadcast_arrays(*cols))


def _rosenbrock(x):
    r, J = np.empty(x.size), np.zeros((x.size, x.size))
    i = np.arange(0, x.size, 2)
    r[i], r[i + 1] = 10 * (x[i + 1] - x[i] ** 2), 1 - x[i]
    J[i, i], J[i, i + 1], J[i + 1, i] = -20 * x[i], 10, -1
    return r, J


def _powell_badly_scaled(x):
    e = exp(-x)
    return (
        np.array([1e4 * x[0] * x[1] - 1, e[0] + e[1] - 1.0001]),
        np.array([[1e4 * x[1], 1e4 * x[0]], -e]),
    )


def _brown_badly_scaled(x):
    return (
        np.array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]),
        np.array([[1, 0], [0, 1], [x[1], x[0]]]),
    )


def _beale(x):
    i = np.arange(1, 4)
    return (
        np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** i),
        _columns(x[1] ** i - 1, x[0] * i * x[1] ** (i - 1)),
    )


def _helical_valley(x):
    turn = np.arctan2(x[1], x[0]) / (2 * np.pi)
    if turn < -0.25:  # the published branch is [-1/4, 3/4)
        turn += 1
    rad = np.hypot(x[0], x[1])
    c = 100 / (2 * np.pi * rad**2)
    return (
        np.array([10 * (x[2] - 10 * turn), 10 * (rad - 1), x[2]]),
        np.array([[c * x[1], -c * x[0], 10], [10 * x[0] / rad, 10 * x[1] / rad, 0], [0, 0, 1]]),
    )


def _gaussian(x):
    half = [0.0009, 0.0044, 0.0175, 0.0540, 0.1295, 0.2420, 0.3521]
    y = np.array([*half, 0.3989, *half[::-1]])
    d = (8 - np.arange(1, 16)) / 2 - x[2]
    e = exp(-x[1] * d * d / 2)
    return x[0] * e - y, _columns(e, -x[0] * e * d * d / 2, x[0] * x[1] * e * d)


def _gulf(x):  # 99 residuals
    t = np.arange(1, 100) / 100
    d = 25 + (-50 * log(t)) ** (2 / 3) - x[1]
    q = np.abs(d) ** x[2] / x[0]
    e = exp(-q)
    return e - t, _columns(e * q / x[0], e * q * x[2] / d, -e * q * log(np.abs(d)))


def _box3d(x):  # 10 residuals
    t = np.arange(1, 11) / 10
    a, b, c = exp(-t * x[0]), exp(-t * x[1]), exp(-t) - exp(-10 * t)
    return a - b - x[2] * c, _columns(-t * a, t * b, -c)


def _wood(x):
    a, b = sqrt(90), sqrt(10)
    r = [
        10 * (x[1] - x[0] ** 2),
        1 - x[0],
        a * (x[3] - x[2] ** 2),
        1 - x[2],
        b * (x[1] + x[3] - 2),
        (x[1] - x[3]) / b,
    ]
    J = [
        [-20 * x[0], 10, 0, 0],
        [-1, 0, 0, 0],
        [0, 0, -2 * a * x[2], a],
        [0, 0, -1, 0],
        [0, b, 0, b],
        [0, 1 / b, 0, -1 / b],
    ]
    return np.array(r), np.array(J)


def _brown_dennis(x):  # 20 residuals
    t = np.arange(1, 21) / 5
    a, b = x[0] + t * x[1] - exp(t), x[2] + x[3] * sin(t) - cos(t)
    return a * a + b * b, 2 * _columns(a, a * t, b, b * sin(t))


def _biggs_exp6(x):  # 13 residuals
    t = np.arange(1, 14) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    a, b, c = exp(-t * x[0]), exp(-t * x[1]), exp(-t * x[4])
    return (
        x[2] * a - x[3] * b + x[5] * c - y,
        _columns(-t * x[2] * a, t * x[3] * b, a, -b, -t * x[5] * c, c),
    )


def _watson(x):
    t, j = np.arange(1, 30)[:, None] / 29, np.arange(x.size)
    P, D = t**j, j * t ** (j - 1.0)
    p = P @ x
    tail = np.zeros((2, x.size))
    tail[0, 0], tail[1, 0], tail[1, 1] = 1, -2 * x[0], 1
    return (
        np.r_[D @ x - p * p - 1, x[0], x[1] - x[0] ** 2 - 1],
        np.vstack([D - 2 * p[:, None] * P, tail]),
    )


def _powell_singular(x):
    r, J = np.empty(x.size), np.zeros((x.size, x.size))
    s5, s10 = sqrt(5), sqrt(10)
    for k in range(0, x.size, 4):
        a, b, c, d = x[k : k + 4]
        p, q = b - 2 * c, a - d
        r[k : k + 4] = a + 10 * b, s5 * (c - d), p * p, s10 * q * q
        J[k : k + 4, k : k + 4] = [
            [1, 10, 0, 0],
            [0, 0, s5, -s5],
            [0, 2 * p, -4 * p, 0],
            [2 * s10 * q, 0, 0, -2 * s10 * q],
        ]
    return r, J


def _penalty1(x):
    a = sqrt(1e-5)
    return np.r_[a * (x - 1), x @ x - 0.25], np.vstack([a * np.eye(x.size), 2 * x])


def _penalty2(x):
    n, a, e = x.size, sqrt(1e-5), exp(x / 10)
    i, w = np.arange(1, n), np.arange(n, 0, -1)
    r = np.r_[
        x[0] - 0.2,
        a * (e[1:] + e[:-1] - exp((i + 1) / 10) - exp(i / 10)),
        a * (e[1:] - exp(-0.1)),
        w @ (x * x) - 1,
    ]
    J = np.zeros((2 * n, n))
    J[0, 0], J[-1] = 1, 2 * w * x
    J[i, i], J[i, i - 1], J[n - 1 + i, i] = a * e[1:] / 10, a * e[:-1] / 10, a * e[1:] / 10
    return r, J


def _variably_dimensioned(x):
    j = np.arange(1, x.size + 1)
    s = j @ (x - 1)
    return np.r_[x - 1, s, s * s], np.vstack([np.eye(x.size), j, 2 * s * j])


def _trigonometric(x):
    i = np.arange(1, x.size + 1)
    return (
        x.size - cos(x).sum() + i * (1 - cos(x)) - sin(x),
        sin(x)[None, :] + np.diag(i * sin(x) - cos(x)),
    )


def _chebyquad(x):
    n, y = x.size, 2 * x - 1
    T, dT = [np.ones(n), y], [np.zeros(n), np.full(n, 2.0)]
    for _ in range(n - 1):
        dT.append(4 * T[-1] + 2 * y * dT[-1] - dT[-2])
        T.append(2 * y * T[-1] - T[-2])
    integral = [0 if i % 2 else -1 / (i * i - 1) for i in range(1, n + 1)]
    return np.mean(T[1:], axis=1) - integral, np.array(dT[1:]) / n


def _sum_of_squares(number, name, rj, x0, f_min, x_min=None, other=()):
    def fg(x):
        r, J = rj(np.asarray(x, float))
        return float(r @ r), 2 * (J.T @ r)

    return Problem(
        name,
        "mgh",
        np.array(x0, float),
        fg,
        f_min,
        None if x_min is None else np.array(x_min, float),
        other,
        number,
        rj,
    )


def mgh_problems():
    ten = np.arange(1, 11)
    return [
        _sum_of_squares(*row)
        for row in [
            (1, "rosenbrock", _rosenbrock, [-1.2, 1], 0, [1, 1]),
            (3, "powell_badly_scaled", _powell_badly_scaled, [0, 1], 0),
            (4, "brown_badly_scaled", _brown_badly_scaled, [1, 1], 0, [1e6, 2e-6]),
            (5, "beale", _beale, [1, 1], 0, [3, 0.5]),
            (7, "helical_valley", _helical_valley, [-1, 0, 0], 0, [1, 0, 0]),
            (9, "gaussian", _gaussian, [0.4, 1, 0], 1.12793e-8),
            (11, "gulf", _gulf, [5, 2.5, 0.15], 0, [50, 25, 1.5]),
            (12, "box3d", _box3d, [0, 10, 20], 0, [1, 10, 1]),
            (14, "wood", _wood, [-3, -1, -3, -1], 0, [1] * 4),
            (16, "brown_dennis", _brown_dennis, [25, 5, -5, -1], 85822.2),
            (
                18,
                "biggs_exp6",
                _biggs_exp6,
                [1, 2, 1, 1, 1, 1],
                0,
                [1, 10, 1, 5, 4, 3],
                (5.65565e-3,),
            ),
            (20, "watson_6", _watson, [0] * 6, 2.28767e-3),
            (21, "ext_rosenbrock_10", _rosenbrock, [-1.2, 1] * 5, 0, [1] * 10),
            (22, "ext_powell_12", _powell_singular, [3, -1, 0, 1] * 3, 0, [0] * 12),
            (23, "penalty1_10", _penalty1, ten, 7.08765e-5),
            (24, "penalty2_10", _penalty2, [0.5] * 10, 2.93660e-4),
            (25, "variably_dim_10", _variably_dimensioned, 1 - ten / 10, 0, [1] * 10),
            # 2.79506e-5 is not in the paper: it is the local minimum the standard start leads to.
            (26, "trigonometric_10", _trigonometric, [0.1] * 10, 0, [0] * 10, (2.79506e-5,)),
            (35, "chebyquad_8", _chebyquad, np.arange(1, 9) / 9, 3.51687e-3),
        ]
    ]


# ------------------------------------------------------------------ quadratics


def quadratic(cond, n=100, spacing="log"):
    """f = (x - 1)' A (x - 1) / 2 from x0 = 0, with A = V diag(lam) V' and lam in [1, cond].

    V[j, k] = sqrt(2/n) cos(pi (j + 1/2)(k + 1/2) / n) is orthogonal (DCT-IV), so
    any language can rebuild the problem without a random number generator.
    """
    k = np.arange(n)
    lam = cond ** (k / (n - 1)) if spacing == "log" else 1 + (cond - 1) * k / (n - 1)
    V = sqrt(2 / n) * cos(np.pi * np.outer(k + 0.5, k + 0.5) / n)
    A = (V * lam) @ V.T
    A = (A + A.T) / 2
    x_min = np.ones(n)

    def fg(x):
        g = A @ (x - x_min)
        return float((x - x_min) @ g / 2), g

    return Problem(
        f"quadratic_1e{round(np.log10(cond))}",
        "quadratic",
        np.zeros(n),
        fg,
        0.0,
        x_min,
        data={"A": A, "b": A @ x_min, "eigenvalues": lam, "V": V},
    )


# ------------------------------------------------------------------ logistic regression

L2 = 1e-3
LOGISTIC_MINIMA = {  # from scikit-learn's Newton solver, max|gradient| < 1e-12
    "logistic_breast_cancer_std": 0.0598294718818051,
    "logistic_breast_cancer_raw": 0.0972542266176619,
    "logistic_digits_std": 0.0875289836416445,
    "logistic_digits_raw": 0.0145405257796044,
}


def logistic(dataset, standardise):
    """Mean cross-entropy + (L2/2)|w|^2 from w = 0.

    A column of ones is appended and its weight is penalised like the others.
    Breast cancer is binary (31 weights); digits is softmax (65 x 10, row-major).
    Standardising uses the population deviation; constant columns become zero.
    """
    from scipy.special import expit
    from sklearn import datasets

    X, y = getattr(datasets, "load_" + dataset)(return_X_y=True)
    if standardise:
        sd = X.std(axis=0)
        X = (X - X.mean(axis=0)) / np.where(sd > 0, sd, 1)
    X = np.column_stack([X, np.ones(len(X))])
    m, d = X.shape
    classes, rows, sign = y.max() + 1, np.arange(m), 2.0 * y - 1

    def binary(w):
        z = sign * (X @ w)
        return (
            float(np.logaddexp(0, -z).mean() + L2 / 2 * (w @ w)),
            -X.T @ (sign * expit(-z)) / m + L2 * w,
        )

    def softmax(w):
        Z = X @ w.reshape(d, classes)
        Z -= Z.max(axis=1, keepdims=True)
        P = exp(Z)
        total = P.sum(axis=1)
        P /= total[:, None]
        P[rows, y] -= 1
        return (
            float((log(total) - Z[rows, y]).mean() + L2 / 2 * (w @ w)),
            (X.T @ P).ravel() / m + L2 * w,
        )

    name = f"logistic_{dataset}_{'std' if standardise else 'raw'}"
    return Problem(
        name,
        "logistic",
        np.zeros(d if classes == 2 else d * classes),
        binary if classes == 2 else softmax,
        LOGISTIC_MINIMA[name],
        data={"X": X, "y": y},
    )


def all_problems():
    return (
        mgh_problems()
        + [quadratic(1e2), quadratic(1e4)]
        + [logistic(d, s) for d in ("breast_cancer", "digits") for s in (True, False)]
    )


# ------------------------------------------------------------------ self-check


def _derivative_error(fun, x, analytic, direction):
    """Absolute error of a five-point difference, at the best of five step lengths."""
    errors = []
    for h in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
        a, b, c, d = (fun(x + k * h * direction) for k in (-2, -1, 1, 2))
        errors.append(np.max(np.abs((a - 8 * b + 8 * c - d) / (12 * h) - analytic)))
    return min(errors)


def gradient_error(p, rng):
    """Worst error, relative to max|gradient|, at the start and two nearby points."""
    n, worst = p.x0.size, 0.0
    for scale in (0, 0.01, 0.1):
        x = p.x0 + scale * rng.standard_normal(n) * (1 + np.abs(p.x0))
        g = p.fg(x)[1]
        directions = np.eye(n) if n <= 100 else rng.standard_normal((6, n)) / sqrt(n)
        for e in directions:
            err = _derivative_error(lambda z: p.fg(z)[0], x, g @ e, e)
            worst = max(worst, err / np.abs(g).max())
            if p.rj:  # also each residual, so small terms cannot hide
                J = p.rj(x)[1]
                err = _derivative_error(lambda z: p.rj(z)[0], x, J @ e, e)
                worst = max(worst, err / (np.abs(J @ e).max() or 1))
    return worst


def independent_minimum(p):
    if p.family == "mgh":
        from scipy.optimize import least_squares

        return least_squares(
            lambda x: p.rj(x)[0],
            p.x0,
            lambda x: p.rj(x)[1],
            method="lm",
            xtol=1e-15,
            ftol=1e-15,
            gtol=1e-15,
            max_nfev=20000,
        ).x
    if p.family == "quadratic":
        return np.linalg.solve(p.data["A"], p.data["b"])
    from sklearn.linear_model import LogisticRegression

    X, y = p.data["X"], p.data["y"]
    fit = LogisticRegression(
        C=1 / (L2 * len(y)), fit_intercept=False, solver="newton-cholesky", tol=1e-12, max_iter=200
    ).fit(X, y)
    return fit.coef_.T.ravel()


if __name__ == "__main__":
    rng, bad = np.random.default_rng(0), []
    for p in all_problems():
        err = gradient_error(p, rng)
        f, g = p.fg(independent_minimum(p))
        ok = err < 1e-6 and any(abs(f - v) <= 1e-5 * v + 1e-18 for v in (p.f_min, *p.other_minima))
        if p.x_min is not None:
            ok = ok and abs(p.fg(p.x_min)[0] - p.f_min) < 1e-20
        print(
            f"{p.name:28} n={p.x0.size:<4} f0={p.fg(p.x0)[0]:<13.7g} gradient error={err:.0e} "
            f"listed={p.f_min:<12.6g} solved={f:<22.15g} |g|={np.abs(g).max():.0e} {'ok' if ok else 'FAIL'}"
        )
        if not ok:
            bad.append(p.name)
    raise SystemExit(f"failed: {bad}" if bad else 0)
