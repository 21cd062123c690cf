"""Trees with some rows replaced, and blank trees to fill."""

from typing import Any, Literal

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, rank_of, shape_of
from .._backends.dtypes import Array
from .._tree.casting import (
    NameOf,
    cast_like,
    exact_number,
    fit_number,
    in_one_dtype,
    in_one_library,
    is_python_number,
    is_weak,
    python_dtype,
)
from .._tree.engine import Flat, flatten, map_leaves, places_of, rebuild, shapes_of, traits_of
from .._tree.kinds import MASKED, Kind, MaskedNode, RaggedNode, max_len, resized_values, unsupported
from .._tree.padding import (
    broadcastable,
    broadcastable_to_each,
    keep_present,
    leaf_for_markers,
    present_in,
)
from .._tree.paths import all_paths, find, show, unknown_path
from .._tree.protocol import (
    Path,
    Tree,
    WrapperNode,
    children_of,
    is_leaf,
    kind_of,
    marker_of,
    rewrap,
)
from .._tree.shapes import as_int, require_choice, require_row_leaves
from .._tree.tracing import may_break_graph
from .._tree.walks import (
    ABSENT,
    Operands,
    RowsOrRecord,
    Zip,
    aligned,
    is_kind,
    lined_up,
    map_tree,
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
    require_row_leaves(flatten(tree), "set_rows")
    selection = Selection(flatten(tree), idx)
    if selection.repeats():
        raise ValueError(
            "`idx` picks a row more than once, so one of its values would be lost. Remove the "
            "repeats."
        )
    return _Writer(selection, missing).run([tree, as_tree(value)])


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
    flat = flatten(tree)
    require_row_leaves(flat, "clear")
    if idx is None:
        return map_leaves(lambda leaf: _blank(leaf, shape_of(leaf)), tree)
    return _cleared(flat, Selection(flat, idx))


def _cleared(flat: Flat, selection: Selection) -> Tree:
    leaves = flat.leaves if selection.rank else [backends.as_array(x) for x in flat.leaves]
    backend = traits_of(flat)[0]
    # NumPy writes rows faster than it chooses them, and torch the other way round.
    if selection.mask is None or backend is None or backend is backends.NUMPY:
        return rebuild(flat, [_put(x, _blank(x, ()), selection) for x in leaves], flat.length)
    models = {(x.dtype, x.device): x for x in leaves}
    blanks = {key: backend.full((), None, x) for key, x in models.items()}
    pairs = zip(broadcastable_to_each(selection.mask, leaves), leaves)
    cleared = [backend.where(mask, blanks[x.dtype, x.device], x) for mask, x in pairs]
    return rebuild(flat, cleared, flat.length, flat.traits)


def _put(old: Array, new: Array, selection: Selection) -> Array:
    """`old` with `new` in the rows picked."""
    if selection.traced_mask is not None:
        return backends.of(old).where(broadcastable(selection.traced_mask, old), new, old)
    return backends.of(old).put(old, selection.parts_for(old), new)


@keeps_type
def allocate(example: Any, size: int) -> Any:
    """`size` blank rows (see `clear`), each shaped like the record `example`.

    Examples:
        >>> bt.allocate({"obs": np.ones(4, np.float32), "done": True}, 100).obs.shape
        (100, 4)
    """
    size, example = as_int(size, "size", 0), as_tree(example)
    require_row_leaves(flatten(example), "allocate")

    def rows(leaf: Any) -> Array:
        if type(leaf).__name__ == "ShapeDtypeStruct":  # From jax.eval_shape.
            return backends.JAX.full((size, *leaf.shape), None, leaf)
        # A fixed-width string would be as narrow as the example's happens to be.
        like = None if isinstance(leaf, (str, bytes)) else leaf
        return _blank(like, (size, *shape_of(leaf)))

    return map_leaves(rows, example)


def _blank(like: Any, shape: tuple[int, ...]) -> Array:
    return backends.of(like).full(shape, None, backends.as_array(like))


def _name_side(i: int) -> str:
    return "`value`" if i else "the tree"


class _Writer(Zip):
    """Zips a tree and `value`. The context says which of the new values count, or is None."""

    def __init__(self, selection: Selection, missing: str) -> None:
        self.selection = selection
        self.missing = missing
        self.value = RowsOrRecord("`value`")

    def clear(self, tree: Tree) -> Tree:
        return _cleared(flatten(tree), self.selection)

    def names(self, context: Any) -> NameOf:
        return _name_side

    def container(self, containers: list[Tree]) -> Tree:
        return containers[0]

    def run(self, trees: list[Tree], path: Path = (), context: Array | None = None) -> Tree:
        old, new = trees
        if new is None and old is not None:
            holds_none = is_leaf(old) and backends.dtype_name(old) == "object"
            if holds_none or isinstance(old, MaskedNode):
                return self.clear(old)
        if new is ABSENT or (new is None and old is not None):
            return self._left_out(old, path, context)
        return super().run(trees, path, context)

    def columns(self, containers: list[Tree], path: Path) -> dict[Any, list[Tree]]:
        old = containers[0]
        olds, news = [children_of(container) or {} for container in containers]
        for key in news:
            if key not in olds:
                if find(old, key) is not None:
                    raise KeyError(
                        f"`value` has the key '{key}', but its keys are not paths. Nest it."
                    )
                known = [(*path, *other) for other in all_paths(old)]
                raise KeyError(f"{unknown_path((*path, key), known)} Add fields with bt.update.")
        return {key: [child, news.get(key, ABSENT)] for key, child in olds.items()}

    def wrappers(self, kind: Kind, trees: list[Tree], path: Path, context: Array | None) -> Tree:
        old, new = trees
        if isinstance(old, MaskedNode):
            return self._masked(old, new, path, context)
        require_same_structure(trees, path, _name_side)
        if not isinstance(old, RaggedNode):
            raise unsupported(kind, "set_rows", path)
        return self._ragged(old, new, path, context)

    def leaves(self, leaves: list[Any], path: Path, context: Array | None) -> Array:
        return self._leaf(leaves[0], leaves[1], path, context)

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
        values, valid, inner = new, True, True if present is None else present
        if isinstance(new, MaskedNode):
            values, valid, inner = new.values, new.valid, present_in(new, present)
        valid = backends.to_library_of(valid, old.valid)
        valid = self._leaf(old.valid, valid, path, present, is_marker=values is not new)
        if values is None:
            return rewrap(old, old.values, valid)
        if old.values is None:
            raise TypeError(
                f"{show(path)} is absent in every row of the tree, so it has no dtype or shape to "
                "write into. Build the tree with a spec, or join it with bt.cat."
            )
        inner = backends.to_library_of(inner, valid)
        return rewrap(old, self.run([old.values, values], path, inner), valid)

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
        marker = self._leaf(old.lengths, lengths, path, None, is_marker=True)
        if max_len(new) == 0:
            return rewrap(old, self.clear(old.values), marker)
        new = rewrap(new, resized_values(new, width), lengths)
        return rewrap(old, self.run([old.values, new.values], path, present_in(new)), marker)

    def _leaf(
        self, old: Any, new: Any, path: Path, present: Array | None, *, is_marker: bool = False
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
        return _put(old, cast_like(new, old, path), self.selection)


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
    sides = [_number_as_record(a, b), _number_as_record(b, a)]
    flat, (left, right) = lined_up(sides, _Sides())
    require_row_leaves(flat, "where")
    return rebuild(flat, _chosen(backends.as_array(condition), left, right))


def _number_as_record(number: Tree, other: Tree, path: Path = ()) -> Tree:
    """A number as a record of the structure of `other`. A tree stays as it is."""
    if not is_leaf(number) or rank_of(number) > 0:
        return number

    def for_leaf(leaf: Any, path: Path) -> Any:
        # A NumPy scalar is a number, and goes with any library.
        is_foreign = isinstance(number, np.number) and backends.of(leaf) is not backends.NUMPY
        return number.item() if is_foreign else number

    def for_wrapper(node: WrapperNode, path: Path) -> Tree:
        if kind_of(node).holds_lists:
            raise TypeError(
                f"{show(path)} is a {kind_of(node).name}, so a number cannot stand for its rows. "
                "Empty them with bt.clear(tree, condition), or pass a record."
            )
        return _number_as_record(number, node.values, path)

    return map_tree(other, path, wrapper=for_wrapper, leaf=for_leaf)


def _name_choice(i: int) -> str:
    return "`b`" if i else "`a`"


class _Sides(Zip):
    """Lines up the two sides of `where`."""

    def names(self, context: None) -> NameOf:
        return _name_choice

    def wrappers(self, kind: Kind, trees: list[Tree], path: Path, context: None) -> Tree:
        nodes = aligned(kind, trees, path, _name_choice)
        markers = [marker_of(node) for node in nodes]
        if kind is MASKED:  # A plain side may be a record, so one flag stands for any rows.
            markers = [m if is_kind(x, kind) else x is not None for m, x in zip(markers, trees)]
        return rewrap(nodes[0], self.run([node.values for node in nodes], path), Operands(markers))


def _chosen(condition: Array, left: Flat, right: Flat) -> list[Array]:
    """The leaves of `where`. No side may be rows in one field and a record in another."""
    rows, pairs = shape_of(condition), []
    roles = [RowsOrRecord(_name_choice(i)) for i in range(2)]
    are_alike = shapes_of(left) == shapes_of(right)
    is_known = not backends.is_compiling() and traits_of(left)[0] is not None
    have_one_type = is_known and traits_of(left) == traits_of(right)
    for a, b, *shapes, place in zip(
        left.leaves, right.leaves, shapes_of(left), shapes_of(right), places_of(left)
    ):
        path = place.path
        full, other = shapes if len(shapes[0]) >= len(shapes[1]) else shapes[::-1]
        if place.marks is MASKED and len(full) == 0:
            like = backends.as_array(a if backends.is_array(a) else b)
            flags = backends.of(like).broadcast_to(backends.to_library_of(a, like), rows)
            pairs.append((flags, backends.to_library_of(b, like)))
            continue
        if full[: len(rows)] != rows or other not in (full, full[len(rows) :], ()):
            raise ValueError(
                f"{show(path)} has shape {shapes[0]} in `a` and {shapes[1]} in `b`, for a "
                f"condition of shape {rows}. Give one side the condition's rows, and the other "
                "the same shape or that of one row."
            )
        for role, shape in () if are_alike else zip(roles, shapes):
            if len(shape) > 0:
                role.note(shape == full, path)
        if not have_one_type:
            sides = [_in_dtype_of(a, b, path), _in_dtype_of(b, a, path)]
            a, b = in_one_dtype(in_one_library(sides, path, _name_choice), path, _name_choice)
        pairs.append((a, b))
    masks = broadcastable_to_each(condition, [a if a.ndim >= b.ndim else b for a, b in pairs])
    return [backends.of(a).where(mask, a, b) for mask, (a, b) in zip(masks, pairs)]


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
