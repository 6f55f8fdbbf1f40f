"""What release 0.1 stored must open whole, and go on.

An element-wise rule goes on to the bits that it reached under 0.1. A search goes on from the same
query to the minimum, by whatever arithmetic this release has. stored_formats.py describes the files.
"""

import json
import shutil

import answers
import numpy as np
import pytest
from api_0_1 import Api, tenant_flags
from harness import Server
from objectives import answer_bowl
from scenarios import METHODS, SEARCHES
from stored_formats import FOLDER, SCENARIOS, export_path

import gradus

ANSWERS = json.loads((FOLDER / "answers.json").read_text())
ENDINGS = json.loads((FOLDER / "endings.json").read_text())

STORES = ["crashed", "stopped"]
stores = pytest.mark.parametrize("source", STORES)
stores_and_exports = pytest.mark.parametrize("source", [*STORES, "exports"])


@pytest.fixture
def api(source, tmp_path):
    """Calls a server that has the sessions of 0.1, from one of the stores or from the exports."""
    server = Server(tmp_path, *tenant_flags(tmp_path))
    if source in STORES:
        shutil.copytree(FOLDER / source, server.data)
    with server, Api(server) as connected:
        if source == "exports":
            exports = {scenario.key: export_path(scenario).read_bytes() for scenario in SCENARIOS}
            answers.import_all(connected, SCENARIOS, exports)
        yield connected


def test_every_method_of_0_1_is_stored_in_both_types_and_still_offered(client):
    assert set(METHODS) == set(ENDINGS) <= {method.name for method in client.server_info().methods}
    specs = [answer["seen"]["session"]["spec"] for answer in ANSWERS.values()]
    assert {(*spec["method"], spec["data_type"]) for spec in specs} == {
        (method, f"DATA_TYPE_FLOAT{bits}") for method in METHODS for bits in (32, 64)
    }


@stores
def test_each_tenant_lists_its_own_sessions_as_0_1_described_them(api):
    answers.check_listing(api, SCENARIOS, ANSWERS)


@stores_and_exports
def test_reads_give_what_0_1_gave_before_and_after_a_crash(api, source):
    answers.check_reads(api, SCENARIOS, ANSWERS, imported=source == "exports")
    api.crash_and_restart()
    answers.check_reads(api, SCENARIOS, ANSWERS, imported=source == "exports")


@stores_and_exports
def test_acknowledged_steps_are_replayed_and_other_inputs_are_aborted(api):
    answers.check_retries(api, SCENARIOS, ANSWERS)


@stores
def test_request_id_still_finds_the_session_that_it_made(api):
    answers.check_request_ids(api, SCENARIOS, ANSWERS)


@stores_and_exports
def test_only_the_request_that_made_a_session_resumes_it(api):
    answers.check_resuming(api, SCENARIOS)


@stores_and_exports
def test_rules_go_on_to_the_bits_of_0_1(api):
    answers.check_rules_go_on(api, SCENARIOS, ANSWERS)


@stores_and_exports
def test_searches_go_on_to_the_minimum(api):
    answers.check_searches_go_on(api, SCENARIOS)


def assert_carries_on(session, method):
    """For the older files, which have one session of each method on the same bowl."""
    assert len(list(session.history())) == 4, method
    if method in SEARCHES:
        session.update(max_steps=5000, gradient_tolerance=1e-4)
        while session.running:
            answer_bowl(session)
        assert session.progress.state == "converged", method
        minimum = np.minimum(1, session.bounds()[1])
        np.testing.assert_allclose(session.solution(), minimum, rtol=0, atol=1e-4, err_msg=method)
    else:
        for _ in range(6):
            answer_bowl(session)
        ending = {"step": session.step, "query": [float(x).hex() for x in session.ask()]}
        assert ending == ENDINGS[method], method


def test_export_of_each_method_carries_on(client):
    for method in ENDINGS:
        assert_carries_on(client.import_session((FOLDER / f"{method}.gradus").read_bytes()), method)


def test_backup_with_each_method_carries_on(tmp_path):
    server = Server(tmp_path)
    server.data.mkdir()
    shutil.copy(FOLDER / "gradus.db", server.data)
    with server, gradus.Client(server.address) as client:
        assert [session.id for session in client.list()] == sorted(ENDINGS)
        for method in ENDINGS:
            assert_carries_on(client.open(method), method)


@pytest.mark.torch
def test_torch_state_dict_of_0_1_loads_and_trains_on_to_the_same_bits(client):
    import torch
    from torch_run import LATER_STEPS, Run

    saved = torch.load(FOLDER / "torch.pt")
    run = Run(start=5.0, client=client)
    run.optimizer.load_state_dict(saved["optimizer"])
    run.scheduler.load_state_dict(saved["scheduler"])
    assert run.point() == saved["point"]
    run.train(LATER_STEPS)
    assert run.point() == saved["later_point"]
