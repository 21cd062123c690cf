"""Immutable batches of nested arrays, with pure functions for NumPy, torch and JAX."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import _dispatch as _dispatch
from . import lists, replay
from ._core import Batch, Masked, Packed, Ragged, Static, TypedBatch, Windows
from ._dispatch.constructors import record
from ._dispatch.indexing import index
from ._interop import install as _install_hooks
from ._interop import register
from ._io.files import load, save
from ._io.former_names import keep_former_names as _keep_former_names
from ._ops.apply import apply
from ._ops.compare import allclose, equal
from ._ops.convert import to_jax, to_numpy, to_torch
from ._ops.discounted_sum import discounted_sum
from ._ops.fields import drop, is_empty, is_numeric, partition, select
from ._ops.fill import fill
from ._ops.group import bucket, group
from ._ops.isnull import isnull
from ._ops.join import cat, stack
from ._ops.merge import merge
from ._ops.n_step import n_step
from ._ops.pad import pack, pad, unpack, unpad
from ._ops.reduce import reduce
from ._ops.repad import repad, to_packed
from ._ops.reshape import reshape, swapaxes
from ._ops.segment import segment
from ._ops.split import chunk, shuffle, split, unstack
from ._ops.to_dict import to_dict
from ._ops.transforms import at, compose, pipe
from ._ops.tree_functions import tree_flatten, tree_leaves, tree_map, tree_paths, tree_unflatten
from ._ops.update import rename, update
from ._ops.where import where
from ._ops.windows import windows
from ._ops.write import clear, set_rows
from ._records.allocate import allocate
from ._records.collate import collate, collate_columns
from ._records.spec import Spec, check, spec_of
from ._records.to_list import to_list

# The public names that load at their first use, to keep the import quick, and their modules.
# `save` is not among them: a long run must be able to save, even if the package has been upgraded.
_LAZY_MODULES = {
    "Dataset": "_io.datasets.dataset",
    "save_dataset": "_io.datasets.write",
    "describe": "_display.describe",
    "diff": "_display.diff",
    "from_arrow": "_io.arrow",
    "to_arrow": "_io.arrow",
    "distributed": "distributed",
}
if TYPE_CHECKING:
    from . import distributed
    from ._display.describe import describe
    from ._display.diff import diff
    from ._io.arrow import from_arrow, to_arrow
    from ._io.datasets.dataset import Dataset
    from ._io.datasets.write import save_dataset
else:
    # Hidden from type checkers, to which a module's `__getattr__` would make any name valid.
    def __getattr__(name: str) -> object:
        if name == "MissingFieldWarning":  # Nothing emits it, but released pickles can name it.
            return type(name, (UserWarning,), {})
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _import_module(f".{_LAZY_MODULES[name]}", __name__)
        if name not in globals():  # `distributed` is a module, so its import has put it there.
            value = getattr(module, name)
            value.__module__ = __name__  # As for the other public names, at the end of this file.
            globals()[name] = value
        return globals()[name]

    def __dir__() -> list[str]:
        return list(globals().keys() | _LAZY_MODULES.keys())


del TYPE_CHECKING  # It is no public name.

__all__ = [
    "Batch",
    "Dataset",
    "Masked",
    "Packed",
    "Ragged",
    "Spec",
    "Static",
    "TypedBatch",
    "Windows",
    "allclose",
    "allocate",
    "apply",
    "at",
    "bucket",
    "cat",
    "check",
    "chunk",
    "clear",
    "collate",
    "collate_columns",
    "compose",
    "describe",
    "diff",
    "discounted_sum",
    "distributed",
    "drop",
    "equal",
    "fill",
    "from_arrow",
    "group",
    "index",
    "is_empty",
    "is_numeric",
    "isnull",
    "lists",
    "load",
    "merge",
    "n_step",
    "pack",
    "pad",
    "partition",
    "pipe",
    "record",
    "reduce",
    "register",
    "rename",
    "repad",
    "replay",
    "reshape",
    "save",
    "save_dataset",
    "segment",
    "select",
    "set_rows",
    "shuffle",
    "spec_of",
    "split",
    "stack",
    "swapaxes",
    "to_arrow",
    "to_dict",
    "to_jax",
    "to_list",
    "to_numpy",
    "to_packed",
    "to_torch",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_paths",
    "tree_unflatten",
    "unpack",
    "unpad",
    "unstack",
    "update",
    "where",
    "windows",
]

# Each public class and function gives this package as its module. A pickled pipeline then names
# `batchtree.collate`, and outlives any move of the private modules.
for _name in __all__:
    if callable(globals().get(_name)):
        globals()[_name].__module__ = __name__
_keep_former_names()
# Last, since torch and JAX record each class under the `__module__` that it has by then.
_install_hooks()
