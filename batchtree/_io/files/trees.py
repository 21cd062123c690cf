"""A tree as the nested JSON entries of a file's header, and back.

Encoding carries three things down the tree:

    path    The user's path to the subtree, for errors: `("tokens",)`.
    route   The path with the steps into each wrapper, which names tensors: `("tokens", "values")`.
    real    A NumPy mask over the leading axes that is false for padding, or None if there is none.
            Padding is written as zeros: see `_ops/zeroing.py`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends import shape_of
from ..._backends.dtypes import Array
from ..._core import Batch, Key, Kind, Path, Static, Tree, Windows, Wrapper
from ..._ops.coerce import too_deep
from ..._ops.zeroing import real_values_mask, with_absent_lists_emptied, zero_like
from ...replay import Buffer
from ..instances import instance_from_json, instance_to_json
from .arrays import decode_array, encode_array, require_concrete
from .container import SafetensorsReader, SafetensorsWriter
from .entries import Entry, decode_text, encode_text, read_member
from .errors import damaged, unsavable
from .objects import decode_objects, encode_objects
from .values import decode_tuple, decode_value, encode_tuple, encode_value

#: An unverified map checks this many lengths or offsets of each node, so its cost has a bound.
_LENGTHS_CHECKED = 2**20
#: For the "type" of each wrapper's entry, its kind and what builds it from values and a marker.
_WRAPPERS: dict[str, tuple[Kind, Callable[[Tree, Any], Any]]] = {
    "ragged": (core.RAGGED, core.make_ragged),
    "masked": (core.MASKED, core.make_masked),
    "packed": (core.PACKED, core.make_packed),
    "windows": (core.WINDOWS, core.make_windows),
}


def encode_tree(
    tree: Tree,
    writer: SafetensorsWriter,
    path: Path = (),
    route: Path = (),
    real: Array | None = None,
) -> Entry:
    """The entry of a tree, whose arrays are added to `writer`."""
    if len(route) > core.MAX_DEPTH:
        raise too_deep(path)

    def encode_child(key: Key, child: Tree) -> Entry:
        return encode_tree(child, writer, (*path, key), (*route, key), real)

    if core.has_named_fields(tree):
        children = core.children_of(tree) or {}
        fields = [[encode_text(key), encode_child(key, child)] for key, child in children.items()]
        if core.is_registered_instance(tree):
            return {"type": "dataclass", **instance_to_json(tree), "fields": fields}
        if type(tree) is Batch:
            return {"type": "batch", "fields": fields}
        return {"type": "batch", "class": core.class_name(type(tree)), "fields": fields}
    if isinstance(tree, Wrapper):
        return _encode_wrapper(tree, writer, path, route, real)
    if isinstance(tree, Static):
        return {"type": "static", "value": encode_value(tree.value, path)}
    if isinstance(tree, tuple):
        return encode_tuple(tree, [encode_child(i, item) for i, item in enumerate(tree)])
    if isinstance(tree, Buffer):
        try:
            state = encode_tree(tree._batchtree_to_record(), writer, path, route)
        except TypeError as error:  # The message advises bt.drop.
            error.add_note("A buffer's fields cannot be dropped. Use pickle for this one.")
            raise
        return {"type": "buffer", "state": state}
    if tree is None:
        return {"type": "none"}
    return _encode_leaf(tree, path, core.dotted(route) or "data", writer, real)


def _encode_wrapper(
    node: Any, writer: SafetensorsWriter, path: Path, route: Path, real: Array | None
) -> Entry:
    kind = core.kind_of(node)
    require_concrete(core.marker_of(node), path)
    fault = core.fault_in(node)  # Raw tree_map can make one that `load` would refuse.
    if fault:
        raise ValueError(
            f"Cannot save {core.show(path)}: {fault}. Change data with bt.apply, which, unlike "
            "bt.tree_map, leaves `lengths`, `offsets` and `valid` alone."
        )
    if kind is core.PACKED and real is not None:  # Offsets cannot be zeroed one by one.
        node = with_absent_lists_emptied(node, real, path)
        real = None
    entry: Entry = {"type": kind.name.lower()}
    real_values = real_values_mask(node, real)
    entry["values"] = encode_tree(node.values, writer, path, (*route, "values"), real_values)
    marker_route = (*route, kind.marker_name)
    entry[kind.marker_name] = encode_tree(core.marker_of(node), writer, path, marker_route, real)
    if isinstance(node, Windows):
        entry["before"] = core.before_of(node)
    return entry


def _encode_leaf(
    leaf: Any, path: Path, name: str, writer: SafetensorsWriter, real: Array | None
) -> Entry:
    """The entry of an array or a scalar. An array's tensor is called `name`."""
    if isinstance(leaf, np.ndarray):
        if type(leaf) not in (np.ndarray, np.memmap):
            fix = "Use np.asarray, if its values are all that you need."
            raise unsavable(path, f"the array subclass {type(leaf).__name__}", fix)
        if leaf.dtype.kind in "OT":
            return encode_objects(core.keep_present(leaf, real), path, name, writer)
    elif backends.of(leaf) is backends.NUMPY:  # That back end also takes all that is no array.
        if real is not None:  # A mask is passed only if it hides a value, here the only one.
            return _encode_leaf(zero_like(leaf), path, name, writer, None)
        return {"type": "scalar", "value": encode_value(leaf, path)}
    return encode_array(leaf, path, name, writer, real)


class TreeDecoder:
    """Builds the tree of a file from its entries. `depth` is always how deeply an entry is nested.

    A data set leaves the arrays on disk, by overriding the first four methods.
    """

    def __init__(self, reader: SafetensorsReader) -> None:
        self.reader = reader

    def array(self, entry: Entry, path: Path) -> Any:
        return decode_array(entry, path, self.reader)

    def objects(self, entry: Entry, path: Path) -> Any:
        return decode_objects(entry, path, self.reader)

    def buffer(self, entry: Entry, path: Path, depth: int) -> Any:
        state = self._batch(read_member(entry, "state", dict), path, depth + 1)
        try:
            Buffer._batchtree_check_record(state)
        except ValueError as error:
            raise _damaged_at(path, error) from None
        return Buffer._batchtree_from_record(state)

    def fault_in(self, node: Wrapper) -> str | None:
        """What is wrong with a wrapper that has been decoded, in words; None if nothing is."""
        limit = None if self.reader.reads_all else _LENGTHS_CHECKED
        return core.fault_in(node, limit)

    def tree(self, entry: Any, path: Path = (), depth: int = 0) -> Tree:
        """The tree that an entry of any type describes."""
        if depth > core.MAX_DEPTH:
            raise damaged(f"the tree is nested more than {core.MAX_DEPTH} levels deep")
        type_name = read_member(entry, "type", str)
        if type_name == "array":
            return self.array(entry, path)
        if type_name == "objects":
            return self.objects(entry, path)
        if type_name == "batch":
            return self._batch(entry, path, depth)
        if type_name == "dataclass":
            fields = self._fields(entry, path, depth)
            try:
                return instance_from_json(entry, fields)
            except ValueError as error:
                raise _damaged_at(path, error) from None
        if type_name == "buffer":
            return self.buffer(entry, path, depth)
        if type_name in _WRAPPERS:
            return self._wrapper(entry, path, depth)
        if type_name == "tuple":
            entries = read_member(entry, "items", list)
            items = [self.tree(item, (*path, i), depth + 1) for i, item in enumerate(entries)]
            return decode_tuple(entry, items)
        if type_name == "static":
            return Static(decode_value(read_member(entry, "value", dict)))
        if type_name == "scalar":
            return decode_value(read_member(entry, "value", dict))
        if type_name == "none":
            return None
        raise damaged(f"{core.show(path)} has the unknown type {type_name[:20]!r}")

    def _wrapper(self, entry: Entry, path: Path, depth: int) -> Tree:
        kind, make_wrapper = _WRAPPERS[entry["type"]]
        values_entry = read_member(entry, "values", dict)
        marker_entry = read_member(entry, kind.marker_name, dict)
        values = self.tree(values_entry, path, depth + 1)
        marker = self.tree(marker_entry, path, depth + 1)
        node = make_wrapper(values, marker)
        fault = self.fault_in(node)
        if fault:
            raise _damaged_at(path, fault)
        if kind is not core.WINDOWS or entry.get("before") is None:
            return node
        before = read_member(entry, "before", int)
        shape = shape_of(marker)
        if not (shape and core.NO_BEFORE <= before < shape[-1]):
            raise _damaged_at(path, f"`before` is {before}, for windows of shape {shape}")
        return core.make_windows(values, marker, before)

    def _batch(self, entry: Entry, path: Path, depth: int) -> Tree:
        """A Batch, of the subclass that the entry names if the program has defined that."""
        fields = self._fields(entry, path, depth)
        if "class" not in entry:
            return core.make_batch(fields)
        classes = core.classes_named(core.NODE_CLASSES.classes, read_member(entry, "class", str))
        return core.make_batch(fields, next(iter(classes), None))

    def _fields(self, entry: Entry, path: Path, depth: int) -> dict[str, Tree]:
        fields: dict[str, Tree] = {}
        for pair in read_member(entry, "fields", list):
            if type(pair) is not list or len(pair) != 2:
                raise damaged(f"a field of {core.show(path)} is not a key and a tree")
            key_text, child_entry = pair
            key = decode_text(key_text)
            if key in fields:
                raise damaged(f"{core.show((*path, key))} is there twice")
            fields[key] = self.tree(child_entry, (*path, key), depth + 1)
        return fields


def _damaged_at(path: Path, fault: object) -> ValueError:
    return damaged(f"in {core.show(path)}, {fault}")
