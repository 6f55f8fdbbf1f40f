"""The two long trials of `./dev soak`, which tests/e2e/faults/test_soak.py runs briefly."""

import collections
import concurrent.futures
import logging
import random
import shutil
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from harness import BUILD, Server, wait_until

import gradus


def gradient(step, size):
    """Whole numbers that differ from step to step, so their sum shows a step lost or repeated."""
    return (np.arange(size) * 31 + step * step) % 101 - 50.0


class Load:
    """Clients that step sessions of every kind through kills, and check each reply against a sum."""

    def __init__(self, address):
        self.address = address
        self.stopping = threading.Event()
        self.acknowledged = collections.Counter()
        self.jobs = {
            "small": lambda: self.step_alone("small", 3),
            "large": lambda: self.step_alone("large", 20_000),
            "rows": self.step_rows,
            "batch": self.step_in_batches,
            "rounds": self.leave_contributions,
            "churn": self.create_and_delete,
        }

    def create(self, name, size, **settings):
        client = gradus.Client(self.address)
        return client, client.create(
            np.zeros(size), "gradient_descent", session_id=name, learning_rate=1, **settings
        )

    def steps(self, name):
        while not self.stopping.is_set():
            yield self.acknowledged[name] + 1
            self.acknowledged[name] += 1

    def step_alone(self, name, size):
        _, session = self.create(name, size)
        expected = np.zeros(size)
        for step in self.steps(name):
            expected -= gradient(step, size)
            assert session.tell(gradient(step, size)).steps == step
            assert np.array_equal(session.ask(), expected)

    def step_rows(self):
        _, session = self.create("rows", (5000, 4), row_size=4)
        expected = np.zeros((5000, 4))
        for step in self.steps("rows"):
            row = step * 7 % 5000
            expected[row] -= gradient(step, 4)
            assert session.tell(gradient(step, 4), rows=[row]).steps == step
        assert np.array_equal(session.solution(), expected)

    def step_in_batches(self):
        client, first = self.create("batch", 5)
        sessions = [first, *(first.fork(f"batch-{number}") for number in range(4))]
        expected = np.zeros(5)
        for step in self.steps("batch"):
            expected -= gradient(step, 5)
            told = client.tell_all([(session, gradient(step, 5)) for session in sessions])
            assert [progress.steps for progress in told] == [step] * 5
            assert all(np.array_equal(session.ask(), expected) for session in sessions)

    def leave_contributions(self):
        client, first = self.create("rounds", 4, workers=2, worker=0)
        second = client.open("rounds", worker=1)
        expected = np.zeros(4)
        for step in self.steps("rounds"):
            expected -= gradient(step, 4)
            first.refresh()
            assert first.tell(3 * gradient(step, 4), wait=False).steps == step - 1
            assert second.tell(-gradient(step, 4), wait=False).steps == step
            assert np.array_equal(second.ask(), expected)

    def create_and_delete(self):
        client = gradus.Client(self.address)
        for step in self.steps("churn"):
            session = client.create(gradient(step, 10_000), "adam", session_id=f"churn-{step}")
            assert [found.id for found in client.list() if "churn" in found.id] == [session.id]
            assert np.array_equal(session.solution(), gradient(step, 10_000))
            session.delete()


def kill_under_load(folder, kills):
    """Returns the count of the calls that were acknowledged. Each of them has been checked."""
    draw = random.Random(0)
    with Server(folder) as server, concurrent.futures.ThreadPoolExecutor(8) as pool:
        load = Load(server.address)
        jobs = [pool.submit(job) for job in load.jobs.values()]
        try:
            for _ in range(kills):
                # The kill must fall among commits, so it waits until clients have found the server.
                before = load.acknowledged.total()
                wait_until(
                    lambda before=before: load.acknowledged.total() > before
                    or any(job.done() for job in jobs)
                )
                if any(job.done() for job in jobs):
                    break
                time.sleep(draw.random() * 0.04)
                server.crash_and_restart()
                assert "damaged" not in server.log.read_text(), server.log.read_text()
        finally:
            load.stopping.set()
        for job in jobs:
            job.result()
        server.run("--check")
    assert set(load.acknowledged) == set(load.jobs)
    return load.acknowledged


def _crashed_store(folder):
    """Returns a killed server, and the export of each of its sessions."""
    server = Server(folder).start()
    client = gradus.Client(server.address)
    kinds = [("adam", 3), ("lbfgs", 40), ("momentum", 900), ("adam", 9000), ("nesterov", 1)]
    sessions = [
        client.create(np.ones(size), method, session_id=f"s{number}")
        for number, (method, size) in enumerate(kinds * 4)
    ]
    for steps in (3, 2):
        # The first steps end up in the database, and the others only in its log.
        server.crash_and_restart()
        for session in sessions[:: 4 - steps] * steps:
            curvatures = np.linspace(1, 50, session.size)
            session.tell(curvatures * session.ask(), curvatures @ session.ask() ** 2 / 2)
    exports = {session.id: session.export() for session in sessions}
    server.kill()
    return server, exports


def flip_bits(folder, flips):
    """Returns, by file and outcome, how many flips there were. Any silent loss or crash is an error."""
    draw = random.Random(0)
    crashed, exports = _crashed_store(folder / "crashed")
    files = sorted(
        path for path in crashed.data.rglob("*") if path.is_file() and path.stat().st_size
    )
    kinds = collections.defaultdict(list)
    for path in files:
        kinds[path.relative_to(crashed.data).parts[0]].append(path)
    outcomes = collections.Counter()
    for _ in range(flips):
        kind = draw.choice([*kinds, "gradus.db", "gradus.db-wal"])
        path = draw.choice(kinds[kind])
        data = bytearray(path.read_bytes())
        # Half of the flips avoid zeros, since so much of these files is unused.
        place = draw.randrange(len(data))
        while draw.random() < 0.5 and not data[place]:
            place = int(draw.choice(np.flatnonzero(np.frombuffer(data, "u1"))))
        data[place] ^= 1 << draw.randrange(8)
        server = Server(folder / "trial")
        shutil.rmtree(server.data, ignore_errors=True)
        shutil.copytree(crashed.data, server.data)
        (server.data / path.relative_to(crashed.data)).write_bytes(data)
        outcomes[kind, _outcome_of(server, exports, f"byte {place} of {path.name}")] += 1
    return outcomes


def _outcome_of(server, exports, flip):
    try:
        server.start()
    except AssertionError:
        assert server.process.returncode == 1, flip
        copy = Server(server.data.parent / "copy")
        shutil.rmtree(copy.data, ignore_errors=True)
        server.run("--salvage", copy.data)
        return "refused to start; salvaged: " + _outcome_of(copy, exports, flip)
    damaged = 0
    try:
        with gradus.Client(server.address, retry_timeout=5) as client:
            for name, export in exports.items():
                try:
                    assert client.open(name).export() == export, flip
                except gradus.DataLoss:
                    damaged += 1
                    client.delete(name)
            assert len(client.list()) == len(exports) - damaged, flip
            client.create([1], "adam").tell([1])
    finally:
        server.kill()
    return f"{damaged} of {len(exports)} sessions gave DATA_LOSS"


def main():
    logging.getLogger("gradus").setLevel(logging.ERROR)  # Clients would report every kill.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        began = time.monotonic()
        print("| Flipped bit in | Outcome | Times |\n|---|---|---|")
        for (kind, outcome), times in sorted(flip_bits(Path(folder), 2000).items()):
            print(f"| {kind} | {outcome} | {times} |", flush=True)
        acknowledged = kill_under_load(Path(folder) / "killed", 10_000)
        print(f"10,000 kills, with nothing lost or repeated among: {dict(acknowledged)}")
        print(f"It took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
