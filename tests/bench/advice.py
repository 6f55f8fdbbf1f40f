"""Takes 200 badly tuned steps on each standard problem, then follows the diagnosis.

Rates are shares of 1/L, where L is the greatest curvature at the start. Each cell is the steps left
to max|g| < 1e-6 without the advice over those with it, where both are known; "?" if no advice was
given; "ok" if the advised run went on downhill; and "WORSE" if it ended above where it began.
"""

import argparse

import numpy as np
import problems
import scipy.sparse.linalg
from harness import temporary_server

import gradus

TUNINGS = [
    ("momentum", 0.1, 0),
    ("momentum", 0.01, 0.5),
    ("momentum", 0.01, 0.9),
    ("momentum", 1, 0),
    ("nesterov", 0.05, 0.5),
    ("gradient_descent", 0.01, None),
]
TIMED = ("quadratic_1e2", "quadratic_1e4", "logistic_breast_cancer_std", "logistic_digits_std")


def stiffest_at_start(problem):
    def product(d):
        return (problem.fg(problem.x0 + 1e-6 * d)[1] - problem.fg(problem.x0 - 1e-6 * d)[1]) / 2e-6

    n = problem.x0.size
    hessian = scipy.sparse.linalg.LinearOperator((n, n), product, dtype=float)
    return abs(scipy.sparse.linalg.eigsh(hessian, 1, v0=np.cos(np.arange(n)), tol=1e-3)[0][0])


def advance(session, problem, steps):
    """The steps taken, which are fewer if it converges; infinity if it diverges."""
    first = session.step
    try:
        while session.running and session.step < first + steps:
            value, gradient = problem.fg(session.ask())
            session.tell(gradient, value)
    except (gradus.InvalidArgument, gradus.OutOfRange):
        return np.inf
    return session.step - first


def trial(client, problem, method, rate, momentum):
    settings = {"learning_rate": rate} | ({} if momentum is None else {"momentum": momentum})
    plain = client.create(problem.x0, method, gradient_tolerance=1e-6, ephemeral=True, **settings)
    if advance(plain, problem, 200) != 200 or plain.progress.value > problem.fg(problem.x0)[0]:
        return "-"
    advised = plain.fork()
    if not advised.diagnose(apply=True).HasField("suggestion"):
        return "?"
    timed = problem.name in TIMED and momentum is not None
    steps = advance(advised, problem, 100_000 if timed else 2000)
    if steps == np.inf or advised.progress.value > plain.progress.value:
        return "WORSE"
    if not timed or advised.running:
        return "ok"
    # Following the plain run to its end could take millions of steps.
    gain = advance(plain, problem, 12 * steps) / steps
    return f"{'>' if plain.running else ''}{gain:.0f}x"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'':28}", *(f"{f'{m[:8]} {r} {mu or 0}':>18}" for m, r, mu in TUNINGS))
    with (
        temporary_server() as server,
        gradus.Client(server.address) as client,
        np.errstate(all="ignore"),
    ):
        for problem in problems.all_problems():
            stiffest = stiffest_at_start(problem)
            cells = [trial(client, problem, m, share / stiffest, mu) for m, share, mu in TUNINGS]
            print(f"{problem.name:28}", *(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
