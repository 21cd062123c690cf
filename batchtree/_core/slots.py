"""Padding nested, packed columns in one pass, once the size of the whole is known."""

import math
from functools import cached_property

import numpy as np

from .. import _backends as backends
from .._backends import Array
from .._tree.engine import map_leaves, raw_flatten
from .._tree.paths import places
from .._tree.protocol import Tree, WrapperNode, is_leaf, map_children, marker_of, rewrap
from .fill import byte_size, is_wasteful, padding_error
from .padding import mask_of_lengths, spread_leaf
from .presence import home_leaf


class Slots:
    """Where the values of a packed column go in the padded result.

    `Slots(n)` stands for `n` rows. `lists` and `options` go one level down, given a NumPy array
    with a length, or a flag, for each value of this level.
    """

    def __init__(self, rows: int) -> None:
        self.shape: tuple[int, ...] = (rows,)
        self._parent: Slots | None = None
        self._counts: Array = None

    def lists(self, lengths: Array) -> "Slots":
        return self._below(lengths, (int(lengths.max(initial=0)),))

    def axis(self, size: int, count: int) -> "Slots":
        """One level down into `count` lists that all have `size` items."""
        return self._below(np.full(count, size), (size,))

    def options(self, valid: Array) -> "Slots":
        return self._below(valid, ())

    def _below(self, counts: Array, axes: tuple[int, ...]) -> "Slots":
        child = Slots(0)
        child.shape, child._parent, child._counts = self.shape + axes, self, counts
        return child

    def name_of(self, i: int) -> str:
        """The row that the i-th packed value came from, for errors."""
        if self._parent is None:
            return f"row {i}"
        return self._parent.name_of(int(np.searchsorted(np.cumsum(self._counts), i, "right")))

    @cached_property
    def _mask(self) -> Array:
        if self._parent is None:
            return None
        marker = self._parent.place(self._counts)
        return marker if marker.dtype == bool else mask_of_lengths(marker, self.shape[-1])

    def place(self, packed: Array) -> Array:
        return packed if self._mask is None else spread_leaf(packed, self._mask)


class Packed:
    """A leaf that is yet to be padded: a row of `values` for each of the slots that is in use."""

    def __init__(self, values: Array, slots: Slots) -> None:
        self.values = values
        self.slots = slots

    def padded_bytes(self) -> int:
        return math.prod(self.slots.shape) * byte_size(self.values, self.values.shape[1:])


def pack_leaves(tree: Tree, slots: Slots) -> Tree:
    """A tree of packed rows with each leaf waiting to be padded."""
    return map_leaves(lambda leaf: Packed(leaf, slots), tree)


def pad_packed(tree: Tree) -> Tree:
    """A tree with `Packed` leaves, padded. It is refused first if it would be nearly all filler."""
    leaves, spec = raw_flatten(tree)
    sizes = [leaf.padded_bytes() for leaf in leaves]
    data_bytes = sum([byte_size(leaf.values) for leaf in leaves])
    if is_wasteful(sum(sizes), data_bytes):
        raise padding_error(sum(sizes), data_bytes, places(tree)[sizes.index(max(sizes))].path)
    return _with_markers_at_home(spec.unflatten([x.slots.place(x.values) for x in leaves]))


def _with_markers_at_home(tree: Tree) -> Tree:
    """Lengths and flags are counted in NumPy, but belong in the library of their values."""
    if home_leaf(tree) is None or is_leaf(tree):
        return tree
    if not isinstance(tree, WrapperNode):
        return map_children(lambda key, child: _with_markers_at_home(child), tree)
    marker = backends.beside(marker_of(tree), home_leaf(tree))
    return rewrap(tree, _with_markers_at_home(tree.values), marker)
