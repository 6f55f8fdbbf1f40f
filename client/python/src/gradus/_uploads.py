"""Requests to create, update and fork a session, whose vectors may be too large for one message."""

from collections.abc import Iterator, Mapping
from typing import Any

from gradus import _chunks, _spec
from gradus._chunks import Array
from gradus._connection import Connection
from gradus.v1 import session_pb2


def send(
    connection: Connection,
    method: str,
    request: Any,
    settings: Mapping[str, Array],
    start: Array | None = None,
) -> session_pb2.Session:
    """Makes the call `method`, or its streaming form, with `request` and these vectors."""
    kind = type(request)

    def vectors() -> Iterator[Any]:
        for path, values in settings.items():
            yield from (kind(spec=_spec.nest(path, chunk)) for chunk in _chunks.split(values))
        if start is not None:
            yield from (kind(initial_point=chunk) for chunk in _chunks.split(start))

    def messages() -> Iterator[Any]:
        yield request
        yield from vectors()
        yield kind(more=False)

    size = sum(part.nbytes for part in settings.values()) + (0 if start is None else start.nbytes)
    if size > _chunks.CHUNK_BYTES:
        request.more = True
        reply = connection.upload(f"Stream{method}", messages, request.session_id)
    else:
        for part in vectors():
            request.MergeFrom(part)
        reply = connection.unary(method, request, request.session_id)
    session: session_pb2.Session = reply.session
    return session
