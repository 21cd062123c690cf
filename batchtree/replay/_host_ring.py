"""The storage of a NumPy or torch buffer, which changes in place. `_ring` explains the ring.

Tensors on the CPU are stored as NumPy arrays where NumPy has their dtype, as it writes them faster.
Counters, episode numbers, priorities and draws are always on the host.

A step's *id* is the number of rows that were written before it, so its row is `id % capacity`. It
has been overwritten once its id is below `written - size`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes
from .._backends.dtypes import Array, Shape
from .._core import Tree
from .._ops.fields import is_numeric
from ._episodes import Episodes, Timeline, episodes_from_flags, number_steps
from ._fit import Fit
from ._layout import Layout, Settings
from ._ring import (
    Drawn,
    Ring,
    bounded_offsets,
    draw_uniforms,
    gap_around,
    nothing_to_draw,
    priority_limit,
    require_priorities,
)
from ._state import BufferState
from ._sums import draw_rows, empty_levels, with_updated_sums


class HostRing(Ring):
    """Each change returns the ring to use next, which here is always `self`."""

    ID_SHAPE: Shape = ()

    def __init__(self, state: BufferState, like: Any) -> None:
        super().__init__()
        settings = state.settings
        #: A tensor on the device that results go to; None for a NumPy buffer.
        self.like = like
        #: How many rows have ever been written.
        self.written = state.written
        self.max_priority = state.max_priority
        flat = core.flatten(state.rows)
        leaves = []
        for filled in map(_as_stored, flat.leaves):
            leaf = backends.of(filled).full((settings.capacity, *filled.shape[1:]), None, filled)
            leaf[: len(filled)] = filled
            leaves.append(leaf)
        self._set_storage(settings, core.rebuild(flat, leaves))
        #: The sum tree, whose level 0 has the priorities. Empty if all rows are equally likely.
        self.levels = empty_levels(settings.capacity, None) if settings.has_weights else []
        #: The rows from this id on have no priority yet. For a fast `add`, that waits until needed.
        self.first_unweighed = state.written
        if self.levels and self.size:
            self.levels[0][: self.size] = state.weights()
            self.levels = with_updated_sums(self.levels, None)
        #: None if the buffer was not told about episodes.
        self.episodes: Any = None
        if state.is_last is not None:
            self.episodes = episodes_from_flags(
                settings, self.written, state.is_last, state.cuts_next
            )
        #: The rows from this id on have no episode number yet. That waits too.
        self.first_unnumbered = state.written

    def _set_storage(self, settings: Settings, storage: Tree) -> None:
        """Use the leaves of `storage`, which have `capacity` rows, as the ring."""
        self.layout, self.leaves = Layout(settings, storage), list(core.flatten(storage).leaves)
        self.is_all_numpy = all([type(leaf) is np.ndarray for leaf in self.leaves])

    @property
    def size(self) -> int:
        return min(self.written, self.layout.settings.capacity)

    def add(self, step: Any) -> "HostRing":
        layout = self.layout
        new_storage = None
        values = layout.quick_values(step) if self.is_all_numpy else None
        if values is None:
            new_storage, values = self._fit(step, layout.step_shape)
            values = [_item_if_0d(x) for x in values]
        settings = layout.settings
        envs = settings.envs
        row = self.written % settings.capacity
        index = row if envs is None else slice(row, row + envs)
        write = self._write if self.episodes is None else self._writer()
        self.change(write, new_storage, [(index, values)], self.written + (envs or 1))
        return self

    def extend(self, steps: Any, count: int) -> "HostRing":
        """Add `count` steps. Of more than the ring holds, only the newest are written."""
        settings = self.layout.settings
        batch_shape = (count, *self.layout.step_shape)
        new_storage, values = self._fit(steps, batch_shape)
        total = count * settings.stride
        kept = min(total, settings.capacity)
        values = [x.reshape((total, *x.shape[len(batch_shape) :]))[total - kept :] for x in values]
        # The rows go up to the end of the ring, and the rest to its start.
        start = (self.written + total - kept) % settings.capacity
        before_wrap = min(kept, settings.capacity - start)
        runs = [
            (slice(start, start + before_wrap), [x[:before_wrap] for x in values]),
            (slice(kept - before_wrap), [x[before_wrap:] for x in values]),
        ]
        write = self._write if self.episodes is None or count == 0 else self._writer()
        self.change(write, new_storage, runs, self.written + total)
        return self

    def _fit(self, steps: Any, batch_shape: Shape) -> tuple[Tree | None, list[Array]]:
        """New storage if the steps change the fields, or else None; and a value for each leaf."""
        storage = core.rebuild(self.layout.flat, self.leaves)
        fit = Fit(self.layout.settings, self.like)
        return _as_stored_with_values(*fit.pair_leaves(storage, steps, batch_shape))

    def _writer(self) -> Callable[..., None]:
        """`_write`, with a cut before it if one is due. Both are then one change."""
        if not self.episodes.cuts_next:
            return self._write
        episodes, rows = self._after_cut(np.ones(self.layout.settings.stride, bool))
        cut = partial(self._cut, episodes._replace(cuts_next=False), rows, self.written)

        def cut_and_write(*args: Any) -> None:
            cut()
            self._write(*args)

        return cut_and_write

    def _write(self, storage: Tree | None, runs: list[tuple[Any, list[Any]]], written: int) -> None:
        """Switch to new `storage`, if any, and write each run: an index, and a value for each leaf.

        `written` is the counter's new value, and not an increment, so this is safe to run twice.
        """
        if storage is not None:
            self._set_storage(self.layout.settings, storage)
        for index, values in runs:
            for leaf, value in zip(self.leaves, values):
                leaf[index] = value
        self.written = written

    def _weigh_new_rows(self) -> None:
        """Give each row that has no priority yet the largest so far, or 0 if it is a final row.

        The counter moves last, so if this is cut off, the next call does all of it again.
        """
        if self.first_unweighed >= self.written:
            return
        layout = self.layout
        first = max(self.first_unweighed, self.written - self.size)
        rows = np.arange(first, self.written) % layout.settings.capacity
        self.levels[0][rows] = self.max_priority
        if layout.settings.is_final:
            self.levels[0][rows[self._is_flagged(rows)]] = 0
        self.levels = with_updated_sums(self.levels, rows)
        self.first_unweighed = self.written

    def _is_flagged(self, rows: Array) -> Array:
        """Whether any of the `ends` fields is true in each of these rows."""
        index = backends.Portable(rows)
        is_flagged = np.zeros(len(rows), bool)
        for i in self.layout.ends_positions:
            is_flagged |= core.on_host(_take(self.leaves[i], index)) != 0
        return is_flagged

    def timeline(self) -> Timeline:
        """The rows in the order of time. This first numbers the rows that have no number yet."""
        settings = self.layout.settings
        oldest_id = self.written - self.size
        # These two are read and set together, so that a Ctrl-C or its handler cannot part them.
        episodes, first = self.episodes, self.first_unnumbered
        if first < self.written:
            rows = np.arange(max(first, oldest_id), self.written) % settings.capacity
            is_last = self._is_flagged(rows).reshape(-1, settings.stride)
            numbers, episodes = number_steps(episodes, is_last)
            episodes.numbers[rows] = numbers
            self.episodes, self.first_unnumbered = episodes, self.written
        length = self.size // settings.stride
        return Timeline(settings, episodes, oldest_id % settings.capacity, length, oldest_id == 0)

    def cut(self, is_cut: Array) -> "HostRing":
        """End the open episode of each environment that is flagged."""
        is_cut = core.concrete(is_cut, "A cut of a NumPy or torch buffer", "Use a JAX buffer.")
        self.change(self._cut, *self._after_cut(is_cut), self.written)
        return self

    def _after_cut(self, is_cut: Array) -> tuple[Episodes, Array]:
        """The episodes as a cut leaves them, and the rows that it makes the last of theirs."""
        settings = self.layout.settings
        episodes = self.timeline().episodes
        if self.levels:
            self._weigh_new_rows()
        rows = (self.written - settings.stride + np.flatnonzero(is_cut)) % settings.capacity
        return episodes._replace(has_ended=episodes.has_ended | is_cut), rows

    def _cut(self, episodes: Episodes, rows: Array, written: int) -> None:
        """Take on what `_after_cut` gave when `written` was the counter. Safe to run twice."""
        self.episodes, self.first_unnumbered, self.first_unweighed = episodes, written, written
        if self.layout.settings.is_final:
            self.levels[0][rows] = 0
            self.levels = with_updated_sums(self.levels, rows)

    def sample(
        self, n: int, rng: Any, sides: tuple[int, int] | None, beta: Any, positions: Sequence[int]
    ) -> Drawn:
        """Rows of the leaves at `positions`; windows, if `sides` gives `before` and `after`."""
        settings = self.layout.settings
        capacity = settings.capacity
        size = self.size
        oldest_id = self.written - size
        before, after = sides or (0, 0)
        timeline: Any = None if sides is None else self.timeline()
        if size == 0:
            raise nothing_to_draw(settings, size, before, after)
        if self.levels:
            self._weigh_new_rows()
            gap = gap_around(timeline.anchors(before, after), capacity) if before or after else None
            rows, has_any = draw_rows(self.levels, draw_uniforms(rng, (len(self.levels), n)), gap)
            if not has_any:
                raise nothing_to_draw(settings, size, before, after)
            ids = (rows - oldest_id) % capacity + oldest_id
        else:
            if before or after:
                indices = _draw_anchors(timeline, n, rng, before, after)
            else:
                indices = (draw_uniforms(rng, n) * size).astype(np.int64)
            ids = indices + oldest_id
            rows = ids % capacity
        if settings.prioritized and n > 0:
            weight = _importance_weights(self.levels[0].take(rows), beta)
        else:
            weight = np.ones(n, np.float32)
        valid = None
        if sides is not None:
            rows, valid = timeline.windows(rows, before, after)
        if self.like is None:
            return Drawn([self.leaves[i].take(rows, 0) for i in positions], valid, ids, weight)
        if valid is None:
            ids, weight = self._for_user([ids, weight])
        else:
            ids, weight, valid = self._for_user([ids, weight, valid])
        return Drawn(self._leaves_at(rows, positions), valid, ids, weight)

    def _locate(self, ids: Array, offsets: Array | None) -> tuple[Array, Array]:
        """The rows at those offsets from the ids' steps, and which of those steps are present."""
        settings = self.layout.settings
        ids = backends.host(ids).astype(np.int64, copy=False)
        rows = ids % settings.capacity
        is_held = (ids >= self.written - self.size) & (ids < self.written)
        if offsets is None:
            return rows, is_held
        offsets = bounded_offsets(backends.host(offsets), settings)
        rows, is_in_episode = self.timeline().shifted(rows, offsets)
        return rows, is_held & is_in_episode

    def get(
        self, ids: Array, offsets: Array | None, positions: Sequence[int]
    ) -> tuple[list[Array], Array]:
        """The rows that `_locate` finds, of the leaves at `positions`, and which are present."""
        rows, is_present = self._locate(ids, offsets)
        return self._leaves_at(rows, positions), self._for_user([is_present])[0]

    def set(self, ids: Array, offsets: Array | None, fields: Any, is_given: Any) -> "HostRing":
        """Write some fields into the rows that `_locate` finds, where `is_given`, unless None."""
        storage = core.rebuild(self.layout.flat, self.leaves)
        fit = Fit(self.layout.settings, self.like)
        paired = fit.pair_some_leaves(storage, fields, len(ids), is_given)
        new_storage, values = _as_stored_with_values(*paired)
        rows, is_present = self._locate(ids, offsets)
        if is_given is not None:
            is_present &= backends.host(is_given)
        latest_first = np.flatnonzero(is_present)[::-1]
        rows, winners = np.unique(rows[latest_first], return_index=True)
        index = backends.Portable(latest_first[winners])
        writes = {i: _take(x, index) for i, x in enumerate(values) if x is not None}
        self.change(self._overwrite, new_storage, backends.Portable(rows), writes)
        return self

    def _overwrite(
        self, storage: Tree | None, rows: backends.Portable, writes: dict[int, Array]
    ) -> None:
        """As `_write`, for distinct rows that are held, and a value for only some of the leaves."""
        if storage is not None:
            self._set_storage(self.layout.settings, storage)
        for i, value in writes.items():
            leaf = self.leaves[i]
            backends.of(leaf).overwrite(leaf, (rows.beside(leaf),), value)

    def prioritize(self, ids: Any, priorities: Any) -> "HostRing":
        settings = self.layout.settings
        require_priorities(ids, priorities, priority_limit(settings, "float64"))
        ids = backends.host(ids).astype(np.int64, copy=False)
        priorities = core.on_host(priorities).astype(np.float64)
        oldest_id = self.written - self.size
        if backends.smallest(ids) < oldest_id or backends.largest(ids) >= self.written:
            is_held = (ids >= oldest_id) & (ids < self.written)
            ids = ids[is_held]
            if priorities.ndim:
                priorities = priorities[is_held]
        if settings.is_final:  # A step may have been cut since it was drawn.
            priorities = priorities * ~self.timeline().is_last(ids % settings.capacity)
        if len(ids):
            self._weigh_new_rows()
            self.change(self._set_priorities, ids % settings.capacity, priorities)
        return self

    def _set_priorities(self, rows: Array, priorities: Array) -> None:
        """A row that is repeated gets the largest of its priorities. This is safe to run twice."""
        self.levels[0][rows] = 0
        np.maximum.at(self.levels[0], rows, priorities)
        self.levels = with_updated_sums(self.levels, rows)
        self.max_priority = max(self.max_priority, backends.largest(priorities))

    def read_rows(self, rows: Array) -> Tree:
        """A copy of the rows with these indices, as a tree."""
        return core.rebuild(self.layout.flat, self._leaves_at(rows, range(len(self.leaves))))

    def state(self) -> BufferState:
        """What to save. Its arrays are views of the ring, and not copies."""
        settings = self.layout.settings
        priorities = None
        if settings.prioritized:
            self._weigh_new_rows()
            priorities = self.levels[0][: self.size]
        filled = self._for_user([leaf[: self.size] for leaf in self.leaves])
        rows = core.rebuild(self.layout.flat, filled)
        is_last, cuts_next = None, False
        if self.episodes is not None:
            is_last = self.timeline().last_flags()
            cuts_next = self.episodes.cuts_next
        return BufferState(
            settings, rows, self.written, priorities, self.max_priority, is_last, cuts_next
        )

    def _leaves_at(self, rows: Array, positions: Sequence[int]) -> list[Array]:
        index = backends.Portable(rows)
        return self._for_user([_take(self.leaves[i], index) for i in positions])

    def _for_user(self, arrays: list[Array]) -> list[Array]:
        """The arrays in the buffer's library and on its device. Strings and objects stay NumPy."""
        like = self.like
        if like is None:
            return arrays
        if self.is_all_numpy and like.is_cpu:
            tensors: list[Array] | None = backends.TORCH.share_all(arrays)  # The fast way.
            if tensors is not None:
                return tensors
        return [backends.to_library_of(x, like) if is_numeric(x) else x for x in arrays]


def _draw_anchors(timeline: Timeline, n: int, rng: Any, before: int, after: int) -> Array:
    """`n` anchors, all equally likely, as positions among the held rows from the oldest on.

    It takes time to find the anchors near the two ends of the data, and in a large ring a draw
    seldom falls there. So any row is drawn at first, and one that is no anchor is drawn again.
    """
    settings = timeline.settings
    size = timeline.length * settings.stride
    first_uniforms, second_uniforms = draw_uniforms(rng, (2, n))
    indices = (first_uniforms * size).astype(np.int64)
    inner_start, inner_stop = before * settings.stride, size - after * settings.stride
    if inner_start <= backends.smallest(indices) and backends.largest(indices) < inner_stop:
        return indices
    anchors = timeline.anchors(before, after)
    count = anchors.total()
    if count == 0:
        raise nothing_to_draw(settings, size, before, after)
    rows = (indices + timeline.oldest) % settings.capacity
    is_inner = (rows - anchors.first) % settings.capacity < anchors.count
    is_anchor = is_inner | np.isin(rows, anchors.edge_rows[anchors.is_edge_anchor])
    redrawn = anchors.rows_at((second_uniforms * count).astype(np.int64), settings.capacity)
    return (np.where(is_anchor, rows, redrawn) - timeline.oldest) % settings.capacity


def _importance_weights(priorities: Array, beta: Any) -> Array:
    """`priorities ** -beta`, over its largest value."""
    with np.errstate(under="ignore"):
        return ((backends.smallest(priorities) / priorities) ** float(beta)).astype(np.float32)


def _as_stored(leaf: Array) -> Array:
    """A CPU tensor as a NumPy view, if NumPy has its dtype. Any other leaf as it is."""
    is_cpu_tensor = backends.of(leaf) is backends.TORCH and leaf.is_cpu
    if is_cpu_tensor and backends.dtype_name(leaf) in dtypes.NATIVE:
        return backends.host(leaf)
    return leaf


def _as_stored_with_values(
    storage: Tree | None, values: list[Any]
) -> tuple[Tree | None, list[Any]]:
    """What `Fit` gave. A new field's tensors may move to NumPy, and then its values must follow."""
    if storage is None:
        return None, values
    storage = core.map_leaves(_as_stored, storage)
    for i, leaf in enumerate(core.flatten(storage).leaves):
        if values[i] is not None and backends.of(values[i]) is not backends.of(leaf):
            values[i] = backends.host(values[i])
    return storage, values


def _item_if_0d(x: Array) -> Any:
    """In a field of objects, NumPy would store a 0-d array itself, and not its item."""
    return x[()] if type(x) is np.ndarray and x.ndim == 0 else x


def _take(leaf: Array, rows: backends.Portable) -> Array:
    """`leaf[rows]`, for NumPy indices and a leaf of either library."""
    if type(leaf) is np.ndarray:
        return leaf.take(rows.array, 0)
    return backends.of(leaf).index(leaf, (rows.beside(leaf),))
