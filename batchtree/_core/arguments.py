"""Checks of plain arguments."""

import operator
from typing import Any

from .. import _backends as backends


def as_int(value: Any, name: str, minimum: int | None = None) -> int:
    """An integer argument, checked. A symbolic size passes through unevaluated."""
    number: int = value
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(type(value), "__index__"):
            raise TypeError(f"`{name}` must be an integer, got {value!r}.")
        number = operator.index(value) if backends.is_array(value) else value
    if minimum is not None and number < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}, got {number}.")
    return number


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(choices)}; got {value!r}.")
