import gc
import os
import sys
from functools import cache, partial

import jax
import jaxlib
import numpy as np
import pytest
import torch
from jax._src.interpreters import mlir

import batchtree as bt

from .trees import LIBRARIES, convert, random_schema, random_tree, snapshot

torch.set_num_threads(1)
# torch, JAX and the tests themselves are millions of objects, which a collection goes through.
gc.set_threshold(50_000, 20, 20)

# XLA compiles each new shape, and on arrays this small that is nearly all of JAX's time. These
# flags halve it. hooks/test_tracing_table.py and `make test-frameworks` also run optimized code.
XLA_FLAGS = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
if jaxlib.__version__.startswith("0.10."):  # XLA aborts at a flag that it no longer knows.
    XLA_FLAGS += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
os.environ.setdefault("XLA_FLAGS", " ".join(XLA_FLAGS))
# For each function that it compiles, JAX makes an MLIR context and keeps it. Over the whole suite
# that is a third of JAX's time and about 10 GB, so all share one context.
mlir.make_ir_context = cache(mlir.make_ir_context)
# With no folder for its cache, JAX would still work out a key for each function.
jax.config.update("jax_enable_compilation_cache", False)

# `make test-frameworks` runs those.
collect_ignore = ["frameworks"]

QUICK_SEEDS = 1
# A test that uses one of these names starts an interpreter, which takes seconds.
STARTS_A_PROCESS = {"run_code", "run_python", "run_together", "subprocess"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow tests and most seeds")


def is_quick(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    # JAX compiles each new shape. It and torch.compile would take most of the time.
    compiles = params.get("library") == "jax" or "compiler" in item.fixturenames
    if compiles or item.get_closest_marker("slow") or params.get("seed", 0) >= QUICK_SEEDS:
        return False
    return STARTS_A_PROCESS.isdisjoint(item.function.__code__.co_names)


def call_in_a_large_frame(call):
    """Makes CPython allocate one chunk of stack that is large enough for the whole call.

    Its usual chunks are small, and it maps and unmaps one whenever a call crosses their edge. That
    is a sixth of the time of torch.compile, which recurses deeply.
    """
    call()


call_in_a_large_frame.__code__ = call_in_a_large_frame.__code__.replace(co_stacksize=2**17)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "compiler" in item.fixturenames:
            item.runtest = partial(call_in_a_large_frame, item.runtest)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # What is left lives to the end, so later collections need not look at it.


def pytest_unconfigure():
    # Triton, which comes with torch's CUDA builds, would report each frozen object as a leak.
    if "triton" in sys.modules:
        gc.unfreeze()


@pytest.fixture(autouse=True, scope="module")
def spare_later_collections():
    """JAX's caches grow to millions of objects, and a collection of them all takes 10 seconds."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param


@pytest.fixture
def to(library):
    return getattr(bt, f"to_{library}")


@pytest.fixture
def array(library):
    def make(values, dtype=None):
        values = np.asarray(values, dtype)
        return convert(values, library)

    return make


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def make(rng, library):
    """Makes trees of one random type, and afterwards checks that none of them has changed."""
    schema, made = random_schema(rng), []

    def make(*lead, width=None):
        tree = random_tree(rng, schema, lead, library, width=width)
        made.append((tree, snapshot(tree)))
        return tree

    yield make
    for tree, before in made:
        assert snapshot(tree) == before


@pytest.fixture
def compiler():
    """A torch.compile with no memory of other tests."""
    torch.compiler.reset()
    yield torch.compile
    torch.compiler.reset()
