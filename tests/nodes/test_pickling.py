"""What a pickle or a copy of a node holds."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import jax
import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree._dispatch.pickling import exact_dumps

from ..processes import run_code
from ..trees import Pair, rows_of


def large():
    x = torch.arange(100_000.0)
    return bt.Batch(x=x, pair=Pair(x + 1, (x + 2,)), r=bt.Ragged(x[:, None] + 3, x.long() % 2))


def torch_saved(tree):
    file = io.BytesIO()
    torch.save(tree, file)
    return file.getvalue()


@pytest.mark.parametrize("dumps", [pickle.dumps, torch_saved])
def test_a_pickle_of_a_slice_holds_only_its_rows(dumps):
    b = large()
    assert len(dumps(b[:2])) < 10_000
    assert len(dumps(b[7])) < 10_000
    assert rows_of(pickle.loads(pickle.dumps(b[5:7]))) == rows_of(b[5:7])


def test_a_deep_copy_of_a_slice_is_small_and_a_shallow_one_shares():
    piece = large()[:2]
    assert copy.deepcopy(piece).x.untyped_storage().nbytes() == 8
    assert copy.copy(piece).x is piece.x
    assert type(copy.deepcopy(piece).pair) is Pair


def test_a_view_of_shared_memory_reaches_another_process_as_a_view():
    shared, private = torch.zeros(1000).share_memory_(), torch.zeros(1000)
    sent = pickle.loads(ForkingPickler.dumps(bt.Batch(shared=shared, private=private)[:2]))
    shared[0] = 5
    assert (sent.shared.tolist(), sent.private.untyped_storage().nbytes()) == ([5, 0], 8)


@pytest.mark.parametrize(
    "value", [float("nan"), np.float32("nan"), (1, float("nan")), np.datetime64("NaT", "s")]
)
def test_a_static_nan_equals_its_copy(value):
    b = bt.Batch(x=[1.0], s=bt.Static(value))
    again = pickle.loads(pickle.dumps(b))
    assert (again.s == b.s, hash(again.s) == hash(b.s), b.s == bt.Static(1.0)) == (
        True,
        True,
        False,
    )
    assert len(bt.cat([b, again])) == 2
    assert jax.tree.structure(again) == jax.tree.structure(b)
    assert repr(jax.jit(lambda b: b * 2)(again).s.value) == repr(value)


def unpickled(tree):
    return pickle.loads(pickle.dumps(tree))


def test_only_a_pickle_to_keep_loses_what_lies_in_its_padding(to):
    b = to(bt.Batch(tokens=bt.Ragged([[1, 7], [8, 9]], [1, 0])))
    assert unpickled(b).tokens.values.tolist() == [[1, 0], [0, 0]]
    sent = [pickle.loads(x) for x in (ForkingPickler.dumps(b), exact_dumps(b, 5))]
    for tree in (b, copy.deepcopy(b), *sent):
        assert tree.tokens.values.tolist() == [[1, 7], [8, 9]]


@pytest.mark.parametrize("fill", [-100, np.nan])
@pytest.mark.parametrize("records", [[[1.0, 2], [3]], [[[1.0], []], []], [[1.0, 2], None, [3]]])
def test_a_pickle_keeps_the_fill_of_lists(to, records, fill):
    padded = bt.repad(bt.collate(records), fill=fill)
    for lists in (padded, bt.to_packed(padded, length=5, fill=fill)):
        again = bt.tree_leaves(unpickled(to(lists)))
        np.testing.assert_equal(np.asarray(again[0]), bt.tree_leaves(lists)[0])


def test_the_items_of_an_absent_list_do_not_pass_for_a_fill(to):
    lists = to(bt.Masked(bt.pad([[5], [777]]), [True, False]))
    assert unpickled(lists).values.values.tolist() == [[5], [0]]


def test_a_pickle_keeps_a_fill_of_text():
    assert unpickled(bt.pad([["a"], []], fill="<pad>")).values.tolist() == [["a"], ["<pad>"]]


def test_another_process_gets_the_values_as_they_are_without_torch_too():
    output = run_code("""
        import pickle, batchtree as bt
        from multiprocessing.reduction import ForkingPickler
        print(pickle.loads(ForkingPickler.dumps(bt.Masked([1, 7], [True, False]))).values.tolist())
    """)
    assert output == "[1, 7]\n"


def test_a_pickle_keeps_the_repeats_of_windows(to):
    w = unpickled(to(bt.windows(np.array([7, 8]), [0], before=2, ends=[])))
    assert (w.values.tolist(), w.before) == ([[7, 7, 7]], 2)


def test_arrays_whose_padding_is_zeros_are_pickled_with_no_copy(to):
    lists = to(bt.collate([[{"x": 1.5}, {}], None]))
    recipe = lists.__reduce_ex__(5)
    for pickled, leaf in zip(bt.tree_leaves(bt.record(recipe[2]).values), bt.tree_leaves(lists)):
        assert pickled is leaf


def test_a_pickled_buffer_holds_no_absent_value(to):
    steps = to(bt.Batch(cost=bt.Masked(np.int32([5, 777777]), [True, False])))
    buf = bt.replay.extend(bt.replay.create(steps[0], 4), steps)
    assert np.int32(777777).tobytes() not in pickle.dumps(buf)
    assert bt.replay.contents(unpickled(buf)) == steps


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_a_zeroed_tensor_keeps_its_dtype_and_its_need_of_a_gradient(dtype):
    x = torch.ones(2, dtype=dtype, requires_grad=True)
    for values in (x, x * 1):
        again = unpickled(bt.Masked(values, [True, False])).values
        assert (again.tolist(), again.dtype, again.requires_grad) == ([1, 0], dtype, True)


def test_a_pickled_parameter_stays_that_of_its_module():
    layer = torch.nn.Linear(1, 2)
    layer, masked = unpickled((layer, bt.Masked(layer.bias, [True, False])))
    assert masked.values is layer.bias


@pytest.mark.parametrize(
    "change",
    [np.shape, str, lambda x: None, lambda x: 0, lambda x: x * 9, lambda x: x * 1.0, jax.typeof],
)
def test_a_tree_whose_markers_mean_nothing_is_pickled_as_it_is(change):
    tree = bt.tree_map(
        change, bt.Batch(r=bt.pad([[1, 2], [3]], fill=7), p=bt.Packed([1], [0, 1, 1]))
    )
    assert str(bt.tree_leaves(unpickled(tree))) == str(bt.tree_leaves(tree))


def test_absent_random_keys_and_strings_are_not_pickled():
    keys = jax.random.split(jax.random.key(0))
    text = np.array(["a", "secret"], np.dtypes.StringDType())
    again = unpickled(bt.Masked({"keys": keys, "text": text}, np.array([True, False]))).values
    assert jax.random.key_data(again["keys"])[1].tolist() == [0, 0]
    assert again.text.tolist() == ["a", ""]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [torch.complex32, torch.float8_e5m2])
def test_tensors_that_have_few_kernels_are_zeroed_too(dtype):
    values = torch.ones(2, 4, dtype=torch.uint8).view(dtype)
    file = io.BytesIO(torch_saved(bt.Masked(values, [True, False])))
    again = torch.load(file, weights_only=False).values
    assert (again.dtype, again.view(torch.uint8).tolist()) == (dtype, [[1] * 4, [0] * 4])
