"""Reducing each list of a Ragged to one item, and each row to whether it is whole."""

from typing import Any, Literal

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, rank_of
from .._backends.dtypes import Array
from .._tree.engine import flatten, map_leaves, places_of
from .._tree.kinds import MaskedNode, RaggedNode, max_len, resized_values, unsupported
from .._tree.padding import (
    Fill,
    Presence,
    broadcastable,
    keep_present,
    leaf_for_markers,
    present_in,
    require_marker_dtype,
)
from .._tree.paths import show
from .._tree.protocol import Path, Tree, in_words, kind_of, rewrap
from .._tree.shapes import length_of, require_choice, require_row_leaves
from .._tree.tracing import may_break_graph, untraceable
from .._tree.walks import map_tree
from .coerce import as_tree

Op = Literal["sum", "mean", "max", "min", "last"]


@may_break_graph
def reduce(r: Any, op: Op, *, empty: Any = None) -> Any:
    """One item for each list, from its present items alone, whatever the padding holds.

    Absent values are skipped, but the "last" record keeps its absent fields. For lists of lists the
    outer list is reduced: "last" gives the last inner list, and the others go position by position.

    Args:
        r: A Ragged. In a tree that holds some, each is reduced and the other fields stay.
        op: "sum", "mean", "max", "min" or "last".
        empty: The result for an empty list: a scalar or `{path: scalar}`. Such a list always sums
            to 0. Without `empty` the other operations raise; under tracing, where they cannot,
            floats give NaN and other dtypes need `empty`.

    Examples:
        >>> rewards = bt.pad([[1.0, 2.0], [], [4.0]])
        >>> bt.reduce(rewards, "sum"), bt.reduce(rewards, "last", empty=np.nan)
        (array([3., 0., 4.]), array([ 2., nan,  4.]))
    """
    require_choice("op", op, ("sum", "mean", "max", "min", "last"))
    tree = as_tree(r)
    if not any([kind.holds_lists for kind in flatten(tree).plan.kinds]):
        raise TypeError(
            f"reduce takes a Ragged, or a tree that holds one; got {in_words(r)}. Make one with "
            "bt.pad or bt.segment."
        )
    return _Reducer(op, Fill(empty, tree)).outside(tree, (), None)


class _Reducer:
    """One call of `reduce`.

    `present` says which items count. `wanted` says which results do, or is None for all of them:
    a list that is itself absent, or padding, may be empty without that being an error.
    """

    def __init__(self, op: str, empty: Fill) -> None:
        self.op = op
        self.empty = empty

    def outside(self, tree: Tree, path: Path, wanted: Array | None) -> Tree:
        def reduced(node: Any, path: Path) -> Tree:
            if isinstance(node, MaskedNode):
                values = self.outside(node.values, path, present_in(node, wanted, path))
                return rewrap(node, values, node.valid)
            if not isinstance(node, RaggedNode):
                raise unsupported(kind_of(node), "reduce", path)
            if max_len(node) == 0:  # Kernels refuse an empty axis.
                node = rewrap(node, resized_values(node, 1), node.lengths)
                present = backends.as_array(node.lengths)[..., None] > 0
            else:
                present = present_in(node, wanted, path)
            return self._inside(node.values, path, present, wanted, rank_of(node.lengths))

        return map_tree(tree, path, wrapper=reduced)

    def _inside(self, items: Tree, path: Path, present: Array, wanted: Array, axis: int) -> Tree:
        def wrapper(node: Any, path: Path) -> Tree:
            if isinstance(node, RaggedNode):
                return self._ragged(node, path, present, wanted, axis)
            if not isinstance(node, MaskedNode):
                raise unsupported(kind_of(node), "reduce", path)
            if self.op == "last" and node is not items:
                # The last record is one record, even if it lacks this field.
                return _last_whole(node, present, axis)
            return self._masked(node, path, present, wanted, axis)

        def leaf(x: Array, path: Path) -> Array:
            return self._leaf(x, path, present, wanted, axis)

        return map_tree(items, path, wrapper=wrapper, leaf=leaf)

    def _masked(self, node: Any, path: Path, present: Array, wanted: Array, axis: int) -> Tree:
        inner = present_in(node, present, path)
        if node.values is None:
            return rewrap(node, None, backends.of(inner).reduce("any", inner, axis))
        return self._inside(node.values, path, inner, wanted, axis)

    def _ragged(self, node: Any, path: Path, present: Array, wanted: Array, axis: int) -> Tree:
        if self.op != "sum":
            self._check_not_empty(node.lengths, path, present, wanted, axis)
        if self.op == "last":
            return _last_whole(node, present, axis)
        lengths = keep_present(node.lengths, present)
        longest = backends.of(lengths).reduce("max", lengths, axis)
        inner = present_in(node, present, path)
        reached = backends.of(inner).reduce("any", inner, axis)
        return rewrap(node, self._inside(node.values, path, inner, reached, axis), longest)

    def _check_not_empty(
        self, like: Any, path: Path, present: Array, wanted: Array, axis: int
    ) -> None:
        if self.empty.covers(path) or backends.is_traced(present) or backends.is_traced(like):
            return
        lacking = keep_present(~backends.host(present).any(axis), wanted)
        if lacking.any():
            at = np.argwhere(lacking)[0][:axis].tolist()
            row = f" in row {at[0] if len(at) == 1 else tuple(at)}" if at else ""
            raise ValueError(
                f"{show(path)} has an empty list (or only absent items){row}, which has no "
                f"{self.op}. Say what that should give with `empty=`."
            )

    def _leaf(self, leaf: Array, path: Path, present: Array, wanted: Array, axis: int) -> Array:
        backend, name = backends.of(leaf), backends.dtype_name(leaf)
        allowed = {"sum": "biufc", "mean": "biufc", "max": "biuf", "min": "biuf"}.get(self.op)
        if allowed and dtypes.kind(name) not in allowed:
            raise TypeError(
                f"{show(path)} has dtype {name}, which has no {self.op}. Leave it out with "
                "bt.drop, or pick the field to reduce."
            )
        if self.op == "sum":
            return _sum(leaf, name, present, axis)
        self._check_not_empty(leaf, path, present, wanted, axis)
        if self.op == "last":
            out = _last(leaf, present, axis)
        elif self.op == "mean":
            out = _mean(leaf, name, present, axis)
        else:
            out = _extreme(self.op, leaf, name, present, axis)
        out = backends.as_array(out)
        if self.empty.covers(path):
            filler = self.empty.value(path, out)
        elif backends.is_traced(present) or backend.is_traced(leaf):
            filler = _nan_for(out, path, self.op)
        else:
            filler = None
        return keep_present(out, backends.of(present).reduce("any", present, axis), filler)


def _nan_for(out: Array, path: Path, op: str) -> float:
    name = backends.dtype_name(out)
    if dtypes.kind(name) not in "fc":
        raise untraceable(
            f"Under tracing an empty list cannot raise, and {show(path)} has dtype {name}, which "
            f"has no NaN. Say what the {op} of one should be with `empty=`."
        )
    return float("nan")


def _wide(name: str) -> str:
    return dtypes.promote(name, "float32") or "float32"


def _sum(leaf: Array, name: str, present: Array, axis: int) -> Array:
    backend = backends.of(leaf)
    items = keep_present(leaf, present)
    if dtypes.kind(name) == "f":  # A half-precision sum would stall.
        return backend.astype(backend.reduce("sum", backend.astype(items, _wide(name)), axis), name)
    total = backend.reduce("sum", items, axis)
    return backend.astype(total, "uint64") if dtypes.kind(name) == "u" else total


def _mean(leaf: Array, name: str, present: Array, axis: int) -> Array:
    backend = backends.of(leaf)
    name = name if dtypes.kind(name) in "fc" else "float64"
    wide = _wide(name)
    total = backend.reduce("sum", backend.astype(keep_present(leaf, present), wide), axis)
    count = backend.reduce("sum", broadcastable(present, leaf), axis).clip(1)
    return backend.astype(total / backend.astype(count, wide), name)


def _extreme(op: str, leaf: Array, name: str, present: Array, axis: int) -> Array:
    backend = backends.of(leaf)
    if name in dtypes.TINY_FLOATS:  # Some have no infinity.
        wide = _extreme(op, backend.astype(leaf, "float32"), "float32", present, axis)
        return backend.astype(wide, name)
    low, high = (-float("inf"), float("inf")) if dtypes.kind(name) == "f" else dtypes.LIMITS[name]
    items = keep_present(leaf, present, low if op == "max" else high)
    working = backend.working_dtype(name)
    if working == name:
        return backend.reduce(op, items, axis)
    # Flipping the top bit keeps unsigned values in order, even those that wrapped.
    flipped = backend.reduce(op, backend.astype(items, working) ^ -(2**63), axis)
    return backend.astype(flipped ^ -(2**63), name)


def _last(leaf: Array, present: Array, axis: int) -> Array:
    flags = backends.of(present)
    steps = flags.arange(present.shape[axis], present)[(..., *[None] * (present.ndim - axis - 1))]
    last = flags.reduce("max", steps * present, axis)[(*[slice(None)] * axis, None)]
    return backends.of(leaf).take_along(leaf, broadcastable(last, leaf), axis).squeeze(axis)


def _last_whole(node: Tree, present: Array, axis: int) -> Tree:
    """The last row of a Ragged or Masked in each list; empty or absent where there is none."""
    has_items = backends.of(present).reduce("any", present, axis)
    return map_leaves(lambda leaf: keep_present(_last(leaf, present, axis), has_items), node)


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
            nulls = keep_present(_nulls(leaf) if place.marks is None else ~leaf, presence.of(i))
            while nulls.ndim > 1:
                nulls = backends.of(nulls).reduce("any", nulls, -1)
            found = found | backends.to_library_of(nulls, found)
    return found


def _nulls(leaf: Array) -> Array:
    if backends.dtype_name(leaf).startswith(("object", "String")):
        return np.vectorize(_is_null, otypes=[bool])(np.asarray(leaf, object))
    return leaf != leaf


def _is_null(item: Any) -> bool:
    return item is None or (isinstance(item, (float, np.generic)) and bool(item != item))
