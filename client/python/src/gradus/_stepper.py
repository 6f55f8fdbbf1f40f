"""Ask and tell: the half of a session that takes steps."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradus import _chunks, _progress, _spec
from gradus._chunks import Array
from gradus._connection import Connection
from gradus._errors import Aborted, FailedPrecondition, InvalidArgument
from gradus._progress import Progress
from gradus._step_stream import StepStream
from gradus.v1 import session_pb2, step_pb2, vector_pb2

Want = Literal["gradient", "value_and_gradient", "product"]

_WANTS: dict[int, Want] = {
    step_pb2.WANT_GRADIENT: "gradient",
    step_pb2.WANT_VALUE_AND_GRADIENT: "value_and_gradient",
    step_pb2.WANT_PRODUCT: "product",
}


def _row_list(rows: ArrayLike | None) -> list[int] | None:
    if rows is None:
        return None
    array = np.asarray(rows)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0):
        raise InvalidArgument("rows must be whole numbers, from 0")
    return [int(row) for row in array.ravel().tolist()]


class Stepper:
    """The base of `Session`. It holds the pending query, and the stream that steps go over."""

    progress: Progress
    want: Want | None  # What the pending query asks for.

    def __init__(
        self,
        connection: Connection,
        description: session_pb2.Session,
        shape: tuple[int, ...] | None = None,
        worker: int | None = None,
        wire_dtype: DTypeLike | None = None,
    ) -> None:
        self.id = description.id
        self.uid = description.uid
        self.method = _spec.method_name(description.spec)
        self.worker = worker
        wide = description.spec.data_type == vector_pb2.DATA_TYPE_FLOAT64
        # This is the type of the points, which may be narrower than that of the state.
        self.dtype = np.dtype(wire_dtype if wire_dtype is not None else "f8" if wide else "f4")
        self.size = description.dimension
        self.row_size = description.spec.row_size
        natural = (self.size // self.row_size, self.row_size) if self.row_size else (self.size,)
        self.shape = natural if shape is None else shape
        if math.prod(self.shape) != self.size:
            raise InvalidArgument(f"shape is {shape}, but the session has {self.size} parameters")
        self._casts_gradients = wire_dtype is not None
        self._connection = connection
        self._stream: StepStream | None = None
        self._sequence = 0  # It stays 0 unless this is an asynchronous worker.
        self.refresh()

    @property
    def running(self) -> bool:
        return self.progress.state == "running"

    @property
    def step(self) -> int:
        """The number of the pending query, from 1."""
        return self.progress.steps + 1

    def ask(self, rows: ArrayLike | None = None) -> Array:
        """Where to evaluate next; of a table, only `rows`. The array is read-only.

        It costs a call only for rows that the last reply did not bring.
        """
        wanted = _row_list(rows)
        if self.running and wanted != self._rows:
            self._fetch_query(wanted)
        if not self.running:
            raise FailedPrecondition(f"the session has stopped: {self.progress.stop_reason}")
        return self._shaped(self._point, wanted)

    def tell(
        self,
        gradient: ArrayLike,
        value: float | None = None,
        *,
        learning_rate: float | Sequence[float] | None = None,
        weight: float | None = None,
        rows: ArrayLike | None = None,
        next_rows: ArrayLike | None = None,
    ) -> Progress:
        """Answers the pending query. After a refusal, the same query is still pending.

        `learning_rate` is for this step: one, or one for each group. `weight` is the worker's in its
        round. With `rows`, the gradient has only those, and the reply has `next_rows` or the same.
        A worker that others have left behind gets Aborted, and can then ask again at once.
        """
        return self._step(
            *self._build_step(gradient, value, learning_rate, weight, rows, next_rows)
        )

    def tell_failed(self) -> Progress:
        """Says that the objective is undefined at this trial point, so the search steps back."""
        return self._step(self._request(failed=True), np.empty(0, self.dtype))

    def solution(self, rows: ArrayLike | None = None) -> Array:
        """The answer so far: the iterate, not a look-ahead or a trial."""
        wanted = _row_list(rows)
        return self._shaped(self._read(step_pb2.POINT_KIND_SOLUTION, self.dtype, wanted)[1], wanted)

    def refresh(self) -> None:
        """Catches up with steps and updates that were made elsewhere."""
        self._fetch_query(
            [] if self.row_size else None
        )  # A table may be far too large to read unasked.

    def close(self) -> None:
        """Ends the stream of steps. The session stays on the server, and a step reopens it."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _shaped(self, flat: Array, rows: list[int] | None) -> Array:
        return flat.reshape(self.shape if rows is None else (len(rows), self.row_size))

    def _size_of(self, rows: list[int] | None) -> int:
        return self.size if rows is None else len(rows) * self.row_size

    def _fetch_query(self, rows: list[int] | None) -> None:
        first, point = self._read(step_pb2.POINT_KIND_NEXT, self.dtype, rows)
        self._set_query(first.progress, first.want, point, rows)
        self._sequence = first.next_sequence

    def _set_query(
        self, progress: session_pb2.Progress, want: int, point: Array, rows: list[int] | None
    ) -> None:
        point.flags.writeable = False
        self._point, self._rows, self.want = point, rows, _WANTS.get(want)
        self.progress = _progress.from_message(progress)

    def _read(
        self, kind: step_pb2.PointKind, dtype: np.dtype[Any], rows: list[int] | None = None
    ) -> tuple[step_pb2.ReadPointResponse, Array]:
        request = step_pb2.ReadPointRequest(
            session_id=self.id,
            session_uid=self.uid,
            kind=kind,
            raw_type=_chunks.wire_type(dtype),
            worker=self.worker,
            rows=None if rows is None else step_pb2.Rows(indices=rows),
        )

        def attempt() -> tuple[step_pb2.ReadPointResponse, Array]:
            call = self._connection.stub.ReadPoint(
                request, metadata=self._connection.metadata(self.id)
            )
            first = next(call)
            raws = (message.point.raw for message in itertools.chain([first], call))
            return first, _chunks.join(raws, dtype, self._size_of(rows))

        return self._connection.retry(attempt)

    def _request(self, **fields: Any) -> step_pb2.StepRequest:
        return step_pb2.StepRequest(
            session_id=self.id,
            session_uid=self.uid,
            step=self.step,
            worker=self.worker,
            sequence=self._sequence,
            point_type=_chunks.wire_type(self.dtype),
            **fields,
        )

    def _build_step(
        self,
        gradient: ArrayLike,
        value: float | None = None,
        learning_rate: float | Sequence[float] | None = None,
        weight: float | None = None,
        rows: ArrayLike | None = None,
        next_rows: ArrayLike | None = None,
    ) -> tuple[step_pb2.StepRequest, Array]:
        array = _chunks.as_real(gradient, "gradient")
        # The same size in another shape is most likely a transposed gradient.
        if (
            rows is None
            and array.ndim > 1
            and array.size == self.size
            and array.shape != self.shape
        ):
            raise InvalidArgument(f"gradient has shape {array.shape}, not {self.shape}")
        request = self._request(value=None if value is None else float(value), weight=weight)
        if isinstance(learning_rate, Sequence):
            request.group_learning_rates.extend(learning_rate)
        elif learning_rate is not None:
            request.learning_rate = learning_rate
        for field, named in (("rows", rows), ("next_rows", next_rows)):
            if named is not None:
                getattr(request, field).MergeFrom(step_pb2.Rows(indices=_row_list(named)))
        return request, array.astype(self.dtype, copy=False) if self._casts_gradients else array

    def _accept_reply(
        self,
        request: step_pb2.StepRequest,
        reply: step_pb2.StepResponse,
        raws: Iterator[bytes | memoryview],
    ) -> None:
        field = next((name for name in ("next_rows", "rows") if request.HasField(name)), None)
        rows = None if field is None else list(getattr(request, field).indices)
        self._set_query(
            reply.progress,
            reply.next.want,
            _chunks.join(raws, self.dtype, self._size_of(rows)),
            rows,
        )
        self._sequence += self._sequence > 0

    def _step(self, request: step_pb2.StepRequest, gradient: Array) -> Progress:
        def attempt() -> None:
            stream = self._stream = self._stream or StepStream(self._connection, self.id)

            def raws(
                message: step_pb2.StepResponse, raw: bytes | memoryview
            ) -> Iterator[bytes | memoryview]:
                yield raw
                while message.next.point.more:
                    message, raw = stream.receive()
                    yield raw

            try:
                stream.send(request, gradient)
                reply, raw = stream.receive()
                self._accept_reply(request, reply, raws(reply, raw))
            except BaseException:
                # This covers Ctrl-C too. The stream is closed so that a late reply is not taken
                # for that of the next step.
                self.close()
                raise

        try:
            self._connection.retry(attempt)
        except Aborted:
            if self.worker is not None:
                self.refresh()
            raise
        return self.progress
