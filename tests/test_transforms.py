"""`compose` and `at`."""

import pickle
from functools import partial

import numpy as np
import pytest

import batchtree as bt


def test_transforms_print_pickle_and_name_the_failing_step():
    pipeline = bt.compose(bt.collate, bt.at("x", np.sqrt), partial(bt.index, idx=5))
    again = pickle.loads(pickle.dumps(pipeline))
    assert repr(again) == "compose(collate, at('x', sqrt), partial(index, idx=5))"
    assert again([{"x": 4.0}] * 6).x == 2
    with pytest.raises(IndexError) as caught:
        again([{"x": 4.0}])
    assert caught.value.__notes__ == ["In step 3 of 3: partial(index, idx=5)"]
