"""`collate` and `collate_columns`, with the structure read from the values or fixed by a spec."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack, cast, overload

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, shape_of
from .._backends.dtypes import Array
from .._nodes.base import Container
from .._nodes.batch import Batch
from .._nodes.wrappers import Packed, Ragged
from .._ops.coerce import are_plain_arrays, as_inputs, as_tree, is_list, plain_key, too_deep
from .._ops.convert import tree_to_jax, tree_to_torch
from .._ops.foreign import (
    fields_of,
    has_keys,
    read_by_keys,
    refuse_table,
    require_plain_array,
    to_array,
)
from .._ops.index import select_rows
from .._ops.join import join, quick_cat
from .._ops.repad import to_packed
from .._tree.casting import as_objects, cast_exactly, same_values
from .._tree.engine import flatten, map_leaves
from .._tree.kinds import MaskedNode
from .._tree.packed import padded_inside
from .._tree.paths import PathLike, show
from .._tree.protocol import (
    MAX_DEPTH,
    Path,
    StaticNode,
    Tree,
    WrapperNode,
    in_words,
    is_instance,
    is_leaf,
    make_batch,
    make_tuple,
    marker_of,
    with_children,
)
from .._tree.shapes import row_count
from .._tree.slots import Slots, Unpadded, place_leaves
from .._tree.walks import model_container, require_same_structure
from .axes import axis_order, holds_arrays, ragged_axes
from .columns import (
    MANY_ITEMS,
    NONE,
    Column,
    form_of,
    has_rows,
    opaque_fix,
    unpadded_leaves,
    unwrap_row,
)
from .hints import FIRST_AXIS, NO_HINTS, Axes, Hints, RaggedPaths, as_hints
from .spec import (
    ArraySpec,
    AxisSpec,
    ConstantSpec,
    FieldsSpec,
    ListSpec,
    OptionalSpec,
    Spec,
    as_spec,
    container_for,
    outline,
    spec_dtype,
    spec_of,
)


class _Options(TypedDict, total=False):
    ragged: RaggedPaths
    optional: Iterable[PathLike]
    opaque: Iterable[PathLike]


# fmt: off
@overload
def collate(
    records: Iterable[Mapping[str, Any] | Batch], spec: Any = None, *,
    packed: bool = False, **options: Unpack[_Options],
) -> Batch: ...
@overload
def collate(
    records: Iterable[list[Any]], spec: Any = None, *,
    packed: Literal[False] = False, **options: Unpack[_Options],
) -> Ragged: ...
@overload
def collate(
    records: Iterable[list[Any]], spec: Any = None, *,
    packed: Literal[True], **options: Unpack[_Options],
) -> Packed: ...
@overload
def collate(
    records: Iterable[Any], spec: Any = None, *, packed: bool = False, **options: Unpack[_Options]
) -> Any: ...
# fmt: on
def collate(
    records: Iterable[Any],
    spec: Any = None,
    *,
    ragged: RaggedPaths = (),
    optional: Iterable[PathLike] = (),
    opaque: Iterable[PathLike] = (),
    packed: bool = False,
) -> Any:
    """Plain records, with lists and gaps at any depth, as padded arrays. `to_list` undoes it.

    A Python list always becomes a Ragged, even if all rows have one length. A key that is absent
    or None in some rows becomes a Masked. Tuples are structure. Mappings, dataclasses and Batch
    rows all count as records. It serves as a `DataLoader`'s `collate_fn`.

    Args:
        records: The rows, from any iterable.
        spec: From `spec_of`. The result then has the same structure and dtypes every time, even
            if all lists are empty, and a row that breaks the spec raises.
        ragged: Paths of arrays whose first axis varies, or `{path: axes}` for any axes. Those
            become list axes, the first one named outermost, and the other axes follow. Other
            arrays must agree in shape.
        optional: Paths to make Masked even if every row, or no row, has them.
        opaque: Paths whose values are kept as they are, in an array of objects.
        packed: Make each list a Packed, with no padding on the way. The result equals
            `to_packed` of the padded one.

    Examples:
        >>> clips = bt.collate([
        ...     {"id": 1, "boxes": [{"score": 0.9, "label": "cat"}, {"score": 0.4}]},
        ...     {"id": 2, "boxes": []},
        ... ])
        >>> clips.boxes.lengths, clips.boxes.values.score.shape
        (array([2, 0]), (2, 2))
        >>> bt.to_list(clips["boxes.label"])
        [['cat', None], []]
        >>> bt.collate([[1, 2, 3], [4]], packed=True).offsets
        array([0, 3, 4])
    """
    if isinstance(records, Mapping):
        raise TypeError(
            f"collate takes a list or other iterable, got {in_words(records)}. Call it as "
            "collate([first, second]), or use bt.collate_columns for a list under each key."
        )
    rows = list(records) if isinstance(records, Container) else as_inputs(records, "collate")
    hints = as_hints(ragged=ragged, optional=optional, opaque=opaque)
    column = Column(rows, Slots(len(rows), packs=packed), (), 0)
    if spec is not None:
        return _conformed(column, spec, hints)
    return place_leaves(infer(column, hints), _padding_fix) if rows else make_batch({})


def collate_columns(
    mapping: Any,
    spec: Any = None,
    *,
    ragged: RaggedPaths = (),
    optional: Iterable[PathLike] = (),
    opaque: Iterable[PathLike] = (),
    packed: bool = False,
) -> Batch:
    """`collate` for a mapping with a list of rows under each key, as a tokenizer gives.

    A column may also be a tuple, an array, a tree with rows, or a further mapping of columns. The
    other arguments are those of `collate`.

    Raises:
        ValueError: If two columns differ in length.

    Examples:
        >>> b = bt.collate_columns({"input_ids": [[5, 6, 7], [8]], "label": [1, None]})
        >>> b.input_ids.lengths, b.label.valid
        (array([3, 1]), array([ True, False]))
    """
    hints = as_hints(ragged=ragged, optional=optional, opaque=opaque)
    refuse_table(mapping, "collate_columns")
    fields = fields_of(mapping)
    if fields is None and not has_keys(mapping):
        raise TypeError(
            f"collate_columns takes a mapping with a list under each key, got {in_words(mapping)}. "
            "For a list of records, use bt.collate."
        )
    sizes: list[tuple[Path, int]] = []
    columns = _as_columns(mapping, read_by_keys(mapping) if fields is None else fields, (), sizes)
    first, count = sizes[0] if sizes else ((), 0)
    for path, size in sizes:
        if size != count:
            raise ValueError(
                f"Columns differ in length: {show(first)} has {count} rows but {show(path)} has "
                f"{size}. Give every column the same rows."
            )
    root = Column([{}] * count, Slots(count, packs=packed), (), 0)
    if spec is not None:
        return cast(Batch, _conformed(root.replaced(_rows_in(columns, count)), spec, hints))
    return cast(Batch, place_leaves(_inferred_columns(columns, root, hints), _padding_fix))


class _Columns(dict[str, Any]):
    """A sequence for each key, or further columns, and the record that they were given in."""

    record: Any

    def joined(self, fields: dict[str, Any]) -> Any:
        """`fields`, in the class of a registered record and with its static fields."""
        if not is_instance(self.record):
            return fields
        return with_children(self.record, {**(fields_of(self.record) or {}), **fields})


def _as_columns(
    record: Any, fields: Mapping[Any, Any], path: Path, sizes: list[tuple[Path, int]]
) -> _Columns:
    """The path and length of each sequence are added to `sizes`."""
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    columns = _Columns()
    columns.record = record
    for key, column in fields.items():
        if isinstance(column, StaticNode) and is_instance(record):
            continue
        at = (*path, plain_key(key, path))
        inner = None if isinstance(column, Container) else fields_of(column, at)
        if inner is None:
            column = _as_column(column, at)
            sizes.append((at, len(column)))
        columns[str(at[-1])] = column if inner is None else _as_columns(column, inner, at, sizes)
    return columns


def _as_column(column: Any, path: Path) -> Any:
    if not isinstance(column, Container) and hasattr(type(column), "__array__"):
        if backends.is_array(column):
            require_plain_array(column, path)
        else:
            column = to_array(column, path)
    if not (is_list(column) or has_rows(column) or isinstance(column, (tuple, Container))):
        raise TypeError(
            f"The column {show(path)} is {in_words(column)}, but must be a list with a value for "
            "each row. Repeat a value that the rows share, or pass one record as bt.collate([x])."
        )
    return column


def _rows_in(given: Any, count: int) -> list[Any]:
    if type(given) is not _Columns:
        return list(given)
    rows = zip(*[_rows_in(column, count) for column in given.values()]) if given else [()] * count
    return [given.joined(dict(zip(given, row))) for row in rows]


def _inferred_columns(given: Any, at: Column, hints: Hints) -> Tree:
    """`infer` for a column, or a dict of them. `at` has its place, and a stand-in for each row."""
    if type(given) is _Columns and not (hints.is_opaque or hints.is_ragged):
        if hints.is_optional:
            return at.masked(lambda inner: _inferred_columns(given, inner, hints.past_optional()))
        below, absent = hints.by_key(given, at.path, may_add=True), [None] * len(at.values)
        fields = {
            key: _inferred_columns(
                given.get(key, absent), at.child(key, at.values), below.get(key, NO_HINTS)
            )
            for key in sorted({*given, *map(str, below)})
        }
        return given.joined(fields) if is_instance(given.record) else make_batch(fields)
    if isinstance(given, WrapperNode) and not any(hints):
        return unpadded_leaves(given, at.slots, at.path)
    if not (at.values or hints.opaque) and (has_rows(given) or isinstance(given, Container)):
        return conform(at, spec_of(given), hints)  # No row is there to show the type.
    return infer(at.replaced(_rows_in(given, len(at.values))), hints)


def _conformed(column: Column, spec: Any, hints: Hints) -> Tree:
    return place_leaves(conform(column, as_spec(spec), hints), lambda _: f"{_LESS_PADDING}.")


_LESS_PADDING = "Truncate the longest lists, or collate rows of similar length together"


def _padding_fix(path: Path) -> str:
    return f"{_LESS_PADDING}, or {opaque_fix(path)}."


_PLAIN_LEAVES = {bool, int, float, str, np.ndarray}


def infer(column: Column, hints: Hints) -> Tree:
    """The column as a tree of `Unpadded` leaves."""
    if column.types <= _PLAIN_LEAVES and column.values and not any(hints):
        return _stacked(column)
    if any([issubclass(cls, StaticNode) for cls in column.types]):
        require_same_structure(column.values, column.path, column.slots.name_of)
        return column.values[0]
    if hints.is_opaque and not (hints.is_optional or _has_masked(column)):
        return Unpadded(column.objects(), column.slots)
    if column.has_wrappers():
        if len(column.types) == 1 and not hints.is_optional:
            return _stacked_wrappers(column)
        hints = hints.made_optional() if _has_masked(column) else hints
        column = column.replaced([unwrap_row(value) for value in column.values])
    if NONE in column.types or hints.is_optional:
        hints = hints.past_optional()
        is_known = bool(hints.optional) or hints.is_opaque
        return column.masked(lambda x: infer(x, hints) if x.values or is_known else None)
    if not column.values:
        if hints.optional:  # Only these paths make a field that no record has shown.
            return _records(column, NO_HINTS._replace(optional=hints.optional))
        return Unpadded(np.zeros(0), column.slots)
    if hints.axes != FIRST_AXIS and holds_arrays(column):
        return ragged_axes(column, hints.axes, Unpadded)
    form = _common_form(column)
    if hints.is_ragged and form in ("array", "record", "scalar"):
        return ragged_rows(column)
    if form == "list" or (form == "tuple" and hints.is_ragged):
        return _lists(column, hints)
    if form == "record":
        return _records(column, hints)
    if form == "tuple":
        return _tuples(column, hints)
    hints.by_key((), column.path, may_add=False)  # A path that goes on from here is unknown.
    return _stacked(column)


def _stacked_wrappers(column: Column) -> Tree:
    """Joining keeps what the rows know even where they hold nothing: dtypes and widths."""
    trees, packs = column.values, False
    if shape_of(marker_of(trees[0])):  # These get a second batch axis, which a Packed cannot.
        trees = [padded_inside(row, column.path) for row in trees]
    elif column.slots.packs and not any([shape_of(marker_of(row)) for row in trees]):
        trees, packs = [to_packed(select_rows(row, None)) for row in trees], True
    rows = join(
        trees, stacking=not packs, missing="mask", path=column.path, name_of=column.slots.name_of
    )
    return unpadded_leaves(rows, column.slots, column.path)


def _has_masked(column: Column) -> bool:
    return any([issubclass(cls, MaskedNode) for cls in column.types])


def _common_form(column: Column) -> str:
    if len(column.types) == 1:
        return form_of(column.values[0])
    examples = dict(zip(map(type, column.values), column.values))
    forms = {form_of(value) for value in examples.values()}
    if len(forms) == 1:
        return forms.pop()
    if forms == {"array", "scalar"}:
        return "array"
    # Beside a list, an array with rows is one too.
    each = ["list" if has_rows(value) else form_of(value) for value in column.values]
    each = ["scalar" if form == "array" else form for form in each]
    for i, form in enumerate(each):
        if form != each[0]:
            raise column.conflict(0, i)
    return each[0]


def _stacked(column: Column) -> Tree:
    if not (column.types <= _PLAIN_LEAVES or are_plain_arrays(column.values)):
        column = column.replaced([as_tree(value, column.path) for value in column.values])
    return Unpadded(column.stacked(), column.slots)


def _lists(column: Column, hints: Hints) -> Tree:
    if not column.types <= {list}:
        if all([has_rows(value) or len(value) == 0 for value in column.values]):
            # The arrays know their item shape and dtype.
            return ragged_rows(column)
        hints = hints.past_ragged() if hints.axes == FIRST_AXIS else hints
    lengths = column.lengths()

    def build(slots: Slots) -> Tree:
        count = int(lengths.sum())
        if count > MANY_ITEMS and hints.axes == FIRST_AXIS and not any(hints.past_ragged()):
            numbers = column.numbers(lengths, lambda x: x)
            if numbers is not None:
                return Unpadded(numbers, slots)
        items = column.items(slots, count)
        # A `ragged` path to lists of arrays is about those arrays.
        goes_on = hints.is_ragged and any([has_rows(x) or type(x) is list for x in items.values])
        goes_on = goes_on or hints.axes != FIRST_AXIS
        return infer(items, hints if goes_on else hints.past_ragged())

    return column.slots.lists(lengths, build)


def ragged_rows(column: Column, spec: ArraySpec | None = None) -> Tree:
    """Lists from values that have rows. `spec` is that of an item."""

    def finish(slots: Slots) -> Tree:
        if spec is None:
            return unpadded_leaves(rows, slots, column.path)
        return _fitted(rows, spec, slots, column.path)

    rows = quick_cat(column.values)
    if rows is not None:
        return column.slots.lists(column.lengths(), finish)
    trees = [as_tree(value, column.path) for value in column.values]
    counts = [row_count(flatten(tree)) for tree in trees]
    if None in counts:
        i = counts.index(None)
        raise ValueError(
            f"{show(column.path)} is ragged, but in {column.slots.name_of(i)} it is "
            f"{in_words(column.values[i])} with no rows of one length. Pass a list or an array."
        )
    if column.slots.packs:  # Raggeds would be widened to join.
        trees = [tree if is_leaf(tree) else to_packed(tree) for tree in trees]
    try:
        rows = join(
            trees, stacking=False, missing="mask", path=column.path, name_of=column.slots.name_of
        )
    except ValueError:
        if all(map(backends.is_array, trees)):
            shaped = [i for i, x in enumerate(trees) if x.shape != (0,)]
            column.replaced(trees).require_shapes(shaped, FIRST_AXIS)
        raise
    return column.slots.lists(np.array(counts, np.int64), finish)


def _records(column: Column, hints: Hints) -> Tree:
    columns = column.fields()
    below = hints.by_key(columns, column.path, may_add=True)
    absent = [None] * len(column.values)
    fields = {
        str(key): infer(column.child(key, columns.get(str(key), absent)), below.get(key, NO_HINTS))
        for key in sorted({*columns, *below})
    }
    return with_children(column.values[0] if len(column.types) == 1 else {}, fields)


def _tuples(column: Column, hints: Hints) -> Tree:
    values = column.values
    if len(set(map(len, values))) > 1 or len(column.types) > 1:
        for i, value in enumerate(values):
            if len(value) != len(values[0]):
                fix = "A tuple is structure: use a list for a sequence."
                raise ValueError(f"{column.conflict(0, i)} {fix}")
        require_same_structure(values, column.path, column.slots.name_of)
    cls = type(model_container(values)) if len(column.types) > 1 else type(values[0])
    below = hints.by_key(range(len(values[0])), column.path, may_add=False)
    items = [infer(column.child(i, x), below.get(i, NO_HINTS)) for i, x in enumerate(zip(*values))]
    return make_tuple(cls if hasattr(cls, "_fields") else tuple, items)


_FIX = "Correct the row, or the spec."


def conform(column: Column, spec: Spec, hints: Hints) -> Tree:
    """The column as a tree of `Unpadded` leaves, in the very structure of the spec."""
    if isinstance(spec, ArraySpec) and spec.is_open and column.values:
        return _inferred_in_library(column, spec, hints)
    if column.has_wrappers() and (not hints.is_opaque or _has_masked(column)):
        column = column.replaced([unwrap_row(value) for value in column.values])
    if isinstance(spec, OptionalSpec) or hints.is_optional:
        item = spec.item if isinstance(spec, OptionalSpec) else spec
        return column.masked(lambda present: conform(present, item, hints.past_optional()))
    if hints.is_opaque:
        if spec != ArraySpec((), "object") and not (isinstance(spec, ArraySpec) and spec.is_open):
            raise ValueError(
                f"{show(column.path)} is in `opaque`, but the spec has {_describe(spec)}. Take the "
                "spec from rows that were collated with the same `opaque`."
            )
        return Unpadded(column.objects(), column.slots)
    if isinstance(spec, ConstantSpec):
        value = spec.value
        fix = _FIX if value is not None else "Take the spec from rows that have a value there."
        _require(column, spec, lambda x: x is None or (type(x) is type(value) and x == value), fix)
        return value
    if NONE in column.types:
        _require(
            column, spec, lambda x: x is not None, "Give it a value, or list it in `optional`."
        )
    if spec._codec is not None:
        column = _encoded(column, spec._codec.encode)
    if hints.is_ragged and isinstance(spec, ArraySpec) and spec.shape:
        spec = _with_list_axes(spec, hints.axes, column.path)
    if isinstance(spec, (ListSpec, AxisSpec)):
        if hints.axes == FIRST_AXIS:
            return _conformed_lists(column, spec, hints.past_ragged())
        if holds_arrays(column):
            return _conformed_axes(column, spec, hints)
        item = spec.item.item if isinstance(spec.item, OptionalSpec) else spec.item
        goes_on = not isinstance(item, ArraySpec) or item.is_open
        return _conformed_lists(column, spec, hints if goes_on else hints.past_ragged())
    if isinstance(spec, FieldsSpec):
        return _conformed_fields(column, spec, hints)
    assert isinstance(spec, ArraySpec)
    return _conformed_arrays(column, spec)


def _inferred_in_library(column: Column, spec: ArraySpec, hints: Hints) -> Tree:
    """Items that the spec leaves open take only its library."""
    tree = infer(column, hints)
    return map_leaves(lambda leaf: Unpadded(_in_library(leaf.values, spec), leaf.slots), tree)


def _describe(spec: Spec | None) -> str:
    if spec is None:
        return "no such field"
    path, text = next(outline(spec))
    return "a record" if path else text


def _require(
    column: Column, spec: Spec | None, fits: Callable[[Any], bool], fix: str = _FIX
) -> None:
    for i, value in enumerate(column.values):
        if not fits(value):
            raise ValueError(
                f"{show(column.path)} is {'absent' if value is None else in_words(value)} in "
                f"{column.slots.name_of(i)}, but the spec has {_describe(spec)}. {fix}"
            )


def _encoded(column: Column, encode: Callable[[Any], Any]) -> Column:
    values = []
    for i, value in enumerate(column.values):
        try:
            values.append(encode(value))
        except (TypeError, ValueError, KeyError) as error:
            raise ValueError(
                f"{show(column.path)} in {column.slots.name_of(i)} is not a sample of its space: "
                f"{error}. {_FIX}"
            ) from error
    return column.replaced(values)


def _with_list_axes(spec: ArraySpec, axes: Axes, path: Path) -> Spec:
    order = axis_order(axes, spec.shape, path, "the spec")
    shape = tuple([spec.shape[axis] for axis in order[len(axes) :]])
    lists: Spec = ArraySpec(shape, spec.dtype, spec.library)
    for _ in axes:
        lists = ListSpec(lists)
    return lists


def _conformed_axes(column: Column, spec: Spec, hints: Hints) -> Tree:
    item, levels = spec, 0
    while isinstance(item, ListSpec):
        item, levels = item.item, levels + 1
    if isinstance(item, ArraySpec) and item.is_open and levels <= len(hints.axes):
        return conform(column, item, hints)

    def finish(rows: Array, slots: Slots) -> Tree:
        shape = shape_of(rows)[1:]
        if not (isinstance(item, ArraySpec) and (levels, item.shape) == (len(hints.axes), shape)):
            raise ValueError(
                f"With the ragged axes {hints.axes}, {show(column.path)} has items of shape "
                f"{shape}, but the spec has {_describe(spec)}. {_FIX}"
            )
        return _fitted(rows, item, slots, column.path)

    return ragged_axes(column, hints.axes, finish)


def _conformed_lists(column: Column, spec: ListSpec | AxisSpec, hints: Hints) -> Tree:
    if not column.types <= {list, tuple}:
        _require(column, spec, lambda x: form_of(x) in ("list", "tuple") or has_rows(x))
    item = spec.item
    if isinstance(spec, AxisSpec):
        _require(column, spec, lambda x: len(x) == spec.size)
        slots = column.slots.axis(spec.size, len(column.values))
        return conform(column.items(slots, spec.size * len(column.values)), item, hints)
    is_plain = isinstance(item, ArraySpec) and item.dtype != "object" and not any(hints)
    if is_plain and column.values and all(map(backends.is_array, column.values)):
        assert isinstance(item, ArraySpec)
        if item.is_open:
            return conform(column, item, NO_HINTS._replace(ragged={(): FIRST_AXIS}))
        _require(column, spec, lambda x: shape_of(x)[1:] == item.shape or x.shape == (0,))
        return ragged_rows(column, item)
    lengths = column.lengths()

    def build(slots: Slots) -> Tree:
        count = int(lengths.sum())
        if count > MANY_ITEMS and is_plain and isinstance(item, ArraySpec) and _is_number(item):
            numbers = column.numbers(lengths, lambda x: cast_exactly(x, item.dtype, (), _FIX))
            if numbers is not None:
                return _fitted(numbers, item, slots, column.path)
        return conform(column.items(slots, count), item, hints)

    return column.slots.lists(lengths, build)


def _is_number(spec: ArraySpec) -> bool:
    return spec.dtype in dtypes.NATIVE and not (spec.shape or spec.is_open)


def _conformed_fields(column: Column, spec: FieldsSpec, hints: Hints) -> Tree:
    specs = dict(spec.fields)
    below = hints.by_key(specs, column.path, may_add=False)
    columns: dict[Any, Any] = {}
    if spec.is_tuple:
        _require(column, spec, lambda x: isinstance(x, (tuple, list)) and len(x) == len(specs))
        columns.update(enumerate(zip(*column.values)))
    else:
        if column.types != {dict}:
            _require(column, spec, lambda x: form_of(x) == "record")
        columns.update(column.fields())
    for key in sorted(columns.keys() - specs.keys()):
        extra = column.child(key, columns[key])
        _require(extra, None, lambda x: x is None)
    absent = [None] * len(column.values)
    children: dict[Any, Tree] = {
        key: conform(column.child(key, columns.get(key, absent)), child, below.get(key, NO_HINTS))
        for key, child in specs.items()
    }
    return container_for(spec, children)


def _conformed_arrays(column: Column, spec: ArraySpec) -> Tree:
    if not column.values:
        return _fitted(np.zeros(0), spec, column.slots, column.path)
    if spec.dtype == "object" and not spec.shape:
        fix = f"Correct the row, or {opaque_fix(column.path)}."
        _require(column, spec, lambda x: form_of(x) in ("scalar", "array") and not has_rows(x), fix)
        values = [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in column.values]
        return Unpadded(np.fromiter(values, object, len(values)), column.slots)
    if spec.shape or not column.types <= {bool, int, float}:
        column = column.replaced([_as_leaf(value, column.path) for value in column.values])
        _require(column, spec, lambda x: is_leaf(x) and shape_of(x) == spec.shape)
        if dtypes.is_number(spec.dtype):
            _require(column, spec, lambda x: dtypes.is_number(backends.dtype_name(x)))
    return _fitted(column.stacked(), spec, column.slots, column.path)


def _as_leaf(value: Any, path: Path) -> Any:
    if type(value) is np.ndarray:  # Objects stay objects, even if they are all mappings.
        return value
    return as_tree(list(value) if type(value) is tuple else value, path)


def _fitted(rows: Array, spec: ArraySpec, slots: Slots, path: Path) -> Unpadded:
    """Unpadded rows in the spec's dtype. Values that are NumPy's also take the spec's library."""
    is_foreign = dtypes.is_number(spec.dtype) and spec.dtype not in dtypes.NATIVE
    on_host = backends.of(rows) is backends.NUMPY
    name = "float32" if is_foreign and on_host and spec.library != "numpy" else spec.dtype
    if not len(rows) and on_host:
        rows = np.zeros((0, *spec.shape), name)
    elif dtypes.is_number(name):
        rows = cast_exactly(rows.reshape((len(rows), *spec.shape)), name, path, _FIX, slots.name_of)
    elif name == "object":
        rows = as_objects(rows)
    elif spec_dtype(rows) != name:
        rows = _as_other(rows, name, slots, path)
    return Unpadded(_in_library(rows, spec, spec.dtype if is_foreign else None), slots)


def _in_library(rows: Array, spec: ArraySpec, dtype: str | None = None) -> Array:
    if spec.library == "numpy" or backends.of(rows) is not backends.NUMPY:
        return rows
    if spec.library == "torch":
        return tree_to_torch(rows, dtype, None, non_blocking=False)
    return tree_to_jax(rows, dtype, None)


def _as_other(rows: Array, name: str, slots: Slots, path: Path) -> Array:
    """Strings, bytes or datetimes in the spec's dtype, with no value changed."""
    try:
        cast = rows.astype(name)
        changed = np.argwhere(~same_values(cast, rows))
        bad = int(changed[0, 0]) if len(changed) else None
    except (TypeError, ValueError, OverflowError):
        bad = 0
    if bad is not None:
        raise ValueError(
            f"{show(path)} holds {rows[bad]!r} in {slots.name_of(bad)}, but the spec has {name}. "
            f"{_FIX}"
        )
    return cast
