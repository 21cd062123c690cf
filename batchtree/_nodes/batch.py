"""`Batch` and `record`."""

from collections.abc import ItemsView, KeysView, Mapping
from typing import Any

import numpy as np

from .._ops.coerce import fields_of, fill_batch, is_list
from .._ops.join import stack_records
from .._tree.paths import unknown_path
from .._tree.protocol import PUBLIC, BatchNode, kind_name
from .._tree.shapes import require_equal_lengths
from .base import Container, method


class Batch(Container, BatchNode):
    """An immutable tree of named arrays that share their first axis: the rows.

    `b.x`, `b["x"]`, `b["obs.pos"]` and `b["obs", "pos"]` read fields. Any other index selects
    rows, as in NumPy. `len(b)` counts rows, and iteration yields them. `==` compares by value, and
    `+ - * /` work field by field.

    Arrays and tensors are kept as they are, mappings become Batches, lists become arrays (a list
    of mappings or tensors is stacked), and tuples stay as structure. A Batch with a scalar in it
    is one *record*: it has no rows, and its lengths are not checked.

    Args:
        data: A mapping with string keys, a Batch, a dataclass instance, or a sequence of those,
            which is stacked.
        **fields: More fields.

    Raises:
        ValueError: If two fields differ in length.

    Examples:
        >>> b = bt.Batch(obs={"pos": np.zeros((3, 2))}, reward=[1.0, 0.5, 2.0])
        >>> len(b), b.obs.pos.shape
        (3, (3, 2))
        >>> b[b.reward >= 1].reward
        array([1., 2.])
    """

    def __init__(self, data: Any = None, /, **fields: Any) -> None:
        if self.__dict__:
            raise AttributeError("A Batch is immutable. Make a changed one with bt.update.")
        parts: list[Any] = []
        fill_batch(self, given_fields(data, fields), (), 0, parts)
        fix = "Give every field the same rows, or build one record with bt.record(...)."
        require_equal_lengths(self, parts, fix)

    @method
    def keys(self) -> KeysView[str]:
        """The names of the fields, sorted.

        Examples:
            >>> list(bt.Batch(reward=[1.0], action=[0]).keys())
            ['action', 'reward']
        """
        return self.__dict__.keys()

    @method
    def items(self) -> ItemsView[str, Any]:
        """The fields as `(name, value)` pairs, sorted by name.

        Examples:
            >>> list(bt.Batch(reward=[1.0]).items())
            [('reward', array([1.]))]
        """
        return self.__dict__.items()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Libraries probe for these all the time.
            raise AttributeError(f"There is no field '{name}'.")
        raise AttributeError(unknown_path(name, self.__dict__))


PUBLIC["Batch"] = Batch


def record(data: Any = None, /, **fields: Any) -> Batch:
    """A Batch whose lengths are not checked: one step, or one example inside `vmap`.

    It takes the same arguments as `Batch`.

    Examples:
        >>> step = bt.record(obs=np.zeros(4), action=np.zeros(2))
        >>> bt.stack([step, step, step]).obs.shape
        (3, 4)
    """
    batch = object.__new__(Batch)
    fill_batch(batch, given_fields(data, fields), (), 0, [])
    return batch


def given_fields(data: Any, fields: dict[str, Any]) -> Mapping[Any, Any]:
    """The fields that a constructor's arguments stand for. Keywords win, as in `dict`."""
    if "_batchtree_children" in fields:
        raise TypeError("A Batch is not a real dataclass. For dataclasses.replace, use bt.update.")
    if data is None:
        return fields
    own = data if type(data) is dict else fields_of(data)
    if own is None:
        own = _stacked(data).__dict__
    return {**own, **fields} if fields else own


def _stacked(data: Any) -> Any:
    is_objects = isinstance(data, np.ndarray) and data.dtype.kind == "O" and data.ndim == 1
    if is_list(data) or isinstance(data, tuple) or is_objects:
        others = [row for row in data if fields_of(row) is None]
        if not others:
            return stack_records(list(data), 0, "warn", None)
        got = f"a sequence with {kind_name(others[0])} in it"
    else:
        got = kind_name(data)
    raise TypeError(
        f"A Batch is made from a mapping, a dataclass instance or a sequence of those; got {got}. "
        "Give it a name, as in Batch(x=...)."
    )
