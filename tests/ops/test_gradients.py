"""Whatever moves values passes gradients to the present ones, and none to padding."""

import jax
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import batchtree as bt

from ..trees import host, plain
from .helpers import float_tree

MOVES = {
    "index": lambda b: b[np.array([2, 0, 1])][::-1],
    "cat and split": lambda b: bt.cat(bt.split(b, 2)),
    "stack and unstack": lambda b: bt.stack(bt.unstack(b, 1), 1),
    "axes": lambda b: bt.reshape(bt.swapaxes(b, 0, 1), (3, 2), ndim=2),
    "set_rows": lambda b: bt.set_rows(bt.clear(b, [0]), [0], b[:1]),
    "where": lambda b: bt.where(np.array([True, False, True]), b, b),
    "pad and pack": lambda b: bt.pack(bt.pad([b[:1], b[1:]]))[0],
    "repad": lambda b: bt.repad(b, length=4),
    "segment": lambda b: bt.pack(bt.segment(b, np.array([True, False, False])))[0],
    "fill": lambda b: bt.cat([{"x": b, "i": [0] * 3}, {"i": [1]}], missing="mask")[:3].x,
    "apply": lambda b: bt.apply(lambda x: (x * x) ** 0.5, b),
    "arithmetic": lambda b: b * b / b,
}


def total(tree):
    """The sum of all present values."""
    values = []
    dense = bt.Masked(tree, np.ones(3, bool)).dense(0)[0]
    for leaf in bt.tree_leaves(dense):
        values += [leaf.sum()] if "float" in str(leaf.dtype) else []
    return sum(values)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("library", "seed"), [*[("torch", i) for i in range(8)], ("jax", 3)])
def test_each_present_value_has_gradient_one_and_padding_none(library, seed, move):
    tree = float_tree(seed, library)
    if "task" in repr(plain(tree, (3, 2))) and move == "fill":
        tree = bt.partition(tree, bt.is_numeric)[0]  # A Static cannot be missing.
    if library == "jax":
        leaves, structure = jax.tree.flatten(tree)
        at = [i for i, leaf in enumerate(leaves) if leaf.dtype == np.float32]
        floats = [leaves[i] for i in at]

        def loss(floats):
            new = dict(enumerate(leaves)) | dict(zip(at, floats))
            return total(MOVES[move](structure.unflatten(new.values())))

        grads = jax.grad(loss)(floats)
    else:
        floats = [x.requires_grad_() for x in bt.tree_leaves(tree) if x.is_floating_point()]
        grads = torch.autograd.grad(total(MOVES[move](tree)), floats)
    for leaf, grad in zip(floats, grads, strict=True):
        np.testing.assert_allclose(host(grad), ~np.isnan(host(leaf)), rtol=1e-5)


def scaled_total(x, weight):
    r = bt.Ragged(x, torch.tensor([1, 2]))
    return bt.reduce(r * r * weight / r, "sum").sum()


def test_arithmetic_keeps_padding_from_every_way_of_taking_a_gradient():
    x, weight = torch.tensor([[2.0, torch.nan], [3.0, 4.0]]), torch.tensor(5.0)
    assert torch.func.grad(scaled_total, 1)(x, weight).item() == 9
    assert torch.func.grad(scaled_total)(x, weight).tolist() == [[5, 0], [5, 5]]
    batched = torch.func.grad(lambda w: torch.vmap(scaled_total, (None, 0))(x, w).sum())
    assert batched(weight[None]).tolist() == [9]

    def inner(w):  # At the inner level `w` needs no gradient.
        return torch.func.grad(lambda y: y * scaled_total(x, w))(torch.tensor(1.0))

    assert torch.func.grad(inner)(weight).item() == 9


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_gradients_pass_through_lists():
    x = torch.tensor([[2.0, torch.nan], [3.0, 4.0]])
    with forward_ad.dual_level():
        total = scaled_total(forward_ad.make_dual(x, torch.ones(2, 2)), 5)
        assert forward_ad.unpack_dual(total).tangent.item() == 15


def test_a_minibatch_with_no_labels_gives_a_gradient_of_zero():
    labels = bt.to_torch(bt.collate([{"y": None}] * 2)).y
    guess = torch.tensor([1.0, torch.inf], requires_grad=True)
    loss = bt.reduce((labels - guess) ** 2, "mean", axis=0, empty=0)
    loss.backward()
    assert (loss.item(), guess.grad.tolist()) == (0, [0, 0])
