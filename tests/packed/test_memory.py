"""A call on a Packed takes at most four times the memory of its input and output together.

Narrow items are the hard case, since an index or a float64 takes eight bytes for each.
"""

from functools import cache

import numpy as np
import pytest

import batchtree as bt
from batchtree import lists

from ..benchmarks.timing import peak_bytes

CALLS = {
    "sum": lambda p: p.sum(1),
    "mean of all": lambda p: p.mean(),
    "std of all": lambda p: p.std(),
    "logsumexp of all": lambda p: bt.reduce(p, "logsumexp", axis=(0, 1)),
    "sum of optional lists": lambda p: bt.Masked(p, p.lengths % 5 > 0).sum(1),
    "filter": lambda p: p[p > 0],
    "find": lambda p: lists.find(p > 0),
    "reverse": lambda p: p[:, ::-1],
    "shuffle records": lambda p: bt.shuffle(bt.Packed({"x": p.values}, p.offsets), 0),
    "sort": lists.sort,
    "cumsum": lists.cumsum,
    "repeat": lambda p: lists.repeat(p, 2),
    "isnull": bt.isnull,
    "equal": lambda p: bt.equal(p, p),
    "allclose": lambda p: bt.allclose(p, p),
}


@cache
def corpus(dtype):
    """About a million items, in lists of about 40."""
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.poisson(40, 25_000).cumsum())
    return bt.Packed(rng.integers(100, size=offsets[-1]).astype(dtype), offsets)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_peak_memory(dtype, name):
    p = corpus(dtype)
    result = CALLS[name](p)  # A first call may also import a module, so the second is measured.
    peak = peak_bytes(lambda: CALLS[name](p))
    assert peak <= 4 * sum(np.asarray(x).nbytes for x in bt.tree_leaves((p, result)))
