"""Turning a Ragged into a Packed, and back."""

from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import rank_of
from .._backends.dtypes import Array
from .flat import flatten, map_leaves
from .kinds import PACKED
from .markers import check_marker
from .masks import length_mask, scatter_leaf
from .names import Path
from .node import Tree
from .offsets import copy_into_rows, is_worth_copying, lengths_from_offsets
from .packed import (
    IF_TRACED,
    from_spans,
    map_rows,
    offsets_on_host,
    packed_rows,
    packed_slice,
    rows_or_zeros,
    second_axis_error,
    without_padding,
)
from .padding import Fill
from .padding_limit import check_fitting, padding_advice
from .presence import max_len
from .structure import is_leaf
from .tracing import concrete
from .walks import map_tree
from .wrappers import Packed, Ragged, kind_of, make_ragged, marker_of, rewrap

IF_WASTEFUL = padding_advice("bt.repad(tree, length=...)")


def from_ragged(node: Ragged, path: Path = (), *, rows: int = 1) -> Any:
    """A Ragged's outermost lists as a Packed. With no batch axis, it gives `rows` equal lists."""
    check_marker(node, path)
    lengths, width = backends.as_array(node.lengths), max_len(node)
    backend, values = backends.of(lengths), node.values
    if lengths.ndim == 0:
        lengths = backend.broadcast_to(lengths, (rows,))
        starts = backend.full((rows,), 0, lengths)
        return from_spans(values, starts, lengths, rows * width, path)
    # Once the row axis and the list axis are merged, list `i` starts at `i * width`.
    size = lengths.shape[0] * width
    values = map_leaves(lambda leaf: leaf.reshape((size, *leaf.shape[2:])), values)
    starts = backend.arange(lengths.shape[0], lengths) * width
    return from_spans(values, starts, lengths, size, path)


def packed_with_row_numbers(node: Any, path: Path) -> tuple[Any, Array]:
    """A Ragged or Packed as a Packed, and each list's row in that, in the node's batch shape."""
    shape = kind_of(node).batch_shape(marker_of(node), path)
    if len(shape) > 1:
        raise second_axis_error(path)
    packed = from_ragged(node, path) if isinstance(node, Ragged) else node
    rows = len(offsets_on_host(packed, path, "Moving rows of a Packed")) - 1
    return packed, np.arange(rows).reshape(shape)


def to_ragged(node: Packed, width: int, fill: Fill, path: Path = ()) -> Any:
    """A Packed, with no Packed inside, as a Ragged. Unless traced, its lists must fit `width`."""
    values, offsets, lengths = node.values, node.offsets, lengths_from_offsets(node.offsets)
    if backends.is_traced(offsets):
        positions = offsets[:-1, None] + backends.of(offsets).arange(width, offsets)
        return make_ragged(rows_or_zeros(values, positions, length_mask(lengths, width)), lengths)
    host_offsets = backends.host(offsets)
    shared: Any = backends.as_shared_numpy(values)
    if is_worth_copying(shared, host_offsets):  # Long lists are copied faster one by one.
        shape = (len(host_offsets) - 1, width, *values.shape[1:])
        padded = backends.NUMPY.full(shape, fill.value(path, values), shared)
        copy_into_rows(shared, host_offsets, padded)
        return make_ragged(backends.to_library_of(padded, values), lengths)
    mask = length_mask(lengths_from_offsets(host_offsets), width)
    items = without_padding(node, host_offsets).values
    return make_ragged(scatter_rows(items, mask, fill, path), lengths)


def pad_every_packed(tree: Tree, path: Path = ()) -> Tree:
    """A concrete tree with each Packed in it as a Ragged, as wide as its longest list."""
    if is_leaf(tree) or not flatten(tree).plan.has_packed:
        return tree
    check_fitting(tree, lambda path, outer, longest: longest, path, IF_WASTEFUL)
    return _padded_inside(tree, path)


def _padded_inside(tree: Tree, path: Path) -> Tree:
    """`pad_every_packed` without its check of the size. Inner lists are padded first."""

    def padded(node: Any, path: Path) -> Tree:
        if not isinstance(node, Packed):
            return rewrap(node, _padded_inside(node.values, path), marker_of(node))
        lengths = lengths_from_offsets(offsets_on_host(node, path, "Fitting a Ragged to its lists"))
        node, width = without_padding(node), backends.largest(lengths)
        node = rewrap(node, _padded_inside(node.values, path), node.offsets)
        return to_ragged(node, width, Fill(None), path)

    return tree if is_leaf(tree) else map_tree(tree, path, wrapper=padded)


def scatter_rows(packed: Tree, mask: Array, fill: Fill, path: Path = ()) -> Tree:
    """The rows of `packed` where `mask` is true. Elsewhere: `fill`, empty lists, absent values."""
    portable = backends.Portable(mask)

    def scattered(leaf: Array, filler: Any = None) -> Array:
        shared = backends.as_shared_numpy(leaf) if type(mask) is np.ndarray else None
        if shared is not None:  # NumPy writes through the mask, where torch would need an index.
            return backends.to_library_of(scatter_leaf(shared, mask, filler), leaf)
        return scatter_leaf(leaf, portable.beside(leaf), filler)

    return map_tree(
        packed,
        path,
        wrapper=lambda node, path: map_rows(node, scattered, None, path),
        leaf=lambda leaf, path: scattered(leaf, fill.value(path, leaf)),
    )


def index_packed(node: Packed, idx: Any, path: Path) -> Tree:
    """The lists at `idx`, which is known to be in range. One list comes as a Ragged."""
    if isinstance(idx, int):
        (row_count,) = PACKED.batch_shape(node.offsets, path)
        row = range(row_count)[idx]  # The range resolves a negative index.
        one_list = packed_slice(node, row, row + 1, path)
        length = backends.of(one_list.offsets).index(one_list.offsets, (1,))
        return make_ragged(pad_every_packed(one_list.values, path), length)
    if isinstance(idx, slice):
        (row_count,) = PACKED.batch_shape(node.offsets, path)
        rows = range(row_count)[idx]
        if rows.step == 1:
            return packed_slice(node, rows.start, rows.start + len(rows), path)
        idx = np.arange(rows.start, rows.stop, rows.step)
    if rank_of(idx) != 1:
        raise second_axis_error(path)
    return packed_rows(node, concrete(idx, "Picking rows of a Packed", IF_TRACED), path)


def packed_like(node: Tree, model: Packed, path: Path = ()) -> Tree:
    """A Ragged as a Packed. A single list is repeated for each row of `model`."""
    if not isinstance(node, Ragged):
        return node
    if rank_of(node.lengths) > 1:
        raise second_axis_error(path)
    (rows,) = PACKED.batch_shape(model.offsets, path)
    return from_ragged(node, path, rows=rows)
