"""Plain lists of records as a model of a tree: their types, random ones, and the way to a tree.

A type is a `Leaf`, `Lists`, `Option` or a dict of types. A value is what `to_list` would give.
"""

import math
from dataclasses import dataclass, field, replace

import jax
import numpy as np
import torch

import batchtree as bt

from .trees import convert, rows_of

INTEGERS = ("int8", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
SHORT_FLOATS = ("bfloat16", "float8_e4m3fn")
NUMBERS = ("bool", *INTEGERS, "float16", "float32", "float64", *SHORT_FLOATS, "complex64")
OTHERS = ("datetime64[s]", "<U5", "object")
NAMES = ("a", "b", "c", "values", "lengths", "shape")


@dataclass(frozen=True)
class Leaf:
    dtype: str
    shape: tuple = ()


@dataclass(frozen=True)
class Lists:
    item: object
    width: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Option:
    #: None if no row has a value to take the type from.
    item: object


def kind(dtype):
    return "f" if dtype in SHORT_FLOATS else np.dtype(dtype).kind


def held_as(dtype, library):
    """The dtype that a library gives for this one: JAX stops at 32 bits."""
    if library != "jax" or dtype in OTHERS:
        return dtype
    return "complex64" if kind(dtype) == "c" else dtype.replace("64", "32")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_type(rng, dtypes, depth=3):
    """The type of a record."""

    def part(depth, may_be_absent=True):
        draw = rng.random() if depth else 1
        if draw < 0.35:
            return Lists(part(depth - 1), pick(rng, (0, 1, 2, 3, 3)))
        if draw < 0.55 and may_be_absent:
            return Option(part(depth - 1, False) if rng.random() < 0.85 else None)
        if draw < 0.65:
            return record(depth - 1)
        return Leaf(pick(rng, dtypes), pick(rng, [(), (), (), (), (2,), (1, 2), (0,)]))

    def record(depth):
        names = rng.choice(NAMES, rng.integers(1, 4), replace=False).tolist()
        return {name: part(depth) for name in sorted(names)}

    return record(depth)


def random_array(rng, dtype, shape):
    if dtype in ("<U5", "object"):
        return np.array(rng.choice(["cat", "", "naïve"], shape), dtype)
    values = np.array(rng.integers(2 if dtype == "bool" else 8, size=shape)).astype(dtype)
    if kind(dtype) in "iu":
        limit = pick(rng, (np.iinfo(dtype).min, np.iinfo(dtype).max))
        values[rng.random(shape) < 0.1] = limit
    elif kind(dtype) in "fc":
        values[rng.random(shape) < 0.3] = -1.5
    return values


def random_value(rng, type_):
    if isinstance(type_, dict):
        return {name: random_value(rng, child) for name, child in type_.items()}
    if isinstance(type_, Lists):
        return random_rows(rng, type_.item, rng.integers(type_.width + 1))
    if isinstance(type_, Option):
        return None if type_.item is None or rng.random() < 0.35 else random_value(rng, type_.item)
    return random_array(rng, type_.dtype, type_.shape).tolist()


def random_rows(rng, type_, count):
    return [random_value(rng, type_) for _ in range(count)]


def to_library(x, library):
    if library == "torch" and x.dtype.name in SHORT_FLOATS:
        return torch.from_numpy(x.astype("float32")).to(getattr(torch, x.dtype.name))
    if library == "jax" and x.dtype.name in NUMBERS:
        return jax.device_put(x.copy())  # jnp.asarray would compile for each shape.
    return convert(x, library)


def build(rng, type_, rows, library):
    """A tree of these rows, with NaN and garbage in its padding, and lengths of any width."""
    unused = object()

    def below(type_, values, lead):
        if isinstance(type_, dict):
            columns = {k: [x if x is unused else x[k] for x in values] for k in type_}
            return bt.record({k: below(type_[k], columns[k], lead) for k in type_})
        if isinstance(type_, Lists):
            width = type_.width
            lengths = [rng.integers(width + 1) if x is unused else len(x) for x in values]
            lengths = np.array(lengths, pick(rng, ("int64", "int64", "int32", "int8")))
            items = [[] if x is unused else x for x in values]
            items = [item for x in items for item in x + [unused] * (width - len(x))]
            inner = below(type_.item, items, (*lead, width))
            return bt.Ragged(inner, to_library(lengths.reshape(lead), library))
        if isinstance(type_, Option):
            has_type = type_.item is not None
            valid = [
                has_type and rng.random() < 0.5 if x is unused else x is not None for x in values
            ]
            items = [unused if x is None else x for x in values]
            inner = below(type_.item, items, lead) if has_type else None
            return bt.Masked(inner, to_library(np.array(valid, bool).reshape(lead), library))
        array = random_array(rng, type_.dtype, (len(values), *type_.shape))
        for i, x in enumerate(values):
            if x is not unused:
                array[i] = np.array(x, type_.dtype).reshape(type_.shape)[()]
            elif kind(type_.dtype) == "f":
                array[i] = np.nan
        return to_library(array.reshape((*lead, *type_.shape)), library)

    return below(type_, rows, (len(rows),))


def type_of(tree, rank=1):
    """The type of a tree's rows, read from its attributes alone."""
    if isinstance(tree, bt.Batch):
        return {name: type_of(child, rank) for name, child in vars(tree).items()}
    if isinstance(tree, bt.Ragged):
        return Lists(type_of(tree.values, rank + 1), bt.tree_leaves(tree.values)[0].shape[rank])
    if isinstance(tree, bt.Masked):
        return Option(None if tree.values is None else type_of(tree.values, rank))
    dtype = str(tree.dtype).removeprefix("torch.")
    return Leaf("<U5" if dtype.startswith("<U") else dtype, tuple(tree.shape[rank:]))


def readable(x):
    """An array in a dtype that NumPy can list."""
    if not str(getattr(x, "dtype", "")).endswith(SHORT_FLOATS):
        return x
    return x.float() if isinstance(x, torch.Tensor) else np.asarray(x).astype("float32")


def read(tree):
    return rows_of(bt.tree_map(readable, tree))


def same(a, b, tolerance=0.0):
    """Whether two values are equal. NaN equals NaN, and only floats get the tolerance."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[k], b[k], tolerance) for k in a)
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(same(x, y, tolerance) for x, y in zip(a, b))
    if isinstance(a, (float, complex)) and isinstance(b, (float, complex)):
        return a == b or (a != a and b != b) or abs(a - b) <= tolerance * max(1, abs(b)) < math.inf
    return a == b


def parts(type_, path=()):
    """`(path, type)` for this type and every type inside it."""
    yield path, type_
    if isinstance(type_, dict):
        for name, child in type_.items():
            yield from parts(child, (*path, name))
    elif isinstance(type_, (Lists, Option)) and type_.item is not None:
        yield from parts(type_.item, path)


def dtypes_in(type_):
    return [part.dtype for _, part in parts(type_) if isinstance(part, Leaf)]


def map_type(fn, type_):
    """The type with `fn` of each `Leaf`."""
    if isinstance(type_, dict):
        return {name: map_type(fn, child) for name, child in type_.items()}
    if isinstance(type_, (Lists, Option)):
        return replace(type_, item=map_type(fn, type_.item))
    return None if type_ is None else fn(type_)


def map_values(fn, types, values):
    """`fn(*arrays)` for each leaf of some values, absent where any is. Lists must be as long."""
    first = types[0]
    if isinstance(first, dict):
        return {k: map_values(fn, [t[k] for t in types], [x[k] for x in values]) for k in first}
    if isinstance(first, Leaf):
        arrays = [np.array(x, t.dtype).reshape(t.shape) for t, x in zip(types, values)]
        return np.asarray(fn(*arrays)).tolist()
    items = [t.item for t in types]
    if isinstance(first, Option):
        return None if any(x is None for x in values) else map_values(fn, items, values)
    return [map_values(fn, items, each) for each in zip(*values, strict=True)]


def map_rows(fn, types, *sides):
    return map_values(fn, [Lists(type_) for type_ in types], sides)


def blank(type_):
    if isinstance(type_, dict):
        return {name: blank(child) for name, child in type_.items()}
    if isinstance(type_, Leaf):
        make = np.empty if type_.dtype == "object" else np.zeros
        return make(type_.shape, type_.dtype).tolist()
    return [] if isinstance(type_, Lists) else None


def lists_in(type_, value):
    """`(Lists, list)` for every list that is present in a value."""
    if isinstance(type_, dict):
        return [pair for name in type_ for pair in lists_in(type_[name], value[name])]
    if isinstance(type_, Lists):
        return [(type_, value), *[pair for x in value for pair in lists_in(type_.item, x)]]
    return lists_in(type_.item, value) if isinstance(type_, Option) and value is not None else []
