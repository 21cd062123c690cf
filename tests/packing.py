"""What the tests of `packed=True` share."""

import tracemalloc

import batchtree as bt

from .trees import library_of, listed, rows_of


def layout(tree):
    leaves, structure = bt.tree_flatten(tree)
    return structure, [(library_of(x), tuple(x.shape), str(x.dtype)) for x in leaves]


def assert_is_packed_form(packed, padded):
    """It has the rows of `padded`, and the nodes, shapes and dtypes that `to_packed` gives."""
    assert listed(bt.to_list(packed)) == rows_of(bt.repad(packed)) == rows_of(padded)
    assert layout(packed) == layout(bt.to_packed(padded))


def held_bytes(tree):
    return sum(leaf.nbytes for leaf in bt.tree_leaves(tree))


def with_peak(fn):
    """The result, and the most memory that Python and NumPy took for it."""
    tracemalloc.start()
    try:
        return fn(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
