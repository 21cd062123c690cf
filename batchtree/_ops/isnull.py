"""`isnull`, which finds the rows that hold a NaN, a None or an absent value."""

from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._core import Presence
from .coerce import as_tree
from .reduced_axes import ReducedAxes


@backends.ignores_strict_modes
def isnull(tree: Any, /) -> Any:
    """One bool for each row: whether it holds a NaN, NaT, None or absent value anywhere.

    Padding does not count.

    Examples:
        >>> bt.isnull(bt.Batch(x=[1.0, np.nan, 3.0], name=["a", "b", None]))
        array([False,  True,  True])
    """
    tree = as_tree(tree)
    flat = core.flatten(tree)
    like = core.leaf_for_markers(tree)
    has_null = backends.of(like).full((core.length_of(flat),), False, like, "bool")
    places = core.places_of(flat)
    presence = Presence(places, flat.leaves, skips_repeats=True)
    for i, (place, leaf) in enumerate(zip(places, flat.leaves)):
        if place.marker_kind is None:
            nulls = core.is_null(leaf)
        elif place.marker_kind.holds_lists:
            continue
        else:
            core.require_marker_dtype(place.marker_kind, leaf, place.path)
            nulls = ~leaf
        nulls = core.keep_present(nulls, presence.of(i))
        while nulls.ndim > 1:
            nulls = backends.of(nulls).reduce("any", nulls, -1)
        # In a Packed that is a flag for each item. From the innermost out, make it one a list.
        for j in place.markers_above[::-1]:
            if places[j].marker_kind is core.PACKED:
                offsets = flat.leaves[j]
                list_numbers = core.list_of_each_item(offsets, nulls.shape[0])
                nulls = ReducedAxes((0,), list_numbers, offsets.shape[0] - 1).any(nulls)
        has_null = has_null | backends.to_library_of(nulls, has_null)
    return has_null
