"""Registered dataclasses: how an instance is read as the fields of a Batch, and made from them.

The walks see a static field as a Static, and a dict as a Batch, so they need no rules of their own.
A user's constructor is never called: it would be handed tracers, placeholders and single rows.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._backends import shape_of
from .batch import Batch, make_batch
from .namedtuples import make_tuple
from .names import Path, show
from .node import Tree
from .registry import Registry
from .static import Static, make_static, static_key, static_value

SCALARS = (bool, int, float, complex, str, bytes, np.generic)


class RegisteredClass:
    def __init__(self, cls: type, names: Iterable[str], static: Iterable[str]) -> None:
        self.cls = cls
        #: The sorted names of all fields, of the static fields, and of the other fields.
        self.names = tuple(sorted(names))
        self.static = tuple(sorted(static))
        self.data = tuple([name for name in self.names if name not in self.static])

    def fields(self, instance: Any) -> dict[str, Any]:
        """Each field as it is, but a static one as a Static."""
        fields = {name: getattr(instance, name) for name in self.names}
        for name in self.static:
            fields[name] = make_static(fields[name])
        return fields

    def children(self, instance: Any) -> dict[str, Tree]:
        return {name: _dicts_as_batches(value) for name, value in self.fields(instance).items()}

    def dicts(self, instance: Any) -> tuple[Path, ...]:
        """The paths of the instance's dicts, for `build`. JAX and torch tell them from Batches."""
        paths: list[Path] = []
        for name in self.data:
            paths += _dict_paths(getattr(instance, name), (name,))
        return tuple(paths)

    def build(self, children: dict[Any, Tree], dicts: Sequence[Path]) -> Tree:
        """An instance, with dicts at these paths; a Batch if the fields are not the class's."""
        if not self.can_hold(children):
            return make_batch(children)
        values = [_batches_as_dicts(children[name], (name,), dicts) for name in self.data]
        return self.make([children[name].value for name in self.static], values)

    def can_hold(self, children: dict[Any, Tree]) -> bool:
        has_names = len(children) == len(self.names) and all([x in children for x in self.names])
        return has_names and all([isinstance(children[name], Static) for name in self.static])

    def make(self, static: Iterable[Any], data: Iterable[Any]) -> Any:
        instance: Any = object.__new__(self.cls)
        for name, value in zip((*self.static, *self.data), (*static, *data)):
            object.__setattr__(instance, name, value)  # The class may be frozen.
        return instance

    def flatten(self, instance: Any) -> tuple[list[Any], tuple[Any, ...]]:
        """The children and metadata, as every pytree registry wants them."""
        keys = tuple([static_key(getattr(instance, name)) for name in self.static])
        return [getattr(instance, name) for name in self.data], keys

    def unflatten(self, keys: Any, children: Iterable[Any]) -> Any:
        return self.make([static_value(key) for key in keys], children)

    def require_rebuildable(self, instance: Any, path: Path) -> None:
        """Raise if rebuilding would lose an attribute, or indexing would miss an array's rows."""
        for name in getattr(instance, "__dict__", ()):
            if name in self.names or name.startswith("__"):
                continue
            if not isinstance(getattr(self.cls, name, None), cached_property):
                raise TypeError(
                    f"{show((*path, name))} is not a field of {self.cls.__name__}, so it would be "
                    "lost. Declare it, with `field(init=False)`, or make it a property."
                )
        for name in self.data:
            _refuse_lists_of_arrays(getattr(instance, name), (*path, name))
        for name in self.static:
            value = getattr(instance, name)
            if not isinstance(value, (str, int, float, tuple)) and shape_of(value):
                raise TypeError(
                    f"{show((*path, name))} is a static field of {self.cls.__name__}, but holds an "
                    "array, which cannot be compared as one value. Use a tuple, or an ordinary "
                    "field."
                )


#: The dataclasses that users have made nodes. A subclass of one must be registered by itself.
REGISTERED: dict[type, RegisteredClass] = {}
#: The same classes, for the libraries that must hear of each.
DATACLASSES: Registry[RegisteredClass] = Registry()


def add_dataclass(cls: type, names: Iterable[str], static: Iterable[str]) -> None:
    """Make a dataclass a node. If two threads do so at once, the first one's counts."""
    DATACLASSES.add_class(REGISTERED.setdefault(cls, RegisteredClass(cls, names, static)))


def _refuse_lists_of_arrays(value: Any, path: Path) -> None:
    plain_types = (*SCALARS, list)
    if type(value) is list and not all([x is None or isinstance(x, plain_types) for x in value]):
        raise TypeError(
            f"{show(path)} is a list in a registered class. JAX and torch take its items for "
            "fields, but a Batch takes them for rows. For fields, use a tuple; for rows, stack it."
        )
    if type(value) is dict:
        for key, child in value.items():
            _refuse_lists_of_arrays(child, (*path, key))
    elif isinstance(value, (tuple, list)):
        for i, item in enumerate(value):
            _refuse_lists_of_arrays(item, (*path, i))


def _dicts_as_batches(value: Any) -> Tree:
    if type(value) is dict:
        return make_batch({key: _dicts_as_batches(child) for key, child in value.items()})
    if isinstance(value, tuple):
        return make_tuple(type(value), [_dicts_as_batches(item) for item in value])
    return value


def _dict_paths(value: Any, path: Path) -> list[Path]:
    paths = []
    if type(value) is dict:
        paths.append(path)
        for key in sorted(value):
            paths += _dict_paths(value[key], (*path, key))
    elif isinstance(value, tuple):
        for i, item in enumerate(value):
            paths += _dict_paths(item, (*path, i))
    return paths


def _batches_as_dicts(tree: Tree, path: Path, dicts: Sequence[Path]) -> Any:
    if type(tree) is Batch and path in dicts:
        return {key: _batches_as_dicts(x, (*path, key), dicts) for key, x in tree.__dict__.items()}
    if isinstance(tree, tuple) and len(dicts) > 0:
        items = [_batches_as_dicts(item, (*path, i), dicts) for i, item in enumerate(tree)]
        return make_tuple(type(tree), items)
    return tree
