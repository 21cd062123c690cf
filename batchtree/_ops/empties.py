"""The `empty` argument of `reduce` and `lists.take`: what a result is where there was no item.

Two masks over the results have names of their own:

    found      The results that an item has gone into.
    required   The results that must be found; None for all. A list that is itself absent, or
               padding, may well be empty.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes
from .._backends.dtypes import Array
from .._core import Fill, Masked, Path, Tree


class Empties:
    """The `empty` argument: what a result holds where there was no item to make it from.

    Args:
        empty: None, a scalar, `{path: scalar}` or "mask".
        tree: The input, which those paths lead into.
        op: The reduction, for errors; None if items are picked by position, as in `lists.take`.
        offsets: If the results are the items of a Packed, its offsets, on the host.
    """

    def __init__(self, empty: Any, tree: Tree, op: str | None, offsets: Array = None) -> None:
        #: Whether such a result is absent. It then holds zeros, and nothing raises.
        self.masks = isinstance(empty, str) and empty == "mask"
        if self.masks:
            empty = None
        # A Fill gives a scalar only to fields of its sort, such as numbers. But if there is only
        # one field, the scalar is surely meant for that.
        is_scalar = empty is not None and not isinstance(empty, Mapping)
        if is_scalar and core.is_leaf(core.inside_wrappers(tree)):
            empty = {(): empty}
        self.fill = Fill(empty, tree)
        self.op = op
        self.offsets = offsets
        # The last masks to pass `check`. The fields of a list share theirs, so a GPU is read once.
        self._passed_found: Any = None
        self._passed_required: Any = None

    def check(self, found: Array, required: Array | None, path: Path, like: Any) -> bool:
        """Raise if a `required` result was not `found`, and `empty` has no value for `path`.

        Returns False, with nothing checked, if a mask or the field's array `like` is traced.
        """
        if self.masks:
            return True
        if backends.is_traced(found) or backends.is_traced(like) or backends.is_traced(required):
            return False
        has_passed = found is self._passed_found and required is self._passed_required
        if has_passed or self.fill.covers(path):
            return True
        is_lacking = np.asarray(core.keep_present(~backends.host(found), required))
        if is_lacking.any():
            raise self._no_item_error(np.argwhere(is_lacking)[0].tolist(), path)
        self._passed_found, self._passed_required = found, required
        return True

    def _no_item_error(self, index: list[int], path: Path) -> ValueError:
        """The error for the result at `index`."""
        if self.offsets is not None:  # Name the list, and the position in it.
            row = int(self.offsets.searchsorted(index[0], "right")) - 1
            index = [row, index[0] - int(self.offsets[row])]
        in_row = ""
        if len(index) == 1:
            in_row = f" in row {index[0]}"
        elif len(index) > 1:
            in_row = f" in row {tuple(index)}"
        return ValueError(self._message(path, in_row))

    def _message(self, path: Path, in_row: str = "") -> str:
        if self.op is None:
            what = f"no item at the position asked for{in_row}"
        else:
            what = f"an empty list (or only absent items){in_row}, which has no {self.op}"
        function = "bt.lists.take" if self.op is None else "bt.reduce"
        return (
            f"{core.show(path)} has {what}. Say what that should give with `empty=`, in {function}."
        )

    def checked(self, result: Tree, found: Array, required: Array | None, path: Path) -> Tree:
        """`result` after a `check` that traces too: torch raises as it runs, and JAX spoils it."""
        like = core.flatten(result).leaves[-1]  # The array itself, or the marker of a wrapper.
        if self.check(found, required, path, like) or self.fill.covers(path):
            return result
        is_lacking = core.keep_present(~backends.to_library_of(found, like), required)
        return core.spoiled(result, core.refuse_traced(is_lacking, self._message(path)))

    def masked(self, result: Tree, found: Array) -> Tree:
        """`result` as a Masked, which is absent where nothing was `found`."""
        found = backends.to_library_of(found, core.leaf_for_markers((result, found)))
        return core.collapse_masked(core.make_masked(result, found))

    def filled_leaf(self, result: Any, found: Array, required: Array | None, path: Path) -> Array:
        """`result` after a `check`, with the value of `empty` where nothing was `found`.

        With no such value it gets zeros there. Traced floats get NaN, in place of the check.
        """
        result = backends.as_array(result)
        if self.fill.covers(path):
            return core.keep_present(result, found, self.fill.value(path, result))
        if self.check(found, required, path, result):
            return core.keep_present(result, found)
        if dtypes.kind(backends.dtype_name(result)) in "fc":
            return core.keep_present(result, found, math.nan)
        return self.checked(core.keep_present(result, found), found, required, path)

    def unfilled_leaf(self, result: Any, path: Path) -> Array:
        """`filled_leaf` if all results were found. A value that they cannot hold still raises."""
        result = backends.as_array(result)
        if self.fill.covers(path):
            self.fill.value(path, result)
        return result

    def filled_in(self, items: Tree, found: Array, wanted: Array | None) -> Tree:
        """`filled_leaf` for a tree of picked `items`, which are zeros where none was `found`.

        `wanted` is the `required` mask. Where no item was found, an inner list stays empty and an
        optional field stays absent. But if the items themselves are optional, `empty` is valid.
        """
        if self.masks:
            return self.masked(items, found)

        def fill_leaf(leaf: Any, path: Path) -> Any:
            if not self.fill.covers(path) and self.check(found, wanted, path, leaf):
                return leaf  # It has its zeros already.
            return self.filled_leaf(leaf, found, wanted, path)

        def fill_wrapper(node: Any, path: Path) -> Tree:
            is_root = node is items
            if core.kind_of(node).holds_lists:
                return self.checked(node, found, wanted, path)
            if not is_root:
                return node
            self.check(found, wanted, path, node.valid)
            values = node.values
            if values is None and self.fill.covers(path):
                values = zero_values(node)
            if not core.is_leaf(values):
                return node
            valid = node.valid | ~core.broadcastable(backends.as_array(found), node.valid)
            return core.rewrap(node, fill_leaf(values, path), valid)

        return core.map_tree(items, wrapper=fill_wrapper, leaf=fill_leaf)


def zero_values(node: Masked) -> Array:
    """Float zeros, as the values of a Masked that has none, and so no dtype either."""
    valid = backends.as_array(node.valid)
    backend = backends.of(valid)
    return backend.full(valid.shape, None, valid, backend.default_dtype("f"))
