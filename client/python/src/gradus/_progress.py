"""Where a session stands."""

from typing import Literal, NamedTuple

from gradus.v1 import session_pb2

State = Literal["running", "converged", "step_limit", "stalled"]

_STATES: dict[int, State] = {
    session_pb2.SESSION_STATE_RUNNING: "running",
    session_pb2.SESSION_STATE_CONVERGED: "converged",
    session_pb2.SESSION_STATE_STEP_LIMIT: "step_limit",
    session_pb2.SESSION_STATE_STALLED: "stalled",
}


class Progress(NamedTuple):
    """Where a session stands. The value and max|g| are of the latest accepted evaluation."""

    state: State
    stop_reason: str
    steps: int
    iterations: int
    value: float | None
    gradient_norm: float | None
    learning_rate: float | None


def from_message(message: session_pb2.Progress) -> Progress:
    return Progress(
        _STATES[message.state],
        message.stop_reason,
        message.steps,
        message.iterations,
        message.value if message.HasField("value") else None,
        message.gradient_norm if message.HasField("gradient_norm") else None,
        message.learning_rate if message.HasField("learning_rate") else None,
    )
