"""Keyword settings as a SessionSpec.

Hyperparameters and settings are found by reflection, so a new one in the .proto files needs no code
here. The command line derives its flags from the same fields by the same rule.
"""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.duration_pb2 import Duration

from gradus._chunks import Array, as_real
from gradus._errors import InvalidArgument
from gradus.v1 import method_pb2, session_pb2, vector_pb2

_DURATION = Duration.DESCRIPTOR.full_name
_VECTOR = vector_pb2.Vector.DESCRIPTOR.full_name

# These fields of SessionSpec have arguments of their own in `Client.create`.
_ARGUMENTS = ("method", "data_type", "ephemeral")
# A keyword is the name of its field, except where that name says too little.
_KEYWORDS = {"workers.count": "workers", "workers.rounds.timeout": "round_timeout"}


# SciPy's names for its gradient methods, in lower case.
_SCIPY_METHODS = {"l-bfgs-b": "lbfgs", "l-bfgs": "lbfgs", "bfgs": "lbfgs", "cg": "cg_polak_ribiere"}


class Setting(NamedTuple):
    """The field of a SessionSpec that a keyword sets."""

    path: str
    message_type: str = ""  # The full name of the field's type, or empty for a scalar.


def _fields(descriptor: Any, prefix: str = "") -> Iterator[Setting]:
    """The fields that take a keyword, in a message and in its sub-messages."""
    for field in descriptor.fields:
        path = prefix + field.name
        if path in _ARGUMENTS:
            continue
        message_type = field.message_type.full_name if field.message_type else ""
        # Protobuf 7 has no `label`, and protobuf 5 has no `is_repeated`.
        repeated = (
            field.is_repeated
            if hasattr(field, "is_repeated")
            else field.label == field.LABEL_REPEATED
        )
        # A schedule is given whole, as a dict, because its fields make sense only together.
        if repeated or path == "schedule" or message_type in ("", _DURATION, _VECTOR):
            yield Setting(path, message_type)
        else:
            yield from _fields(field.message_type, f"{path}.")


def find_settings(descriptor: Any) -> dict[str, Setting]:
    """Each setting by its keyword. A field whose name is already taken goes by its whole path."""
    found: dict[str, Setting] = {}
    for setting in _fields(descriptor):
        name = _KEYWORDS.get(setting.path, setting.path.rpartition(".")[2])
        found[setting.path.replace(".", "_") if name in found else name] = setting
    return found


# Every setting other than the hyperparameters. `asynchronous=True` picks a mode and sets no field.
SETTINGS = find_settings(session_pb2.SessionSpec.DESCRIPTOR) | {
    "asynchronous": Setting("workers.asynchronous")
}


def check_method(method: str) -> None:
    methods = method_pb2.Method.DESCRIPTOR.fields_by_name
    if method not in methods:
        raise InvalidArgument(f"there is no method {method!r}; choose from: {', '.join(methods)}")


def own_name(method: str) -> str:
    """The name here of a method that may be given by SciPy's name for it."""
    name = _SCIPY_METHODS.get(method.lower(), method) if isinstance(method, str) else method
    check_method(name)
    return name


def hyperparameter_names(method: str) -> list[str]:
    check_method(method)
    return list(getattr(method_pb2.Method(), method).DESCRIPTOR.fields_by_name)


def method_name(spec: session_pb2.SessionSpec) -> str:
    return spec.method.WhichOneof("kind") or ""


def per_parameter(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """A setting such as a bound, as a flat array of one value or of one for each parameter."""
    side = as_real(value, name).astype(np.float64)
    try:
        return side.reshape(1) if side.size == 1 else np.broadcast_to(side, shape).reshape(-1)
    except ValueError:
        raise InvalidArgument(f"{name} has shape {side.shape}; the point has {shape}") from None


def _plain(value: Any) -> Any:
    """`value` in the types that a message's constructor takes."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    plain = value.item() if isinstance(value, np.generic) else value
    # A whole float becomes an int, so that max_steps=1e4 works.
    return (
        int(plain)
        if isinstance(plain, float) and plain.is_integer() and abs(plain) < 2**53
        else plain
    )


def duration(value: float | datetime.timedelta, name: str) -> Duration:
    """`value` is a timedelta, or a number of seconds."""
    message = Duration()
    try:
        message.FromTimedelta(
            value if isinstance(value, datetime.timedelta) else datetime.timedelta(seconds=value)
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"{name} cannot be {value!r:.200}: {error}") from None
    return message


def _field_value(name: str, setting: Setting, value: Any) -> Any:
    if setting.message_type == _DURATION:
        return duration(value, name)
    if name in ("weights", "absolute_step", "relative_step"):
        return as_real(value, name).astype(float).ravel().tolist()
    if name == "names":
        if isinstance(value, str):
            raise TypeError("it must be a list, with a name for each parameter")
        return np.asarray(value, dtype=object).ravel().tolist()
    if name == "asynchronous":
        return {} if value else None
    return _plain(value)


class Built(NamedTuple):
    spec: session_pb2.SessionSpec  # It has no vectors, since they may be too large for one message.
    vectors: dict[str, Array]  # The bounds and the scales, by their paths.
    paths: list[str]  # The path in a spec of each setting that was named.


def nest(path: str, value: Any) -> dict[str, Any]:
    """The keywords for a message that has `value` at `path`."""
    name, _, rest = path.partition(".")
    return {name: nest(rest, value) if rest else value}


def keywords(method: str) -> dict[str, Setting]:
    known = {name: Setting(f"method.{method}.{name}") for name in hyperparameter_names(method)}
    return known | {name: setting for name, setting in SETTINGS.items() if name not in known}


def build(method: str, settings: Mapping[str, Any], shape: tuple[int, ...]) -> Built:
    """A setting that is None is left unset."""
    known = keywords(method)
    spec = session_pb2.SessionSpec()
    getattr(spec.method, method).SetInParent()
    vectors = {}
    for name, value in settings.items():
        if name not in known:
            raise InvalidArgument(f"{method} has no setting {name!r}; it has: {', '.join(known)}")
        if known[name].message_type == _VECTOR and value is not None:
            vectors[known[name].path] = per_parameter(value, name, shape)
            continue
        try:
            field = None if value is None else _field_value(name, known[name], value)
            if field is None:
                continue
            part = session_pb2.SessionSpec(**nest(known[name].path, field))
        except InvalidArgument:
            raise
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"{name} cannot be {value!r:.200}: {error}") from None
        if len({spec.workers.WhichOneof("mode"), part.workers.WhichOneof("mode")} - {None}) > 1:
            raise InvalidArgument(
                "workers are either asynchronous or in rounds; these settings mix the two"
            )
        spec.MergeFrom(part)
    return Built(spec, vectors, [known[name].path for name in settings])
