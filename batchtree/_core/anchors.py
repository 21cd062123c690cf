"""Dropping the anchor of a Windows where it would become wrong.

A Windows' `before` is the position of the anchor step along its last batch axis, the window axis.
An operation that moves values along that axis must set `before` to None.
"""

from typing import Any

from .._backends import is_array, rank_of
from .flat import Flat, flatten, rebuild
from .masked import with_flags_to_rank
from .names import Path
from .node import Tree
from .walks import map_tree
from .wrappers import Windows, make_windows, marker_of, rewrap


def without_anchors(tree: Tree, rank: int) -> Tree:
    """The tree with no `before` in each Windows whose window axis is among the first `rank`."""
    if is_array(tree) or not flatten(tree).plan.has_windows:
        return tree

    def visit(node: Any, path: Path) -> Tree:
        values = without_anchors(node.values, rank)
        if isinstance(node, Windows) and rank_of(node.valid) <= rank:
            return make_windows(values, node.valid, None)
        return rewrap(node, values, marker_of(node))

    return map_tree(tree, wrapper=visit)


def for_rearranging(flat: Flat, rank: int) -> Flat:
    """The tree, ready to have values and their flags moved along the first `rank` axes."""
    flat = with_flags_to_rank(flat, rank)
    if not flat.plan.has_windows:
        return flat
    return flatten(without_anchors(rebuild(flat, flat.leaves), rank))
