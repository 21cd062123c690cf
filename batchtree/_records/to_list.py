"""`to_list`: the rows of a tree as plain Python records."""

from itertools import pairwise
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, rank_of
from .._backends.dtypes import Array
from .._core import Path, Tree, Wrapper
from .._ops.coerce import as_tree
from .._ops.foreign import fields_of
from .._ops.index import present_items, select_rows
from .columns import columns_to_rows
from .spec import (
    ArraySpec,
    AxisSpec,
    ConstantSpec,
    FieldsSpec,
    ListSpec,
    OptionalSpec,
    Spec,
    as_spec,
    is_untyped_spec,
)

_IF_TRACED = "Call it on the result, outside the traced function."


@core.may_break_graph
def to_list(tree: Any, /, spec: Any = None) -> Any:
    """The rows as plain records: the inverse of `collate`.

    A Batch row becomes a dict, a Ragged row a list without its padding, and an absent value None.
    A scalar becomes a Python number, an array stays an array, and a registered class keeps its
    type. A record with a scalar in it gives that one record.

    Args:
        tree: The tree.
        spec: From `spec_of` a Gymnasium space, to get that space's own containers and dtypes.

    Examples:
        >>> bt.to_list(bt.collate([{"tokens": [1, 2], "label": 0}, {"tokens": [3]}]))
        [{'label': 0, 'tokens': [1, 2]}, {'label': None, 'tokens': [3]}]
    """
    tree = as_tree(tree)
    core.check_markers(tree, "to_list", _IF_TRACED)
    is_record = any([rank_of(leaf) == 0 for leaf in core.flatten(tree).leaves])
    if is_record:  # Convert it as a batch of one row. A Packed cannot take the new axis.
        tree = select_rows(core.pad_every_packed(tree), None)
    rows = _plain_rows(tree, core.length_of(core.flatten(tree)))
    if spec is not None:
        spec = as_spec(spec)
        rows = [_decoded(row, spec, ()) for row in rows]
    return rows[0] if is_record else rows


def _plain_rows(tree: Tree, count: int) -> list[Any]:
    """The `count` rows of a tree as plain records, converted a column at a time."""
    if core.is_constant(tree):
        return [tree] * count
    if core.is_leaf(tree):
        # Datetimes stay NumPy's, since `tolist` would turn some of them into integers.
        if tree.ndim > 1 or dtypes.kind(backends.dtype_name(tree)) in "Mm":
            return list(tree)
        return list(core.concrete(tree, "to_list", _IF_TRACED).tolist())
    if isinstance(tree, Wrapper):
        return _wrapper_rows(tree, core.concrete(core.marker_of(tree), "to_list", _IF_TRACED))
    children = core.children_of(tree) or {}
    rows = columns_to_rows([_plain_rows(child, count) for child in children.values()], count)
    if isinstance(tree, tuple):
        return [core.make_tuple(type(tree), row) for row in rows]
    records = [dict(zip(children, row)) for row in rows]
    registration = core.REGISTERED.get(type(tree))
    if registration is None:
        return records
    return [registration.build(record, ()) for record in records]


def _wrapper_rows(node: Any, host_marker: Array) -> list[Any]:
    """Each row of a wrapper as a list, or as a value or None. Further batch axes become lists."""
    kind = core.kind_of(node)
    counts = kind.counts(host_marker)
    items = _plain_rows(present_items(node, host_marker), int(counts.sum()))
    rows: list[Any]
    if kind.holds_lists:
        rows = [items[start:stop] for start, stop in pairwise([0, *np.cumsum(counts).tolist()])]
    else:
        remaining = iter(items)
        rows = [next(remaining) if is_valid else None for is_valid in counts.reshape(-1).tolist()]
    # So far all batch axes are flattened into one. Nest them again, from the last.
    for axis in range(host_marker.ndim - 1, 0, -1):
        size = host_marker.shape[axis]
        group_count = np.prod(host_marker.shape[:axis])
        rows = [rows[i * size : (i + 1) * size] for i in range(group_count)]
    return rows


def _decoded(row: Any, spec: Spec, path: Path) -> Any:
    """A plain record in the containers and dtypes that the spec's Gymnasium space uses."""
    if row is None or isinstance(spec, ConstantSpec) or is_untyped_spec(spec):
        return row
    if isinstance(spec, OptionalSpec):
        return _decoded(row, spec.item, path)
    if isinstance(spec, (ListSpec, AxisSpec)) and isinstance(row, list):
        row = [_decoded(item, spec.item, path) for item in row]
    elif isinstance(spec, FieldsSpec) and _has_keys_of(row, spec):
        values = fields_of(row)
        if values is None:  # A tuple, whose keys are its positions.
            values = row
        fields = {key: _decoded(values[key], child, (*path, key)) for key, child in spec.fields}
        if core.is_registered_instance(row):
            return core.with_children(row, fields)
        row = fields
        if spec.is_tuple:
            row = core.make_tuple(spec.cls, list(fields.values()))
    elif isinstance(spec, ArraySpec) and core.is_leaf(row):
        if spec._codec is not None and backends.is_array(row):
            row = backends.host(row)  # A space's samples are NumPy's.
    elif not (isinstance(spec, ArraySpec) and spec.dtype == "object"):
        raise ValueError(
            f"{core.show(path)} is {core.in_words(row)} in the tree, which does not match the "
            "spec. See how they differ with bt.check(tree, spec)."
        )
    return row if spec._codec is None else spec._codec.decode(row)


def _has_keys_of(row: Any, spec: FieldsSpec) -> bool:
    return list(core.children_of(row) or ()) == [key for key, _ in spec.fields]
