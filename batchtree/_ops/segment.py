"""Cutting a rollout into episodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _backends as backends
from .._backends import Array, Shape, shape_of
from .._core.coerce import as_tree
from .._core.indexing import select_rows
from .._core.tracing import concrete, may_break_graph
from .._tree.engine import flatten
from .._tree.protocol import MaskedNode, Tree, children_of, is_leaf, kind_name, map_children, rewrap
from .._tree.shapes import axis_sizes
from .pad import padded, padded_width, too_long

if TYPE_CHECKING:
    from .._nodes.wrappers import Ragged


@may_break_graph
def segment(tree: Any, ends: Any, *, keep: Any = None, length: int | None = None) -> Ragged:
    """Steps of shape `[T]` or `[T, N]` as a Ragged of episodes, cut after each true `ends`.

    The episodes come by environment, and then by time. Unfinished tails are included: keep the
    flag as a field, and `reduce(episodes["done"], "last")` tells them from the finished ones.

    Args:
        tree: The steps.
        ends: Booleans of shape `[T]` or `[T, N]`.
        keep: Booleans of the same shape. After the cut, the steps where it is false are left out,
            and so are episodes left empty. Use it for a vector environment's autoreset steps.
        length: The width; by default that of the longest episode. A longer episode raises.

    Examples:
        >>> done = np.array([False, True, False, False, True, False])
        >>> bt.to_list(bt.segment(np.arange(6), done))
        [[0, 1], [2, 3, 4], [5]]
    """
    tree = as_tree(tree)
    is_end = _flags(ends, "ends")
    tree = _with_flag_per_step(tree, is_end.shape)
    steps = axis_sizes(tree, flatten(tree), range(is_end.ndim))
    is_kept = np.ones(is_end.shape, bool) if keep is None else _flags(keep, "keep")
    _require_shape(is_end, "ends", steps)
    _require_shape(is_kept, "keep", steps)

    # From here on each environment's steps lie together.
    starts = np.ones(steps[::-1], bool)
    starts[..., 1:] = is_end.T[..., :-1]
    episode = np.cumsum(starts).reshape(starts.shape)[is_kept.T]
    lengths = np.unique(episode, return_counts=True)[1].astype(np.int64)
    longest = int(lengths.max(initial=0))
    width = padded_width(longest if length is None else length, None)
    if longest > width:
        raise too_long((), f"episode {lengths.argmax()} has {longest}", width, "none")
    packed = select_rows(tree, is_kept.T.nonzero()[::-1])
    return padded(packed, lengths, width, 0, length is None)


def _with_flag_per_step(tree: Tree, steps: Shape) -> Tree:
    """`stack(..., missing="mask")` gives `[T, N]` steps one flag for each T: repeat it."""
    if not isinstance(tree, MaskedNode):
        if children_of(tree) is None:
            return tree
        return map_children(lambda key, child: _with_flag_per_step(child, steps), tree)
    valid = tree.valid
    if len(steps) == 2 and shape_of(valid) == steps[:1]:
        valid = backends.of(valid).broadcast_to(valid[:, None], steps)
    return rewrap(tree, _with_flag_per_step(tree.values, steps), valid)


def _flags(flags: Any, name: str) -> Array:
    flags = as_tree(flags)
    if not is_leaf(flags):
        raise TypeError(f"`{name}` must be an array of booleans, got {kind_name(flags)}.")
    known = concrete(flags, "segment", "Scan over the steps with bt.where, or segment beforehand.")
    if known.ndim not in (1, 2) or (known.dtype != bool and known.size):
        raise TypeError(
            f"`{name}` must be booleans of shape [T] or [T, N], got dtype {known.dtype} and shape "
            f"{known.shape}. Pass a flag for each step, such as `terminated | truncated`."
        )
    return known.astype(bool)


def _require_shape(flags: Array, name: str, steps: Shape) -> None:
    if flags.shape != steps:
        raise ValueError(
            f"`{name}` has shape {flags.shape}, but the steps have shape {steps}. Pass one flag "
            "for each step."
        )
