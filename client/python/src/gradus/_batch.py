"""Many small steps in one call."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from gradus import _chunks, _errors
from gradus._connection import Connection
from gradus._errors import GradusError, InvalidArgument, Unavailable
from gradus._progress import Progress
from gradus._session import Session
from gradus.v1 import step_pb2

Answer = tuple[Session, ArrayLike] | tuple[Session, ArrayLike, float | None]


def tell_all(connection: Connection, answers: Sequence[Answer]) -> list[Progress | GradusError]:
    sessions = [answer[0] for answer in answers]
    if len({session.uid for session in sessions}) < len(sessions):
        raise InvalidArgument("a session has one pending query, so it can be in a batch only once")
    request = step_pb2.BatchStepRequest()
    for answer in answers:
        step, gradient = answer[0]._compose(*answer[1:])
        step.gradient.raw = gradient.tobytes()
        step.gradient.raw_type = _chunks.wire_type(gradient.dtype)
        request.steps.append(step)

    def attempt() -> list[step_pb2.StepResponse | GradusError]:
        metadata = connection.metadata(sessions[0].id if sessions else None)
        results = connection.stub.BatchStep(request, metadata=metadata).results
        outcomes = [_errors.from_batch(r.error) if r.HasField("error") else r.step for r in results]
        for outcome in outcomes:
            if isinstance(outcome, Unavailable):
                raise outcome  # To be sent again; the others will be replays.
        return outcomes

    results: list[Progress | GradusError] = []
    for session, step, outcome in zip(
        sessions, request.steps, connection.retry(attempt), strict=True
    ):
        if not isinstance(outcome, GradusError):
            session._take(step, outcome, iter([outcome.next.point.raw]))
        results.append(outcome if isinstance(outcome, GradusError) else session.progress)
    return results
