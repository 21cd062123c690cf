"""The rule for reductions: each library's arguments and defaults, handed on to `reduce`."""

import math
from typing import Any

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._core import Tree, Wrapper
from ..._ops.broadcast_shapes import has_lists
from ..._ops.index import select_rows
from ..._ops.layout import unwrap
from ..._ops.plain_totals import plain_total
from ..._ops.reduce import reduce
from ..indexing import with_new_axis
from .attributes import cast
from .by_item import run_along_item_axes
from .by_value import by_value
from .call import (
    Call,
    Rule,
    are_item_axes,
    axes_of,
    on_each_field,
    one_axis_of,
    refuse_negative_axes_of_records,
)

#: The libraries give NaN for these of an empty array. They raise for a maximum, as `reduce` does.
_NAN_IF_EMPTY = ("mean", "var", "std")
_KNOWN = ("axis", "keepdims", "dtype", "ddof", "unbiased")


def reduce_all(node: Wrapper, op: str) -> Tree:
    """The reduction of all that is present in a wrapper of one array."""
    return reduce_axes(node, op, tuple(range(_rank(node))))


def _rank(node: Wrapper) -> int:
    """`node.ndim`, which is quick to read from the values of the simplest wrappers."""
    if isinstance(node, core.Packed) or not backends.is_array(node.values):
        return node.ndim
    return int(node.values.ndim)


def reduce_axes(
    node: Wrapper, op: Any, axes: tuple[int, ...], *, keepdims: bool = False, ddof: Any = 0
) -> Tree:
    if len(axes) == 0 and node.ndim == 0:  # One optional number.
        return reduce_axes(select_rows(node, None), op, (0,), ddof=ddof)
    result = None
    if op in ("sum", "mean") and len(axes) > 0 and list(axes) == sorted(set(axes)):
        result = plain_total(node, op, axes)
    if result is None:
        empty = math.nan if op in _NAN_IF_EMPTY else None
        result = reduce(node, op, axis=axes, empty=empty, ddof=ddof)
    if keepdims:
        for axis in sorted(axes):
            result = with_new_axis(result, axis)
    if type(result) is np.ndarray and result.ndim == 0:
        return result[()]  # NumPy's own gives a scalar, which `round` and `json` can take.
    return result


def reduction(op: str) -> Rule:
    """For a function that is this operation of `reduce`."""

    def rule(call: Call) -> Tree:
        result = _with_axis_alone(call, op)
        if result is not None:
            return result
        options = _options(call, op)
        axis = options.get("axis")
        refuse_negative_axes_of_records(call, axis)

        def on_field(node: Wrapper) -> Tree:
            axes = axes_of(call, node, axis)
            if axis is not None and call.function is not None and are_item_axes(node, axes):
                return _by_library(call, node, options)
            if op in ("argmax", "argmin"):  # A position among all the items would be of no use.
                one_axis_of(call, node, axis)
            dtype = options.get("dtype") or total_dtype(call, node, op)
            if dtype is not None:
                node = cast(node, dtype)
            keepdims = bool(options.get("keepdims"))
            result = reduce_axes(node, op, axes, keepdims=keepdims, ddof=_ddof(call, op, options))
            return result if dtype is None else cast(result, dtype)

        return on_each_field(call, on_field)

    return rule


def total_dtype(call: Call, node: Wrapper, op: str) -> str | None:
    """int64 where torch adds or multiplies bytes: it can hardly use `reduce`'s uint64."""
    if not call.is_torch:
        return None
    values = core.inside_wrappers(node)
    holds_bytes = values is not None and backends.dtype_name(values) == "uint8"
    return "int64" if holds_bytes and op in ("sum", "prod", "cumsum") else None


def _with_axis_alone(call: Call, op: str) -> Tree:
    """A shortcut for `x.sum()`, `x.max(1)` and the like on one array's wrapper; else None."""
    node, axis = call.args[0], call.get(1, "axis")
    has_options = len(call.args) + len(call.kwargs) > (1 if axis is None else 2)
    if has_options or op in ("var", "std", "argmax", "argmin"):
        return None
    if not (isinstance(node, Wrapper) and backends.is_array(node.values)):
        return None
    if total_dtype(call, node, op) is not None:
        return None
    if axis is None:
        return reduce_all(node, op)
    if type(axis) is not int:
        return None
    if axis < 0:
        axis += _rank(node)
    batch_rank = backends.rank_of(core.marker_of(node))
    wrapped_rank = batch_rank + 1 if isinstance(node, core.LISTS) else batch_rank
    return reduce_axes(node, op, (axis,)) if 0 <= axis < wrapped_rank else None


def _options(call: Call, op: str) -> dict[str, Any]:
    """The arguments by name. The libraries give them in different orders."""
    takes_ddof = op in ("var", "std")
    if not call.is_torch:
        names = ["axis", "out", "keepdims"]
        if op in ("sum", "prod", "mean") or takes_ddof:
            names = ["axis", "dtype", "out", *(["ddof"] if takes_ddof else []), "keepdims"]
    elif takes_ddof and len(call.args) == 2 and isinstance(call.args[1], bool):
        names = ["unbiased"]
    else:
        names = ["axis", "unbiased", "keepdims"] if takes_ddof else ["axis", "keepdims"]
    return call.options(names, _KNOWN)


def _ddof(call: Call, op: str, options: dict[str, Any]) -> Any:
    if options.get("ddof") is not None:
        return options["ddof"]
    corrects = call.is_torch and op in ("var", "std") and options.get("unbiased") is not False
    return 1 if corrects else 0


def _by_library(call: Call, node: Wrapper, options: dict[str, Any]) -> Tree:
    """A reduction within each item, for which the library's own function needs no mask."""
    names = {"keepdims": "keepdim", "ddof": "correction"} if call.is_torch else {}
    kwargs = {names.get(key, key): value for key, value in options.items() if value is not None}
    return run_along_item_axes(call.on(node, **kwargs), 1, options["axis"])


def extreme(op: str) -> Rule:
    """For `max` and `min`. torch's also compare two operands, and along an axis give positions."""
    of_values, of_positions = reduction(op), reduction(f"arg{op}")

    def rule(call: Call) -> Any:
        if not call.is_torch:
            return of_values(call)
        other = call.get(1, "other")
        if isinstance(other, core.Node) or backends.is_array(other):
            return by_value(call)
        if call.get(1, "axis") is None:
            return of_values(call)
        node = call.args[0]
        if not (isinstance(node, Wrapper) and core.is_leaf(core.inside_wrappers(node))):
            ours = call.with_function(None)  # In each field, torch's own would give the pair.
            return backends.TORCH.values_and_indices(op, of_values(ours), of_positions(ours))
        return _extreme_with_positions(call, op, node)

    return rule


def _extreme_with_positions(call: Call, op: str, node: Wrapper) -> Any:
    """torch's pair. Its values are read at its positions, so a tie does not share a gradient."""
    options = _options(call, op)
    axis = one_axis_of(call, node, options["axis"])
    if are_item_axes(node, [axis]):
        return _by_library(call, node, options)
    positions = reduce_axes(node, f"arg{op}", (axis,))
    if has_lists(node.shape[axis + 1 :]) or 0 in core.inside_wrappers(node).shape:
        values = reduce_axes(node, op, (axis,))
    else:
        values = _read_at(node, axis, positions)
    if options.get("keepdims"):
        values, positions = with_new_axis(values, axis), with_new_axis(positions, axis)
    return backends.TORCH.values_and_indices(op, values, positions)


def _read_at(node: Wrapper, axis: int, positions: Tree) -> Tree:
    """The values at some positions along an axis that has no lists after it."""
    layout, values = unwrap(node)
    stored_axis = axis - core.field_shape(node).packed_count
    index = backends.to_library_of(core.inside_wrappers(positions), values)
    packed = [level for level in layout.levels() if level.kind is core.PACKED]
    if packed and stored_axis == 0:  # A position counts from the start of its own list.
        starts = core.broadcastable(packed[-1].marker[:-1], index)
        picked = values.gather(0, (starts + index).clamp(0, values.shape[0] - 1))
    else:
        picked = values.gather(stored_axis, index.unsqueeze(stored_axis)).squeeze(stored_axis)
    return unwrap(positions)[0].wrap(picked) if isinstance(positions, Wrapper) else picked
