"""Finds the images in a leaf, and reads them at the size of a thumbnail.

An image is the last two or three axes of a field's whole shape. Any of them may be a list axis:
images of different sizes are lists of rows, and each row is a list of pixels. So each pixel is
looked up through the markers, which keeps the padding out and the cost apart from the batch's size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.dtypes import Array, Shape
from .sampling import (
    Index,
    LeafInfo,
    Markers,
    indexed_shape,
    present_positions,
    read,
    sample_marker,
)

_THUMBNAILS = 6
_MAX_SIDE = 64


class _Axis(NamedTuple):
    """An axis of a field's whole shape."""

    #: For a list axis, the capacity.
    size: int
    #: For a list axis, its marker, after those around it.
    markers: Markers = ()

    def sizes(self) -> Array:
        """The size, or a sample of the lengths. Empty lists say nothing about the images."""
        if not self.markers:
            return np.array([self.size])
        lengths = sample_marker(self.markers[-1], self.markers[:-1]).values
        return lengths[lengths > 0]


class Thumbnail(NamedTuple):
    #: The image's index into `Images.batch_shape`.
    place: Index
    #: Those of the whole image.
    height: int
    width: int
    #: Of shape `[height, width, 1 or 3]`, in the leaf's dtype.
    pixels: Array


class Images:
    """The images of a leaf. `layout` names their `axes`: height, width and any channels."""

    def __init__(self, leaf: LeafInfo, markers: Markers, layout: str, axes: list[_Axis]) -> None:
        self._leaf = leaf
        self._axes = axes
        self.layout = layout
        #: How many of the axes are lists. The last markers are theirs.
        self.list_count = sum([bool(axis.markers) for axis in axes])
        first_inner = len(markers) - self.list_count
        self._outer = markers[:first_inner]
        packed_count = sum([marker.has_offsets for marker in self._outer])
        # A Packed's rows and items are two axes of the whole shape, and one of an index.
        rank = len(_whole_axes(leaf, markers)) - len(axes) - packed_count
        #: The shape that an image's index runs over.
        self.batch_shape = indexed_shape(leaf, markers[first_inner:])[:rank]

    def thumbnails(self) -> list[Thumbnail]:
        """A few of the present images, from all over the batch."""
        positions = present_positions(self.batch_shape, self._outer).values
        count = min(_THUMBNAILS, len(positions))
        picks = np.linspace(0, len(positions) - 1, count).round().astype(int)
        found = []
        for position in positions[picks]:
            index = tuple(map(int, np.unravel_index(position, self.batch_shape)))
            if grid := self._grid(index):
                shape, places = grid
                sizes = dict(zip(self.layout, shape))
                pixels = np.atleast_3d(read(self._leaf, places))
                if self.layout == "CHW":
                    pixels = np.moveaxis(pixels, 0, -1)
                found.append(Thumbnail(index, sizes["H"], sizes["W"], pixels))
        return found

    def shape_at(self, index: Index) -> Shape | None:
        """The shape of one image; None if it is empty, or if its rows differ in length."""
        grid = self._grid(index)
        return None if grid is None else grid[0]

    def _grid(self, index: Index) -> tuple[Shape, tuple[Array, ...]] | None:
        """As `_locate`, for the pixels of a thumbnail: evenly spaced, and without any alpha."""
        corner = self._locate(index, [range(1)] * len(self._axes))
        if corner is None:
            return None
        sizes = dict(zip(self.layout, corner[0]))
        step = math.ceil(max(sizes["H"], sizes["W"]) / _MAX_SIDE)
        picks = {name: range(0, size, step) for name, size in sizes.items()}
        if "C" in sizes:
            picks["C"] = range(3 if sizes["C"] >= 3 else 1)
        return self._locate(index, list(picks.values()))

    def _locate(
        self, index: Index, picks: Sequence[range]
    ) -> tuple[Shape, tuple[Array, ...]] | None:
        """An image's shape, and the leaf's index of the grid of `picks` along its axes.

        It is None if the lists on the way are empty or differ in length, as no image's do.
        """
        shape = []
        parts = tuple(map(np.array, index))
        for axis, picked in zip(self._axes, picks):
            starts = np.array(0)
            sizes = np.array(axis.size)
            if axis.markers:
                parts, starts, sizes = axis.markers[-1].lists_at(parts)
            if not 0 < sizes.min() == sizes.max() <= axis.size:
                return None
            shape.append(int(sizes.max()))
            # Each part gains an axis, so that together they broadcast to the grid.
            parts = (*[part[..., None] for part in parts], starts[..., None] + np.array(picked))
        return tuple(shape), parts


def find_images(leaf: LeafInfo, markers: Markers, batch_rank: int) -> Images | None:
    """The leaf's images, if the last axes after the batch's look like one."""
    if not (leaf.dtype == "uint8" or leaf.kind in "fb"):
        return None
    axes = _whole_axes(leaf, markers)
    first = max(batch_rank, _rank_of_flags(markers))
    first_item_axis = max([first, *[i + 1 for i, axis in enumerate(axes) if axis.markers]])
    # The items go first: a list of three grey frames is not one image with three channels.
    for candidates in (axes[first_item_axis:], axes[first:]):
        if layout := _guess_layout(candidates[-3:], leaf):
            return Images(leaf, markers, layout, axes[-len(layout) :])
    return None


def _whole_axes(leaf: LeafInfo, markers: Markers) -> list[_Axis]:
    axes = [_Axis(size) for size in leaf.shape or ()]
    for i, marker in reversed(list(enumerate(markers))):
        if marker.has_offsets:  # Its rows are an axis that the values lack.
            axes = [*map(_Axis, marker.shape or ()), *axes]
        if marker.kind.holds_lists:
            axes[marker.rank] = _Axis(axes[marker.rank].size, markers[: i + 1])
    return axes


def _rank_of_flags(markers: Markers) -> int:
    """How many axes of the whole shape have flags. An image must be present or absent whole."""
    rank = packed_count = 0
    for marker in markers:
        packed_count += marker.has_offsets
        if not marker.kind.holds_lists:
            rank = marker.rank + packed_count
    return rank


def _guess_layout(axes: list[_Axis], leaf: LeafInfo) -> str:
    """What the last of `axes` look like: "HWC", "CHW" or "HW"; else empty."""
    if len(axes) < 2:
        return ""
    if len(axes) == 3 and np.isin(axes[2].sizes(), (1, 3, 4)).all() and _are_sides(axes[:2], 8):
        return "HWC"
    if len(axes) == 3 and np.isin(axes[0].sizes(), (1, 3)).all() and _are_sides(axes[1:], 8):
        return "CHW"
    # Shapes such as [tokens, features] are far more common than grey images.
    height, width = axes[-2:]
    if height.markers or width.markers:
        is_grey = bool(height.markers and width.markers)
    else:
        is_grey = leaf.kind != "f" or height.size == width.size
    return "HW" if is_grey and _are_sides(axes[-2:], 16) else ""


def _are_sides(axes: list[_Axis], least: int) -> bool:
    """Whether two axes suit a picture. The medians decide, so one odd image hides no other."""
    sizes = [axis.sizes() for axis in axes]
    if not all(map(len, sizes)):
        return False
    shorter, longer = sorted([float(np.median(lengths)) for lengths in sizes])
    # A rectangle of lists is rarely anything but an image, however narrow: a line of text, say.
    both_vary = all([axis.markers for axis in axes])
    return least <= shorter and (both_vary or longer <= 4 * shorter)
