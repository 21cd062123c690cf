import numpy as np
import pytest
import torch

import batchtree as bt

from .trees import LIBRARIES, convert, random_schema, random_tree, snapshot

torch.set_num_threads(1)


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
