"""Objectives in plain arithmetic, which gives the same bits on every machine."""

import numpy as np


def rosenbrock(x):
    across, along = x[1] - x[0] * x[0], 1 - x[0]
    return 100 * across * across + along * along, np.array(
        [-400 * x[0] * across - 2 * along, 200 * across]
    )


def answer_bowl(session):
    """Answers a query about Σ cᵢ(xᵢ − 1)²/2, with cᵢ from 1 to 10."""
    x = session.ask().astype(float)
    curvature = 1 + 9 * np.arange(x.size) / x.size
    if session.want == "product":
        return session.tell(curvature * x)
    return session.tell(curvature * (x - 1), np.cumsum(curvature * (x - 1) * (x - 1) / 2)[-1])
