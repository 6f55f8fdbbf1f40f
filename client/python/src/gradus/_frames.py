"""Step messages whose payload goes round protobuf, which would copy it three times each way."""

from collections.abc import Iterator

from gradus import _chunks
from gradus._chunks import Array
from gradus.v1 import step_pb2, vector_pb2

_SMALL = 16 << 10  # Below this, the copies are cheaper than the Python that avoids them.
_DELIMITED = 2
# Field numbers from a reply down to its point's `raw`.
_POINT_PATH = (
    step_pb2.StepResponse.NEXT_FIELD_NUMBER,
    step_pb2.Query.POINT_FIELD_NUMBER,
    vector_pb2.Vector.RAW_FIELD_NUMBER,
)


def _head(field: int, length: int) -> bytes:
    encoded = [field << 3 | _DELIMITED]
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def encode(request: step_pb2.StepRequest, gradient: Array) -> Iterator[bytes]:
    """The messages of `request`, which has no gradient of its own, with this one in chunks."""
    others = request.SerializeToString()
    raw_type = _chunks.wire_type(gradient.dtype)
    for part, more in _chunks.parts(gradient):
        vector = vector_pb2.Vector(raw_type=raw_type, more=more).SerializeToString()
        vector += _head(vector_pb2.Vector.RAW_FIELD_NUMBER, len(part))
        head = _head(step_pb2.StepRequest.GRADIENT_FIELD_NUMBER, len(vector) + len(part))
        yield b"".join((others, head, vector, part))
        others = b""


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _cut_out(data: memoryview, path: tuple[int, ...]) -> tuple[bytes, memoryview]:
    """The message without the field at the end of `path`, and that field."""
    at = 0
    while at < len(data):
        begin = at
        tag, at = _varint(data, at)
        if tag & 7 in (1, 5):  # Of fixed width.
            at += 8 if tag & 7 == 1 else 4
            continue
        length, at = _varint(data, at)
        if tag == path[0] << 3 | _DELIMITED:
            inner = data[at : at + length]
            rest, payload = _cut_out(inner, path[1:]) if path[1:] else (b"", inner)
            return b"".join(
                (data[:begin], _head(path[0], len(rest)), rest, data[at + length :])
            ), payload
        at += length if tag & 7 == _DELIMITED else 0
    return bytes(data), data[:0]


def decode(data: bytes) -> tuple[step_pb2.StepResponse, bytes | memoryview]:
    """A reply, and the `raw` of its point."""
    if len(data) < _SMALL:
        reply = step_pb2.StepResponse.FromString(data)
        return reply, reply.next.point.raw
    others, payload = _cut_out(memoryview(data), _POINT_PATH)
    return step_pb2.StepResponse.FromString(others), payload
