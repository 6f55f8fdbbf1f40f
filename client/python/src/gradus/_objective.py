"""The user's objective, in any of the forms that SciPy takes."""

import dataclasses
import functools
import hashlib
import inspect
import pickle
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradus._chunks import Array, as_real
from gradus._errors import InvalidArgument
from gradus._jobs import Job
from gradus._pool import Pool


class Evaluation(NamedTuple):
    point: Array
    value: float
    gradient: Array  # It is empty if the function gave a value alone.

    @property
    def is_defined(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())


def as_value(answer: Any) -> float:
    value = np.asarray(answer, dtype=float)
    if value.size != 1:
        raise InvalidArgument(
            "The user-provided objective function must return a scalar value. With a gradient, "
            f"return (value, gradient). It returned {answer!r:.200}"
        )
    return float(value.item())


def _is_pair(answer: Any) -> bool:
    return isinstance(answer, tuple | list) and len(answer) == 2


@dataclasses.dataclass(frozen=True)
class Call:
    """`fun` with its arguments. It can be pickled if they can, and so sent to a pool."""

    fun: Callable[..., Any]
    args: tuple[Any, ...]

    def __call__(self, x: Array) -> Any:
        return self.fun(x.copy(), *self.args)


class Objective:
    """`fun` gives (value, gradient), or a value, whose gradient may come from `jac`."""

    def __init__(
        self,
        fun: Callable[..., Any],
        args: Any,
        jac: Any,
        *,
        needs_gradient: bool = True,
        needs_value: bool = True,
    ) -> None:
        self.args = args if isinstance(args, tuple) else (args,)
        self._fun = Call(fun, self.args)
        self._jac = Call(jac, self.args) if callable(jac) else None
        self._needs_gradient = needs_gradient or jac is True
        self._needs_value = needs_value
        self.evaluations = 0

    def __call__(self, x: Array) -> Evaluation:
        self.evaluations += 1
        answer = self._fun(x)
        if not self._needs_value and isinstance(answer, np.ndarray) and answer.shape == x.shape:
            answer = answer if self._jac else (None, answer)
        if self._jac is not None:
            value, gradient = as_value(answer), self._jac(x)
        elif _is_pair(answer):
            if np.size(answer[0]) > 1 and np.size(answer[1]) == 1:
                raise InvalidArgument("fun must return (value, gradient), with the value first")
            is_absent = answer[0] is None and not self._needs_value
            value, gradient = 0.0 if is_absent else as_value(answer[0]), answer[1]
        elif not self._needs_gradient:
            return Evaluation(x, as_value(answer), np.empty(0))
        else:
            raise InvalidArgument("fun must return (value, gradient), unless jac is a function")
        # It is copied because a function may hand out the same array each time.
        array = np.array(as_real(gradient, "gradient"))
        # The same size in another shape is most likely a transposed gradient.
        if array.size != x.size or (array.squeeze().ndim > 1 and array.shape != x.shape):
            raise InvalidArgument(f"gradient has shape {array.shape}; the point has {x.shape}")
        return Evaluation(x, value, array.reshape(x.shape))

    def values(self, jobs: list[Job], pool: Pool) -> Iterator[tuple[Job, float]]:
        """Gives each job with the value at its point."""
        for job, answer in pool.run(self._fun, jobs):
            self.evaluations += 1
            yield job, as_value(answer[0] if _is_pair(answer) else answer)

    def fingerprint(self) -> str:
        return fingerprint(self._fun, self._jac)


def fingerprint(fun: Call, jac: Call | None = None) -> str:
    """A digest of the functions' own code and of their arguments.

    What they take from globals, closures or files is left out, since that often includes counters
    and caches, which differ in every run.
    """
    digest = hashlib.blake2b(digest_size=16)
    for part in _parts((fun.fun, jac and jac.fun, fun.args)):
        digest.update(part)
    return digest.hexdigest()


def _parts(thing: Any) -> Iterator[bytes]:
    inner: Any
    if isinstance(thing, tuple | list):
        inner = thing
    elif isinstance(thing, dict):
        inner = thing.items()
    elif isinstance(thing, frozenset):
        inner = sorted(thing, key=repr)
    elif isinstance(thing, types.CodeType):
        inner = thing.co_code, thing.co_consts, thing.co_names
    elif isinstance(thing, functools.partial):
        inner = thing.func, thing.args, thing.keywords
    elif isinstance(thing, types.MethodType):
        inner = (thing.__func__,)
    elif isinstance(thing, types.FunctionType):
        thing = inspect.unwrap(thing)
        inner = [
            getattr(thing, name, None) for name in ("__code__", "__defaults__", "__kwdefaults__")
        ]
    elif callable(thing):
        # For jac=True, SciPy wraps the function in an object that keeps it as `fun`.
        inner = (getattr(thing, "fun", None), getattr(type(thing).__call__, "__code__", None))
    else:
        try:
            yield pickle.dumps(thing, protocol=5)
        except Exception:  # Any object can refuse in a way of its own.
            yield repr(thing).encode()
        return
    for part in inner:
        yield from _parts(part)
