"""Counts evaluations through the server with default settings, beside SciPy's and ASE's.

A problem is solved at the first evaluation, accepted or not, with f - f* <= 1e-6 (f0 - f*), within
2,000. A ratio is Gradus's count over the peer's, as a geometric mean over the problems that both solve.
"""

import argparse
import contextlib
import functools
import pathlib
import sys

import ase.optimize
import cutest
import geometries
import nist
import numpy as np
import scipy.optimize
from harness import temporary_server

import gradus
import gradus.ase

BUDGET = 2000
NO_TOLERANCE = {"L-BFGS-B": {"ftol": 0, "gtol": 0}, "CG": {"gtol": 0}}


class Spent(Exception):
    pass


def values_of_run(problem, solve):
    """The value of each evaluation that `solve(fun, x0, bounds=...)` makes."""
    values = []

    def fun(x):
        if len(values) == BUDGET:
            raise Spent
        value, gradient = problem.fg(x)
        values.append(value if np.isfinite(value) else np.inf)
        return value, gradient

    with contextlib.suppress(Spent):
        solve(fun, problem.x0, bounds=problem.bounds and scipy.optimize.Bounds(*problem.bounds))
    return np.array(values)


def solved_at(values, lowest):
    hits = np.flatnonzero(values - lowest <= 1e-6 * (values[0] - lowest))
    return int(hits[0]) + 1 if hits.size else None


class Report:
    def __init__(self, verbose):
        self.verbose, self.missed = verbose, []

    def detail(self, *cells):
        if self.verbose:
            print(*(f"{cell!s:24}" for cell in cells), flush=True)

    def target(self, text, is_met):
        print(text if is_met else f"{text}  MISSED", flush=True)
        if not is_met:
            self.missed.append(text)

    def counts(self, title, peer, pairs, solves=0, ratio=np.inf):
        """`pairs` has Gradus's count and the peer's for each problem, or None for a failure."""
        ours, theirs = (sum(pair[side] is not None for pair in pairs) for side in (0, 1))
        mean = np.exp(np.mean([np.log(a / b) for a, b in pairs if a and b]))
        self.target(
            f"{title}: solves {ours} of {len(pairs)}, {peer} {theirs}; ratio {mean:.3f}",
            ours >= (theirs if solves is None else solves) and mean <= ratio,
        )


def race(client, report, problems, method="lbfgs", peer="L-BFGS-B", **settings):
    """For each problem, the counts to solve it, and those of whole runs that solve it."""
    ours = functools.partial(
        gradus.minimize, method=method, client=client, ephemeral=True, disp=False, **settings
    )
    theirs = functools.partial(scipy.optimize.minimize, jac=True, method=peer)
    tireless = functools.partial(theirs, options=NO_TOLERANCE[peer] | {"maxiter": BUDGET})
    to_solve, whole = [], []
    for problem in problems:
        runs = [values_of_run(problem, solve) for solve in (ours, tireless, theirs)]
        lowest = min(map(min, runs)) if problem.lowest is None else problem.lowest
        counts = [solved_at(values, lowest) for values in runs]
        to_solve.append(counts[:2])
        whole.append([counts[side] and len(runs[side]) for side in (0, 2)])
        report.detail(problem.name, to_solve[-1], whole[-1])
    return to_solve, whole


def held_out(problems, counts):
    return [pair for problem, pair in zip(problems, counts, strict=True) if problem.is_held_out]


def standard(client, report, _):
    problems = cutest.unbounded("standard")
    to_solve, whole = race(client, report, problems)
    report.counts("Standard", "L-BFGS-B", to_solve, solves=98, ratio=0.6)
    report.counts("Standard, held out", "L-BFGS-B", held_out(problems, to_solve))
    report.counts("Standard, whole runs", "L-BFGS-B", whole, solves=98, ratio=0.85)


def large(client, report, _):
    to_solve, _ = race(client, report, cutest.unbounded("large"))
    report.counts("Large", "L-BFGS-B", to_solve, solves=None, ratio=0.75)


def bounded(client, report, _):
    problems = cutest.bounded()
    to_solve, _ = race(client, report, problems)
    report.counts("Bounded", "L-BFGS-B", to_solve, solves=None, ratio=0.8)
    report.counts("Bounded, held out", "L-BFGS-B", held_out(problems, to_solve))


def float32(client, report, _):
    to_solve, _ = race(client, report, cutest.unbounded("standard"), dtype="float32")
    report.counts("Standard, with a float32 state", "L-BFGS-B in float64", to_solve)


def cg(client, report, _):
    to_solve, _ = race(client, report, cutest.unbounded("standard"), "cg_polak_ribiere", "CG")
    report.counts("Standard, by cg_polak_ribiere", "CG", to_solve)


def judge_fit(fit, result):
    """Whether the fit has the certified answer, and whether it is at any true local minimum."""
    # The sum identifies the answer where the model's terms can change places.
    is_solved = np.allclose(result.x, fit.certified, rtol=1e-4, atol=0) or (
        result.fun <= fit.certified_sum * (1 + 1e-8) + 1e-20
    )
    polished = scipy.optimize.least_squares(
        fit.residuals, result.x, fit.jacobian, x_scale="jac", ftol=1e-15, xtol=1e-15, gtol=None
    )
    jacobian = fit.jacobian(result.x) * result.x
    is_isolated = np.isfinite(jacobian).all() and np.linalg.cond(jacobian) < 1e10
    stays = np.allclose(polished.x, result.x, rtol=1e-3, atol=0)
    return is_solved, is_solved or (stays and is_isolated)


def fits(client, report, arguments):
    if arguments.nist is None:
        return print("NIST: skipped. Give --nist FOLDER, with the 27 files of its StRD.")
    problems = nist.load(arguments.nist)
    solved = false_successes = false_failures = 0
    for fit in problems:
        result = gradus.minimize(fit.fg, fit.x0, client=client, ephemeral=True, disp=False)
        is_solved, is_minimum = judge_fit(fit, result)
        solved += is_solved
        false_successes += result.success and not is_minimum
        false_failures += is_solved and not result.success
        report.detail(fit.name, result.nfev, f"{is_solved=}", f"{is_minimum=}", result.message)
    return report.target(
        f"NIST: solves {solved} of {len(problems)}, with {false_successes} false successes and "
        f"{false_failures} false failures",
        solved >= 48 and false_successes <= 1 and false_failures <= 1,
    )


def counted(function):
    def wrapper(x):
        wrapper.calls += 1
        return function(x)

    wrapper.calls = 0
    return wrapper


def fit_as_black_box(client, report, fit, x0):
    """Gives the runs of Gradus and of tuned SciPy where each solves it, and Gradus's result."""
    ours, theirs = counted(fit.residuals), counted(fit.residuals)
    result = gradus.least_squares(ours, x0, client=client, ephemeral=True, disp=False)
    tuned = {"x_scale": "jac", "ftol": 1e-12, "xtol": 1e-12, "gtol": 1e-12, "max_nfev": 10_000}
    peer = scipy.optimize.least_squares(theirs, x0, **tuned)
    pair = [
        model.calls if found.success and np.allclose(found.x, fit.certified, 1e-4, 0) else None
        for model, found in ((ours, result), (theirs, peer))
    ]
    report.detail(
        fit.name, pair, f"{np.abs(result.x / fit.certified - 1).max():.1e}", result.message
    )
    return pair, result


def black_boxes(client, report, arguments):
    if arguments.nist is None:
        return print("NIST as black boxes: skipped. Give --nist FOLDER.")
    problems = nist.load(arguments.nist)
    pairs, results = zip(
        *(fit_as_black_box(client, report, fit, fit.x0) for fit in problems), strict=True
    )
    report.counts("NIST as black boxes", "tuned SciPy", pairs, solves=len(problems), ratio=0.8)
    # The residuals of Lanczos1 are themselves rounding errors.
    error = max(
        np.abs(result.standard_errors / fit.certified_errors - 1).max()
        for fit, result in zip(problems, results, strict=True)
        if not fit.name.startswith("Lanczos1")
    )
    report.target(f"NIST's standard errors: within {error:.3%}", error <= 0.01)
    random = np.random.default_rng(2)
    shaken = [
        fit_as_black_box(client, report, fit, fit.x0 * np.exp(random.normal(0, 0.1, fit.x0.size)))[
            0
        ]
        for fit in 3 * problems
    ]
    return report.counts("NIST from starts shaken by a tenth", "tuned SciPy", shaken)


def values_only(client, report, _):
    def run(problem, solve):
        values = []

        def fun(x):
            if len(values) == BUDGET * (x.size + 1):
                raise Spent
            value = problem.fg(x)[0]
            values.append(value if np.isfinite(value) else np.inf)
            return value

        with contextlib.suppress(Spent):
            solve(fun, problem.x0)
        return np.array(values)

    ours = functools.partial(gradus.minimize, client=client, ephemeral=True, disp=False)
    theirs = functools.partial(scipy.optimize.minimize, method="L-BFGS-B")
    limits = {"maxiter": BUDGET, "maxfun": np.inf}
    tireless = functools.partial(theirs, options=NO_TOLERANCE["L-BFGS-B"] | limits)
    to_solve, whole = [], []
    for problem in cutest.unbounded("standard"):
        if problem.x0.size <= 30:
            runs = [run(problem, solve) for solve in (ours, tireless, theirs)]
            lowest = min(map(min, runs)) if problem.lowest is None else problem.lowest
            counts = [solved_at(values, lowest) for values in runs]
            to_solve.append(counts[:2])
            whole.append([counts[side] and len(runs[side]) for side in (0, 2)])
            report.detail(problem.name, to_solve[-1], whole[-1])
    report.counts("Values only", "L-BFGS-B", to_solve, solves=None, ratio=0.7)
    report.counts("Values only, whole runs", "L-BFGS-B", whole)


def atoms(client, report, _):
    def force_calls(optimizer, name, noise):
        relaxed = geometries.geometry(name, noise)
        with contextlib.suppress(RuntimeError):  # BFGSLineSearch raises it when its search fails.
            if optimizer(relaxed, logfile=None).run(fmax=0.01, steps=1000):
                return relaxed.calc.calls
        return None

    optimizers = {
        "Gradus": functools.partial(gradus.ase.Optimizer, client=client),
        "LBFGS": ase.optimize.LBFGS,
        "BFGSLineSearch": ase.optimize.BFGSLineSearch,
    }
    for title, noise, ratios in (
        ("EMT", 0, {"LBFGS": 0.5, "BFGSLineSearch": 0.85}),
        ("EMT with 1 meV of noise", 1e-3, {"LBFGS": 0.5}),
    ):
        calls = {
            label: [force_calls(optimizers[label], name, noise) for name in geometries.NAMES]
            for label in ("Gradus", *ratios)
        }
        for row in zip(geometries.NAMES, *calls.values(), strict=True):
            report.detail(*row)
        for peer, ratio in ratios.items():
            pairs = list(zip(calls["Gradus"], calls[peer], strict=True))
            report.counts(title, peer, pairs, solves=len(pairs), ratio=ratio)


PARTS = {
    part.__name__: part
    for part in (standard, large, bounded, float32, cg, fits, atoms, black_boxes, values_only)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--nist", type=pathlib.Path, help="the folder of NIST's .dat files")
    parser.add_argument("--verbose", action="store_true", help="print a line for each problem")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    report = Report(arguments.verbose)
    with (
        temporary_server() as server,
        gradus.Client(server.address) as client,
        np.errstate(all="ignore"),
    ):
        for name in arguments.parts or PARTS:
            PARTS[name](client, report, arguments)
    return bool(report.missed)


if __name__ == "__main__":
    sys.exit(main())
