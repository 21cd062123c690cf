"""`collate`, `to_list`, specs and Gymnasium's spaces."""

import dataclasses
import pickle
import types
from collections import OrderedDict

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import batchtree as bt

from ..errors import refused
from ..trees import cases, library_of, listed, plain, random_schema, random_tree, rows_of, snapshot
from .helpers import SIMPLE, WRAPPERS, random_record


@pytest.mark.parametrize("seed", range(200))
def test_records_come_back(seed):
    rng = np.random.default_rng(seed)
    schema = random_schema(rng, depth=4)
    records = [random_record(rng, schema) for _ in range(rng.integers(1, 6))]
    before = listed(records)
    b = bt.collate(records)
    assert listed(bt.to_list(b)) == rows_of(b) == before == listed(records)
    assert rows_of(bt.collate(list(b))) == before
    assert rows_of(bt.cat([bt.collate([record]) for record in records])) == before
    assert snapshot(bt.collate(records, bt.spec_of(b))) == snapshot(b)


@cases(32)
def test_trees_come_back_through_their_spec(library, seed):
    rng = np.random.default_rng(seed)
    lead = (3, 2) if seed % 2 else (3,)
    tree = random_tree(rng, random_schema(rng), lead, library)
    spec = pickle.loads(pickle.dumps(bt.spec_of(tree)))
    assert listed(bt.to_list(tree)) == rows_of(tree)
    for rows in (bt.to_list(tree), list(tree)):
        again = bt.collate(rows, spec)
        assert plain(again, lead) == plain(tree, lead)
        bt.check(again, spec)
    bt.check(bt.collate([], spec), spec)


def test_lists_of_lists_have_the_documented_shapes():
    r = bt.collate([[[np.ones(5)] * 3, []], [], [[np.ones(5)]]])
    assert (r.values.values.shape, r.lengths.tolist()) == ((3, 2, 3, 5), [2, 0, 1])
    assert r.values.lengths.tolist() == [[3, 0], [0, 0], [1, 0]]


def test_lists_of_one_length_are_still_ragged():
    pos = bt.collate([{"pos": [1, 2]}, {"pos": [3, 4]}]).pos
    assert isinstance(pos, bt.Ragged)
    assert pos.values.tolist() == [[1, 2], [3, 4]]


@dataclasses.dataclass
class Row:
    tokens: list
    score: float
    label: int | None = None


CLEAN = [
    {"label": None, "score": 1.0, "tokens": []},
    {"label": 3, "score": 2.5, "tokens": [4, 5]},
]


@pytest.mark.parametrize(
    "records",
    [
        [{"tokens": [], "score": 1.0}, {"score": 2.5, "label": 3, "tokens": [4, 5]}],
        [{**CLEAN[0], "score": 1}, CLEAN[1]],
        [CLEAN[0], {"label": np.int64(3), "score": np.float64(2.5), "tokens": [np.int64(4), 5]}],
        [CLEAN[0], {**CLEAN[1], "tokens": np.array([4, 5])}],
        [Row([], 1.0), Row(range(4, 6), 2.5, 3)],
        [OrderedDict(CLEAN[0]), types.MappingProxyType(CLEAN[1])],
        [CLEAN[0], bt.collate(CLEAN)[1]],
        tuple(CLEAN),
    ],
)
def test_untidy_records_give_what_clean_ones_do(records):
    clean = bt.collate(CLEAN)
    for spec in (None, bt.spec_of(clean)):
        result = bt.collate((record for record in records), spec)
        assert snapshot(result) == snapshot(clean)
        assert bt.tree_flatten(result)[1] == bt.tree_flatten(clean)[1]


@pytest.mark.parametrize(
    ("values", "facts"),
    [
        ([[1], [2], 3], ["'a.b'", "list", "row 0", "int", "row 2"]),
        ([None, {"c": 1}, "x"], ["'a.b'", "dict", "row 1", "str", "row 2"]),
        ([[], [1, 2], [[3]]], ["'a.b'", "int", "row 1", "list", "row 2"]),
        ([np.ones(2), np.ones(2), np.ones(3)], ["(2,)", "row 0", "(3,)", "row 2", "ragged="]),
        ([(1, 2), (1,)], ["tuple", "row 0", "row 1", "list"]),
    ],
)
def test_a_conflict_names_the_path_and_the_row(values, facts):
    with refused(ValueError, facts):
        bt.collate([{"a": {"b": value}} for value in values])


@pytest.mark.parametrize("odd", [True, 2.5, np.uint8(7), "x", None, 2**70])
def test_one_odd_value_in_a_long_list_of_ints(odd):
    tokens = [*range(2000), odd, 1]
    assert bt.to_list(bt.collate([tokens])) == [tokens] == [bt.Batch(x=tokens).x.tolist()]


def test_ragged_and_optional_paths():
    rows = [{"a": {"x": torch.ones(n, 2), "y": 1}} for n in (2, 0)]
    b = bt.collate(rows, ragged=["a.x"], optional=["a.y", "a.never"]).a
    assert (b.x.values.shape, b.x.lengths.tolist(), library_of(b.x.lengths)) == (
        (2, 2, 2),
        [2, 0],
        "torch",
    )
    assert (b.y.valid.tolist(), b.never.valid.tolist()) == ([True, True], [False, False])
    with refused(KeyError, "'a.xx'", "'a.x'"):
        bt.collate(rows, ragged=["a.xx"])
    episodes = bt.collate([{"e": {"r": np.ones(2)}}, {"e": {"r": np.ones(1)}}], ragged="e")
    assert rows_of(episodes["e.r"]) == [[1, 1], [1]]


@pytest.mark.parametrize(
    ("change", "facts"),
    [
        ({"score": None}, ["'score'", "row 1", "`optional`"]),
        ({"extra": 1}, ["'extra'", "int", "row 1"]),
        ({"tokens": 5}, ["'tokens'", "int", "row 1", "list of int64"]),
        ({"tokens": [1.5]}, ["'tokens'", "1.5", "row 1"]),
        ({"score": [1.0]}, ["'score'", "(1,)", "row 1"]),
        ({"label": "cat"}, ["'label'", "str", "row 1"]),
    ],
)
def test_a_row_that_breaks_the_spec(change, facts):
    with refused(ValueError, facts):
        bt.collate([CLEAN[1], {**CLEAN[1], **change}], bt.spec_of(bt.collate(CLEAN)))


@pytest.mark.parametrize("row", [{}, {"name": [1]}])
def test_a_string_field_is_held_to_its_spec(row):
    with refused(ValueError, "'name'", "row 0"):
        bt.collate([row], bt.spec_of(bt.collate([{"name": "a"}])))


def test_check_allows_for_the_32_bits_of_jax():
    b = bt.collate(CLEAN)
    bt.check(bt.to_jax(b), bt.spec_of(b))
    with refused(ValueError, "'score'", "float32"):
        bt.check(bt.to_torch(b, dtype=torch.float32), bt.spec_of(b))


def test_check_names_what_differs():
    spec = bt.spec_of(bt.collate(CLEAN))
    with refused(ValueError, "'label'", "int64[]", "optional int64[]"):
        bt.check(bt.collate(CLEAN[1:]), spec)


def test_check_passes_a_static_whose_text_reads_like_an_open_spec():
    b = bt.Batch(x=[1], note=bt.Static("made of anything"))
    bt.check(b, bt.spec_of(b))


def test_check_refuses_unequal_statics_that_print_alike():
    @dataclasses.dataclass(frozen=True)
    class Config:
        rate: int = dataclasses.field(repr=False)

    a, b = [bt.Batch(x=[1], config=bt.Static(Config(rate))) for rate in (1, 2)]
    assert repr(a.config) == repr(b.config)
    bt.check(a, bt.spec_of(a))
    with refused(ValueError, "'config'"):
        bt.check(b, bt.spec_of(a))


def test_a_spec_and_repad_give_one_structure_and_one_set_of_shapes():
    rng = np.random.default_rng(0)
    label = ("masked", ("array", "int32", ()))
    frames = ("ragged", ("ragged", ("batch", {"box": ("array", "float32", (4,)), "label": label})))
    schema = ("batch", {"frames": frames, "caption": ("masked", ("ragged", ("text",)))})
    spec = bt.spec_of(bt.collate([random_record(rng, schema) for _ in range(50)]))
    with_spec, without = set(), set()
    for _ in range(100):
        records = [random_record(rng, schema) for _ in range(2)]
        for seen, given in ((with_spec, spec), (without, None)):
            leaves, structure = bt.tree_flatten(bt.repad(bt.collate(records, given), length=3))
            seen.add((structure, tuple((x.shape, x.dtype) for x in leaves)))
    assert len(with_spec) == 1 < len(without)


# Gymnasium says this of its own stacked samples of a scalar Box.
@pytest.mark.filterwarnings("ignore:.*Casting input x to numpy array")
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("inner", SIMPLE, ids=lambda space: type(space).__name__)
def test_samples_of_a_space_come_back(inner, wrapper):
    space = WRAPPERS[wrapper](inner)
    space.seed(0)
    samples = [space.sample() for _ in range(6)]
    spec = pickle.loads(pickle.dumps(bt.spec_of(space)))
    b = bt.collate(samples, spec)
    bt.check(b, spec)
    for tree in (b, bt.to_torch(b)):
        for sample, back in zip(samples, bt.to_list(tree, spec), strict=True):
            assert back in space
            assert data_equivalence(sample, back, exact=True)


def test_one_of_is_an_index_and_a_masked_per_alternative():
    space = spaces.OneOf([spaces.Discrete(9), spaces.Text(3)])
    b = bt.collate([(0, 7), (1, "ab")], bt.spec_of(space))
    assert rows_of(b) == [{"index": 0, "options": (7, None)}, {"index": 1, "options": (None, "ab")}]
    with refused(ValueError, "'options.1'", "row 1", "space"):
        bt.collate([(0, 7), (1, 5)], bt.spec_of(space))


def test_a_spec_casts_dates_unless_that_would_change_one():
    spec = bt.spec_of(bt.Batch(when=np.array(["2020-01-01"], "datetime64[s]")))
    day, moment = np.datetime64("2021-02-03"), np.datetime64("2021-02-03T00:00:00.5")
    found = bt.collate([{"when": day}], spec).when
    assert (found.dtype, found[0]) == (np.dtype("datetime64[s]"), day)
    with refused(ValueError, "'when'", "row 1"):
        bt.collate([{"when": day}, {"when": moment}], spec)
