"""The channel, and the one policy for trying again."""

import logging
import time
import urllib.parse
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from gradus._errors import GradusError, Unavailable, from_rpc
from gradus.v1 import service_pb2_grpc

T = TypeVar("T")

_LOG = logging.getLogger("gradus")

_CHANNEL_OPTIONS = [
    # gRPC's own retries stop at 256 KiB and do not cover a stream under way.
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # To notice a server that has frozen or vanished.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def route(session_id: str) -> tuple[tuple[str, str], ...]:
    """Metadata that names the session, which proxies route by."""
    return (("gradus-session", urllib.parse.quote(session_id[:128])),) if session_id else ()


def _is_passing(error: GradusError) -> bool:
    # When a server dies behind a proxy, the call ends as CANCELLED or INTERNAL, with no reason.
    cut = error.code in (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL) and not error.reason
    return cut or isinstance(error, Unavailable)


class Connection:
    def __init__(self, address: str, connect_timeout: float, retry_timeout: float) -> None:
        loopback = address.startswith(("127.", "localhost:", "[::1]"))
        options = _CHANNEL_OPTIONS + ([("grpc.enable_http_proxy", 0)] if loopback else [])
        self.address = address
        self.channel = grpc.insecure_channel(address, options)
        self.stub: Any = service_pb2_grpc.OptimizerServiceStub(self.channel)
        self.analysis: Any = service_pb2_grpc.AnalysisServiceStub(self.channel)
        self._connect_timeout = connect_timeout
        self._retry_timeout = retry_timeout
        self._answered = False
        self._closed = False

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
        return self.retry(lambda: call(request, metadata=route(session_id)))
