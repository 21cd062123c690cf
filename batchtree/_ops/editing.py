"""Putting fields into a tree and taking them out, through Raggeds and Maskeds too."""

from collections.abc import Callable
from typing import Any

from .. import _backends as backends
from .._backends import shape_of
from .._core.coerce import plain_key
from .._core.indexing import read_keys
from .._core.mapping import require_same_lengths
from .._core.padding import align_wrappers, resized_values
from .._core.pairing import model_container
from .._core.presence import inner_shape, keep_present, max_len, require_leading
from .._tree.paths import PathLike, find, match_key, show, splits, unwrapped
from .._tree.protocol import (
    BatchNode,
    MaskedNode,
    Path,
    RaggedNode,
    Sentinel,
    Tree,
    WrapperNode,
    children_of,
    kind_name,
    make_batch,
    map_children,
    marker_of,
    rewrap,
    with_children,
)

#: What `keep_parts` gives for a tree of which nothing is kept.
NOTHING = Sentinel()


def keep_parts(tree: Tree, keeps: Callable[[Path, Tree], bool | None], path: Path = ()) -> Tree:
    """The parts for which `keeps` is true. It answers None to be asked about their children."""
    verdict = keeps(path, tree)
    if verdict is not None:
        return tree if verdict else NOTHING
    if isinstance(tree, WrapperNode):
        values = keep_parts(tree.values, keeps, path)
        return NOTHING if values is NOTHING else rewrap(tree, values, marker_of(tree))
    children = children_of(tree) or {}
    kept = {key: keep_parts(child, keeps, (*path, key)) for key, child in children.items()}
    kept = {key: child for key, child in kept.items() if child is not NOTHING}
    return with_children(tree, kept) if kept else NOTHING


def without(tree: Tree, keys: Path) -> Tree:
    """The tree without the field at `keys`. Its parent stays, even if it is left empty."""
    if isinstance(tree, WrapperNode):
        return rewrap(tree, without(tree.values, keys), marker_of(tree))
    children = dict(children_of(tree) or {})
    if len(keys) == 1:
        children.pop(keys[0], None)
    elif children.get(keys[0]) is not None:
        children[keys[0]] = without(children[keys[0]], keys[1:])
    return with_children(tree, children)


def keys_for_writing(tree: Tree, path: PathLike) -> Path:
    """The keys of a path that need not exist yet. Existing keys win, dots and all."""
    if path == ():
        return ()
    found = find(tree, path)
    if found:
        return found
    container = unwrapped(tree)
    ways = splits(path)
    for head, rest in ways:
        key = match_key(container, head)
        if key is not None:
            return (key, *keys_for_writing((children_of(container) or {})[key], rest))
    head, rest = ways[-1]
    return (head, *keys_for_writing(None, rest))


def with_field(tree: Tree, keys: Path, value: Tree, path: Path = ()) -> Tree:
    """The tree with `value` at `keys`."""
    if not keys:
        return value
    if isinstance(tree, WrapperNode):
        inner = _as_values_of(tree, value, (*path, *keys))
        return rewrap(tree, with_field(tree.values, keys, inner, path), marker_of(tree))
    tree = make_batch({}) if tree is None else tree
    children, key = children_of(tree), keys[0]
    if children is None or (isinstance(tree, (tuple, list)) and key not in children):
        raise TypeError(
            f"{show((*path, *keys))} cannot be set, as {show(path)} is {kind_name(tree)}. Replace "
            f"{show(path)} whole."
        )
    if key not in children:
        key = plain_key(key, path)
    child = with_field(children.get(key), keys[1:], value, (*path, key))
    return with_children(tree, {**children, key: child})


def _as_values_of(node: WrapperNode, value: Tree, path: Path) -> Tree:
    """`value` in the form that lies inside `node`."""
    if children_of(value) is not None:
        return map_children(lambda key, x: _as_values_of(node, x, (*path, key)), value)
    marker = marker_of(node)
    if isinstance(value, WrapperNode) and shape_of(marker_of(value)) == shape_of(marker):
        if isinstance(node, RaggedNode) and isinstance(value, RaggedNode):
            require_same_lengths(marker, value.lengths, None, path)
            return resized_values(value, max_len(node))
        if isinstance(node, MaskedNode) and isinstance(value, MaskedNode):
            if _same_marker(marker, value.valid):
                return value.values
            lost = keep_present(value.valid, ~backends.as_array(marker))
            if not backends.is_traced(lost) and backends.host(lost).any():
                raise ValueError(
                    f"{show(path)} has values in rows where the Masked around it is absent, and "
                    "they would be lost. Put the field beside the Masked instead."
                )
    fix = "Pass a value with the same lengths or validity, or an array of the padded shape."
    require_leading(value, inner_shape(node), path, fix)
    return value


def _same_marker(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if backends.is_traced(a) or backends.is_traced(b) or shape_of(a) != shape_of(b):
        return False
    return bool((backends.host(a) == backends.host(b)).all())


def opened(tree: Tree) -> Tree:
    """A Ragged or Masked of fields as fields that are each one; anything else as it is."""
    inner = unwrapped(tree)
    children = children_of(inner)
    if inner is tree or children is None:
        return tree
    return with_children(inner, {key: read_keys(tree, (key,)) for key in children})


def merged(old: Tree, new: Tree, in_tuple: bool = False) -> Tree:
    """`new` laid over `old`, at every depth."""
    if in_tuple and new is None:  # The hole that `partition` or `select` left in a tuple.
        return old
    if not _both_have_fields(unwrapped(old), unwrapped(new)):
        return new
    are_wrapped_alike = isinstance(old, WrapperNode) and type(old) is type(new)
    if are_wrapped_alike and _same_marker(marker_of(old), marker_of(new)):
        old, new = align_wrappers([old, new], ())
        return rewrap(new, merged(old.values, new.values), marker_of(new))
    old, new = opened(old), opened(new)
    children = dict(children_of(old) or {})
    for key, child in (children_of(new) or {}).items():
        children[key] = merged(children.get(key), child, isinstance(new, tuple))
    return with_children(model_container([old, new]), children)


def _both_have_fields(a: Tree, b: Tree) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b)
    return isinstance(a, BatchNode) and isinstance(b, BatchNode)
