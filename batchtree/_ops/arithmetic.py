"""The operators on trees, value by value, with each library's own dtypes.

`leaf_operators.plan_call` checks a pair of leaves and converts them as needed, and `run_call` then
gives the result. For trees with wrappers, `map_broadcast` finds those pairs.

Without wrappers, planning would cost more than the operator itself does on a small array. But most
leaves share a dtype that needs no conversion, so that is found out once for each dtype, and those
leaves get the bare operator. The others each keep their planned call, a *special call*.
"""

import datetime
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from numbers import Number
from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Shape
from .._core import Node, Path, Tree, Wrapper
from .alike_tensors import on_alike_tensors
from .broadcast import map_broadcast
from .broadcast_shapes import RowsOrRecords
from .coerce import as_tree
from .layout import Layout
from .leaf_operators import (
    OPERATORS,
    LeafCall,
    needs_no_plan,
    no_such_operator,
    plan_call,
    run_call,
)
from .logic import map_logic
from .padding_rule import run_by_value
from .paired import Paired, has_wrappers
from .promotion import type_of

#: Each function of one operand, and the kinds of dtype that it takes.
_UNARY: dict[str, tuple[Callable[[Any], Any], str]] = {
    "-": (operator.neg, "iufcm"),
    "~": (operator.invert, "biu"),
    "abs": (abs, "biufcm"),
}
#: The single values, besides arrays, that the items of a tree can be compared with.
_COMPARABLE = (str, bytes, Number, datetime.date, datetime.time, datetime.timedelta, Enum)


def is_single_value(value: Any) -> bool:
    """Whether `value` is one number, string, date or the like, to compare each item with."""
    if backends.is_array(value):
        return bool(value.ndim == 0)
    return isinstance(value, _COMPARABLE) or core.is_python_number(value)


@backends.ignores_strict_modes
def unary(symbol: str, tree: Tree) -> Tree:
    """`-tree`, `~tree` or `abs(tree)`, for the symbol "-", "~" or "abs"."""
    if not has_wrappers(tree):
        paired = Paired([tree])
        leaves = enumerate(paired.operands[0])
        return paired.rebuilt([_unary_leaf(symbol, x, paired.path(n)) for n, x in leaves])
    if symbol != "~":  # For `~`, untyped lists must first become flags.
        result = on_alike_tensors(lambda x: _unary_leaf(symbol, x, ()), [tree])
        if result is not None:
            return result

    def kernel(arrays: list[Any], layout: Layout | None, path: Path) -> Any:
        return run_by_value(lambda x: _unary_leaf(symbol, x, path), arrays, layout)

    return map_broadcast(kernel, [core.untyped_as_flags(tree) if symbol == "~" else tree])


def _unary_leaf(symbol: str, leaf: Any, path: Path) -> Any:
    function, kinds = _UNARY[symbol]
    leaf_type = type_of(leaf)
    if leaf_type.kind not in kinds:
        raise no_such_operator(path, symbol, [leaf_type])
    if symbol == "abs" and leaf_type.kind in "bu":  # These have no negative values.
        return leaf
    if symbol == "~" and type(leaf) is bool:  # In Python, `~True` is -2.
        return not leaf
    backend = backends.of(leaf)
    working_dtype = backend.working_dtype(leaf_type.dtype)
    if working_dtype != leaf_type.dtype:
        return backend.astype(function(backend.astype(leaf, working_dtype)), leaf_type.dtype)
    return function(leaf)


def binary(symbol: str, a: Any, b: Any) -> Tree:
    """`a <symbol> b`, of which at least one is a node. NotImplemented if the other cannot serve."""
    left = a.values if isinstance(a, Wrapper) else a
    right = b.values if isinstance(b, Wrapper) else b
    if needs_no_plan(symbol, left, right):
        result = on_alike_tensors(OPERATORS[symbol].function, (a, b))
        if result is not None:
            return result
    return _on_any_operands(symbol, a, b)


@backends.ignores_strict_modes
def _on_any_operands(symbol: str, a: Any, b: Any) -> Tree:
    if isinstance(a, Wrapper) and (isinstance(b, Wrapper) or type(b) is float or type(b) is int):
        return _with_wrappers(symbol, a, b)  # The usual operands in a model, which need no sorting.
    if backends.is_compiling():
        a, b = backends.traceable(a), backends.traceable(b)
    a_is_scalar, b_is_scalar = _is_scalar(a, symbol), _is_scalar(b, symbol)
    if not ((a_is_scalar or _is_tree(a)) and (b_is_scalar or _is_tree(b))):
        return NotImplemented
    a = a if a_is_scalar else as_tree(a)
    b = b if b_is_scalar else as_tree(b)
    if has_wrappers(a) or has_wrappers(b):
        return _with_wrappers(symbol, a, b)
    if b_is_scalar:
        return _with_scalar(symbol, a, b, scalar_is_left=False)
    if a_is_scalar:
        return _with_scalar(symbol, b, a, scalar_is_left=True)
    return _between_trees(symbol, a, b)


def _with_wrappers(symbol: str, a: Any, b: Any) -> Tree:
    def kernel(arrays: list[Any], layout: Layout | None, path: Path) -> Any:
        return run_call(plan_call(symbol, arrays[0], arrays[1], path), layout, path)

    if symbol in ("&", "|", "^"):
        a, b = core.untyped_as_flags(a), core.untyped_as_flags(b)
    if symbol in ("&", "|"):
        return map_logic(symbol, kernel, [a, b])
    return map_broadcast(kernel, [a, b])


def _is_scalar(value: Any, symbol: str) -> bool:
    """Whether an operand is a single value, which goes with every leaf of the other side."""
    if isinstance(value, Node):
        return False
    if core.is_python_number(value) or (backends.is_array(value) and value.ndim == 0):
        return True
    is_comparison = OPERATORS[symbol].mirror is not None
    return is_comparison and isinstance(value, _COMPARABLE)


def _is_tree(x: Any) -> bool:
    """Whether an operator takes `x` as a tree. It takes no list or tuple."""
    return isinstance(x, (Node, dict)) or backends.is_array(x) or core.is_registered_instance(x)


def _with_scalar(symbol: str, tree: Tree, scalar: Any, *, scalar_is_left: bool) -> Tree:
    """`tree <symbol> scalar`, or `scalar <symbol> tree`."""
    paired = Paired([tree])
    leaves = paired.operands[0]
    scalars = [scalar] * len(leaves)
    special_calls = {}
    # For each class and dtype that takes the bare operator, the scalar in its quickest form.
    scalar_by_type: dict[Any, Any] = {}
    for n, leaf in enumerate(leaves):
        dtype = getattr(leaf, "dtype", None)
        key = (type(leaf), dtype)
        if key not in scalar_by_type:
            if scalar_is_left:
                call = plan_call(symbol, scalar, leaf, paired.path(n))
                planned_scalar, planned_leaf = call.left, call.right
            else:
                call = plan_call(symbol, leaf, scalar, paired.path(n))
                planned_leaf, planned_scalar = call.left, call.right
            is_last = n == len(leaves) - 1  # Then no leaf could reuse the plan.
            if is_last or planned_leaf is not leaf or not _is_reusable(call, symbol, leaf, dtype):
                special_calls[n] = call
                continue
            scalar_by_type[key] = backends.of(leaf).as_operand(planned_scalar, leaf)
        scalars[n] = scalar_by_type[key]

    if scalar_is_left:
        return _run_all(symbol, scalars, leaves, special_calls, paired)
    return _run_all(symbol, leaves, scalars, special_calls, paired)


def _between_trees(symbol: str, a: Tree, b: Tree) -> Tree:
    """`a <symbol> b`, for trees of one structure. One may be a record, which serves every row."""
    paired = Paired([a, b])
    if paired.shapes is not None:
        _require_rows_or_record(paired.shapes, paired)

    lefts, rights = paired.operands
    special_calls = {}
    # The classes and dtypes of the pairs that take the bare operator.
    bare_types = set()
    for n, (left, right) in enumerate(zip(lefts, rights)):
        right_dtype = getattr(right, "dtype", None)
        key = (type(left), getattr(left, "dtype", None), type(right), right_dtype)
        if key not in bare_types:
            call = plan_call(symbol, left, right, paired.path(n))
            is_last = n == len(lefts) - 1
            is_converted = call.left is not left or call.right is not right
            if is_last or is_converted or not _is_reusable(call, symbol, left, right_dtype):
                special_calls[n] = call
            else:
                bare_types.add(key)
    return _run_all(symbol, lefts, rights, special_calls, paired)


def _require_rows_or_record(all_shapes: list[Sequence[Shape]], paired: Paired) -> None:
    """Check each pair of shapes, unless all plainly fit: one side is the other less some axes."""
    gap = len(all_shapes[0][0]) - len(all_shapes[0][1])
    if all([a[gap:] == b if gap >= 0 else a == b[-gap:] for a, b in all_shapes]):
        return
    rule = RowsOrRecords(2)
    for n, (a, b) in enumerate(all_shapes):
        if len(a) > 0 and len(b) > 0:  # A scalar goes with anything.
            rule.check((a, b), paired.path(n))


def _is_reusable(call: LeafCall, symbol: str, leaf: Any, dtype: Any) -> bool:
    """Whether a call planned for `leaf` shows that later leaves like it take the bare operator.

    They would be recognised by `dtype`, the `dtype` attribute of an operand. Python's numbers have
    none, and JAX's weak types share theirs with other arrays.
    """
    if dtype is None or backends.of(leaf) is backends.JAX:
        return False
    return call.symbol == symbol and call.cast is None


def _run_all(
    symbol: str,
    lefts: Sequence[Any],
    rights: Sequence[Any],
    special_calls: dict[int, LeafCall],
    paired: Paired,
) -> Tree:
    """The tree of results: the special call for each pair that has one, else the bare operator."""
    if not special_calls:
        function = OPERATORS[symbol].function
        return paired.rebuilt([function(left, right) for left, right in zip(lefts, rights)])
    results = []
    for n, (left, right) in enumerate(zip(lefts, rights)):
        call = special_calls[n] if n in special_calls else LeafCall(symbol, left, right)
        results.append(run_call(call, None, paired.path(n)))
    return paired.rebuilt(results)
