"""Static types for functions whose result is of the same type as their first argument.

A mapping is the exception: it comes back as a Batch. The decorators do nothing at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

if TYPE_CHECKING:
    from .._nodes.batch import Batch


P = ParamSpec("P")
T = TypeVar("T")


class KeepsType(Protocol[P]):
    @overload
    def __call__(self, tree: Mapping[str, Any], *args: P.args, **kwargs: P.kwargs) -> Batch: ...
    @overload
    def __call__(self, tree: T, *args: P.args, **kwargs: P.kwargs) -> T: ...


def keeps_type(fn: Callable[Concatenate[Any, P], Any]) -> KeepsType[P]:
    return fn  # type: ignore[return-value]
