"""Finding the one structure that holds every shard, much as `cat(missing="mask")` would.

The shards' trees are walked together. At each path, what they have there is checked for conflicts,
and becomes one reader.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends import dtypes
from ..._backends.dtypes import Array, Shape
from ..._core import Masked, Packed, Path, Ragged, Static, Tree, Windows, Wrapper
from ..files.carriers import name_in_file, numpy_dtype
from ..files.container import BLOCK_BYTES, block_count
from ..files.errors import cannot_load, damaged
from .checks import CheckedShards
from .empty_records import are_all_records, can_be_absent, form_conflict
from .leaves import LeafReader
from .readers import (
    ArrayReader,
    ConstantReader,
    FieldsReader,
    ListsReader,
    MaskedReader,
    OutputLeaf,
    TreeReader,
)
from .shard import LeafType, StoredLeaf, leaf_type

#: The capacity of lists whose items have no leaves.
_UNLIMITED = 2**62
#: The most blocks of lengths or offsets that are read at a time in the search for an item.
_MOST_BLOCKS = 64


class _Subtree(NamedTuple):
    """What one shard has at some path."""

    shard: int
    tree: Tree
    #: The leading axes of its leaves, which are read as one axis of rows.
    row_axes: Shape
    #: Whether the tree has no rows, as in lists that are all empty. Other shards then set its type.
    is_empty: bool

    def with_tree(self, tree: Tree) -> "_Subtree":
        return _Subtree(self.shard, tree, self.row_axes, self.is_empty)

    def row_shape(self, leaf: StoredLeaf) -> Shape:
        return leaf.shape[len(self.row_axes) :]


def unify(
    shards: CheckedShards,
    kept: Sequence[Container[Path] | None] | None = None,
    *,
    is_writing: bool = False,
) -> TreeReader:
    """The reader of all the shards' rows. Shards that conflict raise.

    For each shard, `kept` has the paths to read from it, parents included, or None for all.
    `is_writing` also refuses `{}` beside what is no record, and integers that a read would refuse.
    Files that are already saved must still open with those.
    """
    roots = [_Subtree(i, x.tree, (x.rows,), is_empty=not x.rows) for i, x in enumerate(shards)]
    return _Unifier(shards, kept or [None] * len(shards), is_writing).reader(roots, (), ())


def _is_missing(part: _Subtree) -> bool:
    return part.tree is None or (isinstance(part.tree, Masked) and part.tree.values is None)


def _is_untyped(part: _Subtree) -> bool:
    """Whether the part is the empty array that a bare `[]` gives, whose dtype is only a guess."""
    leaf = part.tree
    has_default_dtype = isinstance(leaf, StoredLeaf) and leaf.type.dtype == core.UNTYPED_DTYPE
    return part.is_empty and has_default_dtype and not part.row_shape(leaf)


def _inner_axes(part: _Subtree) -> Shape:
    """The batch axes of a wrapper, after those of its rows."""
    return part.row_shape(core.marker_of(part.tree))


def _structure(part: _Subtree) -> Any:
    """A value that is equal for parts that can be joined at their roots."""
    tree = part.tree
    if isinstance(tree, StoredLeaf):
        return "array", tree.type.key_kind, part.row_shape(tree)
    if isinstance(tree, Wrapper):
        return "lists", _inner_axes(part)
    return core.pairing_key(tree)


def _in_words(part: _Subtree) -> str:
    tree = part.tree
    if isinstance(tree, StoredLeaf):
        return f"{tree.type.key_kind or tree.type.dtype}{list(part.row_shape(tree))}"
    if isinstance(tree, Wrapper) and _inner_axes(part):
        return f"{core.in_words(tree)} with the further batch axes {_inner_axes(part)}"
    if core.field_names(tree):
        return f"{core.in_words(tree)} {core.field_names(tree)}"
    return core.in_words(tree)


class _Unifier:
    """Builds readers. `parts` is always what the shards have at `path`, one for each at most.

    `inner_axes` are the further batch axes of the Masked that the parts lie in, if any.
    """

    def __init__(
        self, shards: CheckedShards, kept: Sequence[Container[Path] | None], is_writing: bool
    ) -> None:
        self._shards = shards
        self._kept = kept
        self._is_writing = is_writing

    def reader(self, parts: list[_Subtree], path: Path, inner_axes: Shape) -> TreeReader:
        for part in parts:
            self._require_row_axes(part, path)
        present = [part for part in parts if not _is_missing(part)]
        missing = [part for part in parts if _is_missing(part)]
        typed = [part for part in present if not _is_untyped(part)]
        if any([isinstance(part.tree, Masked) for part in parts]):
            return self._masked(parts, typed, path, inner_axes)
        some_rows_lack_it = any([not part.is_empty for part in missing])
        if some_rows_lack_it and any(can_be_absent(part.tree) for part in present):
            return self._masked(parts, present, path, inner_axes)
        if not present:
            return ConstantReader(None if parts else core.make_batch({}))

        # The parts that have rows decide the structure, or else the best that there are.
        deciding = [part for part in present if not part.is_empty] or typed or present
        self._require_alike(deciding, _structure, path)
        first = deciding[0]
        if isinstance(first.tree, StoredLeaf):
            return self._array(deciding, path)
        if isinstance(first.tree, Static):  # It has no flags, so no row may lack it.
            with_rows = [part for part in parts if not part.is_empty]
            self._require_alike([first, *with_rows], _structure, path)
            return ConstantReader(first.tree)
        alike = [part for part in present if _structure(part) == _structure(first)]
        if isinstance(first.tree, Wrapper):
            return self._lists(alike, path)
        # The missing parts go on down, since a Static below must still be in every shard.
        return self._fields([*alike, *missing], path, inner_axes)

    def _require_row_axes(self, part: _Subtree, path: Path) -> None:
        """Raise unless a leaf, or a wrapper's marker, starts with the axes of the part's rows."""
        leaf = part.tree
        axes = part.row_axes
        if isinstance(part.tree, Wrapper):
            leaf = core.marker_of(part.tree)
        if isinstance(part.tree, Packed):
            axes = (axes[0] + 1, *axes[1:])
        if not core.is_leaf(leaf):
            return
        if not isinstance(leaf, StoredLeaf) or leaf.shape[: len(axes)] != axes:
            fault = damaged(f"{core.show(path)} does not start with the axes {axes}")
            raise cannot_load(self._shards[part.shard].path, fault)

    def _require_alike(
        self, parts: list[_Subtree], key: Callable[[_Subtree], Any], path: Path
    ) -> None:
        for part in parts:
            if key(part) != key(parts[0]):
                raise self._conflict(parts[0], part, path)

    def _conflict(self, a: _Subtree, b: _Subtree, path: Path) -> ValueError:
        a_name, b_name = [repr(self._shards[part.shard].path) for part in (a, b)]
        is_data = not any([isinstance(part.tree, Static) for part in (a, b)])
        return form_conflict(
            path, _in_words(a), a_name, _in_words(b), b_name, may_be_opaque=is_data
        )

    def _array(self, parts: list[_Subtree], path: Path) -> TreeReader:
        one_of_each_type = list({part.tree.type: part for part in parts}.values())
        first = one_of_each_type[0]
        common_type = self._common_type(one_of_each_type, path)
        if len(one_of_each_type) > 1 and dtypes.kind(common_type.dtype) in "fc":
            common_type = self._type_for_integers(parts, common_type, path)
        stored = {part.shard: part.tree for part in parts}
        leaf = LeafReader(self._shards, stored, common_type, first.row_shape(first.tree), path)
        return ArrayReader(leaf, _is_untyped(first))

    def _type_for_integers(self, parts: list[_Subtree], floats: LeafType, path: Path) -> LeafType:
        """For leaves that promote to `floats`: uint64 if all are integers that fit it."""
        integers = [part for part in parts if dtypes.kind(part.tree.type.dtype) in "biu"]
        if len(integers) == len(parts):
            signed = [part for part in parts if part.tree.type.dtype in dtypes.SIGNED]
            if all(x.min() >= 0 for part in signed for x in self._pieces(part, part.tree, path)):
                return _nearest_type(floats.library, "uint64")
        for part in integers if self._is_writing else ():
            fix = "Give it one dtype in all batches."
            for piece in self._pieces(part, part.tree, path):
                core.cast_exactly(piece, floats.dtype, path, fix)
        return floats

    def _common_type(self, parts: list[_Subtree], path: Path) -> LeafType:
        """The type that leaves, each of another type, are promoted to."""
        types: list[LeafType] = [part.tree.type for part in parts]
        if len(types) == 1:
            return types[0]
        in_numpy = [x.host_dtype if x.dtype == "object" else numpy_dtype(x.dtype) for x in types]
        try:
            promoted = core.in_one_dtype([np.empty(0, x) for x in in_numpy], path, core.name_input)
        except TypeError:
            raise self._conflict(parts[0], parts[-1], path) from None
        dtype = promoted[0].dtype
        if dtype.kind in "OT":
            return LeafType("numpy", "object", dtype)
        nearest = _nearest_type(_common_library(types), name_in_file(dtype))
        return nearest._replace(key_kind=types[0].key_kind)

    def _fields(self, parts: list[_Subtree], path: Path, inner_axes: Shape) -> TreeReader:
        """The reader of Batches or of tuples. A part that is None lacks every field."""
        namedtuples = [part for part in parts if core.field_names(part.tree)]
        self._require_alike(namedtuples, lambda part: core.field_names(part.tree), path)
        fields_by_part = [self._kept_fields(part, path) for part in parts]
        readers: dict[Any, TreeReader] = {}
        for key in sorted({key for fields in fields_by_part for key in fields}):
            trees = [fields.get(key) for fields in fields_by_part]
            if not are_all_records(trees):
                for i, part in enumerate(parts):
                    if core.is_empty_batch(trees[i]) and (part.is_empty or not self._is_writing):
                        trees[i] = None
            children = [part.with_tree(tree) for part, tree in zip(parts, trees)]
            readers[key] = self.reader(children, (*path, key), inner_axes)
        template = core.model_container([part.tree for part in parts if part.tree is not None])
        return FieldsReader(template, readers)

    def _kept_fields(self, part: _Subtree, path: Path) -> dict[Any, Tree]:
        fields = core.children_of(part.tree) or {}
        kept = self._kept[part.shard]
        return {key: x for key, x in fields.items() if kept is None or (*path, key) in kept}

    def _masked(
        self, parts: list[_Subtree], present: list[_Subtree], path: Path, inner_axes: Shape
    ) -> TreeReader:
        """The reader of an optional field. `present` are those of the parts that have values."""
        masked = [part for part in parts if isinstance(part.tree, Masked)]
        if present:  # A Masked with no values then adds nothing: its rows are absent anyway.
            masked = [part for part in masked if part.tree.values is not None]
        self._require_alike(masked, _inner_axes, path)
        if masked:
            inner_axes = _inner_axes(masked[0])
        is_always_valid = np.zeros(len(self._shards), bool)
        unwrapped = []
        for part in present:
            if isinstance(part.tree, Masked):
                unwrapped.append(part.with_tree(part.tree.values))
            else:
                unwrapped.append(part)
                is_always_valid[part.shard] = True
        if any([isinstance(part.tree, Static) for part in unwrapped]):  # It cannot be absent.
            self._require_alike([part for part in parts if not part.is_empty], _is_missing, path)
        values = self.reader(unwrapped, path, inner_axes) if unwrapped else ConstantReader(None)
        flags = self._markers(masked, "bool", inner_axes, path)
        output = _marker_output(masked, values, "bool", path)
        return MaskedReader(values, flags, is_always_valid, output, _masked_template(masked))

    def _lists(self, parts: list[_Subtree], path: Path) -> TreeReader:
        capacities = np.zeros(len(self._shards), np.int64)
        widths = np.zeros(len(self._shards), np.int64)
        item_parts = []
        for part in parts:
            # A Ragged's items lie along the axis after its batch axes; a Packed's along the first.
            is_ragged = isinstance(part.tree, Ragged)
            batch_shape = core.marker_of(part.tree).shape if is_ragged else ()
            shapes = core.shapes_of(core.flatten(part.tree.values))
            capacity = _UNLIMITED
            if shapes:
                item_axes = shapes[0][len(batch_shape) :]
                capacity = item_axes[0] if item_axes else 0  # `reader` refuses such a leaf.
                widths[part.shard] = capacity if is_ragged else 0
            capacities[part.shard] = capacity
            is_empty = part.is_empty or not self._has_items(part, path)
            row_axes = (*batch_shape, capacity)
            item_parts.append(_Subtree(part.shard, part.tree.values, row_axes, is_empty))
        items = self.reader(item_parts, path, ())
        packed = [part for part in parts if isinstance(part.tree, Packed)]
        ragged = [part for part in parts if isinstance(part.tree, Ragged)]
        return ListsReader(
            items,
            self._shards,
            packed_offsets=self._markers(packed, "int64", (), path) if packed else None,
            ragged_lengths=self._markers(ragged, "int64", (), path) if ragged else None,
            capacities=capacities,
            widths=widths,
            inner_axes=_inner_axes(parts[0]),
            marker_output=_marker_output(parts, items, "int64", path),
        )

    def _has_items(self, part: _Subtree, path: Path) -> bool:
        """Whether any length or offset is not 0. This also checks a Packed's first offset."""
        marker = core.marker_of(part.tree)
        if marker.has_items is None:
            marker.has_items = any(x.any() for x in self._pieces(part, marker, path))
        return bool(marker.has_items)

    def _pieces(self, part: _Subtree, leaf: StoredLeaf, path: Path) -> Iterator[Array]:
        """A part's leaf or marker, flattened, in pieces that grow: a search may stop early."""
        shard = self._shards[part.shard]
        (tensor,) = leaf.tensors
        size = tensor.end - tensor.start
        checked = first = 0
        while first * BLOCK_BYTES < size:
            stop = min(block_count(size), first + min(first + 1, _MOST_BLOCKS))
            if stop > checked:
                _, checked = shard.check_blocks(tensor, first, stop)
            end = tensor.start + min(size, stop * BLOCK_BYTES)
            data = shard.read(tensor.start + first * BLOCK_BYTES, end)
            piece = np.frombuffer(data, leaf.type.host_dtype)
            if first == 0 and isinstance(part.tree, Packed) and piece[0] != 0:
                fault = damaged(f"the offsets of {core.show(path)} do not start at 0")
                raise cannot_load(shard.path, fault)
            yield piece
            first = stop

    def _markers(self, parts: list[_Subtree], dtype: str, axes: Shape, path: Path) -> LeafReader:
        stored = {part.shard: core.marker_of(part.tree) for part in parts}
        return LeafReader(self._shards, stored, leaf_type("numpy", dtype), axes, path)


def _masked_template(parts: list[_Subtree]) -> Tree:
    """An empty node of the class that joining these Masked parts would give."""
    if not parts or not all([isinstance(part.tree, Windows) for part in parts]):
        return core.make_masked(None, None)
    befores = {core.before_of(part.tree) for part in parts}
    return core.make_windows(None, None, befores.pop() if len(befores) == 1 else None)


def _common_library(types: Iterable[LeafType]) -> str:
    """The library that all the types have, or else NumPy."""
    libraries = {x.library for x in types}
    return libraries.pop() if len(libraries) == 1 else "numpy"


def _nearest_type(library: str, dtype: str) -> LeafType:
    if library == "jax":  # It may have no 64-bit dtypes.
        dtype = backends.load("jax").nearest_dtype(dtype)
    return leaf_type(library, dtype)


def _marker_output(parts: list[_Subtree], values: TreeReader, dtype: str, path: Path) -> OutputLeaf:
    """A marker goes to the one library that it was saved from, or else to that of its values."""
    types = [core.marker_of(part.tree).type for part in parts if not part.is_empty]
    if len({x.library for x in types}) != 1:
        types = [output.type for output in values.outputs() if output.type.library != "numpy"]
    return OutputLeaf(path, _nearest_type(_common_library(types), dtype))
