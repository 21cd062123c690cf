"""The peak memory of work on a NumPy Packed, for wide items and for narrow ones."""

from functools import partial

import numpy as np

import batchtree as bt
from batchtree import lists

from .packed import spreads_of_lengths
from .timing import at_most, peak_bytes, print_table

LIMIT = 4
DTYPES = ("float64", "float32", "float16", "uint8")


def cases(p):
    """Each case's function, and then its arguments."""
    order = np.random.default_rng(2).permutation(len(p))
    positions = lists.positions(p)
    records = bt.Packed({"score": p.values, "weight": p.values.copy()}, p.offsets)
    is_present = order % 5 > 0
    optional_items = bt.Packed(bt.Masked(p.values, p.values > 1), p.offsets)
    nested = bt.Packed(p, np.arange(0, len(p) + 1, 5))
    return {
        "Sum": (bt.reduce, p, "sum"),
        "Max": (partial(bt.reduce, empty=0), p, "max"),
        "Std": (partial(bt.reduce, empty=0), p, "std"),
        "`var`": (partial(bt.reduce, empty=0), p, "var"),
        "Argmax": (partial(bt.reduce, empty=-1), p, "argmax"),
        "`logsumexp`": (bt.reduce, p, "logsumexp"),
        "`last`": (partial(bt.reduce, empty=0), p, "last"),
        "Std of all items": (np.std, p),
        "Sum of optional lists": (bt.reduce, bt.Masked(p, is_present), "sum"),
        "Sum of inner lists, by position": (bt.reduce, nested, "sum"),
        "Filter": (lambda p: p[p > 0], p),
        "Sort": (lists.sort, p),
        "Sort records by a field": (lists.sort, records, "score"),
        "Sort optional items": (lists.sort, optional_items),
        "Slice": (lists.slice, p, 1, 5),
        "Reverse": (lambda p: p[:, ::-1], p),
        "Concat": (lists.concat, [p, p]),
        "Shuffle": (bt.index, p, order),
        "Centre": (lambda p: p - p.mean(1)[:, None], p),
        "`softmax`": (lambda p: p.softmax(1), p),
        "`cumsum`": (lists.cumsum, p),
        "`cumsum`, discounted": (partial(lists.cumsum, discount=0.9, reverse=True), p),
        "`find`": (lambda p: lists.find(p > 1), p),
        "`positions`": (lists.positions, p),
        "`take`": (lists.take, p, positions // 2),
        "`repeat` twice": (lists.repeat, p, 2),
        "`repeat` by a count for each item": (lists.repeat, p, positions % 3),
        "`scatter`": (lists.scatter, p, positions // 2, p),
        "`isnull`": (bt.isnull, p),
        "`equal`": (bt.equal, p, p),
    }


def peak_over_size(fn, *arguments):
    """The peak of a call, over the bytes of its input and output. Each array counts once."""
    leaves = bt.tree_leaves((arguments, fn(*arguments)))
    sizes = {id(x): x.nbytes for x in leaves if isinstance(x, np.ndarray)}
    return peak_bytes(lambda: fn(*arguments)) / sum(sizes.values())


def run():
    worst = {}
    for lengths in spreads_of_lengths().values():
        offsets = np.append(0, lengths.cumsum())
        values = np.random.default_rng(1).integers(100, size=offsets[-1])
        for dtype in DTYPES:
            for name, case in cases(bt.Packed(values.astype(dtype), offsets)).items():
                by_dtype = worst.setdefault(name, dict.fromkeys(DTYPES, 0))
                with np.errstate(over="ignore"):  # A long sum passes float16's largest value.
                    by_dtype[dtype] = max(by_dtype[dtype], peak_over_size(*case))
    rows = [[name, *[at_most(x, LIMIT) for x in each.values()]] for name, each in worst.items()]
    title = f"Peak memory over the size of input and output, which should be {LIMIT} at most"
    print_table(title, ["Case", *DTYPES], rows)
