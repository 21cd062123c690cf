"""`windows` of a Dataset. It reads the flags that cut the windows, and then the rows in them."""

from typing import Any

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends.dtypes import Array, Shape
from ..._core import Windows
from ..._ops.coerce import as_tree
from ..._ops.index import read_keys, select_rows
from ..._ops.windows import checked_anchors, cut_windows, paths_in_ends, require_flags, window_sides
from .rows import Rows
from .store import Store

_IF_TRACED = "Read it outside the traced function."


def read_windows(store: Store, rows: Rows, at: Any, before: Any, after: Any, ends: Any) -> Windows:
    """`windows` of some rows of a store. Lists are padded, as a Packed has only one batch axis."""
    stored_before, before, after = window_sides(before, after)
    width = before + 1 + after
    steps_shape, times, environments = checked_anchors(store.no_rows_padded, at, width, len(rows))
    times, *environments = [
        core.concrete(x, "Reading a Dataset", _IF_TRACED) for x in (times, *environments)
    ]
    # As in memory, the edges of the data cut a window. So does the last row of each source.
    last_time = len(rows) - 1
    uncut_times = times + np.arange(-before, after + 1)
    times_in_range = backends.NUMPY.clip(uncut_times, 0, last_time)
    numbers = rows.at(times_in_range)
    is_last = (uncut_times < 0) | (uncut_times >= last_time)
    paths = paths_in_ends(ends)
    if paths is None:
        flags = as_tree(ends)
        require_flags(flags, steps_shape, "`ends`")
        flags = core.concrete(flags, "Reading a Dataset", _IF_TRACED)
        is_last |= flags[(times_in_range, *environments)] != 0
    readers = [_flag_reader(store, path, steps_shape) for path in paths or ()]
    is_last |= _ends_on_disk(store, readers, numbers, environments)

    offsets, valid = cut_windows(is_last, before)
    if not rows.is_consecutive:
        is_gap = numbers[..., 1:] != numbers[..., :-1] + 1
        _require_no_gaps(is_gap & valid[..., 1:] & valid[..., :-1], uncut_times)
        # A window that is cut at a gap must start where an episode does. Flags that are given for
        # the view's rows alone cannot tell.
        is_cut_at_gap = is_gap & valid[..., 1:] & ~valid[..., :-1] & (uncut_times[..., :-1] >= 0)
        is_cut_at_gap &= numbers[..., 1:] > 0
        if paths is not None and np.count_nonzero(is_cut_at_gap):
            previous = numbers[..., 1:][is_cut_at_gap] - 1
            columns = [np.broadcast_to(x, is_gap.shape)[is_cut_at_gap] for x in environments]
            is_cut_at_gap[is_cut_at_gap.copy()] = ~_ends_on_disk(store, readers, previous, columns)
            _require_no_gaps(is_cut_at_gap, uncut_times)
    # Only the uncut places are read. Their files were looked at for changes a moment ago.
    steps = store.reader.read(store.runs_in_shards(numbers[valid]), None)
    anchors_in_steps = valid.cumsum().reshape(valid.shape)[..., before, None] - 1
    positions = anchors_in_steps + offsets
    flat = core.flatten(steps)
    if flat.plan.has_packed or environments:
        values = select_rows(core.pad_every_packed(steps), (positions, *environments))
    else:  # The same, but quicker.
        values = core.rebuild(flat, [leaf.take(positions, axis=0) for leaf in flat.leaves])
    values = store.in_libraries(values)
    valid = backends.to_library_of(valid, core.leaf_for_markers(values))
    result: Windows = core.make_windows(values, valid, stored_before)
    return result


def _ends_on_disk(
    store: Store, readers: list[Any], numbers: Array, environments: list[Array]
) -> Array:
    """Whether each of these rows is the last of its source, or has a true flag in any reader."""
    last_rows = store.source_offsets[1:] - 1
    is_last = numbers == last_rows[last_rows.searchsorted(numbers)]
    runs = store.runs_of(numbers.reshape(-1))
    for reader in readers:
        flags = reader.read(runs, None)
        if environments:
            flags = flags[np.arange(numbers.size).reshape(numbers.shape), environments[0]]
        is_last |= flags.reshape(numbers.shape) != 0
    return is_last


def _flag_reader(store: Store, path: Any, steps_shape: Shape) -> Any:
    """The reader of the field at a user's path, which must have a flag for each step."""
    keys = core.resolve_path(store.no_rows, path)
    field = read_keys(store.no_rows, keys)
    is_array = isinstance(field, np.ndarray)
    if not is_array or field.dtype.kind not in "biuf" or field.shape[1:] != steps_shape[1:]:
        if is_array:  # For the error: a view with the Dataset's rows, which takes no memory.
            shape = (steps_shape[0], *field.shape[1:])
            field = np.broadcast_to(np.zeros((), field.dtype), shape)
        require_flags(field, steps_shape, core.show(path))
    reader: Any = store.reader
    for key in keys:
        reader = reader.children[key]
    return reader


def _require_no_gaps(is_gap: Array, times: Array) -> None:
    """Raise if any place of a window is flagged as having a gap after it, inside an episode."""
    if np.count_nonzero(is_gap):
        time = times[..., :-1][is_gap][0]
        raise ValueError(
            f"A window would run from row {time} of this view into row {time + 1}, which is not "
            "the next step on disk, though `ends` puts that gap inside an episode. Keep "
            "whole episodes in order in a view, and shuffle or filter `at` instead."
        )
