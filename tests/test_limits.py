"""Runaway inputs are refused before they can take the memory."""

import numpy as np
import pytest

import batchtree as bt

from .processes import run_code

SETUP = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))
import numpy as np
import batchtree as bt

def nested(wrap, depth):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value

cycle = {}
cycle["a"] = cycle["b"] = cycle
loop = []
loop += [loop] * 1000
mixed = {"x": []}
mixed["x"] += [mixed] * 50
outlier = [[1.0] * 100_000] + [[1.0]] * 20_000
# Neither level alone is over 95% filler.
two_levels = [[[1.0] * 1000] * 1000] + [[[1.0]]] * 1000
many_fields = [[dict.fromkeys("abcdefgh", 1.0)] * n for n in [10_000] + [1] * 10_000]
"""
REFUSED = {
    "bt.Batch(cycle)": "contains itself",
    "bt.Batch(x=loop)": "contains itself",
    "bt.Batch(mixed)": "contains itself",
    "bt.stack([cycle, cycle])": "contains itself",
    "bt.pad(loop)": "contains itself",
    "bt.tree_leaves(cycle)": "contains itself",
    "bt.collate([cycle])": "contains itself",
    "bt.collate([loop])": "contains itself",
    "bt.collate([mixed])": "contains itself",
    "bt.Batch(nested(lambda x: {'a': x}, 65))": "64 levels",
    "bt.Batch(x=nested(lambda x: (x,), 10_000))": "64 levels",
    "bt.collate([nested(lambda x: {'a': x}, 65)])": "64 levels",
    "bt.collate([nested(lambda x: [x, x], 100)])": "64 levels",
    "bt.pad(outlier)": "GiB",
    "bt.collate(outlier)": "GiB",
    "bt.collate(two_levels)": "GiB",
    "bt.collate(many_fields)": "GiB",
    "bt.cat([bt.pad(outlier[:1]), bt.pad(outlier[1:])])": "GiB",
    "bt.stack([{'t': bt.pad(np.ones(10**6))}] + [{}] * 400, missing='mask')": "GiB",
    "bt.unpack(np.ones(120_000), np.r_[0, 100_000:120_001])": "GiB",
    "bt.segment(np.ones(120_000), np.arange(120_000) > 100_000)": "GiB",
    "bt.repad(bt.pad(outlier[1:]), multiple_of=10**6)": "GiB",
}


def test_refusals_under_a_memory_cap():
    script = SETUP + "".join(
        f"try:\n    {call}\n    print('accepted')\nexcept ValueError as error:\n    print(error)\n"
        for call in REFUSED
    )
    for (call, reason), message in zip(REFUSED.items(), run_code(script).splitlines(), strict=True):
        assert reason in message, call


def test_sixty_four_levels_are_allowed():
    record = 1
    for _ in range(64):
        record = {"a": record}
    assert bt.to_list(bt.collate([record])) == bt.to_list(bt.stack([record])) == [record]


@pytest.mark.slow
def test_a_given_length_lifts_the_limit_on_padding():
    items = [np.ones(1, np.uint8)] * 3
    with pytest.raises(ValueError, match="GiB"):
        bt.pad(items, multiple_of=2**30)
    assert bt.pad(items, length=2**30).values.shape == (3, 2**30)
