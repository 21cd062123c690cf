"""The sum of each list of a plain CPU tensor, whose lengths are on the host.

For lists of vectors, torch's kernel for this is `embedding_bag`: it adds up the rows that it is
told to, and reads no others. So padding needs no mask, and pooling makes no copy of the values.

That kernel and `index_add` both add one by one, which drifts. So a long list is first added up in
short *runs*.
"""

import math
from typing import Any

import numpy as np
import torch

from .dtypes import Array
from .numpy_backend import SHORT_SUM, largest
from .segments import Segments

#: Below these, `embedding_bag` does not repay its index, or its Python in the backward pass.
_MIN_ITEM_SIZE = 2**4
_MIN_SIZE = 2**18
#: A sum of this many float32 values, one by one, is about as accurate as `torch.sum`.
_RUN = 32


def suits_bags(x: Array, item_axis: int) -> bool:
    """Whether `embedding_bag` is quick for the items of `x`, whose own axes start at this one."""
    is_large = x.dtype is torch.float32 and x.numel() >= _MIN_SIZE
    return is_large and math.prod(x.shape[item_axis:]) >= _MIN_ITEM_SIZE


def sum_padded_lists(x: Array, lengths: Array) -> Array:
    """The sums of a Ragged's values that `suits_bags`. `lengths` are checked, and NumPy's."""
    width, item_shape = x.shape[lengths.ndim], x.shape[lengths.ndim + 1 :]
    lists = Segments(np.append(0, lengths.cumsum(dtype=np.int64)))
    rows = np.flatnonzero(np.arange(width) < lengths[..., None])
    sums = _BagSums.apply(x.reshape(-1, math.prod(item_shape)), lists, rows)  # type: ignore[no-untyped-call]
    return sums.reshape(*lengths.shape, *item_shape)


def sum_lists(x: Array, lists: Segments) -> Array:
    """The sums of lists of floats that lie end to end, with no padding."""
    if suits_bags(x, 1):
        sums = _BagSums.apply(x.flatten(1), lists, None)  # type: ignore[no-untyped-call]
        return sums.reshape(-1, *x.shape[1:])
    while largest(lists.lengths) > SHORT_SUM:
        runs, lists = lists.cut_into_runs(SHORT_SUM // 2)
        x = _added_by_index(x, runs)
    return _added_by_index(x, lists)


def _added_by_index(x: Array, lists: Segments) -> Array:
    zeros = x.new_zeros((len(lists.starts), *x.shape[1:]))
    return zeros.index_add(0, torch.from_numpy(lists.list_numbers()), x)


def _added_in_bags(x: Array, lists: Segments, rows: Array | None) -> Array:
    indices = torch.from_numpy(np.arange(len(x)) if rows is None else rows)
    starts = torch.from_numpy(lists.starts.copy())  # The offsets may be read-only.
    return torch.embedding_bag(x, indices, starts)[0]


class _BagSums(torch.autograd.Function):
    """The sums of lists whose items are these `rows` of a matrix, or with None all its rows.

    The backward pass of `embedding_bag` itself would sort the rows, in case one came twice.
    """

    @staticmethod
    def forward(ctx: Any, x: Array, lists: Segments, rows: Array | None) -> Array:
        if ctx.needs_input_grad[0]:
            ctx.list_of_row = _list_of_each_row(len(x), lists, rows)
        x = x.detach().contiguous()
        while largest(lists.lengths) > _RUN:
            runs, lists = lists.cut_into_runs(_RUN)
            x, rows = _added_in_bags(x, runs, rows), None
        return _added_in_bags(x, lists, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, None, None]:
        with_zeros = torch.nn.functional.pad(gradients[0], (0, 0, 0, 1))
        return with_zeros.index_select(0, ctx.list_of_row), None, None


def _list_of_each_row(row_count: int, lists: Segments, rows: Array | None) -> Array:
    """The number of each row's list. The padding is in one more list, after the last."""
    if rows is None:
        return torch.from_numpy(lists.list_numbers())
    numbers = np.full(row_count, len(lists.starts))
    numbers[rows] = lists.list_numbers()
    return torch.from_numpy(numbers)
