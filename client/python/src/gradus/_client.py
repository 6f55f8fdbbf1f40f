"""The way to a server."""

import builtins
import os
import uuid
from collections.abc import Iterator
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from gradus import _chunks, _session, _spec
from gradus._connection import Connection, route
from gradus._errors import InvalidArgument
from gradus._session import Session
from gradus.v1 import analysis_pb2, lifecycle_pb2, server_info_pb2, session_pb2


class Client:
    """A connection to a server. Every call waits for it, and is sent again if the connection breaks.

    `address` is HOST:PORT or unix:PATH; the default is GRADUS_SERVER, or else 127.0.0.1:50051.
    `connect_timeout` is how many seconds to wait for a server that has never answered, and
    `retry_timeout` for one that has. Any thread may call.
    """

    def __init__(
        self, address: str | None = None, *, connect_timeout: float = 30, retry_timeout: float = 600
    ) -> None:
        address = address or os.environ.get("GRADUS_SERVER") or "127.0.0.1:50051"
        self._connection = Connection(address, connect_timeout, retry_timeout)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection. Sessions stay on the server."""
        self._connection.close()

    def create(
        self,
        x0: ArrayLike,
        method: str,
        *,
        session_id: str | None = None,
        resume: bool = False,
        dtype: DTypeLike | None = None,
        ephemeral: bool = False,
        **settings: Any,
    ) -> Session:
        """Starts a session at `x0`, which may have any shape.

        With `resume`, it carries on with the session of this id if the same call made it. `dtype` is
        that of the state: float32 if `x0` is, and otherwise float64. `settings` are the method's
        hyperparameters, the stop rules (gradient_tolerance, value_tolerance, max_steps), the bounds
        (lower, upper) and ttl, in seconds or as a timedelta.
        """
        start = _chunks.as_real(x0, "x0")
        bounds = {
            name: _spec.bound(side, name, start.shape)
            for name in ("lower", "upper")
            if (side := settings.pop(name, None)) is not None
        }
        spec, _ = _spec.build(method, settings, start.shape)
        spec.data_type = _chunks.wire_type(start.dtype if dtype is None else dtype)
        spec.ephemeral = ephemeral
        first = lifecycle_pb2.CreateSessionRequest(
            session_id=session_id, spec=spec, resume=resume, request_id=uuid.uuid4().hex
        )

        def messages() -> Iterator[lifecycle_pb2.CreateSessionRequest]:
            yield first
            for name, values in bounds.items():
                for chunk in _chunks.split(values):
                    yield lifecycle_pb2.CreateSessionRequest(spec={"bounds": {name: chunk}})
            for chunk in _chunks.split(start):
                yield lifecycle_pb2.CreateSessionRequest(initial_point=chunk)

        call = self._connection.stub.StreamCreateSession
        reply = self._connection.retry(lambda: call(messages(), metadata=route(session_id or "")))
        return Session(self._connection, reply.session, start.shape)

    def open(self, session_id: str, shape: tuple[int, ...] | None = None) -> Session:
        """A session that exists. Its points are flat unless `shape` is given."""
        return Session(self._connection, self.get(session_id), shape)

    def import_session(
        self, data: bytes, session_id: str | None = None, shape: tuple[int, ...] | None = None
    ) -> Session:
        """Makes a session from the bytes of `Session.export`."""
        first = lifecycle_pb2.ImportSessionRequest(
            session_id=session_id, request_id=uuid.uuid4().hex
        )

        def messages() -> Iterator[lifecycle_pb2.ImportSessionRequest]:
            yield first
            for begin in range(0, len(data), _chunks.CHUNK_BYTES):
                piece = data[begin : begin + _chunks.CHUNK_BYTES]
                yield lifecycle_pb2.ImportSessionRequest(data=piece)

        call = self._connection.stub.ImportSession
        reply = self._connection.retry(lambda: call(messages(), metadata=route(session_id or "")))
        return Session(self._connection, reply.session, shape)

    def get(self, session_id: str) -> session_pb2.Session:
        """The server's description of a session."""
        request = lifecycle_pb2.GetSessionRequest(session_id=session_id)
        found: session_pb2.Session = self._connection.unary(
            "GetSession", request, session_id
        ).session
        return found

    def list(self) -> builtins.list[session_pb2.Session]:
        """The description of every session, in order of id."""
        sessions: builtins.list[session_pb2.Session] = []
        request = lifecycle_pb2.ListSessionsRequest(page_size=1000)
        while True:
            page = self._connection.unary("ListSessions", request)
            sessions += page.sessions
            request.page_token = page.next_page_token
            if not page.next_page_token:
                return sessions

    def delete(self, session_id: str) -> None:
        """Removes a session for good."""
        _session.delete(self._connection, session_id, "", None)

    def analyze_momentum(
        self,
        quadratic: ArrayLike,
        *,
        learning_rate: float | None = None,
        momentum: float | None = None,
        nesterov: bool = False,
        trajectory_steps: int = 0,
        tolerance: float | None = None,
    ) -> analysis_pb2.AnalyzeMomentumResponse:
        """How momentum behaves on a quadratic, given as its eigenvalues or as a symmetric matrix.

        A learning rate or a momentum that is left out takes its best value.
        """
        values = _chunks.as_real(quadratic, "quadratic")
        request = analysis_pb2.AnalyzeMomentumRequest(
            learning_rate=learning_rate,
            momentum=momentum,
            nesterov=nesterov,
            trajectory_steps=trajectory_steps,
            tolerance=tolerance,
        )
        if values.ndim < 2:
            request.curvatures.extend(values.reshape(-1).tolist())
        elif values.shape == (len(values), len(values)):
            request.matrix.raw = values.tobytes()
            request.matrix.raw_type = _chunks.wire_type(values.dtype)
        else:
            raise InvalidArgument(f"the matrix has shape {values.shape}, so it is not square")
        call = self._connection.analysis.AnalyzeMomentum
        report: analysis_pb2.AnalyzeMomentumResponse = self._connection.retry(lambda: call(request))
        return report

    def server_info(self) -> server_info_pb2.GetServerInfoResponse:
        """The server's version, methods and limits."""
        request = server_info_pb2.GetServerInfoRequest()
        info: server_info_pb2.GetServerInfoResponse = self._connection.unary(
            "GetServerInfo", request
        )
        return info
