"""Lists without padding, from Arrow and to it."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import batchtree as bt
from batchtree._core import padding_limit

from ..errors import refused
from ..packing import assert_is_packed_form, held_bytes, with_peak
from ..trees import cases, listed, rows_of
from .helpers import BOTH_ROUTES, through_parquet

ITEMS = np.arange(10, dtype=np.uint8)
OFFSETS = np.array([0, 3, 3, 4, 10], np.int32)
SECOND_IS_NULL = pa.array([False, True, False, False])
LISTS = pa.ListArray.from_arrays(OFFSETS, ITEMS)
SHARED = {
    "list": LISTS,
    "slice": LISTS.slice(1, 2),
    "large": pa.LargeListArray.from_arrays(OFFSETS, ITEMS),
    "view": pa.ListViewArray.from_arrays([1, 0, 4], [3, 0, 2], ITEMS),
    "null list": pa.ListArray.from_arrays(OFFSETS, ITEMS, mask=SECOND_IS_NULL),
    "null item": pa.ListArray.from_arrays(OFFSETS, pa.array(ITEMS, mask=ITEMS == 3)),
    "nested": pa.ListArray.from_arrays([1, 2, 4], LISTS),
    "records": pa.ListArray.from_arrays(OFFSETS, pa.StructArray.from_arrays([ITEMS], ["x"])),
    "in a null record": pa.StructArray.from_arrays([LISTS], ["x"], mask=SECOND_IS_NULL),
    "pairs": pa.ListArray.from_arrays([0, 1, 5], pa.FixedSizeListArray.from_arrays(ITEMS, 2)),
}


@pytest.mark.parametrize("case", SHARED)
def test_numeric_items_of_one_chunk_are_not_copied(case):
    array = SHARED[case]
    packed = bt.from_arrow(array, packed=True)
    assert listed(bt.to_list(packed)) == array.to_pylist()
    (items,) = [leaf for leaf in bt.tree_leaves(packed) if leaf.dtype == np.uint8]
    assert np.shares_memory(items, np.frombuffer(array.buffers()[-1], np.uint8))
    assert not items.flags.writeable


def test_a_map_is_packed_records():
    maps = pa.MapArray.from_arrays([0, 1, 3], ["a", "b", "c"], ITEMS[:3])
    packed = bt.from_arrow(maps.slice(1), packed=True)
    assert bt.to_list(packed) == [[{"key": "b", "value": 1}, {"key": "c", "value": 2}]]
    assert np.shares_memory(packed.values.value, ITEMS)


@pytest.mark.parametrize("form", ["chunks", "nulls that hide items", "shuffled views"])
def test_a_corpus_that_must_be_copied_is_copied_once(form):
    rng = np.random.default_rng(0)
    sizes = np.r_[200_000, rng.integers(5000, size=200)]
    offsets, order = np.r_[0, sizes.cumsum()], rng.permutation(len(sizes))
    items = rng.integers(256, size=offsets[-1], dtype="u1")
    whole = pa.LargeListArray.from_arrays(offsets, items)
    array = {
        "chunks": pa.chunked_array([whole[:70], whole[70:]]),
        "nulls that hide items": pa.LargeListArray.from_arrays(
            offsets, items, mask=pa.array(np.arange(len(sizes)) % 9 == 5)
        ),
        "shuffled views": pa.LargeListViewArray.from_arrays(offsets[order], sizes[order], items),
    }[form]
    packed, peak = with_peak(lambda: bt.from_arrow(array, packed=True))
    assert bt.to_list(packed) == array.to_pylist()
    assert peak < 1.5 * held_bytes(packed)


def test_what_is_too_wasteful_to_pad_goes_both_ways():
    rows = [{"x": [[1] * 300, None]}, {"x": None}, *[{"x": [[2]]}] * 99]
    table = pa.Table.from_pylist(rows)
    with mock.patch.object(padding_limit, "_MAX_PADDED_BYTES", 100):
        with refused(ValueError, "'x'", "GiB", "packed=True"):
            bt.from_arrow(table)
        assert bt.to_arrow(bt.from_arrow(table, packed=True)).to_pylist() == rows


@cases(32, jax_count=2)
@BOTH_ROUTES
def test_a_packed_is_written_as_its_ragged_is(library, seed, make, in_parquet):
    tree = make(5)
    lists = bt.pad([tree[:2], tree[:0], tree, tree[4:]])
    padded = bt.Batch(tree=tree[1:], lists=lists, optional=bt.Masked(lists, np.arange(4) != 2))
    expected = bt.to_arrow(padded)
    for packed in (bt.to_packed(padded), bt.to_packed(padded, length=600)):
        table = bt.to_arrow(packed)
        table.validate(full=True)
        assert table.equals(expected, check_metadata=True)
    source = through_parquet(table, row_group_size=3) if in_parquet else table
    back = bt.from_arrow(source, packed=True)
    assert_is_packed_form(back, bt.from_arrow(source))
    assert listed(bt.to_list(back)) == rows_of(padded)


def test_writing_leaves_out_what_absent_rows_and_the_padding_hold(array):
    lists = bt.Packed(array([1, 2, 3, 4, 9, 9], "i4"), array([0, 1, 3, 4]))
    table = bt.to_arrow({"all": lists, "some": bt.Masked(lists, array([True, False, True]))})
    assert table.to_pydict() == {"all": [[1], [2, 3], [4]], "some": [[1], None, [4]]}


def test_writing_shares_the_items():
    table = bt.to_arrow({"x": bt.Packed(ITEMS, [0, 3, 7])})
    assert np.shares_memory(bt.from_arrow(table, packed=True).x.values, ITEMS)


def test_writing_names_offsets_that_are_spoilt():
    spoilt = bt.tree_map(lambda leaf: leaf * 2, bt.Batch(x=bt.Packed(ITEMS, [0, 3, 7])))
    with refused(ValueError, "'x'", "`offsets`", "14"):
        bt.to_arrow(spoilt)
