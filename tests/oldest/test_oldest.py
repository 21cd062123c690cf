"""`make test-oldest` is run by hand, so the usual suite keeps its lists from going stale."""

import re

from ..processes import ROOT
from .lacking import LACKING
from .pins import oldest_versions


def test_each_skipped_name_is_a_test():
    for names in LACKING.values():
        for name in names:
            path, function = name.partition("[")[0].split("::")
            assert f"def {function}(" in (ROOT / "tests" / path).read_text("utf-8"), name


def test_each_requirement_gives_one_version():
    versions = oldest_versions()
    assert {"numpy", "optree", "torch", "jax", "pyarrow"} <= set(versions)
    assert all(re.fullmatch(r"\d+(\.\d+)*", version) for version in versions.values())
