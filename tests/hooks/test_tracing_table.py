"""Each function with a fixed output shape gives NumPy's result eagerly and under every tracer."""

import re

import jax
import numpy as np
import pytest
import torch

import batchtree as bt

from ..operations import OPERATIONS
from ..processes import ROOT
from ..samples import example
from ..trees import listed, plain

# Tracing is costly, so a quick run takes only these.
QUICK = ("index array", "cat dtypes")
each_operation = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in OPERATIONS],
)


def assert_same(result, name):
    np.testing.assert_equal(listed(plain(result)), listed(plain(OPERATIONS[name](example()))))
    shapes = [tuple(np.shape(x)) for x in bt.tree_leaves(OPERATIONS[name](example()))]
    assert [tuple(x.shape) for x in bt.tree_leaves(result)] == shapes != []


@each_operation
@pytest.mark.parametrize("convert", [bt.to_torch, bt.to_jax], ids=["torch", "jax"])
def test_eager(name, convert):
    assert_same(OPERATIONS[name](convert(example())), name)


@each_operation
def test_jax_jit(name):
    assert_same(jax.jit(OPERATIONS[name])(bt.to_jax(example())), name)


@each_operation
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_torch_compile(name, dynamic, compiler):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def operation(b):
        return OPERATIONS[name](b), b.done + 1  # The second gives every case a graph.

    compiled = compiler(operation, fullgraph=True, dynamic=dynamic, backend=backend)
    result, _ = compiled(bt.to_torch(example()))
    assert_same(result, name)
    assert not re.search(r"\.item\(|tolist|nonzero|_local_scalar", graphs[0].code)


@each_operation
def test_torch_export(name):
    class Module(torch.nn.Module):
        def forward(self, b):
            return OPERATIONS[name](b)

    b = bt.to_torch(example())
    assert_same(torch.export.export(Module(), (b,)).module()(b), name)


@each_operation
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_vmap(name, library):
    convert, vmap = (bt.to_torch, torch.vmap) if library == "torch" else (bt.to_jax, jax.vmap)
    both = convert(bt.stack([example()[::-1], example()]))
    assert_same(bt.tree_map(lambda x: x[1], vmap(OPERATIONS[name])(both)), name)


def test_the_manual_lists_exactly_these():
    page = (ROOT / "docs/jit.md").read_text()
    table = page.split("## What traces")[1].split("\n## ")[0]
    rows = [line.split("|")[1] for line in table.splitlines() if line.startswith("| ")][1:]
    listed_names = {name for row in rows for name in re.findall(r"[\w.]+", row)}
    assert listed_names == {name.split()[0] for name in OPERATIONS}
