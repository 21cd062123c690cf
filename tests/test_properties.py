"""Over generated trees, every row operation equals the same operation on a Python list."""

import copy
import pickle

import numpy as np
import pytest

import batchtree as bt

from .trees import (
    DENSE_KINDS,
    cases,
    convert,
    host,
    library_of,
    object_grid,
    on_host,
    plain,
    random_schema,
    random_tree,
    rows_of,
    snapshot,
)


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def make(rng, library):
    """Makes trees of one random type, and afterwards checks that none of them has changed."""
    schema, made = random_schema(rng), []

    def make(*lead, width=None):
        tree = random_tree(rng, schema, lead, library, width=width)
        made.append((tree, snapshot(tree)))
        return tree

    yield make
    for tree, before in made:
        assert snapshot(tree) == before


def types_of(tree):
    return [(library_of(x), str(x.dtype)) for x in bt.tree_leaves(tree)]


def indices(rng):
    """Indices into a [4, 3] grid, none of which picks a place twice."""
    yield from np.s_[2, -1, 1:3, :0, ::-1, 3:0:-2, 1:2:-1, None, ..., [3, -4], [], range(1, 3)]
    yield from np.s_[(1, 2), (slice(None), -1), (None, 1, None), (slice(None, None, -1), [2, 0])]
    yield from np.s_[([0, 3], 1), (1, None, [0, 2]), (2, ...), ([1, 2], slice(None, None, -2))]
    yield rng.permutation(4)
    yield rng.permutation(4).astype(np.uint8)[:2]
    yield rng.permutation(4).reshape(2, 2)
    yield rng.random(4) < 0.5
    yield rng.random((4, 3)) < 0.5
    yield slice(None), rng.random(3) < 0.5
    yield np.array([[0], [2]]), np.array([1, 0])
    yield np.array(1)


def picked(grid, idx):
    out = grid[idx]
    return (out.shape, out.tolist()) if isinstance(out, np.ndarray) else ((), out)


def in_library(idx, library):
    if isinstance(idx, tuple):
        return tuple(in_library(part, library) for part in idx)
    return convert(idx, library) if isinstance(idx, np.ndarray) else idx


@cases(24, 1)
def test_index(make, rng, library):
    tree = make(4, 3)
    grid = object_grid(plain(tree, (4, 3)), (4, 3))
    for idx in indices(rng):
        lead, expected = picked(grid, idx)
        assert plain(tree[idx], lead) == expected, idx
        assert plain(bt.index(tree, in_library(idx, library)), lead) == expected, idx


def blank_like(record):
    """What clearing makes of `on_host(tree)`, for a tree with no batch axes."""
    if isinstance(record, dict):
        return {key: blank_like(child) for key, child in record.items()}
    if isinstance(record, tuple):
        return tuple(blank_like(child) for child in record)
    if isinstance(record, list):
        return [] if record[0] == "ragged" else None
    if isinstance(record, np.ndarray):
        return np.zeros_like(record).tolist() if record.dtype.kind in "biuf" else None
    return record


@cases(24, 1)
def test_set_rows_and_clear(make, rng, library):
    tree, record = make(4, 3, width=3), make(width=3)
    blank = plain(bt.clear(record))
    assert blank == blank_like(on_host(record))
    grid = object_grid(plain(tree, (4, 3)), (4, 3))
    places = np.arange(12).reshape(4, 3)
    for idx in indices(rng):
        lead = np.shape(places[idx])
        value = make(*lead)
        expected, cleared = grid.copy(), grid.copy()
        new = object_grid(plain(value, lead), lead)
        for place, item in zip(np.ravel(places[idx]), new.flat, strict=True):
            expected.reshape(-1)[place], cleared.reshape(-1)[place] = item, blank
        result = bt.set_rows(tree, in_library(idx, library), value)
        assert plain(result, (4, 3)) == expected.tolist(), idx
        assert types_of(result) == types_of(tree)
        assert plain(bt.clear(tree, idx), (4, 3)) == cleared.tolist(), idx


@cases(32)
def test_set_rows_broadcasts_a_record(make):
    tree, record = make(4, width=3), make()
    rows = rows_of(tree)
    result = bt.set_rows(tree, [0, 2], record)
    assert rows_of(result) == [plain(record), rows[1], plain(record), rows[3]]


@cases(40)
def test_cat_and_stack(make):
    parts = [make(n, 2) for n in (3, 0, 1)]
    joined = bt.cat(parts)
    assert plain(joined, (4, 2)) == plain(parts[0], (3, 2)) + plain(parts[2], (1, 2))
    assert types_of(joined) == types_of(parts[0])
    a, b = make(3, 2), make(3, 2)
    left, right = plain(a, (3, 2)), plain(b, (3, 2))
    assert plain(bt.cat([a, b], axis=1), (3, 4)) == [x + y for x, y in zip(left, right)]
    assert plain(bt.stack([a, b]), (2, 3, 2)) == [left, right]
    assert plain(bt.stack([a, b], axis=1), (3, 2, 2)) == [[x, y] for x, y in zip(left, right)]
    records = [make() for _ in range(3)]
    assert rows_of(bt.stack(records)) == [plain(record) for record in records]
    assert rows_of(bt.stack(map(bt.to_dict, records))) == [plain(record) for record in records]


@cases(40)
def test_splitting_and_joining_give_the_tree_back(make):
    tree = make(5, 2)
    rows = plain(tree, (5, 2))
    assert [plain(x, (len(x), 2)) for x in bt.split(tree, 2)] == [rows[:2], rows[2:4], rows[4:]]
    assert [plain(x, (len(x), 2)) for x in bt.chunk(tree, 2)] == [rows[:3], rows[3:]]
    assert [plain(row, (2,)) for row in tree] == rows
    for again in (
        bt.cat(bt.split(tree, 2)),
        bt.cat(bt.chunk(tree, 7)),
        bt.stack(bt.unstack(tree)),
        bt.stack(bt.unstack(tree, 1), 1),
        pickle.loads(pickle.dumps(tree)),
        copy.deepcopy(tree),
    ):
        assert snapshot(again) == snapshot(tree)
        assert again == tree


@cases(24)
def test_shuffling_keeps_rows_whole(make, seed):
    tree = make(6)
    expected = [rows_of(tree)[i] for i in np.random.default_rng(seed).permutation(6)]
    assert rows_of(bt.shuffle(tree, seed)) == expected
    assert [row for x in bt.split(tree, 4, rng=seed) for row in rows_of(x)] == expected


@cases(32)
def test_axes(make):
    tree = make(3, 2)
    grid = object_grid(plain(tree, (3, 2)), (3, 2))
    assert rows_of(bt.reshape(tree, (-1,), ndim=2)) == grid.reshape(-1).tolist()
    assert plain(bt.reshape(tree, (1, 3)), (1, 3, 2)) == [grid.tolist()]
    assert plain(bt.swapaxes(tree, 0, 1), (2, 3)) == grid.T.tolist()


@cases(40)
def test_where(make, rng, library):
    a, b, record = make(4, 2), make(4, 2), make()
    left, right = (object_grid(plain(x, (4, 2)), (4, 2)) for x in (a, b))
    for shape in ((4,), (4, 2)):
        condition = rng.random(shape) < 0.5
        result = bt.where(convert(condition, library), a, b)
        assert plain(result, (4, 2)) == np.where(condition.reshape(4, -1), left, right).tolist()
    one = object_grid(plain(record), ())
    assert plain(bt.where(condition, record, b), (4, 2)) == np.where(condition, one, right).tolist()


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


@cases(32)
def test_conversion_keeps_values(make):
    tree = make(3, 2)
    for name in ("numpy", "torch", "jax"):
        result = getattr(bt, f"to_{name}")(tree)
        assert plain(result, (3, 2)) == plain(tree, (3, 2))
        assert {library_of(x) for x in bt.tree_leaves(result) if bt.is_numeric(x)} <= {name}
        expected = ["numpy" if dtype == "object" else name for _, dtype in types_of(tree)]
        assert [library_of(x) for x in bt.tree_leaves(result)] == expected
        assert result == tree


@cases(40)
def test_comparison_agrees_with_the_lists(make):
    a, b = make(3), make(3)
    for i in range(3):
        same = rows_of(a)[i] == rows_of(b)[i]
        assert (a[i] == b[i]) is bt.allclose(a[i], b[i]) is (not bt.diff(a[i], b[i])) is same
        twin = copy.deepcopy(a)[i]  # Random rows hardly ever agree.
        assert (a[i] == twin) is bt.allclose(a[i], twin) is (not bt.diff(a[i], twin)) is True
    assert not bt.equal(a, a[:2])


@cases(40)
def test_fields_come_apart_and_back(make):
    tree = make(3)
    assert rows_of(bt.merge(*bt.partition(tree, bt.is_numeric))) == rows_of(tree)
    # No `lengths` or `valid` has one of these dtypes, so each such leaf belongs to one half.
    for half, dtypes in zip(
        bt.partition(tree, bt.is_numeric), [("float32", "uint8"), ("object",)], strict=True
    ):
        held = [leaf for leaf in snapshot(half) if leaf[1] in ("float32", "uint8", "object")]
        assert held == [leaf for leaf in snapshot(tree) if leaf[1] in dtypes]
    rows = plain(tree, (3,))
    assert list(tree.keys()) == list(rows[0]) != []
    for key in tree.keys():  # noqa: SIM118 (iterating a Batch gives its rows)
        # `plain` reads three rows even of a field with no leaves, whose length is 0.
        assert plain(bt.select(tree, key), (3,)) == [{key: row[key]} for row in rows]
        assert len(bt.select(tree, key)) == (3 if bt.tree_leaves(tree[key]) else 0)
        others = [{name: row[name] for name in row if name != key} for row in rows]
        assert plain(bt.drop(tree, key), (3,)) == others
        assert plain(bt.rename(tree, {key: "new.name"}), (3,)) == [
            {**rest, "new": {"name": row[key]}} for rest, row in zip(others, rows, strict=True)
        ]
        assert bt.update(bt.drop(tree, key), {key: tree[key]}) == tree
        assert bt.rename(bt.rename(tree, {key: "new.name"}), {"new.name": key}) == bt.update(
            tree, new={}
        )


@cases(24)
def test_a_dense_tree_equals_numpy_leaf_by_leaf(rng, library):
    tree = random_tree(rng, random_schema(rng, DENSE_KINDS), (4, 3), library)
    rows = rng.integers(-4, 4, 6)
    for ours, numpys in (
        (tree[rows], lambda x: x[rows]),
        (bt.cat([tree, tree[:1]]), lambda x: np.concatenate([x, x[:1]])),
        (bt.stack([tree, tree], 2), lambda x: np.stack([x, x], 2)),
        (bt.swapaxes(tree, 1, 0), lambda x: x.swapaxes(1, 0)),
    ):
        for leaf, source in zip(bt.tree_leaves(ours), bt.tree_leaves(tree), strict=True):
            np.testing.assert_array_equal(host(leaf), numpys(host(source)), strict=True)
