"""Importing this registers every node class, and JAX's replay buffer, with `flax.serialization`.

As for Flax's own structs, a static value is not written, but comes from the tree restored into.
As in a pickle, absent values are zeros, and so is padding that is not one value throughout.
"""

from typing import Any

import numpy as np
from flax import serialization

from .. import _backends as backends
from .. import _core as core
from .._core import Node, RegisteredClass, Static, Wrapper
from .._ops.zeroing import with_zeroed_padding
from ..replay._buffer import JaxBuffer, handle_on, ring_of
from ..replay._jax_memory import Memory
from ..replay._jax_ring import JaxRing


def _data_of(tree: Any) -> dict[str, Any]:
    """The children that Flax is to save, of a node or of a registered class's instance."""
    if isinstance(tree, Static):
        return {}
    if isinstance(tree, Node):
        return tree.__dict__
    registered = core.REGISTERED[type(tree)]
    children, _ = registered.flatten(tree)
    return dict(zip(registered.data, children))


def _to_state(tree: Any) -> dict[str, Any]:
    if isinstance(tree, Wrapper):
        tree = with_zeroed_padding(tree)
    return {key: serialization.to_state_dict(child) for key, child in _data_of(tree).items()}


def _from_state(target: Any, state: Any) -> Any:
    """A tree with the type and static values of `target`, and the children saved in `state`."""
    data = _data_of(target)
    if not isinstance(state, dict) or state.keys() != data.keys():
        found = f"the fields {core.show_all(state)}" if isinstance(state, dict) else "no fields"
        raise ValueError(
            f"The saved state has {found} at {serialization.current_path()}, but the "
            f"{type(target).__name__} has {core.show_all(data)}. Restore into a tree like the "
            "saved one."
        )
    children = [serialization.from_state_dict(x, state[key], key) for key, x in data.items()]
    if isinstance(target, Static):
        return target
    if isinstance(target, Node):
        return core.make_node(type(target), data, children)
    registered = core.REGISTERED[type(target)]
    _, static_keys = registered.flatten(target)
    return registered.unflatten(static_keys, children)


def _register(cls: type) -> None:
    if not serialization.is_serializable(cls):
        serialization.register_serialization_state(cls, _to_state, _from_state)


def _register_dataclass(registered: RegisteredClass) -> None:
    _register(registered.cls)


core.NODE_CLASSES.add_registrar(_register)
core.DATACLASSES.add_registrar(_register_dataclass)


def _arrays_of(buf: JaxBuffer) -> dict[str, Any]:
    """All that Flax saves of a buffer: its rows, counters, priorities and episode numbers."""
    ring = ring_of(buf)
    _, cursor, levels, top, episodes = ring.memory
    rows = core.rebuild(ring.layout.flat, ring.leaves)
    return {"rows": rows, "cursor": cursor, "levels": levels, "top": top, "episodes": episodes}


def _buffer_from_state(target: JaxBuffer, state: Any) -> Any:
    """A buffer with the settings of `target`, and the arrays saved in `state`."""
    target_arrays = _arrays_of(target)
    saved = core.flatten(serialization.from_state_dict(target_arrays, state))
    pairs = list(zip(core.placed_leaves(target_arrays), saved.leaves, strict=True))
    for (place, like), leaf in reversed(pairs):  # The rows come late, and show the capacity best.
        if (leaf.shape, leaf.dtype) != (like.shape, like.dtype):
            raise ValueError(
                f"In the saved buffer, {core.show(place.path)} is {leaf.dtype} {leaf.shape}, but "
                f"here it is {like.dtype} {like.shape}. Restore into a buffer like the saved one."
            )
    # Copies, since the buffer donates its memory and writes its strings in place.
    leaves = [backends.to_library_of(np.array(leaf), like) for (_, like), leaf in pairs]
    arrays: Any = saved.plan.spec.unflatten(leaves)
    ring = ring_of(target)
    row_leaves = core.flatten(arrays["rows"]).leaves
    # Strings stay on the host. In the device's memory, None holds their places.
    strings = {i: row_leaves[i] for i in ring.strings}
    on_device = [None if i in strings else leaf for i, leaf in enumerate(row_leaves)]
    memory = Memory(
        on_device, arrays["cursor"], arrays["levels"], arrays["top"], arrays["episodes"]
    )
    return handle_on(JaxRing(ring.layout, memory, strings), JaxBuffer)


serialization.register_serialization_state(
    JaxBuffer, lambda buf: serialization.to_state_dict(_arrays_of(buf)), _buffer_from_state
)
