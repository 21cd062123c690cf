"""The backward pass of `all_gather`.

Every rank computes with every row, so a row's gradient is the sum of what all ranks find for it.
"""

from functools import cache
from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._core import Tree
from ._group import Group


def with_gradients_summed(gathered: Tree, world: Group) -> Tree:
    """The same values, with gradients that are summed over the ranks on their way back.

    From there, the join that made `gathered` passes this rank's own rows their part of the sum.
    """
    flat = core.flatten(gathered)
    leaves = list(flat.leaves)
    positions = [
        i for i, x in enumerate(leaves) if backends.of(x) is backends.TORCH and x.requires_grad
    ]
    if not positions:
        return gathered
    # One step for all fields, so that ranks whose losses use different ones make the same calls.
    copies = _autograd_function().apply(world, *[leaves[i] for i in positions])
    for i, copy in zip(positions, copies):
        leaves[i] = copy
    return core.rebuild(flat, leaves, flat.length)


@cache
def _autograd_function() -> Any:
    """The autograd function, which can be defined only once torch is imported."""
    import torch

    class SumGradients(torch.autograd.Function):
        """Copies the tensors, and sums their gradients over the ranks."""

        @staticmethod
        def forward(ctx: Any, world: Group, *tensors: Array) -> tuple[Array, ...]:
            ctx.world = world
            return tuple([x.clone() for x in tensors])  # A view could not be changed in place.

        @staticmethod
        def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
            return None, *SumOverRanks.apply(ctx.world, *gradients)  # type: ignore[no-untyped-call]

    class SumOverRanks(SumGradients):
        """Sums the tensors over the ranks. It inherits `backward` for second derivatives."""

        @staticmethod
        def forward(ctx: Any, world: Group, *tensors: Array) -> tuple[Array, ...]:
            ctx.world = world
            return tuple(world.summed(tensors))

    return SumGradients
