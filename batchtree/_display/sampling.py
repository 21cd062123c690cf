"""What can be known about any leaf without failing, and a sample of its present values."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _backends as backends
from .._backends import dtypes
from .._backends.dtypes import Array, Shape
from .._tree.kinds import Kind
from .._tree.protocol import WrapperNode, kind_of, marker_of
from .words import brief, one_line


class Leaf(NamedTuple):
    value: Any
    dtype: str
    #: None for anything that is not like an array.
    shape: Shape | None = None
    #: The library, with the device if it has a choice of them.
    library: str = ""
    nbytes: int = 0
    #: Why the values cannot be read; empty if they can.
    hidden: str = ""

    @property
    def kind(self) -> str:
        """NumPy's letter for the dtype."""
        if self.shape is None:
            return "O"
        return "i" if self.dtype in ("int2", "int4", "uint2", "uint4") else dtypes.kind(self.dtype)


def examine(value: Any) -> Leaf:
    """The facts about a leaf. No value is read."""
    name = one_line(type(value).__name__, 24)
    try:
        if backends.is_array(value):
            return _array(value)
        if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype"):
            dtype = one_line(str(value.dtype), 24)
            return Leaf(value, dtype, value.shape, name, hidden="no values")
    except Exception:  # Such as a nested tensor, which has no shape.
        return Leaf(value, name, hidden="unreadable")
    return Leaf(value, name)


def _array(x: Array) -> Leaf:
    backend, shape = backends.of(x), tuple(x.shape)
    library, hidden = backend.NAME, "traced" if backend.is_traced(x) else ""
    if backend is backends.TORCH:
        library = f"torch {x.device}{' grad' if x.requires_grad else ''}"
        if x.is_meta:
            hidden = "no values"
        elif str(x.layout) != "torch.strided":
            hidden = str(x.layout).removeprefix("torch.")
    elif backend is backends.JAX and not hidden:
        if x.is_deleted():
            hidden = "deleted"
        else:
            first, *rest = sorted(x.devices(), key=lambda device: device.id)
            library = f"jax {first.platform}{f' x{len(rest) + 1}' if rest else f':{first.id}'}"
    # To format the product of symbolic sizes would fix them at their present values.
    is_sized = all([type(size) is int for size in shape])
    nbytes = math.prod(shape) * x.dtype.itemsize if is_sized else 0
    dtype = backend.dtype_name(x)
    if dtype.startswith(("str", "bytes")):  # NumPy's name for these ends in a number of bits.
        dtype = dtype.rstrip("0123456789")
    return Leaf(x, one_line(dtype, 24), shape, library, nbytes, hidden)


def is_random_key(leaf: Leaf) -> bool:
    return leaf.dtype.startswith("key<")


def read(leaf: Leaf, parts: tuple[Any, ...]) -> Array:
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


def read_flat(leaf: Leaf, positions: Array) -> Array:
    """The values at these positions in row-major order."""
    if not leaf.shape:
        return read(leaf, ()).reshape(1)[positions]
    return read(leaf, np.unravel_index(positions, leaf.shape))


# A sample is runs of neighbours, so that it touches few pages of a mapped file.
_RUNS = _RUN_LENGTH = 256
SAMPLE_SIZE = _RUNS * _RUN_LENGTH
ABSENT = "--"
_PREVIEW_WIDTH = 40


class Marker(NamedTuple):
    """The `lengths` of a Ragged or the `valid` of a Masked."""

    leaf: Leaf
    kind: Kind

    @property
    def name(self) -> str:
        return self.kind.marker_name

    @property
    def rank(self) -> int:
        """The number of batch axes. For a Ragged, the next axis runs along the lists."""
        return len(self.leaf.shape or ())

    @property
    def is_readable(self) -> bool:
        return not self.leaf.hidden and self.kind.accepts(self.leaf.dtype)

    @property
    def item_rank(self) -> int:
        return self.rank + self.kind.holds_lists

    def fits(self, shape: Shape) -> bool:
        is_deep_enough = len(shape) >= self.item_rank
        return self.kind.keeps_rows and shape[: self.rank] == self.leaf.shape and is_deep_enough


#: The markers around a leaf, from the outermost.
Markers: TypeAlias = tuple[Marker, ...]


def examine_marker(node: WrapperNode) -> Marker:
    marker = marker_of(node)
    return Marker(examine(np.asarray(marker) if type(marker) is bool else marker), kind_of(node))


def obstacle(leaf: Leaf, markers: Markers) -> str:
    """Why the present values of a leaf cannot be read; empty if they can."""
    if leaf.hidden:
        return leaf.hidden
    for marker in markers:
        if not marker.is_readable:
            return f"its `{marker.name}` cannot be read"
    for i, marker in enumerate(markers):
        inside = [leaf, *[inner.leaf for inner in markers[i + 1 :]]]
        if not all([marker.fits(part.shape or ()) for part in inside]):
            return f"does not fit its `{marker.name}`"
    return ""


def preview(leaf: Leaf, markers: Markers) -> str:
    """The first few values as nested lists, without padding."""
    text, shown = "", False
    for piece, is_value in _pieces(leaf, markers, ()):
        if shown and piece not in ("]", ", ") and len(text) + len(piece) > _PREVIEW_WIDTH:
            return text.rstrip("[") + "..."
        text += piece
        shown = shown or is_value or piece == "]"
    return text


def _pieces(leaf: Leaf, markers: Markers, at: tuple[int, ...]) -> Iterator[tuple[str, bool]]:
    shape = leaf.shape or ()
    size = shape[len(at)] if len(at) < len(shape) else None
    for marker in markers:
        if marker.rank == len(at):
            held = read(marker.leaf, at)
            if marker.kind.holds_lists:
                size = min(int(held), size or 0)
            elif not held:
                yield ABSENT, True
                return
    if size is None:
        item = read(leaf, at)
        if item.dtype.kind in "US":  # One fixed-width string may be huge.
            item = item.astype(f"{item.dtype.kind}{_PREVIEW_WIDTH + 1}")
        yield brief(item[()], _PREVIEW_WIDTH - 8), True
        return
    yield "[", False
    for i in range(size):
        if i:
            yield ", ", False
        yield from _pieces(leaf, markers, (*at, i))
    yield "]", False


class Sample(NamedTuple):
    values: Array
    #: Whether these are all the present values.
    is_complete: bool


def sample(leaf: Leaf, markers: Markers) -> Sample:
    """Up to `SAMPLE_SIZE` present values, spread over the leaf and the same each time."""
    positions, is_complete = present_positions(leaf.shape or (), markers)
    return Sample(read_flat(leaf, positions) if len(positions) else np.zeros(0), is_complete)


def present_positions(shape: Shape, markers: Markers) -> Sample:
    """A sample of the present places in an array of this shape, in row-major order."""
    positions, rank, is_complete = np.zeros(1, np.int64), 0, True

    def descend(to: int, lengths: Array | None = None) -> None:
        nonlocal positions, rank, is_complete
        room = math.prod(shape[rank:to])
        counts = np.full(len(positions), room) if lengths is None else lengths.clip(0, room)
        ends = np.cumsum(counts)
        total = int(counts.sum())
        picks = _sample_positions(total)
        owners = np.searchsorted(ends, picks, "right")
        positions = positions[owners] * room + picks - (ends - counts)[owners]
        rank, is_complete = to, is_complete and total <= SAMPLE_SIZE

    for marker in markers:
        if marker.rank > rank:
            descend(marker.rank)
        if not len(positions):
            break
        held = read_flat(marker.leaf, positions)
        if marker.kind.holds_lists:
            descend(rank + 1, held.astype(np.int64))
        else:
            positions = positions[held]
    descend(len(shape))
    return Sample(positions, is_complete)


def _sample_positions(total: int) -> Array:
    if total <= SAMPLE_SIZE:
        return np.arange(total)
    # Each run starts at random within its stretch: a fixed stride could hit one column only.
    bounds = np.array([total * i // _RUNS for i in range(_RUNS + 1)])
    starts = np.random.default_rng(0).integers(bounds[:-1], bounds[1:] - _RUN_LENGTH + 1)
    return (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()
