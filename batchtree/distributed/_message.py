"""A tree as one tensor of bytes, however many leaves it has.

A message is a row of blocks, each padded to a multiple of `_ALIGNMENT` bytes:

    table      int64s: the number of blocks after it, how many of those are tensors, and their sizes
    header     A pickle of the *skeleton*: the tree without its arrays' data
    buffers    The data of its NumPy and JAX arrays, which pickle hands over apart from the header
    tensors    The data of its tensors, kept out of the pickle so that it can stay on a GPU
"""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array, Shape
from .._core import Path, Tree
from .._dispatch.pickling import exact_dumps

_ALIGNMENT = 64
_TABLE_ENTRY_BYTES = 8


@dataclass(frozen=True)
class _TensorStub:
    """Stands in the pickle for a tensor."""

    dtype: Any
    shape: Shape
    device_type: str
    needs_gradient: bool


def encode(tree: Tree, device: Any) -> Array:
    """The message for a tree: a uint8 tensor on `device`."""
    import torch

    def as_block(data: Any) -> Array:
        return backends.TORCH.from_numpy(np.frombuffer(data, np.uint8)).to(device)

    tensor_blocks = []
    leaves = []
    for place, leaf in core.placed_leaves(tree):
        _require_sendable(leaf, place.path)
        if backends.of(leaf) is backends.TORCH:
            tensor_blocks.append(_bytes_of(leaf, device))
            needs_gradient = leaf.requires_grad and torch.is_grad_enabled()
            leaf = _TensorStub(leaf.dtype, tuple(leaf.shape), leaf.device.type, needs_gradient)
        elif isinstance(leaf, np.memmap):
            leaf = np.asarray(leaf)
        leaves.append(leaf)
    skeleton = core.flatten(tree).plan.spec.unflatten(leaves)
    # A receiver without 64 bits enabled would narrow JAX's arrays silently, so it checks these.
    jax_dtypes = [str(x.dtype) if backends.of(x) is backends.JAX else None for x in leaves]
    buffers: list[pickle.PickleBuffer] = []
    try:
        header = exact_dumps((skeleton, jax_dtypes), 5, buffer_callback=buffers.append)
    except Exception as error:
        raise TypeError(
            f"{core.show(_unpicklable_path(skeleton))} cannot be pickled to send it ({error}). "
            "Define its class at the top of a module, or leave it out with bt.drop."
        ) from error
    blocks = [as_block(header), *[as_block(buffer.raw()) for buffer in buffers], *tensor_blocks]
    table = np.array([len(blocks), len(tensor_blocks), *map(len, blocks)], np.int64)
    zeros = torch.zeros(_ALIGNMENT, dtype=torch.uint8, device=device)
    pieces = []
    for block in [as_block(table), *blocks]:
        pieces += [block, zeros[: _padding_after(len(block))]]
    return torch.cat(pieces)


def _padding_after(size: int) -> int:
    """How many bytes bring a block of this size up to a multiple of the alignment."""
    return -size % _ALIGNMENT


def _bytes_of(tensor: Array, device: Any) -> Array:
    """A tensor's values as a 1-d uint8 tensor on `device`."""
    import torch

    # torch may only have noted a conjugation or a negation, and not applied it to the bytes.
    resolved = tensor.detach().resolve_conj().resolve_neg().to(device)
    dense = resolved.as_subclass(torch.Tensor).contiguous()
    # `view` needs a stride of 1, but a contiguous tensor of one value may have any.
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


def _require_sendable(leaf: Any, path: Path) -> None:
    import torch

    if backends.is_traced(leaf):
        raise TypeError(
            f"{core.show(path)} is traced or on the meta device, so it has no values to send. "
            "Make the call outside the traced function."
        )
    if backends.of(leaf) is not backends.TORCH:
        return
    is_distributed = hasattr(leaf, "full_tensor")
    if leaf.layout is not torch.strided or leaf.is_quantized or is_distributed:
        raise TypeError(
            f"{core.show(path)} is a sparse, quantized or distributed tensor, but only plain ones "
            "can be sent. Convert it with to_dense, dequantize or to_local."
        )


def _unpicklable_path(tree: Tree) -> Path:
    """The path of a part of `tree` that cannot be pickled, though its own parts can."""
    for path, part in reversed(core.parts_of(tree)):  # Children come before their parents.
        try:
            pickle.dumps(part, 5, buffer_callback=lambda buffer: None)
        except Exception:
            return path
    return ()


def decode(message: Array, local_leaves: Sequence[Any], *, is_gathered: bool) -> Tree:
    """The tree in a message.

    A tensor goes to the kind of device that it was sent from: to the very device of that kind that
    one of `local_leaves` is on, if any is. If `is_gathered`, the caller will join the tensors, so
    they may be views of the message, and they need a gradient if the sender's did.
    """
    host_blocks, tensor_blocks = _split_into_blocks(message)
    header, *buffers = host_blocks
    skeleton, jax_dtypes = pickle.loads(header, buffers=buffers)

    devices = {x.device.type: x.device for x in local_leaves if backends.of(x) is backends.TORCH}
    unread_blocks = iter(tensor_blocks)
    leaves = []
    for (place, leaf), jax_dtype in zip(core.placed_leaves(skeleton), jax_dtypes):
        if isinstance(leaf, _TensorStub):
            tensor = next(unread_blocks).view(leaf.dtype).reshape(leaf.shape)
            device = devices.get(leaf.device_type, leaf.device_type)
            # torch.save refuses tensors of different dtypes that share a storage.
            tensor = tensor.to(device, copy=not is_gathered)
            leaf = tensor.requires_grad_(is_gathered and leaf.needs_gradient)
        elif jax_dtype is not None and backends.JAX.nearest_dtype(jax_dtype) != jax_dtype:
            raise TypeError(
                f"{core.show(place.path)} was sent as {jax_dtype}, which JAX would narrow here. "
                "Set jax_enable_x64 alike on every rank."
            )
        leaves.append(leaf)
    return core.flatten(skeleton).plan.spec.unflatten(leaves)


def _split_into_blocks(message: Array) -> tuple[list[Array], list[Array]]:
    """The header and buffers, as NumPy arrays, and the tensors' blocks, as views of the message."""

    def read_table(count: int) -> list[int]:
        return list(message[: count * _TABLE_ENTRY_BYTES].cpu().numpy().view(np.int64).tolist())

    block_count, tensor_count = read_table(2)
    _, _, *sizes = read_table(2 + block_count)
    table_size = (2 + block_count) * _TABLE_ENTRY_BYTES
    # Each block starts where the one before it ends, with its padding.
    starts = list(accumulate([size + _padding_after(size) for size in (table_size, *sizes)]))
    spans = [slice(start, start + size) for start, size in zip(starts, sizes)]
    host_count = block_count - tensor_count
    on_host = message[: starts[host_count]].cpu().numpy()
    host_blocks = [on_host[span] for span in spans[:host_count]]
    return host_blocks, [message[span] for span in spans[host_count:]]
