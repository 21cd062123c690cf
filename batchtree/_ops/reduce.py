"""Reducing each list of a Ragged to one item, and each row to whether it is whole."""

from typing import Any, Literal

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, rank_of
from .._backends.dtypes import Array
from .._tree.engine import flatten, map_leaves
from .._tree.padding import (
    Fill,
    broadcastable,
    keep_present,
    leaf_for_markers,
    max_len,
    present_in,
    resized_values,
)
from .._tree.paths import places, show
from .._tree.protocol import (
    MaskedNode,
    Path,
    RaggedNode,
    Tree,
    WrapperNode,
    children_of,
    in_words,
    is_constant,
    is_leaf,
    map_children,
    rewrap,
)
from .._tree.shapes import length_of, require_choice
from .._tree.tracing import may_break_graph, untraceable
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
    if not any([isinstance(place.marks, RaggedNode) for place in places(tree)]):
        raise TypeError(
            f"reduce takes a Ragged, or a tree that holds one; got {in_words(r)}. Make one with "
            "bt.pad or bt.segment."
        )
    return _Reducer(op, Fill(empty, tree)).outside(tree, (), None)


class _Reducer:
    """One walk of `reduce`.

    `present` says which items count. `wanted` says which results do, or is None for all of them:
    a list that is itself absent, or padding, may be empty without that being an error.
    """

    def __init__(self, op: str, empty: Fill) -> None:
        self.op = op
        self.empty = empty

    def outside(self, tree: Tree, path: Path, wanted: Array | None) -> Tree:
        if is_constant(tree) or is_leaf(tree):
            return tree
        if isinstance(tree, MaskedNode):
            values = self.outside(tree.values, path, present_in(tree, wanted))
            return rewrap(tree, values, tree.valid)
        if not isinstance(tree, RaggedNode):
            return map_children(lambda key, x: self.outside(x, (*path, key), wanted), tree)
        if max_len(tree) == 0:  # Kernels refuse an empty axis.
            tree = rewrap(tree, resized_values(tree, 1), tree.lengths)
            present = backends.as_array(tree.lengths)[..., None] > 0
        else:
            present = present_in(tree, wanted)
        return self._inside(tree.values, path, present, wanted, rank_of(tree.lengths))

    def _inside(self, tree: Tree, path: Path, present: Array, wanted: Array, axis: int) -> Tree:
        if is_constant(tree):
            return tree
        if is_leaf(tree):
            return self._leaf(tree, path, present, wanted, axis)
        if isinstance(tree, MaskedNode):
            return self._masked(tree, path, present, wanted, axis)
        if isinstance(tree, RaggedNode):
            return self._ragged(tree, path, present, wanted, axis)

        def field(key: Any, child: Tree) -> Tree:
            if self.op == "last" and isinstance(child, MaskedNode):
                # The last record is one record, even if it lacks this field.
                return _last_whole(child, present, axis)
            return self._inside(child, (*path, key), present, wanted, axis)

        return map_children(field, tree)

    def _masked(self, node: Any, path: Path, present: Array, wanted: Array, axis: int) -> Tree:
        inner = present_in(node, present)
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
        inner = present_in(node, present)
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
    low, high = (-float("inf"), float("inf")) if dtypes.kind(name) == "f" else dtypes.LIMITS[name]
    neutral = low if op == "max" else high
    backend, items = backends.of(leaf), keep_present(leaf, present, neutral)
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
    rows = length_of(tree, flatten(tree))
    like = leaf_for_markers(tree)
    found = backends.of(like).full((rows,), False, like, "bool")
    for nulls in _nulls(tree, None):
        while nulls.ndim > 1:
            nulls = backends.of(nulls).reduce("any", nulls, -1)
        found = found | backends.to_library_of(nulls, found)
    return found


def _nulls(tree: Tree, present: Array | None) -> list[Array]:
    """For each leaf and Masked, where it is null."""
    if isinstance(tree, WrapperNode):
        own = [keep_present(~tree.valid, present)] if isinstance(tree, MaskedNode) else []
        return own + _nulls(tree.values, present_in(tree, present))
    if not is_leaf(tree):
        return [x for child in (children_of(tree) or {}).values() for x in _nulls(child, present)]
    if backends.dtype_name(tree).startswith(("object", "String")):
        return [
            keep_present(np.vectorize(_is_null, otypes=[bool])(np.asarray(tree, object)), present)
        ]
    return [keep_present(tree != tree, present)]


def _is_null(item: Any) -> bool:
    return item is None or (isinstance(item, (float, np.generic)) and bool(item != item))
