"""Filling the padding and the absent values of a tree."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes
from .._backends.dtypes import Array
from .casting import cast_like, fit_number
from .flat import flatten, places_of, rebuild
from .kinds import PACKED
from .masks import keep_present
from .names import Path, PathLike
from .node import Tree
from .paths import all_paths, find_path, is_under, unknown_path
from .presence import Presence
from .tracing import concrete


class Fill:
    """A user's `fill=`: None, a scalar, or `{path: scalar}` with paths that are in `trees`."""

    def __init__(self, fill: Any, *trees: Tree) -> None:
        self._by_path: dict[Path, Any] = {}
        self._scalar = None
        if isinstance(fill, Mapping):
            self._by_path = {_resolve(trees, path): _as_scalar(x) for path, x in fill.items()}
        else:
            self._scalar = _as_scalar(fill)

    def covers(self, path: Path) -> bool:
        """Whether a value was given for this path."""
        return self._scalar is not None or is_under(path, self._by_path)

    def given_for(self, path: Path) -> Any:
        """The value for this path as it was given, fitted to no dtype."""
        for end in range(len(path), -1, -1):  # The longest path that was given wins.
            if path[:end] in self._by_path:
                return self._by_path[path[:end]]
        return self._scalar

    def has_value_for(self, path: Path, leaf: Array) -> bool:
        """Whether this leaf gets the user's value. A leaf whose dtype does not suit gets zeros."""
        if is_under(path, self._by_path):
            return True
        if self._scalar is None:
            return False
        name = backends.dtype_name(leaf)
        if name == "bool":
            return self._scalar is True or self._scalar == 0
        # Objects get None, which says by itself that there is no value.
        return name == "object" or dtypes.is_number(name) or self.value(path, leaf) is not None

    def value(self, path: Path, leaf: Array) -> Any:
        """The filler for this leaf, as `Backend.full` takes it. None stands for zeros."""
        name = backends.dtype_name(leaf)
        if self._by_path:
            return _fit_to_dtype(self.given_for(path), name, leaf, path)
        # A scalar is only for the fields whose dtype it suits: -1 is not True, and not a string.
        if name == "bool":
            return True if self._scalar is True else None
        if dtypes.is_number(name):
            return _fit_to_dtype(self._scalar, name, leaf, path)
        are_strings = isinstance(self._scalar, (str, bytes)) and dtypes.kind(name) in "OUS"
        are_times = isinstance(self._scalar, np.generic) and dtypes.kind(name) in "Mm"
        return _fit_to_dtype(self._scalar, name, leaf, path) if are_strings or are_times else None


def _resolve(trees: tuple[Tree, ...], path: PathLike) -> Path:
    for tree in trees:
        keys = find_path(tree, path)
        if keys is not None:
            return keys
    distinct_paths = {existing: None for tree in trees for existing in all_paths(tree)}
    raise KeyError(unknown_path(path, distinct_paths))


def _as_scalar(value: Any) -> Any:
    if not backends.is_array(value):
        return value
    if value.ndim:
        raise TypeError(f"A fill is a scalar or {{path: scalar}}, got shape {tuple(value.shape)}.")
    on_host = concrete(value, "A fill", "Pass a Python number, or choose with bt.where.")
    is_time = on_host.dtype.kind in "Mm"  # `item` would turn nanoseconds into a bare integer.
    return on_host[()] if is_time else on_host.item()


def _fit_to_dtype(value: Any, name: str, leaf: Array, path: Path) -> Any:
    if value is None or name == "object":
        return value
    if not dtypes.is_number(name):
        return cast_like(backends.as_array(value), leaf, path)
    if isinstance(value, int) and not value:
        return None  # Plain zeros come from the allocator for free.
    return fit_number(value, name, path, "The fill")


def fill_absent(tree: Tree, fill: Fill, path: Path = ()) -> Tree:
    """The tree with `fill` in all padding and absent values, and absent rows' markers zeroed."""
    flat = flatten(tree)
    places, leaves = places_of(flat), list(flat.leaves)
    presence = Presence(places, flat.leaves)
    for i, place in enumerate(places):
        if place.marker_kind is None and place.markers_above:
            filler = fill.value((*path, *place.path), backends.as_array(leaves[i]))
            leaves[i] = keep_present(leaves[i], presence.of(i), filler)
        elif place.marker_kind is not None and place.marker_kind is not PACKED:
            leaves[i] = keep_present(leaves[i], presence.of(i))  # Not offsets, which must rise.
    return rebuild(flat, leaves)


def ignoring_padding(fn: Callable[[list[Tree]], Tree], trees: Sequence[Tree]) -> Tree:
    """`fn(trees)`. A ValueError may be about padding, so then `fn` is retried with that zeroed."""
    try:
        return fn(list(trees))
    except ValueError:
        if not any([flatten(tree).plan.kinds for tree in trees]):
            raise
    return fn([fill_absent(tree, Fill(None)) for tree in trees])
