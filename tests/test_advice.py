"""Every fix that a message names works, on the data that provoked the message."""

import ast
import datetime
import functools
import io
import operator
import pickle
import re
import tempfile
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tensordict
import torch

import batchtree as bt
from batchtree import Batch, Masked, Ragged
from batchtree.distributed import _message as wire

from .advice import advice, message_of, rows, with_little_memory
from .errors import assert_states
from .files.helpers import assembled, parts
from .processes import ROOT
from .records.advice_table import INPUT_TABLE
from .trees import listed

pytestmark = pytest.mark.slow

A = np.array
PAIR = Batch(x=[1, 2])
NAMED = Batch(x=[1, 2], name=["a", "b"])
WITH_Y = Batch(x=[3], y=[4])
LISTS = bt.pad([[1, 2], [3]])
PACKED = bt.to_packed(LISTS)
SOME_LISTS = Masked(LISTS, [False, True])
GRID = bt.collate([[[1], [2, 3]]])
FRAME = pd.DataFrame({"x": [1], "y": [2]})
UNEVEN_STACK = tensordict.lazy_stack([tensordict.TensorDict(x=1), tensordict.TensorDict(x=1, y=2)])
JAX_LISTS = bt.to_jax(LISTS)
BOXES = bt.collate([{"boxes": [{"a": 1, "b": 2}]}])
OPTIONAL = Masked([1, 2], [True, False])
ABSENT = bt.collate([{"x": None}, {"x": None}])
STEP = bt.record(obs=np.zeros(2), action=np.ones(1))
STEPS = Batch(x=A([[1, 2], [3, 4]]))
UNEVEN = Batch(x=np.ones((1, 2)), y=np.ones((1, 3)))
SHALLOW = Batch(x=np.ones((1, 2)), y=[5])
FLAGS = A([0, 0, 1])
THREE = Batch(x=[4, 5, 6])
HALVES = Batch(x=np.zeros(1, np.float16))
MIXED = Batch(x=[1, 2], flag=[True, False])
ON_META = Batch(x=torch.ones(1, device="meta"))
LONG_EPISODE = np.arange(149) >= 49
RARE_FIELD = [Batch(x=np.ones(99)), Batch(x=[1.0], y=[2.0])]
UNSAVABLE = Batch(x=[1], f=A([lambda: None]))
NESTED = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged)
SPARSE = torch.ones(1).to_sparse()
LARGE = Batch(x=np.arange(10**6))
COLUMN_LISTS = Ragged(np.ones((2, 2, 1)), [2, 1])
TORCH_LISTS = bt.to_torch(LISTS)
ONE_JAX_LIST = JAX_LISTS[0]
RECORD_LISTS = bt.pad([PAIR, PAIR[:1]])
ITEM_FLAGS = A([[False, True], [True, True]])


class Zone(datetime.tzinfo):
    def utcoffset(self, moment):
        return datetime.timedelta(hours=1)

    def dst(self, moment):
        return None


MOMENT = datetime.datetime(2020, 1, 1, 1, tzinfo=Zone())


def jitted(fn, *args):
    return jax.jit(fn)(*bt.to_jax(args))


def compiled(fn, *args):
    torch.compiler.reset()
    return torch.compile(fn, fullgraph=True, backend="eager")(*bt.to_torch(args))


def with_64_bits(fn):
    jax.config.update("jax_enable_x64", True)
    try:
        return bt.to_list(fn())
    finally:
        jax.config.update("jax_enable_x64", False)


def reloaded(tree):
    bt.save(tree, "saved")
    return bt.load("saved", mmap=False)


def holding(leaf):
    """A Batch with this very leaf, which no constructor has looked at."""
    return bt.tree_map(lambda _: leaf, PAIR)


def foreign_file():
    safetensors.numpy.save_file({"x": A([1, 2])}, "foreign")
    return "foreign"


def numpy_file():
    np.save("array.npy", A([1, 2]))
    return "array.npy"


def opened(source):
    return bt.Dataset(source)[:]


def as_dataset(batches):
    folder = tempfile.mkdtemp(dir=".")
    bt.save_dataset(batches, folder)
    return bt.Dataset(folder)


def loose_files():
    Path("loose").mkdir(exist_ok=True)
    bt.save(PAIR, "loose/pair.safetensors")
    return "loose"


def file_without_checksums():
    bt.save(PAIR, "old")
    Path("old").write_bytes(assembled(*parts(Path("old").read_bytes(), checksums=False)))
    return "old"


def file_of_64_bits():
    with jax.enable_x64(True):
        bt.save(bt.to_jax(Batch(x=[2**40])), "wide")
    return "wide"


def sent(tree):
    message = wire.encode(tree, torch.device("cpu"))
    return wire.decode(message, bt.tree_leaves(tree), is_gathered=False)


def filled(**options):
    return bt.replay.add(bt.replay.create(PAIR[0], 4, **options), PAIR[0])


def pickled_during_an_add(buf):
    class Meddler(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.ndarray):
                bt.replay.add(buf, PAIR[1])
            return NotImplemented

    Meddler(io.BytesIO()).dump(buf)


def running_sums(x, ends):
    def step(total, row):
        total = total + row[0]
        return bt.where(row[1], 0, total), total

    return jax.lax.scan(step, jnp.zeros((), x.dtype), (x, ends))[1]


def as_floats(tree):
    return bt.apply(lambda x: x.astype(float), tree)


def embedded(ids):
    return torch.nn.functional.embedding(ids, torch.arange(4.0)[:, None], scale_grad_by_freq=True)


#: The fixes that end the message for a function that lists do not know, each with its result.
FOR_ANY_FUNCTION = (
    *(lambda: bt.lists.map(np.median, LISTS), [1.5, 3]),
    *(lambda: bt.apply(np.vectorize(lambda x: x + 1), LISTS, itemwise=True), [[2, 3], [4]]),
    *(lambda: np.nanmedian(as_floats(LISTS).dense(np.nan)[0], axis=1), [1.5, 3]),
)

# fmt: off
TABLE = [
    *INPUT_TABLE,
    advice("bt.where(flags, value, lists)", lambda: operator.setitem(LISTS, LISTS > 1, 0),
           lambda: bt.where(LISTS > 1, 0, LISTS), [[1, 0], [0]]),
    advice("bt.pack", lambda: LISTS.reshape(-1), lambda: bt.pack(LISTS)[0], [1, 2, 3]),
    advice("bt.lists.sort", lambda: np.sort(-LISTS),
           lambda: bt.lists.sort(-LISTS), [[-2, -1], [-3]]),
    advice("bt.lists.sort", lambda: LISTS.sort(1), lambda: bt.lists.sort(LISTS), [[1, 2], [3]]),
    advice("bt.to_torch", lambda: torch.where(LISTS > 1, bt.to_torch(LISTS), 0),
           lambda: torch.where(bt.to_torch(LISTS > 1), bt.to_torch(LISTS), 0), [[0, 2], [3]]),
    # Indexing.
    advice(["bt.lists.filter", "bt.where"], lambda: bt.clear(LISTS, LISTS > 1),
           lambda: bt.lists.filter(LISTS, LISTS > 1), [[2], [3]],
           lambda: bt.where(LISTS > 1, 0, LISTS), [[1, 0], [0]]),
    advice("bt.fill", lambda: THREE[OPTIONAL], lambda: THREE[bt.fill(OPTIONAL, 0)].x, [5, 4]),
    advice("bt.lists.filter", lambda: LISTS[ITEM_FLAGS, ...],
           lambda: LISTS[Ragged(ITEM_FLAGS, LISTS.lengths)], [[2], [3]],
           lambda: bt.lists.filter(LISTS, ITEM_FLAGS), [[2], [3]]),
    advice("bt.lists.filter", lambda: jitted(lambda flags: ONE_JAX_LIST[flags], ITEM_FLAGS[0]),
           lambda: jitted(lambda flags: bt.lists.filter(ONE_JAX_LIST, flags), ITEM_FLAGS[0]), [2]),
    advice(["bt.lists.filter", "bt.lists.take"], lambda: LISTS[:, ITEM_FLAGS[0]],
           lambda: bt.lists.filter(LISTS, np.tile(ITEM_FLAGS[0], (2, 1))), [[2], []],
           lambda: bt.lists.take(LISTS, bt.pad([[1], [0]])), [[2], [3]]),
    advice(["r[rows][..., columns]", "bt.lists.take"], lambda: COLUMN_LISTS[[1], :, [0]],
           lambda: COLUMN_LISTS[[1]][..., [0]], [[[1]]],
           lambda: bt.lists.take(COLUMN_LISTS, [1, 0]), [[1], [1]]),
    # The functions of NumPy and torch.
    advice(["bt.lists.map(fn, lists)", "itemwise=True", ".dense()"],
           lambda: np.median(LISTS, axis=1), *FOR_ANY_FUNCTION),
    advice("bt.apply(fn, tree)", lambda: np.median(PAIR),
           lambda: np.median(PAIR.x), 1.5, lambda: bt.apply(np.median, PAIR), {"x": 1.5}),
    advice("bt.equal", lambda: np.array_equal(LISTS, LISTS), lambda: bt.equal(LISTS, LISTS), True),
    advice("bt.allclose", lambda: np.allclose(PAIR, PAIR), lambda: bt.allclose(PAIR, PAIR), True),
    advice(["bt.reshape", "bt.lists.flatten", "bt.pack"], lambda: np.ravel(GRID),
           lambda: bt.reshape(GRID, (1, 1)), [[[[1], [2, 3]]]],
           lambda: bt.lists.flatten(GRID), [[1, 2, 3]],
           lambda: bt.pack(LISTS)[0], [1, 2, 3], *FOR_ANY_FUNCTION),
    advice("bt.lists.repeat", lambda: np.repeat(LISTS, 2, axis=1),
           lambda: bt.lists.repeat(LISTS, 2), [[1, 1, 2, 2], [3, 3]], *FOR_ANY_FUNCTION),
    advice("bt.lists.take", lambda: np.take(LISTS, 0, axis=1),
           lambda: bt.lists.take(LISTS, 0), [1, 3], *FOR_ANY_FUNCTION),
    advice("bt.lists.scatter",
           lambda: torch.scatter_add(TORCH_LISTS, 1, TORCH_LISTS * 0, TORCH_LISTS),
           lambda: bt.lists.scatter(TORCH_LISTS, TORCH_LISTS * 0, TORCH_LISTS, "sum"),
           [[3, 0], [3]], *FOR_ANY_FUNCTION),
    advice("bt.lists.take", lambda: torch.gather(TORCH_LISTS, 1, TORCH_LISTS * 0),
           lambda: bt.lists.take(TORCH_LISTS, TORCH_LISTS * 0), [[1, 1], [3]]),
    advice(["`where`", "np.where"], lambda: np.sum(LISTS, 1, where=LISTS > 1),
           lambda: np.sum(np.where(LISTS > 1, LISTS, 0), 1), [2, 3]),
    advice("bt.lists.positions(lists)", lambda: np.where(LISTS > 1),
           lambda: np.where(LISTS > 1, LISTS, 0), [[0, 2], [3]],
           lambda: bt.lists.positions(LISTS)[LISTS > 1], [[1], [0]]),
    advice("bt.equal", lambda: np.equal(PAIR.x, PAIR),
           lambda: np.equal(PAIR.x, PAIR.x), [True, True], lambda: bt.equal(PAIR.x, PAIR), False),
    advice("bt.pack", lambda: np.concatenate(LISTS), lambda: bt.pack(LISTS)[0], [1, 2, 3]),
    advice("bt.pack", lambda: np.concatenate([LISTS, LISTS], axis=None),
           lambda: bt.pack(np.concatenate([LISTS, LISTS]))[0], [1, 2, 3, 1, 2, 3]),
    advice([".values", "bt.lists.concat"], lambda: np.concatenate([GRID, GRID], axis=2),
           lambda: Ragged(bt.lists.concat([GRID.values, GRID.values]), GRID.lengths),
           [[[1, 1], [2, 3, 2, 3]]]),
    advice("bt.pack", lambda: embedded(TORCH_LISTS),
           lambda: embedded(bt.pack(TORCH_LISTS)[0]), [[1], [2], [3]]),
    advice([".dense()", "bt.pack", "bt.to_numpy"], lambda: TORCH_LISTS.to_numpy(),
           lambda: TORCH_LISTS[0].to_numpy(), [1, 2],
           lambda: TORCH_LISTS.dense()[0], [[1, 2], [3, 0]],
           lambda: bt.pack(TORCH_LISTS)[0], [1, 2, 3],
           lambda: bt.to_numpy(TORCH_LISTS), [[1, 2], [3]]),
    advice(["r[path]", "bt.to_numpy"], lambda: RECORD_LISTS[0].to_numpy(),
           lambda: RECORD_LISTS[0]["x"].to_numpy(), [1, 2],
           lambda: bt.to_numpy(RECORD_LISTS[0]), rows(x=[1, 2])),
    # Nodes.
    advice("bt.update(tree, x=...)", lambda: setattr(PAIR, "x", [3, 4]),
           lambda: bt.update(PAIR, x=[3, 4]), rows(x=[3, 4])),
    advice("bt.Ragged(values, lengths)", lambda: setattr(LISTS, "lengths", [1, 1]),
           lambda: bt.Ragged(LISTS.values, [1, 1]), [[1], [3]],
           lambda: bt.update(BOXES.boxes, b=bt.pad([[7]])), [rows(a=[1], b=[7])]),
    advice(["bt.drop(tree, 'name')", "bt.update"], lambda: delattr(NAMED, "name"),
           lambda: bt.drop(NAMED, "name"), rows(x=[1, 2]),
           lambda: bt.update(NAMED, name=None), rows(x=[1, 2], name=[None, None])),
    advice("bt.update(tree, {'x': ...})", lambda: operator.setitem(PAIR, "x", [3, 4]),
           lambda: bt.update(PAIR, {"x": [3, 4]}), rows(x=[3, 4])),
    advice(["bt.set_rows", "bt.update"], lambda: operator.setitem(PAIR, 0, {"x": 7}),
           lambda: bt.set_rows(PAIR, 0, {"x": 7}), rows(x=[7, 2]),
           lambda: bt.update(PAIR, x=[7, 2]), rows(x=[7, 2])),
    advice(["bt.drop", "bt.update"], lambda: operator.delitem(NAMED, "name"),
           lambda: bt.drop(NAMED, "name")[1:], rows(x=[2]),
           lambda: bt.update(NAMED, name=None)[1:], rows(x=[2], name=[None])),
    advice(["len(tree) > 0", "bt.is_empty(tree)"], lambda: bool(PAIR),
           lambda: (len(PAIR) > 0, bt.is_empty(PAIR)), (True, False)),
    advice([".any()", ".all()", "bt.equal"], lambda: bool(LISTS == LISTS),
           lambda: ((LISTS > 2).any(), (LISTS > 2).all(), len(LISTS) > 0), (True, False, True),
           lambda: bt.equal(LISTS, LISTS), True),
    advice(".dense()", lambda: np.asarray(JAX_LISTS),
           lambda: np.asarray(JAX_LISTS.dense()[0]), [[1, 2], [3, 0]],
           lambda: bt.to_numpy(JAX_LISTS), [[1, 2], [3]]),
    advice("['a']", lambda: BOXES.boxes.a,
           lambda: BOXES.boxes["a"], [[1]]),
    advice(["Static", "tuple"], lambda: bt.Static([1]), lambda: bt.Static((1,)).value, (1,)),
    advice("bt.pad", lambda: Ragged([[1, 2]], [3]),
           lambda: bt.pad([[1, 2]]), [[1, 2]]),
    advice("bt.pad", lambda: Ragged({"x": [[1]], "y": [[2, 0]]}, [1]),
           lambda: bt.pad([Batch(x=[1], y=[2])]), [rows(x=[1], y=[2])]),
    advice("functools.partial", lambda: bt.compose(bt.index(PAIR, 0)),
           lambda: bt.compose(functools.partial(bt.index, idx=0))(PAIR), {"x": 1}),
    # Rows, records and axes.
    advice(["bt.stack", "bt.Static"], lambda: len(Batch(x=[1, 2], t=0)),
           lambda: len(bt.stack([Batch(x=[1, 2], t=0)])), 1,
           lambda: len(Batch(x=[1, 2], t=bt.Static(0))), 2),
    advice([".tolist()", "bt.unpad"], lambda: len(Batch(x=LISTS)[0]), LISTS[0].tolist, [1, 2],
           lambda: bt.unpad(LISTS[0])[1], 2, lambda: bt.stack([LISTS[0]]), [[1, 2]]),
    advice("bt.stack", lambda: len(STEP), lambda: len(bt.stack([STEP])), 1),
    advice("bt.drop", lambda: SHALLOW[0, 1],
           lambda: bt.drop(SHALLOW, "y")[0, 1], {"x": 1}),
    advice("bt.select", lambda: UNEVEN[0, 1],
           lambda: bt.select(UNEVEN, "x")[0, 1], {"x": 1}),
    advice("batch.field[:, 1:]", lambda: Batch(x=LISTS)[:, 1:],
           lambda: Batch(x=LISTS).x[:, 1:], [[2], []]),
    advice("bt.lists.filter", lambda: LISTS[ITEM_FLAGS],
           lambda: bt.lists.filter(LISTS, ITEM_FLAGS), [[2], [3]]),
    advice([".values", ".dense()"], lambda: bt.swapaxes(LISTS, 0, 1),
           lambda: bt.swapaxes(LISTS.values, 0, 1)[0], [1, 3],
           lambda: bt.swapaxes(LISTS.dense()[0], 0, 1)[0], [1, 3]),
    advice("`ndim`", lambda: bt.reshape(STEPS, 4),
           lambda: bt.reshape(STEPS, 4, ndim=2), rows(x=[1, 2, 3, 4])),
    advice("bt.select", lambda: NAMED[["x"]],
           lambda: bt.select(NAMED, "x"), rows(x=[1, 2])),
    advice("bt.where", lambda: PAIR[np.True_],
           lambda: bt.where(np.True_, PAIR, 0), rows(x=[1, 2])),
    advice("np.ix_", lambda: STEPS[[0, 1], [0, 1, 1]],
           lambda: STEPS[np.ix_([0, 1], [0, 1, 1])].x, [[1, 2, 2], [3, 4, 4]]),
    advice("JAX key", lambda: jitted(lambda b: bt.shuffle(b, 0), PAIR),
           lambda: sorted(jitted(lambda b: bt.shuffle(b, jax.random.key(0)), PAIR).x), [1, 2]),
    advice(["rank", "world_size"], lambda: bt.distributed.shard(PAIR, rank=1),
           lambda: bt.distributed.shard(PAIR, rank=1, world_size=2), rows(x=[2])),
    # Fields.
    advice("bt.Batch(x=...)", lambda: bt.update(LISTS, y=[5, 6]),
           lambda: bt.update(bt.Batch(x=LISTS), y=[5, 6]), rows(x=[[1, 2], [3]], y=[5, 6])),
    advice("bt.merge", lambda: bt.update(Batch(), x=[1], y=[2, 3]),
           lambda: bt.merge(Batch(), {"x": [1], "y": [2, 3]}).y, [2, 3]),
    advice(["bt.Static", "bt.merge"], lambda: bt.update(PAIR, t=0),
           lambda: bt.update(PAIR, t=bt.Static(0)).t.value, 0,
           lambda: bt.merge(PAIR, {"t": 0}), {"x": [1, 2], "t": 0}),
    advice("flat=False", lambda: bt.to_dict({"a.b": [1], "a": {"b": [2]}}, flat=True),
           lambda: bt.to_dict({"a.b": [1], "a": {"b": [2]}}, flat=False),
           {"a.b": [1], "a": {"b": [2]}}),
    advice(["bt.select", "bt.drop"], lambda: PAIR + MIXED,
           lambda: PAIR + bt.select(MIXED, "x"), rows(x=[2, 4]),
           lambda: PAIR + bt.drop(MIXED, "flag"), rows(x=[2, 4])),
    # Joins.
    advice(["missing=", '"fill"', '"mask"', '"drop"'],
           lambda: bt.cat([PAIR, WITH_Y], missing="raise"),
           lambda: bt.cat([PAIR, WITH_Y], missing="fill").y, [0, 0, 4],
           lambda: bt.cat([PAIR, WITH_Y], missing="mask").y, [None, None, 4],
           lambda: bt.cat([PAIR, WITH_Y], missing="drop"), rows(x=[1, 2, 3])),
    advice('missing="drop"', lambda: bt.stack([PAIR, MIXED], 1, missing="raise"),
           lambda: bt.stack([PAIR, MIXED], 1, missing="drop").x, [[1, 1], [2, 2]]),
    advice("bt.pad(list(rows))", lambda: bt.cat([LISTS, STEPS.x]),
           lambda: bt.cat([LISTS, bt.pad(list(STEPS.x))]), [[1, 2], [3], [1, 2], [3, 4]]),
    advice(["bt.to_numpy", "bt.to_torch"], lambda: bt.cat([PAIR, bt.to_torch(PAIR)]),
           lambda: bt.cat([PAIR, bt.to_numpy(bt.to_torch(PAIR))]).x, [1, 2, 1, 2],
           lambda: bt.cat([bt.to_torch(PAIR), bt.to_torch(PAIR)]).x, [1, 2, 1, 2]),
    advice("bt.to_torch(tree, device=...)", lambda: bt.cat([ON_META, bt.to_torch(PAIR)]),
           lambda: len(bt.cat([ON_META, bt.to_torch(PAIR, device="meta")])), 3),
    # Writing.
    advice("idx != 0", lambda: bt.clear(THREE, FLAGS),
           lambda: bt.clear(THREE, FLAGS != 0).x, [4, 5, 0]),
    advice(["list", "array"], lambda: bt.set_rows(THREE, [0, 0, 1], {"x": 9}),
           lambda: bt.set_rows(THREE, A([0, 0, 1]) != 0, {"x": 9}).x, [4, 5, 9]),
    advice(["missing=", '"keep"', '"fill"'], lambda: bt.set_rows(MIXED, 0, {"x": 9}),
           lambda: bt.set_rows(MIXED, 0, {"x": 9}, missing="keep").flag, [True, False],
           lambda: bt.set_rows(MIXED, 0, {"x": 9}, missing="fill").flag, [False, False]),
    advice('missing="fill"',
           lambda: bt.set_rows(BOXES, [0], bt.drop(BOXES, "boxes.b")),
           lambda: bt.set_rows(BOXES, [0], bt.drop(BOXES, "boxes.b"), missing="fill").boxes,
           [rows(a=[1], b=[0])]),
    advice(["`value`", 'missing="fill"'],
           lambda: bt.set_rows(BOXES, [0], bt.drop(BOXES, "boxes.a"), missing="keep"),
           lambda: bt.set_rows(BOXES, [0], bt.drop(BOXES, "boxes.a"), missing="fill").boxes,
           [rows(a=[0], b=[2])]),
    advice("bt.update", lambda: bt.set_rows(PAIR, [0], WITH_Y),
           lambda: bt.set_rows(bt.update(PAIR, y=[0, 0]), [0], WITH_Y), rows(x=[3, 2], y=[4, 0])),
    advice(["spec", "bt.cat"], lambda: bt.set_rows(ABSENT, 0, {"x": 1}),
           lambda: bt.cat([PAIR[:1], ABSENT[1:]]).x, [1, None],
           lambda: bt.set_rows(bt.collate(bt.to_list(ABSENT), bt.spec_of(Batch(x=OPTIONAL))), 0,
                               {"x": 1}).x, [1, None]),
    advice("bt.repad", lambda: bt.set_rows(LISTS, [1], bt.pad([[7, 8, 9]])),
           lambda: bt.set_rows(bt.repad(LISTS, length=3), [1], bt.pad([[7, 8, 9]])),
           [[1, 2], [7, 8, 9]],
           lambda: bt.set_rows(LISTS, [1], bt.repad(bt.pad([[7, 8, 9]]), length=2, truncate=True)),
           [[1, 2], [7, 8]]),
    advice(["float", "dtype"], lambda: bt.where([True], 2049, HALVES),
           lambda: bt.where([True], 2049.0, HALVES).x, [2048],
           lambda: bt.where([True], 2049, as_floats(HALVES)).x, [2049]),
    # Choosing, arithmetic and apply.
    advice("x != 0", lambda: bt.where(LISTS - 1, LISTS, -1),
           lambda: bt.where(LISTS - 1 != 0, LISTS, -1), [[-1, 2], [3]]),
    advice("bt.clear(tree, condition)", lambda: bt.where([True, False], 0, RECORD_LISTS),
           lambda: bt.clear(RECORD_LISTS, [True, False])["x"], [[], [1]],
           lambda: bt.where([True, False], RECORD_LISTS[1], RECORD_LISTS)["x"], [[1], [1]]),
    advice("[:, None]", lambda: LISTS - PAIR.x,
           lambda: LISTS - PAIR.x[:, None], [[0, 1], [1]]),
    advice("[:, None]", lambda: bt.where(bt.repad(LISTS, length=3) > 1, PAIR.x, 0),
           lambda: bt.where(bt.repad(LISTS, length=3) > 1, PAIR.x[:, None], 0), [[0, 1], [2]]),
    advice(["bt.equal", "bt.pad"], lambda: operator.eq(LISTS, [[1, 0], [3]]),
           lambda: bt.equal(LISTS, bt.pad([[1, 0], [3]])), False,
           lambda: operator.eq(LISTS, bt.pad([[1, 0], [3]])), [[True, False], [True]]),
    advice(["bt.select", "bt.drop"], lambda: bt.pad([MIXED]) + bt.pad([PAIR]),
           lambda: bt.pad([PAIR]) + bt.select(bt.pad([MIXED]), "x"), [rows(x=[2, 4])],
           lambda: bt.pad([PAIR]) + bt.drop(bt.pad([MIXED]), "flag"), [rows(x=[2, 4])]),
    advice("bt.partition(tree, bt.is_numeric)", lambda: NAMED * 2,
           lambda: bt.partition(NAMED, bt.is_numeric)[0] * 2, rows(x=[2, 4])),
    advice("bt.drop", lambda: -MIXED,
           lambda: (-as_floats(MIXED)).flag, [-1, 0],
           lambda: -bt.drop(MIXED, "flag"), rows(x=[-1, -2])),
    advice(["`-`", "dtype"], lambda: -(LISTS > 1),
           lambda: -as_floats(LISTS > 1), [[0, -1], [-1]]),
    advice(["exponent", "float"], lambda: PAIR**-1, lambda: (PAIR**-1.0).x, [1, 0.5]),
    advice(["bt.cat", "bt.stack", "bt.apply(fn, tree)"], lambda: torch.cat([PAIR, PAIR]),
           lambda: bt.cat([PAIR, PAIR]).x, [1, 2, 1, 2], lambda: bt.stack([PAIR]).x, [[1, 2]],
           lambda: bt.reduce(PAIR, "sum", axis=0), {"x": 3},
           lambda: bt.apply(torch.neg, bt.to_torch(PAIR)).x, [-1, -2]),
    advice("apply(fn, tree)", lambda: bt.apply(PAIR, abs), lambda: bt.apply(abs, PAIR).x, [1, 2]),
    advice("[:, :, None]", lambda: LISTS * COLUMN_LISTS,
           lambda: LISTS[:, :, None] * COLUMN_LISTS, [[[1], [2]], [[3]]]),
    advice("itemwise=True", lambda: bt.apply(jnp.negative, JAX_LISTS),
           lambda: bt.apply(jnp.negative, JAX_LISTS, itemwise=True), [[-1, -2], [-3]]),
    advice("bt.reduce", lambda: bt.apply(lambda x: x.sum(1), LISTS, itemwise=True),
           lambda: bt.reduce(LISTS, "sum"), [3, 3]),
    advice(["`valid`", "bt.apply"],
           lambda: bt.to_list(bt.tree_map(lambda x: x * 2, OPTIONAL)),
           lambda: bt.apply(lambda x: x * 2, OPTIONAL), [2, None]),
    advice(["lengths", "bt.apply"],
           lambda: bt.to_list(bt.tree_map(lambda x: x * 2, LISTS)),
           lambda: bt.apply(lambda x: x * 2, LISTS), [[2, 4], [6]]),
    # Lists.
    advice(["array", "list", "bt.collate"], lambda: bt.pad([1, 2]),
           lambda: bt.pad(A([1, 2]))[None], [[1, 2]],
           lambda: bt.pad([list(item) for item in [(1, 2)]]), [[1, 2]],
           lambda: bt.collate([[1], None]), [[1], None]),
    advice(["`length`", "truncate=True"], lambda: bt.pad([[1, 2]], length=1),
           lambda: bt.pad([[1, 2]], length=2), [[1, 2]],
           lambda: bt.pad([[1, 2]], length=1, truncate=True), [[1]]),
    advice(["`length`", "truncate=True"], lambda: bt.repad(LISTS, length=1),
           lambda: bt.repad(LISTS, length=1, truncate=True), [[1], [3]]),
    advice("`length`", lambda: bt.segment(PAIR.x, [False, True], length=1),
           lambda: bt.segment(PAIR.x, [False, True]), [[1, 2]]),
    advice("bt.pad", lambda: bt.pack([[1, 2], [3]]),
           lambda: bt.pack(bt.pad([[1, 2], [3]])), ([1, 2, 3], [0, 2, 3])),
    advice("bt.pad", lambda: bt.unpad(OPTIONAL),
           lambda: bt.unpad(bt.pad([[1], []])), [[1], []]),
    advice(".dense()[0]", lambda: bt.unpad(Masked(LISTS, [False, True])),
           lambda: bt.unpad(Masked(LISTS, [False, True]).dense()[0]), [[], [3]]),
    advice(["bt.pad", "bt.segment"], lambda: bt.reduce(STEPS.x, "sum"),
           lambda: bt.reduce(bt.pad(list(STEPS.x)), "sum"), [3, 7],
           lambda: bt.reduce(bt.segment(STEPS.x, [False, True]), "sum"), [[4, 6]]),
    advice("bt.drop",
           lambda: bt.reduce(bt.pad([NAMED]), "sum"),
           lambda: bt.reduce(bt.drop(bt.pad([NAMED]), "name"), "sum"), rows(x=[3]),
           lambda: bt.reduce(bt.pad([NAMED])["x"], "sum"), [3]),
    advice("empty=", lambda: bt.reduce(bt.pad([[1], []]), "max"),
           lambda: bt.reduce(bt.pad([[1], []]), "max", empty=-1), [1, -1]),
    advice("length=",
           with_little_memory(lambda: bt.segment(np.ones(149), LONG_EPISODE)),
           with_little_memory(lambda: len(bt.segment(np.ones(149), LONG_EPISODE, length=50))), 100),
    advice('missing="drop"',
           with_little_memory(lambda: bt.cat(RARE_FIELD, fill=0)),
           with_little_memory(lambda: len(bt.cat(RARE_FIELD, missing="drop"))), 100),
    # Inside lists.
    advice("bt.pad(np.array([first, second]))", lambda: bt.lists.concat([LISTS, [0]]),
           lambda: bt.lists.concat([LISTS, bt.pad(A([0]))]), [[1, 2, 0], [3, 0]]),
    advice("bt.select", lambda: bt.lists.slice(Batch(x=LISTS, y=[1, 2]), 1),
           lambda: bt.lists.slice(bt.select(Batch(x=LISTS, y=[1, 2]), "x"), 1), rows(x=[[2], []])),
    advice("x[:, None]", lambda: bt.lists.concat([LISTS, PAIR.x]),
           lambda: bt.lists.concat([LISTS, PAIR.x[:, None]]), [[1, 2, 1], [3, 2]]),
    advice(".dense()[0]", lambda: bt.pack(SOME_LISTS),
           lambda: bt.pack(SOME_LISTS.dense()[0])[0], [3]),
    advice("bt.lists.take", lambda: bt.lists.filter(LISTS, LISTS - 1),
           lambda: bt.lists.filter(LISTS, LISTS - 1 != 0), [[2], [3]],
           lambda: bt.lists.take(LISTS, -LISTS, empty=0), [[2, 1], [0]]),
    advice('bt.reduce(mask, "any", axis=2)', lambda: bt.lists.find(GRID > 1),
           lambda: bt.lists.find(bt.reduce(GRID > 1, "any", axis=2)), [1],
           lambda: bt.lists.find((GRID > 1).values), [[1, 0]]),
    advice("bt.drop", lambda: bt.lists.cumsum(bt.pad([NAMED])),
           lambda: bt.lists.cumsum(bt.drop(bt.pad([NAMED]), "name")), [rows(x=[1, 3])]),
    advice(["axis 1", "bt.drop"], lambda: bt.reduce(SHALLOW, "sum", axis=1),
           lambda: bt.reduce(bt.drop(SHALLOW, "y"), "sum", axis=1), rows(x=[2])),
    advice("axis=1", lambda: bt.reduce(LISTS, "argmax", axis=0),
           lambda: bt.reduce(LISTS, "argmax", axis=1), [1, 0]),
    advice("axis=(0, 1)", lambda: bt.reduce(BOXES, "sum", axis=0),
           lambda: bt.reduce(BOXES.boxes, "sum", axis=(0, 1)), {"a": 1, "b": 2}),
    advice("[:, :, None]", lambda: COLUMN_LISTS * PAIR.x[:, None],
           lambda: COLUMN_LISTS * PAIR.x[:, None][:, :, None], [[[1], [1]], [[2]]]),
    advice("bt.lists.slice(r, stop=budget)", lambda: bt.bucket(LISTS.lengths, 1),
           lambda: bt.bucket(bt.lists.slice(LISTS, stop=1).lengths, 1), [[0], [1]]),
    # Packed lists.
    advice("bt.repad", lambda: bt.stack([PACKED]),
           lambda: bt.stack([bt.repad(PACKED)]), [[[1, 2], [3]]]),
    advice("bt.repad", lambda: bt.reshape(PACKED, (1, 2)),
           lambda: bt.reshape(bt.repad(PACKED), (1, 2)), [[[1, 2], [3]]]),
    advice("bt.repad", lambda: Batch(x=PACKED)[:, 0],
           lambda: bt.repad(Batch(x=PACKED)).x[:, 0], [1, 3]),
    advice("bt.repad(tree, length=..., truncate=True)", lambda: jitted(lambda p: p[1:], PACKED),
           lambda: jitted(lambda p: bt.repad(p, length=2, truncate=True)[1:], PACKED), [[3]]),
    advice("bt.Packed(array, lists.offsets)", lambda: PACKED * PAIR.x,
           lambda: PACKED * PAIR.x[:, None], [[1, 2], [6]],
           lambda: PACKED * bt.Packed([1, 0, 1], PACKED.offsets), [[1, 0], [3]]),
    advice("bt.Packed(array, lists.offsets)", lambda: bt.where(PACKED > 1, PAIR.x, 0),
           lambda: bt.where(PACKED > 1, PAIR.x[:, None], 0), [[0, 1], [2]],
           lambda: bt.where(PACKED > 1, bt.Packed([7, 8, 9], PACKED.offsets), 0), [[0, 8], [9]]),
    advice(["`offsets`", "bt.apply"],
           lambda: bt.to_list(bt.tree_map(lambda x: x * 2, PACKED)),
           lambda: bt.apply(lambda x: x * 2, PACKED), [[2, 4], [6]]),
    # Replay.
    advice("bt.replay.create(example, capacity)", lambda: bt.replay.Buffer(),
           lambda: len(bt.replay.create(PAIR[0], 2)), 0),
    advice("bt.replay.create", lambda: bt.replay.add(PAIR[0], filled()),
           lambda: len(bt.replay.add(bt.replay.create(PAIR[0], 2), PAIR[0])), 1),
    advice(["bt.replay.sample", "bt.replay.contents"], lambda: filled()[0],
           lambda: bt.replay.sample(filled(), 1, 0).rows, rows(x=[1]),
           lambda: bt.replay.contents(filled()), rows(x=[1])),
    advice("bt.replay.contents", lambda: bt.clear(filled()),
           lambda: bt.clear(bt.replay.contents(filled())), rows(x=[0])),
    advice("bt.save", lambda: pickled_during_an_add(filled()),
           lambda: bt.replay.contents(reloaded(filled())), rows(x=[1])),
    advice("buf = bt.replay.add(buf, step)",
           lambda: [bt.replay.add(buf, PAIR[1]) for buf in [filled()] * 2],
           lambda: len(bt.replay.add(bt.replay.add(filled(), PAIR[1]), PAIR[1])), 3),
    advice(["missing=", '"fill"', '"mask"'],
           lambda: bt.replay.add(filled(), WITH_Y[0]),
           lambda: bt.replay.contents(bt.replay.add(filled(missing="fill"), WITH_Y[0])).y, [0, 4],
           lambda: bt.replay.contents(bt.replay.add(filled(missing="mask"), WITH_Y[0])).y,
           [None, 4]),
    advice(["`length`", "bt.lists.slice"],
           lambda: bt.replay.extend(bt.replay.create(LISTS[0], 2, length=2), bt.pad([[1, 2, 3]])),
           lambda: len(bt.replay.add(bt.replay.create(LISTS[0], 2, length=3), [1, 2, 3])), 1,
           lambda: len(bt.replay.extend(bt.replay.create(LISTS[0], 2),
                                        bt.lists.slice(bt.pad([[1, 2, 3]]), stop=2))), 1),
    advice("mask.nonzero()", lambda: bt.windows(PAIR.x, PAIR.x > 1),
           lambda: bt.windows(PAIR.x, (PAIR.x > 1).nonzero(), ends=[]), [[2]]),
    advice("bt.lists.cumsum", lambda: bt.discounted_sum(LISTS, 1),
           lambda: bt.lists.cumsum(LISTS, reverse=True), [[3, 2], [3]]),
    # Other libraries' objects.
    advice("list(td.unbind(0))", lambda: Batch(UNEVEN_STACK),
           lambda: bt.collate(list(UNEVEN_STACK.unbind(0))).y, [None, 2]),
    advice(["DataFrame", "bt.from_arrow"], lambda: bt.collate(FRAME),
           lambda: bt.from_arrow(FRAME), rows(x=[1], y=[2])),
    advice("bt.from_arrow", lambda: bt.cat([FRAME, FRAME[["y", "x"]]]),
           lambda: bt.cat(map(bt.from_arrow, [FRAME, FRAME[["y", "x"]]])).x, [1, 1]),
    advice("bt.from_arrow", lambda: Batch(x=pd.array([1, None])),
           lambda: bt.from_arrow(pd.DataFrame({"x": pd.array([1, None])})).x, [1, None]),
    advice("bt.Masked(values, valid)", lambda: Batch(x=np.ma.array([1, 2], mask=[0, 1])),
           lambda: bt.Masked([1, 2], [True, False]), [1, None]),
    # Libraries.
    advice("bt.apply", lambda: bt.to_torch(PAIR, dtype=torch.int8),
           lambda: str(bt.apply(torch.Tensor.char, bt.to_torch(PAIR)).x.dtype), "torch.int8"),
    advice("`dtype`", lambda: bt.to_torch(np.ones(1, "float8_e3m4")),
           lambda: bt.to_torch(np.ones(1, "float8_e3m4"), dtype=torch.float32), [1]),
    advice('jax.config.update("jax_enable_x64", True)', lambda: bt.to_jax(A([2**40])),
           lambda: with_64_bits(lambda: bt.to_jax(A([2**40]))), [2**40],
           lambda: bt.to_jax(as_floats(A([2**40]))), [2**40]),
    advice("`dtype`", lambda: bt.to_jax(A([1e6]), dtype="float16"),
           lambda: bt.to_jax(A([1e6]), dtype="float32"), [1e6]),
    # Tracing.
    advice(["bt.where", "bt.clear(tree, mask)", "bt.Masked(tree, mask)"],
           lambda: jitted(lambda b: b[b.x > 1], PAIR),
           lambda: jitted(lambda b: bt.where(b.x > 1, b, 0), PAIR).x, [0, 2],
           lambda: jitted(lambda b: bt.clear(b, b.x <= 1), PAIR).x, [0, 2],
           lambda: jitted(lambda b: bt.Masked(b, b.x > 1), PAIR), [None, {"x": 2}]),
    advice("bt.to_jax", lambda: jitted(lambda i: NAMED[i], FLAGS),
           lambda: jitted(bt.to_jax(bt.partition(NAMED, bt.is_numeric)[0]).__getitem__, FLAGS).x,
           [1, 1, 2]),
    advice("bt.where", lambda: jitted(Ragged.dense, LISTS, -1),
           lambda: jitted(lambda r: r.dense(-1)[0], LISTS), [[1, 2], [3, -1]],
           lambda: jitted(lambda r, x: bt.where(r.mask, r.values, x), LISTS, -1),
           [[1, 2], [3, -1]]),
    advice("`length`", lambda: jitted(bt.repad, LISTS),
           lambda: jitted(lambda r: bt.repad(r, length=3), LISTS).max_len, 3),
    advice("truncate=True", lambda: jitted(lambda r: bt.repad(r, length=1), LISTS),
           lambda: jitted(lambda r: bt.repad(r, length=1, truncate=True), LISTS), [[1], [3]]),
    advice([".dense()", ".mask"], lambda: jitted(bt.pack, LISTS),
           lambda: jitted(lambda r: r.dense()[0] * r.mask, LISTS), [[1, 2], [3, 0]]),
    advice("Ragged(values, lengths)", lambda: jitted(bt.unpack, THREE.x, A([0, 3])),
           lambda: jitted(lambda x, ends: Ragged(x[None], ends[1:]), THREE.x, A([0, 3])),
           [[4, 5, 6]]),
    advice("bt.where", lambda: jitted(bt.segment, THREE.x, FLAGS == 0),
           lambda: jitted(running_sums, THREE.x, A([False, True, False])), [4, 9, 6]),
    advice(["bt.collate", "spec"],
           lambda: compiled(lambda *both: bt.cat(both), bt.pad([[]], length=1), LISTS),
           lambda: compiled(lambda *both: bt.cat(both), bt.collate([[]], bt.spec_of(LISTS)), LISTS),
           [[], [1, 2], [3]]),
    # Looking, files and other ranks.
    advice("bt.drop", lambda: bt.describe(bt.update(ON_META, y=[1])),
           lambda: list(bt.describe(bt.drop(bt.update(ON_META, y=[1]), "x"))), ["y"]),
    advice("bt.describe", lambda: LARGE._repr_html_(),
           lambda: bt.describe(LARGE)["x"].max, 10**6 - 1),
    advice("bt.save(tree, path)", lambda: bt.save("saved", PAIR),
           lambda: (bt.save(PAIR, "saved"), bt.load("saved"))[1], rows(x=[1, 2])),
    advice("bt.load(path)", lambda: bt.load(PAIR),
           lambda: (bt.save(PAIR, "saved"), bt.load("saved"))[1], rows(x=[1, 2])),
    advice(["checksum", "verify=True"], lambda: bt.load(file_without_checksums(), verify=True),
           lambda: (bt.save(bt.load(file_without_checksums()), "new"),
                    bt.load("new", verify=True))[1], rows(x=[1, 2])),
    advice("bt.save_dataset(batches, folder)", lambda: bt.save_dataset("folder", [PAIR]),
           lambda: as_dataset([PAIR])[:], rows(x=[1, 2])),
    advice(["bt.collate(records)", "bt.Batch(columns)"], lambda: as_dataset([{"x": [1, 2]}]),
           lambda: as_dataset([bt.collate([{"x": 1}, {"x": 2}])])[:], rows(x=[1, 2]),
           lambda: as_dataset([bt.Batch({"x": [1, 2]})])[:], rows(x=[1, 2])),
    advice("bt.split(tree, size)", lambda: as_dataset(PAIR),
           lambda: as_dataset(bt.split(PAIR, 1))[:], rows(x=[1, 2])),
    advice(["bt.Dataset(folder)", "bt.Dataset(paths)"], lambda: opened([PAIR]),
           lambda: as_dataset([PAIR])[:], rows(x=[1, 2]),
           lambda: opened([f"{loose_files()}/pair.safetensors"]), rows(x=[1, 2])),
    advice('bt.Dataset(sorted(Path(folder).glob("*.safetensors")))', lambda: opened(loose_files()),
           lambda: opened(sorted(Path(loose_files()).glob("*.safetensors"))), rows(x=[1, 2])),
    advice("bt.split(ds, size)", lambda: bt.to_torch(as_dataset([PAIR])),
           lambda: bt.to_torch(as_dataset([PAIR])[:]), rows(x=[1, 2]),
           lambda: [bt.to_torch(x).x for x in bt.split(as_dataset([PAIR]), 1)], [[1], [2]]),
    advice(["bt.Batch", "bt.record"], lambda: bt.load(foreign_file()),
           lambda: bt.Batch(safetensors.numpy.load_file(foreign_file())), rows(x=[1, 2]),
           lambda: bt.record(safetensors.numpy.load_file(foreign_file())), rows(x=[1, 2])),
    advice("bt.save", lambda: bt.load(numpy_file()),
           lambda: reloaded(np.load(numpy_file())), [1, 2]),
    advice('jax.config.update("jax_enable_x64", True)',
           lambda: bt.load(file_of_64_bits()),
           lambda: with_64_bits(lambda: bt.load(file_of_64_bits())), rows(x=[2**40])),
    advice("bt.apply", lambda: reloaded(bt.tree_map(lambda x: x * 2, LISTS)),
           lambda: reloaded(bt.apply(lambda x: x * 2, LISTS)), [[2, 4], [6]]),
    advice("bt.drop", lambda: reloaded(UNSAVABLE),
           lambda: reloaded(bt.drop(UNSAVABLE, "f")), rows(x=[1])),
    advice(".to_dense()", lambda: reloaded(holding(SPARSE)),
           lambda: reloaded(holding(SPARSE.to_dense())), rows(x=[1])),
    advice("bt.pad(tensor.unbind())", lambda: reloaded(holding(NESTED)),
           lambda: reloaded(holding(bt.pad(NESTED.unbind()))), rows(x=[[1, 1], [1]])),
    advice("np.asarray", lambda: reloaded(holding(FLAGS.view(np.recarray))),
           lambda: reloaded(holding(np.asarray(FLAGS.view(np.recarray)))), rows(x=[0, 0, 1])),
    advice(".astimezone(datetime.UTC)", lambda: reloaded(A([MOMENT])),
           lambda: reloaded(A([MOMENT.astimezone(datetime.UTC)])), [MOMENT]),
    advice("bt.drop", lambda: sent(UNSAVABLE),
           lambda: sent(bt.drop(UNSAVABLE, "f")), rows(x=[1])),
    advice("to_dense", lambda: sent(holding(SPARSE)),
           lambda: sent(holding(SPARSE.to_dense())), rows(x=[1])),
]
# fmt: on


def as_plain(result):
    is_node = isinstance(result, (Batch, Ragged, Masked, bt.Packed))
    return listed(bt.to_list(result) if is_node else result)


def names_used(fn):
    """The names in a function's code, and in that of the helpers of its module that it calls."""

    def names_in(code):
        inner = [names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
        return set(code.co_names).union(*inner)

    fn = getattr(fn, "__wrapped__", fn)
    names = names_in(fn.__code__)
    helpers = [x for x in map(fn.__globals__.get, names) if isinstance(x, types.FunctionType)]
    return names.union(*[names_in(helper.__code__) for helper in helpers])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: " ".join(row.code))
def test_the_advice_works(row):
    message = message_of(row.provoke)
    assert_states(message, row.code)
    for fix, expected in row.fixes:
        assert as_plain(fix()) == expected
    # What went wrong is named too: tree_map, and bt.save beside a file that it did not write.
    blamed = {"tree_map", "save"} if "foreign_file" in names_used(row.provoke) else {"tree_map"}
    advised = set(re.findall(r"\bbt\.(\w+)", message)) - blamed
    assert advised <= set().union(*[names_used(fix) for fix, _ in row.fixes])


def patterns_naming_a_function(source):
    """The line and a regular expression for each string with `bt.` in it, docstrings aside."""

    def visit(node):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return []
        if isinstance(node, (ast.JoinedStr, ast.Constant)):
            pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
            texts = [str(x.value) for x in pieces if isinstance(x, ast.Constant)]
            inner = [x.value for x in pieces if isinstance(x, ast.FormattedValue)]
            is_advice = any(re.search(r"\bbt\.", text) for text in texts)
            own = [(node.lineno, ".*".join(map(re.escape, texts)))] if is_advice else []
            return own + [found for child in inner for found in visit(child)]
        return [found for child in ast.iter_child_nodes(node) for found in visit(child)]

    return visit(ast.parse(source))


def test_the_guard_finds_plain_and_formatted_strings():
    source = '"""bt.doc"""\nfix = "Use bt.a"\nraise E(f"{x} needs " f"bt.{y}s", "debt.")'
    assert patterns_naming_a_function(source) == [(2, r"Use\ bt\.a"), (3, r"\ needs\ bt\..*s")]


def test_every_message_that_names_a_function_has_a_row():
    messages = [message_of(row.provoke) for row in TABLE]
    package = ROOT / "batchtree"
    patterns = {
        f"{file.relative_to(package)}:{line}": pattern
        for file in package.rglob("*.py")
        for line, pattern in patterns_naming_a_function(file.read_text("utf-8"))
    }
    assert len(patterns) > 40
    unreached = [
        place
        for place, pattern in patterns.items()
        if not any(re.search(pattern, message) for message in messages)
    ]
    assert not unreached, " ".join(unreached)
