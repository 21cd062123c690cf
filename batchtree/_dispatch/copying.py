"""Immutability, and with it copying, which must build a node without assigning.

There is one exception. To map over a dataclass, Lightning makes a deep copy that keeps every
child, and then assigns each new child to it. Nothing else has seen that copy, so it may take one
write a field.
"""

import copy
from typing import Any, NoReturn

from .. import _core as core
from .._core import Batch, Container, Node
from .._ops.index import is_path
from .attach import attach
from .pickling import exact_recipe
from .replacing import key_for

# The slots' own descriptors, which pass by `__getattr__` and `__setattr__`.
_writes_left = vars(Node)["_batchtree_writes_left"]
_cached_flat = vars(Node)["_batchtree_flat"]


@attach(Node, "__setattr__")
def _set_attribute(self: Node, name: str, value: Any) -> None:
    """Refuse the assignment, unless this node is Lightning's copy."""
    key = key_for(self, name)
    if key is None or not _use_up_write(self, key):
        raise _attribute_error(self, f"bt.update(tree, {name}=...)")
    self.__dict__[key] = value


@attach(Node, "__delattr__")
def _delete_attribute(self: Node, name: str) -> NoReturn:
    raise _attribute_error(self, f"bt.drop(tree, {name!r}) or bt.update")


@attach(Container, "__setitem__")
def _set_item(self: Container, key: Any, value: Any) -> NoReturn:
    if is_path(key):
        raise TypeError(_immutable_message(self, f"bt.update(tree, {{{key!r}: ...}})"))
    if isinstance(key, core.LISTS):
        raise TypeError(_immutable_message(self, "bt.where(flags, value, lists)"))
    raise TypeError(_immutable_message(self, "bt.set_rows or bt.update"))


@attach(Container, "__delitem__")
def _delete_item(self: Container, key: Any) -> NoReturn:
    raise TypeError(_immutable_message(self, "bt.drop, bt.update or an index of the rows to keep"))


@attach(Node, "__copy__")
def _shallow_copy(self: Node) -> Node:
    return core.make_node(type(self), self.__dict__, self.__dict__.values())


@attach(Node, "__deepcopy__")
def _deep_copy(self: Node, memo: dict[int, Any]) -> Any:
    children = self.__dict__.values()
    # Lightning asks to keep the children by putting each in the memo as its own copy.
    if all(id(child) in memo and memo[id(child)] is child for child in children):
        duplicate = _shallow_copy(self)
        _writes_left.__set__(duplicate, set(self.__dict__))
        return duplicate
    # What `deepcopy` does for a class that has no `__deepcopy__`.
    return copy._reconstruct(self, memo, *exact_recipe(self))  # type: ignore[attr-defined]


def _use_up_write(node: Node, key: str) -> bool:
    """Use up the one write of this field that Lightning's copy has. False if none is left."""
    try:
        _writes_left.__get__(node).remove(key)
    except (AttributeError, KeyError):
        return False
    if core.has_cached_flat(node):  # It lists the old child's leaves.
        _cached_flat.__delete__(node)
    return True


def _immutable_message(node: Node, fix: str) -> str:
    return f"A {type(node).__name__} is immutable. Make a changed one with {fix}."


def _attribute_error(node: Node, fix: str) -> AttributeError:
    """The error for setting or deleting an attribute. `fix` is the advice for a Batch."""
    if not isinstance(node, Batch):  # A wrapper's children are no fields: it must be built anew.
        arguments = ", ".join(node.__dict__)
        fix = f"bt.{type(node).__name__}({arguments}); bt.update is for fields"
    return AttributeError(_immutable_message(node, fix))
