"""The nodes as objects: their shape, their pickles and what they refuse."""

import pickle

import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree import Batch

from ..samples import Point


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


def test_a_pickle_holds_no_cache_and_names_public_classes():
    b = Batch(x=[1], r=bt.pad([[1]]), s=bt.Static(1))
    cold = pickle.dumps(b)
    assert len(b) == 1
    assert pickle.dumps(b) == cold
    assert b"batchtree." not in cold


def test_statics():
    assert len({bt.Static(1), bt.Static(True), bt.Static(1.0), bt.Static(1)}) == 3
    a, b = (Batch(x=[1], s=bt.Static(value)) for value in (1, True))
    for other in (b, bt.drop(a, "s")):
        for missing in ("fill", "drop"):
            with pytest.raises(ValueError, match=r"'s' is.*Static.*equal"):
                bt.cat([a, other], missing=missing)
    assert bt.cat([Batch(), a, a]).s.value == 1
