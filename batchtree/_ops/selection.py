"""Reading and checking an index: which rows it picks.

Reads and writes both start with a `Selection`, so that NumPy's rules and one set of errors hold for
every library. An index is made of *parts*: `tree[1:, [0, -1]]` has two, a slice and a list.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .._core import Flat, Masked, Node
from .foreign import require_plain_index
from .leaves import types_in


class Selection:
    """The rows that the index `idx` picks from the tree of `flat`. A bad index raises.

    `is_device_mask` says that `idx` is a boolean mask on an accelerator, and is to stay there.
    """

    def __init__(self, flat: Flat, idx: Any, *, is_device_mask: bool = False) -> None:
        #: The tree, made ready for the axes that the index reaches. Use it in place of `flat`.
        self.flat = flat
        #: How many leading axes the index consumes.
        self.rank = 1
        #: The index as None, ints, slices and integer arrays alone: a mask becomes positions.
        #: Concrete arrays are NumPy's, in range, and not negative.
        self.parts: list[Any] = []
        #: The index, if it is one boolean mask.
        self.mask: Any = None
        #: That mask, if it is traced or stays on its device. Then there are no `parts`.
        self.traced_mask: Array | None = None
        self._parts_by_device: dict[Any, tuple[Any, ...]] = {}
        self._idx = idx
        self._has_traced_positions = False

        first_leaf = flat.leaves[0] if flat.leaves else None
        if is_device_mask:
            parts = [idx]
        elif isinstance(idx, tuple):
            parts = [as_index_part(part, first_leaf) for part in idx]
        else:
            parts = [as_index_part(idx, first_leaf)]
        if len(parts) == 1 and _is_host_positions(parts[0]):  # The usual index, in fewer steps.
            #: The sizes of the axes that the index consumes.
            self._sizes: Shape = (core.length_of(flat),)
            if flat.plan.has_windows:
                self.flat = core.for_rearranging(flat, 1)
            self._add_part(parts[0], 0)
        else:
            parts, skipped_axes = _expand_ellipsis(flat, parts)
            self._add_parts(parts, skipped_axes)

    def _add_parts(self, parts: list[Any], skipped_axes: list[int]) -> None:
        """Check and store any index. The leaves may differ in size along `skipped_axes`."""
        self.rank = sum([axes_consumed(part) for part in parts])
        self.flat = flat = core.for_rearranging(self.flat, self.rank)
        if len(parts) == 1 and is_mask(parts[0]):
            self.mask = parts[0]
        indexed_axes = [axis for axis in range(self.rank) if axis not in skipped_axes]
        core.axis_sizes(flat, indexed_axes, IndexError)  # This raises unless the leaves agree.
        if flat.leaves:
            self._sizes = core.shapes_of(flat)[0][: self.rank]
        else:
            self._sizes = (0,) * self.rank
        axis = 0
        for part in parts:
            self._add_part(part, axis)
            axis += axes_consumed(part)
        self._require_arrays_broadcast()

    def _add_part(self, part: Any, axis: int) -> None:
        """Check one part against the axis that it indexes, and append it to `parts`."""
        if part is None or isinstance(part, slice):
            self.parts.append(part)
        elif type(part) is int or not backends.is_array(part):
            size = self._sizes[axis]
            if not -size <= part < size:
                raise _out_of_range_error(part, axis, size)
            self.parts.append(part)
        elif is_mask(part):
            sizes = self._sizes[axis : axis + part.ndim]
            if shape_of(part) != sizes:
                raise IndexError(
                    f"The mask has shape {shape_of(part)}, but the axes that it indexes have "
                    f"shape {sizes}. Give it one bool for each row."
                )
            if not (backends.is_traced(part) or backends.is_on_accelerator(part)):
                self.parts += part.nonzero()
            elif part is self.mask:
                self.traced_mask = part
            else:
                raise traced_mask_error()
        elif backends.is_traced(part):
            self.parts.append(traced_positions(part, self._sizes[axis]))
            self._has_traced_positions = True
        else:
            self.parts.append(checked_positions(part, axis, self._sizes[axis]))

    def _require_arrays_broadcast(self) -> None:
        shapes = [shape_of(part) for part in self.parts if backends.is_array(part)]
        if len(shapes) > 1 and not backends.is_compiling():
            try:
                np.broadcast_shapes(*shapes)
            except ValueError:
                raise IndexError(
                    f"The index arrays have shapes {shapes}, which do not broadcast together. "
                    "For every combination of them, use np.ix_."
                ) from None

    def parts_for(self, leaf: Array) -> tuple[Any, ...]:
        """The parts, with their arrays in the library and on the device of `leaf`."""
        location = backends.location(leaf)
        if location not in self._parts_by_device:
            self._parts_by_device[location] = tuple(
                [backends.to_library_of(x, leaf) if backends.is_array(x) else x for x in self.parts]
            )
        return self._parts_by_device[location]

    def pick(self, leaf: Any) -> Array:
        """`leaf[idx]`."""
        leaf = backends.as_array(leaf)
        return backends.of(leaf).index(leaf, self.parts_for(leaf))

    def pick_each(self, leaves: Sequence[Any]) -> list[Array]:
        """`pick` for every leaf. Eager JAX pays for each call, so it gets them all at once."""
        jax: Any = backends.JAX
        is_jax = len(leaves) > 1 and backends.of(leaves[0]) is jax
        if is_jax and jax.are_on_one_device(leaves):
            parts = self.parts_for(leaves[0])
            if jax.are_on_one_device(parts):
                return list(jax.index_each(leaves, parts))
        return [self.pick(leaf) for leaf in leaves]

    def picked_shape(self, leaf: Array) -> Shape:
        """The axes that stand in place of the consumed ones in `leaf[idx]`.

        A traced mask picks an unknown number of rows, and gives `()`, as one row would.
        """
        if self.traced_mask is not None:
            return ()
        if len(self.parts) == 1 and not (self.parts[0] is None or type(self.parts[0]) is slice):
            return shape_of(self.parts[0])
        # Otherwise index a stand-in for the leaf, and see. NumPy's takes no memory, whereas JAX
        # would fill one for every row.
        if not any([backends.is_traced(x) for x in (leaf, *self.parts)]):
            return np.broadcast_to(False, self._sizes)[(*self.parts, ...)].shape
        backend = backends.of(leaf)
        stand_in = backend.broadcast_to(backend.full((), False, leaf, "bool"), self._sizes)
        return shape_of(backend.index(stand_in, self.parts_for(leaf)))

    def has_repeats(self) -> bool:
        """Whether a row is picked twice. Traced positions are left to `refuse_traced_repeats`."""
        if type(self._idx) is int:
            return False
        # torch.compile turns a list into a traced array, but the list itself can be read.
        if isinstance(self._idx, list) and all([type(i) is int for i in self._idx]):
            return len({i % self._sizes[0] for i in self._idx}) < len(self._idx)
        arrays = [part for part in self.parts if backends.is_array(part)]
        if self.mask is not None or not arrays or self._has_traced_positions:
            return False
        row_numbers = arrays[0]
        if len(arrays) > 1:
            row_numbers = np.ravel_multi_index(arrays, [x.max(initial=0) + 1 for x in arrays])
        in_order = np.sort(row_numbers, None)
        return bool(np.count_nonzero(in_order[1:] == in_order[:-1]))

    def refuse_traced_repeats(self, message: str) -> None:
        """Guard a write against traced positions that pick a row twice.

        torch raises `message` when the graph runs. JAX cannot raise, so those positions are moved
        out of range in `parts`, which drops their writes.
        """
        if not self._has_traced_positions:
            return
        axis_parts = [part for part in self.parts if part is not None]
        arrays = [(x, size) for x, size in zip(axis_parts, self._sizes) if backends.is_array(x)]
        traced = [x for x, _ in arrays if backends.of(x).is_traced(x)]
        if self.mask is not None or not traced or all([x.ndim == 0 for x, _ in arrays]):
            return
        in_one_library = [(backends.to_library_of(x, traced[0]), size) for x, size in arrays]
        is_repeat = _find_repeats(in_one_library)
        if core.refuse_traced(is_repeat, message) is None:
            return
        positions, size = arrays[0]
        i = [part is positions for part in self.parts].index(True)
        positions = backends.to_library_of(positions, is_repeat)
        backend = backends.of(positions)
        self.parts[i] = backend.where(is_repeat, backend.full((), size, positions), positions)


def _find_repeats(arrays: list[tuple[Array, int]]) -> Array:
    """For each row that some index arrays pick together, whether it is picked twice. This traces.

    `arrays` has each axis's positions, with the size of that axis.
    """
    backend = backends.of(arrays[0][0])
    # Number the rows as if the axes were flattened. A negative position counts from the end.
    row_numbers = 0
    axes_out_of_range = 0
    for positions, size in arrays:
        row_numbers = row_numbers * size + positions + (positions < 0) * size
        axes_out_of_range = axes_out_of_range + ((positions < -size) | (positions >= size))
    shape = shape_of(row_numbers)
    count = math.prod(shape)
    numbers = backend.reshape(backends.as_array(row_numbers), (count,))
    is_in_range = backend.reshape(backends.as_array(axes_out_of_range), (count,)) == 0
    # A pick that is out of range could have a real row's number, so it gets one of its own.
    numbers = backend.where(is_in_range, numbers, -1 - backend.arange(count, numbers))
    return backend.reshape(backend.has_twin(numbers), shape)


def is_mask(part: Any) -> bool:
    return type(part) is not int and backends.is_array(part) and backends.dtype_name(part) == "bool"


def _is_host_positions(part: Any) -> bool:
    """Whether `part` is an int or a NumPy array of signed ints, which need no conversion."""
    if type(part) is not np.ndarray or backends.is_compiling():
        return type(part) is int
    return part.dtype.kind == "i" and part.ndim > 0


def axes_consumed(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return int(part.ndim) if is_mask(part) else 1


def as_index_part(part: Any, first_leaf: Any) -> Any:
    """One part of a user's index as None, `...`, a slice, an int, or an array of ints or bools.

    An array comes to the host unless it is traced. Ranges are not checked here. `first_leaf` says
    which library the indexed tree is in.
    """
    if _is_host_positions(part):
        return part
    if isinstance(part, Masked) and _holds_flags(part):
        part = _true_and_present(part)
    part = backends.traceable(part)
    require_plain_index(part, "idx")
    if part is None or part is Ellipsis:
        return part
    if isinstance(part, slice):
        if part.step is not None and part.step == 0:
            raise ValueError("A slice's step cannot be zero.")
        return part
    if isinstance(part, (list, tuple, range)):
        part = _sequence_as_array(part, first_leaf)
    elif not backends.is_array(part):
        if hasattr(type(part), "__index__") and not isinstance(part, bool):
            return part
        if isinstance(part, Node):
            raise _node_as_index_error(part)
        if not hasattr(type(part), "__array__"):
            raise _not_an_index_error(f"{type(part).__name__} {part!r}.")
        part = np.asarray(part)

    dtype = backends.dtype_name(part)
    if dtypes.kind(dtype) == "U":
        raise _not_an_index_error(f"dtype {dtype}. Pick fields with bt.select.")
    if dtypes.kind(dtype) not in "biu":
        raise _not_an_index_error(f"dtype {dtype}. Cast it to integers.")
    refuse_byte_mask(part, "idx", first_leaf)
    if dtype == "bool" and not part.ndim:
        raise _not_an_index_error("one bool. Use bt.where to choose by it.")
    if backends.is_traced(part):
        return part
    part = backends.host(part)
    return part if part.ndim else int(part)


def _holds_flags(node: Masked) -> bool:
    values = core.collapse_masked(node).values
    return values is None or (core.is_leaf(values) and backends.dtype_name(values) == "bool")


def _true_and_present(node: Masked) -> Array:
    """Optional bools as a plain mask. An absent one picks nothing."""
    node = core.collapse_masked(node)
    if node.values is None:
        return node.valid & False
    return core.keep_present(node.values, core.present_in(node))


def _sequence_as_array(part: Any, first_leaf: Any) -> Array:
    """A list, tuple or range as an index array. An empty one gets integers, not floats."""
    if not backends.is_compiling():
        return np.asarray(part) if len(part) else np.zeros(0, np.intp)
    backend = backends.of(first_leaf)
    if len(part) == 0:
        return backend.arange(0, first_leaf)
    return backend.asarray(list(part), first_leaf)


def _expand_ellipsis(flat: Flat, parts: list[Any]) -> tuple[list[Any], list[int]]:
    """The parts with `...` spelled out as slices, and the axes that it skips.

    Axis 0 never counts as skipped, since the leaves must always agree on their rows.
    """
    ellipses = [i for i, part in enumerate(parts) if part is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("An index can hold only one `...`. Spell the others out as `:`.")
    if not ellipses or ellipses[0] == len(parts) - 1:
        return [part for part in parts if part is not Ellipsis], []
    before, after = parts[: ellipses[0]], parts[ellipses[0] + 1 :]
    axes_before = sum([axes_consumed(part) for part in before])
    axes_after = sum([axes_consumed(part) for part in after])
    rank = core.common_rank(flat, "An index after `...`", IndexError)
    slices = [slice(None)] * max(0, rank - axes_before - axes_after)
    skipped_axes = list(range(max(axes_before, 1), axes_before + len(slices)))
    return [*before, *slices, *after], skipped_axes


def traced_positions(positions: Array, size: int) -> Array:
    """Traced positions along an axis of `size`, in a signed dtype. One out of range stays so."""
    backend = backends.of(positions)
    signed = backend.astype(positions, "int64")
    if backends.dtype_name(positions) not in ("uint32", "uint64"):
        return signed
    # A huge unsigned position has wrapped to a negative one, which would count from the end.
    return backend.where(signed < 0, backend.full((), size, signed), signed)


def checked_positions(positions: Array, axis: int, size: int) -> Array:
    """NumPy positions along an axis of `size`, counted from its start. One out of range raises."""
    low, high = backends.smallest(positions), backends.largest(positions)
    if positions.size and (low < -size or high >= size):
        raise _out_of_range_error(low if low < -size else high, axis, size)
    positions = positions.astype(np.intp, copy=False)
    return positions % size if low < 0 else positions


def plain_positions(indices: list[Any], size: int) -> Array | None:
    """A list of signed integers as an array, checked against `size`; None for any other list."""
    is_plain = all([cls is int or issubclass(cls, np.signedinteger) for cls in types_in(indices)])
    if not (is_plain and indices):
        return None
    for i in (min(indices), max(indices)):
        if not -size <= i < size:
            raise _out_of_range_error(i, 0, size)
    return np.array(indices, np.intp)


def looks_like_flags(flat: Flat, idx: Any) -> bool:
    """Whether `idx` is an integer 0 or 1 for each row, with repeats: likely meant as a mask."""
    if backends.is_compiling():
        return False
    if isinstance(idx, list):
        count = len(idx)
    elif backends.is_array(idx) and rank_of(idx) > 0:
        count = shape_of(idx)[0]
    else:
        return False
    if backends.is_traced(idx) or count == 0 or count != core.row_count(flat):
        return False
    values = np.asarray(idx) if isinstance(idx, list) else backends.host(idx)
    if values.dtype.kind not in "iu" or values.size < 2 or values.max() > 1 or values.min() < 0:
        return False
    # `[0, 1]` and `[1, 0]` have no repeat, and are good positions.
    return bool(values.size > 2 or values.min() == values.max())


def flags_hint(idx: Any) -> str:
    """The advice for an index that `looks_like_flags`."""
    hint = "It holds a 0 or 1 for each row: if these are flags, pass `idx != 0`."
    if isinstance(idx, list):
        return f"{hint} Make the list an array first."
    return hint


def refuse_byte_mask(idx: Array, name: str, like: Any) -> None:
    """Raise for a uint8 index that may be meant as a mask, which is how torch reads one.

    `name` is the argument's name, and `like` is a leaf of the tree that it indexes.
    """
    if backends.dtype_name(idx) != "uint8":
        return
    if backends.of(idx) is backends.TORCH:
        raise TypeError(
            f"`{name}` is a uint8 tensor, which is a mask to torch but positions to NumPy. Pass "
            f"`{name}.bool()` for a mask, or `{name}.long()` for positions."
        )
    if backends.of(like) is backends.TORCH and looks_like_flags(core.flatten(like), idx):
        raise TypeError(
            f"`{name}` is a uint8 array of zeros and ones, which is a mask to torch but positions "
            f"to NumPy. Pass `{name} != 0` for a mask, or `{name}.astype(int)` for positions."
        )


def traced_mask_error() -> TypeError:
    return core.untraceable(
        "A boolean mask picks a number of rows that depends on its values, so it cannot be traced. "
        "Use bt.where, bt.clear(tree, mask) or bt.Masked(tree, mask), or index with integers."
    )


def _out_of_range_error(position: int, axis: int, size: int) -> IndexError:
    extent = f"axis {axis}, of size {size}" if axis else f"{size} rows"
    fix = f"Use one from {-size} to {size - 1}." if size else "There is nothing to pick."
    return IndexError(f"Index {position} is out of range for {extent}. {fix}")


def _not_an_index_error(got: str) -> TypeError:
    return TypeError(
        "An index is an int, a slice, None, an array or list of ints or bools, or a tuple of "
        f"those; got {got}"
    )


def _node_as_index_error(node: Node) -> TypeError:
    if isinstance(node, core.LISTS):
        fix = "To pick items, use bt.lists.filter, and to change them, bt.where."
    elif isinstance(node, Masked):
        fix = "Fill what is absent first, with bt.fill."
    else:
        fix = "Pass a field."
    return _not_an_index_error(f"{core.in_words(node)}. {fix}")
