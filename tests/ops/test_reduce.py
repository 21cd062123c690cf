"""`reduce` and `isnull`, which never see padding."""

import statistics

import numpy as np
import pytest
import torch

import batchtree as bt

from ..trees import cases, listed, plain, random_tree, rows_of
from .helpers import float_tree

REDUCTIONS = {"sum": sum, "mean": statistics.mean, "max": max, "min": min, "last": lambda x: x[-1]}


@pytest.mark.slow(library="jax")
@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
def test_reduce_equals_python(library, op, dtype):
    number = ("array", dtype, ())
    schema = ("ragged", ("batch", {"x": number, "maybe": ("masked", number)}))
    r = random_tree(np.random.default_rng(0), schema, (6, 2), library, width=3)
    result = plain(bt.reduce(r, op, empty=99), (6, 2))
    for lists, reduced in zip(plain(r, (6, 2)), result, strict=True):
        for items, got in zip(lists, reduced, strict=True):
            for key in ("x", "maybe"):
                values = [item[key] for item in items if item[key] is not None]
                expected = REDUCTIONS[op](values) if values or op == "sum" else 99
                if (op, key) == ("last", "maybe"):
                    expected = items[-1][key] if items else None
                assert got[key] == pytest.approx(expected)


@pytest.mark.slow(library="jax")
def test_reduce_of_lists_of_lists(library):
    r = getattr(bt, f"to_{library}")(bt.collate([[[1, 2], [3]], [], [[], [4]]]))
    assert rows_of(bt.reduce(r, "sum")) == [[4, 2], [], [4]]
    assert rows_of(bt.reduce(r, "max", empty=0)) == [[3, 2], [], [4]]
    assert rows_of(bt.reduce(r, "last", empty=0)) == [[3], [], [4]]
    inner = bt.Ragged(bt.reduce(r.values, "sum"), r.lengths)
    assert rows_of(inner) == [[3, 3], [], [0, 4]]
    with pytest.raises(ValueError, match=r"empty list.* in row 1"):
        bt.reduce(r, "last")


@pytest.mark.slow(library="jax")
def test_reduce_edges(library):
    to = getattr(bt, f"to_{library}")
    assert rows_of(bt.reduce(to(bt.collate([[1, 3], None])), "mean")) == [2, None]
    assert bt.reduce(to(bt.pad([[], []])), "max", empty=-1).tolist() == [-1, -1]
    assert bt.reduce(to(bt.pad([[True, False], [False]])), "max").tolist() == [True, False]
    assert bt.reduce(to(bt.pad([[-np.inf], [-1.0, -2]])), "max").tolist() == [-np.inf, -1]
    assert bt.reduce(to(bt.pad([np.full(3, 6e4, np.float16)])), "mean").tolist() == [6e4]
    assert bt.reduce(to(bt.pad([np.uint8([200, 200])])), "sum").tolist() == [400]
    assert listed(bt.reduce(to(bt.pad([[1, 2, 6]]))[0], "mean")) == 3
    assert bt.reduce(to(bt.pad([["a", "b"], ["c"]])), "last").tolist() == ["b", "c"]
    assert bt.reduce(to(bt.pad([np.ones((3000, 2), np.float16)])), "sum").tolist() == [[3000] * 2]
    assert bt.reduce(to(bt.collate([[1, 2, None]])), "last").tolist() == [2]
    with pytest.raises(ValueError, match="'b' has an empty list"):
        bt.reduce(to(bt.collate([[{"a": 1.0, "b": 2.0}], []])), "mean", empty={"a": 0})
    with pytest.raises(ValueError, match="nan does not fit"):
        bt.reduce(to(bt.pad([[1], []])), "max", empty=np.nan)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduce_gradients(op):
    x = torch.tensor([[1.0, 3.0, torch.nan], [torch.nan] * 3], requires_grad=True)
    bt.reduce(bt.Ragged(x, [2, 0]), op, empty=0).sum().backward()
    first = {"sum": [1, 1], "mean": [0.5, 0.5], "max": [0, 1], "min": [1, 0], "last": [0, 1]}[op]
    assert x.grad.tolist() == [[*first, 0], [0, 0, 0]]


@cases(24)
def test_isnull_ignores_padding(library, seed):
    def has_none(value):
        parts = value.values() if isinstance(value, dict) else value
        return value is None or (
            isinstance(value, (dict, list, tuple)) and any(map(has_none, parts))
        )

    tree = float_tree(seed, library, (5,))
    assert bt.isnull(tree).tolist() == [has_none(row) for row in rows_of(tree)]


def test_isnull_of_variable_width_strings():
    names = np.array(["a", None], np.dtypes.StringDType(na_object=None))
    assert bt.isnull(names).tolist() == [False, True]


def test_last_of_an_empty_list(array):
    r = bt.pad([array([1.0]), array([])])
    with pytest.raises(ValueError, match=r"empty list.* in row 1.*empty="):
        bt.reduce(r, "last")
    assert bt.reduce(r, "last", empty=-1).tolist() == [1, -1]
