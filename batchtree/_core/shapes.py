"""Checks of the leading axes that the leaves of a tree share."""

from collections.abc import Iterable
from typing import Any

from .._backends.dtypes import Shape
from .arguments import as_int
from .flat import Flat, Place, flatten, leaf_shapes, places_of, shapes_of
from .names import Path, show
from .node import Node, Tree


def row_count(flat: Flat) -> int | None:
    """The number of rows; None for a record, which has a 0-d leaf or unequal lengths."""
    if flat.length is None:
        # Not len(leaf), which would freeze a dynamic axis under torch.export.
        shapes = shapes_of(flat)
        length = shapes[0][0] if shapes and len(shapes[0]) > 0 else 0
        for shape in shapes:
            if len(shape) == 0 or shape[0] != length:
                return None
        flat.length = length
    return flat.length


def length_of(flat: Flat) -> int:
    """The number of rows. A record or a misaligned tree raises."""
    length = row_count(flat)
    if length is None:
        require_rank(flat, 1)
        raise disagreement(flat, 0)
    return length


def require_equal_lengths(tree: Tree, parts: list[Any], fix: str) -> None:
    """Raise if the tree's leaves all have rows, but not equally many.

    `parts` are leaves and nodes that make up the tree. Reading those spares flattening it.
    """
    length, differ = None, False
    for part in parts:
        if isinstance(part, (Node, type)):  # A class's `shape` attribute is for its instances.
            shapes: Iterable[Shape | None] = shapes_of(flatten(part))
        else:
            shapes = (getattr(part, "shape", None),)
        for shape in shapes:
            if shape is None or len(shape) == 0:
                return  # The tree is one record, whose lengths may differ.
            if length is None:
                length = shape[0]
            elif shape[0] != length:
                differ = True
    if differ and all([len(shape) > 0 for shape in shapes_of(flatten(tree))]):
        raise disagreement(flatten(tree), 0, fix)


def require_rank(flat: Flat, rank: int, error: type[Exception] = ValueError) -> None:
    """Raise unless every leaf has `rank` axes. A marker has only its node's batch axes."""
    shapes = shapes_of(flat)
    if all([len(shape) >= rank for shape in shapes]):
        return
    short = [(place, shape) for place, shape in zip(places_of(flat), shapes) if len(shape) < rank]
    # Blame the leaf with the fewest axes. Ties go to markers, and then to a Packed's leaves.
    place, shape = min(
        short, key=lambda pair: (len(pair[1]), pair[0].marker_kind is None, pair[0].has_rows)
    )
    if not shape:
        fix = "Join records with bt.stack, or hold one value for all rows in bt.Static."
        if place.marker_kind is not None and place.marker_kind.holds_lists:
            fix = "Get the items of one list with `.tolist()` or bt.unpad, or bt.stack the records."
        raise TypeError(f"This is one record, with no rows: {name_place(place)} is 0-d. {fix}")
    if not place.has_rows:
        raise error(
            f"This needs {rank} batch axes, but {name_place(place)} has only one, as its lists are "
            "not padded. Pad them with bt.repad."
        )
    if place.marker_kind is not None:
        fix = "Its other axes are not batch axes: work on its `.values`, or on `.dense()`."
        if error is IndexError and place.path:
            fix = "To index its other axes, read that field first, as in batch.field[:, 1:]."
        elif error is IndexError and place.marker_kind.holds_lists:
            fix = "To filter each list by a padded mask, use bt.lists.filter."
        raise error(
            f"This needs {rank} batch axes, but {name_place(place)} has batch shape {shape}. {fix}"
        )
    raise error(
        f"This needs {rank} axes, but {name_place(place)} has shape {shape}. Use fewer axes, or "
        "leave the field out with bt.drop."
    )


def require_row_leaves(flat: Flat, what: str) -> None:
    """Raise unless every leaf has the rows as its first axis, as a map over the leaves needs."""
    if flat.plan.has_packed:
        # A marker comes after its values, so the last such leaf is the offsets of a Packed.
        place = [place for place in places_of(flat) if not place.has_rows][-1]
        raise TypeError(
            f"{what} cannot take {name_place(place)}, whose items are not in rows. Pad it first, "
            "with bt.repad."
        )


def name_place(place: Place) -> str:
    if place.marker_kind is None:
        return show(place.path)
    node = f"the {place.marker_kind.name}"
    return f"{node} at {show(place.path)}" if place.path else node


def disagreement(flat: Flat, axis: int, fix: str | None = None) -> ValueError:
    """The error for leaves that differ in size along `axis`."""
    sizes = [shape[axis] for shape in shapes_of(flat)]
    i = next(i for i, size in enumerate(sizes) if size != sizes[0])
    first, other = name_place(places_of(flat)[0]), name_place(places_of(flat)[i])
    if axis != 0:
        return ValueError(
            f"Fields differ along axis {axis}: {first} has size {sizes[0]} but {other} has "
            f"{sizes[i]}. {fix or 'Use only the axes that they share, or bt.select.'}"
        )
    fix = fix or "Give every field the same rows; if this is one record, bt.stack it first."
    return ValueError(
        f"Fields differ in length: {first} has {sizes[0]} rows but {other} has {sizes[i]}. {fix}"
    )


def axis_sizes(flat: Flat, axes: Iterable[int], error: type[Exception] = ValueError) -> Shape:
    """The sizes of the given axes, which every leaf must have and agree on."""
    axes = tuple(axes)
    if not axes or not flat.leaves:
        return (0,) * len(axes)
    length = length_of(flat)
    if axes == (0,):
        return (length,)
    require_rank(flat, max(axes) + 1, error)
    shapes = shapes_of(flat)
    for axis in axes:
        if axis != 0 and any([shape[axis] != shapes[0][axis] for shape in shapes]):
            raise disagreement(flat, axis)
    return tuple([shapes[0][axis] for axis in axes])


def shared_shape(tree: Tree) -> Shape:
    """The leading axes that all leaves share."""
    shared = []
    for sizes in zip(*shapes_of(flatten(tree))):
        if any([size != sizes[0] for size in sizes]):
            break
        shared.append(sizes[0])
    return tuple(shared)


def common_rank(flat: Flat, what: str, error: type[Exception] = ValueError) -> int:
    """The rank that all leaves must share, for an argument `what` that counts axes from the end."""
    shapes = shapes_of(flat)
    ranks = [len(shape) for shape in shapes]
    if any([rank != ranks[0] for rank in ranks]):
        places = places_of(flat)
        low, high = ranks.index(min(ranks)), ranks.index(max(ranks))
        raise error(
            f"{what} would be a different axis in each field: {name_place(places[low])} has shape "
            f"{shapes[low]} but {name_place(places[high])} has {shapes[high]}. Count axes from "
            "the front instead."
        )
    return ranks[0] if ranks else 0


def positive_axis(flat: Flat, axis: int, added: int = 0) -> int:
    """`axis` counted from the front, in a result with `added` more axes than the tree."""
    axis = as_int(axis, "axis")
    if axis >= 0:
        return axis
    if not flat.leaves:
        return 0
    rank = common_rank(flat, f"axis={axis}") + added
    if axis < -rank:
        raise ValueError(f"axis={axis} is out of range for {rank} axes. Use one from {-rank} up.")
    return axis + rank


def require_leading(tree: Tree, shape: Shape, path: Path, fix: str) -> None:
    """Raise unless every leaf of `tree` starts with the axes `shape`."""
    for i, actual in enumerate(leaf_shapes(tree)):
        if actual[: len(shape)] != shape:
            place = places_of(flatten(tree))[i]
            name = name_place(place._replace(path=(*path, *place.path)))
            raise ValueError(f"{name} has shape {actual}, but must start with {shape}. {fix}")
