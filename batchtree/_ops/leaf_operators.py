"""A binary operator on two leaves, with the dtype that their own library gives the result.

Left alone, a library may silently wrap a number that a dtype cannot hold, or lack a kernel.
`plan_call` raises for what cannot be right, and converts the operands of the rest. `run_call` runs
that plan, by the rule for padding.

Dtypes are given by name. A *working dtype* is the one that a library computes in when it lacks
kernels for the result's: torch works on uint64 as int64, and on one-byte floats as float32.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import Backend, dtypes, rank_of, shape_of
from .._backends.dtypes import Array
from .._core import Path
from .layout import Layout
from .padding_rule import run_by_value
from .promotion import ValueType, as_python_number, dtype_of_number, promoted, type_of


class _Operator(NamedTuple):
    function: Callable[[Any, Any], Any]
    #: The kinds of dtype that it takes, in NumPy's letters.
    kinds: str
    #: For a comparison, the symbol that means the same with the sides swapped; else None.
    mirror: str | None = None


_ANY_KIND = "biufcMmOUSV"
_ORDERED_KINDS = "biufMmOUS"
OPERATORS = {
    "+": _Operator(operator.add, "biufcMm"),
    "-": _Operator(operator.sub, "biufcMm"),
    "*": _Operator(operator.mul, "biufcMm"),
    "/": _Operator(operator.truediv, "biufcMm"),
    "//": _Operator(operator.floordiv, "biufm"),
    "%": _Operator(operator.mod, "biufm"),
    "**": _Operator(operator.pow, "biufc"),
    "&": _Operator(operator.and_, "biu"),
    "|": _Operator(operator.or_, "biu"),
    "^": _Operator(operator.xor, "biu"),
    "==": _Operator(operator.eq, _ANY_KIND, "=="),
    "!=": _Operator(operator.ne, _ANY_KIND, "!="),
    "<": _Operator(operator.lt, _ORDERED_KINDS, ">"),
    "<=": _Operator(operator.le, _ORDERED_KINDS, ">="),
    ">": _Operator(operator.gt, _ORDERED_KINDS, "<"),
    ">=": _Operator(operator.ge, _ORDERED_KINDS, "<="),
}
EQUALITY = ("==", "!=")
#: The floats for which every library has all kernels. With each is the size of a *modest* number,
#: which the dtype has the range for, and which every library reads as it is.
_PLAIN_FLOATS = {"float16": 2**15, "bfloat16": 2**24, "float32": 2**24, "float64": 2**24}
_WHOLE_DIVISIONS = ("//", "%")
_BITWISE = ("&", "|", "^")


class LeafCall(NamedTuple):
    """An operator, and two operands for which the library gives the right result."""

    symbol: str
    left: Any
    right: Any
    #: The dtype to cast the result to, if it is worked out in another.
    cast: str | None = None


def plan_call(symbol: str, a: Any, b: Any, path: Path) -> LeafCall:
    """The call that gives `a <symbol> b`. Its symbol and its operands may differ from these."""
    if needs_no_plan(symbol, a, b):
        return LeafCall(symbol, a, b)
    a_type = type_of(a)
    b_type = type_of(b)
    types = [a_type, b_type]
    for x_type in types:
        if x_type.kind not in OPERATORS[symbol].kinds:
            raise no_such_operator(path, symbol, [x_type])

    # torch or JAX does the work if either side is theirs. `array` is a side in that library.
    torch_or_jax = [x.backend for x in types if x.backend not in (None, backends.NUMPY)]
    backend = torch_or_jax[0] if torch_or_jax else backends.NUMPY
    array = a if a_type.backend is backend else b
    if a_type.kind not in "biufc" or b_type.kind not in "biufc":
        if backend is backends.NUMPY:
            return LeafCall(symbol, a, b)
        return _never_equal(symbol, array, path, types)
    if a_type.backend is None and b_type.backend is None:  # Two Python numbers.
        return LeafCall(symbol, a, b)
    for x, x_type in zip((a, b), types):
        is_foreign = x_type.backend not in (None, backend)
        # Of another library's values, only a NumPy scalar can be used.
        if is_foreign and (x_type.backend is not backends.NUMPY or x.ndim > 0):
            raise core.library_mismatch(path, a, "the left side", b, "the right side")

    a, b = [_in_library_of(x, array, symbol, path) for x in (a, b)]
    if a_type.is_weak != b_type.is_weak:
        a, b = as_python_number(a), as_python_number(b)
    dtype = _promoted_dtype(symbol, a, b, path)
    if OPERATORS[symbol].mirror is not None:
        return _plan_comparison(symbol, a, b, dtype, path)
    return _plan_arithmetic(symbol, a, b, dtype, path)


def needs_no_plan(symbol: str, a: Any, b: Any) -> bool:
    """The commonest case, which needs no check: floats, with floats alike or a modest number."""
    if symbol in _BITWISE:
        return False
    # For these the number may come first too. torch would round `number / array` twice.
    if symbol in ("+", "-", "*") and (type(a) is float or type(a) is int):
        a, b = b, a
    modest = _PLAIN_FLOATS.get(backends.dtype_name(a)) if backends.is_array(a) else None
    if modest is None:
        return False
    if type(b) is float or type(b) is int:
        return bool(-modest <= b <= modest)
    return type(b) is type(a) and b.dtype == a.dtype


def _in_library_of(x: Any, array: Array, symbol: str, path: Path) -> Any:
    """`x`, or if it is a NumPy scalar beside a tensor or a JAX array, what that library sees."""
    if core.is_python_number(x) or backends.of(x) is backends.of(array):
        return x
    # JAX's arithmetic heeds the scalar's dtype. To torch, and in a comparison, it is just a number.
    if backends.of(array) is backends.JAX and OPERATORS[symbol].mirror is None:
        return core.number_beside(x[()], array, path)
    return x.item()


def _promoted_dtype(symbol: str, a: Any, b: Any, path: Path) -> str:
    """The dtype of the result or, for a comparison, the one that the sides are compared in.

    One side may be a Python number. Raises if that dtype lacks the operator.
    """
    array, other = a, b
    if core.is_python_number(a):
        array, other = b, a
    backend = backends.of(array)
    dtype: str | None
    if core.is_python_number(other):
        dtype = dtype_of_number(other, array)
    else:
        dtype = backend.common_dtype(a, b)
    subtracts_bools = symbol == "-" and dtype == "bool"
    if dtype is None or dtypes.kind(dtype) not in OPERATORS[symbol].kinds or subtracts_bools:
        raise no_such_operator(path, symbol, [type_of(a), type_of(b)])
    if symbol == "/" and dtypes.kind(dtype) in "biu":
        return backend.quotient_dtype(dtype)
    if backend is backends.TORCH and dtype == "bool" and symbol in ("**", *_WHOLE_DIVISIONS):
        return "int8"  # torch lacks these for two bools, so it follows NumPy.
    if backend is backends.TORCH and dtype == "uint64" and symbol in _WHOLE_DIVISIONS:
        # Worked out as int64, the largest values would count as negative.
        raise no_such_operator(path, symbol, [type_of(array)])
    return dtype


def _plan_arithmetic(symbol: str, a: Any, b: Any, dtype: str, path: Path) -> LeafCall:
    """The call for an operator that is no comparison, and whose result has this dtype."""
    array = b if core.is_python_number(a) else a
    backend = backends.of(array)
    if symbol == "**" and dtypes.kind(dtype) == "i" and core.is_python_number(b) and b < 0:
        raise ValueError(_negative_power_message(path))
    left, right = [_as_operand(x, backend, dtype, path) for x in (a, b)]
    working_dtype = backend.working_dtype(dtype)
    if symbol == "/" and backend is backends.TORCH and core.is_python_number(left):
        # torch would multiply the number by the reciprocal, which rounds twice.
        left = backend.full((), 1, right, working_dtype) * left
    if working_dtype != dtype:
        return LeafCall(symbol, left, right, cast=dtype)
    return LeafCall(symbol, left, right)


def _as_operand(x: Any, backend: Backend, dtype: str, path: Path) -> Any:
    """An array or a Python number in a form that the library takes, for a result in `dtype`.

    Raises for a value that `dtype` cannot hold.
    """
    working_dtype = backend.working_dtype(dtype)
    if not core.is_python_number(x):
        if backend is not backends.NUMPY and dtypes.kind(dtype) in "iu":
            x = promoted(x, dtype, path)
        if backend is not backends.TORCH:
            return x
        # torch lacks most kernels for its wider unsigned integers, and cannot subtract a bool.
        x_dtype = backends.dtype_name(x)
        lacks_kernels = working_dtype != dtype or backend.working_dtype(x_dtype) != x_dtype
        if lacks_kernels or x_dtype == "bool":
            return backend.astype(x, working_dtype)
        return x

    number_in_dtype = core.fit_number(x, dtype, path, "The number", is_stored=False)
    low, high = dtypes.LIMITS[backend.default_dtype("i")]
    if backend is backends.NUMPY or not isinstance(x, int) or low <= x <= high:
        return x
    # torch and JAX read a Python integer in their default dtype, where this one would overflow.
    if dtypes.kind(dtype) in "fc":
        return number_in_dtype
    if working_dtype != dtype:
        return x - 2**64  # The int64 that has the bits of this uint64.
    return np.asarray(x, dtype)


def _plan_comparison(symbol: str, array: Any, other: Any, dtype: str, path: Path) -> LeafCall:
    """The call for a comparison in `dtype`. The sides are swapped if the first is the number."""
    if core.is_python_number(array) or (type_of(array).is_weak and not type_of(other).is_weak):
        array, other = other, array
        symbol = str(OPERATORS[symbol].mirror)
    backend = backends.of(array)
    if _is_beyond_limits(other, dtype):
        if symbol in EQUALITY:
            return _never_equal(symbol, array, path, [])
        # The nearest limit gives the same answer: for uint8, `x < 300` is `x <= 255`.
        low, high = dtypes.LIMITS[dtype]
        if other > high:
            symbol, other = {"<": "<=", ">=": ">"}.get(symbol, symbol), high
        else:
            symbol, other = {">": ">=", "<=": "<"}.get(symbol, symbol), low
    if backend is backends.NUMPY:  # It compares signed with unsigned integers exactly.
        return LeafCall(symbol, array, other)

    if dtype in dtypes.TINY_FLOATS and core.is_python_number(other):
        # torch compares these as float32, so the number is rounded to their dtype first.
        other = backend.full((), other, array, dtype)
    elif backends.is_array(other):
        array_type, other_type = type_of(array), type_of(other)
        kinds = array_type.kind + other_type.kind
        if kinds == "iu":
            array, other = _as_two_signed(array, other, backend)
            return LeafCall(symbol, array, other)
        if kinds == "ui":
            other, array = _as_two_signed(other, array, backend)
            return LeafCall(symbol, array, other)
        if kinds in ("ii", "uu"):
            # The library would wrap a 0-d value that the other side's dtype cannot hold.
            wider = dtypes.promote(array_type.dtype, other_type.dtype) or dtype
            dtype = backend.nearest_dtype(wider)
    array, other = [_as_operand(x, backend, dtype, path) for x in (array, other)]
    if dtype == "uint64" and backend.working_dtype(dtype) != dtype:
        # As int64, the upper half of the values is negative. Flipping the top bit restores order.
        array, other = array ^ -(2**63), other ^ -(2**63)
    return LeafCall(symbol, array, other)


def _is_beyond_limits(value: Any, dtype: str) -> bool:
    """Whether `value` is a Python number that is above, or below, all the values of `dtype`."""
    if not isinstance(value, (int, float)) or value != value:
        return False
    low, high = dtypes.LIMITS.get(dtype, (-math.inf, math.inf))
    if low <= value <= high:
        return False
    has_inf = dtype not in dtypes.FORMATS or dtypes.FORMATS[dtype].has_inf
    return -math.inf < value < math.inf or not has_inf


def _as_two_signed(signed: Array, unsigned: Array, backend: Backend) -> tuple[Array, Array]:
    """Two signed arrays that compare as these do. The library would wrap or round one of these."""
    signed = backend.astype(signed, "int64")
    unsigned = backend.astype(unsigned, "int64")
    # A value that the cast has wrapped was above every signed one, so that pair becomes 0 and 1.
    has_wrapped = unsigned < 0
    return signed * ~has_wrapped, unsigned * ~has_wrapped + has_wrapped


def _never_equal(symbol: str, array: Array, path: Path, types: list[ValueType]) -> LeafCall:
    """`==` or `!=` for `array` and a value that no item can equal. Other operators raise."""
    if symbol not in EQUALITY:
        raise no_such_operator(path, symbol, types)
    all_false = backends.of(array).full(shape_of(array), False, array, "bool")
    return LeafCall(symbol, all_false, True)


def run_call(call: LeafCall, layout: Layout | None, path: Path) -> Any:
    """The result of a call on the values inside `layout`. Its padding may hold anything."""
    symbol, a, b, cast = call
    is_bad = None
    if symbol == "**" and cast is None and _may_be_negative_power(a, b):
        exponents_are_padded = layout is not None and b.ndim >= rank_of(a)
        mask = layout.mask() if layout is not None and exponents_are_padded else None
        is_bad = _refuse_negative_powers(b, mask, path)
    # torch raises for an integer divisor of 0.
    cleans = symbol in _WHOLE_DIVISIONS and rank_of(b) > 0 and type_of(b).kind in "biu"
    try:
        result = run_by_value(OPERATORS[symbol].function, [a, b], layout, cleans=cleans)
    except TypeError as error:
        raise no_such_operator(path, symbol, [type_of(a), type_of(b)]) from error
    if is_bad is not None:
        result = core.spoiled(result, backends.of(result).broadcast_to(is_bad, shape_of(result)))
    if cast is not None:
        result = backends.of(result).astype(result, cast)
    return result


def _may_be_negative_power(base: Any, exponent: Any) -> bool:
    """Whether integers are raised to an array of signed integers."""
    are_integers = type_of(base).kind in "biu" and type_of(exponent).kind == "i"
    return are_integers and backends.is_array(exponent)


def _refuse_negative_powers(exponents: Array, present: Array | None, path: Path) -> Array | None:
    """Raise if a present exponent is negative: torch and JAX would give a wrong integer.

    A traced check cannot always raise. It then returns flags of the results to spoil.
    """
    if backends.is_traced(exponents) or backends.is_traced(present):
        like = exponents if present is None else present
        is_negative = core.keep_present(backends.to_library_of(exponents < 0, like), present)
        return core.refuse_traced(is_negative, _negative_power_message(path))
    if core.keep_present(backends.host(exponents) < 0, present).any():
        raise ValueError(_negative_power_message(path))
    return None


def no_such_operator(path: Path, symbol: str, types: list[ValueType]) -> TypeError:
    """The error for one dtype, or a pair of them, that lacks an operator."""
    if len(types) > 1:
        what = f"dtypes {types[0].dtype} and {types[1].dtype}, which have"
    else:
        what = f"dtype {types[0].dtype}, which has"
    if not path:  # There is no field to set aside.
        fix = "Give it a dtype that has one."
    elif all([x.kind in "biufc" for x in types]):
        fix = "Cast the field, or leave it out with bt.drop."
    else:
        fix = "Set it aside with bt.partition(tree, bt.is_numeric)."
    return TypeError(f"{core.show(path)} has {what} no `{symbol}`. {fix}")


def _negative_power_message(path: Path) -> str:
    return (
        f"{core.show(path)} holds integers, which have no negative powers. Make the exponent a "
        "float."
    )
