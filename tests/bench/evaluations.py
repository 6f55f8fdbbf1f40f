"""Counts evaluations through the server, beside SciPy's, to max|g| < 1e-6 with default settings.

Both sides are stopped at the first evaluation that meets the tolerance, accepted or not. Ratios are
geometric means over the problems that both solve.
"""

import argparse
import contextlib
import dataclasses

import numpy as np
import problems
import scipy.optimize
from harness import temporary_server

import gradus

TOLERANCE = 1e-6
BUDGET = 20_000
SCIPY_OPTIONS = {
    "L-BFGS-B": {"maxcor": 10, "ftol": 0, "gtol": 0, "maxiter": BUDGET, "maxfun": 2 * BUDGET},
    "CG": {"gtol": 0, "maxiter": BUDGET},
}


class Finished(Exception):
    pass


def count(problem, bounds, solve):
    """The evaluations that `solve(fun)` needs, or None if it does not get there."""
    lower, upper = bounds or (-np.inf, np.inf)
    used, solved = 0, False

    def fun(x):
        nonlocal used, solved
        used += 1
        value, gradient = problem.fg(x)
        projected = np.clip(gradient, x - upper, x - lower)
        # A plateau above the start has no gradient either.
        solved = np.abs(projected).max() < TOLERANCE and value <= problem.fg(problem.x0)[0]
        if solved or used >= BUDGET:
            raise Finished
        return value, gradient

    with contextlib.suppress(Finished), np.errstate(all="ignore"):
        solve(fun)
    return used if solved else None


def compare(client, title, method, peer, cases):
    print(f"\n{title}\n{'problem':32}{method:>20}{peer:>10}")
    pairs = []
    for problem, bounds in cases:
        box = bounds and scipy.optimize.Bounds(*bounds)

        def ours(fun, x0=problem.x0, box=box):
            gradus.minimize(fun, x0, method, bounds=box, client=client, ephemeral=True, disp=False)

        def theirs(fun, x0=problem.x0, box=box):
            options = SCIPY_OPTIONS[peer]
            scipy.optimize.minimize(fun, x0, jac=True, method=peer, bounds=box, options=options)

        pairs.append((count(problem, bounds, ours), count(problem, bounds, theirs)))
        print(f"{problem.name:32}{pairs[-1][0] or '-':>20}{pairs[-1][1] or '-':>10}")
    ratio = np.exp(np.mean([np.log(a / b) for a, b in pairs if a and b]))
    solved = [sum(pair[side] is not None for pair in pairs) for side in (0, 1)]
    print(
        f"=> {title}: {method} solves {solved[0]} of {len(pairs)}, {peer} {solved[1]}; ratio {ratio:.3f}"
    )


def bounded(standard):
    """Ten of the problems, each in a box that cuts off its free minimum."""
    by_name = {problem.name: problem for problem in standard}
    boxes = {
        "rosenbrock": (-2, [0.5, 2]),
        "beale": (0, [2, 2]),
        "wood": (-4, [0.8, 2, 2, 0.6]),
        "watson_6": (-1, 1),
        "ext_rosenbrock_10": (-2, [0.7, 2, 2, 2] * 2 + [2, 1]),
        "ext_powell_12": ([0.1, -2, -1, -1] * 3, 4),
        "penalty1_10": ([0.3] * 2 + [0] * 8, 11),
        "quadratic_1e4": (-1, np.where(np.arange(100) % 3 == 0, 0.5, 2)),
        "logistic_breast_cancer_std": (-0.5, 0.5),
        "logistic_digits_std": (0, np.inf),
    }
    return [
        (by_name[name], tuple(np.asarray(side, float) for side in box))
        for name, box in boxes.items()
    ]


def held_out():
    """Problems that played no part in choosing the defaults: other sizes, spectra and starts."""
    random = np.random.default_rng(7)
    found = [
        dataclasses.replace(
            p,
            name=f"{p.name}, moved",
            x0=p.x0 + random.normal(size=p.x0.size) * 0.3 * (1 + abs(p.x0)),
        )
        for p in problems.mgh_problems()
    ]
    for n, condition in ((30, 1e5), (300, 1e3)):
        for spacing in ("log", "linear"):
            problem = problems.quadratic(condition, n, spacing)
            found.append(dataclasses.replace(problem, name=f"{problem.name}, {n}, {spacing}"))

    def chained(x):
        return scipy.optimize.rosen(x), scipy.optimize.rosen_der(x)

    found += [
        problems.Problem(f"chained_rosenbrock_{n}", "", np.zeros(n), chained, 0) for n in (5, 50)
    ]
    return found


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    standard = problems.all_problems()
    with temporary_server() as server, gradus.Client(server.address) as client:
        for title, group in (("standard", standard), ("held out", held_out())):
            for method, peer in (("lbfgs", "L-BFGS-B"), ("cg_polak_ribiere", "CG")):
                compare(client, title, method, peer, [(problem, None) for problem in group])
        compare(client, "bounded", "lbfgs", "L-BFGS-B", bounded(standard))


if __name__ == "__main__":
    main()
