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
from .numpy_backend import largest, length_mask
from .segments import Segments
from .torch_masking import zero_outside

#: Below these, `embedding_bag` does not repay its index, or its Python in the backward pass.
_MIN_ITEM_SIZE = 2**4
_MIN_SIZE = 2**18
#: A sum of this many float32 values, one by one, is about as accurate as `torch.sum`.
_RUN = 32
#: `index_add` pays more for each round of runs, so its runs are longer.
_LONG_RUN = 128


def suits_bags(x: Array, item_axis: int) -> bool:
    """Whether `embedding_bag` is quick for the items of `x`, whose own axes start at this one."""
    is_large = x.dtype is torch.float32 and x.numel() >= _MIN_SIZE
    return is_large and math.prod(x.shape[item_axis:]) >= _MIN_ITEM_SIZE


def sum_padded_lists(x: Array, lengths: Array) -> Array:
    """The sums of a Ragged's values that `suits_bags`. `lengths` are checked, and NumPy's."""
    return _PaddedSums.apply(x, lengths)  # type: ignore[no-untyped-call]


def sum_lists(x: Array, lists: Segments) -> Array:
    """The sums of lists of floats that lie end to end, with no padding."""
    if suits_bags(x, 1):
        return _PackedSums.apply(x, lists)  # type: ignore[no-untyped-call]
    while largest(lists.lengths) > _LONG_RUN:
        runs, lists = lists.cut_into_runs(_LONG_RUN)
        x = _added_by_index(x, runs)
    return _added_by_index(x, lists)


def _added_by_index(x: Array, lists: Segments) -> Array:
    zeros = x.new_zeros((len(lists.starts), *x.shape[1:]))
    return zeros.index_add(0, torch.from_numpy(lists.list_numbers()), x)


def _added_in_bags(x: Array, item_axis: int, lists: Segments, rows: Array) -> Array:
    """The sums of lists whose items are these `rows`, counted over the axes before `item_axis`."""
    matrix = x.detach().reshape(-1, math.prod(x.shape[item_axis:])).contiguous()
    while largest(lists.lengths) > _RUN:
        runs, lists = lists.cut_into_runs(_RUN)
        matrix = torch.embedding_bag(matrix, torch.from_numpy(rows), _starts_of(runs))[0]
        rows = np.arange(len(matrix))
    return torch.embedding_bag(matrix, torch.from_numpy(rows), _starts_of(lists))[0]


def _starts_of(lists: Segments) -> Array:
    return torch.from_numpy(lists.starts.copy())  # The offsets may be read-only.


# The backward pass of `embedding_bag` itself would sort the rows, in case one came twice. Each
# result is detached, since a Function's result may not be changed in place if it is a view.


class _PaddedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Array, lengths: Array) -> Array:
        item_axis = lengths.ndim + 1
        mask = length_mask(lengths, x.shape[lengths.ndim])
        ctx.save_for_backward(torch.from_numpy(mask[(..., *[None] * (x.ndim - item_axis))]))
        ctx.list_axis, ctx.shape = lengths.ndim, x.shape
        lists = Segments(np.append(0, lengths.cumsum(dtype=np.int64)))
        sums = _added_in_bags(x, item_axis, lists, np.flatnonzero(mask))
        return sums.view(*lengths.shape, *x.shape[item_axis:]).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, None]:
        for_each_place = gradients[0].unsqueeze(ctx.list_axis).expand(ctx.shape)
        return zero_outside(ctx.saved_tensors[0], for_each_place), None


class _PackedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Array, lists: Segments) -> Array:
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(torch.from_numpy(lists.list_numbers()))
        return _added_in_bags(x, 1, lists, np.arange(len(x))).view(-1, *x.shape[1:]).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, None]:
        return gradients[0].contiguous().index_select(0, ctx.saved_tensors[0]), None
