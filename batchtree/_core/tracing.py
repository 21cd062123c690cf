"""Work that needs an array's values, and what becomes of it under a tracer."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from .. import _backends as backends
from .._backends import Array

P = ParamSpec("P")
R = TypeVar("R")


class UntraceableError(TypeError):
    """The result's shape, or a check, depends on values that a tracer does not have."""


def concrete(leaf: Any, what: str, instead: str) -> Array:
    """The values of a leaf on the host. `what` needs them; `instead` is the advice if it cannot."""
    if backends.is_traced(leaf):
        raise UntraceableError(
            f"{what} needs concrete values, so it cannot be traced (by torch.compile, vmap, "
            f"export or jax.jit). {instead}"
        )
    return backends.host(leaf)


def may_break_graph(fn: Callable[P, R]) -> Callable[P, R]:
    """Lets torch.compile run `fn` between two graphs when it cannot be traced.

    With `fullgraph=True` that is an error, which quotes the reason.
    """

    @wraps(fn)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return fn(*args, **kwargs)
        except UntraceableError as error:
            # After a break, torch.compile may run this frame as it is and still trace its callees.
            if not (backends.is_compiling() or "torch._dynamo" in sys.modules):
                raise
            reason = error.args[0]
        result: R = backends.TORCH.outside_graph(fn, reason)(*args, **kwargs)
        return result

    return wrapper
