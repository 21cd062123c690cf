"""Importing this registers every node class with JAX."""

from typing import Any

from jax import tree_util

from .._ops.split import LazyRows
from .._tree.classes import RegisteredClass
from .._tree.engine import add_dataclass_registrar, add_registrar, node_functions
from .._tree.protocol import BatchNode, Node


def _register(cls: type[Node]) -> None:
    flatten, unflatten = node_functions(cls)
    entry = tree_util.DictKey if issubclass(cls, BatchNode) else tree_util.GetAttrKey

    def flatten_with_keys(node: Node) -> tuple[Any, Any]:
        children, metadata = flatten(node)
        return [(entry(key), child) for key, child in zip(node.__dict__, children)], metadata

    tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def _register_dataclass(own: RegisteredClass) -> None:
    def flatten_with_keys(instance: Any) -> tuple[Any, Any]:
        children, metadata = own.flatten(instance)
        return list(zip(map(tree_util.GetAttrKey, own.data), children)), metadata

    if not tree_util.is_tree_node(own.cls):
        tree_util.register_pytree_with_keys(own.cls, flatten_with_keys, own.unflatten, own.flatten)


add_registrar(_register)
add_dataclass_registrar(_register_dataclass)
_lazy_rows: Any = LazyRows  # It comes back as a plain list.
tree_util.register_pytree_node(_lazy_rows, lambda rows: (list(rows), None), lambda _, x: list(x))
