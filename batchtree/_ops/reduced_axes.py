"""What a reduction runs over. Each class knows more than the one before, and so does less work.

ReducedAxes   Any axes, or groups of rows. It traces, and counts items by adding up their mask.
CountedAxes   The axes of a wrapper whose marker is on the host, where the items are counted.
WholeLists    The lists of such a Packed. They have no padding, and in NumPy need no groups.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes
from .._backends.dtypes import Array
from .._backends.segments import Segments

Axes = tuple[int, ...]


class ReducedAxes:
    """What is reduced: whole axes, or in a Packed's values, groups of rows along axis 0.

    For the lists `[[a, b], [c]]` and one row of padding, `groups` is `[0, 0, 1, 2]`, `group_count`
    is 2, and `positions` starts `[0, 1, 0]`. The result then has one row for each group.

    Attributes:
        axes: In rising order. With `groups`, the first is 0.
        groups: For each row, the result that it goes into, or `group_count` if it goes into none.
        positions: Each row's position in its list.
        is_sorted: Whether `groups` never fall, as when each is one list.
    """

    def __init__(
        self,
        axes: Axes,
        groups: Array | None = None,
        group_count: int = 0,
        positions: Array | None = None,
        is_sorted: bool = True,
    ) -> None:
        self.axes = axes
        self.has_groups = groups is not None
        self.groups: Any = groups
        self.group_count = group_count
        self.positions: Any = positions
        self.is_sorted = is_sorted

    def axes_of(self, x: Array) -> Axes:
        """Those of the axes that `x` has. A mask may lack the later ones."""
        return tuple([axis for axis in self.axes if axis < x.ndim])

    def reduce(self, op: str, x: Array) -> Array:
        """The "sum", "prod", "max", "min" or "any" of `x`. With no groups, also "mean"."""
        backend = backends.of(x)
        axes = self.axes_of(x)
        if not self.has_groups:
            return backend.reduce(op, x, axes)
        if len(axes) > 1:
            x = backend.reduce(op, x, axes[1:])
        dtype = backend.dtype_name(x)
        if dtype == "bool" or (op == "sum" and dtypes.kind(dtype) in "iu"):
            x = backend.astype(x, "int64")
        groups = backends.to_library_of(self.groups, x)
        count = self.group_count + 1  # The rows that go into no result make one more group.
        may_drift = backend is not backends.NUMPY and dtype in ("float32", "complex64")
        if op == "sum" and may_drift:
            # A long sum in single precision drifts. The sum that does not needs sorted groups.
            if not self.is_sorted:
                order = backend.argsort(groups)
                x, groups = backend.index(x, (order,)), backend.index(groups, (order,))
            return backend.sum_sorted_groups(x, groups, count)[:-1]
        if op == "any":
            op = "max"
        result = backend.reduce_groups(op, x, groups, count)[:-1]
        if dtype == "bool" and op != "sum":
            return result > 0
        return result

    def count(self, present: Array | None, items: Array) -> Array:
        """How many present `items` go into each result, in a shape that broadcasts to those."""
        return self.reduce("sum", core.broadcastable(present, items))

    def any(self, mask: Array) -> Array:
        """For each result, whether `mask` is true for any value that goes into it."""
        return backends.as_array(self.reduce("any", mask))

    def max_or_zero(self, x: Array) -> Array:
        """The "max" of integers that are not negative, with 0 for an empty group."""
        largest = self.reduce("max", x)
        if not self.has_groups:
            return largest
        return largest * (largest > 0)  # torch and JAX give an empty group the lowest integer.

    def spread(self, result: Any) -> Array:
        """A result in a shape that broadcasts against the array that it came from."""
        lost_axes = self.axes[1:] if self.has_groups else self.axes
        index = [None if axis in lost_axes else slice(None) for axis in range(self.axes[-1] + 1)]
        result = backends.as_array(result)[tuple(index)]
        if not self.has_groups:
            return result
        return core.spread_to_items(result, self.groups)

    def end_position(self, op: str, flags: Array) -> Array:
        """The "first" or "last" true position along the one axis; any valid one if none is."""
        axis = self.axes[0]
        last = flags.shape[axis] - 1
        later_axes = [None] * (flags.ndim - axis - 1)
        positions = backends.of(flags).arange(last + 1, flags)[(..., *later_axes)]
        if op == "last":
            return self.max_or_zero(positions * flags)
        # The first is the one that lies furthest from the end.
        return last - self.max_or_zero((last - positions) * flags)

    def first_in_list(self, flags: Array) -> Array:
        """As the "first" `end_position`, but in a Packed it counts from the start of its list."""
        first = self.end_position("first", flags)
        if self.positions is None:
            return first
        return backends.of(first).index(backends.to_library_of(self.positions, first), (first,))

    def nonempty(self, x: Array) -> Array:
        """`x` with each empty reduced axis zero-filled to size 1: kernels refuse an empty one."""
        for axis in self.axes_of(x):
            if x.shape[axis] == 0:
                x = core.resize_leaf(x, axis, 1)
        return x


def counts_over(row_counts: Array, axes: Axes) -> Array:
    """NumPy lengths or flags as int64, added up over those of the axes that they have."""
    axes = tuple([axis for axis in axes if axis < row_counts.ndim])
    if len(axes) == 0:
        return row_counts.astype(np.int64, copy=False)
    if len(axes) == row_counts.ndim and row_counts.dtype == bool:  # Much quicker than a sum.
        return np.asarray(np.count_nonzero(row_counts))
    return np.asarray(np.add.reduce(row_counts, axes, np.int64))


class CountedAxes(ReducedAxes):
    """Axes of the values of one wrapper, which hold no other.

    Attributes:
        wrapped_rank: How many leading axes of the values run over the items.
        row_counts: A NumPy array of how many items each row has. True stands for one.
    """

    def __init__(self, axes: Axes, wrapped_rank: int, row_counts: Array) -> None:
        super().__init__(axes)
        self.wrapped_rank = wrapped_rank
        self.row_counts = row_counts

    @cached_property
    def counts(self) -> Array:
        """How many items go into each result, as int64 on the host."""
        return counts_over(self.row_counts, self.axes)

    @cached_property
    def found(self) -> Array:
        """Which results have an item, as flags on the host."""
        return np.asarray(self.counts > 0)

    def count(self, present: Array | None, items: Array) -> Array:
        """The count as a NumPy array."""
        counts = self.counts
        if items.ndim == self.wrapped_rank:
            return counts
        item_sizes = [items.shape[axis] for axis in self.axes if axis >= self.wrapped_rank]
        new_axes = [None] * (items.ndim - self.wrapped_rank - len(item_sizes))
        return np.asarray(counts * math.prod(item_sizes))[(..., *new_axes)]


class WholeLists(CountedAxes):
    """The lists of a Packed that has no padding, each as a group.

    If their items are optional, `counts` says how many are present in each.
    """

    def __init__(self, axes: Axes, lists: Segments, counts: Array | None = None) -> None:
        # The base classes would set `groups` and `positions`, which are made only if needed.
        self.axes = axes
        self.lists = lists
        self.has_groups = self.is_sorted = True
        self.group_count = len(lists.starts)
        self.wrapped_rank = 1
        self._present_counts = counts

    @cached_property
    def counts(self) -> Array:
        return self.lists.lengths if self._present_counts is None else self._present_counts

    @cached_property
    def found(self) -> Array:
        if self._present_counts is None:  # This spares the lengths, which are eight times as large.
            return self.lists.offsets[1:] > self.lists.starts
        return self._present_counts > 0

    @cached_property
    def groups(self) -> Array:
        return self.lists.list_numbers()

    @cached_property
    def positions(self) -> Array:
        return self.lists.positions()

    def reduce(self, op: str, x: Array) -> Array:
        if not isinstance(x, np.ndarray):
            if op == "sum" and len(self.axes) == 1 and x.is_floating_point():
                return backends.TORCH.sum_lists(x, self.lists)
            return super().reduce(op, x)
        if len(self.axes) > 1:
            x = backends.NUMPY.reduce(op, x, self.axes_of(x)[1:])
        if op in ("sum", "any") and x.dtype == bool and x.ndim == 1:
            counts = self.lists.count_true(x)
            return counts if op == "sum" else counts > 0
        if op == "sum" and x.dtype.kind in "biu":
            x = x.astype(np.int64, copy=False)
        return self.lists.reduce(op, x)

    def spread(self, result: Any) -> Array:
        if not isinstance(result, np.ndarray):
            return super().spread(result)
        if len(self.axes) > 1:
            result = np.expand_dims(result, self.axes[1:])
        return result.repeat(self.lists.lengths, 0)

    def first_in_list(self, flags: Array) -> Array:
        """For flags of which each list has one at least, unless it has no present item."""
        if not isinstance(flags, np.ndarray) or flags.ndim > 1:
            return super().first_in_list(flags)
        starts, is_filled = self.lists.starts, self.found
        if np.count_nonzero(flags) > np.count_nonzero(is_filled):
            return self.lists.first_true(flags)
        first = starts.copy()
        first[is_filled] = flags.nonzero()[0]  # Each has just one.
        return first - starts
