"""`isnull`, which finds the rows that hold a NaN, a None or an absent value."""

from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._backends.segments import Segments
from .._core import Path, Presence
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
                nulls = _any_in_each_list(nulls, flat.leaves[j], places[j].path)
        has_null = has_null | backends.to_library_of(nulls, has_null)
    return has_null


def _any_in_each_list(flags: Array, offsets: Array, path: Path) -> Array:
    """For each list of a Packed, whether one of its items is flagged."""
    shared = backends.as_shared_numpy(flags)
    if shared is not None and backends.is_in_host_memory(offsets):
        lists = Segments(core.offsets_on_host(core.make_packed(flags, offsets), path, "isnull"))
        return backends.to_library_of(lists.count_true(shared) > 0, flags)
    list_numbers = core.list_of_each_item(offsets, flags.shape[0])
    return ReducedAxes((0,), list_numbers, offsets.shape[0] - 1).any(flags)
