"""The nodes' attributes and methods. Their docstrings are with the classes, in `_core`."""

import sys
from collections.abc import Iterator
from typing import Any, Literal

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array, Shape
from .._core import Batch, Container, Faults, Fill, Masked, Packed, Path, Ragged, Windows, Wrapper
from .._display.html import render_html
from .._display.text import render_text
from .._ops.convert import move_tree, pin_tree
from .._ops.index import is_path, iterate_rows, read_path, select_rows
from .arrays.call import HOW_TO_GO_ON
from .arrays.table import ROWS
from .attach import attach
from .indexing import index_wrapper
from .replacing import key_for


@attach(Container, "__getitem__")
def _get_item(self: Container, key: Any) -> Any:
    if isinstance(key, (str, tuple)) and is_path(key):
        return read_path(self, key)
    return select_rows(self, key)


@attach(Wrapper, "__getitem__")
def _get_wrapper_item(self: Wrapper, key: Any) -> Any:
    if isinstance(key, (str, tuple)) and is_path(key):
        return read_path(self, key)
    return index_wrapper(self, key)


@attach(Container, "__len__")
def _length(self: Container) -> int:
    return core.length_of(core.flatten(self))


@attach(Container, "__iter__")
def _iterate(self: Container) -> Iterator[Any]:
    try:
        return iterate_rows(self)
    except (TypeError, ValueError) as error:
        # Lightning guesses a batch's size by iterating it, down to a record, which has no rows.
        if "lightning_utilities" in sys.modules:
            error.add_note("In Lightning, give the size: self.log(..., batch_size=len(batch)).")
        raise


@attach(Container, "__contains__")
def _has_field(self: Container, path: object) -> bool:
    if not isinstance(path, (str, tuple)):
        raise TypeError(f"`in` tests for a field, so it takes a path; got {path!r}.")
    return bool(core.find_path(self, path))


@attach(Batch, "shape")
def _shape(self: Batch) -> Shape:
    return core.shared_shape(self)


@attach(Batch, "__getattr__")
def _missing_field(self: Batch, name: str) -> Any:
    """Python calls this only for a name that is neither a field nor an attribute."""
    if name.startswith("_"):  # Libraries probe for these all the time.
        raise AttributeError(f"There is no field '{name}'.")
    key = key_for(self, name)  # `dataclasses` reads a field named "shape" as "[shape]".
    if key is None:
        raise AttributeError(core.unknown_path(name, self.__dict__))
    return self.__dict__[key]


@attach(Wrapper, "__getattr__")
def _missing_attribute(self: Wrapper, name: str) -> Any:
    """Python calls this only for a name that is neither a child nor an attribute."""
    key = key_for(self, name)  # `dataclasses` reads a Windows' third child as "[before]".
    if key is not None:
        return self.__dict__[key]
    hint = ""
    if isinstance(self, Packed) and name in ("dense", "mask", "max_len"):
        hint = f" {core.PAD_FIRST}"
    elif "values" in self.__dict__ and core.find_path(self, (name,)) is not None:
        hint = f" Read the field inside it with [{name!r}]."
    elif name == "dtype":
        hint = " Its items are no arrays. Read a field of them, as in r[path]."
    elif not name.startswith("_") and "values" in self.__dict__:
        hint = _hint_for_array_method(self, name)
    raise AttributeError(f"A {type(self).__name__} has no attribute '{name}'.{hint}")


def _hint_for_array_method(node: Wrapper, name: str) -> str:
    """The advice for an attribute that the node's array has, as a layer may ask for `dim`."""
    values = core.inside_wrappers(node)
    if not (backends.is_array(values) and hasattr(type(values), name)):
        return ""
    if name in ("view", "reshape", "flatten", "transpose", "permute"):
        return (
            " For a layer that needs the padded array, use `.dense()`. For all the items as one "
            "array, use bt.pack. Losses take lists as they are."
        )
    hint = ""
    if name in ("sort", "argsort", "topk") and isinstance(node, core.LISTS):
        hint = " To sort each list, use bt.lists.sort."
    if backends.of(values) is backends.TORCH and any([name in row.torch.split() for row in ROWS]):
        hint += f" Within items, call torch.{name}." if hint else f" Call torch.{name} on it."
    return hint or f" {HOW_TO_GO_ON}"


@attach(Container, "to")
def _to(self: Container, device: Any = None, dtype: Any = None, non_blocking: bool = False) -> Any:
    return move_tree(self, device, dtype, non_blocking)


@attach(Container, "pin_memory")
def _pin_memory(self: Container) -> Any:
    return pin_tree(self)


@attach(Container, "__repr__")
def _as_text(self: Container) -> str:
    return render_text(self)


@attach(Container, "__dir__")
def _attribute_names(self: Container) -> list[str]:
    # Only what can follow a dot. The other fields complete after `["`.
    return [name for name in object.__dir__(self) if name.isidentifier()]


@attach(Container, "_repr_html_")
def _as_html(self: Container) -> str:
    return render_html(self)


@attach(Container, "_ipython_key_completions_")
def _all_paths(self: Container) -> list[str]:
    return [core.dotted(path) for path in core.all_paths(self)]


@attach(Ragged, "max_len")
def _width(self: Ragged) -> int:
    return core.max_len(self)


@attach(Ragged, "mask")
def _mask(self: Ragged) -> Array:
    return core.present_in(self)


@attach(Ragged, "dense")
@backends.ignores_strict_modes
def _dense_lists(
    self: Ragged, fill: Any = 0, side: Literal["right", "left"] = "right"
) -> tuple[Any, Any]:
    """The values with `fill` in their padding, which goes on `side`, and the mask of the items."""
    core.require_choice("side", side, ("right", "left"))
    faults = Faults(self)  # On JAX, the lists whose traced lengths are bad. They must give NaN.
    filler = Fill(fill, self)
    mask = core.present_in(self)
    if backends.is_array(self.values):  # It needs no walk, and no second mask.
        values = core.keep_present(self.values, mask, filler.value((), self.values))
    else:
        values = core.fill_absent(self, filler).values
    values = faults.spoil(values)
    width = mask.shape[-1]
    if side == "right" or width == 0:
        return values, mask
    # A rotation by the length carries the padding round to the front.
    lengths = backends.as_array(self.lengths)
    positions = (backends.of(lengths).arange(width, lengths) + lengths[..., None]) % width

    def rotate(leaf: Array) -> Array:
        return backends.of(leaf).take_along(leaf, core.broadcastable(positions, leaf), lengths.ndim)

    return core.map_leaves(rotate, values), rotate(mask)


_lengths_of = backends.ignores_strict_modes(core.lengths_from_offsets)


@attach(Packed, "lengths")
def _lengths(self: Packed) -> Array:
    core.require_marker_dtype(core.PACKED, self.offsets, ())
    return _lengths_of(self.offsets)


@attach(Packed, "row_ids")
@backends.ignores_strict_modes
def _row_ids(self: Packed) -> Array:
    core.check_marker_if_on_host(self, ())
    row_ids = core.list_of_each_item(self.offsets, core.packed_capacity(self))
    is_item = row_ids < self.offsets.shape[0] - 1
    return Faults(self).spoil(core.keep_present(row_ids, is_item, -1))


@attach(Masked, "dense")
@backends.ignores_strict_modes
def _dense_values(self: Masked, fill: Any = 0) -> tuple[Any, Any]:
    """The values with `fill` in each row that is not valid, and the `valid` flags."""

    def empty_absent_lists(packed: Any, path: Path) -> Any:
        return core.move_lists(packed, lambda rows: core.keep_present(rows, self.valid), path)

    values = self.values
    if core.flatten(values).plan.has_packed:  # Its rows have no fixed place that could be filled.
        values = core.map_rows(values, lambda leaf: leaf, empty_absent_lists)
    filled = core.fill_absent(core.make_masked(values, self.valid), Fill(fill, self))
    return filled.values, self.valid


@attach(Windows, "before")
def _before(self: Windows) -> int | None:
    before = core.before_of(self)
    return 0 if before == core.NO_BEFORE else before
