"""Reductions over all of very many integers, bools or float16s, a block at a time.

The usual kernels first cast all the values, and so for text would take up to 24 times its memory.
"""

import math
from collections.abc import Callable

import numpy as np

from .. import _backends as backends
from .._backends import blocks
from .._backends.dtypes import Array
from .promotion import inexact_dtype
from .reduced_axes import Axes

_INEXACT_OPS = ("mean", "var", "std", "logsumexp")


def blocked_total(op: str, leaf: Array, present: Array | None, axes: Axes, ddof: int) -> Array:
    """The reduction of all present items; None if the usual kernel should do it."""
    if axes[0] != 0 or leaf.shape[0] <= blocks.SIZE or (present is not None and present.ndim > 1):
        return None
    items = backends.as_shared_numpy(leaf)
    if items is None:
        return None
    is_integer = items.dtype.kind in "biu"
    is_integer_product = op == "prod" and is_integer
    if not (is_integer_product or (op in _INEXACT_OPS and (is_integer or items.dtype.char == "e"))):
        return None
    if present is not None:
        items = items[backends.host(present)]
    if len(items) <= ddof:
        return None

    backend = backends.of(leaf)
    with np.errstate(all=None if backend is backends.NUMPY else "ignore"):  # torch never warns.
        total = _total(op, items, axes, ddof)
    if total is None:
        return None
    if backend is not backends.NUMPY:  # NumPy's scalar stays one.
        total = backends.to_library_of(np.asarray(total, order="C"), leaf)
    return total if is_integer_product else backend.astype(total, inexact_dtype(leaf))


def _total(op: str, items: Array, axes: Axes, ddof: int) -> Array:
    """In 64 bits. A `dtype` makes NumPy's own reductions cast in blocks."""
    if op == "prod":
        return np.multiply.reduce(items, axes, np.uint64 if items.dtype.kind == "u" else np.int64)
    if op == "logsumexp":
        peak = items.max(axes).astype(np.float64)
        if not np.isfinite(peak).all():  # The usual kernel has the rules for those.
            return None
        return np.asarray(np.log(_sum_around(peak, np.exp, items, axes)) + peak)
    count = math.prod([items.shape[axis] for axis in axes])
    mean = np.add.reduce(items, axes, np.float64) / count
    if op == "mean":
        return mean
    variance = _sum_around(mean, np.square, items, axes) / (count - ddof)
    return variance if op == "var" else variance**0.5


def _sum_around(centre: Array, fn: Callable[[Array], Array], items: Array, axes: Axes) -> Array:
    """The sum of `fn(items - centre)`, where `centre` has a float64 for each result."""
    centre = np.expand_dims(centre, axes)
    return sum(fn(items[block] - centre).sum(axes) for block in blocks.cut(len(items)))
