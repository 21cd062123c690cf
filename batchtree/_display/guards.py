"""Which values of a leaf are present, worked out for a few at a time and never as a whole mask."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from .._backends.interface import Array, Shape
from .._tree.protocol import RaggedNode, WrapperNode, marker_of
from .leaves import Leaf, examine, read, read_flat
from .words import brief

# A sample is runs of neighbours, so that it touches few pages of a mapped file.
_RUNS = _RUN_LENGTH = 256
SAMPLE_SIZE = _RUNS * _RUN_LENGTH
ABSENT = "--"
_PREVIEW_WIDTH = 40


class Guard(NamedTuple):
    """The `lengths` of a Ragged or the `valid` of a Masked."""

    marker: Leaf
    is_ragged: bool

    @property
    def name(self) -> str:
        return "lengths" if self.is_ragged else "valid"

    @property
    def rank(self) -> int:
        """The number of batch axes. For a Ragged, the next axis runs along the lists."""
        return len(self.marker.shape or ())

    @property
    def is_readable(self) -> bool:
        return not self.marker.hidden and self.marker.kind in ("iu" if self.is_ragged else "b")

    def fits(self, shape: Shape) -> bool:
        return shape[: self.rank] == self.marker.shape and len(shape) >= self.rank + self.is_ragged


#: The guards around a leaf, from the outermost.
Guards: TypeAlias = tuple[Guard, ...]


def guard_of(node: WrapperNode) -> Guard:
    marker = marker_of(node)
    is_ragged = isinstance(node, RaggedNode)
    return Guard(examine(np.asarray(marker) if type(marker) is bool else marker), is_ragged)


def obstacle(leaf: Leaf, guards: Guards) -> str:
    """Why the present values of a leaf cannot be read; empty if they can."""
    if leaf.hidden:
        return leaf.hidden
    for guard in guards:
        if not guard.is_readable:
            return f"its `{guard.name}` cannot be read"
    for i, guard in enumerate(guards):
        inside = [leaf, *[inner.marker for inner in guards[i + 1 :]]]
        if not all([guard.fits(part.shape or ()) for part in inside]):
            return f"does not fit its `{guard.name}`"
    return ""


def preview(leaf: Leaf, guards: Guards) -> str:
    """The first few values as nested lists, without padding."""
    text, shown = "", False
    for piece, is_value in _pieces(leaf, guards, ()):
        if shown and piece not in ("]", ", ") and len(text) + len(piece) > _PREVIEW_WIDTH:
            return text.rstrip("[") + "..."
        text += piece
        shown = shown or is_value or piece == "]"
    return text


def _pieces(leaf: Leaf, guards: Guards, at: tuple[int, ...]) -> Iterator[tuple[str, bool]]:
    shape = leaf.shape or ()
    size = shape[len(at)] if len(at) < len(shape) else None
    for guard in guards:
        if guard.rank == len(at):
            marker = read(guard.marker, at)
            if guard.is_ragged:
                size = min(int(marker), size or 0)
            elif not marker:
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
        yield from _pieces(leaf, guards, (*at, i))
    yield "]", False


class Sample(NamedTuple):
    values: Array
    #: Whether these are all the present values.
    is_complete: bool


def sample(leaf: Leaf, guards: Guards) -> Sample:
    """Up to `SAMPLE_SIZE` present values, spread over the leaf and the same each time."""
    positions, is_complete = present_positions(leaf.shape or (), guards)
    return Sample(read_flat(leaf, positions) if len(positions) else np.zeros(0), is_complete)


def present_positions(shape: Shape, guards: Guards) -> Sample:
    """A sample of the present places in an array of this shape, in row-major order."""
    positions, rank, is_complete = np.zeros(1, np.int64), 0, True

    def descend(to: int, lengths: Array | None = None) -> None:
        nonlocal positions, rank, is_complete
        room = math.prod(shape[rank:to])
        counts = np.full(len(positions), room) if lengths is None else lengths.clip(0, room)
        ends = np.cumsum(counts)
        total = int(counts.sum())
        picks = _spread(total)
        owners = np.searchsorted(ends, picks, "right")
        positions = positions[owners] * room + picks - (ends - counts)[owners]
        rank, is_complete = to, is_complete and total <= SAMPLE_SIZE

    for guard in guards:
        if guard.rank > rank:
            descend(guard.rank)
        if not len(positions):
            break
        marker = read_flat(guard.marker, positions)
        if guard.is_ragged:
            descend(rank + 1, marker.astype(np.int64))
        else:
            positions = positions[marker]
    descend(len(shape))
    return Sample(positions, is_complete)


def _spread(total: int) -> Array:
    if total <= SAMPLE_SIZE:
        return np.arange(total)
    # Each run starts at random within its stretch: a fixed stride could hit one column only.
    bounds = np.array([total * i // _RUNS for i in range(_RUNS + 1)])
    starts = np.random.default_rng(0).integers(bounds[:-1], bounds[1:] - _RUN_LENGTH + 1)
    return (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()
