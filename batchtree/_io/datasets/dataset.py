"""`Dataset`: the rows of many saved files, read when they are asked for."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Set
from itertools import groupby
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from ... import _core as core
from ..._backends.dtypes import Array, Shape
from ..._core import Container, PathLike, Tree, Windows
from ..._display.html import render_store
from ..._display.rows import FIRST_ROWS
from ..._display.words import counted, one_line
from ..._ops.index import is_path, select_rows
from ..._ops.on_disk import OnDisk
from ..._ops.selection import Selection, checked_positions, plain_positions
from ..._records.spec import Spec, outline
from ..files import file_name
from .reduce import reduce_rows
from .rows import Rows
from .sizes import PART_ROWS, read_in_parts
from .store import Source, Store, open_store
from .windows import read_windows

Member: TypeAlias = str | os.PathLike[str] | OnDisk

_USAGE = "bt.Dataset(folder), or bt.Dataset(paths) with a list"
#: `describe` reads parts of about this size.
_PART_BYTES = 2**24
_NAMES_SHOWN = 6


class Dataset(OnDisk):
    """The rows of a folder that `save_dataset` wrote, or of a list of saved files.

    `ds[idx]`, for an int, a slice, an index array or a mask, reads only those rows, and gives a
    tree in memory. A DataLoader, `split`, `windows`, `reduce` and `describe` take a Dataset as it
    is. `subset`, `shuffle`, `chunk`, `select`, `drop` and `distributed.shard` give a *view*: a
    Dataset of some of the rows or fields, of which none has been read yet. A Dataset pickles as its
    paths and row numbers, and may be read from threads and from forked or spawned workers.

    Args:
        source: A folder, or a list of files, folders and Datasets, whose rows follow in that order.
        fields: The paths to read. By default, all.
        packed: Whether lists come as Packed. Otherwise they are Raggeds, shrunk to fit. By default
            they are packed only if a Dataset in `source` packs them.

    Raises:
        ValueError: If a file is damaged, replaced or foreign, if two files conflict, or if the
            folder's writer did not finish.
        FileNotFoundError: If a file is missing.

    Examples:
        >>> bt.save(bt.collate([{"id": 1, "tokens": [5, 6]}]), "a.safetensors")
        >>> bt.save(bt.collate([{"id": 2, "tokens": [], "label": "x"}]), "b.safetensors")
        >>> ds = bt.Dataset(["a.safetensors", "b.safetensors"])
        >>> ds
        Dataset(2 rows in 2 files: id, label, tokens)
        >>> bt.to_list(ds[[1, 0]])
        [{'id': 2, 'label': 'x', 'tokens': []}, {'id': 1, 'label': None, 'tokens': [5, 6]}]
    """

    def __init__(
        self,
        source: Member | Iterable[Member],
        *,
        fields: Iterable[PathLike] | None = None,
        packed: bool | None = None,
    ) -> None:
        members = _members_of(source)
        paths = None if fields is None else core.as_paths(fields)
        if paths == []:
            raise ValueError("`fields` is empty. Name a field, or pass None for all.")
        if packed is None:
            packed = any([isinstance(x, Dataset) and x._is_packed for x in members])
        self._is_packed: bool = packed
        self._store, self._rows = _joined(members, paths)

    def __getstate__(self) -> dict[str, Any]:
        sources = [tuple(source) for source in self._store.sources]
        return {**vars(self), "_store": sources, "_rows": self._rows.pieces}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "_store" in state:
            store = open_store([Source(*source) for source in state["_store"]])
            rows = Rows(state["_rows"])
        else:  # As the second release wrote it: one source, and one range of rows.
            source = Source(tuple(state.pop("_sources")), state.pop("_checksums"))
            store = open_store([source], state.pop("_fields"))
            rows = Rows([state["_rows"]])
        vars(self).update(state, _store=store, _rows=rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        keys = core.children_of(self._store.no_rows) or {}
        names = [one_line(core.dotted((key,)), 32) for key in keys]
        if len(names) > _NAMES_SHOWN:
            names = [*names[:_NAMES_SHOWN], "..."]
        shown = ", ".join(names)
        size = self._size_in_words()
        return f"Dataset({size}: {shown})" if shown else f"Dataset({size})"

    def _repr_html_(self) -> str:
        # The files that hold the first rows may have far larger rows than the other files.
        owners = self._store.shard_numbers(self._numbers(slice(FIRST_ROWS)))
        return render_store(
            f"Dataset of {self._size_in_words()}",
            fields=((core.dotted(path), kind) for path, kind in outline(self.spec)),
            size=len(self),
            row_bytes=self._store.row_bytes[owners].max(initial=0),
            read=lambda count: self._store.in_libraries(self._read(slice(min(count, FIRST_ROWS)))),
        )

    def _size_in_words(self) -> str:
        return f"{counted(len(self), 'row')} in {counted(len(self._store.shards), 'file')}"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        # Every function calls this on an unknown object, so none takes a Dataset for a leaf.
        raise TypeError(
            "A Dataset is on disk, and is no tree or array. Read rows with ds[idx] or ds[:], or "
            "go through them with bt.split(ds, size). Its spec is ds.spec."
        )

    @property
    def spec(self) -> Spec:
        """What one row looks like. Every read passes `check` against it.

        Examples:
            >>> bt.save_dataset([bt.Batch(x=[1]), bt.Batch(x=[2], y=[0.5])], "steps")
            >>> bt.Dataset("steps").spec
            Spec(
              x: int64[]
              y: optional float64[]
            )
        """
        return self._store.spec

    @core.breaks_graph
    def lengths(self, path: PathLike) -> Array:
        """The length of each row's list at `path`, as a NumPy array. No item is read.

        An absent list has 0. For lists of lists, these are the outermost.

        Examples:
            >>> bt.save_dataset([bt.Batch(tokens=bt.pad([[5, 6], [], [7]]))], "lines")
            >>> bt.Dataset("lines").lengths("tokens")
            array([2, 0, 1])
        """
        store = self._store
        keys = core.resolve_path(store.no_rows, path)
        of_no_rows = store.reader.lengths(keys, store.runs_of(range(0)), None)
        if of_no_rows is None:
            raise TypeError(f"{core.show(keys)} holds no lists. Name a field that does.")
        out = np.empty((len(self), *of_no_rows.shape[1:]), np.int64)
        for start in range(0, len(self), PART_ROWS):
            part = slice(start, start + PART_ROWS)
            out[part] = store.reader.lengths(keys, store.runs_of(self._numbers(part)), None)
        return out

    @core.breaks_graph
    def subset(self, idx: Any) -> Self:
        """A Dataset of the rows at a slice, an index array or a mask. No row is read.

        It has this Dataset's spec, and shares its open files. The positions are copied.

        Examples:
            >>> bt.save_dataset([bt.Batch(tokens=bt.pad([[5, 6], [], [7]]))], "mixed")
            >>> ds = bt.Dataset("mixed")
            >>> not_empty = ds.subset(ds.lengths("tokens") > 0)
            >>> len(not_empty), bt.to_list(not_empty[:].tokens)
            (2, [[5, 6], [7]])
        """
        idx = self._checked_index(idx)
        if isinstance(idx, slice):
            return self._view(_rows=self._rows.sliced(idx))
        if np.ndim(idx) != 1:
            raise ValueError(
                "`subset` takes a slice, a mask, or positions along one axis; got positions of "
                f"shape {np.shape(idx)}. For one row, pass [i]."
            )
        return self._view(_rows=Rows([self._rows.at(idx)]))

    @core.breaks_graph
    def __getitem__(self, idx: Any) -> Any:
        idx = self._checked_index(idx)
        if isinstance(idx, int):
            one_row = self._read(slice(idx, idx + 1))
            return self._store.in_libraries(select_rows(one_row, 0))
        if isinstance(idx, slice) or idx.ndim == 1:
            return self._finished(self._read(idx))
        return self._finished(self._read(idx.reshape(-1)), batch_shape=idx.shape)

    def __getitems__(self, indices: Iterable[Any]) -> Any:
        """One minibatch of a DataLoader, from one read. It must be a sequence of its rows."""
        indices = list(indices)
        positions = plain_positions(indices, len(self))
        if positions is None or self._makes_its_own_rows():
            return [self[i] for i in indices]
        tree = self._read(positions % len(self))
        if isinstance(tree, Container):
            return self._finished(tree)
        # Iterating a tuple or a dataclass would not give its rows.
        return [self._store.in_libraries(select_rows(tree, i)) for i in range(len(indices))]

    def _makes_its_own_rows(self) -> bool:
        return type(self).__getitem__ is not Dataset.__getitem__

    def _view(self, **changes: Any) -> Self:
        view = object.__new__(type(self))
        vars(view).update(vars(self), **changes)
        return view

    def _batchtree_pick(self, pick: Callable[[Tree], Tree]) -> Self:
        parts = core.parts_of(pick(self._store.no_rows))
        # In a tuple, None holds the place of a field that is left out.
        kept = {path for path, x in parts[1:] if x is not None or isinstance(path[-1], str)}
        return self._view(_store=self._store.keeping(kept))

    @core.breaks_graph
    def _batchtree_reduce(self, op: str, axes: Shape | None, empty: Any, ddof: int) -> Tree:
        return reduce_rows(
            self._store,
            self._rows,
            lambda idx: self._finished(self._read(idx)),
            op,
            axes,
            empty,
            ddof,
        )

    @core.breaks_graph
    def _batchtree_windows(self, at: Any, before: Any, after: Any, ends: Any) -> Windows:
        return read_windows(self._store, self._rows, at, before, after, ends)

    def _batchtree_parts(self) -> Iterator[Tree]:
        """All rows in parts of a bounded size, with lists packed. There is at least one part."""
        yield self._store.in_libraries(self._store.no_rows)
        for part in read_in_parts(self._store, self._rows, _PART_BYTES):
            yield self._store.in_libraries(part)

    def _checked_index(self, idx: Any) -> Any:
        """A user's index as a slice, or as an int or array of positions in `range(len(self))`."""
        if type(idx) is np.ndarray and idx.dtype.kind == "i" and idx.ndim == 1:
            return checked_positions(idx, 0, len(self))
        if is_path(idx):
            raise TypeError(
                f"A Dataset is indexed by rows, got the path {core.show(idx)}. Pick fields with "
                "`select`, or when you open it, with `fields`."
            )
        if idx is None or idx is Ellipsis or isinstance(idx, tuple):
            raise TypeError(
                f"A Dataset takes an int, a slice, an index array or a mask; got {idx!r}. Read "
                "the rows first, and index those further."
            )
        stand_in = np.empty((len(self), 0), bool)  # It has as many rows, and takes no memory.
        selection = Selection(core.flatten(stand_in), idx)
        (part,) = selection.parts or [selection.traced_mask]
        if isinstance(part, slice):
            return part
        if hasattr(part, "ndim"):
            fix = "Read it outside the traced function."
            return core.concrete(part, "Reading a Dataset", fix).astype(np.int64, copy=False)
        return range(len(self))[part]

    def _numbers(self, idx: slice | Array) -> range | Array:
        """The numbers in the files of the rows at a slice, or at positions that are in range."""
        return self._rows.sliced(idx).numbers() if isinstance(idx, slice) else self._rows.at(idx)

    def _read(self, idx: slice | Array) -> Tree:
        """The rows at a slice or at positions, with NumPy leaves and with lists packed."""
        return self._store.read(self._numbers(idx))

    def _finished(self, tree: Tree, batch_shape: Shape | None = None) -> Tree:
        """What `_read` gave, as the user gets it. The rows take the `batch_shape`, if given."""
        if self._store.has_lists and not self._is_packed:
            try:
                tree = core.pad_every_packed(tree)
            except ValueError as error:  # The limit on padding.
                raise ValueError(
                    f"{error} A Dataset pads nothing if opened with packed=True."
                ) from None
        if batch_shape is not None:
            tree = select_rows(tree, np.arange(math.prod(batch_shape)).reshape(batch_shape))
        return self._store.in_libraries(tree)


def _members_of(source: Any) -> list[Any]:
    """What `source` holds: Datasets, and a Source for each run of paths between them."""
    if isinstance(source, Set):
        raise TypeError("`source` is a set, so its rows would have no fixed order. Sort it.")
    is_one = isinstance(source, (str, bytes, os.PathLike, Dataset))
    is_many = isinstance(source, Iterable) and not is_one
    members: list[Any] = []
    for is_dataset, run in groupby(source if is_many else [source], _is_dataset):
        alike = list(run)
        members += alike if is_dataset else [Source(tuple(map(_absolute_path, alike)))]
    if not members:
        raise ValueError("`source` names no files. If a pattern found them, check the pattern.")
    return members


def _is_dataset(member: Any) -> bool:
    if isinstance(member, Dataset) and member._makes_its_own_rows():
        raise TypeError(
            f"`source` holds a {type(member).__name__}, whose own __getitem__ would be passed "
            "over. Use plain Datasets, or torch's ConcatDataset."
        )
    return isinstance(member, Dataset)


def _absolute_path(path: Any) -> str:
    """A user's path made absolute, since the working folder may change, or differ in a worker."""
    name = file_name(path, _USAGE, "source")
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def _joined(members: list[Any], fields: list[PathLike] | None) -> tuple[Store, Rows]:
    """One Store for some Datasets and Sources, and their rows in it, end to end."""
    groups = [x._store.sources if isinstance(x, Dataset) else (x,) for x in members]
    # Views of one Dataset have the same sources, which are opened only once.
    first_source: dict[tuple[Source, ...], int] = {}
    sources: list[Source] = []
    for group in groups:
        if group not in first_source:
            first_source[group] = len(sources)
            sources += group
    is_open = len(first_source) == 1 and fields is None and isinstance(members[0], Dataset)
    store = members[0]._store if is_open else open_store(sources, fields)
    pieces = []
    for member, group in zip(members, groups):
        i = first_source[group]
        start, stop = store.source_offsets[i : i + 2].tolist()
        if isinstance(member, Dataset):
            pieces += member._rows.shifted_pieces(start)
        else:
            pieces.append(range(start, stop))
    return store, Rows(pieces)
