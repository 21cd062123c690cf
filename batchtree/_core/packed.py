"""Moving the rows of a tree that may hold a Packed, whose leaves lack the row axis.

List `i` of a Packed is `values[offsets[i]:offsets[i + 1]]`. Values past the last list are padding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array
from .blockwise import rows_in_blocks, suits_blocks
from .flat import flatten, map_leaves
from .kinds import PACKED, PAD_FIRST
from .markers import fault_between_offsets, fault_in_offsets, refuse_fault
from .masks import keep_present, resize_leaf
from .names import Path, show
from .node import Tree
from .offsets import (
    Spans,
    lengths_from_offsets,
    list_of_each_item,
    offsets_from_lengths,
    offsets_like,
    position_in_list,
    spread_to_items,
)
from .presence import packed_capacity, require_marker_dtype
from .structure import is_leaf
from .tracing import concrete
from .walks import Hook, map_tree
from .wrappers import Packed, kind_of, make_packed, marker_of, rewrap

IF_TRACED = (
    "Call it before the traced function, or pad the lists with "
    "bt.repad(tree, length=..., truncate=True), to a length that the longest fits in."
)


def second_axis_error(path: Path) -> ValueError:
    return ValueError(
        f"{show(path)} is a Packed, which has one batch axis, but this needs another. {PAD_FIRST}"
    )


def _unchecked_offsets(node: Packed, path: Path, what: str) -> Array:
    require_marker_dtype(PACKED, node.offsets, path)
    return concrete(node.offsets, what, IF_TRACED)


def offsets_on_host(node: Packed, path: Path, what: str) -> Array:
    """All the offsets on the host, checked, as int64. `what` names the operation in an error."""
    offsets = _unchecked_offsets(node, path, what)
    refuse_fault(fault_in_offsets(node, offsets), path)
    return offsets.astype(np.int64, copy=False)


def are_known_equal(a: Array, b: Array) -> bool:
    """Whether two markers are equal. Traced ones count as equal only if they are one array."""
    if a is b:
        return True
    torch = backends.TORCH
    if torch is not None and torch.are_plain_on_host(a, b):
        return bool(a.equal(b))  # A fifth of the time that NumPy's views of them take.
    if backends.is_traced(a) or backends.is_traced(b) or shape_of(a) != shape_of(b):
        return False
    a, b = backends.host_pair(a, b)
    return bool((a == b).all())


# Picking rows checks only the offsets that it reads, so that its cost follows those rows.


def packed_slice(node: Packed, start: int, stop: int, path: Path) -> Any:
    """The lists from `start` to `stop`, with their values as a view."""
    offsets = _unchecked_offsets(node, path, "Picking rows of a Packed")[start : stop + 1]
    refuse_fault(fault_between_offsets(offsets[:-1], offsets[1:], packed_capacity(node)), path)
    item_start, item_stop = (int(offsets[0]), int(offsets[-1])) if stop > start else (0, 0)
    values = map_rows(
        node.values,
        lambda leaf: leaf[item_start:item_stop],
        lambda inner, path: packed_slice(inner, item_start, item_stop, path),
        path,
    )
    return rewrap(node, values, node.offsets[start : stop + 1] - int(offsets[0]))


def packed_rows(node: Packed, rows: Array, path: Path) -> Any:
    """The lists at the positions `rows`, a NumPy array."""
    offsets = _unchecked_offsets(node, path, "Picking rows of a Packed")
    starts, stops = offsets[rows], offsets[1:][rows]
    refuse_fault(fault_between_offsets(starts, stops, packed_capacity(node)), path)
    spans = Spans(starts, stops - starts)
    values = items_in(node.values, spans, path)
    return rewrap(node, values, offsets_like(spans.offsets, node.offsets))


def items_in(values: Tree, spans: Spans, path: Path = ()) -> Tree:
    """The rows of a tree that lie in some spans, end to end."""
    count = int(spans.offsets[-1])
    if not spans.are_long and suits_blocks(values, count):
        return rows_in_blocks(values, count, spans.position_blocks())
    return map_rows(
        values, spans.of, lambda inner, path: packed_rows(inner, spans.positions(), path), path
    )


def without_padding(node: Packed, host_offsets: Array | None = None) -> Any:
    """A concrete Packed without its padding, as a view. `host_offsets` spares a GPU one wait."""
    count = int(backends.host(node.offsets if host_offsets is None else host_offsets)[-1])
    if backends.is_array(node.values) and node.values.shape[0] == count:
        return node
    return rewrap(node, resized_rows(node.values, count), node.offsets)


def resized_rows(values: Tree, size: int) -> Tree:
    """A tree cut to `size` rows, or extended with zero-filled rows."""

    def resized_leaf(leaf: Array) -> Array:
        return leaf if leaf.shape[0] == size else resize_leaf(leaf, 0, size)

    def resized_lists(node: Any, path: Path) -> Tree:
        offsets = node.offsets
        extra_rows = size + 1 - offsets.shape[0]
        if extra_rows < 0:
            offsets = offsets[: size + 1]
        elif extra_rows > 0:  # Each repeat of the last offset adds an empty list.
            backend = backends.of(offsets)
            ends = backend.broadcast_to(offsets[-1:], (extra_rows,))
            offsets = backend.concatenate([offsets, ends], 0)
        return rewrap(node, node.values, offsets)

    return map_rows(values, resized_leaf, resized_lists)


def rows_or_zeros(values: Tree, positions: Array, found: Array) -> Tree:
    """The rows at `positions`, and zero-filled rows where `found` is false. This traces."""
    if type(found) is np.ndarray and not backends.is_traced(positions) and found.all():
        found = None
    else:
        positions = positions * found  # The others may be out of range, so they read row 0.

    def pick(leaf: Array) -> Array:
        if leaf.shape[0] == 0:  # A gather needs a row to read.
            leaf = resize_leaf(leaf, 0, 1)
        picked = backends.of(leaf).index(leaf, (backends.to_library_of(positions, leaf),))
        return keep_present(picked, found)

    return map_rows(values, pick)


def _spread(
    values: Tree, starts: Array, lengths: Array, offsets: Array, size: int, step: int = 1
) -> Tree:
    """`size` rows, with `values[starts[i]::step][:lengths[i]]` at `offsets[i]`. This traces."""
    list_ids = list_of_each_item(offsets, size)
    start_by_item = spread_to_items(backends.to_library_of(starts, offsets), list_ids)
    length_by_item = spread_to_items(backends.to_library_of(lengths, offsets), list_ids)
    positions = position_in_list(offsets, list_ids)
    return rows_or_zeros(values, start_by_item + step * positions, positions < length_by_item)


def values_at_offsets(node: Packed, offsets: Array, size: int) -> Tree:
    """The node's values laid out for other offsets, in `size` rows. Lists are cut or padded."""
    if are_known_equal(node.offsets, offsets):
        return resized_rows(node.values, size)
    starts, lengths = node.offsets[:-1], lengths_from_offsets(node.offsets)
    return _spread(node.values, starts, lengths, offsets, size)


def from_spans(
    values: Tree, starts: Array, lengths: Array, size: int, path: Path = (), *, step: int = 1
) -> Any:
    """A Packed with a list for each span of `values`. Traced spans give it a capacity of `size`.

    A span has `lengths` rows, which lie `step` apart.
    """
    if backends.is_traced(starts) or backends.is_traced(lengths):
        offsets = offsets_from_lengths(lengths)
        return make_packed(_spread(values, starts, lengths, offsets, size, step), offsets)
    spans = Spans(*backends.host_pair(starts, lengths), step)
    return make_packed(items_in(values, spans, path), offsets_like(spans.offsets, lengths))


def truncate_lists(node: Packed, lengths: Array, path: Path = ()) -> Any:
    """The first `lengths[i]` items of each list `i`."""
    lengths = backends.to_library_of(lengths, node.offsets)
    return from_spans(node.values, node.offsets[:-1], lengths, packed_capacity(node), path)


def map_rows(
    tree: Tree, move: Callable[[Any], Any], on_packed: Hook | None = None, path: Path = ()
) -> Tree:
    """The tree with its rows moved, repeated or zero-filled, as `move` does it to one leaf.

    A Packed, whose leaves lack the row axis, goes to `on_packed`, or else to `move_lists`.
    """
    if is_leaf(tree):
        return move(tree)
    if not flatten(tree).plan.has_packed:
        return map_leaves(move, tree)

    def wrapper(node: Any, path: Path) -> Tree:
        if kind_of(node) is not PACKED:
            return rewrap(node, map_rows(node.values, move, on_packed, path), move(marker_of(node)))
        return move_lists(node, move, path) if on_packed is None else on_packed(node, path)

    return map_tree(tree, path, wrapper=wrapper, leaf=lambda leaf, path: move(leaf))


def move_lists(node: Packed, move: Callable[[Array], Array], path: Path) -> Tree:
    """A Packed with its lists moved, repeated or emptied, as `move` does to the rows of a leaf."""
    offsets = node.offsets
    backend = backends.of(offsets)
    (rows,) = PACKED.batch_shape(offsets, path)
    # Move the lists' numbers, counted from 1, and see where each lands. A zero-filled row then has
    # the number 0, which stands for an empty list.
    numbers = move(backend.arange(rows, offsets) + 1)
    if rank_of(numbers) != 1:
        raise second_axis_error(path)
    source_rows = (numbers - 1) * (numbers > 0)  # Number 0 starts, and also ends, at offset 0.
    starts = backend.index(offsets, (source_rows,))
    lengths = backend.index(offsets, (numbers,)) - starts
    return from_spans(node.values, starts, lengths, packed_capacity(node), path)
