"""`cat` and `stack`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, overload

from .._core.coerce import as_tree, stack_records
from .._core.join import join
from .._core.missing import CHOICES
from .._tree.arguments import require_choice
from .._tree.protocol import Node, kind_name

if TYPE_CHECKING:
    from .._nodes.base import Container
    from .._nodes.batch import Batch

C = TypeVar("C", bound="Container")
Missing: TypeAlias = Literal["warn", "fill", "mask", "drop", "raise"]


def as_inputs(trees: Any, function: str) -> list[Any]:
    """A list of the inputs. One tree in their place is a mistake, though it can be iterated."""
    if type(trees) is list:
        return trees
    if isinstance(trees, (Node, Mapping, str)) or not isinstance(trees, Iterable):
        raise TypeError(
            f"{function} takes a list or other iterable, got {kind_name(trees)}. Call it as "
            f"{function}([first, second])."
        )
    return list(trees)


@overload
def cat(trees: Iterable[C], axis: int = 0, *, missing: Missing = "warn", fill: Any = None) -> C: ...
@overload
def cat(
    trees: Iterable[Mapping[str, Any]],
    axis: int = 0,
    *,
    missing: Missing = "warn",
    fill: Any = None,
) -> Batch: ...
@overload
def cat(
    trees: Iterable[Any], axis: int = 0, *, missing: Missing = "warn", fill: Any = None
) -> Any: ...
def cat(trees: Iterable[Any], axis: int = 0, *, missing: Missing = "warn", fill: Any = None) -> Any:
    """The trees joined along an existing axis. No inputs give `Batch()`.

    Dtypes promote over all inputs, as in NumPy. Raggeds widen to the widest, and a plain field
    joins a Masked as all valid.

    Args:
        trees: Trees with rows.
        axis: The axis to join along.
        missing: What to do with a field that is absent, None or an empty Batch in only some
            inputs: "fill" it, "mask" it (it becomes a Masked), "drop" it or "raise". The default
            fills, and emits a `MissingFieldWarning` unless `fill` is given.
        fill: A scalar or `{path: scalar}`. By default zero, or None for objects.

    Examples:
        >>> old, new = bt.Batch(x=[1, 2]), bt.Batch(x=[3], cost=[0.5])
        >>> bt.to_list(bt.cat([old, new], missing="mask"))
        [{'cost': None, 'x': 1}, {'cost': None, 'x': 2}, {'cost': 0.5, 'x': 3}]
    """
    require_choice("missing", missing, CHOICES)
    inputs = [x if isinstance(x, Node) else as_tree(x) for x in as_inputs(trees, "cat")]
    return join(inputs, axis, False, missing, fill)


@overload
def stack(
    trees: Iterable[C], axis: int = 0, *, missing: Missing = "warn", fill: Any = None
) -> C: ...
@overload
def stack(
    trees: Iterable[Mapping[str, Any]],
    axis: int = 0,
    *,
    missing: Missing = "warn",
    fill: Any = None,
) -> Batch: ...
@overload
def stack(
    trees: Iterable[Any], axis: int = 0, *, missing: Missing = "warn", fill: Any = None
) -> Any: ...
def stack(
    trees: Iterable[Any], axis: int = 0, *, missing: Missing = "warn", fill: Any = None
) -> Any:
    """The trees joined along a new axis: records become rows, and `[N]` steps become `[T, N]`.

    The other arguments are those of `cat`. An empty dict is a row like any other.

    Examples:
        >>> steps = [{"t": 0}, {"t": 1, "cost": 2.5}]
        >>> bt.stack(steps, fill={"cost": np.nan}).cost
        array([nan, 2.5])
    """
    require_choice("missing", missing, CHOICES)
    return stack_records(as_inputs(trees, "stack"), axis, missing, fill)
