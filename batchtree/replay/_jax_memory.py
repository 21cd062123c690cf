"""What a JAX buffer has on the device, and the pure functions on that. They run under `jax.jit`.

XLA writes an array in place only if the write depends on every earlier read of that array.
Otherwise it copies the array, which in a `lax.scan` is a pass over all priorities at each step.
So some results here depend on a read that cannot change them.
"""

import math
from typing import NamedTuple

from .._backends import rank_of, shape_of
from .._backends.dtypes import Array
from ._episodes import Episodes, Timeline, number_steps
from ._layout import Layout
from ._ring import (
    Drawn,
    bounded_offsets,
    gap_around,
    priority_limit,
)
from ._sums import draw_rows, with_updated_sums


class Memory(NamedTuple):
    """The part of a buffer that is on the device."""

    #: None in the place of each leaf that is on the host.
    leaves: list[Array | None]
    #: `[head, size, lap]`: the next row to write, the rows held, and how often `head` has wrapped.
    cursor: Array
    #: The sum tree, whose level 0 has the priorities. Empty if all rows are equally likely.
    levels: list[Array]
    #: The largest priority so far; None if there is no sum tree.
    max_priority: Array
    #: The fields of an `Episodes`, in a list (see `_jax_ring._jitted`). Empty without `ends`.
    episodes: list[Array]


def _with_priorities(levels: list[Array], rows: Array, priorities: Array) -> list[Array]:
    """The sum tree with new priorities. A row past the end is skipped.

    A row that is repeated takes the largest of its priorities.
    """
    # No sum is negative. But the top level depends on all that the last change read.
    rows = rows + (levels[-1].min() < 0)
    cleared = levels[0].at[rows].set(0, mode="drop")
    lowest_level = cleared.at[rows].max(priorities, mode="drop")
    return with_updated_sums([lowest_level, *levels[1:]], rows % len(lowest_level))


def with_steps(layout: Layout, memory: Memory, *values: Array | None) -> Memory:
    """The memory with one or many steps added. `values` has one a leaf, or None for the host's."""
    import jax
    import jax.numpy as jnp

    settings = layout.settings
    capacity = settings.capacity
    head, size, lap = memory.cursor
    total = _count_rows(layout, values)
    kept = min(total, capacity)  # Of more than the ring holds, only the newest are written.
    rows = (head + (total - kept) % capacity + jnp.arange(kept, dtype=jnp.int32)) % capacity
    if total == 0:
        return memory

    def written(array: Array, x: Array) -> Array:
        if total == settings.stride:  # One step never wraps, so its rows are a slice.
            return jax.lax.dynamic_update_slice_in_dim(array, x, head, 0)
        return array.at[rows].set(x, unique_indices=True)

    leaves = list(memory.leaves)
    is_last = jnp.zeros(kept, bool)
    for i, (leaf, x) in enumerate(zip(leaves, values)):
        if leaf is None or x is None:
            continue
        x = x.astype(leaf.dtype).reshape((total, *leaf.shape[1:]))[total - kept :]
        leaves[i] = written(leaf, x)
        if i in layout.ends_positions:
            is_last = is_last | (x != 0)
    if memory.episodes:
        is_cut = jnp.broadcast_to(Episodes(*memory.episodes).cuts_next, (settings.stride,))
        memory = with_cut(layout, memory, is_cut)
        steps = is_last.reshape(-1, settings.stride)
        numbers, episodes = number_steps(Episodes(*memory.episodes), steps)
        numbers = written(episodes.numbers, numbers)
        episodes = episodes._replace(numbers=numbers, cuts_next=jnp.zeros((), bool))
        memory = memory._replace(episodes=list(episodes))
    levels = list(memory.levels)
    if levels:
        priorities = jnp.where(is_last & settings.is_final, 0, memory.max_priority)
        levels = _with_priorities(levels, rows, priorities)
    # In this form, no sum can exceed 32 bits.
    whole_laps, extra_rows = divmod(total, capacity)
    new_head = (head + extra_rows) % capacity
    new_size = jnp.minimum(size, capacity - kept) + kept
    new_lap = lap + whole_laps + (head + extra_rows) // capacity
    cursor = jnp.stack([new_head, new_size, new_lap])
    return memory._replace(leaves=leaves, cursor=cursor, levels=levels)


def with_cut(layout: Layout, memory: Memory, is_cut: Array) -> Memory:
    """The memory with the open episodes of the flagged environments ended."""
    import jax.numpy as jnp

    settings = layout.settings
    episodes = Episodes(*memory.episodes)
    episodes = episodes._replace(has_ended=episodes.has_ended | is_cut)
    levels = list(memory.levels)
    if settings.is_final:
        head, _, _ = memory.cursor
        rows = (head - settings.stride) % settings.capacity + jnp.arange(settings.stride)
        levels = _with_priorities(levels, jnp.where(is_cut, rows, len(levels[0])), 0)
    return memory._replace(levels=levels, episodes=list(episodes))


def _count_rows(layout: Layout, values: tuple[Array | None, ...]) -> int:
    """How many rows the values hold, over all their steps and environments."""
    first = next(i for i, x in enumerate(values) if x is not None)
    row_shape, _ = layout.row_types[first]
    batch_rank = rank_of(values[first]) - len(row_shape)
    return math.prod(shape_of(values[first])[:batch_rank])


def _laps_of(rows: Array, cursor: Array) -> Array:
    """The lap in which each row was last written: the one before, if the head has yet to pass."""
    head, _, lap = cursor
    return lap - (rows >= head).astype(cursor.dtype)


def _timeline(layout: Layout, memory: Memory) -> Timeline:
    settings = layout.settings
    head, size, lap = memory.cursor
    is_complete = ((lap == 0) & (size == head)) | ((lap == 1) & (head == 0))
    oldest = (head - size) % settings.capacity
    episodes = Episodes(*memory.episodes)
    return Timeline(settings, episodes, oldest, size // settings.stride, is_complete)


def _rows_of(memory: Memory, rows: Array, positions: tuple[int, ...]) -> list[Array | None]:
    """Those rows of the leaves at `positions`; None for a leaf on the host."""
    leaves = [memory.leaves[i] for i in positions]
    return [None if leaf is None else leaf[rows] for leaf in leaves]


def draw_sample(
    static: tuple[Layout, int, tuple[int, int] | None, tuple[int, ...]],
    memory: Memory,
    key: Array,
    beta: Array,
) -> tuple[Drawn, Array, Array]:
    """A sample without the host's leaves, the rows that it read, and whether any could be drawn.

    Traced code cannot raise. So with nothing to draw, each weight is 0 and each id has the row -1.
    """
    import jax
    import jax.numpy as jnp

    layout, n, sides, positions = static
    settings = layout.settings
    capacity = settings.capacity
    head, size, _ = memory.cursor
    levels = memory.levels
    anchors = _timeline(layout, memory).anchors(*sides) if sides and any(sides) else None
    weight = jnp.ones(n, jnp.float32)
    if not levels:
        anchor_count = size if anchors is None else anchors.total()
        indices = jax.random.randint(key, (n,), 0, jnp.maximum(anchor_count, 1), jnp.int32)
        if anchors is None:
            rows = ((head - size) % capacity + indices) % capacity
        else:
            rows = anchors.rows_at(indices, capacity).astype(jnp.int32)
        has_any = anchor_count > 0
    else:
        uniforms = jax.random.uniform(key, (len(levels), n), levels[0].dtype)
        gap = None if anchors is None else gap_around(anchors, capacity)
        rows, has_any = draw_rows(levels, uniforms, gap)
        rows = jnp.where(has_any, rows, 0).astype(jnp.int32)
        if settings.prioritized and n > 0:
            priorities = jnp.where(has_any, levels[0][rows], 1)
            lowest = priorities.min()
            weight = ((lowest / priorities) ** beta).astype(jnp.float32)
            has_any = has_any & (lowest > 0)  # It always is. This puts the ids after the read.
    ids = jnp.stack([jnp.where(has_any, rows, -1), _laps_of(rows, memory.cursor)], 1)
    valid = None
    if sides is not None:
        rows, valid = _timeline(layout, memory).windows(rows, *sides)
    leaves = _rows_of(memory, rows, positions)
    return Drawn(leaves, valid, ids, jnp.where(has_any, weight, 0)), rows, has_any


def _locate(
    layout: Layout, memory: Memory, ids: Array, offsets: Array | None
) -> tuple[Array, Array]:
    """The rows at those offsets from the ids' steps, and which of those steps are present."""
    import jax.numpy as jnp

    _, size, _ = memory.cursor
    rows, laps = ids[:, 0], ids[:, 1]
    is_held = (rows >= 0) & (rows < size) & (laps == _laps_of(rows, memory.cursor))
    rows = jnp.where(is_held, rows, 0)
    if offsets is None:
        return rows, is_held
    offsets = bounded_offsets(offsets, layout.settings)
    rows, is_in_episode = _timeline(layout, memory).shifted(rows, offsets)
    return rows, is_held & is_in_episode


def get_rows(
    static: tuple[Layout, tuple[int, ...]], memory: Memory, ids: Array, offsets: Array | None
) -> tuple[list[Array | None], Array, Array]:
    layout, positions = static
    rows, is_present = _locate(layout, memory, ids, offsets)
    return _rows_of(memory, rows, positions), rows, is_present


def rows_to_set(
    layout: Layout, memory: Memory, ids: Array, offsets: Array | None, is_wanted: Array
) -> tuple[Array]:
    """The row for each write; `capacity` for one that is skipped, or that a later one replaces."""
    import jax.numpy as jnp

    capacity = layout.settings.capacity
    rows, is_present = _locate(layout, memory, ids, offsets)
    rows = jnp.where(is_present & is_wanted, rows, capacity)
    order = jnp.argsort(rows, stable=True)
    is_replaced = rows[order[:-1]] == rows[order[1:]]
    return (rows.at[order[:-1]].max(is_replaced.astype(rows.dtype) * capacity),)


def with_rows_set(layout: Layout, memory: Memory, rows: Array, *values: Array | None) -> Memory:
    """The memory with `values` in those rows. A leaf whose value is None stays as it is."""
    leaves = list(memory.leaves)
    for i, (leaf, x) in enumerate(zip(leaves, values)):
        if leaf is not None and x is not None:
            leaves[i] = leaf.at[rows].set(x.astype(leaf.dtype), mode="drop")
    return memory._replace(leaves=leaves)


def prioritized(layout: Layout, memory: Memory, ids: Array, priorities: Array) -> Memory:
    """The memory with new priorities. A stale id, or a priority out of range, is ignored."""
    import jax
    import jax.numpy as jnp

    levels = list(memory.levels)
    dtype = levels[0].dtype
    rows, is_held = _locate(layout, memory, ids, None)
    if layout.settings.is_final:  # A step may have been cut since it was drawn.
        is_held = is_held & ~_timeline(layout, memory).is_last(rows)
    priorities = jax.lax.stop_gradient(priorities).astype(dtype)
    is_in_range = (priorities >= 0) & (priorities <= priority_limit(layout.settings, dtype.name))
    is_used = is_held & is_in_range
    priorities = jnp.where(is_used, priorities, 0)
    levels = _with_priorities(levels, jnp.where(is_used, rows, len(levels[0])), priorities)
    max_priority = jnp.maximum(memory.max_priority, priorities.max(initial=0))
    return memory._replace(levels=levels, max_priority=max_priority)
