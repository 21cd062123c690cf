"""Arrays whose items vary in size: `dtype=object` and NumPy's StringDType.

NumPy keeps their items on the heap, so they cannot be views of a file, and are read whole.
"""

import math
from typing import Any

import numpy as np

from .._backends.interface import Array
from .._tree.paths import show
from .._tree.protocol import Path
from .constants import decode_constant, encode_constant
from .container import Reader, Writer
from .dtypes import from_bytes, to_bytes
from .entries import Entry, damaged, from_json, read, read_sizes, to_json

_NONE, _STR, _BYTES, _CONSTANT = range(4)


def encode_objects(x: Array, path: Path, name: str, writer: Writer) -> Entry:
    entry: Entry = {"type": "objects", "shape": x.shape}
    if x.dtype.kind == "T":
        entry["string_dtype"] = options = {"coerce": x.dtype.coerce}
        if hasattr(x.dtype, "na_object"):
            options["na_object"] = encode_constant(x.dtype.na_object, path)
    kinds, data, ends = bytearray(), bytearray(), []
    for item in x.reshape(-1).tolist():
        if type(item) is str:
            kinds.append(_STR)
            data += item.encode("utf-8", "surrogatepass")
        elif type(item) is bytes:
            kinds.append(_BYTES)
            data += item
        elif item is None:
            kinds.append(_NONE)
        else:
            kinds.append(_CONSTANT)
            data += to_json(encode_constant(item, path)).encode()
        ends.append(len(data))
    offsets = to_bytes(np.array([0, *ends], np.int64))
    return {
        **entry,
        "size": len(data),
        "kinds": writer.add(f"{name}.kinds", "U8", x.shape, lambda: [kinds]),
        "offsets": writer.add(f"{name}.offsets", "I64", (x.size + 1,), lambda: [offsets]),
        "bytes": writer.add(f"{name}.bytes", "U8", (len(data),), lambda: [data]),
    }


def decode_objects(entry: Entry, path: Path, reader: Reader) -> Array:
    shape, size = read_sizes(entry, "shape"), read(entry, "size", int)
    count = math.prod(shape)
    kinds = reader.take(read(entry, "kinds", str), "U8", shape)
    offsets = reader.take(read(entry, "offsets", str), "I64", (count + 1,))
    data = reader.take(read(entry, "bytes", str), "U8", (size,)).tobytes()
    offsets = from_bytes(offsets, np.dtype(np.int64), (count + 1,))
    if offsets[0] != 0 or offsets[-1] != size or (offsets[1:] < offsets[:-1]).any():
        raise damaged(f"the offsets of {show(path)} do not rise from 0 to {size}")
    bounds = offsets.tolist()
    try:
        items = [
            data[start:end].decode("utf-8", "surrogatepass")
            if kind == _STR
            else _other_item(kind, data[start:end], path)
            for kind, start, end in zip(kinds.tolist(), bounds, bounds[1:])
        ]
    except UnicodeDecodeError:
        raise damaged(f"a string in {show(path)} is not valid UTF-8") from None
    x = np.fromiter(items, object, count)
    if "string_dtype" in entry:
        x = x.astype(_string_dtype(read(entry, "string_dtype", dict)))
    return x.reshape(shape)


def _other_item(kind: int, data: bytes, path: Path) -> Any:
    if kind == _BYTES:
        return data
    if kind == _CONSTANT:
        return decode_constant(from_json(data, f"an item of {show(path)}"))
    if kind != _NONE or data:
        raise damaged(f"an item of {show(path)} is of kind {kind}, with {len(data)} bytes")
    return None


def _string_dtype(options: Entry) -> Any:
    missing = {"na_object": decode_constant(options["na_object"])} if "na_object" in options else {}
    return np.dtypes.StringDType(coerce=read(options, "coerce", bool), **missing)
