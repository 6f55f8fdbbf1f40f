import os
import subprocess
import sys

import problems
import pytest
from harness import ROOT, Server

import gradus


def train(server, disturb):
    def site(rank):
        command = [sys.executable, ROOT / "client/examples/python/federated.py", str(rank)]
        environment = os.environ | {"GRADUS_SERVER": server.address, "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    sites = [site(rank) for rank in range(4)]
    try:
        with gradus.Client(server.address) as client:
            if disturb:
                while not client.list() or client.get("digits").progress.steps < 5:
                    assert sites[2].poll() is None
                sites[2].kill()
                sites[2].communicate()
                assert client.open("digits").running
                server.crash_and_restart()
                sites[2] = site(2)
            values = {float(each.communicate(timeout=300)[0]) for each in sites}
            return values, client.open("digits").solution()
    finally:
        for each in sites:
            each.kill()


def test_four_sites_reach_the_minimum_and_kills_change_no_bit(own_server, tmp_path):
    (value,), steady = train(own_server, disturb=False)
    problem = problems.logistic("digits", standardise=True)
    assert [value, problem.fg(steady)[0]] == pytest.approx([problem.f_min] * 2, abs=1e-8)
    with Server(tmp_path / "disturbed") as server:
        assert train(server, disturb=True)[1].tobytes() == steady.tobytes()
