"""Reductions of one array, from the values that are present in it.

`run_kernel` calls each of `KERNELS` as `kernel(leaf, dtype, present, over)`:

    dtype     The name of the leaf's dtype.
    present   A mask over the leaf's leading axes. None, for all values, suits "sum" and "mean", and
              with `CountedAxes` any kernel.
    over      A `ReducedAxes`.
    ddof      For "var" and "std" alone, and optional: what to take off the count.

A result that has no present value to come from is arbitrary, and the caller replaces it. But "sum",
"prod", "logsumexp", "count", "any" and "all" give their own.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes
from .._backends.dtypes import Array
from .blocked_totals import blocked_total
from .promotion import inexact_dtype
from .reduced_axes import Axes, CountedAxes, ReducedAxes, WholeLists


def adding_dtype(dtype: str) -> str:
    """The dtype to add floats up in: float32 at least, since a half-precision sum would stall."""
    if dtype in ("float32", "float128"):
        return dtype
    return dtypes.promote(dtype, "float32") or "float32"


def _sum(leaf: Array, dtype: str, present: Array | None, over: ReducedAxes) -> Array:
    backend = backends.of(leaf)
    items = core.keep_present(leaf, present)
    if dtypes.kind(dtype) == "f":
        total = over.reduce("sum", backend.astype(items, adding_dtype(dtype)))
        return backend.astype(total, dtype)
    total = over.reduce("sum", items)
    if dtypes.kind(dtype) == "u":  # They may have been added up as int64.
        return backend.astype(total, "uint64")
    return total


def _prod(leaf: Array, dtype: str, present: Array, over: ReducedAxes) -> Array:
    backend = backends.of(leaf)
    if dtypes.kind(dtype) in "fc":
        working_dtype = adding_dtype(dtype)
    else:
        dtype = "uint64" if dtypes.kind(dtype) == "u" else "int64"
        working_dtype = backend.working_dtype(dtype)
    factors = core.keep_present(backend.astype(leaf, working_dtype), present, 1)
    return backend.astype(over.reduce("prod", factors), dtype)


def _logsumexp(leaf: Array, dtype: str, present: Array, over: ReducedAxes) -> Array:
    """`log(sum(exp(x - peak))) + peak`, where the peak is the largest value, so none overflows."""
    backend = backends.of(leaf)
    dtype = inexact_dtype(leaf)
    items = core.keep_present(backend.astype(leaf, adding_dtype(dtype)), present, -math.inf)
    peak = backends.as_array(over.reduce("max", items))
    # A peak that is not finite is the result. Its list gets no terms, as `inf - inf` is NaN.
    is_finite = backends.as_array(abs(peak) < math.inf)
    shift = core.keep_present(backend.detach(peak), is_finite)
    exponents = core.keep_present(items - over.spread(shift), over.spread(is_finite), -math.inf)
    total = over.reduce("sum", backend.exp(exponents))
    has_terms = backends.as_array(total > 0)
    result = backend.log(core.keep_present(total, has_terms, 1)) + shift
    without_terms = core.keep_present(peak, ~(peak < math.inf), -math.inf)
    return backend.astype(backend.where(has_terms, result, without_terms), dtype)


def _mean_of_zero_filled(
    items: Array, present: Array | None, over: ReducedAxes, ddof: int = 0
) -> Array:
    """The mean of the present `items`, which must be floats, and zero where they are absent.

    With `ddof`, the sum is divided by that much less than the count, but by 1 at least.
    """
    if present is None and not isinstance(over, CountedAxes):
        return over.reduce("mean", items)
    count = over.count(present, items)
    if ddof > 0:
        count = count - ddof
    dtype = backends.of(items).dtype_name(items)
    if not isinstance(over, CountedAxes):
        divisor = backends.of(count).astype(count.clip(1), dtype)
    elif count.ndim == 0:
        divisor = max(int(count), 1)
    else:
        divisor = backends.to_library_of(np.maximum(count, 1).astype(dtype), items)
    return over.reduce("sum", items) / divisor


def _mean(leaf: Array, dtype: str, present: Array | None, over: ReducedAxes) -> Array:
    backend = backends.of(leaf)
    dtype = inexact_dtype(leaf)
    items = backend.astype(core.keep_present(leaf, present), adding_dtype(dtype))
    return backend.astype(_mean_of_zero_filled(items, present, over), dtype)


def _var_or_std(
    op: str, leaf: Array, dtype: str, present: Array, over: ReducedAxes, ddof: int = 0
) -> Array:
    backend = backends.of(leaf)
    dtype = inexact_dtype(leaf)
    is_complex = dtypes.kind(dtype) == "c"
    items = backend.astype(core.keep_present(leaf, present), adding_dtype(dtype))
    # From the mean, since the difference of two sums of squares would cancel.
    mean = over.spread(_mean_of_zero_filled(items, present, over))
    gaps = core.keep_present(items - mean, present)
    squares = gaps.real**2 + gaps.imag**2 if is_complex else gaps * gaps
    result = backends.as_array(_mean_of_zero_filled(squares, present, over, ddof))
    if op == "std" and not backend.may_need_gradient(result):
        result = result**0.5
    elif op == "std":
        # The root of 0 has an infinite gradient, and a list of one item meets it. So 1 stands in.
        has_spread = result != 0
        result = core.keep_present(core.keep_present(result, has_spread, 1) ** 0.5, has_spread)
    if ddof > 0:  # The NaN is selected, and not computed, so it reaches no gradient.
        has_enough = backends.as_array(over.count(present, items) > ddof)
        result = core.keep_present(result, has_enough, math.nan)
    if is_complex:  # The result is real, so it is not cast back.
        return result
    return backend.astype(result, dtype)


def _losing_value(op: str, dtype: str) -> Any:
    """What is put in place of absent values for a "max" or "min"."""
    low, high = (-math.inf, math.inf) if dtypes.kind(dtype) == "f" else dtypes.LIMITS[dtype]
    return low if op == "max" else high


def _max_or_min(op: str, leaf: Array, dtype: str, present: Array, over: ReducedAxes) -> Array:
    backend = backends.of(leaf)
    if dtype in dtypes.TINY_FLOATS:  # Some have no infinity to put in place of absent values.
        result = _max_or_min(op, backend.astype(leaf, "float32"), "float32", present, over)
        return backend.astype(result, dtype)
    items = core.keep_present(leaf, present, _losing_value(op, dtype))
    working_dtype = backend.working_dtype(dtype)
    if working_dtype == dtype:
        return over.reduce(op, items)
    # torch works on its wider unsigned integers as int64, where the largest wrap to negative ones.
    # Flipping the top bit restores their order.
    flipped = over.reduce(op, backend.astype(items, working_dtype) ^ -(2**63))
    return backend.astype(flipped ^ -(2**63), dtype)


def end_item(op: str, leaf: Array, present: Array, over: ReducedAxes) -> Array:
    """The "first" or "last" item that is present, along the one reduced axis."""
    backend = backends.of(leaf)
    if isinstance(over, WholeLists) and present is None:
        offsets = over.lists.offsets
        rows = offsets[:-1] if op == "first" else offsets[1:] - 1
        rows = backends.NUMPY.clip(rows, 0, leaf.shape[0] - 1)  # For empty lists at either end.
        return backend.index(leaf, (backends.to_library_of(rows, leaf),))
    leaf, present = over.nonempty(leaf), over.nonempty(present)
    positions = over.end_position(op, present)
    if over.has_groups:
        return backend.take_along(leaf, core.broadcastable(positions, leaf), 0)
    axis = over.axes[0]
    positions = core.broadcastable(over.spread(positions), leaf)
    return backend.take_along(leaf, positions, axis).squeeze(axis)


def _argmax_or_argmin(op: str, leaf: Array, dtype: str, present: Array, over: ReducedAxes) -> Array:
    """The position, in its list, of the first present value that is the "max" or "min"."""
    backend = backends.of(leaf)
    leaf = backend.detach(leaf)
    if type(over) is CountedAxes and dtype in ("float32", "float64", "int32", "int64"):
        # The library's own is quicker. It picks an absent value only if all values tie with the
        # filler, and then the first present one is the result.
        items = core.keep_present(leaf, present, _losing_value(op, dtype))
        best = backends.as_array(backend.reduce(f"arg{op}", items, over.axes[0]))
        first = over.end_position("first", core.broadcastable(present, leaf))
        return backend.where(best < first, first, best)
    extremes = _max_or_min(op, leaf, dtype, present, over)
    is_extreme = leaf == over.spread(extremes)
    is_readable = backend is backends.NUMPY and isinstance(over, WholeLists)
    if dtypes.kind(dtype) == "f" and (not is_readable or (extremes != extremes).any()):
        is_extreme = is_extreme | (leaf != leaf)  # NaN wins, as in max.
    return over.first_in_list(_where_present(is_extreme, present))


def _where_present(flags: Array, present: Array | None) -> Array:
    return flags if present is None else flags & core.broadcastable(present, flags)


def _any_or_all(op: str, leaf: Array, dtype: str, present: Array, over: ReducedAxes) -> Array:
    is_true = leaf if dtype == "bool" else leaf != 0
    if op == "any":
        return over.any(_where_present(is_true, present))
    return ~over.any(_where_present(~is_true, present))


def _count(leaf: Array, dtype: str, present: Array, over: ReducedAxes) -> Array:
    """How many values are present, in the shape that their sum would have."""
    if isinstance(over, CountedAxes):
        counts = backends.to_library_of(over.count(present, leaf), leaf)
    else:
        flags = present[(..., *[None] * (leaf.ndim - present.ndim))]
        counts = backends.as_array(over.reduce("sum", flags))
    shape = [size for axis, size in enumerate(leaf.shape) if axis not in over.axes]
    if over.has_groups:
        shape = [over.group_count, *shape]
    # Adding 0 makes a copy, which can be written.
    return backends.of(counts).broadcast_to(counts, tuple(shape)) + 0


KERNELS: dict[str, Callable[..., Array]] = {
    "sum": _sum,
    "prod": _prod,
    "logsumexp": _logsumexp,
    "mean": _mean,
    "count": _count,
    "var": partial(_var_or_std, "var"),
    "std": partial(_var_or_std, "std"),
    "max": partial(_max_or_min, "max"),
    "min": partial(_max_or_min, "min"),
    "argmax": partial(_argmax_or_argmin, "max"),
    "argmin": partial(_argmax_or_argmin, "min"),
    "any": partial(_any_or_all, "any"),
    "all": partial(_any_or_all, "all"),
    "first": lambda leaf, dtype, present, over: end_item("first", leaf, present, over),
    "last": lambda leaf, dtype, present, over: end_item("last", leaf, present, over),
}


def run_kernel(
    op: str, leaf: Array, dtype: str, present: Array | None, over: ReducedAxes, ddof: int
) -> Array:
    """One of `KERNELS`, run in the way that is quickest for the leaf's library."""
    backend: Any = backends.of(leaf)
    options = {"ddof": ddof} if ddof > 0 else {}
    if backend is backends.JAX and isinstance(over, CountedAxes) and not backend.traps_values():
        return backend.as_one_step(_on_axes)(leaf, present, static=(op, over.axes, ddof))
    if type(over) is CountedAxes:
        total = blocked_total(op, leaf, present, over.axes, ddof)
        if total is not None:
            return total
    if not isinstance(over, WholeLists):
        return KERNELS[op](leaf, dtype, present, over, **options)
    if backend is backends.NUMPY:
        return _on_numpy_lists(op, leaf, dtype, present, over, options)
    shared = backends.as_shared_numpy(leaf) if dtypes.kind(dtype) in "biuf" else None
    if shared is None or (op in ("sum", "mean") and backend.suits_bags(leaf, 1)):
        return KERNELS[op](leaf, dtype, present, over, **options)
    present = None if present is None else backends.host(present)
    with np.errstate(all="ignore"):  # torch warns of no overflow.
        result = backend.asarray(_on_numpy_lists(op, shared, dtype, present, over, options), leaf)
    return backend.astype(result, inexact_dtype(leaf)) if result.is_floating_point() else result


def _on_axes(leaf: Array, present: Array, static: tuple[str, Axes, int]) -> Array:
    """A kernel as a function of arrays and of hashable settings, which is what `jax.jit` takes."""
    op, axes, ddof = static
    present = mask_over_axes(present, leaf, axes)
    return run_kernel(op, leaf, backends.dtype_name(leaf), present, ReducedAxes(axes), ddof)


def mask_over_axes(present: Array | None, leaf: Array, axes: Axes) -> Array:
    """`present`, with every one of the leaf's reduced axes, as `ReducedAxes` needs to count."""
    rank = axes[-1] + 1
    if present is not None and present.ndim >= rank:
        return present
    backend = backends.of(leaf)
    if present is None:
        present = backend.full((), True, leaf, "bool")
    present = backends.to_library_of(present, leaf)[(..., *[None] * (rank - present.ndim))]
    return backend.broadcast_to(present, tuple(leaf.shape[:rank]))


def _on_numpy_lists(
    op: str, leaf: Array, dtype: str, present: Array, over: WholeLists, options: dict[str, int]
) -> Array:
    """A kernel that makes copies of the items takes a block of lists at a time, to save memory."""
    kernel = KERNELS[op]
    needs_no_cast = op in ("sum", "prod", "mean") and dtype in ("float32", "float64")
    if present is None and (needs_no_cast or op in ("max", "min", "first", "last", "count")):
        return kernel(leaf, dtype, None, over)
    if present is None and op in ("argmax", "argmin") and leaf.ndim == 1 and over.lists.are_long:
        return over.lists.first_extremes(op, leaf)
    results = []
    for lists, rows, items in over.lists.blocks(leaf):
        block = WholeLists(over.axes, lists, None if present is None else over.counts[rows])
        block_present = None if present is None else present[items]
        results.append(kernel(leaf[items], dtype, block_present, block, **options))
    return np.concatenate(results)
