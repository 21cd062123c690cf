"""Random chains of the table's functions, eagerly and compiled, and every operator compiled."""

import operator

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import batchtree as bt
from batchtree._backends import torch_masking

from ..processes import run_code
from ..trees import host, rows_of
from .forms import FORMS, FULL, NONE, SOME, Lists, assert_close, gradients

# Each takes vectors and gives vectors. Many would make NaN of a zero, or of its gradient.
METHOD_STEPS = [
    lambda h, a: h * a.y,
    lambda h, a: a.s / (abs(h) + a.y),
    lambda h, a: (h * h + a.y) ** a.b,
    lambda h, a: h @ a.w + a.b,
    lambda h, a: h - h.sum(-2, keepdims=True) * a.s,
    lambda h, a: h / (h * h + a.y).sum(-1, keepdims=True),
    lambda h, a: h.cumsum(-2),
    lambda h, a: h[..., :1] * a.x,
    lambda h, a: h.clip(-0.5, 0.7) + (h > a.y) * a.b,
]
TORCH_STEPS = [
    *METHOD_STEPS,
    lambda h, a: torch.log(torch.sigmoid(h) * a.x),
    lambda h, a: torch.sqrt(F.softplus(h) * a.y),
    lambda h, a: F.hardswish(F.linear(h, a.w, a.b)),
    lambda h, a: F.layer_norm(h + a.x, (3,), a.b),
    lambda h, a: F.embedding(a.ids, a.w) * h,
    lambda h, a: torch.where(a.flags, h, a.b),
    lambda h, a: h.softmax(-2) * a.x,
    lambda h, a: torch.log_softmax(h, -2),
    lambda h, a: F.normalize(h + a.x, dim=-1),
    lambda h, a: torch.flip(torch.flip(h, (-2,)).cumsum(-2), (-2,)),
    lambda h, a: torch.cat((h, a.y), -1)[..., 1:4],
    lambda h, a: h.gather(-1, a.ints),
    lambda h, a: F.cross_entropy(h, a.ids, reduction="none")[..., None] * h,
]


def chain_of(steps):
    def run(a):
        h = a.x
        for step in steps:
            h = step(h, a)
        return h

    return run


def check_on_torch(chain, form, lengths, rng, prepare=lambda fn: fn):
    lists = Lists(form, "torch", lengths, rng)
    stored, plain = lists.operands()
    actual = lists.read(prepare(chain)(lists.as_wrappers(stored, plain)))
    expected = [chain(a) for a in lists.each_alone(stored, plain)]
    for x, y in zip(actual, expected, strict=True):
        assert_close(x, y, 1e-7)
    for x, y in zip(gradients(actual, lists.tensors), gradients(expected, lists.tensors)):
        assert_close(x, y, 1e-7)


def random_chain(rng, steps, count):
    return chain_of([steps[i] for i in rng.integers(len(steps), size=count)])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("size", ["small", "large"])
def test_a_chain_on_torch(rng, form, size, monkeypatch):
    if size == "large":  # Large tensors have other kernels, which these then get.
        monkeypatch.setattr(torch_masking, "_WORTH_A_FUNCTION", 0)
    chain = random_chain(rng, TORCH_STEPS, 5)
    for lengths in (SOME, NONE, FULL):
        check_on_torch(chain, form, lengths, rng)


@pytest.mark.parametrize("fn", [F.gelu, torch.log], ids=["stays zero", "becomes NaN"])
def test_the_padding_of_a_large_tensor_gets_no_gradient(fn):
    lengths = torch.tensor([64, 0, 9, 30])
    is_item = (torch.arange(64) < lengths[:, None])[..., None]
    x = (torch.linspace(1, 2, 2**14).reshape(4, 64, 64) * is_item).requires_grad_()
    (found,) = torch.autograd.grad(fn(bt.Ragged(x, lengths)).sum(1).sum(), x)
    (expected,) = torch.autograd.grad(sum(fn(row[:n]).sum() for row, n in zip(x, lengths)), x)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("form", "seed"), list(zip(FORMS, range(3))))
def test_a_compiled_chain(rng, form, compiler):
    steps = TORCH_STEPS[FORMS.index(form) :: len(FORMS)]  # Between them, the forms take every step.
    chain = chain_of([steps[i] for i in rng.permutation(len(steps))])
    check_on_torch(chain, form, SOME, rng, lambda fn: compiler(fn, fullgraph=True, backend="eager"))


@pytest.mark.slow
@pytest.mark.parametrize(("form", "seed"), list(zip(FORMS, range(3))))
def test_a_jitted_chain_of_every_step(rng, form):
    chain = chain_of([METHOD_STEPS[i] for i in rng.permutation(len(METHOD_STEPS))])
    lists = Lists(form, "jax", SOME, rng)
    with jax.enable_x64(True):
        stored, plain = lists.operands()
        fixed = {name: stored.pop(name) for name in ("ids", "ints", "flags")}

        def on_wrappers(stored, plain):
            return (chain(lists.as_wrappers({**stored, **fixed}, plain)) ** 2).sum()

        def on_each_alone(stored, plain):
            return sum((chain(a) ** 2).sum() for a in lists.each_alone(stored, plain))

        actual, expected = (
            jax.jit(jax.value_and_grad(fn, (0, 1)))(stored, plain)
            for fn in (on_wrappers, on_each_alone)
        )
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_close(x, y, 1e-7)


def in_both_orders(a, b):
    """Every operator, as users write it: Dynamo takes another route for `operator.ne(a, b)`."""
    results = []
    for x, y in ((a, b), (b, a)):
        results += [x + y, x - y, x * y, x / y, x // y, x % y, x**y, x & y, x | y, x ^ y]
        results += [x == y, x != y, x < y, x <= y, x > y, x >= y]
    return results


def in_place(node, other):
    first, second = node, other * 1
    first -= other
    second -= node
    return [first, second]


def assert_same(actual, expected):
    assert [rows_of(x) for x in actual] == [rows_of(x) for x in expected]


SQUARE = np.array([[[1, 2], [3, 4]], [[2, 1], [0, 0]]])


@pytest.mark.parametrize(
    "make", [bt.repad, lambda r: bt.Batch(x=r.values + 1)], ids=["Ragged", "Batch"]
)
def test_every_operator_compiles_with_a_number_that_varies(make, compiler):
    node = bt.to_torch(make(bt.Ragged(SQUARE, [2, 1])))

    def fn(node, n, x):
        with_float = [node - x, x - node, node != x, x != node, node < x, x < node]
        return [*in_both_orders(node, n), *with_float, *in_place(node, n), ~node, -node, abs(node)]

    compiled = compiler(fn, fullgraph=True, backend="eager", dynamic=True)
    for n, x in [(2, 3.0), (3, 2.0), (4, 4.0)]:
        assert_same(compiled(node, n, x), fn(node, n, x))


def test_every_operator_compiles_with_a_tensor_or_a_node(compiler):
    r, w = bt.to_torch(bt.Ragged(SQUARE, [2, 1])), torch.tensor([[1, 2], [3, 5]])
    other = bt.Ragged(r.values + 1, r.lengths)

    def fn(r, other, w):
        matrices = r[..., None] * w
        products = [r @ w, matrices @ w, w @ matrices]
        with_tensor = [*in_both_orders(r, w[0]), *in_place(r, w[0])]
        return [*with_tensor, *in_both_orders(r, other)[:16], *products, operator.ne(r + 0, w[0])]

    assert_same(compiler(fn, fullgraph=True, backend="eager")(r, other, w), fn(r, other, w))


@pytest.mark.slow
def test_a_compiler_that_cannot_be_mended_is_refused():
    code = """
import torch, torch._dynamo.symbolic_convert as convert
handlers = convert.compare_op_handlers
handlers["!="] = lambda *args, handler=handlers["!="]: handler(*args)
import batchtree as bt
r = bt.to_torch(bt.pad([[1]]))
try:
    torch.compile(lambda r: r * (r + 1), backend="eager")(r)
except RuntimeError as error:
    print((r + 1).tolist(), "batchtree cannot run" in str(error))
"""
    assert run_code(code).strip() == "[[2]] True"


def test_a_mask_of_a_padding_id_follows_the_id(compiler):
    def total(r, n):
        return bt.reduce(r * (r != n) * (r + 0 != n), "sum")

    compiled, r = compiler(total, backend="eager"), bt.to_torch(bt.pad([[0, 7, 1], [7]]))
    assert [host(compiled(r, n)).tolist() for n in (0, 7, 1)] == [[8, 7], [1, 0], [7, 7]]


def test_a_compiled_gradient_through_vmap_passes_the_padding_by(compiler):
    def loss(values, lengths):
        return torch.vmap(lambda x, n: bt.Ragged(x, n).log().sum())(values, lengths).sum()

    compiled = compiler(torch.func.grad(loss), fullgraph=True, backend="eager")
    assert compiled(torch.tensor([[2.0, 0.0]]), torch.tensor([1])).tolist() == [[0.5, 0]]


def test_a_model_exports(compiler):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Embedding(5, 2), torch.nn.Linear(2, 2))

        def forward(self, ids):
            return self.layers(ids).softmax(1).max(1, keepdim=True).values

    model, ids = Model(), bt.to_torch(bt.pad([[1, 2], [3]]))
    program = torch.export.export(model, (ids,))
    torch.testing.assert_close(program.module()(ids[[1, 0]]), model(ids[[1, 0]]))
