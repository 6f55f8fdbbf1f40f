import json

import numpy as np
import problems
import pytest
from harness import ROOT

import gradus
from gradus.v1.analysis_pb2 import Damping, Regime

CASES = json.loads((ROOT / "tests/data/vectors.json").read_text())["momentum_analysis"]


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['alpha_times_lambda']}-{c['momentum']}")
def test_mode_matches_50_digit_arithmetic(client, case):
    # A tenth and its inverse do not multiply exactly, so boundaries are met only to rounding.
    curvature = case["alpha_times_lambda"] / 0.1
    (mode,) = client.analyze_momentum(
        [curvature], learning_rate=0.1, momentum=case["momentum"], trajectory_steps=case["power"]
    ).modes
    assert Regime.Name(mode.regime) == f"REGIME_{case['regime'].upper()}"
    assert mode.rate == pytest.approx(case["rate"], abs=1e-12)
    assert np.array(sorted([r.real, r.imaginary] for r in mode.roots)) == pytest.approx(
        np.array(sorted(case["eigenvalues"])), abs=1e-12
    )
    assert [mode.velocity[-1], mode.position[-1]] == pytest.approx(
        [row[1] for row in case["R_power"]], rel=1e-10, abs=1e-12
    )


def test_damping_turns_at_the_critical_momentum(client):
    for nesterov, critical in ((False, 0.64), (True, 2 / 3)):
        for shift, name in ((-1e-3, "OVER"), (0, "CRITICAL"), (1e-3, "UNDER")):
            (mode,) = client.analyze_momentum(
                [4], learning_rate=0.01, momentum=critical + shift, nesterov=nesterov
            ).modes
            assert (Damping.Name(mode.damping), mode.critical_momentum) == (
                f"DAMPING_{name}",
                pytest.approx(critical),
            )


@pytest.mark.parametrize("seed", range(12))
def test_predictions_equal_real_sessions_on_random_quadratics(client, seed):
    random = np.random.default_rng(seed)
    basis = np.linalg.qr(random.normal(size=(4, 4)))[0]
    curvatures = np.sort(10 ** random.uniform(-0.5, 1, 4))
    matrix = basis * curvatures @ basis.T
    nesterov = seed % 2 == 1
    settings = {
        "learning_rate": random.uniform(0.3, 1.3) / curvatures[-1],
        "momentum": random.uniform(0, 0.9),
    }
    report = client.analyze_momentum(
        matrix, nesterov=nesterov, trajectory_steps=400, tolerance=1e-2, **settings
    )

    session = client.create(
        basis.sum(axis=1), "nesterov" if nesterov else "momentum", ephemeral=True, **settings
    )
    positions = [np.ones(4)]
    while session.step <= min(400, report.steps_needed + 40):
        session.tell(matrix @ session.ask())
        positions.append(basis.T @ session.solution())
    predicted = np.array([mode.position for mode in report.modes]).T
    assert predicted[: len(positions)] == pytest.approx(np.array(positions), abs=1e-10)
    assert report.steps_needed == 1 + np.flatnonzero(np.abs(positions).max(axis=1) > 1e-2)[-1]


def test_best_pair_and_limits_follow_the_closed_forms(client):
    heavy = client.analyze_momentum([1, 50, 1e4], trajectory_steps=1200)
    assert (heavy.best.learning_rate, heavy.best.momentum, heavy.rate) == pytest.approx(
        (4 / 101**2, (99 / 101) ** 2, 99 / 101)
    )
    growth = np.abs(heavy.modes[2].position)
    assert (growth.argmax(), round(growth.max())) == (49, 37)
    assert (
        heavy.steps_needed
        == 1 + np.flatnonzero(growth > 1e-6)[-1]
        > np.log(1e-6) / np.log(heavy.rate)
    )

    nesterov = client.analyze_momentum([1, 5], nesterov=True)
    assert (
        nesterov.best.learning_rate,
        nesterov.best.momentum,
        nesterov.max_stable_learning_rate,
    ) == pytest.approx((0.25, 1 / 3, 0.32))
    assert [mode.rate for mode in nesterov.modes] == pytest.approx([0.5, 0.5])
    assert client.analyze_momentum(
        [1, 5], nesterov=True, momentum=1 / 3
    ).analysed.learning_rate == pytest.approx(0.25)
    assert client.analyze_momentum([1, 9], momentum=0).rate == pytest.approx(0.8)
    assert client.analyze_momentum([1, 9], learning_rate=0.01).analysed.momentum == pytest.approx(
        0.81
    )
    assert not client.analyze_momentum([1, 9], learning_rate=1, momentum=0.5).HasField(
        "steps_needed"
    )


@pytest.mark.parametrize(
    ("quadratic", "settings", "error", "words"),
    [
        ([[2, 1], [0, 2]], {}, gradus.InvalidArgument, "not symmetric"),
        ([[1, 2], [2, 1]], {}, gradus.InvalidArgument, "not positive definite"),
        ([[1, 1], [1, 1]], {}, gradus.InvalidArgument, "not positive definite"),
        ([1, -1], {}, gradus.InvalidArgument, "not positive definite"),
        ([np.nan], {}, gradus.InvalidArgument, "nan"),
        ([], {}, gradus.InvalidArgument, "give curvatures"),
        ([1], {"momentum": 1}, gradus.InvalidArgument, "momentum"),
        (np.eye(1001), {}, gradus.ResourceExhausted, "1000 rows"),
        ([1, 2], {"trajectory_steps": 2**32 - 1}, gradus.ResourceExhausted, "trajectory_steps"),
    ],
)
def test_bad_question_is_refused_with_the_reason(client, quadratic, settings, error, words):
    with pytest.raises(error, match=words):
        client.analyze_momentum(quadratic, **settings)


QUADRATIC = problems.quadratic(1e2)


def run(session, steps, noise=0.0):
    random = np.random.default_rng(0)
    while session.running and steps > 0:
        gradient = QUADRATIC.fg(session.ask())[1]
        session.tell(gradient * (1 + noise * random.normal(size=gradient.size)))
        steps -= 1
    return session


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("gradient_descent", {"learning_rate": 1e-3}, "Overdamped"),
        ("momentum", {"learning_rate": 0.02, "momentum": 0.99}, "Rippling"),
        ("momentum", {"learning_rate": 0.0302, "momentum": 0.5}, "About to diverge"),
        ("nesterov", {"learning_rate": 0.0151, "momentum": 0.5}, "About to diverge"),
        ("nesterov", {"learning_rate": 1e-3, "momentum": 0.2}, "Overdamped"),
    ],
)
def test_diagnosis_names_the_trouble_and_its_advice_converges(client, method, settings, words):
    session = run(
        client.create(QUADRATIC.x0, method, gradient_tolerance=1e-6, ephemeral=True, **settings),
        200,
    )
    found = session.diagnose(apply=True)
    assert found.summary.startswith(words)
    assert 0.99 <= found.flattest.curvature < found.stiffest.curvature <= 101
    assert run(session, 1200 if method == "gradient_descent" else 500).progress.state == "converged"


@pytest.mark.parametrize(
    ("method", "steps", "noise", "words"),
    [
        ("momentum", 40, 0, "too few steps"),
        ("momentum", 200, 0.3, "noisy"),
        ("adam", 50, 0, "not adam"),
    ],
)
def test_diagnosis_says_when_it_cannot_tell(client, method, steps, noise, words):
    found = run(client.create(QUADRATIC.x0, method, ephemeral=True), steps, noise).diagnose()
    assert words in found.summary
    assert [field.name for field, _ in found.ListFields()] == ["summary"]


def test_diagnosis_survives_restarts_in_mid_window(own_server, client):
    with gradus.Client(own_server.address) as mine:
        session = run(mine.create(QUADRATIC.x0, "momentum"), 20)
        own_server.stop()
        own_server.start()
        run(session, 16)
        own_server.crash_and_restart()
        found = run(session, 5).diagnose()
    assert found.HasField("suggestion")
    assert found == run(client.create(QUADRATIC.x0, "momentum"), 41).diagnose()


def test_best_pair_converges_however_ill_conditioned(client):
    assert 1e5 < client.analyze_momentum([1, 1e9]).steps_needed < 1e6
