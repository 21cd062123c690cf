"""Serving nodes to torch's DataLoader.

A loader asks its data set for a minibatch through `__getitems__`, and passes that to its collate
function. We answer with one gathered tree. That is a sequence of its rows, so any collate function
can take it, and the default one has nothing left to join.

A worker's results go to the main process through shared memory. So in a worker the rows are
gathered or stacked straight into it, as torch does for a dict of tensors.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, numpy_backend, torch_backend, torch_private
from .._backends.dtypes import Array
from .._core import Container, Flat, Node, Tree
from .._dispatch.attach import attach
from .._ops.convert import to_torch
from .._ops.index import select_rows
from .._ops.join import stack
from .._ops.leaves import stack_leaves
from .._ops.selection import plain_positions


@attach(Container, "__getitems__")
def _minibatch(self: Container, indices: Iterable[Any]) -> Any:
    """The rows at `indices`: as one gathered tree if possible, and else as a list of rows."""
    indices = list(indices)
    if not indices:
        return []
    positions = plain_positions(indices, len(self))
    makes_its_own_rows = type(self).__getitem__ is not Container.__getitem__
    if positions is None or makes_its_own_rows:
        return [self[i] for i in indices]
    if get_worker_info() is None:  # This is the main process.
        return select_rows(self, positions)
    return _take_shared(self, positions)


def collate_nodes(rows: Any, *, collate_fn_map: Any = None) -> Any:
    """The default collate function, for a list of nodes or for a minibatch that is gathered."""
    if isinstance(rows, Container):
        return to_torch(_as_if_stacked(rows))
    if get_worker_info() is None:
        return to_torch(stack(rows))
    return to_torch(_stack_shared(rows))


def _as_if_stacked(minibatch: Container) -> Tree:
    """A gathered minibatch with the leaves that stacking its rows would have given."""
    is_main_process = get_worker_info() is None
    if is_main_process and core.traits_of(core.flatten(minibatch)).fast_backend is not None:
        return minibatch  # No leaf holds objects, or is in shared memory.

    def restacked(leaf: Array) -> Array:
        if backends.dtype_name(leaf) == "object" and leaf.ndim == 1:
            # A stack of objects that are all numbers is numeric.
            items = [backends.NUMPY.index(leaf, (i,)) for i in range(len(leaf))]
            return stack_leaves(items, 0, (), core.name_input)
        return _shared_tensor_behind(leaf)

    return core.map_leaves(restacked, minibatch)


def _shared_tensor_behind(leaf: Array) -> Array:
    """The tensor in whose memory `_take_shared` made a NumPy array; any other leaf as it is.

    A new tensor from that array would not know that its memory is shared, and be copied again.
    """
    if type(leaf) is not np.ndarray or not isinstance(leaf.base, torch.Tensor):
        return leaf
    owner = leaf.base
    are_contiguous = owner.is_contiguous() and leaf.flags.c_contiguous
    is_whole_tensor = are_contiguous and owner.shape == leaf.shape
    if is_whole_tensor and backends.dtype_name(owner) == leaf.dtype.name:
        return owner
    return leaf


def _can_copy_directly(x: Any) -> bool:
    """Whether a kernel can copy `x` into a shared tensor that it is given as `out`."""
    if type(x) is np.ndarray:
        return x.dtype.name in dtypes.NATIVE and x.dtype.isnative and x.size > 0
    if type(x) is not torch.Tensor or not torch_backend.has_own_storage(x):
        return False
    if x.requires_grad or x.is_quantized or torch_backend.lacks_kernels(x):
        return False
    return x.is_cpu and x.numel() > 0


def _empty_shared(shape: tuple[int, ...], like: Array) -> torch.Tensor:
    """An uninitialised tensor in shared memory, with the dtype of an array or tensor."""
    dtype = torch_backend.DTYPES[backends.dtype_name(like)]
    return torch_private.empty_shared(shape, dtype)


def _take_shared(tree: Tree, rows: Array) -> Tree:
    """`tree[rows]`, gathered into shared memory where a leaf allows. `rows` must be in range."""
    rows = rows % len(tree)  # The kernels below take no negative rows.
    positions = torch.from_numpy(rows)

    def gather_tensor(x: Array) -> Array:
        return torch.index_select(x, 0, positions, out=_empty_shared((len(rows), *x.shape[1:]), x))

    def take(x: Array) -> Array:
        if not _can_copy_directly(x):
            return select_rows(x, rows)
        if type(x) is torch.Tensor:
            return torch_backend.in_same_layout(gather_tensor, x)
        if not numpy_backend.suit_take([x]):
            return select_rows(x, rows)
        out = _empty_shared((len(rows), *x.shape[1:]), x)
        # In its default mode, which checks the rows again, `take` would write to a buffer first.
        return x.take(rows, 0, out=out.numpy(), mode="clip")

    return core.map_rows(tree, take, lambda packed, path: select_rows(packed, rows))


def _stack_shared(rows: list[Node]) -> Tree:
    """`stack(rows)`, with the plain fields stacked straight into shared memory.

    Whatever is in a wrapper is left to `stack`, since lists may need widening.
    """
    flats = core.flatten_each(list(rows))
    first = flats[0]
    if any(flat.plan.spec != first.plan.spec for flat in flats):
        return stack(rows)
    stacked = {}
    for i, place in enumerate(core.places_of(first)):
        column = [flat.leaves[i] for flat in flats]
        is_in_wrapper = place.marker_kind is not None or len(place.markers_above) > 0
        if is_in_wrapper or not all(map(_can_copy_directly, column)):
            continue
        if len({(type(x), x.dtype, x.shape) for x in column}) == 1:
            stacked[i] = _stack_column_shared(column)
    # `stack` does the rest, while a scalar holds the place of each field that is stacked already.
    placeholders = {i: _scalar_like(first.leaves[i]) for i in stacked}
    rest = stack([_with_leaves_replaced(flat, placeholders) for flat in flats])
    return _with_leaves_replaced(core.flatten(rest), stacked)


def _stack_column_shared(column: list[Array]) -> torch.Tensor:
    """Arrays of one library, dtype and shape, stacked into a tensor in shared memory."""
    first = column[0]
    out = _empty_shared((len(column), *first.shape), first)
    if type(first) is np.ndarray:
        np.stack(column, out=out.numpy())
    else:
        torch.stack(column, out=out)
    return out


def _with_leaves_replaced(flat: Flat, replacements: dict[int, Array]) -> Tree:
    """The tree of `flat`, with other leaves at the positions that are keys of `replacements`."""
    return core.rebuild(flat, [replacements.get(i, x) for i, x in enumerate(flat.leaves)])


def _scalar_like(x: Array) -> Array:
    """Any 0-d value in the library of `x`."""
    return np.False_ if type(x) is np.ndarray else torch.tensor(False)
