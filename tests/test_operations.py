"""Options, edge cases and errors of the functions, by example."""

import pickle
from functools import partial

import jax
import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree import Batch

from .trees import Pair, convert, host, library_of, listed, rows_of


@pytest.fixture
def to(library):
    return getattr(bt, f"to_{library}")


@pytest.mark.parametrize("lacking", [{}, {"info": None}, {"info": {}}])
def test_each_way_to_miss_a_field(to, lacking):
    parts = [to(Batch(lacking, t=[0, 1])), to(Batch(t=[2], info={"n": [5], "s": ["a"]}))]
    assert rows_of(bt.cat(parts, missing="fill").info)[1:] == [
        {"n": 0, "s": None},
        {"n": 5, "s": "a"},
    ]
    assert bt.cat(parts, fill=-1).info.n.tolist() == [-1, -1, 5]
    assert bt.cat(parts, fill={"info.s": "?"}).info.s.tolist() == ["?", "?", "a"]
    assert rows_of(bt.cat(parts, missing="mask")["info.n"]) == [None, None, 5]
    assert list(bt.cat(parts, missing="drop").keys()) == ["t"]
    with pytest.raises(ValueError, match="'info' is in input 1 but not in input 0"):
        bt.cat(parts, missing="raise")
    with pytest.raises(ValueError, match=r"nan does not fit 'info\.n'"):
        bt.cat(parts, fill=np.nan)
    with pytest.raises(KeyError, match=r"Did you mean 'info\.n'"):
        bt.cat(parts, fill={"info.nn": 1})


def test_one_warning_names_every_filled_field():
    with pytest.warns(bt.MissingFieldWarning, match=r"'a', 'b\.c'") as caught:
        bt.stack([{"a": 1, "b": {"d": 1}}, {"b": {"c": 1, "d": 2}}])
    assert len(caught) == 1


def test_missing_lists_and_missing_fields_inside_lists(to):
    a, b = (
        to(bt.collate([{"r": [{"x": 1}, {"x": 2}]}])),
        to(bt.collate([{"r": [{"x": 3, "y": 4}]}])),
    )
    assert rows_of(bt.cat([a, b], missing="mask")["r.y"]) == [[None, None], [4]]
    assert rows_of(bt.stack([{}, a[0]], fill=np.nan)["r.x"]) == [[], [1, 2]]


def test_empty_things_have_no_say(to):
    ints = to(
        Batch(x=np.ones((1, 2), np.int32), r=bt.collate([[{"a": 1}]]), m=bt.collate([1, None])[:1])
    )
    joined = bt.cat([to(Batch(x=[])), ints, Batch()])
    assert (joined == ints, host(joined.x).dtype) == (True, np.int32)
    unknown = bt.collate([{"r": [], "m": None}])
    assert rows_of(bt.cat([unknown, bt.drop(ints, "x")])) == [
        {"r": [], "m": None},
        {"r": [{"a": 1}], "m": 1},
    ]
    assert host(bt.pad([to([]), to(np.int32([1]))]).values).dtype == np.int32
    assert bt.stack([{"a": 1, "e": {}, "n": None}] * 2) == {"a": [1, 1], "e": {}, "n": None}
    assert bt.is_empty(bt.cat([]))
    assert bt.is_empty(bt.stack(iter([])))


def test_empty_lists_have_no_say_once_they_have_a_width():
    empty = bt.repad(bt.collate([[]]), length=4)
    assert bt.cat([empty, bt.pad([[5]])]).values.dtype == np.int64
    assert rows_of(bt.cat([empty, bt.collate([[{"a": 1}]])])) == [[], [{"a": 1}]]
    assert bt.cat([np.zeros(0, np.int8), []]).dtype == np.int8
    boxes = bt.collate([np.zeros((0, 4), np.float32), []]).values
    assert (boxes.shape, boxes.dtype) == ((2, 0, 4), np.float32)


def test_pad_counts_items_that_hold_nothing():
    with pytest.warns(bt.MissingFieldWarning):
        assert bt.pad([[{"a": None}, {}], [{"a": 1}]]).lengths.tolist() == [2, 1]


def test_a_date_does_not_wrap_in_a_finer_unit():
    never, now = np.array(["9999-12-31"], "M8[D]"), np.array(["2020-01-01"], "M8[ns]")
    for mix in (bt.cat, bt.collate, lambda xs: bt.set_rows(xs[1], [0], xs[0])):
        with pytest.raises(ValueError, match=r"'t'.*cannot hold"):
            mix([{"t": never}, {"t": now}])
    wrapped = (never.view(np.int64) * 86_400 * 10**9).view(now.dtype)
    assert not bt.equal(never, wrapped)
    assert not bt.equal(now + np.timedelta64(1, "ns"), now.astype(never.dtype))
    assert bt.equal(now, now.astype(never.dtype))
    assert not bt.equal(np.array([1], "m8[s]"), [1])


def test_segment_takes_steps_that_stack_has_masked(to):
    steps = to(bt.stack([{"r": [1, 2], "c": [5, 6]}, {"r": [3, 4]}], missing="mask"))
    assert rows_of(bt.segment(steps, np.zeros((2, 2), bool))["c"]) == [[5, None], [6, None]]


def test_where_takes_any_scalar(to):
    for zero in (0, np.float32(0), to(np.zeros((), np.float32))):
        assert bt.where([True, False], to(Batch(x=[1.0, 2.0])), zero).x.tolist() == [1, 0]


def test_update_inside_a_ragged():
    b = bt.collate([{"boxes": [{"s": 1}, {"s": 2}]}, {"boxes": [{"s": 3}]}])
    new = bt.update(b, Batch(z=[0, 0]), **{"boxes.copy": {"s": b["boxes.s"]}})
    assert rows_of(new["boxes.copy.s"]) == [[1, 2], [3]]


def test_isnull_of_variable_width_strings():
    names = np.array(["a", None], np.dtypes.StringDType(na_object=None))
    assert bt.isnull(names).tolist() == [False, True]


def test_negative_axes_need_equal_ranks(to):
    b = to(Batch(x=np.zeros((2, 3)), y=np.zeros((2, 1))))
    assert (bt.cat([b, b], -1).x.shape, bt.stack([b, b], -1).y.shape) == ((2, 6), (2, 1, 2))
    with pytest.raises(ValueError, match="axis=-1 would be a different axis"):
        bt.cat([bt.update(b, z=[1, 2])] * 2, -1)


def test_a_number_beside_a_string_stays_a_number():
    for join in (bt.cat, bt.stack):
        assert join([np.array([1]), np.array(["a"])]).reshape(-1).tolist() == [1, "a"]
    assert bt.cat([np.array(["a"]), np.array(["bcd"])]).tolist() == ["a", "bcd"]


B = Batch(x=np.arange(3), y={"z": np.zeros((3, 2), np.float32)})
R = bt.pad([[1, 2], [3], []])
ERRORS = [
    (lambda: bt.cat(B), TypeError, r"cat\(\[first, second\]\)"),
    (lambda: bt.cat([B, B], missing="zero"), ValueError, "`missing` must be one of"),
    (lambda: bt.cat([B, bt.to_torch(B)]), TypeError, "'x' is a numpy value in input 0 but a torch"),
    (lambda: bt.stack([{"x": np.ones(1)}, {"x": torch.ones(1)}]), TypeError, "'x' is a numpy"),
    (lambda: bt.stack([B, B[:2]]), ValueError, r"'x' has shape \(3,\) in input 0 but \(2,\)"),
    (lambda: bt.cat([B, bt.update(B, x=R)]), ValueError, r"'x' is an array.*a Ragged.*bt\.pad"),
    (lambda: bt.cat([R, R], axis=1), ValueError, "batch shape"),
    (lambda: bt.stack([B, B.y], axis=1), ValueError, "Filling needs axis=0"),
    (lambda: bt.stack([(1, 2), (1,)]), ValueError, "tuple of 2.*tuple of 1"),
    (lambda: bt.set_rows(B, [0, -3], B[:2]), ValueError, "more than once"),
    (lambda: bt.set_rows(B, 0, {"x": 1}), ValueError, "'y' is in the tree but not in `value`"),
    (lambda: bt.set_rows(B, 0, {"xx": 1}), KeyError, "Did you mean 'x'"),
    (lambda: bt.set_rows(B, [0, 1], B), ValueError, r"'x' has shape \(3,\).*\(2,\)"),
    (lambda: bt.set_rows(R, 0, bt.pad(np.arange(3))), ValueError, "room for 2.*a list of 3"),
    (lambda: bt.set_rows(np.array(["a"]), 0, "abc"), ValueError, "cannot hold"),
    (lambda: bt.set_rows(B.x, 0, bt.Masked(1, False)), ValueError, "a Masked in `value`"),
    (lambda: bt.where([1, 0, 1], B, B), TypeError, "booleans"),
    (lambda: bt.where([True, False], B, B), ValueError, r"condition of shape \(2,\)"),
    (lambda: bt.split(B, 0), ValueError, "`size` must be at least 1"),
    (lambda: bt.split(B, 1.5), TypeError, "`size` must be an integer"),
    (lambda: bt.split(B, 1, last="pad"), ValueError, "`last` must be one of"),
    (lambda: bt.split(B, 1, rng=True), TypeError, "`rng` must be"),
    (lambda: bt.shuffle(B, None), TypeError, "`rng` must be"),
    (lambda: bt.chunk(B, 0), ValueError, "`n` must be at least 1"),
    (lambda: bt.reshape(B, (2, -1)), ValueError, r"\(3,\) hold 3 rows.*\(2, -1\)"),
    (lambda: bt.reshape(R, (-1,), ndim=2), ValueError, "batch shape"),
    (lambda: bt.swapaxes(B, 0, 1), ValueError, r"'x' has shape \(3,\)"),
    (lambda: bt.pad([[1, 2]], length=1), ValueError, "room for 1.*item 0 has 2.*truncate"),
    (lambda: bt.pad([1, 2]), TypeError, "item 0 is an int"),
    (lambda: bt.pad([np.uint8([1])], fill=-1), ValueError, "-1 does not fit.*uint8"),
    (lambda: bt.pad([[1]], fill=0.5), ValueError, r"0\.5 does not fit"),
    (lambda: bt.pad([[[1], [2, 3]]]), ValueError, r"bt\.collate"),
    (lambda: bt.repad({"r": R}, length=1), ValueError, "a list of 2 in 'r'"),
    (lambda: bt.repad(B, length={"x": 1}), ValueError, "'x' has 0 levels"),
    (lambda: bt.unpack([1, 2], [0, 3]), ValueError, "rise from 0 to 2"),
    (lambda: bt.unpack([1, 2], [0, 3, 2]), ValueError, "falls"),
    (lambda: bt.pack(B), TypeError, "takes a Ragged"),
    (lambda: bt.segment(B, [False, True]), ValueError, r"`ends` has shape \(2,\).*\(3,\)"),
    (lambda: bt.segment(B, [0, 1, 0]), TypeError, "booleans"),
    (lambda: bt.segment(B, [False] * 3, length=2), ValueError, "episode 0 has 3"),
    (lambda: bt.reduce(B, "sum"), TypeError, "takes a Ragged"),
    (lambda: bt.reduce(bt.pad([{"s": ["a"]}]), "max"), TypeError, "'s' has dtype object"),
    (lambda: bt.update(B, w=1), ValueError, r"'w' is a scalar.*bt\.Static.*bt\.merge"),
    (lambda: bt.update(B, {"y.w": [1]}), ValueError, r"'y\.w' has 1 rows, but the batch has 3"),
    (lambda: bt.update(B, {"x.w": B.x}), TypeError, r"'x\.w' cannot be set"),
    (lambda: bt.update(Batch(), a=[1], b=[1, 2]), ValueError, "'a' has 1 rows but 'b' has 2"),
    (lambda: bt.update(bt.pad([B[:1], B]), w=bt.pad([B.x] * 2)), ValueError, "differ in length"),
    (lambda: bt.update(bt.pad([B[:1], B]), w=[1, 2]), ValueError, r"must start with \(2, 3\)"),
    (lambda: bt.select(B, "z"), KeyError, r"Did you mean 'y\.z'"),
    (lambda: bt.drop(B, "q"), KeyError, "The fields are 'x', 'y'"),
    (lambda: bt.select(B, ["x"]), TypeError, "A path is"),
    (lambda: bt.rename(B, {"x": "y"}), ValueError, "'y' is taken"),
    (lambda: bt.rename(B, {"x": "a", "y": "a"}), ValueError, "'a' is taken"),
    (
        lambda: bt.to_dict({"a.b": 1, "a": {"b": 2}}, flat=True),
        ValueError,
        r"both be the key 'a\.b'",
    ),
    (lambda: bt.to_torch(B, dtype=torch.int32), TypeError, "must be a float dtype"),
    (lambda: bt.pad([[1, 2, 3, 4]], length=3, multiple_of=4), ValueError, "room for 3"),
    (lambda: bt.repad(R, length=1, multiple_of=4), ValueError, "room for 1"),
    (lambda: bt.pad([(1, 2), (3,)]), TypeError, "make a list of a tuple"),
    (lambda: bt.set_rows(B, 0, {"y.z": 1}), KeyError, "not paths"),
    (lambda: bt.collate([{"x": 1}], ragged="x"), ValueError, "'x' is ragged"),
    (lambda: bt.collate([{"x": 1}], optional="x.typo"), KeyError, r"'x\.typo'"),
    (lambda: torch.cat([B, B]), TypeError, r"bt\.cat"),
    (lambda: bt.compose(len, 3), TypeError, "Step 2"),
    (lambda: len(bt.at("x", lambda x: x[:1])(B)), ValueError, "'x' has 1 rows"),
]


@pytest.mark.parametrize(("call", "error", "message"), ERRORS)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 2.7),
        ("uint8", -1),
        ("int32", np.nan),
        ("bool", 2),
        ("float32", 2**24 + 1),
        ("float16", 1e9),
    ],
)
def test_set_rows_changes_no_value(library, dtype, value):
    b = Batch(x=convert(np.zeros(2, dtype), library))
    for given in (value, convert(value, library)):
        with pytest.raises(ValueError, match=f"'x'.*{dtype}"):
            bt.set_rows(b, 0, {"x": given})
    assert bt.set_rows(b, 0, {"x": 1.0}).x.tolist() == [1, 0]


def test_set_rows_with_gaps(to):
    b = to(bt.collate([{"m": 1, "s": "a", "r": [1, 2]}, {"m": None, "s": "b", "r": [3]}]))
    assert rows_of(bt.set_rows(b, 1, {"m": 5}, missing="keep"))[1] == {"m": 5, "s": "b", "r": [3]}
    assert rows_of(bt.set_rows(b, 0, {"m": None, "s": None}, missing="fill"))[0] == {
        "m": None,
        "s": None,
        "r": [],
    }
    wide = bt.repad(b, length=9)
    assert bt.set_rows(b, [0, 1], wide[::-1]) == b[::-1]
    assert bt.set_rows(b, slice(1), bt.collate([{"m": None, "s": "c", "r": []}]))[0].s == "c"


def test_allocate_then_fill(to):
    row = to(bt.collate([{"x": np.ones(2, np.float32), "s": "a", "r": [1], "m": 2}], optional="m"))[
        0
    ]
    buffer = bt.allocate(row, 2)
    assert rows_of(buffer) == [{"x": [0, 0], "s": None, "r": [], "m": None}] * 2
    assert bt.set_rows(buffer, 1, row)[1] == row


@pytest.mark.parametrize(
    ("rows", "size", "last", "sizes"),
    [
        (5, 2, "keep", [2, 2, 1]),
        (5, 2, "merge", [2, 3]),
        (5, 2, "drop", [2, 2]),
        (4, 2, "merge", [2, 2]),
        (1, 2, "merge", [1]),
        (1, 2, "drop", []),
        (5, -1, "drop", [5]),
        (0, -1, "keep", []),
    ],
)
def test_split_sizes(rows, size, last, sizes):
    assert [len(x) for x in bt.split(Batch(x=range(rows)), size, last=last)] == sizes


def test_shuffling_leaves_global_random_state_alone():
    before = (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    position = np.random.get_state()[2]  # Most draws move only this.
    for rng in (0, np.random.default_rng(0), torch.Generator().manual_seed(0)):
        order = bt.shuffle(np.arange(20), rng).tolist()
        assert order != sorted(order) == list(range(20))
    assert (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before
    assert np.random.get_state()[2] == position


def test_fields():
    b = Batch(a=[1], t=([2], ["s"]), n={"x": [3], "y": [4]})
    assert bt.rename(b, {"a": "n.x", "n.x": "a"}) == {
        **bt.to_dict(b),
        "a": [3],
        "n": {"x": [1], "y": [4]},
    }
    assert listed(bt.drop(b, "t.0").t) == listed(bt.select(b, "t.1").t) == (None, ["s"])
    assert bt.update(b, n={"z": [5]}).n == {"z": [5]}
    assert bt.merge(b, {"n": {"z": 5, "x": None}}).n == bt.record(x=None, y=[4], z=5)
    assert bt.update(Batch({"a.b": [1]}), {"a.b": [2]}) == {"a.b": [2]}
    assert bt.update(b[0], scalar=1).scalar == 1
    assert list(bt.to_dict(b, flat=True)) == ["a", "n.x", "n.y", "t.0", "t.1"]
    assert type(bt.update(Batch(p=Pair([1], [2])), {"p.left": [3]}).p) is Pair


def test_merging_lists_of_different_lengths_keeps_both():
    a, b = bt.collate([[{"x": 1}]]), bt.collate([[{"y": 2}, {"y": 3}]])
    assert rows_of(bt.merge(a, b)) == [{"x": [1], "y": [2, 3]}]


def awkward_arrays():
    x = np.arange(6.0).reshape(2, 3)
    frozen = x.copy()
    frozen.flags.writeable = False
    packed = np.zeros((2, 3), [("flag", "u1"), ("x", "f8")])
    packed["x"] = x
    return [x[::-1].copy()[::-1], frozen, x.astype(">f8"), np.asfortranarray(x), packed["x"]]


@pytest.mark.parametrize("x", awkward_arrays())
def test_any_memory_layout_converts_and_gathers(to, x):
    assert to(Batch(x=x)).x.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert Batch(x=x)[np.array([1])].x.tolist() == [[3, 4, 5]]


def test_memory_is_shared_only_where_that_is_safe():
    x, frozen = np.zeros(2), np.broadcast_to(np.zeros(1), 2)
    b = bt.to_torch(Batch(x=x, frozen=frozen))
    assert np.shares_memory(bt.to_numpy(b).x, x)
    assert not np.shares_memory(b.frozen.numpy(), frozen)
    x = np.zeros(2**12, np.float32)
    on_jax = jax.block_until_ready(bt.to_jax(x))
    x += 1
    assert not on_jax.any()


def test_bfloat16_and_non_numbers_across_libraries():
    b = Batch(x=torch.tensor([1.5]).bfloat16(), s=["a"], t=np.array(["2020-01-01"], "M8[D]"))
    on_jax = bt.to_jax(b)
    assert (str(on_jax.x.dtype), bt.to_torch(on_jax).x.dtype) == ("bfloat16", torch.bfloat16)
    assert bt.to_torch(Batch(x=np.asarray(on_jax.x))).x.dtype == torch.bfloat16
    assert (on_jax.s is b.s, on_jax.t is b.t, on_jax == b) == (True, True, True)
    assert bt.to_numpy(on_jax).x.dtype == np.float32
    assert str(bt.to_jax(Batch(x=[0.5]), dtype="bfloat16", device="cpu").x.dtype) == "bfloat16"
    assert bt.to_numpy(b, dtype=np.float16).x.dtype == np.float16


def test_to_jax_ignores_what_padding_holds():
    assert rows_of(bt.to_jax(bt.Ragged([[1, 2**40]], [1]))) == [[1]]


def test_to(to):
    b = to(Batch(x=[0.5], n=[1]))
    half = b.to(dtype="float16")
    assert (str(half.x.dtype).removeprefix("torch."), half == b) == ("float16", True)
    assert library_of(half.n) == ("jax" if library_of(b.n) == "jax" else "torch")
    assert Batch(x=[0.5]).to(torch.float16).x.dtype == torch.float16
    assert Batch(x=[0.5]).to("meta").x.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda():
    b = bt.to_torch(bt.collate([{"x": 1.0, "r": [1, 2]}, {"x": None, "r": [3]}])).pin_memory()
    assert all(leaf.is_pinned() for leaf in bt.tree_leaves(b))
    on_gpu = b.to("cuda", non_blocking=True)
    assert bt.cat([on_gpu[[1]], on_gpu[:1]]) == b[::-1]
    assert bt.reduce(on_gpu.r, "sum").tolist() == [3, 3]
    with pytest.raises(IndexError):
        on_gpu[torch.tensor([2], device="cuda")]


def test_diff_finds_every_difference(to):
    a = bt.collate(
        [{"x": 1.0, "r": [1], "m": 1, "only": 0, "k": 1}, {"x": 2.0, "r": [2], "only": 0, "k": 1}]
    )
    b = bt.collate(
        [{"x": 1.0, "r": [5], "m": 1, "k": [1]}, {"x": 2.5, "r": [2, 3], "m": 2, "k": [1]}]
    )
    assert [(d.path, d.kind, d.rows, d.first_row) for d in bt.diff(to(a), b)] == [
        ("k", "structure", None, None),
        ("m", "valid", 1, 1),
        ("only", "missing", None, None),
        ("r", "lengths", 1, 1),
        ("r", "values", 1, 0),
        ("x", "values", 1, 1),
    ]
    assert not bt.diff(to(a.x), b.x, atol=0.5)


def test_diff_shows_two_sides_that_differ():
    assert bt.diff(np.float32([0.1]), [0.1])[0].detail == "0.10000000149011612 vs 0.1"
    left, right = bt.diff(["x" * 99 + "a"], ["x" * 99 + "b"])[0].detail.split(" vs ")
    assert (left[-2:], right[-2:]) == ("a'", "b'")


def test_equality_is_exact():
    assert not bt.equal(np.array([2**53 + 1]), np.array([2.0**53]))
    assert not bt.equal(np.array([1]), np.array(["1"]))
    assert not bt.equal(np.zeros(2), np.zeros((2, 1)))
    assert bt.equal(np.array(["a"]), ["a"])
    assert bt.equal(bt.Masked([1], [True]), [1])
    assert Batch(x=[1]) != 1


def test_transforms_print_pickle_and_name_the_failing_step():
    pipeline = bt.compose(bt.collate, bt.at("x", np.sqrt), partial(bt.index, idx=5))
    again = pickle.loads(pickle.dumps(pipeline))
    assert repr(again) == "compose(collate, at('x', sqrt), partial(index, idx=5))"
    assert again([{"x": 4.0}] * 6).x == 2
    with pytest.raises(IndexError) as caught:
        again([{"x": 4.0}])
    assert caught.value.__notes__ == ["In step 3 of 3: partial(index, idx=5)"]
