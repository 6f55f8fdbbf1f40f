"""The record of evaluations, and going back in it."""

import csv
import datetime
import io

import numpy as np
import pytest
import scipy.optimize
from harness import Server, wait_until
from objectives import rosenbrock

import gradus

START = [-1.2, 1]


def drive(session, steps, fun=rosenbrock):
    """Gives the point of each step."""
    points = []
    while session.running and len(points) < steps:
        points.append(session.ask().copy())
        value, gradient = fun(points[-1])
        session.tell(gradient, value, note=f"run {session.step}")
    return points


def valley(x):
    return scipy.optimize.rosen(x), scipy.optimize.rosen_der(x)


def listed(session, **options):
    return [
        (e.step, e.point.tobytes(), e.value, e.accepted, e.note)
        for e in session.evaluations(**options)
    ]


@pytest.mark.parametrize("ephemeral", [False, True])
@pytest.mark.parametrize("method", ["lbfgs", "cg_polak_ribiere"])
def test_every_evaluation_is_kept_with_its_verdict(client, method, ephemeral):
    began = datetime.datetime.now(datetime.UTC)
    session = client.create(START, method, ephemeral=ephemeral)
    points, solutions = [], set()
    while session.running:
        points += drive(session, 1)
        solutions.add(session.solution().tobytes())
    kept = list(session.evaluations())
    assert [e.step for e in kept] == list(range(1, len(points) + 1))
    for e, point in zip(kept, points, strict=True):
        value, gradient = rosenbrock(point)
        assert (list(e.point), e.value, list(e.gradient)) == (list(point), value, list(gradient))
        assert (e.note, e.accepted) == (f"run {e.step}", point.tobytes() in solutions)
        assert began <= e.time <= datetime.datetime.now(datetime.UTC)
    assert not all(e.accepted for e in kept)
    assert listed(session, after_step=17) == listed(session)[17:]


@pytest.mark.parametrize("ephemeral", [False, True])
def test_fork_at_any_step_goes_the_same_way_to_the_bit(client, ephemeral):
    session = client.create(START, "lbfgs", ephemeral=ephemeral)
    points = drive(session, 1000)
    for step in range(0, len(points), 3):
        copy = session.fork(at_step=step)
        assert len(listed(copy)) == step
        assert np.array_equal(drive(copy, 1000), points[step:])
        assert (copy.progress, listed(copy)) == (session.progress, listed(session))


def test_rewind_takes_back_a_wrong_answer_and_refuses_the_old_branch(own_server):
    client = gradus.Client(own_server.address)
    clean = client.create(START, "lbfgs")
    expected = drive(clean, 1000)
    session = client.create(START, "lbfgs", session_id="spoilt")
    drive(session, 7)
    session.tell([0.5, 0.5], -1e6, note="wrong")
    drive(session, 5)
    other = client.open("spoilt")

    (wrong,) = (e for e in session.evaluations() if e.note == "wrong")
    session.rewind(wrong.step - 1)
    assert session.step == 8
    own_server.crash_and_restart()
    drive(session, 6)
    assert session.step == other.step
    for late in (lambda: other.tell([1, 1], 1), other.delete, lambda: other.rewind(0)):
        with pytest.raises(gradus.FailedPrecondition, match="rewound"):
            late()
    drive(session, 1000)
    assert listed(session) == listed(clean)
    session.rewind(0)
    assert np.array_equal(
        drive(client.create(START, "lbfgs", session_id="spoilt", resume=True), 1000), expected
    )


def test_rewind_brings_back_the_settings_and_the_state_of_a_rule(client):
    session = client.create(START, "adam", keep_bytes=10**6)
    points = drive(session, 5)
    session.update(learning_rate=0.5)
    points += drive(session, 5)
    session.update(learning_rate=0.001)
    drive(session, 300)
    session.rewind(5)
    assert np.array_equal(drive(session, 5), points[5:])
    assert [(e.step, e.accepted) for e in session.evaluations(8)] == [(9, True), (10, True)]


@pytest.mark.parametrize("ephemeral", [False, True])
def test_sparse_steps_leave_the_past_as_it_was(client, ephemeral):
    table = client.create(np.zeros(8), "adam", row_size=2, keep_bytes=10**6, ephemeral=ephemeral)
    for row in (0, 3, 0):
        table.tell(np.ones((1, 2)), rows=[row])
    assert [(e.rows, e.point.any()) for e in table.evaluations()] == [
        ([0], False),
        ([3], False),
        ([0], True),
    ]
    table.rewind(0)
    assert not table.solution().any()


def test_rule_keeps_nothing_by_default(client):
    session = client.create(START, "adam")
    drive(session, 3)
    assert (listed(session), session.earliest_step) == ([], 3)
    with pytest.raises(gradus.OutOfRange, match="earliest that is kept is step 3"):
        session.rewind(2)
    with pytest.raises(gradus.InvalidArgument, match="step 4 has not been made"):
        session.fork(at_step=4)


@pytest.mark.parametrize("ephemeral", [False, True])
def test_oldest_go_first_and_the_earliest_is_named(own_server, ephemeral):
    client = gradus.Client(own_server.address)
    keep = 3 << 20
    session = client.create(np.zeros(9000), "lbfgs", memory=3, keep_bytes=keep, ephemeral=ephemeral)
    points = drive(session, 100, valley)
    earliest = session.earliest_step
    assert 80 < earliest < 99
    assert np.array_equal([e.point for e in session.evaluations()], points[earliest:])
    with pytest.raises(gradus.OutOfRange, match=f"earliest that is kept is step {earliest}"):
        session.rewind(earliest - 1)
    # The whole log would have 50 MB.
    wait_until(
        lambda: sum(file.stat().st_size for file in own_server.data.rglob("*") if file.is_file())
        < 8 * keep
    )
    session.rewind(earliest)
    assert np.array_equal(drive(session, 100 - earliest, valley), points[earliest:])


def test_ephemeral_pasts_keep_to_their_share_of_memory(tmp_path):
    with Server(tmp_path, "--memory", "64MiB") as server:
        session = gradus.Client(server.address).create(
            np.zeros(2000), "lbfgs", memory=3, ephemeral=True
        )
        points = drive(session, 200, valley)
        earliest = session.earliest_step
        assert 100 < earliest < 200
        assert np.array_equal([e.point for e in session.evaluations()], points[earliest:])


@pytest.mark.parametrize("size", [2, 300_000])
def test_export_carries_the_record_and_the_way_back(client, size):
    session = client.create(np.zeros(size), "lbfgs", memory=2)
    drive(session, 4, valley)
    session.rewind(2)
    points = drive(session, 3, valley)
    data = session.export()
    copy = client.import_session(data)
    assert listed(copy) == listed(session)
    assert len(listed(copy)) == 5
    copy.rewind(1)
    assert np.array_equal(drive(copy, 4, valley)[1:], points)
    before = len(client.list())
    for damaged in (
        data[:-40],
        data[:-41],
        data + b"x",
        data[:-50] + bytes([data[-50] ^ 1]) + data[-49:],
    ):
        with pytest.raises(gradus.DataLoss):
            client.import_session(damaged)
    assert len(client.list()) == before
    copy.delete()
    session.delete()


def test_salvage_and_backup_keep_the_record(own_server, tmp_path):
    session = gradus.Client(own_server.address).create(START, "lbfgs", session_id="kept")
    drive(session, 30)
    session.rewind(20)
    drive(session, 5)
    expected = listed(session)
    for flag in ("--backup", "--salvage"):
        (tmp_path / flag).mkdir()
        own_server.run(flag, tmp_path / flag / "data")
        with Server(tmp_path / flag) as copy:
            assert listed(gradus.Client(copy.address).open("kept")) == expected


def test_command_line_shows_the_record_and_keeps_notes_as_text(server, client, name):
    session = client.create(START, "lbfgs", session_id=name, names=["=a", "b"])
    note = '=HYPERLINK("x"), and\na \x1b[31m line'
    server.cli("tell", name, "--step", 1, "--note", note, stdin="24.2 -215.6 -88\n")
    session.refresh()
    drive(session, 2)
    header, first, *others = csv.reader(
        io.StringIO(server.cli("evaluations", name, "--csv").stdout)
    )
    assert header[6:9] == ["note", "'=a", "b"]
    assert (first[:5], first[6:]) == (
        ["1", "0", "true", "false", "24.2"],
        ["'" + note, "-1.2", "1", "-215.6", "-88"],
    )
    assert len(others) == 2
    table = server.cli("evaluations", name).stdout
    assert (len(table.splitlines()), "\x1b" in table) == (4, False)
    shown = server.json("evaluations", name)["evaluations"][0]
    assert (shown["note"], shown["point"], shown["accepted"]) == (note, START, True)

    uid = server.json("ask", name)["uid"]
    server.cli("rewind", name, 1)
    assert (
        "rewound"
        in server.cli("tell", name, "--step", 2, "--uid", uid, stdin="1 1 1\n", expect=4).stderr
    )
    assert server.json("fork", name, name + "-0", "--at-step", 0)["progress"]["steps"] == "0"
