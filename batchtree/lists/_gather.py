"""The one gather within padded lists, on which filtering, sorting, slicing and joining are built.

Each of those only works out which item goes where. `Gather` then moves the items of every leaf.
"""

import math

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes
from .._backends.dtypes import Array
from .._core import Tree


class Gather:
    """Which item of its own list goes to each place of a result.

    `filled`, of shape `[*batch, new_width]`, says which places get an item. The others get zeros.
    `width` is that of the old lists. The items are named in one of three ways, and another is
    worked out if a leaf needs it:

    - `positions`, shaped like `filled`, has each item's position in its list. This traces.
    - `sources` has, for each filled place in turn, the item's position among all the padded items
      end to end. This is quicker in NumPy.
    - `runs` is a NumPy mask over the old items, which keep their order. If its true flags come in
      long runs, NumPy copies each run at once, which is quicker still.
    """

    def __init__(
        self,
        filled: Array,
        width: int,
        *,
        positions: Array = None,
        sources: Array = None,
        runs: Array = None,
    ) -> None:
        self._filled = filled
        self._width = width
        self._positions = positions
        self._sources = sources
        self._runs = runs

    def of(self, values: Tree) -> Tree:
        """The new items, from a tree of shape `[*batch, width, ...]`."""
        return core.map_leaves(self._of_leaf, core.without_anchors(values, self._filled.ndim))

    def _of_leaf(self, leaf: Array) -> Array:
        backend = backends.of(leaf)
        axis = self._filled.ndim - 1
        if self._runs is not None and backend is backends.NUMPY and leaf.ndim == axis + 1:
            return core.scatter_leaf(leaf[self._runs], self._filled)
        if self._runs is not None and self._sources is None:
            self._sources = np.flatnonzero(self._runs)
        if self._width == 0:  # Kernels refuse an empty axis.
            leaf = core.resize_leaf(leaf, axis, 1)
        if backend is not backends.NUMPY:
            if self._positions is None:
                positions = self._sources % max(self._width, 1)
                self._positions = core.scatter_leaf(positions, self._filled)
            picked = backend.take_along(leaf, core.broadcastable(self._positions, leaf), axis)
            return core.keep_present(picked, self._filled)
        filled = backends.to_library_of(self._filled, leaf)
        if self._sources is None:
            positions = backends.to_library_of(self._positions, leaf)
            self._sources = _flat_positions(positions, filled.shape[:-1], self._width)[filled]
        items = leaf.reshape(math.prod(leaf.shape[: axis + 1]), *leaf.shape[axis + 1 :])
        return core.scatter_leaf(items.take(self._sources, 0), filled)


def _flat_positions(positions: Array, batch_shape: tuple[int, ...], width: int) -> Array:
    """Positions within lists of this width, as positions among all their items end to end."""
    list_count = math.prod(batch_shape)
    # NumPy adds arrays of one dtype much faster, so keep the positions' dtype if it is wide enough.
    _, largest = dtypes.LIMITS[backends.dtype_name(positions)]
    dtype = positions.dtype if list_count * width <= largest else np.int64
    return np.arange(list_count, dtype=dtype).reshape(*batch_shape, 1) * width + positions


def gather_kept(keep: Array, *, is_in_runs: bool) -> tuple[Gather, Array]:
    """The gather that moves the items where `keep` is true to the front, and the new lengths.

    `is_in_runs` says that whole lists are kept, and only their padding is not.
    """
    backend = backends.of(keep)
    width = keep.shape[-1]
    if backend is not backends.NUMPY:
        lengths = backend.reduce("sum", keep, keep.ndim - 1)
        filled = backend.length_mask(lengths, width)
        return Gather(filled, width, positions=backend.true_first(keep)), lengths
    if is_in_runs:  # The flags are added up in the narrowest dtype, which is the quickest.
        counts = np.add.reduce(keep.view(np.uint8), -1, np.min_scalar_type(width))
        lengths = np.asarray(counts, np.int64)
        return Gather(backend.length_mask(lengths, width), width, runs=keep), lengths
    batch_shape = keep.shape[:-1]
    sources = keep.ravel().nonzero()[0]
    # How many kept items lie before the start of each list, and before the end of the last.
    offsets = sources.searchsorted(np.arange(math.prod(batch_shape) + 1) * width)
    lengths = (offsets[1:] - offsets[:-1]).reshape(batch_shape)
    return Gather(backend.length_mask(lengths, width), width, sources=sources), lengths
