"""`where` with a Ragged or Masked condition."""

import numpy as np
import pytest

import batchtree as bt

from ..errors import refused
from ..trees import cases, convert, plain, random_schema, random_tree, rows_of


@cases(24)
def test_where_by_item_equals_python(rng, library):
    schema, lengths = random_schema(rng, depth=2), rng.integers(4, size=(3, 2))
    present = np.arange(3) < lengths[..., None]
    a, b = (
        bt.Ragged(random_tree(rng, schema, (3, 2, 3), library, present), convert(lengths, library))
        for _ in range(2)
    )
    flags, item = rng.random((3, 2, 5)) < 0.5, random_tree(rng, schema, (), library)
    condition = bt.Ragged(convert(flags, library), convert(lengths, library))
    left, right = plain(a, (3, 2)), plain(b, (3, 2))

    def expected(other):
        return [
            [
                [x if flags[i, j, k] else other(i, j, k) for k, x in enumerate(left[i][j])]
                for j in range(2)
            ]
            for i in range(3)
        ]

    assert plain(bt.where(condition, a, b), (3, 2)) == expected(lambda i, j, k: right[i][j][k])
    assert plain(bt.where(condition, a, item), (3, 2)) == expected(lambda i, j, k: plain(item))


def test_each_side_may_be_a_number_a_column_or_padded(to):
    tokens = to(bt.pad([[4, 9, 5], [9], []]))
    is_nine, per_list = tokens == 9, to(np.array([10, 20, 30]))
    assert rows_of(bt.where(is_nine, -100, tokens)) == [[4, -100, 5], [-100], []]
    assert bt.where(is_nine, -100, tokens).values.dtype == tokens.values.dtype
    assert rows_of(bt.where(is_nine, 1, 0.5)) == [[0.5, 1, 0.5], [1], []]
    assert rows_of(bt.where(is_nine, per_list[:, None], 0)) == [[0, 10, 0], [20], []]
    assert rows_of(bt.where(is_nine, tokens, per_list[:, None])) == [[10, 9, 10], [9], []]
    assert rows_of(bt.where(is_nine, tokens.values * 2, tokens)) == [[4, 18, 5], [18], []]
    with refused(ValueError, "(3,)", "`[:, None]`"):
        bt.where(is_nine, per_list, tokens)
    with refused(ValueError, "row 0", "3"):
        bt.where(is_nine, tokens[::-1], 0)
    with refused(TypeError, "`condition`", "booleans"):
        bt.where(tokens, 1, 0)


def test_the_sides_may_hold_records_inner_lists_or_several_fields(to):
    b = to(bt.collate([{"t": [1, 2], "p": [0.5, 0.25]}, {"t": [3], "p": [0.75]}]))
    assert rows_of(bt.where(b.t > 1, b, 0)) == [
        {"t": [0, 2], "p": [0, 0.25]},
        {"t": [3], "p": [0.75]},
    ]
    boxes = to(bt.collate([[{"s": 1, "l": 5}, {"s": 2}]]))
    assert rows_of(bt.where(boxes["s"] > 1, 0, boxes)) == [[{"s": 1, "l": 5}, {"s": 0, "l": 0}]]
    nested = to(bt.collate([[[1, 2], []], [[3]]]))
    assert rows_of(bt.where(nested > 1, nested, -1)) == [[[-1, 2], []], [[3]]]
    points = to(bt.pad([np.ones((2, 3))]))
    assert rows_of(bt.where(to(bt.pad([[True, False]])), points, 0)) == [[[1] * 3, [0] * 3]]


def test_where_the_condition_is_absent_so_is_the_result(to):
    m, lists = to(bt.collate([1, None, 3])), to(bt.collate([[1, None, 3], None]))
    assert rows_of(bt.where(m > 1, m, 0)) == [0, None, 3]
    assert rows_of(bt.where(lists > 1, lists, 0)) == [[0, None, 3], None]
    assert rows_of(bt.where(to(bt.collate([None])) > 1, 1, 0)) == [None]


def test_empty_lists_have_no_say_in_a_choice_by_item(to):
    empty = to(bt.pad([[], []]))
    assert rows_of(bt.where(empty > 0, bt.repad(empty, length=3), 1)) == [[], []]


def test_a_numpy_bool_goes_with_any_library(to):
    assert bt.where([True, False], np.True_, to({"x": [False, False]})).x.tolist() == [True, False]


def test_a_condition_that_is_absent_everywhere_still_has_rows(to):
    absent = to(bt.Masked(None, [False, False]))
    assert bt.to_list(bt.where(absent, to(np.ones(2)), 0)) == [None, None]
    with refused(ValueError, "condition", "(2,)"):
        bt.where(absent, to(np.ones(3)), 0)


@pytest.mark.parametrize("length", [0, 2])
def test_empty_lists_serve_as_a_condition(to, length):
    empty = bt.pad([[], []], length=length)
    assert bt.to_list(bt.where(empty, to(empty), 0)) == [[], []]


def test_a_mask_of_the_padded_shape_chooses_by_item(to):
    r = to(bt.pad([[5, 6, 7], [8]]))
    assert bt.to_list(bt.where(r.values > 5, -100, r)) == [[5, -100, -100], [-100]]
    assert bt.to_list(bt.where(r.values > 5, r * 0, r)) == [[5, 0, 0], [0]]


@pytest.mark.parametrize("nothing", [None, {}])
def test_a_side_without_leaves_never_takes_the_items_away(nothing, to):
    r = to(bt.pad([[5, 0], [8]]))
    for sides in ((nothing, r), (r, nothing)):
        with refused(ValueError, "`a`", "`b`", "structure"):
            bt.where(r == 0, *sides)


def test_a_comparison_of_two_optional_fields_chooses_row_by_row():
    b = bt.collate(
        [{"guess": 1, "label": 1}, {"guess": None, "label": None}, {"guess": 2, "label": 3}]
    )
    assert rows_of(bt.where(b.guess == b.label, 0, b.guess)) == [0, None, 2]


def test_a_condition_with_fields_chooses_in_each_field(to):
    records = [
        {"x": 10, "lists": [1, 10], "maybe": None, "boxes": [{"w": 10, "h": 2}], "pair": (3, 10)},
        {"x": 1, "lists": [10], "maybe": 10, "boxes": [], "pair": (10, 4)},
    ]
    b = to(bt.update(bt.collate(records), task=bt.Static("fit"), nothing=None))
    chosen = bt.where(b == 10, 0, b)
    assert bt.to_list(bt.drop(chosen, "task", "nothing")) == [
        {"x": 0, "lists": [1, 0], "maybe": None, "boxes": [{"w": 0, "h": 2}], "pair": (3, 0)},
        {"x": 1, "lists": [0], "maybe": 0, "boxes": [], "pair": (0, 4)},
    ]
    assert (chosen.task, chosen.nothing) == (bt.Static("fit"), None)
    assert bt.where(b != 10, b, b * 0) == chosen
    with refused(ValueError, "`condition`", "'lists'"):
        bt.where(bt.select(b, "x") == 10, 0, b)
    with refused(TypeError, "`condition`", "booleans"):
        bt.where(b, 0, b)
