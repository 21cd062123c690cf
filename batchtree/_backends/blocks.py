"""NumPy's work on many items, a block at a time.

An index takes eight bytes for each item, as does a cast to float64, where text takes one. A block
of either takes next to no memory, and stays in the processor's cache.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .dtypes import Array

#: How many items a block has. Unlike those of `Segments.blocks`, it may end within a list.
SIZE = 2**15
#: Beside an item of more bytes than this, its index is too small to matter.
_NARROW_ITEM = 64


def cut(count: int) -> Iterator[slice]:
    """The blocks of so many items."""
    for start in range(0, count, SIZE):
        yield slice(start, min(start + SIZE, count))


def suits(x: Any) -> bool:
    """Whether `x` is a NumPy array of narrow items, which `take` reads without a copy of all."""
    if type(x) is not np.ndarray or x.dtype.kind not in "biufcSUMm":
        return False
    return bool(x.flags.c_contiguous and x.flags.aligned and 0 < x[:1].nbytes <= _NARROW_ITEM)


def take(arrays: list[Array], count: int, index: Iterable[Array]) -> list[Array]:
    """Each array's `count` rows at an index that comes in blocks, and is known to be in range."""
    results = [np.empty((count, *x.shape[1:]), x.dtype) for x in arrays]
    done = 0
    for positions in index:
        for x, result in zip(arrays, results):
            # In its default mode, `take` would go through a buffer.
            x.take(positions, 0, result[done : done + len(positions)], "clip")
        done += len(positions)
    return results


def repeat(x: Array, counts: Array, total: int) -> Array:
    """`x.repeat(counts, 0)`, which has `total` rows. NumPy would widen all the counts at once."""
    result = np.empty((total, *x.shape[1:]), x.dtype)
    done = 0
    for block in cut(len(x)):
        copies = x[block].repeat(counts[block].astype(np.intp, copy=False), 0)
        result[done : done + len(copies)] = copies
        done += len(copies)
    return result


def true_positions(flags: Array) -> Iterator[Array]:
    """The index of the true flags, in blocks."""
    for block in cut(len(flags)):
        (positions,) = flags[block].nonzero()
        positions += block.start
        yield positions


def span_positions(starts: Array, offsets: Array, step: int) -> Iterator[Array]:
    """The index, in blocks, that puts the rows `starts[i]::step` between `offsets[i:i + 2]`."""
    steps = np.arange(0, step * SIZE, step)
    for block in cut(int(offsets[-1])):
        first = offsets.searchsorted(block.start, "right") - 1
        stop = offsets.searchsorted(block.stop)
        bounds = offsets[first : stop + 1] - block.start
        shifts = starts[first:stop] - step * bounds[:-1]
        # The first span and the last may lie partly outside the block.
        bounds[0], bounds[-1] = 0, block.stop - block.start
        positions = shifts.repeat(bounds[1:] - bounds[:-1])
        positions += steps[: len(positions)]
        yield positions
