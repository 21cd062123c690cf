"""Specs: what one row looks like, read from a tree or from a Gymnasium space.

A spec is a tree of the classes below. The rows `{"id": 1, "tokens": [2, 3]}` have a `FieldsSpec`,
with an `ArraySpec` for `id`, and a `ListSpec` of an `ArraySpec` for `tokens`.

Pickles name the spec classes, `Codec`, and the codec functions at the end of this module. So those
keep their names, and the classes keep their fields.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import Backend, dtypes, shape_of
from .._backends.dtypes import Shape
from .._core import Batch, Key, Path, Tree, Wrapper
from .._ops.coerce import as_tree, plain_key, too_deep
from .._ops.foreign import fields_of


class Codec(NamedTuple):
    """Translates between a Gymnasium space's own form of a sample and a plain record."""

    #: From a sample to a record, for `collate`.
    encode: Callable[[Any], Any]
    #: From a record to a sample, for `to_list`.
    decode: Callable[[Any], Any]


@dataclass(frozen=True, repr=False)
class Spec:
    """The structure, shapes and dtypes of one row, as `spec_of` gives them.

    A spec prints, compares and pickles. Its attributes are private.

    Examples:
        >>> bt.spec_of(bt.collate([{"id": 1, "tokens": [2, 3]}, {"tokens": []}]))
        Spec(
          id: optional int64[]
          tokens: list of int64[]
        )
    """

    _codec: Codec | None = field(default=None, compare=False, kw_only=True)

    def __repr__(self) -> str:
        lines = [f"{core.dotted(path)}: {text}" if path else text for path, text in outline(self)]
        return "Spec(\n  " + "\n  ".join(lines) + "\n)"


@dataclass(frozen=True, repr=False)
class ArraySpec(Spec):
    """A leaf. `shape` is that of one row, or of one item in a list."""

    shape: Shape
    #: The dtype's name. Strings of any width are "str", and bytes "bytes".
    dtype: str
    library: str = field(default="numpy", compare=False)
    #: Whether it stands for the items of untyped lists: all were empty, so any item is allowed.
    is_open: bool = field(default=False, compare=False)


@dataclass(frozen=True, repr=False)
class FieldsSpec(Spec):
    """A Batch or instance, or with `is_tuple` a tuple, of the class `cls`."""

    fields: tuple[tuple[Key, Spec], ...]
    is_tuple: bool
    cls: type = field(compare=False)
    #: The paths at which an instance of a registered class holds plain dicts, and not Batches.
    dicts: tuple[Path, ...] = field(default=(), compare=False)


@dataclass(frozen=True, repr=False)
class ListSpec(Spec):
    """A Ragged or a Packed: a list of any length."""

    item: Spec


@dataclass(frozen=True, repr=False)
class OptionalSpec(Spec):
    """A Masked: one item, or none."""

    item: Spec


@dataclass(frozen=True, repr=False)
class AxisSpec(Spec):
    """A further batch axis of a Ragged or Masked: a list that always has `size` items."""

    item: Spec
    size: int


@dataclass(frozen=True, repr=False)
class ConstantSpec(Spec):
    """None or a Static."""

    value: Any


#: The specs of wrappers. Each has an `item`, which is at the same path as the wrapper.
_WRAPPER_SPECS = (ListSpec, OptionalSpec, AxisSpec)


def is_untyped_spec(spec: Spec) -> TypeGuard[ArraySpec]:
    """Whether `spec` is that of the items of untyped lists, which may be anything."""
    return isinstance(spec, ArraySpec) and spec.is_open


def is_bare_record(spec: Spec) -> bool:
    """Whether `spec` is a record with fields, in no wrapper. Its fields' paths say all about it."""
    return isinstance(spec, FieldsSpec) and not spec.is_tuple and len(spec.fields) > 0


def _inside_wrappers(spec: Spec) -> Spec:
    while isinstance(spec, _WRAPPER_SPECS):
        spec = spec.item
    return spec


def _parts(spec: Spec, path: Path = ()) -> Iterator[tuple[Path, Spec]]:
    """The path and spec of the root and of each field, parents first, but for bare records."""
    if not is_bare_record(spec):
        yield path, spec
    inner = _inside_wrappers(spec)
    if isinstance(inner, FieldsSpec):
        for key, child in inner.fields:
            yield from _parts(child, (*path, key))


def untyped_paths(spec: Spec) -> list[Path]:
    """The paths of the untyped lists in a spec."""
    return [path for path, part in _parts(spec) if is_untyped_spec(_inside_wrappers(part))]


def outline(spec: Spec) -> Iterator[tuple[Path, str]]:
    """The lines of a printed spec: the path of each part, and what it is in words."""
    return ((path, spec_in_words(part)) for path, part in _parts(spec))


def spec_in_words(spec: Spec) -> str:
    """What a spec has at its root, such as "list of int64[3]". Fields are left out."""
    if isinstance(spec, ListSpec):
        return f"list of {spec_in_words(spec.item)}"
    if isinstance(spec, OptionalSpec):
        return f"optional {spec_in_words(spec.item)}"
    if isinstance(spec, AxisSpec):
        return f"{spec.size} of {spec_in_words(spec.item)}"
    if isinstance(spec, FieldsSpec):
        return "tuple" if spec.is_tuple else "record"
    if isinstance(spec, ConstantSpec):
        return core.in_words(spec.value)
    assert isinstance(spec, ArraySpec)
    if spec.is_open:
        return "anything"
    return f"{spec.dtype}[{', '.join(map(str, spec.shape))}]"


# The spec of a tree.


def spec_of(tree: Any, /) -> Spec:
    """The structure, shapes and dtypes of one row of a tree, or of a Gymnasium space's samples.

    A record (a tree with a scalar in it, or with unequal lengths) is its own row. Take the spec
    from enough rows that every optional field has had a value. Lists that are all empty leave the
    type of their items open. A dict or tuple of spaces, or the result of `jax.eval_shape`, will do
    too.

    Of the spaces, `Sequence` becomes a Ragged; `Graph` the Raggeds `nodes`, `edges` and
    `edge_links`, the last two optional; and `OneOf` an `index` and a tuple of Masked `options`.

    Examples:
        >>> from gymnasium import spaces
        >>> seen = spaces.Sequence(spaces.Discrete(5))
        >>> bt.spec_of(spaces.Dict(pos=spaces.Box(0, 1, (3,)), seen=seen))
        Spec(
          pos: float32[3]
          seen: list of int64[]
        )
    """
    if isinstance(tree, Spec):
        return tree
    if holds_space(tree):
        return _spec_with_spaces(tree, ())
    tree = as_tree(tree)
    is_record = core.row_count(core.flatten(tree)) is None
    return _spec_below(tree, rank=0 if is_record else 1)


def as_spec(spec: Any) -> Spec:
    """A function's `spec` argument: a Spec, or spaces. Unlike `spec_of`, it refuses an example."""
    if not holds_space(spec):
        raise TypeError(f"`spec` must come from bt.spec_of, got a {type(spec).__name__}.")
    return spec_of(spec)


def _backend_of(leaf: Any) -> Backend:
    """`backends.of`, but JAX's for a result of `jax.eval_shape` too."""
    return backends.JAX if backends.is_abstract(leaf) else backends.of(leaf)


def spec_dtype(leaf: Any) -> str:
    """The name that a spec has for a leaf's dtype. It leaves out the width of strings."""
    name = str(leaf.dtype) if backends.is_abstract(leaf) else backends.dtype_name(leaf)
    return {"U": "str", "S": "bytes"}.get(dtypes.kind(name), name)


def _spec_below(tree: Tree, rank: int) -> Spec:
    """The spec of what lies below the first `rank` axes of a tree."""
    if core.is_constant(tree):
        return ConstantSpec(tree)
    if isinstance(tree, Wrapper):
        kind, marker = core.kind_of(tree), core.marker_of(tree)
        batch_shape = kind.batch_shape(marker)
        item = _spec_below(tree.values, kind.padded_rank(marker))
        if kind.holds_lists and isinstance(item, ArraySpec) and core.is_untyped(tree):
            item = replace(item, is_open=True)
        spec: Spec = ListSpec(item) if kind.holds_lists else OptionalSpec(item)
        for size in reversed(batch_shape[rank:]):
            spec = AxisSpec(spec, size)
        return spec
    children = core.children_of(tree)
    if children is None:
        return ArraySpec(shape_of(tree)[rank:], spec_dtype(tree), _backend_of(tree).NAME)
    return _container_spec(tree, {key: _spec_below(x, rank) for key, x in children.items()})


def _container_spec(container: Any, fields: dict[Key, Spec]) -> Spec:
    """The spec of a Batch, tuple or instance like `container`, given the specs of its fields."""
    registration = core.REGISTERED.get(type(container))
    dicts = () if registration is None else registration.dicts(container)
    return FieldsSpec(tuple(fields.items()), isinstance(container, tuple), type(container), dicts)


# Checking a tree against a spec.


def check(tree: Any, /, spec: Any) -> None:
    """Raise a ValueError, naming each field that differs, unless `spec_of(tree) == spec`.

    Libraries (with JAX's narrowing to 32 bits), the number of rows and the width of padding do not
    count, and neither do the items of lists that the spec leaves open.

    Examples:
        >>> spec = bt.spec_of(bt.Batch(obs=np.zeros((8, 4), np.float32)))
        >>> bt.check(bt.Batch(obs=torch.ones(2, 4)), spec)
    """
    tree = as_tree(tree)
    expected = dict(_parts(as_spec(spec)))
    # The tree's own untyped lists count as what they hold, which is float64.
    actual = {path: _with_leaf(part, is_open=False) for path, part in _parts(spec_of(tree))}
    # JAX may have no 64-bit dtypes, so expect the nearest that each leaf's library has.
    for place, leaf in core.placed_leaves(tree):
        if place.marker_kind is None and place.path in expected:
            inner = _inside_wrappers(expected[place.path])
            if isinstance(inner, ArraySpec):
                dtype = _backend_of(leaf).nearest_dtype(inner.dtype)
                expected[place.path] = _with_leaf(expected[place.path], dtype=dtype)

    matching = {path for path in expected if _matches(actual.get(path), expected[path])}
    # Where the spec has untyped lists, the items may have any fields.
    unchecked = {path for path in matching if is_untyped_spec(_inside_wrappers(expected[path]))}
    lines = [
        f"{core.show(path)} is {_part_in_words(actual, path)} in the tree, but "
        f"{_part_in_words(expected, path)} in the spec."
        for path in {**expected, **actual}
        if path not in matching and not core.is_under(path, unchecked)
    ]
    if lines:
        raise ValueError(" ".join([*lines[:8], "Build the tree with bt.collate(records, spec)."]))


def _with_leaf(spec: Spec, **changes: Any) -> Spec:
    """`spec` with some attributes changed in the ArraySpec inside its wrappers, if there is one."""
    if isinstance(spec, _WRAPPER_SPECS):
        return replace(spec, item=_with_leaf(spec.item, **changes))
    if isinstance(spec, ArraySpec):
        return replace(spec, **changes)
    return spec


def _matches(actual: Any, expected: Any) -> bool:
    """Whether two specs agree at their root, whatever their fields. `actual` may be None."""
    if is_untyped_spec(expected):
        return True
    cls = type(expected)
    if type(actual) is not cls or (cls is AxisSpec and actual.size != expected.size):
        return False
    if cls in _WRAPPER_SPECS:
        return _matches(actual.item, expected.item)
    if cls is FieldsSpec:
        return bool(actual.is_tuple == expected.is_tuple)
    return bool(actual == expected)


def _part_in_words(parts: dict[Path, Spec], path: Path) -> str:
    return spec_in_words(parts[path]) if path in parts else "not there"


# The spec of a Gymnasium space.


def is_space(value: Any) -> bool:
    # Gymnasium is optional, and there can be no space until the user has imported it.
    gymnasium = sys.modules.get("gymnasium")
    return gymnasium is not None and isinstance(value, gymnasium.Space)


def named_parts(value: Any) -> Mapping[Any, Any]:
    """The fields of a record, or the items of a tuple by position. Other values have none."""
    if isinstance(value, tuple):
        return dict(enumerate(value))
    return fields_of(value) or {}


def holds_space(value: Any, path: Path = ()) -> bool:
    """Whether `value` is a space or a Spec, or a record or tuple with one at any depth."""
    if is_space(value) or isinstance(value, Spec):
        return True
    if len(path) > core.MAX_DEPTH:
        raise too_deep(path)
    if isinstance(value, list) and len(value) > 0 and is_space(value[0]):
        raise TypeError(
            f"{core.show(path)} is a list of spaces. Make it a tuple, or use one of them."
        )
    return any(holds_space(part, (*path, key)) for key, part in named_parts(value).items())


def _spec_with_spaces(value: Any, path: Path) -> Spec:
    """The spec of containers that mix spaces, Specs, and examples of one row's value."""
    if is_space(value):
        return spec_of_space(value, path)
    if isinstance(value, Spec):
        return value
    if not holds_space(value, path):
        return _spec_below(as_tree(value, path), rank=0)
    specs = {key: _spec_with_spaces(x, (*path, key)) for key, x in named_parts(value).items()}
    if isinstance(value, tuple) or core.is_registered_instance(value):
        return _container_spec(value, specs)
    fields = {plain_key(key, path): spec for key, spec in specs.items()}
    return _record_spec(fields, Codec(_unchanged, partial(_in_order, list(fields))))


def spec_of_space(space: Any, path: Path = ()) -> Spec:
    """The spec of a space's samples, with the codecs that translate them."""
    from gymnasium import spaces

    if isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
        dtype = np.dtype(space.dtype)
        decode: Callable[[Any], Any] = partial(np.asarray, dtype=dtype)
        if isinstance(space, spaces.Discrete):  # Its samples are scalars, and not 0-d arrays.
            decode = dtype.type
        return ArraySpec(tuple(space.shape or ()), dtype.name, _codec=Codec(_unchanged, decode))
    if isinstance(space, spaces.Text):
        return ArraySpec((), "object", _codec=Codec(_text, _unchanged))
    if isinstance(space, spaces.Dict):
        keys = [plain_key(key, path) for key in space.spaces]
        fields = {key: spec_of_space(space[key], (*path, key)) for key in keys}
        return _record_spec(fields, Codec(_unchanged, partial(_in_order, keys)))
    if isinstance(space, spaces.Tuple):
        return _tuple_spec([spec_of_space(x, (*path, i)) for i, x in enumerate(space.spaces)])
    if isinstance(space, spaces.Sequence):
        if space.stack:
            return _stacked_list_spec(space.feature_space, path)
        return ListSpec(spec_of_space(space.feature_space, path), _codec=Codec(_unchanged, tuple))
    if isinstance(space, spaces.Graph):
        return _graph_spec(space, path)
    if isinstance(space, spaces.OneOf):
        options = [OptionalSpec(spec_of_space(x, (*path, i))) for i, x in enumerate(space.spaces)]
        fields = {"index": ArraySpec((), "int64"), "options": _tuple_spec(options)}
        return _record_spec(fields, Codec(partial(_one_of_fields, len(options)), _one_of_sample))
    raise TypeError(
        f"{core.show(path)} is a {type(space).__name__} space, which has no spec. Take one from a "
        "sample instead: bt.spec_of(bt.collate([space.sample()]))."
    )


def _record_spec(fields: dict[str, Spec], codec: Codec) -> Spec:
    return FieldsSpec(tuple(sorted(fields.items())), is_tuple=False, cls=Batch, _codec=codec)


def _tuple_spec(items: list[Any]) -> Spec:
    return FieldsSpec(tuple(enumerate(items)), is_tuple=True, cls=tuple)


def _stacked_list_spec(item_space: Any, path: Path) -> Spec:
    """The spec of a list whose samples are *stacked*: one array for each field of the items."""
    codec = Codec(partial(_unstacked, item_space), partial(_stacked, item_space))
    return ListSpec(spec_of_space(item_space, path), _codec=codec)


def _graph_spec(space: Any, path: Path) -> Spec:
    fields = {"nodes": _stacked_list_spec(space.node_space, (*path, "nodes"))}
    if space.edge_space is not None:
        links = ListSpec(ArraySpec((2,), "int32"), _codec=Codec(_unchanged, _as_links))
        fields["edges"] = OptionalSpec(_stacked_list_spec(space.edge_space, (*path, "edges")))
        fields["edge_links"] = OptionalSpec(links)
    return _record_spec(fields, Codec(_graph_fields, _graph_sample))


# The codec functions. An encoder passes on a value that is a plain record already.


def _unchanged(value: Any) -> Any:
    return value


def _text(value: Any) -> str:
    """Encode a sample of a Text space."""
    if not isinstance(value, str):
        raise TypeError(f"a Text space holds strings, got {value!r}")
    return str(value)


def _in_order(keys: list[str], fields: dict[str, Any]) -> dict[str, Any]:
    """Decode a Dict: a Batch sorts its keys, and this restores the order of the space."""
    return {key: fields[key] for key in keys}


def _unstacked(item_space: Any, value: Any) -> Any:
    """Encode a stacked sample as its items. Gymnasium's `iterate` needs their number in advance."""
    from gymnasium import spaces

    if isinstance(item_space, spaces.Dict) and isinstance(value, dict):
        columns = [_unstacked(item_space[key], column) for key, column in value.items()]
        return [dict(zip(value, row)) for row in zip(*columns, strict=True)]
    if isinstance(item_space, spaces.Tuple) and isinstance(value, tuple):
        columns = [_unstacked(*pair) for pair in zip(item_space.spaces, value, strict=True)]
        return list(zip(*columns, strict=True))
    return value


def _stacked(item_space: Any, items: list[Any]) -> Any:
    """Decode a list of items as a stacked sample."""
    from gymnasium.vector import utils

    out: Any = utils.create_empty_array(item_space, len(items))
    return utils.concatenate(item_space, items, out) if items else out


def _as_links(links: list[Any]) -> Any:
    """Decode a Graph's `edge_links`, which have the shape [edges, 2] even if there are none."""
    return np.array(links, np.int32).reshape(-1, 2)


def _graph_fields(graph: Any) -> Any:
    """Encode a `GraphInstance` as a dict, without the fields that are None."""
    if not isinstance(graph, tuple):
        return graph
    fields = zip(("nodes", "edges", "edge_links"), graph, strict=True)
    return {key: value for key, value in fields if value is not None}


def _graph_sample(fields: dict[str, Any]) -> Any:
    from gymnasium.spaces import GraphInstance

    return GraphInstance(fields["nodes"], fields.get("edges"), fields.get("edge_links"))


def _one_of_fields(count: int, sample: Any) -> Any:
    """Encode a OneOf's `(index, value)` as `count` options, of which all others are None."""
    if not isinstance(sample, tuple):
        return sample
    index, value = sample
    if not 0 <= index < count:
        raise ValueError(f"the index {index} is not one of the {count} alternatives")
    return {"index": index, "options": tuple(value if i == index else None for i in range(count))}


def _one_of_sample(fields: dict[str, Any]) -> tuple[Any, Any]:
    return np.int64(fields["index"]), fields["options"][fields["index"]]
