"""The NumPy back end, which also holds strings, objects and datetimes.

`Backend` and `FastBackend`, in this package's `__init__`, say what each function must do. Some
have nothing to do here, since NumPy has no tracers, gradients or devices.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from . import blocks, dtypes
from .dtypes import Array, Shape

NAME = "numpy"

#: From this many bools on, a mask is quicker to copy together than to compute.
MASK_WORTH_COPYING = 2**13
#: So is a mask of this many rows, since a comparison has a cost for each row.
_MANY_ROWS = 2**7
#: Up to this width, the table of all masks is small enough to keep as a dense array.
_MAX_DENSE_TABLE_WIDTH = 2**8
#: Above this many bools, it pays to check whether most of a mask's columns are all false.
_HUGE_MASK = 2**20
#: A float32 sum of at most this many terms is accurate enough, even if they are added one by one.
SHORT_SUM = 2**8
#: Up to this many values, a call's fixed cost counts most: `argmin` is then quicker than `min`.
_FEW_VALUES = 2**10
#: `argsort` takes its fast path for at least this many keys, in lists no wider than this.
_MIN_FAST_SORT_SIZE = 2**11
_MAX_FAST_SORT_WIDTH = 2**9
#: From this many rows in the mean group, `reduceat` is quicker than `at`.
_LONG_GROUP = 32
_INT32_MAX = 2**31 - 1
UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
}
# `dtype.name` takes microseconds.
NAMES = {np.dtype(name): name for name in dtypes.NATIVE}

broadcast_to = np.broadcast_to
concatenate = np.concatenate
exp = np.exp
log = np.log
take_along = np.take_along_axis
where = np.where


def is_traced(x: Array) -> bool:
    return False


def may_need_gradient(x: Array) -> bool:
    return False


def to_numpy(x: Array) -> Array:
    return x


def asarray(x: Any, like: Array) -> Array:
    return np.asarray(x)


def dtype_name(x: Array) -> str:
    name = NAMES.get(x.dtype)
    return name if name is not None else str(x.dtype.name)


def nearest_dtype(name: str) -> str:
    return name


def default_dtype(kind: str) -> str:
    return dtypes.OF_PYTHON[kind]


def quotient_dtype(name: str) -> str:
    return "float64"


def common_dtype(a: Array, b: Array) -> str | None:
    return dtypes.promote(dtype_name(a), dtype_name(b))


def working_dtype(name: str) -> str:
    return name


def astype(x: Array, name: str) -> Array:
    return x.astype(name, copy=False)


def as_operand(x: Any, like: Array) -> Any:
    return x


def function(name: str) -> Callable[..., Any] | None:
    return getattr(np, name, None)


def detach(x: Array) -> Array:
    return x


def full(shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
    """`value` everywhere, in the dtype of `like` unless one is named. None means zeros."""
    dtype = like.dtype if name is None else np.dtype(name)
    if dtype.kind == "O":  # Objects start as None. `np.full` would broadcast a list's items.
        out = np.empty(shape, dtype)
        if value is not None:
            out.fill(value)
        return out
    return np.zeros(shape, dtype) if value is None else np.full(shape, value, dtype)


def arange(size: int, like: Array) -> Array:
    return np.arange(size)


def length_mask(lengths: Array, width: int) -> Array:
    """For each length, `width` bools that are true below it. A large mask is read from a table."""
    size = lengths.size * width
    if size < MASK_WORTH_COPYING and lengths.size < _MANY_ROWS:
        return np.arange(width) < lengths[..., None]
    if lengths.size == 1:  # As for all of a Packed's values.
        mask = np.zeros((*lengths.shape, width), bool)
        mask[..., : max(lengths.item(), 0)] = True
        return mask
    if size > _HUGE_MASK:
        longest = max(int(lengths.max()), 0)
        if 2 * longest < width:  # Zeros come from the allocator for free, so write only the rest.
            mask = np.zeros((*lengths.shape, width), bool)
            mask[..., :longest] = length_mask(lengths, longest)
            return mask
    table = _mask_of_each_length(width)
    rows = lengths.astype(np.intp, copy=False)
    # `take` is quicker, but first copies a strided table whole. That pays only for a larger mask.
    if width <= _MAX_DENSE_TABLE_WIDTH or lengths.size > width:
        return table.take(rows, 0, mode="clip")
    # Without the extra axis, a single length would give a view of the cached table.
    return table[clip(rows, 0, width)[None]][0]


@lru_cache(8)
def _mask_of_each_length(width: int) -> Array:
    """A table of shape `(width + 1, width)`, whose row i is the mask for the length i."""
    # To save memory, all rows are views of one line, TTTFFF. Each starts one place further left.
    line = np.zeros(2 * width, bool)
    line[:width] = True
    table = np.ndarray((width + 1, width), bool, line, offset=width, strides=(-1, 1))
    return table.copy() if width <= _MAX_DENSE_TABLE_WIDTH else table


def reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


def stack(arrays: Sequence[Array], axis: int) -> Array:
    # np.array is several times faster on small rows, but would nest arrays of objects.
    if axis == 0 and arrays[0].dtype.kind != "O":
        return np.array(arrays)
    return np.stack(arrays, axis)


def zero_outside(mask: Array, x: Array) -> Array:
    if x.dtype == mask.dtype == bool and x.ndim > 0:
        return mask & x  # Ten times as fast.
    return np.where(mask, x, full((), None, x))


def guard_gradient(mask: Array, x: Array) -> Array:
    return x


def note_guarded(x: Array, markers: tuple[Array, ...]) -> None:
    pass


def which_lack_guards(operands: Sequence[Any], markers: tuple[Array, ...]) -> list[bool]:
    return [False] * len(operands)


def traps_values() -> bool:
    return False


def reduce(op: str, x: Array, axis: int | tuple[int, ...]) -> Array:
    if op == "cumsum" and x.dtype == np.float32:  # NumPy's own would drift: it adds one by one.
        return x.cumsum(axis, np.float64).astype(x.dtype)
    if type(axis) is tuple and (sum_dtype := _sum_dtype(op, x, axis)) is not None:
        return getattr(x, op)(axis, sum_dtype).astype(x.dtype)
    return getattr(x, op)(axis)


def smallest(x: Array) -> Any:
    """The least value of a NumPy array, as a Python number; 0 if the array is empty."""
    if x.size == 0:
        return 0
    return x.item(x.argmin()) if x.size <= _FEW_VALUES else x.min().item()


def largest(x: Array) -> Any:
    """The greatest value of a NumPy array, as a Python number; 0 if the array is empty."""
    if x.size == 0:
        return 0
    return x.item(x.argmax()) if x.size <= _FEW_VALUES else x.max().item()


def reduce_groups(op: str, x: Array, groups: Array, count: int) -> Array:
    """The "sum", "prod", "max" or "min" of each of `count` groups; `groups` has each row's."""
    ufunc = UFUNCS[op]
    is_sorted = not (groups[1:] < groups[:-1]).any()
    if x.ndim == 1 and x.dtype.char in "lfd" and (not is_sorted or len(x) < _LONG_GROUP * count):
        return _reduced_one_by_one(op, x, groups, count)
    if not is_sorted:  # `reduceat` needs the rows of a group to be adjacent.
        order = np.argsort(groups, stable=True)
        x, groups = x[order], groups[order]
    offsets = groups.searchsorted(np.arange(count + 1))
    starts = offsets[:-1]
    has_rows = offsets[1:] > starts  # For an empty group, `reduceat` would give the next row.
    out = np.full((count, *x.shape[1:]), ufunc.identity or 0, x.dtype)
    out[has_rows] = ufunc.reduceat(x, starts[has_rows], 0, _sum_dtype(op, x, (0,)))
    return out


def _reduced_one_by_one(op: str, x: Array, groups: Array, count: int) -> Array:
    """`reduce_groups` by `ufunc.at`, which needs no order, and has no cost for each group."""
    ufunc = UFUNCS[op]
    if op in ("max", "min"):
        out = np.zeros(count, x.dtype)
        out[groups] = x  # Each group starts from one of its own values.
        with np.errstate(invalid="ignore"):  # Unlike `reduce`, `at` warns of a NaN.
            ufunc.at(out, groups, x)
        return out
    dtype = np.float64 if op == "sum" and x.dtype == np.float32 else x.dtype  # Or it drifts.
    out = np.full(count, ufunc.identity, dtype)
    for block in blocks.cut(len(x)):
        ufunc.at(out, groups[block], x[block].astype(dtype, copy=False))
    return out.astype(x.dtype, copy=False)


def sum_sorted_groups(x: Array, groups: Array, count: int) -> Array:
    return reduce_groups("sum", x, groups, count)  # It keeps a long sum accurate.


def has_twin(x: Array) -> Array:
    """For each value of a 1-d array, whether another value equals it."""
    _, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    return counts[inverse] > 1


def _sum_dtype(op: str, x: Array, axes: tuple[int, ...]) -> Any:
    """The wider dtype in which to reduce `x` over `axes`; None if its own is accurate enough.

    Only along the last axes does NumPy add in pairs. Elsewhere a long float32 sum drifts.
    """
    if op not in ("sum", "mean") or x.dtype.char not in "fF":  # float32 and complex64.
        return None
    are_last_axes = min(axes, default=0) + len(axes) == x.ndim
    is_short = math.prod([x.shape[axis] for axis in axes]) <= SHORT_SUM
    if is_short or (are_last_axes and x.flags.c_contiguous):
        return None
    return np.promote_types(x.dtype, np.float64)


def argsort(x: Array) -> Array:
    """The stable order along the last axis, with NaN last.

    NumPy sorts 32-bit integers several times faster than it finds a stable order. So each key is
    rounded to an int32, and its position put in the low bits, from which the order is read after
    the sort. A list in which the rounding hid a difference is then sorted again, exactly.
    """
    width = x.shape[-1]
    if x.size < _MIN_FAST_SORT_SIZE or width > _MAX_FAST_SORT_WIDTH or x.itemsize == 1:
        return np.argsort(x, -1, stable=True)
    lists = x.reshape(-1, width)
    position_bits = 2 ** (width - 1).bit_length() - 1
    keys = _as_sortable_int32(lists)
    keys &= ~position_bits
    keys |= np.arange(width, dtype=np.int32)
    keys.sort(1)
    order = keys & position_bits

    # Only neighbours whose rounded keys tie can be out of order. Tied NaNs never are.
    keys |= position_bits
    flat_keys = keys.reshape(-1)
    (ties,) = ((flat_keys[1:] == flat_keys[:-1]) & (flat_keys[1:] != _INT32_MAX)).nonzero()
    if len(ties) > 0:
        rows = ties // width
        positions = order.reshape(-1)
        is_swapped = lists[rows, positions[ties + 1]] < lists[rows, positions[ties]]
        is_wrong = np.zeros(len(lists), bool)
        is_wrong[rows[is_swapped]] = True
        order[is_wrong] = lists[is_wrong].argsort(1, stable=True)
    return order.reshape(x.shape)


def _as_sortable_int32(x: Array) -> Array:
    """New int32 keys that sort as `x` does once it is rounded to float32, with NaN last."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = x.astype(np.float32, order="C")
    rounded += 0  # -0.0 becomes 0.0, so that equal values have equal bits.
    is_nan = rounded != rounded
    keys = rounded.view(np.int32)
    # Read as integers, negative floats sort in reverse. So flip all their bits but the sign.
    keys ^= (keys >> 31) & _INT32_MAX
    keys[is_nan] = _INT32_MAX
    return keys


def clip(x: Array, low: int, high: int) -> Array:
    if x.size > _FEW_VALUES:
        return x.clip(low, high)
    return np.minimum(np.maximum(x, low), high)  # Much quicker than `clip` on a small array.


def true_first(mask: Array) -> Array:
    """Along the last axis, the positions of the true flags in order, and then the others."""
    return argsort(~mask)


def index(x: Array, parts: tuple[Any, ...]) -> Array:
    """`x[parts]`, but a single object that is None or a container comes in a 0-d array."""
    if x.dtype.kind != "O":
        return x[parts]
    out = x[(*parts, ...)]  # With `...`, even a single item comes as an array.
    if out.ndim > 0:
        return out
    item = out[()]
    # Bare, None or a container would pass for structure or rows; in a 0-d array it stays a leaf.
    is_container = hasattr(item, "__len__") and not isinstance(item, (str, bytes))
    if is_container or item is None:
        return out
    return item


def put(arrays: Sequence[Array], parts: tuple[Any, ...], values: Sequence[Array]) -> list[Array]:
    return [overwrite(copy(x), parts, value) for x, value in zip(arrays, values)]


def copy(x: Array) -> Array:
    return np.array(x)


def layout(x: Array) -> tuple[int, list[tuple[int, int]]]:
    """The address of the first value, and each axis's size and stride in bytes."""
    return x.__array_interface__["data"][0], list(zip(x.shape, x.strides))


def has_no_views(x: Array) -> bool:
    """Whether `x` owns its memory, so that any view of it holds a Python reference to `x`."""
    return isinstance(x, np.ndarray) and x.base is None


def may_overwrite(x: Array, value: Array) -> bool:
    if x.base is None:
        return bool(x.flags.writeable)
    # For a view, `flags.writeable` would warn about what np.broadcast_arrays gave.
    _, is_read_only = x.__array_interface__["data"]
    return not is_read_only


def overwrite(x: Array, parts: tuple[Any, ...], value: Array) -> Array:
    x[(*parts, ...)] = value
    return x


def _is_contiguous(x: Array) -> bool:
    flags = x.flags
    return bool(flags.c_contiguous and flags.aligned)


def are_constants(arrays: Sequence[Array]) -> bool:
    return True


def share_with_numpy(arrays: Sequence[Array]) -> Sequence[Array] | None:
    return arrays


def suit_take(arrays: Sequence[Array]) -> bool:
    """Whether `ndarray.take` can read every array without copying it first."""
    return all(map(_is_contiguous, arrays))


def take_rows(arrays: Sequence[Array], rows: Any, all_suit: bool) -> list[Array] | None:
    """Each `x[rows]`; None if `rows` needs the general path. `all_suit` is from `suit_take`."""
    if type(rows) is not np.ndarray or rows.ndim == 0:
        return None
    # Unsigned rows could wrap, and `take` on an empty array skips the bounds check.
    if rows.dtype.kind != "i" or arrays[0].size == 0:
        return None
    try:
        # `take` is faster than indexing, but first copies a strided or unaligned source whole.
        return [x.take(rows, 0) if all_suit or _is_contiguous(x) else x[rows] for x in arrays]
    except IndexError:
        return None
