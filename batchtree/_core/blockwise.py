"""Moving many narrow items, such as text or tokens, with no index of them all."""

from collections.abc import Callable, Iterable
from typing import Any

from .. import _backends as backends
from .._backends import blocks
from .._backends.dtypes import Array
from .flat import flatten, rebuild
from .node import Tree


def suits_blocks(values: Tree, count: int) -> bool:
    """Whether the functions below take this tree, and are worth it for `count` rows."""
    if count <= blocks.SIZE:
        return False
    flat = flatten(values)
    # A Packed's leaves lack the row axis, and a Windows may have to give up its anchor.
    if flat.plan.has_packed or flat.plan.has_windows or len(flat.leaves) == 0:
        return False
    return all([blocks.suits(backends.as_shared_numpy(leaf)) for leaf in flat.leaves])


def rows_in_blocks(values: Tree, count: int, index: Iterable[Array]) -> Tree:
    """A tree's `count` rows at an index that comes in blocks."""
    return _moved_by_numpy(values, lambda arrays: blocks.take(arrays, count, index))


def repeated_in_blocks(values: Tree, counts: Array, total: int) -> Tree:
    """A tree with each row `counts` times, which makes `total` rows."""
    return _moved_by_numpy(values, lambda arrays: [blocks.repeat(x, counts, total) for x in arrays])


def _moved_by_numpy(values: Tree, move: Callable[[list[Any]], list[Array]]) -> Tree:
    flat = flatten(values)
    moved = move([backends.as_shared_numpy(leaf) for leaf in flat.leaves])
    return rebuild(flat, [backends.to_library_of(x, leaf) for x, leaf in zip(moved, flat.leaves)])
