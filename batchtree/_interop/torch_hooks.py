"""Importing this registers every node class with torch's pytrees, `torch.load` and `DataLoader`."""

from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.data._utils.collate import default_collate_fn_map

from .. import _core as core
from .._core import Batch, Node, RegisteredClass
from .._ops.convert import pin_tree
from .dataloader import collate_nodes
from .statics import metadata_codec


def _register(cls: type[Node]) -> None:
    """Make a node class a torch pytree, which `torch.load` accepts."""
    flatten_node, unflatten_node = core.node_functions(cls)
    key_type = pytree.MappingKey if issubclass(cls, Batch) else pytree.GetAttrKey

    def flatten(node: Node) -> tuple[list[Any], Any]:
        children, metadata = flatten_node(node)
        return list(children), metadata

    def flatten_with_keys(node: Node) -> tuple[list[Any], Any]:
        children, metadata = flatten_node(node)
        return [(key_type(key), child) for key, child in zip(node.__dict__, children)], metadata

    def unflatten(children: Any, metadata: Any) -> Any:
        return unflatten_node(metadata, list(children))

    _register_pytree(cls, flatten, unflatten, flatten_with_keys)
    torch.serialization.add_safe_globals([cls])


def _register_dataclass(registered: RegisteredClass) -> None:
    """As `_register`, for a user's dataclass. What torch knows of the class already stays."""
    cls = registered.cls

    def flatten_with_keys(instance: Any) -> tuple[list[Any], Any]:
        children, metadata = registered.flatten(instance)
        return list(zip(map(pytree.GetAttrKey, registered.data), children)), metadata

    if cls not in pytree.SUPPORTED_NODES:
        _register_pytree(
            cls,
            lambda instance: registered.flatten(instance),
            lambda children, metadata: registered.unflatten(metadata, children),
            flatten_with_keys,
        )
    torch.serialization.add_safe_globals([cls])
    default_collate_fn_map.setdefault(cls, collate_nodes)
    # A DataLoader pins an object of a class that it does not know only by this method.
    if "pin_memory" not in registered.names and not hasattr(cls, "pin_memory"):
        cls.pin_memory = pin_tree  # type: ignore[attr-defined]


def _register_pytree(cls: type, flatten: Any, unflatten: Any, flatten_with_keys: Any) -> None:
    """Make a class a torch pytree, with the name and codec that `torch.export` needs to save it."""
    dump, load = metadata_codec(cls)
    pytree.register_pytree_node(
        cls,
        flatten,
        unflatten,
        serialized_type_name=f"{cls.__module__}.{cls.__qualname__}",
        to_dumpable_context=dump,
        from_dumpable_context=load,
        flatten_with_keys_fn=flatten_with_keys,
    )


core.NODE_CLASSES.add_registrar(_register)
core.DATACLASSES.add_registrar(_register_dataclass)
default_collate_fn_map[Node] = collate_nodes
