"""`apply`: a user's function on each field."""

from collections.abc import Callable, Iterable
from typing import Any

from .. import _core as core
from .._backends import shape_of
from .._core import FieldShape, Path, PathLike, Tree, Wrapper
from .broadcast import map_items
from .broadcast_shapes import has_lists, require_equal_rows
from .coerce import as_tree
from .fieldwise import map_fields
from .layout import Layout
from .operands import with_guesses_settled
from .padding_rule import cleaned
from .paired import Paired, as_result, has_wrappers

#: Picks fields: a path, several paths, or a test of a field's array.
Where = str | Iterable[PathLike] | Callable[[Any], Any]
FieldTest = Callable[[Path, Any], bool]


def apply(
    fn: Callable[..., Any],
    tree: Any,
    /,
    *rest: Any,
    where: Where | None = None,
    itemwise: bool = False,
) -> Any:
    """`fn` on every field, never on `lengths` or `valid`. Trees in `rest` pair by key.

    A field inside a Ragged, Packed or Masked comes inside it, so `x.softmax(-1)` and `x - x.mean()`
    see only the real items, and a function that does not take lists raises.

    Args:
        fn: Takes one field of each tree.
        tree: The tree to map over.
        *rest: More trees of the same structure.
        where: A path, a list of paths, or a test of a field's array. Other fields stay as they are.
        itemwise: Your promise that `fn` treats each item on its own, as `jnp.exp` does. It then
            gets the bare array, with copies of a real item in the padding, and must keep the axes
            that run over the items. Paired lists must have equal lengths.

    Examples:
        >>> b = bt.Batch(id=[7, 8], area=bt.pad([[4.0, 9.0], [16.0]]))
        >>> bt.to_list(bt.apply(np.sqrt, b, where="area"))
        [{'area': [2.0, 3.0], 'id': 7}, {'area': [4.0], 'id': 8}]
    """
    if not callable(fn):
        raise TypeError(
            f"apply takes the function first: apply(fn, tree). Got {type(fn).__name__}."
        )
    trees = [as_tree(x) for x in (tree, *rest)]
    is_chosen = None if where is None else _field_test(trees[0], where)
    if not any([has_wrappers(x) for x in trees]):
        return _on_arrays(fn, trees, is_chosen)
    trees = with_guesses_settled(trees)
    if itemwise:
        return _on_items(fn, trees, is_chosen)
    return _on_wrappers(fn, trees, is_chosen)


def _field_test(tree: Tree, where: Where) -> FieldTest:
    """`where` as a test of a path and its array. A path picks all the fields under it in `tree`."""
    if callable(where):
        return lambda path, array: array is not None and bool(where(array))
    prefixes = {core.resolve_path(tree, path) for path in core.as_paths(where)}
    return lambda path, array: core.is_under(path, prefixes)


def _on_arrays(fn: Callable[..., Any], trees: list[Tree], is_chosen: FieldTest | None) -> Tree:
    paired = Paired(trees)
    if is_chosen is None and paired.shapes is None:
        return paired.rebuilt([fn(*arrays) for arrays in zip(*paired.operands)])
    results = list(paired.operands[0])
    for n, arrays in enumerate(zip(*paired.operands)):
        if is_chosen is None or is_chosen(paired.path(n), arrays[0]):
            require_equal_rows([shape_of(x) for x in arrays], paired.path(n))
            results[n] = fn(*arrays)
    return paired.rebuilt(results)


def _on_wrappers(fn: Callable[..., Any], trees: list[Tree], is_chosen: FieldTest | None) -> Tree:
    def call(fields: list[Tree], path: Path) -> Tree:
        if is_chosen is not None and not is_chosen(path, core.inside_wrappers(fields[0])):
            return fields[0]
        require_equal_rows([core.whole_shape(field) for field in fields], path)
        try:
            return as_result(fn(*fields), fields[0], path)
        except Exception as error:
            wrappers = [field for field in fields if isinstance(field, Wrapper)]
            if wrappers:
                error.add_note(
                    f"bt.apply handed the function {core.show(path)} as "
                    f"{core.in_words(wrappers[0])}. If the function treats each item on its own, "
                    "pass itemwise=True to give it the bare array."
                )
            raise

    return map_fields(call, trees)


def _on_items(fn: Callable[..., Any], trees: list[Tree], is_chosen: FieldTest | None) -> Tree:
    def kernel(
        arrays: list[Any], are_padded: list[bool], layout: Layout | None, path: Path
    ) -> Tree:
        if is_chosen is not None and not is_chosen(path, arrays[0]):
            return arrays[0]
        if layout is None:
            return as_result(fn(*arrays), arrays[0], path)
        arrays = [
            cleaned(x, layout) if is_padded else x for x, is_padded in zip(arrays, are_padded)
        ]
        result = as_result(fn(*arrays), arrays[0], path)
        fix = "The function must keep the batch and list axes; to reduce lists, use bt.reduce."
        core.require_leading(result, layout.axes, path, fix)
        # The function may use weights, so no gradient may come back to it through the padding.
        return core.map_leaves(lambda leaf: core.keep_present(leaf, layout.mask()), result)

    return map_items(kernel, trees, _leading_ranks)


def _leading_ranks(shapes: list[FieldShape]) -> list[int]:
    """For each operand, how many axes run over the items: none, if it is one item for all."""
    deepest = shapes[0]
    for shape in shapes:
        if shape.wrapped_rank > deepest.wrapped_rank:
            deepest = shape
    item_rank = len(deepest.whole) - deepest.wrapped_rank
    ranks = []
    for shape in shapes:
        if len(shape.whole) == len(deepest.whole):
            ranks.append(deepest.wrapped_rank)
        elif shape.wrapped_rank > 0:
            ranks.append(shape.wrapped_rank)
        elif has_lists(deepest.whole):  # A plain array with more axes than an item is then refused.
            ranks.append(max(len(shape.whole) - item_rank, 0))
        else:
            ranks.append(0)
    return ranks
