"""Every example in a docstring runs, and every public name has one."""

import doctest

import numpy as np
import pytest
import torch

import batchtree as bt

from ..documented import DOCUMENTED


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"bt": bt, "np": np, "torch": torch, "__name__": "example"}
    test = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, names, name, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(test)
    assert result.attempted > 0
    assert result.failed == 0
