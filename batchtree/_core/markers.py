"""Checking that a marker (`lengths`, `offsets` or `valid`) fits the values that it stands over."""

from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .flat import Place, flatten, leaf_shapes, places_of
from .kinds import PACKED, RAGGED, Kind
from .names import Path, show
from .node import Tree
from .paths import parts_of
from .presence import capacity_of, max_len, packed_capacity, require_marker_dtype
from .shapes import disagreement, require_row_leaves
from .structure import in_words, is_leaf
from .tracing import concrete
from .wrappers import Packed, Ragged, Wrapper, kind_of, marker_of


def _marker_words(kind: Kind) -> str:
    return "booleans" if kind.marker_dtype == "bool" else "integers"


def _misfit(node: Wrapper) -> tuple[Place, Shape, list[Any]] | None:
    """The first leaf of the values with wrong leading axes: its place, shape and needed axes."""
    values, needed = node.values, kind_of(node).needed_axes(marker_of(node))
    for i, shape in enumerate(leaf_shapes(values)):
        if len(shape) >= len(needed):
            # A name, such as "max_len", allows any size. The first leaf sets it for the others.
            needed = [size if isinstance(axis, str) else axis for axis, size in zip(needed, shape)]
        if list(shape[: len(needed)]) != needed:
            return places_of(flatten(values))[i], shape, needed
    return None


def _suits_inner_packed(node: Wrapper) -> bool:
    """Whether any Packed among the values gets the one batch axis that it needs.

    It does inside another Packed, or inside a Masked with one axis. In a Ragged it never does, even
    in a single list: stacking such lists would add a second.
    """
    if is_leaf(node.values) or not flatten(node.values).plan.has_packed:
        return True
    kind = kind_of(node)
    return kind.padded_rank(marker_of(node)) == 1 and kind is not RAGGED


def as_marker(kind: Kind, marker: Any, values: Tree) -> Array:
    """What a constructor was given for its marker, as an array that the kind accepts."""
    name, dtype = kind.marker_name, kind.marker_dtype
    is_abstract = not backends.is_array(marker) and backends.is_abstract(marker)  # It has no data.
    if not (is_abstract or backends.is_array(marker)):
        if not isinstance(marker, (list, tuple, range, int, float)):
            raise TypeError(f"`{name}` must be an array or a list, got {in_words(marker)}.")
        marker = backends.to_library_of(marker, leaf_for_markers(values))
        if 0 in marker.shape:  # An empty list has become floats.
            return backends.of(marker).astype(marker, dtype)
    found = marker.dtype.name if is_abstract else backends.dtype_name(marker)
    if not kind.accepts(found):
        words = _marker_words(kind)
        raise TypeError(f"`{name}` must hold {words}, got dtype {found}. Cast it first.")
    # Unsigned lengths would wrap in sums.
    is_unsigned = dtypes.kind(found) == "u" and not is_abstract
    return backends.of(marker).astype(marker, dtype) if is_unsigned else marker


def check_new_wrapper(node: Wrapper) -> None:
    """Raise unless the values that a constructor was given fit its marker."""
    kind, marker = kind_of(node), marker_of(node)
    if kind is PACKED and (rank_of(marker) != 1 or marker.shape[0] == 0):
        raise ValueError(
            f"`{kind.marker_name}` has shape {shape_of(marker)}, but needs one axis. Pass 0 and "
            "then the end of each list."
        )
    if not _suits_inner_packed(node):
        require_row_leaves(flatten(node.values), f"A {kind.name} of batch shape {shape_of(marker)}")
    misfit = _misfit(node)
    if misfit is not None:
        place, shape, _ = misfit
        needed = kind.needed_axes(marker)
        axes_fit = [isinstance(axis, str) or axis == size for axis, size in zip(needed, shape)]
        if len(shape) >= len(needed) and all(axes_fit):  # It fits the marker, not the other leaves.
            fix = "Pad every field to one width, or use bt.pad."
            if kind is PACKED:
                fix = "Give every field one row for each item."
            raise disagreement(flatten(node.values), len(needed) - 1, fix)
        shape_word = "shape" if place.marker_kind is None else "batch shape"
        raise ValueError(
            f"`{kind.marker_name}` has shape {shape_of(marker)}, but "
            f"{show(('values', *place.path))} has {shape_word} {shape}. "
            f"Give the values the shape [{', '.join([*map(str, needed), '...'])}]."
        )
    if kind.holds_lists and not backends.is_traced(marker) and backends.is_array(marker):
        host_marker = backends.host(marker)
        fault = fault_in_offsets(node, host_marker)
        if fault is not None:
            raise ValueError(f"{fault}. Pass 0 and then the end of each list.")
        bad = length_out_of_range(node, host_marker)
        if bad is not None:
            raise ValueError(
                f"`{kind.marker_name}` holds {bad}, but `values` has room for 0 to "
                f"{capacity_of(node)} items. Correct the lengths, or build the Ragged with bt.pad."
            )


def fault_in(node: Wrapper, limit: int | None = None) -> str | None:
    """What is wrong with a concrete wrapper, in words, or None. Raw `tree_map` can make any fault.

    A quick look at a large tree passes a `limit`, from 1 up: only so many lengths or offsets count.
    """
    kind, marker = kind_of(node), marker_of(node)
    found = backends.dtype_name(marker) if is_leaf(marker) else in_words(marker)
    if not kind.accepts(found):
        return f"`{kind.marker_name}` is {found}, not {_marker_words(kind)}"
    if kind is PACKED and (rank_of(marker) != 1 or marker.shape[0] == 0):
        return f"`{kind.marker_name}` has shape {shape_of(marker)}, but needs one axis, from 0 up"
    if not _suits_inner_packed(node):
        return f"a {kind.name} of batch shape {shape_of(marker)} holds lists that are not padded"
    misfit = _misfit(node)
    if misfit is not None:
        place, shape, needed = misfit
        axes = ", ".join(map(str, needed))
        return f"{show(('values', *place.path))} has shape {shape}, but must start with [{axes}]"
    host_marker = backends.host(marker).reshape(-1)[:limit]
    bad = length_out_of_range(node, host_marker)
    if bad is not None:
        return f"`{kind.marker_name}` holds {bad}, but there is room for 0 to {capacity_of(node)}"
    return fault_in_offsets(node, host_marker)


def marker_on_host(node: Wrapper, path: Path, what: str, instead: str) -> Array:
    """The node's marker on the host, checked: raw tree_map or a tracer may have spoilt it.

    A traced marker raises. In that message, `what` names the operation and `instead` is the advice.
    """
    kind, marker = kind_of(node), marker_of(node)
    require_marker_dtype(kind, marker, path)
    host_marker = concrete(marker, what, instead)
    if _misfit(node) is not None:
        raise ValueError(f"In {show(path)}, {fault_in(node)}. Keep the leading axes when you map.")
    refuse_fault(fault_in_offsets(node, host_marker), path)
    bad = length_out_of_range(node, host_marker)
    if bad is not None:
        raise ValueError(
            f"{show(path)} has a list of length {bad}, but room for 0 to {capacity_of(node)} "
            "items. Use bt.apply, not tree_map, to leave lengths alone. Keep traced ones in range, "
            "and equal where lists are paired."
        )
    return host_marker


def check_marker(node: Wrapper, path: Path) -> None:
    """`marker_on_host`'s check, unless the marker is traced."""
    require_marker_dtype(kind_of(node), marker_of(node), path)
    if not backends.is_traced(marker_of(node)):
        marker_on_host(node, path, "", "")


def check_marker_if_on_host(node: Wrapper, path: Path) -> None:
    """`check_marker`, but on an accelerator only of the dtype, as reading values means a wait."""
    if backends.is_on_accelerator(marker_of(node)):
        require_marker_dtype(kind_of(node), marker_of(node), path)
    else:
        check_marker(node, path)


def refuse_fault(fault: str | None, path: Path) -> None:
    if fault is not None:
        raise ValueError(
            f"In {show(path)}, {fault}. Use bt.apply, not tree_map, to leave them alone. Keep "
            "traced ones in range, and equal where lists are paired."
        )


def check_markers(tree: Tree, what: str, instead: str, path: Path = ()) -> None:
    """`marker_on_host` for every wrapper in a tree."""
    if not flatten(tree).plan.kinds:
        return
    for part_path, part in parts_of(tree, path):
        while isinstance(part, Wrapper):  # Wrappers directly inside one another share a path.
            marker_on_host(part, part_path, what, instead)
            part = part.values


def leaf_for_markers(tree: Tree) -> Any:
    """The leaf whose library a new marker should share. None, for NumPy, if there is no other."""
    # A tuple keeps no cache, but the nodes in it do.
    for part in tree if type(tree) is tuple else (tree,):
        for leaf in flatten(part).leaves:
            if type(leaf) is not np.ndarray and backends.of(leaf) is not backends.NUMPY:
                return leaf
    return None


def fault_between_offsets(starts: Array, stops: Array, size: int) -> str | None:
    """What is wrong with some lists' bounds among `size` values, in words; None if nothing is."""
    if len(starts) == 0:
        return None
    falls = stops < starts
    if np.count_nonzero(falls):
        return f"`offsets` falls from {starts[falls][0]} to {stops[falls][0]}"
    low, high = backends.smallest(starts), backends.largest(stops)
    if low < 0 or high > size:
        return f"`offsets` holds {low if low < 0 else high}, but there are {size} values"
    return None


def are_lengths_within(host_lengths: Array, width: int) -> bool:
    """Whether every one of some integers in a NumPy array is from 0 to `width`."""
    if host_lengths.dtype == np.int64:
        # Read as unsigned, a negative length is huge. So one pass checks both ends of the range.
        return bool(backends.largest(host_lengths.view(np.uint64)) <= width)
    return bool(backends.smallest(host_lengths) >= 0 and backends.largest(host_lengths) <= width)


def length_out_of_range(node: Wrapper, host_marker: Array) -> int | None:
    """One of a Ragged's lengths that is negative or beyond its width; None if there is none."""
    if not isinstance(node, Ragged) or are_lengths_within(host_marker, max_len(node)):
        return None
    shortest: int = backends.smallest(host_marker)
    longest: int = backends.largest(host_marker)
    return shortest if shortest < 0 else longest


def fault_in_offsets(node: Wrapper, host_marker: Array) -> str | None:
    """What is wrong with a Packed's offsets, in words; None if nothing is."""
    if not isinstance(node, Packed):
        return None
    if host_marker[0] != 0:
        return f"`offsets` starts at {host_marker[0]}, not at 0"
    starts, stops, capacity = host_marker[:-1], host_marker[1:], packed_capacity(node)
    # If they never fall, the last is the largest.
    if host_marker[-1] <= capacity and np.count_nonzero(stops < starts) == 0:
        return None
    return fault_between_offsets(starts, stops, capacity)
