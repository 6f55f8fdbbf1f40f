"""Limits, metrics, logs and health."""

import json

import grpc
import numpy as np
import pytest
from calls import OpenStream, create, refused, step, stub_of
from harness import Server, wait_until

import gradus
from gradus.v1 import service_pb2_grpc


@pytest.mark.parametrize(
    ("flags", "size", "words"),
    [
        (["--max-dimension", 1000], 1001, "--max-dimension"),
        (["--memory", "1MiB"], 30_000, "--memory"),
        (["--transfer-memory", "1MiB"], 300_000, "--transfer-memory"),
        (["--max-sessions", 2], 1, "--max-sessions"),
        (["--max-message", "10KiB"], 2000, "larger than max"),
    ],
)
def test_past_a_limit_the_refusal_names_it_and_others_carry_on(tmp_path, flags, size, words):
    with Server(tmp_path, *flags) as server, gradus.Client(server.address) as client:
        others = [client.create([1], "adam", ephemeral=flag) for flag in (False, True)]
        with pytest.raises(gradus.ResourceExhausted, match=words):
            client.create(np.ones(size), "adam")
        assert [other.tell([1]).steps for other in others] == [1, 1]
        others[1].delete()
        client.create([1], "adam")


def test_streams_are_limited_and_health_still_answers(tmp_path):
    with Server(tmp_path, "--max-streams", 2) as server, stub_of(server) as stub:
        create(stub, "a")
        streams = [OpenStream(stub.StreamSteps) for _ in range(2)]
        for number, stream in enumerate(streams, 1):
            stream.ask(step("a", number, [1]))
        with refused("RESOURCE_EXHAUSTED", "--max-streams"):
            stub.Step(step("a", 3, [1]))
        server.cli("health")
        assert streams[0].ask(step("a", 3, [1])).progress.steps == 3


def test_client_that_stops_reading_holds_bounded_memory(tmp_path):
    options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
    with (
        Server(tmp_path, "--metrics", "127.0.0.1:0") as server,
        grpc.insecure_channel(server.address, options) as channel,
    ):
        stub = service_pb2_grpc.OptimizerServiceStub(channel)
        create(stub, "a", np.zeros(100_000), ephemeral=True)
        gradient = {"raw": bytes(800_000), "raw_type": "DATA_TYPE_FLOAT64"}
        call = stub.StreamSteps(step("a", number, gradient) for number in range(1, 200))
        wait_until(lambda: server.metrics()["gradus_transfer_memory_bytes"] == 800_000)
        assert server.metrics()['gradus_steps_total{outcome="applied"}'] < 20
        call.cancel()
        wait_until(lambda: server.metrics()["gradus_transfer_memory_bytes"] == 0)


def test_metrics_count_and_json_logs_keep_text_as_text(tmp_path):
    flags = "--metrics", "127.0.0.1:0", "--log-format", "json", "--log-level", "debug"
    with (
        Server(tmp_path, *flags) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        stub = service_pb2_grpc.OptimizerServiceStub(channel)
        create(stub, "private-name")
        for _ in range(3):
            stub.Step(step("private-name", 1, [1]))
        with refused("INVALID_ARGUMENT"):
            create(stub, '","level":"forged\n{}')
        metrics = wait_until(lambda: (found := server.metrics())["gradus_sessions"] == 1 and found)
    assert [
        metrics[f'gradus_steps_total{{outcome="{kind}"}}'] for kind in ("applied", "replayed")
    ] == [1, 2]
    assert metrics['gradus_refusals_total{reason="BAD_REQUEST"}'] == 1
    assert (metrics["gradus_step_seconds_count"], metrics["gradus_commit_seconds_count"]) == (3, 1)
    assert metrics["gradus_session_memory_bytes"] > 0
    assert "private" not in str(metrics)
    entries = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert {entry["level"] for entry in entries} == {"info", "debug"}
    assert any("forged" in entry["message"] for entry in entries)


def test_draining_server_reports_unhealthy_and_still_steps(tmp_path):
    with (
        Server(tmp_path, "--drain", 60) as server,
        gradus.Client(server.address, retry_timeout=0) as client,
    ):
        session = client.create([1], "adam")
        server.cli("health")
        server.process.terminate()
        wait_until(lambda: "stopping" in server.log.read_text())
        assert "not serving" in server.cli("health", expect=5).stderr
        assert session.tell([1]).steps == 1


def test_contributions_that_a_round_keeps_count_against_memory(tmp_path):
    with Server(tmp_path, "--memory", "1MiB") as server, gradus.Client(server.address) as client:
        client.create(
            np.zeros(10_000), "adam", session_id="a", row_size=10, workers=100, round_timeout=0.001
        )
        refusals = []
        for rank in range(8):
            with pytest.raises(gradus.GradusError) as caught:
                client.open("a", worker=rank).tell(np.ones(10_000))
            refusals.append(caught.value.reason)
        assert refusals == ["NO_QUORUM"] * 6 + ["OVER_LIMIT"] * 2
