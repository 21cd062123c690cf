"""What Arrow's types cannot say about a field, kept in that field's metadata.

A field's metadata follows its column through `select`, `rename_columns` and Parquet, where a
description of the whole table would go stale. Tags are hints: a column may have been cast, joined
or concatenated since, and then the data wins.
"""

import json
import math
from typing import Any, TypeAlias

from ... import _core as core
from ..._core import Path
from .columns import pyarrow

Tags: TypeAlias = dict[str, str]

_PREFIX = "batchtree."

#: The column is a Masked, even if it has no nulls.
MASKED = "masked"
#: The column is the whole tree, which is not a Batch.
ROOT = "root"
#: The column was an array of this dtype, and its nulls were None or NaT.
DTYPE = "dtype"
#: The value of a Static, as JSON.
STATIC = "static"
#: A namedtuple's class, as "module:qualified.name".
NAMEDTUPLE = "namedtuple"
#: The registered class that the column is a field of, as JSON. The root has no field of its own.
FIELD_OF = "field_of"
#: The column is a Windows, as a struct of `values` and `valid`. This is its `before`, as JSON.
WINDOWS = "windows"
#: What a column of nulls or a struct stands for: None, an empty Batch, a tuple, or a box. A box is
#: a struct of one field that gives a Masked its nulls, where the values need nulls of their own.
NODE = "node"
NONE, EMPTY, TUPLE, BOX = "none", "empty", "tuple", "box"
#: Arrow's own keys, for an extension type that is not registered. They are only read.
EXTENSION, EXTENSION_METADATA = "ARROW:extension:name", "ARROW:extension:metadata"


def tagged_field(name: str, data_type: Any, tags: Tags) -> Any:
    metadata = {_PREFIX + key: value for key, value in tags.items()}
    return pyarrow().field(name, data_type, metadata=metadata or None)


def tags_of(field: Any) -> Tags:
    """A field's tags without their prefix, and Arrow's keys for an extension type."""
    metadata = field.metadata
    if not metadata:
        return {}
    prefix = _PREFIX.encode()
    return {
        key.removeprefix(prefix).decode(errors="replace"): value.decode(errors="replace")
        for key, value in metadata.items()
        if key.startswith((prefix, b"ARROW:extension:"))
    }


def dump_static(value: Any, path: Path) -> str:
    """A Static's value as JSON, with a list for a tuple and `{"bytes": hex}` for bytes."""

    def plain(item: Any) -> Any:
        if type(item) is tuple:
            return [plain(part) for part in item]
        if type(item) is bytes:
            return {"bytes": item.hex()}
        if item is None or type(item) in (bool, int, float, str):
            return item
        raise TypeError(
            f"{core.show(path)} is Static({value!r}), and Arrow has no form for "
            f"{type(item).__name__}. Use None, bool, int, float, str, bytes or tuples of those, or "
            "bt.drop it."
        )

    return json.dumps(plain(value))


def load_static(text: str, path: Path) -> Any:
    def restored(item: Any) -> Any:
        if isinstance(item, list):
            return tuple([restored(part) for part in item])
        return bytes.fromhex(item["bytes"]) if isinstance(item, dict) else item

    try:
        return restored(json.loads(text))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise bad_tag(STATIC, text, path) from error


def static_cell(value: Any, text: str) -> Any:
    """What each row of a Static's column holds: the value if Arrow has it, or else its JSON."""
    is_int64 = type(value) is int and -(2**63) <= value < 2**63
    is_float = type(value) is float and not math.isnan(value)  # Cells are compared when read.
    is_utf8 = type(value) is str and not any(["\ud800" <= char <= "\udfff" for char in value])
    arrow_has_it = is_int64 or is_float or is_utf8 or type(value) in (bool, bytes)
    return value if arrow_has_it else text


def bad_tag(key: str, text: str, path: Path) -> ValueError:
    return ValueError(
        f"{core.show(path)} has the metadata {_PREFIX}{key}={text[:60]!r}, which to_arrow does not "
        "write. Remove it with pyarrow's Field.remove_metadata."
    )
