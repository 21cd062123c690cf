"""The facts about each kind of wrapper.

A wrapper holds `values`, and one array, its *marker*, that says which of them are present:

    Ragged    `lengths`   Row i's list is `values[i, :lengths[i]]`.
    Packed    `offsets`   Row i's list is `values[offsets[i]:offsets[i + 1]]`.
    Masked    `valid`     Row i has the value `values[i]` if `valid[i]` is true.
    Windows   `valid`     A Masked in which a place that is not valid repeats a real step.

This module has what follows from a marker alone. What needs the values too is in `presence`.
"""

from dataclasses import dataclass
from typing import Any

from .. import _backends as backends
from .._backends import dtypes, rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .masks import broadcastable, keep_present, length_mask
from .names import Path, show
from .offsets import lengths_from_offsets, repeated_for_items

PAD_FIRST = "Pad it first, with bt.repad."


@dataclass(frozen=True, eq=False)
class Kind:
    """One of the four constants below. Compare kinds with `is`."""

    #: The name of the public class.
    name: str
    marker_name: str
    marker_dtype: str
    #: Whether a row is a list of items. Otherwise it is one item, or none.
    holds_lists: bool
    #: Where trees of different kinds are combined, the result has the kind that is lowest in this.
    precedence: int
    #: Whether the values that are not present are padding. In a Windows they are real steps.
    has_padding: bool = True

    def accepts(self, dtype: str) -> bool:
        """Whether a marker may have this dtype."""
        return dtype == self.marker_dtype or (self.holds_lists and dtypes.kind(dtype) in "iu")

    def batch_shape(self, marker: Any, path: Path = ()) -> Shape:
        """The axes that run over a node's rows."""
        shape = shape_of(marker)
        if self is not PACKED:
            return shape
        if len(shape) != 1 or shape[0] == 0:
            raise ValueError(
                f"{show(path)} is a Packed with `offsets` of shape {shape}, but needs one axis: 0, "
                "and then the end of each list. vmap, scan and tree_map cannot work on its rows. "
                f"{PAD_FIRST}"
            )
        return (shape[0] - 1,)

    def needed_axes(self, marker: Any) -> list[Any]:
        """The axes that the values must start with. A name stands for any size that they share."""
        if self is PACKED:
            return ["items"]
        if self is RAGGED:
            return [*shape_of(marker), "max_len"]
        return list(shape_of(marker))

    def padded_rank(self, marker: Any) -> int:
        """How many leading axes of the values run over the items."""
        if self is PACKED:
            return 1
        return rank_of(marker) + 1 if self is RAGGED else rank_of(marker)

    def counts(self, marker: Array) -> Array:
        """How many items each row has. For a Masked, True stands for one."""
        return lengths_from_offsets(marker) if self is PACKED else marker

    def present(self, marker: Array, values_shape: Shape, present_rows: Array | None) -> Array:
        """A mask over the items: true for each one that is present.

        `present_rows` comes from the wrappers around this one. All in an absent row is absent.
        """
        if self is PACKED:
            return _present_in_packed(marker, values_shape[0], present_rows)
        mask = marker
        if self is RAGGED:
            mask = length_mask(marker, values_shape[marker.ndim])
        if present_rows is None:
            return mask
        return mask & broadcastable(present_rows, mask)

    def real(self, marker: Array, values_shape: Shape, present_rows: Array | None) -> Array:
        """As `present`, but a Windows' repeated steps count too: they are not padding."""
        if self is WINDOWS:
            marker = marker | True
        return self.present(marker, values_shape, present_rows)

    def spoiled_marker(self, marker: Array, is_bad: Array) -> Array:
        """Traced lengths or offsets with -1 where `is_bad`, which the host later refuses."""
        if self is PACKED:  # The first offset is no list's end, and stays 0.
            is_end = backends.of(marker).arange(marker.shape[0], marker) > 0
            is_bad = is_bad & is_end
        return keep_present(marker, ~is_bad, -1)


MASKED = Kind("Masked", "valid", "bool", holds_lists=False, precedence=0)
WINDOWS = Kind("Windows", "valid", "bool", holds_lists=False, precedence=1, has_padding=False)
PACKED = Kind("Packed", "offsets", "int64", holds_lists=True, precedence=2)
RAGGED = Kind("Ragged", "lengths", "int64", holds_lists=True, precedence=3)


def _present_in_packed(offsets: Array, capacity: int, present_rows: Array | None) -> Array:
    if present_rows is None:  # Then only the values after the last list are padding.
        return backends.of(offsets).length_mask(offsets[-1:], capacity)[0]
    present_rows = backends.to_library_of(present_rows, offsets)
    return repeated_for_items(present_rows, offsets, capacity)
