"""Building a Batch, reading it, and what it refuses."""

import dataclasses
import datetime
import enum
import gc
import pickle
import types
import weakref
from collections import OrderedDict

import numpy as np
import optree
import pandas as pd
import pytest
import torch

import batchtree as bt
from batchtree import Batch

from ..samples import objects
from ..trees import Pair, convert, library_of, rows_of


@dataclasses.dataclass
class Point:
    x: float
    y: float


def test_arrays_are_kept_as_they_are(library):
    x = convert(np.zeros((2, 3)), library)
    assert Batch(a={"b": x}).a.b is x


@pytest.mark.parametrize(
    "data",
    [
        {"y": [2, 4], "x": [1, 3]},
        OrderedDict(y=[2, 4], x=range(1, 4, 2)),
        types.MappingProxyType({"x": pd.Series([1, 3]), np.str_("y"): [2, 4]}),
        Batch(x=[1, 3], y=[2, 4]),
        Point([1, 3], [2, 4]),
        [{"x": 1, "y": 2}, {"y": 4, "x": 3}],
        (Point(1, 2), Batch(x=3, y=4)),
        objects({"x": 1, "y": 2}, {"x": 3, "y": 4}),
    ],
)
def test_sources(data):
    for b in (Batch(data), Batch(inner=data if type(data) is not tuple else list(data)).inner):
        assert rows_of(b) == [{"x": 1, "y": 2}, {"x": 3, "y": 4}]
        assert [type(key) for key, _ in b.items()] == [str, str]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2.5], "float64"),
        ([True, False], "bool"),
        (["a", "b"], "object"),
        ([1, "a"], "object"),
        ([[1, "a"], [2.5, None]], "object"),
        ([np.float32(1), "a"], "object"),
        ([2**70, 1], "object"),
        ([2**63 + 1, 7], "uint64"),
        ([datetime.date(2020, 1, 1)], "object"),
        ([[1, 2], [3, 4]], "int64"),
        ([], "float64"),
    ],
)
def test_lists_become_arrays_with_the_same_values(values, dtype):
    x = Batch(x=values).x
    assert (x.dtype.name, x.tolist()) == (dtype, values)


def test_other_values(library):
    days = [np.datetime64("2020-01-01"), np.datetime64("2020-01-02")]
    assert Batch(t=days).t.dtype == "datetime64[D]"
    stacked = Batch(x=[convert([1, 2], library)] * 3).x
    assert (library_of(stacked), stacked.shape) == (library, (3, 2))
    assert Batch(grid=[[{"a": 1}] * 2] * 3).grid.a.shape == (3, 2)
    assert Batch(p=Pair([1], {"a": [2]})).p.right.a.tolist() == [2]
    color = enum.Enum("Color", {"RED": "red"}, type=str)
    assert list(Batch({color.RED: [1]}).keys()) == ["red"]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Batch(np.zeros(3)), TypeError, r"Batch\(x=\.\.\.\)"),
        (lambda: Batch([1, 2]), TypeError, "an int in it"),
        (lambda: Batch("ab"), TypeError, "a str"),
        (lambda: Batch(Point), TypeError, "mapping"),
        (lambda: Batch(a={"b": 1, 2: 3}), TypeError, "'a' has the key 2"),
        (lambda: Batch(a=[[1, 2], [3]]), ValueError, r"'a' has shape \(2,\).*\(1,\).*pad.*collate"),
        (lambda: Batch(a=[[1], 2]), ValueError, "'a' has shape"),
        (lambda: Batch(a=[{"b": 1}, 2]), ValueError, "'a' is a Batch in item 0 but an int"),
        (lambda: Batch(a=iter([1])), TypeError, r"'a' is an iterator.*list\(\)"),
        (lambda: Batch(a=np.ma.array([1], mask=[1])), TypeError, r"'a'.*bt\.Masked"),
        (lambda: Batch(a=[1], b=bt.record(c=[1], d=[1, 2])), ValueError, r"'b\.d' has 2"),
        (lambda: Batch(a=[1], r=bt.pad([[1], [2]])), ValueError, "'r' has 2"),
        (lambda: bt.Ragged([[1, 2]], [3]), ValueError, "holds 3.*0 to 2"),
        (lambda: bt.Ragged([[1, 2]], [-1]), ValueError, "holds -1"),
        (lambda: bt.Ragged([[1, 2]], [1.0]), TypeError, "integers"),
        (lambda: bt.Ragged([1, 2], [1, 1]), ValueError, r"\[2, max_len, \.\.\.\]"),
        (lambda: bt.Ragged({"a": [[1]], "b": [[1, 2]]}, [1]), ValueError, "'a' has size 1.*'b'"),
        (lambda: bt.Masked([1, 2], [True]), ValueError, r"\(1,\).*\(2,\)"),
        (lambda: bt.Masked([1], [1]), TypeError, "booleans"),
        (lambda: bt.Static([1]), TypeError, "hashable"),
        (lambda: bt.Static(torch.ones(2)), TypeError, "hashable"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_record_has_no_rows():
    step = Batch(obs=np.zeros(4), act=np.zeros(2), info={"t": 3})
    assert (step.shape, step.info.t, step[None].obs.shape) == ((), 3, (1, 4))
    for use in (len, iter, lambda b: b[0], lambda b: b[:1], lambda b: bt.cat([b]), bt.unstack):
        with pytest.raises(TypeError, match=r"'info\.t' is 0-d.*bt\.stack"):
            use(step)
    with pytest.raises(TypeError, match=r"'info\.t'"):
        bt.split(step, 1)


def test_paths():
    b = Batch({"obs": {"pos": [1]}, "a.b": [2], "a": {"b": [3]}, "_t": (Pair([4], [5]),)})
    reads = [b["obs.pos"], b["a.b"], b["a", "b"], b["_t.0.left"], b["_t", 0, 1], b._t[0].right]
    assert [x.item() for x in reads] == [1, 2, 3, 4, 5, 5]
    assert ("obs.pos" in b, ("obs", "pos") in b, "pos" in b, "_t.1" in b) == (1, 1, 0, 0)
    with pytest.raises(KeyError, match=r"Did you mean 'obs\.pos'"):
        b["obs.poz"]
    with pytest.raises(AttributeError, match="Did you mean 'obs'"):
        _ = b.obss
    with pytest.raises(AttributeError, match=r"\['x'\]"):
        _ = bt.pad([{"x": [1]}]).x


def test_it_cannot_be_changed_or_mistaken_for_an_array():
    for node in (Batch(x=[1]), bt.pad([[1]]), bt.Masked([1], [True])):
        for change in (
            lambda n: setattr(n, "values", 2),
            lambda n: delattr(n, "x"),
            lambda n: n.__setitem__("x", 2),
            lambda n: n.__setitem__(0, 2),
            lambda n: n.__delitem__("x"),
        ):
            with pytest.raises((AttributeError, TypeError), match=r"immutable.*bt\.update"):
                change(node)
        misuses = {bool: "is ambiguous", np.asarray: "is not one array", hash: "unhashable"}
        for misuse, message in misuses.items():
            with pytest.raises(TypeError, match=message):
                misuse(node)


def test_shape_and_length():
    assert Batch(a=np.zeros((2, 3, 4)), b=np.zeros((2, 3, 5))).shape == (2, 3)
    assert Batch(r=bt.pad([[1, 2, 3]])).shape == bt.Masked(np.zeros((1, 3)), [True]).shape == (1,)
    assert (len(Batch()), list(Batch(a={})), Batch().shape, len(Batch()[:2])) == (0, [], (), 0)


@pytest.mark.parametrize(
    ("idx", "error", "message"),
    [
        (1.0, TypeError, "got float"),
        (True, TypeError, "got bool"),
        (np.array([0.0]), TypeError, "float64"),
        (["x"], TypeError, r"bt\.select"),
        (np.array([True]), IndexError, r"mask has shape \(1,\).*\(2,\)"),
        (np.uint64([2**64 - 1]), IndexError, "out of range"),
        ((0, 0), IndexError, r"the Ragged at 'r' has batch shape \(2,\)"),
        ((..., ...), IndexError, "only one"),
        (slice(None, None, 0), ValueError, "zero"),
    ],
)
def test_bad_indices(library, idx, error, message):
    b = getattr(bt, f"to_{library}")(Batch(x=np.zeros((2, 2)), r=bt.pad([[1, 2], [3]])))
    with pytest.raises(error, match=message):
        b[idx]


def test_leaves_must_agree_on_the_indexed_axes():
    with pytest.raises(ValueError, match="axis 1: 'x' has size 2 but 'y' has 3"):
        Batch(x=np.zeros((2, 2)), y=np.zeros((2, 3)))[:, 0]


def test_an_object_stays_one_value_in_a_row():
    b = Batch(x=objects([1, 2], None, "a", (3,)), i=range(4))
    assert (b[0].x.item(), b[1].x.item(), b[2].x) == ([1, 2], None, "a")
    assert bt.stack(list(b)).x.tolist() == [[1, 2], None, "a", (3,)]


@pytest.mark.parametrize("values", [[1.5, None], [None, None], ["a", None]])
def test_none_among_objects_survives_as_a_row(values):
    b = Batch(x=values, obs=np.zeros((2, 3)))
    assert bt.stack(bt.unstack(b)).x.tolist() == values
    assert bt.to_list(b[1])["x"] is None


def test_tuples_of_arrays_in_a_list_are_structure():
    assert [x.shape for x in Batch(obs=[(np.zeros(2), np.zeros(3))] * 4).obs] == [(4, 2), (4, 3)]
    assert Batch(xy=[(1, 2), (3, 4)]).xy.tolist() == [[1, 2], [3, 4]]
    assert Batch(best=torch.eye(2).max(1))[::-1].best.indices.tolist() == [1, 0]


def test_slices_are_views_that_keep_nothing_else_alive():
    b = Batch(x=np.arange(4), y=np.arange(4))
    piece, taken = bt.select(b[:2], "x"), b[[0]]
    assert np.shares_memory(piece.x, b.x)
    assert not np.shares_memory(taken.x, b.x)
    gc.disable()
    try:
        refs = [weakref.ref(b), weakref.ref(b.y)]
        del b
        assert [ref() for ref in refs] == [None, None]
    finally:
        gc.enable()


def test_a_pickle_holds_no_cache_and_names_public_classes():
    b = Batch(x=[1], r=bt.pad([[1]]), s=bt.Static(1))
    cold = pickle.dumps(b)
    assert len(b) == 1
    assert pickle.dumps(b) == cold
    assert b"batchtree." not in cold


def test_plain_optree_sees_the_nodes_in_our_namespace():
    assert optree.tree_map(lambda x: x + 1, Batch(x=[1]), namespace="batchtree") == {"x": [2]}


def test_statics():
    assert len({bt.Static(1), bt.Static(True), bt.Static(1.0), bt.Static(1)}) == 3
    a, b = (Batch(x=[1], s=bt.Static(value)) for value in (1, True))
    for other in (b, bt.drop(a, "s")):
        for missing in ("fill", "drop"):
            with pytest.raises(ValueError, match=r"'s' is.*Static.*equal"):
                bt.cat([a, other], missing=missing)
    assert bt.cat([Batch(), a, a]).s.value == 1
