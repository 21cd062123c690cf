"""Trees as the JSON nodes of a file's header."""

from typing import Any

import numpy as np

from .. import _backends as backends
from .._nodes.wrappers import Static
from .._ops.coerce import too_deep
from .._tree.classes import described, rebuilt
from .._tree.kinds import MASKED, RAGGED, Kind, unsupported
from .._tree.markers import fault_in
from .._tree.namedtuples import class_name
from .._tree.packed import PACKED
from .._tree.paths import dotted, show
from .._tree.protocol import (
    MAX_DEPTH,
    PUBLIC,
    Path,
    StaticNode,
    Tree,
    WrapperNode,
    children_of,
    has_named_fields,
    is_instance,
    kind_of,
    make_batch,
)
from ..replay._buffer import Buffer, as_fields, from_fields
from .arrays import decode_array, decode_objects, encode_array, encode_objects
from .container import Entry, Reader, Writer, damaged, decode_text, encode_text, read, unsavable
from .values import batch_class, decode_constant, decode_tuple, encode_constant, tuple_entry

# A mapped load checks this many lengths or offsets of each node, so that its cost has a bound.
_LENGTHS_CHECKED = 2**20
#: The "type" of each kind of wrapper in a file.
_WRAPPERS = {"ragged": RAGGED, "masked": MASKED, "packed": PACKED}


def encode_tree(tree: Tree, writer: Writer, path: Path = (), route: Path = ()) -> Entry:
    """The entry of a tree, whose arrays are added to `writer`.

    `route` is `path` with the steps into each wrapper. It names the tensors.
    """
    if len(route) > MAX_DEPTH:
        raise too_deep(path)
    if has_named_fields(tree):
        fields = [
            [encode_text(key), encode_tree(child, writer, (*path, key), (*route, key))]
            for key, child in (children_of(tree) or {}).items()
        ]
        if is_instance(tree):
            writer.require_version(2)
            return {"type": "dataclass", **described(tree), "fields": fields}
        named = {} if type(tree) is PUBLIC["Batch"] else {"class": class_name(type(tree))}
        return {"type": "batch", **named, "fields": fields}
    if isinstance(tree, WrapperNode):
        entry: Entry = {"type": _type_of(kind_of(tree), path)}
        if kind_of(tree) is PACKED:
            writer.require_version(2)
        for key, child in tree.__dict__.items():
            entry[key] = encode_tree(child, writer, path, (*route, key))
        fault = fault_in(tree)  # Raw tree_map can make one that `load` would refuse.
        if fault:
            raise ValueError(
                f"Cannot save {show(path)}: {fault}. Change data with bt.apply, which, unlike "
                "bt.tree_map, leaves `lengths`, `offsets` and `valid` alone."
            )
        return entry
    if isinstance(tree, StaticNode):
        return {"type": "static", "value": encode_constant(tree.value, path, writer)}
    if isinstance(tree, tuple):
        items = [encode_tree(x, writer, (*path, i), (*route, i)) for i, x in enumerate(tree)]
        return tuple_entry(tree, items)
    if isinstance(tree, Buffer):
        writer.require_version(2)
        state = as_fields(tree)
        try:
            return {"type": "buffer", "state": encode_tree(state, writer, path, route)}
        except TypeError as error:
            error.add_note("A buffer's fields cannot be dropped. Use pickle for this one.")
            raise
    if tree is None:
        return {"type": "none"}
    return _encode_leaf(tree, path, dotted(route) or "data", writer)


def _type_of(kind: Kind, path: Path) -> str:
    for name, known in _WRAPPERS.items():
        if known is kind:
            return name
    raise unsupported(kind, "save", path)


def _encode_leaf(leaf: Any, path: Path, name: str, writer: Writer) -> Entry:
    if isinstance(leaf, np.ndarray):
        if type(leaf) not in (np.ndarray, np.memmap):
            fix = "Use np.asarray, if its values are all that you need."
            raise unsavable(path, f"the array subclass {type(leaf).__name__}", fix)
        if leaf.dtype.kind in "OT":
            return encode_objects(leaf, path, name, writer)
    elif backends.of(leaf) is backends.NUMPY:
        return {"type": "scalar", "value": encode_constant(leaf, path, writer)}
    return encode_array(leaf, path, name, writer)


class Decoder:
    """Builds the tree of a file. A subclass may put something else in the place of its arrays."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def array(self, entry: Entry, path: Path) -> Any:
        return decode_array(entry, path, self.reader)

    def objects(self, entry: Entry, path: Path) -> Any:
        return decode_objects(entry, path, self.reader)

    def buffer(self, entry: Entry, path: Path, depth: int) -> Any:
        state = self._batch(read(entry, "state", dict), path, depth + 1)
        try:
            return from_fields(state)
        except ValueError as error:
            raise damaged(f"in {show(path)}, {error}") from None

    def fault_in(self, node: WrapperNode) -> str | None:
        return fault_in(node, None if self.reader.reads_all else _LENGTHS_CHECKED)

    def tree(self, entry: Any, path: Path = (), depth: int = 0) -> Tree:
        if depth > MAX_DEPTH:
            raise damaged(f"the tree is nested more than {MAX_DEPTH} levels deep")
        kind = read(entry, "type", str)
        if kind == "array":
            return self.array(entry, path)
        if kind == "objects":
            return self.objects(entry, path)
        if kind == "batch":
            return self._batch(entry, path, depth)
        if kind == "dataclass":
            fields = self._fields(entry, path, depth)
            try:
                return rebuilt(entry, fields)
            except ValueError as error:
                raise damaged(f"in {show(path)}, {error}") from None
        if kind == "buffer":
            return self.buffer(entry, path, depth)
        if kind in _WRAPPERS:
            parts = [read(entry, key, dict) for key in ("values", _WRAPPERS[kind].marker_name)]
            node = _WRAPPERS[kind].make(*[self.tree(x, path, depth + 1) for x in parts])
            fault = self.fault_in(node)
            if fault:
                raise damaged(f"in {show(path)}, {fault}")
            return node
        if kind == "tuple":
            items = enumerate(read(entry, "items", list))
            return decode_tuple(entry, [self.tree(x, (*path, i), depth + 1) for i, x in items])
        if kind in ("static", "scalar"):
            value = decode_constant(read(entry, "value", dict))
            return Static(value) if kind == "static" else value
        if kind != "none":
            raise damaged(f"{show(path)} has the unknown type {kind[:20]!r}")
        return None

    def _batch(self, entry: Entry, path: Path, depth: int) -> Tree:
        fields = self._fields(entry, path, depth)
        cls = batch_class(read(entry, "class", str)) if "class" in entry else None
        return make_batch(fields, cls)

    def _fields(self, entry: Entry, path: Path, depth: int) -> dict[str, Tree]:
        fields: dict[str, Tree] = {}
        for pair in read(entry, "fields", list):
            if type(pair) is not list or len(pair) != 2:
                raise damaged(f"a field of {show(path)} is not a key and a tree")
            key = decode_text(pair[0])
            if key in fields:
                raise damaged(f"{show((*path, key))} is there twice")
            fields[key] = self.tree(pair[1], (*path, key), depth + 1)
        return fields
