"""What `cat` and `stack` do about a field that only some of their inputs have."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Array, shape_of
from .._tree.engine import flatten
from .._tree.paths import show, show_all
from .._tree.protocol import (
    MaskedNode,
    Path,
    Sentinel,
    StaticNode,
    Tree,
    WrapperNode,
    children_of,
    is_leaf,
    make_masked,
)
from .casting import NameOf
from .fill import Fill
from .padding import check_spreading, spread
from .presence import home_leaf

CHOICES = ("warn", "fill", "mask", "drop", "raise")
_ADVICE = 'Choose with missing="fill", "mask", "drop" or "raise", or give a `fill`.'


#: Stands for a key that an input lacks.
ABSENT = Sentinel()
#: Stands for a field that is left out of the result.
DROPPED = Sentinel()


class MissingFieldWarning(UserWarning):
    """`cat` or `stack` filled a field that only some of the inputs have.

    Pass `missing=` or `fill=` to say what you want, and the warning goes away.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True) as caught:
        ...     warnings.simplefilter("always")
        ...     steps = bt.stack([{"t": 0}, {"t": 1, "cost": 2.5}])
        >>> caught[0].category is bt.MissingFieldWarning
        True
    """


class Gaps:
    """The `missing` and `fill` arguments of one join, and the fields that they were used for."""

    def __init__(
        self,
        missing: str,
        fill: Any,
        trees: Sequence[Tree],
        sizes: list[int],
        axis: int,
        name_of: NameOf,
    ) -> None:
        self.missing = "fill" if missing == "warn" and fill is not None else missing
        self.fill = fill
        self.trees = trees
        self.sizes = sizes
        self.axis = axis
        self.name_of = name_of
        self.filled: list[Path] = []

    def bridge(
        self,
        join_present: Callable[[], Tree],
        items: list[Tree],
        has: list[bool],
        inputs: list[int],
        path: Path,
        rank: int,
    ) -> Tree:
        """The joined field, with a row for every row of the inputs that lack it."""
        model = items[has.index(True)]
        lacking = [i for i, h in zip(inputs, has) if not h and self.sizes[i] != 0]
        if not lacking and not _holds_static(model):
            return join_present()
        sides = (
            f"{show(path)} is in {self.name_of(inputs[has.index(True)])} but not in "
            f"{self.name_of((lacking or [inputs[has.index(False)]])[0])}."
        )
        if any([h and _holds_static(item) for item, h in zip(items, has)]):
            raise ValueError(f"{sides} It holds a Static, which must be equal in every input.")
        if not any([h and len(flatten(item).leaves) > 0 for item, h in zip(items, has)]):
            return join_present()
        if self.missing == "drop":
            return DROPPED
        if self.missing == "raise":
            raise ValueError(f'{sides} Add it, or pass missing="fill", "mask" or "drop".')
        if self.axis != 0:
            raise ValueError(f'{sides} Filling needs axis=0: add it, or pass missing="drop".')
        joined = join_present()
        check_spreading(joined, sum([self.sizes[i] for i in inputs]), path)
        mask = self._row_mask(has, inputs, home_leaf(joined))
        full = spread(joined, mask, Fill(self.fill, *self.trees), path)
        if self.missing == "mask" and not isinstance(full, MaskedNode):
            shape = shape_of(flatten(full).leaves[0])[:rank]
            valid = backends.of(mask).broadcast_to(mask[(..., *[None] * (rank - 1))], shape)
            return make_masked(full, valid | False)  # A copy, as a broadcast view is read-only.
        # None among objects is a value like any other, and nothing was made up for it.
        is_objects = is_leaf(full) and backends.dtype_name(full) == "object"
        if not (is_objects and all([h or item is None for item, h in zip(items, has)])):
            self.filled.append(path)
        return full

    def _row_mask(self, has: list[bool], inputs: list[int], like: Array) -> Array:
        sizes = [self.sizes[i] for i in inputs]
        if like is None or not backends.is_traced(like):
            return backends.beside(np.repeat(has, sizes), like)
        backend = backends.of(like)
        return backend.concatenate(
            [backend.full((size,), h, like, "bool") for size, h in zip(sizes, has)], 0
        )

    def announce(self) -> None:
        if self.missing != "warn" or not self.filled:
            return
        message = f"Only some inputs have {show_all(self.filled)}"
        if backends.is_compiling():
            raise ValueError(f"{message}, and torch.compile cannot warn of filling. {_ADVICE}")
        message += f", so the other rows were filled with zeros. {_ADVICE}"
        warnings.warn(message, MissingFieldWarning, stacklevel=_caller_level())


def _holds_static(tree: Tree) -> bool:
    if isinstance(tree, WrapperNode):
        return _holds_static(tree.values)
    children = children_of(tree) or {}
    return isinstance(tree, StaticNode) or any([_holds_static(x) for x in children.values()])


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("batchtree."):
        level, frame = level + 1, frame.f_back
    return level
