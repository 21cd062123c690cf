"""Runs of consecutive rows in many shards, and gathering their bytes.

A read costs in proportion to its runs, however many rows or shards the data set has.
"""

from typing import Any

import numpy as np

from ... import _core as core
from ..._backends.dtypes import Array
from ..._core import Spans
from ..files.container import TensorLocation
from .checks import BlockChecker, CheckedShards

#: Up to this many bytes in the mean run, a map is quicker than a system call for each. Longer runs
#: share few pages, and each new page of a map costs a fault.
_SHORT_RUN = 2**11
#: Beyond this many runs, each shard's are read together, lest it be opened again and again.
_FEW_RUNS = 256
#: Each run is a Python object until it is joined, so this bounds the memory that they take.
_RUNS_AT_ONCE = 2**14


class Runs:
    """Run `i` is `lengths[i]` rows of shard number `shards[i]`, from its row `starts[i]` on.

    `count` is the number of rows in all. No run is empty, so if there are as many rows as runs,
    each run is one row. That is the usual case for a shuffled minibatch, and has short cuts.
    """

    __slots__ = ("count", "lengths", "shards", "starts")

    def __init__(
        self, shards: Array, starts: Array, lengths: Array, count: int | None = None
    ) -> None:
        self.shards = shards
        self.starts = starts
        self.lengths = lengths
        self.count = int(lengths.sum()) if count is None else count

    def __getitem__(self, idx: Any) -> "Runs":
        return Runs(self.shards[idx], self.starts[idx], self.lengths[idx])

    def scaled(self, factor: int) -> "Runs":
        """The same runs in a flattened array, in which each row has become `factor` rows."""
        if factor == 1:
            return self
        return merged_runs(self.shards, self.starts * factor, self.lengths * factor)

    def per_row(self, per_run: Array) -> Array:
        """Repeat each run's value for each of its rows."""
        return per_run if self.count == len(per_run) else per_run.repeat(self.lengths)

    def rows(self) -> Array:
        """The position of each row in its shard."""
        if self.count == len(self.starts):
            return self.starts
        return Spans(self.starts, self.lengths).positions()


def merged_runs(shards: Array, starts: Array, lengths: Array, count: int | None = None) -> Runs:
    """Runs with the empty ones left out, and those that follow on from each other joined.

    `count` is the sum of the lengths, if the caller has it.
    """
    # On small arrays, `count_nonzero` is quicker than `all` and `any`.
    if np.count_nonzero(lengths) < len(lengths):
        is_used = lengths > 0
        shards, starts, lengths = shards[is_used], starts[is_used], lengths[is_used]
    follows_on = starts[1:] == (starts + lengths)[:-1]
    if np.count_nonzero(follows_on):
        is_break = ~follows_on | (shards[1:] != shards[:-1])
        firsts = np.flatnonzero(np.append(True, is_break))
        return Runs(shards[firsts], starts[firsts], np.add.reduceat(lengths, firsts), count)
    return Runs(shards, starts, lengths, count)


class TensorReader:
    """Reads rows of `row_bytes` bytes from a tensor that some shards have.

    `tensors` has its location by shard number. The private methods take, for each run, the shard's
    number, and the bytes of that file at which the run starts and ends.
    """

    def __init__(
        self, shards: CheckedShards, tensors: dict[int, TensorLocation], row_bytes: int
    ) -> None:
        self._shards = shards
        self._checker = BlockChecker(shards, tensors)
        self._row_bytes = row_bytes
        #: For each shard, the tensor's first byte and its size; 0 if the shard lacks it.
        self._starts = np.zeros(len(shards), np.int64)
        self.sizes = np.zeros(len(shards), np.int64)
        for i, tensor in tensors.items():
            self._starts[i] = tensor.start
            self.sizes[i] = tensor.end - tensor.start

    def read(self, runs: Runs) -> Array:
        """The bytes of the runs, end to end, once they have passed their checksums."""
        total_bytes = runs.count * self._row_bytes
        if not total_bytes:
            return np.empty(0, np.uint8)
        run_count = len(runs.starts)
        starts = self._starts[runs.shards] + runs.starts * self._row_bytes
        ends = starts + runs.lengths * self._row_bytes
        self._checker.check(runs.shards, starts, ends)
        if total_bytes > run_count * _SHORT_RUN:
            return self._read_long(runs.shards, starts, ends)
        if run_count <= _FEW_RUNS:
            return np.frombuffer(self._read_short(runs.shards, starts, ends), np.uint8)
        return self._read_many_short(runs, starts, ends)

    def _read_long(self, numbers: Array, starts: Array, ends: Array) -> Array:
        """Read each run straight into its place in the result, in the order of the files."""
        sizes = ends - starts
        out_ends = sizes.cumsum()
        out_starts = out_ends - sizes
        out = np.empty(out_ends[-1], np.uint8)
        view = out.data
        reads = zip(numbers.tolist(), starts.tolist(), out_starts.tolist(), out_ends.tolist())
        for i, start, out_start, out_end in sorted(reads):
            self._shards[i].read_into(view[out_start:out_end], start)
        return out

    def _read_short(self, numbers: Array, starts: Array, ends: Array) -> bytearray:
        """Slice each shard's map. A shard that has none yet is sliced itself, which reads."""
        shards = self._shards
        reads = zip(numbers.tolist(), starts.tolist(), ends.tolist())
        pieces = [(shards[i].map or shards[i])[start:end] for i, start, end in reads]
        return bytearray().join(pieces)

    def _read_many_short(self, runs: Runs, starts: Array, ends: Array) -> Array:
        """Read in the order of the files, and then put the rows in the order of the runs."""
        order = np.lexsort((starts, runs.shards))
        data = bytearray()
        for first in range(0, len(order), _RUNS_AT_ONCE):
            group = order[first : first + _RUNS_AT_ONCE]
            data += self._read_short(runs.shards[group], starts[group], ends[group])
        rows = np.frombuffer(data, np.uint8).reshape(-1, self._row_bytes)
        first_rows = np.empty_like(starts)
        first_rows[order] = core.offsets_from_lengths(runs.lengths[order])[:-1]
        return Spans(first_rows, runs.lengths).of(rows).reshape(-1)
