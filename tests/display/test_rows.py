"""The table of the first rows, against the records that a tree was made from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import batchtree as bt

from ..trees import cases, packed_form, random_schema, random_tree, rows_of
from .page import Page, first_rows

CHATS = [
    {
        "messages": [{"role": "user", "content": "Why? " * 20}, {"role": "bot", "content": "So."}],
        "tokens": [1, 2],
        "meta": {"lang": "en"},
        "task": bt.Static("chat"),
    },
    {"messages": [], "tokens": [], "meta": {"lang": ""}, "score": 0.5, "task": bt.Static("chat")},
]


def test_a_chat_reads_as_its_records():
    messages = CHATS[0]["messages"]
    expected = [
        {"": "0", "meta.lang": "en", "score": "--", "tokens": "[1, 2]", "messages": messages},
        {"": "1", "meta.lang": "''", "score": "0.5", "tokens": "[]", "messages": "[]"},
    ]
    chats = bt.collate(CHATS)
    assert first_rows(chats) == first_rows(bt.to_packed(chats)) == expected
    assert list(first_rows(chats)[0]["messages"][0]) == ["role", "content"]
    assert {"": "0", **first_rows(chats[0])} == expected[0]


def words_in(value):
    """Every value and every gap, in any order."""
    if isinstance(value, (dict, list, tuple)):
        parts = value.values() if isinstance(value, dict) else value
        return sorted(word for part in parts for word in words_in(part))
    if isinstance(value, str):
        return sorted(value.translate(dict.fromkeys(b"[]',", " ")).split())
    return ["--" if value is None else f"{value:g}" if type(value) is float else str(value)]


@cases(60)
def test_random_rows_have_all_their_values_and_no_padding(library, seed):
    rng = np.random.default_rng(seed)
    kinds = ("array", "batch", "tuple", "ragged", "masked", "text")
    tree = random_tree(rng, random_schema(rng, kinds), (3,), library, width=2)
    for form in (tree, packed_form(rng, tree)):
        for i, record in enumerate(rows_of(tree)):
            (shown,) = first_rows(form[i : i + 1])
            assert shown.pop("") == "0"
            assert words_in(shown) == words_in(record)


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()], ids=str)
def test_long_text_is_folded_and_then_cut_with_a_count(dtype):
    texts = ["x" * 200, "x" * 250, "a\n" * 6, "x" * 10**5]
    whole, folded, lines, cut = [x["t"] for x in first_rows(bt.Batch(t=np.array(texts, dtype)))]
    assert whole == texts[0]
    assert folded == "x" * 200 + "… 50 more characters" + "x" * 50
    assert lines == "a\na\na\na… 5 more characters\na\na\n"
    assert cut.endswith(f"… {10**5 - cut.count('x'):,} more characters")


def test_what_is_left_out_is_counted():
    tree = bt.collate([{"ids": list(range(1000)), "turns": [{"n": i} for i in range(50)]}] * 9)
    rows = first_rows(tree)
    assert [row[""] for row in rows] == list("01234")
    assert "first 5 of 9" in Page(tree).texts
    *ids, rest = rows[0]["ids"].strip("[]").split(", ")
    assert (ids, rest) == (list(map(str, range(len(ids)))), f"… {1000 - len(ids)} more items")
    assert rows[0]["turns"] == [[{"n": str(i)} for i in range(6)], "… 44 more items"]
    wide = first_rows(bt.Batch(group={f"f{i}": [1, 2] for i in range(500)}))
    assert list(wide[0])[17:] == ["… 484 more fields"]


def test_a_long_field_leaves_room_for_the_others():
    tree = bt.Batch(a=["x" * 10**6] * 5, b=["y" * 1000] * 5, c=range(5))
    assert [(row["b"].count("y"), row["c"]) for row in first_rows(tree)][-1] == (1000, "4")


def test_further_axes_are_lists_and_images_are_named():
    grid = bt.Ragged(np.arange(8).reshape(2, 2, 2), [[1, 2], [0, 1]])
    assert [row["values"] for row in first_rows(grid)] == ["[[0], [2, 3]]", "[[], [6]]"]
    assert first_rows(bt.Batch(x=np.ones((1, 8, 8, 3), np.uint8)))[0]["x"] == "<uint8 (8, 8, 3)>"


def test_a_window_of_steps_is_a_table():
    steps = bt.Batch(done=[False, True, False], t=[0, 1, 2])
    (row,) = first_rows(bt.windows(steps, [1], before=1, after=1, ends="done"))
    lines = [(line["done"], line["t"]) for line in row["values"]]
    assert lines == [("False", "0"), ("True", "1"), ("--", "")]


ODD_TEXT = {
    "<script>x</script>&lt;": "<script>x</script>&lt;",
    "\x00\x1b[0m\r\u202e": r"\x00\x1b[0m\r\u202e",
    "\ud800": r"\ud800",
    "$a$ \\(b\\)\n\tc": "$a$ \\(b\\)\n\tc",
}


@pytest.mark.parametrize("text", ODD_TEXT, ids=ascii)
def test_text_stays_text(text):
    tree = bt.collate([{text: text, "list": [{text: [text]}], "long": "." * 300 + text}] * 2)
    row = first_rows(tree)[0]
    assert row[repr(text)] == ODD_TEXT[text]
    assert row["list"] == [{repr(text): repr([text])}]
    assert row["long"].endswith(ODD_TEXT[text])
    for value in (tree, tree[0], bt.describe(tree)):
        assert Page(value).html.startswith('<div class="batchtree tex2jax_ignore mathjax_ignore">')


def test_no_table_without_values_to_read():
    seen = []
    jax.jit(lambda b: seen.append(first_rows(b)))(bt.Batch(x=jnp.ones(2)))
    jax.jit(lambda x: seen.append(first_rows(bt.Batch(x=x, y=["a"]))))(jnp.ones(1))
    assert seen == [None, [{"": "0", "x": "<traced>", "y": "a"}]]
    assert first_rows(bt.Batch()) is first_rows(bt.Batch(x=[])) is None
