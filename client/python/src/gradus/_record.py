"""The evaluations that a session has kept."""

import datetime
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gradus._channel import Link
from gradus._chunks import Array
from gradus._stepper import Stepper
from gradus.v1 import record_pb2


class Evaluation(NamedTuple):
    """One evaluation in the record. What did not come with it is None."""

    step: int  # Rewinding to one less takes it back.
    point: Array | None  # It is None only for an asynchronous worker.
    value: float | None  # For residuals, this is their cost.
    gradient: Array | None
    accepted: bool  # The solution moved to this point, or started there.
    note: str
    time: datetime.datetime
    job: int  # Its number within the step.
    failed: bool
    residuals: Array | None
    jacobian: Array | None
    rows: list[int] | None  # If it is set, the point and the gradient hold only these.


def _from_parts(session: Stepper, parts: list[record_pb2.Evaluation]) -> Evaluation:
    first = parts[0]
    rows = [row for part in parts for row in part.rows.indices] if first.HasField("rows") else None
    shape = session.shape if rows is None else (len(rows), session.row_size)

    def vector(name: Any, shape: tuple[int, ...]) -> Array | None:
        raw = b"".join(getattr(part, name).raw for part in parts)
        flat = np.frombuffer(raw, session._state_dtype)
        return flat.reshape(shape) if first.HasField(name) else None

    return Evaluation(
        step=first.step,
        point=vector("point", shape),
        value=first.value if first.HasField("value") else None,
        gradient=vector("gradient", shape),
        accepted=first.accepted,
        note=first.note,
        time=first.time.ToDatetime(datetime.timezone.utc),
        job=first.number,
        failed=first.failed,
        residuals=vector("residuals", (-1,)),
        jacobian=vector("jacobian", (-1, session.size)),
        rows=rows,
    )


def read(session: Stepper, after_step: int) -> Iterator[Evaluation]:
    request = record_pb2.ReadEvaluationsRequest(
        session_id=session.id, session_uid=session.uid, after_step=after_step, raw=True
    )
    connection = session._connection
    call: Any = None

    def next_page(link: Link) -> list[list[record_pb2.Evaluation]] | None:
        """Reads on until no evaluation is left unfinished, and gives the parts of each."""
        nonlocal call
        stream, call = call, None  # If this stream breaks, the retry opens another.
        stream = stream or link.stub.ReadEvaluations(
            request, metadata=connection.metadata(session.id)
        )
        wholes: list[list[record_pb2.Evaluation]] = []
        for page in stream:
            for part in page.evaluations:
                if not wholes or not wholes[-1][-1].more:
                    wholes.append([])
                wholes[-1].append(part)
            if wholes and not wholes[-1][-1].more:
                call = stream
                return wholes
        return None

    shown = (0, 0)
    try:
        while wholes := connection.retry(next_page):
            for parts in wholes:
                # A new stream goes on from the last step, of which some may have been shown.
                if (parts[0].step, parts[0].number) > shown:
                    shown = (parts[0].step, parts[0].number)
                    request.after_step = parts[0].step - 1
                    yield _from_parts(session, parts)
    finally:
        if call is not None:
            call.cancel()
