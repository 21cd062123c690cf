"""Many threads on shared batches, and many operations on ever new structures."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import batchtree as bt

from .trees import random_schema, random_tree, rows_of


def test_eight_threads_on_shared_batches():
    rng = np.random.default_rng(0)
    # None of these is flattened yet, so the threads race to fill the caches.
    trees = [random_tree(rng, random_schema(rng), (6,), lib) for lib in ("numpy", "torch") * 20]
    expected = [rows_of(bt.tree_map(lambda x: x, tree)) for tree in trees]
    barrier = Barrier(8, timeout=120)

    def work(seed):
        results = []
        for tree in trees:
            barrier.wait()
            results.append(bt.cat([tree[np.array([seed % 6])], tree[1:3], bt.stack(list(tree))]))
        return results

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            outcomes = list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    for seed, results in enumerate(outcomes):
        assert [rows_of(x) for x in results] == [[r[seed % 6], *r[1:3], *r] for r in expected]


@pytest.mark.slow
def test_memory_stays_flat_over_100_000_operations():
    x = np.arange(4)

    def operate(i):  # Ten operations, on a structure that is new each time.
        b = bt.Batch({f"k{i}": x, "n": {f"j{i}": x + i}, "s": bt.Static(i)})
        joined = bt.cat([b[:2], b[np.array([3])]])
        rows = bt.stack([joined[2], joined[0]])
        return bt.to_list(bt.update(rows, r=bt.collate([[i], []])))[0]["n"][f"j{i}"]

    def blocks_after(steps):
        assert all(operate(i) == 3 + i for i in steps)
        gc.collect()
        return sys.getallocatedblocks()

    warm = blocks_after(range(1000))
    assert blocks_after(range(1000, 11_000)) - warm < 1000
