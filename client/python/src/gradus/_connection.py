"""The channel to a server, and the policy for sending a call again."""

import logging
import os
import re
import ssl
import time
import urllib.parse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc

from gradus._errors import (
    FailedPrecondition,
    GradusError,
    InvalidArgument,
    ResourceExhausted,
    Unavailable,
    from_rpc,
)
from gradus.v1 import server_info_pb2, service_pb2_grpc

T = TypeVar("T")

_LOG = logging.getLogger("gradus")

_CHANNEL_OPTIONS = [
    # gRPC's own retries stop at 256 KiB and do not cover a stream under way.
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.http2.max_pings_without_data", 0),
]

# Keepalive pings notice a server that has frozen or vanished. The last of these is how long an attempt
# to connect may take.
_PING_OPTIONS = [
    "grpc.keepalive_time_ms",
    "grpc.keepalive_timeout_ms",
    "grpc.http2.ping_timeout_ms",
    "grpc.min_reconnect_backoff_ms",
]


def _system_authorities() -> bytes | None:
    """grpcio would trust only the authorities that it was shipped with."""
    path = (
        os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH") or ssl.get_default_verify_paths().cafile
    )
    return Path(path).read_bytes() if path else None


@dataclass
class ChannelSettings:
    """How to reach a server. A field that is None takes its value from the environment."""

    address: str | None
    token: str | None
    tls_ca: str | os.PathLike[str] | None
    client_cert: str | os.PathLike[str] | None
    client_key: str | os.PathLike[str] | None
    insecure: bool

    def __post_init__(self) -> None:
        self.address = self.address or os.environ.get("GRADUS_SERVER") or "127.0.0.1:50051"
        for name in ("token", "tls_ca", "client_cert", "client_key"):
            if getattr(self, name) is None:
                setattr(self, name, os.environ.get(f"GRADUS_{name.upper()}"))

    def __repr__(self) -> str:
        return str(self.address)  # The token must not show in a traceback or a log.

    def open(self, ping_seconds: float) -> grpc.Channel:
        target = str(self.address).removeprefix("tls://")
        local = re.fullmatch(r"unix:.*|(127(\.\d+){3}|localhost|\[::1\]):\d+", target)
        options = _CHANNEL_OPTIONS + ([("grpc.enable_http_proxy", 0)] if local else [])
        options += [(name, int(1000 * ping_seconds)) for name in _PING_OPTIONS]
        if bool(self.client_cert) != bool(self.client_key):
            raise InvalidArgument("a client certificate and its key go together")
        if self.tls_ca or self.client_cert or target != self.address:
            paths = self.tls_ca, self.client_key, self.client_cert
            authority, key, chain = (Path(path).read_bytes() if path else None for path in paths)
            return grpc.secure_channel(
                target,
                grpc.ssl_channel_credentials(authority or _system_authorities(), key, chain),
                options,
            )
        if self.token and not local and not self.insecure:
            raise InvalidArgument(
                f"the token would go to {target} unencrypted; use TLS, or pass insecure=True"
            )
        return grpc.insecure_channel(target, options)


def _is_transient(error: GradusError) -> bool:
    """Whether the call may succeed if it is sent again."""
    # When a server dies behind a proxy, the call ends with one of these, and no reason.
    codes = grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN
    was_cut = error.code in codes and not error.reason
    # A server whose buffers are full cuts a call, and gives no reason either.
    if isinstance(error, ResourceExhausted) and not error.reason:
        return "larger than max" not in str(error)
    return was_cut or error.code == grpc.StatusCode.CANCELLED or isinstance(error, Unavailable)


class Connection:
    """What a client and all its sessions share. Any thread may call."""

    def __init__(
        self, settings: ChannelSettings, connect_timeout: float, retry_timeout: float
    ) -> None:
        self.address = settings.address
        # A frozen server is noticed after two of these, which is well within the caller's patience.
        self._ping_seconds = min(max(retry_timeout / 3, 1), 25)
        self.channel = settings.open(self._ping_seconds)
        stubs: Any = service_pb2_grpc
        self.stub = stubs.OptimizerServiceStub(self.channel)
        self.analysis = stubs.AnalysisServiceStub(self.channel)
        # These two take bytes that `_step_calls` has encoded, and their replies are decoded there.
        self.step: Any = self.channel.unary_unary("/gradus.v1.OptimizerService/Step")
        self.stream_steps: Any = self.channel.stream_stream(
            "/gradus.v1.OptimizerService/StreamSteps"
        )
        token = urllib.parse.quote((settings.token or "").strip(), safe="+/=")
        self._credentials = (("authorization", f"Bearer {token}"),) if token else ()
        self._connect_timeout = connect_timeout
        self._retry_timeout = retry_timeout
        self._answered = False
        self._closed = False
        self._methods: dict[str, server_info_pb2.MethodInfo] = {}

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
        warned = in_doubt = False
        while True:
            if self._closed:
                raise Unavailable("the client has been closed")
            began, was_alive = time.monotonic(), False
            try:
                if in_doubt:
                    self._probe()
                was_alive = True
                result = attempt()
            except grpc.RpcError as failure:
                error = from_rpc(failure)
            except Unavailable as failure:
                error = failure
            else:
                self._answered = True
                return result
            self._answered = self._answered or bool(error.reason)
            if not _is_transient(error):
                raise error
            in_doubt = not error.reason
            if in_doubt:
                error = Unavailable(f"no Gradus server answers at {self.address} ({error})")

            if was_alive or first_failure is None:
                first_failure = self._start_of_outage(first_failure, began, error)
            waited = time.monotonic() - first_failure
            limit = self._retry_timeout if self._answered else self._connect_timeout
            if waited >= (limit if timeout is None else timeout):
                raise error
            if waited >= 2 and not warned:
                _LOG.warning("gradus: %s; trying again for up to %g s", error, limit)
                warned = True
            time.sleep(pause)
            pause = min(2 * pause + 0.01, 0.5)

    def _probe(self) -> None:
        """Raises unless a server replies. A proxy answers pings whether or not it has one."""
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(
            "/grpc.health.v1.Health/Check"
        )
        try:
            check(b"", timeout=2 * self._ping_seconds)
        except grpc.RpcError as failure:
            error = from_rpc(failure)
            if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED or _is_transient(error):
                raise Unavailable(str(error)) from None

    def _start_of_outage(self, earlier: float | None, began: float, error: GradusError) -> float:
        """When the server went away, given that an attempt which began at `began` has just failed."""
        now, detection = time.monotonic(), 2 * self._ping_seconds
        # A call that outlasts the pings had a live server, so any earlier outage was over.
        if earlier is not None and (error.reason or now - began <= 1.25 * detection):
            return earlier
        was_frozen = "keepalive" in str(error) or "ping timeout" in str(error)
        return max(began, now - detection) if was_frozen else now

    def upload(
        self, method: str, messages: Callable[[], Iterator[Any]], session_id: str | None
    ) -> Any:
        """Makes a call that takes a stream. `messages` gives its messages afresh for each attempt."""
        faults: list[Exception] = []

        def guarded() -> Iterator[Any]:
            try:
                yield from messages()
            except Exception as fault:
                faults.append(fault)
                raise

        def attempt() -> Any:
            try:
                return getattr(self.stub, method)(guarded(), metadata=self.metadata(session_id))
            except grpc.RpcError:
                # gRPC reports a fault of ours as it does a broken connection.
                if faults:
                    raise faults[0] from None
                raise

        return self.retry(attempt)

    def unary(self, method: str, request: object, session_id: str | None = None) -> Any:
        call = getattr(self.stub, method)
        return self.retry(lambda: call(request, metadata=self.metadata(session_id)))

    def method_info(self, method: str) -> server_info_pb2.MethodInfo:
        """The server's description of a method. Only the first call asks the server."""
        if not self._methods:
            info = self.unary("GetServerInfo", server_info_pb2.GetServerInfoRequest())
            # A server that predates the capabilities leaves them all false, which would mislead.
            if not any(described.element_wise for described in info.methods):
                raise FailedPrecondition(
                    f"the server at {self.address} (release {info.version}) does not say what its "
                    "methods can do; upgrade it, or use the client of its own release"
                )
            self._methods = {described.name: described for described in info.methods}
        if method not in self._methods:
            raise InvalidArgument(
                f"the server has no method {method!r}; choose from: {', '.join(self._methods)}"
            )
        return self._methods[method]
