"""How to reach a server, and one channel to it."""

import dataclasses
import os
import re
import ssl
import threading
from pathlib import Path
from typing import Any

import grpc

from gradus import _forks
from gradus._errors import InvalidArgument
from gradus.v1 import service_pb2_grpc

Metadata = tuple[tuple[str, str], ...]

_CHANNEL_OPTIONS = [
    # gRPC's own retries stop at 256 KiB and do not cover a stream under way.
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.http2.max_pings_without_data", 0),
    # An engine leaves, with its ephemeral sessions, once it has no connections.
    ("grpc.client_idle_timeout_ms", 2**31 - 1),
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


@dataclasses.dataclass(frozen=True, repr=False)  # The token must not show in a traceback or a log.
class Credentials:
    """A field that is None takes its value from the environment."""

    token: str | None = None
    tls_ca: str | os.PathLike[str] | None = None
    client_cert: str | os.PathLike[str] | None = None
    client_key: str | os.PathLike[str] | None = None
    insecure: bool = False

    def resolved(self) -> "Credentials":
        found: dict[str, Any] = {
            name: os.environ.get(f"GRADUS_{name.upper()}")
            for name, value in vars(self).items()
            if value is None
        }
        return dataclasses.replace(self, **found)


def _open(address: str, credentials: Credentials, ping_seconds: float) -> grpc.Channel:
    target = address.removeprefix("tls://")
    local = re.fullmatch(r"unix:.*|(127(\.\d+){3}|localhost|\[::1\]):\d+", target)
    options = _CHANNEL_OPTIONS + ([("grpc.enable_http_proxy", 0)] if local else [])
    options += [(name, int(1000 * ping_seconds)) for name in _PING_OPTIONS]
    if bool(credentials.client_cert) != bool(credentials.client_key):
        raise InvalidArgument("a client certificate and its key go together")
    if credentials.tls_ca or credentials.client_cert or target != address:
        paths = credentials.tls_ca, credentials.client_key, credentials.client_cert
        authority, key, chain = (Path(path).read_bytes() if path else None for path in paths)
        return grpc.secure_channel(
            target,
            grpc.ssl_channel_credentials(authority or _system_authorities(), key, chain),
            options,
        )
    if credentials.token and not local and not credentials.insecure:
        raise InvalidArgument(
            f"the token would go to {target} unencrypted; use TLS, or pass insecure=True"
        )
    return grpc.insecure_channel(target, options)


class Link:
    """A channel with its calls. It connects when the first is made."""

    def __init__(self, address: str, credentials: Credentials, ping_seconds: float) -> None:
        _forks.keep_grpc_running()
        self._channel = channel = _open(address, credentials, ping_seconds)
        self.is_closed = False
        _forks.channels[id(self)] = self
        stubs: Any = service_pb2_grpc
        self.stub = stubs.OptimizerServiceStub(channel)
        self.analysis = stubs.AnalysisServiceStub(channel)
        # These take and give bytes. `_step_calls` encodes and decodes those of the first two.
        self.step: Any = channel.unary_unary("/gradus.v1.OptimizerService/Step")
        self.stream_steps: Any = channel.stream_stream("/gradus.v1.OptimizerService/StreamSteps")
        self.check_health: Any = channel.unary_unary("/grpc.health.v1.Health/Check")

    def close(self) -> None:
        """Cuts every call that is under way."""
        if not self.is_closed:
            self.is_closed = True
            self._channel.close()

    def abandon(self) -> None:
        """Closes it without waiting. Ctrl-C can leave one of gRPC's locks held for good."""
        self.is_closed = True
        threading.Thread(target=self._channel.close, daemon=True).start()
