"""The rules for torch's losses. Each present item is one sample."""

import math
from typing import Any

from ... import _backends as backends
from ... import _core as core
from ..._backends import dtypes
from ..._core import Tree, Wrapper
from ..._ops.padding_rule import guarded, run_by_value
from .by_item import as_indices, outside_items_error, paired_items, require_arrays
from .by_value import by_value
from .call import Call, Rule
from .reductions import reduce_all

_IGNORED_BY_DEFAULT = -100


def _reduction_of(call: Call, position: int) -> str:
    """The `reduction` argument, which is at this position, after `reduce`."""
    legacy = [call.get(position - 1, "reduce"), call.kwargs.get("size_average")]
    if any([x is not None for x in legacy]):
        raise call.refusal(TypeError, "cannot take `size_average` or `reduce`", "Pass `reduction`.")
    reduction: str = call.get(position, "reduction", "mean")
    core.require_choice("reduction", reduction, ("none", "mean", "sum"))
    return reduction


def _reduced(losses: Tree, reduction: str) -> Tree:
    return losses if reduction == "none" else reduce_all(losses, reduction)


def loss_by_value(reduction_position: int, *, cleans: bool = False) -> Rule:
    """For a loss such as `mse_loss`, which is worked out for each value and then reduced."""

    def rule(call: Call) -> Tree:
        require_arrays(call, call.args[:2])
        reduction = _reduction_of(call, reduction_position)
        losses = by_value(call.replaced(reduction_position, "reduction", "none"), cleans=cleans)
        return _reduced(losses, reduction)

    return rule


def regression_loss(call: Call) -> Tree:
    if call.kwargs.get("weight") is not None:  # Each of them weighs its mean in its own way.
        fix = 'Pass reduction="none", and multiply the result.'
        raise call.refusal(TypeError, "cannot take `weight` for lists or optional values", fix)
    return loss_by_value(4)(call)


def huber_loss(call: Call) -> Tree:
    """As `regression_loss`. It has no `reduce` before its `reduction`."""
    reduction = call.get(2, "reduction", "mean")
    options = {
        "reduction": reduction,
        "delta": call.get(3, "delta", 1.0),
        "weight": call.get(4, "weight"),
    }
    given = {key: value for key, value in options.items() if value is not None}
    return regression_loss(call.on(call.args[0], call.get(1, "target"), **given))


def kl_div(call: Call) -> Tree:
    if call.get(4, "reduction") != "batchmean":
        return loss_by_value(4)(call)
    losses = loss_by_value(4)(call.replaced(4, "reduction", "none"))
    item_axes = tuple(range(core.field_shape(losses).wrapped_rank, losses.ndim))
    return reduce_all(losses.sum(item_axes) if item_axes else losses, "mean")


def classification_loss(call: Call) -> Tree:
    """For `cross_entropy` and `nll_loss`. The classes are last, where torch has them second."""
    scores, target = call.args[0], call.get(1, "target")
    require_arrays(call, [scores, target])
    reduction = _reduction_of(call, 6)
    if isinstance(scores, Wrapper) and scores.ndim == core.field_shape(scores).wrapped_rank:
        raise outside_items_error(call, scores, "Give each item a score for each class.")
    target = as_indices(target, core.inside_wrappers(scores))
    has_probabilities = dtypes.kind(backends.dtype_name(core.inside_wrappers(target))) == "f"
    shapes = [core.whole_shape(scores), core.whole_shape(target)]
    if len(shapes[1]) != len(shapes[0]) - (0 if has_probabilities else 1):
        fix = "The classes are the last axis of the scores. Pass an integer class for each item."
        raise call.refusal(ValueError, f"got scores of shape {shapes[0]} for {shapes[1]}", fix)
    layout, (scores, target) = paired_items([scores, target], [1, int(has_probabilities)])
    sample_shape = scores.shape[:-1]
    count = math.prod(sample_shape)

    def loss(scores: Any, target: Any, reduction: str) -> Any:
        target = target.reshape(count, *target.shape[len(sample_shape) :])
        bare = call.replaced(1, "target", target).replaced(6, "reduction", reduction)
        losses = bare.run(scores.reshape(count, scores.shape[-1]))
        return losses.reshape(sample_shape) if reduction == "none" else losses

    if has_probabilities:
        losses = run_by_value(lambda x, y: loss(x, y, "none"), [scores, target], layout)
        return _reduced(layout.wrap(losses), reduction)
    # torch itself then leaves the padding out, also from the divisor of a weighted mean.
    ignored = call.get(4, "ignore_index", _IGNORED_BY_DEFAULT)
    target = core.keep_present(backends.TORCH.astype(target, "int64"), layout.mask(), ignored)
    if reduction == "none":
        return layout.wrap(run_by_value(lambda x: loss(x, target, "none"), [scores], layout))
    if backends.TORCH.traps_values():
        return loss(core.keep_present(scores, layout.mask()), target, reduction)
    return loss(guarded(scores, layout), target, reduction)
