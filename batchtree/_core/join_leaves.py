"""Joining the leaves of one field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Array, dtypes, shape_of
from .._tree.paths import show
from .._tree.protocol import Path
from .casting import NameOf, in_one_dtype, in_one_library

_FLOAT_TYPES = {float, np.float16, np.float32, np.float64}
_NUMERIC_TYPES = {np.ndarray, bool, int, float, *[np.dtype(name).type for name in dtypes.NATIVE]}
_EXACT_IN_FLOAT64 = 2.0**53


def quick_stack(leaves: Sequence[Any], types: set[type]) -> Array | None:
    """One NumPy call for the common columns: numbers, numeric arrays and strings; else None."""
    if types <= {str, bytes, type(None)}:
        return np.fromiter(leaves, object, len(leaves))
    if not types <= _NUMERIC_TYPES:
        return None
    try:
        out = np.array(leaves)
    except (ValueError, TypeError, OverflowError):
        return None
    kind = out.dtype.kind
    if kind in "biu" or (kind == "f" and (out.itemsize < 8 or types <= _FLOAT_TYPES)):
        return out
    if kind != "f":
        return None
    # A float64 result may have rounded large integers.
    if types == {np.ndarray} and {leaf.dtype.kind for leaf in leaves} == {"f"}:
        return out
    return None if (np.abs(out) >= _EXACT_IN_FLOAT64).any() else out


def stack_leaves(leaves: Sequence[Any], axis: int, path: Path, name_of: NameOf) -> Array:
    if axis == 0 and not backends.is_compiling():
        out = quick_stack(leaves, set(map(type, leaves)))
        if out is not None:
            return out
    arrays = in_one_library(leaves, path, name_of)
    _require_shapes(arrays, None, path, name_of)
    return backends.of(arrays[0]).stack(in_one_dtype(arrays, path, name_of), axis)


def quick_cat(arrays: Sequence[Any]) -> Array | None:
    """One NumPy call for NumPy arrays of one dtype; None for anything else."""
    if backends.is_compiling() or set(map(type, arrays)) != {np.ndarray}:
        return None
    try:
        return np.concatenate(arrays, casting="no")
    except (ValueError, TypeError):
        return None


def cat_leaves(leaves: Sequence[Any], axis: int, path: Path, name_of: NameOf) -> Array:
    arrays = in_one_library(leaves, path, name_of)
    _require_shapes(arrays, axis, path, name_of)
    return backends.of(arrays[0]).concatenate(in_one_dtype(arrays, path, name_of), axis)


def _require_shapes(arrays: Sequence[Array], free: int | None, path: Path, name_of: NameOf) -> None:
    """Raise unless the shapes are equal, but for the axis `free`."""
    shapes = [shape_of(x) for x in arrays]
    fixed = shapes if free is None else [(len(s), s[:free], s[free + 1 :]) for s in shapes]
    for i, shape in enumerate(fixed):
        if shape != fixed[0]:
            raise ValueError(
                f"{show(path)} has shape {shapes[0]} in {name_of(0)} but {shapes[i]} in "
                f"{name_of(i)}. For lists of different lengths use bt.pad, or bt.collate (with "
                "ragged=[path] for arrays)."
            )
