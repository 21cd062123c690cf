"""What is particular to a Packed: its offsets, its costs, and the one batch axis that it has."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import batchtree as bt
from batchtree import lists

from ..benchmarks.timing import peak_bytes
from ..errors import refused
from ..trees import host, rows_of

ROWS = [[1, 2, 3], [], [4]]


@pytest.fixture
def p(array):
    return bt.Packed(array([1, 2, 3, 4, np.nan], "float32"), array([0, 3, 3, 4]))


def test_it_holds_lists_and_any_rest_is_padding(p):
    assert (rows_of(p), p.lengths.tolist(), len(p), p.batch_shape) == (ROWS, [3, 0, 1], 3, (3,))
    assert len(bt.Batch(id=[7, 8, 9], x=p)) == 3
    with refused(ValueError, "'id'", "4", "'x'", "3"):
        bt.Batch(id=[6, 7, 8, 9], x=p)


@pytest.mark.parametrize(
    ("offsets", "error", "facts"),
    [
        ([1, 2], ValueError, ["1", "0"]),
        ([0, 3, 2], ValueError, ["3", "2"]),
        ([0, -1], ValueError, ["0", "-1"]),
        ([0, 2, 5], ValueError, ["5", "4"]),
        ([], ValueError, "(0,)"),
        ([[0, 4]], ValueError, "(1, 2)"),
        (4, ValueError, "()"),
        ([0.0, 4.0], TypeError, "integers"),
    ],
)
def test_bad_offsets_are_refused(offsets, error, facts, array):
    with refused(error, "`offsets`", facts):
        bt.Packed(array([1, 2, 3, 4]), offsets)


def test_the_fields_of_the_items_must_agree():
    with refused(ValueError, "'a'", "2", "'b'", "3"):
        bt.Packed({"a": [1, 2], "b": [1, 2, 3]}, [0, 2])


USES = {
    "to_list": bt.to_list,
    "gather": lambda b: b[[0, 1, 2]],
    "slice": lambda b: b[:],
    "cat": lambda b: bt.cat([b, b]),
    "repad": bt.repad,
    "to_packed": bt.to_packed,
    "reduce": lambda b: bt.reduce(b, "sum"),
    "clear": lambda b: bt.clear(b, 0),
    "set_rows": lambda b: bt.set_rows(b, 0, {"x": bt.pad(np.ones(1, "float32"))}),
    "where": lambda b: bt.where([True] * 3, b, b),
    "pairing": lambda b: b + b[...],
    "equal": lambda b: b == b,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("offsets", "facts"), [([0, 3, 2, 4], ["3", "2"]), ([0, 3, 3, 9], "9")])
def test_offsets_that_tree_map_has_spoilt_are_refused(use, offsets, facts, p, array):
    b = bt.tree_map(lambda x: array(offsets) if len(x) == 4 else x, bt.Batch(x=p))
    with refused(ValueError, "'x'", "`offsets`", facts):
        USES[use](b)


@pytest.mark.parametrize("use", [*USES.values(), len, lambda b: b * 2, lambda b: b.x.lengths])
def test_offsets_with_another_axis_are_refused(use, p):
    b = bt.tree_map(lambda x: x[None], bt.Batch(x=p))
    with refused(ValueError, "`offsets`", "(1, 4)", "bt.repad"):
        use(b)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda b: b[None], ValueError),
        (lambda b: b[np.zeros((2, 2), int)], ValueError),
        (lambda b: b[:, None], ValueError),
        (lambda b: bt.stack([b, b]), ValueError),
        (lambda b: bt.reshape(b, (3, 1)), TypeError),
        (lambda b: bt.pad([b, b[:1]]), ValueError),
        (lambda b: bt.unpack(b, [0, 1, 3]), ValueError),
        (lambda b: bt.segment(b, [True, False, False]), ValueError),
        (lambda b: bt.allocate(b, 2), TypeError),
        (lambda b: bt.Ragged(b, 2), TypeError),
        (lambda b: bt.Masked(b, True), TypeError),
    ],
)
def test_a_second_batch_axis_needs_padding(call, error):
    b = bt.Batch(x=bt.to_packed(bt.pad(ROWS)))
    with refused(error, "'x'", "Packed", "bt.repad"):
        call(b)
    assert bt.tree_leaves(call(bt.repad(b)))


def test_a_row_is_a_ragged_whose_inner_lists_are_padded(to):
    row = to(bt.to_packed(bt.collate([[[9]], [[1], [2, 3]]])))[1]
    assert (type(row), type(row.values), row.lengths.shape) == (bt.Ragged, bt.Ragged, ())
    assert row.values.values.tolist() == [[1, 0], [2, 3]]


def test_a_slice_is_a_view_of_just_its_items():
    p = bt.to_packed(bt.collate([[[1], [2, 3]], [[4, 5]], [[6]]]))
    items = p[1:2].values.values
    assert (items.tolist(), np.shares_memory(items, p.values.values)) == ([4, 5], True)


def test_with_a_ragged_the_result_is_packed(p, to):
    r = to(bt.pad([np.float32(row) for row in ROWS]))
    results = [r + p, bt.cat([r, p]), bt.where(r > 1, r, p), lists.concat([r, p])]
    results += [lists.filter(r, p > 1), lists.sort(r, p), bt.group(p, [0, 1, 0])[0]]
    assert {type(result) for result in results} == {bt.Packed}


def test_a_tree_keeps_its_own_kind_when_it_is_written_to(p, to):
    r = to(bt.pad([np.float32(row) for row in ROWS]))
    written = bt.set_rows(r, [1], p[2:])
    assert (type(written), rows_of(written)) == (bt.Ragged, [[1, 2, 3], [4], [4]])
    boxes = bt.update(bt.Ragged({"a": r.values}, r.lengths), b=p)
    assert (type(boxes), rows_of(boxes["b"])) == (bt.Ragged, ROWS)


def test_set_rows_takes_any_length_but_only_the_dtype_of_the_field(array):
    p = bt.Packed(array([1, 2], "uint8"), [0, 1, 2])
    longer = bt.set_rows(p, [0], bt.pad([array([7, 8, 9])]))
    assert (rows_of(longer), host(longer.values).dtype) == ([[7, 8, 9], [2]], "uint8")
    with refused(ValueError, "300", "uint8"):
        bt.set_rows(p, [0], bt.pad([array([300])]))


def test_an_array_with_a_row_for_each_value_goes_item_by_item(p, array):
    weights = array([1, 0, 2, 3, 9], "float32")
    assert rows_of(p * weights) == [[1, 0, 6], [], [12]]
    assert rows_of(lists.filter(p, weights > 1)) == [[3], [], [4]]
    assert rows_of(bt.update(bt.Packed({"x": p.values}, p.offsets), w=weights)["w"])[0] == [1, 0, 2]


def test_an_array_that_could_be_for_lists_or_for_items_is_refused():
    p = bt.Packed([1, 2, 3], [0, 2, 2, 3])
    with refused(ValueError, "`[:, None]`", "bt.Packed"):
        p * np.array([1, 10, 100])


def test_offsets_keep_their_dtype_while_they_fit_it():
    p = bt.Packed(np.arange(100), np.int8([0, 100]))
    assert [x.offsets.dtype for x in (p[[0]], p[:1], lists.filter(p, p > 5))] == ["int8"] * 3
    assert [x.offsets.tolist() for x in (p[[0, 0]], bt.cat([p, p]))] == [[0, 100, 200]] * 2


def test_to_packed_gives_each_level_its_size(to):
    b = to(bt.collate([{"grid": [[1], [2, 3]], "x": [4]}]))
    fixed = bt.to_packed(b, length={"grid": (4, 6)})
    assert (fixed.grid.values.offsets.tolist(), len(fixed.x.values)) == ([0, 1, 3, 3, 3], 1)
    assert fixed.grid.values.values.tolist() == [1, 2, 3, 0, 0, 0]
    with refused(ValueError, "'grid'", "2", "3"):
        bt.to_packed(b, length=2)


def test_to_packed_leaves_lists_with_two_batch_axes():
    steps = bt.stack([bt.pad(ROWS)] * 2)
    assert bt.to_packed(steps) is steps


def test_take_names_the_row_and_the_position_that_is_out_of_range(p, to):
    with refused(ValueError, "row (2, 1)"):
        lists.take(p, to(bt.pad([[0], [], [0, 1]])))


def test_a_dataloader_gathers_packed_minibatches():
    b = bt.Batch(id=np.arange(3), x=bt.to_packed(bt.pad(ROWS)))
    first, _ = DataLoader(b, 2)
    assert (type(first.x), rows_of(first.x)) == (bt.Packed, ROWS[:2])


@pytest.fixture(scope="module")
def outlier():
    """20,000 lists of one item, and one of 20,000. Padded, they would take 3.2 GB."""
    return bt.Packed(np.ones(40_000), np.r_[:20_001, 40_000])


@pytest.mark.parametrize(
    "call",
    [
        lambda p: bt.cat([bt.shuffle(p, 0), p]),
        lambda p: bt.where(p > 0, p * bt.reduce(p, "std")[:, None], 0),
        lambda p: bt.clear(bt.set_rows(p, [0], p[-1:]), 1),
        lambda p: lists.concat([lists.sort(p), lists.filter(p, p > 0), lists.slice(p, 1)]),
        lambda p: (lists.take(p, lists.positions(p)), lists.find(p > 0), lists.cumsum(p)),
        lambda p: (p == p, bt.isnull(p), lists.flatten(bt.group(p, p.lengths)[0])),
    ],
)
def test_nothing_is_padded_on_the_way(call, outlier):
    assert peak_bytes(lambda: call(outlier)) < 50 * outlier.values.nbytes


def test_a_few_rows_cost_only_their_own_items():
    p = bt.Packed(bt.Packed(np.zeros(10**6), np.arange(10**6 + 1)), np.arange(10**6 + 1))
    assert peak_bytes(lambda: (p[5], p[5:9], bt.repad(p[np.array([9, 5])]))) < 50_000


def test_padding_an_outlier_is_refused(outlier):
    with refused(ValueError, "3.0 GiB"):
        bt.repad(outlier)


@pytest.mark.parametrize("form", [bt.repad, bt.to_packed])
@pytest.mark.parametrize("flags", [[True, False], [[True], [False]]])
def test_a_flag_for_each_list_is_no_mask_of_items(form, flags, to):
    with refused(ValueError, str(np.shape(flags))):
        bt.lists.filter(to(form(bt.pad([[1, 2], [3]]))), np.array(flags))


ONE_LIST = bt.pad(np.array([1, 0]))
EITHER_FORM = {
    "where with one of its lists": lambda r: bt.where([False, True], r[0], r),
    "where with a padded mask": lambda r: bt.where(np.eye(2, dtype=bool), r, -1),
    "take with one list": lambda r: lists.take(r, ONE_LIST),
    "filter by one list": lambda r: lists.filter(r, ONE_LIST > 0),
    "sort by one list": lambda r: lists.sort(r, ONE_LIST),
}
IN_EITHER_FORM = {
    "where with one of its lists": [[1, 2], [1, 2]],
    "where with a padded mask": [[1, -1], [-1, 4]],
    "take with one list": [[2, 1], [4, 3]],
    "filter by one list": [[1], [3]],
    "sort by one list": [[2, 1], [4, 3]],
}


@pytest.mark.parametrize("name", EITHER_FORM)
@pytest.mark.parametrize("packed", [False, True])
def test_both_forms_take_the_same_arguments(to, name, packed):
    r = to(bt.collate([[1, 2], [3, 4]], packed=packed))
    assert rows_of(EITHER_FORM[name](r)) == IN_EITHER_FORM[name]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_narrow_offsets_work_as_wide_ones_do(array, dtype):
    def nested(dtype):
        inner = bt.Packed(array([1, 2, 3, 4]), array([0, 1, 3, 4], dtype))
        return bt.Packed(inner, array([0, 2, 3], dtype))

    for fn in (
        lambda p: bt.reduce(p, "sum"),
        lambda p: bt.reduce(p, "last"),
        lambda p: bt.clear(p, 0),
        lambda p: lists.take(p, -1),
        lambda p: lists.cumsum(p),
        lambda p: bt.Masked(p, [True, False]).dense()[0],
        lambda p: bt.cat([{"p": p}, {"x": [1]}]).p,
    ):
        assert rows_of(fn(nested(dtype))) == rows_of(fn(nested("int32")))


def test_to_packed_fills_the_padding(to):
    b = to(bt.collate([{"ids": [5, 6], "labels": [1, 2]}, {"ids": [7], "labels": [3]}]))
    packed = bt.to_packed(b, length=5, fill={"labels": -100})
    assert packed.ids.values.tolist() == [5, 6, 7, 0, 0]
    assert packed.labels.values.tolist() == [1, 2, 3, -100, -100]
    assert packed.ids.row_ids.tolist() == [0, 0, 1, -1, -1]
    with refused(ValueError, "0.5", "'ids'"):
        bt.to_packed(b, length=3, fill=0.5)


def test_to_packed_reads_nested_tensors():
    values = torch.arange(8.0).reshape(4, 2).requires_grad_()
    jagged = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 3, 3, 4]))
    packed = bt.to_packed({"x": jagged}, length={"x": 4}).x
    assert rows_of(packed) == [x.tolist() for x in jagged.unbind()]
    assert packed.values.data_ptr() == values.data_ptr()
    packed.values.sum().backward()
    assert values.grad.tolist() == [[1, 1]] * 4
    with_gaps = torch.nested.narrow(
        values.detach().T.contiguous(),
        1,
        torch.tensor([1, 0]),
        torch.tensor([2, 1]),
        layout=torch.jagged,
    )
    assert bt.to_list(bt.to_packed(with_gaps)) == [[2, 4], [1]]
    with refused(ValueError, "axis 1"):
        bt.to_packed(jagged.transpose(1, 2))
