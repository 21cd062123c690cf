"""Checking each block of a data set's files against its checksum, at the block's first use."""

import mmap
from collections.abc import Sequence

import numpy as np

from ..._backends.dtypes import Array
from ..files.container import BLOCK_BYTES, TensorLocation, block_count
from .shard import Shard

_UNCHECKED, _PASSED = b"\0", b"\1"
_BLOCK_BITS = BLOCK_BYTES.bit_length() - 1


class CheckedShards(list[Shard]):
    """Shards, and the record of which of their blocks have passed: a byte for each block.

    The record is an anonymous map, so forked workers share it. A byte only ever goes from
    unchecked to passed, and so needs no lock. A file that changes is checked anew by its `Shard`.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        super().__init__(shards)
        #: Where each tensor's blocks start in the record, by shard number and tensor name.
        self.first_blocks: dict[tuple[int, str], int] = {}
        count = 0
        for i, shard in enumerate(shards):
            for tensor in shard.tensors():
                self.first_blocks[i, tensor.name] = count
                count += block_count(tensor.end - tensor.start)
        self.record = mmap.mmap(-1, max(count, 1))


class BlockChecker:
    """Checks the bytes of one tensor, which `tensors` locates in some shards, by shard number."""

    def __init__(self, shards: CheckedShards, tensors: dict[int, TensorLocation]) -> None:
        self._shards = shards
        self._tensors = tensors
        self._has_passed = np.frombuffer(shards.record, bool)
        #: The tensor's part of the record, for each shard that has it.
        self._spans: dict[int, range] = {}
        #: For each shard: `(position in its file + shift) // BLOCK_BYTES` is a place in the record.
        self._shifts = np.zeros(len(shards), np.int64)
        for i, tensor in tensors.items():
            first = shards.first_blocks[i, tensor.name]
            self._spans[i] = range(first, first + block_count(tensor.end - tensor.start))
            self._shifts[i] = first * BLOCK_BYTES - tensor.start
        self._in_order = [span for span in self._spans.values() if span]
        #: Every block before this one has passed: a position in `_in_order`, and one in the record.
        self._first_unchecked = (0, 0)

    def check(self, numbers: Array, starts: Array, ends: Array) -> None:
        """Raise unless, for each `i`, shard `numbers[i]` is sound from `starts[i]` to `ends[i]`."""
        if self._have_all_passed():
            return
        shifts = self._shifts[numbers]
        firsts = (starts + shifts) >> _BLOCK_BITS
        lasts = (ends + shifts - 1) >> _BLOCK_BITS
        # Most runs lie in one or two blocks that have passed, and are spared the loop.
        is_known = self._has_passed[firsts] & self._has_passed[lasts] & (lasts - firsts < 2)
        if np.count_nonzero(is_known) == len(is_known):
            return
        (unknown,) = (~is_known).nonzero()
        runs = zip(numbers[unknown].tolist(), firsts[unknown].tolist(), lasts[unknown].tolist())
        for number, first, last in sorted(runs):  # Each shard is then opened once.
            self._check_blocks(number, first, last + 1)

    def _have_all_passed(self) -> bool:
        """A call goes on from where the last one stopped, so the record is scanned only once."""
        i, block = self._first_unchecked
        while i < len(self._in_order):
            span = self._in_order[i]
            block = self._shards.record.find(_UNCHECKED, max(block, span.start), span.stop)
            if block >= 0:
                break
            i += 1
        self._first_unchecked = (i, block)
        return i == len(self._in_order)

    def _check_blocks(self, number: int, first: int, stop: int) -> None:
        """Check the blocks of one shard that the record has from `first` up to `stop`."""
        record = self._shards.record
        first = record.find(_UNCHECKED, first, stop)
        if first < 0:
            return
        # If another worker has passed them all meanwhile, the first is checked once more.
        stop = max(first, record.rfind(_UNCHECKED, first, stop)) + 1
        origin = self._spans[number].start
        shard, tensor = self._shards[number], self._tensors[number]
        first, stop = shard.check_blocks(tensor, first - origin, stop - origin)
        record[origin + first : origin + stop] = _PASSED * (stop - first)
