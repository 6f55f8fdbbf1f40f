"""One session: its steps, and all else that can be done with it."""

import contextlib
import datetime
import os
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradus import _display, _jobs, _progress, _record, _spec, _uploads
from gradus._channel import Link
from gradus._chunks import Array
from gradus._connection import Connection
from gradus._errors import GradusError, InvalidArgument, NotFound
from gradus._progress import Progress
from gradus._stepper import Stepper
from gradus.v1 import analysis_pb2, lifecycle_pb2, session_pb2, step_pb2

# A session that the user did not name is still durable, so that it survives a restart of the server.
# Nobody will look for it again, so this ttl removes it if its process is killed.
UNNAMED_TTL = datetime.timedelta(days=7)


class Uncertainty(NamedTuple):
    """How well the data determine the parameters of a fit. It is all NaN before the first Jacobian.

    A parameter that they do not determine has an infinite standard error. The matrices are in the
    order of `ravel`.
    """

    covariance: Array
    standard_errors: Array
    correlations: Array


def _check_step(step: int, name: str) -> int:
    if not isinstance(step, int | np.integer) or not 0 <= step < 2**64:
        raise InvalidArgument(f"{name} is {step!r}; it must be a whole number of steps, from 0")
    return int(step)


def discarder(session: "Session") -> Callable[[], None]:
    """A function that deletes an unnamed session, unless it is called in a forked child.

    If the server is not there, it leaves the session to its ttl.
    """
    owner = os.getpid()

    def discard() -> None:
        if os.getpid() == owner:
            with contextlib.suppress(GradusError):
                session.delete(timeout=5)

    return discard


def delete(connection: Connection, session_id: str, uid: str, timeout: float | None) -> None:
    request = lifecycle_pb2.DeleteSessionRequest(session_id=session_id, session_uid=uid)
    attempts = 0

    def attempt(link: Link) -> None:
        nonlocal attempts
        attempts += 1
        link.stub.DeleteSession(request, metadata=connection.metadata(session_id), timeout=timeout)

    try:
        connection.retry(attempt, timeout)
    except NotFound:
        if attempts == 1:  # Otherwise an earlier attempt, whose reply was lost, deleted it.
            raise


class Session(Stepper):
    """An optimiser on the server. `Client.create` and `Client.open` make these.

        while session.running:
            x = session.ask()
            session.tell(gradient(x), value(x))

    It numbers the steps, and when a connection breaks it sends the same step again, which the
    server applies once. One thread at a time.
    """

    def __repr__(self) -> str:
        return f"<Session {self.id}: {self.method}, {self.progress.state} at step {self.step}>"

    def _repr_html_(self) -> str:
        facts = {"session": self.id, "method": self.method, "parameters": f"{self.size:,}"}
        return _display.session_html(facts, self.progress)

    @property
    def names(self) -> list[str]:
        """The name of each parameter, in the order of `ravel`. It is empty if they have none."""
        return list(self.describe().spec.names)

    @property
    def earliest_step(self) -> int:
        """The record is whole after this step, which is the earliest that can be gone back to."""
        return self.describe().earliest_step

    def claim(self, lease: _jobs.Seconds = 600, wait: bool = True) -> _jobs.Job | None:
        """A job, which no other worker gets for `lease` seconds.

        It gives None once the session has stopped or, without `wait`, if no job is free.
        """
        jobs = _jobs.claim(self, lease=_spec.duration(lease, "lease"), wait=wait)
        return jobs[0] if jobs else None

    def evaluations(self, after_step: int = 0) -> Iterator[_record.Evaluation]:
        """Every evaluation that is kept, accepted or not, in order. They are read a page at a time."""
        return _record.read(self, _check_step(after_step, "after_step"))

    def rewind(self, step: int) -> None:
        """Goes back to where the session stood after `step` steps. Other handles are then refused."""
        request = lifecycle_pb2.RewindSessionRequest(
            session_id=self.id,
            session_uid=self.uid,
            step=_check_step(step, "step"),
            request_id=uuid.uuid4().hex,
        )
        self.uid = self._unary("RewindSession", request).session.uid
        self.close()
        self.refresh()

    def uncertainty(self) -> Uncertainty:
        """The covariance, standard errors and correlations of a fit, at its solution."""

        def read(kind: step_pb2.PointKind, shape: tuple[int, ...]) -> Array:
            values = self._read_all(kind)
            return values.reshape(shape) if values.size else np.full(shape, np.nan)

        if not self._connection.method_info(self.method).needs_residuals:
            raise InvalidArgument(f"{self.method} has no residuals; use levenberg_marquardt")
        square = (self.size, self.size)
        return Uncertainty(
            read(step_pb2.POINT_KIND_COVARIANCE, square),
            read(step_pb2.POINT_KIND_STANDARD_ERRORS, self.shape),
            read(step_pb2.POINT_KIND_CORRELATIONS, square),
        )

    def bounds(self) -> tuple[Array, Array]:
        """The lower and the upper bound of each parameter."""
        return (
            self._per_parameter(step_pb2.POINT_KIND_LOWER_BOUND, -np.inf),
            self._per_parameter(step_pb2.POINT_KIND_UPPER_BOUND, np.inf),
        )

    def scales(self) -> Array:
        """The scale of each parameter."""
        return self._per_parameter(step_pb2.POINT_KIND_SCALES, 1.0)

    def describe(self) -> session_pb2.Session:
        """The server's description, with the settings in force."""
        request = lifecycle_pb2.GetSessionRequest(session_id=self.id, session_uid=self.uid)
        session: session_pb2.Session = self._unary("GetSession", request).session
        return session

    def update(self, *, objective_changed: bool = False, **settings: Any) -> None:
        """Changes settings, as named in `Client.create`. None returns one to its default.

        With `objective_changed`, the session forgets the values that it has seen and keeps the
        curvature, and a search asks for its solution again.
        """
        spec, vectors, paths = _spec.build(self.method, settings, self.shape)
        request = lifecycle_pb2.UpdateSessionRequest(
            session_id=self.id,
            session_uid=self.uid,
            spec=spec,
            update_mask={"paths": paths},
            objective_changed=objective_changed,
        )
        _uploads.send(self._connection, "UpdateSession", request, vectors)
        # Otherwise the pending query stands.
        if objective_changed or not self.running or "differences" in settings:
            self.refresh()

    def fork(
        self,
        session_id: str | None = None,
        *,
        at_step: int | None = None,
        objective_changed: bool = False,
        **settings: Any,
    ) -> "Session":
        """A copy under a new id, as it is or as it stood after `at_step` steps.

        The other arguments are as in `update`.
        """
        spec, vectors, paths = _spec.build(self.method, settings, self.shape)
        request = lifecycle_pb2.ForkSessionRequest(
            session_id=self.id,
            session_uid=self.uid,
            new_session_id=session_id,
            at_step=None if at_step is None else _check_step(at_step, "at_step"),
            spec=spec,
            update_mask={"paths": paths},
            objective_changed=objective_changed,
            request_id=uuid.uuid4().hex,
        )
        copy = _uploads.send(self._connection, "ForkSession", request, vectors)
        return Session(self._connection, copy, self.shape)

    def export(self) -> bytes:
        """The whole session, for `Client.import_session`."""
        request = lifecycle_pb2.ExportSessionRequest(session_id=self.id, session_uid=self.uid)
        metadata = self._connection.metadata(self.id)
        return self._connection.retry(
            lambda link: b"".join(
                piece.data for piece in link.stub.ExportSession(request, metadata=metadata)
            )
        )

    def history(self, after_step: int = 0, *, follow: bool = False) -> Iterator[Progress]:
        """The progress after each step, with older ones thinned. `follow` waits for new ones."""
        request = step_pb2.ReadHistoryRequest(
            session_id=self.id, session_uid=self.uid, after_step=after_step, follow=follow
        )
        call: Any = None

        def next_batch(link: Link) -> step_pb2.ReadHistoryResponse | None:
            nonlocal call
            stream, call = call, None  # If this stream breaks, the retry opens another.
            stream = stream or link.stub.ReadHistory(
                request, metadata=self._connection.metadata(self.id)
            )
            batch: step_pb2.ReadHistoryResponse | None = next(stream, None)
            call = stream
            return batch

        try:
            while batch := self._connection.retry(next_batch):
                request.after_step = batch.entries[-1].steps
                yield from map(_progress.from_message, batch.entries)
        finally:
            if call is not None:
                call.cancel()

    def diagnose(self, *, apply: bool = False) -> analysis_pb2.DiagnoseSessionResponse:
        """Why the run is slow, and what to set instead. `apply` sets it, if there is a suggestion."""
        request = analysis_pb2.DiagnoseSessionRequest(session_id=self.id, session_uid=self.uid)
        found: analysis_pb2.DiagnoseSessionResponse = self._unary("DiagnoseSession", request)
        if apply and found.HasField("suggestion"):
            table = self._connection.method_info(self.method).hyperparameters
            names = {"learning_rate", "momentum"} & {row.name for row in table}
            self.update(**{name: getattr(found.suggestion, name) for name in names})
        return found

    def delete(self, *, timeout: float | None = None) -> None:
        """Removes the session from the server for good."""
        self.close()
        delete(self._connection, self.id, self.uid, timeout)

    def _per_parameter(self, kind: step_pb2.PointKind, default: float) -> Array:
        values = self._read_all(kind)
        return np.resize(values if values.size else default, self.shape)

    def _unary(self, method: str, request: object) -> Any:
        return self._connection.unary(method, request, self.id)
