"""What can be known about any leaf without failing, and ways to read a small part of one."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import _backends as backends
from .._backends import dtypes
from .._backends.interface import Array, Shape
from .words import one_line


class Leaf(NamedTuple):
    value: Any
    dtype: str
    #: None for anything that is not like an array.
    shape: Shape | None = None
    #: The library, with the device if it has a choice of them.
    home: str = ""
    nbytes: int = 0
    #: Why the values cannot be read; empty if they can.
    hidden: str = ""

    @property
    def kind(self) -> str:
        """NumPy's letter for the dtype."""
        if self.shape is None:
            return "O"
        return "i" if self.dtype in ("int2", "int4", "uint2", "uint4") else dtypes.kind(self.dtype)


def examine(value: Any) -> Leaf:
    """The facts about a leaf. No value is read."""
    name = one_line(type(value).__name__, 24)
    try:
        if backends.is_array(value):
            return _array(value)
        if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype"):
            dtype = one_line(str(value.dtype), 24)
            return Leaf(value, dtype, value.shape, name, hidden="no values")
    except Exception:  # Such as a nested tensor, which has no shape.
        return Leaf(value, name, hidden="unreadable")
    return Leaf(value, name)


def _array(x: Array) -> Leaf:
    backend, shape = backends.of(x), tuple(x.shape)
    home, hidden = backend.NAME, "traced" if backend.is_traced(x) else ""
    if backend is backends.TORCH:
        home = f"torch {x.device}{' grad' * x.requires_grad}"
        if x.is_meta:
            hidden = "no values"
        elif str(x.layout) != "torch.strided":
            hidden = str(x.layout).removeprefix("torch.")
    elif backend is backends.JAX and not hidden:
        if x.is_deleted():
            hidden = "deleted"
        else:
            first, *rest = sorted(x.devices(), key=lambda device: device.id)
            home = f"jax {first.platform}{f' x{len(rest) + 1}' if rest else f':{first.id}'}"
    # To format the product of symbolic sizes would fix them at their present values.
    is_sized = all([type(size) is int for size in shape])
    nbytes = math.prod(shape) * x.dtype.itemsize if is_sized else 0
    dtype = backend.dtype_name(x)
    if dtype.startswith(("str", "bytes")):  # NumPy's name for these ends in a number of bits.
        dtype = dtype.rstrip("0123456789")
    return Leaf(x, one_line(dtype, 24), shape, home, nbytes, hidden)


def is_random_key(leaf: Leaf) -> bool:
    return leaf.dtype.startswith("key<")


def read(leaf: Leaf, parts: tuple[Any, ...]) -> Array:
    """`leaf[parts]` as a NumPy array, with no copy or transfer of the rest."""
    x, backend = leaf.value, backends.of(leaf.value)
    if backend is backends.NUMPY or leaf.home.startswith("jax cpu:"):
        # For JAX this is a view, where its own indexing would compile for each shape.
        out = np.asarray(x)[(*parts, ...)]
    else:
        beside = [backend.asarray(p, x) if isinstance(p, np.ndarray) else p for p in parts]
        out = backend.to_numpy(backend.index(backend.detach(x), tuple(beside)))
    if leaf.kind in "fi" and out.dtype.name not in dtypes.NATIVE and out.itemsize <= 2:
        return out.astype(np.float32 if leaf.kind == "f" else np.int8)  # bfloat16 and the like.
    return out


def read_flat(leaf: Leaf, positions: Array) -> Array:
    """The values at these positions in row-major order."""
    if not leaf.shape:
        return read(leaf, ()).reshape(1)[positions]
    return read(leaf, np.unravel_index(positions, leaf.shape))
