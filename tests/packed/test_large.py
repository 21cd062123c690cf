"""Packeds that are large enough for the kernels that work in blocks, or on lists of one length.

The oracle is NumPy on each list alone. The sizes at which those kernels start are lowered.
"""

from itertools import pairwise

import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree._backends import blocks, segments, torch_list_sums
from batchtree._core import offsets as core_offsets

DTYPES = ["float32", "float64", "int16", "int64"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(segments, "_BLOCK_SIZE", 2**8)
    monkeypatch.setattr(segments, "_WORTH_GATHERING", 2**3)
    monkeypatch.setattr(torch_list_sums, "_MIN_SIZE", 2**10)
    monkeypatch.setattr(blocks, "SIZE", 2**6)
    monkeypatch.setattr(core_offsets, "_WORTH_LENDING", 2**6)
    monkeypatch.setattr(core_offsets, "_HUGE_PAGES", 2**10)


@pytest.fixture(params=["numpy", "torch"])
def to_library(request):
    return bt.to_torch if request.param == "torch" else bt.to_numpy


def sample(dtype, item_shape=(), seed=0):
    """A Packed with empty lists, two long lists, ties and spare capacity; and its lists."""
    rng = np.random.default_rng(seed)
    lengths = rng.poisson(3, 300)
    lengths[[0, 150, -3, -2, -1]] = 0, 700, 300, 0, 0
    offsets = np.append(0, lengths.cumsum())
    values = rng.integers(-20, 20, (offsets[-1] + 5, *item_shape)).astype(dtype)
    if values.dtype.kind == "f":
        values[[7, 40, -3]] = np.nan
        values[90] = 1e18
    return bt.Packed(values, offsets), np.split(values, offsets[1:])[:-1]


def assert_lists(result, expected, rtol=0):
    result = bt.to_numpy(result)
    assert result.lengths.tolist() == [len(x) for x in expected]
    np.testing.assert_allclose(result.values[: result.offsets[-1]], np.concatenate(expected), rtol)


@pytest.mark.parametrize("item_shape", [(), (2,), (16,)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions(to_library, dtype, item_shape):
    p, lists = sample(dtype, item_shape)
    p = to_library(p)
    oracles = {
        "first": lambda x, axis: x[0],
        "last": lambda x, axis: x[-1],
        "count": lambda x, axis: np.full(item_shape, len(x)),
        "logsumexp": lambda x, axis: np.log(np.exp(x - x.max(0)).sum(0)) + x.max(0),
    }
    is_filled = np.array([len(x) > 0 for x in lists])
    for op in [*oracles, "sum", "mean", "std", "max", "min", "argmax", "argmin", "any", "all"]:
        oracle = oracles.get(op) or getattr(np, op)
        expected = [oracle(x.astype(float), axis=0) for x in lists if len(x) > 0]
        result = bt.reduce(p, op, empty="mask")
        assert result.dtype == bt.reduce(bt.repad(p[:9]), op, empty="mask").dtype, op
        result = bt.to_numpy(result)
        assert np.array_equal(result.valid, is_filled), op
        np.testing.assert_allclose(result.values[is_filled], expected, 1e-4, 1e-5, err_msg=op)
    assert not bt.to_numpy(bt.reduce(p, "sum"))[~is_filled].any()


@pytest.mark.parametrize("dtype", [*DTYPES, "bool"])
def test_the_first_extreme_of_long_lists(to_library, dtype):
    p, _ = sample(dtype)
    offsets = np.array([0, 0, 50, 1100, 1100, p.offsets[-1]])
    lists = np.split(p.values, offsets[1:])[:-1]
    for op in ("argmax", "argmin"):
        found = bt.reduce(to_library(bt.Packed(p.values, offsets)), op, empty=-1)
        assert found.tolist() == [getattr(np, op)(x) if len(x) > 0 else -1 for x in lists]


@pytest.mark.parametrize("size", [1, 63, 64, 65, 128, 5000])
def test_flags_are_counted_at_every_place_in_a_word(to_library, size):
    rng = np.random.default_rng(size)
    offsets = np.sort(np.append([0, size], rng.integers(size + 1, size=600)))
    flags = (rng.random(2 * size) < 0.7)[::2]
    lists = np.split(flags, offsets[1:])[:-1]
    p = to_library(bt.Packed(flags, offsets))
    assert p.sum(1).tolist() == p[p].lengths.tolist() == [x.sum() for x in lists]
    assert p.any(1).tolist() == [x.any() for x in lists]
    assert p.all(1).tolist() == [x.all() for x in lists]


@pytest.mark.parametrize("op", ["sum", "mean", "std", "max", "count"])
def test_reducing_both_axes_of_lists_of_lists(to_library, op):
    inner, lists = sample("int64", (2,))
    offsets = [0, 0, 1, 100, 297, 299]  # The second row has one list, which is empty.
    nested = to_library(bt.Packed(inner, offsets))
    rows = [np.concatenate(lists[a:b]) for a, b in pairwise(offsets[2:])]
    oracle = getattr(np, op, None) or (lambda x, axis: np.ones_like(x).sum(axis))
    for axes, item_axes in [((1, 2), 0), ((1, 2, 3), (0, 1))]:
        found = bt.to_numpy(bt.reduce(nested, op, axis=axes, empty="mask"))
        assert found.valid.tolist() == [False, False, True, True, True]
        np.testing.assert_allclose(found.values[2:], [oracle(x, item_axes) for x in rows], 1e-5)
    total = bt.to_numpy(bt.reduce(nested, op, axis=(0, 1, 2)))
    np.testing.assert_allclose(total, oracle(np.concatenate(rows), 0), 1e-5)


def test_argmax_without_ties():
    p, _ = sample("float64")
    p = bt.Packed(np.random.default_rng(0).random(len(p.values)), p.offsets)
    expected = [np.argmax(x) if x else -1 for x in bt.to_list(p)]
    assert bt.reduce(p, "argmax", empty=-1).tolist() == expected


@pytest.mark.parametrize("item_shape", [(), (2,), (16,)])
def test_long_float32_sums_do_not_drift(to_library, item_shape):
    p = to_library(bt.Packed(np.full((100_001, *item_shape), 1000.1, "float32"), [0, 1, 100_001]))
    np.testing.assert_allclose(bt.to_numpy(p.mean(1)), 1000.1, 1e-6)
    np.testing.assert_allclose(bt.to_numpy(bt.lists.cumsum(p)).values[-1], 1000.1e5, 1e-6)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [*DTYPES, "uint8", "bool"])
def test_sort(to_library, dtype, descending):
    p, lists = sample(dtype)
    orders = [np.argsort(x * (-1.0 if descending else 1.0), stable=True) for x in lists]
    result = bt.lists.sort(to_library(p), descending=descending)
    assert_lists(result, [x[order] for x, order in zip(lists, orders)])
    records = bt.Packed({"key": p.values, "at": bt.lists.positions(p).values}, p.offsets)
    assert_lists(bt.lists.sort(to_library(records), "key", descending=descending)["at"], orders)


def test_sort_keeps_the_order_of_signed_zeros():
    values = np.random.default_rng(0).choice([0.0, -0.0], 2000)
    result = bt.lists.sort(bt.Packed(values, [0, 1000, 2000]))
    assert np.array_equal(np.signbit(result.values), np.signbit(values))


@pytest.mark.parametrize("item_shape", [(), (3,)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_moving_items(to_library, dtype, item_shape):
    p, lists = sample(dtype, item_shape)
    other, other_lists = sample(dtype, item_shape, seed=1)
    p, other = to_library(p), to_library(other)
    order = np.random.default_rng(0).integers(len(lists), size=400)
    assert_lists(p[order], [lists[i] for i in order])
    assert_lists(p[[150, 0, 297, 5]], [lists[i] for i in (150, 0, 297, 5)])
    assert_lists(bt.lists.slice(p, 1, 4), [x[1:4] for x in lists])
    for step in (3, -1, -2):
        assert_lists(p[:, ::step], [x[::step] for x in lists])
    joined = [np.concatenate([x, y, x]) for x, y in zip(lists, other_lists)]
    assert_lists(bt.lists.concat([p, other, p]), joined)
    positions = bt.lists.positions(p)
    assert_lists(positions, [np.arange(len(x)) for x in lists])
    assert_lists(bt.lists.take(p, positions // 2), [x[np.arange(len(x)) // 2] for x in lists])
    assert_lists(bt.lists.filter(p, positions % 3 == 1), [x[1::3] for x in lists])
    repeated = [x.repeat(np.arange(len(x)) % 3, 0) for x in lists]
    assert_lists(bt.lists.repeat(p, positions % 3), repeated)
    assert bt.lists.find(positions == 4).tolist() == [min(len(x), 4) for x in lists]


@pytest.mark.parametrize("dtype", DTYPES)
def test_running_sums_and_centring(to_library, dtype):
    p, lists = sample(dtype)
    p = to_library(p)
    for discount in (1, 0.5):
        expected = [x.astype(float) for x in lists]
        for x in expected:
            for i in range(len(x) - 2, -1, -1):
                x[i] += discount * x[i + 1]
        result = bt.lists.cumsum(p, discount=discount, reverse=True)
        assert result.dtype == bt.lists.cumsum(bt.repad(p[:9]), discount=discount).dtype
        assert_lists(result + 1000, [x + 1000 for x in expected], rtol=1e-5)
    centred = [x - x.max(initial=-99) for x in lists]
    assert_lists(p - bt.reduce(p, "max", empty=0)[:, None], centred)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64"])
def test_positions_and_counts_of_any_integer_dtype(dtype):
    p, lists = sample("float32")
    numbers = (bt.lists.positions(p) % 3).astype(dtype)
    places = [np.arange(len(x)) % 3 for x in lists]
    assert_lists(bt.lists.take(p, numbers), [x[at] for x, at in zip(lists, places)])
    assert_lists(bt.lists.repeat(p, numbers), [x.repeat(n) for x, n in zip(lists, places)])
    roomy = bt.lists.repeat(p, 2, length=5000)
    assert_lists(roomy, [x.repeat(2) for x in lists])
    assert len(roomy.values) == 5000
    with pytest.raises(ValueError, match="length"):
        bt.lists.repeat(p, numbers, length=100)
    with pytest.raises(ValueError, match="counts"):
        bt.lists.repeat(p, numbers.astype("int8") - 1)


def test_moving_records_with_optional_fields(to_library):
    p, _ = sample("uint8")
    items = bt.Batch(byte=p.values, half=bt.Masked(p.values / 2, p.values % 3 > 0))
    records = to_library(bt.Packed(items, p.offsets))
    lists = bt.to_list(records)
    assert bt.to_list(records[::-1][:, ::-1]) == [x[::-1] for x in lists[::-1]]
    kept = [[item for item in x if item["byte"] > 9] for x in lists]
    assert bt.to_list(records[records["byte"] > 9]) == kept
    doubled = [[item for item in x for _ in range(2)] for x in lists]
    assert bt.to_list(bt.lists.repeat(records, 2)) == doubled
    in_order = [sorted(x, key=lambda item: item["byte"]) for x in lists]
    assert bt.to_list(bt.lists.sort(records, "byte")) == in_order


def test_running_sums_of_optional_bytes(to_library):
    p, lists = sample("uint8")
    optional = to_library(bt.Packed(bt.Masked(p.values, p.values % 3 > 0), p.offsets))
    expected = [np.where(x % 3 > 0, (x * (x % 3 > 0)).cumsum(), None).tolist() for x in lists]
    result = bt.lists.cumsum(optional)
    assert bt.to_list(result) == expected
    assert result.dtype == bt.lists.cumsum(bt.repad(optional[:9])).dtype


@pytest.mark.parametrize("axes", [(0, 1), (0, 1, 2)])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "bool", "float16"])
def test_reducing_all_narrow_items(to_library, dtype, axes):
    rng = np.random.default_rng(0)
    # So few are above 1 that float16 holds their product.
    values = rng.choice([0, 1, 2, 3], (500, 2), p=[0.1, 0.894, 0.003, 0.003]).astype(dtype)
    valid = (values != 0).all(1)
    oracles = {
        "mean": np.mean,
        "prod": np.prod,
        "std": lambda x, axis: np.std(x, axis, ddof=1),
        "logsumexp": lambda x, axis: np.log(np.exp(x).sum(axis)),
    }
    for items, present in [(values, values), (bt.Masked(values, valid), values[valid])]:
        p = to_library(bt.Packed(items, [0, 5, 5, 500]))
        for op, oracle in oracles.items():
            options = {"axis": axes, "ddof": int(op == "std")}
            result, of_few = bt.reduce(p, op, **options), bt.reduce(p[:1], op, **options)
            assert (type(result), result.dtype) == (type(of_few), of_few.dtype), op
            expected = oracle(present.astype(float), tuple(range(len(axes) - 1)))
            np.testing.assert_allclose(result, expected, 1e-3 if dtype == "float16" else 1e-6)


def test_infinities_and_zeros_among_many_halves(to_library):
    values = np.full(2000, 1000, "float16")
    values[0] = 0
    p = bt.Packed(values, [0, 2000])
    assert float(bt.reduce(p, "prod", axis=(0, 1))) == 0  # The later items alone would overflow.
    for peak in (np.inf, -np.inf):
        p = to_library(bt.Packed(np.minimum(values, peak) + peak, [0, 2000]))
        assert float(bt.reduce(p, "logsumexp", axis=(0, 1))) == peak


def test_rows_of_a_transposed_tensor_are_contiguous():
    values = torch.arange(1200.0).reshape(2, 600).T
    picked = bt.Packed(values, [0, 200, 600])[[1, 0]].values
    assert torch.equal(picked.view(-1), torch.cat([values[200:], values[:200]]).reshape(-1))


def test_offsets_that_fall_are_refused():
    batch = bt.Batch(x=bt.Packed(np.ones(4), np.array([0, 1, 2, 4])))
    batch.x.offsets[1] = 3
    for call in (bt.isnull, lambda b: b + bt.Batch(x=np.ones((3, 1)))):
        with pytest.raises(ValueError, match=r"'x'.*`offsets` falls"):
            call(batch)


def test_reducing_optional_lists(to_library):
    p, lists = sample("int64")
    valid = np.array([len(x) % 3 > 0 for x in lists])  # So all the empty lists are absent.
    optional = to_library(bt.Masked(p, valid))
    for op in ("sum", "mean", "max", "argmin"):
        expected = [getattr(np, op)(x) if len(x) % 3 > 0 else None for x in lists]
        assert bt.to_list(bt.reduce(optional, op)) == pytest.approx(expected), op
    items = np.concatenate([x for x in lists if len(x) % 3 > 0])
    assert float(bt.reduce(optional, "std", axis=(0, 1))) == pytest.approx(items.std())
    with pytest.raises(ValueError, match="row 0"):
        bt.reduce(to_library(bt.Masked(p, valid | True)), "max")


def test_finding_nulls_and_differences_in_lists_of_lists(to_library):
    inner, _ = sample("float64")
    offsets = [0, 0, 150, 151, 300]
    nested = to_library(bt.Packed(inner, offsets))
    assert bt.isnull(nested).tolist() == [False, True, False, False]
    changed = inner.values.copy()
    changed[inner.offsets[[150, 151, 297]]] += 1e-3
    other = bt.Packed(bt.Packed(changed, inner.offsets), offsets)
    (difference,) = bt.diff(nested, other)
    assert (difference.rows, difference.first_row) == (2, 2)
    assert bt.allclose(nested, other, atol=2e-3)
    assert not bt.allclose(nested, other, rtol=0, atol=5e-4)


def test_a_long_sum_with_a_gradient_does_not_drift():
    values = torch.full((300_001,), 1000.1, requires_grad=True)
    means = bt.Packed(values, torch.tensor([0, 1, 1, 300_001])).mean(1).detach()
    np.testing.assert_allclose(means, [1000.1, np.nan, 1000.1], 5e-6)


def test_gradient_of_a_sum_and_a_max():
    values = torch.arange(605.0, requires_grad=True)
    p = bt.Packed(values, torch.tensor([0, 0, 2, 600]))
    (p.sum(1) * torch.tensor([1.0, 2.0, 3.0]) + bt.reduce(p, "max", empty=0)).sum().backward()
    assert values.grad.tolist() == [2, 3, *[3] * 597, 4, *[0] * 5]


def test_group_keeps_the_order_of_many_rows():
    keys = np.random.default_rng(0).integers(40, size=1000)
    groups, index = bt.group(np.arange(1000), keys)
    in_order = list(dict.fromkeys(keys.tolist()))
    assert bt.to_list(groups) == [np.flatnonzero(keys == key).tolist() for key in in_order]
    assert index.tolist() == [in_order.index(key) for key in keys]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_reductions_of_optional_items(to_library, dtype):
    p, _ = sample(dtype)
    valid = np.random.default_rng(1).random(len(p.values)) < 0.6
    optional = to_library(bt.Packed(bt.Masked(p.values, valid), p.offsets))
    present = to_library(bt.lists.filter(p, bt.Packed(valid, p.offsets)))
    for op in ["sum", "mean", "var", "max", "first", "last", "all", "count", "logsumexp"]:
        results = [bt.to_numpy(bt.reduce(x, op, empty=0)) for x in (optional, present)]
        np.testing.assert_allclose(*results, 1e-4, err_msg=op)
    expected = []
    for items in bt.to_list(bt.to_numpy(optional)):
        places = [i for i, x in enumerate(items) if x is not None]
        expected.append(places[np.argmin([items[i] for i in places])] if places else -1)
    assert bt.reduce(optional, "argmin", empty=-1).tolist() == expected


def test_argmax_of_the_lowest_value_is_a_present_one(to_library):
    values = np.array([[5, -np.inf, -np.inf], [9, 1, np.nan]])
    m = to_library(bt.Masked(values, np.array([[False, True, True]] * 2)))
    assert bt.reduce(m, "argmax", axis=1).tolist() == [1, 2]


@pytest.mark.parametrize("rows", [slice(None), slice(150, 152)])
def test_padding_and_packing_again(to_library, rows):
    p, lists = sample("float32", (2,))
    padded = bt.repad(to_library(p[rows]), fill=7)
    assert (bt.to_numpy(padded.values)[~bt.to_numpy(padded.mask)] == 7).all()
    assert_lists(bt.to_packed(padded), lists[rows])


def test_a_tensor_that_numpy_has_read_can_still_be_resized():
    values = torch.ones(4)
    assert bt.Packed(values, torch.tensor([0, 1, 4])).sum(1).tolist() == [1, 3]
    assert values.resize_(100).shape == (100,)


@pytest.mark.parametrize("count", [256, 257, 2**16, 2**16 + 1, 2**17 + 5])
def test_group_keeps_the_order_of_many_groups(count):
    keys = np.tile(np.random.default_rng(0).permutation(count), 2)
    groups, index = bt.group(np.arange(2 * count), keys)
    assert np.array_equal(groups.values, np.arange(count)[:, None] + [0, count])
    assert np.array_equal(index, np.tile(np.arange(count), 2))


def pooled_vectors(form, lengths, width=700):
    """Lists of 6 x 8 floats near 1,000, with NaN in the padding; their tensor; and each list."""
    lengths = torch.tensor(lengths)
    is_item = torch.arange(width) < lengths[..., None]
    noise = torch.rand((*is_item.shape, 8, 6), generator=torch.Generator().manual_seed(0))
    x = torch.where(is_item[..., None, None], 1000 + noise, torch.nan).requires_grad_()
    values = x.mT  # They are not contiguous.
    lists = [row[:n].double() for row, n in zip(values.view(-1, width, 6, 8), lengths.view(-1))]
    if form == "ragged":
        return bt.Ragged(values, lengths), x, lists
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    return bt.Packed(torch.cat([values[is_item], values[0]]), offsets), x, lists


@pytest.mark.parametrize(
    ("form", "op", "lengths"),
    [
        ("ragged", "sum", [0, 300, 7, 256, 0]),
        ("ragged", "sum", [0, 0]),
        ("ragged", "mean", [32, 1, 5]),
        ("ragged", "mean", [[1, 9], [200, 30]]),
        ("packed", "sum", [0, 700, 7, 690, 0]),
        ("packed", "mean", [700, 1, 699]),
    ],
)
def test_pooling_many_vectors(form, op, lengths):
    node, x, lists = pooled_vectors(form, lengths)
    found = getattr(node, op)(-3).flatten(0, -3)
    expected = torch.stack([getattr(items, op)(0) for items in lists]).float()
    torch.testing.assert_close(found, expected, rtol=5e-7, atol=0)
    torch.testing.assert_close(getattr(node.detach(), op)(-3).flatten(0, -3), found, rtol=0, atol=0)

    def derivatives(pooled):
        """The first and the second, and a batch of the first."""
        (first,) = torch.autograd.grad(pooled.pow(2).sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), x, retain_graph=True)
        weights = torch.arange(2.0 * pooled.numel()).view(2, *pooled.shape)
        batch = torch.autograd.grad(pooled, x, weights, retain_graph=True, is_grads_batched=True)
        return first, second, batch

    torch.testing.assert_close(derivatives(found), derivatives(expected), rtol=1e-5, atol=0)


@pytest.mark.parametrize("form", ["ragged", "packed"])
def test_pooling_a_long_list_of_vectors_does_not_drift(form):
    values = torch.full((2, 100_000, 16), 1000.1)
    node = bt.Ragged(values, [1, 100_000])
    means = (node if form == "ragged" else bt.to_packed(node)).mean(1)
    np.testing.assert_allclose(means, 1000.1, 1e-6)


@pytest.mark.parametrize("form", ["ragged", "packed"])
@pytest.mark.parametrize("item_size", [1, 16])
def test_equal_lists_get_equal_sums_wherever_they_lie(form, item_size):
    items = torch.randn(300, item_size, generator=torch.Generator().manual_seed(0))
    node = bt.Ragged(items.repeat(9, 1, 1).requires_grad_(), [299] * 9)
    sums = (node if form == "ragged" else bt.to_packed(node)).sum(1)
    assert len(sums.detach().unique(dim=0)) == 1
