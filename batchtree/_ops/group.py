"""Putting rows together: by a key that they share, or to fit a budget."""

import bisect
import heapq
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import shape_of
from .._backends.dtypes import Array
from .._core import Masked
from .coerce import as_tree
from .index import read_path, select_rows
from .pad import ragged_from_rows
from .split import permuter

#: Mixing the rows may cost this share of buckets more than the tightest packing takes.
_EXTRA_BUCKETS_FOR_MIXING = 0.02
#: From the most mixed to the tightest: the share of the budget above which a row is long, and the
#: share of the other rows that is held in reserve.
_MIXING_ATTEMPTS = ((1 / 2, 0.1), (1 / 4, 0.25), (1 / 8, 0.5), (1 / 16, 0.75))


@core.may_break_graph
def group(tree: Any, /, by: Any) -> tuple[Any, Any]:
    """`(groups, index)`: a Ragged of the rows that share a key, and each row's group number.

    The groups come in the order in which their keys first appear, and rows keep their order. So a
    value for each group, indexed by `index`, is that value for each row. If the tree holds a
    Packed, the groups are one too.

    Args:
        tree: A tree with rows.
        by: A path, or an array or list with one key for each row: numbers, strings or dates. All
            NaN keys are one group, and so are all absent ones.

    Examples:
        >>> b = bt.Batch(prompt=["b", "a", "b"], reward=[1.0, 5.0, 3.0])
        >>> groups, index = bt.group(b, "prompt")
        >>> bt.to_list(groups["reward"]), index
        ([[1.0, 3.0], [5.0]], array([0, 1, 0]))
        >>> b.reward - bt.reduce(groups["reward"], "mean")[index]
        array([-1.,  0.,  1.])
    """
    tree = as_tree(tree)
    flat = core.flatten(tree)
    row_count = core.length_of(flat)
    name = "`by`"
    if isinstance(by, (str, tuple)):
        name = core.show(core.resolve_path(tree, by))
        by = read_path(tree, by)
    keys = as_tree(by)
    values = keys.values if isinstance(keys, Masked) else keys
    are_all_absent = isinstance(keys, Masked) and values is None
    if not are_all_absent and not (core.is_leaf(values) and shape_of(values) == (row_count,)):
        raise ValueError(
            f"{name} is {core.in_words(values)}, but the rows need one key each, of shape "
            f"{(row_count,)}. Pass a field or an array of that shape."
        )

    index = _group_numbers(keys, name)
    counts = np.bincount(index)
    in_order = select_rows(tree, _rows_by_group(index, len(counts)))
    if flat.plan.has_packed:
        offsets = core.offsets_from_lengths(counts)
        offsets = backends.to_library_of(offsets, core.leaf_for_markers(tree))
        groups: Any = core.make_packed(in_order, offsets)
    else:
        advice = "For no padding, sort the rows by key and make a bt.Packed(rows, offsets)."
        width = int(counts.max(initial=0))
        groups = ragged_from_rows(in_order, counts, width, 0, if_wasteful=advice)
    return groups, backends.to_library_of(index, core.leaf_for_markers((tree, keys)))


def _rows_by_group(index: Array, count: int) -> Array:
    """The row numbers sorted by their group numbers, with each group's rows in order.

    NumPy sorts integers of up to 16 bits in linear time. So larger numbers are sorted by their low
    16 bits first, and then by the rest.
    """
    if count <= 2**16:
        return index.astype(np.min_scalar_type(count - 1)).argsort(stable=True)
    rows = index.astype(np.uint16).argsort(stable=True)
    return rows.take(_rows_by_group(index.take(rows) >> 16, (count >> 16) + 1))


def _group_numbers(keys: Any, name: str) -> Array:
    """Each row's group number, in the order in which keys first appear. `name` is for errors."""
    instead = "Group the rows before the traced function, or reshape groups of one size."
    if isinstance(keys, Masked):
        valid = core.marker_on_host(keys, (), "group", instead)
        # New keys: a present row's number among the present rows, and -1 for every absent row.
        labels = np.full(len(valid), -1)
        if valid.any():
            present_keys = core.concrete(keys.values, "group", instead)[valid]
            labels[valid] = _group_numbers(present_keys, name)
        keys = labels
    host_keys = core.on_host(core.concrete(keys, "group", instead))
    if host_keys.dtype.kind in "OT":  # Objects, or strings of any length.
        number_of: dict[Any, int] = {}
        try:
            # Each NaN differs from the others, so one object stands for them all.
            objects = [x if x == x else np.nan for x in host_keys.tolist()]
            numbers = [number_of.setdefault(x, len(number_of)) for x in objects]
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{name} holds keys that cannot be hashed ({error}). Use strings."
            ) from None
        return np.array(numbers, np.int64)
    labels, count = _small_labels(host_keys)
    first_rows = np.full(count, len(labels))  # A label that no row has comes last.
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    number_of_label = np.empty(count, np.int64)
    number_of_label[first_rows.argsort()] = np.arange(count)
    return number_of_label.take(labels)


def _small_labels(keys: Array) -> tuple[Array, int]:
    """A label for each key, equal where the keys are, and a number that all labels are below."""
    if keys.dtype.kind == "i":
        low, high = backends.smallest(keys), backends.largest(keys)
        if high - low < len(keys):  # Such keys need no sort.
            return keys.astype(np.int64) - low, high - low + 1
    distinct, labels = np.unique(keys, return_inverse=True)
    return labels, len(distinct)


@core.breaks_graph
def bucket(
    lengths: Any, /, budget: int, *, padded: bool = True, rng: Any = None, multiple_of: int = 1
) -> list[Any]:
    """Index arrays that hold each row once, and each fit a budget of items, such as tokens.

    The list serves as a `DataLoader`'s `batch_sampler`. Call it again for each epoch, with the same
    seed on every rank.

    Args:
        lengths: The number of items in each row.
        budget: The most items in a bucket.
        padded: If true, rows of like length go together, and their count times the longest is
            within the budget. If false, the sum of their lengths is, as for packed sequences.
        rng: As for `shuffle`, to shuffle the buckets and the rows of one length. If `padded` is
            false, rows of all lengths are mixed too, for at most 2% more buckets.
        multiple_of: Buckets are split until this divides their number, so that no rank runs out.

    Raises:
        ValueError: If a row is over the budget, or there are too few rows for `multiple_of`.

    Examples:
        >>> bt.bucket([5, 2, 3, 2], 6)
        [array([0]), array([1, 2]), array([3])]
        >>> bt.bucket([5, 2, 3, 2], 7, padded=False)
        [array([0, 1]), array([2, 3])]
    """
    budget = core.as_int(budget, "budget", 1)
    multiple_of = core.as_int(multiple_of, "multiple_of", 1)
    lengths = _checked_lengths(lengths, budget)
    row_count = len(lengths)
    permutation = None if rng is None else permuter(rng)
    rows = np.arange(row_count) if permutation is None else permutation(row_count)
    order = _longest_first(rows, lengths)
    if padded:
        buckets = _buckets_of_like_length(order, lengths[order].tolist(), budget)
    else:
        buckets = _best_fit_buckets(order, lengths[order].tolist(), budget)
        if permutation is not None:
            buckets = _mixed_buckets(rows, lengths, budget, len(buckets)) or buckets
    buckets = [np.sort(rows) for rows in _split_to_multiple(buckets, multiple_of, row_count)]
    if permutation is None:
        return buckets
    return [buckets[i] for i in permutation(len(buckets))]


def _checked_lengths(lengths: Any, budget: int) -> Array:
    """`lengths` as int64 on the host. Raises unless each is from 0 to `budget`."""
    lengths = as_tree(lengths)
    if not core.is_leaf(lengths):
        raise TypeError(
            f"`lengths` must be an array, got {core.in_words(lengths)}. Pass its `.lengths`."
        )
    lengths = core.concrete(lengths, "bucket", "Call it before the traced function.")
    if lengths.ndim != 1 or (lengths.dtype.kind not in "iu" and lengths.size > 0):
        raise TypeError(
            f"`lengths` must be one integer for each row, got dtype {lengths.dtype} and shape "
            f"{lengths.shape}."
        )
    bad_rows = np.flatnonzero((lengths < 0) | (lengths > budget))
    if bad_rows.size > 0:
        row = bad_rows[0]
        if lengths[row] < 0:
            raise ValueError(f"Row {row} has the length {lengths[row]}, but none can be negative.")
        raise ValueError(
            f"Row {row} has {lengths[row]} items, which is over the budget of {budget}. Raise "
            "`budget`, or cut the lists with bt.lists.slice(r, stop=budget)."
        )
    return lengths.astype(np.int64)


def _longest_first(rows: Array, lengths: Array) -> Array:
    """The row numbers from the longest row down. Rows of one length keep their order."""
    return rows[np.argsort(-lengths[rows], stable=True)]


def _mixed_buckets(shuffled: Array, lengths: Array, budget: int, fewest: int) -> list[Array]:
    """Best-fit buckets of rows that come mostly in `shuffled` order. Empty if they waste space.

    Taken from the longest down, rows pack tightly, into `fewest` buckets, but those of one length
    end up together. So only two kinds of row are sorted: the long ones, which are hard to place and
    go first, and a reserve that goes last and fills the gaps.
    """
    for long_share, reserve_share in _MIXING_ATTEMPTS:
        is_long = lengths[shuffled] > long_share * budget
        long_rows, others = shuffled[is_long], shuffled[~is_long]
        reserve, mixed = np.split(others, [int(reserve_share * len(others))])
        parts = [_longest_first(long_rows, lengths), mixed, _longest_first(reserve, lengths)]
        order = np.concatenate(parts)
        buckets = _best_fit_buckets(order, lengths[order].tolist(), budget)
        if len(buckets) <= fewest * (1 + _EXTRA_BUCKETS_FOR_MIXING):
            return buckets
    return []


def _buckets_of_like_length(order: Array, lengths: list[int], budget: int) -> list[Array]:
    """Runs of `order`, each of as many rows as fit the budget when padded to the run's first.

    `order` has the row numbers from the longest row down, and `lengths` runs with it.
    """
    buckets = []
    start = 0
    while start < len(order):
        longest = lengths[start]
        count = budget // longest if longest > 0 else len(order)
        buckets.append(order[start : start + count])
        start += count
    return buckets


def _best_fit_buckets(order: Array, lengths: list[int], budget: int) -> list[Array]:
    """Buckets in which each row has gone into the fullest one that could still take it.

    The rows are placed in the `order` of their numbers, and `lengths` runs with that.
    """
    buckets: list[list[int]] = []
    # A bucket's space is what it has left of the budget.
    buckets_by_space: dict[int, list[list[int]]] = {}
    spaces: list[int] = []  # The keys of `buckets_by_space`, sorted.
    for row, length in zip(order.tolist(), lengths):
        i = bisect.bisect_left(spaces, length)
        if i == len(spaces):  # No bucket can take it.
            buckets.append([])
            space, rows = budget, buckets[-1]
        else:
            space = spaces[i]
            rows = buckets_by_space[space].pop()
            if not buckets_by_space[space]:
                del buckets_by_space[space], spaces[i]
        rows.append(row)
        space -= length
        if space not in buckets_by_space:
            bisect.insort(spaces, space)
        buckets_by_space.setdefault(space, []).append(rows)
    return [np.array(rows) for rows in buckets]


def _split_to_multiple(buckets: list[Array], multiple_of: int, row_count: int) -> list[Array]:
    """The buckets, with those of the most rows halved until `multiple_of` divides their number."""
    extra = -len(buckets) % multiple_of
    if len(buckets) + extra > row_count:
        raise ValueError(
            f"{row_count} rows need {len(buckets)} buckets, and cannot fill "
            f"{len(buckets) + extra}, the next multiple of {multiple_of}. Raise `budget`, or lower "
            "`multiple_of`."
        )
    heap = [(-len(rows), i) for i, rows in enumerate(buckets)]  # Negated, so the largest is on top.
    heapq.heapify(heap)
    for _ in range(extra):
        _, i = heapq.heappop(heap)
        buckets[i], second_half = np.array_split(buckets[i], 2)
        buckets.append(second_half)
        for j in (i, len(buckets) - 1):
            heapq.heappush(heap, (-len(buckets[j]), j))
    return buckets
