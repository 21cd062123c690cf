"""What a pickle or a copy of a node holds."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import jax
import numpy as np
import pytest
import torch

import batchtree as bt

from ..trees import Pair, rows_of


def large():
    x = torch.arange(100_000.0)
    return bt.Batch(x=x, pair=Pair(x + 1, (x + 2,)), r=bt.Ragged(x[:, None] + 3, x.long() % 2))


def torch_saved(tree):
    file = io.BytesIO()
    torch.save(tree, file)
    return file.getvalue()


@pytest.mark.parametrize("dumps", [pickle.dumps, torch_saved])
def test_a_pickle_of_a_slice_holds_only_its_rows(dumps):
    b = large()
    assert len(dumps(b[:2])) < 10_000
    assert len(dumps(b[7])) < 10_000
    assert rows_of(pickle.loads(pickle.dumps(b[5:7]))) == rows_of(b[5:7])


def test_a_deep_copy_of_a_slice_is_small_and_a_shallow_one_shares():
    piece = large()[:2]
    assert copy.deepcopy(piece).x.untyped_storage().nbytes() == 8
    assert copy.copy(piece).x is piece.x
    assert type(copy.deepcopy(piece).pair) is Pair


def test_a_view_of_shared_memory_reaches_another_process_as_a_view():
    shared, private = torch.zeros(1000).share_memory_(), torch.zeros(1000)
    sent = pickle.loads(ForkingPickler.dumps(bt.Batch(shared=shared, private=private)[:2]))
    shared[0] = 5
    assert (sent.shared.tolist(), sent.private.untyped_storage().nbytes()) == ([5, 0], 8)


@pytest.mark.parametrize(
    "value", [float("nan"), np.float32("nan"), (1, float("nan")), np.datetime64("NaT", "s")]
)
def test_a_static_nan_equals_its_copy(value):
    b = bt.Batch(x=[1.0], s=bt.Static(value))
    again = pickle.loads(pickle.dumps(b))
    assert (again.s == b.s, hash(again.s) == hash(b.s), b.s == bt.Static(1.0)) == (
        True,
        True,
        False,
    )
    assert len(bt.cat([b, again])) == 2
    assert jax.tree.structure(again) == jax.tree.structure(b)
    assert repr(jax.jit(lambda b: b * 2)(again).s.value) == repr(value)
