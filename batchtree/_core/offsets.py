"""Arithmetic on the offsets of lists that lie end to end."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import blocks, dtypes
from .._backends.dtypes import Array
from .masks import resize_leaf

#: From this many items in the mean span, copying each span beats an index of every item.
_WORTH_SLICING = 64
#: From this many bytes on, NumPy's memory comes in huge pages, and so is quicker to fill.
_HUGE_PAGES = 2**22
#: For more items than this, it pays to let NumPy copy a tensor's spans.
_WORTH_LENDING = 2**12


def lengths_from_offsets(offsets: Array) -> Array:
    return offsets[1:] - offsets[:-1]


def offsets_from_lengths(lengths: Array) -> Array:
    """0, and then the end of each list."""
    if not backends.is_traced(lengths):
        return offsets_like(_running_ends(backends.host(lengths)), lengths)
    backend = backends.of(lengths)
    ends = backend.reduce("cumsum", backend.astype(lengths, "int64"), 0)
    return backend.concatenate([backend.full((1,), 0, ends), ends], 0)


def _running_ends(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def offsets_like(offsets: Array, like: Array) -> Array:
    """Offsets from the host in the library of `like`, and in its dtype if they fit that."""
    name = backends.dtype_name(like)
    if name != "int64":
        if dtypes.kind(name) == "i" and offsets[-1] <= dtypes.LIMITS[name][1]:
            offsets = offsets.astype(name)
        elif offsets[-1] > dtypes.LIMITS[backends.of(like).nearest_dtype("int64")][1]:
            raise ValueError(
                f"{offsets[-1]:,} items are too many for offsets of 32 bits. Enable 64 bits with "
                'jax.config.update("jax_enable_x64", True).'
            )
    return backends.to_library_of(offsets, like)


def list_of_each_item(offsets: Array, size: int) -> Array:
    """For each of `size` values, the number of its list; in the padding, the number of lists."""
    backend = backends.of(offsets)
    if backend is backends.TORCH and type(size) is int and backends.is_in_host_memory(offsets):
        return backends.to_library_of(list_of_each_item(backends.host(offsets), size), offsets)
    ends = backend.clip(backend.astype(offsets[1:], "int64"), 0, size)
    if backend is backends.NUMPY:
        counts = np.diff(np.maximum.accumulate(ends), prepend=0, append=size)
        return np.arange(len(offsets)).repeat(counts)
    lists_ending = backend.reduce_groups("sum", backend.full(ends.shape, 1, ends), ends, size + 1)
    return backend.reduce("cumsum", lists_ending, 0)[:size]


def spread_to_items(x: Array, owners: Array, padding: Any = None) -> Array:
    """For each value, what `x` holds for its list."""
    backend = backends.of(x)
    x = backend.concatenate([x, backend.full((1, *x.shape[1:]), padding, x)], 0)
    return backend.index(x, (backends.to_library_of(owners, x),))


def repeated_for_items(x: Array, offsets: Array, capacity: int) -> Array:
    """For each of a Packed's values, the row of `x` for its list; zeros in the padding."""
    shared = backends.as_shared_numpy(x)
    if shared is not None and backends.is_in_host_memory(offsets):
        lengths = lengths_from_offsets(backends.host(offsets)).astype(np.int64, copy=False)
        spare = capacity - int(lengths.sum())
        if spare > 0:  # The padding is one more list, of zeros.
            shared, lengths = resize_leaf(shared, 0, len(shared) + 1), np.append(lengths, spare)
        if spare >= 0 and backends.smallest(lengths) >= 0:  # `repeat` takes only sound offsets.
            return backends.to_library_of(shared.repeat(lengths, 0), x)
    return spread_to_items(x, list_of_each_item(offsets, capacity))


def position_in_list(offsets: Array, owners: Array) -> Array:
    """Each value's position in its own list."""
    backend = backends.of(offsets)
    return backend.arange(owners.shape[0], offsets) - backend.index(offsets, (owners,))


def is_worth_copying(values: Any, offsets: Array) -> bool:
    """Whether these are long lists of plain NumPy values, which are moved quickest one by one."""
    return _is_plain(values) and _are_long(offsets)


def _is_plain(values: Any) -> bool:
    return type(values) is np.ndarray and values.size > 0 and not values.dtype.hasobject


def _are_long(offsets: Array) -> bool:
    return bool(0 < (len(offsets) - 1) * _WORTH_SLICING <= offsets[-1])


def _bytes_of(x: Array) -> memoryview:
    """Slices of bytes cost half of what NumPy's do."""
    return x.ravel().view(np.uint8).data  # type: ignore[no-any-return]


def copy_into_rows(values: Array, offsets: Array, out: Array) -> None:
    """Put each list at the start of its row."""
    source, target = _bytes_of(values[: offsets[-1]]), _bytes_of(out)
    bounds = (offsets.astype(np.int64, copy=False) * out.strides[1]).tolist()
    for at, start, stop in zip(range(0, out.nbytes, out.strides[0]), bounds, bounds[1:]):
        target[at : at + stop - start] = source[start:stop]


class Spans:
    """Runs of rows to put end to end, given on the host."""

    def __init__(self, starts: Array, lengths: Array, step: int = 1) -> None:
        self._step = step  # From one row of a span to the next.
        self._starts = starts.astype(np.int64, copy=False)
        self._lengths = lengths.astype(np.int64, copy=False)
        self.offsets = _running_ends(self._lengths)
        #: Whether the spans are quicker to copy one by one than through an index.
        self.are_long = step == 1 and _are_long(self.offsets)
        self._positions: Array | None = None
        self._portable: backends.Portable | None = None

    def positions(self) -> Array:
        if self._positions is None:
            self._positions = (self._starts - self._step * self.offsets[:-1]).repeat(self._lengths)
            self._positions += np.arange(0, self._step * self.offsets[-1], self._step)
        return self._positions

    def position_blocks(self) -> Iterator[Array]:
        """`positions`, a block at a time."""
        return blocks.span_positions(self._starts, self.offsets, self._step)

    def of(self, leaf: Array) -> Array:
        """A copy of these rows of a leaf."""
        if self.are_long and _is_plain(leaf):
            return self._copied_one_by_one(leaf)
        if self.are_long and self.offsets[-1] > _WORTH_LENDING:
            shared: Any = backends.as_shared_numpy(leaf)
            # NumPy would keep the order of a transposed tensor's axes, where torch does not.
            if _is_plain(shared) and shared.flags.c_contiguous:
                return backends.to_library_of(self._copied_one_by_one(shared), leaf)
        self._portable = self._portable or backends.Portable(self.positions())
        return backends.of(leaf).index(leaf, (self._portable.beside(leaf),))

    def _copied_one_by_one(self, leaf: Array) -> Array:
        starts, stops = self._starts, self._starts + self._lengths
        if not leaf.flags.c_contiguous:  # Its bytes would be a copy of every row.
            pieces = [leaf[start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]
            return np.concatenate(pieces, dtype=leaf.dtype)
        source, step = _bytes_of(leaf), leaf[:1].nbytes
        bounds = zip((starts * step).tolist(), (stops * step).tolist())
        if self.offsets[-1] * step >= _HUGE_PAGES:
            out = np.empty((self.offsets[-1], *leaf.shape[1:]), leaf.dtype)
            target = _bytes_of(out)
            for first, (start, stop) in zip((self.offsets * step).tolist(), bounds):
                target[first : first + stop - start] = source[start:stop]
            return out
        joined = bytearray().join([source[start:stop] for start, stop in bounds])
        return np.frombuffer(joined, leaf.dtype).reshape(-1, *leaf.shape[1:])
