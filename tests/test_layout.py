"""No test module is imported: what several need is in `conftest.py` or a plain module."""

import ast

import pytest

from .processes import ROOT


def imported_tests(source):
    """The names in a module's imports that are those of test modules."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            names += [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
    return [part for name in names for part in name.split(".") if part.startswith("test_")]


@pytest.mark.parametrize(
    "source",
    [
        "from .test_x import y",
        "from ..ops.test_x import y",
        "from . import test_x",
        "import tests.ops.test_x as x",
        "def f():\n    from tests.test_x import y",
    ],
)
def test_each_form_of_import_is_seen(source):
    assert imported_tests(source) == ["test_x"]


def test_no_module_imports_a_test_module():
    found = {
        path.relative_to(ROOT).as_posix(): imported_tests(path.read_text("utf-8"))
        for path in (ROOT / "tests").rglob("*.py")
    }
    assert "tests/ops/test_index.py" in found
    assert {path: names for path, names in found.items() if names} == {}
