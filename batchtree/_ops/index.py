"""Reading from a tree: its rows by an index, and its fields by a path.

`tree[idx]` is the commonest operation of all, so `select_rows` hands a slice, an int or an array of
positions straight to the leaves. Every other index, and every bad one, goes through a `Selection`,
which checks it and words the errors.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import FastBackend, rank_of
from .._backends.dtypes import Array
from .._core import Flat, Masked, Packed, Path, PathLike, Ragged, Tree, Wrapper
from .selection import Selection, traced_mask_error

#: Iteration makes this many rows' views at a time, which is faster than one by one.
_ROWS_PER_BLOCK = 256


def select_rows(tree: Tree, idx: Any) -> Tree:
    """The rows at `idx`, as NumPy would pick them from every leaf, markers too."""
    # A call is a large part of the cost here, so what `flat` has cached is read directly.
    flat = core.flatten(tree)
    # A Packed's leaves lack the row axis, and a Windows may have to give up its anchor.
    if flat.plan.has_packed or flat.plan.has_windows:
        return _select_generally(tree, flat, idx)

    idx_type = type(idx)
    # A slice cannot be out of range. torch takes none that runs backwards.
    if idx_type is slice and (idx.step is None or idx.step > 0) and flat.leaves:
        if flat.length is None:
            core.length_of(flat)  # This raises unless the leaves have the same rows.
        leaves = _index_each_leaf(flat, idx)
        return core.rebuild(flat, leaves, leaves[0].shape[0], flat.traits)

    traits = flat.traits or core.traits_of(flat)
    if traits.fast_backend is None or idx_type is tuple or idx is None or idx is Ellipsis:
        return _select_generally(tree, flat, idx)
    length = flat.length
    if length is None:
        length = core.length_of(flat)
    if idx_type is not int:
        taken = _take_rows(flat, traits.fast_backend, idx)
        if taken is not None:
            return core.rebuild(flat, taken, idx.shape[0], traits)
    elif -length <= idx < length:
        return core.rebuild(flat, _index_each_leaf(flat, idx), None, traits)
    return _select_generally(tree, flat, idx)


def select_checked_rows(tree: Tree, positions: tuple[Array, ...]) -> Tree:
    """`select_rows` of a tree with no Packed, at an array of good positions for each axis.

    Concrete positions must be in range, and not negative. So a GPU need not wait for their check.
    """
    if not backends.is_on_accelerator(positions[0]):
        return select_rows(tree, positions)
    flat = core.for_rearranging(core.flatten(tree), len(positions))
    parts = [backends.Portable(x) for x in positions]
    leaves = [backends.of(x).index(x, tuple([p.beside(x) for p in parts])) for x in flat.leaves]
    return core.rebuild(flat, leaves)


def _take_rows(flat: Flat, backend: FastBackend, rows: Any) -> list[Array] | None:
    """Each leaf at the positions `rows`, by the library's own gather, which checks their range.

    The result is None if `rows` is not an integer array that the gather takes, or is out of range.
    """
    # Whether the leaves' layouts suit the quickest kernel is worth finding only if it is kept.
    if flat.suits_take is None:
        flat.suits_take = flat.plan.is_cached and backend.suit_take(flat.leaves)
    return backend.take_rows(flat.leaves, rows, flat.suits_take)


def _index_each_leaf(flat: Flat, idx: int | slice) -> list[Any]:
    """`leaf[idx]` for each leaf, with no check."""
    may_hold_jax = (flat.traits or core.traits_of(flat)).fast_backend is None
    # Not a comprehension: torch.compile makes a constant of a slice that one captures.
    leaves = []
    for leaf in flat.leaves:
        if may_hold_jax and backends.of(leaf) is backends.JAX:
            leaves.append(backends.JAX.index(leaf, (idx,)))  # This handles sharded arrays too.
        else:
            leaves.append(leaf[idx])
    return leaves


@core.may_break_graph
def _select_generally(tree: Tree, flat: Flat, idx: Any) -> Tree:
    """`select_rows` for any tree and any index, with every check. `flat` is the tree's own."""
    selection = Selection(flat, idx)
    if selection.traced_mask is not None:
        raise traced_mask_error()
    if selection.flat is not flat:
        flat = selection.flat
        tree = core.rebuild(flat, flat.leaves)
    traits = core.traits_of(flat)
    if flat.plan.has_packed:
        return _select_with_packed(tree, selection)
    # A mask, a list and negative positions have all become one array of positions by now.
    parts = selection.parts
    is_gather = len(parts) == 1 and isinstance(parts[0], np.ndarray)
    if is_gather and traits.fast_backend is not None:
        taken = _take_rows(flat, traits.fast_backend, parts[0])
        if taken is not None:
            return core.rebuild(flat, taken, len(parts[0]), traits)
    return core.rebuild(flat, selection.pick_each(flat.leaves))


@backends.ignores_strict_modes
def _select_with_packed(tree: Tree, selection: Selection) -> Tree:
    """The rows of a tree that holds a Packed, whose leaves lack the row axis: node by node."""
    parts = selection.parts or [slice(None)]
    idx = parts[0] if len(parts) == 1 else tuple(parts)

    def select_from(node: Any, path: Path) -> Tree:
        if isinstance(node, Packed):
            return core.index_packed(node, idx, path)
        values = node.values
        if core.flatten(values).leaves:
            values = select_rows(values, idx)
        return core.rewrap(node, values, select_rows(core.marker_of(node), idx))

    return core.map_tree(tree, wrapper=select_from, leaf=lambda leaf, path: selection.pick(leaf))


def present_items(node: Wrapper, host_marker: Array) -> Tree:
    """A wrapper's present items, end to end. `host_marker` is its marker as a NumPy array."""
    if type(node.values) is np.ndarray:
        return node.values[_index_of_items(node, host_marker)]
    flat = core.flatten(node.values)
    if not flat.leaves:
        return node.values
    idx = _index_of_items(node, host_marker)
    # `select_rows` would first turn a mask into positions, which NumPy has no need of.
    if rank_of(idx) > 1 and core.traits_of(flat).fast_backend is backends.NUMPY:
        flat = core.for_rearranging(flat, idx.ndim)
        if all([shape[: idx.ndim] == idx.shape for shape in core.shapes_of(flat)]):
            return core.rebuild(flat, [x[idx] for x in flat.leaves])
    return select_rows(node.values, idx)


def _index_of_items(node: Wrapper, host_marker: Array) -> Any:
    """The slice or mask that picks the present items from `node.values`."""
    if isinstance(node, Packed):
        return slice(int(host_marker[-1]))
    if isinstance(node, Ragged):
        return core.length_mask(host_marker, core.max_len(node))
    return host_marker


def iterate_rows(tree: Tree) -> Iterator[Tree]:
    """The rows, one by one. A tree without rows is refused at once, not at the first `next`."""
    flat = core.flatten(tree)
    length = core.length_of(flat)
    if core.traits_of(flat).fast_backend is None or flat.plan.has_packed or flat.plan.has_windows:
        return (_select_generally(tree, flat, i) for i in range(length))
    return (
        core.rebuild(flat, row_leaves, None, flat.traits)
        for start in range(0, length, _ROWS_PER_BLOCK)
        for row_leaves in zip(*_index_each_leaf(flat, slice(start, start + _ROWS_PER_BLOCK)))
    )


def is_path(key: Any) -> bool:
    """Whether `tree[key]` reads a field, and does not select rows."""
    if isinstance(key, tuple):
        return any([isinstance(part, str) for part in key])
    return isinstance(key, str)


def read_path(tree: Tree, path: PathLike) -> Tree:
    """`read_keys` for a path as users write it, such as "obs.pos". An unknown path raises."""
    return read_keys(tree, core.resolve_path(tree, path))


def read_keys(tree: Tree, keys: Path, *, collapses: bool = True) -> Tree:
    """The subtree at `keys`, still inside every wrapper on the way to it.

    So a field of a Ragged of records comes as a Ragged. A Masked field of a Masked becomes one
    Masked, unless `collapses` is false.
    """
    if not keys:
        return tree
    if not isinstance(tree, Wrapper):
        return read_keys(core.child_at(tree, keys[0]), keys[1:], collapses=collapses)
    inner = read_keys(tree.values, keys, collapses=collapses)
    if core.is_constant(inner):
        return inner
    node = core.rewrap(tree, inner, core.marker_of(tree))
    if collapses and isinstance(node, Masked):
        return core.collapse_masked(node)
    return node
