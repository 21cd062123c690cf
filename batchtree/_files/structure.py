"""A tree as JSON that refers to tensors, and back."""

from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, shape_of
from .._nodes.static import Static
from .._ops.coerce import too_deep
from .._tree.namedtuples import class_name
from .._tree.paths import dotted, places, show
from .._tree.protocol import (
    MAX_DEPTH,
    PUBLIC,
    BatchNode,
    Path,
    RaggedNode,
    StaticNode,
    Tree,
    WrapperNode,
    is_leaf,
    kind_name,
    make_batch,
    make_masked,
    make_ragged,
    marker_of,
)
from .arrays import decode_array, encode_array
from .classes import batch_class, decode_tuple, tuple_entry
from .constants import decode_constant, encode_constant
from .container import Reader, Writer
from .entries import Entry, damaged, decode_text, encode_text, read, unsavable
from .objects import decode_objects, encode_objects

# A mapped load checks this many lengths of each Ragged, so that its cost has a bound.
_LENGTHS_CHECKED = 2**20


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
        entry: Entry = {"type": "ragged" if isinstance(tree, RaggedNode) else "masked"}
        for key, child in tree.__dict__.items():
            entry[key] = encode_tree(child, writer, path, (*route, key))
        fault = _fault(tree, None)  # Raw tree_map can make one that `load` would refuse.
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
    if kind in ("ragged", "masked"):
        marker_name, make = ("lengths", make_ragged) if kind == "ragged" else ("valid", make_masked)
        parts = [read(entry, key, dict) for key in ("values", marker_name)]
        node = make(*[decode_tree(part, reader, path, depth + 1) for part in parts])
        fault = _fault(node, _LENGTHS_CHECKED if reader.mapped else None)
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


def _fault(node: WrapperNode, limit: int | None) -> str | None:
    """What is wrong with a Ragged or Masked, if anything. At most `limit` lengths are read."""
    is_ragged = isinstance(node, RaggedNode)
    marker = marker_of(node)
    name, kinds = ("lengths", "iu") if is_ragged else ("valid", "b")
    found = backends.dtype_name(marker) if is_leaf(marker) else kind_name(marker)
    if dtypes.kind(found) not in kinds:
        return f"`{name}` is {found}, not {'integers' if is_ragged else 'booleans'}"
    needed = shape_of(marker)
    rank = len(needed) + is_ragged
    for place in places(node.values, ("values",)):
        shape = shape_of(place.leaf)
        needed += shape[len(needed) : rank]  # The first leaf sets `max_len`.
        if len(shape) < rank or shape[:rank] != needed:
            axes = ", ".join(map(str, [*needed, "max_len"][:rank]))
            return f"{show(place.path)} has shape {shape}, but must start with [{axes}]"
    if not is_ragged:
        return None
    lengths = backends.host(marker).reshape(-1)[:limit]
    low, high = int(lengths.min(initial=0)), int(lengths.max(initial=0))
    width = needed[-1] if len(needed) == rank else high
    if low < 0 or high > width:
        return f"`lengths` holds {low if low < 0 else high}, but there is room for 0 to {width}"
    return None
