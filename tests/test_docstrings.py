"""Every example in a docstring runs, and every public name has one."""

import doctest
import inspect

import numpy as np
import pytest
import torch

import batchtree as bt


def documented():
    for name in bt.__all__:
        value = getattr(bt, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__)
            continue
        yield name, value
        if inspect.isclass(value) and not issubclass(value, (Warning, bt.TypedBatch)):
            for member in dir(value):
                if not member.startswith("_"):
                    yield f"{name}.{member}", getattr(value, member)


DOCUMENTED = dict(documented())


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"bt": bt, "np": np, "torch": torch, "__name__": "example"}
    test = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, names, name, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(test)
    assert result.attempted > 0
    assert result.failed == 0
