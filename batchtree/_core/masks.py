"""Masks over the leading axes of one array: making them, and applying them."""

import math
from collections.abc import Sequence
from typing import Any

from .. import _backends as backends
from .._backends import dtypes, rank_of
from .._backends.dtypes import Array


def length_mask(lengths: Array, width: int) -> Array:
    return backends.of(lengths).length_mask(lengths, width)


def broadcastable(mask: Array, leaf: Array) -> Array:
    """A mask over leading axes, ready to broadcast against `leaf`."""
    mask = backends.to_library_of(mask, leaf)
    extra = rank_of(leaf) - mask.ndim
    return mask[(..., *[None] * extra)] if extra > 0 else mask


def broadcastable_to_each(mask: Array, leaves: Sequence[Array]) -> list[Array]:
    """`broadcastable` for many leaves. The mask is reshaped once for each rank and device."""
    forms: dict[Any, Array] = {}
    keys = [(leaf.ndim, backends.location(leaf)) for leaf in leaves]
    portable = backends.Portable(mask)
    for key, leaf in zip(keys, leaves):
        if key not in forms:
            forms[key] = broadcastable(portable.beside(leaf), leaf)
    return [forms[key] for key in keys]


def keep_present(leaf: Any, present: Array | None, filler: Any = None) -> Any:
    """`leaf` with `filler` wherever it is absent. No value or gradient passes there."""
    if present is None:
        return leaf
    backend = backends.of(leaf)
    leaf = backends.as_array(leaf) if backend is backends.NUMPY else leaf
    if filler is None:
        return backend.zero_outside(broadcastable(present, leaf), leaf)
    return backend.where(broadcastable(present, leaf), leaf, backend.full((), filler, leaf))


@backends.ignores_strict_modes
def filled_with_real_item(leaf: Array, present: Array) -> Array:
    """`leaf` with a copy of one present item wherever it is absent, or ones if there is none.

    No constant suits every function (think of log and logit), but one of its real inputs does.
    """
    backend = backends.of(leaf)
    if any([size == 0 for size in leaf.shape]):
        return leaf
    count = math.prod(present.shape)
    flags = backend.reshape(backends.to_library_of(present, leaf), (count,))
    last = backend.reduce("max", backend.arange(count, leaf) * flags, 0)
    items = backend.reshape(backend.detach(leaf), (count, *leaf.shape[present.ndim :]))
    sample = backend.index(items, (last[None],)).reshape(leaf.shape[present.ndim :])
    if dtypes.is_number(backend.dtype_name(leaf)):
        sample = backend.where(backend.reduce("any", flags, 0), sample, backend.full((), 1, leaf))
    return backend.where(broadcastable(present, leaf), leaf, sample)


def scatter_leaf(packed: Array, mask: Array, filler: Any = None) -> Array:
    """The rows of `packed`, in order, at the true places of `mask`, and `filler` elsewhere."""
    if backends.of(packed) is not backends.NUMPY:
        return _scattered_by_gather(packed, mask, filler)
    mask = backends.to_library_of(mask, packed)
    item_shape = packed.shape[1:]
    out = backends.NUMPY.full(mask.shape + item_shape, filler, packed)
    out.reshape(mask.size, *item_shape)[mask.reshape(-1)] = packed
    return out


@backends.ignores_strict_modes
def _scattered_by_gather(packed: Array, mask: Array, filler: Any) -> Array:
    """A gather has a fixed shape, so it traces, where a masked write does not."""
    backend = backends.of(packed)
    item_shape = tuple(packed.shape[1:])
    mask = backends.to_library_of(mask, packed)
    shape = (*mask.shape, *item_shape)
    flags = backend.reshape(mask, (math.prod(mask.shape),))
    source = backend.concatenate([backend.full((1, *item_shape), filler, packed), packed], 0)
    rows = backend.index(source, (backend.reduce("cumsum", flags, 0) * flags,))
    return backend.reshape(rows, shape)


def resize_leaf(leaf: Array, axis: int, width: int) -> Array:
    """`leaf` cut, or extended with zeros, to `width` along `axis`."""
    backend, extra = backends.of(leaf), width - leaf.shape[axis]
    if extra <= 0:
        cut = (*[slice(None)] * axis, slice(width))
        return backend.index(leaf, cut) if backend is backends.JAX else leaf[cut]
    zeros = backend.full((*leaf.shape[:axis], extra, *leaf.shape[axis + 1 :]), None, leaf)
    return backend.concatenate([leaf, zeros], axis)
