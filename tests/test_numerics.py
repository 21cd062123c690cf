"""Arithmetic, `apply` and `reduce`: values, dtypes and gradients, with NaN in all the padding."""

import itertools
import operator
import statistics
from functools import partial

import jax
import numpy as np
import pytest
import torch

import batchtree as bt

from .trees import (
    NUMERIC_KINDS,
    cases,
    convert,
    host,
    listed,
    plain,
    random_schema,
    random_tree,
    rows_of,
)

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]
DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64", "complex64"]


def float_tree(seed, library, lead=(3, 2)):
    rng = np.random.default_rng(seed)
    return random_tree(rng, random_schema(rng, NUMERIC_KINDS, ["float32"]), lead, library)


def numbers_in(value):
    if isinstance(value, (dict, list, tuple)):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    return [value] if isinstance(value, float) else []


@cases(32)
def test_arithmetic_over_generated_trees(library, seed):
    tree = float_tree(seed, library)
    before = np.array(numbers_in(plain(tree, (3, 2))))
    for result, expected in (
        (2 - tree * 3, 2 - before * 3),
        (-tree / (tree + tree * tree), -1 / (1 + before)),
        (bt.apply(lambda x, y: x**y, tree, tree), before**before),
    ):
        np.testing.assert_allclose(numbers_in(plain(result, (3, 2))), expected, rtol=1e-5)
        assert not any(np.isnan(host(leaf)).any() for leaf in bt.tree_leaves(result))


MOVES = {
    "index": lambda b: b[np.array([2, 0, 1])][::-1],
    "cat and split": lambda b: bt.cat(bt.split(b, 2)),
    "stack and unstack": lambda b: bt.stack(bt.unstack(b, 1), 1),
    "axes": lambda b: bt.reshape(bt.swapaxes(b, 0, 1), (3, 2), ndim=2),
    "set_rows": lambda b: bt.set_rows(bt.clear(b, [0]), [0], b[:1]),
    "where": lambda b: bt.where(np.array([True, False, True]), b, b),
    "pad and pack": lambda b: bt.pack(bt.pad([b[:1], b[1:]]))[0],
    "repad": lambda b: bt.repad(b, length=4),
    "segment": lambda b: bt.pack(bt.segment(b, np.array([True, False, False])))[0],
    "fill": lambda b: bt.cat([{"x": b, "i": [0] * 3}, {"i": [1]}], missing="mask")[:3].x,
    "apply": lambda b: bt.apply(lambda x: (x * x) ** 0.5, b),
    "arithmetic": lambda b: b * b / b,
}


def total(tree):
    """The sum of all present values."""
    values = []
    dense = bt.Masked(tree, np.ones(3, bool)).dense(0)[0]
    for leaf in bt.tree_leaves(dense):
        values += [leaf.sum()] if "float" in str(leaf.dtype) else []
    return sum(values)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("library", "seed"), [*[("torch", i) for i in range(8)], ("jax", 3)])
def test_each_present_value_has_gradient_one_and_padding_none(library, seed, move):
    tree = float_tree(seed, library)
    if "task" in repr(plain(tree, (3, 2))) and move == "fill":
        tree = bt.partition(tree, bt.is_numeric)[0]  # A Static cannot be missing.
    if library == "jax":
        leaves, structure = jax.tree.flatten(tree)
        at = [i for i, leaf in enumerate(leaves) if leaf.dtype == np.float32]
        floats = [leaves[i] for i in at]

        def loss(floats):
            new = dict(enumerate(leaves)) | dict(zip(at, floats))
            return total(MOVES[move](structure.unflatten(new.values())))

        grads = jax.grad(loss)(floats)
    else:
        floats = [x.requires_grad_() for x in bt.tree_leaves(tree) if x.is_floating_point()]
        grads = torch.autograd.grad(total(MOVES[move](tree)), floats)
    for leaf, grad in zip(floats, grads, strict=True):
        np.testing.assert_allclose(host(grad), ~np.isnan(host(leaf)), rtol=1e-5)


def test_padding_never_reaches_the_gradient_of_a_parameter():
    weight = torch.tensor(2.0, requires_grad=True)
    r = bt.Ragged(torch.tensor([[0.25, torch.nan], [0.5, 0.75]]), [1, 2])
    bt.reduce(bt.apply(lambda p: weight * torch.logit(p), r), "sum").sum().backward()
    assert weight.grad.item() == pytest.approx(0, abs=1e-6)
    # Those logits cancel, so a gradient that was lost would be 0 too.
    bt.reduce(bt.apply(lambda p: weight * torch.logit(p), r), "sum")[0].backward()
    assert weight.grad.item() == pytest.approx(-np.log(3))


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_dtypes_are_numpys(library, op):
    arrays = [np.array([1, 1], dtype) for dtype in DTYPES]
    for x, y in itertools.product(arrays, [*arrays, 3, 2.5, True, np.float32(2), np.int64(300)]):
        other = bt.Batch(v=convert(y, library)) if isinstance(y, np.ndarray) else y
        b = bt.Batch(v=convert(x, library))
        if op is operator.sub and np.result_type(x, y).kind == "b":
            with pytest.raises(TypeError, match="'v' has dtypes bool and bool"):
                op(b, other)
            continue
        for ours, numpys in ((op(b, other), op(x, y)), (op(other, b), op(y, x))):
            assert host(ours.v).dtype == numpys.dtype
            np.testing.assert_allclose(host(ours.v), numpys, rtol=1e-3)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_joins_promote_as_numpy_does(library):
    for names in itertools.permutations([*DTYPES, "uint16"], 3):
        arrays = [np.ones(1, name) for name in names]
        joined = bt.cat([convert(x, library) for x in arrays])
        np.testing.assert_array_equal(host(joined), np.concatenate(arrays), strict=True)


def test_an_integer_is_never_rounded_by_a_join(library):
    large = 2**24 + 1 if library == "jax" else 2**53 + 1
    a, b = convert([large], library), convert([0.5], library)
    for join in (bt.cat, bt.stack, lambda xs: bt.where([True], *xs)):
        with pytest.raises(ValueError, match=f"'x' holds {large}"):
            join([{"x": a}, {"x": b}])


def test_nor_by_a_list():
    for build in (
        lambda xs: bt.Batch(x=xs),
        lambda xs: bt.collate({"x": x} for x in xs),
        lambda xs: bt.stack({"x": x} for x in xs),
        lambda xs: bt.collate([{"x": xs}]),
    ):
        for large in ([2**53 + 1, 0.5], [2**63 + 1, -1], [np.int64(2**53 + 1), np.float32(1)]):
            with pytest.raises(ValueError, match="'x' holds 9"):
                build(large)


def test_shapes_pair_or_broadcast_from_a_record(library):
    b = bt.Batch(x=convert(np.arange(6.0).reshape(3, 2), library), y=convert([1.0, 2, 3], library))
    assert rows_of(b - b[0])[2] == {"x": [4, 4], "y": 2}
    assert rows_of(b * {"x": 2, "y": 0})[2] == {"x": [8, 10], "y": 0}
    with pytest.raises(ValueError, match=r"'y' has shape \(3,\) on the left but \(3, 1\)"):
        b + bt.update(b, y=b.y[:, None])
    with pytest.raises(ValueError, match=r"'x' has shape \(3, 2\) in input 0 but \(1, 2\)"):
        b + b[:1]
    square = bt.Batch(x=b.x[:2], y=b.y[:2])
    with pytest.raises(ValueError, match="'y' pairs row by row, but 'x'"):
        square + bt.update(square, x=square.y)
    with pytest.raises(ValueError, match="Only in input 0: 'y'"):
        b + bt.drop(b, "y")


def test_lists_pair_by_length_and_validity_is_anded(library):
    r = bt.pad([convert([1.0, 2], library), convert([3.0], library)])
    assert rows_of(r + bt.repad(r, length=5, fill=np.nan)) == [[2, 4], [6]]
    with pytest.raises(ValueError, match="row 0 has 2 items on one side but 1"):
        r + r[::-1]
    with pytest.raises(ValueError, match=r"plain array of shape \(2,\)"):
        r * convert([1.0, 2], library)
    x = convert([1.0, 2, 4], library)
    m = bt.Masked(x, [True, True, False])
    assert rows_of(m + m[::-1]) == [None, 4, None]
    assert rows_of(m / convert([1.0, 4, 0], library)) == [1, 0.5, None]
    assert rows_of(m - m[1]) == [-1, 0, None]


def test_sizes_that_coincide_do_not_mix_rows(library):
    def array(x):
        return convert(np.array(x, np.float32), library)

    features, weights = (
        bt.pad([array([[1, 1]] * 2), array([[1, 1]])]),
        bt.pad([array([1, 2]), array([3])]),
    )
    wide, narrow = (bt.Masked(array(x), [True, True]) for x in ([[1, 1], [1, 1]], [10, 20]))
    plain_wide, plain_narrow = (bt.Batch(x=m.values, y=array([1, 2])) for m in (wide, narrow))
    for full, lacking in ((features, weights), (wide, narrow), (plain_wide, plain_narrow)):
        for mix in (
            operator.mul,
            lambda a, b: bt.set_rows(a, [0, 1], b),
            partial(bt.where, [True, False]),
        ):
            with pytest.raises(ValueError, match="shape"):
                mix(full, lacking)
    weighted = bt.apply(lambda x, w: x * w[..., None], features, weights)
    assert rows_of(weighted) == [[[1, 1], [2, 2]], [[3, 3]]]
    with pytest.raises(ValueError, match="Paired lengths"):
        bt.apply(operator.add, plain_narrow, plain_narrow[:1])


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_torchs_bare_unsigned_dtypes(dtype):
    x = np.array([[1, np.iinfo(dtype).max - 1, 5]], dtype)
    r = bt.to_torch(bt.Ragged(x, [2]))
    assert (rows_of(r + 1), rows_of(-r)) == ((x + 1)[:, :2].tolist(), (-x)[:, :2].tolist())
    assert [bt.reduce(r, op).item() for op in ("min", "max")] == x[0, :2].tolist()


def test_arithmetic_refuses_what_it_would_get_wrong(library):
    with pytest.raises(ValueError, match="300 does not fit 'x', which has dtype uint8"):
        bt.Batch(x=convert(np.uint8([1]), library)) + 300
    with pytest.raises(TypeError, match=r"'name' has dtype object.*bt\.partition"):
        bt.Batch(name=["a"]) * 2
    with pytest.raises(TypeError, match="'x' is a numpy value in the left side but a torch"):
        bt.Batch(x=[1]) + bt.Batch(x=torch.ones(1))
    with pytest.raises(TypeError, match="'x' has dtype bool"):
        -bt.Batch(x=convert([True], library))


def test_apply_picks_leaves_and_keeps_list_axes():
    b = bt.collate([{"id": 1, "x": [1.0, 4.0], "s": ["a"]}, {"id": 2, "x": [], "s": ["b", "c"]}])
    assert rows_of(bt.apply(np.sqrt, b, where=lambda x: x.dtype.kind == "f"))[0]["x"] == [1, 2]
    assert rows_of(bt.apply(lambda s: s + "!", b, where="s").s) == [["a!"], ["b!", "c!"]]
    split = bt.apply(lambda x: {"low": x - 1, "high": x + 1}, b.x)
    assert rows_of(split["high"]) == [[2, 5], []]
    with pytest.raises(ValueError, match=r"'x' has shape \(2,\).*bt\.reduce"):
        bt.apply(lambda x: x.sum(1), b, where="x")


REDUCTIONS = {"sum": sum, "mean": statistics.mean, "max": max, "min": min, "last": lambda x: x[-1]}


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
def test_reduce_equals_python(library, op, dtype):
    number = ("array", dtype, ())
    schema = ("ragged", ("batch", {"x": number, "maybe": ("masked", number)}))
    r = random_tree(np.random.default_rng(0), schema, (6, 2), library, width=3)
    result = plain(bt.reduce(r, op, empty=99), (6, 2))
    for lists, reduced in zip(plain(r, (6, 2)), result, strict=True):
        for items, got in zip(lists, reduced, strict=True):
            for key in ("x", "maybe"):
                values = [item[key] for item in items if item[key] is not None]
                expected = REDUCTIONS[op](values) if values or op == "sum" else 99
                if (op, key) == ("last", "maybe"):
                    expected = items[-1][key] if items else None
                assert got[key] == pytest.approx(expected)


def test_reduce_of_lists_of_lists(library):
    r = getattr(bt, f"to_{library}")(bt.collate([[[1, 2], [3]], [], [[], [4]]]))
    assert rows_of(bt.reduce(r, "sum")) == [[4, 2], [], [4]]
    assert rows_of(bt.reduce(r, "max", empty=0)) == [[3, 2], [], [4]]
    assert rows_of(bt.reduce(r, "last", empty=0)) == [[3], [], [4]]
    inner = bt.Ragged(bt.reduce(r.values, "sum"), r.lengths)
    assert rows_of(inner) == [[3, 3], [], [0, 4]]
    with pytest.raises(ValueError, match=r"empty list.* in row 1"):
        bt.reduce(r, "last")


def test_reduce_edges(library):
    to = getattr(bt, f"to_{library}")
    assert rows_of(bt.reduce(to(bt.collate([[1, 3], None])), "mean")) == [2, None]
    assert bt.reduce(to(bt.pad([[], []])), "max", empty=-1).tolist() == [-1, -1]
    assert bt.reduce(to(bt.pad([[True, False], [False]])), "max").tolist() == [True, False]
    assert bt.reduce(to(bt.pad([[-np.inf], [-1.0, -2]])), "max").tolist() == [-np.inf, -1]
    assert bt.reduce(to(bt.pad([np.full(3, 6e4, np.float16)])), "mean").tolist() == [6e4]
    assert bt.reduce(to(bt.pad([np.uint8([200, 200])])), "sum").tolist() == [400]
    assert listed(bt.reduce(to(bt.pad([[1, 2, 6]]))[0], "mean")) == 3
    assert bt.reduce(to(bt.pad([["a", "b"], ["c"]])), "last").tolist() == ["b", "c"]
    assert bt.reduce(to(bt.pad([np.ones((3000, 2), np.float16)])), "sum").tolist() == [[3000] * 2]
    assert bt.reduce(to(bt.collate([[1, 2, None]])), "last").tolist() == [2]
    with pytest.raises(ValueError, match="'b' has an empty list"):
        bt.reduce(to(bt.collate([[{"a": 1.0, "b": 2.0}], []])), "mean", empty={"a": 0})
    with pytest.raises(ValueError, match="nan does not fit"):
        bt.reduce(to(bt.pad([[1], []])), "max", empty=np.nan)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduce_gradients(op):
    x = torch.tensor([[1.0, 3.0, torch.nan], [torch.nan] * 3], requires_grad=True)
    bt.reduce(bt.Ragged(x, [2, 0]), op, empty=0).sum().backward()
    first = {"sum": [1, 1], "mean": [0.5, 0.5], "max": [0, 1], "min": [1, 0], "last": [0, 1]}[op]
    assert x.grad.tolist() == [[*first, 0], [0, 0, 0]]


@cases(24)
def test_isnull_ignores_padding(library, seed):
    def has_none(value):
        parts = value.values() if isinstance(value, dict) else value
        return value is None or (
            isinstance(value, (dict, list, tuple)) and any(map(has_none, parts))
        )

    tree = float_tree(seed, library, (5,))
    assert bt.isnull(tree).tolist() == [has_none(row) for row in rows_of(tree)]
