"""Flattening and rebuilding trees. This is the only module that imports optree."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import optree

from .. import _backends as backends
from .._backends import FastBackend
from .protocol import (
    BatchNode,
    Node,
    Path,
    StaticNode,
    Tree,
    children_of,
    make_node,
    static_key,
    with_children,
)

NAMESPACE = "batchtree"

TreeSpec: TypeAlias = optree.PyTreeSpec
#: The one library of all leaves and their dtypes, if fast kernels may run on them unchecked.
Traits: TypeAlias = tuple[FastBackend | None, tuple[Any, ...]]
_MIXED: Traits = (None, ())


class Template:
    """A tree standing for its own structure, while torch.compile traces.

    It can trace optree too, but then guards on optree's whole registry: each call of the compiled
    function pays for hundreds of guards, and registering any new class compiles it again.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def leaves(self) -> list[Any]:
        return _leaves(self._tree)

    def unflatten(self, leaves: Sequence[Any]) -> Tree:
        return _refilled(self._tree, iter(leaves))


def _children(tree: Tree) -> dict[Any, Tree] | None:
    if tree is None or isinstance(tree, StaticNode):
        return {}
    return tree.__dict__ if isinstance(tree, Node) else children_of(tree)


def _leaves(tree: Tree) -> list[Any]:
    children = _children(tree)
    if children is None:
        return [tree]
    return [leaf for child in children.values() for leaf in _leaves(child)]


def _refilled(tree: Tree, leaves: Iterator[Any]) -> Tree:
    children = _children(tree)
    if children is None:
        return next(leaves)
    if not children:
        return tree
    new = {key: _refilled(child, leaves) for key, child in children.items()}
    if isinstance(tree, Node):
        return make_node(type(tree), new, list(new.values()))
    return with_children(tree, new)


class Flat:
    """A tree's leaves and structure, with what has been learned about them.

    Nodes are immutable, so each keeps its Flat, and operations hand one on to their results.
    """

    __slots__ = ("cached", "leaves", "length", "spec", "suits_take", "traits")

    def __init__(
        self,
        leaves: Sequence[Any],
        spec: TreeSpec | Template,
        cached: bool,
        length: int | None = None,
        traits: Traits | None = None,
    ) -> None:
        self.leaves = leaves
        self.spec = spec
        self.cached = cached
        self.length = length
        self.traits = traits
        self.suits_take: bool | None = None


# The slot's own accessors: they pass by the nodes' `__getattr__` and `__setattr__`.
_read_cache = vars(Node)["_batchtree_flat"].__get__
_write_cache = vars(Node)["_batchtree_flat"].__set__


def flatten(tree: Tree) -> Flat:
    """The tree's Flat. Callers must not change its leaves."""
    # torch.compile would guard on a cache that it read, and replay one that it wrote.
    if backends.is_compiling():
        template = Template(tree)
        leaves = template.leaves()
        are_tensors = all([isinstance(leaf, backends.TORCH.ARRAY_TYPE) for leaf in leaves])
        traits = (backends.TORCH, ()) if are_tensors and len(leaves) > 0 else _MIXED
        return Flat(leaves, template, False, None, traits)
    if not isinstance(tree, Node):
        return Flat(*raw_flatten(tree), False)
    try:
        flat: Flat = _read_cache(tree)
    except AttributeError:
        flat = Flat(*raw_flatten(tree), True)
        _write_cache(tree, flat)
    return flat


def flatten_each(trees: Sequence[Tree]) -> list[Flat]:
    """`flatten` for many trees."""
    if not backends.is_compiling():
        try:
            return list(map(_read_cache, trees))
        except (AttributeError, TypeError):
            pass
    return [flatten(tree) for tree in trees]


def rebuild(
    flat: Flat, leaves: Sequence[Any], length: int | None = None, traits: Traits | None = None
) -> Tree:
    """The tree of `flat` with other leaves, which must be leaves and not containers."""
    tree = flat.spec.unflatten(leaves)
    # After a graph break, a Flat made eagerly can reach a frame that is being traced.
    if flat.cached and not backends.is_compiling():
        _write_cache(tree, Flat(leaves, flat.spec, True, length, traits))
    return tree


def map_leaves(fn: Callable[[Any], Any], tree: Tree) -> Tree:
    """Every leaf, markers included, replaced by the array `fn(leaf)`."""
    flat = flatten(tree)
    return rebuild(flat, [fn(leaf) for leaf in flat.leaves])


def traits_of(flat: Flat) -> Traits:
    if flat.traits is None:
        flat.traits = _find_traits(flat.leaves)
    return flat.traits


def _find_traits(leaves: Sequence[Any]) -> Traits:
    types = set(map(type, leaves))
    if backends.TORCH is not None and types == {backends.TORCH.ARRAY_TYPE}:
        # On a GPU a bad index is not an exception but the end of the process.
        on_host = all([leaf.is_cpu for leaf in leaves])
        return (backends.TORCH, tuple([leaf.dtype for leaf in leaves])) if on_host else _MIXED
    if leaves and all([issubclass(cls, (np.ndarray, np.generic)) for cls in types]):
        dtypes = tuple([leaf.dtype for leaf in leaves])
        if not any([dtype.hasobject for dtype in dtypes]):
            return backends.NUMPY, dtypes
    return _MIXED


def flatten_node(node: Node) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    """A node's children and its metadata, which is its keys and nothing else."""
    fields = node.__dict__
    return tuple(fields.values()), tuple(fields)


def flatten_static(node: StaticNode) -> tuple[tuple[()], tuple[Any, ...]]:
    return (), static_key(node.value)


def unflatten_static(cls: type[Node], key: tuple[Any, ...], children: Iterable[Any]) -> Node:
    return make_node(cls, ("value",), (key[1],))


def node_functions(cls: type[Node]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`flatten(node)` and `unflatten(metadata, children)`, as every pytree registry wants them."""
    if issubclass(cls, StaticNode):
        return flatten_static, partial(unflatten_static, cls)

    def unflatten(keys: tuple[str, ...], children: Sequence[Any]) -> Node:
        # `make_node` once more, without the call and the zip: every result passes through here.
        node = object.__new__(cls)
        fields = node.__dict__
        i = 0
        for key in keys:
            fields[key] = children[i]
            i += 1  # noqa: SIM113
        return node

    return flatten_node, unflatten


def _flatten_with_entries(node: Node) -> tuple[tuple[Any, ...], tuple[str, ...], tuple[str, ...]]:
    fields = node.__dict__
    keys = tuple(fields)
    return tuple(fields.values()), keys, keys


def register_with_optree(cls: type[Node]) -> None:
    flatten_fn, unflatten_fn = node_functions(cls)
    if flatten_fn is flatten_node:
        flatten_fn = _flatten_with_entries
    optree.register_pytree_node(
        cls,  # type: ignore[arg-type]
        flatten_fn,
        unflatten_fn,
        path_entry_type=optree.MappingEntry if issubclass(cls, BatchNode) else optree.GetAttrEntry,
        namespace=NAMESPACE,
    )


IsLeaf: TypeAlias = Callable[[Any], bool] | None


def raw_flatten(tree: Tree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def raw_map(fn: Callable[..., Any], tree: Tree, rest: Sequence[Tree], is_leaf: IsLeaf) -> Tree:
    return optree.tree_map(fn, tree, *rest, is_leaf=is_leaf, namespace=NAMESPACE)


def raw_paths(tree: Tree, is_leaf: IsLeaf = None) -> list[Path]:
    return raw_flatten(tree, is_leaf)[1].paths()


Registrar = Callable[[type[Node]], None]

_lock = threading.RLock()
_classes: list[type[Node]] = []
_registrars: list[Registrar] = [register_with_optree]


def add_class(cls: type[Node]) -> None:
    with _lock:
        _classes.append(cls)
        for registrar in _registrars:
            registrar(cls)


def add_registrar(registrar: Registrar) -> None:
    """Call `registrar` once for every node class, present and future."""
    with _lock:
        if registrar not in _registrars:
            _registrars.append(registrar)
            for cls in _classes:
                registrar(cls)


def node_classes() -> list[type[Node]]:
    return list(_classes)
