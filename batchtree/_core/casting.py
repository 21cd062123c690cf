"""Changing dtypes without silently changing values.

Dtypes go by name ("float32"), which all libraries share. Their kinds are NumPy's letters: "b" for
bool, "i" and "u" for integers, "f" for floats, "c" for complex, and "M" and "m" for dates and time
spans. A `path` names the field in an error, and a `fix` is the advice that ends the message.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes
from .._backends.dtypes import Array
from .names import NameOf, Path, show
from .tracing import untraceable


def same_values(a: Array, b: Array) -> Array:
    """Where two NumPy arrays are exactly equal, whatever their dtypes. NaN equals NaN."""
    if a.dtype != b.dtype and a.dtype.kind == b.dtype.kind and a.dtype.kind in "Mm":
        # `==` would go to the finer unit, where a far date overflows. The coarser one is safe.
        fine, coarse = (a, b) if np.can_cast(b.dtype, a.dtype) else (b, a)
        rounded = fine.astype(coarse.dtype)
        return same_values(rounded, coarse) & same_values(rounded.astype(fine.dtype), fine)
    if a.dtype.kind in "biu" and b.dtype.kind in "biu":  # They hold no NaN.
        return a == b
    same = (a == b) | ((a != a) & (b != b))
    for ints, floats in ((a, b), (b, a)):
        if ints.dtype.kind in "iu" and ints.itemsize == 8 and floats.dtype.kind in "fc":
            # `==` rounded the integers to float64, so compare as integers too. The largest one
            # rounds up to a float that is out of range, and whose cast may give anything.
            real = floats.real.astype(np.float64)
            with np.errstate(invalid="ignore"):
                same &= (real.astype(ints.dtype) == ints) & (real < np.iinfo(ints.dtype).max)
    return same


def _always_exact(source: str, target: str) -> bool:
    if source in ("int64", "uint64"):  # They promote to float64, which has too few bits.
        return False
    return dtypes.promote(source, target) == target


def cast_exactly(x: Array, name: str, path: Path, fix: str, name_of: NameOf | None = None) -> Array:
    """`x` as the numeric dtype `name`. Floats may round; any other change of value raises.

    Traced values cannot be checked, so they take only float casts and promotions.
    """
    backend = backends.of(x)
    source, target = backend.dtype_name(x), backend.nearest_dtype(name)
    if source == target:
        return x
    if _always_exact(source, target):
        return backend.astype(x, target)
    source_kind, target_kind = dtypes.kind(source), dtypes.kind(target)
    if not dtypes.is_number(source) or (source_kind == "c" and target_kind != "c"):
        raise TypeError(f"{show(path)} has dtype {source}, which cannot become {target}. {fix}")
    may_round = source_kind in "fc" and target_kind in "fc"
    if backends.is_traced(x):
        promoted = dtypes.promote(source, target)
        is_promotion = promoted is not None and backend.nearest_dtype(promoted) == target
        # JAX narrows 64 bits to 32, which turns some promotions between integers into wrapping.
        could_wrap = target_kind not in "fc" and promoted != target
        if may_round or (is_promotion and not could_wrap):
            return backend.astype(x, target)
        raise untraceable(
            f"{show(path)} has dtype {source}, and under tracing its values cannot be checked "
            f"to fit {target}. Cast it yourself first."
        )
    before = np.asarray(on_host(x))
    with np.errstate(invalid="ignore", over="ignore"):
        changed = _out_of_range(before, target)
        if not may_round:
            # Checked on the host, since inside jax.jit even a constant's cast is traced.
            after = before.astype(target) if target in dtypes.NATIVE else _rounded(before, target)
            changed = changed | ~same_values(before, after)
    if changed.any():
        index = tuple(np.argwhere(changed)[0])
        value = before[index].item()
        where = f" in {name_of(int(index[0]))}" if name_of and index else ""
        raise ValueError(
            f"{show(path)} holds {value!r}{where}, which {target} cannot represent. {fix}"
        )
    return backend.astype(x, target)


def on_host(x: Any) -> Array:
    """A concrete leaf as a NumPy array. Floats that NumPy lacks, as bfloat16, become float32."""
    x = backends.host(x)
    name = backends.NUMPY.dtype_name(x)
    return x.astype(np.float32) if name in dtypes.FORMATS and name not in dtypes.NATIVE else x


def _out_of_range(x: Array, name: str) -> Array:
    """Where a float dtype would overflow, or lacks the infinity or NaN that `x` has."""
    limits = dtypes.FORMATS.get(name)
    if limits is None:
        return np.zeros((), bool)
    if x.dtype.kind == "c":
        return _out_of_range(x.real, name) | _out_of_range(x.imag, name)
    x = x.astype(np.result_type(x.dtype, np.float64))
    # A value within `margin` of a limit rounds to that limit.
    is_above = x - limits.high >= limits.margin
    if limits.low < 0:
        is_below = limits.low - x >= limits.margin
    else:  # The dtype has no sign.
        is_below = x < limits.low
    is_kept_inf = np.isinf(x) & limits.has_inf
    is_lost_nan = np.isnan(x) & (not limits.has_nan)
    return ((is_above | is_below) & ~is_kept_inf) | is_lost_nan


def _rounded(x: Array, name: str) -> Array:
    """Integers as float64, rounded to the precision of a float dtype that NumPy lacks."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    bits = dtypes.FORMATS[name].significant_bits if name in dtypes.FORMATS else 53
    return np.ldexp(np.round(fraction * 2**bits), exponent - bits)


def cast_like(x: Array, target: Array, path: Path) -> Array:
    """`x`, to be written into `target`: in its dtype, with no value changed."""
    name = backends.dtype_name(target)
    fix = "Cast the value, or give the field a wider dtype."
    if dtypes.is_number(name):
        return cast_exactly(x, name, path, fix)
    if x.dtype == target.dtype:
        return x
    if name == "object":
        return as_objects(x)
    source_kind, target_kind = x.dtype.kind, target.dtype.kind
    are_strings = {source_kind, target_kind} == {"T", "U"}  # Of variable and of fixed width.
    is_structured = target_kind == "V"
    if not is_structured and (source_kind in (target_kind, "O") or are_strings):
        try:
            cast = x.astype(target.dtype)
        except (TypeError, ValueError, OverflowError):
            cast = None
        if cast is not None and same_values(cast, x).all():
            return cast
    raise ValueError(f"{show(path)} needs dtype {target.dtype}, which cannot hold {x!r}. {fix}")


def cast_and_move(x: Array, target: Array, path: Path) -> Array:
    """`cast_like`, for an array that may be in another library or on another device.

    The cast comes first: Apple's GPUs take no float64, and JAX would narrow it with no check.
    """
    becomes_tensor = backends.of(target).NAME == "torch" and backends.of(x).NAME != "torch"
    if becomes_tensor and dtypes.is_number(backends.dtype_name(x)):
        x = backends.TORCH.from_numpy(backends.host(x))  # NumPy lacks some of torch's dtypes.
    return backends.to_library_of(cast_like(x, target, path), target)


def as_objects(x: Array) -> Array:
    if x.dtype.kind in "Mm":  # astype would turn nanoseconds into bare integers.
        return np.fromiter(x.flat, object, x.size).reshape(x.shape)
    return x.astype(object, copy=False)


def library_mismatch(path: Path, a: Any, a_name: str, b: Any, b_name: str) -> TypeError:
    first, second = backends.of(a).NAME, backends.of(b).NAME
    return TypeError(
        f"{show(path)} is a {first} value in {a_name} but a {second} value in {b_name}. Convert "
        f"one with bt.to_{first} or bt.to_{second}."
    )


def in_one_library(leaves: Sequence[Any], path: Path, name_of: NameOf) -> list[Array]:
    """The leaves as arrays. They must share a library and device, which Python numbers adopt."""
    arrays = [(i, x) for i, x in enumerate(leaves) if not is_python_number(x)]
    first_index, first = arrays[0] if arrays else (0, leaves[0])
    backend = backends.of(first)
    for i, leaf in arrays:
        if backends.of(leaf) is not backend:
            raise library_mismatch(path, first, name_of(first_index), leaf, name_of(i))
        if backend.NAME == "torch" and leaf.device != first.device:
            raise ValueError(
                f"{show(path)} is on {first.device} in {name_of(first_index)} but on "
                f"{leaf.device} in {name_of(i)}. Move one with bt.to_torch(tree, device=...)."
            )
    return [
        number_beside(x, first, path) if is_python_number(x) else backends.as_array(x)
        for x in leaves
    ]


def is_python_number(leaf: Any) -> bool:
    """Whether a leaf is a Python number, or a tracer's symbol for one, such as a dynamic size."""
    if isinstance(leaf, backends.PYTHON_NUMBERS):
        return not isinstance(leaf, np.generic)  # np.float64 is a subclass of float.
    return backends.is_symbolic(leaf)


def number_beside(number: Any, like: Any, path: Path) -> Array:
    """A Python or NumPy number as a 0-d array in the library of `like`."""
    backend = backends.of(like)
    if backend is backends.NUMPY:
        return np.asarray(number)
    if isinstance(number, np.generic):
        name, number = number.dtype.name, number.item()
    else:
        name = python_dtype(number)
    name = backend.nearest_dtype(name)
    return backend.full((), fit_number(number, name, path, "The number"), like, name)


def python_dtype(number: Any) -> str:
    if backends.is_symbolic(number):
        return "int64" if hasattr(type(number), "__index__") else "float64"
    if isinstance(number, int):
        return "bool" if isinstance(number, bool) else "int64"
    return "float64" if isinstance(number, float) else "complex128"


def fit_number(number: Any, name: str, path: Path, role: str, *, is_stored: bool = True) -> Any:
    """A Python number as the dtype will hold it, or an error. It reads no array, so it traces.

    As in `cast_exactly`, only a float may round. With `is_stored=False`, as for an operand of
    arithmetic, an integer may round to a float too. `role` names the number in an error.
    """
    kind = dtypes.kind(name)
    if backends.is_symbolic(number):
        return number
    if kind == "c" and isinstance(number, backends.PYTHON_NUMBERS):
        parts = (number.real, number.imag) if isinstance(number, complex) else (number, 0.0)
        return complex(*[_fit_real(x, name, path, role, is_stored=is_stored) for x in parts])
    if kind == "f" and isinstance(number, (int, float)):
        return _fit_real(number, name, path, role, is_stored=is_stored)
    if isinstance(number, (int, float)):
        low, high = dtypes.LIMITS[name]
        is_in_range = number == number and low <= number <= high  # NaN does not equal itself.
        if is_in_range and (isinstance(number, int) or number == int(number)):
            return bool(number) if kind == "b" else int(number)
    raise _does_not_fit(number, name, path, role)


def _fit_real(number: float, name: str, path: Path, role: str, *, is_stored: bool) -> float:
    """`fit_number` for a float dtype, or for one part of a complex number."""
    limits = dtypes.FORMATS.get(name, dtypes.FORMATS["float64"])
    # An ordinary float is only compared: torch.compile would make it a constant for any other use.
    # The compiler cannot order a NaN, so that is ruled out first.
    if number != number or not limits.low <= number <= limits.high:
        if isinstance(number, float) and not math.isfinite(number):
            dtype_has_it = limits.has_inf if math.isinf(number) else limits.has_nan
            if dtype_has_it:
                return number
        elif isinstance(number, float) or not is_stored:  # It may round to the limit.
            if limits.high < number < limits.high + limits.margin:
                return float(limits.high)
            if limits.low < 0 and limits.low - limits.margin < number < limits.low:
                return float(limits.low)
        raise _does_not_fit(number, name, path, role)
    if isinstance(number, float):
        return number
    if is_stored and _would_round(number, limits.significant_bits):
        raise ValueError(
            f"{role} {number} would be rounded in {show(path)}, which has dtype {name}. Pass a "
            "float, or give the field a wider dtype."
        )
    return float(number)


def _would_round(integer: int, significant_bits: int) -> bool:
    """Whether a float with so many significant bits cannot hold an integer exactly."""
    magnitude, limit = abs(integer), 1 << significant_bits
    if magnitude <= limit:
        return False
    # Trailing zero bits go into the exponent, so only the bits above them must fit.
    lowest_set_bit = magnitude & -magnitude  # Negating flips every bit above the lowest 1.
    return magnitude // lowest_set_bit >= limit


def _does_not_fit(number: Any, name: str, path: Path, role: str) -> ValueError:
    return ValueError(
        f"{role} {number!r} does not fit {show(path)}, which has dtype {name}. Use a value that "
        "the dtype can hold, or cast the field."
    )


def in_one_dtype(arrays: Sequence[Array], path: Path, name_of: NameOf) -> Sequence[Array]:
    """Arrays of one library, promoted over all of them as NumPy would."""
    first = arrays[0]
    if all([x.dtype == first.dtype for x in arrays]):
        return arrays
    backend = backends.of(first)
    names = [backend.dtype_name(x) for x in arrays]
    if backend is backends.NUMPY and not all([dtypes.is_number(name) for name in names]):
        if len({x.dtype.kind for x in arrays}) > 1 or first.dtype.kind == "V":
            return [as_objects(x) for x in arrays]  # A number beside a string stays a number.
        try:
            widest = np.empty((), np.result_type(*{x.dtype for x in arrays}))
        except (TypeError, OverflowError):
            raise TypeError(
                f"{show(path)} has the dtypes {', '.join(sorted(set(names)))}, which have none in "
                "common. Cast them to one."
            ) from None
        return [cast_like(x, widest, path) for x in arrays]
    # Floats first: promotion is not associative, and this order gives NumPy's answer. It does no
    # harm that they come again.
    floats = [i for i, name in enumerate(names) if dtypes.kind(name) in "fc"]
    order = floats + list(range(len(names)))
    promoted = names[order[0]]
    for i in order:
        common = dtypes.promote(promoted, names[i])
        if common is None:
            raise TypeError(
                f"{show(path)} has dtype {promoted} elsewhere but {names[i]} in {name_of(i)}, and "
                "they have no common dtype. Cast one of them."
            )
        promoted = common
    return [
        cast_exactly(x, promoted, path, f"It is in {name_of(i)}; give all of them one dtype.")
        for i, x in enumerate(arrays)
    ]


def is_null(leaf: Array) -> Array:
    """Where a leaf holds NaN, NaT or None."""
    if backends.dtype_name(leaf).startswith(("object", "String")):
        return np.vectorize(_is_null_object, otypes=[bool])(np.asarray(leaf, object))
    return leaf != leaf


def _is_null_object(item: Any) -> bool:
    return item is None or (isinstance(item, (float, np.generic)) and bool(item != item))
