"""The open files behind a Dataset and its views, and reading their rows by number."""

import errno
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ... import _core as core
from ..._backends.dtypes import Array
from ..._core import Path, PathLike, Tree
from ..._records.spec import ArraySpec, FieldsSpec, Spec, spec_of
from ..files.arrays import in_library
from .checks import CheckedShards
from .empty_records import no_leaves
from .folder import open_folder
from .readers import OutputLeaf
from .runs import Runs, merged_runs
from .shard import Shard
from .unify import unify

_CHECKSUM_DIGITS = 8


class Source(NamedTuple):
    """Files and folders that were opened together. Pickles hold these, as plain tuples."""

    paths: tuple[str, ...]
    #: The checksums of the shards' headers, end to end. None until the files have been opened.
    checksums: str | None = None
    #: The path of every field that is read, and of every parent of one. None stands for all.
    kept: frozenset[Path] | None = None

    def keeps(self, path: Path) -> bool:
        return self.kept is None or path in self.kept

    def keeping(self, paths: Iterable[Path]) -> "Source":
        return self._replace(kept=frozenset(filter(self.keeps, paths)))


class Store:
    """The rows of some sources, numbered through all their shards, with one structure."""

    def __init__(self, sources: Sequence[Source], shards: CheckedShards) -> None:
        self.sources = tuple(sources)
        self.shards = shards
        row_counts = np.array([shard.rows for shard in shards], np.int64)
        #: The number of each shard's first row, and last the number of rows.
        self._shard_offsets = core.offsets_from_lengths(row_counts)
        shard_counts = [len(source.checksums or "") // _CHECKSUM_DIGITS for source in sources]
        #: The number of each source's first row, and last the number of rows.
        self.source_offsets = self._shard_offsets[[0, *accumulate(shard_counts)]]
        #: For each shard, the bytes in its mean row.
        self.row_bytes = np.array([shard.size for shard in shards]) / row_counts.clip(1)
        kept = [source.kept for source, count in zip(sources, shard_counts) for _ in range(count)]
        self.reader = unify(shards, kept)
        self.outputs = self.reader.outputs()
        self._is_all_numpy = all([output.type.library == "numpy" for output in self.outputs])

    def keeping(self, paths: set[Path]) -> "Store":
        """A Store of only some fields, which shares the open files and what has been checked."""
        return Store([source.keeping(paths) for source in self.sources], self.shards)

    def shard_numbers(self, rows: range | Array) -> Array:
        return self._shard_offsets.searchsorted(rows, "right") - 1

    def runs_of(self, rows: range | Array) -> Runs:
        """The runs of some rows, ready to read: any of their files that has changed is closed."""
        runs = self.runs_in_shards(rows)
        for i in set(runs.shards.tolist()):
            self.shards[i].close_if_changed()
        return runs

    def runs_in_shards(self, rows: range | Array) -> Runs:
        """Where some rows are. A range has the step 1."""
        offsets = self._shard_offsets
        if isinstance(rows, range):  # One run for each shard, of which most are empty.
            bounds = offsets.clip(rows.start, max(rows.start, rows.stop))
            numbers = np.arange(len(self.shards))
            return merged_runs(numbers, bounds[:-1] - offsets[:-1], np.diff(bounds))
        numbers = self.shard_numbers(rows)
        lengths = np.ones(len(rows), np.int64)
        return merged_runs(numbers, rows - offsets[numbers], lengths, len(rows))

    def read(self, rows: range | Array) -> Tree:
        """These rows, with NumPy leaves and with lists packed."""
        return self.reader.read(self.runs_of(rows), None)

    @cached_property
    def no_rows(self) -> Tree:
        return self.read(range(0))

    @cached_property
    def has_lists(self) -> bool:
        """Whether a read has a Packed in it."""
        return core.flatten(self.no_rows).plan.has_packed

    @cached_property
    def no_rows_padded(self) -> Tree:
        return core.pad_every_packed(self.no_rows)

    @cached_property
    def spec(self) -> Spec:
        untyped = {output.path for output in self.outputs if output.is_untyped}
        spec: Spec = _with_types_fixed(spec_of(self.in_libraries(self.no_rows)), (), untyped)
        return spec

    def in_libraries(self, tree: Tree) -> Tree:
        """Move each NumPy leaf to the library that it was saved from.

        A read does this last, since JAX would compile any further step anew for each new shape.
        """
        if self._is_all_numpy:
            return tree
        flat = core.flatten(tree)
        return core.rebuild(flat, list(map(in_its_library, flat.leaves, self.outputs)))


def open_store(sources: Sequence[Source], fields: Sequence[PathLike] | None = None) -> Store:
    """Read the headers of the sources' shards. `fields` are a user's paths, or None for all."""
    shards_by_source = [_open_shards(source) for source in sources]
    sources = [
        source._replace(checksums="".join([shard.checksum for shard in shards]))
        for source, shards in zip(sources, shards_by_source)
    ]
    if fields is not None:
        trees = [
            (x, shard.tree) for x, shards in zip(sources, shards_by_source) for shard in shards
        ]
        kept = _paths_for(fields, trees)
        sources = [source.keeping(kept) for source in sources]
    return Store(sources, CheckedShards([x for shards in shards_by_source for x in shards]))


def _open_shards(source: Source) -> list[Shard]:
    """A source's shards. If the source has been opened before, they must be the same files."""
    shards: list[Shard] = []
    for path in source.paths:
        if os.path.isdir(path):
            shards += open_folder(path)
            continue
        shard = Shard(path)
        # A writer with no records saves `Batch()`. Fields with no leaves come from records such as
        # {"a": {}}, whose number the file cannot tell.
        has_lost_rows = core.children_of(shard.tree) and not core.flatten(shard.tree).leaves
        if has_lost_rows and len(source.paths) > 1:
            raise no_leaves(repr(path))
        shards.append(shard)
    if source.checksums is not None:
        for i, shard in enumerate(shards):
            start = i * _CHECKSUM_DIGITS
            shard.require_header_checksum(source.checksums[start : start + _CHECKSUM_DIGITS])
        if len(source.checksums) > _CHECKSUM_DIGITS * len(shards):
            raise FileNotFoundError(errno.ENOENT, "Shards have been lost", source.paths[-1])
    return shards


def _paths_for(fields: Sequence[PathLike], trees: list[tuple[Source, Tree]]) -> set[Path]:
    """The paths of a user's `fields` in the shards' trees, with all above and below them."""
    existing = {
        path: None for source, tree in trees for path in core.all_paths(tree) if source.keeps(path)
    }
    chosen = set()
    for field in fields:
        found = (core.find_path(tree, field) for _, tree in trees)
        keys = next((keys for keys in found if keys == () or keys in existing), None)
        if keys is None:
            raise KeyError(core.unknown_path(field, existing))
        chosen.add(keys)
    parents = {keys[:end] for keys in chosen for end in range(1, len(keys))}
    return parents | {path for path in existing if core.is_under(path, chosen)}


def in_its_library(leaf: Any, output: OutputLeaf) -> Any:
    library, dtype, host_dtype, key_kind = output.type
    if library == "numpy":
        return leaf
    x = np.asarray(leaf)
    if x.dtype != host_dtype:  # Lengths and offsets are counted in 64 bits.
        x = core.cast_exactly(x, dtype, output.path, "Read fewer rows at a time.")
    return in_library(x, library, dtype, key_kind, output.path)


def _with_types_fixed(spec: Any, path: Path, untyped: set[Path]) -> Any:
    """The spec of no rows, corrected so that only the lists at `untyped` paths allow any item.

    With no rows, `spec_of` cannot tell lists of float64 from lists that have never had an item.
    """
    if isinstance(spec, ArraySpec):
        return replace(spec, is_open=spec.is_open and path in untyped)
    if isinstance(spec, FieldsSpec):
        fields = [(key, _with_types_fixed(x, (*path, key), untyped)) for key, x in spec.fields]
        return replace(spec, fields=tuple(fields))
    if hasattr(spec, "item"):
        return replace(spec, item=_with_types_fixed(spec.item, path, untyped))
    return spec
