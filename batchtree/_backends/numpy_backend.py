"""The NumPy back end, which also holds strings, objects and datetimes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import dtypes
from .dtypes import Array, Shape

NAME = "numpy"

# `dtype.name` takes microseconds.
_NAMES = {np.dtype(name): name for name in dtypes.NATIVE}


def is_traced(x: Array) -> bool:
    return False


def may_need_gradient(x: Array) -> bool:
    return False


def to_numpy(x: Array) -> Array:
    return x


def asarray(x: Any, like: Array) -> Array:
    return np.asarray(x)


def dtype_name(x: Array) -> str:
    return _NAMES.get(x.dtype) or str(x.dtype.name)


def nearest_dtype(name: str) -> str:
    return name


def working_dtype(name: str) -> str:
    return name


def astype(x: Array, name: str) -> Array:
    return x.astype(name, copy=False)


def detach(x: Array) -> Array:
    return x


def full(shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
    dtype = like.dtype if name is None else np.dtype(name)
    if dtype.kind == "O":
        out = np.empty(shape, dtype)
        if value is not None:
            out.fill(value)
        return out
    return np.zeros(shape, dtype) if value is None else np.full(shape, value, dtype)


def arange(size: int, like: Array) -> Array:
    return np.arange(size)


def broadcast_to(x: Array, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    return np.concatenate(arrays, axis)


def stack(arrays: Sequence[Array], axis: int) -> Array:
    # np.array is several times faster on small rows, but would nest arrays of objects.
    if axis == 0 and arrays[0].dtype.kind != "O":
        return np.array(arrays)
    return np.stack(arrays, axis)


def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


def reduce(op: str, x: Array, axis: int) -> Array:
    return getattr(x, op)(axis)


def take_along(x: Array, positions: Array, axis: int) -> Array:
    return np.take_along_axis(x, positions, axis)


def index(x: Array, parts: tuple[Any, ...]) -> Array:
    if x.dtype.kind != "O":
        return x[parts]
    out = x[(*parts, ...)]
    if out.ndim:
        return out
    item = out[()]
    # Bare, None or a container would pass for structure or rows; in a 0-d array it stays a leaf.
    is_container = hasattr(item, "__len__") and not isinstance(item, (str, bytes))
    return out if is_container or item is None else item


def put(x: Array, parts: tuple[Any, ...], value: Array) -> Array:
    out = np.array(x)
    out[(*parts, ...)] = value
    return out


def _is_contiguous(x: Array) -> bool:
    flags = x.flags
    return bool(flags.c_contiguous and flags.aligned)


def suit_take(arrays: Sequence[Array]) -> bool:
    return all(map(_is_contiguous, arrays))


def take_rows(arrays: Sequence[Array], rows: Any, all_suit: bool) -> list[Array] | None:
    # `take` on an empty array skips the bounds check, and unsigned rows could wrap.
    if type(rows) is not np.ndarray or rows.dtype.kind != "i" or not (rows.ndim and arrays[0].size):
        return None
    try:
        # `take` is faster than indexing, but first copies a strided or unaligned source whole.
        return [x.take(rows, 0) if all_suit or _is_contiguous(x) else x[rows] for x in arrays]
    except IndexError:
        return None
