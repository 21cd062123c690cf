"""`merge`: one tree with the fields of several. The leaves are shared, never copied."""

from typing import Any

from .. import _core as core
from .._core import Packed, Tree, Wrapper
from .fields import tree_with_fields
from .index import read_keys


def merge(*trees: Any) -> Any:
    """All the fields of the batches, at every depth. The later of two fields of one name wins.

    Lengths are not checked, so this suits records, and code under `vmap`.

    Examples:
        >>> step = bt.merge({"obs": {"pos": 1}, "t": 0}, {"obs": {"vel": 2}, "t": 1})
        >>> bt.to_dict(step)
        {'obs': {'pos': 1, 'vel': 2}, 't': 1}
    """
    inputs = [tree_with_fields(tree, "merge") for tree in trees]
    # Batch() adds nothing, and would open up a Ragged or replace a tuple.
    inputs = [tree for tree in inputs if not core.is_empty_batch(tree)]
    return _merged(inputs or [core.make_batch({})])


def _merged(trees: list[Tree]) -> Tree:
    """Each tree laid over those before it, at every depth. All go at once, for linear time."""
    # A tree that cannot be merged with the one before it replaces that one, and all earlier ones.
    first = len(trees) - 1
    while first > 0 and _can_merge(trees[first - 1], trees[first]):
        first -= 1
    trees = trees[first:]
    if len(trees) == 1:
        return trees[0]
    containers = trees
    if any([isinstance(x, Wrapper) for x in trees]):
        trees = _as_one_kind_of_lists(trees)
        if _have_equal_markers(trees):  # They stay one wrapper, around their merged values.
            nodes = core.align_for_pairing(trees, (), retypes=False)
            values = _merged([x.values for x in nodes])
            return core.rewrap(nodes[-1], values, core.marker_of(nodes[-1]))
        containers = [fields_outermost(x) for x in trees]  # Each field takes its wrappers along.

    columns: dict[Any, list[Tree]] = {}
    for container in containers:
        for key, child in (core.children_of(container) or {}).items():
            # None in a tuple is the hole that `partition` or `select` left there.
            is_hole = child is None and isinstance(container, tuple) and key in columns
            if not is_hole:
                columns.setdefault(key, []).append(child)
    children = {}
    for key, column in columns.items():
        children[key] = column[0] if len(column) == 1 else _merged(column)
    return core.with_children(core.model_container(containers), children)


def _as_one_kind_of_lists(trees: list[Tree]) -> list[Tree]:
    """The trees as Packeds, if one is that and all could be."""
    are_lists = all([_could_be_packed(x) for x in trees])
    if are_lists and any([isinstance(x, Packed) for x in trees]):
        return core.wrappers_as_kind(core.PACKED, trees, ())
    return trees


def _have_equal_markers(trees: list[Tree]) -> bool:
    last = trees[-1]
    if not (isinstance(last, Wrapper) and all([type(x) is type(last) for x in trees])):
        return False
    return all([core.are_known_equal(core.marker_of(x), core.marker_of(last)) for x in trees])


def _can_merge(a: Tree, b: Tree) -> bool:
    """Whether, inside any wrappers, both have named fields or are tuples of one length."""
    a, b = core.inside_wrappers(a), core.inside_wrappers(b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b)
    return core.has_named_fields(a) and core.has_named_fields(b)


def _could_be_packed(tree: Tree) -> bool:
    """Whether `tree` is lists with one batch axis, which is all that a Packed can have."""
    return isinstance(tree, core.LISTS) and len(tree.batch_shape) == 1


def fields_outermost(tree: Tree) -> Tree:
    """A Ragged of a Batch as a Batch of Raggeds, and so for any wrapper; other trees unchanged."""
    inner = core.inside_wrappers(tree)
    children = core.children_of(inner)
    if inner is tree or children is None:
        return tree
    return core.with_children(inner, {key: read_keys(tree, (key,)) for key in children})
