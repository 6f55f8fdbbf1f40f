"""Clients and sessions under fork, spawn, threads, pickling and Ctrl-C."""

import concurrent.futures
import copy
import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from engines import end_engines, run, with_engine
from harness import Server
from objectives import rosenbrock

import gradus

PRELUDE = """
import multiprocessing, os, sys, threading
import numpy as np
import gradus

def descend(session, steps=3):
    for _ in range(steps):
        session.tell(np.ones(session.size))
    return session.solution()[-1]

def make(client, size=2, **settings):
    return client.create(np.zeros(size), "gradient_descent", learning_rate=1, **settings)

def with_own_client(_):
    return descend(make(gradus.Client()))

def with_client(client):
    return descend(make(client))
"""


@pytest.fixture(params=["server", "folder"])
def address(request, server, tmp_path):
    yield server.address if request.param == "server" else f"file:{tmp_path}/data"
    end_engines(tmp_path / "data")


@pytest.fixture
def script(address, tmp_path):
    """Runs the body of a main function, which must end well and in silence."""

    def run_body(body, **variables):
        path = tmp_path / "script.py"
        path.write_text(f"{PRELUDE}\ndef main():{body}\nif __name__ == '__main__':\n    main()\n")
        # Python warns of any fork in a process that has threads, as gRPC's are.
        quiet = "-Wignore::DeprecationWarning"
        done = run(sys.executable, quiet, path, GRADUS_SERVER=address, **variables)
        assert done.stderr == ""

    return run_body


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_pool_works_with_its_own_clients_and_with_the_parents(script, start):
    script(f"""
    client = gradus.Client()
    large = make(client, 100_000)
    assert descend(large) == -3  # Its stream is still open at the fork.
    sessions = [make(client) for _ in range(4)]
    with multiprocessing.get_context("{start}").Pool(2) as pool:
        assert pool.map(with_own_client, range(4)) == [-3] * 4
        assert pool.map(with_client, [client] * 4) == [-3] * 4
        assert pool.map(descend, sessions) == [-3] * 4
    assert descend(large) == -6
    assert [session.solution()[0] for session in sessions] == [-3] * 4
    """)


def test_forks_are_safe_while_other_threads_step_follow_and_wait(script):
    script("""
    client = gradus.Client()
    busy = [make(client, size, ephemeral=True) for size in (2, 100_000)]
    waiting = make(client, workers=2, worker=0)
    stop, followed = threading.Event(), []

    def step_on(session):
        while not stop.is_set():
            descend(session, 1)

    threads = [threading.Thread(target=step_on, args=[session]) for session in busy]
    threads.append(threading.Thread(target=waiting.tell, args=[np.ones(2)]))
    inherited = make(client, max_steps=20)
    history = inherited.history(follow=True)
    threads.append(threading.Thread(target=followed.extend, args=[history]))
    for thread in threads:
        thread.daemon = True
        thread.start()
    for _ in range(20):
        if (child := os.fork()) == 0:
            inherited.refresh()
            descend(inherited, 1)
            sys.exit(int(with_own_client(None) != -3))
        assert os.waitpid(child, 0)[1] == 0
    stop.set()
    client.open(waiting.id, worker=1).tell(np.ones(2))
    for thread in threads:
        thread.join()
    assert [entry.steps for entry in followed] == list(range(1, 21))
    assert waiting.solution()[0] == -1
    assert all(session.solution()[0] == -session.progress.steps < 0 for session in busy)
    """)


def test_child_that_exits_leaves_its_parents_unnamed_sessions(script):
    script("""
    from ase.build import molecule
    from ase.calculators.emt import EMT
    from gradus.ase import Optimizer
    atoms = molecule("H2")
    atoms.calc = EMT()
    optimizer = Optimizer(atoms, logfile=None)
    optimizer.run(steps=1)

    def bowl(x):
        if (child := os.fork()) == 0:
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        return (x[0] - 1) ** 2, 2 * (x - 1)

    assert abs(gradus.minimize(bowl, [5.0]).x[0] - 1) < 1e-6
    assert optimizer.run(fmax=0.01)
    """)


def test_joblib_works_with_each_of_its_backends(script):
    script("""
    import joblib
    client = gradus.Client()
    for backend in ("loky", "multiprocessing", "threading"):
        tasks = [joblib.delayed(descend)(make(client)) for _ in range(4)]
        assert joblib.Parallel(2, backend=backend)(tasks) == [-3] * 4
    """)


@pytest.mark.torch
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_with_workers_trains_as_torch_does(script, start):
    script(f"""
    import torch, gradus.torch
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(8, 40_000, dtype=torch.float64))
    ends = []
    for kind in (gradus.torch.Optimizer, torch.optim.Adam):
        weights = torch.zeros(40_000, dtype=torch.float64, requires_grad=True)
        optimizer = kind([weights], lr=0.1)
        workers = {{"num_workers": 2, "multiprocessing_context": "{start}"}} if not ends else {{}}
        for epoch in range(2):
            for (batch,) in torch.utils.data.DataLoader(data, batch_size=4, **workers):
                optimizer.zero_grad()
                (batch - weights).square().sum().backward()
                optimizer.step()
        ends.append(weights.detach())
    torch.testing.assert_close(*ends)
    """)


def test_threads_share_a_client_and_the_jobs_of_one_session(client):
    session = client.create([3.0, 3.0], "lbfgs", differences=True)

    def work(_):
        while job := session.claim():
            job.report(((job.point - [1, -2]) ** 2).sum() + 1)
        return gradus.minimize(rosenbrock, [-1.2, 1], client=client).x

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert np.array(list(pool.map(work, range(4)))) == pytest.approx(1)
    assert session.solution() == pytest.approx([1, -2])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_of_sessions_jobs_results_and_errors_work(client, clone):
    session = client.create(np.zeros((300, 300)), "gradient_descent", learning_rate=1)
    session.tell(np.ones((300, 300)))
    other = clone(session)
    assert not other.ask().flags.writeable
    other.tell(np.ones((300, 300)))
    assert (session.solution() == -2).all()
    with pytest.raises(gradus.Aborted) as refusal:
        session.tell(np.zeros((300, 300)))
    assert (clone(refusal.value).expected_step, clone(refusal.value).reason) == (3, "WRONG_STEP")

    by_jobs = client.create([1.0], "lbfgs", differences=True)
    clone(by_jobs.claim()).report(7)
    assert next(by_jobs.evaluations()).value == 7
    result = gradus.minimize(rosenbrock, [-1.2, 1], client=client)
    assert np.array_equal(clone(result).hess_inv.todense(), result.hess_inv.todense())


def test_pickle_has_no_token_from_the_environment(tmp_path, monkeypatch):
    token = "0123456789abcdef" * 2
    monkeypatch.setenv("GRADUS_TOKEN", token)
    with Server(tmp_path, "--tokens", token) as server:
        saved = pickle.dumps(gradus.Client(server.address).create([1.0], "adam"))
        assert token.encode() not in saved
        assert pickle.loads(saved).tell([1.0]).steps == 1


BLOCKED = {
    "round": "session = make(client, workers=2, worker=0); ready(); session.tell(np.ones(2))",
    "large round": "session = make(client, 10**5, workers=2, worker=0); ready(); descend(session)",
    "history": "session = make(client); ready(); list(session.history(follow=True))",
    "claim": "session = make(client, differences=True); ready(); list(iter(session.claim, None))",
    "objective": "gradus.minimize(sleep, [1.0], client=client)",
    "pool": "gradus.least_squares(sleep, [1.0] * 9, workers=2, client=client)",
    "frozen": "gradus.minimize(freeze, [1.0], client=client)",
    "no server": "ready(); gradus.Client('unix:' + __file__ + '.none').list()",
}


@pytest.mark.parametrize("wait", BLOCKED)
def test_ctrl_c_ends_any_wait(own_server, tmp_path, wait):
    path = tmp_path / "script.py"
    path.write_text(f"""{PRELUDE}
import signal, time
def ready():
    print(flush=True)
def sleep(x):
    ready()
    time.sleep(600)
def freeze(x):
    os.kill({own_server.process.pid}, signal.SIGSTOP)
    ready()
    return 1.0, x
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    client = gradus.Client()
    {BLOCKED[wait]}
""")
    with subprocess.Popen(
        [sys.executable, path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=with_engine(GRADUS_SERVER=own_server.address),
        start_new_session=True,
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            os.killpg(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=20)[1]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == -signal.SIGINT, errors


def test_session_goes_on_after_ctrl_c_at_any_moment(script):
    script("""
    import random, signal
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 0.001)  # A finaliser swallows it.
    session = make(gradus.Client(), ephemeral=True)
    random.seed(0)
    for _ in range(150):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(0.002, 0.01))
            descend(session, 1000)
            raise AssertionError("it was not interrupted")
        except KeyboardInterrupt:
            session.refresh()
        assert session.solution()[0] <= -session.progress.steps
    """)
