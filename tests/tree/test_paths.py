"""Paths to fields, and the names that a field may have."""

import copy
import pickle

import pytest

import batchtree as bt
from batchtree import Batch

from ..trees import Pair


@pytest.mark.parametrize("name", ["items", "copy", "shape", "values", "keys", "data", "to", "self"])
def test_any_field_name_works(array, name):
    b = Batch(**{name: array([1, 2])})
    for same in (pickle.loads(pickle.dumps(b)), copy.deepcopy(b), bt.cat(bt.chunk(b, 2)), b + 0):
        assert same[name].tolist() == [1, 2]
        assert (list(same.keys()), same.shape, len(same.items())) == ([name], (2,), 1)
    assert bt.update(b, **{name: [3, 4]})[name].tolist() == [3, 4]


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
