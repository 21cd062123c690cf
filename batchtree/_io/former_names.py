"""The private names in released pickles, for classes and functions that have moved since.

A pickle names a class by its module, and must open in every later release. So each former module
stays in `sys.modules`, and gives the names that a pickle can hold. It looks each one up only when
it is asked, since some are in modules that load at their first use.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

from .._records import spec

#: For each module that released pickles name, the names that have left it, and where each is now.
_MOVED: dict[str, dict[str, str]] = {
    "_core.comparison": {"Difference": "_ops.compare.Difference"},
    "_describe": {"Description": "_display.describe.Description"},
    "_describe.description": {"Description": "_display.describe.Description"},
    "_describe.statistics": {"Statistics": "_display.statistics.Statistics"},
    "_ops.compare": {"Diff": "_display.diff.Diff"},
    "_records.spaces": {
        name: f"_records.spec.{name}" for name, x in vars(spec).items() if callable(x)
    },
    "_transforms": {"_At": "_ops.transforms._At", "_Composed": "_ops.transforms._Composed"},
    "_tree": {},  # Python imports a package on its way to a module in it.
    "_tree.namedtuples": {"named_tuple": "_core.named_tuple"},
    "_tree.protocol": {"_ByText": "_core.ComparedByText"},
}


def keep_former_names() -> None:
    """Let the former modules give the moved names, making each module that does not exist."""
    for former in _MOVED:
        full_name = f"batchtree.{former}"
        module = sys.modules.setdefault(full_name, ModuleType(full_name))
        vars(module)["__getattr__"] = partial(_moved_object, former)


def _moved_object(former: str, name: str) -> object:
    if name not in _MOVED[former]:
        raise AttributeError(f"module 'batchtree.{former}' has no attribute {name!r}")
    module, _, new_name = _MOVED[former][name].rpartition(".")
    return getattr(import_module(f"batchtree.{module}"), new_name)
