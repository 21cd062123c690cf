"""`Buffer`: the user's handle on a ring of rows (see `_ring`).

A ring changes in place. So a call that changes it takes the ring out of the old handle, which is
then *consumed* and refuses all use, and returns a new handle.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NoReturn

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import NATIVE
from .._core import Tree
from .._display.html import render_store
from .._display.words import counted
from .._records.spec import outline
from ._host_ring import HostRing
from ._jax_memory import Memory
from ._jax_ring import JaxRing, jax_ring_from_state
from ._layout import Layout
from ._ring import Ring
from ._state import BufferState, state_from_record, state_to_record


class Buffer:
    """Steps in a ring of fixed size, as `create` makes it. It hands out only copies.

    Each call that changes it consumes it, and gives the buffer to use from then on. `len(buf)` is
    the number of steps held, over all environments. A copy, a pickle or a saved file resumes it, in
    memory of its own. Only a buffer of JAX arrays is a pytree, and only to JAX.

    Examples:
        >>> buf = bt.replay.create({"reward": 0.0}, capacity=100)
        >>> buf = bt.replay.add(buf, {"reward": 1.5})
        >>> len(buf)
        1
    """

    __slots__ = ("_ring",)
    _ring: Any
    #: The advice from a function that would take the buffer for one object.
    _batchtree_rows_by = "Read them with bt.replay.contents, or start anew with bt.replay.create."

    def __init__(self) -> None:
        raise TypeError("Make a Buffer with bt.replay.create(example, capacity).")

    @property
    def size(self) -> Any:
        """The number of steps held. On JAX it is an array, so it traces.

        Examples:
            >>> bt.replay.create({"reward": 0.0}, capacity=100).size
            0
        """
        return ring_of(self).size

    @property
    def capacity(self) -> int:
        """The most steps that it holds, over all environments.

        Examples:
            >>> bt.replay.create({"reward": 0.0}, capacity=100, envs=8).capacity
            96
        """
        capacity: int = ring_of(self).layout.settings.capacity
        return capacity

    def __len__(self) -> int:
        size = core.concrete(self.size, "len of a Buffer", "Use its `size`.")
        if size.ndim:
            raise TypeError(f"This is a stack of {len(size)} buffers. Use its `size`.")
        return int(size)

    def __iter__(self) -> NoReturn:
        raise TypeError("A Buffer has no rows to read. Use bt.replay.sample or bt.replay.contents.")

    def __getitem__(self, key: Any) -> NoReturn:
        self.__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return from_fields, (self._batchtree_to_record(),)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The record holds views of the rows, which pickle and copy read later, with no lock held.
        # After that they run the fourth item, an iterator of items to append. So that is where a
        # change in the meantime is caught.
        ring = ring_of(self)
        with ring.lock:
            return *self.__reduce__(), None, _no_items_if_unchanged(ring, ring.changes)

    # What `bt.save` and `bt.load` need of a buffer.

    @property
    def _batchtree_lock(self) -> Any:
        """While this is held, no other thread can change the buffer."""
        return ring_of(self).lock

    def _batchtree_to_record(self) -> Tree:
        return state_to_record(ring_of(self).state())

    @staticmethod
    def _batchtree_check_record(record: Tree) -> None:
        """Raise a ValueError unless `record` is the state of a buffer."""
        state_from_record(record)

    @staticmethod
    def _batchtree_from_record(record: Tree) -> "Buffer":
        # A file holds no environment, so the steps that come next do not continue its episodes.
        return buffer_from_state(state_from_record(record)._replace(cuts_next=True))

    def _batchtree_converted(self, convert: Callable[[Tree], Tree]) -> "Buffer":
        """For `to_torch` and its kin: a copy, with its rows converted."""
        ring = ring_of(self)
        with ring.lock:
            state = ring.state()
            return buffer_from_state(state._replace(rows=convert(state.rows)))

    def __repr__(self) -> str:
        if self._ring is None:
            return "Buffer (consumed: use the result of the call that took it)"
        lines = [_heading(self._ring)]
        for path, type_text in outline(self._ring.layout.spec):
            lines.append(f"  {core.dotted(path)}: {type_text}" if path else f"  {type_text}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        if self._ring is None:
            return render_store(repr(self), iter(()), 0, 0, lambda _: None)
        return _render_html(self._ring)


class JaxBuffer(Buffer):
    """A buffer of JAX arrays. It has a class of its own so that JAX takes only it for a pytree."""

    __slots__ = ()


def ring_of(buf: Any) -> Any:
    """The buffer's HostRing or JaxRing, with no write half done. Raises if it was consumed."""
    if not isinstance(buf, Buffer):
        raise TypeError(
            f"This takes a Buffer from bt.replay.create first, got {core.in_words(buf)}."
        )
    ring = buf._ring
    if ring is None:
        raise ValueError(
            "This Buffer was consumed by a call that changed it. Keep that call's result, as in "
            "`buf = bt.replay.add(buf, step)`."
        )
    if ring.unfinished is not None:  # A signal handler, or a second Ctrl-C, has cut in.
        ring.finish()
    return ring


def handle_on(ring: Any, cls: type[Buffer]) -> Buffer:
    """A new Buffer or JaxBuffer that holds `ring`."""
    buf = object.__new__(cls)
    buf._ring = ring
    return buf


def from_fields(record: Tree) -> Buffer:
    """The buffer that was saved as `record`. Pickles name this function, so it must stay here."""
    return buffer_from_state(state_from_record(record))


def buffer_from_state(state: BufferState) -> Buffer:
    """A buffer with memory of its own, in the library of the state's rows."""
    like = core.leaf_for_markers(state.rows)  # None for NumPy.
    _require_memory(state)
    if backends.of(like) is backends.JAX:
        _register_with_jax()
        return handle_on(jax_ring_from_state(state, like), JaxBuffer)
    if like is not None:
        like = like.new_zeros(())  # The ring keeps this, and must not keep the state's rows alive.
    return handle_on(HostRing(state, like), Buffer)


def _require_memory(state: BufferState) -> None:
    """Raise if the system would not grant the ring. A small file can claim any capacity."""
    settings = state.settings
    # NumPy's zeros take no memory until they are written, so each such array needs only to be
    # granted by itself. All other arrays are filled at once, and must fit together.
    lazy_sizes = []
    filled_bytes = 8 * settings.capacity if settings.has_weights else 0  # The float64 priorities.
    if settings.ends is not None:
        filled_bytes += 4 * settings.capacity  # The int32 episode numbers.
    for leaf in filter(backends.is_in_host_memory, core.flatten(state.rows).leaves):
        size = core.byte_size(leaf, (settings.capacity, *leaf.shape[1:]))
        if backends.of(leaf) is not backends.JAX and backends.dtype_name(leaf) in NATIVE:
            lazy_sizes.append(size)
        else:
            filled_bytes += size
    try:
        np.empty(max([filled_bytes, *lazy_sizes]), np.uint8)
    except (MemoryError, ValueError):
        raise ValueError(
            f"A buffer with a `capacity` of {settings.capacity:,} steps needs "
            f"{(sum(lazy_sizes) + filled_bytes) / 2**30:,.0f} GiB, which is more than this machine "
            "has. Use a smaller one, or a larger machine."
        ) from None


@cache
def _register_with_jax() -> None:
    """Make JaxBuffer a pytree. The cache makes this run only once."""
    import jax

    def flatten(buf: Buffer) -> tuple[tuple[Any, ...], Layout]:
        ring = ring_of(buf)
        return (*ring.memory, ring.strings), ring.layout

    def unflatten(layout: Layout, children: Any) -> Any:
        *memory, strings = children
        return handle_on(JaxRing(layout, Memory(*memory), strings), JaxBuffer)

    jax.tree_util.register_pytree_node(JaxBuffer, flatten, unflatten)


def _no_items_if_unchanged(ring: Ring, changes: int) -> Iterator[Any]:
    """An empty iterator that raises, when it is run, if the ring's count is past `changes`."""
    if ring.changes != changes:
        raise RuntimeError(
            "Another thread changed the Buffer while it was being copied, so rows could be mixed. "
            "Use bt.save, which makes that thread wait."
        )
    yield from ()


def _readable_size(ring: Any) -> int | None:
    """The number of rows held; None if the buffer is traced, stacked or donated."""
    try:
        return int(min(ring.written, ring.layout.settings.capacity))
    except (TypeError, ValueError, RuntimeError):
        return None


def _heading(ring: Any) -> str:
    """The first line of the repr, such as "Buffer with 3 of 100 steps, prioritized"."""
    settings = ring.layout.settings
    size = _readable_size(ring)
    size_text = "some" if size is None else f"{size:,}"
    parts = [f"Buffer with {size_text} of {settings.capacity:,} steps"]
    if settings.envs:
        parts.append(counted(settings.envs, "environment"))
    if settings.prioritized:
        parts.append("prioritized")
    return ", ".join(parts)


def _render_html(ring: Any) -> str:
    """What a notebook shows: the fields, and the oldest steps if they can be read."""
    layout = ring.layout
    envs = layout.settings.envs
    size = 0
    if not any(map(backends.is_traced, ring.leaves)):
        size = _readable_size(ring) or 0

    def read_oldest(count: int) -> Tree:
        return ring.read_rows((np.arange(count) + ring.written - size) % layout.settings.capacity)

    def index_in_contents(i: int) -> str:
        return f"{i // envs}, {i % envs}" if envs else str(i)

    fields = ((core.dotted(path), type_text) for path, type_text in outline(layout.spec))
    row_bytes = sum([math.prod(shape) * dtype.itemsize for shape, dtype in layout.row_types])
    heading = _heading(ring)
    return render_store(heading, fields, size, row_bytes, read_oldest, index_in_contents, "step")
