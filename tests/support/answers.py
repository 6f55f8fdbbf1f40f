"""Records what release 0.1 answers about its sessions, and holds another server to that.

The answers are plain data, by each scenario's key, so that they can be kept in a JSON file.
"""

import base64
import contextlib
import hashlib
import math

import grpc
import numpy as np
from api_0_1 import TENANTS, Api, request_type
from google.protobuf.json_format import MessageToDict
from scenarios import SEARCH_TOLERANCE, Player, raw, unset, update

DIAGNOSED_METHODS = ("gradient_descent", "momentum", "nesterov")
# An import gives these fields new values.
IDENTITY = ("uid", "revision", "create_time", "update_time")


def _plain(message):
    return MessageToDict(message, preserving_proto_field_name=True)


def _bits(vector):
    if vector.size > 16:
        return hashlib.sha256(vector.tobytes()).hexdigest()
    return " ".join(map(repr, vector.tolist()))


def _progress(message):
    """One line. The wording of a stop reason is free to improve, so only its presence shows."""
    fields = _plain(message)
    numbers = (fields.get(name, "-") for name in ("value", "gradient_norm", "learning_rate"))
    state = fields["state"].removeprefix("SESSION_STATE_")
    reason = " with a reason" if message.stop_reason else ""
    return f"{state} {message.steps} {message.iterations} {' '.join(map(str, numbers))}{reason}"


def _description(session):
    return _plain(session) | {"progress": _progress(session.progress)}


def _encode(request):
    return base64.b64encode(request.SerializeToString()).decode()


def _decode(call, text):
    return request_type(call).FromString(base64.b64decode(text))


def _position(api, player):
    """Where a session stands, and what its diagnosis says."""
    query, point = player.read(api, "NEXT")
    position = {
        "progress": _progress(query.progress),
        "query": [query.step, query.want, _bits(point)],
        "solution": _bits(player.read(api, "SOLUTION")[1]),
    }
    if player.scenario.method in DIAGNOSED_METHODS:
        found = _plain(player.call(api, "DiagnoseSession"))
        position["diagnosis"] = {
            f"{part}.{name}": value
            for part in ("stiffest", "flattest", "suggestion")
            for name, value in found.get(part, {}).items()
            if not isinstance(value, dict | list)
        }
    return position


def observe(api, scenario):
    """All that reads can tell about a session."""
    player = Player(scenario)
    seen = _position(api, player) | {
        "session": _description(player.call(api, "GetSession").session),
        "bounds": [_bits(player.read(api, f"{side}_BOUND")[1]) for side in ("LOWER", "UPPER")],
        "history": [
            _progress(entry) for part in player.call(api, "ReadHistory") for entry in part.entries
        ],
    }
    if "asynchronous" in scenario.workers:
        seen["sequences"] = [
            player.read(api, "NEXT", worker=rank)[0].next_sequence
            for rank in range(scenario.workers["count"])
        ]
    return seen


def record(server, scenarios):
    """Plays the scenarios on a server that is not yet started, and ends by killing it.

    Returns the answers, which lack their endings, and an export of each session.
    """
    players = [Player(scenario) for scenario in scenarios]

    def play(api, part):
        for player in players:
            player.play(api, part)

    with server, Api(server) as api:  # The clean stop takes a snapshot of each session.
        play(api, 0)
    with server, Api(server) as api:
        play(api, 1)
        server.kill()
    server.start().stop()  # This empties the -wal file, and leaves the sessions' logs as they are.
    with server, Api(server) as api:
        play(api, 2)
        answers = {
            player.scenario.key: {
                "seen": observe(api, player.scenario),
                "made_with": _encode(player.made_with),
                "retries": [_encode(request) for request in player.retries()],
            }
            for player in players
        }
        exports = {player.scenario.key: player.export(api) for player in players}
        server.kill()
    for scenario in scenarios:
        progress = answers[scenario.key]["seen"]["progress"]
        assert progress.startswith(scenario.state or ""), f"{scenario.key} is at {progress}"
    return answers, exports


def record_endings(api, scenarios, answers):
    """Adds to the answers where each rule goes from here."""
    rules = [scenario for scenario in scenarios if not scenario.is_search]
    _go_on(api, rules, crash=False)
    for scenario in rules:
        answers[scenario.key]["ending"] = _position(api, Player(scenario))


def _go_on(api, scenarios, crash):
    """Reopens the sessions that have stopped. Then rules take some steps, and searches finish."""
    players = [Player(scenario) for scenario in scenarios]
    for player in players:
        if player.read(api, "NEXT")[0].step == 0:
            tighter = update(stop={"gradient_tolerance": SEARCH_TOLERANCE, "max_steps": 10_000})
            player.act(api, tighter if player.scenario.is_search else unset("stop"))
        player.act(api, 2)
    if crash:
        api.crash_and_restart()
    for player in players:
        player.act(api, 5000 if player.scenario.is_search else player.scenario.later_steps - 2)


@contextlib.contextmanager
def _about(scenario):
    try:
        yield
    except (AssertionError, grpc.RpcError) as failure:
        raise AssertionError(f"session {scenario.key}: {failure}") from failure


def _assert_same(actual, expected, path=""):
    if "/diagnosis/" in path and isinstance(actual, float) and isinstance(expected, float):
        # It comes from an eigenvalue solver, on nearly parallel steps. Eigen 3.4 and 5 differ there
        # from the sixth figure on, and advice is given to three.
        assert math.isclose(actual, expected, rel_tol=1e-4), f"{path} is {actual}, not {expected}"
    elif isinstance(expected, dict) and isinstance(actual, dict):
        for name in sorted(expected.keys() | actual.keys()):
            _assert_same(actual.get(name), expected.get(name), f"{path}/{name}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            _assert_same(*pair, f"{path}/{i}")
    else:
        assert actual == expected, f"{path} is {actual!r:.500}, not {expected!r:.500}"


def check_listing(api, scenarios, answers, besides=()):
    """Each tenant's list has its sessions and no others, apart from the keys in `besides`."""
    listed = {
        f"{tenant}/{session.id}": _description(session)
        for tenant in TENANTS
        for session in api.list(tenant)
        if f"{tenant}/{session.id}" not in besides
    }
    assert list(listed) == sorted(scenario.key for scenario in scenarios), list(listed)
    _assert_same(listed, {key: answers[key]["seen"]["session"] for key in listed})


def check_reads(api, scenarios, answers, imported=False):
    for scenario in scenarios:
        with _about(scenario):
            seen, expected = observe(api, scenario), answers[scenario.key]["seen"]
            if imported:
                seen["session"] |= {name: expected["session"].get(name) for name in IDENTITY}
            _assert_same(seen, expected)


def _with_other_inputs(request):
    """Copies of a step's request, each of which differs from it in one input."""

    def changed(**fields):
        other = type(request)()
        other.CopyFrom(request)
        for name in fields:
            other.ClearField(name)
        other.MergeFrom(type(request)(**fields))
        return other

    if request.failed:
        return
    vector = request.gradient
    dtype = "f4" if vector.raw_type == type(vector)(**raw([], "f4")).raw_type else "f8"
    gradient = np.array(vector.values or np.frombuffer(vector.raw, dtype))
    gradient[-1] += 1
    yield changed(gradient=raw(gradient))
    for name in ("value", "learning_rate", "weight"):
        if request.HasField(name):
            yield changed(**{name: 2 * getattr(request, name) + 1})
    if request.group_learning_rates:
        yield changed(group_learning_rates=[2 * rate for rate in request.group_learning_rates])
    if request.HasField("rows"):
        first, second, _ = request.rows.indices
        yield changed(rows={"indices": [second, first, second]})


def check_retries(api, scenarios, answers):
    """A step that 0.1 acknowledged is replayed, and the same step with other inputs is refused."""
    for scenario in scenarios:
        with _about(scenario):
            expected = answers[scenario.key]
            for text in expected["retries"]:
                request = _decode("Step", text)
                reply = api.call(scenario.tenant, "Step", request)
                assert reply.replayed, f"step {request.step} was applied again"
                _assert_same(_progress(reply.progress), expected["seen"]["progress"], "progress")
                others = list(_with_other_inputs(request))
                if request.failed:
                    request.failed, request.value = False, 1
                    request.gradient.values.extend(np.ones(scenario.size))
                    others.append(request)
                for other in others:
                    outcome = api.outcome(scenario.tenant, "Step", other)
                    assert outcome == "ABORTED", f"step {other.step} with other inputs: {outcome}"


def check_request_ids(api, scenarios, answers):
    """The request that made a session finds it again, and one with another id does not."""
    for scenario in scenarios:
        if scenario.made_by == "ForkSession":
            # A repeated fork needs a parent, and the first one was deleted.
            Player(scenario).call(api, "ForkSession", new_session_id="parent")
        with _about(scenario):
            expected = answers[scenario.key]
            request = _decode(scenario.made_by, expected["made_with"])
            found = api.call(scenario.tenant, scenario.made_by, request).session
            _assert_same(_description(found), expected["seen"]["session"])
            request.request_id = "another"
            outcome = api.outcome(scenario.tenant, scenario.made_by, request)
            assert outcome == "ALREADY_EXISTS", f"another request_id: {outcome}"
        if scenario.made_by == "ForkSession":
            Player(scenario).call(api, "DeleteSession", session_id="parent")


def _other_creations(scenario):
    """Changes to the request that made a session, by what they change."""
    spec, start = scenario.full_spec(), scenario.start
    start[-1] -= 0.5
    yield "start", {"initial_point": raw(start)}
    other_type = "DATA_TYPE_FLOAT32" if scenario.dtype == "f8" else "DATA_TYPE_FLOAT64"
    yield "data_type", {"spec": spec | {"data_type": other_type}}
    if scenario.method != "cg_linear":
        name = "max_move" if scenario.is_search else "learning_rate"
        method = {scenario.method: scenario.hyperparameters | {name: 0.4375}}
        yield name, {"spec": spec | {"method": method}}
    for name in spec.keys() - {"method", "data_type", "stop"}:
        yield f"no {name}", {"spec": {key: spec[key] for key in spec if key != name}}
    others = {
        "ttl": {"seconds": 12_345},
        "schedule": {"warmup_steps": 12_345},
        "clipping": {"max_norm": 12_345},
        "groups": [{"size": scenario.size}],
        "workers": scenario.workers | {"count": 9},
        "bounds": {"lower": {"values": [-3]}, "upper": raw(np.full(scenario.size, 9))},
    }
    for name in spec.keys() & others.keys():
        yield name, {"spec": spec | {name: others[name]}}


def check_resuming(api, scenarios):
    """The request that made a session resumes it as it stands, and any other is refused."""
    for scenario in scenarios:
        with _about(scenario):
            before = Player(scenario).call(api, "GetSession").session
            for what, changes in _other_creations(scenario):
                other = scenario.creation(resume=True, request_id="other", **changes)
                outcome = api.outcome(scenario.tenant, "CreateSession", other)
                assert outcome == "ALREADY_EXISTS", f"resuming with a change ({what}): {outcome}"
            again = scenario.creation(resume=True, request_id="rerun")
            resumed = api.call(scenario.tenant, "CreateSession", again).session
            _assert_same(_description(resumed), _description(before))


def check_rules_go_on(api, scenarios, answers):
    """Rules reach the bits that they reached under 0.1, with a crash on the way."""
    rules = [scenario for scenario in scenarios if not scenario.is_search]
    _go_on(api, rules, crash=True)
    for scenario in rules:
        with _about(scenario):
            _assert_same(_position(api, Player(scenario)), answers[scenario.key]["ending"])


def check_searches_go_on(api, scenarios):
    """Searches reach the minimum, with a crash on the way. Their bits may differ from 0.1's."""
    searches = [scenario for scenario in scenarios if scenario.is_search]
    _go_on(api, searches, crash=True)
    for scenario in searches:
        with _about(scenario):
            first, solution = Player(scenario).read(api, "SOLUTION")
            assert _progress(first.progress).startswith("CONVERGED"), first.progress
            # No curvature is below 1, so no coordinate's error is above the gradient tolerance.
            np.testing.assert_allclose(solution, scenario.minimum, rtol=0, atol=SEARCH_TOLERANCE)


def check_nothing_is_lost(api, scenarios, answers, besides=()):
    """All the checks that change no session."""
    check_listing(api, scenarios, answers, besides)
    check_retries(api, scenarios, answers)
    check_reads(api, scenarios, answers)


def import_all(api, scenarios, exports):
    for scenario in scenarios:
        with _about(scenario):
            Player(scenario).call(api, "ImportSession", data=exports[scenario.key])
