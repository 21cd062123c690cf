"""`where`: choosing between two trees, row by row or item by item.

The two trees are the *sides*. A condition that is a wrapper chooses item by item. This module takes
that wrapper off the condition and the sides in step, until the condition is a plain array. The
choosing is then left to `where_leaves`, and the wrappers go back on its result.
"""

from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array
from .._core import Batch, Masked, Node, Path, Ragged, Tree, Wrapper
from .broadcast import map_items
from .broadcast_shapes import has_lists
from .coerce import as_tree
from .layout import with_item_axes
from .paired import in_each_field, unwrapped, with_one_batch_shape
from .where_leaves import choose_by_array, name_side


@core.may_break_graph
@backends.ignores_strict_modes
def where(condition: Any, /, a: Any, b: Any) -> Any:
    """The rows of `a` where `condition` is true, and those of `b` elsewhere.

    With a Ragged condition it chooses item by item. Each side is then lists of the same lengths,
    an array of the padded shape, one value for each list (`x[:, None]`), or one item or number.
    Where a Masked condition is absent, so is the result. Between lists and a number, a flag for a
    whole list chooses for each of its items.

    Args:
        condition: Booleans over the leading axes, or a Ragged, Packed or Masked of booleans. A
            Batch of these, such as `b == 10`, chooses in each field by that field's own flags.
        a: A tree with rows, or one record or number to use for every row.
        b: Likewise. At least one of the two has rows, unless `condition` is a Ragged.

    Examples:
        >>> state, fresh = bt.Batch(t=[5, 6, 7]), bt.record(t=0)
        >>> bt.where(np.array([False, True, False]), fresh, state).t
        array([5, 0, 7])
        >>> tokens = bt.pad([[4, 9, 5], [9]])
        >>> bt.to_list(bt.where(tokens == 9, -100, tokens))
        [[4, -100, 5], [-100]]
    """
    sides = [as_tree(a), as_tree(b)]
    if not isinstance(condition, Node) and not backends.is_array(condition):
        condition = backends.to_library_of(condition, core.leaf_for_markers(tuple(sides)))
    condition = _for_each_item_if_needed(_as_lists_if_padded(condition, sides), sides)
    # A cast may refuse a value that is mere padding. `ignoring_padding` then tries with zeros.
    if isinstance(condition, (Wrapper, Batch)):
        trees = [condition, *sides]
        return core.ignoring_padding(lambda trees: _choose(trees, (), None, []), trees)
    return core.ignoring_padding(lambda sides: choose_by_array(condition, sides, (), []), sides)


def _for_each_item_if_needed(condition: Any, sides: list[Tree]) -> Any:
    """The condition with a flag for each item, if it chooses between whole lists and a number.

    A number cannot stand for a list, but it can for each item of one.
    """
    lists = [side for side in sides if isinstance(side, Wrapper)]
    numbers = [side for side in sides if core.is_leaf(side) and rank_of(side) == 0]
    if not (lists and numbers and all(map(_holds_one_array, (condition, *sides)))):
        return condition
    lists_shape, rank = core.field_shape(lists[0]), len(core.whole_shape(condition))
    if not has_lists(lists_shape.whole[rank:]):
        return condition
    condition = with_item_axes(condition, lists_shape.wrapped_rank - rank)
    ranks = [lists_shape.wrapped_rank] * 2
    return map_items(lambda arrays, *_: arrays[0], [condition, lists[0]], lambda _: ranks)


def _holds_one_array(tree: Tree) -> bool:
    return core.is_leaf(core.inside_wrappers(tree))


def _as_lists_if_padded(condition: Any, sides: list[Tree]) -> Any:
    """The condition, as a Ragged if it is an array with a flag for each item of the sides' lists.

    Such an array cannot choose whole rows, since the lists' lengths lack its last axis.
    """
    lists = [side for side in sides if isinstance(side, core.LISTS)]
    if lists and core.is_leaf(condition) and all([_has_item_axes(condition, x) for x in lists]):
        lengths = core.kind_of(lists[0]).counts(core.marker_of(lists[0]))
        return core.make_ragged(condition, lengths)
    return condition


def _has_item_axes(mask: Array, lists: Wrapper) -> bool:
    """Whether the mask's shape is the lists' batch shape, and then a list axis."""
    if isinstance(lists, Ragged):
        return core.padded_axes(lists) == shape_of(mask)
    # A Packed has no width. Pairing checks that the mask is wide enough for its lists.
    return shape_of(mask)[:-1] == core.PACKED.batch_shape(core.marker_of(lists))


def _choose(trees: list[Tree], path: Path, present: Array | None, list_axes: list[int]) -> Tree:
    """`where` for `trees`, which are the condition and the two sides.

    The wrappers that are already off have left `present`, the mask of the rows that are no padding,
    and `list_axes`, the axes that run along their lists.
    """
    condition, *sides = trees
    if core.children_of(condition) is not None:
        return _choose_by_each_field(trees, path, present, list_axes)
    if not isinstance(condition, Wrapper):
        return choose_by_array(condition, sides, path, list_axes)
    if isinstance(condition, Masked) and not isinstance(condition.values, Wrapper):
        return _choose_by_optional_flags(condition, sides, path, list_axes)
    condition = core.untyped_as_flags(condition)
    rank = _batch_rank(condition)
    containers = [x for x in sides if _is_container_of_wrappers(x)]
    if not containers or any([_lines_up(side, rank) for side in sides]):
        return _choose_inside_wrapper([condition, *sides], path, present, list_axes)

    # Each field holds lists of its own, so the condition goes to each field in turn.
    sides = [in_each_field(x, containers[0]) if core.is_leaf(x) else x for x in sides]
    core.require_same_structure(sides, path, name_side)
    fields = {
        key: _choose([condition, *pair], (*path, key), present, list_axes)
        for key, pair in core.paired_children(sides, path, name_side).items()
    }
    return core.with_children(core.model_container(sides), fields)


def _choose_by_each_field(
    trees: list[Tree], path: Path, present: Array | None, list_axes: list[int]
) -> Tree:
    """`_choose` for a condition with fields, such as `b == 10`: each field has its own flags."""
    trees = [in_each_field(x, trees[0]) if core.is_leaf(x) else x for x in trees]
    core.require_same_structure(trees, path, _name_argument)
    fields = {}
    for key, children in core.paired_children(trees, path, _name_argument).items():
        if core.is_constant(children[0]):  # None or a Static has no values to choose among.
            core.require_same_structure(children, (*path, key), _name_argument)
            fields[key] = children[0]
        else:
            fields[key] = _choose(children, (*path, key), present, list_axes)
    return core.with_children(core.model_container(trees), fields)


def _name_argument(i: int) -> str:
    return "`condition`" if i == 0 else name_side(i - 1)


def _choose_by_optional_flags(
    condition: Masked, sides: list[Tree], path: Path, list_axes: list[int]
) -> Tree:
    """`_choose` for a Masked of plain flags. The result is absent where the condition is."""
    if condition.values is None:  # It is absent in every row.
        are_scalars = all([core.is_leaf(side) and rank_of(side) == 0 for side in sides])
        if not are_scalars:  # Only for the checks: the sides must still have its rows.
            choose_by_array(condition.valid, sides, path, list_axes)
        return condition
    chosen = choose_by_array(condition.values, sides, path, list_axes)
    return core.collapse_masked(core.rewrap(condition, chosen, condition.valid))


def _choose_inside_wrapper(
    trees: list[Tree], path: Path, present: Array | None, list_axes: list[int]
) -> Tree:
    """`_choose` among the values of the condition's wrapper, and of each side's that lines up."""
    rank = _batch_rank(trees[0])
    wrappers = [tree if _lines_up(tree, rank) else None for tree in trees]
    kind: Any = core.leading_kind(wrappers)  # Never None: the condition is among them.
    wrappers = core.wrappers_as_kind(kind, wrappers, path)
    wrapped = [k for k, tree in enumerate(wrappers) if core.is_kind(tree, kind)]
    nodes = with_one_batch_shape([wrappers[k] for k in wrapped], path)
    # The condition's items are flags, so lists that have no items must not take their type.
    nodes = core.align_for_pairing(nodes, path, retypes=False)
    values = unwrapped(trees, wrapped, nodes, path)
    markers = [core.marker_of(node) for node in nodes]
    marker = core.paired_marker(kind, markers, present, path)
    if not kind.holds_lists and any([node.values is None for node in nodes]):
        return core.rewrap(nodes[0], None, marker)

    present_items = core.real_in(core.rewrap(nodes[0], nodes[0].values, marker), present, path)
    if kind.holds_lists:
        list_axes = [*list_axes, present_items.ndim - 1]
    chosen = core.rewrap(nodes[0], _choose(values, path, present_items, list_axes), marker)
    if core.may_be_spoiled(marker, markers):  # Traced by JAX, unequal lengths could not raise.
        return core.spoiled(chosen, core.bad_lists(chosen, present, path))
    return chosen


def _batch_rank(node: Wrapper) -> int:
    return len(core.kind_of(node).batch_shape(core.marker_of(node)))


def _lines_up(tree: Tree, rank: int) -> bool:
    """Whether `tree` is a wrapper to take off along with a condition of `rank` batch axes.

    One that has more batch axes lies inside the items that the condition chooses.
    """
    return isinstance(tree, Wrapper) and _batch_rank(tree) <= rank


def _is_container_of_wrappers(tree: Tree) -> bool:
    """Whether `tree` is a Batch or the like, with a wrapper somewhere in it."""
    return core.children_of(tree) is not None and len(core.flatten(tree).plan.kinds) > 0
