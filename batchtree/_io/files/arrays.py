"""An array whose items have a fixed size, as one tensor. It loads as a view of the tensor's bytes.

Where a function takes `real`, that is a NumPy mask over the array's leading axes. It is false for
padding, which is written as zeros. None means that there is no padding.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import _backends as backends
from ... import _core as core
from ..._backends import dtypes
from ..._backends.dtypes import Array, Shape
from ..._core import Path
from ..._ops.zeroing import with_numpy_dtype
from .carriers import carrier_of, from_bytes, name_in_file, numpy_dtype, to_bytes
from .container import ALIGNMENT, SafetensorsReader, SafetensorsWriter, TensorLocation
from .entries import MAX_RANK, Entry, read_member, read_sizes
from .errors import damaged, unsavable

#: A strided, byte-swapped or GPU array is copied this many bytes at a time.
_PIECE = 16 * 2**20
#: JAX maps only aligned memory. Below this size, a copy is not worth a padding tensor.
_WORTH_ALIGNING = 2**16
#: The implementations of JAX's random keys that a file can hold.
_KEY_KINDS = ("threefry2x32", "rbg", "unsafe_rbg")


def require_concrete(x: Any, path: Path) -> None:
    if backends.of(x).is_traced(x):
        raise unsavable(path, "a traced or meta array, which has no values", "Save a real one.")


def encode_array(
    x: Array, path: Path, name: str, writer: SafetensorsWriter, real: Array | None
) -> Entry:
    """The entry of an array, which is added to `writer` as the tensor `name`."""
    backend = backends.of(x)
    library = backend.NAME
    require_concrete(x, path)
    entry: Entry = {"type": "array", "library": library}
    if library == "jax" and backends.JAX.is_key(x):
        x, entry["key"] = _key_data_and_kind(x, path)
    if library == "torch":
        _require_plain_tensor(x, path)
        dtype = backend.dtype_name(x)
    else:
        dtype = name_in_file(x.dtype)
    carrier = carrier_of(dtype)
    if carrier is None:
        fix = "Cast it to a standard dtype; give each part of a structured one its own field."
        raise unsavable(path, f"the dtype {x.dtype}", fix)
    shape = tuple(x.shape)
    item_size = carrier.item_size

    def pieces() -> Iterator[Array]:
        if library == "torch":
            return _byte_pieces(x.detach(), real, item_size, _torch_to_bytes)
        return _byte_pieces(np.asarray(x), real, item_size, to_bytes)

    alignment = 1
    if library == "jax" and item_size * math.prod(shape) >= _WORTH_ALIGNING:
        alignment = ALIGNMENT
    elif dtypes.kind(dtype) == "c":  # The writer would align it only as one of its two parts.
        alignment = item_size
    entry.update(dtype=dtype, shape=shape)
    writer.add(entry, "tensor", name, carrier.code, (*shape, *carrier.axes), pieces, alignment)
    return entry


def _require_plain_tensor(x: Array, path: Path) -> None:
    import torch

    if x.is_nested or x.layout != torch.strided:
        fix = "Use bt.pad(tensor.unbind())." if x.is_nested else "Use `.to_dense()`."
        raise unsavable(path, "a sparse or nested tensor", fix)
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise unsavable(path, f"a {type(x).__name__}", "Convert it to a plain tensor.")


def _key_data_and_kind(keys: Array, path: Path) -> tuple[Array, str]:
    """JAX random keys as an array of integers, and the name of their implementation."""
    import jax

    kind = str(jax.random.key_impl(keys))
    if kind not in _KEY_KINDS:
        raise unsavable(path, f"random keys of the kind {kind}", "Use jax.random.key_data.")
    return jax.random.key_data(keys), kind


def _byte_pieces(
    x: Array, real: Array | None, item_size: int, as_bytes: Callable[[Array], Array]
) -> Iterator[Array]:
    """The bytes of `x` in C order, about `_PIECE` at a time. `as_bytes` converts each piece."""
    size = item_size * math.prod(x.shape)
    if size == 0:
        return
    if size <= _PIECE or x.ndim == 0:
        yield _with_zeroed_padding(as_bytes(x), real)
        return
    row_size = size // x.shape[0]
    step = max(_PIECE // row_size, 1)
    for start in range(0, x.shape[0], step):
        rows: Any = slice(start, start + step)
        if row_size > _PIECE:  # Drop the first axis, so that the row is split along the next.
            rows = (start, ...)
        real_in_rows = real
        if real is not None and real.ndim > 0:
            real_in_rows = real[rows]
        yield from _byte_pieces(x[rows], real_in_rows, item_size, as_bytes)


def _with_zeroed_padding(data: Array, real: Array | None) -> Array:
    """An array's bytes, with zeros where `real` is false. `data` itself is not changed."""
    if real is None:
        return data
    bytes_by_flag = np.frombuffer(data, np.uint8).reshape(real.size, -1)
    # Multiplying whole words is several times faster than multiplying bytes.
    word_size = math.gcd(bytes_by_flag.shape[1], 8)
    words = bytes_by_flag.view(f"u{word_size}")
    return (words * real.reshape(-1, 1)).view(np.uint8).reshape(-1)


def _torch_to_bytes(x: Array) -> Array:
    return to_bytes(with_numpy_dtype(x).numpy(force=True))


class StoredArray(NamedTuple):
    """What a file says of an array."""

    library: str
    dtype: str
    shape: Shape
    #: The kind of JAX random key that it is the data of, if any.
    key_kind: str | None
    tensor: TensorLocation


def locate_array(entry: Entry, path: Path, reader: SafetensorsReader) -> StoredArray:
    """Check an array's entry and find its tensor, without reading any data."""
    library = read_member(entry, "library", str)
    dtype = read_member(entry, "dtype", str)
    shape = read_sizes(entry, "shape")
    carrier = carrier_of(dtype)
    if carrier is None or library not in ("numpy", "torch", "jax"):
        raise damaged(f"{core.show(path)} is an unknown kind of array, {library[:20]} {dtype[:40]}")
    # An empty array has no bytes to bound its other axes, and their product must not overflow.
    extent = carrier.item_size * math.prod([size for size in shape if size > 0])
    if extent >= 2**63 or len(shape) > MAX_RANK:
        raise damaged(f"{core.show(path)} has the impossible shape {shape}")
    if library == "torch" and dtype not in backends.load("torch").DTYPES:
        raise ValueError(
            f"{core.show(path)} is a tensor of {dtype}, which this torch lacks. Upgrade it."
        )
    if entry.get("key") not in (None, *_KEY_KINDS):
        raise damaged(f"{core.show(path)} holds an unknown kind of random key")
    tensor = reader.locate(entry, "tensor", carrier.code, (*shape, *carrier.axes))
    return StoredArray(library, dtype, shape, entry.get("key"), tensor)


def decode_array(entry: Entry, path: Path, reader: SafetensorsReader) -> Array:
    """The array of an entry, in the library that it was saved from."""
    library, dtype, shape, key_kind, tensor = locate_array(entry, path, reader)
    data = reader.read(tensor)
    host_name = host_dtype_name(library, dtype)
    try:
        x = from_bytes(data, numpy_dtype(host_name), shape)
    except TypeError:
        raise damaged(f"{core.show(path)} has the impossible dtype {host_name}") from None
    x = in_library(x, library, dtype, key_kind, path)
    if library == "jax":
        return backends.JAX.kept_in_place(x)
    return x


def host_dtype_name(library: str, dtype: str) -> str:
    """The NumPy dtype that holds an array's bits until they go to its library.

    For a torch dtype that NumPy lacks it is an integer, so that torch's users need no ml_dtypes.
    """
    carrier = carrier_of(dtype)
    if library != "torch" or dtype in dtypes.NATIVE or carrier is None:
        return dtype
    return f"int{8 * carrier.item_size}"


def in_library(x: Array, library: str, dtype: str, key_kind: str | None, path: Path) -> Array:
    """A NumPy array of the host dtype as a library's array of `dtype`, which shares its memory."""
    if library == "torch":
        torch = backends.load("torch")
        return torch.from_numpy(x).view(torch.DTYPES[dtype])
    if library == "numpy":
        return x
    if backends.load("jax").nearest_dtype(dtype) != dtype:
        raise ValueError(
            f"{core.show(path)} is a JAX array of {dtype}, which JAX would now narrow to 32 bits. "
            'First call jax.config.update("jax_enable_x64", True).'
        )
    return _to_jax(x, key_kind, path)


def _to_jax(x: Array, key_kind: Any, path: Path) -> Array:
    """A NumPy array as a JAX array on the CPU, or as random keys if `key_kind` is given."""
    import jax

    try:
        # JAX may share the memory: nothing else refers to these bytes, so they never change.
        with jax.default_device(backends.JAX.host_device()):
            array = jax.device_put(x, may_alias=True)
            if key_kind is None:
                return array
            return jax.random.wrap_key_data(array, impl=key_kind)
    except (TypeError, jax.errors.JaxRuntimeError) as error:
        # XLA has one class for all its errors, with the status code in the text. Any other code,
        # as for a lack of memory, is not the file's fault.
        if not isinstance(error, TypeError) and "INVALID_ARGUMENT" not in str(error):
            raise
        fault = f"{core.show(path)} is {x.dtype} {x.shape}, which JAX does not take"
        raise damaged(fault) from None
