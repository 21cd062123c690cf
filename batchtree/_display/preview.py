"""The first values of a leaf, on one line."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from .sampling import Leaf, Markers, first_positions, present_positions, read
from .words import brief

ABSENT = "--"
_PRESENT, _WIDTH = "present: ", 40
#: Parts of a line, each with whether it is a present value.
_Pieces: TypeAlias = Iterator[tuple[str, bool]]


def preview(leaf: Leaf, markers: Markers) -> str:
    """Nested lists without padding, or the present values alone if gaps would crowd them out."""
    text, shown = _line(_pieces(leaf, markers, ()), _WIDTH)
    is_crowded = (ABSENT, False) in shown or not any([is_value for _, is_value in shown])
    if markers and is_crowded and text.endswith("..."):
        present = _line(_present_pieces(leaf, markers), _WIDTH - len(_PRESENT))[0]
        return _PRESENT + present if present else text
    return text


def _line(pieces: _Pieces, width: int) -> tuple[str, list[tuple[str, bool]]]:
    text = ""
    shown: list[tuple[str, bool]] = []
    for piece, is_value in pieces:
        if text.strip("[") and piece not in ("]", ", ") and len(text) + len(piece) > width:
            return text.rstrip("[") + "...", shown
        text += piece
        shown.append((piece, is_value))
    return text, shown


def _present_pieces(leaf: Leaf, markers: Markers) -> _Pieces:
    """What the innermost Masked holds or, without one, the items of the innermost lists."""
    masks = [i for i, marker in enumerate(markers) if not marker.kind.holds_lists]
    outer = markers[: masks[-1] + 1] if masks else markers
    shape = (outer[-1].shape or ()) if masks else (leaf.shape or ())[: outer[-1].item_rank]
    positions, is_complete = present_positions(shape, outer, first_positions)
    if not (len(positions) or is_complete):
        positions = present_positions(shape, outer).values
    for position in positions:
        if position != positions[0]:
            yield ", ", False
        at = tuple(map(int, np.unravel_index(position, shape)))
        yield from _pieces(leaf, markers[len(outer) :], at)
    if len(positions) and not is_complete:
        yield ", ...", False


def _pieces(leaf: Leaf, markers: Markers, at: tuple[int, ...]) -> _Pieces:
    shape = next((x.shape for x in markers if x.has_offsets), leaf.shape) or ()
    first, size = 0, shape[len(at)] if len(at) < len(shape) else None
    for i, marker in enumerate(markers):
        if marker.rank == len(at):
            if marker.has_offsets:
                first, size = [int(x[0]) for x in marker.spans(np.array(at))]
                markers, at = markers[i + 1 :], ()
                break
            held = read(marker.leaf, at)
            if marker.kind.holds_lists:
                size = min(int(held), size or 0)
            elif not held:
                yield ABSENT, False
                return
    if size is None:
        item = read(leaf, at)
        if item.dtype.kind in "US":  # One fixed-width string may be huge.
            item = item.astype(f"{item.dtype.kind}{_WIDTH + 1}")
        yield brief(item[()], _WIDTH - 8), True
        return
    yield "[", False
    for i in range(size):
        if i:
            yield ", ", False
        yield from _pieces(leaf, markers, (*at, first + i))
    yield "]", False
