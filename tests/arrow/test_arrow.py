"""`to_arrow`, and round trips through Arrow and Parquet."""

import datetime
import decimal
import enum
import pickle
import re
import subprocess
import sys
import uuid

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import torch

import batchtree as bt

from ..errors import refused
from ..processes import ROOT
from ..samples import objects
from ..trees import Pair, cases, host, listed, random_schema, random_tree, rows_of
from .helpers import BOTH_ROUTES, through_parquet

A = np.array


def round_trip(tree, in_parquet):
    table = bt.to_arrow(tree)
    table.validate(full=True)
    return bt.from_arrow(through_parquet(table, row_group_size=2) if in_parquet else table)


def round_trips(tree):
    return [round_trip(tree, in_parquet) for in_parquet in (False, True)]


def outline(tree, rank=1):
    """Nodes, dtypes and shapes, but for the widths of Raggeds."""
    if isinstance(tree, bt.Batch):
        return {key: outline(child, rank) for key, child in vars(tree).items()}
    if isinstance(tree, tuple):
        return [getattr(tree, "_fields", "tuple"), *[outline(child, rank) for child in tree]]
    if isinstance(tree, bt.Ragged):
        return ["ragged", tree.lengths.ndim, outline(tree.values, tree.lengths.ndim + 1)]
    if isinstance(tree, bt.Masked):
        return ["masked", tree.valid.ndim, outline(tree.values, tree.valid.ndim)]
    if tree is None or isinstance(tree, bt.Static):
        return tree
    return [host(tree).dtype.name, tuple(tree.shape[rank:])]


def as_arrow_rows(value):
    """The oracle's records as Arrow shows them."""
    if isinstance(value, tuple):
        value = {str(i): item for i, item in enumerate(value)}
    if isinstance(value, dict):
        return {key: as_arrow_rows(child) for key, child in value.items()}
    if isinstance(value, list):
        return [as_arrow_rows(item) for item in value]
    return value.value if isinstance(value, bt.Static) else value


def without_boxes(table):
    """`to_pylist`, less the structs that keep one Masked apart from another."""

    positions = {name: str(i) for i, name in enumerate(Pair._fields)}  # The oracle drops names.

    def opened(value, field):
        if value is None or not pa.types.is_nested(field.type):
            return value
        if not pa.types.is_struct(field.type):
            return [opened(item, field.type.value_field) for item in value]
        if (field.metadata or {}).get(b"batchtree.node") == b"box":
            return opened(value["values"], field.type.field(0))
        return {positions.get(f.name, f.name): opened(value[f.name], f) for f in field.type}

    whole = pa.field("", pa.struct(list(table.schema)))
    return [opened(row, whole) for row in table.to_pylist()]


@cases(100, jax_count=3)
@BOTH_ROUTES
def test_generated_trees_round_trip(library, seed, in_parquet):
    rng = np.random.default_rng(seed)
    lead = [(5,), (4, 2), (1,), (0,), (7,)][seed % 5]
    tree = random_tree(rng, random_schema(rng, depth=4), lead, library)
    if len(lead) == 1:
        assert without_boxes(bt.to_arrow(tree)) == as_arrow_rows(rows_of(tree))
    back = round_trip(tree, in_parquet)
    assert outline(back, len(lead)) == outline(tree, len(lead))
    assert listed(rows_of(back)) == listed(rows_of(tree))
    assert back == tree


@pytest.mark.parametrize("seed", range(20))
def test_tables_of_one_schema_concatenate_and_slice(seed):
    rng = np.random.default_rng(seed)
    schema = random_schema(rng)
    trees = [random_tree(rng, schema, (rows,)) for rows in (4, 0, 3)]
    table = pa.concat_tables([bt.to_arrow(tree) for tree in trees]).slice(1, 5)
    expected = [row for tree in trees for row in rows_of(tree)][1:6]
    assert listed(rows_of(bt.from_arrow(table))) == listed(expected)


def test_the_arrow_types():
    tree = bt.Batch(
        image=np.zeros((1, 2, 3), np.uint8),
        obs={"ok": [True], "name": ["a"]},
        pair=(A([1.0], "f2"), A([1], "M8[D]")),
        tokens=bt.pad([[1]]),
        cost=bt.Masked(A([1.0]), [False]),
    )
    schema = bt.to_arrow(tree).schema
    assert dict(zip(schema.names, schema.types)) == {
        "cost": pa.float64(),
        "image": pa.list_(pa.list_(pa.uint8(), 3), 2),
        "obs": pa.struct({"name": pa.string(), "ok": pa.bool_()}),
        "pair": pa.struct({"0": pa.float16(), "1": pa.date32()}),
        "tokens": pa.list_(pa.int64()),
    }


LEAVES = {
    **{name: A([0, 1, 100]).astype(name) for name in ("?", "i1", "u2", "i4", "f2", "f4")},
    "extremes": A([0, 2**63, 2**64 - 1], np.uint64),
    "nan": A([np.nan, -np.inf, -0.0]),
    "reversed": np.arange(12).reshape(3, 4)[::-1, ::2],
    "fortran": np.asfortranarray(np.arange(12).reshape(3, 2, 2)),
    **{
        name: A([-3, "NaT", 20], name)
        for name in ("M8[Y]", "M8[W]", "M8[D]", "M8[h]", "M8[s]", "M8[10ms]", "M8[ns]")
    },
    **{name: A([-3, "NaT", 20], name) for name in ("m8[D]", "m8[m]", "m8[s]", "m8[us]")},
    "strings": objects("a\0b", None, "naïve"),
    "bytes": objects(b"\xff\0", None, b""),
    "nothing": objects(None, None, None),
    "ints": objects(1, None, 2**62),
    "floats": objects(1.5, None, float("nan")),
    "decimals": objects(decimal.Decimal("1.25"), None, decimal.Decimal(-300)),
    "dates": objects(datetime.date(2020, 1, 2), None, datetime.date(1, 1, 1)),
    "times": objects(datetime.time(1, 2, 3, 4), None, datetime.time()),
    "zoned": objects(*[datetime.datetime(2020, 1, day, tzinfo=datetime.UTC) for day in (1, 2, 3)]),
    "uuids": objects(uuid.UUID(int=1), None, uuid.UUID(int=2**127)),
}


@pytest.mark.parametrize("name", LEAVES)
@BOTH_ROUTES
def test_leaves_keep_their_dtype_and_values(name, in_parquet):
    x = LEAVES[name]
    tree = bt.Batch(
        x=x, masked=bt.Masked(x, [False, True, True]), lists=bt.Ragged(x[:, None], [1] * 3)
    )
    back = round_trip(tree, in_parquet)
    assert back.x.dtype == back.masked.values.dtype == back.lists.values.dtype == x.dtype
    assert back.masked.valid.tolist() == [False, True, True]
    assert listed(back.x) == listed(back.lists.values[:, 0]) == listed(x)
    assert listed(back.masked.values[1:]) == listed(x[1:])


@pytest.mark.parametrize(
    ("x", "dtype", "values"),
    [
        (A(["a\0b", "é"]), object, ["a\0b", "é"]),
        (A([b"a\0b", b"\xff"]), object, [b"a\0b", b"\xff"]),
        (A(["a", ""], np.dtypes.StringDType()), object, ["a", ""]),
        (objects(np.int8(1), 2), object, [1, 2]),
        (A([1, 256], ">i4"), np.int32, [1, 256]),
        (torch.tensor([1.5, 2.0**100], dtype=torch.bfloat16), np.float32, [1.5, 2.0**100]),
        (A([1.5, 2.0**100], jnp.bfloat16), np.float32, [1.5, 2.0**100]),
        (torch.ones(2, requires_grad=True) * 2, np.float32, [2, 2]),
    ],
)
def test_leaves_that_come_back_in_another_form(x, dtype, values):
    for back in round_trips({"x": x}):
        assert (type(back.x), back.x.dtype, back.x.tolist()) == (np.ndarray, dtype, values)


X, FLAGS = A([1, 2, 3]), A([True, False, True])
TREES = {
    "array": X,
    "ragged": bt.pad([[1], [], [2, 3]]),
    "masked": bt.Masked(bt.Batch(x=X), FLAGS),
    "tuple": (X, Pair(X, None)),
    "a field named values": bt.Batch(values=X),
    "no fields": bt.Batch(),
    "no leaves": bt.Batch(a=None, b=bt.Static(3)),
    "empty parts": bt.Batch(x=X, a={}, b=(), c=None, d={"e": {}}),
    "odd keys": bt.Batch({"a.b": X, "": X, "é/ ": {"0": X, "1": X}}),
    "all valid": bt.Batch(x=bt.Masked(X, [True] * 3), y=bt.Masked({"z": X}, [True] * 3)),
    "none valid": bt.Batch(x=bt.Masked(bt.pad([["a"]] * 3), [False] * 3)),
    "no type": bt.Batch(x=bt.Masked(None, [False] * 3), y=bt.Masked(None, FLAGS)),
    "masked twice": bt.Masked(bt.Masked(X, [True, True, False]), FLAGS),
    "masked constants": (bt.Masked(bt.Static("a"), FLAGS), bt.Masked({}, FLAGS)),
    "lists of nothing": (bt.Ragged({}, X), bt.Ragged(None, X), bt.Ragged(bt.Static(1), X)),
    "empty lists": bt.pad([[], []]),
    "masked axis": bt.Masked(np.ones((3, 2, 4)), [[True, False]] * 3),
}


@pytest.mark.parametrize("name", TREES)
@BOTH_ROUTES
def test_structures(name, in_parquet):
    back = round_trip(TREES[name], in_parquet)
    assert outline(back) == outline(TREES[name])
    assert bt.equal(back, TREES[name])


def test_an_axis_of_size_zero():
    assert bt.from_arrow(bt.to_arrow({"x": np.zeros((3, 0, 2))})).x.shape == (3, 0, 2)


@pytest.mark.parametrize(
    "value", [1, True, 1.0, "a\0", "\ud800", b"\xff", None, 2**70, (), (1, ("a", b"b", None), 2.0)]
)
@pytest.mark.parametrize("rows", [0, 3])
def test_a_static_keeps_its_type_and_value(value, rows):
    for back in round_trips({"x": np.arange(rows), "s": bt.Static(value)}):
        assert back.s == bt.Static(value)


def test_rows_of_different_statics_keep_their_own_values():
    tables = [bt.to_arrow({"x": [1], "task": bt.Static(task)}) for task in ("walk", "run")]
    assert bt.from_arrow(pa.concat_tables(tables)).task.tolist() == ["walk", "run"]


def test_tags_follow_columns_and_yield_to_edits():
    table = bt.to_arrow({"m": bt.Masked(X, [True] * 3), "t": X.astype("M8[s]"), "x": X})
    assert isinstance(bt.from_arrow(table.select(["m"]).rename_columns(["n"])).n, bt.Masked)
    finer = pa.array(A([1, 2, 3], "M8[ms]"))
    edited = table.set_column(1, table.field("t").with_type(finer.type), finer)
    assert bt.from_arrow(edited).t.tolist() == finer.to_pylist()


@pytest.mark.parametrize(("key", "text"), [("static", "{"), ("static", "{}"), ("dtype", "V9")])
def test_damaged_tags_are_refused(key, text):
    schema = pa.schema([pa.field("x", pa.int64(), metadata={f"batchtree.{key}": text})])
    with refused(ValueError, "'x'", f"batchtree.{key}"):
        bt.from_arrow(pa.table([X], schema=schema))


def test_classes_come_back_by_their_fields():
    class Step(bt.TypedBatch):
        pair: Pair

    back = pickle.loads(pickle.dumps(bt.from_arrow(bt.to_arrow(Step(pair=Pair(X, -X))))))
    assert type(back) is bt.Batch
    assert (type(back.pair).__name__, back.pair.right.tolist()) == ("Pair", [-1, -2, -3])


def test_what_is_absent_is_not_looked_at():
    junk = objects("a", object(), "b")
    tree = bt.Batch(m=bt.Masked(junk, FLAGS), r=bt.Ragged(junk[:, None], [1, 0, 1]))
    assert bt.to_arrow(tree).to_pydict() == {"m": ["a", None, "b"], "r": [["a"], [], ["b"]]}


def test_numeric_columns_are_shared_both_ways():
    x, image = np.arange(6.0), np.zeros((6, 2, 3), np.uint8)
    tensor, times = torch.arange(6), np.arange(6).astype("M8[ns]")
    tree = bt.Batch(a={"x": x}, image=image, m=bt.Masked(x, x >= 0), tensor=tensor, times=times)
    back = bt.from_arrow(bt.to_arrow(tree).slice(1, 4))
    pairs = [(back.a.x, x), (back.image, image), (back.m.values, x), (back.times, times)]
    for ours, source in [*pairs, (back.tensor, tensor.numpy())]:
        assert np.shares_memory(ours, source)
        assert not ours.flags.writeable


class Colour(enum.Enum):
    RED = 1


NAIVE = datetime.datetime(2020, 1, 1)


@pytest.mark.parametrize(
    ("leaf", "error", "facts"),
    [
        (A([1j]), TypeError, "complex128"),
        (np.zeros(1, [("a", "i4")]), TypeError, "[('a', '<i4')]"),
        (A([1], "M8[ps]"), TypeError, "datetime64[ps]"),
        (A([1], "m8[M]"), TypeError, "timedelta64[M]"),
        (A([2**40], "M8[D]"), ValueError, ["datetime64[D]", "range"]),
        (A([2**62], "M8[h]"), ValueError, ["datetime64[h]", "range"]),
        (objects("a", 1), TypeError, ["int", "str"]),
        (objects("a", b"b"), TypeError, ["bytes", "str"]),
        (objects(2**53 + 1, 0.5), TypeError, ["float", "int"]),
        (objects({1}), TypeError, "set"),
        (objects(2**70), ValueError, "int"),
        (objects("\ud800"), ValueError, "utf-8"),
        (
            objects(NAIVE, NAIVE.replace(tzinfo=datetime.UTC)),
            ValueError,
            ["datetime.datetime", "tzinfo"],
        ),
        (objects(datetime.time(1, tzinfo=datetime.UTC)), ValueError, ["datetime.time", "tzinfo"]),
        (bt.Static(Colour.RED), TypeError, ["Static", "Colour"]),
        (bt.tree_map(lambda x: x * 2, bt.pad([[1]])), ValueError, ["length", "2", "1"]),
        (bt.tree_map(lambda x: x * 2, bt.Masked(X, FLAGS)), TypeError, ["`valid`", "int64"]),
        (torch.ones(1).to_sparse(), TypeError, "to_dense"),
        (1.5, TypeError, "0-d"),
    ],
)
def test_what_arrow_cannot_hold_is_refused_by_path(leaf, error, facts):
    with refused(error, "'obs.x'", facts):
        bt.to_arrow({"obs": {"x": leaf}})


def test_other_refusals():
    with refused(ValueError, "'a'", "3", "'b'", "2"):
        bt.to_arrow({"a": X, "b": X[:2]})
    with refused(TypeError, "'key'", "jax.random.key_data"):
        bt.to_arrow({"key": jax.random.split(jax.random.key(0))})
    with refused(TypeError, "to_arrow", "traced"):
        jax.jit(bt.to_arrow)({"x": X})


@pytest.mark.parametrize("function", [bt.to_arrow, bt.from_arrow])
def test_without_pyarrow_the_error_says_what_to_install(function, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with refused(ImportError, "pyarrow", "pip install"):
        function({"x": X})


def test_no_optional_library_is_imported_until_needed():
    code = (
        "import sys, batchtree as bt; bt.distributed.all_gather(bt.distributed.shard({'x': [1]}));"
        "print(*{'torch', 'jax', 'pyarrow', 'pandas'} & set(sys.modules))"
    )
    out = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True, timeout=120)
    assert out.split() == []


def test_the_manual_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/arrow.md").read_text("utf-8"), re.S)
    assert blocks
    exec("\n".join(blocks), {})


def test_parts_of_a_decimal_column_have_one_schema():
    parts = [objects(decimal.Decimal(text), None) for text in ("1.5", "-12345.678", "1E+9")]
    tables = [bt.to_arrow({"price": part, "all": bt.pad([part, part])}) for part in parts]
    back = bt.from_arrow(through_parquet(pa.concat_tables(tables)))
    assert back.price.tolist() == np.concatenate(parts).tolist()


@pytest.mark.parametrize("text", ["1E-19", "1E+20", "1." + "1" * 50, "9" * 38])
def test_a_decimal_that_needs_more_room_is_not_rounded(text):
    value = decimal.Decimal(text)
    assert bt.from_arrow(bt.to_arrow({"x": objects(value)})).x.tolist() == [value]
