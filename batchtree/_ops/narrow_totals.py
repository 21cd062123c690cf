"""Reductions over all of very many integers or half-precision floats.

The usual kernels first cast all the values, and so for text would take up to 24 times its memory.
"""

import math
from collections.abc import Callable

import numpy as np

from .. import _backends as backends
from .._backends import blocks
from .._backends.dtypes import Array
from .promotion import inexact_dtype
from .reduced_axes import Axes, ReducedAxes

#: The reductions that work in a wider dtype than that of such values.
WIDENING_OPS = ("mean", "var", "std", "prod", "logsumexp")


def narrow_items(leaf: Array, present: Array | None, axes: Axes, ddof: int) -> Array | None:
    """The present items in NumPy, if they are many and narrow, and all go into one result."""
    if axes[0] != 0 or leaf.shape[0] <= blocks.SIZE or (present is not None and present.ndim > 1):
        return None
    items = backends.as_shared_numpy(leaf)
    if items is None or not (items.dtype.kind in "biu" or items.dtype == np.float16):
        return None
    if present is not None:
        items = items[backends.host(present)]
    return items if len(items) > ddof else None


def narrow_total(
    op: str, kernel: Callable[..., Array], items: Array, leaf: Array, axes: Axes, ddof: int
) -> Array:
    """One of `WIDENING_OPS` on the `narrow_items` of `leaf`. `kernel` is its usual one."""
    backend = backends.of(leaf)
    is_exact = op == "prod" and items.dtype.kind != "f"
    with np.errstate(all=None if backend is backends.NUMPY else "ignore"):  # torch never warns.
        if op == "mean":
            total = blocks.mean(items, axes)
        elif op in ("var", "std"):
            count = math.prod([items.shape[axis] for axis in axes])
            variance = blocks.squared_gaps(items, axes) / (count - ddof)
            total = variance if op == "var" else variance**0.5
        else:
            dtype = items.dtype.name if is_exact else "float64"
            total = _total_of_blocks(kernel, items, dtype, axes)
    if backend is not backends.NUMPY:  # NumPy's scalar stays one.
        total = backends.to_library_of(total, leaf)
    return total if is_exact else backend.astype(total, inexact_dtype(leaf))


def _total_of_blocks(kernel: Callable[..., Array], items: Array, dtype: str, axes: Axes) -> Array:
    """A kernel on each block, cast to `dtype`, and then on their results."""
    over = ReducedAxes(axes)
    parts = [kernel(items[at].astype(dtype), dtype, None, over) for at in blocks.cut(len(items))]
    totals = np.stack(parts)
    return kernel(totals, totals.dtype.name, None, ReducedAxes((0,)))
