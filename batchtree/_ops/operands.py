"""What `broadcast` does with its operands before it walks them, or in place of that walk."""

from collections.abc import Sequence
from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .._core import Masked, Node, Packed, Path, Tree, Wrapper
from .layout import Layout, layout_of


def alike_operands(trees: Sequence[Tree]) -> tuple[Layout, list[Any], Array | None] | None:
    """The layout and the bare arrays of operands that go together as they are; else None.

    That is the usual case in a model: wrappers of one kind and capacity around an array each, and
    numbers or plain arrays that fit them. The last result has the rows to spoil, if JAX could not
    check that their lengths are equal.
    """
    first: Any = None
    for tree in trees:
        if isinstance(tree, Node):
            if not (isinstance(tree, Wrapper) and backends.is_array(tree.values)):
                return None
            # The result takes its marker from lists that have a gradient, which so stay guarded.
            if first is None or getattr(tree.values, "requires_grad", False):
                first = tree
    if first is None:
        return None
    layout = layout_of(first, None)
    padded_shape = first.values.shape
    arrays, other_markers = [], []
    for tree in trees:
        if not isinstance(tree, Wrapper):
            if not (core.is_leaf(tree) and _fits(shape_of(tree), padded_shape, layout)):
                return None
            arrays.append(tree)
            continue
        if tree is not first:
            marker = core.marker_of(tree)
            if not _is_alike(tree, marker, first, layout):
                return None
            if marker is not layout.marker:
                other_markers.append(marker)
        arrays.append(tree.values)
    if len(trees) > 2 and not _have_one_item_shape(arrays, len(padded_shape) - len(layout.axes)):
        return None

    is_bad = None
    for marker in other_markers:
        if not layout.kind.holds_lists:
            layout = Layout(None, first, layout.marker & marker, layout.axes)
        elif not core.are_known_equal(layout.marker, marker):
            lengths = [layout.kind.counts(x) for x in (layout.marker, marker)]
            if first is not trees[0]:  # An error names the sides in their order.
                lengths = lengths[::-1]
            differs = core.require_same_lengths(lengths[0], lengths[1], None, ())
            is_bad = differs if is_bad is None or differs is None else is_bad | differs
    return layout, arrays, is_bad


def alike_items(trees: Sequence[Tree], item_ranks: Sequence[int]) -> Layout | None:
    """The layout of wrappers whose items pair as they lie, each an array of that rank; or None."""
    first = trees[0]
    if not isinstance(first, Wrapper) or core.kind_of(first) is core.WINDOWS:
        return None
    if not all([type(tree) is type(first) and backends.is_array(tree.values) for tree in trees]):
        return None
    layout = layout_of(first, None)
    for tree, item_rank in zip(trees, item_ranks):
        values, marker = tree.values, core.marker_of(tree)
        if tuple(values.shape[: max(values.ndim - item_rank, 0)]) != layout.axes:
            return None
        # Flags that are not one array are combined, which unlike a comparison makes no GPU wait.
        if marker is not layout.marker and not (
            layout.kind.holds_lists and core.are_known_equal(marker, layout.marker)
        ):
            return None
    if layout.kind is core.PACKED:
        core.check_marker_if_on_host(first, ())
    return layout


def _is_alike(node: Wrapper, marker: Any, first: Wrapper, layout: Layout) -> bool:
    """Whether a wrapper's values pair with those of `first` place by place."""
    if type(node) is not type(first) or layout.kind is core.WINDOWS:
        return False
    other = layout.marker
    if marker is not other:
        if type(marker) is not type(other) or not backends.is_array(marker):
            return False
        if marker.dtype != other.dtype or marker.shape != other.shape:
            return False
    a, b = node.values, first.values
    if a.dtype != b.dtype and (core.is_untyped(node) or core.is_untyped(first)):
        return False
    if a.shape == b.shape:
        return True
    rank = len(layout.axes)
    return (
        a.ndim == b.ndim and tuple(a.shape[:rank]) == layout.axes and _broadcast(a.shape, b.shape)
    )


def _fits(shape: Shape, padded_shape: Shape, layout: Layout) -> bool:
    """Whether a plain array of this shape goes with the padded values as it is."""
    if len(shape) == 0:
        return True
    rank = len(layout.axes)
    if len(shape) <= len(padded_shape) - rank:  # It is one item for all.
        return _broadcast(shape, padded_shape)
    if len(shape) != len(padded_shape) or layout.kind is core.PACKED:
        return False
    keeps_axes = all([size == 1 or size == full for size, full in zip(shape, layout.axes)])
    return keeps_axes and _broadcast(shape, padded_shape)


def _broadcast(a: Shape, b: Shape) -> bool:
    return all([x == y or x == 1 or y == 1 for x, y in zip(a[::-1], b[::-1])])


def _have_one_item_shape(arrays: list[Any], item_rank: int) -> bool:
    """Whether the item axes of any two of the arrays broadcast together."""
    shapes = [shape_of(x)[::-1][:item_rank][::-1] for x in arrays]
    return all([_broadcast(a, b) for a in shapes for b in shapes])


def with_guesses_settled(trees: list[Tree]) -> list[Tree]:
    """The operands, in which each untyped wrapper has the item type of the others at its place."""
    if len(trees) == 1 or not any([_may_be_untyped(tree) for tree in trees]):
        return trees
    return _settled(trees, _are_records(trees))


def _are_records(trees: list[Tree]) -> list[bool]:
    """For each operand, whether it is a record: a plain field lacks axes that another's has."""
    all_shapes = [core.field_shapes(tree) for tree in trees]
    ranks: dict[Path, int] = {}
    for shapes in all_shapes:
        for path, shape in shapes.items():
            ranks[path] = max(ranks.get(path, 0), len(shape.whole))
    return [
        any([x.wrapped_rank == 0 and len(x.whole) < ranks[path] for path, x in shapes.items()])
        for shapes in all_shapes
    ]


def _settled(trees: list[Tree], are_records: list[bool]) -> list[Tree]:
    wrappers = {k: tree for k, tree in enumerate(trees) if isinstance(tree, Wrapper)}
    if not wrappers:
        return _in_each_field(lambda fields: _settled(fields, are_records), trees)
    settled = list(trees)
    outlines = [(core.kind_of(x), core.whole_shape(_emptied(x))) for x in wrappers.values()]
    if len(wrappers) > 1 and all([outline == outlines[0] for outline in outlines]):
        nodes = list(wrappers.values())
        if any([core.is_untyped(node) for node in nodes]):
            nodes = core.with_one_item_type(nodes)
        else:
            inner = _settled([node.values for node in nodes], [False] * len(nodes))
            nodes = [core.rewrap(x, values, core.marker_of(x)) for x, values in zip(nodes, inner)]
        for k, node in zip(wrappers, nodes):
            settled[k] = node
    return [_with_zeros_if_needed(tree, settled, are_records) for tree in settled]


def _emptied(node: Wrapper) -> Tree:
    return core.rewrap(node, None, core.marker_of(node))


def _may_be_untyped(tree: Tree) -> bool:
    """A quick test, from dtypes alone, that holds for every tree with an untyped wrapper in it."""
    inner = core.inside_wrappers(tree)
    children = core.children_of(inner)
    if children is not None:
        return any([_may_be_untyped(child) for child in children.values()])
    if not isinstance(tree, Wrapper) or not backends.is_array(inner):
        return isinstance(tree, Wrapper)
    return backends.dtype_name(inner) == core.UNTYPED_DTYPE


def _in_each_field(fn: Any, trees: list[Tree]) -> list[Tree]:
    """`fn` on the operands' children, key by key, if they are all containers of the same keys."""
    children: list[Any] = [core.children_of(tree) for tree in trees]
    if any([x is None or x.keys() != children[0].keys() for x in children]):
        return trees
    fields = {key: fn([x[key] for x in children]) for key in children[0]}
    return [
        core.with_children(tree, {key: column[k] for key, column in fields.items()})
        for k, tree in enumerate(trees)
    ]


def _with_zeros_if_needed(tree: Tree, operands: list[Tree], are_records: list[bool]) -> Tree:
    """An untyped Masked with zeros for its values, if another operand is an array or wraps one.

    The function then runs, so a loss reaches the weights even in a minibatch with no labels.
    """
    if not isinstance(tree, Wrapper) or core.inside_wrappers(tree) is not None:
        return tree
    rank = len(core.whole_shape(tree))
    for other, is_record in zip(operands, are_records):
        like, shape = core.inside_wrappers(other), core.whole_shape(other)
        if backends.is_array(like) and len(shape) > 0:
            item_shape = shape if is_record else shape[rank:]
            if isinstance(other, Wrapper):
                item_shape = (1,) * len(item_shape)  # Only size 1 goes with a list axis.
            return _with_zeros(tree, like, item_shape)
    return tree


def _with_zeros(node: Wrapper, like: Array, item_shape: Any) -> Tree:
    if isinstance(node.values, Wrapper):
        values = _with_zeros(node.values, like, item_shape)
    else:
        values = backends.of(like).full((*core.padded_axes(node), *item_shape), None, like)
    return core.rewrap(node, values, core.marker_of(node))


def with_packed_values_wrapped(trees: list[Tree], path: Path = ()) -> list[Tree]:
    """The operands. A plain one with a row for each of a Packed's values becomes a Packed."""
    if not any([isinstance(x, Node) and core.flatten(x).plan.has_packed for x in trees]):
        return trees
    model = next((tree for tree in trees if isinstance(tree, Wrapper)), None)
    if model is None:
        return _in_each_field(with_packed_values_wrapped, trees)
    packeds = []
    node = model
    while isinstance(node, (Packed, Masked)):
        if isinstance(node, Packed):
            packeds.append(node)
        node = node.values
    if not packeds:
        return trees
    stored_rank = _highest_rank(packeds[-1].values)
    return [_as_packed_if_by_value(tree, packeds, stored_rank, path) for tree in trees]


def _highest_rank(tree: Tree) -> int:
    return max([0, *[rank_of(leaf) for leaf in core.flatten(tree).leaves]])


def _as_packed_if_by_value(tree: Tree, packeds: list[Packed], stored_rank: int, path: Path) -> Tree:
    flat = core.flatten(tree)
    if flat.plan.kinds or _highest_rank(tree) != stored_rank:
        return tree
    capacity = core.packed_capacity(packeds[-1])
    if not all([shape[:1] == (capacity,) for shape in core.shapes_of(flat)]):
        return tree
    if not core.is_clearly_by_value(packeds[0].offsets, capacity):
        return tree  # It may as well be one value for each list, so it is refused as that.
    for node in packeds[::-1]:
        tree = core.make_packed(tree, node.offsets)
    return tree
