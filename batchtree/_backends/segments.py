"""NumPy's kernels for lists that lie end to end. None of them makes an index for each item.

NumPy has two such kernels of its own, `ufunc.reduceat` and `repeat`. For any other, the lists of
one length are gathered into a matrix, and the kernel runs along its rows.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from . import numpy_backend
from .dtypes import Array

#: The temporary arrays for this many values stay in the processor's cache.
_BLOCK_SIZE = 2**17
#: Gathering the lists of one length pays if that gives this many values, on average.
_WORTH_GATHERING = 2**7
#: `reduceat` goes down one column at a time, which is slow for items of this many values.
_WIDE_ITEM = 16
#: One call of NumPy costs about as much as two more passes over this many values.
_LONG_LIST = 2**8
#: Fewer binary searches than this cost less than the steps of `_true_before`.
_FEW_SEARCHES = 2**9


class Segments:
    """The lists that checked, int64 `offsets` mark. An array `x` has their items and no padding."""

    def __init__(self, offsets: Array) -> None:
        self.offsets = offsets
        self.starts = offsets[:-1]
        self.item_count = int(offsets[-1])

    @cached_property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.starts

    def blocks(self, x: Array) -> Iterator[tuple["Segments", slice, slice]]:
        """The lists in runs that suit the cache, each with the lists and the items it covers."""
        if x.size <= 2 * _BLOCK_SIZE:
            yield self, slice(None), slice(None)
            return
        step = max(_BLOCK_SIZE * len(x) // x.size, 1)
        cuts = self.offsets.searchsorted(np.arange(0, self.item_count, step))
        cuts = cuts[self.offsets[cuts] < self.item_count]  # No run is of empty lists alone.
        rows = np.unique(np.append(cuts, len(self.starts))).tolist()
        for first, stop in pairwise(rows):
            offsets = self.offsets[first : stop + 1]
            yield Segments(offsets - offsets[0]), slice(first, stop), slice(offsets[0], offsets[-1])

    def cut_into_runs(self, size: int) -> tuple["Segments", "Segments"]:
        """The lists cut into runs of at most `size` items; and each list as a list of its runs.

        Each list is cut from its own start, so that equal lists get equal sums wherever they lie.
        """
        run_counts = -(-self.lengths // size)  # Rounded up.
        lists_of_runs = Segments(np.append(0, run_counts.cumsum()))
        starts = self.starts.repeat(run_counts) + size * lists_of_runs.positions()
        return Segments(np.append(starts, self.item_count)), lists_of_runs

    def reduce(self, op: str, x: Array) -> Array:
        """Each list's "sum", "prod", "max", "min" or "any", in the dtype of `x`.

        The extreme of an empty list is 0. `reduceat` adds in pairs, so a long sum does not drift.
        """
        ufunc = numpy_backend.UFUNCS[op]
        out = np.empty((len(self.starts), *x.shape[1:]), x.dtype.newbyteorder("="))
        if math.prod(x.shape[1:]) >= _WIDE_ITEM and self.suit_gathering(x.size // _WIDE_ITEM):
            x = np.ascontiguousarray(x)
            for length, rows in self.by_length:
                out[rows] = numpy_backend.reduce(op, _gathered(x, self.starts[rows], length), (1,))
        else:
            # `reduceat` refuses the starts of empty lists at the end, and gives others an item.
            stop = self.starts.searchsorted(self.item_count)
            ufunc.reduceat(x, self.starts[:stop], 0, out.dtype, out[:stop])
        out[self.empty_rows] = ufunc.identity or 0
        return out

    @cached_property
    def empty_rows(self) -> Array:
        return (self.offsets[1:] == self.starts).nonzero()[0]

    def list_numbers(self) -> Array:
        """The number of each item's list."""
        return np.arange(len(self.starts)).repeat(self.lengths)

    def positions(self) -> Array:
        """Each item's position in its list."""
        positions = np.arange(self.item_count)
        positions -= self.starts.repeat(self.lengths)
        return positions

    def count_true(self, flags: Array) -> Array:
        """How many flags are true in each list."""
        return np.diff(self.offsets_of_true(flags))

    def offsets_of_true(self, flags: Array) -> Array:
        """The offsets that the lists would have with only the items whose flags are true."""
        return _true_before(flags, self.offsets)

    def true_items(self, flags: Array) -> tuple[Array, Array]:
        """The numbers of the items whose flags are true, and the offsets of each list's share."""
        (hits,) = flags.nonzero()
        if len(self.offsets) < _FEW_SEARCHES:
            return hits, hits.searchsorted(self.offsets)
        return hits, _true_before(flags, self.offsets)

    def first_extremes(self, op: str, x: Array) -> Array:
        """Each list's "argmax" or "argmin", with a call for each, which suits long ones."""
        find = getattr(np.ndarray, op)
        bounds = pairwise(self.offsets.tolist())
        return np.array([find(x[start:stop]) if stop > start else 0 for start, stop in bounds])

    @property
    def are_long(self) -> bool:
        """Whether a call of NumPy for each list costs less than a few passes over all items."""
        return self.item_count >= _LONG_LIST * len(self.starts)

    def first_true(self, flags: Array) -> Array:
        """The position of each list's first true flag, or else its length."""
        return np.concatenate([run._first_true(flags[at]) for run, _, at in self.blocks(flags)])

    def _first_true(self, flags: Array) -> Array:
        hits, offsets = self.true_items(flags)
        hits = np.append(hits, self.item_count)  # So that every list has one at or after its start.
        return np.minimum(hits.take(offsets[:-1]) - self.starts, self.lengths)

    @cached_property
    def by_length(self) -> list[tuple[int, Array]]:
        """Each length but 0 that some lists have, with the numbers of those lists."""
        longest = numpy_backend.largest(self.lengths)
        # NumPy sorts integers of up to 16 bits in linear time.
        rows = self.lengths.astype(np.min_scalar_type(longest)).argsort(stable=True)
        in_order = self.lengths.take(rows)
        (firsts,) = (in_order != np.append(0, in_order[:-1])).nonzero()
        bounds = pairwise([*firsts.tolist(), len(rows)])
        return [(in_order.item(start), rows[start:stop]) for start, stop in bounds]

    def suit_gathering(self, size: int) -> bool:
        """Whether work on `size` values is quicker with one call for each length of list."""
        return size >= 8 * _WORTH_GATHERING and size >= _WORTH_GATHERING * len(self.by_length)

    def map(self, fn: Callable[[Array], Array], x: Array, dtype: Any) -> Array:
        """Each list's result of `fn`, which keeps the shape of a matrix with a list in each row."""
        x = np.ascontiguousarray(x)
        out = np.empty(x.shape, dtype)
        for length, rows in self.by_length:
            starts = self.starts[rows]
            _put_rows(out, starts, fn(_gathered(x, starts, length)))
        return out

    def argsort(self, keys: Array) -> Array:
        """The numbers of the items, with each list in its stable order and NaN last."""
        if not self.suit_gathering(keys.size):
            return np.lexsort((keys, self.starts.repeat(self.lengths)))
        dtype = np.int32 if self.item_count < 2**31 else np.int64  # The keys may be mere bytes.
        order = self.map(numpy_backend.argsort, keys, dtype)
        order += self.starts.astype(dtype).repeat(self.lengths)
        return order


def _true_before(flags: Array, positions: Array) -> Array:
    """For each position, how many of the flags before it are true.

    The flags are packed into words of 64 bits, so the running total has one term for each word.
    """
    words = np.zeros(len(flags) // 64 + 1, "<u8")
    packed = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    totals = np.bitwise_count(words).cumsum(dtype=np.int64)
    word_numbers = positions >> 6
    # Take off the true flags of each position's own word that lie at it, or after it.
    later_bits = words.take(word_numbers)
    later_bits >>= positions.astype(np.uint8) & 63
    counts = totals.take(word_numbers)
    counts -= np.bitwise_count(later_bits)
    return counts


def interleaved(parts: list[Array], lengths: Array) -> Array:
    """The first list of each part, then the second of each, and so on.

    The parts have one dtype and item shape, and `lengths` has a column for each of them.
    """
    count = len(parts)
    numbers = np.tile(np.arange(count, dtype=np.min_scalar_type(count)), len(lengths))
    part_of_item = numbers.repeat(lengths.reshape(-1))
    out = np.empty((len(part_of_item), *parts[0].shape[1:]), parts[0].dtype)
    # With each item as one element, a write through a mask copies whole runs at once.
    items = _windows(out, 1)
    for i, part in enumerate(parts):
        items[part_of_item == i] = _windows(np.ascontiguousarray(part), 1)
    return out


def has_plain_bytes(x: Any) -> bool:
    """Whether `x` is a NumPy array with some values, which can be moved as mere bytes."""
    return type(x) is np.ndarray and x.size > 0 and x.dtype.kind in "biufcSU" and x.itemsize > 0


def _windows(x: Array, length: int) -> Array:
    """A view of a contiguous `x` whose element `i` is the bytes of `x[i : i + length]`."""
    step = x.nbytes // len(x)
    return np.ndarray(len(x) - length + 1, f"V{length * step}", x, strides=(step,))


def _gathered(x: Array, starts: Array, length: int) -> Array:
    """A matrix of the lists of this length at `starts`. It may be a view of the contiguous `x`."""
    if len(starts) == 1 or length * x.nbytes >= len(x) * 2**31:  # No dtype has that many bytes.
        lists = [x[None, start : start + length] for start in starts.tolist()]
        return lists[0] if len(lists) == 1 else np.concatenate(lists)
    return _windows(x, length)[starts].view(x.dtype).reshape(len(starts), length, *x.shape[1:])


def _put_rows(out: Array, starts: Array, matrix: Array) -> None:
    """The inverse of `_gathered`: write the rows of `matrix` into `out`, at `starts`."""
    length = matrix.shape[1]
    if len(starts) == 1 or length * out.nbytes >= len(out) * 2**31:
        for start, row in zip(starts.tolist(), matrix):
            out[start : start + length] = row
        return
    windows = _windows(out, length)
    windows[starts] = np.ascontiguousarray(matrix, out.dtype).reshape(-1).view(windows.dtype)
