"""Reductions that skip what is absent, running sums, and whether each row is whole."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, rank_of, shape_of
from .._backends.dtypes import Array
from .._tree.casting import is_null
from .._tree.engine import flatten, map_leaves, places_of, rebuild
from .._tree.kinds import MaskedNode, unsupported
from .._tree.padding import (
    Fill,
    Presence,
    broadcastable,
    keep_present,
    leaf_for_markers,
    present_in,
    require_marker_dtype,
    resize_leaf,
)
from .._tree.paths import show
from .._tree.protocol import Path, Tree, in_words, is_leaf, kind_of, marker_of, rewrap
from .._tree.shapes import as_int, length_of, require_choice, require_row_leaves
from .._tree.tracing import may_break_graph, untraceable
from .._tree.walks import ABSENT, map_tree
from .coerce import as_tree
from .foreign import names_sparse_leaves

Op = Literal[
    "sum",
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
Axes = tuple[int, ...]

_OPS = get_args(Op)
#: The kinds of dtype that an operation takes, if not all.
_KINDS = {
    **dict.fromkeys(("sum", "mean", "var", "std", "any", "all"), "biufc"),
    **dict.fromkeys(("max", "min", "argmax", "argmin"), "biuf"),
}
#: These have a result for an empty list too.
_TOTALS = ("sum", "any", "all", "count")
_ENDS = ("first", "last")


@may_break_graph
@names_sparse_leaves
def reduce(r: Any, op: Op, *, empty: Any = None, axis: int | tuple[int, ...] | None = None) -> Any:
    """One item for each list, from its present items alone, whatever the padding holds.

    Absent values are skipped, but the "first" or "last" record keeps its absent fields. For lists
    of lists the outer list is reduced: those two give one inner list, and the others go position
    by position.

    Args:
        r: A Ragged. In a tree that holds some, each is reduced and the other fields stay. With
            `axis`, any tree, all of whose fields are reduced.
        op: "sum", "mean", "var", "std", "max", "min", "argmax", "argmin", "first", "last", "any",
            "all" or "count". "var" and "std" divide by the count.
        empty: The result for an empty list: a scalar or `{path: scalar}`. "sum", "any", "all" and
            "count" have their own. Without `empty` the others raise; under tracing, where they
            cannot, floats give NaN and other dtypes need `empty`.
        axis: The axes to reduce, counted from the front; a list axis follows its batch axes. For
            a Ragged of rows, `(0, 1)` is all of its items. By default, the outermost list axis.

    Examples:
        >>> rewards = bt.pad([[1.0, 2.0], [], [6.0]])
        >>> bt.reduce(rewards, "sum"), bt.reduce(rewards, "last", empty=np.nan)
        (array([3., 0., 6.]), array([ 2., nan,  6.]))
        >>> float(bt.reduce(rewards, "mean", axis=(0, 1)))
        3.0
    """
    require_choice("op", op, _OPS)
    tree = as_tree(r)
    flat, axes = flatten(tree), None if axis is None else _as_axes(axis, op)
    if axes is None and not any([kind.holds_lists for kind in flat.plan.kinds]):
        raise TypeError(
            f"reduce takes a Ragged, or a tree that holds one; got {in_words(r)}. Make one with "
            "bt.pad or bt.segment, or say which `axis` to reduce."
        )
    reducer = _Reducer(op, Empties(Fill(empty, tree), op))
    if axes is None or flat.plan.kinds:
        return reducer.run(tree, (), _Scope(axes))
    scope, pairs = _Scope(axes), zip(flat.leaves, places_of(flat))
    return rebuild(flat, [reducer.leaf(leaf, place.path, scope) for leaf, place in pairs])


def _as_axes(axis: Any, op: str) -> Axes:
    axes = [as_int(x, "axis") for x in (axis if isinstance(axis, (tuple, list)) else (axis,))]
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"`axis` must name each axis to reduce once, got {axis}.")
    if min(axes) < 0:
        raise ValueError(
            f"axis={axis} would be a different axis in each field. Count axes from the front."
        )
    if len(axes) > 1 and (op in _ENDS or op.startswith("arg")):
        raise ValueError(f'"{op}" takes one axis, got axis={axis}.')
    return tuple(sorted(axes))


class Empties:
    """The `empty` argument: what a result holds where there was no item to make it from."""

    def __init__(self, fill: Fill, op: str | None) -> None:
        self.fill = fill
        #: The reduction; None for a pick by position.
        self.op = op

    def check(self, found: Array, wanted: Array | None, path: Path, like: Any) -> bool:
        """Raise if a result that is `wanted` was not `found`. Returns whether that can be told."""
        if backends.is_traced(found) or backends.is_traced(like) or backends.is_traced(wanted):
            return False
        if self.fill.covers(path):
            return True
        lacking = np.asarray(keep_present(~backends.host(found), wanted))
        if lacking.any():
            at = np.argwhere(lacking)[0].tolist()
            row = f" in row {at[0] if len(at) == 1 else tuple(at)}" if at else ""
            what = f"no item at the position asked for{row}"
            if self.op is not None:
                what = f"an empty list (or only absent items){row}, which has no {self.op}"
            raise ValueError(f"{show(path)} has {what}. Say what that should give with `empty=`.")
        return True

    def value(self, out: Any, found: Array, wanted: Array | None, path: Path) -> Array:
        """`out`, with the filler where nothing was `found`."""
        out = backends.as_array(out)
        is_checked, name = self.check(found, wanted, path, out), backends.dtype_name(out)
        if self.fill.covers(path):
            return keep_present(out, found, self.fill.value(path, out))
        if not is_checked and dtypes.kind(name) not in "fc":
            what = f"the {self.op} of one" if self.op else "an item that one lacks"
            raise untraceable(
                f"Under tracing an empty list cannot raise, and {show(path)} has dtype {name}, "
                f"which has no NaN. Say what {what} should be with `empty=`."
            )
        return keep_present(out, found, None if is_checked else math.nan)

    def filled_in(self, items: Tree, found: Array, wanted: Array | None) -> Tree:
        """The filler for items that are zeros where none was `found`. Optional fields stay so."""

        def leaf(x: Any, path: Path) -> Any:
            is_whole = self.check(found, wanted, path, x) and not self.fill.covers(path)
            return x if is_whole else self.value(x, found, wanted, path)

        def wrapper(node: Any, path: Path) -> Tree:
            if kind_of(node).holds_lists or node is items:
                self.check(found, wanted, path, marker_of(node))
            if node is not items or not (isinstance(node, MaskedNode) and is_leaf(node.values)):
                return node
            valid = node.valid | ~broadcastable(backends.as_array(found), node.valid)
            return rewrap(node, leaf(node.values, path), valid)

        return map_tree(items, wrapper=wrapper, leaf=leaf)


class _Scope(NamedTuple):
    """What a reduction knows at one place in the tree."""

    #: None outside the outermost lists, if those are what is reduced.
    axes: Axes | None
    #: Which values count; None for all.
    present: Array | None = None
    #: Which results count. A list that is itself absent, or padding, may well be empty.
    wanted: Array | None = None
    #: The items of the list that is being reduced, once inside it.
    items: Any = ABSENT


class _Reducer:
    """One call of `reduce`."""

    def __init__(self, op: str, empties: Empties) -> None:
        self.op = op
        self.empties = empties

    def run(self, tree: Tree, path: Path, scope: _Scope) -> Tree:
        return map_tree(
            tree,
            path,
            wrapper=lambda node, path: self._wrapper(node, path, scope),
            leaf=lambda x, path: x if scope.axes is None else self.leaf(x, path, scope),
        )

    def _wrapper(self, node: Any, path: Path, scope: _Scope) -> Tree:
        axes, present, wanted, items = scope
        kind, marker = kind_of(node), marker_of(node)
        if not kind.keeps_rows:
            raise unsupported(kind, "reduce", path)
        inner, rank = present_in(node, present, path), rank_of(marker)
        if axes is None and kind.holds_lists:
            axes = (rank,)
        if axes is None or axes[0] >= inner.ndim:  # The wrapper stays.
            return rewrap(node, self.run(node.values, path, _Scope(axes, inner, inner)), marker)
        if kind.holds_lists and rank in axes:
            return self.run(node.values, path, _Scope(axes, inner, wanted, node.values))
        is_in_list = items is not ABSENT
        if kind.holds_lists and not is_in_list:
            raise ValueError(
                f"{show(path)} holds lists of different lengths, so its axis {axes[0]} cannot be "
                f"reduced without its list axis. Pass axis={(*sorted({*axes, rank}),)}."
            )
        if kind.holds_lists and self.op not in _TOTALS:
            self.empties.check(_any(present, axes), wanted, path, marker)
        if self.op in _ENDS and is_in_list and (kind.holds_lists or node is not items):
            # One inner list, or the field of one record, even if that record lacks it.
            found = _any(present, axes)
            return map_leaves(lambda x: keep_present(_end(self.op, x, present, axes), found), node)
        if kind.holds_lists:  # Position by position.
            lengths = _with_room(keep_present(marker, present), axes)
            longest = backends.of(lengths).reduce("max", lengths, _within(axes, lengths))
            values = self.run(node.values, path, _Scope(axes, inner, _any(inner, axes), items))
            return rewrap(node, values, longest)
        if node.values is not None:
            items = node.values if node is items else items
            return self.run(node.values, path, _Scope(axes, inner, wanted, items))
        if self.op == "count":
            return backends.of(inner).reduce("sum", inner, _within(axes, inner))
        return rewrap(node, None, _any(inner, axes))

    def leaf(self, leaf: Any, path: Path, scope: _Scope) -> Array:
        op, axes, present = self.op, scope.axes or (), scope.present
        backend, shape = backends.of(leaf), shape_of(leaf)
        if axes[-1] >= len(shape):
            raise ValueError(
                f"{show(path)} has shape {shape}, with no axis {axes[-1]} to reduce. Leave it out "
                "with bt.drop, or pick the field to reduce."
            )
        name = backend.dtype_name(leaf)
        if op in _KINDS and dtypes.kind(name) not in _KINDS[op]:
            raise TypeError(
                f"{show(path)} has dtype {name}, which has no {op}. Leave it out with "
                "bt.drop, or pick the field to reduce."
            )
        has_no_items = 0 in [shape[axis] for axis in axes]
        if op in ("sum", "mean") and present is None and not has_no_items:
            return _KERNELS[op](leaf, name, None, axes)
        if present is None or present.ndim <= axes[-1]:
            flags = backend.full((), True, leaf, "bool") if present is None else present
            lead = shape[: axes[-1] + 1]
            flags = backends.to_library_of(flags, leaf)[(..., *[None] * (len(lead) - flags.ndim))]
            present = backend.broadcast_to(flags, lead)
        if has_no_items:
            leaf, present = _with_room(leaf, axes), _with_room(present, axes)
        out = _KERNELS[op](leaf, name, present, axes)
        if op in _TOTALS or (scope.present is None and not has_no_items):
            return out
        return self.empties.value(out, _any(present, axes), scope.wanted, path)


def _within(axes: Axes, x: Array) -> Axes:
    return tuple([axis for axis in axes if axis < x.ndim])


def _any(mask: Array, axes: Axes) -> Array:
    return backends.as_array(backends.of(mask).reduce("any", mask, _within(axes, mask)))


def _with_room(x: Array, axes: Axes) -> Array:
    """`x` with one blank place along each of the axes that is empty, as kernels refuse those."""
    for axis in _within(axes, x):
        x = resize_leaf(x, axis, 1) if x.shape[axis] == 0 else x
    return x


def _with_axes(x: Any, axes: Axes) -> Array:
    """A result with its reduced axes back, each of size 1."""
    parts = [None if axis in axes else slice(None) for axis in range(axes[-1] + 1)]
    return backends.as_array(x)[tuple(parts)]


def _wide(name: str) -> str:
    """The dtype to add floats up in. A half-precision sum would stall."""
    return name if name in ("float32", "float128") else dtypes.promote(name, "float32") or "float32"


def _sum(leaf: Array, name: str, present: Array | None, axes: Axes) -> Array:
    backend, items = backends.of(leaf), keep_present(leaf, present)
    if dtypes.kind(name) == "f":
        return backend.astype(backend.reduce("sum", backend.astype(items, _wide(name)), axes), name)
    total = backend.reduce("sum", items, axes)
    return backend.astype(total, "uint64") if dtypes.kind(name) == "u" else total


def _wide_mean(items: Array, present: Array | None, axes: Axes) -> Array:
    """The mean of wide floats, which are zero where they are not present."""
    backend = backends.of(items)
    if present is None:
        return backend.reduce("mean", items, axes)
    count = backend.reduce("sum", broadcastable(present, items), axes).clip(1)
    return backend.reduce("sum", items, axes) / backend.astype(count, backend.dtype_name(items))


def _mean(leaf: Array, name: str, present: Array | None, axes: Axes) -> Array:
    backend, name = backends.of(leaf), name if dtypes.kind(name) in "fc" else "float64"
    items = backend.astype(keep_present(leaf, present), _wide(name))
    return backend.astype(_wide_mean(items, present, axes), name)


def _deviation(op: str, leaf: Array, name: str, present: Array, axes: Axes) -> Array:
    backend, name = backends.of(leaf), name if dtypes.kind(name) in "fc" else "float64"
    items = backend.astype(keep_present(leaf, present), _wide(name))
    # From the mean, since the difference of two sums of squares would cancel.
    gaps = keep_present(items - _with_axes(_wide_mean(items, present, axes), axes), present)
    squares = gaps.real**2 + gaps.imag**2 if dtypes.kind(name) == "c" else gaps * gaps
    out = backends.as_array(_wide_mean(squares, present, axes))
    if op == "std":  # The root of 0 has an infinite gradient, and a list of one item meets it.
        out = keep_present(keep_present(out, out != 0, 1) ** 0.5, out != 0)
    return out if dtypes.kind(name) == "c" else backend.astype(out, name)


def _extreme(op: str, leaf: Array, name: str, present: Array, axes: Axes) -> Array:
    backend = backends.of(leaf)
    if name in dtypes.TINY_FLOATS:  # Some have no infinity.
        wide = _extreme(op, backend.astype(leaf, "float32"), "float32", present, axes)
        return backend.astype(wide, name)
    low, high = (-math.inf, math.inf) if dtypes.kind(name) == "f" else dtypes.LIMITS[name]
    items = keep_present(leaf, present, low if op == "max" else high)
    working = backend.working_dtype(name)
    if working == name:
        return backend.reduce(op, items, axes)
    # Flipping the top bit keeps unsigned values in order, even those that wrapped.
    flipped = backend.reduce(op, backend.astype(items, working) ^ -(2**63), axes)
    return backend.astype(flipped ^ -(2**63), name)


def _end_position(op: str, flags: Array, axis: int) -> Array:
    """The first or last true position along an axis; a valid one if there is none."""
    backend, size = backends.of(flags), flags.shape[axis]
    steps = backend.arange(size, flags)[(..., *[None] * (flags.ndim - axis - 1))]
    if op == "last":
        return backend.reduce("max", steps * flags, axis)
    return size - 1 - backend.reduce("max", (size - 1 - steps) * flags, axis)


def _end(op: str, leaf: Array, present: Array, axes: Axes) -> Array:
    leaf, present = _with_room(leaf, axes), _with_room(present, axes)
    at = _with_axes(_end_position(op, present, axes[0]), axes)
    return backends.of(leaf).take_along(leaf, broadcastable(at, leaf), axes[0]).squeeze(axes[0])


def _place_of_extreme(op: str, leaf: Array, name: str, present: Array, axes: Axes) -> Array:
    leaf = backends.of(leaf).detach(leaf)
    best = _with_axes(_extreme(op, leaf, name, present, axes), axes)
    hits = ((leaf == best) | (leaf != leaf)) & broadcastable(present, leaf)  # NaN wins, as in max.
    return _end_position("first", hits, axes[0])


def _truth(op: str, leaf: Array, name: str, present: Array, axes: Axes) -> Array:
    sought = leaf if name == "bool" else leaf != 0
    found = _any((sought if op == "any" else ~sought) & broadcastable(present, leaf), axes)
    return found if op == "any" else ~found


def _count(leaf: Array, name: str, present: Array, axes: Axes) -> Array:
    flags = present[(..., *[None] * (leaf.ndim - present.ndim))]
    backend = backends.of(flags)
    shape = [size for axis, size in enumerate(leaf.shape) if axis not in axes]
    counts = backends.as_array(backend.reduce("sum", flags, axes))
    return backend.broadcast_to(counts, tuple(shape)) + 0  # A copy, which can be written.


_KERNELS: dict[str, Callable[[Array, str, Any, Axes], Array]] = {
    "sum": _sum,
    "mean": _mean,
    "count": _count,
    **{op: partial(_deviation, op) for op in ("var", "std")},
    **{op: partial(_extreme, op) for op in ("max", "min")},
    **{f"arg{op}": partial(_place_of_extreme, op) for op in ("max", "min")},
    **{op: partial(_truth, op) for op in ("any", "all")},
    "first": lambda leaf, name, present, axes: _end("first", leaf, present, axes),
    "last": lambda leaf, name, present, axes: _end("last", leaf, present, axes),
}


def running_sums(items: Array, axis: int, discount: Any, path: Path, *, reverse: bool) -> Array:
    """`total = item + discount * total` along an axis, for items that are zero where absent."""
    backend, name = backends.of(items), backends.dtype_name(items)
    if not dtypes.is_number(name):
        raise TypeError(
            f"{show(path)} has dtype {name}, which has no sum. Leave it out with bt.drop, or pick "
            "the field to add up."
        )
    is_plain = not backends.is_array(discount) and discount == 1
    if dtypes.kind(name) in "fc" or not is_plain:
        name = name if dtypes.kind(name) in "fc" else "float64"
        working = _wide(name)
    else:
        name = "uint64" if dtypes.kind(name) == "u" else "int64"
        working = backend.working_dtype(name)
    before = (slice(None),) * axis
    backwards = (*before, slice(None, None, -1))
    totals = backend.astype(backend.index(items, backwards) if reverse else items, working)
    if is_plain:
        totals = backend.reduce("cumsum", totals, axis)
    else:
        totals = _discounted(totals, before, discount, path)
    return backend.astype(backend.index(totals, backwards) if reverse else totals, name)


def _discounted(totals: Array, before: tuple[slice, ...], discount: Any, path: Path) -> Array:
    """Each round doubles how far back a total reaches. Nothing is divided, so nothing blows up."""
    backend, axis, reach = backends.of(totals), len(before), 1
    if backends.is_array(discount):
        discount = backend.astype(
            backends.to_library_of(discount, totals), backend.dtype_name(totals)
        )
    elif not -1 <= discount <= 1:
        limit = dtypes.LIMITS.get(backend.dtype_name(totals), (0, math.inf))[1]
        if totals.shape[axis] * math.log(abs(discount)) > math.log(limit):
            raise ValueError(
                f"The powers of `discount` overflow along the lists of {show(path)}. Pass one from "
                "-1 to 1, or narrow the lists with bt.repad."
            )
    while reach < totals.shape[axis]:
        later = totals[(*before, slice(reach, None))] + discount * totals[(*before, slice(-reach))]
        totals = backend.concatenate([totals[(*before, slice(reach))], later], axis)
        reach, discount = 2 * reach, discount * discount
    return totals


@names_sparse_leaves
def isnull(tree: Any) -> Any:
    """One bool for each row: whether it holds a NaN, NaT, None or absent value anywhere.

    Padding does not count.

    Examples:
        >>> bt.isnull(bt.Batch(x=[1.0, np.nan, 3.0], name=["a", "b", None]))
        array([False,  True,  True])
    """
    tree = as_tree(tree)
    flat, like = flatten(tree), leaf_for_markers(tree)
    found = backends.of(like).full((length_of(flat),), False, like, "bool")
    require_row_leaves(flat, "isnull")
    places = places_of(flat)
    presence = Presence(places, flat.leaves)
    for i, (place, leaf) in enumerate(zip(places, flat.leaves)):
        if place.marks is None or not place.marks.holds_lists:
            if place.marks is not None:
                require_marker_dtype(place.marks, leaf, place.path)
            nulls = keep_present(is_null(leaf) if place.marks is None else ~leaf, presence.of(i))
            while nulls.ndim > 1:
                nulls = backends.of(nulls).reduce("any", nulls, -1)
            found = found | backends.to_library_of(nulls, found)
    return found
