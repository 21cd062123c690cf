"""Registers the nodes with torch and JAX, whether those are imported before or after us."""

import importlib
import sys

from .. import _backends as backends
from .post_import import call_after_import

_LIBRARIES = ("torch", "jax")


def _connect(library: str) -> None:
    backends.load(library)
    importlib.import_module(f"{__name__}.{library}_hooks")  # Runs once, as any import does.


def register() -> None:
    """Register the nodes with whichever of torch and JAX are imported. Calling it again is safe.

    This happens by itself when either is imported, before or after batchtree. Call it only if an
    import system that bypasses `sys.meta_path` has loaded them.

    Examples:
        >>> import jax
        >>> bt.register()
        >>> jax.tree.leaves(bt.Batch(x=[1]))
        [array([1])]
    """
    for library in _LIBRARIES:
        if sys.modules.get(library) is not None:
            _connect(library)


def install() -> None:
    call_after_import(_LIBRARIES, _connect)
    register()
