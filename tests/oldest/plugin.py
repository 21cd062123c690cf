"""The pytest plugin of `make test-oldest`: it checks the versions, and skips what they lack."""

import re
from importlib.metadata import version

import pytest
from packaging.version import Version

from .lacking import COMPILER, LACKING
from .pins import oldest_versions


def pytest_configure(config):
    # `torch.export.register_dataclass` calls a function that torch itself has deprecated.
    config.addinivalue_line("filterwarnings", "ignore:.*_register_pytree_node::torch._export.utils")
    for package, oldest in oldest_versions().items():
        installed = Version(version(package)).public  # Without a build's label, such as `+cpu`.
        if Version(installed) != Version(oldest):
            raise pytest.UsageError(f"{package} is {installed} here, but the oldest is {oldest}.")


def pytest_collection_modifyitems(items):
    reasons = {pattern_of(name): reason for reason, names in LACKING.items() for name in names}
    for item in items:
        if "compiler" in item.fixturenames:
            item.add_marker(pytest.mark.skip(reason=COMPILER))
        for pattern, reason in reasons.items():
            if pattern.fullmatch(item.nodeid):
                item.add_marker(pytest.mark.skip(reason=reason))


def pattern_of(name):
    any_parameters = r"(\[.*\])?"
    return re.compile("tests/" + re.escape(name).replace(r"\*", ".*") + any_parameters)
