"""The parts of `concat`: making lists of the plain ones, and joining the values of all."""

from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, rank_of
from .._backends.dtypes import Array, Shape
from .._core import Masked, NameOf, Path, Tree
from .._ops.fields import is_numeric
from .._ops.index import read_keys
from .._ops.join import join, require_same_fields
from .._ops.leaves import cat_leaves
from ._arguments import batch_shape_of, holds_lists, is_scalar, refuse_inner_lists, without_flags


def parts_as_lists(given: list[Any], trees: list[Tree], like: Array | None) -> list[Any]:
    """The parts, with each plain one as a Ragged of full lists.

    `trees` are the `given` parts after `as_tree`. Python lists move to the library of `like`.
    """
    batch_shape = None  # The one with the most axes.
    model = None  # The first lists that are not untyped.
    for tree in map(without_flags, trees):
        if isinstance(tree, core.LISTS):
            shape = batch_shape_of(tree)
            if batch_shape is None or len(shape) > len(batch_shape):
                batch_shape = shape
            if model is None and not core.is_untyped(tree):
                model = tree
    parts = []
    for i, tree in enumerate(trees):
        if isinstance(given[i], list) and core.is_leaf(tree) and is_numeric(tree):
            tree = backends.to_library_of(_python_numbers_like(tree, model), like)
        if _is_one_item(tree):
            tree = _as_single_list(tree, model, like)
        elif not _is_lists(tree, batch_shape):
            tree = _as_full_lists(tree, batch_shape, i)
        parts.append(tree)
    return parts


def _is_one_item(part: Tree) -> bool:
    """Whether a part is a scalar, or a record of scalars."""
    if isinstance(part, core.Wrapper):
        return False
    flat = core.flatten(part)
    are_scalars = [is_scalar(leaf) for leaf in flat.leaves]
    return len(are_scalars) > 0 and all(are_scalars) and not flat.plan.kinds


def _as_single_list(item: Tree, model: Any, like: Array | None) -> Any:
    """One item as a list of its own, to which the rows broadcast. `model` has the other items."""

    def as_list(scalar: Any, path: Path) -> Array:
        beside: Any = None  # The same field of the other items.
        item_shape: Shape = ()
        if model is not None and core.find_path(model, path) is not None:
            beside = without_flags(read_keys(model.values, path))
        if backends.is_array(beside):
            item_shape = tuple(beside.shape[len(core.padded_axes(model)) :])
        if core.is_python_number(scalar):
            dtype = _dtype_for_number(scalar, beside, like)
            number = core.fit_number(scalar, dtype, path, "The number")
            return backends.of(like).full((1, *item_shape), number, like, dtype)
        array = backends.as_array(scalar)
        if is_numeric(array):
            array = backends.to_library_of(array, like)
        return backends.of(array).broadcast_to(array, (1, *item_shape))

    values = core.map_tree(item, wrapper=lambda node, path: node, leaf=as_list)
    return core.make_ragged(values, backends.of(like).full((), 1, like, "int64"))


def _dtype_for_number(number: Any, beside: Any, like: Array | None) -> str:
    """The dtype of the items `beside` a Python number, unless the number is of a higher kind."""
    kind = dtypes.kind(core.python_dtype(number))
    if backends.is_array(beside) and is_numeric(beside):
        dtype = backends.dtype_name(beside)
        if dtypes.KIND_RANKS[kind] <= dtypes.KIND_RANKS[dtypes.kind(dtype)]:
            return dtype
    return backends.of(like).default_dtype(kind)


def _is_lists(part: Tree, batch_shape: Shape | None) -> bool:
    """Whether a part is lists, which may be optional, or even absent in every row."""
    if isinstance(part, Masked) and without_flags(part) is None:
        return rank_of(part.valid) <= (1 if batch_shape is None else len(batch_shape))
    return holds_lists(part)


def _python_numbers_like(numbers: Array, model: Any) -> Array:
    """An array made from Python numbers, in the dtype of the model's items if that is of its kind.

    The user chose no dtype for those numbers, so they should not widen the result.
    """
    if model is None or not backends.is_array(model.values) or backends.is_compiling():
        return numbers
    kinds = {dtypes.kind(backends.dtype_name(x)) for x in (numbers, model.values)}
    if len(kinds) == 1 or kinds == {"i", "u"}:
        return core.cast_and_move(numbers, model.values, ())
    return numbers


def _as_full_lists(tree: Tree, batch_shape: Shape | None, i: int) -> Any:
    """The plain part `i`, of shape `[*batch, k, ...]`, as lists of `k` items each.

    `batch_shape` is None if no part is a Ragged. Then there is one batch axis.
    """
    rank = 1 if batch_shape is None else len(batch_shape)
    shape = core.shared_shape(tree)
    refuse_inner_lists(tree, rank, "concat")
    lacks_item_axis = len(shape) <= rank
    if core.is_leaf(tree) and lacks_item_axis and shape != batch_shape:
        raise ValueError(
            f"Part {i} has shape {shape}, with no row for each list. To add the same items to all "
            "of them, pass bt.pad(np.array([first, second]))."
        )
    if lacks_item_axis or (batch_shape is not None and shape[:rank] != batch_shape):
        path, leaf_shape = _leaf_with_fewest_axes(tree)
        batch_axes = ("rows",) if batch_shape is None else batch_shape
        axes = ", ".join(map(str, [*batch_axes, "k", "..."]))
        raise ValueError(
            f"Part {i} is not a Ragged, so it needs the shape [{axes}], but {core.show(path)} has "
            f"shape {leaf_shape}. For one item a list, add an axis, as in x[:, None]."
        )
    like = core.leaf_for_markers(tree)
    return core.make_ragged(tree, backends.of(like).full(shape[:rank], shape[rank], like, "int64"))


def _leaf_with_fewest_axes(tree: Tree) -> tuple[Path, Shape]:
    """The path and shape of that leaf; both empty if there is no leaf."""
    flat = core.flatten(tree)
    ranks = [len(shape) for shape in core.shapes_of(flat)]
    if len(ranks) == 0:
        return (), ()
    i = ranks.index(min(ranks))
    return core.places_of(flat)[i].path, core.shapes_of(flat)[i]


def joined_values(nodes: list[Any], axis: int, name_of: NameOf) -> Tree:
    """The values of some Raggeds or Packeds, padding included, end to end along `axis`."""
    core.require_known_types(nodes, ())

    def cat_values(nodes: list[Any]) -> Tree:
        values = [node.values for node in nodes]
        if all([core.is_leaf(tree) for tree in values]):
            return cat_leaves(values, axis, (), name_of)
        require_same_fields({name_of(i): tree for i, tree in enumerate(values)}, ())
        return join(values, axis, stacking=False, missing="raise", name_of=name_of)

    return core.ignoring_padding(cat_values, nodes)
