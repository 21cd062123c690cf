"""Reading rows, choosing between rows, and finding the incomplete ones."""

from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Array, Shape, dtypes, rank_of, shape_of
from .._core.casting import (
    fit_number,
    in_one_dtype,
    in_one_library,
    is_weak,
    python_dtype,
)
from .._core.coerce import as_tree
from .._core.indexing import select_rows
from .._core.padding import align_wrappers
from .._core.pairing import (
    RowsOrRecord,
    all_masked,
    model_container,
    paired_children,
    require_one_sort,
)
from .._core.presence import home_leaf, keep_present, present_in, spread_over
from .._tree.engine import flatten
from .._tree.paths import show
from .._tree.protocol import (
    MaskedNode,
    Path,
    RaggedNode,
    Tree,
    WrapperNode,
    children_of,
    is_constant,
    is_leaf,
    marker_of,
    rewrap,
    with_children,
)
from .._tree.shapes import length_of
from .signatures import keeps_type


@keeps_type
def index(tree: Any, idx: Any) -> Any:
    """The rows at `idx`, as NumPy would pick them from every leaf. The same as `tree[idx]`.

    An int or a slice gives views, and an array gives copies. Concrete indices are checked on every
    back end. Traced ones cannot be: torch raises when it runs, and JAX clamps.

    Args:
        tree: The tree.
        idx: An int, a slice, an integer array of any rank, a boolean mask, None, or a tuple of
            those, from any library. The leaves must agree on every axis that it indexes.

    Examples:
        >>> bt.index({"x": [10, 11, 12]}, [2, 0]).x
        array([12, 10])
    """
    return select_rows(as_tree(tree), idx)


def where(condition: Any, a: Any, b: Any) -> Any:
    """The rows of `a` where `condition` is true, and those of `b` elsewhere.

    Args:
        condition: Booleans over the leading axes.
        a: A tree with rows, or one record or number to use for every row.
        b: Likewise. At least one of the two has rows.

    Examples:
        >>> state, fresh = bt.Batch(t=[5, 6, 7]), bt.record(t=0)
        >>> bt.where(np.array([False, True, False]), fresh, state).t
        array([5, 0, 7])
    """
    a, b = as_tree(a), as_tree(b)
    if not backends.is_array(condition):
        condition = backends.beside(condition, home_leaf((a, b)))
    name = backends.dtype_name(condition)
    if name != "bool":
        raise TypeError(f"`condition` must hold booleans, got dtype {name}. Compare it: `x != 0`.")
    a, b = _spread_number(a, b), _spread_number(b, a)
    return _Choice(backends.as_array(condition)).run([a, b], ())


def _spread_number(tree: Tree, other: Tree, path: Path = ()) -> Tree:
    """A number as a record of the structure of `other`. A tree stays as it is."""
    if not is_leaf(tree) or rank_of(tree) > 0:
        return tree
    if is_leaf(other):  # A NumPy scalar is a number, and goes with any library.
        is_foreign = isinstance(tree, np.number) and backends.of(other) is not backends.NUMPY
        return tree.item() if is_foreign else tree
    if isinstance(other, RaggedNode):
        raise TypeError(
            f"{show(path)} is a Ragged, so a number cannot stand for its rows. Empty them with "
            "bt.clear(tree, condition), or pass a record."
        )
    if isinstance(other, MaskedNode):
        return _spread_number(tree, other.values, path)
    if is_constant(other):
        return other
    children = children_of(other) or {}
    spread = {key: _spread_number(tree, x, (*path, key)) for key, x in children.items()}
    return with_children(other, spread)


def _name_choice(i: int) -> str:
    return "`b`" if i else "`a`"


class _Choice:
    """One walk of `where`. It remembers which side is a record, so that a mix is caught."""

    def __init__(self, condition: Array) -> None:
        self.condition = condition
        self.sides = [RowsOrRecord(_name_choice(i)) for i in range(2)]

    def run(self, sides: list[Tree], path: Path) -> Tree:
        if any([isinstance(side, MaskedNode) for side in sides]):
            return self._masked(sides, path)
        require_one_sort(sides, path, _name_choice)
        if isinstance(sides[0], RaggedNode):
            return self._wrappers(align_wrappers(sides, path), path)
        if is_constant(sides[0]):
            return sides[0]
        if is_leaf(sides[0]):
            return self._leaves(sides, path)
        children = paired_children(sides, path, _name_choice)
        chosen = {key: self.run(column, (*path, key)) for key, column in children.items()}
        return with_children(model_container(sides), chosen)

    def _masked(self, sides: list[Tree], path: Path) -> Tree:
        nodes = all_masked(sides, path)
        # A plain side may be a record, so its validity is one value for any number of rows.
        markers = [
            node.valid if isinstance(side, MaskedNode) else side is not None
            for side, node in zip(sides, nodes)
        ]
        if all([rank_of(marker) == 0 for marker in markers]):
            like = backends.as_array(nodes[0].valid)
            markers = [backends.beside(marker, like) for marker in markers]
            valid = backends.of(like).where(backends.beside(self.condition, like), *markers)
        else:
            valid = self._leaves(markers, path)
        return rewrap(nodes[0], self.run([node.values for node in nodes], path), valid)

    def _wrappers(self, nodes: list[WrapperNode], path: Path) -> Tree:
        marker = self._leaves([marker_of(node) for node in nodes], path)
        return rewrap(nodes[0], self.run([node.values for node in nodes], path), marker)

    def _leaves(self, sides: list[Any], path: Path) -> Array:
        self._check_shapes([shape_of(side) for side in sides], path)
        sides = [_in_dtype_of(sides[0], sides[1], path), _in_dtype_of(sides[1], sides[0], path)]
        a, b = in_one_dtype(in_one_library(sides, path, _name_choice), path, _name_choice)
        mask = spread_over(self.condition, a if a.ndim >= b.ndim else b)
        return backends.of(a).where(mask, a, b)

    def _check_shapes(self, shapes: list[Shape], path: Path) -> None:
        rows = shape_of(self.condition)
        full = shapes[0] if len(shapes[0]) >= len(shapes[1]) else shapes[1]
        fits = [shape in (full, full[len(rows) :], ()) for shape in shapes]
        if full[: len(rows)] != rows or not all(fits):
            raise ValueError(
                f"{show(path)} has shape {shapes[0]} in `a` and {shapes[1]} in `b`, for a "
                f"condition of shape {rows}. Give one side the condition's rows, and the other "
                "the same shape or that of one row."
            )
        for side, shape in zip(self.sides, shapes):
            if len(shape) > 0:
                side.note(shape == full, path)


def _in_dtype_of(value: Any, other: Any, path: Path) -> Any:
    """A Python number in the dtype of the array `other`, unless it is of a higher kind."""
    if not (is_weak(value) and backends.is_array(other)):
        return value
    name = backends.dtype_name(other)
    if backends.is_array(value):
        is_float = dtypes.kind(name) == "f" and dtypes.kind(backends.dtype_name(value)) in "if"
        return (
            value.astype(other.dtype)
            if is_float and backends.of(other) is backends.of(value)
            else value
        )
    own = dtypes.kind(python_dtype(value))
    holds = {"b": "biufc", "i": "iufc", "f": "fc", "c": "c"}[own]
    if dtypes.kind(name) not in holds and not (name == "bool" and own == "i" and value in (0, 1)):
        return value
    return backends.of(other).full((), fit_number(value, name, path, "The number"), other)


def isnull(tree: Any) -> Any:
    """One bool for each row: whether it holds a NaN, NaT, None or absent value anywhere.

    Padding does not count.

    Examples:
        >>> bt.isnull(bt.Batch(x=[1.0, np.nan, 3.0], name=["a", "b", None]))
        array([False,  True,  True])
    """
    tree = as_tree(tree)
    rows = length_of(tree, flatten(tree))
    like = home_leaf(tree)
    found = backends.of(like).full((rows,), False, like, "bool")
    for nulls in _nulls(tree, None):
        while nulls.ndim > 1:
            nulls = backends.of(nulls).reduce("any", nulls, -1)
        found = found | backends.beside(nulls, found)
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
