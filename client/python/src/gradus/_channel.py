"""Opens the channel, with TLS if it is asked for."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import grpc

from gradus._errors import InvalidArgument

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


@dataclass
class Route:
    """How to reach a server. What is None comes from the environment."""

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
        return str(self.address)  # Never the token.

    def open(self) -> grpc.Channel:
        target = str(self.address).removeprefix("tls://")
        local = re.fullmatch(r"unix:.*|(127(\.\d+){3}|localhost|\[::1\]):\d+", target)
        options = _CHANNEL_OPTIONS + ([("grpc.enable_http_proxy", 0)] if local else [])
        if bool(self.client_cert) != bool(self.client_key):
            raise InvalidArgument("a client certificate and its key go together")
        if self.tls_ca or self.client_cert or target != self.address:
            paths = self.tls_ca, self.client_key, self.client_cert
            authority, key, chain = (Path(path).read_bytes() if path else None for path in paths)
            return grpc.secure_channel(
                target, grpc.ssl_channel_credentials(authority, key, chain), options
            )
        if self.token and not local and not self.insecure:
            raise InvalidArgument(
                f"the token would go to {target} unencrypted; use TLS, or pass insecure=True"
            )
        return grpc.insecure_channel(target, options)
