"""The fixes that errors about input name, each run on the input that was refused."""

import dataclasses

import gymnasium as gym
import jax
import numpy as np
import pyarrow as pa
import pytest

import batchtree as bt

from ..samples import objects

UNEVEN = {"a": [1], "b": [1, 2]}
SPEC = bt.spec_of({"x": 1, "y": 1})
KEYS = bt.Batch(x=jax.random.split(jax.random.key(0)))
SETS = bt.Batch(x=objects({1}), y=[1])
TWINS = pa.table([[1], [2]], names=["a", "a"])
INTERVALS = pa.table({"x": pa.array([pa.MonthDayNano([1, 2, 3])]), "y": [1]})
TAGGED = pa.field("x", pa.int64(), metadata={"batchtree.dtype": "junk"})
PICOSECONDS = np.array([1000], "m8[ps]")


class Coin(gym.Space):
    def sample(self):
        return "heads"


def table_of(field):
    return pa.table([[1]], schema=pa.schema([field]))


# What the error says: what raises it, and what following it looks like.
ADVICE = {
    "with str()": (lambda: bt.Batch({1: [1]}), lambda: bt.Batch({str(1): [1]})),
    "in list()": (lambda: bt.Batch(x=iter([1])), lambda: bt.Batch(x=list(iter([1])))),
    "cat([first, second])": (lambda: bt.cat({"x": [1]}), lambda: bt.cat([{"x": [1]}] * 2)),
    "use bt.pad": (lambda: bt.Batch(x=[[1], [2, 3]]), lambda: bt.Batch(x=bt.pad([[1], [2, 3]]))),
    "nested ones, bt.collate": (
        lambda: bt.pad([[[1], [2, 3]]]),
        lambda: bt.collate([[[1], [2, 3]]]),
    ),
    "bt.record": (lambda: bt.Batch(UNEVEN), lambda: bt.record(UNEVEN)),
    "Batch(x=...)": (lambda: bt.Batch([1]), lambda: bt.Batch(x=[1])),
    "bt.update": (lambda: dataclasses.replace(SETS, y=[2]), lambda: bt.update(SETS, y=[2])),
    "bt.collate([x])": (lambda: bt.collate_columns({"x": 1}), lambda: bt.collate([{"x": 1}])),
    "use a list": (lambda: bt.collate([(1,), (1, 2)]), lambda: bt.collate([[1], [1, 2]])),
    "`optional`": (
        lambda: bt.collate([{"x": 1}], SPEC),
        lambda: bt.collate([{"x": 1}], SPEC, optional="y"),
    ),
    "bt.collate(records, spec)": (
        lambda: bt.check(bt.collate([{"x": 1, "y": 1.0}]), SPEC),
        lambda: bt.check(bt.collate([{"x": 1, "y": 1.0}], SPEC), SPEC),
    ),
    "bt.collate([space.sample()])": (
        lambda: bt.spec_of(Coin()),
        lambda: bt.spec_of(bt.collate([Coin().sample()])),
    ),
    "jax.random.key_data": (
        lambda: bt.to_arrow(KEYS),
        lambda: bt.to_arrow({"x": jax.random.key_data(KEYS.x)}),
    ),
    "bt.drop": (lambda: bt.to_arrow(SETS), lambda: bt.to_arrow(bt.drop(SETS, "x"))),
    "bt.apply": (
        lambda: bt.to_arrow(SETS),
        lambda: bt.to_arrow(bt.apply(lambda x: x.astype(str), SETS)),
    ),
    "one of those units": (
        lambda: bt.to_arrow(PICOSECONDS),
        lambda: bt.to_arrow(PICOSECONDS.astype("m8[ns]")),
    ),
    "table.rename_columns": (
        lambda: bt.from_arrow(TWINS),
        lambda: bt.from_arrow(TWINS.rename_columns(["a", "b"])),
    ),
    "table.drop_columns": (
        lambda: bt.from_arrow(INTERVALS),
        lambda: bt.from_arrow(INTERVALS.drop_columns("x")),
    ),
    "Field.remove_metadata": (
        lambda: bt.from_arrow(table_of(TAGGED)),
        lambda: bt.from_arrow(table_of(TAGGED.remove_metadata())),
    ),
}


@pytest.mark.parametrize("advice", ADVICE)
def test_the_fix_works(advice):
    refused, fixed = ADVICE[advice]
    with pytest.raises((TypeError, ValueError)) as caught:
        refused()
    assert advice in str(caught.value)
    fixed()
