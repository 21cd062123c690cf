"""The steps of `chunk`. Its result has a row for each chunk, so it must read the lengths."""

import math
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._backends.segments import Segments
from .._core import Masked, Packed, Path, Tree
from .._ops.fill import emptied_lists
from .._ops.pad import ragged_from_rows, require_lists
from ._arguments import batch_shape_of, without_flags
from ._fields import for_each_field

_IF_TRACED = "Call it before the traced function."
_IF_WASTEFUL = "Pass a smaller `size`, or a Packed."


def chunked(tree: Tree, size: int, *, keeps_short: bool) -> Tree:
    """Lists, or a record of lists of equal lengths, with a row for each chunk of `size` items."""
    tree = _with_flags_in_fields(tree)
    fields: dict[Path, _Field] = {}
    for_each_field(lambda x, path: fields.setdefault(path, _Field(x)).lists, tree, "chunk")
    lengths, has_list = _shared_lengths(fields)
    counts = -(-lengths // size) if keeps_short else lengths // size
    counts[~has_list] = 1  # An absent list stays, as one absent row.
    chunks_by_list = Segments(core.offsets_from_lengths(counts))
    rows = chunks_by_list.list_numbers()  # The list that each chunk is from.
    starts = chunks_by_list.positions() * size
    return for_each_field(lambda _, path: fields[path].chunks(rows, starts, size), tree, "chunk")


def _with_flags_in_fields(tree: Tree) -> Tree:
    """The tree with a Masked around each field of an optional record, and none around that."""

    def visit(node: Any, path: Path) -> Tree:
        if core.children_of(without_flags(node)) is None:
            return node

        def optional(field: Any, path: Path) -> Tree:
            return core.make_masked(field, node.valid)

        return _with_flags_in_fields(core.map_tree(node.values, wrapper=optional, leaf=optional))

    return core.map_tree(tree, wrapper=visit)


class _Field:
    """One field's lists, which may be optional, along a single batch axis."""

    def __init__(self, lists: Any) -> None:
        self.lists: Any  # A Packed with no padding, or None.
        self.is_optional = isinstance(lists, Masked)
        flags = None
        if self.is_optional:
            lists = core.collapse_masked(lists)
            flags = core.marker_on_host(lists, (), "chunk", _IF_TRACED)
            self.like = lists.valid
            lists = lists.values
        if flags is not None and lists is None:  # No row has a list to take the type from.
            self.lists, self.is_packed = None, False
            self.valid = flags.reshape(-1)
            self.lengths = np.zeros(flags.size, np.int64)
            return
        lists = require_lists(lists, "chunk")
        if flags is not None:
            lists = emptied_lists(lists, flags)
        core.marker_on_host(lists, (), "chunk", _IF_TRACED)
        self.valid = core.keep_present(np.ones(batch_shape_of(lists), bool), flags).reshape(-1)
        self.is_packed = isinstance(lists, Packed)
        self.lists = core.without_padding(lists) if self.is_packed else _packed_in_order(lists)
        self.lengths = np.diff(backends.host(self.lists.offsets).astype(np.int64))

    def chunks(self, rows: Array, starts: Array, size: int) -> Tree:
        """For each of `rows`, up to `size` items of that list from its position in `starts`."""
        result = None
        if self.lists is not None:
            result = self._lists_at(rows, starts, size)
        if not self.is_optional:
            return result
        return core.make_masked(result, backends.to_library_of(self.valid[rows], self.like))

    def _lists_at(self, rows: Array, starts: Array, size: int) -> Tree:
        lengths = (self.lengths[rows] - starts).clip(0, size)
        offsets = core.offsets_from_lengths(lengths)
        items = self.lists.values
        if offsets[-1] < self.lengths.sum():  # Short ends are dropped. Otherwise no item moves.
            first_items = backends.host(self.lists.offsets)[rows] + starts
            items = core.from_spans(items, first_items, lengths, int(offsets[-1])).values
        if self.is_packed:
            return core.make_packed(items, core.offsets_like(offsets, self.lists.offsets))
        return ragged_from_rows(items, lengths, size, 0, if_wasteful=_IF_WASTEFUL)


def _packed_in_order(lists: Any) -> Any:
    """A Ragged with any batch axes as a Packed, whose rows come in row-major order."""
    batch_shape = batch_shape_of(lists)

    def merge_rows(leaf: Any) -> Array:
        leaf = backends.as_array(leaf)
        shape = (math.prod(batch_shape), *leaf.shape[len(batch_shape) :])
        return backends.of(leaf).reshape(leaf, shape)

    return core.from_ragged(core.map_leaves(merge_rows, lists))


def _shared_lengths(fields: dict[Path, _Field]) -> tuple[Array, Array]:
    """Each row's length, on which the fields that it has must agree, and whether it has any."""
    first, *_ = fields.values()
    lengths, has_list = first.lengths, first.valid
    for path, field in fields.items():
        if field.lengths.shape != lengths.shape:
            raise ValueError(
                f"{core.show(path)} has {len(field.lengths)} lists, but another field has "
                f"{len(lengths)}. Chunk them one by one."
            )
        core.require_same_lengths(lengths, field.lengths, has_list & field.valid, path)
        lengths, has_list = np.maximum(lengths, field.lengths), has_list | field.valid
    return lengths, has_list
