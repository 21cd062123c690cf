"""The rules for functions that work along one axis, which may be a list axis."""

from collections.abc import Callable
from typing import Any

from ... import _backends as backends
from ... import _core as core
from ... import lists
from ..._backends import dtypes
from ..._core import Packed, Tree, Wrapper
from ..._ops.broadcast_shapes import has_lists
from ..._ops.coerce import as_tree
from ..._ops.join import cat, stack
from ..._ops.layout import unwrap
from ..._ops.promotion import inexact_dtype
from ..._ops.reduce import reduce
from ..._ops.running_sums import running_sums
from ..indexing import index_wrapper, with_new_axis
from .attributes import cast
from .by_item import own_axis_count, paired_items, require_arrays, run_along_item_axes
from .call import (
    Call,
    Rule,
    are_item_axes,
    axes_of,
    of_highest_rank,
    on_each_field,
    one_axis_of,
    refuse_negative_axes_of_records,
    require_wrapper,
)
from .reductions import total_dtype


def _refuse_axis_before_lists(call: Call, node: Wrapper, axis: int) -> None:
    shape = core.whole_shape(node)
    if has_lists(shape[axis + 1 :]):
        what = (
            f"cannot work along axis {axis} of shape {shape}: the lists after it differ in length"
        )
        raise call.refusal(ValueError, what)


def softmax(*, is_log: bool) -> Rule:
    def rule(call: Call) -> Tree:
        # `F.softmax` has a `_stacklevel` where `torch.softmax` has its `dtype`.
        has_stacklevel = len(call.args) > 2 and isinstance(call.args[2], int)
        names = ["axis", "_stacklevel", "dtype"] if has_stacklevel else ["axis", "dtype"]
        options = call.options(names, known=["axis", "_stacklevel", "dtype"])
        refuse_negative_axes_of_records(call, options.get("axis"))

        def on_field(node: Wrapper) -> Tree:
            axis = one_axis_of(call, node, options.get("axis"))
            _refuse_axis_before_lists(call, node, axis)
            if options.get("dtype") is not None:
                node = cast(node, options["dtype"])
            if core.inside_wrappers(node) is None:
                return node
            if are_item_axes(node, [axis]) and call.function is not None:
                return run_along_item_axes(call.on(node), 1, axis)
            return _softmax_of_present(node, axis, is_log=is_log)

        return on_each_field(call, on_field)

    return rule


def _softmax_of_present(node: Any, axis: int, *, is_log: bool) -> Tree:
    """The usual formula, on wrappers, so that it is over the present values alone."""
    dtype = inexact_dtype(core.inside_wrappers(node))
    node = cast(node, dtypes.promote(dtype, "float32") or "float32")
    # An empty list has no maximum and a total of 0, but those meet only its padding.
    node = node - with_new_axis(reduce(node.detach(), "max", axis=axis, empty=0), axis)
    powers = node.exp()
    totals = reduce(powers, "sum", axis=axis)
    totals = with_new_axis(totals + (totals == 0), axis)
    if not is_log:
        return cast(powers / totals, dtype)
    log: Any = Wrapper.log if isinstance(totals, Wrapper) else backends.of(totals).function("log")
    return cast(node - log(totals), dtype)


def cumsum(call: Call) -> Tree:
    options = call.options(["axis", "dtype"], known=["axis", "dtype"])
    refuse_negative_axes_of_records(call, options.get("axis"))

    def on_field(node: Wrapper) -> Tree:
        axis = one_axis_of(call, node, options.get("axis"))
        dtype = options.get("dtype") or total_dtype(call, node, "cumsum")
        if dtype is not None:
            node = cast(node, dtype)
        if core.whole_shape(node)[axis] is None:
            result = _at_list_axis(lists.cumsum, node, axis)
        else:
            _refuse_axis_before_lists(call, node, axis)
            result = _cumsum_along_stored_axis(node, axis)
        return result if dtype is None else cast(result, dtype)

    return on_each_field(call, on_field)


def _at_list_axis(fn: Callable[[Any], Tree], node: Any, axis: int) -> Tree:
    """`fn` on the lists that run along this axis, which may lie inside other wrappers."""
    if isinstance(node, core.LISTS) and len(node.batch_shape) == axis:
        return fn(node)
    values = core.fill_absent(node, core.Fill(None)).values  # So that no absent list has items.
    inner_axis = axis - 1 if isinstance(node, Packed) else axis
    return core.rewrap(node, _at_list_axis(fn, values, inner_axis), core.marker_of(node))


def _cumsum_along_stored_axis(node: Wrapper, axis: int) -> Tree:
    """Along an axis that comes after all list axes. An absent value adds nothing."""
    if core.inside_wrappers(node) is None:
        return node
    stored_axis = axis - core.field_shape(node).packed_count
    layout, values = unwrap(node)
    present = None
    for level in layout.levels():
        if level.kind.has_padding or stored_axis < len(level.axes):  # Windows' repeats are skipped.
            present = level.kind.present(backends.as_array(level.marker), level.axes, present)
    items = core.keep_present(values, present)
    return layout.wrap(running_sums(items, None, stored_axis, 1, (), reverse=False))


def flip(call: Call) -> Tree:
    # A tensor's method takes its axes one by one, as in `flip(0, 1)`.
    axis = call.args[1:] if len(call.args) > 2 else call.get(1, "axis")
    refuse_negative_axes_of_records(call, axis)

    def on_field(node: Wrapper) -> Tree:
        axes = axes_of(call, node, axis)
        steps = [-1 if number in axes else None for number in range(node.ndim)]
        return index_wrapper(node, tuple([slice(None, None, step) for step in steps]))

    return on_each_field(call, on_field)


def concatenate(call: Call) -> Tree:
    parts, axis, model = _parts_and_axis(call, added=0)
    if not _is_batch_or_first_list_axis(model, axis):
        return _joined_items(call, parts, axis, added=0)
    return lists.concat(parts) if model.shape[axis] is None else cat(parts, axis=axis)


def stacked(call: Call) -> Tree:
    parts, axis, model = _parts_and_axis(call, added=1)
    # Right after the flags, the new axis can have flags too, so that no present value is lost.
    follows_flags = not has_lists(model.shape) and axis == core.field_shape(model).wrapped_rank
    if not (follows_flags or _is_batch_or_first_list_axis(model, axis)):
        return _joined_items(call, parts, axis, added=1)
    return stack(parts, axis=axis)


def _parts_and_axis(call: Call, added: int) -> tuple[list[Tree], int, Wrapper]:
    """The parts of a join, its axis counted from the front, and the wrapper that it counts on."""
    if not isinstance(call.args[0], (list, tuple)):
        raise call.refusal(TypeError, "takes a list of parts", "For all the items, use bt.pack.")
    parts = [as_tree(part) for part in call.args[0]]
    for part in parts:
        if not core.is_leaf(part):
            require_wrapper(call, part)
    axis = call.options(["axis"], known=["axis"]).get("axis", 0)
    if axis is None:
        raise call.refusal(ValueError, "needs an axis", "For all the items, use bt.pack.")
    wrappers = [part for part in parts if isinstance(part, Wrapper)]
    model = of_highest_rank([x for x in wrappers if has_lists(x.shape)] or wrappers)
    refuse_negative_axes_of_records(call.on(model), axis)
    if call.is_torch:
        parts = _in_torchs_dtype(parts)
    return parts, axes_of(call, model, axis, added)[0], model


def _in_torchs_dtype(parts: list[Tree]) -> list[Tree]:
    """The parts in the dtype that torch's own join gives. Ours would widen to keep each integer."""
    arrays = [core.inside_wrappers(part) for part in parts]
    if not all([backends.of(x) is backends.TORCH for x in arrays]):
        return parts
    if all([x.dtype == arrays[0].dtype for x in arrays]):
        return parts
    typed = [
        x
        for x, part in zip(arrays, parts)
        if not (isinstance(part, core.LISTS) and core.is_untyped(part))
    ]
    dtype = backends.TORCH.joined_dtype(typed)
    return [cast(part, dtype) for part in parts]


def _is_batch_or_first_list_axis(node: Wrapper, axis: int) -> bool:
    shape = core.field_shape(node)
    return axis < shape.wrapped_rank and not has_lists(shape.whole[:axis])


def _joined_items(call: Call, parts: list[Tree], axis: int, added: int) -> Tree:
    """The parts joined along an axis of their items, by the library's own function."""
    require_arrays(call, parts)
    fix = "To join inner lists, join their `.values` with bt.lists.concat, and wrap the result."
    count = own_axis_count(call, parts, axis, fix)
    layout, arrays = paired_items(parts, [count] * len(parts))
    from_end = axis - len(core.whole_shape(parts[0])) - added
    return layout.wrap(call.function(arrays, from_end))
