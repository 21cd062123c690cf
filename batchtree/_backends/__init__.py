"""Finds the back end of a leaf. torch and JAX count only once the user has imported them."""

import importlib
from typing import Any

import numpy as np

from . import numpy_backend
from .interface import Array, Backend, FastBackend, Shape

__all__ = ["Array", "Backend", "FastBackend", "Shape"]

NUMPY: FastBackend = numpy_backend
PYTHON_NUMBERS = (bool, int, float, complex)

# The back end modules, or None. Plain globals are the cheapest thing for torch.compile to guard.
TORCH: Any = None
JAX: Any = None


def load(library: str) -> Any:
    """The back end for "torch" or "jax", importing the library if need be."""
    global TORCH, JAX
    loaded = TORCH if library == "torch" else JAX
    if loaded is not None:
        return loaded
    try:
        importlib.import_module(library)
    except ImportError as error:
        raise ImportError(f"This needs {library}: pip install {library}") from error
    backend = importlib.import_module(f"{__name__}.{library}_backend")
    if library == "torch":
        TORCH = backend
    else:
        JAX = backend
    return backend


def is_compiling() -> bool:
    """Whether torch.compile is tracing this very call."""
    return TORCH is not None and TORCH.is_compiling()


def is_symbolic(value: Any) -> bool:
    """Whether `value` is a number that torch.export leaves open, such as a dynamic size."""
    return TORCH is not None and not TORCH.is_compiling() and isinstance(value, TORCH.SYMBOLS)


def traceable(x: Any) -> Any:
    """`x`, but a tensor for a NumPy value under torch.compile, which cannot read its dtype."""
    return TORCH.as_tensor(x) if is_compiling() and isinstance(x, np.ndarray) else x


def of(leaf: Any) -> Backend:
    """The back end of a leaf; NumPy's for anything that is not an array."""
    if TORCH is not None and isinstance(leaf, TORCH.ARRAY_TYPE):
        return TORCH  # type: ignore[no-any-return]
    if isinstance(leaf, np.ndarray):
        return NUMPY
    if JAX is not None and isinstance(leaf, JAX.ARRAY_TYPE):
        return JAX  # type: ignore[no-any-return]
    return NUMPY


def is_array(leaf: Any) -> bool:
    return of(leaf) is not NUMPY or isinstance(leaf, (np.ndarray, np.generic))


def as_array(leaf: Any) -> Array:
    """An array as it is; a number, string or other object as a 0-d NumPy array."""
    if is_array(leaf):
        return np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
    if isinstance(leaf, PYTHON_NUMBERS):
        return np.asarray(leaf)
    return numpy_backend.full((), leaf, None, "object")


def shape_of(leaf: Any) -> Shape:
    shape = getattr(leaf, "shape", None)
    return () if shape is None else tuple(shape)


def rank_of(leaf: Any) -> int:
    # Compare this with 0: torch.compile cannot take `not shape` when a size is symbolic.
    shape = getattr(leaf, "shape", None)
    return 0 if shape is None else len(shape)


def dtype_name(leaf: Any) -> str:
    return of(leaf).dtype_name(leaf if is_array(leaf) else as_array(leaf))


def is_traced(leaf: Any) -> bool:
    return is_compiling() or of(leaf).is_traced(leaf)


def host(leaf: Any) -> Array:
    """The values of a concrete leaf as a NumPy array."""
    return of(leaf).to_numpy(as_array(leaf))


def beside(x: Any, leaf: Any) -> Array:
    """An index, mask or list of lengths in the library and on the device of `leaf`."""
    source, target = of(x), of(leaf)
    if source is not target and source is not NUMPY:
        if source.is_traced(x):
            raise TypeError(
                f"A traced {source.NAME} index or mask cannot be applied to {target.NAME} data. "
                f"Convert the tree with bt.to_{source.NAME} first, and set strings aside with "
                "bt.partition(tree, bt.is_numeric)."
            )
        x = source.to_numpy(x)
    return target.asarray(x, leaf)
