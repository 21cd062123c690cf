"""Lists and optional values whose items have no known type, because there are no items.

`collate([[], []])` cannot know what its lists would hold. Yet a model needs an array for their
`values`, so they get what NumPy makes of `[]`: float64 numbers. That is the one form of *untyped*
lists, in memory and in files: items that are single float64 numbers, and none of them present. For
optional values it is `Masked(None, valid)`.

The float64 is only a guess, so it must not decide a result's type. This module alone knows the
form, and gives untyped nodes the type that their use calls for.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .flat import flatten
from .names import Path, show
from .node import Node, Tree
from .packed import map_rows, resized_rows
from .paths import inside_wrappers
from .presence import capacity_of, max_len, padded_axes
from .ragged import resized_values
from .structure import children_of, with_children
from .tracing import untraceable
from .walks import map_tree
from .wrappers import Masked, Packed, Ragged, Wrapper, kind_of, marker_of, rewrap
from .zipping import pairing_key

UNTYPED_DTYPE = "float64"


def untyped_items() -> Array:
    """The items of lists that are all empty, end to end."""
    return np.zeros(0, UNTYPED_DTYPE)


def is_untyped(node: Any) -> bool:
    """Whether a wrapper comes from empty lists or None alone, so that its item type is a guess."""
    if isinstance(node, Masked):
        return node.values is None
    if _dtype_of_single_numbers(node) != UNTYPED_DTYPE:
        return False
    if node.values.shape[-1] == 0:
        return True
    # Padding may have been added to the empty lists. Then only the marker can tell.
    marker = marker_of(node)
    return not backends.is_traced(marker) and np.count_nonzero(backends.host(marker)) == 0


def takes_any_type(node: Any) -> bool:
    """Whether a wrapper adopts the item type of others: it is untyped, or its capacity is 0."""
    return is_untyped(node) or (kind_of(node).holds_lists and capacity_of(node) == 0)


def untyped_as_flags(tree: Tree) -> Tree:
    """The tree with its untyped lists as lists of bools, for where flags are expected."""

    def as_flags(node: Any, path: Path) -> Tree:
        if kind_of(node).holds_lists and is_untyped(node):
            return rewrap(node, node.values != 0, marker_of(node))
        return rewrap(node, untyped_as_flags(node.values), marker_of(node))

    has_wrappers = isinstance(tree, Node) and len(flatten(tree).plan.kinds) > 0
    return map_tree(tree, wrapper=as_flags) if has_wrappers else tree


def with_one_item_type(nodes: Sequence[Any]) -> list[Any]:
    """Wrappers of one kind, in which those without items have the item type of the others.

    The markers all move to the library of the node that gives the type.
    """
    needs_type = [takes_any_type(node) for node in nodes]
    if all(needs_type):  # No node has items, but a type from a spec still beats a guess.
        needs_type = [is_untyped(node) for node in nodes]
    if all(needs_type):
        return with_markers_beside(nodes, nodes[0])
    model = next(node for node, lacks_type in zip(nodes, needs_type) if not lacks_type)
    typed = list(nodes)
    for i, node in enumerate(nodes):
        if needs_type[i]:
            typed[i] = rewrap(node, _zero_values_like(model, node), marker_of(node))
    return with_markers_beside(typed, model)


def with_markers_beside(nodes: Sequence[Any], model: Any) -> list[Any]:
    """The nodes with their markers in the library, and on the device, of the model's."""
    markers = [backends.to_library_of(marker_of(node), marker_of(model)) for node in nodes]
    return [rewrap(node, node.values, marker) for node, marker in zip(nodes, markers)]


def require_known_types(nodes: Sequence[Any], path: Path) -> None:
    """Raise if a tracer hides whether some lists are untyped, and a value depends on that."""
    if not any([backends.is_traced(marker_of(node)) for node in nodes]):
        return
    names = [_dtype_of_single_numbers(node) for node in nodes if capacity_of(node) > 0]
    if UNTYPED_DTYPE in names and ("int64" in names or "uint64" in names):
        raise untraceable(
            f"{show(path)} has lists of float64 and of 64-bit integers. Under tracing it "
            "cannot be seen whether the first are all empty, or the integers would round. "
            "Give all one dtype, as bt.collate does with a spec."
        )


def _dtype_of_single_numbers(node: Any) -> str | None:
    """The dtype of some lists' items; None if the items are records, or have axes."""
    item_rank = kind_of(node).padded_rank(marker_of(node))
    if backends.is_array(node.values) and node.values.ndim == item_rank:
        return backends.dtype_name(node.values)
    return None


def _zero_values_like(model: Any, node: Any) -> Tree:
    """Zero-filled values for `node`, of the model's item type, plus the fields only `node` has."""
    if isinstance(node, Packed):
        return with_fields_of(resized_rows(model.values, 0), resized_rows(node.values, 0))

    def zeros(values: Tree, old_rank: int, new_axes: Shape) -> Tree:
        """Zeros like `values`, with `new_axes` in place of the first `old_rank` axes."""

        def zeros_like(leaf: Any) -> Array:
            leaf = backends.as_array(leaf)
            return backends.of(leaf).full((*new_axes, *leaf.shape[old_rank:]), None, leaf)

        return map_rows(values, zeros_like)

    batch_rank, batch_shape = rank_of(marker_of(model)), shape_of(marker_of(node))
    typed = zeros(model.values, batch_rank, batch_shape)
    if children_of(inside_wrappers(node.values)) is None:  # The node's items have no fields.
        return typed
    axes = (*batch_shape, *padded_axes(model)[batch_rank:])
    return with_fields_of(typed, zeros(node.values, len(axes), axes))


def with_fields_of(tree: Tree, other: Tree) -> Tree:
    """`tree`, and at every depth the fields that only `other` has."""
    if isinstance(tree, Wrapper) and type(tree) is type(other):
        if isinstance(tree, Ragged) and isinstance(other, Ragged):
            other = rewrap(other, resized_values(other, max_len(tree)), marker_of(other))
        return rewrap(tree, with_fields_of(tree.values, other.values), marker_of(tree))
    ours, theirs = children_of(inside_wrappers(tree)), children_of(inside_wrappers(other))
    if theirs is None:
        return other if tree is None else tree
    if ours is None:  # A record wins over a leaf, whose type is only a guess.
        return other
    if isinstance(tree, Masked):
        return rewrap(tree, with_fields_of(tree.values, other), tree.valid)
    if isinstance(other, Masked):
        return with_fields_of(tree, other.values)
    if pairing_key(tree) != pairing_key(other):
        return other  # The caller then says how they differ.
    fields = {key: with_fields_of(ours.get(key), child) for key, child in theirs.items()}
    return with_children(tree, {**ours, **fields})
