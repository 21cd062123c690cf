"""Facts about any leaf, however broken, and a sample of its present values.

A *wrapper* is a Ragged, Packed or Masked, and its *marker* is its `lengths`, `offsets` or `valid`.
A value is *present* unless a marker around its leaf says that it is padding, or absent.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes
from .._backends.dtypes import Array, Shape
from .._core import Kind, Tree, Wrapper
from .words import one_line

#: An index into the leading axes of a leaf, or of a marker.
Index: TypeAlias = tuple[int, ...]


class LeafInfo(NamedTuple):
    """A leaf, with the facts about it that `examine` could get."""

    value: Any
    dtype: str
    #: None for anything that is not like an array.
    shape: Shape | None = None
    #: The library, with the device if it has a choice of them.
    library: str = ""
    nbytes: int = 0
    #: Why the values cannot be read; empty if they can.
    obstacle: str = ""

    @property
    def kind(self) -> str:
        """NumPy's letter for the dtype."""
        if self.shape is None:
            return "O"
        return "i" if self.dtype in ("int2", "int4", "uint2", "uint4") else dtypes.kind(self.dtype)


def examine(value: Any) -> LeafInfo:
    """The facts about a leaf. No value is read."""
    name = one_line(type(value).__name__, 24)
    try:
        if backends.is_array(value):
            return _examine_array(value)
        if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype"):
            dtype = one_line(str(value.dtype), 24)
            return LeafInfo(value, dtype, value.shape, name, obstacle="no values")
    except Exception:  # Such as a nested tensor, which has no shape.
        return LeafInfo(value, name, obstacle="unreadable")
    return LeafInfo(value, name)


def _examine_array(x: Array) -> LeafInfo:
    backend, shape = backends.of(x), tuple(x.shape)
    library = backend.NAME
    obstacle = "traced" if backends.is_traced(x) else ""
    if backend is backends.TORCH:
        library = f"torch {x.device}{' grad' if x.requires_grad else ''}"
        if x.is_meta:
            obstacle = "no values"
        elif str(x.layout) != "torch.strided":
            obstacle = str(x.layout).removeprefix("torch.")
    elif backend is backends.JAX and not obstacle:
        if x.is_deleted():
            obstacle = "deleted"
        else:
            first, *others = sorted(x.devices(), key=lambda device: device.id)
            library = f"jax {first.platform}"
            library += f" x{len(others) + 1}" if others else f":{first.id}"
    # To format the product of symbolic sizes would fix them at their present values.
    is_sized = all([type(size) is int for size in shape])
    nbytes = math.prod(shape) * x.dtype.itemsize if is_sized else 0
    dtype = backend.dtype_name(x)
    if dtype.startswith(("str", "bytes")):  # NumPy's name for these ends in a number of bits.
        dtype = dtype.rstrip("0123456789")
    return LeafInfo(x, one_line(dtype, 24), shape, library, nbytes, obstacle)


def is_random_key(leaf: LeafInfo) -> bool:
    return leaf.dtype.startswith("key<")


def read(leaf: LeafInfo, parts: tuple[Any, ...]) -> Array:
    """`leaf[parts]` as a NumPy array, with no copy or transfer of the rest."""
    x, backend = leaf.value, backends.of(leaf.value)
    if backend is backends.NUMPY or leaf.library.startswith("jax cpu:"):
        # For JAX this is a view, where its own indexing would compile for each shape.
        out = np.asarray(x)[(*parts, ...)]
    else:
        moved = [backend.asarray(p, x) if isinstance(p, np.ndarray) else p for p in parts]
        out = backend.to_numpy(backend.index(backend.detach(x), tuple(moved)))
    if leaf.kind in "fi" and out.dtype.name not in dtypes.NATIVE and out.itemsize <= 2:
        return out.astype(np.float32 if leaf.kind == "f" else np.int8)  # bfloat16 and the like.
    return out


def read_flat(leaf: LeafInfo, positions: Array) -> Array:
    """The values at these positions in row-major order."""
    if not leaf.shape:
        return read(leaf, ()).reshape(1)[positions]
    return read(leaf, np.unravel_index(positions, leaf.shape))


# A sample is runs of neighbours, so that it touches few pages of a mapped file.
_RUNS = _RUN_LENGTH = 256
SAMPLE_SIZE = _RUNS * _RUN_LENGTH


class Marker(NamedTuple):
    """A wrapper's marker array, with the facts about it that `examine_marker` could get."""

    leaf: LeafInfo
    kind: Kind
    #: The node's batch shape; None if the marker gives it none.
    shape: Shape | None
    #: What is wrong with the offsets, as far as a sample shows.
    fault: str = ""

    @property
    def name(self) -> str:
        return self.kind.marker_name

    @property
    def rank(self) -> int:
        """The number of batch axes. For a Ragged, the next axis runs along the lists."""
        return len(self.shape or ())

    @property
    def is_readable(self) -> bool:
        return not self.leaf.obstacle and self.kind.accepts(self.leaf.dtype)

    @property
    def has_offsets(self) -> bool:
        """Whether this is a Packed, whose values' first axis runs over items and not rows."""
        return self.kind is core.PACKED

    @property
    def padded_rank(self) -> int:
        """How many leading axes of the wrapper's values run over its items."""
        return self.kind.padded_rank(self.leaf.value)

    def fits(self, shape: Shape) -> bool:
        """Whether an array of this shape could be among the wrapper's values."""
        rows_agree = self.has_offsets or shape[: self.rank] == self.shape
        return rows_agree and len(shape) >= self.padded_rank

    def lists_at(self, rows: tuple[Any, ...]) -> tuple[tuple[Any, ...], Array, Array]:
        """Where the lists of these rows are among the values: `outer`, `starts` and `lengths`.

        A list's item `i` is at `(*outer, start + i)`. Each part of `rows` is an int or an array.
        """
        if not self.has_offsets:
            return rows, np.array(0), read(self.leaf, rows).astype(np.int64)
        (row,) = rows
        starts = read(self.leaf, (row,)).astype(np.int64)
        stops = read(self.leaf, (row + 1,)).astype(np.int64)
        if ((starts < 0) | (stops < starts) | (stops > read(self.leaf, (-1,)))).any():
            raise ValueError("The offsets fall, in a place that their sample missed.")
        return (), starts, stops - starts  # A Packed's items have an axis of their own.


#: The markers around a leaf, from the outermost.
Markers: TypeAlias = tuple[Marker, ...]


def indexed_shape(leaf: LeafInfo, markers: Markers) -> Shape:
    """What an index from outside the markers runs over: the first Packed's rows, or the leaf."""
    return next((marker.shape for marker in markers if marker.has_offsets), leaf.shape) or ()


def examine_marker(node: Wrapper) -> Marker:
    marker = _unchecked_marker(node)
    if not marker.has_offsets or marker.leaf.shape is None:
        return marker
    try:
        return marker._replace(fault=_offsets_fault(marker, node.values))
    except Exception:  # Without its marker, the padding would show as values.
        return marker._replace(fault="unreadable")


def _unchecked_marker(node: Wrapper) -> Marker:
    """The marker, with none of its values read."""
    kind, value = core.kind_of(node), core.marker_of(node)
    leaf = examine(np.asarray(value) if type(value) is bool else value)
    if kind is not core.PACKED or leaf.shape is None:
        return Marker(leaf, kind, leaf.shape)
    try:
        return Marker(leaf, kind, kind.batch_shape(value))
    except Exception:
        return Marker(leaf, kind, None)


def _offsets_fault(marker: Marker, values: Tree) -> str:
    """What is wrong, as words that can follow "offsets"; empty if nothing is found."""
    if marker.shape is None:
        return one_line(f"of shape {marker.leaf.shape}", 48)
    if not marker.is_readable:
        return ""
    (rows,) = marker.shape
    offsets = read(marker.leaf, (np.r_[0, _sample_positions(rows), rows],))
    if offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any():
        return "do not rise from 0"
    capacity = capacity_of(values)
    if capacity is not None and int(offsets[-1]) > capacity:
        return f"overrun the {capacity:,} values"
    return ""


def leaves_in(tree: Tree) -> Iterator[LeafInfo]:
    """Every leaf, markers included; none if the tree is one that optree refuses."""
    try:
        return map(examine, core.flatten(tree).leaves)
    except Exception:
        return iter(())


def shapes_in(tree: Tree) -> list[Shape]:
    """The shape of each leaf. A Packed, whose leaves have no rows, gives its batch shape."""

    def is_packed(part: Tree) -> bool:
        # `isinstance` would ask the leaf for its class, and a dead proxy raises.
        return issubclass(type(part), Wrapper) and core.kind_of(part) is core.PACKED

    try:
        flat = core.flatten(tree)
        parts = core.raw_flatten(tree, is_packed)[0] if flat.plan.has_packed else flat.leaves
    except Exception:
        return []
    shapes = []
    for part in parts:
        if not is_packed(part):
            shapes.append(examine(part).shape or ())
        elif (batch_shape := _unchecked_marker(part).shape) is not None:
            shapes.append(batch_shape)
    return shapes


def capacity_of(values: Tree) -> int | None:
    """How many items the values of a Packed have, padding included; None if that is unknown."""
    sizes = [shape[0] for shape in shapes_in(values) if shape and type(shape[0]) is int]
    return min(sizes, default=None)


def why_unreadable(leaf: LeafInfo, markers: Markers) -> str:
    """Why the present values of a leaf cannot be read; empty if they can."""
    return leaf.obstacle or why_markers_unusable(leaf.shape or (), markers)


def why_markers_unusable(shape: Shape, markers: Markers) -> str:
    """Why the markers cannot say which places of an array are present; empty if they can."""
    for marker in markers:
        if marker.fault or not marker.is_readable:
            return f"its `{marker.name}` cannot be read"
    for i, marker in enumerate(markers):
        inside = markers[i + 1 :]
        shapes = [inner.shape or () for inner in inside] + [shape]
        packed = next((j for j, inner in enumerate(inside) if inner.has_offsets), None)
        if packed is not None:  # A Packed stands for all that is in it, and has one batch axis.
            shapes = shapes[: packed + 1]
        if not all(map(marker.fits, shapes)) or (packed is not None and marker.padded_rank != 1):
            return f"does not fit its `{marker.name}`"
    return ""


class Sample(NamedTuple):
    values: Array
    #: Whether these are all the present values.
    is_complete: bool


def sample(leaf: LeafInfo, markers: Markers) -> Sample:
    """Up to `SAMPLE_SIZE` present values, spread over the leaf and the same each time."""
    positions, is_complete = present_positions(leaf.shape or (), markers)
    return Sample(read_flat(leaf, positions) if len(positions) else np.zeros(0), is_complete)


def sample_marker(marker: Marker, markers: Markers) -> Sample:
    """The lengths, or the flags, of a sample of the present rows."""
    if not marker.has_offsets:
        return sample(marker.leaf, markers)
    rows, is_complete = present_positions(marker.shape or (), markers)
    _, _, lengths = marker.lists_at((rows,))
    return Sample(lengths, is_complete)


def _sample_positions(total: int) -> Array:
    """Up to `SAMPLE_SIZE` rising positions in `range(total)`."""
    if total <= SAMPLE_SIZE:
        return np.arange(total)
    # Each run starts at random within its stretch: a fixed stride could hit one column only.
    bounds = np.array([total * i // _RUNS for i in range(_RUNS + 1)])
    starts = np.random.default_rng(0).integers(bounds[:-1], bounds[1:] - _RUN_LENGTH + 1)
    return (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()


def first_positions(total: int) -> Array:
    return np.arange(min(total, SAMPLE_SIZE))


def present_positions(
    shape: Shape, markers: Markers, choose: Callable[[int], Array] = _sample_positions
) -> Sample:
    """A sample of the present values' positions in a flattened array of this shape.

    The walk goes inwards, a marker at a time, and samples at each step so as to bound its work.
    `choose(total)` gives the positions in `range(total)` that a step keeps.
    """
    positions = np.zeros(1, np.int64)  # Into the first `rank` axes, flattened.
    rank = 0
    is_complete = True

    def pick(starts: Array, counts: Array) -> None:
        """Sample from the ranges `starts[i] : starts[i] + counts[i]`, as if they were joined."""
        nonlocal positions, is_complete
        ends = np.cumsum(counts)
        total = int(counts.sum())
        picks = choose(total)
        shifts = starts - (ends - counts)  # From a place in the joined ranges to one in the array.
        positions = picks + shifts[np.searchsorted(ends, picks, "right")]
        is_complete = is_complete and total <= SAMPLE_SIZE

    def descend(axes: Shape, lengths: Array | None = None) -> None:
        """Extend the positions to all of `axes`, or with `lengths` to the items of each list."""
        nonlocal rank
        size = math.prod(axes[rank:])
        rank = len(axes)
        counts = np.full(len(positions), size) if lengths is None else lengths.clip(0, size)
        pick(positions * size, counts)

    for marker in markers:
        if marker.rank > rank:
            descend(marker.shape or ())
        if not len(positions):
            break
        if marker.has_offsets:
            _, starts, lengths = marker.lists_at((positions,))
            pick(starts, lengths)
        elif marker.kind.holds_lists:
            descend(shape[: rank + 1], read_flat(marker.leaf, positions).astype(np.int64))
        else:
            positions = positions[read_flat(marker.leaf, positions)]
    descend(shape)
    return Sample(positions, is_complete)
