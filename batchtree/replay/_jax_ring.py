"""The storage of a JAX buffer. `_ring` explains the ring, and the redo after a Ctrl-C.

JAX arrays cannot be changed. So each change is a pure function from the old `Memory` to a new one.
Those functions are in `_jax_memory`. An eager call *donates* the old memory to the jitted
function, which writes into it and so destroys it. A traced call leaves the old ring as it is, and
gives a new one.

JAX's integers may have only 32 bits, too few to count every row ever written. So the buffer counts
its *laps* around the ring, and a step's id is a pair: its row, and the lap in which it was written.

Strings and other objects stay in NumPy arrays on the host, where only eager calls can reach them.
"""

import math
from collections.abc import Callable
from functools import cache, wraps
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import shape_of
from .._backends.dtypes import Array, Shape
from .._core import Tree
from ._episodes import Episodes, Timeline, episodes_from_flags
from ._fit import Fit
from ._jax_memory import (
    Memory,
    draw_sample,
    get_rows,
    prioritized,
    rows_to_set,
    with_cut,
    with_rows_set,
    with_steps,
)
from ._layout import Layout, Settings
from ._ring import (
    Drawn,
    Ring,
    bounded_offsets,
    draw_uniforms,
    nothing_to_draw,
    priority_limit,
    require_priorities,
)
from ._state import BufferState
from ._sums import empty_levels, with_updated_sums

MAX_CAPACITY = 2**30  # So that the sum of two row indices fits 32 bits.


#: Writes to the leaves on the host: each leaf, its rows to write, and their values.
_StringWrites: TypeAlias = list[tuple[Array, Array, Array]]


class JaxRing(Ring):
    """Each change returns the ring to use next: `self`, unless traced."""

    ID_SHAPE: Shape = (2,)

    def __init__(self, layout: Layout, memory: Memory, strings: dict[int, Array]) -> None:
        super().__init__()
        self.layout = layout
        self.memory = memory
        #: The leaves on the host, by their positions among all leaves.
        self.strings = strings

    @property
    def leaves(self) -> list[Array]:
        return [self.strings.get(i, leaf) for i, leaf in enumerate(self.memory.leaves)]

    @property
    @backends.ignores_strict_modes
    def size(self) -> Array:
        return self.memory.cursor[..., 1]  # A stack of buffers has leading axes.

    @property
    def written(self) -> int:
        """How many rows have ever been written. Raises if the ring is traced."""
        head, size, lap = self._host_cursor("Reading a whole buffer")
        lap %= 2**32  # It is stored as a signed integer, which overflows.
        if lap == 0 and size > head:  # The head has wrapped, so the laps have come round to 0.
            lap = 2**32
        return lap * self.layout.settings.capacity + head

    def _host_cursor(self, action: str) -> list[int]:
        """The cursor as Python integers. If it is traced, the error says that `action` needs it."""
        self._require_unstacked()
        cursor = core.concrete(self.memory.cursor, action, "Do it outside the function.")
        return cursor.tolist()  # type: ignore[no-any-return]

    def _require_unstacked(self) -> None:
        if shape_of(self.memory.cursor) != (3,):
            raise ValueError(
                f"This is a stack of buffers, of shape {shape_of(self.memory.cursor)[:-1]}. Use it "
                "inside jax.vmap, or pick one with jax.tree.map(lambda x: x[i], buffers)."
            )

    def _apply(
        self, source: "JaxRing", fn: Callable[..., Memory], args: list[Any], writes: _StringWrites
    ) -> "JaxRing":
        """This ring, changed to hold `fn(layout, memory, *args)`; if that is traced, a new ring.

        The layout and memory are those of `source`. That is this ring, or one with the same rows
        and the fields that a step has added.
        """
        jitted = _jitted(fn, donates=not _holds_tracer(source.memory, *args))
        call = (source.layout, source.memory, *map(backends.JAX.unsharded, args))
        results: list[tuple[Any, ...]] = []
        try:
            self.unfinished = self._adopt_result, (source, results, writes)
            with backends.JAX.mesh_of(self.memory.cursor):
                # The call destroys the old memory, and Python takes a Ctrl-C as soon as a call
                # returns to it, so `result = jitted(*call)` could lose the buffer. This way C code
                # has stored the result by then.
                results.extend(starmap(jitted, [call]))
            self.finish()
        except BaseException:
            # If both the old memory and the new are lost, the buffer's next use says so.
            if results or not _is_donated(source.memory):
                self.finish()
            raise
        if _holds_tracer(results[0]):
            return JaxRing(source.layout, Memory(*results[0]), source.strings)
        return self

    def _adopt_result(
        self, source: "JaxRing", results: list[tuple[Any, ...]], writes: _StringWrites
    ) -> None:
        """The second half of `_apply`: take on the new memory. This is safe to run twice.

        `results` holds that memory, or is empty if the jitted function did not return.
        """
        if not results and _is_donated(source.memory):
            raise ValueError(
                "This Buffer's memory was donated to a call that did not give it back, so its "
                "steps are lost. Load its last checkpoint."
            )
        if not results or _holds_tracer(results[0]):
            return
        self.changes += 1
        for leaf, rows, values in writes:
            leaf[rows] = values
        self.layout, self.memory, self.strings = source.layout, Memory(*results[0]), source.strings

    @backends.ignores_strict_modes
    def add(self, step: Any) -> "JaxRing":
        self._require_unstacked()
        values = None if self.strings else self.layout.quick_values(step, backends.JAX.ARRAY_TYPE)
        if values is None:
            return self._fit_and_write(step, self.layout.step_shape)
        # What is not a JAX array (only those have `weak_type`) is copied, in the field's dtype. JAX
        # reads a NumPy array later, when the environment may have reused it. And it would take a
        # Python number for 32 bits, and for a new type.
        values = [
            x if hasattr(x, "weak_type") else np.array(x, dtype)
            for x, (_, dtype) in zip(values, self.layout.row_types)
        ]
        return self._apply(self, with_steps, values, [])

    @backends.ignores_strict_modes
    def extend(self, steps: Any, count: int) -> "JaxRing":
        self._require_unstacked()
        return self._fit_and_write(steps, (count, *self.layout.step_shape))

    def _fit_and_write(self, steps: Any, batch_shape: Shape) -> "JaxRing":
        """Add steps of this batch shape, with the full check. They may bring new fields."""
        storage = core.rebuild(self.layout.flat, self.leaves)
        fit = Fit(self.layout.settings, self.memory.cursor)
        new_storage, values = fit.pair_leaves(storage, steps, batch_shape)
        source = self._with_storage(new_storage)
        writes = source._string_writes(values, math.prod(batch_shape))
        numbers = [None if i in source.strings else x for i, x in enumerate(values)]
        return self._apply(source, with_steps, numbers, writes)

    def _with_storage(self, storage: Tree | None) -> "JaxRing":
        """This ring, or if `Fit` gave new storage, a ring with that."""
        return self if storage is None else _ring_around(self.layout.settings, storage, self.memory)

    def _string_writes(self, values: list[Array], total: int) -> _StringWrites:
        """The writes that would add `total` rows to the host's leaves. `values` has one a leaf."""
        if not self.strings:
            return []
        head, _, _ = self._host_cursor("Adding strings")
        if _holds_tracer(self.memory, *values):
            raise core.untraceable("A buffer that holds strings cannot be traced. Leave them out.")
        capacity = self.layout.settings.capacity
        kept = np.arange(max(total - capacity, 0), total)
        rows = (head + kept) % capacity
        return [
            (leaf, rows, values[i].reshape((total, *leaf.shape[1:]))[kept])
            for i, leaf in self.strings.items()
        ]

    @backends.ignores_strict_modes
    def sample(
        self, n: int, rng: Any, sides: tuple[int, int] | None, beta: Any, positions: tuple[int, ...]
    ) -> Drawn:
        """Rows of the leaves at `positions`; windows, if `sides` gives `before` and `after`."""
        self._require_unstacked()
        if backends.of(rng) is not backends.JAX:
            if _holds_tracer(self.memory):
                raise core.untraceable(
                    "Under tracing `rng` must be a JAX key, or one draw is frozen in."
                )
            rng = _key_from(rng)
        if isinstance(beta, np.ndarray):
            beta = _copy_unless_jax(beta)
        with backends.JAX.mesh_of(self.memory.cursor):
            draw = _jitted(draw_sample, donates=False)
            drawn, rows, has_any = draw((self.layout, n, sides, positions), self.memory, rng, beta)
        if not backends.is_traced(has_any) and not has_any:
            raise nothing_to_draw(self.layout.settings, int(self.size), *sides or (0, 0))
        self._read_strings(drawn.leaves, rows, positions)
        return drawn  # type: ignore[no-any-return]

    def _read_strings(self, leaves: list[Any], rows: Array, positions: tuple[int, ...]) -> None:
        """Fill in `leaves`, which are the rows of the leaves at `positions`, for the host's."""
        for k, i in enumerate(positions):
            if i in self.strings:
                host_rows = core.concrete(rows, "Sampling strings", "Leave them out.")
                leaves[k] = self.strings[i][host_rows]

    @backends.ignores_strict_modes
    def get(
        self, ids: Array, offsets: Array | None, positions: tuple[int, ...]
    ) -> tuple[list[Array], Array]:
        """The rows that `_locate` finds, of the leaves at `positions`, and which are present."""
        leaves, rows, is_present = self._read(get_rows, (self.layout, positions), ids, offsets)
        self._read_strings(leaves, rows, positions)
        return leaves, is_present

    def _read(self, fn: Any, static: Any, ids: Array, offsets: Array | None, *more: Any) -> Any:
        """Call one of the pure functions that take ids and offsets, and change nothing."""
        self._require_unstacked()
        if offsets is not None and backends.of(offsets) is not backends.JAX:
            offsets = bounded_offsets(backends.host(offsets), self.layout.settings)
        arguments = map(backends.JAX.unsharded, (_copy_unless_jax(ids), offsets, *more))
        with backends.JAX.mesh_of(self.memory.cursor):
            return _jitted(fn, donates=False)(static, self.memory, *arguments)

    @backends.ignores_strict_modes
    def set(self, ids: Array, offsets: Array | None, fields: Any, is_given: Any) -> "JaxRing":
        """Write some fields into the rows that `_locate` finds, where `is_given`, unless None."""
        is_wanted = True if is_given is None else _copy_unless_jax(is_given)
        (targets,) = self._read(rows_to_set, self.layout, ids, offsets, is_wanted)
        storage = core.rebuild(self.layout.flat, self.leaves)
        fit = Fit(self.layout.settings, self.memory.cursor)
        new_storage, values = fit.pair_some_leaves(storage, fields, len(ids), is_given)
        source = self._with_storage(new_storage)
        writes = []
        for i, leaf in source.strings.items():
            if values[i] is not None:
                if _holds_tracer(source.memory, *values):
                    raise core.untraceable("Setting strings cannot be traced. Leave them out.")
                rows = core.concrete(targets, "Setting strings", "Leave them out.")
                is_written = rows < len(leaf)
                writes.append((leaf, rows[is_written], values[i][is_written]))
                values[i] = None
        return self._apply(source, with_rows_set, [targets, *values], writes)

    @backends.ignores_strict_modes
    def cut(self, is_cut: Array) -> "JaxRing":
        """End the open episode of each environment that is flagged."""
        self._require_unstacked()
        return self._apply(self, with_cut, [_copy_unless_jax(is_cut)], [])

    def timeline(self) -> Timeline:
        """The rows in the order of time, on the host. Raises if the ring is traced."""
        settings = self.layout.settings
        written = self.written
        size = min(written, settings.capacity)
        episodes = Episodes(*map(backends.host, self.memory.episodes))
        oldest = (written - size) % settings.capacity
        return Timeline(settings, episodes, oldest, size // settings.stride, written == size)

    @backends.ignores_strict_modes
    def prioritize(self, ids: Any, priorities: Any) -> "JaxRing":
        self._require_unstacked()
        dtype = self.memory.levels[0].dtype
        require_priorities(ids, priorities, priority_limit(self.layout.settings, dtype.name))
        ids = _copy_unless_jax(ids)
        priorities = _copy_unless_jax(priorities)
        if backends.of(priorities) is backends.NUMPY:
            priorities = priorities.astype(dtype)
        return self._apply(self, prioritized, [ids, priorities], [])

    @backends.ignores_strict_modes
    def read_rows(self, rows: Array) -> Tree:
        """A copy of the rows with these indices, as a tree."""
        return core.rebuild(self.layout.flat, [leaf[rows] for leaf in self.leaves])

    @backends.ignores_strict_modes
    def state(self) -> BufferState:
        """What to save."""
        settings = self.layout.settings
        _, _, levels, max_priority, episodes = self.memory
        size = min(self.written, settings.capacity)
        rows = core.rebuild(self.layout.flat, [leaf[:size] for leaf in self.leaves])
        priorities = np.array(levels[0][:size], np.float64) if settings.prioritized else None
        max_priority = 1.0 if max_priority is None else float(max_priority)
        is_last, cuts_next = None, False
        if episodes:
            timeline = self.timeline()
            is_last = timeline.last_flags()
            cuts_next = bool(timeline.episodes.cuts_next)
        return BufferState(
            settings, rows, self.written, priorities, max_priority, is_last, cuts_next
        )


@backends.ignores_strict_modes
def jax_ring_from_state(state: BufferState, like: Array) -> JaxRing:
    """A ring with memory of its own, on the devices of `like`.

    On a mesh, each device holds the whole ring, since any row may be drawn.
    """
    with backends.JAX.mesh_of(like):
        return _new_ring(state, backends.JAX.unsharded(like))


def _new_ring(state: BufferState, like: Array) -> JaxRing:
    backend = backends.JAX
    settings = state.settings
    if settings.capacity > MAX_CAPACITY:
        raise ValueError(f"A JAX buffer holds at most {MAX_CAPACITY:,} steps. Lower `capacity`.")
    if state.max_priority > priority_limit(settings, backend.nearest_dtype("float64")):
        raise ValueError(
            f"The buffer has had a priority of {state.max_priority:.3g}, too large for JAX to sum "
            'in 32 bits. Enable 64 bits with jax.config.update("jax_enable_x64", True).'
        )

    def on_devices(x: Array) -> Array:
        return x if backend.is_traced(x) else backend.replicated(x, like)

    def copy_at_capacity(leaf: Array) -> Array:
        leaf = core.resize_leaf(leaf, 0, settings.capacity)
        if backends.of(leaf) is not backend:
            return leaf.copy()
        return on_devices(backend.copy(leaf))

    storage = core.map_leaves(copy_at_capacity, state.rows)
    size = min(state.written, settings.capacity)
    lap, head = divmod(state.written, settings.capacity)
    host_cursor = np.array([head, size, lap % 2**32], np.uint32).view(np.int32)
    cursor = on_devices(backend.asarray(host_cursor, like))
    memory = Memory([], cursor, [], None, [])
    if state.is_last is not None:
        # An empty ring's numbers are made on the device, or a trace would hold them as a constant.
        episodes = episodes_from_flags(settings, state.written, state.is_last, state.cuts_next)
        if not size:
            episodes = episodes._replace(numbers=backend.full((settings.capacity,), None, cursor))
        arrays = [backend.asarray(_copy_unless_jax(x), like) for x in episodes]
        memory = memory._replace(episodes=[on_devices(x) for x in arrays])
    if settings.has_weights:
        levels = empty_levels(settings.capacity, like)
        if size:
            priorities = backend.astype(backend.asarray(state.weights(), like), "float64")
            levels[0] = levels[0].at[:size].set(priorities)
            levels = with_updated_sums(levels, None)
        levels = [on_devices(level) for level in levels]
        max_priority = on_devices(backend.full((), state.max_priority, levels[0]))
        memory = memory._replace(levels=levels, max_priority=max_priority)
    return _ring_around(settings, storage, memory)


def _ring_around(settings: Settings, storage: Tree, memory: Memory) -> JaxRing:
    """A ring with that memory, but with the leaves of `storage`, which are not copied."""
    leaves = core.flatten(storage).leaves
    strings = {i: x for i, x in enumerate(leaves) if backends.of(x) is backends.NUMPY}
    numbers = [None if i in strings else x for i, x in enumerate(leaves)]
    return JaxRing(Layout(settings, storage), memory._replace(leaves=numbers), strings)


@cache
def _jitted(fn: Callable[..., Any], *, donates: bool) -> Any:
    """`fn` compiled, giving a plain tuple. Its first argument is static, its second the Memory."""
    import jax

    @wraps(fn)
    def as_tuple(*args: Any) -> tuple[Any, ...]:
        # To build a NamedTuple, JAX would run Python code, in which a Ctrl-C loses the result.
        return tuple(fn(*args))

    return jax.jit(as_tuple, static_argnums=0, donate_argnums=(1,) if donates else ())


def _holds_tracer(memory: tuple[Any, ...], *arguments: Any) -> bool:
    """Whether a Memory, or a plain tuple of its fields, or any of `arguments` has a tracer."""
    leaves, cursor, levels, _, episodes = memory
    tracer = backends.JAX.TRACER_TYPE
    return any([isinstance(x, tracer) for x in (cursor, *leaves, *levels, *episodes, *arguments)])


def _is_donated(memory: Memory) -> bool:
    """Whether a jitted call has destroyed this memory."""
    is_concrete = backends.of(memory.cursor) is backends.JAX and not _holds_tracer(memory)
    return is_concrete and bool(memory.cursor.is_deleted())


def _copy_unless_jax(x: Array) -> Array:
    """JAX reads its arguments after the call returns, when their owner may have changed them."""
    return x if backends.of(x) is backends.JAX else np.array(core.on_host(x))


def _key_from(rng: Any) -> Array:
    """A JAX key, drawn from a seed or from a NumPy or torch Generator."""
    import jax

    bits = (draw_uniforms(rng, 2) * 2**32).astype(np.uint32)
    return jax.random.wrap_key_data(bits, impl="threefry2x32")
