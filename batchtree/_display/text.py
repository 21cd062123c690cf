"""The `repr` of a tree: a bounded outline of its fields, which the HTML shows too.

`sampling` explains wrappers, markers and present values.
"""

import dataclasses
import reprlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .. import _core as core
from .._backends.dtypes import Shape
from .._core import Batch, Static, Tree, Windows, Wrapper
from .preview import ABSENT, preview
from .sampling import (
    LeafInfo,
    Marker,
    Markers,
    Sample,
    capacity_of,
    examine,
    examine_marker,
    is_random_key,
    leaves_in,
    read,
    sample_marker,
    shapes_in,
    why_markers_unusable,
    why_unreadable,
)
from .words import aligned, brief, counted, key_text, one_line, percent

_MAX_FIELDS, _MAX_LEVELS = 75, 12
#: The name of what a wrapper holds, unless that is a group. A key like it is shown in quotes.
VALUES = ".values"


@dataclasses.dataclass
class Field:
    """One line of the outline: a leaf, a constant, a wrapper, or a group of fields."""

    name: str
    tree: Tree
    #: The markers of the wrappers around the field.
    markers: Markers
    #: This and the next three are the text of the columns after the name.
    type_name: str = ""
    shape: str = ""
    library: str = ""
    note: str = ""
    #: The array, if its present values can be read.
    leaf: LeafInfo | None = None
    #: For a wrapper, its own marker, and a sample of its lengths or flags if that can be read.
    marker: Marker | None = None
    marker_sample: Sample | None = None
    children: list["Field"] = dataclasses.field(default_factory=list)
    #: How many of the group's fields are not among `children`.
    omitted: int = 0
    is_leaf: bool = False

    @property
    def label(self) -> str:
        """The type's name, but none for a plain group of fields, whose children say enough."""
        return "" if self.type_name == "Batch" and not self.note else self.type_name

    @property
    def inner_markers(self) -> Markers:
        return self.markers if self.marker is None else (*self.markers, self.marker)


@core.breaks_graph
@reprlib.recursive_repr()  # An object in the tree may print the tree.
def render_text(tree: Tree) -> str:
    return outline_text(outline(tree, _MAX_FIELDS))


def outline_text(root: Field) -> str:
    heading = f"{root.type_name} {extent(root, batch_shape(root))}".rstrip()
    if root.note:
        heading += f": {root.note}" if root.marker else f" ({root.note})"
    lines = list(_lines(root, "  "))
    in_columns = iter(aligned([line for line in lines if isinstance(line, tuple)]))
    body = [line if isinstance(line, str) else next(in_columns) for line in lines]
    return "\n".join([heading, *body])


def _lines(group: Field, indent: str) -> Iterator[tuple[str, ...] | str]:
    """The cells of each field, and between them the lines that stand outside the columns."""
    for field in group.children:
        yield indent + field.name, field.label, field.shape, field.library, field.note
        yield from _lines(field, indent + "  ")
    if group.omitted:
        yield indent + omission(group)


def outline(tree: Tree, limit: int) -> Field:
    """The tree's root, with at most `limit` fields below it. The upper levels are filled first."""
    root = _field("", tree, ())
    max_per_group = limit * 2 // 3
    level = [root]
    for _ in range(_MAX_LEVELS):
        groups = [field for field in level if field.omitted]
        queue = [(group, islice(_children(group.tree)[1], max_per_group)) for group in groups]
        level = []
        while queue and limit:  # The groups take turns, so that a wide one crowds out no other.
            group, children = queue.pop(0)
            if (entry := next(children, None)) is not None:
                name, child = entry
                field = _field(name, child, group.inner_markers)
                group.children.append(field)
                group.omitted -= 1
                limit -= 1
                level.append(field)
                queue.append((group, children))
    return root


def _children(tree: Tree) -> tuple[int, Iterator[tuple[str, Tree]]]:
    """How many children there are, and each with its name. A wrapper's fields count as its own."""
    if isinstance(tree, Wrapper):
        if not _is_group(tree.values):
            return 1, iter([(VALUES, tree.values)])
        tree = tree.values
    if isinstance(tree, (tuple, list)):
        keys = getattr(tree, "_fields", range(len(tree)))  # A named tuple has names.
        return len(tree), zip(map(key_text, keys), tree)
    fields = tree if isinstance(tree, dict) else core.children_of(tree) or {}
    return len(fields), zip(map(key_text, fields), fields.values())


def _is_group(tree: Tree) -> bool:
    return isinstance(tree, (Batch, tuple, list, dict)) or core.is_registered_instance(tree)


def _class_name(tree: Tree) -> str:
    return one_line(type(tree).__name__, 24)


def _field(name: str, tree: Tree, markers: Markers) -> Field:
    field = Field(name, tree, markers, _class_name(tree))
    try:
        if tree is None:
            field.type_name = "None"
        elif isinstance(tree, Static):
            field.note = brief(tree.value)
        elif isinstance(tree, Wrapper):
            field.omitted = _children(tree)[0]
            _fill_wrapper(field, tree)
        elif _is_group(tree):
            field.omitted = _children(tree)[0]
            field.note = "" if field.omitted else "empty"
        else:
            field.is_leaf = True
            _fill_leaf(field, examine(tree))
    except Exception:  # A repr that raised would hide the error that it was called to explain.
        field.note = "<unreadable>"
    return field


def _fill_leaf(field: Field, leaf: LeafInfo) -> None:
    field.type_name = leaf.dtype
    if leaf.shape is None:  # It is no array, so only a Masked with a single flag can hide it.
        masks = [marker for marker in field.markers if marker.leaf.kind == "b" and not marker.rank]
        is_absent = any([mask.is_readable and not mask.leaf.value for mask in masks])
        field.note = ABSENT if is_absent else brief(leaf.value)
        return
    field.shape, field.library = brief_shape(leaf.shape), leaf.library
    reason = why_unreadable(leaf, field.markers) or ("random keys" if is_random_key(leaf) else "")
    field.note = f"<{reason}>" if reason else preview(leaf, field.markers)
    field.leaf = None if reason else leaf


def _fill_wrapper(field: Field, node: Wrapper) -> None:
    field.marker = marker = examine_marker(node)
    if _is_group(node.values) and type(node.values) is not Batch:
        field.type_name += f"[{_class_name(node.values)}]"
    if marker.leaf.shape is None:  # The marker is no array.
        field.note = f"{marker.name}={brief(marker.leaf.value)}"
        return
    field.shape = "" if marker.shape is None else brief_shape(marker.shape)
    field.library = marker.leaf.library
    reason = marker.fault or marker.leaf.obstacle
    reason = reason or why_markers_unusable(marker.shape or (), field.markers)
    if not reason and not marker.is_readable:
        reason = marker.leaf.dtype
    if reason:
        field.note = f"{marker.name} <{reason}>"
    else:
        field.marker_sample = found = sample_marker(marker, field.markers)
        field.note = _lengths_note(found) if marker.kind.holds_lists else _valid_note(found)
    if isinstance(node, Windows) and node.before is not None:
        field.note += f", anchor at {node.before}"
    if marker.has_offsets:
        if field.marker_sample is not None:
            field.note += _items_note(node, field.marker_sample, field.inner_markers)
    elif marker.kind.holds_lists:
        first = next(leaves_in(node.values), None)
        if first and first.shape and len(first.shape) > marker.rank:
            field.note += f", padded to {first.shape[marker.rank]}"


def _items_note(node: Wrapper, lengths: Sample, markers: Markers) -> str:
    """For a Packed, whose marker is the last of `markers`: how many items its lists hold."""
    # Each Packed's items end at the offset where the one around it ends. The rest is padding.
    end = -1
    for marker in markers:
        if marker.has_offsets:
            end = int(read(marker.leaf, (end,)))
    if lengths.is_complete:
        items = counted(int(lengths.values.sum()), "item")
    elif all([marker.has_offsets for marker in markers]):
        items = counted(end, "item")
    else:  # Some may be in absent rows.
        items = f"at most {counted(end, 'item')}"
    capacity = capacity_of(node.values) or 0
    return f", {items}, padded to {capacity:,}" if capacity > end else f", {items}"


def _lengths_note(lengths: Sample) -> str:
    sampled = "" if lengths.is_complete else " in a sample"
    if not len(lengths.values):
        return f"no lists{sampled}"
    low, high = lengths.values.min(), lengths.values.max()
    return (f"length {low}" if low == high else f"lengths {low} to {high}") + sampled


def _valid_note(valid: Sample) -> str:
    present, total = int(valid.values.sum()), len(valid.values)
    if not total:
        return "no rows" if valid.is_complete else "no rows in a sample"
    if not valid.is_complete:
        return f"{percent(present, total)} present in a sample"
    return f"{present:,} of {total:,} present ({percent(present, total)})"


def brief_shape(shape: Shape) -> str:
    return one_line(str(shape), 48)


def batch_shape(root: Field) -> Shape | None:
    """As `tree.shape`, for any leaves at all; None if there are none."""
    if root.marker is not None:
        return root.marker.shape
    shapes: list[Any] = shapes_in(root.tree)
    shared = []
    for sizes in zip(*shapes):
        # As text: to compare symbolic sizes would constrain them.
        if len(set(map(str, sizes))) > 1:
            break
        shared.append(sizes[0])
    return tuple(shared) if shapes else None


def extent(root: Field, shape: Shape | None) -> str:
    """The words after the class's name in a heading."""
    if shape is None:
        return ""
    if shape:
        # A wrapper's own `shape` goes on, past these axes.
        return f"of {'batch shape' if root.marker else 'shape'} {brief_shape(shape)}"
    if root.marker:
        return "(one list)" if root.marker.kind.holds_lists else "(one record)"
    has_rows = all(shapes_in(root.tree))
    return "(one record: its fields differ in length)" if has_rows else "(one record)"


def omission(field: Field) -> str:
    return f"... {counted(field.omitted, 'more field' if field.children else 'field')}"
