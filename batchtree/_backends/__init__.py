"""One interface to NumPy, torch and JAX, so that each operation is written once.

A *back end* is a module of plain functions, one module for each library. `of(leaf)` finds it:

    backend = backends.of(x)
    backend.where(mask, x, backend.full((), 0, like=x))

A back end must:

- Have every function of the `Backend` protocol, with the meaning given there. The libraries differ
  in indexing, in kernels and in devices, and a back end hides that from the operations.
- Not import its library before the user has. torch and JAX are optional, and slow to import.
  `_interop` calls `load` once either is imported; until then no leaf can be one of its arrays.
- Work under its library's tracers (torch.compile, vmap, jax.jit), where values cannot be read.
  `is_traced` tells the operations when that is so.
- Name dtypes by strings, such as "float32", so that the rules in `dtypes` serve all libraries.
- Put new arrays on the device of the array given as `like`.

Whatever is no array, such as a number or a string, counts as NumPy's. The functions at the end of
this module take any leaf.
"""

import importlib
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

import numpy as np

from . import numpy_backend
from .dtypes import Array, Shape
from .numpy_backend import largest, smallest

P = ParamSpec("P")
R = TypeVar("R")


class Backend(Protocol):
    """What each back end module defines. An argument called `name` is the name of a dtype."""

    NAME: str

    def is_traced(self, x: Array) -> bool:
        """Whether the values of `x` cannot be read: it is traced, or held by other processes."""

    def may_need_gradient(self, x: Array) -> bool:
        """Whether a gradient could be taken through `x`, now or in a graph that is being made."""

    def to_numpy(self, x: Array) -> Array:
        """The values on the host. Floats that NumPy lacks come as float32."""

    def asarray(self, x: Any, like: Array) -> Array:
        """A NumPy array, list, number or array of this library, on the device of `like`.

        An upload does not wait for the device where that is safe. `x` may be changed at once.
        """

    def dtype_name(self, x: Array) -> str: ...

    def nearest_dtype(self, name: str) -> str:
        """The dtype that the library gives when asked for `name`."""

    def default_dtype(self, kind: str) -> str:
        """The dtype that the library gives a Python number of this kind: "b", "i", "f" or "c"."""

    def quotient_dtype(self, name: str) -> str:
        """The float dtype of a quotient, or a mean, of integers or bools."""

    def common_dtype(self, a: Array, b: Array) -> str | None:
        """The library's own dtype for a result of two numeric arrays; None if it has none."""

    def working_dtype(self, name: str) -> str:
        """The dtype to compute in, which is `name` unless the library lacks kernels for it."""

    def astype(self, x: Array, name: str) -> Array: ...

    def as_operand(self, x: Any, like: Array) -> Any:
        """A scalar in the form that is quickest to combine with many arrays like `like`."""

    def function(self, name: str) -> Callable[..., Any] | None:
        """The library's own array function of this name, such as "exp"; None if it has none."""

    def detach(self, x: Array) -> Array: ...

    def full(self, shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
        """`value` everywhere, in the dtype of `like` unless one is named. None means zeros."""

    def arange(self, size: int, like: Array) -> Array: ...

    def length_mask(self, lengths: Array, width: int) -> Array:
        """For each length, `width` bools that are true below it: 2 gives [True, True, False]."""

    def broadcast_to(self, x: Array, shape: Shape, /) -> Array: ...

    def reshape(self, x: Array, shape: Shape, /) -> Array:
        """`x.reshape(shape)`, for a shape with no -1 in it."""

    def concatenate(self, arrays: Sequence[Array], axis: int, /) -> Array: ...

    def stack(self, arrays: Sequence[Array], axis: int, /) -> Array: ...

    def where(self, condition: Array, a: Array, b: Array, /) -> Array: ...

    def zero_outside(self, mask: Array, x: Array) -> Array:
        """`where(mask, x, 0)`, in the dtype of `x`. NaN and gradients are stopped too."""

    def guard_gradient(self, mask: Array, x: Array) -> Array:
        """The values of `x`, all of them, with a gradient of zero wherever `mask` is false."""

    def note_guarded(self, x: Array, markers: tuple[Array, ...]) -> None:
        """Record, if possible, that a gradient in the padding of `x` reaches nothing real."""

    def which_lack_guards(self, operands: Sequence[Any], markers: tuple[Array, ...]) -> list[bool]:
        """For each operand, whether it may take a gradient, and has no record for these markers."""

    def traps_values(self) -> bool:
        """Whether the user has asked the library to raise at any NaN, to find where it arises."""

    def reduce(self, op: str, x: Array, axis: int | tuple[int, ...]) -> Array:
        """One of "sum", "prod", "mean", "max", "min", "any" and, along one axis, "cumsum".

        In the host's memory, also "argmax" and "argmin": the first extreme, or the first NaN.
        """

    def reduce_groups(self, op: str, x: Array, groups: Array, count: int) -> Array:
        """The "sum", "prod", "max" or "min" of the rows in each group, numbered below `count`.

        The extreme of an empty group is arbitrary.
        """

    def sum_sorted_groups(self, x: Array, groups: Array, count: int) -> Array:
        """The "sum" of `reduce_groups` for sorted `groups`, accurate even for a long group."""

    def has_twin(self, x: Array) -> Array:
        """For each value of a 1-d array, whether another value equals it."""

    def clip(self, x: Array, low: int, high: int, /) -> Array: ...

    def exp(self, x: Array, /) -> Array: ...

    def log(self, x: Array, /) -> Array: ...

    def argsort(self, x: Array) -> Array:
        """The stable order along the last axis, with NaN last."""

    def true_first(self, mask: Array) -> Array:
        """Along the last axis, the true positions in order, and then any positions."""

    def take_along(self, x: Array, positions: Array, axis: int, /) -> Array: ...

    def index(self, x: Array, parts: tuple[Any, ...]) -> Array:
        """`x[parts]` as NumPy does it, for None, ints, slices and integer arrays."""

    def put(
        self, arrays: Sequence[Array], parts: tuple[Any, ...], values: Sequence[Array]
    ) -> list[Array]:
        """A copy of each array with its value at `parts`: the rows picked, one row, or a scalar."""

    def copy(self, x: Array) -> Array:
        """The same values in new memory, which can be written."""

    def layout(self, x: Array) -> tuple[int, list[tuple[int, int]]]:
        """The address of the first value, and each axis's size and stride in bytes."""

    def has_no_views(self, x: Array) -> bool:
        """Whether each other array in the memory of `x` holds a Python reference to `x`."""

    def may_overwrite(self, x: Array, value: Array) -> bool:
        """Whether the library allows `overwrite` on `x` itself, and it cannot fail."""

    def overwrite(self, x: Array, parts: tuple[Any, ...], value: Array) -> Array:
        """`put` in the memory of `x`, which is given up.

        In `parts`, torch takes tensors but no reversed slice, and JAX NumPy arrays but no slice.
        """


class FastBackend(Backend, Protocol):
    """A library that checks its own indices on the host, so that kernels can run unchecked."""

    def are_constants(self, arrays: Sequence[Array]) -> bool:
        """A quick test that no array is traced or part of a gradient. If in doubt, False."""

    def share_with_numpy(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """NumPy views of the arrays; None if one of them needs the general `to_numpy`."""

    def suit_take(self, arrays: Sequence[Array]) -> bool:
        """Whether the fastest gather kernel suits every array. Callers may cache the answer."""

    def take_rows(self, arrays: Sequence[Array], rows: Any, all_suit: bool) -> list[Array] | None:
        """Each `x[rows]`; None if `rows` needs the general path. `all_suit` is `suit_take`'s."""


__all__ = ["Array", "Backend", "FastBackend", "Shape", "largest", "smallest"]

NUMPY: FastBackend = numpy_backend
PYTHON_NUMBERS = (bool, int, float, complex)

# The back end modules, or None. Plain globals are the cheapest thing for torch.compile to guard.
TORCH: Any = None
JAX: Any = None
#: Whether torch.compile is tracing this very call. It is asked all the time, so `load` puts
#: torch's own function here.
is_compiling: Callable[[], bool] = lambda: False  # noqa: E731


def load(library: str) -> Any:
    """The back end for "torch" or "jax", importing the library if need be."""
    global TORCH, JAX, is_compiling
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
        is_compiling = backend.is_compiling
    else:
        JAX = backend
    return backend


def refuse_compiling() -> None:
    """From now on, raise if torch.compile traces any function of ours."""
    global is_compiling
    is_compiling = load("torch").refuse_compiling()


def is_symbolic(value: Any) -> bool:
    """Whether `value` is a number that torch.export leaves open, such as a dynamic size."""
    return TORCH is not None and type(value) in TORCH.SYMBOLS and not TORCH.is_compiling()


def traceable(x: Any) -> Any:
    """`x`, but as a tensor if it is a NumPy array whose dtype torch.compile could not read."""
    if is_compiling() and isinstance(x, np.ndarray):
        return TORCH.as_tensor(x)
    return x


def of(leaf: Any) -> Backend:
    """The back end of a leaf; NumPy's for anything that is not an array."""
    if type(leaf) is np.ndarray:
        return NUMPY
    if TORCH is not None and isinstance(leaf, TORCH.ARRAY_TYPE):
        return TORCH  # type: ignore[no-any-return]
    if JAX is not None and isinstance(leaf, JAX.ARRAY_TYPE):
        return JAX  # type: ignore[no-any-return]
    return NUMPY


_NUMPY_TYPES = (np.ndarray, np.generic)


def is_array(leaf: Any) -> bool:
    """Whether `leaf` is an array of any library, or a NumPy scalar."""
    if type(leaf) is np.ndarray or (TORCH is not None and type(leaf) is TORCH.ARRAY_TYPE):
        return True
    if leaf is None or type(leaf) is int or type(leaf) is float:
        return False
    return of(leaf) is not NUMPY or isinstance(leaf, _NUMPY_TYPES)


def as_array(leaf: Any) -> Array:
    """An array as it is; a number, string or other object as a 0-d NumPy array."""
    if type(leaf) is np.ndarray or of(leaf) is not NUMPY or isinstance(leaf, np.ndarray):
        return leaf
    if isinstance(leaf, (np.generic, *PYTHON_NUMBERS)):
        return np.asarray(leaf)
    return numpy_backend.full((), leaf, None, "object")


def shape_of(leaf: Any) -> Shape:
    """The shape of an array; () for any other leaf."""
    # torch.compile cannot look for the attributes of a number that varies.
    if type(leaf) is float or type(leaf) is int:
        return ()
    shape = getattr(leaf, "shape", None)
    # A class, such as np.float32, has the attributes of its instances.
    if isinstance(shape, tuple) and not isinstance(leaf, type):
        return tuple(shape)
    return ()


def rank_of(leaf: Any) -> int:
    """`len(shape_of(leaf))`, written out for speed.

    Compare it with 0 to find a scalar: torch.compile cannot take `not shape` of symbolic sizes.
    """
    if type(leaf) is float or type(leaf) is int:
        return 0
    shape = getattr(leaf, "shape", None)
    if isinstance(shape, tuple) and not isinstance(leaf, type):
        return len(shape)
    return 0


def dtype_name(leaf: Any) -> str:
    """The name of a leaf's dtype. What is no array has the dtype that `as_array` gives it."""
    if type(leaf) is np.ndarray:
        return numpy_backend.NAMES.get(leaf.dtype) or numpy_backend.dtype_name(leaf)
    if TORCH is not None and type(leaf) is TORCH.ARRAY_TYPE:
        return TORCH.NAMES[leaf.dtype]  # type: ignore[no-any-return]
    backend = of(leaf)
    if backend is NUMPY and not isinstance(leaf, _NUMPY_TYPES):
        leaf = as_array(leaf)
    return backend.dtype_name(leaf)


def location(leaf: Array) -> Any:
    """A key that is equal for arrays of one library, on one device."""
    backend: Any = of(leaf)
    if backend is TORCH:
        return leaf.device
    if backend is JAX:
        return backend.location(leaf)
    return type(leaf)


def is_remote(leaf: Any) -> bool:
    """Whether `leaf` is a JAX array of which other processes hold a part."""
    return of(leaf).NAME == "jax" and bool(JAX.is_remote(leaf))


def is_abstract(leaf: Any) -> bool:
    """Whether `leaf` is a `jax.ShapeDtypeStruct`, which has a shape and a dtype but is no array."""
    return JAX is not None and isinstance(leaf, JAX.ABSTRACT_TYPE)


def ignores_strict_modes(fn: Callable[P, R]) -> Callable[P, R]:
    """Exempts `fn` from JAX's strict modes (see `jax_modes`). `fn` must not call users' code."""

    @wraps(fn)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_compiling() or JAX is None or not JAX.is_strict():
            return fn(*args, **kwargs)
        with JAX.standard_rules():
            return fn(*args, **kwargs)

    return wrapper


def is_traced(leaf: Any) -> bool:
    """Whether the leaf's values cannot be read. Under torch.compile, no leaf's can."""
    return is_compiling() or (type(leaf) is not np.ndarray and of(leaf).is_traced(leaf))


def is_on_accelerator(leaf: Any) -> bool:
    """Whether `leaf` is a tensor whose values can be read only by waiting for its device."""
    return of(leaf) is TORCH and not (is_compiling() or leaf.is_cpu or TORCH.is_traced(leaf))


def is_in_host_memory(leaf: Array) -> bool:
    """Whether the leaf is concrete, and on the CPU."""
    backend: Any = of(leaf)
    if backend is JAX:
        return not is_compiling() and bool(backend.is_on_host(leaf))
    return not is_traced(leaf) and (backend is NUMPY or bool(leaf.is_cpu))


def are_alike_on_host(a: Any, b: Any) -> bool:
    """Whether both are ordinary arrays of one library, concrete and on the CPU."""
    backend: Any = of(a)
    if backend is NUMPY:
        return type(a) is np.ndarray and type(b) is np.ndarray and not is_compiling()
    if backend is TORCH:
        return bool(TORCH.are_plain_on_host(a, b))
    return of(b) is JAX and is_in_host_memory(a) and is_in_host_memory(b)


def as_shared_numpy(leaf: Any) -> Array | None:
    """A NumPy array itself, or a NumPy view of a CPU tensor that needs no gradient; else None.

    NumPy can then do the work, and `to_library_of` gives the result back without a copy. Tensors of
    many axes are left out, since they may have a layout to keep.
    """
    if type(leaf) is np.ndarray:
        return None if is_compiling() else leaf
    if TORCH is None or not TORCH.are_plain_on_host(leaf, leaf) or leaf.ndim >= 4:
        return None
    return TORCH.lend_to_numpy(leaf)


def host(leaf: Any) -> Array:
    """The values of a concrete leaf as a NumPy array."""
    if type(leaf) is np.ndarray:
        return leaf
    backend = of(leaf)
    return as_array(leaf) if backend is NUMPY else backend.to_numpy(leaf)


def host_pair(a: Array, b: Array) -> tuple[Array, Array]:
    """`host` of two concrete arrays. Two of one shape and dtype on a GPU take one wait."""
    is_on_device = of(a) is TORCH and not a.is_cpu and of(b) is TORCH
    if is_on_device and (a.device, a.shape, a.dtype) == (b.device, b.shape, b.dtype):
        both = host(TORCH.stack([a, b], 0))
        return both[0, ...], both[1, ...]
    return host(a), host(b)


def to_library_of(x: Any, leaf: Any) -> Array:
    """An index, mask or list of lengths in the library and on the device of `leaf`."""
    if type(x) is np.ndarray and type(leaf) is np.ndarray:
        return x
    source, target = of(x), of(leaf)
    if source is target:
        if type(x) is np.ndarray or (source is TORCH and x.device == leaf.device):
            return x
    elif source is not NUMPY:  # From torch or JAX, the way to another library is through NumPy.
        if source.is_traced(x):
            raise TypeError(
                f"A traced {source.NAME} index or mask cannot be applied to {target.NAME} data. "
                f"Convert the tree with bt.to_{source.NAME} first, and set strings aside with "
                "bt.partition(tree, bt.is_numeric)."
            )
        x = source.to_numpy(x)
    return target.asarray(x, leaf)


class Portable:
    """An index or mask that many leaves use. It moves once to each library and device."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._by_location: dict[Any, Array] = {}

    def beside(self, leaf: Array) -> Array:
        """`to_library_of(self.array, leaf)`."""
        if type(leaf) is type(self.array) is np.ndarray:
            return self.array
        key = location(leaf)
        if key not in self._by_location:
            self._by_location[key] = to_library_of(self.array, leaf)
        return self._by_location[key]
