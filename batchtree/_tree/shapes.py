"""Checks of plain arguments, and of the leading axes that the leaves of a tree share."""

import operator
from collections.abc import Iterable
from typing import Any

from .. import _backends as backends
from .._backends import rank_of, shape_of
from .._backends.dtypes import Shape
from .engine import Flat, flatten
from .paths import Place, places, show
from .protocol import MaskedNode, Node, RaggedNode, Tree


def as_int(value: Any, name: str, minimum: int | None = None) -> int:
    """An integer argument, checked. A symbolic size passes through unevaluated."""
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"`{name}` must be an integer, got {value!r}.")
    number: int = operator.index(value) if backends.is_array(value) else value
    if minimum is not None and number < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}, got {number}.")
    return number


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(choices)}; got {value!r}.")


def row_count(flat: Flat) -> int | None:
    """The number of rows; None for a record, which has a 0-d leaf or unequal lengths."""
    if flat.length is None:
        length = 0
        for i, leaf in enumerate(flat.leaves):
            # Not len(leaf), which would freeze a dynamic axis under torch.export.
            shape = shape_of(leaf)
            if shape is None or len(shape) == 0 or (i and shape[0] != length):
                return None
            length = shape[0]
        flat.length = length
    return flat.length


def length_of(tree: Tree, flat: Flat) -> int:
    """The number of rows. A record or a misaligned tree raises."""
    length = row_count(flat)
    if length is None:
        require_rank(tree, flat, 1)
        raise disagreement(tree, 0)
    return length


def require_equal_lengths(tree: Tree, parts: list[Any], fix: str) -> None:
    """Raise if the leaves all have rows, but not equally many. `parts` are its leaves or nodes."""
    length, differ = None, False
    for part in parts:
        for leaf in flatten(part).leaves if isinstance(part, Node) else (part,):
            shape = getattr(leaf, "shape", None)
            if shape is None or len(shape) == 0:
                return
            if length is None:
                length = shape[0]
            elif shape[0] != length:
                differ = True
    if differ:
        raise disagreement(tree, 0, fix)


def require_rank(tree: Tree, flat: Flat, rank: int, error: type[Exception] = ValueError) -> None:
    """Raise unless every leaf has `rank` axes. A marker has only its node's batch axes."""
    if all([rank_of(leaf) >= rank for leaf in flat.leaves]):
        return
    short = [place for place in places(tree) if rank_of(place.leaf) < rank]
    place = min(short, key=lambda place: (rank_of(place.leaf), place.marks is None))
    shape = shape_of(place.leaf)
    if not shape:
        fix = "Join records with bt.stack, or hold one value for all rows in bt.Static."
        if isinstance(place.marks, RaggedNode):
            fix = "Get the items of one list with bt.unpad, or join records with bt.stack."
        raise TypeError(f"This is one record, with no rows: {_name(place)} is 0-d. {fix}")
    if place.marks is not None:
        hint = (
            ' If a join made it, use missing="fill".' if isinstance(place.marks, MaskedNode) else ""
        )
        raise error(
            f"This needs {rank} batch axes, but {_name(place)} has batch shape {shape}. Its "
            f"other axes are not batch axes: work on its `.values`, or on `.dense()`.{hint}"
        )
    raise error(
        f"This needs {rank} axes, but {_name(place)} has shape {shape}. Use fewer axes, or "
        "leave the field out with bt.drop."
    )


def _name(place: Place) -> str:
    if place.marks is None:
        return show(place.path)
    node = f"the {type(place.marks).__name__}"
    return f"{node} at {show(place.path)}" if place.path else node


def disagreement(tree: Tree, axis: int, fix: str | None = None) -> ValueError:
    """The error for leaves that differ in size along `axis`."""
    first, *rest = places(tree)
    size = shape_of(first.leaf)[axis]
    other = next(place for place in rest if shape_of(place.leaf)[axis] != size)
    other_size = shape_of(other.leaf)[axis]
    if axis:
        return ValueError(
            f"Fields differ along axis {axis}: {_name(first)} has size {size} but {_name(other)} "
            f"has {other_size}. {fix or 'Use only the axes that they share, or bt.select.'}"
        )
    fix = fix or "Give every field the same rows; if this is one record, bt.stack it first."
    return ValueError(
        f"Fields differ in length: {_name(first)} has {size} rows but {_name(other)} has "
        f"{other_size}. {fix}"
    )


def axis_sizes(
    tree: Tree, flat: Flat, axes: Iterable[int], error: type[Exception] = ValueError
) -> Shape:
    """The sizes of the given axes, which every leaf must have and agree on."""
    axes = tuple(axes)
    if not axes or not flat.leaves:
        return (0,) * len(axes)
    length_of(tree, flat)
    require_rank(tree, flat, max(axes) + 1, error)
    first = flat.leaves[0].shape
    for axis in axes:
        if axis and any([leaf.shape[axis] != first[axis] for leaf in flat.leaves]):
            raise disagreement(tree, axis)
    return tuple([first[axis] for axis in axes])


def shared_shape(tree: Tree) -> Shape:
    """The leading axes that all leaves share."""
    shared = []
    for sizes in zip(*[shape_of(leaf) for leaf in flatten(tree).leaves]):
        if any([size != sizes[0] for size in sizes]):
            break
        shared.append(sizes[0])
    return tuple(shared)


def common_rank(tree: Tree, flat: Flat, what: str, error: type[Exception] = ValueError) -> int:
    """The rank of all leaves, for things that count axes from the end."""
    ranks = [rank_of(leaf) for leaf in flat.leaves]
    if any([rank != ranks[0] for rank in ranks]):
        found = places(tree)
        low, high = found[ranks.index(min(ranks))], found[ranks.index(max(ranks))]
        raise error(
            f"{what} would be a different axis in each field: {_name(low)} has shape "
            f"{shape_of(low.leaf)} but {_name(high)} has {shape_of(high.leaf)}. Count axes from "
            "the front instead."
        )
    return ranks[0] if ranks else 0


def positive_axis(tree: Tree, flat: Flat, axis: int, added: int = 0) -> int:
    """`axis` counted from the front, in a result with `added` more axes than the tree."""
    axis = as_int(axis, "axis")
    if axis >= 0:
        return axis
    if not flat.leaves:
        return 0
    rank = common_rank(tree, flat, f"axis={axis}") + added
    if axis < -rank:
        raise ValueError(f"axis={axis} is out of range for {rank} axes. Use one from {-rank} up.")
    return axis + rank
