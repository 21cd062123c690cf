"""Work on many lists in a NumPy Packed, beside Polars and Awkward."""

import os
import statistics

os.environ["POLARS_MAX_THREADS"] = "1"  # Polars reads this when it is imported.

import awkward as ak
import numpy as np
import polars as pl
import pyarrow as pa

import batchtree as bt

from .timing import duration, print_table, seconds, sized, verdict

ROUNDS = 7
#: The least geometric mean of the speed-ups, and the least of any one case.
MEAN_TARGETS = {"Polars": 0.9, "Awkward": 1.2, "the faster": 0.65}
CASE_TARGET = 0.15
PRODUCT_TARGET = 0.8


def spreads_of_lengths():
    rng = np.random.default_rng(0)
    short = rng.poisson(8, sized(300_000, smoke=3000))
    log_normal = rng.lognormal(4.75, 1, sized(15_000, smoke=150)).astype(np.int64)
    return {"short": short, "log-normal": log_normal}


def in_each_library(lengths):
    """Lists of random floats, as a Packed, a Polars Series and an Awkward Array."""
    offsets = np.concatenate([[0], lengths.cumsum()])
    values = np.random.default_rng(1).standard_normal(offsets[-1])
    series = pl.Series("x", pa.LargeListArray.from_arrays(offsets, values))
    return bt.Packed(values, offsets), series, ak.unflatten(values, lengths)


def cases(p, s, a):
    """Each case's call in batchtree, Polars and Awkward."""
    order = np.random.default_rng(2).permutation(len(p))
    item = pl.element()
    return {
        "Sum": (lambda: p.sum(1), lambda: s.list.sum(), lambda: ak.sum(a, 1)),
        "Max": (
            lambda: bt.reduce(p, "max", empty=np.nan),
            lambda: s.list.max(),
            lambda: ak.max(a, 1),
        ),
        "Std": (lambda: p.std(1), lambda: s.list.std(ddof=0), lambda: ak.std(a, axis=1)),
        "Argmax": (
            lambda: bt.reduce(p, "argmax", empty=-1),
            lambda: s.list.arg_max(),
            lambda: ak.argmax(a, 1),
        ),
        "Filter": (
            lambda: bt.lists.filter(p, p > 0),
            lambda: s.list.filter(item > 0),
            lambda: a[a > 0],
        ),
        "Sort": (lambda: bt.lists.sort(p), lambda: s.list.sort(), lambda: ak.sort(a, 1)),
        "Slice": (lambda: bt.lists.slice(p, 1, 5), lambda: s.list.slice(1, 4), lambda: a[:, 1:5]),
        "Concat": (
            lambda: bt.lists.concat([p, p]),
            lambda: s.list.concat(s),
            lambda: ak.concatenate([a, a], 1),
        ),
        # Awkward's index alone moves no items, so its result is packed, as the others' are.
        "Shuffle": (lambda: p[order], lambda: s.gather(order), lambda: ak.to_packed(a[order])),
        "Centre": (
            lambda: p - p.mean(1)[:, None],
            lambda: s - s.list.mean(),
            lambda: a - ak.mean(a, axis=1),
        ),
    }


def require_agreement(name, ours, polars, awkward, is_filled):
    """Each library has its own result for an empty list, so only `is_filled` rows are compared."""
    for theirs in (ak.from_arrow(polars.to_arrow()), awkward):
        if isinstance(ours, bt.Packed):
            assert np.array_equal(ours.lengths, ak.to_numpy(ak.num(theirs))), name
            assert np.allclose(ours.values, ak.to_numpy(ak.flatten(theirs))), name
        else:
            assert np.allclose(ours[is_filled], ak.to_numpy(theirs[is_filled])), name


def speed_up(ratio, target):
    return verdict(f"{ratio:.2f}x", ratio >= target)


def run():
    assert pl.thread_pool_size() == 1, "Polars was imported before its threads were limited."
    rows, product_rows = [], []
    ratios = {peer: [] for peer in MEAN_TARGETS}
    spreads = spreads_of_lengths()
    for spread, lengths in spreads.items():
        p, s, a = in_each_library(lengths)
        for name, calls in cases(p, s, a).items():
            require_agreement(name, *[call() for call in calls], lengths > 0)
            times = seconds(dict(zip(["ours", "Polars", "Awkward"], calls)), ROUNDS)
            shown = [duration(time) for time in times.values()]
            times["the faster"] = min(times["Polars"], times["Awkward"])
            for peer, each in ratios.items():
                each.append(times[peer] / times["ours"])
            rows.append([name, spread, *shown, speed_up(ratios["the faster"][-1], CASE_TARGET)])
        assert np.array_equal((p * 2).values, p.values * 2)
        times = seconds({"ours": lambda p=p: p * 2, "NumPy": lambda p=p: p.values * 2})
        ratio = speed_up(times["NumPy"] / times["ours"], PRODUCT_TARGET)
        product_rows.append([spread, *map(duration, times.values()), ratio, f"{PRODUCT_TARGET}x"])

    sizes = [f"{len(x):,} {spread} lists of about {x.mean():.0f}" for spread, x in spreads.items()]
    header = ["Case", "Lists", "batchtree", "Polars", "Awkward", "Against the faster"]
    print_table(f"A NumPy Packed of {' floats, and of '.join(sizes)}", header, rows)
    means = [
        [peer, speed_up(statistics.geometric_mean(ratios[peer]), target), f"{target}x"]
        for peer, target in MEAN_TARGETS.items()
    ]
    print_table("The geometric means of those cases", ["Against", "Speed-up", "Target"], means)
    header = ["Lists", "batchtree", "NumPy on the values", "Speed-up", "Target"]
    print_table("`p * 2` on those lists", header, product_rows)
