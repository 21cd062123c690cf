"""Working inside lists, without taking their padding off.

Each function takes a Ragged of arrays or of any tree, with any batch axes, and works on its
outermost lists. It is differentiable. All but `map` and `chunk` trace, and the capacity of a traced
result depends only on the capacities of the inputs and on Python arguments.

Each takes a Packed too, and then gives one. Each takes optional lists, a Masked of either kind, and
its result is absent in every row that one of its arguments lacks. All but `find` and `map` take a
record whose fields are lists, and treat each field alike.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, cast

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array
from .._core import Faults, Fill, Masked, Node, Packed, Path, Ragged, Tree
from .._ops.coerce import as_inputs, as_tree
from .._ops.index import read_keys
from .._ops.join import require_same_fields
from .._ops.pad import require_lists
from .._ops.promotion import type_of
from .._ops.repad import to_packed
from . import _packed, _ragged
from ._arguments import (
    MAX_ITEMS,
    as_flags,
    as_position_per_list,
    as_step,
    batch_shape_of,
    holds_lists,
    item_rank_of,
    may_stand_for_any_lists,
    paired_with,
    require_shape,
    resolve_bound,
    unmasked_items,
    wide_lengths,
    without_flags,
)
from ._chunk import chunked
from ._fields import fill_for_field, for_each_field, is_record_of_lists
from ._map import mapped
from ._optional import on_present_lists
from ._pairs import paired_lists
from ._parts import parts_as_lists
from ._repeat import repeated_items
from ._scatter import scattered
from ._sorting import (
    can_sort_on_host,
    checked_keys,
    sort_order,
    sorted_on_host,
    sorted_without_order,
)
from ._sums import cumulative_sums, item_positions

__all__ = [
    "chunk",
    "concat",
    "cumsum",
    "filter",
    "find",
    "flatten",
    "map",
    "positions",
    "repeat",
    "scatter",
    "slice",
    "sort",
    "take",
]

_Lists = TypeVar("_Lists", bound=core.Container)

# Each function checks its arguments here, and leaves the work to `_ragged` or `_packed`. Under JAX
# a check of traced values cannot raise, so `Faults` notes the bad rows and spoils their results.


def _on_any_lists(
    work: Callable[..., Tree],
    function: str,
    lists: Any,
    others: Sequence[Any] = (),
    per_list: Sequence[Any] = (),
) -> Any:
    """`work(lists, *others, *per_list)`, where `lists` may be optional, or a record of lists."""
    if isinstance(lists, core.LISTS):
        return on_present_lists(work, [lists, *others], per_list)

    def on_field(field: Any, path: Path) -> Tree:
        return on_present_lists(work, [field, *others], per_list)

    return for_each_field(on_field, as_tree(lists), function)


def _checked_lists(lists: Any, function: str) -> Any:
    """The `lists` argument of `function`: a Ragged as it is, or a Packed after `as_packed`."""
    node = require_lists(lists, function)
    return _packed.as_packed(node, function) if isinstance(node, Packed) else node


@core.may_break_graph
@backends.ignores_strict_modes
def concat(parts: Iterable[Any], /) -> Any:
    """For each row, the parts' lists end to end. The result is as wide as all of them together.

    A plain part, of shape `[*batch, k, ...]`, has all of its `k` items. A Ragged of one list is
    used for every row, and a number, or a record of numbers, is one item for every row. Dtypes
    promote as in `cat`.

    Examples:
        >>> prompts, answers = bt.pad([[5, 6], [7]]), bt.pad([[8], [9, 9]])
        >>> bt.to_list(bt.lists.concat([prompts, answers, 0]))
        [[5, 6, 8, 0], [7, 9, 9, 0]]
    """
    given = as_inputs(parts, "concat")
    if not given:
        raise ValueError("concat needs at least one part.")
    trees = [as_tree(part) for part in given]
    records = [tree for tree in trees if is_record_of_lists(tree)]
    if records and not any([holds_lists(tree) for tree in trees]):
        return _concat_fields(trees, records[0])
    return _concat(given, trees)


def _concat_fields(parts: list[Tree], model: Tree) -> Tree:
    """`concat` for records of lists like `model`. A part that is no record serves every field."""
    records = {
        _name_part(i): part
        for i, part in enumerate(parts)
        if not core.is_leaf(core.inside_wrappers(part))
    }
    require_same_fields(records, ())

    def concat_field(field: Any, path: Path) -> Tree:
        fields = [
            read_keys(part, path) if _name_part(i) in records else part
            for i, part in enumerate(parts)
        ]
        return _concat(fields, fields)

    return for_each_field(concat_field, model, "concat")


def _concat(given: list[Any], trees: list[Tree]) -> Tree:
    like = core.leaf_for_markers(tuple(trees))

    def joined(*nodes: Any) -> Tree:
        faults = Faults(*nodes)
        if any([isinstance(node, Packed) for node in nodes]):
            return faults.spoil(_packed.end_to_end(list(nodes), _name_part))
        return faults.spoil(_ragged.end_to_end(list(nodes), like, _name_part))

    return on_present_lists(joined, parts_as_lists(given, trees, like))


def _name_part(i: int) -> str:
    return f"part {i}"


@core.may_break_graph
@backends.ignores_strict_modes
def filter(lists: Any, /, mask: Any) -> Any:
    """The items where `mask` is true, in their order. The width stays as it is.

    Args:
        lists: A Ragged, a record of them, or plain values of shape `[*batch, max_len, ...]`. With
            plain values and their attention mask, this undoes `dense`, on either side.
        mask: Booleans, or zeros and ones: a Ragged of the same lengths, or an array of shape
            `[*batch, max_len]`. Absent counts as false. Lists of lists filter the inner lists.

    Examples:
        >>> r = bt.pad([[3, -1, 4], [-5]])
        >>> bt.to_list(bt.lists.filter(r, r > 0))
        [[3, 4], []]
        >>> bt.to_list(bt.lists.filter([[0, 7], [8, 9]], [[0, 1], [1, 1]]))
        [[7], [8, 9]]
    """
    lists, mask = as_tree(lists), as_tree(mask)
    if not holds_lists(lists) and is_record_of_lists(lists, item_rank_of(mask) or None):
        return _on_any_lists(_filter, "filter", lists, [mask])
    return on_present_lists(_filter, [lists, mask])


def _filter(lists: Tree, mask: Tree) -> Tree:
    if _is_flag_for_each_item(mask, lists):  # As `r > 0` is. It needs no pairing, and no check.
        faults = Faults(lists)
        return faults.spoil(_ragged.kept(lists.values, mask.values & core.present_in(lists)))
    faults = Faults(lists, mask)
    if isinstance(mask, Masked) or type(mask) is bool:
        as_flags(mask, "filter", faults)  # Raises, and says what to pass.
    if isinstance(lists, Packed) or isinstance(mask, Packed):
        result = _filter_packed(lists, mask, faults)
    elif isinstance(lists, Ragged):
        result = _filter_ragged(lists, mask, faults)
    else:
        result = _filter_plain_values(lists, mask, faults)
    return faults.spoil(result)


def _is_flag_for_each_item(mask: Tree, lists: Tree) -> bool:
    """Whether a mask is NumPy's bools, with the very lengths and the width of a NumPy Ragged."""
    if not (isinstance(mask, Ragged) and isinstance(lists, Ragged)):
        return False
    flags, lengths = mask.values, mask.lengths
    if not (lengths is lists.lengths and type(flags) is type(lengths) is np.ndarray):
        return False
    return bool(flags.dtype == bool and flags.shape == (*lengths.shape, core.max_len(lists)))


def _filter_packed(lists: Tree, mask: Tree, faults: Faults) -> Tree:
    """`filter`, where the lists or the mask are a Packed."""
    node, mask = _packed.paired(lists, mask, "filter", "mask", faults)
    if holds_lists(mask.values):
        return _filter_inner_lists(node, mask)
    return _packed.kept(node, as_flags(mask, "filter", faults))


def _filter_ragged(node: Ragged, mask: Tree, faults: Faults) -> Tree:
    if not isinstance(mask, Ragged):
        present = core.present_in(node)
        require_shape(mask, shape_of(present), "mask", "the padded lists have")
        return _ragged.kept(node.values, as_flags(mask, "filter", faults, present))
    node, mask = paired_with(node, mask, "mask", faults)
    if holds_lists(mask.values):
        return _filter_inner_lists(node, mask)
    keep = as_flags(mask, "filter", faults)
    return _ragged.kept(node.values, backends.to_library_of(keep, node.lengths))


def _filter_inner_lists(node: Any, mask: Any) -> Tree:
    """`filter` for lists of lists, whose outer lists are paired already."""
    require_lists(without_flags(node.values), "filter by lists of lists")
    if isinstance(node, Ragged) or backends.is_traced(node.offsets):
        # Inner lists in the padding may have any lengths. Zero them, so that they pair.
        node, mask = core.fill_absent(node, Fill(None)), core.fill_absent(mask, Fill(None))
    return core.rewrap(node, filter(node.values, mask.values), core.marker_of(node))


def _filter_plain_values(values: Tree, mask: Tree, faults: Faults) -> Tree:
    keep = as_flags(mask, "filter", faults)
    fix = "Give it the shape of `mask`, or pass one Ragged, which may hold many fields."
    core.require_leading(values, shape_of(keep), (), fix)
    return _ragged.kept(values, backends.to_library_of(keep, core.leaf_for_markers((values, keep))))


@core.may_break_graph
@backends.ignores_strict_modes
def slice(lists: _Lists, /, start: Any = None, stop: Any = None, step: int | None = None) -> _Lists:
    """`items[start:stop:step]` of each list, as in Python.

    Each bound is an int, or an array with one for each list. Python ints also narrow the result.
    `step` is one int for all lists, and may be negative.

    Examples:
        >>> r = bt.pad([[1, 2, 3], [4]])
        >>> bt.to_list(bt.lists.slice(r, -2)), bt.to_list(bt.lists.slice(r, stop=[1, 0]))
        ([[2, 3], [4]], [[1], []])
        >>> bt.to_list(bt.lists.slice(r, step=-1))
        [[3, 2, 1], [4]]
    """
    work = partial(_slice, step=as_step(step))
    return cast(_Lists, _on_any_lists(work, "slice", lists, per_list=[start, stop]))


def _slice(lists: Any, start: Any, stop: Any, step: int) -> Tree:
    node = _checked_lists(lists, "slice")
    faults = Faults(node)
    lengths = wide_lengths(node)
    capacity = core.capacity_of(node)
    start = as_position_per_list(start, "start", lengths, capacity)
    stop = as_position_per_list(stop, "stop", lengths, capacity)
    if step < 0:  # Slice the reversed list, in which the position `i` is `-1 - i`.
        start, stop = [None if bound is None else -1 - bound for bound in (start, stop)]
    counts = lengths if stop is None else resolve_bound(stop, lengths)
    starts = None
    if start is not None:
        starts = resolve_bound(start, lengths)
        counts = backends.of(lengths).clip(counts - starts, 0, capacity)
    if step < 0:
        starts = lengths - 1 if starts is None else lengths - 1 - starts
    counts = backends.as_array(_count_of_every_nth(counts, abs(step)))
    if isinstance(node, Packed):
        return faults.spoil(_packed.sliced(node, starts, counts, step))
    new_width = _count_of_every_nth(_ragged.sliced_width(start, stop, capacity), abs(step))
    return faults.spoil(_ragged.sliced(node, starts, counts, step, new_width))


def _count_of_every_nth(count: Any, n: int) -> Any:
    """`count / n`, rounded up in a way that cannot overflow."""
    return count if n == 1 else (count - 1) // n + 1


@core.may_break_graph
@backends.ignores_strict_modes
def take(lists: Any, /, idx: Any, *, empty: Any = None) -> Any:
    """The item of each list at a position; with a Ragged of positions, a Ragged of those items.

    Args:
        lists: A Ragged.
        idx: An int, an array with one for each list, or a Ragged of them. A negative one counts
            from the end of its list. Where one is absent, so is the result.
        empty: The result where a list has no such item: a scalar, `{path: scalar}`, or `"mask"`
            for a Masked that is absent there. Without it that raises, as in `reduce`.

    Examples:
        >>> r = bt.pad([[1, 2, 3], [4]])
        >>> bt.lists.take(r, -1), bt.lists.take(r, 1, empty=0)
        (array([3, 4]), array([2, 0]))
        >>> bt.to_list(bt.lists.take(r, bt.pad([[2, 0], []])))
        [[3, 1], []]
        >>> bt.to_list(bt.lists.take(r, 1, empty="mask"))
        [2, None]
    """
    if idx is None:
        raise TypeError("`idx` must hold integers, got None.")
    tree = as_tree(lists)

    def take_field(field: Any, path: Path) -> Tree:
        work = partial(_take, empty=fill_for_field(empty, tree, path))
        if holds_lists(idx):
            return on_present_lists(work, [field, idx], tells_rows=True)
        return on_present_lists(work, [field], [idx], tells_rows=True)

    return for_each_field(take_field, tree, "take")


def _take(lists: Any, idx: Any, empty: Any, present: Array | None = None) -> Tree:
    node = require_lists(lists, "take")
    if isinstance(empty, (str, bytes)) and empty != "mask" and may_stand_for_any_lists(node):
        # With no items to go by, the result takes its type from `empty`.
        node = core.rewrap(node, np.empty(node.values.shape, object), core.marker_of(node))
    faults = Faults(node, idx)
    if isinstance(node, Packed) or isinstance(idx, Packed):
        if isinstance(idx, core.LISTS):
            return faults.spoil(_packed.take_many(node, idx, empty))
        return faults.spoil(_packed.take_one(node, idx, empty, present))
    if isinstance(idx, Ragged):
        return faults.spoil(_ragged.take_many(node, idx, empty))
    return faults.spoil(_ragged.take_one(node, idx, empty, present))


@core.may_break_graph
@backends.ignores_strict_modes
def sort(lists: Any, /, by: Any = None, *, descending: bool = False) -> Any:
    """Each list in order. Items with equal keys keep their order, and NaN or absent keys go last.

    Args:
        lists: A Ragged.
        by: The keys: the path of a field of the items, or a Ragged of the same lengths. By default
            the items themselves.
        descending: Whether the largest come first.

    Examples:
        >>> boxes = bt.collate([[{"score": 0.2, "id": 1}, {"score": 0.9, "id": 2}]])
        >>> bt.to_list(bt.lists.sort(boxes, "score", descending=True)["id"])
        [[2, 1]]
    """
    tree = as_tree(lists)
    if is_record_of_lists(tree):
        if by is None:  # Sorted one by one, the fields would no longer line up.
            raise ValueError("A record of lists has no order. Name a field of keys as `by`.")
        if isinstance(by, (str, tuple)):
            by = read_keys(tree, core.resolve_path(tree, by))
    return _on_any_lists(partial(_sort, descending=descending), "sort", tree, [by])


def _sort(lists: Any, by: Any, *, descending: bool) -> Tree:
    node = _checked_lists(lists, "sort")
    faults = Faults(node, by)
    node, key_lists, path = _with_keys(node, by, faults)
    keys, valid = checked_keys(key_lists, core.padded_axes(node), path)
    if keys is None:
        return faults.spoil(node)
    present = backends.to_library_of(core.present_in(node), keys)
    if isinstance(node, Ragged):
        result = sorted_without_order(node, keys, present, descending=descending)
        if result is not None:
            return faults.spoil(result)
    try:
        if isinstance(node, Packed) and can_sort_on_host(node, keys, valid):
            return faults.spoil(sorted_on_host(node, keys, present, valid, descending=descending))
        order = sort_order(keys, present, valid, descending=descending)
    except TypeError as error:
        raise TypeError(
            f"{core.show(path)} has no order ({error}). Pass other keys as `by`."
        ) from None
    if isinstance(node, Packed):
        return faults.spoil(_packed.reordered(node, order))
    return faults.spoil(_ragged.reordered(node, order, present))


def _with_keys(node: Any, by: Any, faults: Faults) -> tuple[Any, Any, Path]:
    """The lists to sort, the lists of keys that `by` stands for, and the path of those keys."""
    if by is None:
        return node, node, ()
    if isinstance(by, (str, tuple)):
        if may_stand_for_any_lists(node):  # There is no field to read, and no item to sort.
            return node, node, ()
        path = core.resolve_path(node, by)
        return node, read_keys(node, path), path
    if not isinstance(by, core.LISTS):
        raise TypeError(f"`by` is a path or a Ragged of keys, got {core.in_words(by)}.")
    node, by = paired_lists(node, by, "sort", "by", faults)
    return node, by, ()


@core.may_break_graph
@backends.ignores_strict_modes
def find(mask: Any, /) -> Any:
    """The position of the first true item of each list, or the list's length if it has none.

    `mask` is as for `filter`. The result serves as a bound for `slice`.

    Examples:
        >>> tokens = bt.pad([[5, 0, 6], [7, 8]])
        >>> bt.lists.find(tokens == 0)
        array([1, 2])
    """
    return on_present_lists(_find, [as_tree(mask)])


def _find(mask: Tree) -> Array:
    faults = Faults(mask)
    if isinstance(mask, Packed):
        mask = _packed.as_packed(mask, "find")
        return faults.spoil(_packed.first_hits(mask, as_flags(mask, "find", faults)))
    return faults.spoil(_ragged.first_hits(mask, as_flags(mask, "find", faults)))


@backends.ignores_strict_modes
def positions(lists: _Lists, /) -> _Lists:
    """0, 1, 2, ... for each list.

    Examples:
        >>> bt.to_list(bt.lists.positions(bt.pad([["a", "b"], ["c"]])))
        [[0, 1], [0]]
    """
    return cast(_Lists, _on_any_lists(_positions, "positions", lists))


def _positions(lists: Any) -> Tree:
    node = require_lists(lists, "positions")
    present = backends.to_library_of(core.present_in(node), core.leaf_for_markers(node))
    values = item_positions(node, present)
    if not core.is_seen_full(node):
        values = values * present  # 0 in the padding.
    return core.rewrap(node, values, core.marker_of(node))


@core.may_break_graph
@backends.ignores_strict_modes
def cumsum(lists: _Lists, /, *, discount: Any = 1, reverse: bool = False) -> _Lists:
    """Running sums along each list: `total = item + discount * total`.

    With `reverse` they run from the end, which gives returns to go, and GAE from TD errors. An
    absent value adds nothing, and stays absent. Memory is linear in the width.

    Args:
        lists: A Ragged of numbers, or of records of them.
        discount: A number, or a 0-d array. With any but a Python 1, integers become floats.
        reverse: Whether each sum is over the item and the later ones.

    Examples:
        >>> rewards = bt.pad([[1.0, 1.0, 4.0], [2.0]])
        >>> bt.to_list(bt.lists.cumsum(rewards, discount=0.5, reverse=True))
        [[2.5, 3.0, 4.0], [2.0]]
    """
    if isinstance(discount, np.generic):
        discount = discount.item()
    if isinstance(discount, Node) or rank_of(discount) > 0 or type_of(discount).kind not in "iuf":
        raise TypeError(f"`discount` must be one real number, got {core.in_words(discount)}.")
    work = partial(_cumsum, discount=discount, reverse=reverse)
    return cast(_Lists, _on_any_lists(work, "cumsum", lists))


def _cumsum(lists: Any, discount: Any, *, reverse: bool) -> Tree:
    node = _checked_lists(lists, "cumsum")
    if core.flatten(node.values).plan.has_packed:
        # Inner lists add up position by position, for which they must be padded.
        padded = core.rewrap(node, core.pad_every_packed(node.values), node.offsets)
        return to_packed(_cumsum(padded, discount, reverse=reverse))
    return cumulative_sums(node, discount, reverse=reverse)


@core.may_break_graph
@backends.ignores_strict_modes
def flatten(lists: _Lists, /) -> _Lists:
    """For lists of lists, each list's inner lists end to end. The widths multiply.

    Examples:
        >>> bt.to_list(bt.lists.flatten(bt.collate([[[1, 2], [], [3]], [[4]]])))
        [[1, 2, 3], [4]]
    """
    return cast(_Lists, _on_any_lists(_flatten, "flatten", lists))


def _flatten(lists: Any) -> Tree:
    node = _checked_lists(lists, "flatten")
    inner, present = unmasked_items(node)
    if present is None and isinstance(inner, Packed) and core.is_seen_full(node):
        return _packed.flattened(node, inner, None)
    if present is None:
        present = core.present_in(node)
    if inner is None or may_stand_for_any_lists(node):
        return _untyped_lists_like(node, present)
    has_one_list_per_item = (
        isinstance(inner, core.LISTS) and len(batch_shape_of(inner)) == present.ndim
    )
    if not has_one_list_per_item:
        raise TypeError(
            f"flatten takes lists of lists, but the items are {core.in_words(inner)}. Pass the "
            "field that holds the inner lists, as in r[path]."
        )
    if isinstance(node, Packed):
        return _packed.flattened(node, inner, present)
    return _ragged.flattened(node, inner, present)


def _untyped_lists_like(node: Any, present: Array) -> Any:
    """An empty, untyped list for each of the node's lists. `present` is its mask of items."""
    shape = (*shape_of(present)[:-1], 0)
    no_items = backends.of(present).full(shape, None, present, core.UNTYPED_DTYPE)
    if isinstance(node, Packed):
        return core.rewrap(node, no_items, node.offsets * 0)
    return _ragged.kept(no_items, present[..., :0])


@core.may_break_graph
@backends.ignores_strict_modes
def repeat(lists: _Lists, /, counts: Any, *, length: int | None = None) -> _Lists:
    """Each item, `counts` times in a row, as in `np.repeat`.

    Args:
        lists: A Ragged.
        counts: One int for all items, a Ragged of the same lengths, or an array of shape
            `[*batch, max_len]`. An absent count is 0.
        length: The width of the result, or for a Packed the size of its `values`. More items than
            that raise. Traced `counts` need it.

    Examples:
        >>> phonemes, frames = bt.pad([[7, 8], [9]]), bt.pad([[2, 1], [3]])
        >>> bt.to_list(bt.lists.repeat(phonemes, frames))
        [[7, 7, 8], [9, 9, 9]]
    """
    if length is not None:
        length = core.as_int(length, "length", 0)
    work = partial(repeated_items, length=length)
    return cast(_Lists, _on_any_lists(work, "repeat", lists, [as_tree(counts)]))


@core.may_break_graph
@backends.ignores_strict_modes
def scatter(
    values: Any, /, index: Any, like: Any, op: Literal["sum", "mean", "max", "min"] = "sum"
) -> Any:
    """The inverse of `take`: lists as long as those of `like`, with `values` put at `index`.

    A place that no value goes to holds 0.

    Args:
        values: A Ragged of numbers, or of records of them. Absent ones are skipped.
        index: For each value, its position in that row's list: a Ragged of the same lengths, or an
            array of shape `[*batch, max_len]`. A negative one counts from the end, an absent one
            drops its value, and one that is out of range raises.
        like: A Ragged. Only its lengths and its width count.
        op: How values that go to one place are combined: "sum", "mean", "max" or "min".

    Examples:
        >>> scores, word_ids = bt.pad([[1.0, 3.0, 5.0]]), bt.pad([[0, 0, 2]])
        >>> words = bt.pad([["tokenized", "", "text"]])
        >>> bt.to_list(bt.lists.scatter(scores, word_ids, words, "mean"))
        [[2.0, 0.0, 5.0]]
    """
    core.require_choice("op", op, ("sum", "mean", "max", "min"))
    return _on_any_lists(partial(scattered, op=op), "scatter", values, [as_tree(index), like])


@core.may_break_graph
def map(fn: Callable[..., Any], lists: Any, /, *others: Any) -> Any:
    """`fn` on each list alone, without its padding. It takes any function, but is a Python loop.

    An array with axes, a Python list or a Batch with rows comes back as lists, of any lengths, and
    a scalar as an array. A dict or tuple of those comes back field by field.

    Args:
        fn: Gets one list: an array, or a Batch if the items are records. It is not called for an
            absent list.
        lists: A Ragged.
        *others: More lists with the same rows, for more arguments of `fn`.

    Examples:
        >>> r = bt.pad([[3, 1, 3], [4]])
        >>> bt.to_list(bt.lists.map(np.unique, r)), bt.lists.map(np.median, r)
        ([[1, 3], [4]], array([3., 4.]))
    """
    if not callable(fn):
        raise TypeError(f"map takes a function and then the lists, got {core.in_words(fn)} first.")
    return on_present_lists(partial(mapped, fn), [lists, *others], tells_rows=True)


@core.may_break_graph
@backends.ignores_strict_modes
def chunk(lists: _Lists, /, size: int, *, last: Literal["keep", "drop"] = "keep") -> _Lists:
    """Each list cut into lists of `size` items. The result has one row for each of those, in order.

    No chunk spans two lists. An empty list gives no row, and an absent list one absent row.

    Args:
        lists: A Ragged, or a record of them with equal lengths. Several batch axes become one.
        size: The most items in a chunk, and the width of the result.
        last: Whether to "keep" or "drop" a list's last chunk if that is shorter.

    Examples:
        >>> r = bt.pad([[1, 2, 3, 4, 5], [6, 7]])
        >>> bt.to_list(bt.lists.chunk(r, 2))
        [[1, 2], [3, 4], [5], [6, 7]]
        >>> bt.lists.chunk(r, 2, last="drop").values.tolist()
        [[1, 2], [3, 4], [6, 7]]
    """
    core.require_choice("last", last, ("keep", "drop"))
    size = min(core.as_int(size, "size", 1), MAX_ITEMS)
    return cast(_Lists, chunked(as_tree(lists), size, keeps_short=last == "keep"))
