"""Work inside lists, beside Awkward."""

import awkward as ak
import numpy as np

import batchtree as bt

from .timing import duration, print_table, seconds, verdict


def both(seed):
    """256 lists of up to 100 floats, as a Ragged and in Awkward."""
    rng = np.random.default_rng(seed)
    items = [rng.random(n) for n in rng.integers(101, size=256)]
    return bt.pad(items), ak.unflatten(np.concatenate(items), list(map(len, items)))


def cases():
    (r, a), (other_r, other_a) = both(0), both(1)
    mask_r, mask_a = r > 0.5, a > 0.5
    boxes_r = bt.Ragged({"score": r.values, "position": bt.lists.positions(r).values}, r.lengths)
    boxes_a = ak.zip({"score": a, "position": ak.local_index(a)})
    return [
        ("Compare and filter", lambda: bt.lists.filter(r, r > 0.5), lambda: a[a > 0.5], 4),
        ("Filter by a given mask", lambda: bt.lists.filter(r, mask_r), lambda: a[mask_a], 4),
        (
            "Top 10 numbers",
            lambda: bt.lists.slice(bt.lists.sort(r, descending=True), stop=10),
            lambda: ak.sort(a, ascending=False)[:, :10],
            3,
        ),
        (
            "Top 10 records by a field",
            lambda: bt.lists.slice(bt.lists.sort(boxes_r, "score", descending=True), stop=10),
            lambda: boxes_a[ak.argsort(boxes_a.score, ascending=False)[:, :10]],
            3,
        ),
        (
            "Concat",
            lambda: bt.lists.concat([r, other_r]),
            lambda: ak.concatenate([a, other_a], 1),
            2,
        ),
    ]


def run():
    rows = []
    for name, ours, theirs, target in cases():
        assert bt.to_list(ours()) == theirs().to_list(), name
        times = seconds({"ours": ours, "theirs": theirs})
        ratio = times["theirs"] / times["ours"]
        shown = verdict(f"{ratio:.2f}x", ratio >= target)
        rows.append([name, *map(duration, times.values()), shown, f"{target}x"])
    header = ["Case", "batchtree", "Awkward", "Speed-up", "Target"]
    print_table("Inside 256 NumPy lists of up to 100 items", header, rows)
