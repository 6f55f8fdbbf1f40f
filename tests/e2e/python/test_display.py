"""What a run shows on a terminal, and in a real notebook kernel."""

import os
import pty
import subprocess
import sys

import pytest
from harness import clean_environment
from jupyter_client import KernelManager

SLOW = """
import gradus, numpy, time
def slow(x):
    time.sleep(0.4)
    return numpy.cosh(x[0]), numpy.sinh(x)
"""
LONG_RUN = "gradus.minimize(slow, [5.0], max_steps=5, names=['<b>'])"
SHORT_RUN = "gradus.minimize(lambda x: (x @ x, 2 * x), [5.0])"


def test_terminal_shows_progress_in_one_line(server):
    ours, theirs = pty.openpty()
    environment = clean_environment(GRADUS_SERVER=server.address)
    subprocess.run(
        [sys.executable, "-c", SLOW + LONG_RUN], stderr=theirs, env=environment, check=True
    )
    os.write(theirs, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"\rlbfgs  step 5  value " in shown
    assert shown.count(b"\n") == 1


@pytest.fixture(scope="module")
def cell(server, tmp_path_factory):
    """Runs code in a kernel, and gives the type and the content of each output."""
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(
        transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "c")
    )
    manager.start_kernel(
        env=clean_environment(GRADUS_SERVER=server.address, IPYTHONDIR=str(folder))
    )
    kernel = manager.client()
    kernel.start_channels()
    kernel.wait_for_ready(60)

    def run(code):
        messages = []
        reply = kernel.execute_interactive(code, output_hook=messages.append, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]
        outputs = [(message["msg_type"], message["content"]) for message in messages]
        return [output for output in outputs if output[0] not in ("status", "execute_input")]

    run(SLOW)
    yield run
    kernel.stop_channels()
    manager.shutdown_kernel(now=True)


def test_notebook_has_one_line_of_progress_and_then_a_table(cell):
    assert [kind for kind, _ in cell(SHORT_RUN)] == ["execute_result"]
    first, *updates, (_, result) = cell(LONG_RUN)
    assert first[0] == "display_data"
    assert {kind for kind, _ in updates} == {"update_display_data"}
    assert updates[-1][1]["data"]["text/plain"].startswith("lbfgs  step 5  value ")
    table = result["data"]["text/html"]
    assert "&lt;b&gt;" in table
    assert "<b>" not in table


def test_notebook_shows_a_session_and_the_first_rows_of_a_fit(cell):
    ((_, session),) = cell("gradus.Client().create([0] * 1234, 'adam')")
    assert all(word in session["data"]["text/html"] for word in ("adam", "1,234", "running"))
    fit = cell("gradus.least_squares(lambda x: numpy.tile(x, 2) - 7, [0] * 25)")
    table = fit[-1][1]["data"]["text/html"]
    assert (table.count(">7</td>"), "standard error" in table, "and 5 more" in table) == (
        20,
        True,
        True,
    )
