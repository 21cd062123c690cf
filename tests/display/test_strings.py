"""The summary of text in the HTML, against collections.Counter."""

from collections import Counter

import numpy as np
import pytest

import batchtree as bt

from .page import Page


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()], ids=str)
def test_the_figures_are_those_of_the_present_strings(dtype):
    rng = np.random.default_rng(0)
    words = rng.choice(["a", "naïve", "the end"], (40, 5), p=[0.6, 0.3, 0.1]).astype("U20")
    lengths, valid = rng.integers(6, size=40), rng.random((40, 5)) < 0.8
    is_present = valid & (np.arange(5) < lengths[:, None])
    counts = Counter(words[is_present].tolist())
    words[~is_present] = "stale and longer"
    tree = bt.Ragged(bt.Masked(words.astype(dtype), valid), lengths)
    expected = [f"3 distinct in {counts.total()} strings"]
    for word, count in counts.most_common():
        expected += [repr(word), f"{count / counts.total():.0%}"]
    for page in (Page(tree), Page(bt.to_packed(tree))):
        assert page.texts[page.texts.index(expected[0]) :][:7] == expected
        assert page.texts[page.texts.index("7 chars") - 1] == "1"
        assert "stale" not in page.html


def test_other_objects_are_counted_apart():
    texts = Page(bt.Batch(x=np.array(["a", 1, None, "a"], object))).texts
    assert "1 distinct in 2 strings, beside 2 other values" in texts
    assert "distinct" not in Page(bt.Batch(x=np.array([1, {}], object))).html


def test_a_sample_is_marked_and_spans_the_field():
    texts = Page(bt.Batch(x=np.repeat(np.array(["a", "bb"], object), [150_000, 50_000]))).texts
    at = texts.index("2 distinct in 16,384 strings*")
    assert texts[at + 1 : at + 5] == ["'a'", "75%*", "'bb'", "25%*"]
    assert {"1*", "2* chars"} <= set(texts)


def test_a_sample_of_long_strings_is_small_and_marked():
    long = np.repeat(np.array(["a" * 10**5, "b" * 10**5], object), 500)
    assert "2 distinct in 42 strings*" in Page(bt.Batch(x=long)).texts


def test_many_fields_of_text_get_smaller_samples():
    words = np.array(["a"] * 2000, object)
    texts = Counter(Page(bt.Batch({f"f{i}": words for i in range(20)})).texts)
    assert texts["1 distinct in 2,000 strings"] == 12
    assert texts["1 distinct in 1,024 strings*"] == 8
