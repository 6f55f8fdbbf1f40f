"""Sessions of every kind that release 0.1 can store, and the client that steps them.

A step's inputs depend only on the scenario and the pending query, in arithmetic that gives the same
bits on every machine. So two servers that hold the same session are told the same things.
"""

import dataclasses
import itertools

import numpy as np
from api_0_1 import request_type

HYPERGRADIENT_RULES = ("sgd_hd", "sgdn_hd", "adam_hd")
PLAIN_RULES = (
    *("gradient_descent", "momentum", "nesterov", "adagrad", "rmsprop", "adadelta", "adam"),
    *("adamw", "amsgrad", "nadam", "radam", "adamax", "yogi", "lion"),
)
LINE_SEARCHES = ("lbfgs", "steepest_descent", "cg_fletcher_reeves", "cg_polak_ribiere")
SEARCHES = (*LINE_SEARCHES, "cg_linear")
METHODS = (*PLAIN_RULES, *HYPERGRADIENT_RULES, *SEARCHES)

DATA_TYPES = {"f4": "DATA_TYPE_FLOAT32", "f8": "DATA_TYPE_FLOAT64"}
WANT_PRODUCT = 3
RETRY_WINDOW = 64
SEARCH_TOLERANCE = 1e-4

# Besides these two, an action is a number of steps or the fields of an UpdateSessionRequest.
FAIL = "say that one trial failed"
STALL = "say that trials failed until the search gives up"


def update(**spec):
    return {"spec": spec}


def unset(*paths):
    return {"update_mask": {"paths": paths}}


def raw(values, dtype="f8"):
    return {"raw": np.asarray(values, dtype).tobytes(), "raw_type": DATA_TYPES[dtype]}


@dataclasses.dataclass(frozen=True)
class Scenario:
    id: str
    method: str
    dtype: str = "f8"
    size: int = 6
    tenant: str = "default"
    hyperparameters: dict = dataclasses.field(default_factory=dict)
    spec: dict = dataclasses.field(default_factory=dict)  # The other fields of its SessionSpec.
    upper: float | np.ndarray | None = None  # If this is set, there is a lower bound of -3 too.
    # The actions that end up in its snapshot, in its log, and in the log's part in the -wal file.
    script: tuple = ([2], [3], [])
    made_by: str = "CreateSession"  # A fork or an import is made after the first part.
    tells_values: bool = False
    tells_rates: bool = False
    wire: str | None = None  # This is "values", "f4" or "f8". By default it is the state's type.
    state: str | None = "RUNNING"  # Where the script must leave it, if that is known.
    later_steps: int = 6  # How far a rule is followed after the upgrade.

    @property
    def key(self):
        return f"{self.tenant}/{self.id}"

    @property
    def is_search(self):
        return self.method in SEARCHES

    @property
    def workers(self):
        return self.spec.get("workers", {})

    @property
    def start(self):
        return np.arange(self.size) / self.size * 2 - 2

    @property
    def minimum(self):
        return np.minimum(np.ones(self.size), np.inf if self.upper is None else self.upper)

    def full_spec(self):
        spec = {"method": {self.method: self.hyperparameters}, "data_type": DATA_TYPES[self.dtype]}
        if self.is_search and self.dtype == "f4":
            spec["stop"] = {"gradient_tolerance": SEARCH_TOLERANCE}
        if self.upper is not None:
            spec["bounds"] = {"lower": {"values": [-3]}, "upper": raw(np.atleast_1d(self.upper))}
        return spec | self.spec

    def creation(self, **changes):
        fields = {"session_id": self.id, "spec": self.full_spec(), "initial_point": raw(self.start)}
        return request_type("CreateSession")(**fields | changes)

    def evaluate(self, x, wants_product):
        """The value and gradient of Σ cᵢdᵢ²/2, with d = x − 1 and cᵢ from 1 to 10.

        Line searches get Σ cᵢdᵢ⁴/4 on top, so that they take several trials.
        """
        curvature, d = 1 + 9 * np.arange(self.size) / self.size, x - 1
        if wants_product:
            return None, curvature * x
        quartic = d * d if self.method in LINE_SEARCHES else 0
        value = np.cumsum(curvature * d * d * (0.5 + quartic / 4))[-1]
        return value, curvature * d * (1 + quartic)


class Player:
    """Takes one scenario's session through its actions, and keeps what was acknowledged."""

    def __init__(self, scenario):
        self.scenario = scenario
        self.made_with = None  # The request that made the session.
        self.acknowledged = {}  # The requests of the latest steps, by step.

    def call(self, api, call, **fields):
        return api.call(self.scenario.tenant, call, **{"session_id": self.scenario.id} | fields)

    def read(self, api, kind, **fields):
        """The first message of ReadPoint, and the whole vector."""
        chunks = self.call(
            api, "ReadPoint", kind=f"POINT_KIND_{kind}", raw_type="DATA_TYPE_FLOAT64", **fields
        )
        return chunks[0], np.frombuffer(b"".join(chunk.point.raw for chunk in chunks))

    def export(self, api):
        return b"".join(piece.data for piece in self.call(api, "ExportSession"))

    def play(self, api, part):
        scenario = self.scenario
        if part == 0:
            self.made_with = scenario.creation(request_id=f"create {scenario.key}")
            api.call(scenario.tenant, "CreateSession", self.made_with)
        for action in scenario.script[part]:
            self.act(api, action)
        if part == 0 and scenario.made_by != "CreateSession":
            self._replace_with_copy(api)

    def act(self, api, action):
        if isinstance(action, dict):
            self.call(api, "UpdateSession", **action)
            return
        for _ in range({FAIL: 1, STALL: 1000}.get(action, action)):
            if not self._step(api, failed=action in (FAIL, STALL)):
                break

    def _replace_with_copy(self, api):
        scenario = self.scenario
        export = self.export(api)
        self.call(api, "ForkSession", new_session_id="parent")
        self.call(api, "DeleteSession")
        fields = (
            {"session_id": "parent", "new_session_id": scenario.id}
            if scenario.made_by == "ForkSession"
            else {"session_id": scenario.id, "data": export}
        )
        self.made_with = request_type(scenario.made_by)(request_id=f"copy {scenario.key}", **fields)
        api.call(scenario.tenant, scenario.made_by, self.made_with)
        self.call(api, "DeleteSession", session_id="parent")

    def _step(self, api, failed):
        """Answers the pending query. Returns False if there is none."""
        scenario = self.scenario
        query, x = self.read(api, "NEXT")
        if query.step == 0:
            return False
        requests = [self._answer(api, query, x, rank, failed) for rank in self._ranks(query.step)]
        for reply in [api.begin(scenario.tenant, "Step", request) for request in requests]:
            assert not reply.result().replayed, scenario.key
        self.acknowledged[query.step] = requests
        self.acknowledged.pop(query.step - RETRY_WINDOW, None)
        return True

    def _ranks(self, step):
        workers = self.scenario.workers
        if not workers:
            return [None]
        if "asynchronous" in workers or "quorum" in workers.get("rounds", {}):
            return [step % workers["count"]]
        return range(workers["count"])

    def _answer(self, api, query, x, rank, failed):
        scenario, step = self.scenario, query.step
        request = request_type("Step")(session_id=scenario.id, step=step, worker=rank)
        if "asynchronous" in scenario.workers:
            request.step = max(1, step - step % 2)  # Every other gradient is stale.
            request.sequence = self.read(api, "NEXT", worker=rank)[0].next_sequence
        elif rank is not None:
            request.weight = 1 + rank
        if failed:
            request.failed = True
            return request

        value, gradient = scenario.evaluate(x, wants_product=query.want == WANT_PRODUCT)
        scale = 1 + (rank or 0) / 4
        if value is not None and (scenario.is_search or scenario.tells_values):
            request.value = scale * value
        if row_size := scenario.spec.get("row_size"):
            table = gradient.reshape(-1, row_size)
            # The first row is named twice, and so is summed.
            rows = [(step * 7919 + offset + (rank or 0)) % len(table) for offset in (0, 1, 0)]
            request.rows.indices.extend(rows)
            gradient = table[rows].ravel()
        if scenario.tells_rates:
            rates = [
                (1 + (step + i) % 3) / 128 for i in range(len(scenario.spec.get("groups", ())))
            ]
            if rates and step % 2:
                request.group_learning_rates.extend(rates)
            else:
                request.learning_rate = (1 + step % 3) / 128
        if scenario.wire == "values":
            request.gradient.values.extend(scale * gradient)
        else:
            vector = raw(scale * gradient, scenario.wire or scenario.dtype)
            request.gradient.MergeFrom(type(request.gradient)(**vector))
        return request

    def retries(self):
        """Some requests that a retry may repeat: the oldest, the newest and a failed trial."""
        steps = list(self.acknowledged.values())
        failed = [requests for requests in steps[1:-1] if requests[0].failed]
        oldest = steps[:-1][:1] if self.scenario.size < 1000 else []
        return list(itertools.chain(*oldest, *failed[:1], *steps[-1:]))
