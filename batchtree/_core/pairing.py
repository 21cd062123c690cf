"""Bringing the wrappers of several trees to one layout, so that their items can be paired."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array
from .flat import flatten, placed_leaves, shapes_of
from .kinds import PACKED, RAGGED, WINDOWS, Kind
from .markers import check_marker, check_marker_if_on_host, fault_between_offsets, refuse_fault
from .masked import before_of
from .masks import keep_present
from .names import NameOf, Path, show
from .node import Tree
from .offsets import (
    lengths_from_offsets,
    list_of_each_item,
    offsets_from_lengths,
    position_in_list,
    repeated_for_items,
)
from .packed import are_known_equal, resized_rows, rows_or_zeros, values_at_offsets
from .packing import packed_like
from .presence import max_len, packed_capacity
from .ragged import check_widening, resized_values
from .tracing import refuse_traced
from .untyped import require_known_types, with_markers_beside, with_one_item_type
from .walks import map_tree
from .wrappers import Packed, Windows, Wrapper, kind_of, make_masked, make_windows, rewrap
from .zipping import is_kind, require_same_structure


def as_kind(kind: Kind, tree: Tree, model: Any, path: Path = ()) -> Tree:
    """`tree` as a wrapper of `kind`, like `model`. A tree that cannot become one stays as it is."""
    if is_kind(tree, kind) or kind is RAGGED:
        return tree
    if kind is PACKED:
        return packed_like(tree, model, path)
    if isinstance(tree, Windows):  # Its repeats become padding.
        return make_masked(tree.values, tree.valid)
    # Any other tree is a value that is valid in every row.
    model_flags, shapes = backends.as_array(model.valid), shapes_of(flatten(tree))
    batch_shape = shapes[0][: model_flags.ndim] if shapes else model_flags.shape
    return rewrap(model, tree, backends.of(model_flags).full(batch_shape, True, model_flags))


def wrappers_as_kind(kind: Kind, trees: Sequence[Tree], path: Path) -> list[Tree]:
    """The trees, with each wrapper of the same sort (lists, or optional values) as a `kind`."""
    model = next(tree for tree in trees if is_kind(tree, kind))
    result = []
    for tree in trees:
        is_kin = isinstance(tree, Wrapper) and kind_of(tree).holds_lists == kind.holds_lists
        result.append(as_kind(kind, tree, model, path) if is_kin else tree)
    return result


def align_for_joining(kind: Kind, trees: Sequence[Tree], path: Path, name_of: NameOf) -> list[Any]:
    """The trees as wrappers of `kind`, ready to be joined. One that cannot become that raises."""
    model = next(tree for tree in trees if is_kind(tree, kind))
    nodes = [as_kind(kind, tree, model, path) for tree in trees]
    require_same_structure(nodes, path, name_of)
    if kind is RAGGED:
        require_known_types(nodes, path)
    return align_wrappers(nodes, path)


def align_wrappers(nodes: Sequence[Any], path: Path, *, retypes: bool = True) -> list[Any]:
    """Wrappers of one kind, with their markers in one library. Raggeds get one width too.

    With `retypes`, a node that has no items takes the item type of the others.
    """
    kind, width = kind_of(nodes[0]), 0
    if kind is RAGGED:
        width = max([max_len(node) for node in nodes])
        if any([max_len(node) != width for node in nodes]):
            check_widening(nodes, width, path)
    if retypes:
        nodes = with_one_item_type(nodes)  # This moves the markers too.
    else:
        nodes = with_markers_beside(nodes, nodes[0])
    if kind is RAGGED:
        return [rewrap(node, resized_values(node, width), node.lengths) for node in nodes]
    if kind is WINDOWS and any([before_of(node) != before_of(nodes[0]) for node in nodes]):
        return [make_windows(node.values, node.valid, None) for node in nodes]  # No shared anchor.
    return nodes


def align_for_pairing(nodes: Sequence[Any], path: Path, *, retypes: bool = True) -> list[Any]:
    """`align_wrappers` for wrappers of the same rows, whose values then pair place by place."""
    if not isinstance(nodes[0], Packed):
        return align_wrappers(nodes, path, retypes=retypes)
    all_offsets = [node.offsets for node in nodes]
    is_shared = all([offsets is all_offsets[0] for offsets in all_offsets])
    for node in nodes:
        if is_shared:  # Nothing else reads these offsets, so the check must not make a GPU wait.
            check_marker_if_on_host(node, path)
        else:
            check_marker(node, path)
    # Paired lists have equal lengths, so the smallest capacity holds them. It is all that a tracer
    # can count on.
    is_traced = any([backends.is_traced(offsets) for offsets in all_offsets])
    capacities = [packed_capacity(node) for node in nodes]
    capacity = min(capacities) if is_traced else max(capacities)
    nodes = align_wrappers(nodes, path, retypes=retypes)
    if all([are_known_equal(all_offsets[0], offsets) for offsets in all_offsets]):
        return [rewrap(node, resized_rows(node.values, capacity), node.offsets) for node in nodes]
    # Lists may still differ in length where they are absent. Each is cut to the shortest.
    offsets = shortest_offsets([node.offsets for node in nodes])
    return [
        rewrap(node, values_at_offsets(node, offsets, capacity), node.offsets) for node in nodes
    ]


def for_each_item(nodes: Sequence[Any], operand: Tree, path: Path) -> Tree:
    """A tree of plain arrays, in the form that goes with the values of lined-up wrappers.

    Only a Packed needs a change: its values have a row for each item, and not for each list.
    """
    if not isinstance(nodes[0], Packed):
        return operand
    offsets = shortest_offsets([node.offsets for node in nodes])
    capacity = packed_capacity(nodes[0])
    # For each path, the most axes that an item has there or below it.
    item_ranks: dict[Path, int] = {}
    bare_rank = 0  # The most axes of an item that is no record. It pairs with every field.
    for node in nodes:
        for place, leaf in placed_leaves(node.values):
            rank = 0 if place.marker_kind is not None else rank_of(leaf) - 1
            if not place.path:
                bare_rank = max(bare_rank, rank)
            for end in range(len(place.path) + 1):
                prefix = (*path, *place.path[:end])
                item_ranks[prefix] = max(item_ranks.get(prefix, 0), rank)

    def by_item(leaf: Any, leaf_path: Path) -> Any:
        item_rank = max(item_ranks.get(leaf_path, 0), bare_rank)
        return _by_item(leaf, item_rank, offsets, capacity, leaf_path)

    return map_tree(operand, path, wrapper=lambda node, path: node, leaf=by_item)


def paired_marker(kind: Kind, markers: Sequence[Any], present: Array | None, path: Path) -> Array:
    """The marker of a result that is made item by item from lined-up wrappers.

    A value is valid where all inputs are. Lists must have equal lengths in the `present` rows.
    """
    if kind is RAGGED:
        return _paired_lengths(markers, present, path)
    if kind is PACKED:
        return _paired_offsets(markers, present, path)
    valid = markers[0]
    for other in markers[1:]:
        valid = valid & other
    return valid


def _paired_lengths(all_lengths: Sequence[Array], present: Array | None, path: Path) -> Array:
    lengths = all_lengths[0]
    for other in all_lengths[1:]:
        is_bad = require_same_lengths(lengths, other, present, path)
        if present is not None and other is not lengths:
            # Absent lists may differ in length. The shorter keeps padding out of the result.
            lengths = backends.of(lengths).where(other < lengths, other, lengths)
        if is_bad is not None:
            lengths = RAGGED.spoiled_marker(lengths, is_bad)
    return lengths


def _paired_offsets(all_offsets: Sequence[Array], present: Array | None, path: Path) -> Array:
    first, *others = all_offsets
    offsets = shortest_offsets(all_offsets)
    for other in others:
        if are_known_equal(first, other):
            continue
        is_bad = require_same_lengths(
            lengths_from_offsets(first), lengths_from_offsets(other), present, path
        )
        if is_bad is not None:
            offsets = PACKED.spoiled_marker(offsets, is_bad.any())
    return offsets


def require_same_lengths(a: Array, b: Array, present: Array | None, path: Path) -> Array | None:
    """Raise if present lists differ in length. Traced, this is `refuse_traced`."""
    if a is b:
        return None
    traced = [x for x in (a, b, present) if x is not None and backends.is_traced(x)]
    if traced:
        a, b = backends.to_library_of(a, traced[0]), backends.to_library_of(b, traced[0])
        return refuse_traced(keep_present(a != b, present), unequal_lengths_message(path))
    a, b = backends.host_pair(a, b)
    differs = keep_present(a != b, present)
    if differs.any():
        at = tuple(int(i) for i in np.argwhere(differs)[0])
        raise ValueError(
            f"The lists in {show(path)} differ in length: row {at[0] if len(at) == 1 else at} has "
            f"{a[at]} items on one side but {b[at]} on the other. Paired lengths must match."
        )
    return None


def unequal_lengths_message(path: Path) -> str:
    return f"The lists in {show(path)} differ in length. Paired lengths must match."


def shortest_offsets(markers: Sequence[Array]) -> Array:
    """The offsets of lists that are each as long as the shortest in its row."""
    if all([are_known_equal(markers[0], marker) for marker in markers]):
        return markers[0]
    lengths = lengths_from_offsets(markers[0])
    for marker in markers[1:]:
        other = lengths_from_offsets(backends.to_library_of(marker, lengths))
        lengths = backends.of(lengths).where(other < lengths, other, lengths)
    return offsets_from_lengths(lengths)


def _by_item(x: Any, item_rank: int, offsets: Array, capacity: int, path: Path) -> Any:
    """An array with a row for each list as one with a row for each value. Others stay."""
    shape, rows = shape_of(x), offsets.shape[0] - 1
    if len(shape) <= item_rank or shape[0] != rows:
        return x
    if len(shape) > item_rank + 1:
        return row_for_each_item(x, offsets, capacity, path)
    if rows == capacity and is_clearly_by_value(offsets, capacity):
        return x
    raise ValueError(
        f"{show(path)} has {rows} lists in one input, but a plain array of shape {shape} in "
        f"another. For one value a list, add `[:, None]` to it. For one an item, pass "
        "bt.Packed(array, lists.offsets)."
    )


def is_clearly_by_value(offsets: Array, capacity: int) -> bool:
    """Whether an array with a row for each of a Packed's values cannot be meant for its lists."""
    rows = offsets.shape[0] - 1
    if rows != capacity or rows <= 1:
        return True
    # If each list has one item, the two readings agree.
    return not backends.is_traced(offsets) and bool((np.diff(backends.host(offsets)) == 1).all())


def row_for_each_item(x: Array, offsets: Array, capacity: int, path: Path) -> Array:
    """An array of shape `[rows, width, ...]` in the form of a Packed's values: `[capacity, ...]`.

    Either of its first two axes may have size 1. If both broadcast, the result has one row for all.
    """
    backend = backends.of(x)
    rows, width = offsets.shape[0] - 1, x.shape[1]
    if width == 1 and x.shape[0] != rows:
        return x[0]
    if width == 1:
        if backends.is_in_host_memory(offsets):
            bounds = backends.host(offsets)
            refuse_fault(fault_between_offsets(bounds[:-1], bounds[1:], capacity), path)
        return repeated_for_items(x[:, 0], offsets, capacity)
    if not backends.is_traced(offsets):
        longest = backends.largest(backends.host(lengths_from_offsets(offsets)))
        if longest > width:
            raise ValueError(
                f"{show(path)} has a list of {longest} items in one input, but a plain array of "
                f"shape {shape_of(x)} in another. Give it a place for every item."
            )
    list_numbers = list_of_each_item(offsets, capacity)
    positions = position_in_list(offsets, list_numbers)
    x = backend.broadcast_to(x, (rows, *x.shape[1:])).reshape((rows * width, *x.shape[2:]))
    is_item = (list_numbers < rows) & (positions < width)
    return rows_or_zeros(x, list_numbers * width + positions, is_item)
