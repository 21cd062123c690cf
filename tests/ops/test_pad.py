"""`pad`, `unpad`, `repad`, `pack`, `unpack` and `segment`."""

import numpy as np
import pytest

import batchtree as bt
from batchtree import Batch

from ..errors import refused
from ..trees import cases, convert, host, plain, rows_of


@cases(32)
def test_pad_unpad_and_pack(make):
    items = [make(n) for n in (2, 0, 3)]
    lists = [rows_of(item) for item in items]
    r = bt.pad(items, multiple_of=2)
    assert (r.max_len, rows_of(r)) == (4, lists)
    assert [rows_of(item) for item in bt.unpad(r)] == lists
    values, offsets = bt.pack(r)
    assert (rows_of(values), offsets.tolist()) == (lists[0] + lists[2], [0, 2, 2, 5])
    assert rows_of(bt.unpack(values, offsets)) == lists
    assert rows_of(bt.pad(items, length=1, truncate=True)) == [rows[:1] for rows in lists]
    assert plain(bt.pad(items[2], length=5)) == lists[2]
    values, mask = r.dense(side="left")
    assert [
        [row for row, m in zip(*pair) if m] for pair in zip(plain(values, (3, 4)), mask)
    ] == lists
    assert mask[0].tolist() == [False, False, True, True]


def widths_of(tree):
    """The `max_len` of every Ragged in a tree."""
    if isinstance(tree, (bt.Ragged, bt.Masked)):
        return ([tree.max_len] if isinstance(tree, bt.Ragged) else []) + widths_of(tree.values)
    children = tuple(vars(tree).values()) if isinstance(tree, bt.Batch) else tree
    return [n for x in children for n in widths_of(x)] if isinstance(children, tuple) else []


@cases(32)
def test_repad_changes_no_list(make):
    tree = make(3, 2)
    for options in ({}, {"length": 4}, {"multiple_of": 2}):
        result = bt.repad(tree, **options)
        assert plain(result, (3, 2)) == plain(tree, (3, 2))
        assert result == tree
    shapes = [[x.shape for x in bt.tree_leaves(bt.repad(make(3), length=4))] for _ in range(2)]
    assert shapes[0] == shapes[1]
    count = len(widths_of(tree))
    assert widths_of(bt.repad(tree, length=4)) == [4] * count
    assert [n % 2 for n in widths_of(bt.repad(tree, multiple_of=2))] == [0] * count


@cases(32)
def test_segment(make, rng, library):
    tree = make(6, 2)
    steps, ends, keep = plain(tree, (6, 2)), rng.random((6, 2)) < 0.3, rng.random((6, 2)) < 0.8
    episodes = []
    for env in range(2):
        episodes.append([])
        for t in range(6):
            episodes[-1] += [steps[t][env]] * int(keep[t, env])
            episodes += [[]] if ends[t, env] else []
    result = bt.segment(tree, convert(ends, library), keep=keep)
    assert rows_of(result) == [episode for episode in episodes if episode]
    assert [step for e in rows_of(bt.segment(tree[:, 0], ends[:, 0])) for step in e] == [
        row[0] for row in steps
    ]


def test_pad_counts_items_that_hold_nothing():
    assert bt.pad([[{"a": None}, {}], [{"a": 1}]]).lengths.tolist() == [2, 1]


def test_segment_takes_steps_that_stack_has_masked(to):
    steps = to(bt.stack([{"r": [1, 2], "c": [5, 6]}, {"r": [3, 4]}], missing="mask"))
    assert rows_of(bt.segment(steps, np.zeros((2, 2), bool))["c"]) == [[5, None], [6, None]]


@pytest.mark.parametrize("fill", [np.nan, 1.0])
def test_the_mask_comes_from_the_lengths(array, fill):
    r = bt.pad([array([1.0, np.nan]), array([1.0])], fill=fill)
    assert r.mask.tolist() == [[True, True], [True, False]]
    np.testing.assert_equal(host(r.values)[1, 1], fill)


def test_a_scalar_fill_leaves_bools_false(array):
    items = [Batch(x=array([1.0] * n), done=array([True] * n), s=["a"] * n) for n in (2, 1)]
    values = bt.pad(items, fill=-1).values
    assert rows_of(values)[1] == {"x": [1, -1], "done": [True, False], "s": ["a", None]}


@pytest.mark.parametrize(
    ("shape", "width"), [((3,), 4), ((40,), 300), ((900,), 10), ((), 9000), ((4, 5), 2**16)]
)
def test_a_mask_of_any_size_comes_from_the_lengths(library, shape, width):
    for dtype, longest in (("int32", width), ("int8", min(width, 127))):
        lengths = np.random.default_rng(0).integers(longest + 1, size=shape).astype(dtype)
        r = bt.Ragged(convert(np.ones((*shape, width), bool), library), convert(lengths, library))
        expected = np.arange(width) < np.asarray(lengths)[..., None]
        np.testing.assert_array_equal(host(r.mask), expected, strict=True)


def test_segment_takes_paths(to):
    steps = to({"t": [0, 1, 2, 3], "info": {"done": [False, True, False, False]}})
    steps = bt.update(steps, is_real=steps.t != 2)
    assert rows_of(bt.segment(steps, "info.done", keep=("is_real",))["t"]) == [[0, 1], [3]]
    steps = bt.update(steps, truncated=steps.t == 2)
    assert rows_of(bt.segment(steps, ["info.done", "truncated"])["t"]) == [[0, 1], [2], [3]]


@pytest.mark.parametrize("form", [lambda b: b, bt.to_packed])
def test_multiple_of_takes_paths(form):
    b = bt.repad(bt.collate([{"image": [[1, 2, 3]], "tokens": [1], "tags": [1]}]), length=5)
    unnamed = 1 if form is bt.to_packed else 5
    for multiple_of, shape in ((4, (1, 4, 4)), ((2, 8), (1, 2, 8))):
        result = bt.repad(form(b), multiple_of={"image": multiple_of}, length={"tags": 2})
        assert result.image.values.values.shape == shape
        assert (result.tokens.max_len, result.tags.max_len) == (unnamed, 2)
    with refused(ValueError, "`multiple_of`", "'image'"):
        bt.repad(b, multiple_of={"image": (2, 2, 2)})
