"""`reduce` of a Dataset: one pass over its rows, in bounded memory.

The rules of `reduce` are not repeated here. It runs on each part, and the figures are merged. The
pass also notes a few *examples*: rows that between them have a value for each result that any row
has one for. `reduce` of the examples has the structure, the dtypes, the empty results and the
errors of the whole, and the merged figures then replace its values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends import dtypes
from ..._backends.dtypes import Array, Shape
from ..._core import Path, Tree
from ..._ops.index import read_keys, select_rows
from ..._ops.reduce import reduce
from .readers import OutputLeaf
from .rows import Rows
from .sizes import read_in_parts
from .store import Store, in_its_library

_OPS = ("sum", "count", "mean", "var", "std", "min", "max")
#: As float64, a part of bytes takes eight times this, and a variance needs a few such arrays.
_PART_BYTES = 2**22
_LOW_BITS = 32
_LOW_MASK = 2**_LOW_BITS - 1


def reduce_rows(
    store: Store,
    rows: Rows,
    read: Callable[[Array], Tree],
    op: Any,
    axes: Shape | None,
    empty: Any,
    ddof: int,
) -> Tree:
    """`reduce` of some rows of a store. `read` gives those at some positions, as `ds[idx]`."""
    if op not in _OPS:
        raise ValueError(
            f'A Dataset has no "{op}"; it has {", ".join(_OPS)}. For the others, reduce each '
            "minibatch that `split` gives."
        )
    if axes is None or 0 not in axes:
        raise ValueError(
            "For a Dataset, `axis` must include 0, the rows: axis=0, or axis=(0, 1) for lists. For "
            "a result for each row, reduce each minibatch that `split` gives."
        )
    # A field that cannot be reduced raises now, and not after the pass.
    of_no_rows = reduce(read(np.arange(0)), op, axis=axes, empty="mask", ddof=ddof)
    if not store.outputs:
        return of_no_rows
    places = core.places_of(core.flatten(store.no_rows))
    totals = {place.path: _Totals(op, axes) for place in places if place.marker_kind is None}
    examples = _Examples(axes)
    start = 0
    for part in read_in_parts(store, rows, _PART_BYTES):
        flat = core.flatten(part)
        part = core.rebuild(flat, list(map(_as_numbers, flat.leaves, store.outputs)))
        examples.search(part, start)
        with np.errstate(all="ignore"):  # Infinities and NaN go into the results, as in memory.
            for path, field_totals in totals.items():
                field_totals.add(read_keys(part, path))
        start += core.length_of(flat)
    positions = np.array(examples.positions, np.int64)
    result = reduce(read(positions), op, axis=axes, empty=empty, ddof=ddof)
    return _with_figures(result, totals, ddof) if len(rows) > 0 else result


def _as_numbers(leaf: Array, output: OutputLeaf) -> Array:
    """A leaf that was read, in a dtype that NumPy can add: bfloat16 becomes float32."""
    if output.type.key_kind is not None:  # Random keys can only be counted.
        return leaf[..., 0]
    dtype = output.type.dtype
    if dtype in dtypes.NATIVE or not dtypes.is_number(dtype):
        return leaf
    wide = {"f": "float32", "c": "complex64"}.get(dtypes.kind(dtype), "int8")
    if output.type.library == "torch":
        return backends.TORCH.astype(in_its_library(leaf, output), wide).numpy()
    return leaf.astype(wide)


def _resized(x: Array, shape: Shape) -> Array:
    """`x`, cut or zero-filled to a shape. Results differ in shape where lists go by position."""
    if x.shape == shape:
        return x
    out = np.zeros(shape, x.dtype)
    shared = tuple([slice(min(sizes)) for sizes in zip(x.shape, shape)])
    out[shared] = x[shared]
    return out


def _in_one_shape(*arrays: Array) -> list[Array]:
    shape = tuple([max(sizes) for sizes in zip(*[x.shape for x in arrays])])
    return [_resized(np.asarray(x), shape) for x in arrays]


def _reduced(tree: Tree, op: Any, axes: Shape) -> Tree:
    """`reduce`, with no Packed left, and with zeros where there is no item."""
    return core.pad_every_packed(reduce(tree, op, axis=axes, empty="mask"))


class _Examples:
    """Finds the examples: each row that reaches a result which no earlier example does."""

    def __init__(self, axes: Shape) -> None:
        self.positions: list[int] = []
        self._axes = axes
        #: The most that any example has given, for each array of `_reach`.
        self._reached: dict[Any, Array] = {}

    def _reach(self, rows: Tree) -> dict[Any, Array]:
        """Which results the rows have a value for, and the markers of those results."""
        reach = {}
        for place, leaf in core.placed_leaves(_reduced(rows, "count", self._axes)):
            key = (place.path, place.marker_kind, len(place.markers_above))
            reach[key] = np.asarray(leaf > 0 if place.marker_kind is None else leaf)
        return reach

    def search(self, rows: Tree, start: int) -> None:
        """Search some rows by halves. `start` is the position of the first."""
        grown = {}
        for key, reach in self._reach(rows).items():
            old, new = _in_one_shape(self._reached.get(key, np.zeros_like(reach)), reach)
            if (new > old).any():
                grown[key] = np.asarray(np.maximum(old, new))
        if not grown and self.positions:
            return
        count = core.length_of(core.flatten(rows))
        if count == 1:
            self.positions.append(start)
            self._reached.update(grown)
            return
        self.search(select_rows(rows, slice(count // 2)), start)
        self.search(select_rows(rows, slice(count // 2, None)), start + count // 2)


class _Totals:
    """The figures of one field so far: a count, and whichever others `op` needs.

    An integer sum has two parts, `high * 2**32 + low`, so that it cannot overflow.
    """

    def __init__(self, op: str, axes: Shape) -> None:
        self._op = op
        self._axes = axes
        self.figures: dict[str, Array] = {}

    def add(self, field: Tree) -> None:
        """Add some rows: an array, inside any wrappers."""
        new = self._figures_of(field)
        old = self.figures or {name: np.zeros_like(x) for name, x in new.items()}
        for name in new:
            old[name], new[name], _, _ = _in_one_shape(
                old[name], new[name], old["count"], new["count"]
            )
        count = old["count"] + new["count"]
        if self._op in ("min", "max"):
            pick = np.minimum if self._op == "min" else np.maximum
            of_both = np.where(new["count"] > 0, pick(old["value"], new["value"]), old["value"])
            merged = {"value": np.where(old["count"] > 0, of_both, new["value"])}
        elif self._op in ("var", "std"):  # Chan's formula, which a large mean does not spoil.
            shift = new["mean"] - old["mean"]
            share = new["count"] / np.maximum(count, 1)
            # The weight comes first: it is 0 for the first rows, whose shift squared may overflow.
            between = old["count"] * share * abs(shift) * abs(shift)
            squares = old["squares"] + new["squares"] + between
            merged = {"mean": old["mean"] + shift * share, "squares": squares}
        else:
            merged = {name: old[name] + new[name] for name in new}
            if "low" in merged:
                merged["high"] = merged["high"] + (merged["low"] >> _LOW_BITS)
                merged["low"] = merged["low"] & _LOW_MASK
        self.figures = {**merged, "count": count}

    def _figures_of(self, field: Tree) -> dict[str, Array]:
        flat = core.flatten(field)
        values, *markers = flat.leaves

        def figure(op: str, x: Array) -> Array:
            result = _reduced(core.rebuild(flat, [x, *markers]), op, self._axes)
            return np.asarray(core.flatten(result).leaves[0])

        count = figure("count", values)
        if self._op == "count":
            return {"count": count}
        if self._op in ("min", "max"):
            return {"count": count, "value": figure(self._op, values)}
        if self._op in ("sum", "mean") and values.dtype.kind in "biu":
            high = np.zeros_like(count)
            if values.itemsize == 8:
                high = figure("sum", values >> _LOW_BITS).astype(np.int64)
                values = values & _LOW_MASK
            return {"count": count, "high": high, "low": figure("sum", values).astype(np.int64)}
        values = values.astype(np.promote_types(values.dtype, np.float64), copy=False)
        if self._op in ("sum", "mean"):
            return {"count": count, "value": figure("sum", values)}
        squares = figure("var", values) * count
        return {"count": count, "mean": figure("mean", values), "squares": squares}

    def result(self, dtype: str, ddof: int, path: Path) -> Array:
        """The field's results, which mean nothing where the count is 0. Integers fit `dtype`."""
        figures, count = self.figures, self.figures["count"]
        if self._op in ("var", "std"):
            variance = np.where(count > ddof, figures["squares"] / (count - ddof), np.nan)
            return variance if self._op == "var" else np.sqrt(variance)
        if self._op == "mean" and "low" in figures:
            return (figures["high"] * 2.0**_LOW_BITS + figures["low"]) / count
        if self._op == "mean":
            return figures["value"] / count
        if "value" in figures:
            return figures["value"]
        exact = count
        if self._op == "sum":  # In Python's integers.
            high, low = [np.asarray(figures[name]).astype(object) for name in ("high", "low")]
            exact = np.asarray(high * 2**_LOW_BITS + low, object)
        limits = np.iinfo(dtype)
        if np.any((exact < limits.min) | (exact > limits.max)):
            raise ValueError(
                f"The {self._op} of {core.show(path)} does not fit its dtype, {dtype}. Reduce "
                "fewer rows at a time, or take the mean."
            )
        return exact.astype(dtype)


def _with_figures(result: Tree, totals: dict[Path, _Totals], ddof: int) -> Tree:
    """The result for the examples, with the figures of all rows wherever there was an item."""
    flat = core.flatten(result)
    places = core.places_of(flat)
    on_host = [backends.host(leaf) for leaf in flat.leaves]
    # The figures are padded, but the result may hold a Packed. So the result's values are numbered,
    # and padding those numbers tells which value each figure belongs to.
    numbered = [
        x if place.marker_kind else np.arange(x.size).reshape(x.shape)
        for place, x in zip(places, on_host)
    ]
    padded = core.flatten(core.pad_every_packed(core.rebuild(flat, numbered))).leaves
    leaves = list(flat.leaves)
    for i, (place, leaf, numbers) in enumerate(zip(places, flat.leaves, padded)):
        if place.marker_kind is not None or place.path not in totals:
            continue
        field, dtype = totals[place.path], backends.dtype_name(leaf)
        is_found = _resized(np.asarray(field.figures["count"] > 0), numbers.shape)
        x = on_host[i].copy()
        with np.errstate(all="ignore"):
            figures = _resized(np.asarray(field.result(dtype, ddof, place.path)), numbers.shape)
            x.flat[numbers[is_found]] = figures[is_found]
        if isinstance(leaf, np.generic):
            leaves[i] = x[()]
        else:
            leaves[i] = backends.of(leaf).astype(backends.to_library_of(x, leaf), dtype)
    return core.rebuild(flat, leaves)
