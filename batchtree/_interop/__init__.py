"""All that leans on another library's internals.

The nodes are registered with torch, JAX, Flax and multiprocessing, whether those are imported
before or after us. Each has a module here, such as `torch_hooks`, whose import does the work.
"""

import importlib
import sys
import warnings
from typing import Any, TypeVar, overload

from .. import _backends as backends
from . import dataclass_view as dataclass_view
from .classes import register_class
from .import_hook import call_after_import

T = TypeVar("T")

#: The module here that registers the nodes with each module of another library.
_HOOKS = {
    "torch": "torch_hooks",
    "torch._dynamo": "dynamo_patches",
    "jax": "jax_hooks",
    "flax": "flax_hooks",
    "multiprocessing.reduction": "multiprocessing_hooks",
}


def _register_with(library: str) -> None:
    """Load the back end and the hooks for a library that has been imported, or else warn."""
    try:
        if library in ("torch", "jax"):
            backends.load(library)
        importlib.import_module(f"{__name__}.{_HOOKS[library]}")  # Runs once, as any import does.
    except Exception as error:  # This runs inside the user's own import, which must not fail.
        warnings.warn(
            f"batchtree could not register its nodes with this version of {library} ({error!r}). "
            f"Its own functions still work, but {library}'s transforms and loaders may not take a "
            f"Batch. Upgrade batchtree, or use another version of {library}.",
            RuntimeWarning,
            stacklevel=2,
        )


@overload
def register(cls: None = None, /) -> None: ...
@overload
def register(cls: type[T], /) -> type[T]: ...
def register(cls: Any = None, /) -> Any:
    """Make a dataclass a node that keeps its type, and return it. Calling it again is safe.

    The class becomes a pytree in torch and JAX, unless they know it already. Fields that JAX or
    Flax mark as static stay static. Results are made without `__init__` and `__post_init__`. As a
    decorator, it goes above all others.

    With no class, it registers the nodes with whichever of torch and JAX are imported. That happens
    by itself, unless an import system that bypasses `sys.meta_path` has loaded them.

    Raises:
        TypeError: If `cls` is not a dataclass, or is also a dict, a list or a tensorclass.

    Examples:
        >>> from dataclasses import dataclass
        >>> @bt.register
        ... @dataclass(frozen=True)
        ... class State:
        ...     t: np.ndarray
        >>> bt.where(np.array([False, True]), State(t=0), State(t=np.array([5, 6])))
        State(t=array([5, 0]))
    """
    if cls is not None:
        register_class(cls)
    for library in _HOOKS:
        if sys.modules.get(library) is not None:
            _register_with(library)
    return cls


def install() -> None:
    """Register the nodes with each library: now if it is imported, and else once it is."""
    call_after_import(_HOOKS, _register_with)
    register()
