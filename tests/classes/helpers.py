"""Registered classes of each sort, and ways between them and Batches that use no walk of ours."""

import dataclasses
import functools
from dataclasses import dataclass, field

import jax
import numpy as np
import torch
import torch.utils._pytree as pytree

import batchtree as bt

from ..files import helpers as files


@bt.register
@dataclass(frozen=True)
class State:
    """The fixture names this class and the next, so neither may move or change."""

    t: object
    pos: object
    info: object = None
    task: object = field(default="reach", metadata={"static": True})


@bt.register
@dataclass(slots=True)
class Goal:
    at: object


def state(rows=3):
    """One with dicts, in a tuple too, and another instance in it."""
    t = np.arange(rows, dtype=np.int32)
    info = {"cost": t * np.float32(0.5), "sides": ({"left": -t}, Goal(t + 10))}
    return State(t, np.arange(2 * rows, dtype=np.float32).reshape(rows, 2), info)


def static(default, **mark):
    return field(default=default, metadata=mark or {"static": True})


@dataclass(frozen=True, slots=True)
class Slotted:
    x: object
    a: object
    task: str = static("reach")


@dataclass(kw_only=True)
class Checked:
    x: object
    a: object
    task: str = static("reach", pytree_node=False)

    def __post_init__(self):
        assert self.x.ndim == 2, "Only the user's own call has both axes."


@functools.partial(jax.tree_util.register_dataclass, data_fields=["x", "a"], meta_fields=["task"])
@dataclass(frozen=True)
class KnownToJax:
    x: object
    a: object
    task: str = "reach"


@dataclass
class KnownToTorch:
    x: object
    a: object
    task: str = "reach"


pytree.register_pytree_node(
    KnownToTorch,
    lambda own: ([own.x, own.a], own.task),
    lambda children, task: KnownToTorch(*children, task),
    serialized_type_name="KnownToTorch",
    flatten_with_keys_fn=lambda own: (
        [(pytree.GetAttrKey("x"), own.x), (pytree.GetAttrKey("a"), own.a)],
        own.task,
    ),
)


@dataclass
class Exported:
    x: object
    a: object


torch.export.register_dataclass(Exported, serialized_type_name="Exported")

#: Each has the fields `x` and `a`.
SORTS = [bt.register(cls) for cls in (Slotted, Checked, KnownToJax, KnownToTorch, Exported)]


def is_instance(x):
    return dataclasses.is_dataclass(x) and not isinstance(
        x, (bt.Batch, bt.Ragged, bt.Masked, bt.Packed)
    )


def exactly(x):
    """As for files, but it looks inside instances, dicts and lists too."""
    if is_instance(x):
        return type(x), {f.name: exactly(getattr(x, f.name)) for f in dataclasses.fields(x)}
    if isinstance(x, (dict, bt.Batch, bt.Ragged, bt.Packed, bt.Masked)):
        fields = x if isinstance(x, dict) else vars(x)
        return type(x), {key: exactly(child) for key, child in fields.items()}
    if isinstance(x, (tuple, list)):
        return type(x), [exactly(item) for item in x]
    return files.exactly(x)


@functools.cache
def class_with(names, static_names):
    """A registered class with these fields, declared out of order, which pickle can find."""
    name = "_".join(["Made", *names, "static", *static_names])
    fields = [(x, object, field(metadata={"static": x in static_names})) for x in names[::-1]]
    cls = dataclasses.make_dataclass(name, fields, frozen=True, slots=len(names) % 2 == 0)
    cls.__module__ = __name__
    globals()[name] = cls
    return bt.register(cls)


def _mapped(tree, fn):
    """`tree` with `fn` of each child, if it is a tuple or wrapper."""
    if isinstance(tree, (bt.Ragged, bt.Packed, bt.Masked)):
        values, marker = vars(tree).values()
        return type(tree)(fn(values), marker)
    if isinstance(tree, tuple):
        items = [fn(item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return tree


def with_classes(tree):
    """The tree with an instance for each Batch that has fields, and static fields for Statics."""
    if not (isinstance(tree, bt.Batch) and vars(tree)):
        return _mapped(tree, with_classes)
    statics = {key: x.value for key, x in vars(tree).items() if isinstance(x, bt.Static)}
    fields = {key: with_classes(child) for key, child in vars(tree).items()}
    return class_with(tuple(fields), tuple(statics))(**{**fields, **statics})


def with_batches(tree):
    """The inverse of `with_classes`."""
    if isinstance(tree, bt.Batch):
        return bt.record({key: with_batches(child) for key, child in vars(tree).items()})
    if not is_instance(tree):
        return _mapped(tree, with_batches)
    fields = {}
    for own in dataclasses.fields(tree):
        value = getattr(tree, own.name)
        fields[own.name] = bt.Static(value) if own.metadata["static"] else with_batches(value)
    return bt.record(fields)
