"""Comparing trees by value.

`equal`, `allclose` and `diff` all read `differences`. That brings both trees to the host, as NumPy
arrays, and walks them in step.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import blocks, shape_of
from .._backends.dtypes import Array
from .._backends.segments import Segments
from .._core import Flat, Kind, Masked, Packed, Path, Ragged, Tree
from .coerce import as_tree
from .convert import numpy_views

#: The most characters of a value that a `Difference` shows.
_MAX_SHOWN = 40


@dataclass(frozen=True)
class Difference:
    """One way in which two trees differ.

    Attributes:
        path: The field, as a dotted string; empty for the whole tree.
        kind: "missing", "structure", "shape", "lengths", "valid" or "values".
        detail: Both sides, in words.
        rows: How many rows differ, or None where that has no meaning.
        first_row: The first of those rows, or None.
    """

    path: str
    kind: str
    detail: str
    rows: int | None = None
    first_row: int | None = None


def equal(a: Any, b: Any, /) -> bool:
    """Whether two trees have the same fields, shapes and values. For Batches, it is `a == b`.

    Libraries and dtypes do not count, nor do the width and the contents of padding. NaN equals NaN.

    Examples:
        >>> bt.equal({"x": [1.0, np.nan]}, {"x": torch.tensor([1, torch.nan])})
        True
    """
    return are_equal(as_tree(a), as_tree(b))


def allclose(a: Any, b: Any, /, *, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """As `equal`, but numbers may differ by `atol + rtol * abs(b)`.

    Examples:
        >>> bt.allclose({"x": [0.1]}, {"x": np.float32([0.1])})
        True
    """
    return are_equal(as_tree(a), as_tree(b), rtol, atol)


@core.may_break_graph
def are_equal(a: Tree, b: Tree, rtol: float = 0, atol: float = 0) -> bool:
    """`equal` or `allclose`, for what are trees already."""
    return next(differences(a, b, rtol, atol), None) is None


def differences(a: Tree, b: Tree, rtol: float = 0, atol: float = 0) -> Iterator[Difference]:
    """Every difference, lazily, so that `equal` stops at the first."""
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"`rtol` and `atol` cannot be negative, got {rtol} and {atol}.")
    if _are_plainly_equal(core.flatten(a), core.flatten(b)):
        return iter(())
    has_rows = core.row_count(core.flatten(a)) is not None
    a, b = core.map_leaves(_on_host, a), core.map_leaves(_on_host, b)
    for tree in (a, b):
        core.check_markers(tree, "Comparing", "")
    return _Comparer(rtol, atol, has_rows).run(a, b, (), None)


def _are_plainly_equal(a: Flat, b: Flat) -> bool:
    """A quick test, for trees of ordinary arrays with no wrappers. False proves nothing."""
    if a.plan.kinds or core.traits_of(a) != core.traits_of(b) or backends.is_compiling():
        return False
    if a.plan.spec != b.plan.spec or core.shapes_of(a) != core.shapes_of(b):
        return False
    left, right = numpy_views(a), numpy_views(b)
    if left is None or right is None:
        return False
    return not any(x.dtype.kind == "V" or np.count_nonzero(x != y) for x, y in zip(left, right))


def _on_host(leaf: Any) -> Array:
    """A leaf as a NumPy array. Raises if it is traced."""
    instead = "Compare the results afterwards, outside the function."
    return core.on_host(core.concrete(leaf, "Comparing", instead))


class _Comparer:
    """One walk over two trees of NumPy arrays. Its methods yield the differences at a path.

    Their `present` is a mask of the values that count, or None for all.
    """

    def __init__(
        self, rtol: float, atol: float, has_rows: bool, offsets: tuple[Array, ...] = ()
    ) -> None:
        self.rtol = rtol
        self.atol = atol
        #: Whether the trees have rows, so that a `Difference` can count them.
        self.has_rows = has_rows
        #: Those of each Packed around the values, innermost first. They lead to a value's row.
        self.offsets = offsets

    def run(self, a: Tree, b: Tree, path: Path, present: Array) -> Iterator[Difference]:
        kind = core.leading_kind([a, b])
        if kind is core.WINDOWS:  # Only the valid steps are compared.
            kind = core.MASKED
        if kind is not None:
            a, b = _as_wrapper(kind, a, b), _as_wrapper(kind, b, a)
        if core.pairing_key(a) != core.pairing_key(b) or _field_names_differ(a, b):
            detail = f"{core.in_words(a)} vs {core.in_words(b)}"
            yield Difference(core.dotted(path), "structure", detail)
        elif kind is not None:
            yield from self._wrappers(kind, a, b, path, present)
        elif core.is_leaf(a):
            yield from self._arrays(a, b, path, present, "values")
        elif not core.is_constant(a):
            left, right = core.children_of(a) or {}, core.children_of(b) or {}
            for key in sorted({*left, *right}):
                if key in left and key in right:
                    yield from self.run(left[key], right[key], (*path, key), present)
                else:
                    side = "first" if key in left else "second"
                    yield Difference(core.dotted((*path, key)), "missing", f"only in the {side}")

    def _wrappers(
        self, kind: Kind, a: Any, b: Any, path: Path, present: Array
    ) -> Iterator[Difference]:
        """The differences in two wrappers' lengths or flags, and then in their values."""
        a_counts, b_counts = kind.counts(core.marker_of(a)), kind.counts(core.marker_of(b))
        what = "lengths" if kind.holds_lists else "valid"
        yield from self._arrays(a_counts, b_counts, path, present, what)
        if a_counts.shape != b_counts.shape or core.is_untyped(a) or core.is_untyped(b):
            return
        # Only rows whose markers agree have items that can be paired.
        a, b = _with_one_layout(a, b, a_counts == b_counts)
        inner = self
        if isinstance(a, Packed):
            inner = _Comparer(self.rtol, self.atol, self.has_rows, (a.offsets, *self.offsets))
        yield from inner.run(a.values, b.values, path, core.present_in(a, present))

    def _arrays(
        self, a: Array, b: Array, path: Path, present: Array, what: str
    ) -> Iterator[Difference]:
        """At most one difference. `what` the arrays are is "values", "lengths" or "valid"."""
        if a.shape != b.shape:
            yield Difference(core.dotted(path), "shape", f"{a.shape} vs {b.shape}")
            return
        is_same = self._same_values(a, b, is_tolerant=what == "values")
        differs = np.asarray(core.keep_present(~is_same, present))
        if not differs.any():
            return
        first = np.unravel_index(differs.argmax(), differs.shape)
        detail = _show_pair(a[first], b[first])
        if not self.has_rows or differs.ndim == 0:
            yield Difference(core.dotted(path), what, detail)
            return
        row_differs = differs.reshape(len(differs), -1).any(1)
        for offsets in self.offsets:
            row_differs = Segments(offsets.astype(np.int64, copy=False)).count_true(row_differs) > 0
        count, first_row = np.count_nonzero(row_differs), row_differs.argmax()
        yield Difference(core.dotted(path), what, detail, int(count), int(first_row))

    def _same_values(self, a: Array, b: Array, *, is_tolerant: bool) -> Array:
        """Flags: true where two arrays of one shape are equal or, if `is_tolerant`, close."""
        if a.dtype.kind in "biufc" and b.dtype.kind in "biufc":
            same = core.same_values(a, b)
            if is_tolerant and (self.rtol or self.atol):
                same = same | self._close_values(a, b)
            return np.asarray(same)
        if a.dtype.kind == b.dtype.kind and a.dtype.kind in "USMm":  # Strings, or times.
            return np.asarray(core.same_values(a, b))
        pairs = zip(core.as_objects(a).flat, core.as_objects(b).flat)
        return np.array([_are_equal_objects(x, y) for x, y in pairs], bool).reshape(a.shape)

    def _close_values(self, a: Array, b: Array) -> Array:
        """Flags: true where numbers are within the tolerances, as worked out in float64 or more."""
        wide = np.result_type(a, b, np.float64)
        left, right = a.reshape(-1), b.reshape(-1)
        is_close = np.empty(a.size, bool)
        for block in blocks.cut(a.size):
            with np.errstate(all="ignore"):
                x, y = left[block].astype(wide), right[block].astype(wide)
                is_close[block] = np.isclose(x, y, self.rtol, self.atol)
        return is_close.reshape(a.shape)


def _are_equal_objects(a: Any, b: Any) -> bool:
    """`a == b` as one bool, even for arrays and for containers of them. NaN equals NaN."""
    if a is b:
        return True
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(map(_are_equal_objects, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_are_equal_objects(a[key], b[key]) for key in a)
    if shape_of(a) or shape_of(b):
        return backends.is_array(a) and backends.is_array(b) and are_equal(a, b)
    has_one_duration = isinstance(a, np.timedelta64) != isinstance(b, np.timedelta64)
    if has_one_duration and (type(a) is int or type(b) is int):
        return False  # NumPy would take the integer for a duration.
    return bool(a == b) or bool(a != a and b != b)


def _show_pair(a: Any, b: Any) -> str:
    """Two unequal values as "a vs b", each cut to a short text in which they differ."""
    texts = [_show_value(x, all_digits=False) for x in (a, b)]
    if texts[0] == texts[1]:  # As 0.1 is in float32 and in float64.
        texts = [_show_value(x, all_digits=True) for x in (a, b)]
    if max(map(len, texts)) > _MAX_SHOWN:  # Start shortly before the first character that differs.
        matches = map(operator.eq, *texts)
        shared_length = len(list(takewhile(bool, matches)))
        start = shared_length - _MAX_SHOWN // 2
        if start > 0:
            texts = [f"...{text[start:]}" for text in texts]
    for i, text in enumerate(texts):
        if len(text) > _MAX_SHOWN:
            texts[i] = f"{text[: _MAX_SHOWN - 3]}..."
    return " vs ".join(texts)


def _show_value(value: Any, *, all_digits: bool) -> str:
    """A value's repr, but a NumPy scalar without the name of its type."""
    if not isinstance(value, np.generic):
        return repr(value)
    return repr(value.item()) if all_digits else str(value)


def _field_names_differ(a: Tree, b: Tree) -> bool:
    """Whether both are named tuples, with different fields."""
    a_names, b_names = core.field_names(a), core.field_names(b)
    return a_names is not None and b_names is not None and a_names != b_names


def _as_wrapper(kind: Kind, tree: Tree, other: Tree) -> Tree:
    """`tree` as a wrapper of `kind`, which it or `other` is. One that cannot become that stays."""
    if kind is core.MASKED and isinstance(tree, Masked):
        return core.collapse_masked(core.as_kind(core.MASKED, tree, other))
    if kind is core.MASKED and tree is None:  # None is absent in every row.
        return core.make_masked(None, np.zeros_like(other.valid))
    if kind is core.PACKED and isinstance(tree, Ragged) and tree.lengths.ndim != 1:
        return tree  # A Packed has exactly one batch axis.
    return core.as_kind(kind, tree, other)


def _with_one_layout(a: Any, b: Any, is_kept: Array) -> tuple[Any, Any]:
    """Two wrappers of one kind with only the kept rows' items, each in the same place in both."""
    if isinstance(a, Packed):
        if is_kept.all():
            return core.without_padding(a), core.without_padding(b)
        lengths = core.lengths_from_offsets(a.offsets) * is_kept
        return core.truncate_lists(a, lengths), core.truncate_lists(b, lengths)
    marker = core.keep_present(core.marker_of(a), is_kept)
    a_values, b_values = a.values, b.values
    if isinstance(a, Ragged):
        width = min(core.max_len(a), core.max_len(b))
        a_values, b_values = core.resized_values(a, width), core.resized_values(b, width)
    return core.rewrap(a, a_values, marker), core.rewrap(b, b_values, marker)
