"""Ask and tell: the half of a session that takes steps."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradus import _chunks, _progress, _spec
from gradus._channel import Link
from gradus._chunks import Array
from gradus._connection import Connection
from gradus._errors import Aborted, FailedPrecondition, InvalidArgument, OutOfRange
from gradus._progress import Progress
from gradus._step_calls import StepCalls
from gradus.v1 import session_pb2, step_pb2, vector_pb2

Want = Literal["gradient", "value_and_gradient", "product", "value", "residuals", "jacobian"]

WANTS: dict[int, Want] = {
    step_pb2.WANT_GRADIENT: "gradient",
    step_pb2.WANT_VALUE_AND_GRADIENT: "value_and_gradient",
    step_pb2.WANT_PRODUCT: "product",
    step_pb2.WANT_VALUE: "value",
    step_pb2.WANT_RESIDUALS: "residuals",
    step_pb2.WANT_JACOBIAN: "jacobian",
}


def _row_list(rows: ArrayLike | None) -> list[int] | None:
    if rows is None:
        return None
    array = np.asarray(rows)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0):
        raise InvalidArgument("rows must be whole numbers, from 0")
    return [int(row) for row in array.ravel().tolist()]


def _reply_rows(request: step_pb2.StepRequest) -> list[int] | None:
    if request.HasField("next_rows"):
        return list(request.next_rows.indices)
    return list(request.rows.indices) if request.HasField("rows") else None


def _single_value(value: Any, gradient: Array) -> float:
    values = np.asarray(value.item() if getattr(value, "shape", None) == () else value, dtype=float)
    if values.size == 1:
        return float(values.item())
    if gradient.size == 1:
        raise InvalidArgument(
            "tell takes the gradient first and then the value, not the value first"
        )
    raise InvalidArgument(f"value has shape {values.shape}; it must be one number")


class Stepper:
    """The base of `Session`. It holds the pending query."""

    progress: Progress
    _point: Array | None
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
        self._state_dtype: np.dtype[Any] = np.dtype("f8" if wide else "f4")
        # This is the type of the queries, which may be narrower than that of the state.
        self.dtype = self._state_dtype if wire_dtype is None else np.dtype(wire_dtype)
        self.size = description.dimension
        self.row_size = description.spec.row_size
        natural = (self.size // self.row_size, self.row_size) if self.row_size else (self.size,)
        self.shape = natural if shape is None else shape
        if math.prod(self.shape) != self.size:
            raise InvalidArgument(f"shape is {shape}, but the session has {self.size} parameters")
        self._casts_gradients = wire_dtype is not None
        self._connection = connection
        self._calls = StepCalls()
        self._sequence = 0  # It stays 0 unless this is an asynchronous worker.
        self.refresh()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._point is not None:
            self._point.flags.writeable = False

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
        point = self._point if wanted == self._rows else None
        if self.running and point is None:
            point = self._fetch_query(wanted)
        if not self.running or point is None:
            raise FailedPrecondition(f"the session has stopped: {self.progress.stop_reason}")
        return self._shaped(point, wanted)

    def tell(
        self,
        gradient: ArrayLike,
        value: float | None = None,
        *,
        learning_rate: float | Sequence[float] | None = None,
        weight: float | None = None,
        rows: ArrayLike | None = None,
        next_rows: ArrayLike | None = None,
        wait: bool = True,
        note: str = "",
    ) -> Progress:
        """Answers the pending query. After a refusal, the same query is still pending.

        `learning_rate` is for this step: one, or one for each group. `weight` is the worker's in its
        round. With `rows`, the gradient has only those, and the reply has `next_rows` or the same.
        A worker that others have left behind gets Aborted, and can then ask again at once. Without
        `wait`, it leaves its contribution with the round, durably, and does not wait for the others.
        `note` is kept with the evaluation.
        """
        request, array = self._build_step(gradient, value, learning_rate, weight, rows, next_rows)
        request.no_wait = not wait
        if note:
            request.note = note
        return self._step(request, array)

    def tell_failed(self, note: str = "") -> Progress:
        """Says that the objective is undefined at this trial point, so the search steps back."""
        return self._step(self._request(failed=True, note=note), np.empty(0, self.dtype))

    def solution(self, rows: ArrayLike | None = None) -> Array:
        """The answer so far: the iterate, not a look-ahead or a trial. It has the state's type."""
        wanted = _row_list(rows)
        return self._shaped(
            self._read(step_pb2.POINT_KIND_SOLUTION, self._state_dtype, wanted)[1], wanted
        )

    def refresh(self) -> None:
        """Catches up with steps and updates that were made elsewhere."""
        # A table may be far too large to read unasked.
        self._fetch_query([] if self.row_size else None)

    def close(self) -> None:
        """Ends any stream of steps now. The session stays on the server, and a step reopens it."""
        self._calls.close()

    def _note_progress(self, progress: Progress) -> None:
        """Takes the progress that a call about jobs has brought, which comes with no query."""
        self.progress, self._point = progress, None

    def _read_all(self, kind: step_pb2.PointKind) -> Array:
        """A vector of any length, flat and in float64. It is empty if the session has none."""
        request = step_pb2.ReadPointRequest(
            session_id=self.id,
            session_uid=self.uid,
            kind=kind,
            raw_type=vector_pb2.DATA_TYPE_FLOAT64,
        )

        def attempt(link: Link) -> bytearray:
            call = link.stub.ReadPoint(request, metadata=self._connection.metadata(self.id))
            return bytearray().join(message.point.raw for message in call)

        return np.frombuffer(self._connection.retry(attempt), np.float64)

    def _shaped(self, flat: Array, rows: list[int] | None) -> Array:
        return flat.reshape(self.shape if rows is None else (len(rows), self.row_size))

    def _size_of(self, rows: list[int] | None) -> int:
        return self.size if rows is None else len(rows) * self.row_size

    def _fetch_query(self, rows: list[int] | None) -> Array:
        try:
            first, point = self._read(step_pb2.POINT_KIND_NEXT, self.dtype, rows)
        except OutOfRange:
            self._widen()
            first, point = self._read(step_pb2.POINT_KIND_NEXT, self.dtype, rows)
        self._set_query(first.progress, first.want, point, rows)
        self._sequence = first.next_sequence
        return point

    def _widen(self) -> None:
        """Gives up a wire type that cannot hold this session's points."""
        self.dtype, self._casts_gradients = self._state_dtype, False

    def _set_query(
        self, progress: session_pb2.Progress, want: int, point: Array, rows: list[int] | None
    ) -> None:
        point.flags.writeable = False
        self._point, self._rows, self.want = point, rows, WANTS.get(want)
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

        def attempt(link: Link) -> tuple[step_pb2.ReadPointResponse, Array]:
            call = link.stub.ReadPoint(request, metadata=self._connection.metadata(self.id))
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
        if value is not None and not isinstance(value, float):
            value = _single_value(value, array)
        # The same size in another shape is most likely a transposed gradient.
        if (
            rows is None
            and array.ndim > 1
            and array.size == self.size
            and array.shape != self.shape
        ):
            raise InvalidArgument(f"gradient has shape {array.shape}, not {self.shape}")
        request = self._request(value=value, weight=weight)
        if isinstance(learning_rate, Sequence):
            request.group_learning_rates.extend(learning_rate)
        elif learning_rate is not None:
            request.learning_rate = learning_rate
        for field, named in (("rows", rows), ("next_rows", next_rows)):
            if named is not None:
                getattr(request, field).MergeFrom(step_pb2.Rows(indices=_row_list(named)))
        return request, _chunks.narrowed(array, self.dtype) if self._casts_gradients else array

    def _accept_reply(
        self,
        request: step_pb2.StepRequest,
        reply: step_pb2.StepResponse,
        raws: Iterator[bytes | memoryview],
    ) -> None:
        rows = _reply_rows(request)
        self._set_query(
            reply.progress,
            reply.next.want,
            _chunks.join(raws, self.dtype, self._size_of(rows)),
            rows,
        )
        self._sequence += self._sequence > 0
        if self.running and not reply.next.HasField("point"):
            self._widen()
            self._point = None

    def _step(self, request: step_pb2.StepRequest, gradient: Array) -> Progress:
        reply_bytes = self._size_of(_reply_rows(request)) * self.dtype.itemsize
        metadata = self._connection.metadata(self.id)
        accept = functools.partial(self._accept_reply, request)
        try:
            self._connection.retry(
                lambda link: self._calls.attempt(
                    link, metadata, request, gradient, reply_bytes, accept
                )
            )
        except (Aborted, FailedPrecondition) as refusal:
            if self.worker is None or refusal.reason == "OTHER_SESSION":
                raise
            # Other workers have gone ahead. If they have finished, so has this one.
            self.refresh()
            if self.running:
                raise
        return self.progress
