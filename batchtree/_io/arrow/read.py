"""Arrow columns as trees whose leaves are yet to be padded.

Arrow keeps the items of lists end to end. Each leaf is read that way, as an `Unpadded` that knows
the *slots* of its values: their places in the padded result. `_records.slots` describes those.
"""

import json
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ... import _core as core
from ..._backends.dtypes import Array, Shape
from ..._core import Key, Masked, Path, Static, Tree
from ..._ops.coerce import too_deep
from ..._records.hints import NO_HINTS, Hints
from ..._records.slots import Slots, Unpadded, lists_by_axis
from ..instances import instance_from_json
from . import ray_types
from . import tags as tag
from .columns import ArrowColumn, pyarrow
from .leaves import is_viewable, read_leaf, read_leaf_as, tagged_dtype
from .tags import Tags, tags_of


class ColumnSite(NamedTuple):
    """Where in the result a column's values go."""

    slots: Slots
    #: How many of the slots are in use.
    count_in_use: int
    #: The paths below this one that the user has made optional.
    hints: Hints
    #: Dense axes below the slots. A leaf takes them by a reshape, which needs no copy.
    axes: Shape = ()
    path: Path = ()
    depth: int = 0

    def leaf(self, values: Array) -> Unpadded:
        return Unpadded(values.reshape(self.count_in_use, *self.axes), self.slots)

    def flat_slots(self) -> Slots:
        """Slots with one place for each of the column's values."""
        slots, count = self.slots, self.count_in_use
        for size in self.axes:
            slots = slots.axis(size, count)
            count *= size
        return slots

    def below(self, slots: Slots, column: ArrowColumn) -> "ColumnSite":
        """The site of a column that has one value for each of the `slots` in use."""
        return ColumnSite(slots, column.size, self.hints, (), self.path, self.depth)


def read_column(column: ArrowColumn, tags: Tags, site: ColumnSite) -> Tree:
    """A column as a tree, which is a Masked if the column has nulls or is marked as optional."""
    if site.depth > core.MAX_DEPTH:
        raise too_deep(site.path)
    if tag.MASKED in tags or site.hints.is_optional:
        return _read_masked(column, tags, site._replace(hints=site.hints.past_optional()))
    has_null_type = pyarrow().types.is_null(column.type)
    if has_null_type and tags.get(tag.NODE) == tag.NONE:
        return None
    if has_null_type and tags.get(tag.NODE) in (tag.EMPTY, tag.TUPLE):
        return _container({}, tags, site.path)
    nulls_are_values = tagged_dtype(column, tags, site.path) is not None  # None, or NaT.
    if has_null_type or (not nulls_are_values and column.has_nulls()):
        return _read_masked(column, tags, site)
    values = _read_values(column, tags, site)
    if isinstance(values, Masked) and _is_foreign_fixed_list(column.type):
        # Its items have nulls. The lists get flags too, so that in a join with a part that has a
        # null list, that one does not become a list of nulls.
        return core.make_masked(values, site.leaf(np.ones(column.size, bool)))
    return values


def _read_masked(column: ArrowColumn, tags: Tags, site: ColumnSite) -> Tree:
    valid = column.valid()
    if pyarrow().types.is_null(column.type):
        values = None
    elif is_viewable(column) and tag.DTYPE not in tags and tag.STATIC not in tags:
        values = _read_values(column, tags, site)  # What lies under the nulls becomes padding.
    else:
        present = column.without_nulls()
        values_site = site
        if present is not column:
            values_site = site.below(site.flat_slots().options(valid), present)
        values = _read_values(present, tags, values_site)
    return core.make_masked(values, site.leaf(valid))


def _is_foreign_fixed_list(data_type: Any) -> bool:
    """Whether it is a fixed-size list, other than a batch axis of a Masked that we wrote."""
    is_fixed_list = pyarrow().types.is_fixed_size_list
    if not is_fixed_list(data_type):
        return False
    field = data_type.value_field
    while tag.MASKED not in tags_of(field) and is_fixed_list(field.type):
        field = field.type.value_field
    return tag.MASKED not in tags_of(field)


def _read_values(column: ArrowColumn, tags: Tags, site: ColumnSite) -> Tree:
    """A column as the tree that its type calls for. The caller has dealt with its nulls."""
    types = pyarrow().types
    data_type = column.type
    site = site._replace(depth=site.depth + 1)
    extension = ray_types.extension_name(column, tags)
    if extension == ray_types.PICKLED:
        raise ray_types.pickled_error(site.path)
    if extension in ray_types.FIXED_SHAPE:
        items, shape = ray_types.fixed_shape_items(column, tags, site.path)
        return read_column(items, {}, site._replace(axes=site.axes + shape))
    if extension == ray_types.VARIABLE_SHAPE:
        items, shapes = ray_types.variable_shape_items(column, tags, site.path)

        def read_items(item_slots: Slots) -> Tree:
            return read_column(items, {}, site.below(item_slots, items))

        return lists_by_axis(shapes, site.flat_slots(), read_items)
    if types.is_struct(data_type):
        fields = list(data_type)
        if tags.get(tag.NODE) == tag.BOX and len(fields) == 1:
            return read_column(column.field(0), tags_of(fields[0]), site)
        return read_fields(fields, [column.field(i) for i in range(len(fields))], tags, site)
    if types.is_fixed_size_list(data_type):
        shape, order = _dense_layout(column)
        site = site._replace(axes=site.axes + shape)
        return read_column(column.fixed_items(order), tags_of(data_type.value_field), site)
    if types.is_nested(data_type) and not types.is_union(data_type):
        return _read_lists(column, site)
    return _read_flat(column, tags, site)


def _read_flat(column: ArrowColumn, tags: Tags, site: ColumnSite) -> Tree:
    """A column that is not nested, as a leaf or a Static."""
    path = site.path
    site.hints.by_key((), path, may_add=False)  # Raises for a path that goes on past this leaf.
    dtype = tagged_dtype(column, tags, path)
    values = read_leaf(column, path) if dtype is None else read_leaf_as(column, dtype, path)
    if tag.STATIC in tags:
        value = tag.load_static(tags[tag.STATIC], path)
        cell = tag.static_cell(value, tags[tag.STATIC])
        # Tables with different Statics may have been concatenated under the first one's schema.
        if column.type == pyarrow().scalar(cell).type and (values == np.array(cell, object)).all():
            return Static(value)
    return site.leaf(values)


def _dense_layout(column: ArrowColumn) -> tuple[Shape, Array]:
    """The axes of one fixed-size list or tensor, and the order of its items if not row-major."""
    if column.extension_name != "arrow.fixed_shape_tensor":
        return (column.type.list_size,), None
    shape = tuple(column.extension.shape)
    permutation = column.extension.permutation
    if not permutation or permutation == sorted(permutation):
        return shape, None
    order = np.arange(math.prod(shape)).reshape(shape).transpose(permutation)
    return order.shape, order.ravel()


def _read_lists(column: ArrowColumn, site: ColumnSite) -> Tree:
    items, lengths = column.items()

    def build(slots: Slots) -> Tree:
        inner = site.below(slots, items)
        if not pyarrow().types.is_map(column.type):
            return read_column(items, tags_of(column.type.value_field), inner)
        fields = [field.with_name(name) for field, name in zip(items.type, ("key", "value"))]
        return read_fields(fields, [items.field(0), items.field(1)], {}, inner)

    return site.flat_slots().lists(lengths, build)


def read_fields(
    fields: list[Any], columns: list[ArrowColumn], tags: Tags, site: ColumnSite
) -> Tree:
    """The fields of a struct, or the columns of a table, as a Batch or tuple."""
    names = [field.name for field in fields]
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(
            f"{count} columns are named {core.show((*site.path, name))}, but a Batch has one "
            "field of each name. Rename them first, as with table.rename_columns."
        )
    is_tuple = _is_tuple(names, tags)
    keys: list[Key] = list(range(len(names))) if is_tuple else names
    hints = site.hints.by_key(keys, site.path, may_add=False)
    children = {}
    for key, field, column in zip(keys, fields, columns):
        child_site = site._replace(path=(*site.path, key), hints=hints.get(key, NO_HINTS))
        children[field.name] = read_column(column, tags_of(field), child_site)
    class_json = tags_of(fields[0]).get(tag.FIELD_OF) if fields else None
    if class_json is None or is_tuple:
        return _container(children, tags, site.path)
    try:
        return instance_from_json(json.loads(class_json), children)
    except (ValueError, RecursionError) as error:
        raise tag.bad_tag(tag.FIELD_OF, class_json, (*site.path, names[0])) from error


def _is_tuple(names: list[str], tags: Tags) -> bool:
    """Whether a struct was written from a tuple, and still has the fields of one."""
    if tags.get(tag.NODE) != tag.TUPLE:
        return False
    return tag.NAMEDTUPLE in tags or names == [str(i) for i in range(len(names))]


def _container(children: dict[str, Tree], tags: Tags, path: Path) -> Tree:
    """The Windows, tuple or namedtuple that the tags ask for, if it fits; otherwise a Batch."""
    if tag.WINDOWS in tags and _are_parts_of_windows(children):
        return core.make_windows(children["values"], children["valid"], _before(tags, path))
    if not _is_tuple(list(children), tags):
        return core.make_batch(children)
    if tag.NAMEDTUPLE not in tags:
        return tuple(children.values())
    try:
        return core.named_tuple(tags[tag.NAMEDTUPLE], tuple(children), list(children.values()))
    except ValueError as error:
        raise tag.bad_tag(tag.NAMEDTUPLE, tags[tag.NAMEDTUPLE], path) from error


def _are_parts_of_windows(children: dict[str, Tree]) -> bool:
    valid = children.get("valid")
    has_flags = isinstance(valid, Unpadded) and valid.values.dtype == bool
    return has_flags and children.keys() == {"values", "valid"}


def _before(tags: Tags, path: Path) -> int | None:
    text = tags[tag.WINDOWS]
    if text not in ("null", str(core.NO_BEFORE)) and not text.isdecimal():
        raise tag.bad_tag(tag.WINDOWS, text, path)
    return None if text == "null" else int(text)
