"""Importing this mends how torch.compile's tracer, Dynamo, treats the nodes, and them alone.

Left alone, Dynamo does not ask an object of ours for its own operators, as Python would:

    r != n     It gives the constant True, if `n` is a number that varies between calls.
    r @ w      It computes `w @ r`.
    ~r         It breaks the graph.

It also overlooks the nodes in a tuple, as in `torch.cat((a, b), -1)`, and those given to two of
torch's activations.

The first two are silent faults. So if a release of torch has moved what is patched here, compiling
any function of ours raises.

One more patch is for speed. Dynamo cannot trace the notes that say which gradients are guarded
already, so every operator would guard its operands anew. The patch keeps those notes for it.
"""

import operator
from collections.abc import Callable
from typing import Any

from .. import _backends as backends
from .._backends.torch_masking import is_noted, note_guarded
from .._core import Container

_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
)
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
#: For each operator, the method that Python asks for on the left operand, and then on the right.
_METHODS: dict[Any, tuple[str, ...]] = {operator.invert: ("__invert__",)}
for _name in _ARITHMETIC:
    for _function in (f"__{_name}__", f"__i{_name}__"):  # A node is immutable, so `+=` is `+`.
        _METHODS[getattr(operator, _function)] = (f"__{_name}__", f"__r{_name}__")
for _name, _mirror in _MIRRORED.items():
    _METHODS[getattr(operator, _name)] = (f"__{_name}__", f"__{_mirror}__")


def _call_method(name: str, node: Container, *others: Any) -> Any:
    return getattr(type(node), name)(node, *others)


def _is_node(variable: Any) -> bool:
    """Whether a value that Dynamo traces is a node."""
    if not variable.is_realized():  # Reading it now would add a guard.
        return issubclass(variable.peek_type(), Container)
    return isinstance(vars(variable.realize()).get("value"), Container)


def _patch_operators() -> None:
    from torch._dynamo import symbolic_convert
    from torch._dynamo.variables import BuiltinVariable, LazyVariableTracker, VariableTracker

    # The patch runs for every operator, on plain tensors too. If it first missed one of these
    # there, it would stop the user from compiling anything.
    operator.attrgetter("peek_type", "build", "is_constant_match")(LazyVariableTracker)

    call_function: Callable[..., Any] = BuiltinVariable.call_function

    def call_with_nodes(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        methods = _METHODS.get(self.fn, ())
        for side, (name, operand) in enumerate(zip(methods, args)):
            if _is_node(operand):
                others = [*args[:side], *args[side + 1 :]]
                tracked = [VariableTracker.build(tx, x) for x in (_call_method, name)]
                result = tracked[0].call_function(tx, [tracked[1], operand, *others], {})
                if not result.is_constant_match(NotImplemented):
                    return result
        return call_function(self, tx, args, kwargs)

    BuiltinVariable.call_function = call_with_nodes  # type: ignore[method-assign]
    # Dynamo bound the method for each comparison as it was imported, so those are bound anew.
    handlers = symbolic_convert.compare_op_handlers
    for symbol in ("==", "!=", "<", "<=", ">", ">="):
        handlers[symbol] = handlers[symbol].__self__.call_function


def _patch_tuples() -> None:
    from torch._dynamo.variables import TupleVariable, torch_function

    flatten_arguments: Any = torch_function._flatten_vts

    def flatten_with_nodes(variables: Any) -> list[Any]:
        flattened = []
        for variable in flatten_arguments(variables):
            flattened.append(variable)
            if variable.is_realized() and isinstance(variable, TupleVariable):
                flattened += [item for item in variable.items if _is_node(item)]
        return flattened

    torch_function._flatten_vts = flatten_with_nodes  # type: ignore[assignment]


def _patch_activations() -> None:
    from torch._dynamo.variables.torch import get_overridable_functions
    from torch.nn import functional

    get_overridable_functions().update([functional.hardsigmoid, functional.hardswish])


def _patch_notes() -> None:
    from torch._dynamo.output_graph import OutputGraph
    from torch._dynamo.variables import (
        ConstantVariable,
        TensorVariable,
        TupleVariable,
        UserFunctionVariable,
    )

    # Looked up now, so that a torch which lacks it goes without the patch, and still compiles.
    is_outermost_graph = OutputGraph.is_root_tracer
    call_function: Callable[..., Any] = UserFunctionVariable.call_function

    def stand_in(variable: Any) -> Any:
        """The tensor with no values on which Dynamo has run each step, autograd's included."""
        variable = variable.realize()
        is_tensor = type(variable) is TensorVariable
        return variable.as_proxy().node.meta.get("example_value") if is_tensor else None

    def call_on_stand_ins(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        function = getattr(self, "fn", None)
        is_about_notes = (function is note_guarded or function is is_noted) and len(args) == 2
        # An inner graph, such as a loop's body, may run again on tensors that have no guard.
        if is_about_notes and is_outermost_graph(tx.output) and type(args[1]) is TupleVariable:
            x, *markers = [stand_in(variable) for variable in (args[0], *args[1].items)]
            if all([tensor is not None for tensor in (x, *markers)]):
                return ConstantVariable.create(self.fn(x, tuple(markers)))
        return call_function(self, tx, args, kwargs)

    UserFunctionVariable.call_function = call_on_stand_ins  # type: ignore[method-assign]


try:
    _patch_operators()
except (AttributeError, ImportError, KeyError):
    backends.refuse_compiling()
else:
    try:
        _patch_tuples()
        _patch_activations()
        _patch_notes()
    except (AttributeError, ImportError):
        pass  # Without these the graph breaks or grows, which is never a wrong result.
