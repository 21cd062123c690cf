"""Each misuse of a function raises an error that says what is wrong."""

import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree import Batch

B = Batch(x=np.arange(3), y={"z": np.zeros((3, 2), np.float32)})
R = bt.pad([[1, 2], [3], []])
ERRORS = [
    (lambda: bt.cat(B), TypeError, r"cat\(\[first, second\]\)"),
    (lambda: bt.cat([B, B], missing="zero"), ValueError, "`missing` must be one of"),
    (lambda: bt.cat([B, bt.to_torch(B)]), TypeError, "'x' is a numpy value in input 0 but a torch"),
    (lambda: bt.stack([{"x": np.ones(1)}, {"x": torch.ones(1)}]), TypeError, "'x' is a numpy"),
    (lambda: bt.stack([B, B[:2]]), ValueError, r"'x' has shape \(3,\) in input 0 but \(2,\)"),
    (lambda: bt.cat([B, bt.update(B, x=R)]), ValueError, r"'x' is an array.*a Ragged.*bt\.pad"),
    (lambda: bt.cat([R, R], axis=1), ValueError, "batch shape"),
    (lambda: bt.stack([B, B.y], axis=1), ValueError, "Filling needs axis=0"),
    (lambda: bt.stack([(1, 2), (1,)]), ValueError, "tuple of 2.*tuple of 1"),
    (lambda: bt.set_rows(B, [0, -3], B[:2]), ValueError, "more than once"),
    (lambda: bt.set_rows(B, 0, {"x": 1}), ValueError, "'y' is in the tree but not in `value`"),
    (lambda: bt.set_rows(B, 0, {"xx": 1}), KeyError, "Did you mean 'x'"),
    (lambda: bt.set_rows(B, [0, 1], B), ValueError, r"'x' has shape \(3,\).*\(2,\)"),
    (lambda: bt.set_rows(R, 0, bt.pad(np.arange(3))), ValueError, "room for 2.*a list of 3"),
    (lambda: bt.set_rows(np.array(["a"]), 0, "abc"), ValueError, "cannot hold"),
    (lambda: bt.set_rows(B.x, 0, bt.Masked(1, False)), ValueError, "a Masked in `value`"),
    (lambda: bt.where([1, 0, 1], B, B), TypeError, "booleans"),
    (lambda: bt.where([True, False], B, B), ValueError, r"condition of shape \(2,\)"),
    (lambda: bt.split(B, 0), ValueError, "`size` must be at least 1"),
    (lambda: bt.split(B, 1.5), TypeError, "`size` must be an integer"),
    (lambda: bt.split(B, 1, last="pad"), ValueError, "`last` must be one of"),
    (lambda: bt.split(B, 1, rng=True), TypeError, "`rng` must be"),
    (lambda: bt.shuffle(B, None), TypeError, "`rng` must be"),
    (lambda: bt.chunk(B, 0), ValueError, "`n` must be at least 1"),
    (lambda: bt.reshape(B, (2, -1)), ValueError, r"\(3,\) hold 3 rows.*\(2, -1\)"),
    (lambda: bt.reshape(R, (-1,), ndim=2), ValueError, "batch shape"),
    (lambda: bt.swapaxes(B, 0, 1), ValueError, r"'x' has shape \(3,\)"),
    (lambda: bt.pad([[1, 2]], length=1), ValueError, "room for 1.*item 0 has 2.*truncate"),
    (lambda: bt.pad([1, 2]), TypeError, "item 0 is an int"),
    (lambda: bt.pad([np.uint8([1])], fill=-1), ValueError, "-1 does not fit.*uint8"),
    (lambda: bt.pad([[1]], fill=0.5), ValueError, r"0\.5 does not fit"),
    (lambda: bt.pad([[[1], [2, 3]]]), ValueError, r"bt\.collate"),
    (lambda: bt.repad({"r": R}, length=1), ValueError, "a list of 2 in 'r'"),
    (lambda: bt.repad(B, length={"x": 1}), ValueError, "'x' has 0 levels"),
    (lambda: bt.unpack([1, 2], [0, 3]), ValueError, "rise from 0 to 2"),
    (lambda: bt.unpack([1, 2], [0, 3, 2]), ValueError, "falls"),
    (lambda: bt.pack(B), TypeError, "takes a Ragged"),
    (lambda: bt.segment(B, [False, True]), ValueError, r"`ends` has shape \(2,\).*\(3,\)"),
    (lambda: bt.segment(B, [0, 1, 0]), TypeError, "booleans"),
    (lambda: bt.segment(B, [False] * 3, length=2), ValueError, "episode 0 has 3"),
    (lambda: bt.reduce(B, "sum"), TypeError, "takes a Ragged"),
    (lambda: bt.reduce(bt.pad([{"s": ["a"]}]), "max"), TypeError, "'s' has dtype object"),
    (lambda: bt.update(B, w=1), ValueError, r"'w' is a scalar.*bt\.Static.*bt\.merge"),
    (lambda: bt.update(B, {"y.w": [1]}), ValueError, r"'y\.w' has 1 rows, but the batch has 3"),
    (lambda: bt.update(B, {"x.w": B.x}), TypeError, r"'x\.w' cannot be set"),
    (lambda: bt.update(Batch(), a=[1], b=[1, 2]), ValueError, "'a' has 1 rows but 'b' has 2"),
    (lambda: bt.update(bt.pad([B[:1], B]), w=bt.pad([B.x] * 2)), ValueError, "differ in length"),
    (lambda: bt.update(bt.pad([B[:1], B]), w=[1, 2]), ValueError, r"must start with \(2, 3\)"),
    (lambda: bt.select(B, "z"), KeyError, r"Did you mean 'y\.z'"),
    (lambda: bt.drop(B, "q"), KeyError, "The fields are 'x', 'y'"),
    (lambda: bt.select(B, ["x"]), TypeError, "A path is"),
    (lambda: bt.rename(B, {"x": "y"}), ValueError, "'y' is taken"),
    (lambda: bt.rename(B, {"x": "a", "y": "a"}), ValueError, "'a' is taken"),
    (
        lambda: bt.to_dict({"a.b": 1, "a": {"b": 2}}, flat=True),
        ValueError,
        r"both be the key 'a\.b'",
    ),
    (lambda: bt.to_torch(B, dtype=torch.int32), TypeError, "must be a float dtype"),
    (lambda: bt.pad([[1, 2, 3, 4]], length=3, multiple_of=4), ValueError, "room for 3"),
    (lambda: bt.repad(R, length=1, multiple_of=4), ValueError, "room for 1"),
    (lambda: bt.pad([(1, 2), (3,)]), TypeError, "make a list of a tuple"),
    (lambda: bt.set_rows(B, 0, {"y.z": 1}), KeyError, "not paths"),
    (lambda: bt.collate([{"x": 1}], ragged="x"), ValueError, "'x' is ragged"),
    (lambda: bt.collate([{"x": 1}], optional="x.typo"), KeyError, r"'x\.typo'"),
    (lambda: torch.cat([B, B]), TypeError, r"bt\.cat"),
    (lambda: bt.compose(len, 3), TypeError, "Step 2"),
    (lambda: len(bt.at("x", lambda x: x[:1])(B)), ValueError, "'x' has 1 rows"),
]


@pytest.mark.parametrize(("call", "error", "message"), ERRORS)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
