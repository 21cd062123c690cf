"""Every example in the README and the manual runs, and the manual builds strictly."""

import doctest
import re
import sys
import types

import pytest

from ..documented import DOCUMENTED
from ..processes import ROOT, run_python

BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(p.read_text())
]


def test_the_pages_are_found():
    # With no pages, pytest would skip the test below.
    assert {"README.md", "concepts.md", "jit.md"} <= {page.name for page in PAGES}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")  # torch.compile imports the module of what it traces.
    monkeypatch.setitem(sys.modules, "example", module)
    names = vars(module)
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        test = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
        test.globs = names  # Not a copy, so that later blocks see what this one defines.
        result = doctest.DocTestRunner(verbose=False).run(test, clear_globs=False)
        assert (result.failed, result.attempted > 0) == (0, True)


def test_the_manual_builds_and_its_reference_is_whole(tmp_path):
    run_python("-m", "mkdocs", "build", "--strict", "-f", ".mkdocs.yml", "-d", tmp_path)
    page = (tmp_path / "reference/index.html").read_text()
    assert [name for name in DOCUMENTED if f'id="batchtree.{name}"' not in page] == []
