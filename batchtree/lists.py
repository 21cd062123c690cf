"""Working inside lists, without taking their padding off.

Each function takes a Ragged of arrays or of any tree, with any batch axes, and works on its
outermost lists. It traces and is differentiable, and the width of its result depends only on the
widths of its inputs and on Python arguments.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _backends as backends
from ._backends import dtypes, rank_of, shape_of
from ._backends.dtypes import Array, Shape
from ._nodes.wrappers import Ragged
from ._ops.arithmetic import ONE_BOOL
from ._ops.coerce import as_inputs, as_tree
from ._ops.fields import is_numeric
from ._ops.index import read_keys
from ._ops.join import cat_leaves, join, require_same_fields
from ._ops.map import Paired, with_one_batch_shape
from ._ops.pad import require_lists
from ._ops.reduce import Empties, running_sums
from ._tree import engine
from ._tree.casting import on_host, type_of
from ._tree.engine import places_of, shapes_of
from ._tree.gather import Gather, keeping, sorting
from ._tree.kinds import RAGGED, MaskedNode, RaggedNode, max_len, resized_values
from ._tree.padding import (
    Fill,
    fill_absent,
    ignoring_padding,
    keep_present,
    leaf_for_markers,
    present_in,
    require_marker_dtype,
    resize_leaf,
)
from ._tree.paths import resolve, show
from ._tree.protocol import Node, Tree, in_words, is_leaf, rewrap
from ._tree.shapes import as_int, require_leading, shared_shape, spare_axis_hint
from ._tree.tracing import may_break_graph

__all__ = ["concat", "cumsum", "filter", "find", "flatten", "positions", "slice", "sort", "take"]


@may_break_graph
def concat(parts: Iterable[Any]) -> Ragged:
    """For each row, the parts' lists end to end. The result is as wide as all of them together.

    A plain part, of shape `[*batch, k, ...]`, has all of its `k` items. A Ragged of one list is
    used for every row. Dtypes promote as in `cat`.

    Examples:
        >>> prompts, answers = bt.pad([[5, 6], [7]]), bt.pad([[8], [9, 9]])
        >>> bt.to_list(bt.lists.concat([prompts, answers, [[0], [0]]]))
        [[5, 6, 8, 0], [7, 9, 9, 0]]
    """
    given = as_inputs(parts, "concat")
    if not given:
        raise ValueError("concat needs at least one part.")
    trees = [as_tree(part) for part in given]
    lists = [tree for tree in trees if isinstance(tree, RaggedNode)]
    batch = max([shape_of(r.lengths) for r in lists], key=len) if lists else None
    like = next((x for x in map(leaf_for_markers, trees) if x is not None), None)
    for i, tree in enumerate(trees):
        if isinstance(given[i], list) and is_leaf(tree) and is_numeric(tree) and like is not None:
            tree = backends.to_library_of(tree, like)
        if not isinstance(tree, RaggedNode):
            trees[i] = _all_present(tree, batch, f"Part {i}")
    nodes = with_one_batch_shape(trees, ())
    if any([RAGGED.is_untyped(r) or max_len(r) == 0 for r in nodes]):
        typed = zip(RAGGED.align(nodes, ()), nodes)
        nodes = [rewrap(r, resized_values(r, max_len(own)), r.lengths) for r, own in typed]
    RAGGED.require_known_types(nodes, ())
    axis = rank_of(nodes[0].lengths)

    def end_to_end(nodes: list[Any]) -> Tree:
        values = [r.values for r in nodes]
        if all([is_leaf(tree) for tree in values]):
            return cat_leaves(values, axis, (), _name_part)
        require_same_fields({_name_part(i): tree for i, tree in enumerate(values)}, ())
        return join(values, axis, stacking=False, missing="raise", name_of=_name_part)

    values, masks = ignoring_padding(end_to_end, nodes), [present_in(r) for r in nodes]
    masks = [backends.to_library_of(mask, like) for mask in masks]
    return _kept(values, backends.of(masks[0]).concatenate(masks, axis))


def filter(r: Any, mask: Any) -> Ragged:
    """The items where `mask` is true, in their order. The width stays as it is.

    Args:
        r: A Ragged, or plain values of shape `[*batch, max_len, ...]`. With plain values and their
            attention mask, this undoes `dense`, on either side.
        mask: Booleans, or zeros and ones: a Ragged of the same lengths, or an array of shape
            `[*batch, max_len]`. Absent counts as false. Lists of lists filter the inner lists.

    Examples:
        >>> r = bt.pad([[3, -1, 4], [-5]])
        >>> bt.to_list(bt.lists.filter(r, r > 0))
        [[3, 4], []]
        >>> bt.to_list(bt.lists.filter([[0, 7], [8, 9]], [[0, 1], [1, 1]]))
        [[7], [8, 9]]
    """
    r, mask = as_tree(r), as_tree(mask)
    if not isinstance(r, RaggedNode):
        keep = _flags(mask, "filter")
        fix = "Give it the shape of `mask`, or pass one Ragged, which may hold many fields."
        require_leading(r, shape_of(keep), (), fix)
        return _kept(r, backends.to_library_of(keep, leaf_for_markers((r, keep))))
    if isinstance(mask, RaggedNode):
        mask, lengths = _paired_with(r, mask, "mask")
        if isinstance(mask.values, RaggedNode):
            inner = fill_absent(rewrap(mask, mask.values, lengths), Fill(None)).values
            items = fill_absent(rewrap(r, r.values, lengths), Fill(None)).values
            return _ragged(filter(require_lists(items, "filter by lists of lists"), inner), lengths)
        return _kept(r.values, backends.to_library_of(_flags(mask, "filter"), r.lengths))
    present = present_in(r)
    if type(mask) is not bool:
        _require_shape(mask, shape_of(present), "mask", "the padded lists have")
    return _kept(r.values, _flags(mask, "filter", present))


def slice(r: Ragged, start: Any = None, stop: Any = None) -> Ragged:
    """`items[start:stop]` of each list, as in Python.

    Each bound is an int, or an array with one for each list. Python ints also narrow the result.

    Examples:
        >>> r = bt.pad([[1, 2, 3], [4]])
        >>> bt.to_list(bt.lists.slice(r, -2)), bt.to_list(bt.lists.slice(r, stop=[1, 0]))
        ([[2, 3], [4]], [[1], []])
    """
    node = require_lists(r, "slice")
    lengths, width = _wide_lengths(node), max_len(node)
    start, stop = _per_list(start, "start", node), _per_list(stop, "stop", node)
    first = 0 if start is None else _within(start, lengths)
    counts = lengths if stop is None else _within(stop, lengths)
    backend, new_width = backends.of(lengths), _sliced_width(start, stop, width)
    counts = backends.as_array(counts if start is None else backend.clip(counts - first, 0, width))
    filled, picks = backend.length_mask(counts, new_width), backend.arange(new_width, lengths)
    picks = (picks if start is None else backends.as_array(first)[..., None] + picks) * filled
    return _ragged(Gather(filled, width, positions=picks).of(node.values), counts)


@may_break_graph
def take(r: Ragged, idx: Any, *, empty: Any = None) -> Any:
    """The item of each list at a position; with a Ragged of positions, a Ragged of those items.

    Args:
        r: A Ragged.
        idx: An int, an array with one for each list, or a Ragged of them. A negative one counts
            from the end of its list.
        empty: The result where a list has no such item: a scalar or `{path: scalar}`. Without it
            that raises, as an empty list does in `reduce`.

    Examples:
        >>> r = bt.pad([[1, 2, 3], [4]])
        >>> bt.lists.take(r, -1), bt.lists.take(r, 1, empty=0)
        (array([3, 4]), array([2, 0]))
        >>> bt.to_list(bt.lists.take(r, bt.pad([[2, 0], []])))
        [[3, 1], []]
    """
    node = require_lists(r, "take")
    lengths, width, wanted = _wide_lengths(node), max_len(node), None
    backend = backends.of(lengths)
    if isinstance(idx, RaggedNode):
        _require_shape(idx.lengths, shape_of(lengths), "idx", "the lists have the batch")
        wanted = backends.to_library_of(present_in(idx), lengths)
        untyped = backend.full(shape_of(wanted), 0, lengths)
        picks = untyped if RAGGED.is_untyped(idx) else _integers(idx.values, "idx", lengths, width)
        _require_shape(picks, shape_of(wanted), "idx", "its padded lists have")
    elif idx is None:
        raise TypeError("`idx` must hold integers, got None.")
    else:
        picks = backends.as_array(_per_list(idx, "idx", node) + 0 * lengths)[..., None]
    picks = picks + (picks < 0) * lengths[..., None]
    found = (picks >= 0) & (picks < lengths[..., None])
    found = found if wanted is None else found & wanted
    items = Gather(found, width, positions=picks * found).of(node.values)
    if wanted is None:
        at = (*[np.s_[:]] * lengths.ndim, 0)
        items = engine.map_leaves(lambda x: backends.of(x).index(x, at), items)
        found = backends.as_array(found[at])
    items = Empties(Fill(empty, node), None).filled_in(items, found, wanted)
    return items if wanted is None else _ragged(items, idx.lengths)


def sort(r: Ragged, by: Any = None, *, descending: bool = False) -> Ragged:
    """Each list in order. Items with equal keys keep their order, and NaN or absent keys go last.

    Args:
        r: A Ragged.
        by: The keys: the path of a field of the items, or a Ragged of the same lengths. By default
            the items themselves.
        descending: Whether the largest come first.

    Examples:
        >>> boxes = bt.collate([[{"score": 0.2, "id": 1}, {"score": 0.9, "id": 2}]])
        >>> bt.to_list(bt.lists.sort(boxes, "score", descending=True)["id"])
        [[2, 1]]
    """
    node, path = require_lists(r, "sort"), ()
    keyed, lengths = node, node.lengths
    if isinstance(by, (str, tuple)) and not RAGGED.is_untyped(node):
        path = resolve(node, by)  # type: ignore[assignment]
        keyed = read_keys(node, path)
    elif isinstance(by, RaggedNode):
        keyed, lengths = _paired_with(node, by, "by")
    elif by is not None and not isinstance(by, (str, tuple)):
        raise TypeError(f"`by` is a path or a Ragged of keys, got {in_words(by)}.")
    if not isinstance(keyed, RaggedNode):
        raise TypeError(f"{show(path)} is {in_words(keyed)}, so it has no keys to sort by.")
    keys, known = _one_for_each_item(keyed)
    if keys is None:  # Every key is absent.
        return r
    if not is_leaf(keys) or shape_of(keys) != RAGGED.item_shape(node):
        raise ValueError(
            f"sort needs one key for each item, of shape {RAGGED.item_shape(node)}, but "
            f"{show(path)} is {in_words(keys)}. Name a field, or pass a Ragged of keys, as `by`."
        )
    name = backends.dtype_name(keys)
    try:
        if dtypes.kind(name) in "cV":
            raise TypeError(f"its dtype is {name}")
        gather = sorting(keys, lengths, known, descending=descending)
    except TypeError as error:
        raise TypeError(f"{show(path)} has no order ({error}). Pass other keys as `by`.") from None
    return _ragged(gather.of(node.values), lengths)


def find(mask: Any) -> Any:
    """The position of the first true item of each list, or the list's length if it has none.

    `mask` is as for `filter`. The result serves as a bound for `slice`.

    Examples:
        >>> tokens = bt.pad([[5, 0, 6], [7, 8]])
        >>> bt.lists.find(tokens == 0)
        array([1, 2])
    """
    mask = as_tree(mask)
    flags = _flags(mask, "find")
    backend, width = backends.of(flags), flags.shape[-1]
    steps = backend.arange(width + 1, flags)
    hits = resize_leaf(flags, flags.ndim - 1, width + 1)
    ends = steps[-1]
    if isinstance(mask, RaggedNode):
        ends = backends.to_library_of(_wide_lengths(mask), flags)[..., None]
    return backend.reduce("min", backend.where(hits, steps, ends), flags.ndim - 1)


def positions(r: Ragged) -> Ragged:
    """0, 1, 2, ... for each list.

    Examples:
        >>> bt.to_list(bt.lists.positions(bt.pad([["a", "b"], ["c"]])))
        [[0, 1], [0]]
    """
    node = require_lists(r, "positions")
    present = present_in(node)
    return _ragged(backends.of(present).arange(max_len(node), present) * present, node.lengths)


def cumsum(r: Ragged, *, discount: Any = 1, reverse: bool = False) -> Ragged:
    """Running sums along each list: `total = item + discount * total`.

    With `reverse` they run from the end, which gives returns to go, and GAE from TD errors. An
    absent value adds nothing, and stays absent. Memory is linear in the width.

    Args:
        r: A Ragged of numbers, or of records of them.
        discount: A number, or a 0-d array. With any but a Python 1, integers become floats.
        reverse: Whether each sum is over the item and the later ones.

    Examples:
        >>> rewards = bt.pad([[1.0, 1.0, 4.0], [2.0]])
        >>> bt.to_list(bt.lists.cumsum(rewards, discount=0.5, reverse=True))
        [[2.5, 3.0, 4.0], [2.0]]
    """
    node = require_lists(r, "cumsum")
    if isinstance(discount, np.generic):
        discount = discount.item()
    if isinstance(discount, Node) or rank_of(discount) > 0 or type_of(discount).kind not in "iuf":
        raise TypeError(f"`discount` must be one real number, got {in_words(discount)}.")
    paired, axis, sums = Paired([node]), rank_of(node.lengths), []
    for n, (leaf, present) in enumerate(zip(paired.operands[0], paired.present or ())):
        items, path = keep_present(leaf, present), paired.path(n)
        sums.append(running_sums(items, axis, discount, path, reverse=reverse))
    summed: Ragged = paired.rebuilt(sums)
    return summed


def flatten(r: Ragged) -> Ragged:
    """For lists of lists, each list's inner lists end to end. The widths multiply.

    Examples:
        >>> bt.to_list(bt.lists.flatten(bt.collate([[[1, 2], [], [3]], [[4]]])))
        [[1, 2, 3], [4]]
    """
    node = require_lists(r, "flatten")
    inner, present = node.values, present_in(node)
    while isinstance(inner, MaskedNode):
        inner, present = inner.values, present_in(inner, present)
    axis, batch = present.ndim - 1, shape_of(node.lengths)
    if inner is None or RAGGED.is_untyped(node):  # It has no inner lists to show.
        no_items = backends.of(present).full((*batch, 0), None, present, "float64")
        return _kept(no_items, present[..., :0])
    if not isinstance(inner, RaggedNode) or rank_of(inner.lengths) != axis + 1:
        raise TypeError(
            f"flatten takes lists of lists, but the items are {in_words(inner)}. Pass the field "
            "that holds the inner lists, as in r[path]."
        )
    keep = present_in(inner, present)
    lead = (*batch, keep.shape[-2] * keep.shape[-1])
    values = engine.map_leaves(lambda x: x.reshape((*lead, *x.shape[axis + 2 :])), inner.values)
    return _kept(values, keep.reshape(lead))


def _ragged(values: Tree, lengths: Array) -> Ragged:
    node: Ragged = RAGGED.make(values, lengths)
    return node


def _name_part(i: int) -> str:
    return f"part {i}"


def _kept(values: Tree, keep: Array) -> Ragged:
    gather, lengths = keeping(keep)
    return _ragged(gather.of(values), lengths)


def _wide_lengths(node: RaggedNode) -> Array:
    """The lengths in a dtype that any position fits."""
    require_marker_dtype(RAGGED, node.lengths, ())
    lengths = backends.as_array(node.lengths)
    return backends.of(lengths).astype(lengths, "int64")


def _all_present(tree: Tree, batch: Shape | None, name: str) -> Ragged:
    """Plain values as full lists. With no `batch` to go by, there is one batch axis."""
    flat = engine.flatten(tree)
    rank, lead = 1 if batch is None else len(batch), shared_shape(tree)
    if len(lead) <= rank or (batch is not None and lead[:rank] != batch):
        shapes = [(at.path, shape) for at, shape in zip(places_of(flat), shapes_of(flat))]
        path, shape = min(shapes, key=lambda pair: len(pair[1])) if shapes else ((), ())
        axes = ", ".join([*map(str, batch or ["rows"] * rank), "k", "..."])
        raise ValueError(
            f"{name} is not a Ragged, so it needs the shape [{axes}], but {show(path)} has shape "
            f"{shape}. For one item a list, add an axis, as in x[:, None]."
        )
    like = leaf_for_markers(tree)
    return _ragged(tree, backends.of(like).full(lead[:rank], lead[rank], like, "int64"))


def _require_shape(x: Any, shape: Shape, name: str, whose: str) -> None:
    if not is_leaf(x) or shape_of(x) != shape:
        own = f"has shape {shape_of(x)}" if is_leaf(x) else f"is {in_words(x)}"
        raise ValueError(
            f"`{name}` {own}, but {whose} shape {shape}. Give it that shape."
            f"{spare_axis_hint(shape_of(x), shape)}"
        )


def _paired_with(node: RaggedNode, other: RaggedNode, name: str) -> tuple[Any, Array]:
    """`other` at the width of `node`, and the lengths that they share."""
    lengths = node.lengths
    if other.lengths is not lengths:
        _require_shape(other.lengths, shape_of(lengths), name, "the lists have the batch")
        both = [lengths, backends.to_library_of(other.lengths, lengths)]
        lengths = RAGGED.pair(both, None, (name,))
    elif max_len(other) == max_len(node):
        return other, lengths
    return rewrap(other, resized_values(other, max_len(node)), lengths), lengths


def _one_for_each_item(node: RaggedNode) -> tuple[Tree, Array | None]:
    """The values inside the lists and inside any Masked, and which are present if there is one."""
    values, present = node.values, None
    while isinstance(values, MaskedNode):
        values, present = (
            values.values,
            present_in(values, present_in(node) if present is None else present),
        )
    return values, present


def _flags(mask: Tree, function: str, present: Array | None = None) -> Array:
    """A mask as booleans of the padded shape, false in the padding."""
    flags = mask
    if isinstance(mask, RaggedNode):
        flags, present = _one_for_each_item(mask)
        present = present_in(mask) if present is None else present
        if flags is None:
            return present & False
        _require_shape(flags, shape_of(present), "mask", "its padded lists have")
    elif not is_leaf(mask) or rank_of(mask) == 0:
        hint = f" {ONE_BOOL}" if type(mask) is bool else ""
        raise TypeError(
            f"{function} takes a mask with a flag for each item: a Ragged, or an array of shape "
            f"[*batch, max_len]. Got {in_words(mask)}.{hint}"
        )
    name = backends.dtype_name(flags)
    if name != "bool":
        if dtypes.kind(name) not in "iuf":
            raise TypeError(
                f"`mask` must hold booleans, got dtype {name}. Compare it with a value."
            )
        if not (backends.is_traced(flags) or backends.is_traced(present)):
            known = keep_present(on_host(flags), present)
            others = known[(known != 0) & (known != 1)]
            if others.size:
                raise ValueError(
                    f"`mask` must hold booleans, or zeros and ones, but it holds {others[0]}. "
                    "Compare it, as in `x != 0`; to pick by position, use bt.lists.take."
                )
        flags = flags != 0
    return flags if present is None else backends.to_library_of(flags, present) & present


def _per_list(value: Any, name: str, node: RaggedNode) -> Any:
    """None, an int, or integers of the batch shape. One far out of range is brought nearer."""
    if value is None:
        return None
    reach = max_len(node) + 1
    if not (isinstance(value, (list, range, Node)) or backends.is_array(value)):
        return max(-reach, min(as_int(value, name), reach))
    value = as_tree(value)
    if rank_of(value) > 0 or not is_leaf(value):
        _require_shape(value, shape_of(node.lengths), name, "the lists have the batch")
    return _integers(value, name, node.lengths, reach)


def _integers(x: Any, name: str, like: Array, reach: int) -> Array:
    """`x` as wide signed integers beside `like`. Any beyond `reach` stay beyond it."""
    x = backends.traceable(x)
    dtype = backends.dtype_name(x) if is_leaf(x) else in_words(x)
    if dtypes.kind(dtype) not in "iu" and not (is_leaf(x) and 0 in shape_of(x)):
        raise TypeError(
            f"`{name}` must hold integers, got {dtype}. Cast it, or fill what is absent."
        )
    backend = backends.of(x)
    wide = backend.astype(backends.as_array(x), "int64")
    if dtypes.kind(dtype) == "u":  # The largest have just wrapped.
        wide = backend.where(wide < 0, backend.full((), reach + 1, wide), wide)
    # JAX would wrap the largest too.
    return backends.to_library_of(backend.clip(wide, -reach - 1, reach + 1), like)


def _within(bound: Any, lengths: Array) -> Array:
    """A bound of a slice as a position from 0 to each length."""
    backend = backends.of(lengths)
    if not backends.is_array(bound) and bound >= 0:
        return backend.clip(lengths, 0, bound)
    bound = backends.as_array(bound + (bound < 0) * lengths)
    return backend.where(bound < lengths, bound * (bound > 0), lengths)


def _sliced_width(start: Any, stop: Any, width: int) -> int:
    """The most items that a slice of lists this wide can have, going by the Python ints alone."""
    start, stop = [None if backends.is_array(bound) else bound for bound in (start, stop)]
    if stop is not None:
        width = min(width, stop) if stop >= 0 else max(width + stop, 0)
    if start is None:
        return width
    if start >= 0:
        return max(width - start, 0)
    return min(width, max(stop - start, 0) if stop is not None and stop < 0 else -start)
