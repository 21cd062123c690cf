"""The short route for wrappers of alike tensors, and the notes that spare their guards."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import batchtree as bt
from batchtree._dispatch.arrays import by_value
from batchtree._ops import arithmetic, leaf_operators

LENGTHS = torch.tensor([3, 0, 1])
IS_ITEM = torch.arange(3) < LENGTHS[:, None]
FORMS = {
    "ragged": lambda x: bt.Ragged(x, LENGTHS.clone()),
    "packed": lambda x: bt.Packed(torch.cat([x[IS_ITEM], x[1]]), torch.tensor([0, 3, 3, 4])),
    "masked": lambda x: bt.Masked(x, IS_ITEM),
}
OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge"
CALLS = [
    *[getattr(operator, name) for name in OPERATORS.split()],
    lambda a, b: 3 - a * 2.5,
    lambda a, b: 3 / a,
    lambda a, b: -abs(a.log()),
    lambda a, b: a**2 < 257,
    lambda a, b: torch.where(a > b, a.log(), 0.5),
    lambda a, b: torch.minimum(a.clamp(min=1.0), torch.log(b)),
    lambda a, b: F.gelu(a, approximate="tanh"),
    lambda a, b: F.mse_loss(a, b, reduction="none"),
]


def padded(seed, dtype=torch.float32):
    """Positive items, and zeros in the padding, of which `log` and `/` make NaN gradients."""
    items = torch.rand(3, 3, generator=torch.Generator().manual_seed(seed)) + 0.5
    return (items * IS_ITEM).to(dtype).requires_grad_()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("form", FORMS)
def test_the_short_route_gives_what_the_general_one_does(form, dtype, monkeypatch):
    def run(call):
        x, y = padded(0, dtype), padded(1, dtype)
        result = call(FORMS[form](x), FORMS[form](y))
        has_gradient = result.values.requires_grad and call is not operator.floordiv
        found = [result.tolist(), result.dtype, type(result)]
        if has_gradient:
            gradients = torch.autograd.grad(result.sum(), [x, y], materialize_grads=True)
            found += [gradient.tolist() for gradient in gradients]
        return found

    short = [run(call) for call in CALLS]
    monkeypatch.setattr(leaf_operators, "needs_no_plan", lambda *args: False)
    for module in (arithmetic, by_value):
        monkeypatch.setattr(module, "on_alike_tensors", lambda *args: None)
    assert short == [run(call) for call in CALLS]


def test_a_number_that_half_precision_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="float16"):
        FORMS["ragged"](padded(0, torch.float16)) * 70_000


@pytest.mark.parametrize("form", ["ragged", "packed"])
def test_compiled_lists_of_other_lengths_raise(form, compiler):
    a = FORMS[form](padded(0).detach())
    markers = {"ragged": LENGTHS.flip(0), "packed": torch.tensor([0, 1, 1, 4])}
    other = type(a)(a.values, markers[form])
    compiled = compiler(lambda a, b: (a * b).sum(), fullgraph=True, backend="aot_eager")
    assert compiled(a, FORMS[form](padded(0).detach())) == (a * a).sum()
    with pytest.raises(RuntimeError, match="differ in length"):
        compiled(a, other)


def test_a_compiled_chain_guards_each_tensor_once(compiler):
    graphs = []

    def keep(graph, inputs):
        graphs.append(graph)
        return graph

    def loss(r, scale):
        return (torch.exp(r.log() * scale) - r * 0).clamp(0.7, 1.2).mean()

    def loss_by_hand(x):
        items = x[IS_ITEM]
        return (torch.exp(items.log() * 2) - items * 0).clamp(0.7, 1.2).mean()

    x = padded(0)
    found = compiler(loss, fullgraph=True, backend=keep)(bt.Ragged(x, LENGTHS), torch.tensor(2.0))
    assert_same_gradients(found, loss_by_hand(x), [x])
    # One for each of the two uses of `r`, and one for the mean.
    assert [node.target for node in graphs[0].graph.nodes].count(torch.where) == 3


def assert_same_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*[torch.autograd.grad(x, inputs) for x in (found, expected)])


def added_in_place(r, w):
    r.values.add_(w)
    return r


def written(r, w):
    r.values[1] = w[1]
    return bt.Ragged(r.values, r.lengths)


def written_through_a_view(r, w):
    r.values.view(-1)[3:6].copy_(w[1])
    return r


def in_a_checkpoint(r, w):
    values = checkpoint(lambda x, w: x + w, r.values, w, use_reentrant=False)
    return bt.Ragged(values, r.lengths)


def in_a_branch(r, w):
    def guarded(x, w):
        return (bt.Ragged(x, r.lengths) * 1).values

    values = torch.cond(w.sum() < 0, guarded, lambda x, w: x + w, (r.values, w))
    return bt.Ragged(values, r.lengths)


def with_shorter_lengths(r, w):
    longer = bt.Ragged(r.values + w, r.lengths * 0 + 3) * 1
    return bt.Ragged(longer.values, r.lengths)


CHANGES = [
    added_in_place,
    written,
    written_through_a_view,
    in_a_checkpoint,
    in_a_branch,
    with_shorter_lengths,
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_compiled_tensor_that_has_changed_is_guarded_again(change, compiler):
    def loss(r, w):
        return change(r * 1, w).log().sum()

    x, w = padded(0), padded(1)
    found = compiler(loss, fullgraph=True, backend="aot_eager")(bt.Ragged(x, LENGTHS), w)
    is_added = change not in (written, written_through_a_view)  # Those write only in the padding.
    assert_same_gradients(found, (x + w * is_added)[IS_ITEM].log().sum(), [x, w])


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("unchanged", [torch.real, lambda r: F.dropout(r, training=False)])
def test_a_pass_without_gradients_guards_nothing(unchanged, is_compiled, compiler):
    def loss(x):
        r = bt.Ragged(x * 2, LENGTHS)
        with torch.no_grad():
            unchanged(r)
        return r.log().sum()

    x = padded(0)
    found = compiler(loss, fullgraph=True, backend="aot_eager")(x) if is_compiled else loss(x)
    assert_same_gradients(found, (x * 2)[IS_ITEM].log().sum(), [x])


def test_a_compiled_mean_counts_only_the_places_that_exist(compiler):
    r = bt.tree_map(lambda x: x if x.ndim > 1 else x * 3 - 1, bt.Ragged(torch.ones(3, 3), LENGTHS))
    means = compiler(lambda r: r.mean(1), fullgraph=True, backend="eager")(r)
    assert means.nan_to_num(-1).tolist() == [1, -1, 1]


@pytest.mark.parametrize("axis", [1, (0, 1), (1, 2), None])
@pytest.mark.parametrize("form", ["ragged", "masked"])
def test_a_compiled_mean_is_the_eager_one(form, axis, compiler):
    x = torch.where(IS_ITEM, padded(0), torch.nan)[..., None].repeat(1, 1, 2).detach()
    node = FORMS[form](x.requires_grad_())

    def totals(node):
        return torch.stack([node.mean(axis), node.sum(axis)]).nan_to_num(-1).sum()

    found = compiler(totals, fullgraph=True, backend="aot_eager")(node)
    assert_same_gradients(found, totals(node), [x])
