"""Reading rows of one leaf from the shards that have it, whatever dtype each has."""

import math
from collections.abc import Sequence

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends import dtypes
from ..._backends.dtypes import Array, Shape
from ..._core import Path
from ..files.carriers import from_bytes, numpy_dtype
from ..files.errors import cannot_load, damaged
from ..files.objects import decode_items
from .checks import CheckedShards
from .runs import Runs, TensorReader, merged_runs
from .shard import LeafType, Shard, StoredLeaf

_INT64 = np.dtype(np.int64)


def offset_runs(runs: Runs) -> Runs:
    """The runs of offsets that bound the rows of `runs`: n rows have n + 1 offsets."""
    return Runs(runs.shards, runs.starts, runs.lengths + 1, runs.count + len(runs.starts))


def spans_between(offsets: Array, runs: Runs) -> tuple[Array, Array]:
    """Where each row's items start and stop, given the offsets at `offset_runs(runs)`."""
    if runs.count == len(runs.starts):
        return offsets[::2], offsets[1::2]
    # Each earlier run has one more offset than rows.
    earlier_runs = runs.per_row(np.arange(len(runs.starts)))
    positions = np.arange(runs.count) + earlier_runs
    return offsets[positions], offsets[positions + 1]


def require_spans(
    shards: Sequence[Shard],
    owners: Array,
    starts: Array,
    stops: Array,
    capacities: Array,
    path: Path,
) -> None:
    """Raise unless each span `i` fits in the capacity of its shard, which is number `owners[i]`."""
    is_bad = (starts < 0) | (stops < starts) | (stops > capacities[owners])
    if np.count_nonzero(is_bad):
        i = is_bad.argmax()
        fault = (
            f"the offsets or lengths of {core.show(path)} give a row the items {starts[i]} to "
            f"{stops[i]}, but there is room for {capacities[owners[i]]}"
        )
        raise cannot_load(shards[owners[i]].path, damaged(fault))


class _OneTypeReader:
    """Reads a leaf from those shards in which it has one type. `stored` is by shard number."""

    def __init__(
        self, shards: CheckedShards, stored: dict[int, StoredLeaf], row_shape: Shape, path: Path
    ) -> None:
        self.type = next(iter(stored.values())).type
        self.has_shard = np.zeros(len(shards), bool)
        self.has_shard[list(stored)] = True
        self._shards = shards
        self._row_shape = row_shape
        self._path = path
        if self.type.dtype == "object":
            row_sizes = [1, _INT64.itemsize, 1]  # Of kinds, offsets and bytes.
        else:
            row_sizes = [self.type.host_dtype.itemsize * math.prod(row_shape)]
        self._tensors = []
        for k, row_bytes in enumerate(row_sizes):
            locations = {i: leaf.tensors[k] for i, leaf in stored.items()}
            self._tensors.append(TensorReader(shards, locations, row_bytes))

    def read(self, runs: Runs) -> Array:
        shape = (runs.count, *self._row_shape)
        if self.type.dtype != "object":
            return from_bytes(self._tensors[0].read(runs), self.type.host_dtype, shape)
        items = self._read_objects(runs.scaled(math.prod(self._row_shape)))
        return items.astype(self.type.host_dtype, copy=False).reshape(shape)

    def _read_objects(self, runs: Runs) -> Array:
        """A flat array of objects. Here each row of `runs` is one object."""
        kinds_reader, offsets_reader, bytes_reader = self._tensors
        bounds = offset_runs(runs)
        stored_offsets = from_bytes(offsets_reader.read(bounds), _INT64, (bounds.count,))
        starts, stops = spans_between(stored_offsets, runs)
        owners = runs.per_row(runs.shards)
        require_spans(self._shards, owners, starts, stops, bytes_reader.sizes, self._path)
        sizes = stops - starts
        data = bytes_reader.read(merged_runs(owners, starts, sizes)).tobytes()
        kinds = kinds_reader.read(runs)
        offsets = core.offsets_from_lengths(sizes)
        try:
            return decode_items(kinds, offsets, data, self._path)
        except ValueError:
            for i, owner in enumerate(owners):  # Again one by one, to name the file.
                try:
                    decode_items(kinds[i : i + 1], offsets[i : i + 2], data, self._path)
                except ValueError as error:
                    raise cannot_load(self._shards[owner].path, error) from None
            raise


class LeafReader:
    """Reads a leaf as NumPy arrays of `type.host_dtype`, casting the shards that have another type.

    `stored` has the leaf by shard number. The rows of the other shards are zero-filled.
    """

    def __init__(
        self,
        shards: CheckedShards,
        stored: dict[int, StoredLeaf],
        type: LeafType,
        row_shape: Shape,
        path: Path,
    ) -> None:
        self.type = type
        self.path = path
        self._row_shape = row_shape
        self._shards = shards
        by_type: dict[LeafType, dict[int, StoredLeaf]] = {}
        for i, leaf in stored.items():
            by_type.setdefault(leaf.type, {})[i] = leaf
        self._sources = [_OneTypeReader(shards, x, row_shape, path) for x in by_type.values()]
        self._is_alike_in_all_shards = len(by_type) == 1 and len(stored) == len(shards)

    def read(self, runs: Runs) -> Array:
        if self._is_alike_in_all_shards and runs.count > 0:
            return self._read_from(self._sources[0], runs)
        masks = [source.has_shard[runs.shards] for source in self._sources]
        for source, has_run in zip(self._sources, masks):
            if 0 < np.count_nonzero(has_run) == len(has_run):  # One source has every run.
                return self._read_from(source, runs)
        shape = (runs.count, *self._row_shape)
        out = backends.NUMPY.full(shape, None, np.empty(0, self.type.host_dtype))
        for source, has_run in zip(self._sources, masks):
            if np.count_nonzero(has_run):
                out[runs.per_row(has_run)] = self._read_from(source, runs[has_run])
        return out

    def _read_from(self, source: _OneTypeReader, runs: Runs) -> Array:
        x = source.read(runs)
        if source.type.dtype == self.type.dtype and source.type.host_dtype == self.type.host_dtype:
            return x
        try:
            return self._cast(x, source.type.dtype)
        except ValueError:
            owners = runs.per_row(runs.shards)
            for i in np.unique(owners):  # Again shard by shard, to name the file.
                try:
                    self._cast(x[owners == i], source.type.dtype)
                except ValueError as error:
                    raise cannot_load(self._shards[i].path, error) from None
            raise

    def _cast(self, x: Array, stored_dtype: str) -> Array:
        if not dtypes.is_number(stored_dtype):
            return core.cast_like(x, np.empty(0, self.type.host_dtype), self.path)
        # A host dtype may be an integer that only holds the bits, as for torch's bfloat16.
        numbers = x.view(numpy_dtype(stored_dtype))
        if self.type.dtype == "object":
            return numbers.astype(object)
        fix = "Give it one dtype in all files."
        cast = core.cast_exactly(numbers, self.type.dtype, self.path, fix)
        return cast.view(self.type.host_dtype)
