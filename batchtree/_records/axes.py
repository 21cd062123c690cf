"""`ragged={path: axes}`: arrays that vary along some axes, as lists with a level for each of those.

With the axes (1, 2), an image of shape [3, h, w] becomes h lists of w items of shape [3].
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .._core import Path, Tree
from .._ops.coerce import as_tree
from .._ops.leaves import cat_leaves, quick_cat
from .columns import RecordColumn, form_of
from .hints import Axes
from .slots import Slots, lists_by_axis


def holds_arrays(column: RecordColumn) -> bool:
    """Whether the values are themselves the arrays that `ragged` is about, and not lists of them.

    Nested lists of numbers, as JSON gives, stand for one array.
    """
    if any([form_of(value) not in ("list", "tuple") for value in column.values]):
        return True
    return any(map(len, column.values)) and all(map(_holds_only_scalars, column.values))


def _holds_only_scalars(value: Any, depth: int = 0) -> bool:
    """Whether `value` is a scalar, or nested lists of them. A number speaks for its whole list."""
    if form_of(value) not in ("list", "tuple"):
        return value is not None and form_of(value) != "record" and rank_of(value) == 0
    if depth > core.MAX_DEPTH:
        return False
    if len(value) > 0 and isinstance(value[0], (int, float)):
        return True
    return all(_holds_only_scalars(item, depth + 1) for item in value)


def lists_from_axes(
    column: RecordColumn, axes: Axes, make_leaf: Callable[[Array, Slots], Tree]
) -> Tree:
    """A column of arrays as nested lists, with a level for each of `axes`.

    `make_leaf` gets the innermost items of all the arrays end to end, and their slots.
    """
    arrays = [_array_at(column, i) for i in range(len(column.values))]
    # Python lists with no items are untyped: they have no say in the dtype. A bare `[]` has none in
    # the shape either.
    is_untyped = [x is not value and 0 in x.shape for x, value in zip(arrays, column.values)]
    shaped = [i for i, x in enumerate(arrays) if not (is_untyped[i] and x.shape == (0,))]
    if not shaped:  # All are empty, so those that are no lists decide, such as a pandas Series.
        shaped = [i for i, x in enumerate(column.values) if form_of(x) not in ("list", "tuple")]
    typed = [i for i in shaped if not is_untyped[i]]

    first_shape = shape_of(arrays[shaped[0]])
    order = axis_order(axes, first_shape, column.path, column.slots.name_of(shaped[0]))
    varying_axes, item_axes = order[: len(axes)], order[len(axes) :]
    column.with_values(arrays).require_shapes(shaped, varying_axes)
    sizes = np.zeros((len(arrays), len(axes)), np.int64)
    sizes[shaped] = [[arrays[i].shape[axis] for axis in varying_axes] for i in shaped]
    item_shape = [first_shape[axis] for axis in item_axes]

    sources = typed if typed else shaped
    parts = [
        _transposed(arrays[i], order).reshape((math.prod(sizes[i].tolist()), *item_shape))
        for i in sources
    ]
    items = quick_cat(parts)
    if items is None:
        items = cat_leaves(parts, 0, column.path, lambda i: column.slots.name_of(sources[i]))
    return lists_by_axis(sizes, column.slots, lambda slots: make_leaf(items, slots))


def _array_at(column: RecordColumn, i: int) -> Array:
    """The i-th value as an array. A tuple counts as a list."""
    value = column.values[i]
    array = as_tree(list(value) if type(value) is tuple else value, column.path)
    if not backends.is_array(array):
        raise ValueError(
            f"`ragged` gives axes for {core.show(column.path)}, but in {column.slots.name_of(i)} "
            f"it is {core.in_words(value)}. Give the path of an array."
        )
    return array


def axis_order(axes: Axes, shape: Shape, path: Path, source: str) -> list[int]:
    """The permutation that puts `axes` first. `source` says where `shape` is from, for errors."""
    rank = len(shape)
    varying_axes = [axis % rank for axis in axes if -rank <= axis < rank]
    if len(set(varying_axes)) < len(axes):
        raise ValueError(
            f"`ragged` gives {core.show(path)} the axes {axes}, but in {source} it has shape "
            f"{shape}. Name axes that it has, each once."
        )
    return varying_axes + [axis for axis in range(rank) if axis not in varying_axes]


def _transposed(x: Array, order: list[int]) -> Array:
    return x.permute(order) if backends.of(x) is backends.TORCH else x.transpose(order)
