"""Picking fields, and leaving them out. The leaves are shared, never copied."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes
from .._core import Batch, Key, PathLike, Tree
from .apply import Where
from .coerce import as_tree
from .on_disk import OnDisk

#: Some paths as nested dicts, with None where a path ends. "obs.pos" and "reward" together are
#: `{"obs": {"pos": None}, "reward": None}`.
Branches: TypeAlias = dict[Key, Any]

NOT_A_FIELD = "The empty path is the whole tree. Name a field."


def tree_with_fields(tree: Any, function: str) -> Tree:
    """An argument of the public `function` as a tree. One that can have no fields raises."""
    if isinstance(tree, Batch):
        return tree
    tree = as_tree(tree)
    if core.children_of(core.inside_wrappers(tree)) is None:
        raise TypeError(
            f"{function} needs a tree with fields, got {core.in_words(tree)}. Give it a name "
            "first, as in bt.Batch(x=...)."
        )
    return tree


def select(tree: Any, /, *paths: PathLike) -> Any:
    """Only the fields at these paths. In a tuple, None holds the place of the others.

    A Dataset gives a Dataset, which never reads the other fields.

    Examples:
        >>> b = bt.Batch(obs={"pos": [1], "vel": [2]}, reward=[3])
        >>> bt.tree_paths(bt.select(b, "obs.pos", "reward"))
        [('obs', 'pos'), ('reward',)]
    """
    if isinstance(tree, OnDisk):
        return tree._batchtree_pick(lambda rows: select(rows, *paths))
    tree = tree_with_fields(tree, "select")
    kept = as_branches(tree, paths)
    if kept is None:
        return tree
    return _keeping(tree, kept) if kept else core.make_batch({})


def drop(tree: Any, /, *paths: PathLike) -> Any:
    """All fields but those at these paths. In a tuple, None holds their place.

    A Dataset gives a Dataset, which never reads those fields.

    Examples:
        >>> list(bt.drop(bt.Batch(obs=[1], info={"t": [2]}), "info").keys())
        ['obs']
    """
    if isinstance(tree, OnDisk):
        return tree._batchtree_pick(lambda rows: drop(rows, *paths))
    tree = tree_with_fields(tree, "drop")
    dropped = as_branches(tree, paths)
    if dropped is None:
        raise KeyError(NOT_A_FIELD)
    return without_fields(tree, dropped)


def partition(tree: Any, /, where: Where) -> tuple[Any, Any]:
    """The fields that `where` picks, and the rest. `merge` puts them back together.

    Args:
        tree: The tree.
        where: A path, a list of paths, or a test of a leaf. A test never picks None or a Static.

    Examples:
        >>> numbers, text = bt.partition(bt.Batch(x=[1], name=["a"]), bt.is_numeric)
        >>> list(numbers.keys()), list(text.keys())
        (['x'], ['name'])
    """
    tree = tree_with_fields(tree, "partition")
    if callable(where):
        picked: Branches | None = _branches_passing(tree, where)
    else:
        picked = as_branches(tree, core.as_paths(where))
    if picked is None:
        return tree, core.make_batch({})
    if not picked:
        return core.make_batch({}), tree
    rest = _other_branches(tree, picked)
    if not rest:
        return _keeping(tree, picked), core.make_batch({})
    return _keeping(tree, picked), _keeping(tree, rest)


def _branches_passing(tree: Tree, test: Callable[[Any], Any]) -> Branches:
    """The branches that lead to the leaves that pass a test. Markers are not tested."""
    found: Branches = {}
    for key, child in (core.children_of(core.inside_wrappers(tree)) or {}).items():
        values = core.inside_wrappers(child)
        if core.is_leaf(values):
            if test(values):
                found[key] = None
        elif below := _branches_passing(child, test):
            found[key] = below
    return found


def _other_branches(tree: Tree, picked: Branches) -> Branches:
    """The branches that lead to all that is not picked."""
    rest: Branches = {}
    for key, child in (core.children_of(core.inside_wrappers(tree)) or {}).items():
        if key not in picked:
            rest[key] = None
        elif picked[key] is not None and (below := _other_branches(child, picked[key])):
            rest[key] = below
    return rest


def as_branches(tree: Tree, paths: Iterable[PathLike]) -> Branches | None:
    """The paths as Branches; None if one of them is the whole tree. An unknown path raises."""
    top_fields = tree.__dict__ if isinstance(tree, Batch) else ()
    root: Branches = {}
    is_whole = False
    for path in paths:
        if type(path) is str and path in top_fields:  # The usual path needs no resolving.
            root[path] = None
            continue
        keys = core.resolve_path(tree, path)
        if not keys:
            is_whole = True  # The later paths must still be checked.
            continue
        branches = root
        for key in keys[:-1]:
            branches = branches.setdefault(key, {})
            if branches is None:  # An earlier path ends here, and so includes this one.
                break
        else:
            branches[keys[-1]] = None
    return None if is_whole else root


def _keeping(tree: Tree, kept: Branches) -> Tree:
    """The tree with only some fields, still inside the wrappers that they were in."""
    children = core.children_of(tree)
    if children is None:  # A path leads through the tree, so it is a wrapper.
        return core.rewrap(tree, _keeping(tree.values, kept), core.marker_of(tree))
    fields = {}
    for key, below in kept.items():
        fields[key] = children[key] if below is None else _keeping(children[key], below)
    return core.with_children(tree, fields)


def without_fields(tree: Tree, dropped: Branches) -> Tree:
    """The tree without some fields. Their parents stay, even if they are left empty."""
    children = core.children_of(tree)
    if children is None:  # A path leads through the tree, so it is a wrapper.
        return core.rewrap(tree, without_fields(tree.values, dropped), core.marker_of(tree))
    fields = children.copy()
    for key, below in dropped.items():
        if below is None:
            del fields[key]
        else:
            fields[key] = without_fields(fields[key], below)
    return core.with_children(tree, fields)


def is_numeric(leaf: Any, /) -> bool:
    """Whether a leaf holds numbers or booleans, which is what torch and JAX can take.

    Examples:
        >>> bt.is_numeric(np.zeros(2)), bt.is_numeric(np.array(["a"]))
        (True, False)
    """
    if backends.of(leaf) is not backends.NUMPY:
        return True
    return core.is_leaf(leaf) and dtypes.is_number(backends.dtype_name(leaf))


def is_empty(tree: Any, /, recurse: bool = False) -> bool:
    """Whether there are no fields; with `recurse`, whether there are no leaves at any depth.

    Examples:
        >>> reserved = bt.Batch(info={})
        >>> bt.is_empty(reserved), bt.is_empty(reserved, recurse=True)
        (False, True)
    """
    tree = as_tree(tree)
    if recurse:
        return not core.flatten(tree).leaves
    return core.children_of(tree) == {}
