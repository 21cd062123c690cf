"""Single values as JSON, with their exact type: scalars, and what a Static holds."""

import base64
import datetime as dt
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .._ops.coerce import too_deep
from .._tree.protocol import MAX_DEPTH, Path
from .classes import decode_tuple, tuple_entry
from .dtypes import carrier_of, from_bytes, name_of, numpy_dtype, to_bytes
from .entries import Entry, damaged, decode_text, encode_text, read, to_json, unsavable

_FIX = "Convert it to numbers, strings or bytes, or leave it out with bt.drop."


def _to_base64(data: Any) -> str:
    return base64.b64encode(data).decode()


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _to_counts(delta: dt.timedelta) -> list[int]:
    return [delta.days, delta.seconds, delta.microseconds]


# Each type's name in a file, the JSON types of its value, and how to write and read that.
_Codec = tuple[str, tuple[type, ...], Callable[[Any], Any], Callable[[Any], Any]]
_CODECS: dict[type, _Codec] = {
    bool: ("bool", (bool,), bool, bool),
    int: ("int", (str,), hex, lambda text: int(text, 16)),  # Python limits decimal digits.
    float: ("float", (str,), repr, float),
    complex: ("complex", (str,), repr, complex),
    str: ("str", (str, list), encode_text, decode_text),
    bytes: ("bytes", (str,), _to_base64, _from_base64),
    np.str_: ("numpy.str", (str, list), encode_text, lambda text: np.str_(decode_text(text))),
    np.bytes_: ("numpy.bytes", (str,), _to_base64, lambda text: np.bytes_(_from_base64(text))),
    dt.date: ("date", (str,), dt.date.isoformat, dt.date.fromisoformat),
    dt.time: ("time", (str,), dt.time.isoformat, dt.time.fromisoformat),
    dt.datetime: ("datetime", (str,), dt.datetime.isoformat, dt.datetime.fromisoformat),
    dt.timedelta: ("timedelta", (list,), _to_counts, lambda counts: dt.timedelta(*counts)),
}
_BY_NAME = {codec[0]: codec for codec in _CODECS.values()}


def encode_constant(value: Any, path: Path, depth: int = 0) -> Entry:
    if depth > MAX_DEPTH:
        raise too_deep(path)
    if value is None:
        return {"type": "none"}
    cls = type(value)
    if cls in _CODECS:
        name, _, write, _ = _CODECS[cls]
        entry = {"type": name, "value": write(value)}
        if cls is dt.datetime or cls is dt.time:
            if not isinstance(value.tzinfo, dt.timezone | None):
                fix = "Give it a fixed offset, as with `.astimezone(datetime.UTC)`."
                raise unsavable(path, f"the time zone {value.tzinfo!r}", fix)
            if value.fold:
                entry["fold"] = True
        return entry
    if isinstance(value, np.generic) and carrier_of(name_of(value.dtype)):
        data = _to_base64(to_bytes(np.asarray(value)))
        return {"type": "numpy", "dtype": name_of(value.dtype), "value": data}
    if cls is tuple or cls is frozenset or (isinstance(value, tuple) and hasattr(cls, "_fields")):
        items = [encode_constant(item, path, depth + 1) for item in value]
        if cls is frozenset:  # Sorted, so that equal trees give equal files.
            return {"type": "frozenset", "items": sorted(items, key=to_json)}
        return tuple_entry(value, items)
    raise unsavable(path, f"an object of type {cls.__name__}", _FIX)


def decode_constant(entry: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise damaged(f"a value is nested more than {MAX_DEPTH} levels deep")
    kind = read(entry, "type", str)
    if kind == "none":
        return None
    if kind in ("tuple", "frozenset"):
        items = [decode_constant(item, depth + 1) for item in read(entry, "items", list)]
        return decode_tuple(entry, items) if kind == "tuple" else frozenset(items)
    try:
        if kind == "numpy":
            return _numpy_scalar(entry["dtype"], _from_base64(entry["value"]))
        _, json_types, _, parse = _BY_NAME[kind]
        if type(entry["value"]) not in json_types:
            raise TypeError(kind)
        value = parse(entry["value"])
        return value.replace(fold=1) if entry.get("fold") and "time" in kind else value
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise damaged(f"{reprlib.repr(entry)} is not a valid value") from None


def _numpy_scalar(dtype: str, data: bytes) -> Any:
    carrier = carrier_of(dtype)
    if carrier is None or carrier.item_size != len(data) or dtype.startswith(("str", "bytes")):
        raise ValueError(dtype)
    return from_bytes(data, numpy_dtype(dtype), ())[()]
