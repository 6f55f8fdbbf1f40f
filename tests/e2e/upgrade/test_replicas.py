"""A rolling upgrade of replicas that share one PostgreSQL database."""

import concurrent.futures
import contextlib
import threading
import time

import answers
import pytest
from api_0_1 import Api, request_type
from harness import Server, wait_until
from releases import RELEASE_0_1, TODAY
from scenarios import Player, Scenario

pytestmark = [pytest.mark.upgrade, pytest.mark.parametrize("database", ["postgres"])]


class Counter:
    """A session whose point rises by 1 with each step, so that it counts the steps applied."""

    def __init__(self, api, name, size):
        self.scenario = Scenario(name, "gradient_descent", hyperparameters={"learning_rate": 1})
        self.size = size
        self.acknowledged = 0
        start = {"values": [0] * size}
        api.call("default", "CreateSession", self.scenario.creation(initial_point=start))

    def step(self, number):
        return request_type("Step")(
            session_id=self.scenario.id, step=number, gradient={"values": [-1] * self.size}
        )

    def count_until(self, api, stop):
        while not stop.is_set():
            if api.outcome("default", "Step", self.step(self.acknowledged + 1)) == "OK":
                self.acknowledged += 1
            else:
                time.sleep(0.01)

    def point(self, api):
        return set(Player(self.scenario).read(api, "SOLUTION")[1])


def test_running_replica_of_0_1_cannot_write_and_loses_no_acknowledged_step(store, old):
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        before = stack.enter_context(Api(stack.enter_context(store.server(RELEASE_0_1, "old"))))
        idle = Counter(before, "idle", 1)
        # The steps of the last one are stored in two pieces, each in a transaction of its own.
        counters = [Counter(before, f"counter-{i}", n) for i, n in enumerate([1, 1, 500, 140_000])]
        with concurrent.futures.ThreadPoolExecutor(len(counters)) as pool:
            counting = [pool.submit(counter.count_until, before, stop) for counter in counters]
            try:
                wait_until(lambda: min(counter.acknowledged for counter in counters) >= 3)
                after = stack.enter_context(Api(stack.enter_context(store.server(TODAY, "new"))))
            finally:
                stop.set()
            for thread in counting:
                thread.result()

        name = {"session_id": idle.scenario.id}
        writes = {
            "Step": idle.step(1),
            "CreateSession": Scenario("late", "adam").creation(),
            "UpdateSession": request_type("UpdateSession")(spec={"stop": {"max_steps": 1}}, **name),
            "ForkSession": request_type("ForkSession")(new_session_id="late-fork", **name),
            "DeleteSession": request_type("DeleteSession")(**name),
        }
        # A batch succeeds as a call, and reports a failure for each step.
        batch = before.call("default", "BatchStep", steps=[idle.step(1)])
        assert batch.results[0].HasField("error")
        for call, request in writes.items():
            assert before.outcome("default", call, request) != "OK", call
        assert Player(idle.scenario).call(after, "GetSession").session.revision == 0

        for counter in counters:
            # The step after the last acknowledged one may have been applied, as after any failure.
            last = counter.acknowledged
            assert counter.point(after) in ({last}, {last + 1})
            assert after.call("default", "Step", counter.step(last)).replayed
            after.call("default", "Step", counter.step(last + 1))
            assert counter.point(after) == {last + 1}
        keys = {counter.scenario.key for counter in [idle, *counters]}
        answers.check_nothing_is_lost(after, old.scenarios, old.answers, besides=keys)
    assert store.leftovers() == set()


def test_replicas_that_start_together_migrate_once(store, old):
    servers = [store.server(TODAY, name) for name in ("first", "second")]
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.stop)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(Server.start, servers))
        for server in servers:
            with Api(server) as api:
                answers.check_nothing_is_lost(api, old.scenarios, old.answers)
    assert sum("upgraded the store" in server.log.read_text() for server in servers) == 1
    assert (store.version(), store.leftovers()) == (2, set())
