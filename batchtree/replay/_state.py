"""All that a buffer needs to resume, and the record in which files and pickles hold that.

docs/files.md specifies the record, so its field names must not change.
"""

from typing import Any, NamedTuple

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import shape_of
from .._backends.dtypes import Array
from .._core import Static, Tree
from .._ops.index import read_keys
from ._layout import Settings

#: The record's constants, each with the types that it may have.
_CONSTANT_TYPES = {
    "capacity": (int,),
    "written": (int,),
    "envs": (int, type(None)),
    "length": (int, type(None)),
    "is_final": (bool,),
    "prioritized": (bool,),
    "ends": (tuple, type(None)),
    "missing": (str,),
    "top": (float,),
    "cuts_next": (bool,),
}


class BufferState(NamedTuple):
    """A buffer's contents, in one form for all libraries."""

    settings: Settings
    #: The filled part of the ring, in the ring's own order.
    rows: Tree
    #: How many rows have ever been written.
    written: int
    #: One for each of the rows, if the buffer is prioritized.
    priorities: Array | None
    #: The largest priority so far, which new steps get. The record calls it `top`.
    max_priority: float
    #: For each of the rows, whether its episode ends with it; None if `settings.ends` is.
    is_last: Array | None
    #: Whether the next write first cuts every episode.
    cuts_next: bool

    def weights(self) -> Any:
        """The rows' priorities. With none, and so with `final`, 0 for a last row and else 1."""
        if self.priorities is None and self.is_last is not None:
            return ~self.is_last
        return self.priorities


def state_to_record(state: BufferState) -> Tree:
    """A Batch of the rows and priorities, with each setting and counter as a Static."""
    constants = {**state.settings._asdict(), "written": state.written, "top": state.max_priority}
    constants["cuts_next"] = state.cuts_next
    fields = {name: Static(value) for name, value in constants.items()}
    arrays = {"rows": state.rows, "priorities": state.priorities, "is_last": state.is_last}
    return core.make_batch({**fields, **arrays})


def state_from_record(record: Tree) -> BufferState:
    """The inverse of `state_to_record`. Raises a ValueError if the parts do not agree."""
    fields = core.children_of(record) or {}
    is_version_2 = "is_last" not in fields
    if is_version_2:
        fields = {**fields, "cuts_next": Static(False)}
    constants = {}
    for name, types in _CONSTANT_TYPES.items():
        field = fields.get(name)
        if not isinstance(field, Static) or type(field.value) not in types:
            raise ValueError(f"the buffer lacks its `{name}`")
        constants[name] = field.value
    if is_version_2:  # It has one path, or None, which there meant that there are no episodes.
        constants["ends"] = () if constants["ends"] is None else (constants["ends"],)
    settings = Settings(**{name: constants[name] for name in Settings._fields})
    state = BufferState(
        settings,
        fields.get("rows"),
        constants["written"],
        fields.get("priorities"),
        constants["top"],
        fields.get("is_last"),
        constants["cuts_next"],
    )
    if not _is_consistent(state):
        raise ValueError("the buffer's rows do not match its counters")
    if settings.ends is None:
        return state._replace(is_last=None)
    is_flagged = _flagged_rows(state)
    if is_version_2:
        return state._replace(is_last=is_flagged)
    is_last = state.is_last
    has_flags = backends.is_array(is_last) and backends.dtype_name(is_last) == "bool"
    if not has_flags or shape_of(is_last) != is_flagged.shape:
        raise ValueError("the buffer's `is_last` is not a flag for each row")
    return state._replace(is_last=backends.host(is_last) | is_flagged)


def _flagged_rows(state: BufferState) -> Array:
    """Whether any of the `ends` fields is true, for each row. Raises if the rows lack one."""
    is_flagged = np.zeros(min(state.written, state.settings.capacity), bool)
    for path in state.settings.ends or ():
        if type(path) is not tuple:
            raise ValueError("the buffer's `ends` holds no paths")
        has_field = core.find_path(state.rows, path) is not None
        flags = read_keys(state.rows, path) if has_field else None
        if not backends.is_array(flags) or shape_of(flags) != is_flagged.shape:
            raise ValueError(f"the buffer lacks the field {core.show(path)}")
        is_flagged |= core.on_host(flags) != 0
    return is_flagged


def _is_consistent(state: BufferState) -> bool:
    """Whether a ring could have these counters, and would then hold these rows and priorities."""
    settings = state.settings
    if settings.capacity <= 0 or settings.stride <= 0 or state.written < 0:
        return False
    if settings.capacity % settings.stride or state.written % settings.stride:
        return False  # A ring holds whole steps, with a row for each environment.
    if settings.is_final and not settings.ends:
        return False
    size = min(state.written, settings.capacity)
    flat = core.flatten(state.rows)
    if not flat.leaves or core.row_count(flat) != size or flat.plan.has_packed:
        return False
    if state.priorities is None:
        return not settings.prioritized
    return settings.prioritized and shape_of(state.priorities) == (size,)
