"""Random records, and Gymnasium spaces of every sort."""

from collections import OrderedDict

import numpy as np
from gymnasium import spaces

import batchtree as bt

BOX = spaces.Box(-1, 1, (2, 3))
SIMPLE = [
    BOX,
    spaces.Box(0, 255, (1,), np.uint8),
    spaces.Box(0, 1, (), np.float64),
    spaces.Discrete(5, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
    spaces.MultiBinary([2, 2]),
    spaces.Text(5, min_length=0),
    spaces.Graph(BOX, spaces.Discrete(3)),
    spaces.Graph(spaces.Discrete(3), None),
    spaces.OneOf([BOX, spaces.Text(3), spaces.Sequence(spaces.Discrete(2))]),
    spaces.Dict(OrderedDict(z=BOX, a=spaces.Tuple([spaces.Discrete(2), spaces.Text(2)]))),
    spaces.Sequence(BOX),
    spaces.Sequence(spaces.Discrete(4), stack=True),
]
WRAPPERS = {
    "bare": lambda space: space,
    "sequence": spaces.Sequence,
    "stacked": lambda space: spaces.Sequence(space, stack=True),
    "nested": lambda space: spaces.Dict(x=spaces.Tuple([spaces.OneOf([space, BOX]), space])),
}


def random_record(rng, schema):
    kind = schema[0]
    if kind == "array":
        values = rng.integers(0, 9, schema[2]).astype(schema[1])
        return values if schema[2] else values.item()
    if kind == "batch":
        return {key: random_record(rng, child) for key, child in schema[1].items()}
    if kind == "tuple":
        return tuple(random_record(rng, child) for child in schema[2])
    if kind == "ragged":
        return [random_record(rng, schema[1]) for _ in range(rng.integers(4))]
    if kind == "masked":
        return random_record(rng, schema[1]) if rng.random() < 0.6 else None
    return {"text": str(rng.integers(99)), "static": bt.Static("task"), "none": None}[kind]
