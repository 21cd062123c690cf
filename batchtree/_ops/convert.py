"""Converting between NumPy, torch and JAX."""

from typing import Any

from .._core.coerce import as_tree
from .._core.conversion import tree_to_jax, tree_to_numpy, tree_to_torch
from .signatures import keeps_type


@keeps_type
def to_torch(
    tree: Any, *, dtype: Any = None, device: Any = None, non_blocking: bool = False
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
def to_numpy(tree: Any, *, dtype: Any = None) -> Any:
    """The tree with NumPy arrays, detached and on the host, sharing memory where they can.

    bfloat16, which NumPy lacks, becomes float32. `dtype` is for the floating leaves only.

    Examples:
        >>> bt.to_numpy({"w": torch.ones(2, requires_grad=True) * 2}).w
        array([2., 2.], dtype=float32)
    """
    return tree_to_numpy(as_tree(tree), dtype)


@keeps_type
def to_jax(tree: Any, *, dtype: Any = None, device: Any = None) -> Any:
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
