"""A plain `load` sees damage, and no file holds what its tree marks as absent."""

import datetime
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch

import batchtree as bt
from batchtree import replay
from batchtree._io.files import arrays

from ..trees import cases, packed_form, rows_of
from .helpers import exactly

SECRET = 0x5EC2E7


def has_secret(content):
    return np.int32(SECRET).tobytes() in content or b"secret" in content


def checkpoint(to):
    steps = to(bt.collate([{"x": 1.5, "words": ["a", "b"]}, {"x": None, "words": []}]))
    buf = replay.extend(replay.create(steps[0], 4, prioritized=True), steps)
    return bt.record(steps=steps, buffer=buf)


@pytest.mark.parametrize("options", [{}, {"mmap": True}], ids=str)
def test_no_flipped_bit_gives_other_values(to, options, tmp_path):
    path = tmp_path / "file"
    bt.save(checkpoint(to), path)
    content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    data_start = 8 + int.from_bytes(content[:8], "little")
    for at in [*rng.integers(0, data_start, 60), *range(data_start, len(content))]:
        damaged = bytearray(content)
        damaged[at] ^= 1 << rng.integers(8)
        (tmp_path / "damaged").write_bytes(damaged)
        try:
            bt.save(bt.load(tmp_path / "damaged", **options), tmp_path / "copy")
        except ValueError:
            refused += 1
        else:
            assert (tmp_path / "copy").read_bytes() == content
    assert refused >= len(content) - data_start


def test_a_loaded_tree_no_longer_depends_on_its_file(tmp_path):
    bt.save({"x": np.arange(5000)}, tmp_path / "file")
    loaded = bt.load(tmp_path / "file")
    with open(tmp_path / "file", "r+b") as file:
        file.write(bytes(9000))
    assert loaded.x.tolist() == list(range(5000))


def hidden():
    """Trees with a secret in each sort of padding."""
    values, flags = np.int32([5, SECRET]), [True, False]
    long = np.zeros(SECRET + 1, bool)
    return {
        "Masked": bt.Masked(values, flags),
        # A pickle would take padding that holds only the secret for a fill.
        "Ragged": bt.Ragged(np.int32([[5, SECRET, 6]]), [1]),
        "Packed": bt.Packed(np.int32([5, SECRET, 6]), [0, 1]),
        "strings": bt.Masked(["a", "secret"], flags),
        "text": bt.Masked(np.array([b"a", b"secret"]), flags),
        "records": bt.Masked({"a": values, "b": (values,)}, flags),
        "an absent list": bt.Masked(bt.Ragged(values[:, None], [1, 1]), flags),
        "an absent Packed list": bt.Masked(bt.Packed(values, [0, 1, 2]), flags),
        "an absent list's length": bt.Masked(bt.Packed(long, [0, 0, SECRET]), flags),
        "a value in a padded place": bt.Ragged(bt.Masked(values[None], [[True, True]]), [1]),
        "an absent window": bt.Masked(bt.windows(values, [0, 1], ends=[]), flags),
    }


@pytest.mark.parametrize("name", hidden())
def test_no_file_holds_what_is_absent(to, name, tmp_path):
    tree = to(hidden()[name])
    bt.save(tree, tmp_path / "file")
    bt.save_dataset([tree], tmp_path / "shards")
    assert bt.equal(bt.load(tmp_path / "file"), tree)
    assert bt.equal(bt.Dataset(tmp_path / "shards")[:], tree)
    (tmp_path / "pickle").write_bytes(pickle.dumps(tree))
    torch.save(tree, tmp_path / "checkpoint")
    assert bt.equal(pickle.loads((tmp_path / "pickle").read_bytes()), tree)
    table = bt.to_arrow(tree)
    with pa.ipc.new_file(tmp_path / "table", table.schema) as file:
        file.write(table)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if has_secret(path.read_bytes())] == []


@pytest.mark.parametrize("value", [SECRET, np.int32(SECRET), "secret", datetime.date(2020, 1, 2)])
def test_an_absent_scalar_is_not_saved(value, tmp_path):
    for saved, name in (
        (value, "file"),
        (type(value)(1, 1, 1) if hasattr(value, "year") else value * 2, "other"),
    ):
        bt.save(bt.Masked(saved, False), tmp_path / name)
    assert (tmp_path / "file").read_bytes() == (tmp_path / "other").read_bytes()
    assert bt.to_list(bt.load(tmp_path / "file")) is None
    assert pickle.dumps(bt.Masked(value, False)) == pickle.dumps(bt.Masked(saved, False))


@cases(16, 2)
def test_the_file_does_not_depend_on_the_padding(make, rng, tmp_path, monkeypatch):
    tree = packed_form(rng, make(5))
    bt.save(tree, tmp_path / "file")
    loaded = bt.load(tmp_path / "file")
    assert rows_of(loaded) == rows_of(tree)
    assert exactly(pickle.loads(pickle.dumps(tree))) == exactly(loaded)
    # The generated padding holds NaN, or values that are not zero.
    padded = bt.repad(loaded)
    bt.save(padded, tmp_path / "padded")
    assert exactly(bt.load(tmp_path / "padded")) == exactly(padded)
    monkeypatch.setattr(arrays, "_PIECE", 8)  # A large array is zeroed piece by piece.
    bt.save(tree, tmp_path / "in pieces")
    assert (tmp_path / "in pieces").read_bytes() == (tmp_path / "file").read_bytes()
