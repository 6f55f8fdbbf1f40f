"""The client: it makes and finds sessions, and makes the calls that need none."""

import builtins
import os
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from gradus import _chunks, _errors, _session, _spec, _uploads
from gradus._channel import Credentials, Link
from gradus._connection import Connection
from gradus._errors import GradusError, InvalidArgument, Unavailable
from gradus._progress import Progress
from gradus._session import Session
from gradus.v1 import analysis_pb2, lifecycle_pb2, server_info_pb2, session_pb2, step_pb2

Answer = tuple[Session, ArrayLike] | tuple[Session, ArrayLike, float | None]


def _tell_all(connection: Connection, answers: Sequence[Answer]) -> list[Progress | GradusError]:
    sessions = [answer[0] for answer in answers]
    if len({session.uid for session in sessions}) < len(sessions):
        raise InvalidArgument("a session has one pending query, so it can be in a batch only once")
    request = step_pb2.BatchStepRequest()
    for answer in answers:
        step, gradient = answer[0]._build_step(*answer[1:])
        step.gradient.raw = gradient.tobytes()
        step.gradient.raw_type = _chunks.wire_type(gradient.dtype)
        request.steps.append(step)

    def attempt(link: Link) -> list[step_pb2.StepResponse | GradusError]:
        metadata = connection.metadata(sessions[0].id if sessions else None)
        results = link.stub.BatchStep(request, metadata=metadata).results
        outcomes = [_errors.from_batch(r.error) if r.HasField("error") else r.step for r in results]
        for outcome in outcomes:
            if isinstance(outcome, Unavailable):
                # The whole batch is sent again. The server replays the steps that it has applied.
                raise outcome
        return outcomes

    results: list[Progress | GradusError] = []
    for session, step, outcome in zip(
        sessions, request.steps, connection.retry(attempt), strict=True
    ):
        if not isinstance(outcome, GradusError):
            session._accept_reply(step, outcome, iter([outcome.next.point.raw]))
        results.append(outcome if isinstance(outcome, GradusError) else session.progress)
    return results


class Client:
    """A connection to a server. Each call waits for it, and is sent again if the link breaks.

    `address` is HOST:PORT, unix:PATH, tls://HOST:PORT for TLS with the system's authorities, or
    file:DIR for the sessions in a folder, with no server to start. The default is GRADUS_SERVER; or
    else 127.0.0.1:50051; or, if nothing listens there and the engine is installed, the default folder.

    `token`, and the PEM files `tls_ca`, `client_cert` and `client_key`, default to GRADUS_TOKEN and so
    on. A token leaves this machine without TLS only if `insecure`. `connect_timeout` is how many seconds
    to wait for a server that has never answered, and `retry_timeout` for one that has. Any thread may
    call, and a client and its sessions can be pickled, or used in a forked child.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        client_cert: str | os.PathLike[str] | None = None,
        client_key: str | os.PathLike[str] | None = None,
        insecure: bool = False,
        connect_timeout: float = 30,
        retry_timeout: float = 600,
    ) -> None:
        credentials = Credentials(token, tls_ca, client_cert, client_key, insecure)
        self._connection = Connection(address, credentials, connect_timeout, retry_timeout)

    def __repr__(self) -> str:
        return f"<Client of {self._connection.address}>"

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
        wire_dtype: DTypeLike | None = None,
        ephemeral: bool = False,
        worker: int | None = None,
        **settings: Any,
    ) -> Session:
        """Starts a session at `x0`, which may have any shape.

        With `resume`, it carries on with the session of this id if the same call made it. `dtype` is
        that of the state: float64 if `x0` is, and float32 if it is narrower. `wire_dtype`, such as
        float16, is that of points and gradients on their way, for as long as it can hold them.
        `worker` is this client's rank.

        `settings` are the method's hyperparameters and those that docs/clients.md lists: stop rules,
        bounds, scales, names, ttl, keep_bytes, differences, schedule, clipping, groups, rows and workers.
        """
        start = _chunks.as_real(x0, "x0")
        spec, vectors, _ = _spec.build(_spec.own_name(method), settings, start.shape)
        if wire_dtype is not None:
            _chunks.wire_type(wire_dtype)  # A type that is refused must leave no session behind.
        spec.data_type = _chunks.wire_type(f"f{max(start.itemsize, 4)}" if dtype is None else dtype)
        spec.ephemeral = ephemeral
        request = lifecycle_pb2.CreateSessionRequest(
            session_id=session_id,
            spec=spec,
            dimension=start.size,
            resume=resume,
            request_id=uuid.uuid4().hex,
        )
        made = _uploads.send(self._connection, "CreateSession", request, vectors, start)
        return Session(self._connection, made, start.shape, worker, wire_dtype)

    def open(
        self,
        session_id: str,
        shape: tuple[int, ...] | None = None,
        *,
        worker: int | None = None,
        wire_dtype: DTypeLike | None = None,
    ) -> Session:
        """A session that exists. Its points are flat, or a table, unless `shape` is given."""
        return Session(self._connection, self.get(session_id), shape, worker, wire_dtype)

    def tell_all(self, answers: Sequence[Answer]) -> builtins.list[Progress | GradusError]:
        """Steps many small sessions in one call and one commit.

        Each answer is (session, gradient) or (session, gradient, value). Each succeeds or fails
        alone, so its result is the progress or the error.
        """
        return _tell_all(self._connection, answers)

    def import_session(
        self, data: bytes, session_id: str | None = None, shape: tuple[int, ...] | None = None
    ) -> Session:
        """Makes a session from the bytes of `Session.export`."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidArgument(
                f"data is a {type(data).__name__}; it must be the bytes of an export, such as "
                "Path(file).read_bytes()"
            )
        first = lifecycle_pb2.ImportSessionRequest(
            session_id=session_id, request_id=uuid.uuid4().hex
        )

        def messages() -> Iterator[lifecycle_pb2.ImportSessionRequest]:
            yield first
            for begin in range(0, len(data), _chunks.CHUNK_BYTES):
                piece = data[begin : begin + _chunks.CHUNK_BYTES]
                yield lifecycle_pb2.ImportSessionRequest(data=bytes(piece))

        reply = self._connection.upload("ImportSession", messages, session_id)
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
        report: analysis_pb2.AnalyzeMomentumResponse = self._connection.retry(
            lambda link: link.analysis.AnalyzeMomentum(
                request, metadata=self._connection.metadata()
            )
        )
        return report

    def server_info(self) -> server_info_pb2.GetServerInfoResponse:
        """The server's version, methods and limits."""
        request = server_info_pb2.GetServerInfoRequest()
        info: server_info_pb2.GetServerInfoResponse = self._connection.unary(
            "GetServerInfo", request
        )
        return info
