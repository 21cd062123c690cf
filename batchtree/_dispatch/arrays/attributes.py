"""The attributes, casts and conversions that a wrapper shares with an array.

Their docstrings are in `_core/array_methods.py`.
"""

from typing import Any

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends import dtypes
from ..._backends.dtypes import Array, Shape
from ..._core import Masked, Path, Ragged, Tree, WholeShape, Wrapper
from ..._ops.broadcast import map_broadcast
from ..._ops.broadcast_shapes import has_lists
from ..._ops.convert import (
    is_dtype,
    move_tensors,
    move_tree,
    name_of_dtype,
    tree_to_jax,
    tree_to_numpy,
)
from ..._ops.index import present_items
from ..._ops.layout import Layout
from ..._ops.padding_rule import run_by_value
from ..._records.to_list import to_list
from ..attach import attach

#: torch's short names for casts.
_CASTS = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "bool": "bool",
}


@attach(Wrapper, "shape")
def _shape(self: Wrapper) -> WholeShape:
    return core.whole_shape(self)


@attach(Wrapper, "batch_shape")
def _batch_shape(self: Wrapper) -> Shape:
    return core.kind_of(self).batch_shape(core.marker_of(self))


@attach(Wrapper, "ndim")
def _ndim(self: Wrapper) -> int:
    return len(core.whole_shape(self))


@attach(Wrapper, "dtype")
def _dtype(self: Wrapper) -> Any:
    values = core.inside_wrappers(self)
    if not core.is_leaf(values):
        raise AttributeError  # Python then asks `__getattr__`, which words the error.
    return values.dtype if hasattr(values, "dtype") else backends.as_array(values).dtype


@attach(Wrapper, "device")
def _device(self: Wrapper) -> Any:
    return backends.as_array(core.flatten(self).leaves[0]).device


@attach(Wrapper, "__len__")
def _length(self: Wrapper) -> int:
    if len(self.batch_shape) > 0:
        return core.length_of(core.flatten(self))
    if isinstance(self, Ragged):  # One list.
        return int(core.marker_on_host(self, (), "The length of a list", "Read its `lengths`."))
    if not core.concrete(core.marker_of(self), "The length of an optional value", "Fill it first."):
        raise TypeError("This value is absent, so it has no length. Test its `valid` first.")
    return len(self.values)


@attach(Wrapper, "astype")
@backends.ignores_strict_modes
def _astype(self: Wrapper, dtype: Any) -> Tree:
    return cast(self, dtype)


def cast(tree: Tree, dtype: Any) -> Tree:
    """An array, or every array inside some wrappers, cast as its own library would."""

    def cast_array(x: Any) -> Array:
        backend = backends.of(x)
        if backend is backends.NUMPY and not str(dtype).startswith("torch."):
            return np.asarray(x).astype(dtype, copy=False)  # Its dtypes have more than names.
        return backend.astype(backends.as_array(x), name_of_dtype(dtype))

    def kernel(arrays: list[Any], layout: Layout | None, path: Path) -> Array:
        # A cast's gradient is a cast, which needs no guard. Only NumPy may warn of the padding.
        is_numpy = backends.of(arrays[0]) is backends.NUMPY
        return run_by_value(cast_array, arrays, layout if is_numpy else None)

    return map_broadcast(kernel, [tree]) if isinstance(tree, core.Node) else cast_array(tree)


def _attach_cast(name: str, dtype: str) -> None:
    def short_cast(self: Wrapper) -> Tree:
        return self.astype(dtype)

    short_cast.__doc__ = f"The same as `astype({dtype!r})`."
    attach(Wrapper, name)(short_cast)


for _name, _dtype_name in _CASTS.items():
    _attach_cast(_name, _dtype_name)


@attach(Wrapper, "to")
def _to(self: Wrapper, device: Any = None, dtype: Any = None, non_blocking: bool = False) -> Tree:
    if backends.is_array(device):  # As in `tensor.to(other)`.
        device, dtype = device.device, device.dtype
    elif dtype is None and is_dtype(device):
        device, dtype = None, device
    if dtype is None or not core.is_leaf(core.inside_wrappers(self)):
        return move_tree(self, device, dtype, non_blocking)
    # Floats are cast as they move, since the device may lack the dtype that they have now.
    float_dtype = dtype if dtypes.kind(name_of_dtype(dtype)) == "f" else None
    return cast(move_tree(self, device, float_dtype, non_blocking), dtype)


@attach(Wrapper, "detach")
def _detach(self: Wrapper) -> Tree:
    def detach(leaf: Any) -> Any:
        # Markers stay the same arrays, so the result pairs with `self` with no check.
        has_gradient = backends.is_array(leaf) and dtypes.kind(backends.dtype_name(leaf)) in "fc"
        return backends.of(leaf).detach(leaf) if has_gradient else leaf

    return core.map_leaves(detach, self)


@attach(Wrapper, "cpu")
def _cpu(self: Wrapper) -> Tree:
    if any([backends.of(leaf) is backends.JAX for leaf in core.flatten(self).leaves]):
        return tree_to_jax(self, None, "cpu")
    return move_tensors(self, lambda x: x.cpu())


@attach(Wrapper, "tolist")
@core.may_break_graph
def _tolist(self: Wrapper) -> Any:
    return _with_python_values(to_list(self))


def _with_python_values(value: Any) -> Any:
    """Plain records, with the arrays in them as lists too."""
    if isinstance(value, list):
        return [_with_python_values(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_python_values(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return core.make_tuple(type(value), [_with_python_values(item) for item in value])
    return value.tolist() if backends.is_array(value) else value


@attach(Wrapper, "to_numpy")
def _to_numpy(self: Wrapper) -> Array:
    return _as_one_array(tree_to_numpy(self, None), self)


def _unwrapped_if_even(items: Tree, whole: Wrapper) -> Tree:
    """The items of one list. If those are lists of one length, as an image's rows are, an array."""
    while isinstance(items, Ragged):
        lengths = core.marker_on_host(items, (), "to_numpy", "")
        width = backends.largest(lengths)
        if backends.smallest(lengths) != width:
            raise TypeError(
                f"The inner lists of this {type(whole).__name__} differ in length, so it is not "
                "one array. Index one of them, or use `.dense()`."
            )
        items = core.resized_values(items, width)
    return items


def _as_one_array(tree: Tree, whole: Wrapper) -> Array:
    """`to_numpy` for a part of `whole`, with its leaves in NumPy."""
    if core.is_leaf(tree):
        return backends.as_array(tree)
    if isinstance(tree, Ragged) and len(tree.batch_shape) == 0:
        items = present_items(tree, core.marker_on_host(tree, (), "to_numpy", ""))
        return _as_one_array(_unwrapped_if_even(items, whole), whole)
    if not isinstance(tree, Masked) or (len(tree.batch_shape) > 0 and has_lists(tree.shape)):
        fix = "Index one list first, or use `.dense()`, bt.pack or bt.to_numpy."
        if core.children_of(core.inside_wrappers(whole)) is not None:
            fix = "Read a field first, as in r[path], or use bt.to_numpy."
        raise TypeError(f"A {type(whole).__name__} of shape {whole.shape} is not one array. {fix}")
    if tree.values is None:
        return np.full(tree.batch_shape, np.nan)
    values = _as_one_array(tree.values, whole)
    absent = ~core.broadcastable(core.present_in(tree), values)
    if values.dtype.kind in "Mm":
        return np.where(absent, np.array("NaT", values.dtype), values)
    if dtypes.is_number(backends.dtype_name(values)):
        return np.where(absent, np.nan, values)
    return np.where(absent, None, values.astype(object))
