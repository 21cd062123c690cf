"""Turning what users pass (dicts, lists, dataclasses) into trees of nodes and arrays."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._tree.paths import show
from .._tree.protocol import (
    MAX_DEPTH,
    PUBLIC,
    BatchNode,
    Node,
    Path,
    Tree,
    is_leaf,
    make_node,
    make_tuple,
)
from .casting import NameOf
from .join import join
from .join_leaves import quick_stack, stack_leaves, types_in
from .pairing import name_input

_SCALARS = (bool, int, float, complex, str, bytes, np.generic)
_KEPT_AS_IS = (Node, *_SCALARS)


def too_deep(path: Path) -> ValueError:
    return ValueError(
        f"{show(path[:4])}{' ...' * (len(path) > 4)} is nested more than {MAX_DEPTH} levels deep, "
        "or contains itself. Flatten it, or remove the cycle."
    )


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, Batch or dataclass instance; None for anything else."""
    if isinstance(value, Node):
        return value.__dict__ if isinstance(value, BatchNode) else None
    if isinstance(value, (dict, Mapping)):
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def plain_key(key: Any, path: Path) -> str:
    if not isinstance(key, str):
        raise TypeError(
            f"Field names must be strings, but {show(path) if path else 'the data'} has the key "
            f"{key!r} ({type(key).__name__}). Convert it with str()."
        )
    return str.__str__(key)  # Also for np.str_ and string enums.


def is_list(value: Any) -> bool:
    """Whether `value` is a list or something much like one, such as a range or deque."""
    return isinstance(value, (list, Sequence)) and not isinstance(
        value, (tuple, str, bytes, bytearray)
    )


def as_tree(value: Any, path: Path = ()) -> Tree:
    """A function's argument as a tree, with no check of lengths."""
    return value if isinstance(value, Node) else coerce(value, path, len(path), [])


def fill_batch(
    batch: BatchNode, data: Mapping[Any, Any], path: Path, depth: int, parts: list[Any]
) -> None:
    """Give a new Batch its fields. Its leaves and ready-made nodes are added to `parts`."""
    for key in data:
        if type(key) is not str:
            data = {plain_key(key, path): value for key, value in data.items()}
            break
    fields = batch.__dict__
    for key in sorted(data):
        value = data[key]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            parts.append(value)
        else:
            value = coerce(value, (*path, key), depth + 1, parts)
        fields[key] = value


def coerce(value: Any, path: Path, depth: int, parts: list[Any]) -> Tree:
    if depth > MAX_DEPTH:
        raise too_deep(path)
    if type(value) is dict:
        return _new_batch(value, path, depth, parts)
    if value is None:
        return None
    if backends.of(value) is backends.NUMPY and not isinstance(value, _KEPT_AS_IS):
        if isinstance(value, tuple):
            items = [coerce(x, (*path, i), depth + 1, parts) for i, x in enumerate(value)]
            # A namedtuple, or a named result such as torch.max gives.
            is_named = hasattr(value, "_fields") or hasattr(value, "n_fields")
            return make_tuple(type(value) if is_named else tuple, items)
        fields = fields_of(value)
        if fields is not None:
            return _new_batch(fields, path, depth, parts)
        value = _as_data(value, path, depth)
    parts.append(value)
    return value


def _new_batch(fields: Mapping[Any, Any], path: Path, depth: int, parts: list[Any]) -> Tree:
    batch = object.__new__(PUBLIC["Batch"])
    fill_batch(batch, fields, path, depth, parts)
    return batch


def _as_data(value: Any, path: Path, depth: int) -> Tree:
    if isinstance(value, np.ndarray):
        if type(value).__name__ == "MaskedArray":
            raise TypeError(
                f"{show(path)} is a NumPy masked array, whose mask would be lost. Use "
                "bt.Masked(values, valid)."
            )
        may_be_records = value.dtype.kind == "O" and value.ndim == 1 and len(value) > 0
        if may_be_records and all(isinstance(x, (Mapping, BatchNode)) for x in value):
            return _from_list(list(value), path, depth)
        return value
    if is_list(value):
        return _from_list(value if isinstance(value, list) else list(value), path, depth)
    if isinstance(value, Iterator):
        raise TypeError(f"{show(path)} is an iterator, which has no length. Wrap it in list().")
    return np.asarray(value) if hasattr(type(value), "__array__") else value


def _name_item(i: int) -> str:
    return f"item {i}"


def _is_plain_data(item: Any) -> bool:
    """Whether a tuple in a list holds only scalars, and so is one more axis, as it is to NumPy."""
    parts = [x for part in item for x in (part if type(part) is tuple else (part,))]
    return all([x is None or isinstance(x, (*_SCALARS, tuple)) for x in parts])


def _from_list(items: list[Any], path: Path, depth: int) -> Tree:
    if not items:
        return np.zeros(0)
    types = types_in(items)
    quick = None if backends.is_compiling() else quick_stack(items, types)
    if quick is not None:
        return quick
    if tuple in types and all([_is_plain_data(item) for item in items if type(item) is tuple]):
        items = [list(item) if type(item) is tuple else item for item in items]
    if types != {list} and any([fields_of(item) is not None for item in items]):
        return PUBLIC["stack"](items, 0, "warn", None, path, depth + 1, _name_item)
    trees = [coerce(item, path, depth + 1, []) for item in items]
    if all([tree is None or is_leaf(tree) for tree in trees]):
        return stack_leaves(trees, 0, path, _name_item)
    return PUBLIC["stack"](trees, 0, "warn", None, path, depth + 1, _name_item)


def stack_records(
    rows: Sequence[Any],
    axis: int,
    missing: str,
    fill: Any,
    path: Path = (),
    depth: int = 0,
    name_of: NameOf = name_input,
) -> Tree:
    """`stack` for rows that may still be plain dicts."""
    if rows and type(rows[0]) is dict and axis == 0 and not backends.is_compiling():
        stacked = _stack_dicts(rows, coerce(rows[0], path, depth, []))
        if stacked is not None:
            return stacked
    if not all([issubclass(cls, Node) for cls in types_in(rows)]):
        rows = [coerce(row, path, depth, []) for row in rows]
    return join(rows, axis, True, missing, fill, path, name_of)


def _stack_dicts(rows: Sequence[Any], first: Tree) -> Tree | None:
    """Stack dicts shaped like the tree `first` without a Batch for each; None if any differs."""
    types = types_in(rows)
    if type(first) is PUBLIC["Batch"]:
        keys = first.__dict__
        if types != {dict} or sum(map(len, rows)) != len(rows) * len(keys):
            return None
        try:
            columns = [[row[key] for row in rows] for key in keys]
        except KeyError:
            return None
        fields = list(map(_stack_dicts, columns, keys.values()))
        return None if any([x is None for x in fields]) else make_node(type(first), keys, fields)
    if backends.TORCH is not None and types == {backends.TORCH.ARRAY_TYPE}:
        return backends.TORCH.quick_stack(rows)
    quick = None if type(None) in types else quick_stack(rows, types)
    if (
        quick is None
        and type(first) is tuple
        and types == {tuple}
        and len(set(map(len, rows))) == 1
    ):
        items = list(map(_stack_dicts, zip(*rows), first))
        return None if any([x is None for x in items]) else tuple(items)
    return quick


PUBLIC["stack"] = stack_records
