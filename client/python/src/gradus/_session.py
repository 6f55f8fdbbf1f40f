"""One session: its steps, and all else that can be done with it."""

import contextlib
import datetime
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradus import _progress, _spec, _uploads
from gradus._chunks import Array
from gradus._connection import Connection
from gradus._errors import GradusError, NotFound
from gradus._progress import Progress
from gradus._stepper import Stepper
from gradus.v1 import analysis_pb2, lifecycle_pb2, session_pb2, step_pb2

# A session that the user did not name is still durable, so that it survives a restart of the server.
# Nobody will look for it again, so this ttl removes it if its process is killed.
UNNAMED_TTL = datetime.timedelta(days=7)


def discard(session: "Session") -> None:
    """Deletes an unnamed session if the server is there, and otherwise leaves it to its ttl."""
    with contextlib.suppress(GradusError):
        session.delete(timeout=5)


def delete(connection: Connection, session_id: str, uid: str, timeout: float | None) -> None:
    request = lifecycle_pb2.DeleteSessionRequest(session_id=session_id, session_uid=uid)
    attempts = 0

    def attempt() -> None:
        nonlocal attempts
        attempts += 1
        connection.stub.DeleteSession(
            request, metadata=connection.metadata(session_id), timeout=timeout
        )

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

    @property
    def names(self) -> list[str]:
        """The name of each parameter, in the order of `ravel`. It is empty if they have none."""
        return list(self.describe().spec.names)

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
        if objective_changed or not self.running:  # Otherwise the pending query stands.
            self.refresh()

    def fork(
        self, session_id: str | None = None, *, objective_changed: bool = False, **settings: Any
    ) -> "Session":
        """A copy under a new id, with the other arguments as in `update`."""
        spec, vectors, paths = _spec.build(self.method, settings, self.shape)
        request = lifecycle_pb2.ForkSessionRequest(
            session_id=self.id,
            session_uid=self.uid,
            new_session_id=session_id,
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
        call = self._connection.stub.ExportSession
        return self._connection.retry(
            lambda: b"".join(
                piece.data for piece in call(request, metadata=self._connection.metadata(self.id))
            )
        )

    def history(self, after_step: int = 0, *, follow: bool = False) -> Iterator[Progress]:
        """The progress after each step, with older ones thinned. `follow` waits for new ones."""
        request = step_pb2.ReadHistoryRequest(
            session_id=self.id, session_uid=self.uid, after_step=after_step, follow=follow
        )
        call: Any = None

        def next_batch() -> step_pb2.ReadHistoryResponse | None:
            nonlocal call
            stream, call = call, None  # If this stream breaks, the retry opens another.
            stream = stream or self._connection.stub.ReadHistory(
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
        values = self._read(kind, np.dtype("<f8"))[1]
        return np.resize(values if values.size else default, self.shape)

    def _unary(self, method: str, request: object) -> Any:
        return self._connection.unary(method, request, self.id)
