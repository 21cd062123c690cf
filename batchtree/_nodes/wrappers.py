"""The nodes that wrap other values: `Ragged`, `Masked` and `Static`."""

import reprlib
from typing import TYPE_CHECKING, Any, Literal

from .. import _backends as backends
from .._backends import dtypes, shape_of
from .._backends.dtypes import Array
from .._ops.coerce import as_tree
from .._tree.engine import flatten, map_leaves
from .._tree.padding import Fill, broadcastable, fill_absent, leaf_for_markers, max_len, present_in
from .._tree.paths import find, places, show
from .._tree.protocol import PUBLIC, MaskedNode, RaggedNode, StaticNode, Tree, in_words, static_key
from .._tree.shapes import disagreement, require_choice
from .base import Container, Frozen


class _Wrapper(Container, abstract=True):
    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            is_field = "values" in self.__dict__ and find(self, (name,)) is not None
            hint = f" Read the field inside it with [{name!r}]." if is_field else ""
            raise AttributeError(f"A {type(self).__name__} has no attribute '{name}'.{hint}")


class Ragged(_Wrapper, RaggedNode):
    """Lists of different lengths, padded on the right to one width.

    Indexing selects whole lists. A path looks inside: `r["reward"]` is a Ragged of that field.
    What the padding holds never reaches a result or a gradient. `pad`, `collate` and `segment`
    are the usual ways to make one.

    Attributes:
        values: An array or any tree, of shape `[*batch, max_len, ...]`.
        lengths: Integers from 0 to `max_len`, of shape `[*batch]`.

    Examples:
        >>> r = bt.Ragged(np.array([[1, 2, 3], [4, 0, 0]]), lengths=[3, 1])
        >>> bt.to_list(r)
        [[1, 2, 3], [4]]
    """

    def __init__(self, values: Any, lengths: Any) -> None:
        values = as_tree(values)
        lengths = _as_marker(lengths, values, "lengths", "int64")
        _require_batch_shape(values, shape_of(lengths), "lengths", 1)
        self.__dict__["values"] = values
        self.__dict__["lengths"] = lengths
        if not backends.is_traced(lengths):
            known, width = backends.host(lengths), max_len(self)
            bad = known[(known < 0) | (known > width)]
            if bad.size:
                raise ValueError(
                    f"`lengths` holds {bad[0]}, but `values` has room for 0 to {width} items. "
                    "Correct the lengths, or build the Ragged with bt.pad."
                )

    @property
    def max_len(self) -> int:
        """The width that the lists are padded to.

        Examples:
            >>> bt.pad([[1, 2, 3], [4]]).max_len
            3
        """
        return max_len(self)

    @property
    def mask(self) -> Any:
        """True where there is an item, of shape `[*batch, max_len]`.

        Examples:
            >>> bt.pad([[1, 2], [3]]).mask.tolist()
            [[True, True], [True, False]]
        """
        return present_in(self)

    def dense(self, fill: Any = 0, side: Literal["right", "left"] = "right") -> tuple[Any, Any]:
        """`(values, mask)`, with `fill` in all the padding.

        Args:
            fill: A scalar, or `{path: scalar}`.
            side: Where the padding goes. Text generation wants it on the left.

        Examples:
            >>> values, mask = bt.pad([[1, 2], [3]]).dense(fill=-1, side="left")
            >>> values.tolist(), mask.tolist()
            ([[1, 2], [-1, 3]], [[True, True], [False, True]])
        """
        require_choice("side", side, ("right", "left"))
        values, mask = fill_absent(self, Fill(fill, self)).values, present_in(self)
        width = mask.shape[-1]
        if side == "right" or width == 0:
            return values, mask
        # A rotation by the length carries the padding round to the front.
        lengths = backends.as_array(self.lengths)
        source = (backends.of(lengths).arange(width, lengths) + lengths[..., None]) % width

        def rotate(leaf: Array) -> Array:
            return backends.of(leaf).take_along(leaf, broadcastable(source, leaf), lengths.ndim)

        return map_leaves(rotate, values), rotate(mask)


class Masked(_Wrapper, MaskedNode):
    """Values that some rows lack.

    Indexing selects rows. A path looks inside: `m["cost"]` is a Masked of that field. What an
    absent row holds never reaches a result or a gradient. `collate` makes one for an optional key,
    and so do `cat` and `stack` with `missing="mask"`.

    Attributes:
        values: An array or any tree, of shape `[*batch, ...]`. None if no row has a value to
            take the type from.
        valid: Booleans, of shape `[*batch]`.

    Examples:
        >>> m = bt.Masked(np.array([7, 0, 9]), valid=[True, False, True])
        >>> bt.to_list(m + 1)
        [8, None, 10]
    """

    def __init__(self, values: Any, valid: Any) -> None:
        values = as_tree(values)
        valid = _as_marker(valid, values, "valid", "bool")
        _require_batch_shape(values, shape_of(valid), "valid", 0)
        self.__dict__["values"] = values
        self.__dict__["valid"] = valid

    def dense(self, fill: Any = 0) -> tuple[Any, Any]:
        """`(values, valid)`, with `fill` (a scalar, or `{path: scalar}`) in the absent rows.

        Examples:
            >>> bt.Masked(np.array([7.0, 8.0]), [True, False]).dense(fill=np.nan)
            (array([ 7., nan]), array([ True, False]))
        """
        return fill_absent(self, Fill(fill, self)).values, self.valid


PUBLIC["Ragged"], PUBLIC["Masked"] = Ragged, Masked


def _as_marker(marker: Any, values: Tree, name: str, dtype: str) -> Array:
    if not backends.is_array(marker):
        if not isinstance(marker, (list, tuple, range, int, float)):
            raise TypeError(f"`{name}` must be an array or a list, got {in_words(marker)}.")
        marker = backends.to_library_of(marker, leaf_for_markers(values))
        if 0 in marker.shape:
            return backends.of(marker).astype(marker, dtype)
    found = backends.dtype_name(marker)
    if dtypes.kind(found) == "u" and dtype != "bool":  # Unsigned lengths would wrap in sums.
        return backends.of(marker).astype(marker, dtype)
    if dtypes.kind(found) != dtypes.kind(dtype):
        wanted = "booleans" if dtype == "bool" else "integers"
        raise TypeError(f"`{name}` must hold {wanted}, got dtype {found}. Cast it first.")
    return marker


def _require_batch_shape(values: Tree, shape: tuple[int, ...], name: str, list_axes: int) -> None:
    rank = len(shape)
    for place in places(values):
        own = shape_of(place.leaf)
        if own[:rank] != shape or len(own) < rank + list_axes:
            needed = ", ".join([*map(str, shape), *["max_len"] * list_axes, "..."])
            raise ValueError(
                f"`{name}` has shape {shape}, but {show(('values', *place.path))} has "
                f"{'shape' if place.marks is None else 'batch shape'} {own}. "
                f"Give the values the shape [{needed}]."
            )
    leaves = flatten(values).leaves
    if list_axes and any([leaf.shape[rank] != leaves[0].shape[rank] for leaf in leaves]):
        raise disagreement(values, rank, "Pad every field to one width, or use bt.pad.")


_BOUNDED = reprlib.Repr()
_BOUNDED.maxstring = _BOUNDED.maxother = 80


class Static(Frozen, StaticNode):
    """One hashable value for the whole batch, such as a task's name or a frame rate.

    It has no leaves, so it passes through indexing and through jit, where a new value means a new
    compile. It compares by type and value: `1`, `True` and `1.0` all differ. `cat` and `stack`
    need it to be equal in every input.

    Attributes:
        value: The value.

    Examples:
        >>> clips = bt.Batch(frames=np.zeros((8, 3)), fps=bt.Static(30))
        >>> clips[:2].fps.value
        30
    """

    def __init__(self, value: Any) -> None:
        if not _is_hashable(value):
            raise TypeError(
                f"A Static needs a hashable value, got a {type(value).__name__}. Use a tuple for a "
                "list, and an ordinary field for an array."
            )
        self.__dict__["value"] = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return NotImplemented
        return static_key(self.value) == static_key(other.value)

    def __hash__(self) -> int:
        return hash(static_key(self.value))

    def __repr__(self) -> str:
        return f"Static({_BOUNDED.repr(self.value)})"


def _is_hashable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all([_is_hashable(item) for item in value])
    if value is None or isinstance(value, (str, int, float)):
        return True
    if getattr(value, "shape", ()) != () and not isinstance(value, type):
        return False  # A tensor hashes by identity, and its `==` is not a bool.
    try:
        hash(value)
    except TypeError:
        return False
    return True
