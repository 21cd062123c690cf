"""Reading rows and fields."""

from collections.abc import Iterator
from typing import Any

from .. import _backends as backends
from .._tree.engine import Flat, flatten, rebuild, traits_of
from .._tree.paths import PathLike, resolve
from .._tree.protocol import (
    MaskedNode,
    Path,
    Tree,
    WrapperNode,
    children_of,
    is_constant,
    marker_of,
    rewrap,
)
from .._tree.shapes import length_of
from .presence import collapsed
from .selection import Selection, traced_mask_error
from .tracing import may_break_graph

# Iteration makes this many rows' views at a time, which is faster than one by one.
_BLOCK = 256


def select_rows(tree: Tree, idx: Any) -> Tree:
    flat = flatten(tree)
    cls = type(idx)
    if cls is slice and (idx.step is None or idx.step > 0) and flat.leaves:
        if flat.length is None:
            length_of(tree, flat)
        leaves = _each_at(flat, idx)
        return rebuild(flat, leaves, leaves[0].shape[0], flat.traits)
    traits = flat.traits or traits_of(flat)
    backend = traits[0]
    if backend is not None and cls is not tuple and idx is not None and idx is not Ellipsis:
        length = length_of(tree, flat) if flat.length is None else flat.length
        if cls is int:
            if -length <= idx < length:
                return rebuild(flat, _each_at(flat, idx), None, traits)
        else:
            if flat.suits_take is None:
                flat.suits_take = flat.cached and backend.suit_take(flat.leaves)
            taken = backend.take_rows(flat.leaves, idx, flat.suits_take)
            if taken is not None:
                return rebuild(flat, taken, idx.shape[0], traits)
    return _select_generally(tree, flat, idx)


def _each_at(flat: Flat, idx: int | slice) -> list[Any]:
    # Not a comprehension: torch.compile makes a constant of a slice that one captures.
    leaves = []
    for leaf in flat.leaves:
        leaves.append(leaf[idx])
    return leaves


@may_break_graph
def _select_generally(tree: Tree, flat: Flat, idx: Any) -> Tree:
    selection = Selection(tree, flat, idx)
    if selection.traced_mask is not None:
        raise traced_mask_error()
    arrays = [backends.as_array(leaf) for leaf in flat.leaves]
    return rebuild(flat, [backends.of(x).index(x, selection.parts_for(x)) for x in arrays])


def iterate_rows(tree: Tree) -> Iterator[Tree]:
    """The rows, one by one. A record is refused at once, not at the first step."""
    flat = flatten(tree)
    length = length_of(tree, flat)
    if traits_of(flat)[0] is None:
        return (_select_generally(tree, flat, i) for i in range(length))
    return (
        rebuild(flat, row, None, flat.traits)
        for start in range(0, length, _BLOCK)
        for row in zip(*[leaf[start : start + _BLOCK] for leaf in flat.leaves])
    )


def is_path(key: Any) -> bool:
    """Whether `tree[key]` reads a field, and does not select rows."""
    if isinstance(key, tuple):
        return any([isinstance(part, str) for part in key])
    return isinstance(key, str)


def read_path(tree: Tree, path: PathLike) -> Tree:
    return read_keys(tree, resolve(tree, path))


def read_keys(tree: Tree, keys: Path) -> Tree:
    """The subtree at `keys`, still inside every Ragged and Masked on the way to it."""
    if not keys:
        return tree
    if not isinstance(tree, WrapperNode):
        return read_keys((children_of(tree) or {})[keys[0]], keys[1:])
    inner = read_keys(tree.values, keys)
    if is_constant(inner):
        return inner
    node = rewrap(tree, inner, marker_of(tree))
    return collapsed(node) if isinstance(node, MaskedNode) else node
