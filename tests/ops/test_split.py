"""`split`, `chunk`, `unstack`, `shuffle`, `reshape` and `swapaxes`."""

import copy
import pickle

import jax
import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree import Batch

from ..trees import cases, object_grid, plain, rows_of, snapshot


@cases(40)
def test_splitting_and_joining_give_the_tree_back(make):
    tree = make(5, 2)
    rows = plain(tree, (5, 2))
    assert [plain(x, (len(x), 2)) for x in bt.split(tree, 2)] == [rows[:2], rows[2:4], rows[4:]]
    assert [plain(x, (len(x), 2)) for x in bt.chunk(tree, 2)] == [rows[:3], rows[3:]]
    assert [plain(row, (2,)) for row in tree] == rows
    for again in (
        bt.cat(bt.split(tree, 2)),
        bt.cat(bt.chunk(tree, 7)),
        bt.stack(bt.unstack(tree)),
        bt.stack(bt.unstack(tree, 1), 1),
        copy.deepcopy(tree),
    ):
        assert snapshot(again) == snapshot(tree)
        assert again == tree
    # A pickle has zeros in the padding, so all else is compared.
    again = pickle.loads(pickle.dumps(tree))
    assert plain(again, (5, 2)) == rows
    assert again == tree
    for ours, theirs in zip(bt.tree_leaves(again), bt.tree_leaves(tree), strict=True):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)


@cases(24)
def test_shuffling_keeps_rows_whole(make, seed):
    tree = make(6)
    expected = [rows_of(tree)[i] for i in np.random.default_rng(seed).permutation(6)]
    assert rows_of(bt.shuffle(tree, seed)) == expected
    assert [row for x in bt.split(tree, 4, rng=seed) for row in rows_of(x)] == expected


@cases(32)
def test_axes(make):
    tree = make(3, 2)
    grid = object_grid(plain(tree, (3, 2)), (3, 2))
    assert rows_of(bt.reshape(tree, (-1,), ndim=2)) == grid.reshape(-1).tolist()
    assert plain(bt.reshape(tree, (1, 3)), (1, 3, 2)) == [grid.tolist()]
    assert plain(bt.swapaxes(tree, 0, 1), (2, 3)) == grid.T.tolist()


@pytest.mark.parametrize(
    ("rows", "size", "last", "sizes"),
    [
        (5, 2, "keep", [2, 2, 1]),
        (5, 2, "merge", [2, 3]),
        (5, 2, "drop", [2, 2]),
        (4, 2, "merge", [2, 2]),
        (1, 2, "merge", [1]),
        (1, 2, "drop", []),
        (5, -1, "drop", [5]),
        (0, -1, "keep", []),
    ],
)
def test_split_sizes(rows, size, last, sizes):
    assert [len(x) for x in bt.split(Batch(x=range(rows)), size, last=last)] == sizes


def test_shuffling_leaves_global_random_state_alone():
    before = (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    position = np.random.get_state()[2]  # Most draws move only this.
    for rng in (0, np.random.default_rng(0), torch.Generator().manual_seed(0)):
        order = bt.shuffle(np.arange(20), rng).tolist()
        assert order != sorted(order) == list(range(20))
    assert (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before
    assert np.random.get_state()[2] == position


def test_chunk_gives_every_piece(array):
    assert [len(piece) for piece in bt.chunk(Batch(x=array(range(9))), 4)] == [3, 2, 2, 2]
    assert [len(piece) for piece in bt.chunk(Batch(x=array(range(2))), 4)] == [1, 1, 0, 0]


@pytest.mark.parametrize("values", [[1.5, None], [None, None], ["a", None]])
def test_none_among_objects_survives_as_a_row(values):
    b = Batch(x=values, obs=np.zeros((2, 3)))
    assert bt.stack(bt.unstack(b)).x.tolist() == values
    assert bt.to_list(b[1])["x"] is None


@pytest.mark.parametrize("key", [jax.random.key(3), jax.random.PRNGKey(3)], ids=["typed", "raw"])
def test_a_jax_key_shuffles_as_its_own_permutation_does(to, key):
    b, order = to({"x": np.arange(9)}), jax.random.permutation(key, 9).tolist()
    assert bt.shuffle(b, key).x.tolist() == bt.cat(bt.split(b, 4, rng=key)).x.tolist() == order
    assert jax.jit(bt.shuffle)(bt.to_jax(b), key).x.tolist() == order
    assert sorted(np.concatenate(bt.bucket([1] * 9, 2, rng=key))) == list(range(9))
