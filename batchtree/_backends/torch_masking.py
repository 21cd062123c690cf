"""Keeping what a mask leaves out away from a tensor's values, and from its gradient.

Both are selections. A product with the mask would not do, since 0 times NaN is NaN. `torch.where`
is right everywhere, but is not vectorized on a CPU. So plain tensors there have their bits
multiplied by the mask as integers, which is several times faster.
"""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from . import torch_private as private
from .dtypes import Array

_INT_OF_SAME_SIZE = {
    torch.bfloat16: torch.int16,
    torch.float16: torch.int16,
    torch.float32: torch.int32,
    torch.float64: torch.int64,
    torch.int32: torch.int32,
    torch.int64: torch.int64,
}
#: Below this many values, Python in the backward pass costs more than the bits save.
_WORTH_A_FUNCTION = 2**14
#: From this many values on, torch finds the norm of an item quickly.
_LONG_ITEM = 32
_GUARDED_FOR = "batchtree.guarded_for"


def zero_outside(mask: Array, x: Array) -> Array:
    """`where(mask, x, 0)`, for a dtype that has `where`."""
    is_plain = private.is_eager() and private.is_plain(x) and private.is_plain(mask) and x.is_cpu
    if is_plain and x.dtype in _INT_OF_SAME_SIZE and not x.is_neg():
        if not (x.requires_grad and torch.is_grad_enabled()):
            return _bits_times(mask, x)
        if x.numel() >= _WORTH_A_FUNCTION and mask.ndim == x.ndim:
            if any([size not in (1, own) for size, own in zip(mask.shape, x.shape)]):
                x = x.expand(torch.broadcast_shapes(mask.shape, x.shape))  # type: ignore[no-untyped-call]
            return _ZeroOutside.apply(mask, x)  # type: ignore[no-untyped-call]
    return torch.where(mask, x, x.new_zeros(()))


def _bits_times(mask: Array, x: Array) -> Array:
    bits = x.view(_INT_OF_SAME_SIZE[x.dtype])
    if mask.shape != x.shape:
        return (bits * mask).view(x.dtype)
    return mask.to(bits.dtype, copy=True).mul_(bits).view(x.dtype)  # One allocation fewer.


class _ZeroOutside(torch.autograd.Function):
    """`_bits_times` with a gradient, which cannot pass through integers by itself."""

    @staticmethod
    def forward(ctx: Any, mask: Array, x: Array) -> Array:
        ctx.save_for_backward(mask)
        # A Function's result may not be changed in place if it is a view, so it is detached.
        return _bits_times(mask, x).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[None, Array]:
        return None, zero_outside(ctx.saved_tensors[0], gradients[0])


def guard_gradient(mask: Array, x: Array) -> Array:
    """`x` itself, but its gradient is zero wherever `mask` is false."""
    if not (private.is_eager() and private.is_plain(x)) or x.numel() < _WORTH_A_FUNCTION:
        return torch.where(mask, x, x.detach())
    alias = x.view_as(x)  # It costs no copy, and gives the hook a step of its own in the graph.
    if alias.grad_fn is not None:
        alias.grad_fn.register_prehook(partial(_zero_gradient_outside, mask))
    return alias


def _zero_gradient_outside(mask: Array, gradients: tuple[Array]) -> tuple[Array]:
    (gradient,) = gradients
    if gradient is None or _is_plainly_zero_outside(mask, gradient):
        return gradients
    return (zero_outside(mask, gradient),)


def _is_plainly_zero_outside(mask: Array, x: Array) -> bool:
    """Whether a large gradient needs no selection, as is usual. Reading is cheaper than copying."""
    if not (private.is_eager() and private.is_plain(x) and x.is_cpu) or x.requires_grad:
        return False
    has_long_items = mask.shape[-1:] == (1,) and x.shape[-1] >= _LONG_ITEM
    if not has_long_items or x.numel() < _WORTH_A_FUNCTION or x.dtype is not torch.float32:
        return False
    return not torch.linalg.vector_norm(x, dim=-1, keepdim=True).masked_fill_(mask, 0).any()


def note_guarded(x: Array, markers: tuple[Array, ...]) -> None:
    """Record that a gradient in the padding of `x` is stopped before it reaches anything real.

    `markers` say what is padding. The note is on the step of the graph that made `x`, so it is not
    copied or saved with the tensor, and is gone if the tensor is detached or changed in place.

    torch.compile cannot trace that. `_interop.dynamo_patches` has it call this function, and
    `is_noted`, on its stand-ins for the tensors, where `is_compiling` is false. Without that patch
    there are no notes.
    """
    # Under `no_grad` nothing was guarded, but `x` may be an operand that came back as it was.
    if private.is_compiling() or not torch.is_grad_enabled():
        return
    step = getattr(x, "grad_fn", None)
    if step is not None:
        step.metadata[_GUARDED_FOR] = markers


def is_noted(x: Array, markers: tuple[Array, ...]) -> bool:
    """Whether `note_guarded` has a record of `x` for these very markers."""
    step = None if private.is_compiling() else x.grad_fn
    noted = () if step is None else step.metadata.get(_GUARDED_FOR, ())
    return len(noted) == len(markers) and all(map(operator.is_, noted, markers))


def lacks_guard(x: Array, markers: tuple[Array, ...]) -> bool:
    """Whether a tensor takes a gradient, and has no note. Only if torch `runs_plainly`."""
    return x.requires_grad and torch.is_grad_enabled() and not is_noted(x, markers)


def which_lack_guards(operands: Sequence[Any], markers: tuple[Array, ...]) -> list[bool]:
    """For each operand, whether it may take a gradient, and has no note for these very markers."""
    if not (private.is_compiling_plainly() or private.is_eager()):
        # An exported graph may be trained later, and vmap hides that a tensor takes a gradient.
        return [isinstance(x, torch.Tensor) and _is_inexact(x) for x in operands]
    return [isinstance(x, torch.Tensor) and lacks_guard(x, markers) for x in operands]


def _is_inexact(x: Array) -> bool:
    return bool(x.dtype.is_floating_point or x.dtype.is_complex)


def runs_plainly() -> bool:
    """Whether `requires_grad` tells which tensors take a gradient, and padding may hold NaN."""
    if private.is_compiling():
        return private.is_compiling_plainly()
    return private.is_eager() and not torch.is_anomaly_enabled()


def traps_values() -> bool:
    """Whether `detect_anomaly` is on, which raises for a NaN in any step's gradient."""
    return not private.is_compiling() and torch.is_anomaly_enabled()
