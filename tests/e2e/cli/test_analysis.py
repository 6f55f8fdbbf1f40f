import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import CLI

from gradus import plot


@pytest.fixture
def slow(client, name):
    """Sixty timid steps on a bowl with curvatures 1 and 50."""
    session = client.create([1, 1], "momentum", session_id=name, momentum=0.1, max_steps=60)
    while session.running:
        x = session.ask()
        session.tell(x * [1, 50], x * x @ [0.5, 25])
    return session


def test_analyze_takes_eigenvalues_or_a_matrix(server):
    assert "learning rate 0.25, momentum 0.25: rate 0.5" in server.cli("analyze", 1, 9).stdout
    report = server.json("analyze", "--matrix", "-", "--momentum", 0, stdin="5 4\n4 5\n")
    assert [mode["curvature"] for mode in report["modes"]] == pytest.approx([1, 9])
    assert report["rate"] == pytest.approx(0.8)
    assert "not square" in server.cli("analyze", "--matrix", "-", stdin="1 2 3", expect=2).stderr


def test_diagnose_applies_its_suggestion(server, client, slow):
    found = server.json("diagnose", slow.id, "--apply")
    assert [found[end]["curvature"] for end in ("flattest", "stiffest")] == pytest.approx([1, 50])
    assert slow.describe().spec.method.momentum.momentum == found["suggestion"]["momentum"]
    assert server.cli("diagnose", slow.id).stdout.startswith("Well tuned")
    large = client.create(np.zeros(20_001), "momentum")
    assert "20000 parameters" in server.cli("diagnose", large.id, "--apply", expect=4).stdout


def test_watch_draws_on_a_terminal_and_prints_lines_elsewhere(server, slow):
    assert server.cli("watch", slow.id).stdout.startswith("step 60  value")
    ours, theirs = pty.openpty()
    subprocess.run([CLI, "--server", server.address, "watch", slow.id], stdout=theirs, check=True)
    screen = os.read(ours, 1 << 16).decode()
    assert "25.5 │" in screen
    assert sum("\u2801" <= character <= "\u28ff" for character in screen) > 60


@pytest.mark.parametrize(
    ("picture", "suffix", "start"),
    [
        (["convergence", "ID"], "png", b"\x89PNG"),
        (["regimes", "ID"], "svg", b"<?xml"),
        (["phases"], "png", b"\x89PNG"),
        (["paths", "lbfgs", "momentum:learning_rate=1"], "svg", b"<?xml"),
    ],
)
def test_plot_command_writes_the_file(server, slow, tmp_path, picture, suffix, start):
    output = tmp_path / f"picture.{suffix}"
    command = [Path(sys.executable).with_name("gradus-plot"), "--server", server.address]
    subprocess.run(
        [*command, *(slow.id if word == "ID" else word for word in picture), "-o", output],
        check=True,
    )
    assert output.read_bytes().startswith(start)


def test_pictures_show_the_servers_numbers(client, slow):
    adapting = client.create([1], "sgd_hd", learning_rate=0.5, hyper_learning_rate=0.25)
    for _ in range(3):
        adapting.tell([1])
    panels = {axes.get_ylabel(): axes.lines for axes in plot.convergence([slow, adapting]).axes}
    assert panels["value"][0].get_ydata()[0] == 25.5
    assert [list(line.get_ydata()) for line in panels["learning rate"]] == [[0.5, 0.75, 1]]
    marked = plot.regimes(slow, client=client).axes[0].lines[0].get_xydata()
    assert marked == pytest.approx(np.array([[0.001, 0.1], [0.05, 0.1]]))
