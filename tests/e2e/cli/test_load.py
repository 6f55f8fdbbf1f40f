import signal
import subprocess

import pytest
from harness import CLI, echo_server, wait_until

BRIEF = "load", "--warmup", 0, "--duration", 0.3


@pytest.mark.parametrize(
    "flags",
    [
        "--sessions 3",
        "--type float64 --mode unary --sessions 5 --concurrency 2 --method nesterov",
        "--mode batch --sessions 10 --batch-size 4 --dimension 10",
        "--dimension 1100000 --ephemeral",
        "--dimension 400000 --type float64",
        "--method lbfgs --dimension 5 --type float64 --ephemeral",
        "--workers 3 --sessions 2 --type float64",
        "--row-size 8 --rows 20 --dimension 800",
        "--type bfloat16 --dimension 20000",
        "--type float16 --rate 200",
    ],
)
def test_every_reply_verifies_and_nothing_is_left(own_server, flags):
    result = own_server.json(*BRIEF, "--verify", *flags.split())
    assert (result["errors"], result["steps"] > 0) == (0, True)
    assert 0 < result["p50_us"] <= result["p99_us"]
    assert own_server.json("list")["sessions"] == []


def test_verify_catches_a_server_that_answers_wrongly():
    with echo_server() as wrong:
        assert wrong.json(*BRIEF)["errors"] == 0
        assert wrong.json(*BRIEF, "--verify", expect=11)["errors_by_status"] == {"WRONG_ANSWER": 1}


def test_threshold_on_p99_sets_the_exit_code(server):
    assert "p99" in server.cli(*BRIEF, "--max-p99-us", 1, expect=11).stderr
    assert "#" in server.cli(*BRIEF, "--max-p99-us", 1e9).stdout


def test_open_loop_counts_from_when_each_step_was_due(server):
    # No server keeps up with this, so steps are sent ever later than they were due.
    result = server.json(*BRIEF, "--ephemeral", "--rate", 1e8)
    assert result["unsent"] > 0
    assert result["max_us"] > 0.5e6 * result["seconds"]


def test_ctrl_c_deletes_the_sessions(own_server):
    load = subprocess.Popen(
        [CLI, "--server", own_server.address, "load", "--sessions", "4", "--duration", "100"],
        stdout=subprocess.DEVNULL,
    )
    wait_until(lambda: len(own_server.json("list")["sessions"]) == 4)
    load.send_signal(signal.SIGINT)
    assert load.wait(60) == 1
    assert own_server.json("list")["sessions"] == []


@pytest.mark.parametrize("flags", ["--workers 2", "--type float16"])
def test_search_is_refused_what_only_a_rule_can_do(server, flags):
    done = server.cli(*BRIEF, "--method", "lbfgs", *flags.split(), expect=2)
    assert "element-wise rule" in done.stderr
