"""The channel, and the one policy for trying again."""

import logging
import time
import urllib.parse
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from gradus._channel import Route
from gradus._errors import GradusError, Unavailable, from_rpc
from gradus.v1 import service_pb2_grpc

T = TypeVar("T")

_LOG = logging.getLogger("gradus")


def _is_passing(error: GradusError) -> bool:
    # When a server dies behind a proxy, the call ends with one of these, and no reason.
    codes = grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN
    cut = error.code in codes and not error.reason
    # CANCELLED with a reason is a proxy's reset overtaking the real status, which a retry brings.
    return cut or error.code == grpc.StatusCode.CANCELLED or isinstance(error, Unavailable)


class Connection:
    def __init__(self, route: Route, connect_timeout: float, retry_timeout: float) -> None:
        self.address = route.address
        self.channel = route.open()
        stubs: Any = service_pb2_grpc
        self.stub = stubs.OptimizerServiceStub(self.channel)
        self.analysis = stubs.AnalysisServiceStub(self.channel)
        # Its requests are bytes that `_frames` has encoded, and its replies are decoded there.
        self.stream_steps: Any = self.channel.stream_stream(
            "/gradus.v1.OptimizerService/StreamSteps"
        )
        token = urllib.parse.quote((route.token or "").strip(), safe="+/=")
        self._credentials = (("authorization", f"Bearer {token}"),) if token else ()
        self._connect_timeout = connect_timeout
        self._retry_timeout = retry_timeout
        self._answered = False
        self._closed = False

    def metadata(self, session_id: str | None = None) -> tuple[tuple[str, str], ...]:
        """The token, and the session's id, which proxies route by."""
        if not session_id:
            return self._credentials
        return (*self._credentials, ("gradus-session", urllib.parse.quote(session_id[:128])))

    def close(self) -> None:
        self._closed = True
        self.channel.close()

    def retry(self, attempt: Callable[[], T], timeout: float | None = None) -> T:
        """Runs `attempt`, which must be harmless to repeat, until the server has answered it."""
        first_failure = None
        pause = 0.0  # A stream that a proxy closed while idle reopens at once.
        warned = False
        while True:
            if self._closed:
                raise Unavailable("the client has been closed")
            try:
                result = attempt()
            except grpc.RpcError as failure:
                error = from_rpc(failure)
            except Unavailable as failure:
                error = failure
            else:
                self._answered = True
                return result
            self._answered = self._answered or bool(error.reason)
            if not _is_passing(error):
                raise error
            if not error.reason:
                error = Unavailable(f"no Gradus server answers at {self.address} ({error})")

            first_failure = first_failure or time.monotonic()
            waited = time.monotonic() - first_failure
            patience = self._retry_timeout if self._answered else self._connect_timeout
            if waited >= (patience if timeout is None else timeout):
                raise error
            if waited >= 2 and not warned:
                _LOG.warning("gradus: %s; trying again for up to %g s", error, patience)
                warned = True
            time.sleep(pause)
            pause = min(2 * pause + 0.01, 0.5)

    def unary(self, method: str, request: object, session_id: str = "") -> Any:
        call = getattr(self.stub, method)
        return self.retry(lambda: call(request, metadata=self.metadata(session_id)))
