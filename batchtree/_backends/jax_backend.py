"""The JAX back end. It is imported only once the user has imported JAX."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import dtypes, numpy_backend
from .dtypes import Array, Shape

NAME = "jax"
ARRAY_TYPE = jax.Array


def is_traced(x: Array) -> bool:
    return isinstance(x, jax.core.Tracer)


may_need_gradient = is_traced


def is_key(x: Array) -> bool:
    """Whether `x` holds typed random keys, which have no NumPy form."""
    return bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def to_numpy(x: Array) -> Array:
    if is_key(x):
        return np.asarray(jax.random.key_data(x))
    name = dtype_name(x)
    is_foreign_float = dtypes.kind(name) == "f" and name not in dtypes.FLOAT
    return np.asarray(x, np.float32 if is_foreign_float else None)


def asarray(x: Any, like: Array) -> Array:
    if isinstance(x, np.ndarray):
        # A copy: JAX may alias a NumPy buffer, and its arrays must never change.
        return jnp.array(x.astype(x.dtype.newbyteorder("="), copy=False))
    return jnp.asarray(x)


def move(x: Array, device: Any) -> Array:
    return jax.device_put(x, jax.devices(device)[0] if isinstance(device, str) else device)


def dtype_name(x: Array) -> str:
    return numpy_backend.dtype_name(x)


def nearest_dtype(name: str) -> str:
    return str(jax.dtypes.canonicalize_dtype(name)) if name in dtypes.NATIVE else name


def working_dtype(name: str) -> str:
    return name


def astype(x: Array, name: str) -> Array:
    return x.astype(nearest_dtype(name))


def as_operand(x: Any, like: Array) -> Any:
    return x


def detach(x: Array) -> Array:
    return jax.lax.stop_gradient(x)


def full(shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
    dtype = like.dtype if name is None else nearest_dtype(name)
    return jnp.zeros(shape, dtype) if value is None else jnp.full(shape, value, dtype)


def arange(size: int, like: Array) -> Array:
    return jnp.arange(size)


def length_mask(lengths: Array, width: int) -> Array:
    return jnp.arange(width) < lengths[..., None]


def broadcast_to(x: Array, shape: Shape) -> Array:
    return jnp.broadcast_to(x, shape)


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    return jnp.concatenate(arrays, axis)


def stack(arrays: Sequence[Array], axis: int) -> Array:
    return jnp.stack(arrays, axis)


def where(condition: Array, a: Array, b: Array) -> Array:
    return jnp.where(condition, a, b)


def zero_outside(mask: Array, x: Array) -> Array:
    return jnp.where(mask, x, full((), None, x))


def reduce(op: str, x: Array, axis: int) -> Array:
    return getattr(x, op)(axis)


def take_along(x: Array, positions: Array, axis: int) -> Array:
    return jnp.take_along_axis(x, positions, axis)


def index(x: Array, parts: tuple[Any, ...]) -> Array:
    return x[parts]


def put(x: Array, parts: tuple[Any, ...], value: Array) -> Array:
    return x.at[parts].set(value)
