"""Where JAX arrays lie: which can be read here, and where new ones and results go.

On a mesh with explicit axes, which `jax.make_mesh` gives by default, JAX refuses any work across a
sharded axis unless it is told how to shard the result. One rule answers that everywhere: an axis
stays sharded if its size still divides, and is replicated if not.

An array's *partitions* are the entries of its `PartitionSpec`. With `("data", None)`, its first
axis is split over the mesh axis "data", and its second is whole on each device.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import NamedSharding

from .dtypes import Array, Shape

#: For each axis of an array, the mesh axis or axes that it is split over, or None.
Partitions: TypeAlias = Sequence[Any]
TRACER_TYPE = jax.core.Tracer
# JAX gives these no types.
PartitionSpec: Any = jax.sharding.PartitionSpec
_reshard: Any = jax.sharding.reshard
_ShapeDtypeStruct: Any = jax.ShapeDtypeStruct


def is_remote(x: Array) -> bool:
    """Whether some values of `x` are held only by other processes."""
    if isinstance(x, TRACER_TYPE) or x.is_fully_addressable:
        return False
    # Keyed by the part of `x` that a shard holds, so that replicas count once.
    local_sizes = {
        tuple([(part.start, part.stop) for part in shard.index]): shard.data.size
        for shard in x.addressable_shards
    }
    return not local_sizes or sum(local_sizes.values()) < x.size


def may_be_on_a_mesh(x: Any) -> bool:
    """A quick test that spares most arrays the call of `jax.typeof`."""
    return isinstance(x, TRACER_TYPE) or isinstance(getattr(x, "sharding", None), NamedSharding)


def partitions_of(x: Any) -> Partitions:
    """How `x` is split over explicit mesh axes; () if it is not, or if it is no JAX array."""
    if not (may_be_on_a_mesh(x) and isinstance(x, jax.Array)):
        return ()
    spec = jax.typeof(x).sharding.spec
    return tuple(spec) if any(spec) else ()


def _repartitioned(sharding: Any, partitions: Partitions, shape: Shape) -> Any:
    """A sharding on the same mesh, with those of `partitions` that split `shape` evenly."""

    def if_even(partition: Any, size: Any) -> Any:
        if not partition:
            return None
        mesh_axes = partition if isinstance(partition, tuple) else (partition,)
        shard_count = math.prod([sharding.mesh.shape[axis] for axis in mesh_axes])
        return partition if size % shard_count == 0 else None

    return sharding.update(spec=PartitionSpec(*map(if_even, partitions, shape)))


def sharding_like(like: Any, shape: Shape) -> Any:
    """The sharding of a new array of `shape` that goes with `like`; None if any place will do."""
    if not isinstance(like, jax.Array) or isinstance(like, TRACER_TYPE) or not like.committed:
        return None
    sharding = like.sharding
    if shape == like.shape:
        return sharding
    if not isinstance(sharding, NamedSharding):
        return sharding if sharding.is_fully_replicated else None
    partitions = _where_sizes_match(tuple(sharding.spec), like.shape, shape)
    return _repartitioned(sharding, partitions, shape)


def _where_sizes_match(partitions: Partitions, old_shape: Shape, new_shape: Shape) -> Partitions:
    """The partitions, with None for each axis whose size differs between the shapes."""
    return [split if a == b else None for split, a, b in zip(partitions, old_shape, new_shape)]


def limited_to_rank(device: Any, rank: int) -> Any:
    """A sharding or PartitionSpec that splits only the first `rank` axes; a device as it is."""
    if isinstance(device, NamedSharding) and len(device.spec) > rank:
        return device.update(spec=PartitionSpec(*device.spec[:rank]))
    if isinstance(device, PartitionSpec) and len(device) > rank:
        return PartitionSpec(*device[:rank])
    return device


def from_host(x: Array, sharding: Any) -> Array:
    """A NumPy array, which nobody else may hold, as a JAX array with this sharding."""
    if sharding.is_fully_addressable:
        return jax.device_put(x, sharding)
    # Across processes `device_put` would wait for the others, which may not be making this call.
    x = x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)
    return jax.make_array_from_callback(x.shape, sharding, lambda idx: np.asarray(x[idx]), x.dtype)


def sharded_like_tracer(x: Array, like: Array) -> Array:
    """`x`, an array that was just made from no input, sharded as the tracer `like` is."""
    like_type = jax.typeof(like)
    if like_type.sharding.mesh.empty:
        return x
    if (x.shape, x.dtype) == (like_type.shape, like_type.dtype):
        # jax.jit runs on the default device if its result uses none of its arguments.
        return jax.numpy.where(True, x, like)
    if not partitions_of(like) or jax.sharding.get_abstract_mesh().empty:
        return x
    partitions = _where_sizes_match(partitions_of(like), like_type.shape, x.shape)
    return _reshard(x, _repartitioned(like_type.sharding, partitions, x.shape))


def inherited_partitions(source: Array, kept_axes: int, shape: Shape) -> Partitions:
    """The partitions for a result of `shape`, whose last `kept_axes` axes are those of `source`.

    The leading axes keep their partitions too, unless their number has changed. Then the first
    new one that is longer than 1 takes over the first split that the old ones had.
    """
    partitions = partitions_of(source) or [None] * source.ndim
    old_count = source.ndim - kept_axes
    new_count = len(shape) - kept_axes
    old_leading = partitions[:old_count]
    if len(old_leading) == new_count:
        return list(partitions)
    new_leading = [None] * new_count
    for axis in range(new_count):
        if shape[axis] != 1:
            new_leading[axis] = next(filter(None, old_leading), None)
            break
    return [*new_leading, *partitions[old_count:]]


def call_across_shards(
    fn: Callable[..., Array], args: Sequence[Any], partitions_for: Callable[[Shape], Partitions]
) -> Array:
    """`fn(*args)`, where `fn` works across an axis that is split over explicit mesh axes.

    The compiler is left to shard the steps inside `fn`. `partitions_for(shape)` says how to shard
    the result, given its shape. At least one array in `args` must have partitions.
    """
    leaves, structure = jax.tree.flatten(list(args))
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array)}
    on_mesh = {i: x for i, x in arrays.items() if not jax.typeof(x).sharding.mesh.empty}

    def call_with(replacements: dict[int, Array]) -> Array:
        new_leaves = [replacements.get(i, x) for i, x in enumerate(leaves)]
        return fn(*jax.tree.unflatten(structure, new_leaves))

    stand_ins = {i: _ShapeDtypeStruct(x.shape, x.dtype) for i, x in arrays.items()}
    shape = jax.eval_shape(call_with, stand_ins).shape
    sharded = next(filter(partitions_of, on_mesh.values()))
    if isinstance(sharded, TRACER_TYPE):
        sharded = jax.typeof(sharded)  # A tracer has a sharding only in its type.
    out_sharding = _repartitioned(sharded.sharding, partitions_for(shape), shape)
    return jax.sharding.auto_axes(call_with, out_sharding=out_sharding)(on_mesh)


def unsharded(x: Any) -> Any:
    """`x`, whole on each device if it is split over explicit axes."""
    if not partitions_of(x):
        return x
    return call_across_shards(lambda x: x, [x], lambda shape: ())


def replicated(x: Array, like: Array) -> Array:
    """The concrete array `x`, whole on each device that `like` is on."""
    sharding = sharding_like(like, ())
    return x if sharding is None else jax.device_put(x, sharding)


def mesh_of(x: Array) -> AbstractContextManager[Any]:
    """A context in which new arrays go on the mesh of `x`. A mesh that is set already stays."""
    if not may_be_on_a_mesh(x):
        return nullcontext()
    mesh = jax.typeof(x).sharding.mesh
    if mesh.empty or not jax.sharding.get_abstract_mesh().empty:
        return nullcontext()
    if isinstance(x, TRACER_TYPE):
        return jax.sharding.use_abstract_mesh(mesh)
    return jax.set_mesh(x.sharding.mesh)
