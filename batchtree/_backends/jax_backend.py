"""The JAX back end. `Backend`, in this package's `__init__`, says what each function must do.

Three things recur here. An array may be split over a mesh of devices, and work across a split
axis must go through `call_across_shards` (see `jax_sharding`). JAX's debugging modes are meant for
users' code, so decorators turn them off (see `jax_modes`). And JAX has 64-bit dtypes only if the
user enables them (see `nearest_dtype`).
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import dtypes, ignores_strict_modes, jax_modes, jax_sharding, numpy_backend
from .dtypes import Array, Shape
from .group_sums import summed_in_runs
from .jax_modes import ignores_nan_checks
from .jax_sharding import (
    call_across_shards,
    inherited_partitions,
    may_be_on_a_mesh,
    partitions_of,
    sharding_like,
)

NAME = "jax"
ARRAY_TYPE = jax.Array
ABSTRACT_TYPE = jax.ShapeDtypeStruct
TRACER_TYPE = jax.core.Tracer

_IN_32_BITS = {f"{kind}64": f"{kind}32" for kind in ("int", "uint", "float")}
_IN_32_BITS["complex128"] = "complex64"

#: The most arrays to join in one step. `jnp` splits a longer list, which would compile slowly.
_MAX_JOINED_AT_ONCE = 16

broadcast_to = jnp.broadcast_to
clip = ignores_strict_modes(jnp.clip)
where = ignores_strict_modes(ignores_nan_checks(jnp.where))
exp = jnp.exp
log = jnp.log
_zeros = ignores_strict_modes(jnp.zeros)
detach = jax.lax.stop_gradient
dtype_name = numpy_backend.dtype_name
working_dtype = numpy_backend.working_dtype
as_operand = numpy_backend.as_operand
note_guarded = numpy_backend.note_guarded
is_remote = jax_sharding.is_remote
mesh_of = jax_sharding.mesh_of
replicated = jax_sharding.replicated
unsharded = jax_sharding.unsharded
is_strict = jax_modes.is_strict
standard_rules = jax_modes.standard_rules
traps_values = jax_modes.traps_values


def is_traced(x: Array) -> bool:
    # Reading what other processes hold would wait for them, and they may never make this call.
    return isinstance(x, TRACER_TYPE) or is_remote(x)


def is_on_host(x: Array) -> bool:
    """Whether `x` is concrete, and on the CPU."""
    return not is_traced(x) and all([device.platform == "cpu" for device in x.sharding.device_set])


def may_need_gradient(x: Array) -> bool:
    return isinstance(x, TRACER_TYPE)


def function(name: str) -> Callable[..., Any] | None:
    return getattr(jnp, name, None) or getattr(jax.nn, name, None)


def is_key(x: Array) -> bool:
    """Whether `x` holds typed random keys, which have no NumPy form."""
    return bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def is_one_key(x: Array) -> bool:
    """Whether `x` is what `jax.random.key` gives, or the older `jax.random.PRNGKey`."""
    if is_key(x):
        return bool(x.ndim == 0)
    return bool(x.ndim == 1 and x.dtype == np.uint32)


def permuter(key: Array) -> Callable[[int], Array]:
    """A function that draws a new permutation of a given size at each call.

    The first equals `jax.random.permutation(key, size)`. Each is a NumPy array, unless traced.
    """
    draws = itertools.count()

    @ignores_strict_modes
    def permutation(size: int) -> Array:
        draw = next(draws)
        draw_key = key if draw == 0 else jax.random.fold_in(key, draw)
        order = jax.random.permutation(draw_key, size)
        return order if is_traced(order) else np.asarray(order, np.int64)

    return permutation


@ignores_strict_modes
def to_numpy(x: Array) -> Array:
    if is_key(x):
        return np.asarray(jax.random.key_data(x))
    name = dtype_name(x)
    if dtypes.kind(name) == "f" and name not in dtypes.FLOAT:  # NumPy lacks bfloat16 and float8.
        return np.asarray(x, np.float32)
    return np.asarray(x)


def _unaligned_copy(x: Array) -> Array:
    """A copy of a NumPy array to give to JAX, which may read it after the caller has changed `x`.

    JAX borrows well-aligned memory, and cannot donate what it borrowed. So the copy starts 8 bytes
    off. It has JAX's dtype already, as a later cast would make an aligned copy.
    """
    dtype = jax.dtypes.canonicalize_dtype(x.dtype.newbyteorder("="))
    memory = np.empty(8 + x.size * dtype.itemsize, np.uint8)
    out = memory[8:].view(dtype).reshape(x.shape)
    out[...] = x
    return out


@ignores_strict_modes
def from_numpy_all(arrays: Sequence[Array]) -> list[Array]:
    """The arrays, with each NumPy one copied to JAX's default device or current mesh."""
    copies = [_unaligned_copy(x) for x in arrays if not isinstance(x, ARRAY_TYPE)]
    if jax.sharding.get_abstract_mesh().empty:
        moved = iter(jax.device_put(copies))
    else:  # `jnp.array` compiles for each new shape, but only it heeds `jax.set_mesh`.
        moved = map(jnp.array, copies)
    return [x if isinstance(x, ARRAY_TYPE) else next(moved) for x in arrays]


@ignores_strict_modes
def asarray(x: Any, like: Array) -> Array:
    """A JAX array, NumPy array, list or number as a JAX array on the devices of `like`."""
    if isinstance(x, ARRAY_TYPE):
        current, target = sharding_like(x, x.shape), sharding_like(like, x.shape)
        if current is None or target is None or current.device_set == target.device_set:
            return x
        return jax.device_put(x, target)
    if not isinstance(x, np.ndarray):
        x = jnp.asarray(x)
        if is_traced(x) or sharding_like(like, x.shape) is None:
            return x
        x = np.asarray(x)
    sharding = sharding_like(like, x.shape)
    if sharding is not None:
        placed = jax_sharding.from_host(_unaligned_copy(x), sharding)
        if not isinstance(placed, TRACER_TYPE):
            return placed
    elif not isinstance(like, TRACER_TYPE):
        return from_numpy_all([x])[0]
    # This call is being traced, and jax.jit places its own constants.
    return jnp.array(x.astype(x.dtype.newbyteorder("="), copy=False))


def move(x: Array, device: Any, rank: int | None = None) -> Array:
    """A NumPy or JAX array on a device, a sharding, or a platform such as "cpu".

    A sharding splits at most the first `rank` axes; by default, all.
    """
    if isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
        if not (isinstance(x, np.ndarray) or x.is_fully_addressable):
            x = np.asarray(x)  # It spans processes, so only this one's replica can move.
    if rank is None:
        rank = x.ndim
    device = jax_sharding.limited_to_rank(device, rank)
    if isinstance(x, np.ndarray):
        x = _unaligned_copy(x)
    return jax.device_put(x, device)


def host_device() -> Any:
    """This process's CPU, or the default device if JAX was started without that platform."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


@ignores_strict_modes
def kept_in_place(x: Array) -> Array:
    """`x`, committed to its device if that is not the default one.

    Otherwise each use, even of one row, would first copy all of it to the default device.
    """
    if isinstance(x, TRACER_TYPE) or x.devices() == jax.device_put(0).devices():
        return x
    return jax.device_put(x, x.sharding)


def location(x: Array) -> Any:
    """A key for the devices that `x` is committed to. All other arrays share one key."""
    sharding = sharding_like(x, ())
    return NAME if sharding is None else sharding


def nearest_dtype(name: str) -> str:
    """`name`, narrowed to 32 bits unless the user has enabled 64."""
    return name if jax.enable_x64.value else _IN_32_BITS.get(name, name)


def default_dtype(kind: str) -> str:
    return nearest_dtype(dtypes.OF_PYTHON[kind])


def quotient_dtype(name: str) -> str:
    return "float64" if name in ("int64", "uint64") else "float32"


@ignores_strict_modes
def common_dtype(a: Array, b: Array) -> str | None:
    try:
        return str(jnp.result_type(a, b).name)
    except ValueError:  # JAX promotes a float of one byte with no other float.
        return None


@ignores_nan_checks
def astype(x: Array, name: str) -> Array:
    return x.astype(nearest_dtype(name))


def _filled(shape: Shape, dtype: Any, value: Any) -> Array:
    return jnp.zeros(shape, dtype) if value is None else jnp.full(shape, value, dtype)


@ignores_strict_modes
@ignores_nan_checks
def full(shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
    """`value` (None for zeros) everywhere, sharded as `like`, in its dtype unless one is named."""
    shape = tuple(shape)
    dtype = like.dtype if name is None else nearest_dtype(name)
    if isinstance(like, TRACER_TYPE):
        return jax_sharding.sharded_like_tracer(_filled(shape, dtype, value), like)
    sharding = sharding_like(like, shape)
    if sharding is not None:
        # Each device fills its own part. Given `device=`, JAX would make it on the default one.
        fill = jax.jit(_filled, static_argnums=(0, 1), out_shardings=sharding)
        scalar = None if value is None else np.asarray(value, dtype)
        placed = fill(shape, dtype, scalar)
        if not isinstance(placed, TRACER_TYPE):
            return placed
    return _filled(shape, dtype, value)


def arange(size: int, like: Array) -> Array:
    return jnp.arange(size)


@cache
def as_one_step(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`fn`, jitted: in eager code each step costs a dispatch. Its argument `static` is no array."""
    return jax.jit(fn, static_argnames="static", inline=True)


@ignores_strict_modes
def length_mask(lengths: Array, width: int) -> Array:
    if isinstance(lengths, TRACER_TYPE) or type(width) is not int:  # It may be symbolic.
        return _length_mask(lengths, width)
    return as_one_step(_length_mask)(lengths, static=width)


def _length_mask(lengths: Array, static: int) -> Array:
    # A negative length marks a list as bad. Its NaNs must show, so all of its places count.
    return (jnp.arange(static) < lengths[..., None]) | (lengths[..., None] < 0)


def zero_outside(mask: Array, x: Array) -> Array:
    if dtypes.is_number(x.dtype.name):
        return where(mask, x, np.zeros((), x.dtype))
    return where(mask, x, _zeros((), x.dtype))  # Only JAX can make the zero of a random key.


def which_lack_guards(operands: Sequence[Any], markers: tuple[Array, ...]) -> list[bool]:
    return [isinstance(x, TRACER_TYPE) and dtypes.kind(dtype_name(x)) in "fc" for x in operands]


def guard_gradient(mask: Array, x: Array) -> Array:
    return where(mask, x, detach(x))


def _joined(join: Callable[..., Array], arrays: Sequence[Array], axis: int) -> Array:
    """`join(arrays, axis)`. If their partitions differ, the result has the first sharded one's."""
    partitions = [partitions_of(x) for x in arrays]
    if not any(partitions) or len(set(partitions)) == 1:
        return join(arrays, axis)
    result_partitions = list(next(filter(None, partitions)))
    if join is jnp.stack:
        result_partitions.insert(axis, None)
    return call_across_shards(partial(join, axis=axis), [list(arrays)], lambda _: result_partitions)


def _concatenate(arrays: Sequence[Array], axis: int) -> Array:
    axis %= arrays[0].ndim
    # `jnp` takes longer to promote the dtypes than to join, so arrays of one dtype go round it.
    if len(arrays) <= _MAX_JOINED_AT_ONCE and len({x.dtype for x in arrays}) == 1:
        return jax.lax.concatenate(arrays, axis)
    return jnp.concatenate(arrays, axis)


concatenate = ignores_strict_modes(ignores_nan_checks(partial(_joined, _concatenate)))
stack = ignores_strict_modes(partial(_joined, jnp.stack))


def _along(fn: Callable[..., Array], axis: int, x: Array, *others: Array) -> Array:
    """`fn(x, *others)`, for an `fn` that moves values along `axis`, which may be sharded."""
    for partitions in map(partitions_of, (x, *others)):
        if partitions and partitions[axis]:
            return call_across_shards(fn, [x, *others], lambda _: partitions_of(x))
    return fn(x, *others)


@ignores_strict_modes
def reduce(op: str, x: Array, axis: int | tuple[int, ...]) -> Array:
    if op == "cumsum" and isinstance(axis, int):
        return _along(partial(jnp.cumsum, axis=axis), axis, x)
    method = getattr(x, op)
    if op in ("max", "min"):  # For these, padding is filled with an infinity.
        method = ignores_nan_checks(method)
    return method(axis)


@ignores_strict_modes
def reduce_groups(op: str, x: Array, groups: Array, count: int) -> Array:
    """The "sum", "prod", "max" or "min" of each of `count` groups; `groups` has each row's."""
    fn: Callable[..., Array] = partial(getattr(jax.ops, f"segment_{op}"), num_segments=count)
    if op == "prod":
        fn = partial(_products_of_groups, count=count)
    elif op != "sum":  # The extreme of an empty group is an infinity.
        fn = ignores_nan_checks(fn)
    if partitions_of(x) or partitions_of(groups):
        return call_across_shards(fn, [x, groups], lambda _: partitions_of(x))
    return fn(x, groups)


@partial(jax.jit, static_argnames="count", inline=True)
def _products_of_groups(x: Array, groups: Array, count: int) -> Array:
    """`segment_prod`, which has no gradient, as running products that start anew in each group."""

    def multiply(earlier: Any, later: Any) -> Any:
        is_same_group = jnp.expand_dims(earlier[1] == later[1], range(1, x.ndim))
        return jnp.where(is_same_group, earlier[0], 1) * later[0], later[1]

    order = jnp.argsort(groups)
    running, _ = jax.lax.associative_scan(multiply, (x[order], groups[order]))
    last_rows = jax.ops.segment_max(jnp.arange(x.shape[0]), groups[order], count)
    # The last row of an empty group is the lowest integer, which is out of range.
    return running.at[last_rows].get(mode="fill", fill_value=1)


@ignores_strict_modes
@ignores_nan_checks
@partial(jax.jit, static_argnums=2, inline=True)
def sum_sorted_groups(x: Array, groups: Array, count: int) -> Array:
    return summed_in_runs(x, groups, count, reduce_groups, arange)


@ignores_strict_modes
def has_twin(x: Array) -> Array:
    """For each value of a 1-d array, whether another value equals it."""
    x = unsharded(x)
    ordered = jnp.sort(x)
    counts = jnp.searchsorted(ordered, x, "right") - jnp.searchsorted(ordered, x)
    return counts > 1


@ignores_strict_modes
def argsort(x: Array) -> Array:
    return _along(partial(jnp.argsort, axis=-1, stable=True), -1, x)


def true_first(mask: Array) -> Array:
    """Along the last axis, the positions of the true flags in order, and then the others."""
    return argsort(~mask)


@ignores_strict_modes
@ignores_nan_checks
def take_along(x: Array, positions: Array, axis: int) -> Array:
    return _along(partial(jnp.take_along_axis, axis=axis), axis, x, positions)


def _read(x: Array, parts: tuple[Any, ...]) -> Array:
    """`x[parts]`. A traced position that is out of range gives NaN, and not the nearest row."""
    if any([hasattr(part, "ndim") for part in parts]):
        return x.at[parts].get(mode="fill")
    return x[parts]


# Eager indexing works out its gather anew each time, which takes ten times as long.
_gather = jax.jit(_read, inline=True)
_gather_each = jax.jit(lambda arrays, parts: [_read(x, parts) for x in arrays], inline=True)


def are_on_one_device(leaves: Sequence[Any]) -> bool:
    """Whether all are concrete arrays on no mesh, and if one is committed to a device, all are."""
    if not all([isinstance(x, ARRAY_TYPE) and not may_be_on_a_mesh(x) for x in leaves]):
        return False
    return len({x.sharding if x.committed else None for x in leaves}) == 1


@ignores_strict_modes
@ignores_nan_checks
def index_each(arrays: Sequence[Array], parts: tuple[Array, ...]) -> list[Array]:
    """`index` for many arrays that `are_on_one_device`, by integer arrays, in one dispatch."""
    return list(_gather_each(list(arrays), parts))


@ignores_strict_modes
@ignores_nan_checks
def ones_or_filler(is_bad: Array, like: Array) -> Array:
    """For each flag, 1 in the dtype of `like`; for a true flag, NaN or an integer's extreme.

    A true flag reads past the end of `[1]`, and so gets what JAX fills such a read with. Unlike a
    literal NaN, `checkify` reports that.
    """

    def read(flags: Array) -> Array:
        return _gather(jnp.ones(1, like.dtype), (flags.astype(jnp.int32),))

    partitions = partitions_of(is_bad)
    if not partitions:
        return read(is_bad)
    # Sharded as the flags are, so that no device waits for another.
    return call_across_shards(read, [is_bad], lambda _: partitions)


def _is_full_slice(part: Any) -> bool:
    return isinstance(part, slice) and part == slice(None)


@ignores_strict_modes
@ignores_nan_checks
def index(x: Array, parts: tuple[Any, ...]) -> Array:
    """`x[parts]`, for None, ints, slices and integer arrays, even if they are sharded."""
    axis_parts = [part for part in parts if part is not None]
    cuts_a_sharded_axis = any(
        [split for split, part in zip(partitions_of(x), axis_parts) if not _is_full_slice(part)]
    )
    if not (cuts_a_sharded_axis or any(map(partitions_of, parts))):
        if all([hasattr(part, "ndim") for part in parts]):  # jax.jit takes no slices.
            return _gather(x, parts)
        return _read(x, parts)
    if len(parts) == 1 and isinstance(parts[0], slice) and isinstance(x.shape[0], int):
        # XLA fails to compile some slices of a sharded axis, but not the same gather.
        parts = (np.arange(*parts[0].indices(x.shape[0])),)
    kept_axes = x.ndim - len(axis_parts)
    return call_across_shards(_read, [x, parts], partial(inherited_partitions, x, kept_axes))


@ignores_nan_checks
def reshape(x: Array, shape: Shape) -> Array:
    if not partitions_of(x):
        return x.reshape(shape)
    kept_axes = 0  # How many of the last axes keep their sizes. The first axis never counts.
    for old_size, new_size in zip(reversed(x.shape[1:]), reversed(shape)):
        if old_size != new_size:
            break
        kept_axes += 1
    partitions_for = partial(inherited_partitions, x, kept_axes)
    return call_across_shards(partial(jnp.reshape, shape=shape), [x], partitions_for)


@ignores_strict_modes
def put(arrays: Sequence[Array], parts: tuple[Any, ...], values: Sequence[Array]) -> list[Array]:
    return [_put(x, parts, value) for x, value in zip(arrays, values)]


def _put(x: Array, parts: tuple[Any, ...], value: Array) -> Array:
    """A copy of `x` with `value` at the index `parts`, sharded as `x` is."""
    if not any(map(partitions_of, (x, *parts, value))):
        return x.at[parts].set(value)
    return call_across_shards(
        lambda x, idx, value: x.at[idx].set(value), [x, parts, value], lambda _: partitions_of(x)
    )


overwrite = ignores_strict_modes(jax.jit(_put, donate_argnums=0))


def copy(x: Array) -> Array:
    # `x` may borrow NumPy memory that the caller is about to write, so wait until it is copied.
    return jax.block_until_ready(jnp.copy(x))  # type: ignore[no-untyped-call]


def layout(x: Array) -> tuple[int, list[tuple[int, int]]]:
    """The address, size and stride of one dense shard. JAX has no views, so one is enough."""
    shard = x.addressable_data(0)
    return shard.unsafe_buffer_pointer(), [(shard.size, x.itemsize)]


def has_no_views(x: Array) -> bool:
    return True


def may_overwrite(x: Array, value: Array) -> bool:
    """Whether `value` is concrete and not tied to other devices, so that `x` can be donated."""
    if isinstance(value, TRACER_TYPE):
        return False
    return not value.committed or value.devices() == x.devices()
