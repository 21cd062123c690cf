"""Pickling a node, to keep it or to send it to another process.

A pickle may end up in a file, so it has zeros for absent values, and for padding that is no fill.
What is only sent, as by a DataLoader's worker, arrives as it was: at no extra cost, and still in
shared memory.
"""

import copyreg
import io
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._core import Node, Static, Wrapper
from .._ops.zeroing import with_zeroed_padding
from .attach import attach

#: What `__reduce_ex__` returns.
Recipe: TypeAlias = Any


@attach(Node, "__reduce_ex__")
def _recipe_to_keep(self: Node, protocol: Any) -> Recipe:
    if isinstance(self, Wrapper):
        self = with_zeroed_padding(self)
    return _recipe(self, _compacted)


@attach(Node, "__setstate__")
def _set_state(self: Node, state: dict[str, Any]) -> None:
    self.__dict__.update(state)


def _compacted(tensor: Array) -> Array:
    """The tensor, copied if it is a slice of a larger one, all of which torch would pickle."""
    return backends.TORCH.without_spare_storage(tensor)


def exact_recipe(node: Node, prepare_tensor: Callable[[Array], Any] = _compacted) -> Recipe:
    """`__reduce_ex__`, but the padding stays as it is. A subclass's own method is respected."""
    if type(node).__reduce_ex__ is not Node.__reduce_ex__:
        return node.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    return _recipe(node, prepare_tensor)


def exact_dumps(value: Any, protocol: int, **options: Any) -> bytes:
    """`pickle.dumps`, but the padding of every node stays as it is."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, protocol, **options)
    recipes: dict[type, Any] = dict.fromkeys(core.NODE_CLASSES.classes, exact_recipe)
    pickler.dispatch_table = recipes | copyreg.dispatch_table
    pickler.dump(value)
    return file.getvalue()


def _recipe(node: Node, prepare_tensor: Callable[[Array], Any]) -> Recipe:
    """The class and the children, but never the cache. Saved files depend on this form.

    Each torch tensor goes through `prepare_tensor`, except in a child node, which pickle reduces
    by itself.
    """

    def prepared(child: Any) -> Any:
        if type(child) is tuple or core.field_names(child) is not None:
            return core.make_tuple(type(child), [prepared(item) for item in child])
        if core.is_registered_instance(child):
            return core.map_leaves(prepared, child)
        if backends.of(child) is backends.TORCH:
            return prepare_tensor(child)
        return child

    state = dict(node.__dict__)
    if not isinstance(node, Static):
        state = {key: prepared(child) for key, child in state.items()}
    return copyreg.__newobj__, (type(node),), state  # type: ignore[attr-defined]
