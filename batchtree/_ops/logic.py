"""`&` and `|` on optional bools, as in pandas and Polars.

An absent bool is unknown, so a result is absent only if the unknown could change it: absent `|`
true is true, and absent `&` false is false. With the three values ordered as numbers,

    false 0  <  unknown 1  <  true 2

`|` is the larger of its operands, and `&` the smaller.
"""

from collections.abc import Callable
from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._core import Path, Tree
from .broadcast import Kernel, map_broadcast
from .layout import Layout

_UNKNOWN, _TRUE = 1, 2


def map_logic(symbol: str, kernel: Kernel, trees: list[Tree]) -> Tree:
    """`map_broadcast` for `&` or `|`. `kernel` serves the fields that have no optional bools."""
    coded_paths: list[set[Path]] = [set(), set()]
    coded = [_coded(tree, (), paths.add) for tree, paths in zip(trees, coded_paths)]

    def combine(arrays: list[Any], layout: Layout | None, path: Path) -> Tree:
        are_coded = [core.is_under(path, paths) for paths in coded_paths]
        if not any(are_coded):
            return kernel(arrays, layout, path)
        code = arrays[are_coded.index(True)]
        plain_arrays = [x for x, is_coded in zip(arrays, are_coded) if not is_coded]
        if any([backends.dtype_name(x) != "bool" for x in plain_arrays]):
            # Beside integers the operator works on bits, none of which an unknown would leave sure.
            flags = [x == _TRUE if is_coded else x for x, is_coded in zip(arrays, are_coded)]
            values = kernel(flags, layout, path)
            valid = backends.of(code).broadcast_to(code != _UNKNOWN, values.shape) | False
            return core.make_masked(values, valid)
        a, b = [x if is_coded else _code_of(x, code) for x, is_coded in zip(arrays, are_coded)]
        takes_a = a > b if symbol == "|" else a < b
        result = backends.of(code).where(takes_a, a, b)
        return core.make_masked(result == _TRUE, result != _UNKNOWN)

    return map_broadcast(combine, coded)


def _code_of(flags: Any, like: Array) -> Array:
    flags = backends.to_library_of(flags, like)
    return backends.of(like).astype(flags, "int8") * _TRUE


def _coded(tree: Tree, path: Path, note: Callable[[Path], None]) -> Tree:
    """The tree with each Masked of bools as a plain array of codes. `note` is told their paths."""

    def visit(node: Any, path: Path) -> Tree:
        inner = core.inside_wrappers(node)
        holds_bools = inner is None or (
            core.is_leaf(inner) and backends.dtype_name(inner) == "bool"
        )
        if not (holds_bools and _is_only_masked(node)):
            return core.rewrap(node, _coded(node.values, path, note), core.marker_of(node))
        note(path)
        node = core.collapse_masked(node)
        core.require_marker_dtype(core.MASKED, node.valid, path)
        flags = backends.as_array(node.valid if inner is None else inner)
        return core.keep_present(_code_of(flags, flags), backends.as_array(node.valid), _UNKNOWN)

    return core.map_tree(tree, path, wrapper=visit)


def _is_only_masked(node: Any) -> bool:
    """Whether the wrappers from here on are each a Masked. The repeats of a Windows are known."""
    while core.is_kind(node, core.MASKED):
        node = node.values
    return not isinstance(node, core.Wrapper)
