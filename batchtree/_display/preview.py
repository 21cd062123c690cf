"""The first values of a leaf, on one line."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from .sampling import (
    Index,
    LeafInfo,
    Markers,
    first_positions,
    indexed_shape,
    present_positions,
    read,
)
from .words import brief

ABSENT = "--"
_PRESENT = "present: "
_WIDTH = 40
#: Parts of a line, each with whether it is a present value.
_Pieces: TypeAlias = Iterator[tuple[str, bool]]


def preview(leaf: LeafInfo, markers: Markers) -> str:
    """Nested lists without padding, or the present values alone if gaps would crowd them out."""
    text, shown = _line(_pieces(leaf, markers, ()), _WIDTH)
    is_crowded = (ABSENT, False) in shown or not any([is_value for _, is_value in shown])
    if markers and is_crowded and text.endswith("..."):
        present, _ = _line(_present_pieces(leaf, markers), _WIDTH - len(_PRESENT))
        return _PRESENT + present if present else text
    return text


def _line(pieces: _Pieces, width: int) -> tuple[str, list[tuple[str, bool]]]:
    """The pieces joined, and cut off at about `width` with "..."; and the pieces that were used."""
    text = ""
    shown: list[tuple[str, bool]] = []
    for piece, is_value in pieces:
        # The first value always shows, and so does the punctuation after a value.
        may_cut = text.strip("[") and piece not in ("]", ", ")
        if may_cut and len(text) + len(piece) > width:
            return text.rstrip("[") + "...", shown
        text += piece
        shown.append((piece, is_value))
    return text, shown


def _present_pieces(leaf: LeafInfo, markers: Markers) -> _Pieces:
    """What the innermost Masked holds or, without one, the items of the innermost lists."""
    masks = [i for i, marker in enumerate(markers) if not marker.kind.holds_lists]
    if masks:
        outer = markers[: masks[-1] + 1]
        shape = outer[-1].shape or ()
    else:
        outer = markers
        shape = (leaf.shape or ())[: outer[-1].padded_rank]
    positions, is_complete = present_positions(shape, outer, first_positions)
    if not len(positions) and not is_complete:  # None is near the start, so look everywhere.
        positions = present_positions(shape, outer).values
    for position in positions:
        if position != positions[0]:
            yield ", ", False
        index = tuple(map(int, np.unravel_index(position, shape)))
        yield from _pieces(leaf, markers[len(outer) :], index)
    if len(positions) and not is_complete:
        yield ", ...", False


def _pieces(leaf: LeafInfo, markers: Markers, index: Index) -> _Pieces:
    """`leaf[index]` as nested lists, without padding. Values are read only as they are shown."""
    shape = indexed_shape(leaf, markers)
    items = range(shape[len(index)]) if len(index) < len(shape) else None  # None for one value.
    for i, marker in enumerate(markers):
        if marker.rank != len(index):
            continue
        if marker.kind.holds_lists:
            index, start, length = marker.lists_at(index)
            markers = markers[i + 1 :]
            capacity = indexed_shape(leaf, markers)[len(index)]
            items = range(start, min(start + length, capacity))
            break
        if not read(marker.leaf, index):
            yield ABSENT, False
            return
    if items is None:
        item = read(leaf, index)
        if item.dtype.kind in "US":  # One fixed-width string may be huge.
            item = item.astype(f"{item.dtype.kind}{_WIDTH + 1}")
        yield brief(item[()], _WIDTH - 8), True
        return
    yield "[", False
    for i in items:
        if i != items.start:
            yield ", ", False
        yield from _pieces(leaf, markers, (*index, i))
    yield "]", False
