import csv
import socket
import subprocess

import numpy as np
import problems
import pytest
from harness import CLI, clean_environment
from sklearn import datasets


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
