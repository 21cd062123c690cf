"""Records that have no leaves, such as `{}`, beside records that have some.

To `cat`, an empty Batch only holds a place, so it would make `{"a": {}}` a row with no `a`. A data
set gives what `collate` of all its records would, however they were cut into batches and shards.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends.dtypes import Shape
from ..._core import Batch, Masked, NameOf, Packed, Path, Ragged, Static, Tree, Wrapper


def can_be_absent(tree: Tree) -> bool:
    """Whether flags can say that a row lacks this tree. Every row has a tree of only Statics."""
    if core.flatten(tree).leaves:
        return True
    return not any([isinstance(part, Static) for _, part in core.parts_of(tree)])


def are_all_records(trees: Iterable[Tree]) -> bool:
    """Whether the trees, where there are any, are Batches or optional Batches.

    Beside these, an empty Batch is a record that lacks their fields, as in `collate`. Beside
    anything else, it only holds a place.
    """
    values = [tree.values if isinstance(tree, Masked) else tree for tree in trees]
    return all([x is None or core.has_named_fields(x) for x in values])


def has_record_without_leaves(tree: Tree) -> bool:
    records = [core.inside_wrappers(part) for _, part in core.parts_of(tree)]
    return any([isinstance(x, Batch) and not core.flatten(x).leaves for x in records])


def no_leaves(name: str) -> ValueError:
    return ValueError(
        f"{name} has no leaves, so it cannot say how many rows it has: records such as "
        '{"a": {}} would be lost. Give each record a field with a value, such as an id, or leave '
        "it out if it has no records."
    )


def form_conflict(
    path: Path, a: str, a_name: str, b: str, b_name: str, *, may_be_opaque: bool = True
) -> ValueError:
    fix = "Give it one type in both, or leave it out."
    if path and may_be_opaque:
        fix += f' To keep its values as they are, pass opaque=["{core.dotted(path)}"] to `collate`.'
    return ValueError(f"{core.show(path)} is {a} in {a_name} but {b} in {b_name}. {fix}")


def _form(tree: Tree, batch_shape: Shape) -> list[Any]:
    """What must agree for a join: "lists" for each level of lists, and then the items' key.

    The form ends early at a level that has no values, since those could be of any form.
    """
    if tree is None or isinstance(tree, Static) or math.prod(batch_shape) == 0:
        return []
    if not isinstance(tree, Wrapper):
        return [core.pairing_key(tree)]
    inner = _form(tree.values, _batch_shape_of_values(tree))
    return inner if isinstance(tree, Masked) else ["lists", *inner]


def _require_one_form(trees: list[Tree], shapes: list[Shape], path: Path, name_of: NameOf) -> None:
    forms = list(map(_form, trees, shapes))
    fullest = max(forms, key=len)
    for i, form in enumerate(forms):
        if form != fullest[: len(form)]:
            a, b = sorted([i, forms.index(fullest)])
            words = [core.in_words(trees[j]) for j in (a, b)]
            raise form_conflict(path, words[0], name_of(a), words[1], name_of(b))


def with_records_kept(
    trees: list[Tree], batch_shapes: list[Shape], name_of: NameOf, path: Path = ()
) -> list[Tree]:
    """What some batches have at one path, such that `join` takes `{}` for a record, and no gap.

    Each `{}` gets the others' keys, with None. Where the record is optional, it also gets flags.
    Trees whose forms differ, such as a record and a string, raise.
    """
    _require_one_form(trees, batch_shapes, path, name_of)
    values = list(map(core.inside_wrappers, trees))
    found = [i for i, x in enumerate(values) if core.children_of(x) is not None]
    records = [values[i] for i in found]
    shapes = [_batch_shape_inside(trees[i], batch_shapes[i]) for i in found]
    fields = [dict(core.children_of(record) or {}) for record in records]
    for key in {key for children in fields for key in children}:
        column = [children.get(key) for children in fields]
        column = with_records_kept(column, shapes, lambda i: name_of(found[i]), (*path, key))
        for record, children, child in zip(records, fields, column):
            if key in children or isinstance(record, Batch):
                children[key] = child
    trees = list(trees)
    for i, record, children in zip(found, records, fields):
        trees[i] = _rewrapped(trees[i], core.with_children(record, children))
    is_optional = any([tree is None or isinstance(tree, Masked) for tree in trees])
    if is_optional and are_all_records(trees):
        for i in found:
            if isinstance(trees[i], Batch) and can_be_absent(trees[i]):
                trees[i] = core.make_masked(trees[i], np.ones(batch_shapes[i], bool))
    return trees


def _batch_shape_inside(tree: Tree, batch_shape: Shape) -> Shape:
    """The batch shape of the values inside all of a tree's wrappers, given the tree's own."""
    while isinstance(tree, Wrapper):
        batch_shape = _batch_shape_of_values(tree)
        tree = tree.values
    return batch_shape


def _batch_shape_of_values(tree: Wrapper) -> Shape:
    marker = backends.host(core.marker_of(tree))
    if isinstance(tree, Packed):
        return (int(marker[-1]),)
    return (*marker.shape, tree.max_len) if isinstance(tree, Ragged) else tuple(marker.shape)


def _rewrapped(tree: Tree, values: Tree) -> Tree:
    if not isinstance(tree, Wrapper):
        return values
    return core.rewrap(tree, _rewrapped(tree.values, values), core.marker_of(tree))
