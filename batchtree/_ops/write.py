"""Trees with some rows replaced, and blank trees to fill."""

from typing import Any, Literal

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .._tree.casting import (
    cast_like,
    exact_number,
    fit_number,
    in_one_dtype,
    in_one_library,
    is_python_number,
    is_weak,
    python_dtype,
)
from .._tree.engine import flatten, map_leaves
from .._tree.padding import (
    align_wrappers,
    broadcastable,
    keep_present,
    leaf_for_markers,
    max_len,
    present_in,
    resized_values,
)
from .._tree.paths import all_paths, find, show, unknown_path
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
from .._tree.shapes import as_int, require_choice
from .._tree.tracing import may_break_graph
from .._tree.walks import (
    RowsOrRecord,
    all_masked,
    model_container,
    paired_children,
    require_same_structure,
)
from .coerce import as_tree, keeps_type
from .index import Selection, traced_mask_error


@keeps_type
@may_break_graph
def set_rows(
    tree: Any, idx: Any, value: Any, *, missing: Literal["raise", "keep", "fill"] = "raise"
) -> Any:
    """A new tree with `value` in the rows at `idx`. Each field written is copied whole.

    Args:
        tree: The tree.
        idx: As for `index`, but no row may be picked twice.
        value: As many rows as `idx` picks, or one record for all of them. Its values must fit the
            fields' dtypes, and its lists the fields' widths. None empties a Masked row.
        missing: What to do with fields that `value` leaves out: raise, keep what they hold, or
            fill the rows with zeros.

    Examples:
        >>> b = bt.Batch(x=[1, 2, 3], y=[4, 5, 6])
        >>> bt.to_dict(bt.set_rows(b, [0, 2], {"x": [7, 8]}, missing="keep"))
        {'x': array([7, 2, 8]), 'y': array([4, 5, 6])}
    """
    require_choice("missing", missing, ("raise", "keep", "fill"))
    tree = as_tree(tree)
    selection = Selection(tree, flatten(tree), idx)
    if selection.repeats():
        raise ValueError(
            "`idx` picks a row more than once, so one of its values would be lost. Remove the "
            "repeats."
        )
    return _Writer(selection, missing).run(tree, as_tree(value), (), None)


@keeps_type
def clear(tree: Any, idx: Any = None) -> Any:
    """A new tree whose rows at `idx` (by default, all) are blank.

    Blank is zero, None for objects, an empty list for a Ragged, and absent for a Masked. A boolean
    mask works under tracing too.

    Examples:
        >>> bt.to_list(bt.clear(bt.Batch(x=[1, 2], tokens=bt.pad([[3], [4]])), 0))
        [{'tokens': [], 'x': 0}, {'tokens': [4], 'x': 2}]
    """
    tree = as_tree(tree)
    if idx is None:
        return map_leaves(lambda leaf: _blank(leaf, shape_of(leaf)), tree)
    return _Writer(Selection(tree, flatten(tree), idx), "fill").clear(tree)


@keeps_type
def allocate(example: Any, size: int) -> Any:
    """`size` blank rows (see `clear`), each shaped like the record `example`.

    Examples:
        >>> bt.allocate({"obs": np.ones(4, np.float32), "done": True}, 100).obs.shape
        (100, 4)
    """
    size = as_int(size, "size", 0)

    def rows(leaf: Any) -> Array:
        if type(leaf).__name__ == "ShapeDtypeStruct":  # From jax.eval_shape.
            return backends.JAX.full((size, *leaf.shape), None, leaf)
        # A fixed-width string would be as narrow as the example's happens to be.
        like = None if isinstance(leaf, (str, bytes)) else leaf
        return _blank(like, (size, *shape_of(leaf)))

    return map_leaves(rows, as_tree(example))


def _blank(like: Any, shape: tuple[int, ...]) -> Array:
    return backends.of(like).full(shape, None, backends.as_array(like))


def _name_side(i: int) -> str:
    return "`value`" if i else "the tree"


class _Writer:
    """One walk of `set_rows`. `present` says which of the new values count, or is None."""

    def __init__(self, selection: Selection, missing: str) -> None:
        self.selection = selection
        self.missing = missing
        self.value = RowsOrRecord("`value`")

    def clear(self, tree: Tree) -> Tree:
        return map_leaves(lambda leaf: self._put(leaf, _blank(leaf, ())), tree)

    def run(self, old: Tree, new: Tree, path: Path, present: Array | None) -> Tree:
        if isinstance(old, MaskedNode):
            return self._masked(old, new, path, present)
        if new is None and is_leaf(old) and backends.dtype_name(old) == "object":
            return self.clear(old)
        if new is None and old is not None:
            return self._left_out(old, path, present)
        require_same_structure([old, new], path, _name_side)
        if isinstance(old, RaggedNode):
            return self._ragged(old, new, path, present)
        if is_constant(old):
            return old
        if is_leaf(old):
            return self._leaf(old, new, path, present)
        olds, news = children_of(old) or {}, children_of(new) or {}
        for key in news:
            if key not in olds:
                if find(old, key) is not None:
                    raise KeyError(
                        f"`value` has the key '{key}', but its keys are not paths. Nest it."
                    )
                known = [(*path, *other) for other in all_paths(old)]
                raise KeyError(f"{unknown_path((*path, key), known)} Add fields with bt.update.")
        children = {
            key: self.run(child, news[key], (*path, key), present)
            if key in news
            else self._left_out(child, (*path, key), present)
            for key, child in olds.items()
        }
        return with_children(old, children)

    def _left_out(self, old: Tree, path: Path, present: Array | None) -> Tree:
        if not flatten(old).leaves:
            return old
        if self.missing == "fill":
            return self.clear(old)
        if self.missing == "raise":
            raise ValueError(
                f'{show(path)} is in the tree but not in `value`. Add it, or pass missing="keep" '
                'or "fill".'
            )
        if present is not None:
            raise ValueError(
                f"{show(path)} cannot be kept while the Ragged or Masked around it is replaced. "
                'Add it to `value`, or pass missing="fill".'
            )
        return old

    def _masked(self, old: MaskedNode, new: Tree, path: Path, present: Array | None) -> Tree:
        if new is None:
            return self.clear(old)
        values, valid, inner = new, True, True if present is None else present
        if isinstance(new, MaskedNode):
            values, valid, inner = new.values, new.valid, present_in(new, present)
        valid = self._leaf(
            old.valid, backends.to_library_of(valid, old.valid), path, present, values is not new
        )
        if values is None:
            return rewrap(old, old.values, valid)
        if old.values is None:
            raise TypeError(
                f"{show(path)} is absent in every row of the tree, so it has no dtype or shape to "
                "write into. Build the tree with a spec, or join it with bt.cat."
            )
        return rewrap(
            old, self.run(old.values, values, path, backends.to_library_of(inner, valid)), valid
        )

    def _ragged(self, old: RaggedNode, new: RaggedNode, path: Path, present: Array | None) -> Tree:
        width = max_len(old)
        lengths = keep_present(backends.to_library_of(new.lengths, old.lengths), present)
        if max_len(new) > width:
            traced = backends.is_traced(lengths)
            longest = max_len(new) if traced else int(backends.host(lengths).max(initial=0))
            if longest > width:
                raise ValueError(
                    f"{show(path)} has room for {width} items, but `value` has "
                    f"{'room for' if traced else 'a list of'} {longest}. Widen the tree, or cut "
                    "the value, with bt.repad."
                )
        marker = self._leaf(old.lengths, lengths, path, None, True)
        if max_len(new) == 0:
            return rewrap(old, self.clear(old.values), marker)
        new = rewrap(new, resized_values(new, width), lengths)
        return rewrap(old, self.run(old.values, new.values, path, present_in(new)), marker)

    def _leaf(
        self, old: Any, new: Any, path: Path, present: Array | None, is_marker: bool = False
    ) -> Array:
        old = backends.as_array(old)
        item = shape_of(old)[self.selection.rank :]
        picked = (*self.selection.shape(old), *item)
        if shape_of(new) not in (picked, item, ()):
            if self.selection.traced_mask is not None:
                raise traced_mask_error()
            raise ValueError(
                f"{show(path)} has shape {shape_of(new)} in `value`, but the rows picked have "
                f"shape {picked}. Pass that shape, or one row of shape {item}."
            )
        if picked != item and (rank_of(new) > 0 or is_marker):
            self.value.note(shape_of(new) == picked, path)
        name = backends.dtype_name(old)
        if isinstance(new, (np.number, np.bool_)) and backends.of(old) is not backends.NUMPY:
            new = new.item()  # A number goes with any library.
        if is_python_number(new) and dtypes.is_number(name):
            new = backends.of(old).full((), exact_number(new, name, path), old)
        new = in_one_library([old, new], path, _name_side)[1]
        if present is not None and rank_of(new) >= present.ndim:
            new = keep_present(new, present)  # Padding need not fit the dtype.
        return self._put(old, cast_like(new, old, path))

    def _put(self, old: Any, new: Array) -> Array:
        old = backends.as_array(old)
        backend = backends.of(old)
        mask = self.selection.traced_mask
        if mask is not None:
            return backend.where(broadcastable(mask, old), new, old)
        return backend.put(old, self.selection.parts_for(old), new)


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
        condition = backends.to_library_of(condition, leaf_for_markers((a, b)))
    name = backends.dtype_name(condition)
    if name != "bool":
        raise TypeError(f"`condition` must hold booleans, got dtype {name}. Compare it: `x != 0`.")
    a, b = _number_as_record(a, b), _number_as_record(b, a)
    return _Choice(backends.as_array(condition)).run([a, b], ())


def _number_as_record(tree: Tree, other: Tree, path: Path = ()) -> Tree:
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
        return _number_as_record(tree, other.values, path)
    if is_constant(other):
        return other
    children = children_of(other) or {}
    spread = {key: _number_as_record(tree, x, (*path, key)) for key, x in children.items()}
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
        require_same_structure(sides, path, _name_choice)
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
            markers = [backends.to_library_of(marker, like) for marker in markers]
            valid = backends.of(like).where(backends.to_library_of(self.condition, like), *markers)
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
        mask = broadcastable(self.condition, a if a.ndim >= b.ndim else b)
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
