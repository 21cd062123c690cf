"""An index that goes on past the batch axes of a wrapper, as in `r[:, 1:]` and `r[..., 0]`.

The index is used up from the left. Its *parts* for the batch axes pick rows, as in a Batch. The
part for a list axis is a slice or a position in each list, which `lists` sees to. The rest index
the items, which may be lists again.
"""

from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .. import lists
from .._backends import shape_of
from .._backends.dtypes import Array
from .._core import Masked, Packed, Ragged, Tree, Wrapper
from .._ops.broadcast_shapes import has_lists
from .._ops.coerce import as_tree
from .._ops.index import present_items, select_rows
from .._ops.selection import as_index_part, axes_consumed, is_mask
from .._ops.signatures import keeps_type


@keeps_type
def index(tree: Any, /, idx: Any) -> Any:
    """The rows at `idx`, as NumPy would pick them from every leaf. The same as `tree[idx]`.

    An int or a slice gives views, and an array gives copies. A position out of range raises.
    Under `jax.jit`, where nothing can, its row holds NaN, as with JAX's `mode="fill"`.

    Args:
        tree: The tree.
        idx: An int, a slice, an integer array of any rank, a boolean mask, None, or a tuple of
            those, from any library. In a Batch, the leaves must agree on every axis that it
            indexes. In a Ragged, Packed or Masked, it goes on along the lists and into the items.

    Examples:
        >>> bt.index({"x": [10, 11, 12]}, [2, 0]).x
        array([12, 10])
    """
    tree = as_tree(tree)
    return index_wrapper(tree, idx) if isinstance(tree, Wrapper) else select_rows(tree, idx)


def index_wrapper(node: Wrapper, idx: Any) -> Tree:
    """`node[idx]`, for an index that is no path."""
    if isinstance(idx, Wrapper) and has_lists(core.whole_shape(idx)):
        return _index_by_lists(node, idx)
    if not isinstance(idx, tuple) and backends.rank_of(core.marker_of(node)) > 0:
        return select_rows(node, idx)
    return _index_by_parts(node, idx if isinstance(idx, tuple) else (idx,))


def _index_by_lists(node: Wrapper, idx: Wrapper) -> Tree:
    """Lists of flags filter each list, and lists of positions pick from it."""
    values = core.inside_wrappers(idx)
    if core.is_leaf(values) and backends.dtype_name(values).startswith(("int", "uint")):
        return lists.take(node, idx)
    return lists.filter(node, idx)


@core.may_break_graph
@backends.ignores_strict_modes
def _index_by_parts(node: Wrapper, idx: tuple[Any, ...]) -> Tree:
    shape = core.whole_shape(node)
    has_arrays = core.children_of(core.inside_wrappers(node)) is None
    if not (has_arrays or has_lists(shape)):  # Optional records are indexed as a Batch is.
        return select_rows(node, idx)
    first_leaf = core.flatten(node).leaves[0]
    parts = _spelled_out([as_index_part(part, first_leaf) for part in idx], node, has_arrays)
    batch_rank = len(node.batch_shape)
    batch_parts, later_parts = _split(parts, batch_rank)
    reaches_items = _count_axes(parts) > batch_rank
    if not (reaches_items or _adds_item_axes(node, idx, batch_parts, later_parts)):
        return select_rows(node, tuple(parts))

    is_across = _count_axes(batch_parts) > batch_rank  # A mask covers the batch axes and more.
    # NumPy pairs arrays with each other, which working from the left would not do.
    wrapped_parts, item_parts = _split(parts, core.field_shape(node).wrapped_rank)
    groups_with_arrays = [[part] for part in wrapped_parts[len(batch_parts) :] if _is_array(part)]
    groups_with_arrays += [group for group in (batch_parts, item_parts) if _has_array(group)]
    picks_points = len(groups_with_arrays) > 1 or (
        _has_array(item_parts) and not _are_adjacent(item_parts)
    )
    if not has_lists(shape) and (is_across or picks_points):
        return select_rows(node, tuple(parts))  # The flags are repeated along the other axes.
    if is_across:
        raise IndexError(
            f"A mask of shape {shape_of(batch_parts[-1])} reaches the list axis of {shape}. To "
            "filter each list, pass lists of flags, or use bt.lists.filter."
        )
    if picks_points:
        return _pick_points(node, batch_parts, later_parts)
    return _index_from(node, 0, parts, None)


def _adds_item_axes(
    node: Wrapper, idx: Any, batch_parts: list[Any], later_parts: list[Any]
) -> bool:
    """Whether the Nones after a Masked's batch axes go to each item, so that its flags stay.

    They do in `m[:, None]` and `m[..., None]`. In `m[0, None]` the new axis is the row's.
    """
    if not isinstance(node, Masked) or len(later_parts) == 0:
        return False
    keeps_rows = any([isinstance(part, slice) or _is_array(part) for part in batch_parts])
    return keeps_rows or any([part is Ellipsis for part in idx])


def _spelled_out(parts: list[Any], node: Wrapper, has_arrays: bool) -> list[Any]:
    """The parts with slices in place of `...`, and without each `:` at their end."""
    shape = core.whole_shape(node)
    spare_axes = len(shape) - _count_axes(parts)
    if spare_axes < 0:
        fix = "" if has_arrays else " Its items are records: read a field first, as in r[path]."
        raise IndexError(f"The index has {_count_axes(parts)} axes, but the shape is {shape}.{fix}")
    ellipses = [i for i, part in enumerate(parts) if part is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("An index can hold only one `...`. Spell the others out as `:`.")
    if ellipses:
        before, after = parts[: ellipses[0]], parts[ellipses[0] + 1 :]
        if after and not has_arrays:
            raise IndexError(
                "An index after `...` would be a different axis in each field. Count axes from the "
                "front, or read a field first, as in r[path]."
            )
        parts = [*before, *[slice(None)] * spare_axes, *after]
    while parts and _is_everything(parts[-1]):
        parts = parts[:-1]
    return parts


def _is_everything(part: Any) -> bool:
    return (
        isinstance(part, slice) and part.start is None and part.stop is None and part.step is None
    )


def _count_axes(parts: list[Any]) -> int:
    return sum([axes_consumed(part) for part in parts])


def _split(parts: list[Any], rank: int) -> tuple[list[Any], list[Any]]:
    """The parts that index the first `rank` axes, and the others."""
    count = 0
    while count < len(parts) and _count_axes(parts[:count]) < rank:
        count += 1
    return parts[:count], parts[count:]


def _is_array(part: Any) -> bool:
    return backends.is_array(part) and part.ndim > 0


def _has_array(parts: list[Any]) -> bool:
    return any([_is_array(part) for part in parts])


def _are_adjacent(parts: list[Any]) -> bool:
    """Whether the ints and arrays lie side by side. If not, NumPy moves their axis to the front."""
    picks = [i for i, part in enumerate(parts) if not (part is None or isinstance(part, slice))]
    return picks[-1] - picks[0] == len(picks) - 1


def _pick_points(node: Wrapper, batch_parts: list[Any], later_parts: list[Any]) -> Tree:
    """`r[rows, positions]`: for each pair, that item of that list."""
    is_one_list = isinstance(node, core.LISTS) and all([type(part) is int for part in batch_parts])
    if is_one_list:  # Without its padding, it is indexed as any array is.
        row = select_rows(node, tuple(batch_parts))
        items = present_items(row, core.marker_on_host(row, (), "Pairing arrays in an index", ""))
        return index(items, tuple(later_parts))
    positions, *item_parts = later_parts
    parts = [*batch_parts, positions]
    are_positions = all([not (x is None or isinstance(x, slice) or is_mask(x)) for x in parts])
    if not are_positions or _has_array(item_parts):
        raise IndexError(
            "With several arrays, an index of lists takes only the form r[rows, positions]. Index "
            "in steps, as in r[rows][..., columns], or use bt.lists.take."
        )
    shape = np.broadcast_shapes(*[shape_of(part) for part in parts])
    like = core.leaf_for_markers(node)
    *rows, positions = [
        backends.of(like).broadcast_to(backends.to_library_of(part, like), shape) for part in parts
    ]
    items = lists.take(select_rows(node, tuple(rows)), positions)
    return _index_from(items, len(shape), item_parts, None)


def _index_from(tree: Tree, axis: int, parts: list[Any], present: Array | None) -> Tree:
    """The tree indexed from this axis of its leaves on. `present` masks the earlier axes."""
    if len(parts) == 0:
        return tree
    skipped = [slice(None)] * axis
    if not isinstance(tree, Wrapper):
        return select_rows(tree, (*skipped, *parts))
    batch_parts, later_parts = _split(parts, len(tree.batch_shape) - axis)
    while not isinstance(tree, Masked) and later_parts and later_parts[0] is None:
        batch_parts, later_parts = [*batch_parts, None], later_parts[1:]
    if not all([_is_everything(part) for part in batch_parts]):
        tree = select_rows(tree, (*skipped, *batch_parts))
    if len(later_parts) == 0:
        return tree
    if isinstance(tree, Masked):
        return _index_items(tree, later_parts, present)

    list_part, *item_parts = later_parts
    if not isinstance(list_part, slice):
        items = _take(tree, list_part, present)
        return _index_from(
            items, len(tree.batch_shape) + len(shape_of(list_part)), item_parts, present
        )
    if not _is_everything(list_part):
        tree = lists.slice(tree, list_part.start, list_part.stop, list_part.step)
    return _index_items(tree, item_parts, present)


def _index_items(node: Any, parts: list[Any], present: Array | None) -> Any:
    """The wrapper with each of its items indexed."""
    if len(parts) == 0 or node.values is None:
        return node
    # Only inner lists need the mask: one that is mere padding may well lack the item asked for.
    inner_present = core.real_in(node, present) if isinstance(node.values, Wrapper) else None
    values = _index_from(node.values, len(core.padded_axes(node)), parts, inner_present)
    return core.rewrap(node, values, core.marker_of(node))


def _take(node: Any, positions: Any, present: Array | None) -> Tree:
    """The item of each present list at one position, or at each of a 1-d array of them."""
    is_one_position = not _is_array(positions)
    if not is_one_position:
        positions = _as_one_list(positions, node)
    if present is None:
        taken = lists.take(node, positions)
    else:
        spare_axes = [None] * (len(node.batch_shape) - present.ndim)
        valid = backends.of(present).broadcast_to(present[(..., *spare_axes)], node.batch_shape)
        taken = lists.take(core.make_masked(node, valid), positions)
        if not (is_one_position and isinstance(node.values, Masked)):  # Those flags have merged.
            taken = taken.values
    if is_one_position:
        return taken
    # All the lists now have one length, so their axis is an ordinary one.
    if isinstance(taken, Packed):
        taken = core.to_ragged(taken, positions.max_len, core.Fill(None))
    return taken.values


def _as_one_list(positions: Array, node: Any) -> Ragged:
    """An array that indexes the list axis, as a single list of positions that serves every row."""
    if is_mask(positions) and len(node.batch_shape) == 0 and shape_of(positions) == (len(node),):
        positions = core.concrete(positions, "A mask", "Use bt.lists.filter.").nonzero()[0]
    if is_mask(positions) or positions.ndim > 1:
        raise IndexError(
            f"An array of shape {shape_of(positions)} and dtype {backends.dtype_name(positions)} "
            "cannot index a list axis. Use bt.lists.filter with a flag for each item of each list, "
            "or bt.lists.take with lists of positions."
        )
    positions = backends.to_library_of(positions, core.marker_of(node))
    length = backends.of(positions).full((), positions.shape[0], positions, "int64")
    return core.make_ragged(positions, length)  # type: ignore[no-any-return]


def with_new_axis(tree: Tree, axis: int) -> Tree:
    """An array or a wrapper with a new axis of size 1, which is the items' own if it can be."""
    if isinstance(tree, Wrapper) and axis >= core.field_shape(tree).wrapped_rank:
        inner_axis = axis - 1 if isinstance(tree, Packed) else axis
        return core.rewrap(tree, with_new_axis(tree.values, inner_axis), core.marker_of(tree))
    if tree is None:  # The values of an untyped Masked.
        return None
    parts = (*[slice(None)] * axis, None)
    return (
        index_wrapper(tree, parts) if isinstance(tree, Wrapper) else backends.as_array(tree)[parts]
    )
