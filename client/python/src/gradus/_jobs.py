"""Jobs: the evaluations that a session's query needs, for workers to claim and report."""

import datetime
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradus import _chunks, _progress, _spec
from gradus._chunks import Array
from gradus._errors import InvalidArgument
from gradus._progress import Progress
from gradus._stepper import WANTS, Stepper
from gradus.v1 import job_pb2

Seconds = float | datetime.timedelta

_MOST_AT_ONCE = 3000


class Job:
    """One evaluation for a worker to make. `Session.claim` hands these out.

    `want` says what to evaluate at `point`. `step` and `number` name the job in the record.
    """

    def __init__(self, session: Stepper, uid: str, lease_id: str, message: job_pb2.Job) -> None:
        self.step, self.number, self.want = message.step, message.number, WANTS[message.want]
        self.point: Array = np.frombuffer(message.point.raw, session._state_dtype).reshape(
            session.shape
        )
        self._session, self._uid, self._lease_id = session, uid, lease_id

    def __repr__(self) -> str:
        return f"<Job {self.number} of step {self.step}: {self.want}>"

    def report(
        self,
        value: ArrayLike | None = None,
        *,
        gradient: ArrayLike | None = None,
        residuals: ArrayLike | None = None,
        jacobian: ArrayLike | None = None,
        note: str = "",
    ) -> Progress:
        """Answers the job, durably. If another worker has answered it, that report stands.

        A NaN or an infinity counts as a failure.
        """
        wants_vector = self.want in ("residuals", "jacobian")
        if wants_vector and value is not None and (np.ndim(value) > 0 or np.isnan(value)):
            return send([self.answer(None, note, **{str(self.want): value})])
        vectors = {"gradient": gradient, "residuals": residuals, "jacobian": jacobian}
        return send([self.answer(value, note, **vectors)])

    def fail(self, note: str = "") -> Progress:
        """Says that the function is undefined here, so the session tries elsewhere."""
        answer = self.answer(None, note)
        answer.report.failed = True
        return send([answer])

    def renew(self, lease: Seconds = 600) -> bool:
        """Holds the job for `lease` from now. It gives False if the job is no longer this worker's."""
        request = job_pb2.RenewLeaseRequest(
            session_id=self._session.id,
            session_uid=self._uid,
            lease_id=self._lease_id,
            lease=_spec.duration(lease, "lease"),
        )
        return bool(self._session._connection.unary("RenewLease", request, self._session.id).held)

    def release(self) -> None:
        """Gives the job back, for another worker to take at once."""
        self.renew(0)

    def answer(
        self, value: ArrayLike | None, note: str = "", **vectors: ArrayLike | None
    ) -> "Answer":
        """Checks a report, and gives it without sending it."""
        report = job_pb2.JobReport(step=self.step, number=self.number, note=note)
        if value is not None:
            values = _chunks.as_real(value, "value")
            if values.size != 1:
                raise InvalidArgument(f"value has shape {values.shape}; it must be one number")
            report.value = float(values.item())
        given = {name: _chunks.as_real(v, name) for name, v in vectors.items() if v is not None}
        if len(given) > 1:
            raise InvalidArgument(
                f"the job wants {self.want}, but the report has {' and '.join(given)}"
            )
        if any(vector.size == 1 and np.isnan(vector).all() for vector in given.values()):
            report.failed = True
            return Answer(self, report, "", None)
        matrix = given.get("jacobian")
        if (
            matrix is not None
            and matrix.ndim > 1
            and matrix.shape[1:] not in (self.point.shape, (self.point.size,))
        ):
            raise InvalidArgument(
                f"the Jacobian has shape {matrix.shape}; it needs a row of {self.point.size} for each residual"
            )
        return Answer(self, report, *next(iter(given.items()), ("", None)))


class Answer:
    """A report with its vector beside it, since that may be too large for one message."""

    def __init__(
        self, job: Job, report: job_pb2.JobReport, field: str, vector: Array | None
    ) -> None:
        self.job, self.report, self.field = job, report, field
        # It is copied because a function may hand out the same array each time.
        self.vector = None if vector is None else vector.copy()
        self.nbytes = 0 if vector is None else vector.nbytes


def send(answers: Sequence[Answer]) -> Progress:
    """Reports in one call and one commit. Only the last may have a vector of more than one chunk."""
    session, uid = answers[0].job._session, answers[0].job._uid

    def messages() -> Iterator[job_pb2.ReportJobsRequest]:
        first = job_pb2.ReportJobsRequest(session_id=session.id, session_uid=uid)
        chunks: Iterator[Any] = iter(())
        for answer in answers:
            first.reports.append(answer.report)
            if answer.vector is not None:
                chunks = _chunks.split(answer.vector)
                getattr(first.reports[-1], answer.field).CopyFrom(next(chunks))
        yield first
        for chunk in chunks:
            yield job_pb2.ReportJobsRequest(reports=[{answers[-1].field: chunk}])

    if answers[-1].nbytes > _chunks.CHUNK_BYTES:
        reply = session._connection.upload("StreamReportJobs", messages, session.id)
    else:
        reply = session._connection.unary("ReportJobs", next(messages()), session.id)
    progress = _progress.from_message(reply.progress)
    session._note_progress(progress)
    return progress


def claim(session: Stepper, **fields: Any) -> list[Job]:
    request = job_pb2.ClaimJobsRequest(
        session_id=session.id,
        session_uid=session.uid,
        lease_id=uuid.uuid4().hex,
        raw=True,
        **fields,
    )
    reply = session._connection.unary("ClaimJobs", request, session.id)
    session._note_progress(_progress.from_message(reply.progress))
    return [Job(session, reply.session_uid, request.lease_id, job) for job in reply.jobs]


def claim_all(session: Stepper) -> list[Job]:
    """The open jobs, for a client that works alone, and so waits for no lease of a dead process."""
    return claim(session, ignore_leases=True, most=_MOST_AT_ONCE)


def send_all(answers: Iterable[Answer], *, at_once: bool) -> None:
    """Reports each answer as it comes if `at_once`, and otherwise in as few calls as may be."""
    batch: list[Answer] = []
    size = 0
    for answer in answers:
        batch.append(answer)
        size += answer.nbytes
        if at_once or size > _chunks.CHUNK_BYTES:
            send(batch)
            batch, size = [], 0
    if batch:
        send(batch)
