"""Which values of a tree are present, and which are padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .flat import Place, flatten, leaf_shapes
from .kinds import PACKED, Kind
from .names import Path, show
from .node import Node
from .structure import in_words, is_leaf
from .tracing import concrete
from .wrappers import Packed, Ragged, Wrapper, kind_of, marker_of


def require_marker_dtype(kind: Kind, marker: Any, path: Path) -> None:
    """This reads no value, so every use of a marker can afford it."""
    dtype = backends.dtype_name(marker)
    if dtype != kind.marker_dtype and not kind.accepts(dtype):
        found = dtype if is_leaf(marker) else in_words(marker)
        what = f"`{kind.marker_name}`" if kind.holds_lists else f"`{kind.marker_name}` flags"
        raise TypeError(
            f"{show(path)} has {what} of dtype {found}, not {kind.marker_dtype}. Use bt.apply, "
            "not tree_map, to leave them alone."
        )
    if kind is PACKED:
        kind.batch_shape(marker, path)


def present_in(node: Wrapper, outer: Array | None = None, path: Path = ()) -> Array:
    """Which of `node.values` are present, given which of the node's own rows are."""
    kind, marker = kind_of(node), marker_of(node)
    require_marker_dtype(kind, marker, path)
    values = node.values
    shape = values.shape if type(values) is np.ndarray else padded_axes(node)
    return kind.present(backends.as_array(marker), shape, outer)


def real_in(node: Wrapper, outer: Array | None = None, path: Path = ()) -> Array:
    """As `present_in`, for all values that are no padding: a Windows' repeats are among them."""
    kind = kind_of(node)
    require_marker_dtype(kind, marker_of(node), path)
    return kind.real(backends.as_array(marker_of(node)), padded_axes(node), outer)


class Presence:
    """Which values of a tree's leaves are no padding. Each marker's mask is made at most once.

    With `skips_repeats`, a Windows' repeats do not count either, as in a reduction.
    """

    def __init__(
        self, places: Sequence[Place], leaves: Sequence[Any], *, skips_repeats: bool = False
    ) -> None:
        self._skips_repeats = skips_repeats
        self._places = places
        self._leaves = leaves
        self._masks: dict[int, Array] = {}

    def of(self, i: int) -> Array | None:
        """The mask over the leading axes of leaf `i`; None if no marker stands over it."""
        place, leaf = self._places[i], self._leaves[i]
        if not place.markers_above:
            return None
        j = place.markers_above[-1]
        if j not in self._masks:
            kind: Any = self._places[j].marker_kind
            require_marker_dtype(kind, self._leaves[j], self._places[j].path)
            below = (
                shape_of(leaf) if place.marker_kind is None else place.marker_kind.batch_shape(leaf)
            )
            mask_of = kind.present if self._skips_repeats else kind.real
            self._masks[j] = mask_of(backends.as_array(self._leaves[j]), below, self.of(j))
        return self._masks[j]


def max_len(node: Ragged) -> int:
    values, lengths = node.values, node.lengths
    if type(values) is np.ndarray and type(lengths) is np.ndarray:
        return values.shape[lengths.ndim]  # type: ignore[no-any-return]
    # `is_array` is slow to say no, so a node is ruled out first.
    is_one_array = not isinstance(values, Node) and backends.is_array(values)
    leaves = (values,) if is_one_array else flatten(values).leaves
    if len(leaves) > 0:
        width: int = leaves[0].shape[rank_of(lengths)]
        return width
    host_lengths = concrete(lengths, "A Ragged with no leaves", "Give its items a field.")
    return int(host_lengths.max(initial=0))


def packed_capacity(node: Packed) -> int:
    """The number of values, padding included."""
    if type(node.values) is np.ndarray:
        return node.values.shape[0]  # type: ignore[no-any-return]
    shapes = leaf_shapes(node.values)
    if len(shapes) > 0:
        return shapes[0][0]
    return int(concrete(node.offsets, "A Packed with no leaves", "Give its items a field.")[-1])


def is_seen_full(node: Wrapper) -> bool:
    """Whether this is a Packed that can be seen, with no wait, to have no spare capacity."""
    if not isinstance(node, Packed) or not backends.is_in_host_memory(node.offsets):
        return False
    return bool(backends.host(node.offsets)[-1] == packed_capacity(node))


def capacity_of(node: Any) -> int:
    """A length that no list of a Ragged or Packed can exceed."""
    return max_len(node) if isinstance(node, Ragged) else packed_capacity(node)


def padded_axes(node: Any) -> Shape:
    """The leading axes of `node.values`, that run over the items: a Ragged's `(rows, width)`."""
    if isinstance(node, Packed):
        return (packed_capacity(node),)
    if isinstance(node, Ragged):
        return (*shape_of(node.lengths), max_len(node))
    return shape_of(node.valid)
