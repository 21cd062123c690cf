"""The one gather within lists, on which filtering, sorting, slicing and joining them are built."""

import math

import numpy as np

from .. import _backends as backends
from .._backends import dtypes
from .._backends.dtypes import Array
from .engine import map_leaves
from .padding import broadcastable, keep_present, resize_leaf, scatter_leaf
from .protocol import Tree, is_leaf


class Gather:
    """Which item of its own list goes to each place of a result.

    `filled` says which places get one; the others get zeros. The items are named by `positions`,
    of the same shape, which traces. On the host they may be named by `sources`, which is cheaper:
    for each filled place in turn, the position among all the padded items end to end.
    """

    def __init__(
        self, filled: Array, width: int, *, positions: Array = None, sources: Array = None
    ) -> None:
        self.filled = filled
        self.width = width
        self._positions = positions
        self._sources = sources

    def of(self, values: Tree) -> Tree:
        """The new items, from a tree of shape `[*batch, width, ...]`."""
        return self._leaf(values) if is_leaf(values) else map_leaves(self._leaf, values)

    def _leaf(self, leaf: Array) -> Array:
        backend, axis = backends.of(leaf), self.filled.ndim - 1
        if self.width == 0:  # Kernels refuse an empty axis.
            leaf = resize_leaf(leaf, axis, 1)
        if backend is not backends.NUMPY:
            if self._positions is None:
                self._positions = scatter_leaf(self._sources % max(self.width, 1), self.filled)
            picked = backend.take_along(leaf, broadcastable(self._positions, leaf), axis)
            return keep_present(picked, self.filled)
        filled = backends.to_library_of(self.filled, leaf)
        if self._sources is None:
            starts = np.arange(math.prod(filled.shape[:-1])).reshape(*filled.shape[:-1], 1)
            positions = backends.to_library_of(self._positions, leaf)
            self._sources = (starts * self.width + positions)[filled]
        items = leaf.reshape(math.prod(leaf.shape[: axis + 1]), *leaf.shape[axis + 1 :])
        return scatter_leaf(items.take(self._sources, 0), filled)


def keeping(keep: Array) -> tuple[Gather, Array]:
    """The gather that moves the items where `keep` is true to the front, and how many they are."""
    backend, width = backends.of(keep), keep.shape[-1]
    if backend is not backends.NUMPY:
        lengths = backend.reduce("sum", keep, keep.ndim - 1)
        filled = backend.length_mask(lengths, width)
        return Gather(filled, width, positions=backend.true_first(keep)), lengths
    sources = keep.ravel().nonzero()[0]
    ends = sources.searchsorted(np.arange(math.prod(keep.shape[:-1]) + 1) * width)
    lengths = (ends[1:] - ends[:-1]).reshape(keep.shape[:-1])
    return Gather(backend.length_mask(lengths, width), width, sources=sources), lengths


def sorting(keys: Array, lengths: Array, known: Array | None, *, descending: bool) -> Gather:
    """The gather that sorts each list by its keys, stably. NaN and keys not `known` go last."""
    backend, width = backends.of(keys), keys.shape[-1]
    lengths = backends.to_library_of(lengths, keys)
    filled = backend.length_mask(lengths, width)
    if backend is backends.NUMPY:
        unknown = None if known is None else ~backends.host(known)[filled]
        ranks = _ranks(keys[filled], unknown, descending=descending)
        return Gather(filled, width, sources=_sorted_sources(ranks, lengths.reshape(-1), width))
    name = backend.dtype_name(keys)
    working = "int8" if name == "bool" else backend.working_dtype(name)
    keys = backend.astype(backend.detach(keys), working)
    if name == "uint64" != working:  # Flipping the top bit keeps the order.
        keys = keys ^ -(2**63)
    is_float = dtypes.kind(name) == "f"
    if descending:
        keys = -keys if is_float else ~keys
    # Padding ties with the last keys at most, and stays behind them since it starts behind them.
    counted = filled if known is None else backends.to_library_of(known, keys)
    last = math.nan if is_float else dtypes.LIMITS[working][1]
    order = backend.argsort(keep_present(keys, counted, last))
    if (
        known is not None and not is_float
    ):  # An absent key does start before some that it ties with.
        axis = keys.ndim - 1
        moved = backend.argsort(backend.astype(~backend.take_along(counted, order, axis), "int8"))
        order = backend.take_along(order, moved, axis)
    return Gather(filled, width, positions=order)


def _ranks(keys: Array, unknown: Array | None, *, descending: bool) -> Array:
    """Unsigned integers in the order that the keys are to have, from 0 up."""
    kind = dtypes.kind(backends.dtype_name(keys))
    if kind in "fMm" or (kind == "O" and len(keys)):
        is_null = keys != keys if kind != "O" else (keys != keys) | np.equal(keys, None)  # type: ignore[call-overload]
        unknown = is_null if unknown is None else unknown | is_null
    if unknown is not None and unknown.any():
        known = _ranks(keys[~unknown], None, descending=descending)
        if known.max(initial=0) == np.iinfo(np.uint64).max:
            known = np.unique(known, return_inverse=True)[1].astype(np.uint64)
        ranks: Array = np.full(len(keys), known.max(initial=0) + 1, np.uint64)
        ranks[~unknown] = known
        return ranks
    if kind == "f" and keys.itemsize <= 8:
        size = max(keys.itemsize, 4)
        # Adding zero makes both zeros one. Negative floats then sort in reverse as integers.
        bits = np.add(keys, 0.0, dtype=f"f{size}").view(f"i{size}")
        ranks = bits ^ ((bits >> (8 * size - 1)) & np.iinfo(bits.dtype).max)
    else:
        ranks = keys if kind in "biu" else np.unique(keys, return_inverse=True)[1]
    if not len(ranks):
        return np.zeros(0, np.uint64)
    ranks = ranks.astype(np.uint64 if kind == "u" else np.int64, copy=False)
    return (ranks.max() - ranks if descending else ranks - ranks.min()).view(np.uint64)


def _sorted_sources(ranks: Array, lengths: Array, width: int) -> Array:
    """The `sources` that sort lists which lie end to end.

    NumPy sorts integers several times faster than it finds a stable order. So each item becomes
    one: its list's number, then as much of its rank as there is room for, then its position.
    """
    lengths = np.minimum(np.maximum(lengths, 0, dtype=np.int64), width)
    rows, starts = np.arange(len(lengths)), lengths.cumsum() - lengths
    position_bits = width.bit_length()
    rank_bits = 63 - position_bits - len(lengths).bit_length()
    dropped = max(int(ranks.max(initial=0)).bit_length() - rank_bits, 0)
    packed = (ranks >> dropped << position_bits).view(np.int64)
    packed += ((rows << (rank_bits + position_bits)) - starts).repeat(lengths)
    packed += np.arange(len(packed))
    packed.sort()
    positions = packed & (2**position_bits - 1)
    if dropped:
        packed >>= position_bits
        ties = (packed[1:] == packed[:-1]).nonzero()[0]
        if len(ties):  # Their ranks may differ in the bits that were dropped.
            firsts = starts.repeat(lengths)
            order = firsts + positions
            if (ranks[order[ties]] > ranks[order[ties + 1]]).any():
                positions = np.lexsort((ranks, rows.repeat(lengths))) - firsts
    return (rows * width).repeat(lengths) + positions
