import csv
import socket
import subprocess

import numpy as np
import problems
import pytest
from harness import CLI, clean_environment
from sklearn import datasets

from gradus import _spec


def test_session_from_creation_to_deletion(server, name):
    server.cli(
        "create", name, "--method", "adam", "--set", "beta1=0.5", "--start", "-", stdin="1 2\n"
    )
    assert name in server.cli("list").stdout
    server.cli("set", name, "--set", "learning_rate=0.25", "--unset", "beta1", "--max-steps", 7)
    server.cli("set", name, "beta2=0.75")
    spec = server.json("show", name)["spec"]
    assert [spec["method"]["adam"][key] for key in ("learning_rate", "beta1", "beta2")] == [
        0.25,
        0.9,
        0.75,
    ]
    assert spec["stop"] == {"max_steps": "7"}
    server.cli("create", name, "--method", "adam", "--dimension", 1, expect=4)
    server.cli("delete", name)
    assert name in server.cli("show", name, expect=3).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--method", "adam", "--set", "beta=1"], "beta1, beta2, epsilon"),
        (["--method", "adamm"], "adadelta, adam"),
        (["--method", "adam", "--set", "beta1=high"], "must be a number"),
        (["--method", "adam", "--set", "beta1=2"], "[0, 1)"),
        (["--method", "adam", "--max-steps", "-1"], "max-steps"),
        (["--method", "adam", "--ttl", "soon"], "--ttl"),
        (["--method", "adam", "--set", "stop.max_step=1"], "stop.max_step"),
        (["--method", "adam", "--set", "method.lion.beta1=0.5"], "cannot choose the method"),
        (["--method", "adam", "--lower", "absent.txt"], "absent.txt"),
    ],
)
def test_mistake_is_named_with_exit_code_2(server, arguments, words):
    assert words in server.cli("create", "--dimension", 1, *arguments, expect=2).stderr


def test_no_server_gets_one_line_and_exit_code_5():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = subprocess.run(
            [CLI, "list"],
            capture_output=True,
            text=True,
            env=clean_environment(GRADUS_SERVER=address),
        )
    assert (done.returncode, done.stderr) == (5, f"gradus: no Gradus server answers at {address}\n")


def test_methods_lists_defaults(server):
    assert "0.999" in server.cli("methods").stdout
    assert "lbfgs" in [method["name"] for method in server.json("methods")["methods"]]


def test_methods_shows_what_each_can_do(server):
    lines = [" ".join(line.split()) for line in server.cli("methods").stdout.splitlines()]
    below = {line.split(" ")[0]: lines[index + 1] for index, line in enumerate(lines[:-1])}
    assert below["adam"] == "takes bounds, takes schedule, takes rows, element wise"
    assert below["lbfgs"] == "takes bounds, needs values, adapts rate, takes scales"
    assert below["cg_linear"] == "adapts rate, needs products, takes scales"


def test_each_scalar_keyword_of_python_is_a_flag(server):
    flags = server.cli("create", "--help").stdout.split()
    scalars = _spec.SETTINGS.keys() - {"schedule", "groups", "asynchronous"}
    assert {"--" + keyword.replace("_", "-") for keyword in scalars} <= set(flags)


def test_setting_is_reached_by_flag_keyword_or_path(server, name):
    flags = "--method adam --dimension 4 --max-norm 2 --workers 3 --round-timeout 90s --ttl 1.5h"
    paths = ["max_value=4", "workers.rounds.quorum=2", "schedule.cosine.steps=9"]
    groups = 'groups=[{"size": 1}, {"size": 3, "frozen": true}]'
    server.cli("create", name, *flags.split(), *(f"--set={each}" for each in [*paths, groups]))
    spec = server.json("set", name, "--unset", "max_norm", "--value-tolerance", "1e-3")["spec"]
    assert (spec["clipping"], spec["stop"]) == ({"max_value": 4}, {"value_tolerance": 1e-3})
    assert spec["workers"] == {"count": 3, "rounds": {"quorum": 2, "timeout": "90s"}}
    assert spec["ttl"] == "5400s"
    shown = [" ".join(line.split()) for line in server.cli("show", name).stdout.splitlines()]
    assert "schedule cosine { steps: 9 }" in shown
    assert "clipping max_value: 4" in shown
    assert "group size: 3 frozen: true" in shown


def test_integers_are_in_base_ten(server, name):
    flags = "--method gradient_descent --start - --row-size 01 --workers 011 --max-steps 0100"
    asynchronous = "--set", "workers.asynchronous={}"
    start = " ".join(map(str, range(12)))
    spec = server.json("create", name, *flags.split(), *asynchronous, stdin=start)["spec"]
    assert (spec["stop"]["max_steps"], spec["workers"]["count"]) == ("100", 11)
    assert server.cli("solution", name, "--rows", "010,09,00").stdout == "10\n9\n0\n"
    tell = "tell", name, "--step", "01", "--sequence", 1, "--rows", 0, "--no-value", "--worker"
    server.cli(*tell, "010", stdin="1")
    assert "11" in server.cli(*tell, "011", stdin="1", expect=2).stderr
    assert "base 10" in server.cli("solution", name, "--rows", "0x1", expect=2).stderr
    assert "negative" in server.cli("solution", name, "--rows=-1", expect=2).stderr
    created = server.json("create", "--method", "adam", "--dimension", "010", "--ephemeral")
    assert created["dimension"] == "10"


def test_export_import_fork_and_history(server, name, tmp_path):
    server.cli(
        "create", name, "--method", "gradient_descent", "--set", "learning_rate=1", "--dimension", 1
    )
    server.cli("tell", name, "--step", 1, stdin="0.1 3")
    server.cli("export", name, tmp_path / "saved")
    server.cli("import", f"{name}-a", tmp_path / "saved")
    server.cli("fork", f"{name}-a", f"{name}-b", "--set", "learning_rate=2")
    server.cli("tell", f"{name}-b", "--step", 2, stdin="0.2 1")
    assert server.cli("solution", f"{name}-b").stdout == "-5\n"
    rows = list(csv.DictReader(server.cli("history", f"{name}-b", "--csv").stdout.splitlines()))
    assert [(row["value"], row["learning_rate"]) for row in rows] == [("0.1", "1"), ("0.2", "2")]
    assert [entry["value"] for entry in server.json("history", name)["entries"]] == [0.1]
    server.cli("import", f"{name}-c", stdin="not an export at all", expect=7)


def test_demo_races_every_general_method(server):
    before = len(server.json("list")["sessions"])
    results = {result["method"]: result for result in server.json("demo")}
    for method in ("lbfgs", "momentum", "nesterov", "adam"):
        assert results[method]["solution"] == pytest.approx([1, 1], abs=1e-3)
    assert len(server.json("list")["sessions"]) == before


@pytest.mark.parametrize("dataset", ["breast_cancer", "digits"])
def test_demo_reaches_scikit_learns_minimum(server, tmp_path, dataset):
    features, labels = getattr(datasets, f"load_{dataset}")(return_X_y=True)
    header = ",".join(f"column {i}" for i in range(features.shape[1] + 1))
    np.savetxt(
        tmp_path / "data.csv",
        np.column_stack([features, labels]),
        delimiter=",",
        header=header,
        comments="",
    )
    fit = server.json("demo", "--data", tmp_path / "data.csv")
    problem = problems.logistic(dataset, standardise=True)
    assert fit["value"] == pytest.approx(problem.f_min, abs=1e-9)
    assert problem.fg(np.array(fit["solution"]))[0] == pytest.approx(problem.f_min, abs=1e-9)
