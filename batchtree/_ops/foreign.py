"""What other libraries' objects mean: their mappings, batches, tables, columns and arrays.

None of those libraries is imported. Their objects are known by what their classes offer.
"""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._core import Batch, Flat, Node, Path


def is_record(value: Any) -> bool:
    """Whether `value` has named fields: a mapping, a dataclass instance or anyone's batch."""
    if isinstance(value, (dict, Node)):
        return isinstance(value, (dict, Batch))
    if backends.is_array(value):
        return False
    if isinstance(value, Mapping) or hasattr(type(value), "__dataclass_fields__"):
        return not is_non_tensor(value)
    return is_tianshou_batch(value)


def fields_of(value: Any, path: Path = ()) -> Mapping[Any, Any] | None:
    """A record's fields by name, not yet converted; None if `value` is no record."""
    if isinstance(value, dict):
        return value
    if not is_record(value):
        return None
    if isinstance(value, Batch):
        return value.__dict__
    if type(value) in core.REGISTERED:
        return core.REGISTERED[type(value)].fields(value)
    if _is_from_tensordict(value):
        return _tensordict_fields(value, path)
    if isinstance(value, Mapping):
        return read_by_keys(value)
    if hasattr(type(value), "__dataclass_fields__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(vars(value))


def has_keys(value: Any) -> bool:
    """Whether `dict()` would read `value` as a mapping, unless it is an array, as in pandas."""
    cls = type(value)
    return hasattr(cls, "keys") and hasattr(cls, "__getitem__") and not hasattr(cls, "__array__")


def read_by_keys(mapping: Any) -> dict[Any, Any]:
    """A mapping as a dict, by `keys()` and `[]` alone: its `len` and `iter` may go by rows."""
    keys = mapping.keys()
    return {key: mapping[key] for key in keys}


def is_tianshou_batch(value: Any) -> bool:
    """Whether `value` is Tianshou's Batch, which is no Mapping. Its fields are its `__dict__`."""
    cls = type(value)
    if not (hasattr(cls, "__getitem__") and hasattr(cls, "__getattr__")):
        return False
    # Either its `keys` is the bound method of its `__dict__`, or its class has `get_keys`.
    keys_owner = getattr(getattr(value, "keys", None), "__self__", None)
    forwards_keys = keys_owner is not None and keys_owner is getattr(value, "__dict__", None)
    return forwards_keys or (hasattr(cls, "get_keys") and hasattr(value, "__dict__"))


def _is_from_tensordict(value: Any) -> bool:
    if not hasattr(type(value), "to_tensordict"):
        return False
    library = sys.modules.get("tensordict")
    return library is not None and library.is_tensor_collection(value)


def is_non_tensor(value: Any) -> bool:
    """Whether `value` is TensorDict's box for other objects, which poses as a record."""
    return _is_from_tensordict(value) and sys.modules["tensordict"].is_non_tensor(value)


def non_tensor_values(box: Any) -> Any:
    """What TensorDict's box holds, as an array of objects of the box's batch shape.

    Each row gets an entry, even where the rows share one object. With no batch axes, the result is
    the object itself.
    """
    batch_shape = tuple(box.batch_size)
    if not batch_shape:
        return box.tolist()
    # Flatten only the batch axes, as the objects may be lists themselves.
    items = [box.tolist()]
    for _ in batch_shape:
        items = [item for row in items for item in row]
    return np.fromiter(items, object, len(items)).reshape(batch_shape)


def _tensordict_fields(value: Any, path: Path) -> dict[Any, Any]:
    """The fields of a TensorDict, a lazy stack of them, or a tensorclass."""
    is_tensorclass = not isinstance(value, Mapping)
    tensordict = value._tensordict if is_tensorclass else value
    fix = "Pass its rows to bt.collate: `list(td.unbind(0))`, with `ragged=` for shapes that vary."
    keys = list(tensordict.keys())
    # A lazy stack lists only the keys that all its members have, so the others would be lost.
    members = getattr(tensordict, "tensordicts", ())
    unlisted = set().union(*[member.keys() for member in members]) - set(keys)
    if unlisted:
        names = core.show_all([(*path, key) for key in sorted(unlisted)])
        raise ValueError(f"Only some members of the lazy stack have {names}. {fix}")
    fields = {}
    for key in keys:
        try:
            # `[]` would not tell one shared list from a value for each row.
            field = tensordict.get(key)
        except RuntimeError as error:
            raise ValueError(f"{core.show((*path, key))} cannot be stacked. {fix}") from error
        fields[key] = non_tensor_values(field) if is_non_tensor(field) else field
    if is_tensorclass:  # It may keep some of its fields outside the TensorDict.
        for declared in dataclasses.fields(value):
            if declared.name not in fields:
                fields[declared.name] = getattr(value, declared.name)
    return fields


def refuse_awkward_record(value: Any, function: str) -> None:
    """Awkward's records are no mappings, so each would be kept whole, as one object."""
    awkward = sys.modules.get("awkward")
    if awkward is not None and isinstance(value, awkward.Record):
        raise TypeError(f"{function} cannot read Awkward's records. Pass `array.to_list()`.")


def is_table(value: Any) -> bool:
    """Whether `value` is a data frame or an Arrow table, which iterates over its columns."""
    cls = type(value)
    return not isinstance(value, Node) and hasattr(cls, "columns") and hasattr(cls, "__array__")


def refuse_table(value: Any, function: str) -> None:
    """Raise if `value`, an argument of the public `function`, is a data frame or Arrow table."""
    if is_table(value):
        raise TypeError(
            f"{function} does not take {core.in_words(value)}. Read it with bt.from_arrow, which "
            "gives a Batch of its columns."
        )


def _column_names(table: Any) -> list[Any]:
    if hasattr(type(table), "column_names"):  # Arrow's `columns` are the arrays themselves.
        return list(table.column_names)
    return list(table.columns)


def require_same_columns(tables: Sequence[Any], function: str) -> None:
    """Raise unless the tables have one list of columns: as matrices, they pair by position."""
    first = _column_names(tables[0])
    for i, table in enumerate(tables):
        if is_table(table) and _column_names(table) != first:
            raise ValueError(
                f"{function} got tables with the columns {core.show_all(first)} in input 0 but "
                f"{core.show_all(_column_names(table))} in input {i}. Read each with bt.from_arrow."
            )


def require_plain_array(value: Any, path: Path) -> None:
    """Refuse an array that means more than its values, since only those survive a join."""
    if type(value) is np.ndarray or backends.is_compiling():
        return
    class_names = {cls.__name__ for cls in type(value).__mro__}
    if class_names & {"MaskedArray", "MaskedTensor", "MaskedNDArray"}:
        problem = "a masked array, whose mask would be lost. Use bt.Masked(values, valid)"
    elif "UnbatchedTensor" in class_names:
        problem = "an UnbatchedTensor, which has no rows. Leave it out, with `td.exclude`"
    elif _has_unit(value, class_names):
        problem = "an array with a unit, which would be lost. Pass its numbers, as np.asarray(x)"
    elif _has_own_arithmetic(value, class_names):
        name = type(value).__name__
        problem = f"of the class {name}, which has its own arithmetic. Pass np.asarray(x)"
    else:
        return
    raise TypeError(f"{core.show(path)} is {problem}.")


def _has_unit(array: Any, class_names: set[str]) -> bool:
    """Whether an array is a physical quantity. `class_names` has its class and all the bases."""
    # The attributes of a record array or a pandas object are its fields.
    if class_names & {"recarray", "NDFrame"}:
        return False
    units = [getattr(array, name, None) for name in ("unit", "units")]
    return any([unit is not None for unit in units]) and _table_library(array) is None


def _has_own_arithmetic(array: Any, class_names: set[str]) -> bool:
    """Whether `array` is of a NumPy subclass that changes the operators, as `np.matrix` does."""
    if not isinstance(array, np.ndarray):
        return False
    return "matrix" in class_names or type(array).__array_ufunc__ is not np.ndarray.__array_ufunc__


def require_plain_index(value: Any, name: str) -> None:
    """`require_plain_array` for an argument that picks or marks rows."""
    if isinstance(value, np.ndarray):
        require_plain_array(value, (name,))


def refuse_false_scalars(flat: Flat) -> None:
    """Raise for a leaf that has rows but is no array to us, and so would pass for one object.

    Those are sparse arrays, and objects such as a replay buffer, whose class has the advice for
    reading their rows in `_batchtree_rows_by`.
    """
    if backends.is_compiling() or core.traits_of(flat).fast_backend is not None:
        return
    for i, leaf in enumerate(flat.leaves):
        if hasattr(type(leaf), "todense"):  # SciPy's and JAX's sparse arrays.
            method = "toarray" if hasattr(type(leaf), "toarray") else "todense"
            problem = f"a sparse array, which this cannot take. Convert it with x.{method}()."
        elif hasattr(type(leaf), "_batchtree_rows_by"):
            advice = leaf._batchtree_rows_by
            problem = f"{core.in_words(leaf)}, which keeps its rows to itself. {advice}"
        else:
            continue
        raise TypeError(f"{core.show(core.places_of(flat)[i].path)} is {problem}")


def _table_library(value: Any) -> str | None:
    """Which of pandas, polars and pyarrow a column or table comes from; None for other values."""
    packages = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
    return next(iter(packages & {"pandas", "polars", "pyarrow"}), None)


def to_array(value: Any, path: Path) -> Array:
    """An object with `__array__` as a NumPy array. It raises if that changes what it holds."""
    require_plain_array(value, path)
    array = np.asarray(value)
    if is_table(value) and array.ndim == 2:
        _require_columns_unchanged(value, array, path)
    elif _table_library(value) is not None and array.size:
        # Arrow calls a dtype `type`. An object with neither passes as floats.
        dtype = value.dtype if hasattr(type(value), "dtype") else getattr(value, "type", "float")
        if _has_lost_type(value, dtype, array):
            raise _changed_column_error(path, dtype, array)
    return array


def _require_columns_unchanged(table: Any, matrix: Array, path: Path) -> None:
    """Raise if a column changed when the table became `matrix`, which has one dtype for all."""
    is_pandas = _table_library(table) == "pandas"
    for i, name in enumerate(_column_names(table)):
        column_path = (*path, str(name))
        column = to_array(table.iloc[:, i] if is_pandas else table[name], column_path)
        if matrix.dtype.kind == "f" and not core.same_values(column, matrix[:, i]).all():
            raise _changed_column_error(column_path, column.dtype, matrix)


def _has_lost_type(column: Any, dtype: Any, array: Array) -> bool:
    """Whether a column of `dtype`, in its own library's terms, changed when it became `array`.

    Nulls turn integers into floats, and booleans into objects, and a struct may become a matrix.
    Floats with nulls are fine, since NaN says null.
    """
    is_pandas = _table_library(column) == "pandas"
    value_dtype = dtype
    if is_pandas and dtype == "category":
        value_dtype = dtype.categories.dtype
    # The three libraries' dtypes have nothing in common but their names.
    name = str(value_dtype).lower()
    if name.startswith("struct") and array.ndim > 1:
        return True
    if array.dtype.kind == "f":
        return "float" not in name and "double" not in name
    is_nullable = is_pandas and getattr(dtype, "na_value", None) is sys.modules["pandas"].NA
    return is_nullable and array.dtype.kind == "O" and bool(column.isna().any())


def _changed_column_error(path: Path, dtype: Any, array: Array) -> TypeError:
    return TypeError(
        f"{core.show(path)} is a column of type {dtype}, which would change on becoming a NumPy "
        f"array of {array.dtype}. Read it with bt.from_arrow, which keeps its type and its nulls."
    )
