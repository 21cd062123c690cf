"""The pages of the manual whose examples need other people's packages."""

import pytest

from ..manual import FRAMEWORK_PAGES, run_examples
from .helpers import IGNORES_LIGHTNINGS_ADVICE


@IGNORES_LIGHTNINGS_ADVICE
# On the CPU, attention turns a jagged tensor into torch's older layout, which warns.
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors is in prototype stage")
@pytest.mark.parametrize("page", FRAMEWORK_PAGES, ids=lambda page: page.name)
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)
