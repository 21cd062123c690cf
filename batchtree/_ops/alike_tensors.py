"""Work value by value on the operands that a model mostly has, in as few steps as can be.

Those are wrappers of one kind, each around a tensor of one shape, and plain numbers. On small
tensors, `map_broadcast` costs several times what the kernel does, and torch.compile pays for each
of its steps again as it traces. The results, and the rule for padding, are the same.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._core import Wrapper

#: The types of the arguments that hold no array: numbers, and options such as GELU's "tanh".
PLAIN_TYPES = (float, int, bool, str, type(None))
_UNEQUAL_LENGTHS = core.unequal_lengths_message(())


def on_alike_tensors(fn: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`fn` on the operands' bare tensors, in a wrapper like theirs; None if they are not alike."""
    backend = backends.TORCH
    if backend is None:
        return None
    nodes: list[Any] = []
    for x in operands:
        if isinstance(x, Wrapper) and type(x.values) is backend.ARRAY_TYPE:
            # The result takes its marker from lists that have a gradient, which so stay guarded.
            nodes = [x, *nodes] if x.values.requires_grad else [*nodes, x]
        elif type(x) not in PLAIN_TYPES:
            return None
    if len(nodes) == 0 or not backend.runs_plainly():
        return None
    model = nodes[0]
    kind, marker = core.kind_of(model), core.marker_of(model)
    if (
        type(marker) is not backend.ARRAY_TYPE
        or marker.dtype is not backend.DTYPES[kind.marker_dtype]
    ):
        return None
    if kind is core.WINDOWS or (kind is core.PACKED and (marker.ndim != 1 or marker.shape[0] == 0)):
        return None
    for node in nodes[1:]:
        if not _try_pairing(node, model, marker):
            return None

    arguments, mask = [], None
    for x in operands:
        if not isinstance(x, Wrapper):
            arguments.append(x)
        elif not backend.lacks_guard(x.values, (marker,)) or core.is_seen_full(model):
            arguments.append(x.values)
        else:
            if mask is None:
                mask = core.broadcastable(kind.present(marker, x.values.shape, None), x.values)
            arguments.append(backend.guard_gradient(mask, x.values))
    result = fn(*arguments)
    backend.note_guarded(result, (marker,))
    return core.rewrap(model, result, marker)


def _try_pairing(node: Wrapper, model: Wrapper, marker: Any) -> bool:
    """Whether a wrapper has its items where `model` does.

    Under torch.compile lengths cannot be read, so this puts an assertion on them into the graph.
    """
    values, model_values = node.values, model.values
    if type(node) is not type(model) or values.shape != model_values.shape:
        return False
    if values.dtype is not model_values.dtype and (core.is_untyped(node) or core.is_untyped(model)):
        return False
    other = core.marker_of(node)
    if other is marker:
        return True
    # Flags that differ are combined, which is left to `map_broadcast`.
    if type(other) is not type(marker) or not core.kind_of(node).holds_lists:
        return False
    if other.dtype is not marker.dtype or other.device != marker.device:
        return False
    if not backends.is_compiling():
        return not marker.is_meta and bool(marker.equal(other))
    if other.shape != marker.shape:
        return False
    backends.TORCH.assert_all(marker == other, _UNEQUAL_LENGTHS)
    return True
