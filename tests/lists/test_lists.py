"""Each function of `bt.lists` equals the same thing done on Python lists."""

import dataclasses
import itertools
import operator
import sys
import tracemalloc
from functools import partial

import jax
import numpy as np
import pytest
import torch

import batchtree as bt

from ..errors import refused
from ..trees import (
    LIBRARIES,
    cases,
    convert,
    host,
    library_of,
    listed,
    object_grid,
    plain,
    random_schema,
    random_tree,
    rows_of,
)

BATCHES = [(4,), (2, 3), (0,), ()]


@dataclasses.dataclass
class Lists:
    """Random lists of one type, with NaN in their padding."""

    rng: np.random.Generator
    library: str
    batch: tuple
    width: int

    def __post_init__(self):
        self.schema = random_schema(self.rng, depth=2)
        self.lengths = self.rng.integers(self.width + 1, size=self.batch)

    def of(self, schema=None, lengths=None):
        lengths = np.asarray(self.lengths if lengths is None else lengths)
        present = np.arange(self.width) < lengths[..., None]
        values = random_tree(self.rng, schema or self.schema, present.shape, self.library, present)
        return bt.Ragged(values, convert(lengths, self.library))

    def per_list(self, low, high):
        return convert(self.rng.integers(low, high, size=self.batch), self.library)

    def read(self, tree):
        return listed(plain(tree, self.batch))

    def each(self, fn, *trees):
        """`fn` on the Python form of each row of the trees."""
        grids = [object_grid(self.read(tree), self.batch) for tree in trees]
        out = np.empty(self.batch, object)
        for at in np.ndindex(self.batch):
            out[at] = fn(*[grid[at] for grid in grids])
        return out.tolist()


@pytest.fixture
def lists(rng, library, seed):
    return Lists(rng, library, BATCHES[seed % 4], 0 if seed % 7 == 6 else 2 + seed % 3)


FLAG, NUMBER = ("array", "bool", ()), ("array", "float32", ())
each_case = cases(28, 2)


def assert_no_nan_in_padding(r):
    floats = [host(x) for x in bt.tree_leaves(bt.lists.filter(r, bt.lists.positions(r) < 0))]
    assert not any(x.any() for x in floats if x.dtype != object)


@each_case
def test_filter(lists):
    r, mask = lists.of(), lists.of(FLAG)
    expected = lists.each(lambda items, flags: list(itertools.compress(items, flags)), r, mask)
    wider = bt.repad(mask, length=lists.width + 2, fill=True)
    for given in (mask, wider, mask.values, mask.values * 1, host(mask.values)):
        result = bt.lists.filter(r, given)
        assert (lists.read(result), result.max_len) == (expected, lists.width)
    assert lists.read(bt.lists.filter(r.values, mask)) == expected
    assert_no_nan_in_padding(r)


@each_case
def test_an_absent_flag_is_false(lists):
    r, mask = lists.of(), lists.of(("masked", FLAG))
    kept = lists.each(lambda items, flags: list(itertools.compress(items, flags)), r, mask)
    first = lists.each(lambda flags: [*flags, True].index(True), mask)
    assert (lists.read(bt.lists.filter(r, mask)), lists.read(bt.lists.find(mask))) == (kept, first)


@each_case
@pytest.mark.parametrize("side", ["left", "right"])
def test_filter_undoes_dense(lists, side):
    r = lists.of()
    assert lists.read(bt.lists.filter(*r.dense(side=side))) == lists.read(r)


@each_case
def test_slice(lists):
    r, bounds = lists.of(), [None, 0, 1, -1, -2, 3, sys.maxsize, -(10**30)]
    pairs = list(itertools.product(bounds, repeat=2))
    for start, stop in pairs[:: 9 if lists.library == "jax" else 1]:
        result = bt.lists.slice(r, start, stop)
        assert lists.read(result) == lists.each(operator.itemgetter(slice(start, stop)), r)
        assert result.max_len == max(len(range(n)[start:stop]) for n in range(lists.width + 1))
    start, stop = lists.per_list(-5, 5), lists.per_list(-5, 5)
    assert lists.read(bt.lists.slice(r, start, stop)) == lists.each(
        lambda x, a, b: x[a:b], r, start, stop
    )
    assert lists.read(bt.lists.slice(r, -2, stop)) == lists.each(lambda x, b: x[-2:b], r, stop)
    assert lists.read(bt.lists.slice(r, start, -1)) == lists.each(lambda x, a: x[a:-1], r, start)
    assert bt.lists.slice(r, start, stop).max_len == lists.width


@each_case
def test_take_items_that_are_there(lists):
    lists.width += 1
    r = lists.of(lengths=lists.lengths + 1)
    assert lists.read(bt.lists.take(r, -1)) == lists.each(lambda x: x[-1], r)
    idx = convert(lists.rng.integers(-1, lists.lengths + 1), lists.library)
    assert lists.read(bt.lists.take(r, idx)) == lists.each(operator.getitem, r, idx)
    picks = lists.rng.integers(-1, lists.lengths[..., None] + 1, (*lists.batch, 5))
    many = bt.Ragged(convert(picks, lists.library), lists.per_list(0, 6))
    result = bt.lists.take(r, many)
    assert lists.read(result) == lists.each(lambda x, at: [x[i] for i in at], r, many)
    assert result.max_len == 5


@each_case
def test_take_gives_empty_for_an_item_that_is_not_there(lists):
    record = ("batch", {"x": NUMBER, "maybe": ("masked", NUMBER), "inner": ("ragged", NUMBER)})
    idx = lists.per_list(-5, 5)
    blanks = [
        (NUMBER, -1),
        (("masked", NUMBER), -1),
        (record, {"x": -1, "maybe": None, "inner": []}),
    ]
    for schema, blank in blanks:
        r = lists.of(schema)
        expected = lists.each(lambda x, i: x[i] if -len(x) <= i < len(x) else blank, r, idx)  # noqa: B023
        assert lists.read(bt.lists.take(r, idx, empty=-1)) == expected


def sorted_by(items, keys, descending):
    """Python's stable sort, with NaN and absent keys last."""
    pairs = list(zip(items, keys, strict=True))
    known = [pair for pair in pairs if pair[1] not in (None, "NaN")]
    in_order = sorted(known, key=operator.itemgetter(1), reverse=descending)
    return [item for item, _ in in_order] + [item for item, key in pairs if key in (None, "NaN")]


@each_case
@pytest.mark.parametrize("descending", [False, True])
def test_sort(lists, descending):
    r = lists.of()
    for key in (
        NUMBER,
        FLAG,
        ("array", "uint8", ()),
        ("masked", ("array", "int32", ())),
        ("text",),
    ):
        by = lists.of(key)
        expected = lists.each(partial(sorted_by, descending=descending), r, by)
        assert lists.read(bt.lists.sort(r, by, descending=descending)) == expected
        both = bt.Ragged({"item": r.values, "key": by.values}, r.lengths)
        assert lists.read(bt.lists.sort(both, "key", descending=descending)["item"]) == expected


KEYS = {
    "float32": [np.nan, 0.0, -np.inf, -0.0, np.inf, -np.nan, 1e-30, -1.5, 0.0, np.inf],
    "float16": [np.nan, 2, -2, 0.0, -0.0, 2],
    "float64": [1.0, 1 + 2e-16, 1 - 1e-16, 1e300, np.nan, -1e300, 1.0, 1 + 4e-16, 1 + 2e-16],
    "int32": [2**31 - 1, -(2**31), 0, 2**31 - 1, -1],
    "int64": [2**63 - 1, 2**63 - 2, -(2**63), 5, 4, 2**63 - 1, 5],
    "uint64": [2**64 - 1, 2**63, 0, 2**64 - 2, 1],
    "uint16": [65535, 1, 40000, 65535],
}


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("library", "dtype"),
    [(x, dtype) for x in LIBRARIES for dtype in KEYS if x != "jax" or "64" not in dtype],
)
def test_sort_is_exact_and_stable_at_the_ends_of_a_dtype(library, dtype, descending):
    keys = np.array([[*KEYS[dtype], 0]] * 2, dtype)
    lengths, valid = [keys.shape[1] - 1, 3], np.arange(keys.size).reshape(keys.shape) != 1
    for by in (keys, bt.Masked(keys, valid)):
        by = getattr(bt, f"to_{library}")(bt.Ragged(by, lengths))
        order = bt.lists.sort(bt.lists.positions(by), by, descending=descending)
        assert rows_of(order) == [
            sorted_by(range(len(x)), x, descending) for x in listed(rows_of(by))
        ]
        assert bt.equal(bt.lists.sort(by, descending=descending), bt.lists.take(by, order))


@pytest.mark.parametrize("descending", [False, True])
def test_sort_keeps_the_order_of_signed_zeros(to, descending):
    zeros = [0.0, -0.0, -0.0, 0.0] * 10
    ordered = bt.lists.sort(to(bt.pad([zeros, [1.0]])), descending=descending)
    assert np.array_equal(np.signbit(bt.to_list(ordered)[0]), np.signbit(zeros))


def test_sort_takes_dates_fixed_strings_and_bfloat16():
    days = bt.pad([np.array(["2021-01-01", "NaT", "2020-01-01"], "M8[D]")])
    assert bt.lists.sort(days).values.astype(str).tolist() == [["2020-01-01", "2021-01-01", "NaT"]]
    assert rows_of(bt.lists.sort(bt.pad([np.array(["b", "ab"])]))) == [["ab", "b"]]
    assert rows_of(bt.lists.sort(bt.pad([["b", None, "a"]]), descending=True)) == [["b", "a", None]]
    halves = bt.to_jax(bt.pad([[2.0, -1.0], [3.0]]), dtype="bfloat16")
    for r in (halves, bt.to_torch(halves), bt.tree_map(np.asarray, halves)):
        assert bt.to_list(bt.lists.sort(r)) == [[-1, 2], [3]]


@each_case
def test_find_and_positions(lists):
    mask = lists.of(FLAG)
    assert lists.read(bt.lists.find(mask)) == lists.each(lambda x: [*x, True].index(True), mask)
    dense = lists.each(lambda x: [*x, True].index(True), mask.values)
    assert lists.read(bt.lists.find(mask.values)) == dense
    positions = bt.lists.positions(lists.of())
    assert lists.read(positions) == lists.each(lambda x: list(range(len(x))), mask)
    assert library_of(positions.values) == lists.library


def running(items, discount, reverse):
    total, sums = 0, []
    for item in items[:: -1 if reverse else 1]:
        total = (item or 0) + discount * total
        sums.append(None if item is None else total)
    return sums[:: -1 if reverse else 1]


@each_case
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum(lists, reverse):
    schema = ("batch", {"x": NUMBER, "n": ("array", "uint8", ()), "maybe": ("masked", NUMBER)})
    r = lists.of(schema)
    for discount in (1, 0.5, 0, convert(np.float32(0.5), lists.library)):
        sums = bt.lists.cumsum(r, discount=discount, reverse=reverse)
        for key in ("x", "n", "maybe"):
            expected = lists.each(
                partial(running, discount=float(discount), reverse=reverse), r[key]
            )
            assert lists.read(sums[key]) == expected
    assert "int" in str(bt.lists.cumsum(r).values.n.dtype)


@pytest.mark.parametrize("discount", [1, 0.999, 0.9])
def test_cumsum_is_stable_over_ten_thousand_steps(library, discount):
    items = np.full(10_000, 0.1, np.float32)
    sums = bt.lists.cumsum(bt.pad([convert(items, library)]), discount=discount, reverse=True)
    assert host(sums.values).dtype == np.float32
    np.testing.assert_allclose(
        host(sums.values)[0], running(items.tolist(), discount, True), rtol=2e-6
    )


def test_cumsum_takes_memory_in_step_with_the_width():
    r = bt.pad([np.ones(10_000)])
    tracemalloc.start()
    try:
        bt.lists.cumsum(r, discount=0.99, reverse=True)
        assert tracemalloc.get_traced_memory()[1] < 10 * r.values.nbytes
    finally:
        tracemalloc.stop()


@each_case
def test_concat(lists):
    a, b = lists.of(), lists.of(lengths=lists.rng.integers(lists.width + 1, size=lists.batch))
    full = random_tree(lists.rng, lists.schema, (*lists.batch, 2), lists.library)
    result = bt.lists.concat([a, full, b])
    whole = bt.Ragged(full, np.full(lists.batch, 2))
    assert lists.read(result) == lists.each(lambda x, y, z: x + y + z, a, whole, b)
    assert result.max_len == 2 * lists.width + 2


def test_concat_promotes_and_ignores_empty_lists_and_padding(to):
    ints, floats = to(bt.pad([[1], [2, 3]], fill=2**31 - 1)), to(bt.pad([[0.5], []]))
    assert rows_of(bt.lists.concat([ints, floats])) == [[1, 0.5], [2, 3]]
    joined = bt.lists.concat([to(bt.pad([[], []])), ints, [[0], [0]]])
    assert (rows_of(joined), joined.values.dtype) == ([[1, 0], [2, 3, 0]], ints.values.dtype)
    assert rows_of(bt.lists.concat([to(bt.pad(np.array([7, 8]))), ints])) == [
        [7, 8, 1],
        [7, 8, 2, 3],
    ]
    assert rows_of(bt.lists.concat([to([[1], [2]]), to([[3], [4]])])) == [[1, 3], [2, 4]]


@each_case
def test_flatten(lists):
    for inner in (("ragged", lists.schema), ("masked", ("ragged", NUMBER))):
        r = lists.of(inner)
        expected = lists.each(lambda outer: [x for items in outer for x in items or []], r)
        assert lists.read(bt.lists.flatten(r)) == expected


def test_lists_that_are_all_empty_take_every_function(to):
    r = to(bt.collate([[], []]))
    results = [
        bt.lists.flatten(r),
        bt.lists.filter(r, r > 0),
        bt.lists.sort(r, "score"),
        bt.lists.take(to(bt.pad([[1], [2]])), r),
        bt.lists.cumsum(r, discount=0.5),
    ]
    assert [rows_of(result) for result in results] == [[[], []]] * 5


def test_a_mask_of_lists_of_lists_filters_the_inner_ones(to):
    r = to(bt.collate([[[1, -2], [-3]], [[4]]]))
    assert rows_of(bt.lists.filter(r, r > 0)) == [[[1], []], [[4]]]


R = bt.collate([[{"s": 0.5, "xy": np.ones(2)}] * 2, []])
N = bt.pad([[1, 2, 3], [4]])
ERRORS = [
    (
        lambda: bt.lists.filter(N, np.ones((2, 2), bool)),
        ValueError,
        ["`mask`", "(2, 2)", "(2, 3)"],
    ),
    (
        lambda: bt.lists.filter(N, np.ones(2, bool)),
        ValueError,
        ["`mask`", "(2,)", "(2, 3)"],
    ),
    (lambda: bt.lists.filter(N, N[::-1] > 0), ValueError, ["'mask'", "row 0", "3", "1"]),
    (lambda: bt.lists.filter(N, N[:1] > 0), ValueError, ["`mask`", "(1,)", "(2,)"]),
    (lambda: bt.lists.filter(N, N), ValueError, ["`mask`", "2", "booleans"]),
    (lambda: bt.lists.filter(N, True), TypeError, ["bool", "flag"]),
    (lambda: bt.lists.filter(R, R["xy"] > 0), ValueError, ["`mask`", "(2, 2, 2)", "(2, 2)"]),
    (
        lambda: bt.lists.filter({"a": np.ones((2, 3)), "b": np.ones((2, 4))}, N.mask),
        ValueError,
        ["'b'", "(2, 4)", "(2, 3)"],
    ),
    (
        lambda: bt.lists.filter(bt.Batch(t=N, u=N.values), N > 0),
        TypeError,
        ["filter", "'u'"],
    ),
    (lambda: bt.lists.find(True), TypeError, ["bool", "flag"]),
    (lambda: bt.lists.slice(N, [1, 2, 3]), ValueError, ["`start`", "(3,)", "(2,)"]),
    (lambda: bt.lists.slice(N, None, [[1], [2]]), ValueError, ["`stop`", "(2, 1)"]),
    (lambda: bt.lists.slice(N, step=0), ValueError, ["`step`", "0"]),
    (lambda: bt.lists.slice(N, step=np.array([1, 2])), TypeError, ["`step`", "(2,)"]),
    (lambda: bt.lists.slice(N, 0.5), TypeError, ["`start`", "0.5"]),
    (lambda: bt.lists.slice(N, np.array([0.5, 1])), TypeError, ["`start`", "float64"]),
    (lambda: bt.lists.slice(bt.Batch(t=N.values), 1), TypeError, ["slice", "Ragged", "Batch"]),
    (
        lambda: bt.lists.take(N, 1),
        ValueError,
        ["row 1", "`empty=`"],
    ),
    (lambda: bt.lists.take(R, -1), ValueError, ["'s'", "row 1", "`empty=`"]),
    (lambda: bt.lists.take(N, bt.pad([[0], [0, -2]])), ValueError, "row (1, 1)"),
    (lambda: bt.lists.take(N, np.uint64([2**64 - 1, 0])), ValueError, ["row 0", "`empty=`"]),
    (lambda: bt.lists.take(N, bt.pad([[0]])), ValueError, ["`idx`", "(1,)", "(2,)"]),
    (lambda: bt.lists.take(N, N > 0), TypeError, ["`idx`", "bool"]),
    (lambda: bt.lists.take(N, 0, empty=0.5), ValueError, ["0.5", "int64"]),
    (lambda: bt.lists.sort(R), ValueError, ["Batch", "`by`"]),
    (
        lambda: bt.lists.sort(R, "xy"),
        ValueError,
        ["'xy'", "(2, 2)", "(2, 2, 2)"],
    ),
    (lambda: bt.lists.sort(R, "t"), KeyError, "'t'"),
    (lambda: bt.lists.sort(N * 1j), TypeError, ["complex128", "`by`"]),
    (lambda: bt.lists.sort(bt.pad([[1, "a"]])), TypeError, ["'<'", "`by`"]),
    (
        lambda: bt.lists.concat([N, np.ones(2)]),
        ValueError,
        ["part 1", "[2, k, ...]", "(2,)", "x[:, None]"],
    ),
    (lambda: bt.lists.concat([N, N[:1]]), ValueError, ["(2,)", "(1,)", "input 1"]),
    (lambda: bt.lists.concat([R, bt.select(R, "s")]), ValueError, ["part 0", "'xy'"]),
    (lambda: bt.lists.concat([R["xy"], N]), ValueError, ["(2, 2, 2)", "(2, 3)", "part 1"]),
    (lambda: bt.lists.concat(N), TypeError, ["concat", "Ragged"]),
    (lambda: bt.lists.concat([]), ValueError, "concat"),
    (lambda: bt.lists.cumsum(bt.pad([["a"]])), TypeError, ["object", "sum"]),
    (lambda: bt.lists.cumsum(N, discount=np.ones(2)), TypeError, ["`discount`", "(2,)"]),
    (
        lambda: bt.lists.cumsum(bt.pad([[1] * 5000]), discount=2.0),
        ValueError,
        ["`discount`", "overflow"],
    ),
    (lambda: bt.lists.flatten(N), TypeError, ["flatten", "(2, 3)"]),
]


@pytest.mark.parametrize(("call", "error", "facts"), ERRORS)
def test_what_does_not_fit_is_refused(call, error, facts):
    with refused(error, facts):
        call()


def lists_of(x):
    return bt.Ragged(x, [3, 1, 0])


#: Each takes the lists [[3, 1, 2], [4], []], and has the gradient of its total beside it.
GRADIENTS = {
    "concat": (lambda r: bt.lists.concat([r, r * 2]), [3, 3, 3, 3]),
    "filter": (lambda r: bt.lists.filter(r, r > 1.5), [1, 0, 1, 1]),
    "slice": (lambda r: bt.lists.slice(r, -2), [0, 1, 1, 1]),
    "take": (lambda r: bt.lists.take(r, bt.pad([[0, 0, -1], [], [0]]), empty=0), [2, 0, 1, 0]),
    "sort": (lambda r: bt.lists.sort(r) * bt.lists.positions(r), [2, 0, 1, 0]),
    "cumsum": (lambda r: bt.lists.cumsum(r), [3, 2, 1, 1]),
    "discounted": (lambda r: bt.lists.cumsum(r, discount=0.5, reverse=True), [1, 1.5, 1.75, 1]),
    "flatten": (lambda r: bt.lists.flatten(bt.pad([r[:1], r[1:], r[:0]])), [1, 1, 1, 1]),
    "where": (lambda r: bt.where(r > 2.5, r * r, 0), [6, 0, 0, 8]),
    "power": (lambda r: abs(-r) ** 2, [6, 2, 4, 8]),
    "broadcast": (lambda r: r * bt.reduce(r, "sum")[:, None], [12, 12, 12, 8]),
}


@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_gradients_reach_the_items_used_and_no_padding(name, library):
    fn, (a, b, c, d) = GRADIENTS[name]
    x = convert(np.float32([[3, 1, 2], [4, np.nan, np.nan], [np.nan] * 3]), library)
    grad = torch.func.grad if library == "torch" else jax.grad
    found = grad(lambda x: bt.reduce(fn(lists_of(x)), "sum", axis=(0, 1)))(x)
    assert found.tolist() == [[a, b, c], [d, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint64", "int16"])
@pytest.mark.parametrize("descending", [False, True])
def test_many_lists_sort_exactly_where_keys_are_nearly_equal(dtype, descending):
    rng = np.random.default_rng(0)
    if dtype in KEYS:
        pool = np.array(KEYS[dtype], dtype)
    else:
        pool = np.array([-(2**15), 2**15 - 1, 2**15 - 2, 0], dtype)
    if "float" in dtype:
        pool = np.concatenate([pool, np.nextafter(pool, 0), rng.normal(size=30).astype(dtype)])
    by = bt.Ragged(rng.choice(pool, (40, 128)), rng.integers(129, size=40))
    order = bt.lists.sort(bt.lists.positions(by), by, descending=descending)
    assert rows_of(order) == [sorted_by(range(len(x)), x, descending) for x in listed(rows_of(by))]


def test_python_numbers_take_the_dtype_of_the_lists_that_they_join(array):
    r = bt.pad([array([1, 2], "float32"), array([3], "float32")])
    joined = bt.lists.concat([r, [[0.5], [0.25]]])
    assert (rows_of(joined), host(joined.values).dtype) == ([[1, 2, 0.5], [3, 0.25]], "float32")
    with refused(ValueError, "300", "uint8"):
        bt.lists.concat([bt.pad([array([1], "uint8")]), [[300]]])


def test_positions_go_with_the_values_not_the_lengths():
    r = bt.Ragged(torch.ones(2, 2), np.array([2, 1]))
    assert rows_of((r > 0) & (bt.lists.positions(r) > 0)) == [[False, True], [False]]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_growing_discount_does_not_meet_the_padding(array, reverse):
    r = bt.repad(bt.pad([array([1, 1], "float32"), array([4], "float32")]), length=200)
    for discount in (2.0, array(2, "float32")):
        sums = bt.lists.cumsum(r, discount=discount, reverse=reverse)
        assert rows_of(sums) == [[3, 1] if reverse else [1, 3], [4]]


def test_lists_that_are_all_empty_serve_as_flags_and_as_text():
    empty = bt.collate([[], []])
    assert rows_of(~empty | (empty & empty)) == [[], []]
    assert bt.lists.take(empty, 0, empty="").tolist() == ["", ""]
    with refused(KeyError, "'score'", "spec"):
        empty["score"]


def test_take_fills_an_empty_list_where_no_item_has_a_value():
    assert rows_of(bt.lists.take(bt.collate([[], [None]]), 0, empty=-1)) == [-1, None]


@pytest.mark.parametrize(
    "discount", [0.9, -0.9, 0.001, 0, np.array(0.9), np.array(-0.001), np.array(0.0)]
)
@pytest.mark.parametrize("form", [bt.repad, bt.to_packed])
def test_an_infinity_is_carried_any_distance(to, discount, form):
    items = [0.0] * 1099 + [-np.inf]
    expected, total = [], 0.0
    for item in items[::-1]:
        total = item + (float(discount) * total if discount else 0)
        expected.insert(0, total)
    r = to(form(bt.pad([np.float32(items), np.float32([1])])))
    assert bt.to_list(bt.lists.cumsum(r, discount=discount, reverse=True)) == [expected, [1]]


@cases(7, 1)
def test_slice_with_a_step(lists):
    r, bounds = lists.of(("batch", {"x": NUMBER})), [None, 0, 1, -1, -3, 9, -(10**30)]
    forms = [r, bt.to_packed(r)] if len(lists.batch) == 1 else [r]
    slices = [slice(*x) for x in itertools.product(bounds, bounds, [2, -1, -2, -(10**30)])]
    for part in slices[1 :: {"numpy": 1, "torch": 5, "jax": 97}[lists.library]]:
        results = [bt.lists.slice(x, part.start, part.stop, part.step) for x in forms]
        for result in results:
            assert lists.read(result) == lists.each(operator.itemgetter(part), r)
        assert results[0].max_len == max(len(range(n)[part]) for n in range(lists.width + 1))
    start, stop = lists.per_list(-5, 5), lists.per_list(-5, 5)
    for x, step in itertools.product(forms, (2, -1)):
        expected = lists.each(lambda x, a, b: x[a:b:step], r, start, stop)  # noqa: B023
        assert lists.read(bt.lists.slice(x, start, stop, step)) == expected


@pytest.mark.parametrize("total", [255, 256, 2**16])
def test_joined_lists_may_be_longer_than_a_narrow_count_holds(total):
    rows = [list(range(total - 1)), []]
    records = bt.collate([[{"x": i, "pair": np.array([i, -i])} for i in row] for row in rows])
    last = bt.collate([[{"x": 7, "pair": np.array([7, 7])}]] * 2)
    joined = bt.lists.concat([records, last])
    assert bt.to_list(joined["x"]) == [[*row, 7] for row in rows]
    assert joined["pair"].tolist() == [[*[[i, -i] for i in row], [7, 7]] for row in rows]
