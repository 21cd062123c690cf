"""`+`, `-`, `*` and `/` on trees, with NumPy's dtypes on every back end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _backends as backends
from .._backends import Backend, dtypes, rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .._tree.casting import fit_number, is_python_number, is_weak, library_mismatch, python_dtype
from .._tree.padding import broadcastable, keep_present
from .._tree.paths import show
from .._tree.protocol import Node, Path, Tree
from .._tree.walks import RowsOrRecord
from .coerce import as_tree
from .map import map_data

_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.true_divide}


def _is_scalar(value: Any) -> bool:
    return is_python_number(value) or (backends.is_array(value) and not value.ndim)


def binary(symbol: str, a: Any, b: Any) -> Tree:
    """`a <symbol> b`, of which at least one is a node."""
    a, b = backends.traceable(a), backends.traceable(b)
    operate = _Operator(symbol).combine
    if _is_scalar(b):
        return map_data(lambda path, x, present: operate(x[0], b, path, present), [a])
    if _is_scalar(a):
        return map_data(lambda path, x, present: operate(a, x[0], path, present), [b])
    if not all([isinstance(x, (Node, dict)) or backends.is_array(x) for x in (a, b)]):
        return NotImplemented
    sides = RowsOrRecord("this arithmetic")

    def combine(path: Path, leaves: Sequence[Any], present: Array | None) -> Any:
        left, right = leaves
        _check_shapes(shape_of(left), shape_of(right), path, sides)
        return operate(left, right, path, present)

    return map_data(combine, [as_tree(a), as_tree(b)])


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


class _Rule(NamedTuple):
    """How two types of operand combine."""

    backend: Backend
    #: The result's dtype; None to leave it to Python or NumPy, as for dates.
    dtype: str | None
    #: Whether each operand is an array that needs no conversion.
    is_ready: tuple[bool, bool]


class _Operator:
    """One operator over the leaves of a tree. Most leaves share a rule, so each is found once."""

    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        self.rules: dict[Any, _Rule] = {}

    def combine(self, a: Any, b: Any, path: Path, present: Array | None) -> Any:
        key = (_type_of(a), _type_of(b))
        rule = self.rules.get(key)
        if rule is None:
            rule = _rule_for(self.symbol, a, b, path)
            if rule.backend is not backends.JAX:  # Its weak types do not show in the key.
                self.rules[key] = rule
        backend, name, (a_is_ready, b_is_ready) = rule
        if name is None:
            return _operate_on_host(self.symbol, a, b, path, present)
        left = a if a_is_ready else _as_operand(a, backend, name, path, a, b)
        right = b if b_is_ready else _as_operand(b, backend, name, path, a, b)
        out = _operate(self.symbol, left, right, present)
        return out if a_is_ready or b_is_ready else _in_dtype(out, backend, name)


def _type_of(x: Any) -> Any:
    if isinstance(x, backends.PYTHON_NUMBERS):  # torch.compile cannot probe a symbolic one.
        return type(x)
    return type(x), getattr(x, "dtype", None)


def _rule_for(symbol: str, a: Any, b: Any, path: Path) -> _Rule:
    names = [_operand_dtype(x, symbol, path) for x in (a, b)]
    if (is_python_number(a) and is_python_number(b)) or not all(map(dtypes.is_number, names)):
        return _Rule(backends.NUMPY, None, (False, False))
    backend = backends.of(b if backends.of(a) is backends.NUMPY else a)
    name = backend.nearest_dtype(_result_dtype(symbol, (a, b), names, path))
    a_is_ready, b_is_ready = [
        own == name == backend.working_dtype(name) and backends.of(x) is backend and not is_weak(x)
        for x, own in zip((a, b), names)
    ]
    return _Rule(backend, name, (a_is_ready, b_is_ready))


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


def _as_operand(x: Any, backend: Backend, name: str, path: Path, a: Any, b: Any) -> Any:
    """`x`, which is `a` or `b`, ready to give a result of the dtype `name`."""
    if not is_python_number(x):
        if backends.of(x) is backend:
            return backend.astype(x, backend.working_dtype(name))
        if x.ndim or backends.of(x) is not backends.NUMPY:
            raise library_mismatch(path, a, "the left side", b, "the right side")
        x = x.item()  # A NumPy scalar is a number, and goes with any library.
    return fit_number(x, name, path, "The number")


def _in_dtype(out: Array, backend: Backend, name: str) -> Array:
    return out if backend.working_dtype(name) == name else backend.astype(out, name)


def _operate_on_host(symbol: str, a: Any, b: Any, path: Path, present: Array | None) -> Any:
    try:
        return _operate(symbol, a, b, present)
    except TypeError as error:
        names = [_operand_dtype(x, symbol, path) for x in (a, b)]
        raise TypeError(
            f"{show(path)} has dtypes {names[0]} and {names[1]}, which have no `{symbol}`. "
            "Set it aside with bt.partition(tree, bt.is_numeric)."
        ) from error


def _operate(symbol: str, a: Any, b: Any, present: Array | None) -> Any:
    """The operator. What it gives for absent values is arbitrary, but they cause nothing else."""
    if present is not None:
        padded = a if backends.is_array(a) and rank_of(a) >= rank_of(b) else b
        backend = backends.of(padded)
        if backend is backends.NUMPY:  # It would warn of what the padding holds.
            return _UFUNCS[symbol](a, b, out=None, where=broadcastable(present, padded))
        arrays = [x for x in (a, b) if backends.is_array(x)]
        # The gradient of a sum does not depend on its terms. In any other, 0 * NaN would be NaN.
        if symbol not in "+-" and any([backend.may_need_gradient(x) for x in arrays]):
            a, b = [_with_ones_for_padding(x, padded, present) for x in (a, b)]
    if symbol == "+":
        return a + b
    if symbol == "-":
        return a - b
    return a * b if symbol == "*" else a / b


def _with_ones_for_padding(x: Any, padded: Array, present: Array) -> Any:
    return keep_present(x, present, 1) if backends.is_array(x) and x.ndim == padded.ndim else x


def negate(tree: Tree) -> Tree:
    def negate_leaf(path: Path, leaves: Sequence[Any], present: Array | None) -> Any:
        name = _operand_dtype(leaves[0], "-", path)
        if dtypes.kind(name) in "bM":
            raise TypeError(
                f"{show(path)} has dtype {name}, which has no `-`. Cast the field, or leave it "
                "out with bt.drop."
            )
        backend = backends.of(leaves[0])
        working = backend.working_dtype(name)
        if working == name:
            return -leaves[0]
        return backend.astype(-backend.astype(leaves[0], working), name)

    return map_data(negate_leaf, [tree])
