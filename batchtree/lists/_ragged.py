"""The functions' steps for a Ragged. They all trace: no shape depends on the lengths.

`_packed` has the same steps for a Packed.
"""

from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array
from .._core import Faults, NameOf, Ragged, Tree
from .._ops.empties import Empties
from .._ops.paired import with_one_batch_shape
from ._arguments import (
    absent_like_items,
    as_position_per_item,
    as_position_per_list,
    require_shape,
    resolve_index,
    wide_lengths,
    with_lists_for_each_row,
)
from ._gather import Gather, gather_kept
from ._parts import joined_values


def kept(values: Tree, keep: Array, *, is_in_runs: bool = False) -> Any:
    """A Ragged of the padded `values` where `keep`, of shape `[*batch, width]`, is true."""
    gather, lengths = gather_kept(keep, is_in_runs=is_in_runs)
    return core.make_ragged(gather.of(values), lengths)


def end_to_end(parts: list[Any], like: Array | None, name_of: NameOf) -> Any:
    """For each row, the lists of all the parts joined, with lengths in the library of `like`.

    The padded values are concatenated, and the padding between them is then filtered out.
    """
    nodes = with_one_batch_shape(parts, ())
    if any([core.takes_any_type(node) for node in nodes]):
        # Aligning gives untyped parts the others' type. It also widens them, which is undone.
        aligned = core.align_wrappers(nodes, ())
        nodes = [
            core.rewrap(typed, core.resized_values(typed, core.max_len(node)), typed.lengths)
            for typed, node in zip(aligned, nodes)
        ]
    axis = rank_of(nodes[0].lengths)
    values = joined_values(nodes, axis, name_of)
    masks = [backends.to_library_of(core.present_in(node), like) for node in nodes]
    return kept(values, backends.of(masks[0]).concatenate(masks, axis), is_in_runs=True)


def sliced_width(start: Any, stop: Any, width: int) -> int:
    """The most items that a slice of lists this wide can have, going by the Python ints alone."""
    start, stop = [None if backends.is_array(bound) else bound for bound in (start, stop)]
    if stop is not None and stop >= 0:
        width = min(width, stop)
    elif stop is not None:
        width = max(width + stop, 0)
    if start is None:
        return width
    if start >= 0:
        return max(width - start, 0)
    if stop is not None and stop < 0:
        return min(width, max(stop - start, 0))
    return min(width, -start)


def sliced(node: Ragged, starts: Array | None, counts: Array, step: int, new_width: int) -> Any:
    """`counts` items of each list, `step` apart, from `starts` on; or with None, from the first."""
    backend = backends.of(counts)
    filled = backend.length_mask(counts, new_width)
    if starts is None:  # All lists are read alike, so cutting the item axis will do.
        cut = (*[slice(None)] * counts.ndim, slice(0, new_width * step, step))
        items = core.map_leaves(
            lambda x: core.keep_present(backends.of(x).index(x, cut), filled), node.values
        )
    else:
        positions = backends.as_array(starts)[..., None] + step * backend.arange(new_width, counts)
        items = Gather(filled, core.max_len(node), positions=positions * filled).of(node.values)
    return core.make_ragged(items, counts)


def take_one(node: Ragged, idx: Any, empty: Any, required: Array | None) -> Tree:
    """The item of each list at `idx`: an int, or an array with one for each list.

    Only the `required` lists must have one. None stands for all.
    """
    lengths = wide_lengths(node)
    position = as_position_per_list(idx, "idx", lengths, core.max_len(node))
    per_list = backends.as_array(position + 0 * lengths)  # Broadcast to the batch shape.
    # Take lists of one item, and then drop their item axis.
    items, found = _items_at(node, per_list[..., None], lengths, None)
    only_item = (*[slice(None)] * lengths.ndim, 0)
    items = core.map_leaves(lambda x: backends.of(x).index(x, only_item), items)
    found = backends.as_array(found[only_item])
    return Empties(empty, node, None).filled_in(items, found, required)


def take_many(node: Ragged, idx: Ragged, empty: Any) -> Any:
    """A Ragged with the lengths of `idx`, of the items of each list at those positions."""
    node, idx = with_lists_for_each_row(node, idx)
    lengths = wide_lengths(node)
    require_shape(idx.lengths, shape_of(lengths), "idx")
    positions, requested = as_position_per_item(idx, "idx", lengths, core.max_len(node))
    items, found = _items_at(node, positions, lengths, requested)
    items = Empties(empty, node, None).filled_in(items, found, requested)
    return absent_like_items(items, idx, requested)


def _items_at(
    node: Ragged, positions: Array, lengths: Array, requested: Array | None
) -> tuple[Tree, Array]:
    """The items at `positions`, of shape `[*batch, k]`, and which were found. The rest are zeros.

    `requested` is false where `positions` is itself padding.
    """
    positions, found = resolve_index(positions, lengths[..., None])
    if requested is not None:
        found = found & requested
    return Gather(found, core.max_len(node), positions=positions * found).of(node.values), found


def reordered(node: Ragged, order: Array, present: Array) -> Any:
    """Each list's items in the `order` of its row, which leaves what is not `present` last."""
    items = Gather(present, order.shape[-1], positions=order).of(node.values)
    return core.make_ragged(items, node.lengths)


def first_hits(mask: Tree, flags: Array) -> Array:
    """The position of each list's first true flag, or else its length. `flags` are `mask`'s."""
    backend = backends.of(flags)
    axis = flags.ndim - 1
    width = flags.shape[-1]
    # One more place, which is never true, keeps the axis of the minimum from being empty.
    positions = backend.arange(width + 1, flags)
    hits = core.resize_leaf(flags, axis, width + 1)
    if isinstance(mask, Ragged):
        ends = backends.to_library_of(wide_lengths(mask), flags)[..., None]
    else:
        ends = positions[-1]
    return backend.reduce("min", backend.where(hits, positions, ends), axis)


def flattened(node: Ragged, inner: Any, present: Array) -> Any:
    """The `inner` lists that are `present`, end to end within each of the node's lists."""
    axis = present.ndim - 1
    faults = Faults(node)
    faults.add(core.bad_lists(inner, present), rank=axis)
    # Merge the two item axes into one, and filter out the padding.
    keep = core.present_in(inner, present)
    merged = (*shape_of(present)[:-1], keep.shape[-2] * keep.shape[-1])
    values = core.map_leaves(lambda x: x.reshape((*merged, *x.shape[axis + 2 :])), inner.values)
    return faults.spoil(kept(values, keep.reshape(merged), is_in_runs=True))
