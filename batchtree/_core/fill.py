"""What goes where there is no data: the `fill` argument, and the limit on padding."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Array, Shape, dtypes
from .._tree.paths import PathLike, all_paths, find, is_under, show, unknown_path
from .._tree.protocol import Path, Tree
from .casting import cast_like, fit_number
from .tracing import concrete

_MAX_PADDED_BYTES = 2 * 2**30
_MIN_DATA_SHARE = 0.05


class Fill:
    """A scalar or `{path: value}`, resolved against the trees that it fills."""

    def __init__(self, fill: Any, *trees: Tree) -> None:
        self._by_path: dict[Path, Any] = {}
        self._scalar = None
        if isinstance(fill, Mapping):
            self._by_path = {_resolve(trees, path): _scalar(value) for path, value in fill.items()}
        else:
            self._scalar = _scalar(fill)

    def covers(self, path: Path) -> bool:
        """Whether a value was given for this path."""
        return self._scalar is not None or is_under(path, self._by_path)

    def value(self, path: Path, leaf: Array) -> Any:
        """The filler for this leaf, as `Backend.full` takes it."""
        name = backends.dtype_name(leaf)
        for end in range(len(path), -1, -1):
            if path[:end] in self._by_path:
                return _fitted(self._by_path[path[:end]], name, leaf, path)
        # A scalar is meant for the fields of its own sort: -1 is not True, and not a string.
        if name == "bool":
            return True if self._scalar is True else None
        if dtypes.is_number(name):
            return _fitted(self._scalar, name, leaf, path)
        is_own_sort = isinstance(self._scalar, (str, bytes)) and dtypes.kind(name) in "OUS"
        is_own_sort |= isinstance(self._scalar, np.generic) and dtypes.kind(name) in "Mm"
        return _fitted(self._scalar, name, leaf, path) if is_own_sort else None


def _resolve(trees: tuple[Tree, ...], path: PathLike) -> Path:
    for tree in trees:
        keys = find(tree, path)
        if keys is not None:
            return keys
    raise KeyError(unknown_path(path, {known: 0 for tree in trees for known in all_paths(tree)}))


def _scalar(value: Any) -> Any:
    if not backends.is_array(value):
        return value
    if value.ndim:
        raise TypeError(f"A fill is a scalar or {{path: scalar}}, got shape {tuple(value.shape)}.")
    known = concrete(value, "A fill", "Pass a Python number, or choose with bt.where.")
    return known[()] if known.dtype.kind in "Mm" else known.item()


def _fitted(value: Any, name: str, leaf: Array, path: Path) -> Any:
    if value is None or name == "object":
        return value
    if not dtypes.is_number(name):
        return cast_like(backends.as_array(value), leaf, path)
    # Plain zeros come from the allocator for free.
    return (
        None if isinstance(value, int) and not value else fit_number(value, name, path, "The fill")
    )


def byte_size(leaf: Array, shape: Shape | None = None) -> int:
    """The bytes that `leaf` takes, or would take with another shape."""
    itemsize: int = backends.as_array(leaf).dtype.itemsize
    return itemsize * math.prod(backends.shape_of(leaf) if shape is None else shape)


def is_wasteful(padded_bytes: int, data_bytes: int) -> bool:
    """Whether one long outlier has made the padding huge."""
    return padded_bytes > _MAX_PADDED_BYTES and data_bytes < _MIN_DATA_SHARE * padded_bytes


def padding_error(padded_bytes: int, data_bytes: int, path: Path) -> ValueError:
    return ValueError(
        f"Padding {show(path)} would take {padded_bytes / 2**30:,.1f} GiB, of which only "
        f"{data_bytes / padded_bytes:.2%} is data. Truncate the longest lists, batch lists of "
        "similar length together, or ask for it with bt.pad(items, length=...)."
    )


def check_padding(padded_bytes: int, data_bytes: int, path: Path) -> None:
    if is_wasteful(padded_bytes, data_bytes):
        raise padding_error(padded_bytes, data_bytes, path)
