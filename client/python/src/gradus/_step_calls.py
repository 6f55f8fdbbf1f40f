"""The calls that steps go over, and the encoding of their messages.

The vectors are encoded here and not by protobuf, which would copy them three times each way. The
bytes on the wire are those of the ordinary messages.
"""

import contextlib
import itertools
import queue
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gradus import _chunks
from gradus._channel import Link, Metadata
from gradus._chunks import Array
from gradus.v1 import step_pb2, vector_pb2

# Below this size, the copies are cheaper than the Python that avoids them.
_SMALL_MESSAGE_BYTES = 16 << 10
# Up to this size a call of its own is about as quick as a stream, and needs no thread.
_LARGEST_UNARY_BYTES = 128 << 10

_DELIMITED = 2  # The wire type of bytes and of sub-messages.
# Field numbers from a reply down to its point's `raw`.
_POINT_PATH = (
    step_pb2.StepResponse.NEXT_FIELD_NUMBER,
    step_pb2.Query.POINT_FIELD_NUMBER,
    vector_pb2.Vector.RAW_FIELD_NUMBER,
)


def _field_header(field: int, length: int) -> bytes:
    encoded = [field << 3 | _DELIMITED]
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def _encode(request: step_pb2.StepRequest, gradient: Array) -> Iterator[bytes]:
    """The messages of `request`, which has no gradient of its own, with this one in chunks."""
    others = request.SerializeToString()
    raw_type = _chunks.wire_type(gradient.dtype)
    for part, more in _chunks.parts(gradient):
        vector = vector_pb2.Vector(raw_type=raw_type, more=more).SerializeToString()
        vector += _field_header(vector_pb2.Vector.RAW_FIELD_NUMBER, len(part))
        head = _field_header(step_pb2.StepRequest.GRADIENT_FIELD_NUMBER, len(vector) + len(part))
        yield b"".join((others, head, vector, part))
        others = b""


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number that starts at offset `at`, and the offset after it."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _extract_field(data: memoryview, path: tuple[int, ...]) -> tuple[bytes, memoryview]:
    """The message without the field at the end of `path`, and that field."""
    at = 0
    while at < len(data):
        begin = at
        tag, at = _read_varint(data, at)
        if tag & 7 in (1, 5):  # These wire types have 8 and 4 bytes.
            at += 8 if tag & 7 == 1 else 4
            continue
        length, at = _read_varint(data, at)
        if tag == path[0] << 3 | _DELIMITED:
            inner = data[at : at + length]
            rest, payload = _extract_field(inner, path[1:]) if path[1:] else (b"", inner)
            return b"".join(
                (data[:begin], _field_header(path[0], len(rest)), rest, data[at + length :])
            ), payload
        at += length if tag & 7 == _DELIMITED else 0
    return bytes(data), data[:0]


def _decode(data: bytes) -> tuple[step_pb2.StepResponse, bytes | memoryview]:
    """A reply, and the `raw` of its point."""
    if len(data) < _SMALL_MESSAGE_BYTES:
        reply = step_pb2.StepResponse.FromString(data)
        return reply, reply.next.point.raw
    others, payload = _extract_field(memoryview(data), _POINT_PATH)
    return step_pb2.StepResponse.FromString(others), payload


class _Stream:
    """One StreamSteps call. The server ends it when it has been idle for a second."""

    def __init__(self, link: Link, metadata: Metadata) -> None:
        outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self.link = link
        self.call = link.stream_steps(
            itertools.chain.from_iterable(iter(outbox.get, None)),
            metadata=(*metadata, ("gradus-reopens", "1")),
        )
        self.call.add_done_callback(lambda _: outbox.put(None))
        # gRPC's own thread encodes each chunk just before it sends it.
        self.send = outbox.put
        self.close = weakref.finalize(self, _cancel, link, self.call)


def _cancel(link: Link, call: Any) -> None:
    if not link.is_closed:
        call.cancel()


class StepCalls:
    """The calls that one session's steps go over. A copy has none open."""

    def __init__(self) -> None:
        # A step takes its stream from here, so two threads never read each other's replies.
        self._idle: list[_Stream] = []

    def __reduce__(self) -> tuple[type["StepCalls"], tuple[()]]:
        return StepCalls, ()

    def _take_stream(self, link: Link, metadata: Metadata) -> _Stream:
        with contextlib.suppress(IndexError):
            stream = self._idle.pop()
            if stream.link is link and not stream.call.done():
                return stream
        return _Stream(link, metadata)

    def attempt(
        self,
        link: Link,
        metadata: Metadata,
        request: step_pb2.StepRequest,
        gradient: Array,
        reply_bytes: int,
        accept: Callable[[step_pb2.StepResponse, Iterator[bytes | memoryview]], None],
    ) -> None:
        """Sends a step once, and shows `accept` the reply and the chunks of its point."""
        messages = _encode(request, gradient)
        if max(gradient.nbytes, reply_bytes) <= _LARGEST_UNARY_BYTES:
            reply, raw = _decode(link.step(next(messages), metadata=metadata))
            accept(reply, iter([raw]))
            return
        stream = self._take_stream(link, metadata)

        def raws(
            message: step_pb2.StepResponse, raw: bytes | memoryview
        ) -> Iterator[bytes | memoryview]:
            yield raw
            while message.next.point.more:
                message, raw = _decode(next(stream.call))
                yield raw

        try:
            stream.send(messages)
            reply, raw = _decode(next(stream.call))
            accept(reply, raws(reply, raw))
        except BaseException:
            # This covers Ctrl-C too. The stream is closed so that a late reply is not taken for that
            # of the next step.
            stream.close()
            raise
        if reply.HasField("next"):
            self._idle.append(stream)

    def close(self) -> None:
        self._idle.clear()  # A stream that nothing refers to is cancelled.
