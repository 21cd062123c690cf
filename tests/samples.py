"""Values that several test modules use."""

import dataclasses
from functools import partial

import numpy as np

import batchtree as bt

NAN = np.nan


def example():
    """All four nodes, nested, with NaN wherever there is no value."""
    f32 = partial(np.array, dtype=np.float32)
    boxes = bt.Batch(
        score=f32([[1, 2, 3], [4, NAN, NAN], [NAN, NAN, NAN], [5, 6, NAN]]),
        label=bt.Masked(np.arange(12, dtype=np.int32).reshape(4, 3), np.tri(4, 3, dtype=bool)),
    )
    return bt.Batch(
        obs={"pos": np.arange(24, dtype=np.float32).reshape(4, 2, 3), "shape": f32([[1, 2]] * 4)},
        pair=(f32([1, 2, 3, 4]), np.array([4, 3, 2, 1], np.int32)),
        done=np.array([False, True, False, True]),
        order=np.array([2, 0, -1, 1], np.int32),
        tokens=bt.Ragged(f32([[1, 2], [3, NAN], [NAN, NAN], [4, 5]]), [2, 1, 0, 2]),
        boxes=bt.Ragged(boxes, [3, 1, 0, 2]),
        cost=bt.Masked(f32([1, NAN, 3, NAN]), [True, False, True, False]),
        task=bt.Static("reach"),
    )


@dataclasses.dataclass
class Point:
    x: float
    y: float


def objects(*items):
    return np.fromiter(items, object, len(items))
