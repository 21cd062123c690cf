"""Bad values under a tracer, where a check cannot simply raise.

On torch the check goes into the graph and raises when that runs, so no result has bad lengths.
JAX has no such check. There the rows that a bad value has reached are *spoiled*: floats become NaN,
and lengths become -1. Every function passes that on, and the host refuses such lengths.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes
from .._backends.dtypes import Array
from .flat import Place, flatten, places_of, rebuild
from .kinds import PACKED
from .markers import are_lengths_within, check_marker, length_out_of_range
from .masks import broadcastable, keep_present
from .names import Path, show
from .node import Tree
from .offsets import lengths_from_offsets
from .presence import max_len, packed_capacity, real_in
from .tracing import refuse_traced
from .walks import map_tree
from .wrappers import LISTS, Ragged, Wrapper, kind_of, marker_of, rewrap


class Faults:
    """The rows of one call's result that must be spoiled. It starts with its inputs' bad lists."""

    def __init__(self, *inputs: Tree) -> None:
        self._flags: list[Array] = []
        for tree in inputs:
            self.add(bad_lists(tree))

    def add(self, is_bad: Array | None, rank: int | None = None) -> None:
        """Record flags over the result's leading axes. Axes past `rank` are reduced by `any`."""
        if is_bad is None:
            return
        if rank is not None and is_bad.ndim > rank:
            is_bad = backends.of(is_bad).reduce("any", is_bad, tuple(range(rank, is_bad.ndim)))
        self._flags.append(is_bad)

    def spoil(self, result: Tree) -> Tree:
        for is_bad in self._flags:
            result = spoiled(result, is_bad)
        return result


def bad_lists(node: Tree, present: Array | None = None, path: Path = ()) -> Array | None:
    """Flags for the `present` lists whose lengths do not fit their values, under a JAX tracer.

    Otherwise the result is None, but a Ragged's bad lengths raise if they are on the host.
    """
    if not isinstance(node, LISTS) or _plainly_needs_no_more_checks(node):
        return None
    kind, marker = kind_of(node), marker_of(node)
    if not (backends.is_array(marker) and kind.accepts(backends.dtype_name(marker))):
        return None  # The function that uses the marker says what is wrong with it.
    if backends.is_traced(marker):
        if backends.of(marker) is not backends.JAX:
            return None
        is_bad = _bad_rows(node)
        return is_bad if kind is PACKED else keep_present(is_bad, present)
    if kind is PACKED or backends.is_on_accelerator(marker):
        return None
    if present is not None and backends.is_traced(present):
        return None
    if length_out_of_range(node, backends.host(marker)) is not None:
        # An absent list may have any length, so those lengths are zeroed for the real check.
        check_marker(rewrap(node, node.values, keep_present(marker, present)), path)
    return None


def _plainly_needs_no_more_checks(node: Any) -> bool:
    """A quick test for the usual lists in NumPy, since every function on lists starts with it."""
    marker = marker_of(node)
    if type(marker) is not np.ndarray or backends.is_compiling() or marker.dtype.kind != "i":
        return False
    # A Packed's offsets are checked where they are read.
    return not isinstance(node, Ragged) or are_lengths_within(marker, max_len(node))


def _bad_rows(node: Any) -> Array:
    """Traceable flags: true for each list whose length or offsets do not fit the values."""
    backend = backends.of(marker_of(node))
    marker = backend.astype(marker_of(node), "int64")
    if isinstance(node, Ragged):
        return (marker < 0) | (marker > max_len(node))
    # A Packed has one flag for all its lists, since each one's place depends on the others.
    offsets_fall = backend.reduce("any", lengths_from_offsets(marker) < 0, 0)
    return offsets_fall | (marker[0] != 0) | (marker[-1] > packed_capacity(node))


def may_be_spoiled(paired: Array, markers: Sequence[Any]) -> bool:
    """Whether `paired`, the result of pairing `markers`, may hold -1 for lengths that differ."""
    is_new = not any([paired is marker for marker in markers])
    return is_new and backends.of(paired) is backends.JAX and backends.is_traced(paired)


def with_bad_lists_spoiled(tree: Tree, present: Array | None = None, path: Path = ()) -> Tree:
    """The tree with its values spoiled wherever its lengths are, as after pairing unequal lists."""

    def visit(node: Any, path: Path) -> Tree:
        values = with_bad_lists_spoiled(node.values, real_in(node, present, path), path)
        return spoiled(rewrap(node, values, marker_of(node)), bad_lists(node, present, path))

    return map_tree(tree, path, wrapper=visit)


def checked_new_lists(node: Wrapper) -> Any:
    """A new Ragged or Packed, with a check of its traced marker added to the graph."""
    kind = kind_of(node)
    message = f"`{kind.marker_name}` does not fit the room in {show(('values',))}. Correct it."
    checked = spoiled(node, refuse_traced(_bad_rows(node), message))
    if kind is not PACKED:
        return checked
    # Keep the offsets: bad ones stay bad, and Packeds that share one array pair without a gather.
    return rewrap(node, checked.values, marker_of(node))


def spoiled(tree: Tree, is_bad: Array | None) -> Tree:
    """The tree with the rows that `is_bad` flags spoiled, so that none passes for a result."""
    if is_bad is None:
        return tree
    flat = flatten(tree)
    pairs = zip(flat.leaves, places_of(flat))
    return rebuild(flat, [_spoiled_leaf(leaf, place, is_bad) for leaf, place in pairs])


def _spoiled_leaf(leaf: Any, place: Place, is_bad: Array) -> Any:
    backend = backends.of(is_bad)
    if backends.of(leaf) is not backend or not dtypes.is_number(backend.dtype_name(leaf)):
        return leaf
    if not place.has_rows or leaf.ndim < is_bad.ndim:  # One bad list shifts all of a Packed's.
        is_bad = backend.reduce("any", is_bad, tuple(range(is_bad.ndim)))
    if place.marker_kind is not None and place.marker_kind.holds_lists:
        return place.marker_kind.spoiled_marker(leaf, is_bad)
    if backend.NAME != "jax":  # `torch.jit.trace` keeps a check only if a result depends on it.
        return backend.where(broadcastable(is_bad, leaf), backend.full((), 0, leaf), leaf)
    filler = broadcastable(backends.JAX.ones_or_filler(is_bad, leaf), leaf)
    if dtypes.kind(backend.dtype_name(leaf)) in "fc":
        return leaf * filler  # A product, so that the gradient is NaN too.
    return backend.where(broadcastable(is_bad, leaf), filler, leaf)
