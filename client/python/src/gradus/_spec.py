"""Keyword settings as a SessionSpec. Hyperparameters are found by reflection."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message

from gradus._chunks import Array, as_real
from gradus._errors import InvalidArgument
from gradus.v1 import method_pb2, session_pb2

_STOP_RULES = tuple(session_pb2.StopRules.DESCRIPTOR.fields_by_name)
_BOUNDS = ("lower", "upper")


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


def _set(message: Message, name: str, value: object) -> None:
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, float) and plain.is_integer() and abs(plain) < 2**53:
        plain = int(plain)  # As in max_steps=1e4.
    try:
        setattr(message, name, plain)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{name} cannot be {value!r}: {error}") from None


def build(
    method: str, settings: Mapping[str, Any], shape: tuple[int, ...]
) -> tuple[session_pb2.SessionSpec, list[str]]:
    """The spec, and the path in it of each setting. One that is None is left unset."""
    names = hyperparameter_names(method)
    spec = session_pb2.SessionSpec()
    table = getattr(spec.method, method)
    table.SetInParent()
    paths = []
    for name, value in settings.items():
        if name in names or name in _STOP_RULES:
            paths.append(f"method.{method}.{name}" if name in names else f"stop.{name}")
            if value is not None:
                _set(table if name in names else spec.stop, name, value)
        elif name in _BOUNDS:
            paths.append(f"bounds.{name}")
            if value is not None:
                getattr(spec.bounds, name).values.extend(bound(value, name, shape))
        elif name == "ttl":
            paths.append(name)
            if isinstance(value, datetime.timedelta):
                spec.ttl.FromTimedelta(value)
            elif value is not None:
                spec.ttl.FromMicroseconds(round(value * 1e6))
        else:
            known = ", ".join([*names, *_STOP_RULES, *_BOUNDS, "ttl"])
            raise InvalidArgument(f"{method} has no setting {name!r}; it has: {known}")
    return spec, paths
