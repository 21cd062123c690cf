"""The JAX back end. It is imported only once the user has imported JAX."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import dtypes, numpy_backend
from .dtypes import Array, Shape

NAME = "jax"
ARRAY_TYPE = jax.Array
TRACER_TYPE = jax.core.Tracer

broadcast_to = jnp.broadcast_to
clip = jnp.clip
concatenate = jnp.concatenate
stack = jnp.stack
take_along = jnp.take_along_axis
where = jnp.where
detach = jax.lax.stop_gradient
dtype_name = numpy_backend.dtype_name
working_dtype = numpy_backend.working_dtype
as_operand = numpy_backend.as_operand
index = operator.getitem


def is_traced(x: Array) -> bool:
    return isinstance(x, TRACER_TYPE)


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


def nearest_dtype(name: str) -> str:
    return str(jax.dtypes.canonicalize_dtype(name)) if name in dtypes.NATIVE else name


def astype(x: Array, name: str) -> Array:
    return x.astype(nearest_dtype(name))


def full(shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
    dtype = like.dtype if name is None else nearest_dtype(name)
    return jnp.zeros(shape, dtype) if value is None else jnp.full(shape, value, dtype)


def arange(size: int, like: Array) -> Array:
    return jnp.arange(size)


def length_mask(lengths: Array, width: int) -> Array:
    return jnp.arange(width) < lengths[..., None]


def zero_outside(mask: Array, x: Array) -> Array:
    return jnp.where(mask, x, full((), None, x))


def reduce(op: str, x: Array, axis: int | tuple[int, ...]) -> Array:
    return getattr(x, op)(axis)


def reduce_groups(op: str, x: Array, groups: Array, count: int) -> Array:
    return getattr(jax.ops, f"segment_{op}")(x, groups, count)


def argsort(x: Array) -> Array:
    return jnp.argsort(x, -1, stable=True)


def true_first(mask: Array) -> Array:
    return argsort(~mask)


def put(x: Array, parts: tuple[Any, ...], value: Array) -> Array:
    return x.at[parts].set(value)


overwrite = jax.jit(put, donate_argnums=0)


def copy(x: Array) -> Array:
    # JAX may alias a NumPy buffer, which is about to be written.
    return jax.block_until_ready(jnp.copy(x))  # type: ignore[no-untyped-call]


def layout(x: Array) -> tuple[int, list[tuple[int, int]]]:
    """JAX has no views, so one dense shard stands for the array."""
    shard = x.addressable_data(0)
    return shard.unsafe_buffer_pointer(), [(shard.size, x.itemsize)]


def may_overwrite(x: Array, value: Array) -> bool:
    return not is_traced(value) and (not value.committed or value.devices() == x.devices())
