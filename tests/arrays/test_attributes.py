"""What a wrapper has that an array has, what it refuses, and `apply`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

import batchtree as bt

from ..errors import refused
from ..trees import library_of, rows_of


def test_the_shape_has_none_for_each_list_axis(to, library):
    vectors = to(bt.collate([[np.zeros((2, 5), "int16")], [], None], ragged={(): 0}))
    for node in (vectors, bt.to_packed(vectors)):
        assert (node.shape, node.batch_shape, node.ndim) == ((3, None, None, 5), (3,), 4)
        assert (np.shape(node), np.ndim(node)) == (node.shape, 4)
        assert (node.dtype, node.device) == (to(np.zeros(1, "int16")).dtype, to(np.zeros(1)).device)
    records = to(bt.collate([[{"x": np.zeros(4)}]]))
    assert records.shape == (1, None)
    with refused(AttributeError, "dtype", "r[path]"):
        _ = records.dtype
    assert not hasattr(bt.Batch(x=[1]), "sum")


def test_casts(to, library):
    r = to(bt.Ragged(np.array([[1.5, np.nan]], "float32"), [1]))
    for cast, name in [
        (r.int(), "int32"),
        (r.half(), "float16"),
        (r.astype(torch.uint8), "uint8"),
        (r.astype(np.int16), "int16"),
        (r.bool(), "bool"),
    ]:
        assert (str(cast.dtype).removeprefix("torch."), library_of(cast.values)) == (name, library)
    assert (r.long().tolist(), r.long().float().tolist(), r.cpu().detach().tolist()) == (
        [[1]],
        [[1]],
        [[1.5]],
    )


def test_to_casts_a_bare_wrapper_but_only_the_floats_of_a_batch():
    b = bt.to_torch(bt.collate([{"ids": [1, 2], "boxes": [{"n": 1, "s": 0.5}]}]))
    assert b.ids.to(torch.float32).dtype == b.ids.to("cpu", torch.float32).dtype == torch.float32
    assert b.ids.to(torch.zeros(1).bool()).dtype == torch.bool
    assert b.ids.to(torch.float16).lengths.dtype == torch.int64
    for half in (b.to(torch.float16), bt.to_torch(b, dtype=torch.float16)):
        assert (half.ids.dtype, half.boxes["s"].dtype) == (torch.int64, torch.float16)
    assert b.boxes.to(torch.float16)["n"].dtype == torch.int64


def test_a_plot_shows_no_padding(to):
    axes = Figure().subplots()
    (line,) = axes.plot(to(bt.collate([{"x": 5.0}, {"x": None}, {"x": 7.0}])).x)
    np.testing.assert_array_equal(line.get_ydata(), [5, np.nan, 7])
    counts, _, _ = axes.hist(to(bt.pad([[1, 2, 3], [9]]))[1])
    assert counts.sum() == 1
    with refused(TypeError, "(2, None)", ".dense()"):
        axes.plot(to(bt.pad([[1, 2, 3], [9]])))


def test_to_numpy_marks_what_is_absent_in_each_dtype():
    assert bt.collate(["a", None]).to_numpy().tolist() == ["a", None]
    assert np.isnat(bt.collate([np.datetime64("2020-01-01"), None]).to_numpy()).tolist() == [0, 1]
    assert np.isnan(bt.collate([[1, None], []])[0].to_numpy()).tolist() == [0, 1]
    assert np.isnan(bt.collate([None, None]).to_numpy()).tolist() == [1, 1]


VECTORS = bt.to_torch(bt.pad([np.ones((2, 2), "float32"), np.ones((1, 2), "float32")]))
NUMBERS = VECTORS[..., 0]
WAYS = ("bt.lists.map", "itemwise=True", ".dense()")


@pytest.mark.parametrize(
    ("call", "error", "facts"),
    [
        (lambda: torch.median(NUMBERS), TypeError, ["torch.median", *WAYS]),
        (lambda: np.diff(NUMBERS), TypeError, ["np.diff", *WAYS]),
        (lambda: np.add.reduce(NUMBERS), TypeError, ["np.add.reduce", *WAYS]),
        (lambda: torch.nn.Conv1d(2, 2, 1)(VECTORS), TypeError, ["torch.conv1d"]),
        (lambda: torch.exp(NUMBERS, out=torch.zeros(2, 2)), TypeError, ["`out`"]),
        (lambda: np.exp(NUMBERS, np.zeros((2, 2))), TypeError, ["`out`"]),
        (lambda: np.sum(NUMBERS, initial=1), TypeError, ["`initial`"]),
        (lambda: torch.zeros(2, 2).add_(NUMBERS), TypeError, ["torch.add_"]),
        (lambda: torch.equal(NUMBERS, NUMBERS), TypeError, ["bt.equal"]),
        (lambda: torch.where(NUMBERS > 0), TypeError, ["condition alone"]),
        (lambda: jnp.exp(bt.to_jax(NUMBERS)), TypeError, ["Ragged"]),
        (lambda: F.linear(NUMBERS, torch.ones(2, 2)), ValueError, ["torch.linear", "(2, None)"]),
        (lambda: F.layer_norm(VECTORS, (2, 2)), ValueError, ["torch.layer_norm", "across"]),
        (lambda: F.normalize(VECTORS), ValueError, ["torch.normalize", "across"]),
        (lambda: torch.sort(NUMBERS), ValueError, ["torch.sort", "across", "bt.lists.sort"]),
        (lambda: torch.gather(NUMBERS, 1, NUMBERS.long()), ValueError, ["bt.lists.take"]),
        (lambda: F.cross_entropy(NUMBERS, NUMBERS.long()), ValueError, ["class"]),
        (lambda: F.cross_entropy(VECTORS, VECTORS.long()), ValueError, ["(2, None, 2)"]),
        (lambda: F.linear(torch.ones(2), VECTORS), TypeError, ["first argument"]),
        (lambda: NUMBERS.softmax(0), ValueError, ["axis 0", "(2, None)"]),
        (lambda: NUMBERS.cumsum(0), ValueError, ["axis 0"]),
        (lambda: NUMBERS.sum(0), ValueError, ["list axis"]),
        (lambda: NUMBERS.sum(2), ValueError, ["axis 2", "(2, None)"]),
        (lambda: NUMBERS.argmax(), ValueError, ["one axis"]),
        (lambda: NUMBERS.squeeze(1), ValueError, ["axis 1"]),
        (lambda: NUMBERS.reshape(-1), AttributeError, ["reshape", "bt.pack"]),
        (lambda: NUMBERS.topk(1), AttributeError, ["torch.topk"]),
        (lambda: torch.distributions.Categorical(logits=VECTORS), AttributeError, WAYS),
    ],
)
def test_what_cannot_be_done_is_named_with_a_way_that_works(call, error, facts):
    with refused(error, *facts):
        call()


@pytest.mark.parametrize("form", [bt.repad, bt.to_packed])
def test_a_batch_with_no_items_at_all_passes_through_layers(form):
    ids = form(bt.to_torch(bt.collate([[], []])))  # Its dtype and item shape are unknown.
    layers = torch.nn.Sequential(
        torch.nn.Embedding(5, 3), torch.nn.LayerNorm(3), torch.nn.Linear(3, 4)
    )
    loss = F.cross_entropy(layers(ids), ids, reduction="sum") + layers[1:](ids).sum()
    loss.backward()
    assert [loss.item(), *{float(x.grad.abs().sum()) for x in layers.parameters()}] == [0, 0]


def test_optional_labels_leave_their_rows_out_of_a_loss():
    scores = torch.randn(3, 4, requires_grad=True)
    loss = F.cross_entropy(scores, bt.to_torch(bt.collate([2, None, 0])))
    assert loss.item() == pytest.approx(F.cross_entropy(scores[::2], torch.tensor([2, 0])).item())
    F.cross_entropy(scores, bt.to_torch(bt.collate([None] * 3)), reduction="sum").backward()
    assert scores.grad.abs().sum() == 0


def test_the_libraries_own_hunts_for_nan_do_not_find_the_padding():
    values = np.array([[0.5, np.nan], [0.0, np.inf]], "float32")

    def loss(x, lengths):
        r = bt.Ragged(x, lengths)
        return (r.log() / r.sqrt() * r.softmax(1)).sum()

    x = torch.tensor(values, requires_grad=True)
    with pytest.warns(UserWarning, match="Anomaly"), torch.autograd.detect_anomaly():
        loss(x, [1, 0]).backward()
    clean = jnp.nan_to_num(jnp.asarray(values), posinf=0)
    with jax.debug_nans(True):
        gradient = jax.grad(loss)(clean, [1, 0])
    np.testing.assert_allclose(gradient, x.grad, rtol=1e-5)
    assert x.grad[0, 0] != 0


def test_methods_pass_jaxs_strict_modes():
    r = bt.to_jax(bt.pad([[1.0, 1.0], []]))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        result = r.softmax(1).cumsum(1)[:, ::-1].clip(0, 0.75)
    assert result.tolist() == [[0.75, 0.5], []]


def test_a_gradient_is_guarded_anew_under_other_flags():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    roots = bt.Masked(x, [True, True]).sqrt()
    (roots * bt.Masked(torch.tensor([2.0, torch.nan]), [True, False])).sum().backward()
    assert x.grad.tolist() == [1, 0]


def test_second_and_batched_gradients():
    def loss(x):
        return (bt.Ragged(x, [1]).log() ** 2).sum()

    x = torch.tensor([[2.0, 0.0]])
    expected = [[(1 - np.log(2)) / 2, 0], [0, 0]]
    for hessian in (
        torch.autograd.functional.hessian(loss, x),
        torch.autograd.functional.hessian(loss, x, vectorize=True),
        torch.func.jacrev(torch.func.grad(loss))(x),
    ):
        np.testing.assert_allclose(hessian.reshape(2, 2), expected, rtol=1e-5)


def test_a_large_selection_has_the_gradient_of_a_small_one():
    x = torch.full((2, 100, 100), torch.nan)
    x[0, :3] = 2
    x.requires_grad_()
    (gradient,) = torch.autograd.grad((bt.Ragged(x, [3, 0]) ** 2).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(gradient.sum(), x)
    assert (gradient.sum().item(), second.sum().item()) == (4 * 300, 2 * 300)


@pytest.mark.parametrize("padding", [1.0, 0.0, torch.nan])
def test_a_large_gradient_is_guarded_whatever_the_padding_holds(padding):
    x = torch.full((2, 100, 100), padding)
    x[0, :3] = 2
    bt.Ragged(x.requires_grad_(), [3, 0]).log().sum().backward()
    assert x.grad.abs().sum().item() == 300 / 2


def test_a_layer_under_autocast():
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(inplace=True))
    with torch.autocast("cpu", torch.bfloat16):
        result, expected = layers(VECTORS), layers(VECTORS.values[1, :1])
    assert (result.dtype, result[1].tolist()) == (torch.bfloat16, expected.tolist())


def test_apply_hands_its_function_the_wrapper(to):
    r = to(bt.pad([np.ones(3), np.ones(1)]))
    assert bt.apply(lambda x: x.softmax(-1), r).tolist()[1] == [1]
    b = to(bt.collate([{"boxes": [{"x": 1.0, "y": 2.0}, {"x": 3.0, "y": None}], "n": 1.0}]))
    centred = bt.apply(lambda x: x - x.mean(), b)
    assert rows_of(centred) == [{"boxes": [{"x": -1, "y": 0}, {"x": 1, "y": None}], "n": 0}]
    assert rows_of(bt.apply(lambda x: x[:, ::-1], b.boxes)) == [rows_of(b.boxes)[0][::-1]]
    assert rows_of(bt.apply(lambda x: x.sum(1), b.boxes)) == [{"x": 4, "y": 2}]
    with refused(ValueError, "differ in length"):
        bt.apply(lambda x: x[x > 0], b.boxes)


def test_apply_keeps_optional_records_whole():
    a, b = bt.collate([{"x": 1}, None, {"x": 3}]), bt.collate([{"x": 1}, {"x": 2}, None])
    for itemwise in (False, True):
        assert bt.apply(np.add, a, b, itemwise=itemwise).tolist() == [{"x": 2}, None, None]
    joined = bt.apply(lambda x, y: np.concatenate([x, y]), a, b)
    assert joined["x"].tolist() == [1, None, 3, 1, 2, None]


def test_an_error_in_apply_says_how_to_get_the_bare_array():
    b = bt.to_jax(bt.collate([{"x": [0.0]}]))
    with refused(TypeError, "'x'", "Ragged", "itemwise=True"):
        bt.apply(jnp.exp, b)
    assert rows_of(bt.apply(jnp.exp, b, itemwise=True)) == [{"x": [1]}]


@pytest.mark.parametrize("op", ["sum", "mean", "std", "max", "any"])
def test_reducing_all_numpy_values_gives_a_scalar_as_numpy_does(op):
    lists = bt.pad([[1.0, 3.0], [8.0]])
    expected = getattr(np, op)([1.0, 3.0, 8.0])
    for node in (lists, bt.to_packed(lists), bt.collate([1.0, None, 3.0, 8.0])):
        found = getattr(node, op)()
        assert (type(found), found) == (type(expected), pytest.approx(expected))


@pytest.mark.parametrize("packed", [False, True])
def test_one_image_of_many_sizes_comes_back_as_an_array(to, packed):
    rng = np.random.default_rng(0)
    images = [rng.integers(9, size=(*size, 3)) for size in [(2, 5), (4, 3), (1, 1)]]
    batch = to(bt.collate([{"x": x} for x in images], ragged={"x": (0, 1)}, packed=packed))
    for i, image in enumerate(images):
        np.testing.assert_array_equal(batch.x[i].to_numpy(), image)
    with refused(TypeError, "differ in length"):
        to(bt.collate([[[1, 2], [3]]], packed=packed))[0].to_numpy()


@pytest.mark.parametrize("packed", [False, True])
def test_cumsum_runs_along_inner_lists(to, packed):
    grid = to(bt.collate([[[1, 2, 3], [], None, [4]], None, [[5, 6]]], packed=packed))
    assert grid.cumsum(2).tolist() == [[[1, 3, 6], [], None, [4]], None, [[5, 11]]]


def test_an_itemwise_function_takes_one_item_for_all_or_one_for_each_row(to):
    vectors = to(bt.pad([np.array([[1, 2], [3, 4]]), np.array([[5, 6]])]))
    shift, by_row = to(np.array([10, 20])), to(np.array([[[1, 1]], [[2, 2]]]))
    found = bt.apply(lambda x, a, b: x * b + a, vectors, shift, by_row, itemwise=True)
    assert found.tolist() == [[[11, 22], [13, 24]], [[20, 32]]]
