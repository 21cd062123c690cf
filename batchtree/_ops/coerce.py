"""Turning what users pass into trees of nodes and arrays.

    a mapping or dataclass       becomes a Batch; an instance of a registered class keeps its class
    a tuple                      stays a tuple, with each item converted
    a list, range or deque       is stacked: numbers into an array, and records into a Batch
    an object with `__array__`   becomes a NumPy array
    anything else                stays as it is

Throughout, `path` says where a value is, for error messages, and `depth` counts the containers
around it, lists included, so that a container that holds itself is refused.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._core import Batch, Node, Path, Tree
from .foreign import (
    fields_of,
    is_non_tensor,
    is_record,
    is_table,
    is_tianshou_batch,
    non_tensor_values,
    refuse_awkward_record,
    refuse_table,
    require_plain_array,
    require_same_columns,
    to_array,
)
from .leaves import quick_stack, stack_leaves, types_in

_KEPT_AS_IS = (Node, *core.SCALARS)
#: The usual inputs, which are spared the slower test for a table.
_NOT_TABLES = (Node, dict, list, np.ndarray)
#: Sequences that do not stand for an axis.
_NOT_LISTS = (tuple, str, bytes, bytearray)


def as_tree(value: Any, path: Path = ()) -> Tree:
    """A function's argument as a tree. Its fields are not checked for equal lengths."""
    if isinstance(value, Node):
        return value
    return coerce(value, path, len(path), [])


def coerce(value: Any, path: Path, depth: int, parts: list[Any]) -> Tree:
    """`value` as a tree, by the rules at the top of this module.

    The result's leaves and ready-made nodes are appended to `parts`, so that a constructor can
    compare their lengths without a second walk.
    """
    if depth > core.MAX_DEPTH:
        raise too_deep(path)
    if type(value) is dict:
        return _new_batch(value, path, depth, parts)
    if value is None:
        return None
    backend = backends.of(value)  # This is NumPy's for all but tensors and JAX arrays.
    if backend is not backends.NUMPY:
        if backend.NAME == "torch" and type(value) is not backends.TORCH.ARRAY_TYPE:
            require_plain_array(value, path)
    elif not isinstance(value, _KEPT_AS_IS):
        if isinstance(value, tuple):
            items = [coerce(x, (*path, i), depth + 1, parts) for i, x in enumerate(value)]
            # A namedtuple, or a named result such as torch.max gives.
            is_named = hasattr(value, "_fields") or hasattr(value, "n_fields")
            return core.make_tuple(type(value) if is_named else tuple, items)
        fields = fields_of(value, path)
        if fields is not None:
            batch = _new_batch(fields, path, depth, parts)
            if type(value) not in core.REGISTERED:
                return batch
            core.REGISTERED[type(value)].require_rebuildable(value, path)
            return core.with_children(value, batch.__dict__)
        value = _from_array_like(value, path, depth)
    parts.append(value)
    return value


def _new_batch(fields: Mapping[Any, Any], path: Path, depth: int, parts: list[Any]) -> Tree:
    batch = object.__new__(Batch)
    fill_batch(batch, fields, path, depth, parts)
    return batch


def fill_batch(
    batch: Batch, data: Mapping[Any, Any], path: Path, depth: int, parts: list[Any]
) -> None:
    """Store each value of `data` in a new, empty Batch, as `coerce` gives it, in key order."""
    for key in data:
        if type(key) is not str:
            data = {plain_key(key, path): value for key, value in data.items()}
            break
    fields = batch.__dict__
    for key in sorted(data):
        value = data[key]
        # Most values are plain arrays. Every constructor runs this loop, so they are recognised
        # here, without a call to `coerce` or a new path.
        if (type(value) is np.ndarray and not value.dtype.hasobject) or (
            backends.TORCH is not None and type(value) is backends.TORCH.ARRAY_TYPE
        ):
            parts.append(value)
        else:
            value = coerce(value, (*path, key), depth + 1, parts)
        fields[key] = value


def _from_array_like(value: Any, path: Path, depth: int) -> Tree:
    """`coerce` for a value that is neither a record nor a tuple. An unknown object stays a leaf."""
    if isinstance(value, np.ndarray):
        require_plain_array(value, path)
        may_be_records = value.dtype.kind == "O" and value.ndim == 1 and len(value) > 0
        if may_be_records and all(map(is_mapping, value)):
            return _from_list(list(value), path, depth)
        return value
    if is_list(value):
        return _from_list(value if isinstance(value, list) else list(value), path, depth)
    if isinstance(value, Iterator):
        raise TypeError(
            f"{core.show(path)} is an iterator, which has no length. Wrap it in list()."
        )
    if is_non_tensor(value):
        return coerce(non_tensor_values(value), path, depth, [])
    if hasattr(type(value), "__array__"):
        return to_array(value, path)
    return value


def _from_list(items: list[Any], path: Path, depth: int) -> Tree:
    """The items stacked along a new first axis: as one array, or as a tree if they are trees."""
    if not items:
        return core.untyped_items()
    types = types_in(items)
    if not backends.is_compiling():
        array = quick_stack(items, types)
        if array is not None:
            return array
    # Tuples of scalars are one more axis, as they are to NumPy: [(1, 2), (3, 4)] is a matrix.
    if tuple in types and all([_holds_scalars(item) for item in items if type(item) is tuple]):
        items = [list(item) if type(item) is tuple else item for item in items]
    if types != {list} and any([is_record(item) for item in items]):
        return _stack_items(items, path, depth)
    trees = [coerce(item, path, depth + 1, []) for item in items]
    if all([tree is None or core.is_leaf(tree) for tree in trees]):
        return stack_leaves(trees, 0, path, name_item)
    return _stack_items(trees, path, depth)


def _holds_scalars(item: tuple[Any, ...]) -> bool:
    """Whether a tuple, and each tuple directly in it, holds only scalars, None and tuples."""
    contents: list[Any] = []
    for part in item:
        if type(part) is tuple:
            contents += part
        else:
            contents.append(part)
    return all([x is None or isinstance(x, (*core.SCALARS, tuple)) for x in contents])


def _stack_items(items: list[Any], path: Path, depth: int) -> Tree:
    # The package's one late import: a list of records is stacked, and `stack` coerces its records.
    from .join import stack_records

    return stack_records(items, path=path, depth=depth + 1, name_of=name_item)


def name_item(i: int) -> str:
    """What an error message calls the item at position `i` of a user's list."""
    return f"item {i}"


def as_inputs(trees: Any, function: str) -> list[Any]:
    """The many trees that `function`, such as `cat`, was given, in a list and not yet converted.

    One tree in their place is refused: it can be iterated, but is most likely a mistake.
    """
    if type(trees) is not list:
        refuse_table(trees, function)
        if isinstance(trees, (Node, Mapping, str)) or not isinstance(trees, Iterable):
            raise TypeError(
                f"{function} takes a list or other iterable, got {core.in_words(trees)}. Call it "
                f"as {function}([first, second]). For the rows of one tree, pass list(tree)."
            )
        if backends.is_array(trees):
            require_plain_array(trees, ())
        trees = list(trees)
    if len(trees) > 0 and not isinstance(trees[0], _NOT_TABLES):
        refuse_awkward_record(trees[0], function)
        if is_table(trees[0]):
            require_same_columns(trees, function)
    inputs: list[Any] = trees
    return inputs


def are_plain_arrays(values: Sequence[Any]) -> bool:
    """Whether all are ordinary tensors or NumPy arrays without objects, which need no `as_tree`."""
    for cls in types_in(values):
        if cls is np.ndarray:
            if any([x.dtype.hasobject for x in values if type(x) is cls]):
                return False
        elif backends.TORCH is None or cls is not backends.TORCH.ARRAY_TYPE:
            return False
    return True


def is_list(value: Any) -> bool:
    """Whether `value` is a list or something much like one, such as a range or deque."""
    return isinstance(value, (list, Sequence)) and not isinstance(value, _NOT_LISTS)


def is_mapping(value: Any) -> bool:
    """Whether `value` is a Mapping, a Batch, or Tianshou's Batch. A dataclass does not count."""
    return isinstance(value, (Mapping, Batch)) or is_tianshou_batch(value)


def plain_key(key: Any, path: Path) -> str:
    """A key of the record at `path` as an exact `str`. A key that is no string raises."""
    if not isinstance(key, str):
        record = core.show(path) if path else "the data"
        raise TypeError(
            f"Field names must be strings, but {record} has the key {key!r} "
            f"({type(key).__name__}). Convert it with str()."
        )
    return str.__str__(key)  # `str(key)` would give a string enum's name in place of its value.


def too_deep(path: Path) -> ValueError:
    """The error for data that is nested past `MAX_DEPTH`. It shows the start of the path."""
    more = " ..." if len(path) > 4 else ""
    return ValueError(
        f"{core.show(path[:4])}{more} is nested more than {core.MAX_DEPTH} levels deep, "
        "or contains itself. Flatten it, or remove the cycle."
    )
