"""What was released stays: the names, their signatures, and what users have pickled."""

import inspect
import pickle
from pathlib import Path

import numpy as np

import batchtree as bt

from .test_docstrings import DOCUMENTED

HERE = Path(__file__).parent


def signature(value):
    """The parameters, unannotated; nothing for a property, or a class that users do not call."""
    value = getattr(value.fget, "__wrapped__", None) if isinstance(value, property) else value
    if value is None or value in (bt.Spec, bt.MissingFieldWarning):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def public_api():
    return [f"{name}{signature(value)}" for name, value in sorted(DOCUMENTED.items())]


def test_names_and_signatures_are_pinned():
    assert public_api() == (HERE / "public_api.txt").read_text().splitlines()


def test_nothing_else_is_exposed():
    assert sorted(name for name in dir(bt) if not name.startswith("_")) == sorted(bt.__all__)


def test_a_released_pickle_opens():
    batch, spec, pipeline = pickle.loads((HERE / "fixtures/released.pickle").read_bytes())
    records = [
        {"id": 1, "pair": (0.5, "a"), "task": bt.Static("reach"), "tokens": [1, 2]},
        {"id": None, "pair": (1.5, "b"), "task": bt.Static("reach"), "tokens": []},
    ]
    assert bt.to_list(batch) == records
    assert bt.collate(records, spec) == batch
    np.testing.assert_array_equal(pipeline(records).pair[0], [-0.5, -1.5])
