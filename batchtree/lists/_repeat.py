"""The steps of `repeat`. Its result's size depends on the counts, so a tracer must be told it."""

import math
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import shape_of
from .._backends.dtypes import Array
from .._core import Faults, Packed, Tree
from .._ops.pad import require_lists, too_long
from .._ops.reduce import reduce
from . import _packed
from ._arguments import MAX_ITEMS, as_integer_per_item, is_scalar
from ._gather import Gather
from ._pairs import paired_lists

_IF_WASTEFUL = core.padding_advice("`length`", "a Packed")


def repeated_items(lists: Any, counts: Any, length: int | None) -> Tree:
    """The lists with each item `counts` times, in a capacity of `length` if that is given."""
    node = require_lists(lists, "repeat")
    faults = Faults(node, counts)
    if is_scalar(counts):
        node, counts, length = _with_one_count(node, counts, length)
    node, counts = paired_lists(node, counts, "repeat", "counts", faults)
    if isinstance(node, Packed) and _can_repeat_in_blocks(node, counts.values):
        return faults.spoil(_repeated_in_blocks(node, backends.host(counts.values), length))
    # A count is clipped, so that no sum overflows, to a value that is still too large.
    limit = MAX_ITEMS if length is None else length + 1
    values, present = as_integer_per_item(counts, "counts", core.leaf_for_markers(counts), limit)
    counts = core.keep_present(values, present)
    if backends.is_traced(counts) and length is not None:
        counts = _checked_traced(counts, length, faults)
    else:
        counts = core.concrete(counts, "repeat", "Give it a `length`.").astype(np.int64, copy=False)
        length = _checked_length(node, counts, length)
    if isinstance(node, Packed):
        return faults.spoil(_packed.repeated(node, counts, length))
    return faults.spoil(_repeated_in_rows(node, counts, length))


def _can_repeat_in_blocks(node: Packed, counts: Tree) -> bool:
    """Whether the items suit that, and the counts are plain integers that need no clipping."""
    counts = backends.as_shared_numpy(counts)
    if counts is None or counts.ndim != 1 or counts.dtype.kind not in "iu":
        return False
    if not backends.is_in_host_memory(node.offsets):
        return False
    return core.suits_blocks(node.values, len(counts)) and backends.largest(counts) <= MAX_ITEMS


def _repeated_in_blocks(node: Packed, counts: Array, length: int | None) -> Tree:
    """The result for a large Packed on the host, with no wider copy of its counts."""
    length = _checked_length(node, counts, length)
    new_lengths = reduce(core.make_packed(counts, backends.host(node.offsets)), "sum")
    offsets = core.offsets_from_lengths(new_lengths.astype(np.int64, copy=False))
    values = core.repeated_in_blocks(node.values, counts, int(offsets[-1]))
    offsets = core.offsets_like(offsets, node.offsets)
    return core.rewrap(node, core.resized_rows(values, length), offsets)


def _with_one_count(node: Any, count: Any, length: int | None) -> tuple[Any, Any, int | None]:
    """The arguments, with lists of that one count. A Python int bounds the result's capacity."""
    if not backends.is_array(count):
        number = core.as_int(count, "counts", 0)
        count = core.number_beside(number, core.marker_of(node), ("counts",))
        if length is None and (backends.is_traced(count) or not isinstance(node, Packed)):
            length = number * core.capacity_of(node)
    counts = backends.of(count).broadcast_to(backends.as_array(count), core.padded_axes(node))
    return node, core.rewrap(node, counts, core.marker_of(node)), length


def _checked_length(node: Any, counts: Array, length: int | None) -> int:
    """`length`, or else the capacity that the result needs. Bad `counts`, on the host, raise."""
    if backends.smallest(counts) < 0:
        raise ValueError("`counts` holds a negative number. To drop an item, give it 0.")
    totals = np.asarray(counts.sum(-1))  # One for each row of a Ragged, or one for a whole Packed.
    needed: int = backends.largest(totals)
    if length is None:
        if totals.size > 1:
            item_bytes = sum(map(core.byte_size, core.flatten(node.values).leaves))
            item_bytes //= max(counts.size, 1)
            padded_bytes = item_bytes * totals.size * needed
            core.check_padding(padded_bytes, item_bytes * int(totals.sum()), (), _IF_WASTEFUL)
        return needed
    if needed > length:
        raise too_long((), "repeat gives more", length, "smaller `counts`")
    return length


def _checked_traced(counts: Array, length: int, faults: Faults) -> Array:
    """The counts, with zeros in each row that has a negative one or too many items."""
    backend = backends.of(counts)
    axis = counts.ndim - 1
    has_negative = backend.reduce("any", counts < 0, axis)
    is_bad = has_negative | (backend.reduce("sum", counts, axis) > length)
    message = "repeat got a negative count, or gives more items than `length`."
    faults.add(core.refuse_traced(is_bad, message))
    return core.keep_present(counts, ~is_bad)


def _repeated_in_rows(node: Any, counts: Array, width: int) -> Any:
    """A Ragged of `width`, with each item `counts` times. The counts are 0 in the padding."""
    backend = backends.of(counts)
    *batch_shape, old_width = shape_of(counts)
    axis = len(batch_shape)
    lengths = backends.as_array(backend.reduce("sum", counts, axis))
    # The copies of one item are a run, and one more run is each row's padding. So all the runs, end
    # to end, cover all the places of the result.
    runs = backend.concatenate([counts, width - lengths[..., None]], axis)
    run_offsets = core.offsets_from_lengths(runs.reshape(-1))
    run_of_place = core.list_of_each_item(run_offsets, math.prod(batch_shape) * width)
    positions = run_of_place.reshape((*batch_shape, width)) % (old_width + 1)
    filled = backend.length_mask(lengths, width)
    like = core.leaf_for_markers(node)
    positions, filled = [backends.to_library_of(x, like) for x in (positions * filled, filled)]
    items = Gather(filled, old_width, positions=positions).of(node.values)
    return core.make_ragged(items, backends.to_library_of(lengths, like))
