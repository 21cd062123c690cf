"""`reduce`, which skips what is absent.

`reduce` walks down the tree, and carries a `_Scope`: the axes to reduce, and which values count. A
wrapper none of whose axes is reduced stays in the result. Any other becomes a mask in the scope. At
each leaf a function of `kernels` does the work, and `Empties` sees to the results that had no item
to come from.

`present` is a mask of the values that count, or None for all. `empties` explains the masks `found`
and `required`.
"""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, shape_of
from .._backends.dtypes import Array
from .._backends.segments import Segments
from .._core import Masked, Packed, Path, Tree, Wrapper
from .coerce import as_tree
from .empties import Empties, zero_values
from .fill import emptied_lists
from .index import select_rows
from .kernels import end_item, mask_over_axes, run_kernel
from .on_disk import OnDisk
from .plain_totals import plain_total
from .reduced_axes import Axes, CountedAxes, ReducedAxes, WholeLists

Op = Literal[
    "sum",
    "prod",
    "logsumexp",
    "mean",
    "var",
    "std",
    "max",
    "min",
    "argmax",
    "argmin",
    "first",
    "last",
    "any",
    "all",
    "count",
]

_OPS = get_args(Op)
#: The kinds of dtype that an operation takes, if not all.
_DTYPE_KINDS = {
    **dict.fromkeys(("sum", "prod", "mean", "var", "std", "any", "all"), "biufc"),
    **dict.fromkeys(("max", "min", "argmax", "argmin", "logsumexp"), "biuf"),
}
_DEFINED_IF_EMPTY = ("sum", "prod", "logsumexp", "any", "all", "count")
_FIRST_OR_LAST = ("first", "last")
_ALONG_ONE_AXIS = ("first", "last", "argmax", "argmin")


@core.may_break_graph
@backends.ignores_strict_modes
def reduce(
    tree: Any,
    /,
    op: Op,
    *,
    empty: Any = None,
    axis: int | tuple[int, ...] | None = None,
    ddof: int = 0,
) -> Any:
    """One item for each list, from its present items alone, whatever the padding holds.

    Absent values are skipped, but the "first" or "last" record keeps its absent fields. For lists
    of lists the outer list is reduced: those two give one inner list, and the others go position
    by position.

    Args:
        tree: A Ragged or Packed. In a tree that holds some, each is reduced and the other fields
            stay. With `axis`, any tree, all of whose fields are reduced. A Dataset is read in
            parts, for a sum, count, mean, var, std, min or max whose `axis` includes 0.
        op: "sum", "prod", "logsumexp", "mean", "var", "std", "max", "min", "argmax", "argmin",
            "first", "last", "any", "all" or "count".
        empty: The result for an empty list: a scalar or `{path: scalar}`. "sum", "prod", "any",
            "all" and "count" have their own. Without `empty`, "logsumexp" gives `-inf` and the
            others raise, though traced floats give NaN. With `"mask"`, any `op` gives a Masked,
            which is absent where there is no item.
        axis: The axes to reduce, counted from the front; a list axis follows its batch axes. For
            a Ragged of rows, `(0, 1)` is all of its items. By default, the outermost list axis.
        ddof: "var" and "std" divide by the count less this. Where that leaves none, they give NaN.

    Examples:
        >>> rewards = bt.pad([[1.0, 2.0], [], [6.0]])
        >>> bt.reduce(rewards, "sum"), bt.reduce(rewards, "last", empty=np.nan)
        (array([3., 0., 6.]), array([ 2., nan,  6.]))
        >>> float(bt.reduce(rewards, "mean", axis=(0, 1)))
        3.0
        >>> bt.to_list(bt.reduce(rewards, "max", empty="mask"))
        [2.0, None, 6.0]
    """
    core.require_choice("op", op, _OPS)
    ddof = core.as_int(ddof, "ddof", 0)
    if ddof > 0 and op not in ("var", "std"):
        raise ValueError(f'`ddof` is for "var" and "std", but `op` is "{op}". Leave it out.')
    axes = None if axis is None else _checked_axes(axis, op)
    if isinstance(tree, OnDisk):
        return tree._batchtree_reduce(op, axes, empty, ddof)
    tree = as_tree(tree)
    if op in ("sum", "mean") and empty is None and isinstance(tree, Wrapper):
        is_by_list = axes is None and isinstance(tree, core.Ragged)
        total_axes = (backends.rank_of(core.marker_of(tree)),) if is_by_list else axes
        total = None if total_axes is None else plain_total(tree, op, total_axes)
        if total is not None:
            return total
    over = None if axes is None else ReducedAxes(axes)
    if isinstance(tree, core.LISTS) or (isinstance(tree, Wrapper) and over is not None):
        return _Reducer(op, Empties(empty, tree, op), ddof).wrapper(tree, (), _Scope(over))
    flat = core.flatten(tree)
    if over is None and not any([kind.holds_lists for kind in flat.plan.kinds]):
        raise TypeError(
            f"reduce takes a Ragged, or a tree that holds one; got {core.in_words(tree)}. Make one "
            "with bt.pad or bt.segment, or say which `axis` to reduce."
        )
    reducer = _Reducer(op, Empties(empty, tree, op), ddof)
    scope = _Scope(over)
    if flat.plan.kinds or reducer.empties.masks:
        return reducer.run(tree, (), scope)
    # With no wrappers the structure stays as it is, so a loop over the leaves can replace the walk.
    pairs = zip(flat.leaves, core.places_of(flat))
    return core.rebuild(flat, [reducer.leaf(leaf, place.path, scope) for leaf, place in pairs])


def reduce_by_group(rows: Tree, op: str, groups: Array, count: int) -> Tree:
    """One result for each of `count` groups of rows, or zeros for a group that has none.

    `groups` has each row's group, or `count` if the row is in none.
    """
    if groups.shape[0] == 0:  # Kernels refuse values that have no rows.
        rows = core.resized_rows(rows, 1)
        groups = backends.of(groups).full((1,), count, groups)
    over = ReducedAxes((0,), groups, count, is_sorted=False)
    reducer = _Reducer(op, Empties(0, rows, op), ddof=0)
    return reducer.run(rows, (), _Scope(over, present=groups < count, items=rows))


def _checked_axes(axis: Any, op: str) -> Axes:
    """The `axis` argument as a sorted tuple."""
    if type(axis) is int and axis >= 0:
        return (axis,)
    given = axis if isinstance(axis, (tuple, list)) else (axis,)
    axes = [core.as_int(x, "axis") for x in given]
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"`axis` must name each axis to reduce once, got {axis}.")
    if min(axes) < 0:
        raise ValueError(
            f"axis={axis} would be a different axis in each field. Count axes from the front."
        )
    if len(axes) > 1 and op in _ALONG_ONE_AXIS:
        raise ValueError(f'"{op}" takes one axis, got axis={axis}.')
    return tuple(sorted(axes))


class _Scope(NamedTuple):
    """What a reduction knows at one place in the tree."""

    #: A `ReducedAxes`. If no `axis` was given, it is None until the walk meets a list.
    over: Any
    present: Array | None = None
    required: Array | None = None
    #: The values of the lists whose list axis is reduced, or ABSENT outside such lists.
    items: Any = core.ABSENT


class _Reducer:
    """The walk of one call of `reduce`. Each method gives the result for one part of the tree."""

    def __init__(self, op: str, empties: Empties, ddof: int) -> None:
        self.op = op
        self.ddof = ddof
        self.empties = empties
        # The last arguments and result of `_found`.
        self._last_found: tuple[Any, Any, Any] = (None, None, None)

    def run(self, tree: Tree, path: Path, scope: _Scope) -> Tree:
        if scope.over is not None and backends.is_array(tree):
            return self.leaf(tree, path, scope)
        return core.map_tree(
            tree,
            path,
            wrapper=lambda node, path: self.wrapper(node, path, scope),
            leaf=lambda x, path: x if scope.over is None else self.leaf(x, path, scope),
        )

    def wrapper(self, node: Any, path: Path, scope: _Scope) -> Tree:
        """`_wrapper`, after a check that each list's length is within the capacity of its values.

        Traced by JAX, the check cannot raise. Each result that a bad list goes into is spoiled.
        """
        while _spans_inner_lists(node, scope):
            node, scope = _with_inner_lists_joined(node, path, scope)
        counted = _counted_on_host(node, path, scope)
        if counted is not None:
            return self._reduced_values(counted.items, path, counted)
        is_bad = core.bad_lists(node, scope.present, path)
        if is_bad is None:
            return self._wrapper(node, path, scope)
        # The values are spoiled too, so that their gradient is NaN.
        values = core.spoiled(node, is_bad).values
        result = self._wrapper(core.rewrap(node, values, core.marker_of(node)), path, scope)
        if scope.over is not None and len(scope.over.axes_of(is_bad)) > 0:
            is_bad = scope.over.any(is_bad)
        return core.spoiled(result, is_bad)

    def _wrapper(self, node: Any, path: Path, scope: _Scope) -> Tree:
        """The result for a wrapper, which depends on which of its axes are reduced."""
        kind = core.kind_of(node)
        marker = core.marker_of(node)
        if kind is core.PACKED:
            core.check_marker_if_on_host(node, path)
            if core.packed_capacity(node) == 0:  # Kernels refuse values that have no rows.
                node = core.rewrap(node, core.resized_rows(node.values, 1), marker)
        core.require_marker_dtype(kind, marker, path)
        batch_rank = len(kind.batch_shape(marker))
        list_axis = batch_rank
        over = scope.over
        if over is None and kind.holds_lists:
            over = ReducedAxes((list_axis,))

        first_item_axis = list_axis + 1 if kind.holds_lists else batch_rank
        is_within_items = over is None or over.axes[0] >= first_item_axis
        present_items = None
        if not (is_within_items and scope.present is None and core.is_seen_full(node)):
            present_items = core.present_in(node, scope.present, path)
        if is_within_items:
            # Each item is reduced on its own, so the wrapper stays, as do a Windows' repeats.
            real = present_items
            if not kind.has_padding:
                real = core.real_in(node, scope.present, path)
            inner = _Scope(_over_values(node, over), present=real, required=present_items)
            result = core.rewrap(node, self.run(node.values, path, inner), marker)
            if self.empties.masks and not kind.holds_lists:
                return core.collapse_masked(result)
            return result
        if not kind.holds_lists:
            return self._across_optional_rows(node, path, scope, present_items)
        if list_axis in over.axes:
            inner = _Scope(_over_values(node, over), present_items, scope.required, node.values)
            return self._reduced_values(node.values, path, inner)

        # The rows are reduced, and the lists are not. Only lists in a reduced list allow that.
        if scope.items is core.ABSENT:
            raise _list_axis_error(self.op, over.axes, list_axis, path)
        if self.op in _FIRST_OR_LAST:
            result = self._end_row(node, scope)
        else:
            result = self._by_position(node, path, scope, present_items)
        if self.op in _DEFINED_IF_EMPTY:
            return result
        return self.empties.checked(result, over.any(scope.present), scope.required, path)

    def _reduced_values(self, values: Tree, path: Path, scope: _Scope) -> Tree:
        """The result for the values of a wrapper that the reduction removes."""
        result = self.run(values, path, scope)
        if self.empties.masks:
            return self.empties.masked(result, self._found(scope.over, scope.present))
        return result

    def _across_optional_rows(
        self, node: Masked, path: Path, scope: _Scope, present_items: Array
    ) -> Tree:
        """The result for a Masked whose rows are reduced. Absent values are skipped."""
        is_field_of_items = scope.items is not core.ABSENT and node is not scope.items
        if self.op in _FIRST_OR_LAST and is_field_of_items:
            # All fields must come from one record, even if that record lacks this one.
            return self._end_row(node, scope)
        values = node.values
        if values is None:
            if self.op not in _DEFINED_IF_EMPTY and not self.empties.fill.covers(path):
                return core.rewrap(node, None, scope.over.any(present_items))
            values = zero_values(node)
        items = scope.items
        if node is items:  # The list's items are optional. Its values are the items from here on.
            items = values
        inner = _Scope(scope.over, present_items, scope.required, items)
        return self._reduced_values(values, path, inner)

    def _end_row(self, node: Any, scope: _Scope) -> Tree:
        """The "first" or "last" present row of a wrapper, taken whole, with its marker."""
        found = scope.over.any(scope.present)

        def pick(leaf: Array) -> Array:
            return core.keep_present(end_item(self.op, leaf, scope.present, scope.over), found)

        return core.map_rows(node, pick)

    def _by_position(self, node: Any, path: Path, scope: _Scope, present_items: Array) -> Tree:
        """Inner lists combined by position: the sum of `[[1, 2, 3], [4]]` is `[5, 2, 3]`."""
        over = scope.over
        lengths = core.keep_present(core.kind_of(node).counts(core.marker_of(node)), scope.present)
        # A Packed always has a batch axis. So a result of one list is made as row 0 of a Packed.
        is_one_list = isinstance(node, Packed) and over.groups is None
        if is_one_list:
            over = ReducedAxes(over.axes, groups=lengths * 0, group_count=1)
        marker = over.max_or_zero(over.nonempty(lengths))
        if isinstance(node, Packed):
            marker = core.offsets_from_lengths(marker)
            over = _grouped_by_position(node, over, marker, present_items, self.op)
        inner = _Scope(over, present_items, over.any(present_items), scope.items)
        result = core.rewrap(node, self.run(node.values, path, inner), marker)
        return select_rows(result, 0) if is_one_list else result

    def leaf(self, leaf: Any, path: Path, scope: _Scope) -> Array:
        """The reduction of one array, with the value of `empty` where it had no item."""
        result = self._reduced_leaf(leaf, path, scope)
        if not self.empties.masks:
            return result
        # The wrappers around the leaf mask the axes that they have. The other axes are its own.
        wrapped_rank = 0 if scope.present is None else scope.present.ndim
        if isinstance(scope.over, CountedAxes):
            wrapped_rank = scope.over.wrapped_rank
        own_sizes = [leaf.shape[axis] for axis in scope.over.axes if axis >= wrapped_rank]
        if len(own_sizes) < len(scope.over.axes) and 0 not in own_sizes:
            return result
        result = backends.as_array(result)
        found = backends.of(result).full(result.shape, 0 not in own_sizes, result, "bool")
        return core.make_masked(result, found)

    def _reduced_leaf(self, leaf: Any, path: Path, scope: _Scope) -> Array:
        op, over, present = self.op, scope.over, scope.present
        backend = backends.of(leaf)
        shape = shape_of(leaf)
        last_axis = over.axes[-1]
        if last_axis >= len(shape):
            raise ValueError(
                f"{core.show(path)} has shape {shape}, with no axis {last_axis} to reduce. Leave "
                "it out with bt.drop, or pick the field to reduce."
            )
        dtype = backend.dtype_name(leaf)
        if op in _DTYPE_KINDS and dtypes.kind(dtype) not in _DTYPE_KINDS[op]:
            raise TypeError(
                f"{core.show(path)} has dtype {dtype}, which has no {op}. Leave it out with "
                "bt.drop, or pick the field to reduce."
            )
        has_empty_axis = 0 in [shape[axis] for axis in over.axes]
        is_counted = isinstance(over, CountedAxes)
        are_all_found = present is None and not (has_empty_axis or is_counted)
        if are_all_found and op in ("sum", "mean"):  # The commonest calls are spared the mask.
            if dtype in ("float32", "float64") and not over.has_groups:  # No cast is needed.
                return backend.reduce(op, leaf, over.axes)
            return run_kernel(op, leaf, dtype, None, over, 0)

        if not is_counted:
            present = mask_over_axes(present, leaf, over.axes)
        if has_empty_axis:
            leaf, present = over.nonempty(leaf), over.nonempty(present)
        result = run_kernel(op, leaf, dtype, present, over, self.ddof)
        replaces_infinity = op == "logsumexp" and self.empties.fill.covers(path)
        if are_all_found or (op in _DEFINED_IF_EMPTY and not replaces_infinity):
            return result
        if is_counted and np.count_nonzero(over.found) == over.found.size:
            return self.empties.unfilled_leaf(result, path)
        return self.empties.filled_leaf(result, self._found(over, present), scope.required, path)

    def _found(self, over: ReducedAxes, present: Array) -> Array:
        """Which results have an item. A list's fields get one array, so it is checked once."""
        if isinstance(over, CountedAxes):
            return over.found
        last_over, last_present, found = self._last_found
        if over is not last_over or present is not last_present:
            found = over.any(present)
            self._last_found = over, present, found
        return found


def _spans_inner_lists(node: Any, scope: _Scope) -> bool:
    """Whether these are Packed lists of lists on the host, and both list axes are reduced."""
    if not (isinstance(node, Packed) and isinstance(node.values, Packed)):
        return False
    over = scope.over
    if over is None or over.has_groups or scope.present is not None:
        return False
    is_on_host = backends.are_alike_on_host(node.offsets, node.values.offsets)
    return 1 in over.axes and 2 in over.axes and is_on_host


def _with_inner_lists_joined(node: Packed, path: Path, scope: _Scope) -> tuple[Packed, _Scope]:
    """Each row's inner lists as one list, which they are in memory already; and its scope."""
    inner = node.values
    outer_offsets, inner_offsets = [core.marker_on_host(x, path, "", "") for x in (node, inner)]
    offsets = backends.to_library_of(inner_offsets[outer_offsets], node.offsets)
    axes = tuple([axis if axis < 2 else axis - 1 for axis in scope.over.axes if axis != 2])
    return core.rewrap(node, inner.values, offsets), scope._replace(over=ReducedAxes(axes))


def _counted_on_host(node: Any, path: Path, scope: _Scope) -> _Scope | None:
    """The scope of the values of a wrapper that the reduction removes, with its items counted.

    The counts spare most of the work on masks. The result is None unless the marker is sound, and
    the values are plain arrays of its library, none of them empty, and all in the host's memory.
    """
    kind, marker, values = core.kind_of(node), core.marker_of(node), node.values
    backend = backends.of(marker)
    if scope.present is not None and not _has_flag_per_list(node, scope):
        return None
    if kind is core.PACKED and isinstance(values, Masked):
        if not _has_flag_per_item(values, marker):
            return None
        values = values.values
    leaves = [values]
    if not backends.is_array(values):
        flat = core.flatten(values)
        leaves = list(flat.leaves)
        if len(flat.plan.kinds) > 0 or len(leaves) == 0:
            return None
    for leaf in leaves:
        if not backends.are_alike_on_host(leaf, marker) or 0 in leaf.shape:
            return None
    if not kind.accepts(backend.dtype_name(marker)):
        return None

    batch_rank = 1 if kind is core.PACKED else marker.ndim
    axes = (batch_rank,) if scope.over is None else scope.over.axes
    is_removed = batch_rank in axes if kind.holds_lists else axes[0] < batch_rank
    if not is_removed:
        return None
    if kind is core.PACKED:
        return None if backend is backends.JAX else _counted_packed(node, path, axes, scope)
    counts = backends.host(marker)
    present = marker
    if kind is core.RAGGED:
        width = leaves[0].shape[batch_rank]
        if not core.are_lengths_within(counts, width):
            return None
        present = backend.length_mask(marker, width)
    return _Scope(CountedAxes(axes, present.ndim, counts), present, None, values)


def _has_flag_per_list(node: Any, scope: _Scope) -> bool:
    """Whether this is a Packed whose lists are flagged on the host, and are not in groups."""
    if not isinstance(node, Packed) or (scope.over is not None and scope.over.has_groups):
        return False
    return backends.are_alike_on_host(scope.present, node.offsets)


def _has_flag_per_item(items: Masked, offsets: Array) -> bool:
    valid = items.valid
    is_alike = backends.are_alike_on_host(valid, offsets)
    return is_alike and valid.ndim == 1 and backends.dtype_name(valid) == "bool"


def _counted_packed(node: Packed, path: Path, axes: Axes, outer: _Scope) -> _Scope | None:
    """`_counted_on_host` for a Packed. Padding and absent lists are cut out, and need no mask."""
    if outer.present is not None:
        node = emptied_lists(node, outer.present, path)
    offsets = core.marker_on_host(node, path, "", "").astype(np.int64, copy=False)
    if offsets[-1] == 0:
        return None
    values, valid = core.without_padding(node, offsets).values, None
    if isinstance(values, Masked):
        values, valid = values.values, values.valid
    value_axes = _axes_of_values(axes)
    if axes[0] == 0:
        counts = np.asarray(offsets[-1]) if valid is None else backends.host(valid)
        return _Scope(CountedAxes(value_axes, 1, counts), valid, outer.required, values)
    lists = Segments(offsets)
    counts = None if valid is None else lists.count_true(backends.host(valid))
    return _Scope(WholeLists(value_axes, lists, counts), valid, outer.required, values)


def _axes_of_values(axes: Axes) -> Axes:
    """A Packed's rows (axis 0) and lists (axis 1) share axis 0 of its values."""
    return tuple(sorted({max(axis - 1, 0) for axis in axes}))


def _list_axis_error(op: str, axes: Axes, list_axis: int, path: Path) -> ValueError:
    """The error for reducing the rows of some lists, but not their list axis."""
    advised: Any = list_axis
    if op not in _ALONG_ONE_AXIS:
        advised = (*sorted({*axes, list_axis}),)
    alone = " for that field alone" if path else ""
    return ValueError(
        f"{core.show(path)} holds lists of different lengths, so its axis {axes[0]} cannot be "
        f"reduced without its list axis. Pass axis={advised}{alone}."
    )


def _over_values(node: Any, over: ReducedAxes | None) -> ReducedAxes | None:
    """`over`, which counts the axes of a wrapper, in terms of the wrapper's values."""
    if over is None or not isinstance(node, Packed):
        return over
    axes = _axes_of_values(over.axes)
    is_within_items = over.axes[0] > 1
    is_over_all_items = over.axes[0] == 0 and over.groups is None
    if is_within_items or is_over_all_items:
        return ReducedAxes(axes)
    list_numbers = core.list_of_each_item(node.offsets, core.packed_capacity(node))
    if over.groups is None:  # Each list is a group.
        positions = core.position_in_list(node.offsets, list_numbers)
        return ReducedAxes(axes, list_numbers, node.offsets.shape[0] - 1, positions)
    # This Packed is inside another, which has grouped its lists. Each item goes with its list.
    positions = None
    if over.positions is not None:
        positions = core.spread_to_items(over.positions, list_numbers)
    groups = core.spread_to_items(over.groups, list_numbers, over.group_count)
    return ReducedAxes(axes, groups, over.group_count, positions, over.is_sorted)


def _grouped_by_position(
    node: Packed, over: ReducedAxes, result_offsets: Array, present_items: Array, op: str
) -> ReducedAxes:
    """For combining a Packed's lists by position: one group for each item of the result.

    `over` groups the lists, and each of its groups gives one list of the result.
    """
    capacity = core.packed_capacity(node)
    # Traced, the number of the result's items is unknown, but it cannot exceed the input's.
    count = capacity if backends.is_traced(result_offsets) else int(result_offsets[-1])
    # All of a list's items move by as much as its start does.
    shifts = core.spread_to_items(result_offsets, over.groups) - node.offsets[:-1]
    backend = backends.of(shifts)
    targets = core.repeated_for_items(backend.astype(shifts, "int64"), node.offsets, capacity)
    targets += backend.arange(capacity, targets)
    groups = core.keep_present(targets, present_items, count)
    positions = None  # They take eight bytes an item, and only these two read them.
    if op in ("argmax", "argmin") and over.positions is not None:
        positions = core.repeated_for_items(over.positions, node.offsets, capacity)
    return ReducedAxes(_axes_of_values(over.axes), groups, count, positions, is_sorted=False)
