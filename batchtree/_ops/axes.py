"""Rearranging the batch axes."""

import math
from collections.abc import Sequence
from typing import Any

from .. import _backends as backends
from .._core.coerce import as_tree
from .._tree.arguments import as_int
from .._tree.engine import flatten, map_leaves
from .._tree.shapes import axis_sizes, positive_axis, require_rank
from .signatures import keeps_type


@keeps_type
def reshape(tree: Any, shape: Any, *, ndim: int = 1) -> Any:
    """The tree with its first `ndim` axes replaced by `shape`, in which one size may be -1.

    The leaves are views where their strides allow it.

    Examples:
        >>> rollout = bt.Batch(obs=np.zeros((5, 2, 4)), reward=np.zeros((5, 2)))
        >>> bt.reshape(rollout, (-1,), ndim=2).obs.shape
        (10, 4)
    """
    tree, ndim = as_tree(tree), as_int(ndim, "ndim", 0)
    is_many = isinstance(shape, Sequence) or backends.rank_of(shape) > 0
    sizes = [as_int(n, "shape", -1) for n in (shape if is_many else (shape,))]
    flat = flatten(tree)
    if not flat.leaves:
        return tree
    old = axis_sizes(tree, flat, range(ndim))
    rows, known = math.prod(old), math.prod([n for n in sizes if n != -1])
    unknown = len([n for n in sizes if n == -1])
    if unknown > 1 or (known == 0 or rows % known != 0 if unknown else known != rows):
        raise ValueError(
            f"The leading axes {old} hold {rows} rows, which do not fit the shape {tuple(sizes)}. "
            "Change `shape`, or set `ndim` to the number of axes to replace."
        )
    new = [rows // known if n == -1 else n for n in sizes]

    def reshape_leaf(leaf: Any) -> Any:
        leaf = backends.as_array(leaf)
        return leaf.reshape((*new, *leaf.shape[ndim:]))

    return map_leaves(reshape_leaf, tree)


@keeps_type
def swapaxes(tree: Any, i: int, j: int) -> Any:
    """A view of the tree with axes `i` and `j` exchanged.

    Examples:
        >>> bt.swapaxes(bt.Batch(obs=np.zeros((5, 2, 4))), 0, 1).obs.shape
        (2, 5, 4)
    """
    tree = as_tree(tree)
    flat = flatten(tree)
    i, j = positive_axis(tree, flat, i), positive_axis(tree, flat, j)
    # The axis that becomes the rows must be shared; later ones may differ from field to field.
    axis_sizes(tree, flat, (i, j) if 0 in (i, j) else (0,))
    require_rank(tree, flat, max(i, j) + 1)
    return map_leaves(lambda leaf: leaf.swapaxes(i, j), tree)
