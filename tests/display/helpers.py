"""Packed trees with something to hide, and a measure of memory."""

import tracemalloc

import numpy as np

import batchtree as bt

from ..trees import convert, host, library_of, random_schema


def list_schema(rng, items=None):
    """The type of lists, with other lists and optional values around and inside them."""
    schema = items or random_schema(rng, depth=1)
    for kind in rng.permutation(["ragged", *rng.choice(["ragged", "masked"], rng.integers(3))]):
        schema = (str(kind), schema)
    return schema


def packed_forms(tree):
    """A tree packed tightly, with zeros for padding, and with all its garbage left in."""
    return [bt.to_packed(tree), bt.to_packed(tree, length=500), _untidy(tree)]


def _untidy(tree):
    """Absent rows keep their items, and the Ragged's padding, NaN included, follows the lists."""
    if isinstance(tree, bt.Batch):
        return bt.Batch({key: _untidy(child) for key, child in vars(tree).items()})
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(map(_untidy, tree))
    if isinstance(tree, bt.Masked):
        return bt.Masked(_untidy(tree.values), tree.valid)
    if not isinstance(tree, bt.Ragged):
        return tree
    lengths = host(tree.lengths)
    is_padding = np.arange(tree.max_len) >= lengths[:, None]
    order = np.unravel_index(np.argsort(is_padding, None, stable=True), is_padding.shape)
    items = bt.tree_map(lambda x: convert(host(x)[order], library_of(x)), tree.values)
    offsets = convert(np.r_[0, lengths.cumsum()], library_of(tree.lengths))
    return bt.Packed(_untidy(items), offsets)


def with_offsets(offsets):
    """A Batch whose three values of 777 have any object for their offsets."""
    tree = bt.Batch(p=bt.Packed(np.full(3, 777.0), [0, 2, 3]))
    return bt.tree_map(lambda x: x if x.dtype == float else offsets, tree)


def traced_peak(call):
    """The result of a call, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
