"""Making Raggeds, and taking their padding off.

Every Ragged is made in the same way: the items of all its lists are put end to end, and
`ragged_from_rows` spreads them out, one list a row.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, rank_of
from .._core import Fill, Masked, Node, Packed, Path, Ragged, Tree
from .coerce import as_inputs, as_tree, is_list, name_item
from .foreign import is_record
from .index import present_items, select_rows
from .join import join
from .leaves import quick_cat, types_in

_IF_PAD_IS_WASTEFUL = core.padding_advice(
    "bt.pad(items, length=...)", 'bt.collate(items, ragged="", packed=True)'
)
_IF_TRACED = "Use `.dense()` or `.mask`, or call it before or after the traced function."


@backends.ignores_strict_modes
def pad(
    items: Any,
    /,
    *,
    length: int | None = None,
    multiple_of: int | None = None,
    fill: Any = 0,
    truncate: bool = False,
) -> Ragged:
    """Sequences of different lengths as one Ragged.

    Args:
        items: A list of arrays, lists or batches. One array or batch gives a Ragged of one list,
            with 0-d `lengths`. For lists of uneven lists, use `collate`.
        length: The width; by default that of the longest item.
        multiple_of: Round the width up to a multiple of this.
        fill: What the padding holds: a scalar or `{path: scalar}`.
        truncate: Cut items that are longer than `length`. Otherwise they raise.

    Examples:
        >>> r = bt.pad([[1, 2, 3], [4]], length=4, fill=-1)
        >>> r.values.tolist(), r.lengths.tolist()
        ([[1, 2, 3, -1], [4, -1, -1, -1]], [3, 1])
    """
    is_single = type(items) is not list and _is_one_sequence(items)
    sequences = [items] if is_single else as_inputs(items, "pad")
    types = types_in(sequences)
    # Python lists and plain NumPy arrays are joined as they are, without a tree for each.
    are_lists = types <= {list}
    rows = None
    if types == {np.ndarray} and not truncate:
        rows = quick_cat(sequences)
        if rows is not None and rows.dtype.hasobject:  # It may hold records.
            rows = None
    if rows is not None or are_lists:
        lengths = list(map(len, sequences))
    else:
        sequences = [_sequence_as_tree(item, i) for i, item in enumerate(sequences)]
        lengths = [core.length_of(core.flatten(tree)) for tree in sequences]

    longest = max(lengths) if lengths else 0
    limit = longest if length is None else core.as_int(length, "length", 0)
    if longest > limit:
        if not truncate:
            raise too_long((), f"item {lengths.index(longest)} has {longest}", limit)
        if are_lists:
            sequences = [sequence[:limit] for sequence in sequences]
        else:
            sequences = [select_rows(tree, slice(limit)) for tree in sequences]
        lengths = [min(count, limit) for count in lengths]

    if are_lists:
        rows = as_tree([item for sequence in sequences for item in sequence])
    elif rows is None:
        rows = join(sequences, stacking=False, name_of=name_item)
    width = padded_width(limit, multiple_of)
    advice = _IF_PAD_IS_WASTEFUL if length is None else None
    ragged = ragged_from_rows(rows, lengths, width, fill, if_wasteful=advice)
    return select_rows(ragged, 0) if is_single else ragged


def _is_one_sequence(items: Any) -> bool:
    """Whether `pad` was given one array or batch, and not a collection of sequences."""
    if isinstance(items, np.ndarray) and not backends.is_compiling():
        is_objects = items.dtype.kind == "O" and items.ndim == 1
        holds_sequences = is_objects and any([is_list(x) or rank_of(x) > 0 for x in items])
        return not holds_sequences
    return backends.is_array(items) or isinstance(items, Node) or is_record(items)


def _sequence_as_tree(item: Any, i: int) -> Tree:
    """Item `i` of `pad`'s argument as a tree. One that has no rows raises."""
    tree = as_tree(item)
    leaves = core.flatten(tree).leaves
    is_scalar = tree is None or (core.is_leaf(tree) and rank_of(tree) == 0)
    is_tuple_of_scalars = isinstance(item, tuple) and any([rank_of(leaf) == 0 for leaf in leaves])
    # A list such as `[{}, {}]` gives no leaf that could carry its length.
    loses_rows = isinstance(item, list) and len(item) > 0 and not leaves
    if is_scalar or is_tuple_of_scalars or loses_rows:
        raise TypeError(
            f"pad takes a list of lists, arrays or batches, but item {i} is {core.in_words(item)} "
            "with no rows. Pass one sequence as an array, make a list of a tuple, or use "
            "bt.collate for optional values."
        )
    return tree


def padded_width(needed: int, multiple_of: int | None) -> int:
    """The width `needed`, rounded up to a multiple if one is given. Both are checked."""
    needed = core.as_int(needed, "length", 0)
    if multiple_of is None:
        return needed
    multiple_of = core.as_int(multiple_of, "multiple_of", 1)
    return (needed + multiple_of - 1) // multiple_of * multiple_of


def too_long(path: Path, found: str, width: int, fix: str = "pass truncate=True") -> ValueError:
    """The error for lists that exceed `width`. `found` is a clause, such as "item 2 has 9"."""
    inside = f" in {core.show(path)}" if path else ""
    return ValueError(
        f"There is room for {width} items, but {found}{inside}. Give a larger `length`, or {fix}."
    )


def ragged_from_rows(
    rows: Tree, lengths: Any, width: int, fill: Any, *, if_wasteful: str | None
) -> Ragged:
    """A Ragged of `width` from the items of its lists, which lie end to end as the tree `rows`.

    `lengths` is a list or array, and `fill` is what the padding holds. `if_wasteful` is the advice
    in the error for a result that would be nearly all padding. With None there is no such check.
    """
    if isinstance(lengths, list) and not backends.is_compiling():
        lengths = np.array(lengths, np.int64)
    marker = backends.to_library_of(lengths, core.leaf_for_markers(rows))
    if if_wasteful is not None:
        core.check_scattering(rows, len(lengths) * width, (), if_wasteful)
    filler = Fill(fill, rows)
    # A mask made on the host stays concrete under jax.jit. Only torch.compile still has a list.
    mask = core.length_mask(marker if isinstance(lengths, list) else lengths, width)
    ragged: Ragged = core.make_ragged(core.scatter_rows(rows, mask, filler), marker)
    # Wrappers among the items bring padding of their own, which gets the fill too.
    if not core.is_leaf(rows) and core.flatten(rows).plan.kinds:
        ragged = core.fill_absent(ragged, filler)
    return ragged


def require_lists(value: Any, function: str) -> Any:
    """`value` itself, which the public `function` needs to be a Ragged or a Packed."""
    if not isinstance(value, core.LISTS):
        fix = "Pass the field that is one, or make one with bt.pad."
        if isinstance(value, Masked) and isinstance(value.values, core.LISTS):
            fix = "Pass its `.dense()[0]`, in which absent lists are empty."
        raise TypeError(f"{function} takes a Ragged, got {core.in_words(value)}. {fix}")
    return value


@core.may_break_graph
def unpad(lists: Ragged | Packed, /) -> Any:
    """The lists as views without their padding, in a Python list shaped like the batch.

    A Ragged of one list (0-d `lengths`) gives that one item.

    Examples:
        >>> bt.unpad(bt.pad([[1, 2], [3]]))
        [array([1, 2]), array([3])]
    """
    node = require_lists(lists, "unpad")
    host_marker = core.marker_on_host(node, (), "unpad", _IF_TRACED)
    if isinstance(node, Packed):
        bounds = pairwise(host_marker.tolist())
        return [select_rows(node.values, slice(start, stop)) for start, stop in bounds]
    if host_marker.ndim:
        core.length_of(core.flatten(node))  # This raises unless values and lengths agree in rows.
    return _cut_to_lengths(node.values, host_marker.tolist())


def _cut_to_lengths(values: Tree, lengths: Any) -> Any:
    """A Ragged's values cut to `lengths`: one int, or nested lists with a level for each axis."""
    if not isinstance(lengths, list):
        return select_rows(values, slice(lengths))
    if not core.flatten(values).leaves:  # Then there is no row to pick.
        return [_cut_to_lengths(values, length) for length in lengths]
    return [_cut_to_lengths(select_rows(values, i), length) for i, length in enumerate(lengths)]


@core.may_break_graph
def pack(lists: Ragged | Packed, /) -> tuple[Any, Any]:
    """`(values, offsets)`: all items end to end, with list `i` at `offsets[i]:offsets[i + 1]`.

    This is the form that variable-length attention takes. Several batch axes are flattened.

    Examples:
        >>> bt.pack(bt.pad([[1, 2], [], [3]]))
        (array([1, 2, 3]), array([0, 2, 2, 3]))
    """
    node = require_lists(lists, "pack")
    host_marker = core.marker_on_host(node, (), "pack", _IF_TRACED)
    if isinstance(node, Packed):
        return core.without_padding(node, host_marker).values, node.offsets
    offsets = np.concatenate([[0], np.cumsum(host_marker, dtype=np.int64)])
    return present_items(node, host_marker), backends.to_library_of(offsets, node.lengths)


@core.may_break_graph
@backends.ignores_strict_modes
def unpack(values: Any, /, offsets: Any) -> Ragged:
    """The inverse of `pack`: a Ragged as wide as its longest list.

    Examples:
        >>> bt.to_list(bt.unpack([1, 2, 3], [0, 2, 2, 3]))
        [[1, 2], [], [3]]
    """
    tree = as_tree(values)
    flat = core.flatten(tree)
    rows = core.length_of(flat)
    if_traced = "Build a Ragged(values, lengths) of a fixed width."
    offsets = core.concrete(as_tree(offsets), "unpack", if_traced)
    if offsets.ndim != 1 or not offsets.size or dtypes.kind(offsets.dtype.name) not in "iu":
        raise TypeError(
            f"`offsets` must be integers along one axis, got dtype {offsets.dtype} and shape "
            f"{offsets.shape}. Pass 0 and then the end of each list."
        )
    lengths = np.diff(offsets.astype(np.int64))
    falls = (lengths < 0).any()
    misses_end = len(flat.leaves) > 0 and offsets[-1] != rows
    if offsets[0] != 0 or falls or misses_end:
        and_falls = " and falls on the way" if falls else ""
        raise ValueError(
            f"`offsets` must rise from 0 to {rows}, the number of values, but it goes from "
            f"{offsets[0]} to {offsets[-1]}{and_falls}. Pass 0 and then the end of each list."
        )
    advice = "Keep the lists without padding, as bt.Packed(values, offsets)."
    return ragged_from_rows(tree, lengths, int(lengths.max(initial=0)), 0, if_wasteful=advice)
