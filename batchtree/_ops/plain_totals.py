"""The commonest reductions, such as the mean of a loss, in as few steps as can be.

On small arrays, the walk and the checks of `reduce` cost several times what its kernels do.
"""

import math
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array, Shape
from .._core import Kind
from .reduced_axes import Axes, counts_over


def plain_total(node: Any, op: str, axes: Axes) -> Array | None:
    """The "sum" or "mean" of a Ragged or Masked of floats, on the host or under torch.compile.

    `axes` are in rising order. For all else the result is None, as it is for the bad lengths and
    the empty lists that can be seen.
    """
    kind, values, marker = core.kind_of(node), node.values, core.marker_of(node)
    if kind is core.PACKED:
        return None
    if backends.is_compiling():
        is_plain = backends.TORCH.are_plain_in_graph(values, marker)
        if not (is_plain and _is_float_total(values, marker, kind, axes, backends.TORCH)):
            return None
        if kind is core.RAGGED and op == "mean":  # So that it counts just what its mask keeps.
            marker = marker.clamp(0, values.shape[marker.ndim])
        return _traceable_total(values, marker, (op, axes, kind))
    backend: Any = backends.of(values)
    if not backends.are_alike_on_host(values, marker) or 0 in values.shape:
        return None
    if not _is_float_total(values, marker, kind, axes, backend):
        return None

    if backend is backends.JAX:
        if backend.traps_values():
            return None
        # JAX works in the background, so the counts are checked while it does.
        total = backend.as_one_step(_traceable_total)(values, marker, static=(op, axes, kind))
        counts = _sound_counts(np.asarray(marker), kind, values.shape, op, axes)
        return None if counts is None else total
    row_counts = marker.numpy() if backend is backends.TORCH else marker
    counts = _sound_counts(row_counts, kind, values.shape, op, axes)
    if counts is None:
        return None
    list_axis = marker.ndim
    is_pooling = kind is core.RAGGED and axes == (list_axis,) and backend is backends.TORCH
    if is_pooling and backend.suits_bags(values, list_axis + 1):
        total = backend.sum_padded_lists(values, row_counts)
    else:
        total = _sum(values, marker, kind, axes, backend)
    if op == "sum":
        return total
    values_per_item = _values_per_item(values, marker, kind, axes)
    if counts.ndim == 0:
        return backends.as_array(total / (int(counts) * values_per_item))
    divisor = (counts * values_per_item).astype(backend.dtype_name(values))
    return total / backend.asarray(divisor[(..., *[None] * (total.ndim - counts.ndim))], total)


def _is_float_total(values: Array, marker: Array, kind: Kind, axes: Axes, backend: Any) -> bool:
    """Whether the values are wide floats, and reducing these axes leaves no wrapper."""
    if backend.dtype_name(values) not in ("float32", "float64") or axes[-1] >= values.ndim:
        return False
    if kind is core.RAGGED:
        return backend.dtype_name(marker) in ("int64", "int32") and marker.ndim in axes
    return bool(backend.dtype_name(marker) == "bool" and axes[0] < marker.ndim)


def _sound_counts(row_counts: Array, kind: Kind, shape: Shape, op: str, axes: Axes) -> Array | None:
    """How many items go into each mean; None if one has no item, or a length is out of range."""
    if kind is core.RAGGED and not core.are_lengths_within(row_counts, shape[row_counts.ndim]):
        return None
    if op == "sum":  # It needs no counts.
        return row_counts
    counts = counts_over(row_counts, axes)
    return counts if backends.smallest(counts) > 0 else None


def _sum(values: Array, marker: Array, kind: Kind, axes: Axes, backend: Any) -> Array:
    present = backend.length_mask(marker, values.shape[marker.ndim]) if kind.holds_lists else marker
    if present.ndim < values.ndim:
        present = present[(..., *[None] * (values.ndim - present.ndim))]
    return backend.reduce("sum", backend.zero_outside(present, values), axes)


def _values_per_item(values: Array, marker: Array, kind: Kind, axes: Axes) -> int:
    """How many values of one item go into each result."""
    first_item_axis = marker.ndim + 1 if kind.holds_lists else marker.ndim
    if axes[-1] < first_item_axis:
        return 1
    return math.prod([values.shape[axis] for axis in axes if axis >= first_item_axis])


def _traceable_total(values: Array, marker: Array, static: tuple[str, Axes, Kind]) -> Array:
    """The total with no value read, so the mean of no items is NaN. Eager JAX jits this too."""
    op, axes, kind = static
    backend = backends.of(values)
    total = _sum(values, marker, kind, axes, backend)
    if op == "sum":
        return total
    batch_axes = tuple([axis for axis in axes if axis < marker.ndim])
    counts = backend.reduce("sum", marker, batch_axes) if len(batch_axes) > 0 else marker
    if counts.ndim < total.ndim:
        counts = counts[(..., *[None] * (total.ndim - counts.ndim))]
    values_per_item = _values_per_item(values, marker, kind, axes)
    if values_per_item != 1:  # As floats, since JAX's 32 bits could overflow.
        counts = backend.astype(counts, backend.dtype_name(total)) * values_per_item
    return total / counts
