"""The rules for functions that work value by value. They take Batches and records too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends import dtypes, shape_of
from ..._core import Node, Path, Tree, Wrapper
from ..._ops.alike_tensors import PLAIN_TYPES, on_alike_tensors
from ..._ops.arithmetic import binary
from ..._ops.broadcast import map_broadcast
from ..._ops.coerce import as_tree, is_list
from ..._ops.index import read_keys
from ..._ops.layout import Layout
from ..._ops.padding_rule import run_by_value
from .call import Call, Rule

_NUMPY_BESIDE_TORCH = (
    "An operand holds a NumPy array, as a comparison of strings gives. Convert it with bt.to_torch."
)


def by_value(call: Call, *, cleans: bool = False, operand_count: int | None = None) -> Tree:
    """The library's own function on the bare values of its operands, which broadcast together.

    The operands are all the arguments that hold arrays, or the first `operand_count` of them. With
    `cleans`, the function meets no padding.
    """
    if call.is_torch and not cleans and operand_count is None:
        result = _on_alike_arguments(call)
        if result is not None:
            return result
    arguments = [*call.args, *call.kwargs.values()]
    positions = [i for i, x in enumerate(arguments[:operand_count]) if _is_operand(x)]
    if any([isinstance(x, Node) for i, x in enumerate(arguments) if i not in positions]):
        raise call.refusal(TypeError, "takes lists or optional values only as its first argument")

    def function(*arrays: Any) -> Any:
        filled = list(arguments)
        for i, array in zip(positions, arrays):
            filled[i] = array
        count = len(call.args)
        return call.function(*filled[:count], **dict(zip(call.kwargs, filled[count:])))

    def kernel(arrays: list[Any], layout: Layout | None, path: Path) -> Tree:
        try:
            result = run_by_value(function, arrays, layout, cleans=cleans)
        except Exception as error:
            if len(path) > 0:
                error.add_note(f"In {core.show(path)}.")
            if call.is_torch and any([type(x) is np.ndarray for x in arrays]):
                error.add_note(_NUMPY_BESIDE_TORCH)
            raise
        axes = () if layout is None else layout.axes
        if core.is_leaf(result) and shape_of(result)[: len(axes)] != axes:
            raise call.refusal(ValueError, "did not keep the axes that run over the items")
        return result

    return _split_if_several(
        map_broadcast(kernel, [as_tree(arguments[i]) for i in positions]), call
    )


def _on_alike_arguments(call: Call) -> Tree:
    """`on_alike_tensors`, for a call that has no array among its keyword arguments."""
    if len(call.kwargs) == 0:
        return on_alike_tensors(call.function, call.args)
    if not all([type(x) in PLAIN_TYPES for x in call.kwargs.values()]):
        return None
    return on_alike_tensors(partial(call.function, **call.kwargs), call.args)


def _is_operand(x: Any) -> bool:
    if isinstance(x, (Node, dict, tuple)) or backends.is_array(x):
        return True
    if x is None or core.is_python_number(x) or isinstance(x, (str, type)):
        return False
    return is_list(x) or core.is_registered_instance(x) or hasattr(type(x), "__array__")


def _split_if_several(result: Tree, call: Call) -> Any:
    """For a function that gives several arrays, such as `np.modf`: a wrapper of each."""
    several = core.inside_wrappers(result)
    if not isinstance(result, Wrapper) or not isinstance(several, tuple):
        return result
    if any([isinstance(core.inside_wrappers(x), tuple) for x in call.args]):
        return result  # The items were tuples already.
    return core.make_tuple(type(several), [read_keys(result, (i,)) for i in range(len(several))])


def by_value_of_first(call: Call) -> Tree:
    """For `isin` and its like, whose later arguments are tables that each value is looked up in."""
    return by_value(call, operand_count=1)


def by_clean_value(call: Call) -> Tree:
    """For a function that raises for some values, as an integer division does for 0."""
    return by_value(call, cleans=True)


def choice(call: Call) -> Tree:
    if len(call.args) + len(call.kwargs) < 3:
        fix = "Give it both sides. For positions, filter bt.lists.positions(lists)."
        raise call.refusal(TypeError, "cannot take a condition alone", fix)
    return by_value(call)


def activation(inplace_position: int) -> Rule:
    """For one of torch's that can work in place. A node is immutable, so it never does."""

    def rule(call: Call) -> Tree:
        if call.get(inplace_position, "inplace", False):
            call = call.replaced(inplace_position, "inplace", False)
        return by_value(call)

    return rule


def with_out_at(position: int) -> Rule:
    """For one of NumPy's that takes its `out` by position too."""

    def rule(call: Call) -> Tree:
        if call.get(position, "out") is not None:
            raise call.refusal(TypeError, "cannot take `out` for a node", "Use its result.")
        return by_value(call)

    return rule


def nan_to_num(call: Call) -> Tree:
    """NumPy's would write to its input if `copy` were false."""
    return by_value(call if call.is_torch else call.replaced(1, "copy", True))


def operator(symbol: str) -> Rule:
    """For the function form of an operator, which is how `array * node` arrives too."""

    def rule(call: Call) -> Tree:
        if len(call.args) != 2 or len(call.kwargs) > 0:  # As in `torch.add(a, b, alpha=2)`.
            return by_value(call, cleans="rounding_mode" in call.kwargs or symbol in ("//", "%"))
        a, b = [as_tree(x) if _is_operand(x) else x for x in call.args]
        # An array with rows cannot meet a Batch. A Batch's own `==` says why.
        result = NotImplemented
        if symbol not in ("==", "!=") or not _is_array_beside_batch(a, b):
            result = binary(symbol, a, b)
        if result is NotImplemented:
            what = f"cannot take {core.in_words(a)} and {core.in_words(b)}"
            hint = " For one bool, use bt.equal." if symbol in ("==", "!=") else ""
            raise call.refusal(TypeError, what, f"Pass fields, arrays or numbers.{hint}")
        return result

    return rule


def _is_array_beside_batch(a: Any, b: Any) -> bool:
    has_batch = any([core.children_of(x) is not None for x in (a, b)])
    others = [x for x in (a, b) if core.children_of(x) is None]
    return has_batch and any([isinstance(x, Wrapper) or len(shape_of(x)) > 0 for x in others])


def logic(symbol: str) -> Rule:
    """For `logical_and` and `logical_or`, which treat an absent value as `&` and `|` do."""

    def rule(call: Call) -> Tree:
        call.options(["other"], known=["other"])
        a, b = [as_tree(x) != 0 for x in (call.args[0], call.get(1, "other"))]
        return binary(symbol, a, b)

    return rule


# Methods that not every library has a function for. Each is written for arrays of any of them.


def own(function: Callable[..., Any]) -> Rule:
    """For a method that runs `function`, since the libraries' own are missing, or differ."""
    return lambda call: by_value(call.with_function(function))


def _library_function(x: Any, name: str) -> Any:
    return backends.of(x).function(name)


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    return _library_function(x, "clip")(x, min, max)


def round_to(x: Any, decimals: int = 0) -> Any:
    function = _library_function(x, "round")
    return function(x) if decimals == 0 else function(x, decimals=decimals)


def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    backend = backends.of(x)
    if not backends.is_array(value):
        value = backend.full((), core.fit_number(value, backend.dtype_name(x), (), "The value"), x)
    return backend.where(mask, backend.astype(value, backend.dtype_name(x)), x)


def relu(x: Any) -> Any:
    function = _library_function(x, "relu")
    return _library_function(x, "maximum")(x, 0) if function is None else function(x)


def rsqrt(x: Any) -> Any:
    function = _library_function(x, "rsqrt")
    return 1 / _library_function(x, "sqrt")(x) if function is None else function(x)


def sigmoid(x: Any) -> Any:
    function = _library_function(x, "sigmoid")
    if function is not None:
        return function(x)
    if dtypes.kind(backends.dtype_name(x)) != "f":
        x = x.astype("float64")
    # `1 / (1 + exp(-x))` would overflow for a large negative `x`.
    return _library_function(x, "exp")(-_library_function(x, "logaddexp")(0, -x))
