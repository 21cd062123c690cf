"""Each entry of the manual's table of views and copies is true."""

import re

import numpy as np
import pytest

import batchtree as bt

from ..processes import ROOT
from ..trees import host

#: For each row of the table, its calls, and which of the sample's leaves their results share.
EVERY_LEAF, NO_LEAF = {"x", "name", "values", "lengths"}, set()
TABLE = {
    "The same leaves": {
        "Batch": (bt.Batch, EVERY_LEAF),
        "update": (lambda b: bt.update(b, y=[1, 2]), EVERY_LEAF),
        "select": (lambda b: bt.select(b, "x"), {"x"}),
        "drop": (lambda b: bt.drop(b, "x"), EVERY_LEAF - {"x"}),
        "rename": (lambda b: bt.rename(b, {"x": "y"}), EVERY_LEAF),
        "merge": (lambda b: bt.merge(b, b), EVERY_LEAF),
        "partition": (lambda b: bt.partition(b, "x"), EVERY_LEAF),
        "to_dict": (bt.to_dict, EVERY_LEAF),
    },
    "Views": {
        "index": (lambda b: (b[0], b[1:]), EVERY_LEAF),
        "unstack": (lambda b: bt.unstack(b[None]), EVERY_LEAF),
        "chunk": (lambda b: bt.chunk(b, 2), EVERY_LEAF),
        "split": (lambda b: list(bt.split(b, 1)), EVERY_LEAF),
        "swapaxes": (lambda b: bt.swapaxes(b[None], 0, 1), EVERY_LEAF),
        "unpad": (lambda b: bt.unpad(b.r), {"values"}),
    },
    "Views where memory allows": {
        "reshape": (lambda b: bt.reshape(b, (1, 2)), EVERY_LEAF),
        "to_torch": (bt.to_torch, EVERY_LEAF),
        "to_numpy": (bt.to_numpy, EVERY_LEAF),
    },
    "New values, but the same `lengths`, `valid` and untouched fields": {
        "apply": (lambda b: bt.apply(abs, b, where="r"), {"x", "name", "lengths"}),
        "repad": (bt.repad, {"x", "name", "lengths"}),
        "reduce": (lambda b: bt.reduce(b, "last"), {"x", "name"}),
        "set_rows": (lambda b: bt.set_rows(b, 0, {"x": 1}, missing="keep"), EVERY_LEAF - {"x"}),
        "arithmetic": (lambda b: bt.drop(b, "name") * 1, {"lengths"}),
    },
    "New numbers, but the same strings and JAX arrays": {"to_jax": (bt.to_jax, {"name"})},
    "Copies": {
        "index": (lambda b: b[[0, 1]], NO_LEAF),
        "shuffle": (lambda b: bt.shuffle(b, 0), NO_LEAF),
        "cat": (lambda b: bt.cat([b]), NO_LEAF),
        "stack": (lambda b: bt.stack([b]), NO_LEAF),
        "where": (lambda b: bt.where([True, True], b, b), NO_LEAF),
        "set_rows": (lambda b: bt.set_rows(b, 0, b[0]), NO_LEAF),
        "clear": (lambda b: bt.clear(b, [False, False]), NO_LEAF),
        "pad": (lambda b: (bt.pad([b]), bt.pad(b)), NO_LEAF),
        "pack": (lambda b: bt.pack(b.r), NO_LEAF),
        "segment": (lambda b: bt.segment(b, [False, True]), NO_LEAF),
        "collate": (bt.collate, NO_LEAF),
    },
}


@pytest.mark.parametrize(("row", "name"), [(row, name) for row in TABLE for name in TABLE[row]])
@pytest.mark.parametrize("convert", [bt.to_numpy, bt.to_torch])
def test_a_result_shares_what_the_table_says(row, name, convert):
    b = convert(bt.Batch(x=np.ones((2, 3)), name=["a", "b"], r=bt.pad([[1, 2], [3]])))
    leaves = {"x": b.x, "name": b.name, "values": b.r.values, "lengths": b.r.lengths}
    call, expected = TABLE[row][name]
    results = bt.tree_leaves(call(b))
    shared = {
        key for key, x in leaves.items() if any(np.shares_memory(host(x), host(y)) for y in results)
    }
    assert shared == expected


def test_to_jax_keeps_jax_arrays():
    b = bt.to_jax({"x": [1]})
    assert bt.to_jax(b).x is b.x


def test_the_table_lists_exactly_these():
    page = (ROOT / "docs/concepts.md").read_text().split("## Views and copies")[1].split("\n## ")[0]
    rows = [line.split("|")[1:3] for line in page.splitlines() if line.startswith("| ")][1:]
    listed_names = {
        row.strip(): re.findall(r"(?<=`)\w+(?=`)|arithmetic", names) for row, names in rows
    }
    assert listed_names == {row: list(calls) for row, calls in TABLE.items()}
