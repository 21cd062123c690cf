"""Nodes as pytrees: the functions that every registry wants, and all that we ask of optree."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import optree

from .. import _backends as backends
from .batch import Batch
from .classes import DATACLASSES, RegisteredClass
from .kinds import PACKED
from .node import NODE_CLASSES, Node, Tree, make_node
from .static import Static, static_key, static_value
from .wrappers import Wrapper, kind_of, marker_of

NAMESPACE = "batchtree"

TreeSpec: TypeAlias = optree.PyTreeSpec


def flatten_node(node: Node) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    """A node's children and its metadata, which is its keys and nothing else."""
    fields = node.__dict__
    return tuple(fields.values()), tuple(fields)


def flatten_static(node: Static) -> tuple[tuple[()], tuple[Any, ...]]:
    return (), static_key(node.value)


def unflatten_static(cls: type[Node], key: tuple[Any, ...], children: Iterable[Any]) -> Node:
    return make_node(cls, ("value",), (static_value(key),))


def node_functions(cls: type[Node]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`flatten(node)` and `unflatten(metadata, children)`, as every pytree registry wants them."""
    if issubclass(cls, Static):
        return flatten_static, partial(unflatten_static, cls)

    def unflatten(keys: tuple[str, ...], children: Sequence[Any]) -> Node:
        # This is `make_node`, inlined and with no zip or enumerate: every result is built here.
        node = object.__new__(cls)
        fields = node.__dict__
        i = 0
        for key in keys:
            fields[key] = children[i]
            i += 1  # noqa: SIM113
        return node

    def unflatten_packed(keys: tuple[str, ...], children: Sequence[Any]) -> Node:
        node: Any = unflatten(keys, children)
        offsets = marker_of(node)
        # vmap and scan hand over one offset at a time, and `values` would then pass for one row.
        is_traced = backends.is_array(offsets) and backends.of(offsets).is_traced(offsets)
        if is_traced and offsets.ndim == 0 and kind_of(node).accepts(backends.dtype_name(offsets)):
            kind_of(node).batch_shape(offsets)  # It raises, and says what to do.
        return node  # type: ignore[no-any-return]

    is_packed = issubclass(cls, Wrapper) and cls._batchtree_kind is PACKED
    return flatten_node, unflatten_packed if is_packed else unflatten


def _flatten_with_entries(node: Node) -> tuple[tuple[Any, ...], tuple[str, ...], tuple[str, ...]]:
    """`flatten_node`, with the keys again as the third item, from which optree makes paths."""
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
        path_entry_type=optree.MappingEntry if issubclass(cls, Batch) else optree.GetAttrEntry,
        namespace=NAMESPACE,
    )


def _register_dataclass_with_optree(registered: RegisteredClass) -> None:
    optree.register_pytree_node(
        registered.cls,
        lambda instance: (*registered.flatten(instance), registered.data),
        registered.unflatten,
        path_entry_type=optree.GetAttrEntry,
        namespace=NAMESPACE,
    )


IsLeaf: TypeAlias = Callable[[Any], bool] | None


def raw_flatten(tree: Tree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def optree_map(fn: Callable[..., Any], tree: Tree, rest: Sequence[Tree], is_leaf: IsLeaf) -> Tree:
    return optree.tree_map(fn, tree, *rest, is_leaf=is_leaf, namespace=NAMESPACE)


NODE_CLASSES.add_registrar(register_with_optree)
DATACLASSES.add_registrar(_register_dataclass_with_optree)
