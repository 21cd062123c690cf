"""The functions' steps for a Packed.

`_ragged` has the same steps for a Ragged. Going through those would pad the lists, which is many
times slower where their lengths differ much.

Offsets that can be read are worked on with NumPy, and the result has no padding. Traced ones stay
in their library, and the result's capacity follows from those of the inputs.

`function` and `name` are the names of the public function and of its argument, for error messages.
"""

from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import blocks, segments
from .._backends.dtypes import Array
from .._backends.segments import Segments
from .._core import Faults, NameOf, Packed, Ragged, Tree
from .._ops.empties import Empties
from .._ops.fill import emptied_lists
from .._ops.index import select_rows
from .._ops.paired import with_one_batch_shape
from ._arguments import (
    absent_like_items,
    as_position_per_item,
    as_position_per_list,
    batch_shape_of,
    refuse_inner_lists,
    require_shape,
    resolve_index,
    wide_lengths,
)
from ._parts import joined_values


def as_packed(node: Any, function: str, model: Any = None) -> Any:
    """Lists as a Packed. Unless they are traced, its offsets are checked, and it has no padding.

    A Ragged needs a Packed as `model`. If it is a single list, it is repeated for the model's rows.
    """
    if isinstance(node, Ragged):
        node = core.packed_like(node, model)
    if backends.is_traced(node.offsets):
        core.check_marker(node, ())
        _refuse_traced_if_nested(node, node.offsets, function)
        return node
    return core.without_padding(node, core.marker_on_host(node, (), function, core.IF_TRACED))


def segments_of(node: Packed) -> Segments:
    """The lists of a concrete Packed that `as_packed` has checked, for NumPy's kernels."""
    return Segments(backends.host(node.offsets).astype(np.int64, copy=False))


def _refuse_traced_if_nested(node: Packed, x: Array, function: str) -> None:
    """Where the traced `x` picks the items, an inner Packed may outgrow its capacity."""
    if backends.is_traced(x) and core.flatten(node.values).plan.has_packed:
        core.concrete(x, f"{function} of a Packed that holds another", core.IF_TRACED)


def _wide_integers(*arrays: Array) -> list[Array]:
    """The arrays as int64 in one library: NumPy, unless one of them is traced."""
    traced = [x for x in arrays if backends.is_traced(x)]
    if not traced:
        return [backends.host(x).astype(np.int64, copy=False) for x in arrays]
    backend = backends.of(traced[0])
    return [backend.astype(backends.to_library_of(x, traced[0]), "int64") for x in arrays]


def _with_offsets(node: Packed, values: Tree, offsets: Array) -> Any:
    """A Packed of new `values` and `offsets`, the latter of the library and dtype of the node's."""
    if not backends.is_traced(offsets):
        offsets = core.offsets_like(offsets, node.offsets)
    return core.rewrap(node, values, offsets)


def both_packed(a: Any, b: Any, function: str, name: str) -> tuple[Any, Any]:
    """`as_packed` for two nodes with equally many lists, of which at least one is a Packed."""
    a, b = as_packed(a, function, b), as_packed(b, function, a)
    require_shape(core.lengths_from_offsets(b.offsets), batch_shape_of(a), name)
    return a, b


def paired(a: Any, b: Any, function: str, name: str, faults: Faults) -> tuple[Any, Any]:
    """Both as Packeds of one layout. One is a Packed; the other, lists or plain values."""
    if not isinstance(a, core.LISTS):
        return _plain_as_packed(a, b, function, faults), as_packed(b, function)
    if not isinstance(b, core.LISTS):
        return as_packed(a, function), _plain_as_packed(b, a, function, faults)
    a, b = both_packed(a, b, function, name)
    if not core.are_known_equal(a.offsets, b.offsets):
        faults.add(core.require_same_lengths(wide_lengths(a), wide_lengths(b), None, (name,)))
    # Lists of equal lengths lie at the same offsets. Only their padding can differ.
    return a, core.rewrap(b, core.resized_rows(b.values, core.packed_capacity(a)), a.offsets)


def _plain_as_packed(plain: Tree, model: Any, function: str, faults: Faults) -> Any:
    """Plain values, one for each item of `model`, as a Packed with the same layout."""
    refuse_inner_lists(plain, 1, function)
    _require_value_per_item(plain, model, function, faults)
    # `for_each_item` goes by the axes of the lists' items, so give it lists of single values.
    single_values = core.rewrap(model, core.present_in(model), model.offsets)
    values = core.for_each_item([single_values], plain, ())
    fix = "Give it a value for each item."
    core.require_leading(values, (core.packed_capacity(model),), (), fix)
    return as_packed(core.rewrap(model, values, model.offsets), function)


def _require_value_per_item(plain: Tree, lists: Packed, function: str, faults: Faults) -> None:
    """Arithmetic spreads one value along each list. Here that would keep or drop whole lists."""
    core.check_marker(lists, ())
    lengths = wide_lengths(lists)
    for shape in core.shapes_of(core.flatten(plain)):
        if shape[:1] != batch_shape_of(lists):
            continue
        width = shape[1] if len(shape) > 1 else 1
        if backends.is_traced(lengths):
            message = f"{function} needs a value for each item. Pass a Packed of the same lengths."
            faults.add(core.refuse_traced(lengths > width, message))
        elif width == 1 and backends.largest(backends.host(lengths)) > 1:
            raise ValueError(
                f"{function} needs a value for each item, but got shape {shape}, with one for each "
                f"of the {len(lengths)} lists. Pass a Packed of the same lengths. To pick whole "
                "lists, index them."
            )


def kept(node: Packed, keep: Array) -> Any:
    """The lists with only the items where `keep`, which has a flag for each value, is true."""
    if backends.is_traced(keep):
        return repeated(node, keep, core.packed_capacity(node))
    lists, flags = segments_of(node), backends.host(keep)
    if core.suits_blocks(node.values, lists.item_count):
        offsets = lists.offsets_of_true(flags)
        values = core.rows_in_blocks(node.values, offsets[-1], blocks.true_positions(flags))
        return _with_offsets(node, values, offsets)
    positions, offsets = lists.true_items(flags)
    return _with_offsets(node, items_at(node.values, positions), offsets)


def repeated(node: Packed, counts: Array, capacity: int) -> Any:
    """The lists with each value `counts` times, which is 0 in the padding, in that `capacity`."""
    counts, offsets = _wide_integers(counts, node.offsets)
    # The copies of one value are a run. These are the offsets of the runs.
    run_offsets = core.offsets_from_lengths(counts)
    if backends.is_traced(counts):
        _refuse_traced_if_nested(node, counts, "filter or repeat")
        sources = core.list_of_each_item(run_offsets, capacity)
        values = core.rows_or_zeros(node.values, sources, sources < counts.shape[0])
    elif (shared := backends.as_shared_numpy(node.values)) is not None:
        values = backends.to_library_of(shared.repeat(counts, 0), node.values)
        values = core.resized_rows(values, capacity)
    else:
        values = items_at(node.values, np.arange(len(counts)).repeat(counts))
        values = core.resized_rows(values, capacity)
    return _with_offsets(node, values, backends.of(offsets).index(run_offsets, (offsets,)))


def items_at(values: Tree, positions: Array) -> Tree:
    """`select_rows`, also for items that have no leaves, and so no rows to select."""
    return select_rows(values, positions) if core.flatten(values).leaves else values


def end_to_end(parts: list[Any], name_of: NameOf) -> Any:
    """For each row, the lists of all the parts joined. At least one part is a Packed."""
    model = next(part for part in parts if isinstance(part, Packed))
    nodes = with_one_batch_shape([as_packed(part, "concat", model) for part in parts], ())
    if any([core.takes_any_type(node) for node in nodes]):
        nodes = core.align_wrappers(nodes, ())  # Untyped parts get the others' type.
    joined = _interleaved(nodes)
    if joined is not None:
        return joined
    # Put the parts' values end to end. Each list of each part is then a span of those.
    starts, lengths = [], []
    capacity = 0
    for node, offsets in zip(nodes, _wide_integers(*[node.offsets for node in nodes])):
        starts.append(offsets[:-1] + capacity)
        lengths.append(core.lengths_from_offsets(offsets))
        capacity += core.packed_capacity(node)
    backend = backends.of(starts[0])
    starts_by_row = backend.stack(starts, 1).reshape(-1)
    lengths_by_row = backend.stack(lengths, 1).reshape(-1)
    values = joined_values(nodes, 0, name_of)
    spans = core.from_spans(values, starts_by_row, lengths_by_row, capacity)
    # Each row's spans lie next to each other. Dropping the offsets between them joins them.
    return _with_offsets(nodes[0], spans.values, backend.copy(spans.offsets[:: len(nodes)]))


def _interleaved(nodes: list[Any]) -> Any:
    """`end_to_end` with one copy, for items that are alike and that NumPy can move; else None."""
    if not all([backends.is_in_host_memory(node.offsets) for node in nodes]):
        return None
    flats = [core.flatten(node.values) for node in nodes]
    first = flats[0]
    if first.plan.kinds or any([flat.plan.spec != first.plan.spec for flat in flats]):
        return None
    fields = []
    for leaves in zip(*[flat.leaves for flat in flats]):
        parts: list[Any] = [backends.as_shared_numpy(leaf) for leaf in leaves]
        if not all(map(segments.has_plain_bytes, parts)):
            return None
        if len({(type(leaf), x.dtype, x.shape[1:]) for leaf, x in zip(leaves, parts)}) > 1:
            return None
        fields.append(parts)
    all_offsets = _wide_integers(*[node.offsets for node in nodes])
    lengths = np.stack([core.lengths_from_offsets(offsets) for offsets in all_offsets], 1)
    joined = [
        backends.to_library_of(segments.interleaved(parts, lengths), leaf)
        for parts, leaf in zip(fields, first.leaves)
    ]
    return _with_offsets(nodes[0], core.rebuild(first, joined), sum(all_offsets))


def sliced(node: Packed, starts: Array | None, counts: Array, step: int) -> Any:
    """`counts` items of each list, `step` apart, from `starts` on; or with None, from the first."""
    first_items = node.offsets[:-1]
    if starts is not None:
        first_items = first_items + starts
    return core.from_spans(node.values, first_items, counts, core.packed_capacity(node), step=step)


def take_one(node: Packed, idx: Any, empty: Any, required: Array | None) -> Tree:
    """The item of each list at `idx`: an int, or an array with one for each list.

    Only the `required` lists must have one. None stands for all.
    """
    node = as_packed(node, "take")
    lengths = wide_lengths(node)
    positions = as_position_per_list(idx, "idx", lengths, core.packed_capacity(node))
    # Adding zeros broadcasts a single position to all the lists.
    positions, found = resolve_index(positions + 0 * lengths, lengths)
    items = core.rows_or_zeros(node.values, node.offsets[:-1] + positions, found)
    return Empties(empty, node, None).filled_in(items, found, required)


def take_many(node: Any, idx: Any, empty: Any) -> Any:
    """A Packed with the lengths of `idx`, of the items of each list at those positions."""
    node, idx = both_packed(node, idx, "take", "idx")
    sources, found, requested = located(node, idx, "idx")
    _refuse_traced_if_nested(node, sources, "take")
    items = core.rows_or_zeros(node.values, sources, found)
    offsets = None if backends.is_traced(idx.offsets) else backends.host(idx.offsets)
    items = Empties(empty, node, None, offsets).filled_in(items, found, requested)
    return absent_like_items(items, idx, requested)


def located(node: Packed, idx: Packed, name: str) -> tuple[Array, Array, Array]:
    """The row of `node.values` that each value of `idx`, which is lists of positions, names.

    Two masks follow: the values that name an item, and those that are present.
    """
    capacity = core.packed_capacity(idx)
    sources = _located_on_host(node, idx)
    if sources is not None:
        found = backends.of(sources).full((capacity,), True, sources, "bool")
        return sources, found, found
    list_of_item = core.list_of_each_item(idx.offsets, capacity)
    lengths = core.spread_to_items(wide_lengths(node), list_of_item)
    starts = core.spread_to_items(node.offsets[:-1], list_of_item)
    positions, requested = as_position_per_item(idx, name, lengths, core.packed_capacity(node))
    positions, found = resolve_index(positions, lengths)
    return starts + positions, found & requested, requested


def _located_on_host(node: Packed, idx: Packed) -> Array | None:
    """`located`'s rows in the usual case: each position counts from the front, and is in range."""
    positions = backends.as_shared_numpy(idx.values)
    if positions is None or positions.dtype.kind not in "iu" or positions.ndim != 1:
        return None
    if not backends.are_alike_on_host(node.offsets, idx.offsets):
        return None
    lists, requests = segments_of(node), segments_of(idx)
    if len(positions) == 0 or backends.smallest(positions) < 0:
        return None
    if ((requests.reduce("max", positions) >= lists.lengths) & (requests.lengths > 0)).any():
        return None
    sources = lists.starts.repeat(requests.lengths)
    np.add(sources, positions, sources, dtype=np.int64, casting="unsafe")  # Even from uint64.
    return backends.to_library_of(sources, node.offsets)


def reordered(node: Packed, order: Array) -> Any:
    """Each list's items as they come in `order`, which is one order of all the values."""
    order, offsets = _wide_integers(order, node.offsets)
    backend = backends.of(order)
    list_of_item = core.list_of_each_item(offsets, order.shape[0])
    # A stable sort by list brings each list together again, and keeps the order within it.
    by_list = backend.argsort(backend.index(list_of_item, (order,)))
    order = backend.index(order, (by_list,))
    if backends.is_traced(order):
        values = core.rows_or_zeros(node.values, order, list_of_item < offsets.shape[0] - 1)
    else:
        values = items_at(node.values, order)
    return core.rewrap(node, values, node.offsets)


def first_hits(node: Packed, flags: Array) -> Array:
    """The position of each list's first true flag, or else its length."""
    if backends.is_traced(flags):
        return _traced_first_hits(node, flags)
    return backends.to_library_of(segments_of(node).first_true(backends.host(flags)), flags)


def _traced_first_hits(node: Packed, flags: Array) -> Array:
    backend = backends.of(flags)
    offsets = backend.astype(backends.to_library_of(node.offsets, flags), "int64")
    starts, ends = offsets[:-1], offsets[1:]
    capacity = flags.shape[0]
    hits = core.keep_present(backend.arange(capacity, flags), flags, capacity)
    list_of_item = core.list_of_each_item(offsets, capacity)
    # The padding is one more group. An empty group's minimum is the highest integer.
    first = backend.reduce_groups("min", hits, list_of_item, offsets.shape[0])[:-1]
    return backend.where(first < ends, first, ends) - starts


def flattened(node: Packed, inner: Any, present: Array | None) -> Any:
    """The `inner` lists that are `present` (or all), end to end within each of the node's lists."""
    if present is not None:
        inner = emptied_lists(inner, present)  # An absent list may still have a length.
    faults = Faults(node, inner)
    inner = as_packed(inner, "flatten", node)
    # The items already lie end to end. Keep only the offsets at which an outer list starts or ends.
    inner_offsets, outer_offsets = _wide_integers(inner.offsets, node.offsets)
    offsets = backends.of(inner_offsets).index(inner_offsets, (outer_offsets,))
    return faults.spoil(_with_offsets(node, inner.values, offsets))
