"""Building a tree from columns of values that lie end to end."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from .. import _backends as backends
from .._backends.dtypes import Array
from .engine import flatten, map_leaves, places_of, rebuild
from .padding import byte_size, is_wasteful, length_mask, padding_error, scatter_leaf
from .protocol import Path, Tree


class Slots:
    """Where the values of a packed column go in the padded result.

    `Slots(n)` stands for `n` rows. `lists` and `options` go one level down, given a NumPy array
    with a length, or a flag, for each value of this level.
    """

    def __init__(self, rows: int) -> None:
        self.shape: tuple[int, ...] = (rows,)
        self._parent: Slots | None = None
        self._counts: Array = None

    def lists(self, lengths: Array) -> Slots:
        return self._below(lengths, (int(lengths.max(initial=0)),))

    def axis(self, size: int, count: int) -> Slots:
        """One level down into `count` lists that all have `size` items."""
        return self._below(np.full(count, size), (size,))

    def options(self, valid: Array) -> Slots:
        return self._below(valid, ())

    def _below(self, counts: Array, axes: tuple[int, ...]) -> Slots:
        child = Slots(0)
        child.shape, child._parent, child._counts = self.shape + axes, self, counts
        return child

    def position_of(self, i: int) -> tuple[int, ...]:
        """The row that the i-th packed value came from, and its place in each list there."""
        if self._parent is None:
            return (i,)
        ends = np.cumsum(self._counts)
        owner = int(np.searchsorted(ends, i, "right"))
        within = () if self._counts.dtype == bool else (int(i - ends[owner] + self._counts[owner]),)
        return (*self._parent.position_of(owner), *within)

    def name_of(self, i: int) -> str:
        return f"row {self.position_of(i)[0]}"

    @cached_property
    def _mask(self) -> Array:
        if self._parent is None:
            return None
        marker = self._parent.place(self._counts)
        return marker if marker.dtype == bool else length_mask(marker, self.shape[-1])

    def place(self, packed: Array) -> Array:
        return packed if self._mask is None else scatter_leaf(packed, self._mask)


class Unpadded:
    """A leaf that is yet to be padded: a row of `values` for each of the slots that is in use."""

    def __init__(self, values: Array, slots: Slots) -> None:
        self.values = values
        self.slots = slots

    def padded_bytes(self) -> int:
        return math.prod(self.slots.shape) * byte_size(self.values, self.values.shape[1:])


def unpadded_leaves(tree: Tree, slots: Slots) -> Tree:
    """A tree of packed rows with each leaf waiting to be padded."""
    return map_leaves(lambda leaf: Unpadded(leaf, slots), tree)


def pad_leaves(tree: Tree, fix_for: Callable[[Path], str]) -> Tree:
    """A tree with `Unpadded` leaves, padded. It is refused first if it is nearly all filler.

    `fix_for` words the advice, given the path of the outermost wrapper over the largest leaf.
    """
    flat = flatten(tree)
    sizes = [leaf.padded_bytes() for leaf in flat.leaves]
    data_bytes = sum([byte_size(leaf.values) for leaf in flat.leaves])
    if is_wasteful(sum(sizes), data_bytes):
        largest = places_of(flat)[sizes.index(max(sizes))]
        outermost = places_of(flat)[largest.under[0]] if largest.under else largest
        raise padding_error(sum(sizes), data_bytes, largest.path, fix_for(outermost.path))
    leaves = [leaf.slots.place(leaf.values) for leaf in flat.leaves]
    # Lengths and flags are counted in NumPy, but belong in the library of their values.
    foreign = [i for i, leaf in enumerate(leaves) if backends.of(leaf) is not backends.NUMPY]
    for i in foreign[::-1]:
        for j in places_of(flat)[i].under:
            leaves[j] = backends.to_library_of(leaves[j], leaves[i])
    return rebuild(flat, leaves)
