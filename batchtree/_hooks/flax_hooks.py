"""Importing this registers every node class with `flax.serialization`.

As for Flax's own structs, a static value is not written, but comes from the tree restored into.
"""

from typing import Any

from flax import serialization

from .._tree.classes import RegisteredClass
from .._tree.engine import add_registrar
from .._tree.paths import show_all
from .._tree.protocol import REGISTERED, Node, StaticNode, make_node


def _data_of(tree: Any) -> dict[str, Any]:
    if isinstance(tree, Node):
        return {} if isinstance(tree, StaticNode) else tree.__dict__
    own = REGISTERED[type(tree)]
    return dict(zip(own.data, own.flatten(tree)[0]))


def _to_state(tree: Any) -> dict[str, Any]:
    return {key: serialization.to_state_dict(child) for key, child in _data_of(tree).items()}


def _from_state(target: Any, state: Any) -> Any:
    data = _data_of(target)
    if not isinstance(state, dict) or state.keys() != data.keys():
        found = f"the fields {show_all(state)}" if isinstance(state, dict) else "no fields"
        raise ValueError(
            f"The saved state has {found} at {serialization.current_path()}, but the "
            f"{type(target).__name__} has {show_all(data)}. Restore into a tree like the saved one."
        )
    children = [serialization.from_state_dict(x, state[key], key) for key, x in data.items()]
    if isinstance(target, Node):
        return target if isinstance(target, StaticNode) else make_node(type(target), data, children)
    own = REGISTERED[type(target)]
    return own.unflatten(own.flatten(target)[1], children)


def _register(cls: type) -> None:
    if not serialization.is_serializable(cls):
        serialization.register_serialization_state(cls, _to_state, _from_state)


def _register_dataclass(own: RegisteredClass) -> None:
    _register(own.cls)


add_registrar(_register, _register_dataclass)
