"""Inputs that could give a wrong answer with no error."""

import re
import subprocess

import numpy as np
import pytest
from calls import create, refused, step
from harness import CLI, ROOT, clean_environment, free_port
from scipy.optimize import rosen, rosen_der

import gradus
from gradus.v1 import step_pb2


def valley(x):
    return rosen(x), rosen_der(x)


def test_latest_request_to_resume_governs_the_stop_rules(own_server):
    client = gradus.Client(own_server.address)

    def resume(**rules):
        session = client.create([-1.2, 1], "lbfgs", session_id="a", resume=True, **rules)
        own_server.crash_and_restart()
        return session

    for limit in (10, 500, 10, None, 10):
        assert resume(max_steps=limit).describe().spec.stop.max_steps == (limit or 0)
    # A rerun of the same script leaves alone what was set by hand.
    resume(max_steps=10).update(max_steps=77)
    assert resume(max_steps=10).describe().spec.stop.max_steps == 77


def test_tolerance_that_was_loosened_and_tightened_again_reaches_the_minimum(client, name):
    gradus.minimize(valley, [-1.2, 1], session_id=name, client=client, tol=1e-8, maxiter=1)
    loose = gradus.minimize(valley, [-1.2, 1], session_id=name, client=client, tol=10)
    assert loose.x[0] < 0
    tight = gradus.minimize(valley, [-1.2, 1], session_id=name, client=client, tol=1e-8)
    assert tight.success
    np.testing.assert_allclose(tight.x, 1, atol=1e-6)


@pytest.mark.parametrize("method", ["sgd_hd", "sgdn_hd", "adam_hd"])
@pytest.mark.parametrize(("push", "bound"), [(-100, "upper"), (100, "lower")])
def test_parameter_that_pushes_on_its_bound_does_not_move_the_rate(client, method, push, bound):
    settings = {"learning_rate": 0.01, "hyper_learning_rate": 1e-3, "ephemeral": True}
    alone = client.create([3.0], method, **settings)
    both = client.create([3.0, 0], method, **{bound: [-push, 0]}, **settings)
    for _ in range(100):
        alone.tell(alone.ask())
        both.tell([both.ask()[0], push])
        assert both.progress.learning_rate == alone.progress.learning_rate
    assert list(both.solution()) == [alone.solution()[0], 0]


@pytest.mark.parametrize(
    "call",
    [
        lambda session: session.export(),
        lambda session: session.fork(),
        lambda session: list(session.history()),
        lambda session: session.describe(),
        lambda session: session.diagnose(),
        lambda session: session.bounds(),
        lambda session: session.solution(),
        lambda session: session.update(max_steps=3),
        lambda session: session.tell([1]),
        lambda session: session.delete(),
    ],
)
def test_handle_never_reaches_another_session_that_took_its_id(client, name, call):
    stale = client.create([1], "adam", session_id=name)
    client.delete(name)
    client.create([2], "adam", session_id=name).tell([1])
    with pytest.raises(gradus.FailedPrecondition) as caught:
        call(stale)
    assert caught.value.reason == "OTHER_SESSION"


# ---- Narrow types on the wire.


def descent(client, start, **settings):
    return client.create(
        np.float32(start), "gradient_descent", learning_rate=1, wire_dtype="f2", **settings
    )


def test_float16_gives_way_where_it_would_overflow(client):
    session = descent(client, [60_000])
    assert session.ask().dtype == np.float16
    session.tell([-1e5])
    assert (session.ask()[0], session.solution()[0]) == (160_000, 160_000)
    assert descent(client, [0.1]).solution()[0] == np.float32(0.1)


def test_float16_queries_stay_inside_the_box(client):
    # The nearest float16 is below each lower bound, and above each upper one.
    session = descent(client, [0.2, 0.2, -0.2], lower=[0.1, 0.1, -0.3], upper=[0.3, 0.3, -0.1])
    session.tell([1, -1, -1])
    assert session.ask().dtype == np.float16
    np.testing.assert_array_equal(
        session.ask(), np.nextafter(np.float16([0.1, 0.3, -0.1]), np.float16([1, 0, -1]))
    )
    assert descent(client, [0.1], lower=0.09999, upper=0.10001).ask()[0] == np.float32(0.1)


def test_tiny_gradient_is_not_taken_for_zero(client):
    session = descent(client, [0], gradient_tolerance=1e-12)
    assert session.tell([6e-9]).state == "running"
    assert session.solution()[0] == np.float32(-6e-9)


def test_line_search_gets_the_very_points_that_it_asks_for(client):
    narrow, wide = (client.create([-1.2, 1], "lbfgs", wire_dtype=wire) for wire in ("f2", None))
    for session in (narrow, wide):
        while session.running:
            session.tell(*valley(session.ask())[::-1])
    assert narrow.solution().tobytes() == wide.solution().tobytes()


def test_server_sends_no_point_in_a_type_that_cannot_hold_it(stub, name):
    create(stub, name, [60_000])
    reply = stub.Step(step(name, 1, [-1e6], point_type="DATA_TYPE_FLOAT16"))
    assert (reply.next.step, reply.next.HasField("point")) == (2, False)
    with refused("OUT_OF_RANGE", "float16 cannot hold 160000"):
        next(
            stub.ReadPoint(step_pb2.ReadPointRequest(session_id=name, raw_type="DATA_TYPE_FLOAT16"))
        )


# ---- The command line.


def run_batch_loop(address, name, simulate, folder):
    """Runs the loop of docs/cli.md as it stands there."""
    (loop,) = re.findall(
        r"^    while .*?^    done\n", (ROOT / "docs/cli.md").read_text(), re.M | re.S
    )
    script = (
        f'gradus() {{ "{CLI}" "$@"; }}\nsimulate() {{ {simulate}; }}\n{loop.replace("ID", name)}'
    )
    environment = clean_environment(GRADUS_SERVER=address)
    return subprocess.run(
        ["sh", "-c", script], cwd=folder, env=environment, capture_output=True
    ).returncode


@pytest.mark.parametrize(
    "simulate", ["echo 1 2; return 1", "printf '1 1.25'; return 137", "printf '1 1'; return 137"]
)
def test_batch_loop_tells_nothing_and_fails_if_the_simulator_does(
    server, client, name, tmp_path, simulate
):
    session = client.create([0], "lbfgs", session_id=name)
    assert run_batch_loop(server.address, name, simulate, tmp_path) != 0
    assert session.describe().progress.steps == 0


def test_batch_loop_succeeds_only_when_the_session_has_stopped(server, client, name, tmp_path):
    session = client.create([0], "lbfgs", session_id=name)
    parabola = "awk '{ print ($1 - 3) ^ 2, 2 * ($1 - 3) }'"
    assert run_batch_loop(f"127.0.0.1:{free_port()}", name, parabola, tmp_path) == 5
    assert run_batch_loop(server.address, name, parabola, tmp_path) == 0
    assert session.solution()[0] == pytest.approx(3)


def test_tell_refuses_a_fraction_that_may_have_been_cut(server, client, name):
    client.create([0], "lbfgs", session_id=name)
    assert "line break" in server.cli("tell", name, "--step", 1, stdin="1 1.25", expect=2).stderr
    server.cli("tell", name, "--step", 1, stdin="1 1.25e-07\n")


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<f2", "<i8", ">i2", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_start_is_read_from_a_npy_file(server, name, tmp_path, dtype, order):
    np.save(tmp_path / "start.npy", np.arange(24).reshape(2, 3, 4).astype(dtype, order=order))
    server.cli("create", name, "--method", "adam", "--start", tmp_path / "start.npy")
    assert server.json("solution", name)["solution"] == list(range(24))


def test_npy_file_that_is_cut_or_not_real_is_refused(server, tmp_path):
    path = tmp_path / "start.npy"
    command = "create", "--method", "adam", "--start", path
    np.save(path, np.ones(3, complex))
    assert "real numbers" in server.cli(*command, expect=2).stderr
    np.save(path, np.ones(3))
    path.write_bytes(path.read_bytes()[:-8])
    assert f"{path}: its header promises 3" in server.cli(*command, expect=2).stderr
