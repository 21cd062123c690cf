"""The full check of steps, and their conversion for a buffer's fields. Nothing is written here.

`Fit` walks the buffer's tree and the steps side by side. Throughout, `stored` is a part of the
buffer, with `capacity` rows, and `value` is what the steps have in that place. Either may be
`core.ABSENT`, for a key that only the other has.

Each `_pair...` method returns the part as the buffer is to have it, but with a pair for each leaf:
`Operands([stored_leaf, value_to_write])`. All is checked before any write, so a step that is
refused leaves the buffer as it was.
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import dtypes, shape_of
from .._backends.dtypes import Array, Shape
from .._core import Masked, Operands, Packed, Path, Ragged, Static, Tree, Windows
from .._ops.coerce import as_tree, plain_key, too_deep
from .._ops.foreign import fields_of
from .._ops.missing import flagged_fields
from .._ops.repad import repad
from ._layout import Settings
from ._steps import as_object_array, as_ragged, require_list_widths, wrong_shape, zero_rows

_ALLOW_MISSING = 'create the buffer with missing="fill" or "mask"'


class _FitSite(NamedTuple):
    """Where the walk is in the tree, and the axes that lie above that place."""

    path: Path
    #: The leading axes of the buffer's leaves here: the capacity, then those of any lists.
    stored_axes: Shape
    #: The leading axes of the steps' leaves here: time and `envs`, if any, then those of any lists.
    step_axes: Shape
    #: How many of the steps' axes run over records: along time and lists, but not along `envs`.
    joined_axes: int
    #: Which of the steps' values are not padding; None for all.
    present: Array | None = None
    #: Whether a field that the steps lack keeps its values, as for `set`. It does not inside a
    #: wrapper, whose marker speaks for all of its fields.
    is_partial: bool = False
    #: Whether the walk is for `set`, which neither adds a field nor erases one that is left out.
    is_set: bool = False

    def child(self, key: Any) -> "_FitSite":
        return self._replace(path=(*self.path, key))

    def inside_wrapper(self, axes: Shape, present: Array) -> "_FitSite":
        """The site of the values of a wrapper that adds these axes."""
        stored_axes = (*self.stored_axes, *axes)
        step_axes = (*self.step_axes, *axes)
        return self._replace(
            stored_axes=stored_axes, step_axes=step_axes, present=present, is_partial=False
        )

    def step_shape(self, stored: Array) -> Shape:
        """The shape that the steps need for this leaf of the buffer."""
        return (*self.step_axes, *stored.shape[len(self.stored_axes) :])


class Fit:
    """Pairs a buffer's leaves with the values that some steps have for them."""

    def __init__(self, settings: Settings, like: Any) -> None:
        self.settings = settings
        #: An array in the library, and on the device, that new fields go to; None for NumPy.
        self.like = like

    def pair_leaves(
        self, storage: Tree, steps: Any, batch_shape: Shape
    ) -> tuple[Tree | None, list[Array]]:
        """The buffer's new storage, or None if it keeps `storage`; and a value for each leaf.

        The storage is new if the steps add a field, or make one optional. `batch_shape` is the one
        that the steps must have.
        """
        time_axes = len(batch_shape) if self.settings.envs is None else len(batch_shape) - 1
        root = _FitSite((), (self.settings.capacity,), batch_shape, time_axes)
        return self._pair_root(storage, steps, root)

    def pair_some_leaves(
        self, storage: Tree, values: Any, count: int, present: Array | None
    ) -> tuple[Tree | None, list[Array]]:
        """`pair_leaves` for `count` rows of some fields. Each other leaf has the value None."""
        root = _FitSite((), (self.settings.capacity,), (count,), 1, present)
        root = root._replace(is_partial=True, is_set=True)
        return self._pair_root(storage, values, root)

    def _pair_root(
        self, storage: Tree, steps: Any, root: _FitSite
    ) -> tuple[Tree | None, list[Array]]:
        pairs = core.flatten(self._pair(storage, steps, root))
        leaves, values = zip(*[pair.items for pair in pairs.leaves])
        old = core.flatten(storage)
        if pairs.plan.spec == old.plan.spec and all(map(operator.is_, leaves, old.leaves)):
            return None, list(values)
        return core.rebuild(pairs, leaves), list(values)

    def _pair(self, stored: Tree, value: Any, site: _FitSite) -> Tree:
        if len(site.path) > core.MAX_DEPTH:
            raise too_deep(site.path)
        if site.is_partial and value is core.ABSENT:
            return core.map_leaves(lambda leaf: Operands([leaf, None]), stored)
        if site.is_set:
            _require_same_fields(stored, value, site.path)
        if site.is_partial and site.path in (self.settings.ends or ()):
            raise ValueError(
                f"{core.show(site.path)} says where the buffer's episodes end, so `set` cannot "
                "write it. Leave it out, and keep new flags in a field of their own."
            )
        if isinstance(stored, Static):
            return self._pair_static(stored, value, site)
        if stored is core.ABSENT or stored is None:
            return self._pair_new_field(stored, value, site)
        holds_objects = core.is_leaf(stored) and backends.dtype_name(stored) == "object"
        if value is core.ABSENT or (value is None and not holds_objects):
            return self._pair_missing_value(stored, value, site)
        if isinstance(stored, Masked) or isinstance(value, Masked):
            return self._pair_masked(stored, value, site)
        if isinstance(stored, Ragged):
            return self._pair_lists(stored, value, site)
        if core.is_leaf(stored):
            return _pair_leaf(stored, value, site)
        return self._pair_fields(stored, value, site)

    def _pair_fields(self, stored: Tree, value: Any, site: _FitSite) -> Tree:
        """For a Batch, tuple or dataclass: pair each key that either side has."""
        stored_fields = core.children_of(stored) or {}
        step_fields = None if isinstance(stored, tuple) else fields_of(value, site.path)
        if step_fields is None:  # It has no keys that could come and go, so it must match.
            if not isinstance(value, tuple):
                value = as_tree(value, site.path)
            core.require_same_structure([stored, value], site.path, _name_of_side)
            step_fields = core.children_of(value) or {}
        elif not all([type(key) is str for key in step_fields]):
            step_fields = {plain_key(key, site.path): x for key, x in step_fields.items()}
        # A vector environment says in `_key` which environments have `key`. A field that the
        # example made optional obeys that, whatever `missing` says.
        if self.settings.missing == "mask":
            maskable = list(step_fields)
        else:
            maskable = [key for key, x in stored_fields.items() if isinstance(x, Masked)]
        step_fields = flagged_fields(step_fields, maskable, site.joined_axes, site.path)
        pairs = {}
        for key in {**stored_fields, **step_fields}:
            stored_child = stored_fields.get(key, core.ABSENT)
            pair = self._pair(stored_child, step_fields.get(key, core.ABSENT), site.child(key))
            if pair is not core.ABSENT:
                pairs[key] = pair
        return core.with_children(stored, pairs)

    def _pair_static(self, stored: Static, value: Any, site: _FitSite) -> Tree:
        """The step must repeat the buffer's constant, as a Static or as the bare value."""
        is_same_bare_value = type(value) is type(stored.value) and value == stored.value
        if is_same_bare_value or (isinstance(value, Static) and value == stored):
            return stored
        if value is core.ABSENT:
            return self._pair_missing_value(stored, value, site)
        raise core.structure_mismatch(site.path, stored, "the buffer", value, "the step")

    def _pair_missing_value(self, stored: Tree, value: Any, site: _FitSite) -> Tree:
        """For a field whose `value` is ABSENT or None: zeros to write, if `missing` allows that."""
        missing = self.settings.missing
        has_leaves = bool(core.flatten(stored).leaves)
        self._require_not_ends_field(site)
        is_optional = isinstance(stored, Masked)
        holds_something = has_leaves or isinstance(stored, Static)
        is_marked_absent = is_optional and value is not core.ABSENT
        if missing == "raise" and holds_something and not is_marked_absent:
            raise ValueError(
                f"{core.show(site.path)} is in the buffer but not in the step. Add it, or "
                f"{_ALLOW_MISSING}."
            )
        if missing == "mask" and has_leaves and not is_optional:
            stored = self._as_masked(stored, site, is_valid=True)
        return _pair_with_zeros(stored, site)

    def _pair_new_field(self, stored: Tree, value: Any, site: _FitSite) -> Tree:
        """For a field whose `stored` is ABSENT or None: add it, if `missing` allows that."""
        tree = None if value is core.ABSENT else as_tree(value, site.path)
        if not core.flatten(tree).leaves and not isinstance(tree, Static):
            return stored  # The step has nothing here either.
        if self.settings.missing == "raise":
            raise ValueError(
                f"{core.show(site.path)} is in the step but not in the buffer. Leave it out, put "
                f"it in the example, or {_ALLOW_MISSING}."
            )
        stored = self._new_storage_for(tree, site)
        if self.settings.missing == "mask" and not isinstance(stored, (Masked, Static)):
            stored = self._as_masked(stored, site, is_valid=False)
        return self._pair(stored, tree, site)

    def _pair_masked(self, stored: Tree, value: Any, site: _FitSite) -> Tree:
        """For a field that is a Masked in the buffer, in the step, or in both."""
        if site.is_partial and isinstance(value, list) and any([x is None for x in value]):
            stand_in = next((x for x in value if x is not None), None)
            values = None
            if stand_in is not None:
                values = [stand_in if x is None else x for x in value]
            valid = np.array([x is not None for x in value])
        elif isinstance(value, Masked):
            value = core.collapse_masked(value)
            core.require_marker_dtype(core.MASKED, value.valid, site.path)
            valid = backends.as_array(value.valid)
            values = value.values
        else:
            valid = np.ones(site.step_axes, bool)
            values = value
        if self.settings.missing == "mask":
            stored = self._with_flags_like(stored, valid, site)
        if not isinstance(stored, Masked):
            return self._pair_masked_with_plain(stored, values, valid, site)
        flag_axes = shape_of(stored.valid)[len(site.stored_axes) :]
        valid = _broadcast_flags(valid, (*site.step_axes, *flag_axes), site)
        is_real = valid
        if isinstance(stored, Windows) and isinstance(value, Windows):
            _require_same_anchor(stored, value, site.path)
            is_real = core.keep_present(valid | True, site.present)  # Its repeats are kept too.
        inner = site.inside_wrapper(flag_axes, is_real)
        if values is None:
            pairs = _pair_with_zeros(stored.values, inner)
        elif stored.values is None:  # These are the field's first values, and set its type.
            new_storage = self._new_storage_for(as_tree(values, site.path), inner)
            pairs = self._pair(new_storage, values, inner)
        else:
            pairs = self._pair(stored.values, values, inner)
        return core.rewrap(stored, pairs, _pair_leaf(stored.valid, valid, site))

    def _pair_masked_with_plain(
        self, stored: Tree, values: Any, valid: Array, site: _FitSite
    ) -> Tree:
        """For a Masked step and a field that is not optional: absent values count as missing."""
        valid = _broadcast_flags(valid, site.step_axes, site)
        is_absent = core.keep_present(~valid, site.present)
        if values is None:
            return self._pair_missing_value(stored, None, site)
        if backends.is_traced(is_absent) or backends.host(is_absent).any():
            self._pair_missing_value(stored, None, site)  # It raises unless zeros are allowed.
        return self._pair(stored, values, site.inside_wrapper((), valid))

    def _pair_lists(self, stored: Ragged, value: Any, site: _FitSite) -> Tree:
        """For a Ragged field: the step's lists, padded to the buffer's width."""
        length_axes = shape_of(stored.lengths)[len(site.stored_axes) :]
        width = core.max_len(stored)
        shape = (*site.step_axes, *length_axes)
        lists = core.pad_every_packed(value, site.path) if isinstance(value, Packed) else value
        if not isinstance(lists, Ragged):
            lists = as_ragged(value, stored, shape, site.path)
        if shape_of(lists.lengths) != shape:
            raise wrong_shape(site.path, shape_of(lists.lengths), shape)
        core.check_marker(lists, site.path)
        lengths = core.keep_present(backends.as_array(lists.lengths), site.present)
        is_traced = backends.is_traced(lengths)
        longest = core.max_len(lists) if is_traced else int(backends.host(lengths).max(initial=0))
        if longest > width:
            raise ValueError(
                f"{core.show(site.path)} has room for {width} items, but the step has "
                f"{'room for' if is_traced else 'a list of'} {longest}. Create the buffer with a "
                "larger `length`, or cut the lists with bt.lists.slice."
            )
        inner = site.inside_wrapper((*length_axes, width), core.length_mask(lengths, width))
        inner = inner._replace(joined_axes=len(inner.step_axes))
        if longest == 0:  # Empty lists have no type to check.
            pairs = _pair_with_zeros(stored.values, inner)
        else:
            pairs = self._pair(stored.values, core.resized_values(lists, width), inner)
        lengths = backends.of(lengths).astype(lengths, backends.dtype_name(stored.lengths))
        return core.rewrap(stored, pairs, _pair_leaf(stored.lengths, lengths, site))

    def _new_storage_for(self, tree: Tree, site: _FitSite) -> Tree:
        """Zeros with `capacity` rows, for a new field whose first steps are `tree`."""
        self._require_untraced(site, tree)
        if self.settings.length:
            tree = repad(tree, length=self.settings.length)
        else:
            tree = core.pad_every_packed(tree)
        batch_rank = len(site.step_axes)
        tree = _with_flags_to_rank(tree, batch_rank)
        core.require_leading(tree, site.step_axes, site.path, "Give it a value for each step.")
        require_list_widths(tree, site.path)
        return core.map_leaves(
            lambda x: zero_rows(x, batch_rank, site.stored_axes, self.like), tree
        )

    def _as_masked(self, stored: Tree, site: _FitSite, *, is_valid: bool) -> Tree:
        """The buffer's field as a Masked, in which the rows so far are all valid or all absent."""
        self._require_not_ends_field(site)
        self._require_untraced(site, stored)
        valid = backends.of(self.like).full(site.stored_axes, is_valid, self.like, "bool")
        return core.make_masked(stored, valid)

    def _with_flags_like(self, stored: Tree, valid: Array, site: _FitSite) -> Tree:
        """The buffer's field as a Masked, with flags along every axis of the steps' `valid`."""
        if not isinstance(stored, Masked):
            stored = self._as_masked(stored, site, is_valid=True)
        rank = len(site.stored_axes) + valid.ndim - len(site.step_axes)
        if rank <= stored.valid.ndim:
            return stored
        self._require_untraced(site, stored)
        return _with_flags_to_rank(stored, rank)

    def _require_not_ends_field(self, site: _FitSite) -> None:
        """Raise if the field about to be left out is, or holds, one that cuts windows."""
        for path in self.settings.ends or ():
            if path[: len(site.path)] == site.path:
                raise ValueError(
                    f"{core.show(path)} cuts the buffer's windows, so no step may lack it. Give "
                    "each step a plain flag there."
                )

    def _require_untraced(self, site: _FitSite, tree: Tree) -> None:
        """Raise if the buffer or `tree` is traced. Call it before changing the buffer's fields."""
        if any([backends.is_traced(leaf) for leaf in (self.like, *core.flatten(tree).leaves)]):
            raise core.untraceable(
                f"{core.show(site.path)} would change the buffer's structure, which cannot be "
                "traced. Put it in the example, as a Masked if it comes and goes."
            )


def _require_same_fields(stored: Tree, value: Any, path: Path) -> None:
    """Raise if `set` would add this field, or erase it from a list or an optional record."""
    if stored is core.ABSENT:
        raise ValueError(
            f"{core.show(path)} is not in the buffer, and `set` adds no field. Give an inner field "
            "in nested dicts, and put a new one in the example."
        )
    if value is core.ABSENT and core.flatten(stored).leaves:
        raise ValueError(
            f"{core.show(path)} is in a list or an optional record, which `set` writes whole, so "
            "leaving it out would erase it. Pass it too, as `get` reads it."
        )


def _pair_leaf(stored: Array, value: Any, site: _FitSite) -> Operands:
    """A leaf of the buffer, with the step's value checked and converted for it."""
    path = site.path
    dtype = backends.dtype_name(stored)
    shape = site.step_shape(stored)
    if type(value) is tuple and shape:  # As a vector environment gives its strings.
        value = list(value)
    is_objects = dtype == "object" and (shape == () or isinstance(value, list))
    if is_objects and not backends.is_array(value):
        value = as_object_array(value, shape, path)
    if type(value) is not np.ndarray:
        value = as_tree(value, path)
    if not core.is_leaf(value):
        raise core.structure_mismatch(path, stored, "the buffer", value, "the step")
    if shape_of(value) != shape:
        raise wrong_shape(path, shape_of(value), shape)
    if core.is_python_number(value) and dtypes.is_number(dtype):
        number = core.fit_number(value, dtype, path, "The value")
        return Operands([stored, backends.of(stored).full((), number, stored)])
    return Operands([stored, _converted(backends.as_array(value), stored, site)])


def _converted(x: Array, stored: Array, site: _FitSite) -> Array:
    """An array in the library and dtype of the buffer's leaf. Raises if a value would change."""
    source = backends.of(x)
    target = backends.of(stored)
    are_both_jax = source is backends.JAX and target is backends.JAX
    if backends.is_traced(x) and not are_both_jax:
        raise core.untraceable(
            f"{core.show(site.path)} is traced, but the buffer keeps it in {target.NAME}. Add the "
            "step outside the traced function, or make the example of JAX arrays."
        )
    x = source.detach(x) if source is target else backends.host(x)
    x = core.keep_present(x, site.present)  # Padding need not fit the dtype.
    return core.cast_and_move(x, stored, site.path)


def _pair_with_zeros(stored: Tree, site: _FitSite) -> Tree:
    """Each leaf with zeros to write. In a marker, those mean an absent value or an empty list."""

    def pair(leaf: Array) -> Operands:
        return Operands([leaf, backends.of(leaf).full(site.step_shape(leaf), None, leaf)])

    return core.map_leaves(pair, stored)


def _broadcast_flags(valid: Array, shape: Shape, site: _FitSite) -> Array:
    """The steps' `valid`, repeated along the last axes of `shape`, and false in outer padding."""
    if shape_of(valid) != shape[: valid.ndim]:
        raise wrong_shape(site.path, shape_of(valid), shape)
    new_axes = [None] * (len(shape) - valid.ndim)
    valid = backends.of(valid).broadcast_to(valid[(..., *new_axes)], shape)
    return core.keep_present(valid, site.present)


def _with_flags_to_rank(tree: Tree, rank: int) -> Tree:
    """The tree, in which each Masked has a flag for every index along the first `rank` axes."""
    flat = core.flatten(tree)
    return core.rebuild(flat, core.with_flags_to_rank(flat, rank).leaves)


def _require_same_anchor(stored: Windows, value: Windows, path: Path) -> None:
    if stored.before not in (None, value.before):
        raise ValueError(
            f"{core.show(path)} holds windows with before={stored.before} in the buffer, but "
            f"before={value.before} in the step. Take them with the same `before`."
        )


def _name_of_side(i: int) -> str:
    """What an error calls each of `[stored, value]`."""
    return "the buffer" if i == 0 else "the step"
