"""Which values inside a Ragged or Masked are present, and ways to keep the others out of sight."""

from collections.abc import Callable
from typing import Any

from .. import _backends as backends
from .._backends import Array, Shape, dtypes, rank_of, shape_of
from .._tree.engine import flatten
from .._tree.paths import show
from .._tree.protocol import (
    MaskedNode,
    Path,
    RaggedNode,
    Tree,
    WrapperNode,
    is_constant,
    is_leaf,
    map_children,
    marker_of,
    rewrap,
)
from .fill import Fill
from .tracing import concrete


def home_leaf(tree: Tree) -> Any:
    """The leaf whose library a new marker should share: NumPy's only if there is no other."""
    for leaf in flatten(tree).leaves:
        if backends.of(leaf) is not backends.NUMPY:
            return leaf
    return None


def max_len(node: RaggedNode) -> int:
    leaves = flatten(node.values).leaves
    if leaves:
        width: int = leaves[0].shape[rank_of(node.lengths)]
        return width
    lengths = concrete(node.lengths, "A Ragged with no leaves", "Give its items a field.")
    return int(lengths.max(initial=0))


def inner_shape(node: WrapperNode) -> Shape:
    """The leading axes that all of `node.values` share."""
    shape = shape_of(marker_of(node))
    return (*shape, max_len(node)) if isinstance(node, RaggedNode) else shape


def length_mask(lengths: Array, width: int) -> Array:
    return backends.of(lengths).arange(width, lengths) < lengths[..., None]


def spread_over(mask: Array, leaf: Array) -> Array:
    """A mask over leading axes, ready to broadcast against `leaf`."""
    mask = backends.beside(mask, leaf)
    return mask[(..., *[None] * (rank_of(leaf) - mask.ndim))]


def present_in(node: WrapperNode, outer: Array | None = None) -> Array:
    """Which of `node.values` are present, given which of the node's own rows are."""
    marker = backends.as_array(marker_of(node))
    own = length_mask(marker, max_len(node)) if isinstance(node, RaggedNode) else marker
    return own if outer is None else own & spread_over(outer, own)


def collapsed(node: MaskedNode) -> MaskedNode:
    """A Masked of a Masked as one Masked: absent at either level is simply absent."""
    while isinstance(node.values, MaskedNode):
        node = rewrap(node.values, node.values.values, present_in(node.values, node.valid))
    return node


def keep_present(leaf: Any, present: Array | None, filler: Any = None) -> Any:
    """`leaf` with `filler` wherever it is absent. No value or gradient passes there."""
    if present is None:
        return leaf
    leaf = backends.as_array(leaf)
    backend = backends.of(leaf)
    return backend.where(spread_over(present, leaf), leaf, backend.full((), filler, leaf))


def map_present(
    fn: Callable[[Path, Any, Array | None], Any],
    tree: Tree,
    present: Array | None = None,
    path: Path = (),
) -> Tree:
    """Replace each data leaf by `fn(path, leaf, present)`, and zero the markers of absent rows."""
    if is_constant(tree):
        return tree
    if is_leaf(tree):
        return fn(path, tree, present)
    if isinstance(tree, WrapperNode):
        values = map_present(fn, tree.values, present_in(tree, present), path)
        return rewrap(tree, values, keep_present(marker_of(tree), present))
    return map_children(lambda key, child: map_present(fn, child, present, (*path, key)), tree)


def fill_absent(tree: Tree, fill: Fill, path: Path = ()) -> Tree:
    """The tree with `fill` in all padding and absent values."""

    def fill_leaf(path: Path, leaf: Any, present: Array | None) -> Any:
        if present is None:
            return leaf
        return keep_present(leaf, present, fill.value(path, backends.as_array(leaf)))

    return map_present(fill_leaf, tree, None, path)


def harmless(leaf: Array, present: Array) -> Array:
    """`leaf` with a copy of one present item wherever it is absent, or ones if there is none.

    No constant suits every function (think of log and logit), but one of its real inputs does.
    """
    backend = backends.of(leaf)
    if any([size == 0 for size in leaf.shape]):
        return leaf
    flags = backends.beside(present, leaf).reshape(-1)
    last = backend.reduce("max", backend.arange(flags.shape[0], leaf) * flags, 0)
    items = backend.detach(leaf).reshape((-1, *leaf.shape[present.ndim :]))
    sample = backend.index(items, (last[None],)).reshape(leaf.shape[present.ndim :])
    if dtypes.is_number(backend.dtype_name(leaf)):
        sample = backend.where(backend.reduce("any", flags, 0), sample, backend.full((), 1, leaf))
    return backend.where(spread_over(present, leaf), leaf, sample)


def require_leading(tree: Tree, shape: Shape, path: Path, fix: str) -> None:
    """Raise unless every leaf of `tree` starts with the axes `shape`."""
    for leaf in flatten(tree).leaves:
        if shape_of(leaf)[: len(shape)] != shape:
            raise ValueError(
                f"{show(path)} has shape {shape_of(leaf)}, but must start with {shape}. {fix}"
            )
