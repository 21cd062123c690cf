"""The order in which `sort` puts the items.

Each library sorts only whole rows, in ascending order. So the keys are first turned into numbers
for which that order is the right one, with padding and absent keys as the largest.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import blocks, dtypes, shape_of
from .._backends.dtypes import Array, Shape
from .._core import Packed, Path, Ragged
from ._arguments import unmasked_items
from ._packed import items_at, segments_of


def checked_keys(key_lists: Any, shape: Shape, path: Path) -> tuple[Array | None, Array | None]:
    """The keys in `key_lists`, which must have `shape`, and which are valid if they are optional.

    The keys are None if all are absent. `path` names them in errors.
    """
    if not isinstance(key_lists, core.LISTS):
        raise TypeError(
            f"{core.show(path)} is {core.in_words(key_lists)}, so it has no keys to sort by."
        )
    keys, valid = unmasked_items(key_lists)
    if keys is not None and (not core.is_leaf(keys) or shape_of(keys) != shape):
        raise ValueError(
            f"sort needs one key for each item, of shape {shape}, but {core.show(path)} is "
            f"{core.in_words(keys)}. Name a field, or pass a Ragged of keys, as `by`."
        )
    return keys, valid


def can_sort_on_host(node: Packed, keys: Array, valid: Array | None) -> bool:
    return all([x is None or backends.is_in_host_memory(x) for x in (node.offsets, keys, valid)])


def sorted_on_host(
    node: Packed, keys: Array, present: Array, valid: Array | None, *, descending: bool
) -> Any:
    """A Packed that has no padding, sorted by NumPy, with one call for all lists of a length."""
    lists = segments_of(node)
    items = _as_own_keys(node, keys)
    if items is not None and lists.suit_gathering(items.size):
        values = lists.map(partial(_sorted_rows, descending=descending), items, items.dtype)
        return core.rewrap(node, backends.to_library_of(values, keys), node.offsets)
    keys, present = backends.host(keys), backends.host(present)
    order = sort_order(keys, present, valid, descending=descending, argsort=lists.argsort)
    if core.suits_blocks(node.values, len(order)):
        index = (order[block] for block in blocks.cut(len(order)))
        values = core.rows_in_blocks(node.values, len(order), index)
    else:
        values = items_at(node.values, order.astype(np.int64, copy=False))
    return core.rewrap(node, values, node.offsets)


def sorted_without_order(node: Ragged, keys: Array, present: Array, *, descending: bool) -> Any:
    """A Ragged of plain numbers, sorted by NumPy; None if the items must move by an order."""
    items = _as_own_keys(node, keys)
    if items is None or not backends.is_in_host_memory(present):
        return None
    present = backends.host(present)
    last = math.nan  # What the padding gets, so that it stays behind the items.
    if items.dtype.kind != "f":
        lowest, highest = dtypes.LIMITS[backends.dtype_name(items)]
        last = lowest if descending else highest
    values = _sorted_rows(core.keep_present(items, present, last), descending=descending)
    values = core.keep_present(values, present)
    return core.rewrap(node, backends.to_library_of(values, keys), node.lengths)


def _as_own_keys(node: Any, keys: Array) -> Array | None:
    """The items in NumPy, if they are the keys and can be sorted as they are; else None.

    That is several times quicker than finding their order. It is stable only if equal items cannot
    be told apart, as -0.0 and 0.0 can.
    """
    items = backends.as_shared_numpy(keys) if keys is node.values else None
    if items is None or not items.dtype.isnative:
        return None
    if items.dtype.char in "fd":
        negative_zero = np.array(-0.0, items.dtype).view(f"i{items.itemsize}")
        return None if (items.view(negative_zero.dtype) == negative_zero).any() else items
    return items if items.dtype.kind in "biu" else None


def _sorted_rows(rows: Array, *, descending: bool) -> Array:
    """NumPy's numbers in order along the last axis, with NaN last."""
    is_radix = rows.itemsize == 1  # For bytes, the stable sort is the quicker one.
    if not descending:
        return np.sort(rows, stable=is_radix)
    flip: Any = np.negative if rows.dtype.kind == "f" else np.invert
    flipped = flip(rows)
    flipped.sort(stable=is_radix)
    return flip(flipped, out=flipped)


def sort_order(
    keys: Array,
    present: Array,
    valid: Array | None,
    *,
    descending: bool,
    argsort: Callable[[Array], Array] | None = None,
) -> Array:
    """A stable argsort along the last axis. NaN and absent keys go last, and then the padding.

    `present` is false in the padding. `valid`, if keys are optional, is also false where absent.
    Keys that have no order give a TypeError. `argsort` takes the place of the library's own.
    """
    backend = backends.of(keys)
    argsort = backend.argsort if argsort is None else argsort
    dtype = backend.dtype_name(keys)
    if dtypes.kind(dtype) in "cV":
        raise TypeError(f"its dtype is {dtype}")
    may_lack_keys = valid is not None
    has_key = present if valid is None else backends.to_library_of(valid, keys)
    if not dtypes.is_number(dtype):  # Strings, dates and objects are sorted by their ranks.
        may_lack_keys = True
        has_key = has_key & ~core.is_null(keys)
        _, ranks = np.unique(keys[has_key], return_inverse=True)
        keys = core.scatter_leaf(ranks, has_key)
        dtype = backend.dtype_name(keys)

    is_float = dtypes.kind(dtype) == "f"
    if dtype == "bool":
        working_dtype = "int8"
    elif is_float and keys.dtype.itemsize < 4:
        working_dtype = "float32"
    else:
        working_dtype = backend.working_dtype(dtype)
    keys = backend.astype(backend.detach(keys), working_dtype)
    if dtype == "uint64" and working_dtype != "uint64":
        # As int64, the largest keys have wrapped to negative. Flipping the top bit mends the order.
        keys = keys ^ -(2**63)
    if descending:  # For integers `-x` can overflow, and `~x` cannot.
        keys = -keys if is_float else ~keys

    # Padding ties with the last keys at most, and stays behind them since it starts behind them.
    largest = math.nan if is_float else dtypes.LIMITS[working_dtype][1]
    keys = core.keep_present(keys, has_key, largest)
    order = argsort(keys)
    if may_lack_keys and not is_float:
        # An absent key ties with a real key of the largest value, and may start before it. A second
        # stable sort moves the absent ones behind.
        axis = keys.ndim - 1
        lacks_key = backend.astype(~backend.take_along(has_key, order, axis), "int8")
        order = backend.take_along(order, argsort(lacks_key), axis)
    return order
