"""The raw tree functions, and `apply`."""

from collections.abc import Callable, Iterable
from typing import Any

from .._core.coerce import as_tree
from .._core.mapping import LeafTest, map_data
from .._tree.engine import IsLeaf, TreeSpec, raw_flatten, raw_map, raw_paths
from .._tree.paths import PathLike, as_paths, is_under, resolve
from .._tree.protocol import Path, Tree

Where = str | Iterable[PathLike] | Callable[[Any], Any]


def _as_raw_tree(tree: Any) -> Tree:
    # Only dicts are converted: to the raw functions a list is structure, as it is to optree.
    return as_tree(tree) if isinstance(tree, dict) else tree


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`fn` on every leaf, `lengths` and `valid` included, with no checks. See `apply` for data.

    Examples:
        >>> bt.tree_map(np.shape, bt.Batch(x=np.zeros((3, 2)))).x
        (3, 2)
    """
    return raw_map(fn, _as_raw_tree(tree), [_as_raw_tree(x) for x in rest], is_leaf)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves, in the order of their sorted keys, and the structure that holds them.

    Examples:
        >>> leaves, structure = bt.tree_flatten(bt.Batch(b=[2], a=[1]))
        >>> leaves
        [array([1]), array([2])]
    """
    return raw_flatten(_as_raw_tree(tree), is_leaf)


def tree_unflatten(treespec: TreeSpec, leaves: Iterable[Any]) -> Any:
    """The inverse of `tree_flatten`. It takes any leaves, and checks only their number.

    Examples:
        >>> _, structure = bt.tree_flatten(bt.Batch(b=[2], a=[1]))
        >>> bt.tree_unflatten(structure, ["first", "second"]).b
        'second'
    """
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, `lengths` and `valid` included.

    Examples:
        >>> bt.tree_leaves(bt.pad([[5]]))
        [array([[5]]), array([1])]
    """
    return raw_flatten(_as_raw_tree(tree), is_leaf)[0]


def tree_paths(tree: Any, is_leaf: IsLeaf = None) -> list[Path]:
    """The keys that lead to each of `tree_leaves`.

    Examples:
        >>> bt.tree_paths(bt.Batch(obs={"pos": [1]}, tokens=bt.pad([[5]])))
        [('obs', 'pos'), ('tokens', 'values'), ('tokens', 'lengths')]
    """
    return raw_paths(_as_raw_tree(tree), is_leaf)


def leaf_test(tree: Tree, where: Where) -> LeafTest:
    """A `where` argument as a test of a path and its leaf."""
    if callable(where):
        return lambda path, leaf: bool(where(leaf))
    prefixes = [resolve(tree, path) for path in as_paths(where)]
    return lambda path, leaf: is_under(path, prefixes)


def apply(fn: Callable[..., Any], tree: Any, *rest: Any, where: Where | None = None) -> Any:
    """`fn` on every data leaf, never on `lengths` or `valid`. Trees in `rest` pair by key.

    Inside a Ragged or Masked, `fn` gets the padded array, with copies of one real item in place of
    the filler, so that it meets no value that could give it a NaN or a NaN gradient. It must keep
    the batch and list axes, and treat each item on its own; `reduce` works along a list. Paired
    lists must have equal lengths, and a paired value is valid where all of its inputs are.

    Args:
        fn: Takes one leaf of each tree.
        tree: The tree to map over.
        *rest: More trees of the same structure.
        where: A path, a list of paths, or a test of a leaf. Other leaves stay as they are.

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
    chosen = None if where is None else leaf_test(trees[0], where)
    return map_data(lambda path, leaves: fn(*leaves), trees, chosen)
