"""`segment`: cutting steps into episodes."""

from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array, Shape
from .._core import Ragged, Tree
from .coerce import as_tree, is_list
from .index import is_path, read_path, select_rows
from .pad import ragged_from_rows, too_long


@core.may_break_graph
@backends.ignores_strict_modes
def segment(tree: Any, /, ends: Any, *, keep: Any = None, length: int | None = None) -> Ragged:
    """Steps of shape `[T]` or `[T, N]` as a Ragged of episodes, cut after each true `ends`.

    The episodes come by environment, and then by time. Unfinished tails are included: keep the
    flag as a field, and `reduce(episodes["done"], "last")` tells them from the finished ones.

    Args:
        tree: The steps.
        ends: Booleans of shape `[T]` or `[T, N]`, or the path of a field that holds them, or a list
            of such paths, of which any may be true.
        keep: Booleans of the same shape, or a path. After the cut, the steps where it is false are
            left out, and so are episodes left empty. Use it for a vector environment's autoreset
            steps.
        length: The width; by default that of the longest episode. A longer episode raises.

    Examples:
        >>> done = np.array([False, True, False, False, True, False])
        >>> bt.to_list(bt.segment(np.arange(6), done))
        [[0, 1], [2, 3, 4], [5]]
    """
    tree = as_tree(tree)
    is_end = _host_ends(tree, ends)
    flat = core.with_flags_to_rank(core.flatten(tree), is_end.ndim)
    steps_shape = core.axis_sizes(flat, range(is_end.ndim))
    if keep is None:
        is_kept = np.ones(is_end.shape, bool)
    else:
        is_kept = _host_flags(tree, keep, "keep")
    _require_shape(is_end, "ends", steps_shape)
    _require_shape(is_kept, "keep", steps_shape)

    # Transposed, each environment's steps lie together, in the order of the result.
    lengths = _episode_lengths(is_end.T, is_kept.T)
    longest = int(lengths.max(initial=0))
    width = longest if length is None else core.as_int(length, "length", 0)
    if longest > width:
        raise too_long((), f"episode {lengths.argmax()} has {longest}", width, "none")
    *environments, times = is_kept.T.nonzero()
    kept_steps = select_rows(tree, (times, *environments))
    advice = core.padding_advice("`length=`") if length is None else None
    return ragged_from_rows(kept_steps, lengths, width, 0, if_wasteful=advice)


def _episode_lengths(is_end: Array, is_kept: Array) -> Array:
    """How many steps each episode keeps, for those that keep any. Time is the flags' last axis."""
    is_start = np.ones(is_end.shape, bool)
    is_start[..., 1:] = is_end[..., :-1]
    episode_numbers = np.cumsum(is_start).reshape(is_start.shape)
    _, lengths = np.unique(episode_numbers[is_kept], return_counts=True)
    return lengths.astype(np.int64)


def _host_ends(tree: Tree, ends: Any) -> Array:
    """The `ends` argument as one array of NumPy booleans."""
    are_paths = is_list(ends) and len(ends) > 0 and all([is_path(x) for x in ends])
    first, *others = [_host_flags(tree, x, "ends") for x in (ends if are_paths else [ends])]
    for flags in others:
        _require_shape(flags, "ends", first.shape)
        first = first | flags
    return first


def _host_flags(tree: Tree, argument: Any, name: str) -> Array:
    """The argument called `name`, which is flags or their path in `tree`, as NumPy booleans."""
    flags = read_path(tree, argument) if is_path(argument) else as_tree(argument)
    if not core.is_leaf(flags):
        raise TypeError(f"`{name}` must be an array of booleans, got {core.in_words(flags)}.")
    if_traced = "Scan over the steps with bt.where, or segment beforehand."
    flags = core.concrete(flags, "segment", if_traced)
    # An empty list has no dtype to go by.
    if flags.ndim not in (1, 2) or (flags.dtype != bool and flags.size):
        raise TypeError(
            f"`{name}` must be booleans of shape [T] or [T, N], got dtype {flags.dtype} and shape "
            f"{flags.shape}. Pass a flag for each step, such as `terminated | truncated`."
        )
    return flags.astype(bool)


def _require_shape(flags: Array, name: str, steps_shape: Shape) -> None:
    if flags.shape != steps_shape:
        raise ValueError(
            f"`{name}` has shape {flags.shape}, but the steps have shape {steps_shape}. Pass one "
            "flag for each step."
        )
