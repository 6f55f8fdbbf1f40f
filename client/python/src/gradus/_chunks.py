"""NumPy arrays as chunks of `raw`."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gradus._errors import InvalidArgument
from gradus.v1 import vector_pb2

Array: TypeAlias = NDArray[np.floating[Any]]

# A chunk and its message stay under 1 MiB, and a chunk holds whole elements of every type.
CHUNK_BYTES = 1_040_000

# NumPy has no bfloat16 of its own; that of ml_dtypes is known by its name.
_WIRE_TYPES = {
    "float64": vector_pb2.DATA_TYPE_FLOAT64,
    "float32": vector_pb2.DATA_TYPE_FLOAT32,
    "bfloat16": vector_pb2.DATA_TYPE_BFLOAT16,
    "float16": vector_pb2.DATA_TYPE_FLOAT16,
}


@functools.cache
def _find_wire_type(dtype: np.dtype[Any]) -> vector_pb2.DataType | None:
    return _WIRE_TYPES.get(dtype.name) if dtype.isnative else None


def wire_type(dtype: DTypeLike) -> vector_pb2.DataType:
    found = _find_wire_type(np.dtype(dtype))
    if found is None:
        raise InvalidArgument(f"dtype is {np.dtype(dtype)}; choose from: {', '.join(_WIRE_TYPES)}")
    return found


def as_real(values: ArrayLike, name: str) -> Array:
    """A type that the wire has stays as it is, and anything else real becomes float64."""
    array = np.asarray(values)
    if _find_wire_type(array.dtype) is not None:
        return array
    if array.dtype.kind not in "fiub":
        raise InvalidArgument(f"{name} has dtype {array.dtype}; it must hold real numbers")
    return array.astype(np.float64)


def narrowed(gradient: Array, dtype: np.dtype[Any]) -> Array:
    """`gradient` in `dtype`, unless an entry would become zero or infinite there."""
    with np.errstate(all="ignore"):
        cast = gradient.astype(dtype, copy=False)
    keeps_all = np.count_nonzero(cast) == np.count_nonzero(gradient) and np.isfinite(cast).all()
    return cast if keeps_all else gradient


def parts(array: Array) -> Iterator[tuple[memoryview, bool]]:
    """The bytes in row-major order, in at least one part, each with whether more follow."""
    data = array.ravel().view(np.uint8).data
    for begin in range(0, max(len(data), 1), CHUNK_BYTES):
        yield data[begin : begin + CHUNK_BYTES], begin + CHUNK_BYTES < len(data)


def split(array: Array) -> Iterator[vector_pb2.Vector]:
    for part, more in parts(array):
        yield vector_pb2.Vector(raw=bytes(part), raw_type=wire_type(array.dtype), more=more)


def join(raws: Iterable[bytes | memoryview], dtype: np.dtype[Any], max_size: int) -> Array:
    """The chunks of a reply as one flat array."""
    flat = np.empty(max_size, dtype)
    filled = 0
    for raw in raws:
        part = np.frombuffer(raw, dtype)
        flat[filled : filled + part.size] = part
        filled += part.size
    return flat[:filled]
