"""Jobs, as workers claim and report them."""

import concurrent.futures
import os
import random
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from cluster import Postgres
from harness import CLI, ROOT, Server, clean_environment, wait_until

import gradus

T = np.linspace(0, 4, 20)
OBSERVED = 3 * np.exp(-0.7 * T) + 0.5 + 0.01 * np.sin(9 * T)
START = [1.0, 1.0, 0.0]
MODEL = f"""
import math, os, sys, time
a, k, c = map(float, sys.stdin)
open("mine", "x").close()
time.sleep(float(os.environ.get("PAUSE", 0)))
print(*(a * math.exp(-k * t) + c - y for t, y in zip({T.tolist()}, {OBSERVED.tolist()})))
"""


def residuals(x):
    return x[0] * np.exp(-x[1] * T) + x[2] - OBSERVED


def fit(client, **settings):
    return client.create(START, "levenberg_marquardt", **settings)


def claim_all(session, **options):
    return list(iter(lambda: session.claim(wait=False, **options), None))


def finish(session, model=residuals):
    while job := session.claim():
        job.report(residuals=model(job.point))
    return session.solution().tobytes(), session.progress


def test_order_repeats_and_crashes_change_no_bit(own_server):
    client = gradus.Client(own_server.address)
    expected = finish(fit(client))
    session, shuffle = fit(client), random.Random(0)
    while jobs := claim_all(session):
        shuffle.shuffle(jobs)
        for job in jobs:
            job.report(residuals=residuals(job.point))
            if shuffle.random() < 0.3:
                own_server.crash_and_restart()
            job.report(residuals=np.ones(20))
    assert (session.solution().tobytes(), session.progress) == expected
    assert session.describe().jobs_reported == len(list(session.evaluations()))


def test_workers_on_two_replicas_share_the_jobs_and_do_each_once(client, tmp_path):
    expected = finish(fit(client))
    with (
        Postgres() as database,
        Server(tmp_path / "a", postgres=database.url) as a,
        Server(tmp_path / "b", postgres=database.url) as b,
    ):
        session, runs = fit(gradus.Client(a.address), session_id="shared"), []

        def model(x):
            runs.append(x)
            time.sleep(0.01)
            return residuals(x)

        def work(server):
            return finish(gradus.Client(server.address).open("shared"), model)

        assert set(concurrent.futures.ThreadPoolExecutor(6).map(work, 3 * [a, b])) == {expected}
        assert len(runs) == len(list(session.evaluations()))
        session.rewind(3)
        assert work(b) == expected


def test_lapsed_lease_is_handed_out_again_and_the_first_report_stands(client):
    session = fit(client)
    slow = session.claim(lease=0.3)
    others = claim_all(session)
    assert slow.number not in [job.number for job in others]
    second = session.claim()
    assert (second.number, slow.renew(), second.renew()) == (slow.number, False, True)
    slow.report(residuals=residuals(slow.point), note="slow")
    second.report(residuals=np.zeros(20), note="second")
    assert [e.note for e in session.evaluations()] == ["slow"]
    others[0].release()
    assert session.claim(wait=False).number == others[0].number


def test_job_from_before_the_objective_changed_does_not_count(client):
    session = fit(client)
    old = session.claim()
    session.update(objective_changed=True)
    old.report(residuals=np.zeros(20))
    assert finish(session)[0] == finish(fit(client))[0]


def test_lease_survives_a_restart(own_server):
    session = fit(gradus.Client(own_server.address))
    assert claim_all(session)
    own_server.crash_and_restart()
    assert session.claim(wait=False) is None


def test_bad_report_is_refused_with_its_reason_and_changes_nothing(client):
    session = fit(client)
    first, job, _ = claim_all(session)
    first.report(residuals=residuals(first.point))
    revision = session.describe().revision
    for wrong, reason in [
        ({"residuals": np.ones(19)}, "19 residuals, but the session has 20"),
        ({"value": 1.0}, "wants residuals"),
        ({"gradient": np.ones(3)}, "wants residuals"),
        ({}, "residuals are missing"),
        ({"residuals": np.ones(20), "note": "x" * 2000}, "note has 2000 bytes"),
    ]:
        with pytest.raises(gradus.InvalidArgument, match=reason):
            job.report(**wrong)
    for step, number in [(1, 77), (2, 0), (0, 0)]:
        first.step, first.number = step, number
        with pytest.raises(gradus.InvalidArgument, match=f"no job {number} of step {step}"):
            first.report(residuals=np.ones(20))
    assert session.describe().revision == revision
    session.rewind(0)
    with pytest.raises(gradus.FailedPrecondition, match="abandoned branch"):
        job.report(residuals=np.ones(20))
    assert list(session.evaluations()) == []


def test_jacobian_that_cannot_fit_is_refused_at_the_first_report(tmp_path):
    with Server(tmp_path, "--memory", "256MiB") as server:
        client = gradus.Client(server.address)
        session = client.create(np.ones(500), "levenberg_marquardt")
        job = session.claim()
        with pytest.raises(gradus.ResourceExhausted, match="Jacobian of 300000 residuals"):
            job.report(residuals=np.ones(300_000))
        job.report(residuals=np.ones(600))
        with pytest.raises(gradus.ResourceExhausted, match="dense Jacobian"):
            client.create(np.ones(100_000), "levenberg_marquardt")


def test_failed_difference_is_tried_on_the_other_side(client):
    session = client.create([2.0, 2.0], "lbfgs", differences=True)
    while job := session.claim():
        x, y = job.point
        job.fail() if max(x, y) > 2 else job.report((x - 1) ** 2 + 3 * (y + 1) ** 2 + 1)
    assert (session.progress.state, session.solution()) == (
        "converged",
        pytest.approx([1, -1], abs=1e-6),
    )
    assert any(e.failed for e in session.evaluations())


def test_trial_that_its_value_rejects_costs_one_job(client):
    session = client.create(np.full(5, 0.1), "lbfgs", differences=True, initial_step=100)
    while job := session.claim():
        job.report(1 + job.point @ job.point)
    kept = list(session.evaluations())
    far = [e for e in kept if e.value > 1.1]
    assert len(far) >= 2
    assert len({round(e.value, 3) for e in far}) == len(far)
    assert session.solution() == pytest.approx(0, abs=1e-6)


def test_session_with_gradients_can_be_worked_by_jobs(client):
    session = client.create([3.0], "lbfgs")
    while job := session.claim():
        assert job.want == "value_and_gradient"
        job.report((job.point[0] - 1) ** 2, gradient=2 * (job.point - 1))
    assert session.solution() == pytest.approx([1])


def start_worker(server, name, folder, *flags, **variables):
    command = [CLI, "--server", server.address, "work", name, "--folder", folder, *flags]
    return subprocess.Popen(
        [*command, "--", sys.executable, "-S", "-c", MODEL], env=clean_environment(**variables)
    )


def test_run_with_jobs_gives_each_command_a_folder_of_its_own(server, client, name, tmp_path):
    options = "--method", "levenberg_marquardt", "--start", "-", "--jobs", 3, "--folder", tmp_path
    result = server.json(
        "run", name, *options, "--", sys.executable, "-S", "-c", MODEL, stdin="1 1 0"
    )
    direct = gradus.least_squares(residuals, START, client=client)
    assert result["solution"] == pytest.approx(direct.x, rel=1e-6)
    assert result["standard_errors"] == pytest.approx(direct.standard_errors, rel=1e-4)
    assert list(tmp_path.iterdir()) == []
    assert "STANDARD ERROR" in server.cli("uncertainty", name).stdout


def test_worker_renews_its_lease_and_gives_the_job_back_on_sigterm(server, client, name, tmp_path):
    session = fit(client, session_id=name)
    worker = start_worker(server, name, tmp_path, "--lease", "1.5", PAUSE="60")
    wait_until(lambda: list(tmp_path.glob("*/mine")))
    assert [job.number for job in claim_all(session)] == [1, 2]
    time.sleep(3)
    assert session.claim(wait=False) is None
    worker.terminate()
    assert worker.wait(30) == -signal.SIGTERM
    assert session.claim(wait=False).number == 0
    assert list(session.evaluations()) == []


def test_worker_follows_a_rewind_and_ends_with_the_session(server, client, name, tmp_path):
    session = fit(client, session_id=name)
    worker = start_worker(server, name, tmp_path, "--jobs", "2", PAUSE="0.05")
    wait_until(lambda: session.describe().progress.steps >= 3)
    session.rewind(1)
    assert worker.wait(120) == 0
    session.refresh()
    assert session.progress.state == "converged"


@pytest.mark.parametrize("event", ["SIGTERM", "SIGKILL", "rewind", "delete"])
def test_children_of_a_command_end_with_its_job(server, client, name, tmp_path, event):
    session, ticks = fit(client, session_id=name), tmp_path / "ticks"
    script = f"mkdir {tmp_path}/once && (for i in $(seq 600); do echo >> {ticks}; sleep 0.1; done) ; true"
    command = [
        CLI,
        "--server",
        server.address,
        "work",
        name,
        "--lease",
        "0.6",
        "--",
        "sh",
        "-c",
        script,
    ]
    with subprocess.Popen(command, env=clean_environment()) as worker:
        wait_until(ticks.exists)
        {
            "SIGTERM": worker.terminate,
            "SIGKILL": worker.kill,
            "rewind": lambda: session.rewind(0),
            "delete": session.delete,
        }[event]()
        worker.wait(30)  # After a rewind, the next command prints nothing, and so ends the worker.
    time.sleep(0.3)
    before = ticks.read_text()
    time.sleep(0.5)
    assert ticks.read_text() == before


def test_command_that_is_signalled_before_its_worker_is_no_failed_job(server, client, name):
    session = fit(client, session_id=name)
    script = "(sleep 0.05; kill $PPID) & exit 1"
    server.cli("work", name, "--errors-fail", "--", "sh", "-c", script, expect=-signal.SIGTERM)
    assert (list(session.evaluations()), session.claim(wait=False).number) == ([], 0)


def test_command_may_print_nan_for_a_residual_with_no_weight(server, name, tmp_path):
    (tmp_path / "weights").write_text("1\n0\n1\n")
    options = "--method", "levenberg_marquardt", "--dimension", 1, "--weights", tmp_path / "weights"
    model = '{ printf "%.17g nan %.17g", $1 - 1, $1 - 3 }'
    assert server.json("run", name, *options, "--", "awk", model)["solution"] == pytest.approx([2])


def test_nan_alone_fails_a_job_of_a_fit(client):
    session = fit(client)
    for job, nan in zip(claim_all(session), [np.nan, [np.nan], np.array([np.nan])], strict=True):
        job.report(nan)
    assert [evaluation.failed for evaluation in session.evaluations()] == [True] * 3


def test_template_is_copied_but_never_into_itself(server, client, name, tmp_path):
    fit(client, session_id=name)
    (tmp_path / "template").mkdir()
    (tmp_path / "template/model.py").write_text(MODEL)
    command = "--template", tmp_path / "template", "--", sys.executable, "-S", "model.py"
    inside = server.cli("work", name, "--folder", tmp_path / "template/runs", *command, expect=10)
    assert "inside the template" in inside.stderr
    assert "converged" in server.cli("work", name, "--folder", tmp_path / "runs", *command).stderr


def test_command_that_fails_stops_its_worker_unless_that_is_a_failed_job(server, client, name):
    session = fit(client, session_id=name)
    assert (
        "exited with code 3"
        in server.cli("work", name, "--", "sh", "-c", "exit 3", expect=10).stderr
    )
    assert session.describe().jobs_reported == 0
    assert (
        "has failed" in server.cli("work", name, "--errors-fail", "--", "sh", "-c", "exit 3").stderr
    )


@pytest.mark.parametrize("example", ["workers.sbatch", "workers.yaml"])
def test_command_of_a_fleet_example_finishes_a_fit(server, client, name, tmp_path, example):
    session, file = fit(client, session_id=name), ROOT / "client/examples/fleet" / example
    model = [sys.executable, "-S", "-c", MODEL]
    command = ["bash", file, name, *model]
    if example == "workers.yaml":
        words = re.search(r"command: \[(.*)\]", file.read_text())[1].split(", ")
        own = {"outbreak": [name], "/scratch": [tmp_path], "/model/simulate": model}
        command = [part for word in words for part in own.get(word, [word])]
    variables = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1", "TMPDIR": str(tmp_path)}
    path = f"{CLI.parent}:{os.environ['PATH']}"
    environment = clean_environment(GRADUS_SERVER=server.address, PATH=path, **variables)
    subprocess.run(command, env=environment, check=True, timeout=300)
    session.refresh()
    assert session.progress.state == "converged"
