"""Runs of rows in many shards, and gathering their bytes. The cost follows the runs alone."""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .._backends.dtypes import Array
from .._files.container import Tensor
from .._tree.offsets import Spans
from .shard import Shard

# Beyond this many runs, they are sorted by place, and read in groups of at most so many.
_FEW, _GROUP = 256, 4096
# A group is read in one call if that takes at most this many bytes a run, which is less than the
# page that the system reads for each.
_WORTH_ONE_CALL = 2**11


class Runs:
    """For each run, its shard's number, its first row there, and how many rows it has."""

    __slots__ = ("count", "lengths", "shards", "starts")

    def __init__(self, shards: Array, starts: Array, lengths: Array) -> None:
        self.shards, self.starts, self.lengths = shards, starts, lengths
        self.count = int(lengths.sum())

    def where(self, mask: Array) -> "Runs":
        return Runs(self.shards[mask], self.starts[mask], self.lengths[mask])

    def scaled(self, factor: int) -> "Runs":
        """The same runs, if each row is taken for `factor` rows."""
        if factor == 1:
            return self
        return tidy_runs(self.shards, self.starts * factor, self.lengths * factor)

    def for_each_row(self, x: Array) -> Array:
        """A value for each run as one for each row."""
        return x if self.count == len(x) else x.repeat(self.lengths)

    def rows(self) -> Array:
        """The position of each row in its shard."""
        is_single = self.count == len(self.starts)
        return self.starts if is_single else Spans(self.starts, self.lengths).positions()


def tidy_runs(shards: Array, starts: Array, lengths: Array) -> Runs:
    """Runs with the empty ones left out, and those that follow on from each other joined."""
    if np.count_nonzero(lengths) < len(lengths):
        is_used = lengths > 0
        shards, starts, lengths = shards[is_used], starts[is_used], lengths[is_used]
    follows = starts[1:] == (starts + lengths)[:-1]
    if np.count_nonzero(follows):
        firsts = np.flatnonzero(np.append(True, ~follows | (shards[1:] != shards[:-1])))
        shards, starts, lengths = shards[firsts], starts[firsts], np.add.reduceat(lengths, firsts)
    return Runs(shards, starts, lengths)


class Tensors:
    """A tensor in each of some shards, all with rows of one size."""

    def __init__(self, shards: Sequence[Shard], tensors: dict[int, Tensor], row_bytes: int) -> None:
        self._shards, self._tensors, self._row_bytes = shards, tensors, row_bytes
        self._starts, self.sizes = np.zeros((2, len(shards)), np.int64)
        for i, tensor in tensors.items():
            self._starts[i], self.sizes[i] = tensor.start, tensor.end - tensor.start

    def read(self, runs: Runs) -> Array:
        """The bytes of the runs, end to end."""
        out = np.empty(runs.count * self._row_bytes, np.uint8)
        if not len(out):
            return out
        sizes = runs.lengths * self._row_bytes
        positions = self._starts[runs.shards] + runs.starts * self._row_bytes
        targets = sizes.cumsum() - sizes
        if len(sizes) <= _FEW:
            self._read_each(out, runs.shards, positions, targets, sizes)
        else:
            self._read_in_groups(out, runs.shards, positions, targets, sizes)
        for i in (sizes == self.sizes[runs.shards]).nonzero()[0]:  # These are whole tensors.
            shard, data = runs.shards[i], out[targets[i] : targets[i] + sizes[i]]
            self._shards[shard].require_checksum(self._tensors[shard], zlib.crc32(data.data))
        return out

    def _read_each(
        self, out: Array, numbers: Array, positions: Array, targets: Array, sizes: Array
    ) -> None:
        view, shards = memoryview(out), self._shards
        for i, position, target, size in zip(
            numbers.tolist(), positions.tolist(), targets.tolist(), sizes.tolist()
        ):
            shards[i].read_into(view[target : target + size], position)

    def _read_in_groups(
        self, out: Array, numbers: Array, positions: Array, targets: Array, sizes: Array
    ) -> None:
        order = np.lexsort((positions, numbers))
        changes = np.flatnonzero(np.diff(numbers[order])) + 1
        bounds = sorted({*changes.tolist(), *range(0, len(order), _GROUP), len(order)})
        sparse = []
        for group in (order[start:stop] for start, stop in pairwise(bounds)):
            first, own = int(positions[group[0]]), sizes[group]
            extent = int((positions[group] + own).max()) - first
            # Long runs are quicker to read one by one than to pick out of a block.
            if len(group) == 1 or extent + 8 * own.sum() > _WORTH_ONE_CALL * len(group):
                sparse.append(group)
                continue
            block = np.empty(extent, np.uint8)
            self._shards[numbers[group[0]]].read_into(block.data, first)
            picked = Spans(positions[group] - first, own).of(block)
            out[Spans(targets[group], own).positions()] = picked
        for group in sparse:
            self._read_each(out, numbers[group], positions[group], targets[group], sizes[group])
