"""Mapping a function over the data leaves of one or more trees, past padding and absent values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Array, shape_of
from .._tree.engine import map_leaves
from .._tree.paths import show
from .._tree.protocol import (
    MaskedNode,
    Path,
    RaggedNode,
    Tree,
    WrapperNode,
    is_constant,
    is_leaf,
    marker_of,
    rewrap,
    with_children,
)
from .coerce import as_tree
from .padding import align_wrappers
from .pairing import model_container, name_input, paired_children, require_one_sort
from .presence import harmless, keep_present, present_in, require_leading

LeafFunction = Callable[[Path, Sequence[Any]], Any]
LeafTest = Callable[[Path, Any], bool]


def map_data(
    fn: LeafFunction,
    trees: Sequence[Tree],
    chosen: LeafTest | None = None,
    broadcasts: bool = False,
) -> Tree:
    """`fn(path, leaves)` for each set of paired data leaves that `chosen` accepts.

    If `fn` `broadcasts`, it would misread leaves with rows whose ranks differ, so those raise.
    """
    return _Mapper(fn, chosen, broadcasts).run(list(trees), (), None, [False] * len(trees), 0)


class _Mapper:
    """One walk over the trees.

    `present` says which values count at the current place, or is None outside any wrapper.
    `inside` says which trees have been in a wrapper, and so have rows; the others are plain, and
    `list_rank` axes of the wrapped leaves are closed to their broadcasting.
    """

    def __init__(self, fn: LeafFunction, chosen: LeafTest | None, broadcasts: bool) -> None:
        self.fn = fn
        self.chosen = chosen
        self.broadcasts = broadcasts

    def run(
        self, trees: list[Tree], path: Path, present: Array, inside: list[bool], list_rank: int
    ) -> Tree:
        for cls in (MaskedNode, RaggedNode):
            members = [isinstance(tree, cls) for tree in trees]
            if any(members):
                return self._wrapped(trees, members, path, present, inside, list_rank)
        require_one_sort(trees, path, name_input)
        if is_constant(trees[0]):
            return trees[0]
        if is_leaf(trees[0]):
            return self._leaves(trees, path, present, inside, list_rank)
        children = {
            key: self.run(column, (*path, key), present, inside, list_rank)
            for key, column in paired_children(trees, path, name_input).items()
        }
        return with_children(model_container(trees), children)

    def _wrapped(
        self,
        trees: list[Tree],
        members: list[bool],
        path: Path,
        present: Array,
        inside: list[bool],
        list_rank: int,
    ) -> Tree:
        nodes = [tree for tree, is_member in zip(trees, members) if is_member]
        if len(nodes) > 1:
            nodes = align_wrappers(_with_one_batch_shape(nodes, path), path)
        marker = _joint_marker(nodes, present, path)
        joint = rewrap(nodes[0], nodes[0].values, marker)
        if isinstance(joint, MaskedNode) and joint.values is None:
            return joint
        inner = present_in(joint, present)
        values = [node.values for node in nodes]
        operands = [values.pop(0) if is_member else t for t, is_member in zip(trees, members)]
        list_rank = inner.ndim if isinstance(joint, RaggedNode) else list_rank
        inside = [was or is_now for was, is_now in zip(inside, members)]
        return rewrap(joint, self.run(operands, path, inner, inside, list_rank), marker)

    def _leaves(
        self, leaves: list[Any], path: Path, present: Array, inside: list[bool], list_rank: int
    ) -> Tree:
        if self.chosen is not None and not self.chosen(path, leaves[0]):
            return leaves[0]
        if present is None:
            _require_equal_rows(leaves, path)
            return as_tree(self.fn(path, leaves), path)
        full = shape_of(leaves[inside.index(True)])
        safe = []
        for leaf, is_inside in zip(leaves, inside):
            shape = shape_of(leaf)
            if is_inside or len(shape) == len(full):
                require_leading(leaf, shape_of(present), path, "Paired lengths must match.")
                if self.broadcasts and shape != full:
                    raise ValueError(
                        f"{show(path)} has the padded shape {full} on one side but {shape} on the "
                        "other. Give both the same shape, or line their axes up in bt.apply."
                    )
                leaf = harmless(backends.as_array(leaf), present)
            elif len(shape) > len(full) - list_rank:
                raise ValueError(
                    f"{show(path)} holds items of shape {full[present.ndim :]} in one input, but "
                    f"a plain array of shape {shape} in another. Pass one item to broadcast, or "
                    f"the padded shape {full}."
                )
            safe.append(leaf)
        out = as_tree(self.fn(path, safe), path)
        fix = "The function must keep the batch and list axes; to reduce lists, use bt.reduce."
        require_leading(out, shape_of(present), path, fix)
        return map_leaves(lambda leaf: keep_present(leaf, present), out)


def _require_equal_rows(leaves: list[Any], path: Path) -> None:
    """Leaves of one rank cannot be a batch and a record, so their lengths must match."""
    first = shape_of(leaves[0])
    for i, leaf in enumerate(leaves):
        shape = shape_of(leaf)
        if len(shape) == len(first) and shape[:1] != first[:1]:
            raise ValueError(
                f"{show(path)} has shape {first} in input 0 but {shape} in input {i}. Paired "
                "lengths must match."
            )


def _with_one_batch_shape(nodes: list[WrapperNode], path: Path) -> list[WrapperNode]:
    """The nodes with a record among them broadcast to the others' batch shape."""
    shapes = [shape_of(marker_of(node)) for node in nodes]
    widest = shapes[[len(shape) for shape in shapes].index(max([len(s) for s in shapes]))]
    for i, shape in enumerate(shapes):
        if widest[len(widest) - len(shape) :] != shape:
            raise ValueError(
                f"{show(path)} has batch shape {widest} in one input but {shape} in input {i}. "
                "Paired lengths must match."
            )
    return [_broadcast(node, widest[: len(widest) - len(s)]) for node, s in zip(nodes, shapes)]


def _broadcast(tree: Tree, lead: tuple[int, ...]) -> Tree:
    def broadcast_leaf(leaf: Any) -> Array:
        leaf = backends.as_array(leaf)
        return backends.of(leaf).broadcast_to(leaf, (*lead, *leaf.shape))

    return map_leaves(broadcast_leaf, tree) if lead else tree


def _joint_marker(nodes: list[WrapperNode], present: Array, path: Path) -> Array:
    """Validity and-ed, or the lengths that all share."""
    marker = marker_of(nodes[0])
    for node in nodes[1:]:
        other = marker_of(node)
        if isinstance(node, MaskedNode):
            marker = marker & other
        else:
            require_same_lengths(marker, other, present, path)
            # Traced lengths go unchecked; the shorter keeps padding out of the result.
            marker = backends.of(marker).where(other < marker, other, marker)
    return marker


def require_same_lengths(a: Array, b: Array, present: Array | None, path: Path) -> None:
    if a is b or any([backends.is_traced(x) for x in (a, b, present)]):
        return
    a, b = backends.host(a), backends.host(b)
    differs = keep_present(a != b, present)
    if differs.any():
        at = tuple(int(i) for i in np.argwhere(differs)[0])
        raise ValueError(
            f"The lists in {show(path)} differ in length: row {at[0] if len(at) == 1 else at} has "
            f"{a[at]} items on one side but {b[at]} on the other. Paired lengths must match."
        )
