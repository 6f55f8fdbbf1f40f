"""Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.

The arguments are the number of parameters, which is even, and an id by which a rerun carries on.
It prints the first and the last entry of the solution, and fails unless that has converged.
"""

import sys

import numpy as np
from numpy.typing import NDArray

import gradus


def rosenbrock(x: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
    across, along = x[1::2] - x[::2] * x[::2], 1 - x[::2]
    gradient = np.stack([-400 * x[::2] * across - 2 * along, 200 * across], axis=1).ravel()
    # The terms are added in order, as in the other examples, so that all end on the same bits.
    return np.cumsum(100 * across * across + along * along)[-1], gradient


def minimize(size: int, session_id: str | None) -> None:
    start = np.ones(size)
    start[::2] = -1.2 + np.arange(0, size, 2) / size
    # The library moves large vectors in chunks. When the connection breaks, it sends the same step
    # again, for up to this many seconds; the server applies each step once.
    with gradus.Client(retry_timeout=60) as client:
        session = client.create(start, "lbfgs", session_id=session_id, resume=bool(session_id))
        while session.running:
            value, gradient = rosenbrock(np.asarray(session.ask(), np.float64))
            session.tell(gradient, value)
        print(*session.solution()[[0, -1]])
        if not session_id:
            session.delete()
    if session.progress.state != "converged":
        sys.exit(session.progress.stop_reason)


if __name__ == "__main__":
    try:
        minimize(int(sys.argv[1]) if sys.argv[1:] else 2, sys.argv[2] if sys.argv[2:] else None)
    except gradus.GradusError as error:
        sys.exit(str(error))
