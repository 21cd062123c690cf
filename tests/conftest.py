import numpy as np
import pytest
import torch

import batchtree as bt

from .trees import LIBRARIES, convert, random_schema, random_tree, snapshot

torch.set_num_threads(1)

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


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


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
