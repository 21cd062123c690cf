"""A reader for each node of the structure that the shards have together.

Each gives its rows with NumPy leaves, and with lists packed. Where a method takes `present`, that
is false for the rows that an outer Masked hides, whose lists come out empty. None hides no rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import _core as core
from ..._backends.dtypes import Array, Shape
from ..._core import Path, Tree
from .leaves import LeafReader, offset_runs, require_spans, spans_between
from .runs import Runs, merged_runs
from .shard import LeafType, Shard


class OutputLeaf(NamedTuple):
    """What a leaf that has been read is to become."""

    path: Path
    type: LeafType
    #: Whether the type is only a guess, for the items of lists that are empty in every shard.
    is_untyped: bool = False


class TreeReader:
    def read(self, runs: Runs, present: Array | None) -> Tree:
        raise NotImplementedError

    def outputs(self) -> list[OutputLeaf]:
        """One for each leaf that `read` gives, in their order."""
        return []

    def lengths(self, keys: Path, runs: Runs, present: Array | None) -> Array | None:
        """The lengths of the outermost lists on the way to `keys`; None if there are no lists."""
        return None


@dataclass(eq=False, repr=False)
class ConstantReader(TreeReader):
    """For a tree that has no leaves: None, a Static or an empty Batch."""

    value: Tree

    def read(self, runs: Runs, present: Array | None) -> Tree:
        return self.value


@dataclass(eq=False, repr=False)
class ArrayReader(TreeReader):
    leaf: LeafReader
    is_untyped: bool

    def read(self, runs: Runs, present: Array | None) -> Tree:
        return self.leaf.read(runs)

    def outputs(self) -> list[OutputLeaf]:
        return [OutputLeaf(self.leaf.path, self.leaf.type, self.is_untyped)]


@dataclass(eq=False, repr=False)
class FieldsReader(TreeReader):
    #: A Batch or tuple of the class to give.
    template: Tree
    children: dict[Any, TreeReader]

    def read(self, runs: Runs, present: Array | None) -> Tree:
        fields = {key: child.read(runs, present) for key, child in self.children.items()}
        return core.with_children(self.template, fields)

    def outputs(self) -> list[OutputLeaf]:
        return [output for child in self.children.values() for output in child.outputs()]

    def lengths(self, keys: Path, runs: Runs, present: Array | None) -> Array | None:
        child = self.children.get(keys[0]) if keys else None
        return None if child is None else child.lengths(keys[1:], runs, present)


@dataclass(eq=False, repr=False)
class MaskedReader(TreeReader):
    values: TreeReader
    #: Reads `valid` from the shards that have a Masked here. It gives False for the others.
    flags: LeafReader
    #: For each shard, whether it has the field with no flags, and so in every row.
    is_always_valid: Array
    marker_output: OutputLeaf
    #: A node of the class to give: a Masked, or a Windows with its `before`.
    template: Tree

    def _read_masks(self, runs: Runs, present: Array | None) -> tuple[Array, Array]:
        """The node's `valid`, and the `present` of its values."""
        valid = self.flags.read(runs)
        valid[runs.per_row(self.is_always_valid[runs.shards])] = True
        return valid, core.kind_of(self.template).real(valid, valid.shape, present)

    def read(self, runs: Runs, present: Array | None) -> Tree:
        valid, present_values = self._read_masks(runs, present)
        return core.rewrap(self.template, self.values.read(runs, present_values), valid)

    def outputs(self) -> list[OutputLeaf]:
        return [*self.values.outputs(), self.marker_output]

    def lengths(self, keys: Path, runs: Runs, present: Array | None) -> Array | None:
        _, present_values = self._read_masks(runs, present)
        return self.values.lengths(keys, runs, present_values)


@dataclass(eq=False, repr=False)
class ListsReader(TreeReader):
    """For lists, which each shard may hold as a Packed or as a Ragged.

    A Ragged's padded values are read as if flattened, so its list `i` starts at item `i * width`.
    """

    items: TreeReader
    shards: Sequence[Shard]
    #: The markers of the shards that have a Packed, and of those that have a Ragged. Each gives
    #: zeros for the other shards, and is None if no shard is of its kind.
    packed_offsets: LeafReader | None
    ragged_lengths: LeafReader | None
    #: For each shard, the largest offset or length that its values allow.
    capacities: Array
    #: For each shard, the padded width of its Ragged, or else 0.
    widths: Array
    #: The batch axes after the first, which only a Ragged can have.
    inner_axes: Shape
    marker_output: OutputLeaf

    def _read_spans(self, runs: Runs, present: Array | None) -> tuple[Array, Array, Array]:
        """The shard number, first item and length of each list."""
        batch_shape = (runs.count, *self.inner_axes)
        lists = runs.scaled(math.prod(self.inner_axes))
        owners = lists.per_row(lists.shards)
        if self.packed_offsets is None:
            starts = stops = np.zeros(lists.count, np.int64)
        else:
            starts, stops = spans_between(self.packed_offsets.read(offset_runs(lists)), lists)
        if self.ragged_lengths is not None:
            stops = stops + self.ragged_lengths.read(lists)
        require_spans(self.shards, owners, starts, stops, self.capacities, self.marker_output.path)
        lengths = stops - starts
        if present is not None:
            lengths = core.keep_present(lengths.reshape(batch_shape), present).reshape(-1)
        if self.ragged_lengths is not None:
            starts = starts + lists.rows() * self.widths[owners]
        return owners, starts, lengths

    def read(self, runs: Runs, present: Array | None) -> Tree:
        owners, starts, lengths = self._read_spans(runs, present)
        offsets = core.offsets_from_lengths(lengths)
        items = self.items.read(merged_runs(owners, starts, lengths, offsets.item(-1)), None)
        lists = core.make_packed(items, offsets)
        if not self.inner_axes:
            return lists
        padded = core.pad_every_packed(lists, self.marker_output.path)  # A Packed has one axis.
        batch_shape = (runs.count, *self.inner_axes)
        return core.map_leaves(lambda x: x.reshape(*batch_shape, *x.shape[1:]), padded)

    def outputs(self) -> list[OutputLeaf]:
        return [*self.items.outputs(), self.marker_output]

    def lengths(self, keys: Path, runs: Runs, present: Array | None) -> Array | None:
        _, _, lengths = self._read_spans(runs, present)
        return lengths.reshape(runs.count, *self.inner_axes)
