"""Trees on disk, as safetensors files. docs/files.md specifies the format."""

import os
import stat
import zlib
from typing import Any

import numpy as np

from .. import _backends as backends
from .._nodes.wrappers import Static
from .._ops.coerce import as_tree, too_deep
from .._tree.kinds import MASKED, RAGGED, Kind, fault_in, unsupported
from .._tree.namedtuples import class_name
from .._tree.paths import dotted, show
from .._tree.protocol import (
    MAX_DEPTH,
    PUBLIC,
    BatchNode,
    Path,
    StaticNode,
    Tree,
    WrapperNode,
    kind_of,
    make_batch,
)
from .._tree.tracing import breaks_graph
from .arrays import decode_array, decode_objects, encode_array, encode_objects
from .atomic import write_atomically
from .container import (
    Entry,
    Reader,
    Writer,
    damaged,
    decode_text,
    encode_text,
    from_json,
    read,
    to_json,
    unsavable,
)
from .values import batch_class, decode_constant, decode_tuple, encode_constant, tuple_entry

_VERSION = 1
_VERSION_KEY, _TREE_KEY, _CHECKSUM_KEY = "batchtree.version", "batchtree.tree", "batchtree.crc32"


@breaks_graph
def save(tree: Any, path: str | os.PathLike[str]) -> None:
    """Write a tree to one safetensors file, atomically.

    If the process dies or the disk fills, the old file stays whole, and trees that were loaded
    from it keep their values either way. Nothing is pickled: a file holds nodes, tuples, `None`,
    arrays, numbers, strings, bytes, and dates and times.

    Args:
        tree: The tree. Its arrays may be of any library, and on any device.
        path: The file. One that exists keeps its permissions, and a symbolic link is followed.

    Raises:
        TypeError: If the tree holds any other kind of object. Nothing has been written.
        OSError: If the file cannot be written.

    Examples:
        >>> steps = bt.Batch(obs=np.zeros((2, 4)), tokens=bt.pad([[5, 6], [7]]))
        >>> bt.save(steps, "steps.safetensors")
        >>> bt.load("steps.safetensors") == steps
        True
    """
    name = _file_name(path, "bt.save(tree, path)")
    writer = Writer()
    text = to_json(encode_tree(as_tree(tree), writer))
    header = writer.lay_out(
        {_VERSION_KEY: str(_VERSION), _CHECKSUM_KEY: _checksum(text), _TREE_KEY: text}
    )
    write_atomically(name, lambda file: writer.write(file, header))


def load(path: str | os.PathLike[str], *, mmap: bool = True) -> Any:
    """Open a file that `save` wrote.

    Leaves come back in the library that they were saved from, on the CPU. Writing into one never
    changes the file. No code that the file names is imported or run: a `TypedBatch` subclass or a
    namedtuple keeps its class only if the program has already defined it.

    Args:
        path: The file.
        mmap: Whether to map the file, so that rows are read only when they are used. Arrays of
            Python objects, such as strings, are always read at once. With `False`, everything is
            read now, and the tree no longer depends on the file.

    Raises:
        ValueError: If the file is truncated, damaged, not from `save`, or in a newer format.

    Examples:
        >>> bt.save({"id": np.arange(1000), "x": torch.ones(1000)}, "rows.safetensors")
        >>> rows = bt.load("rows.safetensors")[[900, 7]]
        >>> rows.id, rows.x
        (array([900,   7]), tensor([1., 1.]))
    """
    name = _file_name(path, "bt.load(path)")
    mode = os.stat(name).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # Opening a pipe could block for ever.
        raise ValueError(f"Cannot load {name!r}. It is a pipe or a device. Copy it to a file.")
    with open(name, "rb") as file:
        try:
            reader = Reader(file, mmap)
            text = _tree_text(reader.metadata)  # First, as a newer format may be laid out anew.
            reader.check_layout()
            tree = decode_tree(from_json(text, "the tree"), reader)
            reader.require_all_taken()
        except ValueError as error:
            raise ValueError(f"Cannot load {name!r}. {error}") from None
    return tree


def _file_name(path: Any, usage: str) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(
            f"`path` must be a string or a pathlib.Path, got {type(path).__name__}. Call {usage}."
        )
    return os.fsdecode(path)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _tree_text(metadata: dict[str, Any]) -> str:
    if _VERSION_KEY not in metadata:
        raise ValueError(
            f"It is a safetensors file, but not from bt.save: it has no '{_VERSION_KEY}'. Read it "
            "with the safetensors package, and pass the arrays to bt.Batch or bt.record."
        )
    version = read(metadata, _VERSION_KEY, str)
    if version != str(_VERSION):
        if version.isdecimal() and len(version) < 10 and int(version) > _VERSION:
            raise ValueError(
                f"It is in format version {version}, but this batchtree reads up to version "
                f"{_VERSION}. Upgrade batchtree."
            )
        raise damaged(f"its format version is {version[:20]!r}")
    text = read(metadata, _TREE_KEY, str)
    if _checksum(text) != read(metadata, _CHECKSUM_KEY, str):
        raise damaged("the tree in its header does not match its checksum")
    return text


# A mapped load checks this many lengths of each Ragged, so that its cost has a bound.
_LENGTHS_CHECKED = 2**20
#: The "type" of each kind of wrapper in a file.
_WRAPPERS = {"ragged": RAGGED, "masked": MASKED}


def encode_tree(tree: Tree, writer: Writer, path: Path = (), route: Path = ()) -> Entry:
    """The entry of a tree, whose arrays are added to `writer`.

    `route` is `path` with the steps into each Ragged and Masked. It names the tensors.
    """
    if len(route) > MAX_DEPTH:
        raise too_deep(path)
    if isinstance(tree, BatchNode):
        fields = [
            [encode_text(key), encode_tree(child, writer, (*path, key), (*route, key))]
            for key, child in tree.__dict__.items()
        ]
        named = {} if type(tree) is PUBLIC["Batch"] else {"class": class_name(type(tree))}
        return {"type": "batch", **named, "fields": fields}
    if isinstance(tree, WrapperNode):
        entry: Entry = {"type": _type_of(kind_of(tree), path)}
        for key, child in tree.__dict__.items():
            entry[key] = encode_tree(child, writer, path, (*route, key))
        fault = fault_in(tree)  # Raw tree_map can make one that `load` would refuse.
        if fault:
            raise ValueError(
                f"Cannot save {show(path)}: {fault}. Change data with bt.apply, which, unlike "
                "bt.tree_map, leaves `lengths` and `valid` alone."
            )
        return entry
    if isinstance(tree, StaticNode):
        return {"type": "static", "value": encode_constant(tree.value, path)}
    if isinstance(tree, tuple):
        items = [encode_tree(x, writer, (*path, i), (*route, i)) for i, x in enumerate(tree)]
        return tuple_entry(tree, items)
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
        return {"type": "scalar", "value": encode_constant(leaf, path)}
    return encode_array(leaf, path, name, writer)


def decode_tree(entry: Any, reader: Reader, path: Path = (), depth: int = 0) -> Tree:
    if depth > MAX_DEPTH:
        raise damaged(f"the tree is nested more than {MAX_DEPTH} levels deep")
    kind = read(entry, "type", str)
    if kind == "array":
        return decode_array(entry, path, reader)
    if kind == "objects":
        return decode_objects(entry, path, reader)
    if kind == "batch":
        return _decode_batch(entry, reader, path, depth)
    if kind in _WRAPPERS:
        parts = [read(entry, key, dict) for key in ("values", _WRAPPERS[kind].marker_name)]
        node = _WRAPPERS[kind].make(*[decode_tree(x, reader, path, depth + 1) for x in parts])
        fault = fault_in(node, _LENGTHS_CHECKED if reader.mapped else None)
        if fault:
            raise damaged(f"in {show(path)}, {fault}")
        return node
    if kind == "tuple":
        items = enumerate(read(entry, "items", list))
        return decode_tuple(
            entry, [decode_tree(item, reader, (*path, i), depth + 1) for i, item in items]
        )
    if kind in ("static", "scalar"):
        value = decode_constant(read(entry, "value", dict))
        return Static(value) if kind == "static" else value
    if kind != "none":
        raise damaged(f"{show(path)} has the unknown type {kind[:20]!r}")
    return None


def _decode_batch(entry: Entry, reader: Reader, path: Path, depth: int) -> Tree:
    fields: dict[str, Tree] = {}
    for pair in read(entry, "fields", list):
        if type(pair) is not list or len(pair) != 2:
            raise damaged(f"a field of {show(path)} is not a key and a tree")
        key = decode_text(pair[0])
        if key in fields:
            raise damaged(f"{show((*path, key))} is there twice")
        fields[key] = decode_tree(pair[1], reader, (*path, key), depth + 1)
    return make_batch(fields, batch_class(read(entry, "class", str)) if "class" in entry else None)
