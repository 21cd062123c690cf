"""Making room: spreading packed rows out over a mask, and changing the width of a Ragged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Array, Shape, rank_of, shape_of
from .._tree.engine import flatten, map_leaves, rebuild
from .._tree.paths import places
from .._tree.protocol import Path, RaggedNode, Tree, WrapperNode, marker_of, rewrap
from .fill import Fill, byte_size, check_padding
from .presence import home_leaf, inner_shape, length_mask, max_len


def mask_of_lengths(lengths: Array, width: int) -> Array:
    """`length_mask`, with shortcuts for NumPy: many short lists, or a mostly spare width."""
    if backends.of(lengths) is not backends.NUMPY:
        return length_mask(lengths, width)
    if lengths.size > width:
        return np.tri(width + 1, width, -1, dtype=bool).take(lengths, 0)
    longest = int(lengths.max(initial=0))
    mask = np.zeros((*lengths.shape, width), bool)
    mask[..., :longest] = length_mask(lengths, longest)
    return mask


def spread_leaf(packed: Array, mask: Array, filler: Any = None) -> Array:
    """The rows of `packed`, in order, at the true places of `mask`, and `filler` elsewhere."""
    backend = backends.of(packed)
    item_shape = tuple(packed.shape[1:])
    mask = backends.beside(mask, packed)
    shape = (*mask.shape, *item_shape)
    if backend is backends.NUMPY:
        out = backend.full(shape, filler, packed)
        out.reshape(mask.size, *item_shape)[mask.reshape(-1)] = packed
        return out
    # A gather has a fixed shape, so it traces, where a masked write does not.
    flags = mask.reshape(-1)
    source = backend.concatenate([backend.full((1, *item_shape), filler, packed), packed], 0)
    return backend.index(source, (backend.reduce("cumsum", flags, 0) * flags,)).reshape(shape)


def spread(packed: Tree, mask: Array, fill: Fill, path: Path = ()) -> Tree:
    """`spread_leaf` over a tree. A Ragged inside gets empty lists, and a Masked absent values."""
    leaves = [
        spread_leaf(place.leaf, mask, None if place.wrapped else fill.value(place.path, place.leaf))
        for place in places(packed, path)
    ]
    return rebuild(flatten(packed), leaves)


def check_spreading(packed: Tree, rows: int, path: Path) -> None:
    """Apply the limit on padding before `packed` is spread out over this many rows."""
    if not backends.is_traced(home_leaf(packed)):
        leaves = flatten(packed).leaves
        room = sum([byte_size(leaf, (rows, *leaf.shape[1:])) for leaf in leaves])
        check_padding(room, sum(map(byte_size, leaves)), path)


def resize_leaf(leaf: Array, axis: int, width: int) -> Array:
    """`leaf` cut, or extended with zeros, to `width` along `axis`."""
    extra = width - leaf.shape[axis]
    if extra <= 0:
        return leaf[(*[slice(None)] * axis, slice(width))]
    backend = backends.of(leaf)
    zeros = backend.full((*leaf.shape[:axis], extra, *leaf.shape[axis + 1 :]), None, leaf)
    return backend.concatenate([leaf, zeros], axis)


def resized_values(node: RaggedNode, width: int) -> Tree:
    if max_len(node) == width:
        return node.values
    axis = rank_of(node.lengths)
    return map_leaves(lambda leaf: resize_leaf(leaf, axis, width), node.values)


def bytes_at_width(node: RaggedNode, width: int) -> int:
    axis = rank_of(node.lengths)
    return sum(
        byte_size(leaf, (*leaf.shape[:axis], width, *leaf.shape[axis + 1 :]))
        for leaf in flatten(node.values).leaves
    )


def check_widening(nodes: Sequence[RaggedNode], width: int, path: Path) -> None:
    if not backends.is_traced(nodes[0].lengths):
        padded = sum(bytes_at_width(node, width) for node in nodes)
        check_padding(padded, sum(bytes_at_width(node, max_len(node)) for node in nodes), path)


def blank_values(model: WrapperNode, batch_shape: Shape) -> Tree:
    """Zeros like `model.values`, for another batch shape."""
    rank = rank_of(marker_of(model))

    def blank(leaf: Any) -> Array:
        leaf = backends.as_array(leaf)
        return backends.of(leaf).full((*batch_shape, *leaf.shape[rank:]), None, leaf)

    return map_leaves(blank, model.values)


def is_untyped(node: WrapperNode) -> bool:
    """Whether the node comes from empty lists or None alone, so that its item type is a guess."""
    if not isinstance(node, RaggedNode):
        return node.values is None
    values, lengths = node.values, node.lengths
    if not backends.is_array(values) or backends.dtype_name(values) != "float64":
        return False
    if rank_of(values) != rank_of(lengths) + 1:
        return False
    # `repad` may have given the empty lists a width.
    return values.shape[-1] == 0 or not (
        backends.is_traced(lengths) or backends.host(lengths).any()
    )


def align_wrappers(nodes: Sequence[Any], path: Path) -> list[Any]:
    """Raggeds, or Maskeds, with one width and with their markers in one library.

    One that holds nothing has no say: it takes the item type of the others.
    """
    is_ragged = isinstance(nodes[0], RaggedNode)
    widths = [inner_shape(node)[-1] if is_ragged else 0 for node in nodes]
    width = max(widths)
    untyped = [is_untyped(node) for node in nodes]
    blank = [guess or (is_ragged and own == 0) for guess, own in zip(untyped, widths)]
    if all(blank):
        blank = [False] * len(nodes) if all(untyped) else untyped
    model = nodes[blank.index(False)]
    if any([own != width for own in widths]):
        check_widening(nodes, width, path)
    aligned = []
    for node, is_blank in zip(nodes, blank):
        marker = backends.beside(marker_of(node), marker_of(model))
        values = blank_values(model, shape_of(marker)) if is_blank else node.values
        same = rewrap(node, values, marker)
        aligned.append(rewrap(node, resized_values(same, width), marker) if is_ragged else same)
    return aligned
