"""The raw tree functions, which see every leaf, markers included, and check nothing."""

from collections.abc import Callable, Iterable
from typing import Any

from .. import _core as core
from .._core import IsLeaf, Path, Tree, TreeSpec
from .coerce import as_tree


def _as_raw_tree(tree: Any) -> Tree:
    """A dict as a Batch. Nothing else is converted: here a list is structure, as in optree."""
    return as_tree(tree) if isinstance(tree, dict) else tree


def tree_map(fn: Callable[..., Any], tree: Any, /, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`fn` on every leaf, `lengths` and `valid` included, with no checks.

    It is as JAX's: `rest` are more trees of the same structure, and `is_leaf` stops the descent. A
    dict comes back as a Batch. To map over the data alone, use `apply`.

    Examples:
        >>> bt.tree_map(np.shape, bt.Batch(x=np.zeros((3, 2)))).x
        (3, 2)
    """
    return core.raw_map(fn, _as_raw_tree(tree), [_as_raw_tree(x) for x in rest], is_leaf)


def tree_flatten(tree: Any, /, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves, in the order of their sorted keys, and the structure that holds them.

    Examples:
        >>> leaves, structure = bt.tree_flatten(bt.Batch(b=[2], a=[1]))
        >>> leaves
        [array([1]), array([2])]
    """
    return core.raw_flatten(_as_raw_tree(tree), is_leaf)


def tree_unflatten(treespec: TreeSpec, /, leaves: Iterable[Any]) -> Any:
    """The inverse of `tree_flatten`. It takes any leaves, and checks only their number.

    Examples:
        >>> _, structure = bt.tree_flatten(bt.Batch(b=[2], a=[1]))
        >>> bt.tree_unflatten(structure, ["first", "second"]).b
        'second'
    """
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, /, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, `lengths` and `valid` included.

    Examples:
        >>> bt.tree_leaves(bt.pad([[5]]))
        [array([[5]]), array([1])]
    """
    leaves, _ = tree_flatten(tree, is_leaf)
    return leaves


def tree_paths(tree: Any, /, is_leaf: IsLeaf = None) -> list[Path]:
    """The keys that lead to each of `tree_leaves`.

    Examples:
        >>> bt.tree_paths(bt.Batch(obs={"pos": [1]}, tokens=bt.pad([[5]])))
        [('obs', 'pos'), ('tokens', 'values'), ('tokens', 'lengths')]
    """
    _, structure = tree_flatten(tree, is_leaf)
    return structure.paths()
