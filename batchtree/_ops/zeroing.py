"""Keeping padding and absent values out of files: they may hold what their owner meant to hide.

Throughout, `real` is a NumPy mask over a tree's leading axes, which is false for the padding and
the absent values. None means that there are none. A Windows' repeated steps are real.
"""

from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, rank_of
from .._backends.dtypes import Array
from .._core import Packed, Path, Tree, Wrapper
from .fill import emptied_lists


def real_values_mask(node: Any, real_rows: Array | None) -> Array | None:
    """The `real` of a wrapper's values, given that of the wrapper itself."""
    kind = core.kind_of(node)
    marker = backends.host(core.marker_of(node))
    if kind is core.PACKED and marker[-1] == core.packed_capacity(node):
        return None  # A corpus is spared a mask of its size.
    real = np.asarray(kind.real(marker, core.padded_axes(node), real_rows))
    return None if real.all() else real


def with_absent_lists_emptied(node: Packed, real_rows: Array, path: Path) -> Any:
    """A Packed of the same capacity, whose lists are empty where `real_rows` is false."""
    emptied = emptied_lists(node, real_rows, path)
    values = core.resized_rows(emptied.values, core.packed_capacity(node))
    return core.rewrap(node, values, emptied.offsets)


def zero_like(scalar: Any) -> Any:
    """Zero in the scalar's own type. A type that has no zero gives a 0-D array that holds None."""
    if isinstance(scalar, np.generic):
        return np.zeros((), scalar.dtype)[()]
    if type(scalar) in core.SCALARS:
        return type(scalar)()
    return np.empty((), object)


@backends.ignores_strict_modes
def with_zeroed_padding(node: Wrapper, real: Array | None = None) -> Any:
    """A wrapper with zeros in its padding and absent values. Only arrays that lack them are copied.

    Lists whose padding holds one value throughout keep that *fill*. Pickles also carry trees
    between processes, and labels that were padded with -100 must not arrive padded with class 0.

    It never raises, since other libraries save trees of shapes, of gradients and of placeholders.
    A wrapper whose marker cannot be read, or does not fit its values, stays as it is.
    """
    if not _is_readable(core.marker_of(node)) or core.fault_in(node) is not None:
        return node
    if isinstance(node, Packed) and real is not None:  # Offsets cannot be zeroed one by one.
        node = with_absent_lists_emptied(node, real, ())
        real = None
    real_values = real_values_mask(node, real)
    if real_values is None:  # Whoever saves the values comes to the wrappers among them.
        return node
    marker = _zeroed_leaf(core.marker_of(node), real, keeps_fill=False)
    has_absent_items = marker is not core.marker_of(node)  # Those are data, even if all are equal.
    keeps_fill = isinstance(node, core.LISTS) and not has_absent_items
    values: Tree = core.map_tree(
        node.values,
        wrapper=lambda inner, path: with_zeroed_padding(inner, real_values),
        leaf=lambda leaf, path: _zeroed_leaf(leaf, real_values, keeps_fill=keeps_fill),
    )
    return core.rewrap(node, values, marker)


def _is_readable(leaf: Any) -> bool:
    """Whether this process has a leaf's values, and an ordinary array could take its place."""
    if backends.is_traced(leaf) or backends.is_remote(leaf):
        return False
    if backends.of(leaf).NAME != "torch":
        return True
    torch = backends.TORCH
    # A subclass is more than its values: a copy of a Parameter would be lost to its optimizer.
    return type(leaf) is torch.ARRAY_TYPE and torch.has_own_storage(leaf) and not leaf.is_quantized


def _zeroed_leaf(leaf: Any, real: Array | None, *, keeps_fill: bool) -> Any:
    if real is None or not _is_readable(leaf):
        return leaf
    backend = backends.of(leaf)
    if backend is backends.NUMPY and not isinstance(leaf, np.ndarray):  # One record's value.
        return zero_like(leaf) if rank_of(leaf) == 0 else leaf
    readable = with_numpy_dtype(leaf) if backend is backends.TORCH else leaf
    values = backends.host(readable)
    if _is_zeroed(values, real) or (keeps_fill and _holds_one_value(values[~real])):
        return leaf
    zeroed = core.keep_present(readable, real)
    if backend is backends.TORCH:
        return zeroed.view(leaf.dtype).requires_grad_(leaf.requires_grad)
    return zeroed


def _holds_one_value(x: Array) -> bool:
    """Whether all of a NumPy array's values are the same number, NaN too, or the same string."""
    x = x.reshape(-1)
    if x.dtype.hasobject:
        return all(isinstance(item, (str, bytes)) and item == x[0] for item in x)
    as_bytes = x.view(f"V{x.itemsize}")
    return bool((as_bytes == as_bytes[0]).all())


def with_numpy_dtype(tensor: Array) -> Array:
    """A detached tensor that NumPy can read. If NumPy lacks its dtype, integers hold its bits."""
    torch = backends.TORCH
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if torch.dtype_name(tensor) in dtypes.NATIVE:
        return tensor
    return tensor.view(torch.DTYPES[f"int{8 * tensor.itemsize}"])


def _is_zeroed(x: Array, real: Array) -> bool:
    """Whether a NumPy array has only zero bits, or for objects None, where `real` is false."""
    if x.shape == real.shape and x.dtype.kind in "biuf" and x.itemsize <= 8:
        # For single numbers, a pass over all is several times quicker than picking the padding.
        is_nonzero = x.view(f"u{x.itemsize}") != 0
        return not np.count_nonzero(is_nonzero & ~real)
    items = x[~real]
    if items.dtype.kind == "O":
        return all(item is None for item in items.flat)
    if items.dtype.hasobject:  # Its bits are pointers.
        return len(items) == 0
    return not np.count_nonzero(items.reshape(-1).view(np.uint8))
