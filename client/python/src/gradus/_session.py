"""One session, driven by ask and tell."""

import itertools
import math
import uuid
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gradus import _chunks, _progress, _spec
from gradus._chunks import Array
from gradus._connection import Connection, route
from gradus._errors import FailedPrecondition, InvalidArgument, NotFound
from gradus._progress import Progress
from gradus._step_stream import StepStream
from gradus.v1 import analysis_pb2, lifecycle_pb2, session_pb2, step_pb2, vector_pb2

Want = Literal["gradient", "value_and_gradient", "product"]

_WANTS: dict[int, Want] = {
    step_pb2.WANT_GRADIENT: "gradient",
    step_pb2.WANT_VALUE_AND_GRADIENT: "value_and_gradient",
    step_pb2.WANT_PRODUCT: "product",
}


def delete(connection: Connection, session_id: str, uid: str, timeout: float | None) -> None:
    request = lifecycle_pb2.DeleteSessionRequest(session_id=session_id, session_uid=uid)
    attempts = itertools.count(1)

    def attempt() -> None:
        next(attempts)
        connection.stub.DeleteSession(request, metadata=route(session_id), timeout=timeout)

    try:
        connection.retry(attempt, timeout)
    except NotFound:
        if next(attempts) == 2:  # Otherwise an earlier attempt, whose reply was lost, did it.
            raise


class Session:
    """An optimiser on the server. `Client.create` and `Client.open` make these.

        while session.running:
            x = session.ask()
            session.tell(gradient(x), value(x))

    It numbers the steps, and when a connection breaks it sends the same step again, which the
    server applies once. One thread at a time.
    """

    progress: Progress
    want: Want | None  # What the pending query asks for.

    def __init__(
        self,
        connection: Connection,
        description: session_pb2.Session,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        self.id = description.id
        self.uid = description.uid
        self.method = _spec.method_name(description.spec)
        self.dtype = _chunks.DTYPES[description.spec.data_type]
        self.size = description.dimension
        self.shape = (self.size,) if shape is None else shape
        if math.prod(self.shape) != self.size:
            raise InvalidArgument(f"shape is {shape}, but the session has {self.size} parameters")
        self._connection = connection
        self._stream: StepStream | None = None
        self.refresh()

    def __repr__(self) -> str:
        return f"<Session {self.id}: {self.method}, {self.progress.state} at step {self.step}>"

    @property
    def running(self) -> bool:
        return self.progress.state == "running"

    @property
    def step(self) -> int:
        """The number of the pending query, from 1."""
        return self.progress.steps + 1

    def ask(self) -> Array:
        """Where to evaluate next. The array is read-only: copy it to change it."""
        if not self.running:
            raise FailedPrecondition(f"the session has stopped: {self.progress.stop_reason}")
        return self._point.reshape(self.shape)

    def tell(
        self, gradient: ArrayLike, value: float | None = None, *, learning_rate: float | None = None
    ) -> Progress:
        """Answers the pending query. After a refusal, the same query is still pending."""
        array = _chunks.as_real(gradient, "gradient")
        # The same size in another shape is most likely a transposed gradient.
        if array.size == self.size and array.shape not in (self.shape, (self.size,)):
            if len(self.shape) > 1 or array.ndim > 1:
                raise InvalidArgument(f"gradient has shape {array.shape}, not {self.shape}")
        request = step_pb2.StepRequest(
            value=None if value is None else float(value), learning_rate=learning_rate
        )
        return self._step(request, array)

    def tell_failed(self) -> Progress:
        """Says that the objective is undefined at this trial point, so the search steps back."""
        return self._step(step_pb2.StepRequest(failed=True), np.empty(0, self.dtype))

    def solution(self) -> Array:
        """The answer so far: the iterate, not a look-ahead or a trial."""
        return self._read(step_pb2.POINT_KIND_SOLUTION, self.dtype)[1].reshape(self.shape)

    def bounds(self) -> tuple[Array, Array]:
        """The lower and the upper bound of each parameter."""

        def side(kind: step_pb2.PointKind, unbounded: float) -> Array:
            values = self._read(kind, np.dtype("<f8"))[1]
            return np.resize(values if values.size else unbounded, self.shape)

        return (
            side(step_pb2.POINT_KIND_LOWER_BOUND, -np.inf),
            side(step_pb2.POINT_KIND_UPPER_BOUND, np.inf),
        )

    def refresh(self) -> None:
        """Catches up with steps and updates that were made elsewhere."""
        first, point = self._read(step_pb2.POINT_KIND_NEXT, self.dtype)
        self._arrive(first.progress, first.want, point)

    def describe(self) -> session_pb2.Session:
        """The server's description, with the settings in force."""
        request = lifecycle_pb2.GetSessionRequest(session_id=self.id)
        session: session_pb2.Session = self._unary("GetSession", request).session
        return session

    def update(self, **settings: Any) -> None:
        """Changes settings, as named in `Client.create`. None returns one to its default."""
        spec, paths = _spec.build(self.method, settings, self.shape)
        request = lifecycle_pb2.UpdateSessionRequest(
            session_id=self.id, session_uid=self.uid, spec=spec, update_mask={"paths": paths}
        )
        self._unary("UpdateSession", request)
        if not self.running:  # Otherwise the pending query stands.
            self.refresh()

    def fork(self, session_id: str | None = None, **settings: Any) -> "Session":
        """A copy under a new id, with `settings` as in `update`."""
        spec, paths = _spec.build(self.method, settings, self.shape)
        request = lifecycle_pb2.ForkSessionRequest(
            session_id=self.id,
            new_session_id=session_id,
            spec=spec,
            update_mask={"paths": paths},
            request_id=uuid.uuid4().hex,
        )
        return Session(self._connection, self._unary("ForkSession", request).session, self.shape)

    def export(self) -> bytes:
        """The whole session, for `Client.import_session`."""
        request = lifecycle_pb2.ExportSessionRequest(session_id=self.id)
        call = self._connection.stub.ExportSession
        return self._connection.retry(
            lambda: b"".join(piece.data for piece in call(request, metadata=route(self.id)))
        )

    def history(self, after_step: int = 0, *, follow: bool = False) -> Iterator[Progress]:
        """The progress after each step, with older ones thinned. `follow` waits for new ones."""
        request = step_pb2.ReadHistoryRequest(
            session_id=self.id, after_step=after_step, follow=follow
        )
        call: Any = None

        def next_batch() -> step_pb2.ReadHistoryResponse | None:
            nonlocal call
            stream, call = call, None  # One that breaks is not kept.
            stream = stream or self._connection.stub.ReadHistory(request, metadata=route(self.id))
            batch: step_pb2.ReadHistoryResponse | None = next(stream, None)
            call = stream
            return batch

        while batch := self._connection.retry(next_batch):
            request.after_step = batch.entries[-1].steps
            yield from map(_progress.from_message, batch.entries)

    def diagnose(self, *, apply: bool = False) -> analysis_pb2.DiagnoseSessionResponse:
        """Why the run is slow, and what to set instead. `apply` sets it, if there is a suggestion."""
        request = analysis_pb2.DiagnoseSessionRequest(session_id=self.id)
        found: analysis_pb2.DiagnoseSessionResponse = self._unary("DiagnoseSession", request)
        if apply and found.HasField("suggestion"):
            names = {"learning_rate", "momentum"} & set(_spec.hyperparameter_names(self.method))
            self.update(**{name: getattr(found.suggestion, name) for name in names})
        return found

    def delete(self, *, timeout: float | None = None) -> None:
        """Removes the session from the server for good."""
        self.close()
        delete(self._connection, self.id, self.uid, timeout)

    def close(self) -> None:
        """Ends the stream of steps. The session stays on the server, and a step reopens it."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _unary(self, method: str, request: object) -> Any:
        return self._connection.unary(method, request, self.id)

    def _arrive(self, progress: session_pb2.Progress, want: int, point: Array) -> None:
        point.flags.writeable = False
        self._point, self.want, self.progress = (
            point,
            _WANTS.get(want),
            _progress.from_message(progress),
        )

    def _read(
        self, kind: step_pb2.PointKind, dtype: np.dtype[Any]
    ) -> tuple[step_pb2.ReadPointResponse, Array]:
        request = step_pb2.ReadPointRequest(
            session_id=self.id, session_uid=self.uid, kind=kind, raw_type=_chunks.wire_type(dtype)
        )

        def attempt() -> tuple[step_pb2.ReadPointResponse, Array]:
            call = self._connection.stub.ReadPoint(request, metadata=route(self.id))
            first = next(call)
            chunks = (message.point for message in itertools.chain([first], call))
            return first, _chunks.join(chunks, dtype, self.size)

        return self._connection.retry(attempt)

    def _step(self, request: step_pb2.StepRequest, gradient: Array) -> Progress:
        request.session_id = self.id
        request.session_uid = self.uid
        request.step = self.step

        def messages() -> Iterator[step_pb2.StepRequest]:
            for i, chunk in enumerate(_chunks.split(gradient)):
                message = step_pb2.StepRequest(gradient=chunk)
                if i == 0:
                    message.MergeFrom(request)
                yield message

        def attempt() -> None:
            stream = self._stream = self._stream or StepStream(self._connection, self.id)

            def chunks(first: vector_pb2.Vector) -> Iterator[vector_pb2.Vector]:
                yield first
                while True:
                    yield stream.receive().next.point

            try:
                stream.send(messages())
                reply = stream.receive()
                point = _chunks.join(chunks(reply.next.point), self.dtype, self.size)
            except BaseException:  # Ctrl-C too: the reply must not be taken for the next step's.
                self.close()
                raise
            self._arrive(reply.progress, reply.next.want, point)

        self._connection.retry(attempt)
        return self.progress
