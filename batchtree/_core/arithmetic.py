"""`+`, `-`, `*` and `/` on trees, with NumPy's dtypes on every back end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import Shape, dtypes, shape_of
from .._tree.paths import show
from .._tree.protocol import Node, Path, Tree
from .casting import fit_number, is_python_number, is_weak, library_mismatch, python_dtype
from .coerce import as_tree
from .mapping import map_data
from .pairing import RowsOrRecord


def _is_scalar(value: Any) -> bool:
    return is_python_number(value) or (backends.is_array(value) and not value.ndim)


def binary(symbol: str, a: Any, b: Any) -> Tree:
    """`a <symbol> b`, of which at least one is a node."""
    a, b = backends.traceable(a), backends.traceable(b)
    if _is_scalar(b):
        return map_data(lambda path, x: _combine(symbol, x[0], b, path), [a])
    if _is_scalar(a):
        return map_data(lambda path, x: _combine(symbol, a, x[0], path), [b])
    if not all([isinstance(x, (Node, dict)) or backends.is_array(x) for x in (a, b)]):
        return NotImplemented
    sides = RowsOrRecord("this arithmetic")

    def combine(path: Path, leaves: Sequence[Any]) -> Any:
        _check_shapes(shape_of(leaves[0]), shape_of(leaves[1]), path, sides)
        return _combine(symbol, leaves[0], leaves[1], path)

    return map_data(combine, [as_tree(a), as_tree(b)], broadcasts=True)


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


def _check_shapes(a: Shape, b: Shape, path: Path, sides: RowsOrRecord) -> None:
    long, short = (a, b) if len(a) >= len(b) else (b, a)
    if long[len(long) - len(short) :] != short:
        raise ValueError(
            f"{show(path)} has shape {a} on the left but {b} on the right. Give both the same "
            "shape, or make one side a record whose shapes are those of one row."
        )
    if len(short) > 0:
        sides.note(len(long) == len(short), path)


def _operand_dtype(x: Any, symbol: str, path: Path) -> str:
    name = python_dtype(x) if is_python_number(x) else backends.dtype_name(x)
    if dtypes.kind(name) not in "biufcMm":
        raise TypeError(
            f"{show(path)} has dtype {name}, which has no `{symbol}`. Set it aside with "
            "bt.partition(tree, bt.is_numeric)."
        )
    return name


def _result_dtype(symbol: str, operands: Sequence[Any], names: list[str], path: Path) -> str:
    """NumPy's result type, in which a Python number gives its kind but not its width."""
    weak = [is_weak(x) for x in operands]
    name = dtypes.promote(names[0], names[1])
    if weak[0] != weak[1]:
        number, strong = names if weak[0] else names[::-1]
        rank = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
        if rank[dtypes.kind(number)] <= rank[dtypes.kind(strong)]:
            name = strong
        elif dtypes.kind(strong) == "f":
            name = dtypes.promote(strong, "complex64")
    if name is None or (name == "bool" and symbol == "-"):
        raise TypeError(
            f"{show(path)} has dtypes {names[0]} and {names[1]}, which have no `{symbol}`. Cast "
            "the field, or leave it out with bt.drop."
        )
    return "float64" if symbol == "/" and dtypes.kind(name) in "biu" else name


def _combine(symbol: str, a: Any, b: Any, path: Path) -> Any:
    names = [_operand_dtype(x, symbol, path) for x in (a, b)]
    if (is_python_number(a) and is_python_number(b)) or not all(map(dtypes.is_number, names)):
        try:
            return _operate(symbol, a, b)
        except TypeError as error:
            raise TypeError(
                f"{show(path)} has dtypes {names[0]} and {names[1]}, which have no `{symbol}`. "
                "Set it aside with bt.partition(tree, bt.is_numeric)."
            ) from error
    name = _result_dtype(symbol, (a, b), names, path)
    backend = backends.of(b if backends.of(a) is backends.NUMPY else a)
    name = backend.nearest_dtype(name)
    if backend is not backends.NUMPY:  # A NumPy scalar is a number, and goes with any library.
        a, b = [
            x.item() if _is_scalar(x) and isinstance(x, (np.ndarray, np.generic)) else x
            for x in (a, b)
        ]
    if not (is_python_number(a) or is_python_number(b)) and backends.of(a) is not backends.of(b):
        raise library_mismatch(path, a, "the left side", b, "the right side")
    working = backend.working_dtype(name)
    a, b = [
        fit_number(x, name, path, "The number")
        if is_python_number(x)
        else backend.astype(x, working)
        for x in (a, b)
    ]
    out = _operate(symbol, a, b)
    return out if working == name else backend.astype(out, name)


def _operate(symbol: str, a: Any, b: Any) -> Any:
    if symbol == "+":
        return a + b
    if symbol == "-":
        return a - b
    return a * b if symbol == "*" else a / b


def negate(tree: Tree) -> Tree:
    def negate_leaf(path: Path, leaves: Sequence[Any]) -> Any:
        name = _operand_dtype(leaves[0], "-", path)
        if dtypes.kind(name) in "bM":
            raise TypeError(
                f"{show(path)} has dtype {name}, which has no `-`. Cast the field, or leave it "
                "out with bt.drop."
            )
        backend = backends.of(leaves[0])
        working = backend.working_dtype(name)
        return (
            -leaves[0]
            if working == name
            else backend.astype(-backend.astype(leaves[0], working), name)
        )

    return map_data(negate_leaf, [tree])
