"""The padding-free forms of a Ragged."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes
from .._core.coerce import as_tree
from .._core.indexing import select_rows
from .._core.padding import mask_of_lengths
from .._core.presence import max_len
from .._core.tracing import concrete, may_break_graph
from .._tree.engine import flatten
from .._tree.protocol import MaskedNode, RaggedNode, Tree, kind_name
from .._tree.shapes import length_of
from .pad import padded

if TYPE_CHECKING:
    from .._nodes.wrappers import Ragged

_INSTEAD = "Use `.dense()` or `.mask`, or call it before or after the traced function."


def _require_ragged(r: Any, function: str) -> RaggedNode:
    if not isinstance(r, RaggedNode):
        fix = "Pass the field that is one, or make one with bt.pad."
        if isinstance(r, MaskedNode):
            fix = "Pass its `.dense()[0]`, in which absent lists are empty."
        raise TypeError(f"{function} takes a Ragged, got {kind_name(r)}. {fix}")
    return r


@may_break_graph
def unpad(r: Ragged) -> Any:
    """The lists as views without their padding, in a Python list shaped like the batch.

    A Ragged of one list (0-d `lengths`) gives that one item.

    Examples:
        >>> bt.unpad(bt.pad([[1, 2], [3]]))
        [array([1, 2]), array([3])]
    """
    node = _require_ragged(r, "unpad")
    lengths = concrete(node.lengths, "unpad", _INSTEAD)
    if lengths.ndim:
        length_of(node, flatten(node))
    return _trimmed(node.values, lengths.tolist())


def _trimmed(values: Tree, lengths: Any) -> Any:
    if not isinstance(lengths, list):
        return select_rows(values, slice(lengths))
    has_leaves = bool(flatten(values).leaves)
    return [
        _trimmed(select_rows(values, i) if has_leaves else values, n) for i, n in enumerate(lengths)
    ]


@may_break_graph
def pack(r: Ragged) -> tuple[Any, Any]:
    """`(values, offsets)`: all items end to end, with list `i` at `offsets[i]:offsets[i + 1]`.

    This is the form that variable-length attention takes. Several batch axes are flattened.

    Examples:
        >>> bt.pack(bt.pad([[1, 2], [], [3]]))
        (array([1, 2, 3]), array([0, 2, 2, 3]))
    """
    node = _require_ragged(r, "pack")
    lengths = concrete(node.lengths, "pack", _INSTEAD)
    values = node.values
    if flatten(values).leaves:
        values = select_rows(values, mask_of_lengths(lengths, max_len(node)))
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return values, backends.beside(offsets, node.lengths)


@may_break_graph
def unpack(values: Any, offsets: Any) -> Ragged:
    """The inverse of `pack`: a Ragged as wide as its longest list.

    Examples:
        >>> bt.to_list(bt.unpack([1, 2, 3], [0, 2, 2, 3]))
        [[1, 2], [], [3]]
    """
    tree = as_tree(values)
    rows = length_of(tree, flatten(tree))
    ends = concrete(as_tree(offsets), "unpack", "Build a Ragged(values, lengths) of a fixed width.")
    if ends.ndim != 1 or not ends.size or dtypes.kind(ends.dtype.name) not in "iu":
        raise TypeError(
            f"`offsets` must be integers along one axis, got dtype {ends.dtype} and shape "
            f"{ends.shape}. Pass 0 and then the end of each list."
        )
    lengths = np.diff(ends.astype(np.int64))
    if ends[0] != 0 or (lengths < 0).any() or (ends[-1] != rows and flatten(tree).leaves):
        raise ValueError(
            f"`offsets` must rise from 0 to {rows}, the number of values, but it goes from "
            f"{ends[0]} to {ends[-1]}{' and falls on the way' * bool((lengths < 0).any())}. Pass 0 "
            "and then the end of each list."
        )
    return padded(tree, lengths, int(lengths.max(initial=0)), 0, True)
