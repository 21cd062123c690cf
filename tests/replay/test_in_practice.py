"""A buffer takes steps as programs really make them, and works where they really call it."""

import numpy as np

from batchtree import replay


def test_a_string_in_a_0d_array_is_stored_as_the_string(array):
    step = {"name": np.array("cat", object), "reward": array(1, np.float32)}
    (name,) = replay.contents(replay.add(replay.create(step, 4), step)).name
    assert type(name) is str
