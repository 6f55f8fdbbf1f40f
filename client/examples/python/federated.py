"""One of four sites that fit one model to the digits, each seeing only its own quarter.

Start all four, in any order: `for rank in 0 1 2 3; do python federated.py $rank & done`. Any of
them, or the server, can be killed and started again. Needs scikit-learn for the data.
"""

import sys

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import gradus

SITES = 4
PENALTY = 1e-3

rank = int(sys.argv[1])
pixels, digits = load_digits(return_X_y=True)
deviation = pixels.std(axis=0)  # The sites would agree on this scaling beforehand.
scaled = (pixels - pixels.mean(axis=0)) / np.where(deviation > 0, deviation, 1)
inputs = np.column_stack([scaled, np.ones(len(scaled))])[rank::SITES]
targets = np.eye(10)[digits[rank::SITES]]


def objective(weights: NDArray[np.floating]) -> tuple[float, NDArray[np.floating]]:
    """Mean cross-entropy on this site's rows, and the penalty."""
    scores = inputs @ weights
    log_probabilities = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    value = -(targets * log_probabilities).sum() / len(inputs) + PENALTY / 2 * (weights**2).sum()
    gradient = inputs.T @ (np.exp(log_probabilities) - targets) / len(inputs) + PENALTY * weights
    return value, gradient


with gradus.Client() as client:
    # Whoever comes first creates the session, and the others join it.
    session = client.create(
        np.zeros((65, 10)),
        "lbfgs",
        session_id="digits",
        resume=True,
        workers=SITES,
        worker=rank,
        gradient_tolerance=1e-7,
    )
    while session.running:
        value, gradient = objective(session.ask())
        session.tell(gradient, value, weight=len(inputs))  # Waits for the other sites.
    print(session.progress.value)
