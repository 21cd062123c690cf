"""How a call gets from NumPy, from torch, or from a method to its row of the table.

Nothing falls through to the padded array: a function that is not in the table raises.
"""

import operator
from typing import Any, NoReturn

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._core import Container, Node, Wrapper
from ..attach import attach
from .by_value import by_value
from .call import HOW_TO_GO_ON, Call, Rule
from .table import ROWS

_NUMPY_RULES = {operator.attrgetter(x)(np): row.rule for row in ROWS for x in row.numpy.split()}
# By name: under torch.compile, an operator may arrive as another function than it does eagerly.
_TORCH_RULES = {name: row.rule for row in ROWS for name in row.torch.split()}

#: What the libraries call the first argument of the functions in the table.
_FIRST_ARGUMENTS = ("input", "a", "x", "x1", "m", "arr", "tensor", "tensors", "arrays", "condition")
#: NumPy's arrays and scalars run their operators through these, for a node of any library.
_OPERATOR_UFUNCS = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.matmul),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
}
#: Functions of ours that do the same as some unknown ones, for any node.
_SAME = {**dict.fromkeys(("equal", "array_equal"), "bt.equal"), "allclose": "bt.allclose"}
#: Functions that do, for lists, what some unknown ones are used for.
_INSTEAD = {
    "__getitem__": "F.embedding(ids, table) to look up rows",
    **dict.fromkeys(("reshape", "flatten", "ravel"), "bt.reshape, bt.lists.flatten or bt.pack"),
    **dict.fromkeys(("repeat", "repeat_interleave"), "bt.lists.repeat"),
    **dict.fromkeys(("take", "index_select"), "bt.lists.take"),
    **dict.fromkeys(("scatter_add", "scatter_reduce", "index_add"), "bt.lists.scatter"),
}


def _run(rule: Rule, name: str, function: Any, is_torch: bool, args: Any, kwargs: Any) -> Any:
    if not kwargs:
        return rule(Call(name, function, is_torch, tuple(args), {}))
    kwargs = dict(kwargs)
    if kwargs.pop("out", None) is not None:
        raise TypeError(f"{name} cannot take `out` for a node, which is immutable. Use its result.")
    if kwargs.pop("where", None) is not None:
        raise TypeError(f"{name} cannot take `where` for a node. Choose the values with np.where.")
    if len(args) == 0:
        first = [key for key in kwargs if key in _FIRST_ARGUMENTS] or list(kwargs)
        args = (kwargs.pop(first[0]),)
    return rule(Call(name, function, is_torch, tuple(args), kwargs))


def _unknown_function_error(name: str, node_class: type) -> TypeError:
    short_name = name.split(".")[-1]
    if short_name in _SAME:
        fix = f"Use {_SAME[short_name]}."
    elif not issubclass(node_class, Wrapper):
        fix = "Pass a field, or use bt.apply(fn, tree) for each field."
    elif short_name in _INSTEAD:
        fix = f"Use {_INSTEAD[short_name]}. {HOW_TO_GO_ON}"
    else:
        fix = HOW_TO_GO_ON
    return TypeError(f"{name} cannot take a {node_class.__name__}. {fix}")


def _in_numpy(value: Any) -> Any:
    """An argument with each node's leaves converted as NumPy's functions convert any array."""
    if isinstance(value, (list, tuple)) and any([isinstance(x, Node) for x in value]):
        return [_in_numpy(x) for x in value]
    if (
        not isinstance(value, Node)
        or core.traits_of(core.flatten(value)).fast_backend is backends.NUMPY
    ):
        return value
    return core.map_leaves(
        lambda x: x if backends.of(x) is backends.NUMPY else np.asarray(x), value
    )


@attach(Container, "__array_ufunc__")
def _run_ufunc(self: Container, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    name = f"np.{ufunc.__name__}"
    is_known = ufunc.signature is None or ufunc in _NUMPY_RULES
    if method != "__call__" or not is_known:
        called = name if method == "__call__" else f"{name}.{method}"
        raise _unknown_function_error(called, type(self))
    if ufunc not in _OPERATOR_UFUNCS:
        inputs = tuple([_in_numpy(x) for x in inputs])
    return _run(_NUMPY_RULES.get(ufunc, by_value), name, ufunc, False, inputs, kwargs)


@attach(Container, "__array_function__")
def _run_numpy_function(self: Container, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    name = f"np.{func.__name__}"
    if func not in _NUMPY_RULES:
        raise _unknown_function_error(name, type(self))
    if func not in (np.shape, np.ndim):
        args = [_in_numpy(x) for x in args]
        kwargs = {key: _in_numpy(x) for key, x in kwargs.items()}
    return _run(_NUMPY_RULES[func], name, func, False, args, kwargs)


def _run_torch_function(
    cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    # For an operator, torch turns the TypeError into NotImplemented, and Python then asks the node.
    name = func.__name__
    if name not in _TORCH_RULES:
        raise _unknown_function_error(f"torch.{name}", cls)
    return _run(_TORCH_RULES[name], f"torch.{name}", func, True, args, kwargs)


Container.__torch_function__ = classmethod(_run_torch_function)  # type: ignore[attr-defined]


@attach(Container, "__array__")
def _refuse_conversion(self: Container, dtype: Any = None, copy: Any = None) -> NoReturn:
    raise TypeError(
        f"A {type(self).__name__} is not one array. Read a field, use `.dense()` or `.to_numpy()` "
        "on a Ragged or Masked, or convert every field with bt.to_numpy."
    )


def _attach_method(name: str, rule: Rule) -> None:
    @backends.ignores_strict_modes
    def method(self: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
        leaf = self.values if backends.is_array(self.values) else core.flatten(self).leaves[0]
        backend = backends.of(leaf)
        is_torch = backend is backends.TORCH
        return _run(rule, f"`.{name}()`", backend.function(name), is_torch, (self, *args), kwargs)

    method.__doc__ = f"`{name}` as the items' own library does it, on what is present."
    attach(Wrapper, name)(method)


for _row in ROWS:
    for _name in _row.methods.split():
        _attach_method(_name, _row.rule)
