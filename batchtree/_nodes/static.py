"""`Static`."""

import reprlib
from typing import Any

from .._tree.protocol import StaticNode, static_key
from .base import Frozen

_BOUNDED = reprlib.Repr()
_BOUNDED.maxstring = _BOUNDED.maxother = 80


class Static(Frozen, StaticNode):
    """One hashable value for the whole batch, such as a task's name or a frame rate.

    It has no leaves, so it passes through indexing and through jit, where a new value means a new
    compile. It compares by type and value: `1`, `True` and `1.0` all differ. `cat` and `stack`
    need it to be equal in every input.

    Attributes:
        value: The value.

    Examples:
        >>> clips = bt.Batch(frames=np.zeros((8, 3)), fps=bt.Static(30))
        >>> clips[:2].fps.value
        30
    """

    def __init__(self, value: Any) -> None:
        if not _is_hashable(value):
            raise TypeError(
                f"A Static needs a hashable value, got a {type(value).__name__}. Use a tuple for a "
                "list, and an ordinary field for an array."
            )
        self.__dict__["value"] = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return NotImplemented
        return static_key(self.value) == static_key(other.value)

    def __hash__(self) -> int:
        return hash(static_key(self.value))

    def __repr__(self) -> str:
        return f"Static({_BOUNDED.repr(self.value)})"


def _is_hashable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all([_is_hashable(item) for item in value])
    if value is None or isinstance(value, (str, int, float)):
        return True
    if getattr(value, "shape", ()) != () and not isinstance(value, type):
        return False  # A tensor hashes by identity, and its `==` is not a bool.
    try:
        hash(value)
    except TypeError:
        return False
    return True
