"""The HTML of trees and tables."""

import re

import numpy as np
import pytest
import torch
from IPython.core.formatters import DisplayFormatter

import batchtree as bt

from ..trees import LIBRARIES, cases, convert, random_schema, random_tree
from .helpers import list_schema, packed_forms
from .page import Page


@cases(16)
def test_the_markup_is_sound(library, seed):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, random_schema(rng), (3,), library)
    assert set(vars(tree)) <= set(Page(tree).texts)
    assert set() < set(bt.describe(tree)) <= set(Page(bt.describe(tree)).texts)


@pytest.mark.parametrize("text", ["<script>x</script>", '"><b onclick="x', "</style>&amp;"])
def test_text_stays_text(text):
    odd = type(text, (), {"__repr__": lambda self: text})()
    tree = bt.record({text: [text]}, static=bt.Static(text), odd=odd)
    assert sum(text in shown for shown in Page(tree).texts) == 8
    assert Page(tree).plain == repr(tree)
    lists = bt.Packed(bt.Batch({text: [text]}), [0, 1])
    assert sum(text in shown for shown in Page(lists).texts) == 4
    assert text in Page(bt.describe(tree)).texts
    assert {text, f"{text!r} vs 'x'"} <= set(Page(bt.diff({text: [text]}, {text: ["x"]})).texts)


def test_notebooks_get_html_and_text():
    tree = bt.Batch(_repr_html_=[1], r=bt.pad([[1]]), m=bt.Masked([1], [True]))
    for value in (tree, tree.r, tree.m, bt.describe(tree), bt.diff(tree, {}), bt.diff(tree, tree)):
        formats, _ = DisplayFormatter().format(value)
        assert formats == {"text/plain": repr(value), "text/html": value._repr_html_()}


def test_without_the_style_sheet_the_text_stands_for_the_grid():
    tree = bt.collate([{"ids": [1, 2], "label": "a"}, {"ids": []}])
    page = Page(tree)
    assert page.plain == repr(tree)
    assert '<div class="bt-tree" style="display:none;' in page.html


def test_sizes():
    tree = bt.Batch(obs={"a": np.zeros(500), "b": torch.zeros(500, 1000)}, z=np.zeros(500, bool))
    sizes = [text for text in Page(tree).texts if re.fullmatch(r"[\d.]+ .?B", text)]
    assert sizes == ["2 MB", "4 kB", "2 MB", "500 B"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_histogram_has_the_shape_of_the_values(library):
    values = np.random.default_rng(0).normal(size=2000).astype(np.float32)
    counts = np.histogram(values, 24)[0]
    (bars,) = Page(bt.Batch(x=convert(values, library))).bars
    np.testing.assert_allclose(bars, 16 * counts[counts > 0] / counts.max(), atol=1)


def test_histograms_of_lengths_and_of_present_values():
    page = Page(bt.pad([[5], [5], [5], [5], [5, 6, 6, 6, 6, 6]], fill=1000))
    assert page.bars == [[16, 4], [16, 16]]
    assert "1000" not in page.texts


@pytest.mark.parametrize(
    "ends",
    [
        np.array([-1.7e308, 1.7e308]),
        np.array([0, 5e-324]),
        np.float16([-65504, 65504]),
        np.int8([-128, 127]),
        np.array([-(2**63), 2**63 - 1]),
        np.uint64([2**64 - 2, 2**64 - 1]),
    ],
    ids=str,
)
def test_histograms_of_extreme_values(ends):
    assert Page(bt.Batch(x=ends[[0, 0, 1]])).bars == [[16, 8]]


@cases(24)
def test_packed_lists_have_the_pictures_of_padded_ones(library, seed):
    rng = np.random.default_rng(seed)
    images = ("array", "uint8", (8, 8, 3)) if seed % 2 else None
    tree = random_tree(rng, list_schema(rng, images), (4,), library)
    expected = Page(tree)
    for page in map(Page, packed_forms(tree)):
        assert page.bars == expected.bars
        np.testing.assert_array_equal(page.images, expected.images)
        assert "NaN" not in "".join(page.texts)


def test_a_sample_spans_mapped_packed_lists_but_not_their_padding(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (2**29,))
    mapped[2**28 - 2**21 : 2**28], mapped[2**28 : 2**28 + 2**22] = 7, 9
    texts = Page(bt.Packed(mapped, [0, 1, 2**28])).texts
    assert {".lengths", "0*", "7*"} <= set(texts)


def test_nan_and_inf_are_flagged():
    assert {"2 NaN", "1 inf"} <= set(Page(bt.Batch(x=[np.nan, np.nan, -np.inf, 1])).texts)
    assert "1 NaN" in Page(bt.Batch(x=[np.nan])).texts


def test_a_sample_is_marked_and_spans_a_mapped_file(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (2**20, 2**10))
    mapped[-(2**13) :] = 7
    texts = Page(bt.Batch(x=mapped)).texts
    assert {"1.07 GB", "0*", "7*"} <= set(texts)
    assert any(text.startswith("* from a sample") for text in texts)
    assert "*" not in "".join(Page(bt.Batch(x=mapped[:64])).texts)
