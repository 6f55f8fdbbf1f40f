"""Keyword settings as a SessionSpec. Hyperparameters are found by reflection."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.duration_pb2 import Duration

from gradus._chunks import Array, as_real
from gradus._errors import InvalidArgument
from gradus.v1 import method_pb2, session_pb2

# Where in a SessionSpec each setting goes, other than the hyperparameters.
PATHS = {
    **{name: f"stop.{name}" for name in session_pb2.StopRules.DESCRIPTOR.fields_by_name},
    **{name: f"clipping.{name}" for name in ("max_norm", "max_value")},
    **{name: f"bounds.{name}" for name in ("lower", "upper")},
    **{name: name for name in ("ttl", "schedule", "groups", "row_size")},
    "workers": "workers.count",
    "quorum": "workers.rounds.quorum",
    "round_timeout": "workers.rounds.timeout",
    "asynchronous": "workers.asynchronous",
    "max_staleness": "workers.asynchronous.max_staleness",
}


def hyperparameter_names(method: str) -> list[str]:
    methods = method_pb2.Method.DESCRIPTOR.fields_by_name
    if method not in methods:
        raise InvalidArgument(f"there is no method {method!r}; choose from: {', '.join(methods)}")
    return list(getattr(method_pb2.Method(), method).DESCRIPTOR.fields_by_name)


def method_name(spec: session_pb2.SessionSpec) -> str:
    return spec.method.WhichOneof("kind") or ""


def bound(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """One value, or one for each parameter."""
    side = as_real(value, name).astype(np.float64)
    try:
        return side.reshape(1) if side.size == 1 else np.broadcast_to(side, shape).reshape(-1)
    except ValueError:
        raise InvalidArgument(f"{name} has shape {side.shape}; the point has {shape}") from None


def _plain(value: Any) -> Any:
    """In the types that a message's constructor takes."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    plain = value.item() if isinstance(value, np.generic) else value
    # As in max_steps=1e4.
    return (
        int(plain)
        if isinstance(plain, float) and plain.is_integer() and abs(plain) < 2**53
        else plain
    )


def _field(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if name in ("lower", "upper"):
        return {"values": bound(value, name, shape).tolist()}
    if name in ("ttl", "round_timeout"):
        duration = Duration()
        duration.FromTimedelta(
            value if isinstance(value, datetime.timedelta) else datetime.timedelta(seconds=value)
        )
        return duration
    if name == "asynchronous":
        return {} if value else None
    return _plain(value)


def build(
    method: str, settings: Mapping[str, Any], shape: tuple[int, ...]
) -> tuple[session_pb2.SessionSpec, list[str]]:
    """The spec, and the path in it of each setting. One that is None is left unset."""
    paths = {name: f"method.{method}.{name}" for name in hyperparameter_names(method)} | PATHS
    spec = session_pb2.SessionSpec()
    getattr(spec.method, method).SetInParent()
    for name, value in settings.items():
        if name not in paths:
            raise InvalidArgument(f"{method} has no setting {name!r}; it has: {', '.join(paths)}")
        try:
            nested = None if value is None else _field(name, value, shape)
            if nested is None:
                continue
            for key in reversed(paths[name].split(".")):
                nested = {key: nested}
            part = session_pb2.SessionSpec(**nested)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"{name} cannot be {value!r:.200}: {error}") from None
        if len({spec.workers.WhichOneof("mode"), part.workers.WhichOneof("mode")} - {None}) > 1:
            raise InvalidArgument(
                "workers are either asynchronous or in rounds; these settings mix the two"
            )
        spec.MergeFrom(part)
    return spec, [paths[name] for name in settings]
