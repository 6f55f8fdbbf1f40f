"""Scenarios whose settings are drawn from a seed, within the combinations that 0.1 accepts."""

import random

import numpy as np
from api_0_1 import TENANTS
from scenarios import (
    FAIL,
    HYPERGRADIENT_RULES,
    LINE_SEARCHES,
    METHODS,
    SEARCH_TOLERANCE,
    SEARCHES,
    STALL,
    Scenario,
    update,
)

_FORMS = {
    "momentum": {"torch_form": True},
    "nesterov": {"torch_form": True},
    "rmsprop": {"centered": True, "momentum": 0.25},
    "adadelta": {"epsilon_outside": True, "epsilon": 1e-3},
}
_QUORUM = {"count": 3, "rounds": {"quorum": 1, "timeout": {"nanos": 2_000_000}}}


def _ceiling(draw, size):
    """An upper bound that holds the start, and cuts some coordinates off from the minimum."""
    return np.array([draw.uniform(0, 2) for _ in range(size)])


def _rule(draw, method, size):
    def sometimes():
        return draw.random() < 0.3

    hyperparameters = {"learning_rate": draw.uniform(0.001, 0.02)}
    spec, fields = {}, {"tells_values": sometimes()}
    if draw.random() < 0.5:
        hyperparameters |= _FORMS.get(method, {})
    if sometimes():
        hyperparameters["weight_decay"] = draw.uniform(0, 0.2)
    if sometimes():
        spec["clipping"] = {draw.choice(["max_norm", "max_value"]): draw.uniform(0.5, 10)}
    if sometimes():
        spec["groups"] = [
            {"size": 4, "learning_rate_scale": draw.random(), "frozen": sometimes()},
            {"size": size - 4, "name": "rest", "weight_decay": draw.uniform(0, 0.1)},
        ]
    if sometimes():
        spec["workers"] = draw.choice([{"count": 2}, _QUORUM, {"count": 2, "asynchronous": {}}])
    if sometimes():
        spec["stop"] = {"max_steps": draw.randint(1, 12)}
    # A hypergradient rule takes no schedule, rows or rates, and 0.1 steers it wrongly on a bound.
    if method not in HYPERGRADIENT_RULES:
        if sometimes():
            ramp = {"steps": draw.randint(1, 20), "final_factor": draw.random()}
            stairs = {"every": draw.randint(1, 5), "factor": draw.uniform(0.1, 1)}
            decay = draw.choice([{"cosine": ramp}, {"linear": ramp}, {"staircase": stairs}])
            spec["schedule"] = {"warmup_steps": draw.randint(0, 4)} | decay
        if sometimes():
            spec["row_size"] = draw.choice([1, 2, 4])
        if sometimes():
            fields["upper"] = _ceiling(draw, size)
        fields["tells_rates"] = sometimes() and "workers" not in spec

    def actions():
        change = update(method={method: {"learning_rate": draw.uniform(0.001, 0.02)}})
        return [draw.randint(0, 4), *([change] if sometimes() else []), draw.randint(0, 2)]

    script = (actions(), actions(), actions())
    return fields | {"hyperparameters": hyperparameters, "spec": spec, "script": script}


def _search(draw, method, size):
    hyperparameters, spec, fields = {}, {}, {}
    script = ([draw.randint(1, 5)], [draw.randint(0, 5)], [draw.randint(0, 3)])
    if draw.random() < 0.3:
        spec["workers"] = {"count": 2}
    if method == "lbfgs":
        hyperparameters["memory"] = draw.randint(1, 8)
        if draw.random() < 0.5:
            fields["upper"] = _ceiling(draw, size)
    if method in LINE_SEARCHES:
        if draw.random() < 0.3:
            hyperparameters["max_move"] = draw.uniform(0.5, 2)
        draw.choice(script).append(draw.choice([FAIL, FAIL, STALL, 1]))
    return fields | {"hyperparameters": hyperparameters, "spec": spec, "script": script}


def random_scenarios(seed):
    """Two for each method."""
    draw = random.Random(seed)
    for number, method in enumerate(METHODS * 2):
        size = 4 * draw.randint(2, 40)
        fields = (_search if method in SEARCHES else _rule)(draw, method, size)
        if draw.random() < 0.2:
            fields["spec"]["ttl"] = {"seconds": draw.randint(86_400, 10**7)}
        yield Scenario(
            f"random-{number}-{method}",
            method,
            draw.choice(["f4", "f8"]),
            size,
            draw.choice(TENANTS),
            made_by=draw.choice(["CreateSession"] * 6 + ["ForkSession", "ImportSession"]),
            wire=draw.choice(
                [None, None, "values", "f4", "f8"] if method not in SEARCHES else [None]
            ),
            state=None,
            **fields,
        )


# Format 1 cuts the snapshots of the first three, and some of their log entries, into 1 MiB pieces.
LARGE_SCENARIOS = [
    Scenario(
        "large-rule",
        "adam",
        size=280_000,
        # Each coordinate meets its bound after 1 to 9 steps.
        upper=np.arange(280_000) / 280_000 * 2 - 1.999 + np.arange(280_000) % 9 / 1000,
        script=([1], [1], [1]),
        later_steps=3,
    ),
    Scenario(
        "large-search",
        "lbfgs",
        size=70_000,
        hyperparameters={"memory": 2},
        spec={"stop": {"gradient_tolerance": SEARCH_TOLERANCE}},
        script=([3], [2], [1]),
    ),
    Scenario(
        "large-table",
        "adagrad",
        "f4",
        size=320_000,
        tenant="north",
        spec={"row_size": 64},
        script=([1], [2], [1]),
        later_steps=3,
    ),
    # Past 1,024 entries, a history is thinned.
    Scenario("long-history", "nesterov", script=([1000], [90], [1])),
]
