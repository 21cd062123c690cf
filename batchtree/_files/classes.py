"""The classes of typed batches and namedtuples, which a file names but never imports."""

from collections.abc import Sequence
from typing import Any

from .._tree.namedtuples import class_name, classes_named, named_tuple
from .._tree.protocol import field_names
from .._tree.registry import node_classes
from .entries import Entry, damaged, read


def batch_class(name: str) -> type | None:
    return next(iter(classes_named(node_classes(), name)), None)


def tuple_entry(value: tuple[Any, ...], items: list[Entry]) -> Entry:
    entry: Entry = {"type": "tuple", "items": items}
    if field_names(value) is not None:
        entry.update({"class": class_name(type(value)), "fields": field_names(value)})
    return entry


def decode_tuple(entry: Entry, items: Sequence[Any]) -> tuple[Any, ...]:
    if "class" not in entry:
        return tuple(items)
    fields = tuple(read(entry, "fields", list))
    if len(fields) != len(items) or not all([type(field) is str for field in fields]):
        raise damaged(f"a namedtuple of {len(items)} items lacks a name for each")
    name = read(entry, "class", str)
    try:
        return named_tuple(name, fields, items)
    except ValueError as error:
        raise damaged(str(error)) from None
