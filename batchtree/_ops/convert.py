"""Moving leaves between libraries, devices and float dtypes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import Backend, dtypes
from .._backends.dtypes import Array
from .._core import Flat, Path, Tree
from .coerce import as_tree
from .signatures import keeps_type


@keeps_type
def to_torch(
    tree: Any, /, *, dtype: Any = None, device: Any = None, non_blocking: bool = False
) -> Any:
    """The tree with tensors for its numeric leaves. Strings, datetimes and objects pass through.

    A tensor shares the memory of its NumPy array, unless that is read-only, byte-swapped or
    reversed, or the dtype or device changes.

    Args:
        tree: The tree.
        dtype: A float dtype, for the floating leaves only.
        device: Where the tensors go.
        non_blocking: As for `Tensor.to`.

    Examples:
        >>> b = bt.to_torch({"x": [0.5], "token": [2049]}, dtype=torch.float16)
        >>> b.x.dtype, b.token
        (torch.float16, tensor([2049]))
    """
    return tree_to_torch(as_tree(tree), dtype, device, non_blocking)


@keeps_type
def to_numpy(tree: Any, /, *, dtype: Any = None) -> Any:
    """The tree with NumPy arrays, detached and on the host, sharing memory where they can.

    bfloat16, which NumPy lacks, becomes float32. `dtype` is for the floating leaves only.

    Examples:
        >>> bt.to_numpy({"w": torch.ones(2, requires_grad=True) * 2}).w
        array([2., 2.], dtype=float32)
    """
    return tree_to_numpy(as_tree(tree), dtype)


@keeps_type
def to_jax(tree: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    """The tree with JAX arrays for its numeric leaves. Strings, datetimes and objects pass through.

    Unless JAX has 64 bits enabled, 64-bit leaves become 32-bit ones.

    Args:
        tree: The tree.
        dtype: A float dtype, for the floating leaves only.
        device: A JAX device or sharding, or the name of a platform.

    Raises:
        ValueError: If a value would wrap or overflow.

    Examples:
        >>> bt.to_jax({"id": [1, 2]}).id
        Array([1, 2], dtype=int32)
    """
    return tree_to_jax(as_tree(tree), dtype, device)


def name_of_dtype(dtype: Any) -> str:
    """The name of a dtype of any library, which may be given as a name, or as a Python type."""
    name = str(dtype).removeprefix("torch.")
    # NumPy does not know all names, "bfloat16" for one. It resolves the rest, such as "float".
    is_full_name = name in dtypes.NATIVE or name in dtypes.FORMATS
    if is_full_name or name != str(dtype):
        return name
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return name


def is_dtype(value: Any) -> bool:
    return isinstance(value, (type, np.dtype)) or type(value).__name__ == "dtype"


def _float_name(dtype: Any) -> str | None:
    """The name of the `dtype` argument, which must be a float dtype; None for None."""
    if dtype is None:
        return None
    name = name_of_dtype(dtype)
    if dtypes.kind(name) != "f":
        raise TypeError(
            f"`dtype` is for floating fields, so it must be a float dtype; got {dtype!r}. Cast "
            "other fields with bt.apply."
        )
    return name


def _convert_leaves(
    tree: Tree,
    dtype: Any,
    convert: Callable[[Any, str, Path], Array],
    finish: Callable[[list[Array]], list[Array]] | None = None,
    target: Backend | None = None,
) -> Tree:
    """The tree with each numeric leaf converted. Other leaves pass through.

    Args:
        tree: The tree.
        dtype: The dtype for the floating leaves, or None to keep theirs.
        convert: Takes a leaf, the name of the dtype that it is to have, and its path.
        finish: Takes all that `convert` gave, and gives the final leaves. So they can move at once.
        target: A library whose leaves are converted, numeric or not: JAX has random keys and int4.
    """
    float_name = _float_name(dtype)
    flat = core.flatten(tree)
    # JAX refuses to donate one array twice, so there each wrapper gets a marker of its own.
    repeats = _repeated_markers(flat) if target is None else {}
    leaves = _without(flat.leaves, repeats)
    converted = []
    for i, (place, leaf) in enumerate(zip(_without(core.places_of(flat), repeats), leaves)):
        name = backends.dtype_name(leaf)
        kind = dtypes.kind(name)
        if kind == "f" and float_name is not None:
            name = float_name
        if kind in "biufc" or backends.of(leaf) is target:
            leaves[i] = convert(leaf, name, place.path)
            converted.append(i)
        elif kind == "O" and hasattr(type(leaf), "_batchtree_converted"):  # A replay buffer.
            leaves[i] = leaf._batchtree_converted(
                lambda rows: _convert_leaves(rows, dtype, convert, finish, target)
            )
    if finish is not None:
        for i, leaf in zip(converted, finish([leaves[i] for i in converted])):
            leaves[i] = leaf
    return _rebuilt(flat, leaves, repeats)


def _repeated_markers(flat: Flat) -> dict[int, int]:
    """For each marker that is the same array as an earlier marker: `{position: earlier position}`.

    Such an array moves once, so that the wrappers still share it, and pair with no check.
    """
    if len(flat.plan.kinds) < 2 or backends.is_compiling():
        return {}
    if len(set(map(id, flat.leaves))) == len(flat.leaves):
        return {}
    firsts: dict[int, int] = {}
    repeats = {}
    for i, (place, leaf) in enumerate(zip(core.places_of(flat), flat.leaves)):
        if place.marker_kind is not None and firsts.setdefault(id(leaf), i) != i:
            repeats[i] = firsts[id(leaf)]
    return repeats


def _without(items: Sequence[Any], repeats: dict[int, int]) -> list[Any]:
    """One item for each leaf, with those of the `_repeated_markers` left out."""
    if not repeats:
        return list(items)
    return [x for i, x in enumerate(items) if i not in repeats]


def _rebuilt(flat: Flat, leaves: Sequence[Any], repeats: dict[int, int]) -> Tree:
    """The tree of `flat`, from new leaves among which the `repeats` are left out."""
    if repeats:
        leaves = list(leaves)
        for position, first in repeats.items():
            leaves.insert(position, leaves[first])
    return core.rebuild(flat, leaves, flat.length)


def numpy_views(flat: Flat) -> Sequence[Array] | None:
    """The leaves as NumPy arrays that share their memory; None if any leaf needs more care."""
    backend = core.traits_of(flat).fast_backend
    return None if backend is None else backend.share_with_numpy(flat.leaves)


def _as_numpy(leaf: Any, path: Path) -> Array:
    """A leaf as a NumPy array. Raises if it is traced."""
    if type(leaf) is np.ndarray and not backends.is_compiling():
        return leaf
    what = f"Converting {core.show(path)} to another library"
    return core.concrete(leaf, what, "Convert it beforehand.")


@core.may_break_graph
def tree_to_numpy(tree: Tree, dtype: Any) -> Tree:
    """`to_numpy`, for what is a tree already."""
    flat = core.flatten(tree)
    if dtype is None:
        views = numpy_views(flat)
        if views is not None:
            repeats = _repeated_markers(flat)
            return _rebuilt(flat, _without(views, repeats) if repeats else views, repeats)

    def convert(leaf: Any, name: str, path: Path) -> Any:
        if dtype is not None and dtypes.kind(name) == "f":
            return _as_numpy(leaf, path).astype(name, copy=False)
        if backends.of(leaf) is backends.NUMPY and not core.is_python_number(leaf):
            return leaf
        return _as_numpy(leaf, path)

    return _convert_leaves(tree, dtype, convert)


def tree_to_torch(tree: Tree, dtype: Any, device: Any, non_blocking: bool) -> Tree:
    """`to_torch`, for what is a tree already."""
    torch = backends.load("torch")
    flat = core.flatten(tree)
    backend = core.traits_of(flat).fast_backend
    float_name = _float_name(dtype)
    # Ordinary arrays of one library, on the host, need no checks, and are converted all at once.
    repeats = _repeated_markers(flat)
    tensors = _without(flat.leaves, repeats) if repeats else flat.leaves
    if backend is backends.NUMPY:
        tensors = torch.share_all(tensors)
    has_dtype = float_name is None or float_name in torch.DTYPES
    if backend is not None and tensors is not None and has_dtype:
        if dtype is not None or device is not None:
            tensors = torch.move_all(tensors, float_name, device, non_blocking)
        return _rebuilt(flat, tensors, repeats)

    def convert(leaf: Any, name: str, path: Path) -> Array:
        if name not in torch.DTYPES:
            fix = "Pass a `dtype`." if dtypes.kind(name) == "f" else "Cast it first."
            raise TypeError(f"{core.show(path)} has dtype {name}, which torch lacks. {fix}")
        if not isinstance(leaf, torch.ARRAY_TYPE):
            array = _as_numpy(leaf, path)
            if backends.dtype_name(array) not in torch.DTYPES:  # Then NumPy must do the cast.
                array = array.astype(name)
            leaf = torch.from_numpy(array)
        return leaf.to(device, torch.DTYPES[name], non_blocking)

    return _convert_leaves(tree, dtype, convert)


@core.breaks_graph
def tree_to_jax(tree: Tree, dtype: Any, device: Any) -> Tree:
    """`to_jax`, for what is a tree already."""
    jax = backends.load("jax")
    fix = 'Enable 64 bits with jax.config.update("jax_enable_x64", True), or cast the field.'
    if dtype is not None:
        fix = f"Pass a wider `dtype`. {fix}"
    packed_paths = {x.path for x in core.places_of(core.flatten(tree)) if not x.has_rows}

    def convert(leaf: Any, name: str, path: Path) -> Array:
        """The leaf in its new dtype. With no `device`, `from_numpy_all` makes it JAX's later."""
        name = jax.nearest_dtype(name)
        if backends.of(leaf) is not jax:
            leaf = core.cast_exactly(_as_numpy(leaf, path), name, path, fix)
        else:
            if jax.nearest_dtype(jax.dtype_name(leaf)) != jax.dtype_name(leaf):
                leaf = core.cast_exactly(leaf, name, path, fix)  # It was made with 64 bits on.
            if dtypes.is_number(name):
                leaf = jax.astype(leaf, name)
        return leaf if device is None else to_device(leaf, path)

    def to_device(leaf: Array, path: Path) -> Array:
        if isinstance(device, str) and backends.is_remote(leaf):
            raise core.remote_error(f"Moving {core.show(path)} to one device")
        # A sharding splits rows, which the leaves of a Packed do not have.
        axes_to_split = 0 if path in packed_paths else None
        try:
            return jax.move(leaf, device, axes_to_split)
        except ValueError as error:
            error.add_note(f"In {core.show(path)}, of shape {leaf.shape}.")
            raise

    # A value that 32 bits cannot hold is no error if it is mere padding.
    return core.ignoring_padding(
        lambda trees: _convert_leaves(trees[0], dtype, convert, jax.from_numpy_all, jax), [tree]
    )


def move_tree(tree: Tree, device: Any, dtype: Any, non_blocking: bool) -> Tree:
    """The `to` method: `to_jax` if any leaf is JAX's, and otherwise `to_torch`."""
    if dtype is None and is_dtype(device):  # As in `tensor.to(torch.float32)`.
        device, dtype = None, device
    flat = core.flatten(tree)
    may_have_jax = core.traits_of(flat).fast_backend is None
    if may_have_jax and any([backends.of(x) is backends.JAX for x in flat.leaves]):
        return tree_to_jax(tree, dtype, device)
    return tree_to_torch(tree, dtype, device, non_blocking)


def move_tensors(tree: Tree, move: Callable[[Array], Array]) -> Tree:
    """The tree with `move(x)` for each tensor. Other leaves stay."""
    flat = core.flatten(tree)
    repeats = _repeated_markers(flat)
    leaves = _without(flat.leaves, repeats)
    moved = [move(x) if backends.of(x) is backends.TORCH else x for x in leaves]
    return _rebuilt(flat, moved, repeats)


def pin_tree(tree: Tree) -> Tree:
    return move_tensors(tree, lambda x: x.pin_memory())
