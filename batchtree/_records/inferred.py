"""Collating a column whose structure is read from its values."""

from collections.abc import Callable

import numpy as np

from .._ops.coerce import as_tree
from .._ops.join import join, quick_cat
from .._tree.engine import flatten
from .._tree.padding import Packed, Slots, pack_leaves
from .._tree.paths import show
from .._tree.protocol import MaskedNode, StaticNode, Tree, kind_name, make_batch, make_tuple
from .._tree.shapes import row_count
from .._tree.walks import model_container, require_one_sort
from .columns import NONE, Column, has_rows, sort_of_value, unwrap_row
from .hints import NO_HINTS, Hints

_PLAIN_LEAVES = {bool, int, float, str, np.ndarray}


def infer(column: Column, hints: Hints) -> Tree:
    """The column as a tree of `Packed` leaves."""
    if column.types <= _PLAIN_LEAVES and column.values and not any(hints):
        return _stacked(column)
    if any([issubclass(cls, StaticNode) for cls in column.types]):
        require_one_sort(column.values, column.path, column.slots.name_of)
        return column.values[0]
    if column.has_wrappers():
        if len(column.types) == 1 and not hints.is_optional:
            # Stacking keeps what the rows know even where they hold nothing: dtypes and widths.
            rows = join(column.values, 0, True, "mask", None, column.path, column.slots.name_of)
            return pack_leaves(rows, column.slots)
        was_masked = any([isinstance(value, MaskedNode) for value in column.values])
        hints = hints._replace(optional=(*hints.optional, ())) if was_masked else hints
        column = column.replaced([unwrap_row(value) for value in column.values])
    if NONE in column.types or hints.is_optional:
        hints = hints.past_optional()
        return column.masked(lambda x: infer(x, hints) if x.values or hints.optional else None)
    if not column.values:
        return _records(column, hints) if hints.optional else Packed(np.zeros(0), column.slots)
    sort = _common_sort(column)
    if hints.is_ragged and sort in ("array", "record", "scalar"):
        return ragged_rows(column, pack_leaves)
    if sort == "list" or (sort == "tuple" and hints.is_ragged):
        return _lists(column, hints)
    if sort == "record":
        return _records(column, hints)
    if sort == "tuple":
        return _tuples(column, hints)
    hints.by_key((), column.path, False)  # A path that goes on from here is unknown.
    return _stacked(column)


def _common_sort(column: Column) -> str:
    if len(column.types) == 1:
        return sort_of_value(column.values[0])
    examples = dict(zip(map(type, column.values), column.values))
    sorts = {sort_of_value(value) for value in examples.values()}
    if len(sorts) == 1:
        return sorts.pop()
    if sorts == {"array", "scalar"}:
        return "array"
    # Beside a list, an array with rows is one too.
    each = ["list" if has_rows(value) else sort_of_value(value) for value in column.values]
    each = ["scalar" if sort == "array" else sort for sort in each]
    for i, sort in enumerate(each):
        if sort != each[0]:
            raise column.conflict(0, i)
    return each[0]


def _stacked(column: Column) -> Tree:
    if not column.types <= _PLAIN_LEAVES:
        column = column.replaced([as_tree(value, column.path) for value in column.values])
    return Packed(column.stacked(), column.slots)


def _lists(column: Column, hints: Hints) -> Tree:
    if not column.types <= {list}:
        if all([has_rows(value) or len(value) == 0 for value in column.values]):
            return ragged_rows(column, pack_leaves)  # The arrays know their item shape and dtype.
        hints = hints.past_ragged()
    lengths = column.lengths()

    def build(slots: Slots) -> Tree:
        items = column.items(slots, int(lengths.sum()))
        # A `ragged` path to lists of arrays is about those arrays.
        goes_on = hints.is_ragged and any([has_rows(x) or type(x) is list for x in items.values])
        return infer(items, hints if goes_on else hints.past_ragged())

    return column.ragged(lengths, build)


def ragged_rows(column: Column, finish: Callable[[Tree, Slots], Tree]) -> Tree:
    """A Ragged from values that have rows: `finish` gets them end to end, and their slots."""
    rows = quick_cat(column.values)
    if rows is not None:
        return column.ragged(column.lengths(), lambda slots: finish(rows, slots))
    trees = [as_tree(value, column.path) for value in column.values]
    counts = [row_count(flatten(tree)) for tree in trees]
    if None in counts:
        i = counts.index(None)
        raise ValueError(
            f"{show(column.path)} is ragged, but in {column.slots.name_of(i)} it is "
            f"{kind_name(column.values[i])} with no rows of one length. Pass a list or an array."
        )
    rows = join(trees, 0, False, "mask", None, column.path, column.slots.name_of)
    return column.ragged(np.array(counts, np.int64), lambda slots: finish(rows, slots))


def _records(column: Column, hints: Hints) -> Tree:
    columns = column.fields()
    below = hints.by_key(columns, column.path, True)
    absent = [None] * len(column.values)
    fields = {
        str(key): infer(column.child(key, columns.get(str(key), absent)), below.get(key, NO_HINTS))
        for key in sorted({*columns, *below})
    }
    cls = next(iter(column.types)) if len(column.types) == 1 else None
    return make_batch(fields, cls)


def _tuples(column: Column, hints: Hints) -> Tree:
    values = column.values
    if len(set(map(len, values))) > 1 or len(column.types) > 1:
        try:
            require_one_sort(values, column.path, column.slots.name_of)
        except ValueError as error:
            raise ValueError(f"{error} A tuple is structure: use a list for a sequence.") from None
    cls = type(model_container(values)) if len(column.types) > 1 else type(values[0])
    below = hints.by_key(range(len(values[0])), column.path, False)
    items = [infer(column.child(i, x), below.get(i, NO_HINTS)) for i, x in enumerate(zip(*values))]
    return make_tuple(cls if hasattr(cls, "_fields") else tuple, items)
