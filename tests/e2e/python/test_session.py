import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from harness import Server
from proxy import breaking_proxy

import gradus


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 1, 4), (600_000,)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_points_keep_their_shape_and_type(client, shape, dtype):
    start = np.asfortranarray(np.arange(np.prod(shape), dtype=dtype).reshape(shape)).reshape(shape)
    session = client.create(start, "gradient_descent", learning_rate=0.5, ephemeral=True)
    session.tell(session.ask())
    for point in (session.ask(), session.solution()):
        np.testing.assert_array_equal(point, np.asarray(start / 2, dtype), strict=True)
    session.delete()


def test_errors_keep_the_servers_words(client):
    session = client.create(np.ones((2, 3)), "adam")
    with pytest.raises(gradus.InvalidArgument, match="index 4") as caught:
        session.tell([[0, 0, 0], [0, np.nan, 0]])
    assert caught.value.reason == "NOT_FINITE"
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        session.tell(np.ones((3, 2)))
    with pytest.raises(ValueError, match="complex"):
        session.tell(np.ones((2, 3), complex))
    with pytest.raises(ValueError, match="it has: learning_rate"):
        client.create([1], "adam", lr=1)

    client.open(session.id).tell(np.ones(6))
    with pytest.raises(gradus.Aborted) as behind:
        session.tell(np.zeros(6))
    assert behind.value.expected_step == 2
    session.refresh()
    assert session.tell(np.zeros(6)).steps == 2


def test_update_reopens_and_none_is_the_default(client):
    session = client.create([1, 1], "adam", beta1=0.5, max_steps=1e0, lower=[0, -1])
    session.tell([1, 1])
    with pytest.raises(gradus.FailedPrecondition, match="limit of 1"):
        session.ask()
    session.update(max_steps=None, beta1=None, upper=5)
    assert session.running
    assert session.describe().spec.method.adam.beta1 == 0.9
    assert [list(side) for side in session.bounds()] == [[0, -1], [5, 5]]


def test_client_waits_for_a_server_that_is_starting(tmp_path, monkeypatch):
    server = Server(tmp_path, listen=f"unix:{tmp_path}/s")
    monkeypatch.setenv("GRADUS_SERVER", server.address)
    with pytest.raises(gradus.Unavailable, match="no Gradus server answers at unix:"):
        gradus.Client(connect_timeout=0).list()
    late = threading.Timer(0.5, server.start)
    late.start()
    try:
        assert gradus.Client().list() == []
    finally:
        late.join()
        server.stop()


def test_library_carries_on_when_a_proxy_closes_an_idle_connection(server):
    with breaking_proxy(server.address, idle=1) as proxy, gradus.Client(proxy.address) as client:
        session = client.create([8], "gradient_descent", learning_rate=0.5)
        session.tell(session.ask())
        time.sleep(3)
        assert proxy.cuts >= 1
        session.tell(session.ask())
        assert (session.step, session.ask()[0]) == (3, 2)


def test_ctrl_c_in_mid_step_leaves_the_session_usable(own_server):
    with gradus.Client(own_server.address) as client:
        session = client.create([8], "gradient_descent", learning_rate=1)
        session.tell([1])
        own_server.process.send_signal(signal.SIGSTOP)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                session.tell([2])
        finally:
            signal.signal(signal.SIGINT, previous)
            own_server.process.send_signal(signal.SIGCONT)
        session.tell([2])
        session.tell([3])
        assert (session.step, session.ask()[0]) == (4, 2)


def test_script_with_an_open_stream_exits_quietly(server):
    script = (
        f"import gradus; s = gradus.Client('{server.address}').create([1], 'adam'); s.tell([1])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
