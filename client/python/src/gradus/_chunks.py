"""NumPy arrays as chunks of `raw`."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gradus._errors import InvalidArgument
from gradus.v1 import vector_pb2

Array: TypeAlias = NDArray[np.floating[Any]]

CHUNK_BYTES = 512 << 10

WIRE_TYPES: dict[np.dtype[Any], vector_pb2.DataType] = {
    np.dtype("<f8"): vector_pb2.DATA_TYPE_FLOAT64,
    np.dtype("<f4"): vector_pb2.DATA_TYPE_FLOAT32,
}
DTYPES = {wire: dtype for dtype, wire in WIRE_TYPES.items()}


def as_real(values: ArrayLike, name: str) -> Array:
    """float32 stays as it is, and anything else real becomes float64."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise InvalidArgument(f"{name} has dtype {array.dtype}; it must hold real numbers")
    return array if array.dtype in WIRE_TYPES else array.astype("<f8")


def wire_type(dtype: DTypeLike) -> vector_pb2.DataType:
    if np.dtype(dtype) not in WIRE_TYPES:
        raise InvalidArgument(f"dtype is {np.dtype(dtype)}; it must be float64 or float32")
    return WIRE_TYPES[np.dtype(dtype)]


def split(array: Array) -> Iterator[vector_pb2.Vector]:
    """The array in row-major order, in at least one chunk."""
    flat = array.reshape(-1)
    size = CHUNK_BYTES // flat.itemsize
    for begin in range(0, max(flat.size, 1), size):
        yield vector_pb2.Vector(
            raw=flat[begin : begin + size].tobytes(),
            raw_type=WIRE_TYPES[flat.dtype],
            more=begin + size < flat.size,
        )


def join(chunks: Iterable[vector_pb2.Vector], dtype: np.dtype[Any], most: int) -> Array:
    """Takes chunks up to the first without `more`."""
    flat = np.empty(most, dtype)
    filled = 0
    for chunk in chunks:
        part = np.frombuffer(chunk.raw, dtype)
        flat[filled : filled + part.size] = part
        filled += part.size
        if not chunk.more:
            break
    return flat[:filled]
