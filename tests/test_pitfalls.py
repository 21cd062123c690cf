"""Inputs that batch containers are known to get wrong, with the right answer for each."""

import copy
import pickle

import jax
import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree import Batch

from .trees import convert, host, library_of, rows_of


@pytest.fixture
def array(library):
    def make(values, dtype=None):
        values = np.asarray(values, dtype)
        return convert(values, library)

    return make


def test_unequal_lengths_name_both_fields(array):
    with pytest.raises(ValueError, match=r"'x' has 4 rows but 'y\.z' has 2.*bt\.record"):
        Batch(x=array(range(4)), y={"z": array(range(2))})


@pytest.mark.parametrize(
    "use",
    [
        lambda b: b[0],
        lambda b: b[:1],
        lambda b: b[np.array([0])],
        lambda b: bt.cat([b, b]),
        lambda b: bt.split(b, 1),
        lambda b: bt.chunk(b, 2),
        lambda b: bt.shuffle(b, 0),
        lambda b: bt.reshape(b, (-1,)),
        lambda b: bt.clear(b, 0),
        lambda b: bt.pad([b]),
        bt.unstack,
        bt.isnull,
        bt.to_list,
        len,
        iter,
    ],
)
def test_rows_misaligned_by_tree_map_are_caught(array, use):
    b = Batch(x=array(range(4)), y={"z": array(np.zeros((4, 2)))})
    assert len(b) == 4
    cut = bt.tree_map(lambda v: v[:2] if v.ndim == 1 else v, b)
    with pytest.raises(ValueError, match=r"'x' has 2 rows but 'y\.z' has 4"):
        use(cut)


@pytest.mark.parametrize("nothing", [{}, (), None])
def test_empty_fields_have_no_say_in_the_length(nothing):
    assert len(Batch(a=[1, 2, 3], b=nothing)) == 3


def test_an_empty_dict_is_a_row(array):
    hp = bt.stack([{"hp": array(7)}, {}, {"hp": array(9)}], missing="mask").hp
    assert hp.valid.tolist() == [True, False, True]
    assert rows_of(hp) == [7, None, 9]


def test_a_key_that_the_first_row_lacks_is_kept(array):
    with pytest.warns(bt.MissingFieldWarning, match="'cost'.*mask.*drop.*raise") as caught:
        b = bt.stack([{"t": array(2)}, {"t": array(1), "cost": array(2.5)}])
    assert b.cost.tolist() == [0, 2.5]
    assert [warning.filename for warning in caught] == [__file__]


def test_dtypes_promote_over_all_rows(array):
    for make in (array, lambda x: x):
        b = bt.stack([{"r": make(1)}, {}, {"r": make(2.7)}], missing="fill")
        np.testing.assert_allclose(b.r, [1, 0, 2.7], rtol=1e-7)


def test_filling_keeps_each_field_in_its_library():
    b = bt.cat([Batch(a=np.ones((3, 4))), Batch(b=torch.ones(4, 3))], missing="fill")
    assert (library_of(b.a), b.a.shape, b.a.sum(1).tolist()) == ("numpy", (7, 4), [4] * 3 + [0] * 4)
    assert (library_of(b.b), b.b.shape, b.b.sum(1).tolist()) == ("torch", (7, 3), [0] * 3 + [3] * 4)


def test_fields_pair_by_key(array):
    total = Batch(u=array([1]), v=array([10])) + Batch(v=array([20]), u=array([2]))
    assert rows_of(total) == [{"u": 3, "v": 30}]


def test_a_shared_leaf_is_not_added_to_twice(array):
    x = array([1])
    b = Batch(a=x, b=x)
    b += 1
    assert (rows_of(b), x.tolist()) == ([{"a": 2, "b": 2}], [1])


def test_arithmetic_leaves_lengths_alone(array):
    t = (Batch(t=bt.pad([array([1, 2]), array([3])])) * 2).t
    assert (t.lengths.tolist(), rows_of(t)) == ([2, 1], [[2, 4], [6]])


def test_chunk_gives_every_piece(array):
    assert [len(piece) for piece in bt.chunk(Batch(x=array(range(9))), 4)] == [3, 2, 2, 2]
    assert [len(piece) for piece in bt.chunk(Batch(x=array(range(2))), 4)] == [1, 1, 0, 0]


def test_indices_act_as_in_numpy(array):
    b = Batch(x=array([1, 2, 3]))
    assert [b[i].x.tolist() for i in np.s_[::2, :0, ::-1]] == [[1, 3], [], [3, 2, 1]]
    for bad in (array([7]), np.array([7]), [-4], 3, -4, array(3)):
        with pytest.raises(IndexError, match="out of range for 3 rows"):
            b[bad]


def test_an_ellipsis_needs_equal_ranks(array):
    b = Batch(x=array(np.zeros((3, 2, 5))), y=array(np.zeros((3, 2))))
    with pytest.raises(IndexError, match=r"'y' has shape \(3, 2\) but 'x' has \(3, 2, 5\)"):
        b[..., 0]


def test_names_follow_their_rows(array):
    b = Batch(id=array([0, 1]), name=np.array(["a", "b"]))
    for idx in ([1, 0], array([1, 0])):
        assert rows_of(b[idx]) == [{"id": 1, "name": "b"}, {"id": 0, "name": "a"}]


def test_a_tuple_is_structure(array):
    b = Batch(obs=(array(np.zeros((4, 3))), array(np.ones((4, 3)))))
    assert (len(b), type(b.obs), b[1:].obs[1].shape) == (4, tuple, (3, 3))


@pytest.mark.parametrize("name", ["items", "copy", "shape", "values", "keys", "data", "to", "self"])
def test_any_field_name_works(array, name):
    b = Batch(**{name: array([1, 2])})
    for same in (pickle.loads(pickle.dumps(b)), copy.deepcopy(b), bt.cat(bt.chunk(b, 2)), b + 0):
        assert same[name].tolist() == [1, 2]
        assert (list(same.keys()), same.shape, len(same.items())) == ([name], (2,), 1)
    assert bt.update(b, **{name: [3, 4]})[name].tolist() == [3, 4]


def test_lists_of_one_length_are_still_ragged():
    pos = bt.collate([{"pos": [1, 2]}, {"pos": [3, 4]}]).pos
    assert isinstance(pos, bt.Ragged)
    assert pos.values.tolist() == [[1, 2], [3, 4]]


def test_cat_widens_raggeds(array):
    r = bt.cat([bt.pad([array([1])]), bt.pad([array([1, 2, 3, 4]), array([5])])])
    assert (r.max_len, rows_of(r)) == (4, [[1], [1, 2, 3, 4], [5]])


@pytest.mark.parametrize("fill", [np.nan, 1.0])
def test_the_mask_comes_from_the_lengths(array, fill):
    r = bt.pad([array([1.0, np.nan]), array([1.0])], fill=fill)
    assert r.mask.tolist() == [[True, True], [True, False]]
    np.testing.assert_equal(host(r.values)[1, 1], fill)


def test_a_scalar_fill_leaves_bools_false(array):
    items = [Batch(x=array([1.0] * n), done=array([True] * n), s=["a"] * n) for n in (2, 1)]
    values = bt.pad(items, fill=-1).values
    assert rows_of(values)[1] == {"x": [1, -1], "done": [True, False], "s": ["a", None]}


def test_dtype_touches_only_floats():
    b = bt.to_torch(Batch(tok=[2049], done=[True], x=[0.5]), dtype=torch.float16)
    assert (b.tok.item(), b.done.dtype, b.x.dtype) == (2049, torch.bool, torch.float16)


@pytest.mark.parametrize("value", [2**32 + 5, -(2**31) - 1, 1e300])
def test_to_jax_does_not_wrap(value):
    for b in (Batch(id=[value]), bt.to_torch(Batch(id=[value])), Batch(id=value)):
        with pytest.raises(ValueError, match=r"'id' holds .*jax_enable_x64"):
            bt.to_jax(b)


def test_to_torch_takes_negative_strides():
    assert bt.to_torch(Batch(x=np.arange(3.0).reshape(1, 3)[::-1])).x.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_that_need_grad(dtype):
    b = Batch(w=torch.ones(2, dtype=dtype, requires_grad=True) * 2)
    assert bt.to_numpy(b).w.tolist() == [2, 2]
    assert (b + b).w.requires_grad
    assert b + b == {"w": [4, 4]}


def test_nan_equals_nan(array):
    b = Batch(x=array([np.nan, 1.0]))
    assert b == copy.deepcopy(b)


def test_key_order_is_not_structure():
    a, b = Batch(a=[1], b=[2]), Batch(b=[2], a=[1])
    assert jax.tree.structure(a) == jax.tree.structure(b)
    assert torch.utils._pytree.tree_structure(a) == torch.utils._pytree.tree_structure(b)
    assert bt.tree_flatten(a)[1] == bt.tree_flatten(b)[1]


def test_a_record_is_not_a_misaligned_batch(array):
    b = bt.stack([{"obs": array(np.zeros(4)), "act": array(np.zeros(2))}] * 3)
    assert (b.obs.shape, b.act.shape) == ((3, 4), (3, 2))


def test_torch_promotes_as_numpy_does():
    x = bt.cat([Batch(x=torch.tensor([2**24 + 1])), Batch(x=torch.tensor([0.5]))]).x
    assert (x.dtype, x.tolist()) == (torch.float64, [16777217, 0.5])


def test_last_of_an_empty_list(array):
    r = bt.pad([array([1.0]), array([])])
    with pytest.raises(ValueError, match=r"empty list.* in row 1.*empty="):
        bt.reduce(r, "last")
    assert bt.reduce(r, "last", empty=-1).tolist() == [1, -1]


def test_a_numpy_scalar_on_the_left(array):
    result = np.float32(2) * Batch(x=array([1.0, 2.0]))
    assert (type(result), result.x.tolist()) == (Batch, [2, 4])
