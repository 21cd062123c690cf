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
    """The "sum" or "mean" of a Ragged or Masked of floats, in the host's memory.

    `axes` are in rising order. For all else, errors and empty lists too, the result is None.
    """
    kind, values, marker = core.kind_of(node), node.values, core.marker_of(node)
    backend: Any = backends.of(values)
    if kind is core.PACKED or not backends.are_alike_on_host(values, marker):
        return None
    row_counts = marker.numpy() if backend is backends.TORCH else np.asarray(marker)
    shape, dtype = values.shape, backend.dtype_name(values)
    if dtype not in ("float32", "float64") or axes[-1] >= len(shape) or 0 in shape:
        return None
    if kind is core.RAGGED:
        if row_counts.dtype.kind != "i" or row_counts.ndim not in axes:
            return None
    elif row_counts.dtype.kind != "b" or axes[0] >= row_counts.ndim:
        return None

    if backend is backends.JAX:
        if backend.traps_values():
            return None
        # JAX works in the background, so the counts are checked while it does.
        total = backend.as_one_step(_on_jax)(values, marker, static=(op, axes, kind))
        return None if _sound_counts(row_counts, kind, shape, op, axes) is None else total
    counts = _sound_counts(row_counts, kind, shape, op, axes)
    if counts is None:
        return None
    total, values_per_item = _sum(values, marker, kind, axes)
    if op == "sum":
        return total
    if counts.ndim == 0:
        return backends.as_array(total / (int(counts) * values_per_item))
    divisor = (counts * values_per_item).astype(dtype)
    return total / backend.asarray(divisor[(..., *[None] * (total.ndim - counts.ndim))], total)


def _sound_counts(row_counts: Array, kind: Kind, shape: Shape, op: str, axes: Axes) -> Array | None:
    """How many items go into each mean; None if one has no item, or a length is out of range."""
    if kind is core.RAGGED:
        width = shape[row_counts.ndim]
        if backends.smallest(row_counts) < 0 or backends.largest(row_counts) > width:
            return None
    if op == "sum":  # It needs no counts.
        return row_counts
    counts = counts_over(row_counts, axes)
    return None if np.count_nonzero(counts) < counts.size else counts


def _sum(values: Array, marker: Array, kind: Kind, axes: Axes) -> tuple[Array, int]:
    """The sum of the present values, and how many values of one item go into each result."""
    backend, shape = backends.of(values), values.shape
    present = kind.present(marker, shape, None)
    rank = present.ndim
    if rank < len(shape):
        present = present[(..., *[None] * (len(shape) - rank))]
    total = backend.reduce("sum", backend.zero_outside(present, values), axes)
    return total, math.prod([shape[axis] for axis in axes if axis >= rank])


def _on_jax(values: Array, marker: Array, static: tuple[str, Axes, Kind]) -> Array:
    """All the steps as one function to jit, since in eager code each costs a dispatch."""
    op, axes, kind = static
    total, values_per_item = _sum(values, marker, kind, axes)
    if op == "sum":
        return total
    counts = marker.sum([axis for axis in axes if axis < marker.ndim], dtype=int)
    return total / (core.broadcastable(counts, total).astype(total.dtype) * values_per_item)
