"""Every example in the README and the manual runs, and the manual builds strictly."""

import pytest

from ..documented import DOCUMENTED
from ..manual import BLOCK, FRAMEWORK_PAGES, run_examples
from ..processes import ROOT, run_python

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text()) and page not in FRAMEWORK_PAGES
]


def test_the_pages_are_found():
    # With no pages, pytest would skip the test below.
    assert {"README.md", "concepts.md", "jit.md"} <= {page.name for page in PAGES}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


def test_the_manual_builds_and_its_reference_is_whole(tmp_path):
    run_python("-m", "mkdocs", "build", "--strict", "-f", ".mkdocs.yml", "-d", tmp_path)
    page = (tmp_path / "reference/index.html").read_text()
    assert [name for name in DOCUMENTED if f'id="batchtree.{name}"' not in page] == []
