"""Flattening while torch.compile traces.

It can trace optree too, but then guards on optree's whole registry: each call of the compiled
function pays for hundreds of guards, and registering any new class compiles it again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from .protocol import Node, StaticNode, Tree, children_of, make_node, with_children


class Template:
    """A tree standing for its own structure."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def leaves(self) -> list[Any]:
        return _leaves(self._tree)

    def unflatten(self, leaves: Sequence[Any]) -> Tree:
        return _refilled(self._tree, iter(leaves))


def _children(tree: Tree) -> dict[Any, Tree] | None:
    if tree is None or isinstance(tree, StaticNode):
        return {}
    return tree.__dict__ if isinstance(tree, Node) else children_of(tree)


def _leaves(tree: Tree) -> list[Any]:
    children = _children(tree)
    if children is None:
        return [tree]
    return [leaf for child in children.values() for leaf in _leaves(child)]


def _refilled(tree: Tree, leaves: Iterator[Any]) -> Tree:
    children = _children(tree)
    if children is None:
        return next(leaves)
    if not children:
        return tree
    new = {key: _refilled(child, leaves) for key, child in children.items()}
    if isinstance(tree, Node):
        return make_node(type(tree), new, list(new.values()))
    return with_children(tree, new)
