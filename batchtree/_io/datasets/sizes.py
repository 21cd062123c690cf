"""The memory that rows take, and a pass over a data set in parts of a bounded size."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import _core as core
from ..._core import Path, Tree
from ..._ops.coerce import too_deep
from .rows import Rows, as_array
from .store import Store

#: The objects that a file can hold, and that hold others.
CONTAINERS = (dict, list, tuple)
#: The most rows in a part.
PART_ROWS = 2**18
#: The rows in the first part, and the factor by which a part may outgrow the one before.
_GROWTH = 16


def read_in_parts(store: Store, rows: Rows, part_bytes: int) -> Iterator[Tree]:
    """The rows in order, about `part_bytes` at a time, as `store.read` gives them.

    A shard's mean row says how many rows fit. But a view may have picked the largest, so parts also
    start small, and grow by the memory that the last part took.
    """
    start = 0
    count = _GROWTH
    while start < len(rows):
        numbers = rows.sliced(slice(start, start + count)).numbers()
        estimates = store.row_bytes[store.shard_numbers(as_array(numbers))].cumsum()
        count = max(1, int(estimates.searchsorted(part_bytes)))
        part = store.read(numbers[:count])
        yield part
        start += count
        rows_that_fit = count * part_bytes // max(bytes_in(part), 1)
        count = max(1, min(rows_that_fit, _GROWTH * count, PART_ROWS))


def bytes_in(tree: Tree) -> int:
    size = 0
    for place, leaf in core.placed_leaves(tree):
        size += core.byte_size(leaf)
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OT":
            size += _bytes_in_items(leaf.reshape(-1).tolist(), place.path, 0)
    return size


def _bytes_in_items(items: Any, path: Path, depth: int) -> int:
    """The size of some objects that lie inside `depth` containers, and of all that they contain."""
    if depth > core.MAX_DEPTH + 1:
        raise too_deep(path)
    size = sum(map(sys.getsizeof, items))
    if any([issubclass(cls, CONTAINERS) for cls in set(map(type, items))]):
        for item in items:
            if isinstance(item, CONTAINERS):
                contents = [*item, *item.values()] if isinstance(item, dict) else item
                size += _bytes_in_items(contents, path, depth + 1)
    return size
