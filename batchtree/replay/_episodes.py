"""Which episode each row of a ring belongs to, and so which rows can be anchors.

Each environment numbers its episodes, and each row has its episode's number. Two rows of one
environment are then in the same episode if their numbers are equal, however far apart they lie.
The numbers have 32 bits and may overflow, which does no harm: a ring holds far fewer episodes.

A row's *time* counts the steps from the oldest one held. All of this runs on NumPy and on JAX.
"""

from typing import Any, NamedTuple

import numpy as np

from .. import _backends as backends
from .._backends.dtypes import Array
from ._layout import Settings


class Episodes(NamedTuple):
    #: For each row of the ring, the number of its episode.
    numbers: Array
    #: For each environment, the number in its newest row.
    newest: Array
    #: For each environment, whether its episode ended with that row, by a flag or by a cut.
    has_ended: Array
    #: Whether the next write first cuts every episode, as it does in a buffer from a file.
    cuts_next: Any


def number_steps(episodes: Episodes, is_last: Array) -> tuple[Array, Episodes]:
    """The numbers of some new steps, and the episodes after them, in which to write those numbers.

    `is_last` has the shape `[steps, stride]`, with one step or more.
    """
    numbers = (episodes.newest + episodes.has_ended)[None]
    if len(is_last) > 1:
        numbers = numbers + (is_last.cumsum(0, dtype=np.int32) - is_last)
    return numbers.reshape(-1), episodes._replace(newest=numbers[-1], has_ended=is_last[-1])


def episodes_from_flags(
    settings: Settings, written: int, is_last: Array, cuts_next: bool
) -> Episodes:
    """On the host, for a ring in which `is_last` says which of the filled rows end an episode."""
    stride = settings.stride
    zeros = np.zeros(stride, np.int32)
    episodes = Episodes(np.zeros(settings.capacity, np.int32), zeros, zeros != 0, cuts_next)
    if len(is_last):
        rows = np.arange(written - len(is_last), written) % settings.capacity
        numbers, episodes = number_steps(episodes, is_last[rows].reshape(-1, stride))
        episodes.numbers[rows] = numbers
    return episodes


class Anchors(NamedTuple):
    """The rows that have all the steps that their windows need."""

    #: The `count` rows from `first` on are so far from both ends of the data that they all do.
    first: Any
    count: Any
    #: The rows nearer to an end, and which of them do too, since their episodes cut them in time.
    edge_rows: Array
    is_edge_anchor: Array

    def total(self) -> Any:
        return self.count + self.is_edge_anchor.sum()

    def rows_at(self, indices: Array, capacity: int) -> Array:
        """The anchors with these indices, which run from 0 to `total()`."""
        edge = self.is_edge_anchor.cumsum().searchsorted(indices - self.count, side="right")
        edge_rows = self.edge_rows[edge % len(self.edge_rows)]
        inner_rows = (self.first + indices) % capacity
        return backends.of(indices).where(indices < self.count, inner_rows, edge_rows)


class Timeline(NamedTuple):
    """A ring's rows in the order of time, as they are at one moment."""

    settings: Settings
    episodes: Episodes
    #: The first row of the oldest step.
    oldest: Any
    #: How many steps are held.
    length: Any
    #: Whether no step has been overwritten. Only then is the oldest known to start an episode.
    is_complete: Any

    def times_of(self, rows: Array) -> Array:
        return (rows - self.oldest) % self.settings.capacity // self.settings.stride

    def is_last(self, rows: Array) -> Array:
        """Whether each of these rows ends its episode."""
        numbers, _, has_ended, _ = self.episodes
        stride = self.settings.stride
        next_differs = numbers[(rows + stride) % self.settings.capacity] != numbers[rows]
        is_newest = self.times_of(rows) == self.length - 1
        return backends.of(rows).where(is_newest, has_ended[rows % stride], next_differs)

    def last_flags(self) -> Array:
        """`is_last` for all filled rows, in the ring's own order. Only on the host."""
        stride = self.settings.stride
        numbers = self.episodes.numbers[: self.length * stride]
        is_last = numbers != np.roll(numbers, -stride)
        if self.length:
            newest_row = (self.oldest - stride) % len(numbers)
            is_last[newest_row : newest_row + stride] = self.episodes.has_ended
        return is_last

    def shifted(self, rows: Array, offsets: Array) -> tuple[Array, Array]:
        """The rows that many steps later, and whether each is held and in the same episode."""
        times = self.times_of(rows)
        is_held = (offsets >= -times) & (offsets < self.length - times)
        targets = self._rows_after(rows, offsets)
        numbers = self.episodes.numbers
        return targets, is_held & (numbers[targets] == numbers[rows])

    def _rows_after(self, rows: Array, steps: Array) -> Array:
        return (rows + steps * self.settings.stride) % self.settings.capacity

    def windows(self, anchors: Array, before: int, after: int) -> tuple[Array, Array]:
        """The rows of each anchor's window, and which of its places are valid.

        A place outside the anchor's episode is not valid, and repeats the nearest row that is.
        """
        backend = backends.of(anchors)
        anchors = anchors[:, None]
        offsets = backend.arange(before + 1 + after, anchors) - before
        rows, valid = self.shifted(anchors, offsets)
        nearest = self._rows_after(anchors, valid[:, before + 1 :].sum(1, keepdims=True))
        if before > 0:
            first_rows = self._rows_after(anchors, -valid[:, :before].sum(1, keepdims=True))
            nearest = backend.where(offsets < 0, first_rows, nearest)
        return backend.where(valid, rows, nearest), valid

    def anchors(self, before: int, after: int) -> Anchors:
        """The anchors for windows with these sides, of which at least one is not 0."""
        numbers, newest, has_ended, _ = self.episodes
        backend = backends.of(numbers)
        capacity, stride = self.settings.capacity, self.settings.stride
        # No step has more neighbours than this, so longer sides give the same anchors.
        before = min(before, capacity // stride)
        after = min(after, capacity // stride)
        # The oldest `before` steps and the newest `after`. In a short ring the two overlap.
        index = backend.arange(before + after, numbers)[:, None]
        is_old = index < before
        times = backend.where(is_old, index, index - before - after + self.length)
        is_distinct = backend.where(is_old, times < self.length, times >= before)
        oldest_rows = self.oldest + backend.arange(stride, numbers)
        rows = (oldest_rows + times * stride) % capacity
        found = numbers[rows]
        has_before = (times >= before) | self.is_complete | (found != numbers[oldest_rows])
        has_after = (times + after < self.length) | has_ended | (found != newest)
        is_anchor = is_distinct & has_before & has_after
        inner_steps = self.length - before - after
        count = inner_steps * (inner_steps > 0) * stride
        first = (self.oldest + before * stride) % capacity
        return Anchors(first, count, rows.reshape(-1), is_anchor.reshape(-1))


def whole_episodes(timeline: Timeline) -> tuple[Array, Array, Array]:
    """The environment, first time and length of each ended episode whose start is known and held.

    The timeline must be on the host.
    """
    is_last = np.roll(timeline.last_flags(), -timeline.oldest).reshape(-1, timeline.settings.stride)
    environments, last_times = is_last.T.nonzero()
    follows_an_end = np.diff(environments, prepend=-1) == 0
    first_times = np.where(follows_an_end, np.roll(last_times, 1) + 1, 0)
    is_whole = follows_an_end | timeline.is_complete
    return environments[is_whole], first_times[is_whole], (last_times + 1 - first_times)[is_whole]
