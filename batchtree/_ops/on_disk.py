"""How operations hand a Dataset on to its own code, which is in a later layer."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from .._backends.dtypes import Shape
from .._core import Loadable, Tree, Windows


class OnDisk(Loadable):
    """The base of Dataset, whose rows are read when they are indexed."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError

    def subset(self, idx: Any) -> Self:
        raise NotImplementedError

    def _batchtree_pick(self, pick: Callable[[Tree], Tree]) -> Self:
        """A view of those fields that `pick` leaves in a tree of the rows."""
        raise NotImplementedError

    def _batchtree_parts(self) -> Iterator[Tree]:
        """All the rows, in parts that fit in memory."""
        raise NotImplementedError

    def _batchtree_reduce(self, op: str, axes: Shape | None, empty: Any, ddof: int) -> Tree:
        raise NotImplementedError

    def _batchtree_windows(self, at: Any, before: Any, after: Any, ends: Any) -> Windows:
        raise NotImplementedError
