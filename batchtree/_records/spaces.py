"""Specs for Gymnasium's spaces. Gymnasium is imported only once the user has passed a space."""

import sys
from functools import partial
from typing import Any

import numpy as np

from .._nodes.batch import Batch
from .._ops.coerce import plain_key
from .._tree.paths import show
from .._tree.protocol import Path
from .spec import ArraySpec, Codec, FieldsSpec, ListSpec, OptionalSpec, Spec


def is_space(value: Any) -> bool:
    gymnasium = sys.modules.get("gymnasium")
    return gymnasium is not None and isinstance(value, gymnasium.Space)


def spec_of_space(space: Any, path: Path = ()) -> Spec:
    from gymnasium import spaces

    if isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
        dtype = np.dtype(space.dtype)
        decode = (
            dtype.type if isinstance(space, spaces.Discrete) else partial(np.asarray, dtype=dtype)
        )
        return ArraySpec(tuple(space.shape or ()), dtype.name, _codec=Codec(_unchanged, decode))
    if isinstance(space, spaces.Text):
        return ArraySpec((), "object", _codec=Codec(_text, _unchanged))
    if isinstance(space, spaces.Dict):
        keys = [plain_key(key, path) for key in space.spaces]
        fields = {key: spec_of_space(space[key], (*path, key)) for key in keys}
        return _record(fields, Codec(_unchanged, partial(_in_order, keys)))
    if isinstance(space, spaces.Tuple):
        return _tuple([spec_of_space(part, (*path, i)) for i, part in enumerate(space.spaces)])
    if isinstance(space, spaces.Sequence):
        if space.stack:
            return _stacked_list(space.feature_space, path)
        return ListSpec(spec_of_space(space.feature_space, path), _codec=Codec(_unchanged, tuple))
    if isinstance(space, spaces.Graph):
        return _graph_spec(space, path)
    if isinstance(space, spaces.OneOf):
        options = [OptionalSpec(spec_of_space(x, (*path, i))) for i, x in enumerate(space.spaces)]
        fields = {"index": ArraySpec((), "int64"), "options": _tuple(options)}
        return _record(fields, Codec(partial(_one_of_fields, len(options)), _one_of_sample))
    raise TypeError(
        f"{show(path)} is a {type(space).__name__} space, which has no spec. Take one from a "
        "sample instead: bt.spec_of(bt.collate([space.sample()]))."
    )


def _record(fields: dict[str, Spec], codec: Codec) -> Spec:
    return FieldsSpec(tuple(sorted(fields.items())), False, Batch, _codec=codec)


def _tuple(items: list[Any]) -> Spec:
    return FieldsSpec(tuple(enumerate(items)), True, tuple)


def _unchanged(value: Any) -> Any:
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a Text space holds strings, got {value!r}")
    return str(value)


def _in_order(keys: list[str], fields: dict[str, Any]) -> dict[str, Any]:
    return {key: fields[key] for key in keys}


def _stacked_list(item_space: Any, path: Path) -> Spec:
    codec = Codec(partial(_unstacked, item_space), partial(_stacked, item_space))
    return ListSpec(spec_of_space(item_space, path), _codec=codec)


def _unstacked(item_space: Any, value: Any) -> Any:
    """The items of a stacked sample. Gymnasium's `iterate` needs their number in advance."""
    from gymnasium import spaces

    if isinstance(item_space, spaces.Dict) and isinstance(value, dict):
        columns = [_unstacked(item_space[key], column) for key, column in value.items()]
        return [dict(zip(value, row)) for row in zip(*columns, strict=True)]
    if isinstance(item_space, spaces.Tuple) and isinstance(value, tuple):
        columns = [_unstacked(*pair) for pair in zip(item_space.spaces, value, strict=True)]
        return list(zip(*columns, strict=True))
    return value


def _stacked(item_space: Any, items: list[Any]) -> Any:
    from gymnasium.vector import utils

    out: Any = utils.create_empty_array(item_space, len(items))
    return utils.concatenate(item_space, items, out) if items else out


def _graph_spec(space: Any, path: Path) -> Spec:
    fields = {"nodes": _stacked_list(space.node_space, (*path, "nodes"))}
    if space.edge_space is not None:
        links = Codec(_unchanged, _as_links)
        fields["edges"] = OptionalSpec(_stacked_list(space.edge_space, (*path, "edges")))
        fields["edge_links"] = OptionalSpec(ListSpec(ArraySpec((2,), "int32"), _codec=links))
    return _record(fields, Codec(_graph_fields, _graph_sample))


def _as_links(links: list[Any]) -> Any:
    return np.array(links, np.int32).reshape(-1, 2)


def _graph_fields(graph: Any) -> Any:
    if not isinstance(graph, tuple):
        return graph
    fields = zip(("nodes", "edges", "edge_links"), graph, strict=True)
    return {key: value for key, value in fields if value is not None}


def _graph_sample(fields: dict[str, Any]) -> Any:
    from gymnasium.spaces import GraphInstance

    return GraphInstance(fields["nodes"], fields.get("edges"), fields.get("edge_links"))


def _one_of_fields(count: int, sample: Any) -> Any:
    if not isinstance(sample, tuple):
        return sample
    index, value = sample
    if not 0 <= index < count:
        raise ValueError(f"the index {index} is not one of the {count} alternatives")
    return {"index": index, "options": tuple(value if i == index else None for i in range(count))}


def _one_of_sample(fields: dict[str, Any]) -> tuple[Any, Any]:
    return np.int64(fields["index"]), fields["options"][fields["index"]]
