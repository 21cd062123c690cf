"""Collating a column whose structure a spec fixes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, shape_of
from .._backends.interface import Array
from .._ops.coerce import as_tree
from .._ops.convert import tree_to_jax, tree_to_torch
from .._tree.casting import as_objects, cast_exactly, same_values
from .._tree.padding import Packed, Slots
from .._tree.paths import show
from .._tree.protocol import Path, Tree, is_leaf, kind_name, make_batch, make_tuple
from .columns import NONE, Column, has_rows, sort_of_value, unwrap_row
from .hints import NO_HINTS, Hints
from .inferred import ragged_rows
from .inspection import spec_dtype
from .spec import (
    ArraySpec,
    AxisSpec,
    ConstantSpec,
    FieldsSpec,
    ListSpec,
    OptionalSpec,
    Spec,
    outline,
)

_FIX = "Correct the row, or the spec."


def conform(column: Column, spec: Spec, hints: Hints) -> Tree:
    """The column as a tree of `Packed` leaves, in the very structure of the spec."""
    if column.has_wrappers():
        column = column.replaced([unwrap_row(value) for value in column.values])
    if isinstance(spec, OptionalSpec) or hints.is_optional:
        item = spec.item if isinstance(spec, OptionalSpec) else spec
        return column.masked(lambda present: conform(present, item, hints.past_optional()))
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
        spec = ListSpec(ArraySpec(spec.shape[1:], spec.dtype, spec.library))
    if isinstance(spec, (ListSpec, AxisSpec)):
        return _conformed_lists(column, spec, hints.past_ragged())
    if isinstance(spec, FieldsSpec):
        return _conformed_fields(column, spec, hints)
    assert isinstance(spec, ArraySpec)
    return _conformed_arrays(column, spec)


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
                f"{show(column.path)} is {'absent' if value is None else kind_name(value)} in "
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


def _conformed_lists(column: Column, spec: ListSpec | AxisSpec, hints: Hints) -> Tree:
    if not column.types <= {list, tuple}:
        _require(column, spec, lambda x: sort_of_value(x) in ("list", "tuple") or has_rows(x))
    item = spec.item
    if isinstance(spec, AxisSpec):
        _require(column, spec, lambda x: len(x) == spec.size)
        slots = column.slots.axis(spec.size, len(column.values))
        return conform(column.items(slots, spec.size * len(column.values)), item, hints)
    is_plain = isinstance(item, ArraySpec) and item.dtype != "object" and not any(hints)
    if is_plain and column.values and all(map(backends.is_array, column.values)):
        assert isinstance(item, ArraySpec)
        _require(column, spec, lambda x: shape_of(x)[1:] == item.shape or x.shape == (0,))
        return ragged_rows(column, lambda rows, slots: _fitted(rows, item, slots, column.path))
    lengths = column.lengths()
    count = int(lengths.sum())
    return column.ragged(lengths, lambda slots: conform(column.items(slots, count), item, hints))


def _conformed_fields(column: Column, spec: FieldsSpec, hints: Hints) -> Tree:
    specs = dict(spec.fields)
    below = hints.by_key(specs, column.path, False)
    columns: dict[Any, Any] = {}
    if spec.is_tuple:
        _require(column, spec, lambda x: isinstance(x, (tuple, list)) and len(x) == len(specs))
        columns.update(enumerate(zip(*column.values)))
    else:
        if column.types != {dict}:
            _require(column, spec, lambda x: sort_of_value(x) == "record")
        columns.update(column.fields())
    for key in sorted(columns.keys() - specs.keys()):
        extra = column.child(key, columns[key])
        _require(extra, None, lambda x: x is None)
    absent = [None] * len(column.values)
    children: dict[Any, Tree] = {
        key: conform(column.child(key, columns.get(key, absent)), child, below.get(key, NO_HINTS))
        for key, child in specs.items()
    }
    if spec.is_tuple:
        return make_tuple(spec.cls, list(children.values()))
    return make_batch(children, spec.cls)


def _conformed_arrays(column: Column, spec: ArraySpec) -> Tree:
    if not column.values:
        return _fitted(np.zeros(0), spec, column.slots, column.path)
    if spec.dtype == "object" and not spec.shape:
        _require(
            column, spec, lambda x: sort_of_value(x) in ("scalar", "array") and not has_rows(x)
        )
        values = [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in column.values]
        return Packed(np.fromiter(values, object, len(values)), column.slots)
    if spec.shape or not column.types <= {bool, int, float}:
        column = column.replaced([_as_leaf(value, column.path) for value in column.values])
        _require(column, spec, lambda x: is_leaf(x) and shape_of(x) == spec.shape)
        if dtypes.is_number(spec.dtype):
            _require(column, spec, lambda x: dtypes.is_number(backends.dtype_name(x)))
    return _fitted(column.stacked(), spec, column.slots, column.path)


def _as_leaf(value: Any, path: Path) -> Any:
    return as_tree(list(value) if type(value) is tuple else value, path)


def _fitted(rows: Array, spec: ArraySpec, slots: Slots, path: Path) -> Packed:
    """Packed rows in the spec's dtype. Values that are NumPy's also take the spec's library."""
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
    if on_host and spec.library != "numpy":
        dtype = spec.dtype if is_foreign else None
        is_torch = spec.library == "torch"
        rows = (
            tree_to_torch(rows, dtype, None, False) if is_torch else tree_to_jax(rows, dtype, None)
        )
    return Packed(rows, slots)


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
