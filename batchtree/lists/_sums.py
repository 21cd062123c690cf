"""The steps of `cumsum` and `positions`, which serve a Ragged and a Packed alike."""

from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._core import Faults, Packed, Presence, Ragged, Tree
from .._ops.promotion import inexact_dtype
from .._ops.running_sums import running_sums
from ._arguments import wide_lengths
from ._packed import segments_of


def item_positions(node: Any, like: Array) -> Array:
    """Each value's position in its list, in the library of `like`. It broadcasts to the values."""
    if isinstance(node, Ragged):
        return backends.of(like).arange(core.max_len(node), like)
    core.check_marker_if_on_host(node, ())
    if core.is_seen_full(node):
        return backends.to_library_of(segments_of(node).positions(), like)
    list_of_item = core.list_of_each_item(node.offsets, core.packed_capacity(node))
    return backends.to_library_of(core.position_in_list(node.offsets, list_of_item), like)


def cumulative_sums(node: Any, discount: Any, *, reverse: bool) -> Tree:
    """The lists with every leaf of their items replaced by its running sums."""
    summed = _sums_by_length(node, discount, reverse=reverse)
    if summed is not None:
        return summed
    lengths = wide_lengths(node)
    faults = Faults(node)
    earlier = _earlier_items(node, lengths, discount, reverse=reverse)
    axis = core.kind_of(node).padded_rank(core.marker_of(node)) - 1
    flat = core.flatten(node)
    places = core.places_of(flat)
    presence = Presence(places, flat.leaves, skips_repeats=True)
    leaves = list(flat.leaves)
    for i, place in enumerate(places):
        if place.marker_kind is None:
            items = core.keep_present(leaves[i], presence.of(i))
            leaves[i] = running_sums(items, earlier, axis, discount, place.path, reverse=reverse)
    return faults.spoil(core.rebuild(flat, leaves))


def _sums_by_length(node: Any, discount: Any, *, reverse: bool) -> Tree:
    """`cumulative_sums` in NumPy, for all a large Packed's lists of one length at once; or None."""
    if not isinstance(node, Packed) or not backends.is_in_host_memory(node.offsets):
        return None
    if backends.is_array(discount) or not -1 <= discount <= 1:
        return None
    lists = segments_of(node)
    # Each length costs more steps than in a sort, so it needs more items.
    if not lists.suit_gathering(lists.item_count // (2 if discount == 1 else 4)):
        return None
    flat = core.flatten(node.values)
    if any([kind is not core.MASKED for kind in flat.plan.kinds]):
        return None
    arrays: list[Any] = [backends.as_shared_numpy(leaf) for leaf in flat.leaves]
    if not all([x is not None and x.dtype.kind in "biuf" and x.size > 0 for x in arrays]):
        return None

    def along_rows(rows: Array) -> Array:
        return running_sums(rows, None, 1, discount, (), reverse=reverse)

    places = core.places_of(flat)
    presence = Presence(places, arrays)
    leaves = list(flat.leaves)
    for i, (place, leaf) in enumerate(zip(places, flat.leaves)):
        if place.marker_kind is not None:
            continue
        items = core.keep_present(arrays[i], presence.of(i))
        dtype = "uint64" if items.dtype.kind == "u" else "int64"
        if items.dtype.kind == "f" or discount != 1:
            dtype = inexact_dtype(leaf)
        with np.errstate(all=None if arrays[i] is leaf else "ignore"):  # torch never warns.
            leaves[i] = backends.to_library_of(lists.map(along_rows, items, dtype), leaf)
    return core.rewrap(node, core.rebuild(flat, leaves), node.offsets)


def _earlier_items(node: Any, lengths: Array, discount: Any, *, reverse: bool) -> Array | None:
    """For each item, how many others of its list are in its sum: this bounds the sum to the list.

    None means that no bound is needed, because a sum may as well run over a Ragged's zero padding.
    """
    if isinstance(node, Packed):
        positions = item_positions(node, lengths)
        if not reverse:
            return positions
        list_of_item = core.list_of_each_item(node.offsets, core.packed_capacity(node))
        return core.spread_to_items(lengths, list_of_item) - 1 - positions
    if not backends.is_array(discount) and -1 <= discount <= 1:
        return None
    # The powers of this discount may overflow, and infinity times the padding is NaN.
    positions = item_positions(node, lengths)
    last = lengths[..., None] - 1
    if reverse:
        return last - positions
    return positions * (positions <= last)  # 0 in the padding.
