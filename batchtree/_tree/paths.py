"""Paths: finding, naming and listing the places in a tree.

A path looks through a Ragged or Masked: `values`, `lengths` and `valid` are not part of it.
"""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from .. import _backends as backends
from .protocol import Key, Path, Tree, WrapperNode, children_of, is_constant, marker_of

PathLike: TypeAlias = str | tuple[Key, ...]
_MAX_NAMES = 12


def dotted(path: PathLike) -> str:
    return path if isinstance(path, str) else ".".join([str(key) for key in path])


def show(path: PathLike) -> str:
    """A path as error messages name it."""
    return f"'{dotted(path)}'" if path else "the value"


def show_all(names: Iterable[Any]) -> str:
    shown = [show(name if isinstance(name, (str, tuple)) else (name,)) for name in names]
    more = f" and {len(shown) - _MAX_NAMES} more" if len(shown) > _MAX_NAMES else ""
    return (", ".join(shown[:_MAX_NAMES]) or "none") + more


def as_paths(paths: Any) -> list[PathLike]:
    """One dotted string, or an iterable of paths, as a list of paths."""
    return [paths] if isinstance(paths, str) else list(paths)


def splits(path: PathLike) -> list[tuple[Key, PathLike]]:
    """The ways to read a path as a first key and a rest, the longest key first."""
    if isinstance(path, tuple):
        return [(path[0], path[1:])]
    if not isinstance(path, str):
        raise TypeError(
            f"A path is a dotted string or a tuple of keys, got {type(path).__name__} {path!r}."
        )
    words = path.split(".")
    prefixes = [(".".join(words[:i]), ".".join(words[i:])) for i in range(len(words) - 1, 0, -1)]
    return [(path, ()), *prefixes]


def unwrapped(tree: Tree) -> Tree:
    while isinstance(tree, WrapperNode):
        tree = tree.values
    return tree


def match_key(container: Tree, key: Key) -> Key | None:
    """The key of the child that `key` names: in a tuple, a position or a field name."""
    if not isinstance(container, (tuple, list)):
        children = container if isinstance(container, Mapping) else children_of(container)
        return key if children is not None and key in children else None
    names = getattr(container, "_fields", ())
    if key in names:
        return int(names.index(key))
    if isinstance(key, str):
        if not key.isdecimal():
            return None
        key = int(key)
    return key % len(container) if -len(container) <= key < len(container) else None


def find(tree: Tree, path: PathLike) -> Path | None:
    """The keys that `path` stands for in this tree, or None if it is not there."""
    if path == ():
        return ()
    container = unwrapped(tree)
    for head, rest in splits(path):
        key = match_key(container, head)
        if key is not None:
            tail = find((children_of(container) or {})[key], rest)
            if tail is not None:
                return (key, *tail)
    return () if path == "" else None


def resolve(tree: Tree, path: PathLike) -> Path:
    """As `find`, but an unknown path raises."""
    keys = find(tree, path)
    if keys is None:
        raise KeyError(unknown_path(path, all_paths(tree)))
    return keys


def unknown_path(path: PathLike, known: Iterable[PathLike]) -> str:
    names = [dotted(other) for other in known]
    wanted = dotted(path)
    nearest = [name for name in names if name.endswith(f".{wanted}")]
    if not backends.is_compiling():  # It cannot trace difflib, and `hasattr` comes through here.
        nearest += difflib.get_close_matches(wanted, names, n=1)
    hint = f"Did you mean {show(nearest[0])}?" if nearest else f"The fields are {show_all(names)}."
    return f"There is no field '{wanted}'. {hint}"


def all_paths(tree: Tree, path: Path = ()) -> list[Path]:
    """The path of every field and subtree."""
    paths: list[Path] = []
    for key, child in (children_of(unwrapped(tree)) or {}).items():
        paths += [(*path, key), *all_paths(child, (*path, key))]
    return paths


def is_under(path: Path, prefixes: Iterable[Path]) -> bool:
    return any(path[: len(prefix)] == prefix for prefix in prefixes)


class Place(NamedTuple):
    """A leaf and where it is."""

    path: Path
    leaf: Any
    #: The Ragged or Masked whose marker this leaf is, or None for data.
    marks: WrapperNode | None
    #: Whether the leaf lies inside a Ragged or Masked.
    wrapped: bool


def places(tree: Tree, path: Path = (), wrapped: bool = False) -> list[Place]:
    """Every leaf in flattening order: the slow second walk that explains a tree by path."""
    if is_constant(tree):
        return []
    if isinstance(tree, WrapperNode):
        return [*places(tree.values, path, True), Place(path, marker_of(tree), tree, True)]
    children = children_of(tree)
    if children is None:
        return [Place(path, tree, None, wrapped)]
    found: list[Place] = []
    for key, child in children.items():
        found += places(child, (*path, key), wrapped)
    return found
