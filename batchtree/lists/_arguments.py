"""Masks, bounds and other arguments, checked against the lists that they are for.

In this package `node` is a Ragged or a Packed. `function` and `name` are the names of the public
function and of its argument, for error messages. `faults` collects the rows with bad values, where
a tracer keeps a check from raising.
"""

from collections.abc import Sequence
from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .._core import Faults, Masked, Node, Packed, Ragged, Tree
from .._ops.coerce import as_tree
from .._ops.paired import with_one_batch_shape

#: No list has this many items, so it stands for any larger step or count. It fits JAX's 32 bits.
MAX_ITEMS = 2**31 - 1


def batch_shape_of(node: Any) -> Shape:
    return core.kind_of(node).batch_shape(core.marker_of(node))


def without_flags(tree: Any) -> Any:
    """The values inside any number of Maskeds. Any other tree stays as it is."""
    while isinstance(tree, Masked):
        tree = tree.values
    return tree


def name_row(row: list[int]) -> str:
    """What an error calls the list at these positions along the batch axes."""
    if not row:
        return "the list"
    return f"row {row[0] if len(row) == 1 else tuple(row)}"


def is_scalar(x: Any) -> bool:
    # torch.compile cannot look for the shape of an int that varies between calls.
    return core.is_python_number(x) or (core.is_leaf(x) and rank_of(x) == 0)


def holds_lists(tree: Any) -> bool:
    """Whether `tree` is a Ragged or a Packed, or a Masked of one."""
    return isinstance(without_flags(tree), core.LISTS)


def item_rank_of(x: Any) -> int:
    """How many batch axes lists have, and their list axis; or the rank of a padded array."""
    x = without_flags(x)
    if isinstance(x, core.LISTS):
        return len(batch_shape_of(x)) + 1
    return 0 if is_scalar(x) else rank_of(x)


def wide_lengths(node: Any) -> Array:
    """The lists' lengths as int64, so that sums and differences of positions cannot overflow."""
    kind, marker = core.kind_of(node), core.marker_of(node)
    core.require_marker_dtype(kind, marker, ())
    lengths = backends.as_array(kind.counts(marker))
    return backends.of(lengths).astype(lengths, "int64")


def may_stand_for_any_lists(node: Any) -> bool:
    """Whether the lists are untyped or have no capacity, and show no fields or inner lists.

    Empty lists of records, or of lists, look like that if they were collated without a spec.
    """
    return core.is_leaf(node.values) and core.takes_any_type(node)


def unmasked_items(node: Any) -> tuple[Tree, Array | None]:
    """The values inside the lists and inside any Masked there, and which of them are present.

    If the items are no Masked, the second result is None.
    """
    values = node.values
    if not isinstance(values, Masked):
        return values, None
    present = core.present_in(node)
    while isinstance(values, Masked):
        present = core.present_in(values, present)
        values = values.values
    return values, present


def refuse_inner_lists(tree: Tree, batch_rank: int, function: str) -> None:
    """Raise if `tree`, which is taken for plain values, is a record of lists."""
    for place, leaf in core.placed_leaves(tree):
        kind = place.marker_kind
        if kind is not None and kind.holds_lists and len(kind.batch_shape(leaf)) == batch_rank:
            raise TypeError(
                f"{function} got a record with lists in {core.show(place.path)}. Pass each such "
                "field on its own."
            )


def require_shape(x: Any, shape: Shape, name: str, whose: str = "the lists have the batch") -> None:
    """Raise unless `x` is an array of `shape`. In the message, `whose` comes before "shape"."""
    if not core.is_leaf(x):
        raise ValueError(
            f"`{name}` is {core.in_words(x)}, but {whose} shape {shape}. Pass plain values, as "
            "`.dense()` gives."
        )
    if shape_of(x) != shape:
        raise ValueError(
            f"`{name}` has shape {shape_of(x)}, but {whose} shape {shape}. Give it that shape."
        )


# A second set of lists.


def with_lists_for_each_row(a: Ragged, b: Ragged) -> Sequence[Any]:
    """Both Raggeds. If just one of them is a single list, it is repeated for the other's rows."""
    if (rank_of(a.lengths) == 0) != (rank_of(b.lengths) == 0):
        return with_one_batch_shape([a, b], ())
    return [a, b]


def paired_with(node: Ragged, other: Ragged, name: str, faults: Faults) -> tuple[Any, Any]:
    """Both Raggeds, with the lengths and the width of `node`. Their lengths must be equal."""
    if other.lengths is node.lengths and core.max_len(other) == core.max_len(node):
        return node, other
    node, other = with_lists_for_each_row(node, other)
    require_shape(other.lengths, shape_of(node.lengths), name)
    faults.add(core.require_same_lengths(node.lengths, other.lengths, None, (name,)))
    return node, core.rewrap(other, core.resized_values(other, core.max_len(node)), node.lengths)


# Masks.


def as_flags(mask: Tree, function: str, faults: Faults, present: Array | None = None) -> Array:
    """A `mask` argument as booleans of the padded shape, false for padding and absent values.

    A mask of lists knows its own padding. For a plain array, `present` may give it.
    """
    if isinstance(mask, core.LISTS):
        if isinstance(mask, Packed) and _are_bools_with_no_padding(mask):
            return backends.to_library_of(mask.values, mask.offsets)
        flags, present = unmasked_items(mask)
        if present is None:
            present = core.present_in(mask)
        if flags is None:  # An untyped Masked: every flag is absent.
            return present & False
        if isinstance(flags, core.LISTS):
            raise TypeError(
                f"{function} takes a flag for each item, but the items of `mask` are lists. Pass "
                'its `.values`, or reduce them with bt.reduce(mask, "any", axis=2).'
            )
        require_shape(flags, shape_of(present), "mask", "its padded lists have")
    elif core.is_leaf(mask) and rank_of(mask) > 0:
        flags = mask
    else:
        raise TypeError(
            f"{function} takes a mask with a flag for each item: a Ragged, or an array of shape "
            f"[*batch, max_len]. Got {core.in_words(mask)}."
        )
    if backends.dtype_name(flags) != "bool":
        _require_zeros_and_ones(flags, present, faults)
        flags = flags != 0
    if present is None:
        return flags
    if backends.is_traced(flags):
        return flags & backends.to_library_of(present, flags)
    return backends.to_library_of(flags, present) & present


def _are_bools_with_no_padding(mask: Any) -> bool:
    flags = mask.values
    is_one_axis = backends.is_array(flags) and flags.ndim == 1 and not backends.is_traced(flags)
    return is_one_axis and backends.dtype_name(flags) == "bool" and core.is_seen_full(mask)


def _require_zeros_and_ones(flags: Array, present: Array | None, faults: Faults) -> None:
    """Refuse a mask with other numbers where it is present: they may be meant as positions."""
    dtype = backends.dtype_name(flags)
    if dtypes.kind(dtype) not in "iuf":
        raise TypeError(f"`mask` must hold booleans, got dtype {dtype}. Compare it with a value.")
    if backends.is_traced(flags) or backends.is_traced(present):
        is_other = (flags != 0) & (flags != 1)
        if present is not None:
            is_other = backends.to_library_of(is_other, present) & present
        message = "`mask` must hold booleans, or zeros and ones. Compare it, as in `x != 0`."
        faults.add(core.refuse_traced(is_other, message), rank=flags.ndim - 1)
        return
    host_flags = core.keep_present(core.on_host(flags), present)
    others = host_flags[(host_flags != 0) & (host_flags != 1)]
    if others.size:
        raise ValueError(
            f"`mask` must hold booleans, or zeros and ones, but it holds {others[0]}. "
            "Compare it, as in `x != 0`; to pick by position, use bt.lists.take."
        )


# Positions. A huge one would overflow in later arithmetic, so each is clipped to a value that is
# still out of range for every list. No list is longer than `capacity`.


def as_position_per_list(value: Any, name: str, lengths: Array, capacity: int) -> Any:
    """A bound or index as an int, or as integers of the batch shape, clipped. None stays None."""
    if value is None:
        return None
    limit = capacity + 1
    if not (isinstance(value, (list, range, Node)) or backends.is_array(value)):
        return max(-limit, min(core.as_int(value, name), limit))
    value = as_tree(value)
    if rank_of(value) > 0 or not core.is_leaf(value):
        require_shape(value, shape_of(lengths), name)
    return _clipped_integers(value, name, lengths, limit + 1)


def as_position_per_item(idx: Any, name: str, like: Array, capacity: int) -> tuple[Array, Array]:
    """`as_integer_per_item` for lists of positions."""
    return as_integer_per_item(idx, name, like, capacity + 1)


def as_integer_per_item(lists: Any, name: str, like: Array, limit: int) -> tuple[Array, Array]:
    """The values of lists of integers, clipped to `limit`, and which of them are present.

    Both are in the library of `like`.
    """
    values, present = unmasked_items(lists)
    present = backends.to_library_of(core.present_in(lists) if present is None else present, like)
    shape = core.padded_axes(lists)
    if values is None or core.is_untyped(lists):
        return backends.of(like).full(shape, 0, like, "int64"), present
    integers = _clipped_integers(values, name, like, limit)
    require_shape(integers, shape, name, "its padded lists have")
    return integers, present


def absent_like_items(items: Tree, idx: Any, present: Array) -> Any:
    """The `items` picked by `idx` as lists like it. Where an index is absent, so is its item."""
    if isinstance(idx.values, Masked):
        items = core.collapse_masked(core.make_masked(items, present))
    return core.rewrap(idx, items, core.marker_of(idx))


def as_step(step: Any) -> int:
    """The `step` of a slice, checked."""
    if step is None:
        return 1
    is_traced_array = backends.of(step).is_traced(step)  # False for an int, even when compiling.
    if not is_scalar(step) or is_traced_array:
        raise TypeError(f"`step` must be one fixed int for all lists, got {core.in_words(step)}.")
    step = core.as_int(step, "step")
    if step == 0:
        raise ValueError("`step` cannot be 0. Pass a positive int, or a negative one to go back.")
    # `int` fixes a number that torch.compile would leave open, since the result's width needs it.
    return max(-MAX_ITEMS, min(int(step), MAX_ITEMS))


def _clipped_integers(x: Any, name: str, like: Array, limit: int) -> Array:
    """`x` as int64 from `-limit` to `limit`, in the library of `like`."""
    x = backends.traceable(x)
    dtype = backends.dtype_name(x) if core.is_leaf(x) else core.in_words(x)
    if dtypes.kind(dtype) not in "iu":
        is_empty = core.is_leaf(x) and 0 in shape_of(x)  # NumPy makes floats of `[]`.
        if not is_empty:
            raise TypeError(
                f"`{name}` must hold integers, got {dtype}. Cast it, or fill what is absent."
            )
    backend = backends.of(x)
    wide = backend.astype(backends.as_array(x), "int64")
    if dtypes.kind(dtype) == "u":  # The cast has wrapped the largest values to negative ones.
        wide = backend.where(wide < 0, backend.full((), limit, wide), wide)
    # Clip before the move, since JAX's 32 bits would wrap large values too.
    return backends.to_library_of(backend.clip(wide, -limit, limit), like)


def resolve_index(positions: Array, lengths: Array) -> tuple[Array, Array]:
    """Positions with negative ones counted from the end of their lists, and which are in range."""
    positions = positions + (positions < 0) * lengths
    return positions, (positions >= 0) & (positions < lengths)


def resolve_bound(bound: Any, lengths: Array) -> Array:
    """A bound of a slice as a position from 0 to each length, as Python's slices read it."""
    backend = backends.of(lengths)
    if not backends.is_array(bound):
        if bound >= 0:
            return backend.clip(lengths, 0, bound)
        return backend.clip(lengths + bound, 0, MAX_ITEMS)
    from_start = backends.as_array(bound + (bound < 0) * lengths)
    at_least_zero = from_start * (from_start > 0)
    return backend.where(from_start < lengths, at_least_zero, lengths)
