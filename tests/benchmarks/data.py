"""The benchmark's record, and the check that contenders agree."""

import numpy as np
import optree
import torch

import batchtree as bt

FIELDS = {
    ("obs", "pos"): ("float32", 17),
    ("obs", "vel"): ("float32", 17),
    ("obs", "goal", "xyz"): ("float32", 3),
    ("obs", "goal", "id"): ("int64",),
    ("act",): ("float32", 6),
    ("rew",): ("float32",),
    ("done",): ("bool",),
    ("logp",): ("float32",),
    ("value",): ("float32",),
    ("info", "t"): ("int64",),
    ("info", "cost"): ("float32",),
    ("info", "mask"): ("bool", 6),
}


def columns(rows, library="numpy", seed=0):
    """A nested dict of twelve arrays."""
    rng = np.random.default_rng(seed)
    tree = {}
    for (*parents, key), (dtype, *shape) in FIELDS.items():
        values = rng.integers(2 if dtype == "bool" else 1000, size=(rows, *shape)).astype(dtype)
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[key] = torch.from_numpy(values) if library == "torch" else values
    return tree


def row(tree, i):
    return optree.tree_map(lambda x: x[i], tree)


def arrays_of(result):
    """Any contender's result as a list of arrays, in the order of sorted keys."""
    if isinstance(result, bt.Ragged):
        return [*arrays_of(result.values), np.asarray(result.lengths)]
    if isinstance(result, (list, tuple)):
        return [x for item in result for x in arrays_of(item)]
    if hasattr(result, "keys"):
        return [x for key in sorted(result.keys()) for x in arrays_of(result[key])]
    return [np.asarray(result)]


def check_agreement(contenders):
    (first, expected), *others = [(name, arrays_of(fn())) for name, fn in contenders.items()]
    assert expected, first
    for name, arrays in others:
        for ours, theirs in zip(expected, arrays, strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=f"{first} and {name} disagree")
