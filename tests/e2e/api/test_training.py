import contextlib
import math
import re
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
import pytest
from calls import create, refused, step
from harness import ROOT

import gradus


def test_schedule_and_moments_carry_on_after_a_restart(own_server):
    # The gradients differ, so that each step depends on both moments and on their corrections.
    gradients = [1, -3, 0.5, 8, -0.25, 2, -1]
    rates = [1, 1, 1, 0.5, 0.5, 0.5, 0.25]
    x = mean = square = 0
    with gradus.Client(own_server.address) as client:
        session = client.create(
            [0], "adamw", learning_rate=1, schedule={"staircase": {"every": 3, "factor": 0.5}}
        )
        for t, (gradient, rate) in enumerate(zip(gradients, rates, strict=True), 1):
            if t == 5:
                own_server.crash_and_restart()
            if t == 7:
                own_server.stop()
                own_server.start()
            # This is AdamW with its defaults, as docs/methods.md gives it.
            mean = 0.9 * mean + 0.1 * gradient
            square = 0.999 * square + 0.001 * gradient**2
            divisor = math.sqrt(square / (1 - 0.999**t)) + 1e-8
            x = (1 - rate * 0.01) * x - rate * mean / (1 - 0.9**t) / divisor
            assert session.tell([gradient]).learning_rate == rate
            assert session.ask()[0] == pytest.approx(x, rel=1e-12), t


def test_sixteen_bit_types_cross_the_wire(stub, client, name):
    create(
        stub,
        name,
        [1, 1],
        {"gradient_descent": {"learning_rate": 1}},
        data_type="DATA_TYPE_FLOAT32",
    )
    # 0.5 and -2 in bfloat16; the reply is 0.5 and 3 in float16.
    request = step(
        name,
        1,
        {"raw": bytes.fromhex("003f00c0"), "raw_type": "DATA_TYPE_BFLOAT16"},
        point_type="DATA_TYPE_FLOAT16",
    )
    assert stub.Step(request).next.point.raw == bytes.fromhex("00380042")
    with refused("INVALID_ARGUMENT", "the state must be"):
        create(stub, "", data_type="DATA_TYPE_FLOAT16")

    session = client.create(np.ones(600_000, "f2"), "adam", wire_dtype="f2", ephemeral=True)
    session.tell(np.zeros(600_000))
    np.testing.assert_array_equal(session.ask(), np.ones(600_000, "f2"), strict=True)


def test_rows_are_all_that_moves_or_returns(own_server):
    with gradus.Client(own_server.address) as client:
        table = client.create(np.zeros((50_000, 4)), "adagrad", learning_rate=0.1, row_size=4)
        table.tell([[1] * 4, [2] * 4], rows=[2, 2], next_rows=[7, 2])
        assert table.ask([7, 2]) == pytest.approx(np.array([[0] * 4, [-0.1] * 4]))
        with pytest.raises(gradus.InvalidArgument, match="row 50000"):
            table.tell([[1] * 4], rows=[1], next_rows=[50_000])
        own_server.crash_and_restart()
        assert np.flatnonzero(table.solution()).tolist() == [8, 9, 10, 11]
    own_server.cli("tell", table.id, "--step", 2, "--rows", "0,1", stdin="0\n1 1 1 1\n0 0 0 0")
    assert own_server.json("solution", table.id, "--rows", 0)["solution"] == pytest.approx(
        [-0.1] * 4
    )


def test_sparse_steps_store_only_their_rows(own_server, tmp_path):
    def bytes_stored():
        """The size of all the blobs in the database, whatever its tables are."""
        copy = tempfile.mkdtemp(dir=tmp_path)
        own_server.run("--backup", copy)
        with contextlib.closing(sqlite3.connect(f"{copy}/gradus.db")) as database:
            tables = database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
            return sum(
                len(cell)
                for (name,) in tables.fetchall()
                for row in database.execute(f"SELECT * FROM {name}")
                for cell in row
                if isinstance(cell, bytes)
            )

    def bytes_written():
        counts = Path(f"/proc/{own_server.process.pid}/io").read_text()
        return int(re.search(r"^wchar: (\d+)", counts, re.M)[1])

    steps = 10
    with gradus.Client(own_server.address) as client:
        start = np.zeros((50_000, 4))
        table = client.create(start, "adagrad", row_size=4)
        stored, written = bytes_stored(), bytes_written()
        assert written > start.nbytes  # This shows that the count includes the store's writes.
        for row in range(steps):
            table.tell([[1] * 4, [2] * 4], rows=[row, row + 1])
        assert 0 < bytes_stored() - stored < steps * 300
        # Nor does the table go to another file: a commit writes only a few 4 KiB pages.
        assert bytes_written() - written < steps * 65_536


def test_settings_reach_the_server_from_the_cli(server, name):
    settings = [
        "schedule.warmup_steps=4",
        "clipping.max_value=2",
        'groups=[{"size":1},{"size":1,"frozen":true}]',
        "learning_rate=1",
    ]
    server.cli(
        "create",
        name,
        "--method",
        "gradient_descent",
        "--dimension",
        2,
        *(w for s in settings for w in ("--set", s)),
    )
    server.cli("tell", name, "--step", 1, stdin="0 8 8")
    server.cli("set", name, "--unset", "schedule", "--unset", "groups")
    server.cli("tell", name, "--step", 2, stdin="0 8 8")
    assert server.json("solution", name)["solution"] == [-2.5, -2]
    assert "warmpu" in server.cli("set", name, "schedule.warmpu=1", expect=2).stderr


KINDS = {
    "Element-wise": ["adam", "nesterov", "lion"],
    "Hypergradient": ["sgd_hd", "sgdn_hd", "adam_hd"],
    "`lbfgs`": ["lbfgs"],
    "Other searches": ["steepest_descent", "cg_fletcher_reeves", "cg_polak_ribiere"],
    "`cg_linear`": ["cg_linear"],
}
FEATURES = {
    "Bounds": {"lower": -1},
    "Weight decay": {"weight_decay": 0.1},
    "Clipping": {"max_norm": 1},
    "Schedule": {"schedule": {"warmup_steps": 2}},
    "Groups": {"groups": [{"size": 2}]},
    "Rows": {"row_size": 1},
    "Rounds of all workers": {"workers": 2},
    "Rounds with a quorum": {"workers": 2, "quorum": 1},
    "Asynchronous workers": {"workers": 2, "asynchronous": True},
    "Gradient tolerance": {"gradient_tolerance": 1},
    "Value tolerance": {"value_tolerance": 1},
}


def accepts(client, method, settings):
    try:
        client.create([0, 0], method, ephemeral=True, **settings).delete()
    except gradus.InvalidArgument as refusal:
        assert re.search("cannot honour|has no setting", str(refusal))  # noqa: PT017
        return False
    return True


def test_documented_table_of_combinations_is_what_the_server_does(client):
    text = (ROOT / "docs/training.md").read_text().split("## What combines with what")[1]
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in text.splitlines()
        if line.startswith("|")
    )
    assert [row[0] for row in rows] == list(FEATURES)
    assert header[1:-1] == list(KINDS)
    for feature, *cells, excluded in rows:
        for methods, cell in zip(KINDS.values(), cells, strict=True):
            assert [accepts(client, m, FEATURES[feature]) for m in methods] == [
                cell == "yes"
            ] * len(methods), feature
        for other, settings in FEATURES.items():
            if not ("workers" in settings and "workers" in FEATURES[feature]):
                assert accepts(client, "adam", FEATURES[feature] | settings) == (
                    other.lower() not in excluded.lower()
                ), (feature, other)
