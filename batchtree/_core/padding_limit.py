"""The limit on padding for a whole call, applied before the call allocates anything.

One very long list can make a padded result too large for memory. The limit is on the sum over all
fields, since each may stay under it while together they pass it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .. import _backends as backends
from .._backends import shape_of
from .._backends.dtypes import Array, Shape
from .flat import Flat, flatten, places_of
from .markers import leaf_for_markers
from .masks import keep_present
from .names import Path, show
from .node import Tree
from .presence import Presence, capacity_of, require_marker_dtype
from .structure import children_of
from .wrappers import LISTS, Packed, Wrapper, marker_of

# A result is refused if it is larger than this, and less than this share of it is data.
_MAX_PADDED_BYTES = 2 * 2**30
_MIN_DATA_SHARE = 0.05

#: `width_for(path, paths of the enclosing lists, longest length)` is the width that lists will get.
#: The width is None for lists that are left alone, or that get a width that the user has asked for.
WidthFor = Callable[[Path, tuple[Path, ...], int], int | None]


def check_fitting(tree: Tree, width_for: WidthFor, path: Path, fix: str) -> None:
    """Apply the limit before a tree's lists are padded to widths that follow from their lengths."""
    # Reading the lengths costs time, and on a GPU a wait. The worst case for these shapes, with no
    # data at all, is mostly within the limit already.
    if backends.is_compiling() or _most_bytes(tree, width_for, (), ()) <= _MAX_PADDED_BYTES:
        return
    flat = flatten(tree)
    if not flat.plan.kinds or any([backends.is_traced(leaf) for leaf in flat.leaves]):
        return
    sizes = _fitted_sizes(flat, width_for)
    largest = places_of(flat)[sizes.index(max(sizes))]
    data_bytes = sum(map(byte_size, flat.leaves))
    check_padding(sum(sizes), data_bytes, (*path, *largest.path), fix)


def _most_bytes(tree: Tree, width_for: WidthFor, path: Path, outer: tuple[Path, ...]) -> float:
    """The tree's bytes once it is padded, if its longest lists took up all their capacity."""
    if backends.is_array(tree):
        return 0 if backends.is_traced(tree) else tree.dtype.itemsize * math.prod(tree.shape)
    if not isinstance(tree, Wrapper):
        children = (children_of(tree) or {}).items()
        return sum([_most_bytes(child, width_for, (*path, key), outer) for key, child in children])
    marker_bytes = _most_bytes(marker_of(tree), width_for, path, outer)
    if not isinstance(tree, LISTS):
        return marker_bytes + _most_bytes(tree.values, width_for, path, outer)
    value_bytes = _most_bytes(tree.values, width_for, path, (*outer, path))
    capacity = capacity_of(tree) if value_bytes > 0 else 0
    width = width_for(path, outer, capacity) if capacity > 0 else None
    if width is None:
        return marker_bytes + value_bytes
    # Each list of a Packed could become as wide as all of them together.
    copies = math.prod(shape_of(tree.offsets)) if isinstance(tree, Packed) else 1
    return marker_bytes + value_bytes * copies * width / capacity


def _fitted_sizes(flat: Flat, width_for: WidthFor) -> list[int]:
    """Each leaf's bytes once it is padded."""
    places, leaves = places_of(flat), flat.leaves
    presence = Presence(places, leaves)
    list_markers = {
        j for j, place in enumerate(places) if place.marker_kind and place.marker_kind.holds_lists
    }
    # For each `lengths` or `offsets`, the factor by which the leaves under it grow.
    growth: dict[int, float] = {}
    for j, place in enumerate(places):
        kind = place.marker_kind
        # A marker comes right after the leaves under it, if there are any.
        has_values = j > 0 and j in places[j - 1].markers_above
        if kind is None or j not in list_markers or not has_values:
            continue
        require_marker_dtype(kind, leaves[j], place.path)
        item_axes = _batch_shape(flat, j - 1)[: kind.padded_rank(leaves[j])]
        lengths = keep_present(kind.counts(leaves[j]), presence.of(j))
        longest = min(item_axes[-1], backends.largest(backends.host(lengths)))
        outer_paths = tuple([places[k].path for k in place.markers_above if k in list_markers])
        width = width_for(place.path, outer_paths, longest)
        if width is not None and math.prod(item_axes) > 0:
            list_count = math.prod(kind.batch_shape(leaves[j]))
            growth[j] = list_count * width / math.prod(item_axes)
    return [
        round(byte_size(leaf) * math.prod([growth.get(j, 1) for j in place.markers_above]))
        for leaf, place in zip(leaves, places)
    ]


def _batch_shape(flat: Flat, i: int) -> Shape:
    """A leaf's shape; for a marker, the batch shape of its node."""
    kind = places_of(flat)[i].marker_kind
    return shape_of(flat.leaves[i]) if kind is None else kind.batch_shape(flat.leaves[i])


def check_joining(
    flats: Sequence[Flat],
    rows: Sequence[int],
    *,
    stacking: bool,
    fills: bool,
    path: Path,
    fix_for: Callable[[bool], str],
) -> None:
    """Apply the limit before trees with so many `rows` are joined along their first axis.

    Lists widen to the widest, and if the join `fills`, a field gets the rows of the inputs that
    lack it. `fix_for` words the advice, given whether all inputs have the largest field.
    """
    if backends.is_compiling() or not all([type(count) is int for count in rows]):
        return
    leaves = [leaf for flat in flats for leaf in flat.leaves if backends.is_array(leaf)]
    if any([type(size) is not int for leaf in leaves for size in leaf.shape]):
        return  # A size is symbolic.
    data_bytes, all_rows = sum(map(byte_size, leaves)), sum(rows)
    if not is_wasteful(all_rows * data_bytes, data_bytes=0):  # No row outgrows all the data.
        return
    # By path and rank: a field's widest row shape, its itemsize, and how many rows have it.
    fields: dict[tuple[Path, int], tuple[Shape, int, int]] = {}
    for flat, count in zip(flats, rows):
        for place, leaf in zip(places_of(flat), flat.leaves):
            if place.has_rows and place.marker_kind is None:
                shape = shape_of(leaf) if stacking else shape_of(leaf)[1:]
                key = place.path, len(shape)
                widest, _, earlier_rows = fields.get(key, (shape, 0, 0))
                widest = tuple(map(max, widest, shape))
                fields[key] = widest, byte_size(leaf, ()), earlier_rows + count
    sizes = {
        key: math.prod(row_shape) * itemsize * (all_rows if fills else field_rows)
        for key, (row_shape, itemsize, field_rows) in fields.items()
    }
    if sizes:
        largest = max(sizes, key=sizes.__getitem__)
        largest_path, _ = largest
        _, _, largest_rows = fields[largest]
        fix = fix_for(largest_rows == all_rows)
        check_padding(sum(sizes.values()), data_bytes, (*path, *largest_path), fix)


def byte_size(leaf: Array, shape: Shape | None = None) -> int:
    """The bytes that `leaf` takes, or would take with another shape."""
    itemsize: int = backends.as_array(leaf).dtype.itemsize
    return itemsize * math.prod(backends.shape_of(leaf) if shape is None else shape)


def is_wasteful(padded_bytes: int, data_bytes: int) -> bool:
    """Whether one long outlier has made the padding huge."""
    return padded_bytes > _MAX_PADDED_BYTES and data_bytes < _MIN_DATA_SHARE * padded_bytes


def padding_advice(call: str, instead: str = "") -> str:
    """An error's advice: `call` asks for the padding anyway, and `instead` makes a Packed."""
    padded = "Truncate the longest lists, batch lists of similar length together, or ask for it"
    return f"{padded} with {call}." + (f" For no padding, use {instead}." if instead else "")


def check_padding(padded_bytes: int, data_bytes: int, path: Path, fix: str) -> None:
    if is_wasteful(padded_bytes, data_bytes):
        raise ValueError(
            f"Padding {show(path)} would take {padded_bytes / 2**30:,.1f} GiB, of which only "
            f"{data_bytes / padded_bytes:.2%} is data. {fix}"
        )


def check_scattering(packed: Tree, rows: int, path: Path, fix: str) -> None:
    """Apply the limit on padding before `packed` is spread out over this many rows."""
    is_array = type(packed) is np.ndarray  # The usual case, which needs no flattening.
    if not backends.is_traced(packed if is_array else leaf_for_markers(packed)):
        leaves = (packed,) if is_array else flatten(packed).leaves
        padded_bytes = sum([byte_size(leaf, (rows, *leaf.shape[1:])) for leaf in leaves])
        check_padding(padded_bytes, sum(map(byte_size, leaves)), path, fix)
