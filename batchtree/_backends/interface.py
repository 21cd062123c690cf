"""The functions that every back end module provides."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


class Backend(Protocol):
    """One array library. Dtypes are passed by name; `like` gives the device."""

    NAME: str

    def is_traced(self, x: Array) -> bool:
        """Whether the values of `x` cannot be read."""

    def to_numpy(self, x: Array) -> Array:
        """The values on the host. Floats that NumPy lacks come as float32."""

    def asarray(self, x: Any, like: Array) -> Array:
        """A NumPy array, list, number or array of this library, beside `like`."""

    def dtype_name(self, x: Array) -> str: ...

    def nearest_dtype(self, name: str) -> str:
        """The dtype that the library gives when asked for `name`."""

    def working_dtype(self, name: str) -> str:
        """The dtype to compute in, which is `name` unless the library lacks kernels for it."""

    def astype(self, x: Array, name: str) -> Array: ...

    def detach(self, x: Array) -> Array: ...

    def full(self, shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
        """`value` everywhere, in the dtype of `like` unless one is named. None means blank."""

    def arange(self, size: int, like: Array) -> Array: ...

    def broadcast_to(self, x: Array, shape: Shape) -> Array: ...

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array: ...

    def stack(self, arrays: Sequence[Array], axis: int) -> Array: ...

    def where(self, condition: Array, a: Array, b: Array) -> Array: ...

    def reduce(self, op: str, x: Array, axis: int) -> Array:
        """One of "sum", "max", "min", "any" and "cumsum" along an axis."""

    def take_along(self, x: Array, positions: Array, axis: int) -> Array: ...

    def index(self, x: Array, parts: tuple[Any, ...]) -> Array:
        """`x[parts]` as NumPy does it, for None, ints, slices and integer arrays."""

    def put(self, x: Array, parts: tuple[Any, ...], value: Array) -> Array:
        """A copy of `x` with `value` at `parts`."""


class FastBackend(Backend, Protocol):
    """A library that checks its own indices on the host, so that kernels can run unchecked."""

    def suit_take(self, arrays: Sequence[Array]) -> bool:
        """Whether the fast gather kernel reads all of these in place. Callers may remember it."""

    def take_rows(self, arrays: Sequence[Array], rows: Any, all_suit: bool) -> list[Array] | None:
        """Fast gather; None if `rows` needs the general path."""
