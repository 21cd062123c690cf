"""`+`, `-`, `*` and `/` on trees, with NumPy's dtypes on every back end."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Backend, dtypes
from .._backends.dtypes import Array
from .._tree.casting import (
    ValueType,
    common_dtype,
    fit_number,
    is_python_number,
    library_mismatch,
    type_of,
)
from .._tree.padding import broadcastable, keep_present
from .._tree.paths import show
from .._tree.protocol import Node, Path, Tree
from .._tree.walks import RowsOrRecord
from .coerce import as_tree
from .map import Paired

#: For each symbol, Python's function and NumPy's, which can skip values.
_OPERATORS: dict[str, tuple[Callable[..., Any], np.ufunc]] = {
    "+": (operator.add, np.add),
    "-": (operator.sub, np.subtract),
    "*": (operator.mul, np.multiply),
    "/": (operator.truediv, np.true_divide),
}


def _is_scalar(value: Any) -> bool:
    if isinstance(value, Node):
        return False
    return is_python_number(value) or (backends.is_array(value) and not value.ndim)


def binary(symbol: str, a: Any, b: Any) -> Tree:
    """`a <symbol> b`, of which at least one is a node."""
    if backends.is_compiling():
        a, b = backends.traceable(a), backends.traceable(b)
    scalar_at = 1 if _is_scalar(b) else 0 if _is_scalar(a) else None
    if scalar_at is not None:
        paired = Paired([a if scalar_at else b])
        sides = list(paired.operands)
        sides.insert(scalar_at, [b if scalar_at else a] * len(sides[0]))
    elif all([isinstance(x, (Node, dict)) or backends.is_array(x) for x in (a, b)]):
        paired = Paired([as_tree(a), as_tree(b)])
        sides = paired.operands
        _check_shapes(paired)
    else:
        return NotImplemented
    lefts, rights, names = _converted(symbol, sides, scalar_at, paired.path)
    if paired.present is None and not names:
        function = _OPERATORS[symbol][0]
        return paired.rebuilt([function(x, y) for x, y in zip(lefts, rights)])
    present = paired.present or [None] * len(lefts)
    results = [
        _operate(symbol, lefts[n], rights[n], present[n], paired.path(n)) for n in range(len(lefts))
    ]
    for n, name in names.items():
        results[n] = backends.of(results[n]).astype(results[n], name) if name else results[n]
    return paired.rebuilt(results)


def torch_operator(func: Any, args: Sequence[Any]) -> Tree:
    """`binary`, if `func` is one of the tensor methods behind an operator."""
    # By identity: torch.compile does not find all of these functions as keys of a dict.
    for known, (symbol, is_reflected) in backends.TORCH.OPERATORS:
        if func is known and len(args) == 2:
            return binary(symbol, *(args[::-1] if is_reflected else args))
    raise TypeError(
        "torch's functions take tensors, not trees. Use ours, such as bt.cat and bt.stack, or "
        "bt.apply(fn, tree)."
    )


def _check_shapes(paired: Paired) -> None:
    sides, has_rows = RowsOrRecord("this arithmetic"), None
    for n, (a, b) in enumerate(paired.shapes or ()):
        long, short = (a, b) if len(a) >= len(b) else (b, a)
        if len(short) == 0:
            continue
        if long[len(long) - len(short) :] != short:
            raise ValueError(
                f"{show(paired.path(n))} has shape {a} on the left but {b} on the right. Give both "
                "the same shape, or make one side a record whose shapes are those of one row."
            )
        if (len(long) == len(short)) is not has_rows:
            has_rows = len(long) == len(short)
            sides.note(has_rows, paired.path(n))


def _converted(
    symbol: str, sides: list[Sequence[Any]], scalar_at: int | None, path_of: Callable[[int], Path]
) -> tuple[list[Any], list[Any], dict[int, str | None]]:
    """The left and right operands, each pair in one dtype.

    Also, for the pairs that need more than the bare operator: the dtype to cast their result to,
    or None if they are not both numeric.
    """
    lefts, rights = list(sides[0]), list(sides[1])
    both, names = (lefts, rights), {}
    leaves = [side for i, side in enumerate(both) if i != scalar_at]
    keys = zip(*[[(type(x), getattr(x, "dtype", None)) for x in side] for side in leaves])
    #: The types of array that need no conversion, and for each, the scalar made ready for it.
    ready: dict[Any, Any] = {}
    for n, key in enumerate(keys):
        if key in ready:
            if scalar_at is not None:
                both[scalar_at][n] = ready[key]
            continue
        given = lefts[n], rights[n]
        lefts[n], rights[n], name, backend = _operands(symbol, *given, path_of(n))
        if name is None or backend.working_dtype(name) != name:
            names[n] = name
            continue
        # JAX's weak types share their dtypes with others.
        if backend is backends.JAX or n + 1 == len(lefts):
            continue
        kept = [i for i in (0, 1) if given[i] is both[i][n] and backends.is_array(given[i])]
        if scalar_at is None:
            if len(kept) == 2:
                ready[key] = None
        elif 1 - scalar_at in kept:
            scalar = backend.as_operand(both[scalar_at][n], given[1 - scalar_at])
            ready[key] = both[scalar_at][n] = scalar
    return lefts, rights, names


def _operate(symbol: str, a: Any, b: Any, present: Array | None, path: Path) -> Any:
    """What this gives for absent values is arbitrary, but they have no other effect."""
    function, ufunc = _OPERATORS[symbol]
    if present is not None:
        arrays = [x for x in (a, b) if backends.is_array(x)]
        padded = arrays[0] if arrays[0].ndim >= arrays[-1].ndim else arrays[-1]
        backend = backends.of(padded)
        if backend is backends.NUMPY:  # It would warn of what the padding holds.
            function = partial(ufunc, out=None, where=broadcastable(present, padded))
        # The gradient of a sum does not depend on its terms. In any other, 0 * NaN would be NaN.
        elif symbol not in "+-" and any([backend.may_need_gradient(x) for x in arrays]):
            a, b = [
                keep_present(x, present, 1) if backends.is_array(x) and x.ndim == padded.ndim else x
                for x in (a, b)
            ]
    try:
        return function(a, b)
    except TypeError as error:
        names = [type_of(x).dtype for x in (a, b)]
        raise TypeError(
            f"{show(path)} has dtypes {names[0]} and {names[1]}, which have no `{symbol}`. Set it "
            "aside with bt.partition(tree, bt.is_numeric)."
        ) from error


def _operands(symbol: str, a: Any, b: Any, path: Path) -> tuple[Any, Any, str | None, Backend]:
    """Both sides converted, and the result's dtype (None to leave it to NumPy) and library."""
    left, right = _operand_type(a, symbol, path), _operand_type(b, symbol, path)
    if (left.backend is None and right.backend is None) or "M" in (
        left.kind.upper(),
        right.kind.upper(),
    ):
        return a, b, None, backends.NUMPY
    backend = (
        (right.backend or left.backend) if left.backend in (None, backends.NUMPY) else left.backend
    )
    assert backend is not None
    name = backend.nearest_dtype(_result_dtype(symbol, left, right, path))
    working, converted = backend.working_dtype(name), []
    for x, own in ((a, left), (b, right)):
        if own.backend is backend:
            converted.append(
                x if own.dtype == working and not own.is_weak else backend.astype(x, working)
            )
            continue
        if own.backend is not None:
            if x.ndim or own.backend is not backends.NUMPY:
                raise library_mismatch(path, a, "the left side", b, "the right side")
            x = x.item()  # A NumPy scalar is a number, and goes with any library.
        converted.append(fit_number(x, name, path, "The number"))
    return converted[0], converted[1], name, backend


def _operand_type(x: Any, symbol: str, path: Path) -> ValueType:
    own = type_of(x)
    if own.kind not in "biufcMm":
        raise TypeError(
            f"{show(path)} has dtype {own.dtype}, which has no `{symbol}`. Set it aside with "
            "bt.partition(tree, bt.is_numeric)."
        )
    return own


def _result_dtype(symbol: str, a: ValueType, b: ValueType, path: Path) -> str:
    name = common_dtype(a, b)
    if name is None or (name == "bool" and symbol == "-"):
        raise TypeError(
            f"{show(path)} has dtypes {a.dtype} and {b.dtype}, which have no `{symbol}`. Cast "
            "the field, or leave it out with bt.drop."
        )
    return "float64" if symbol == "/" and dtypes.kind(name) in "biu" else name


def negate(tree: Tree) -> Tree:
    paired, results = Paired([tree]), []
    for n, leaf in enumerate(paired.operands[0]):
        name = _operand_type(leaf, "-", paired.path(n)).dtype
        if dtypes.kind(name) in "bM":
            raise TypeError(
                f"{show(paired.path(n))} has dtype {name}, which has no `-`. Cast the field, or "
                "leave it out with bt.drop."
            )
        backend = backends.of(leaf)
        working = backend.working_dtype(name)
        is_direct = working == name
        results.append(-leaf if is_direct else backend.astype(-backend.astype(leaf, working), name))
    return paired.rebuilt(results)
