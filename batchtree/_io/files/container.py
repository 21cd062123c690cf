"""The safetensors layer: named tensors of bytes behind a JSON header.

A file is 8 bytes that give the header's length, the header, and the tensors with no gaps. The
header has each tensor's shape, byte offsets and *code*: safetensors' name for a dtype, like "F32".
Our tree is in the header's metadata. An entry of that tree names a tensor in one member, and gives
the tensor's checksum in another: `{"tensor": "obs.pos", "tensor_crc32": "a3c1ca20", ...}`.

A tensor of more than one block also has a *block table*, so that a part of it can be checked. The
table is a further tensor, named in `tensor_blocks`, with the running checksum at each block's end.

The safetensors package is not used. Its writer needs every tensor contiguous and on the host at
once, and does not sync to disk; its NumPy reader copies each array out of the file.
"""

import math
import mmap
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..._backends.dtypes import Array, Shape
from .entries import Entry, from_json, read_member, read_sizes, to_json
from .errors import damaged, wrong_checksum

#: The bytes in one item, for each code that safetensors 0.5 knows.
ITEM_SIZES = {
    **dict.fromkeys(("BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2"), 1),
    **dict.fromkeys(("U16", "I16", "F16", "BF16"), 2),
    **dict.fromkeys(("U32", "I32", "F32"), 4),
    **dict.fromkeys(("U64", "I64", "F64"), 8),
}
#: The tensors start at a multiple of this many bytes, so none can be aligned to more.
ALIGNMENT = 64
BLOCK_BYTES = 2**14
_LENGTH_BYTES = 8
_MAX_HEADER = 100_000_000  # The limit of safetensors readers.
_METADATA = "__metadata__"
#: The start of the name of a tensor that is only there to align the next one.
_PADDING = "__padding__"
#: From this many bytes on, a piece's checksum is computed on a thread while the piece is written.
_WORTH_A_THREAD = 2**21


def as_hex(checksum: int) -> str:
    return f"{checksum:08x}"


def _byte_size(code: str, shape: Shape) -> int:
    return ITEM_SIZES[code] * math.prod(shape)


def block_count(size: int) -> int:
    return (size + BLOCK_BYTES - 1) // BLOCK_BYTES


class _RunningChecksum:
    """The checksum of a tensor's bytes so far, and what it was at the end of each block."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.value = 0
        self._size = 0
        self._after_full_blocks: list[int] = []

    def add(self, piece: Any) -> None:
        data = memoryview(piece)
        value, start = self.value, 0
        # This loop sets the pace of a large save, so it does nothing but sum and note.
        for end in range(BLOCK_BYTES - self._size % BLOCK_BYTES, len(data) + 1, BLOCK_BYTES):
            value = zlib.crc32(data[start:end], value)
            self._after_full_blocks.append(value)
            start = end
        self.value = zlib.crc32(data[start:], value)
        self._size += len(data)

    def block_table(self) -> bytes:
        values = [*self._after_full_blocks, self.value][: block_count(self._size)]
        return np.array(values, "<u4").tobytes()


class _PendingTensor(NamedTuple):
    """A tensor that is yet to be written."""

    code: str
    shape: Shape
    #: Makes the bytes, piece by piece, so that no whole copy of an array is needed.
    pieces: Callable[[], Iterable[Any]]
    alignment: int
    checksum: _RunningChecksum
    #: The entry that names the tensor, and its member for the checksum. Padding has none.
    checksum_slot: tuple[Entry, str] | None = None


class SafetensorsWriter:
    """Collects tensors with `add`. After `lay_out`, it can give the header and write them."""

    def __init__(self) -> None:
        self._tensors: dict[str, _PendingTensor] = {}
        self._block_tables: set[str] = set()

    def add(
        self,
        entry: Entry,
        member: str,
        name: str,
        code: str,
        shape: Shape,
        pieces: Callable[[], Iterable[Any]],
        alignment: int = 1,
    ) -> None:
        """Add a tensor, and set `entry[member]` to its name: `name`, if that is free and valid.

        The entry also gets a checksum. It is a placeholder of the same width until `write_tensors`
        has run, so that the header's size is known before the data is read.
        """
        checksum = _RunningChecksum()
        alignment = max(alignment, ITEM_SIZES[code])
        name = self._add(
            entry, member, name, _PendingTensor(code, shape, pieces, alignment, checksum)
        )
        blocks = block_count(_byte_size(code, shape))
        if blocks > 1:
            table = _PendingTensor(
                "U32", (blocks,), lambda: [checksum.block_table()], 4, _RunningChecksum()
            )
            self._block_tables.add(self._add(entry, f"{member}_blocks", f"{name}#blocks", table))

    def _add(self, entry: Entry, member: str, name: str, tensor: _PendingTensor) -> str:
        name = name.encode(errors="backslashreplace").decode()  # Escapes surrogates.
        if name == _METADATA or name.startswith(_PADDING):
            name = f"#{name}"
        while name in self._tensors:
            name += f"#{len(self._tensors)}"
        crc_member = f"{member}_crc32"
        entry[member] = name
        entry[crc_member] = as_hex(0)
        self._tensors[name] = tensor._replace(checksum_slot=(entry, crc_member))
        return name

    def lay_out(self) -> None:
        """Put the tensors in an order in which each is aligned."""
        # safetensors allows no gaps. Widest first aligns most; a tensor fills any gap left.
        widest_first = sorted(self._tensors, key=lambda name: -self._tensors[name].alignment)
        # A block table is known only once its tensor has been written.
        tables_last = sorted(widest_first, key=lambda name: name in self._block_tables)
        in_order: dict[str, _PendingTensor] = {}
        end = 0
        for name in tables_last:
            tensor = self._tensors[name]
            gap = -end % tensor.alignment
            if gap:
                in_order[f"{_PADDING}{end}"] = _padding_tensor(gap)
            in_order[name] = tensor
            end += gap + _byte_size(tensor.code, tensor.shape)
        self._tensors = in_order

    def header(self, metadata: dict[str, str]) -> bytes:
        """The bytes that go before the tensors."""
        header: Entry = {_METADATA: metadata}
        start = 0
        for name, (code, shape, *_) in self._tensors.items():
            end = start + _byte_size(code, shape)
            header[name] = {"dtype": code, "shape": shape, "data_offsets": (start, end)}
            start = end
        text = to_json(header).encode()
        gap = -(_LENGTH_BYTES + len(text)) % ALIGNMENT
        text += b" " * gap
        if len(text) > _MAX_HEADER:
            raise ValueError(
                f"The tree needs a header of {len(text):,} bytes, but safetensors allows "
                f"{_MAX_HEADER:,}. Keys, scalars and Static values go in the header: put long "
                "strings and bytes in arrays of dtype=object."
            )
        return len(text).to_bytes(_LENGTH_BYTES, "little") + text

    def write_tensors(self, file: BinaryIO) -> None:
        """Write the tensors, and put their checksums in their entries."""
        for tensor in self._tensors.values():
            tensor.checksum.restart()  # A save may have to write the file a second time.
            for piece in tensor.pieces():
                _write_piece(file, piece, tensor.checksum)
            if tensor.checksum_slot is not None:
                entry, member = tensor.checksum_slot
                entry[member] = as_hex(tensor.checksum.value)


def _padding_tensor(size: int) -> _PendingTensor:
    return _PendingTensor("U8", (size,), lambda: [bytes(size)], 1, _RunningChecksum())


def _write_piece(file: BinaryIO, piece: Any, checksum: _RunningChecksum) -> None:
    """Write some bytes, and add them to the checksum."""
    if len(piece) < _WORTH_A_THREAD:
        file.write(piece)
        checksum.add(piece)
        return
    errors: list[Exception] = []

    def add_to_checksum() -> None:
        try:
            checksum.add(piece)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=add_to_checksum)
    try:
        thread.start()
    except RuntimeError:  # At exit, or at the system's limit on threads.
        file.write(piece)
        checksum.add(piece)
        return
    try:
        file.write(piece)
    finally:
        thread.join()
    if errors:
        raise errors[0]


class _ListedTensor(NamedTuple):
    """What the header says of a tensor. The offsets count from the header's end."""

    start: int
    end: int
    code: str
    shape: Shape


class TensorLocation(NamedTuple):
    """Where a tensor's bytes are, counted from the start of its file."""

    name: str
    start: int
    end: int
    #: A file of version 1 may have none.
    checksum: str | None
    #: A tensor of one block has none, nor has any in a file before version 3.
    block_table: "TensorLocation | None"


class SafetensorsReader:
    """Reads an open file. `mapped` and `verify` are the `mmap` and `verify` of `load`.

    Call `check_layout`, then `locate` for each tensor of the tree, and last `require_all_located`.
    """

    def __init__(self, file: BinaryIO, *, mapped: bool = False, verify: bool | None = None) -> None:
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        header = _read_header(file, self._size)
        self._data_start = file.tell()
        self.metadata: Entry = {}
        if header.get(_METADATA):
            self.metadata = read_member(header, _METADATA, dict)
        #: Whether loading goes over every byte, to copy it or to check it.
        self.reads_all = not mapped or verify is not False
        self._mapped = mapped
        self._verify = verify
        self._entries = {name: entry for name, entry in header.items() if name != _METADATA}
        self._unlocated: dict[str, _ListedTensor] = {}
        self._map: Array | None = None

    def check_layout(self) -> None:
        """Raise unless the tensors fill the rest of the file exactly, with no overlap."""
        listed = {name: _parse_tensor(name, entry) for name, entry in self._entries.items()}
        end = 0
        for name in sorted(listed, key=listed.__getitem__):
            start = listed[name].start
            if start != end:
                raise damaged(f"tensor {name!r} starts at byte {start}, not at {end}")
            end = listed[name].end
        described_size = self._data_start + end
        if described_size > self._size:
            raise _truncated(described_size, self._size)
        if described_size < self._size:
            raise damaged(f"it has {self._size} bytes, but its header describes {described_size}")
        self._unlocated = listed

    def locate(self, entry: Entry, member: str, code: str, shape: Shape) -> TensorLocation:
        """Find the tensor that `entry[member]` names. It must have this code and shape."""
        name = read_member(entry, member, str)
        # Once only: leaves must not alias, nor a small file decode to a huge tree.
        listed = self._unlocated.pop(name, None)
        if listed is None:
            raise damaged(f"tensor {name!r} is missing, or used twice")
        if (listed.code, listed.shape) != (code, shape):
            raise damaged(
                f"tensor {name!r} is {listed.code} {listed.shape}, but the tree needs {code} "
                f"{shape}"
            )
        checksum = None
        if f"{member}_crc32" in entry:
            checksum = read_member(entry, f"{member}_crc32", str)
        table = None
        if f"{member}_blocks" in entry:
            blocks = block_count(listed.end - listed.start)
            table = self.locate(entry, f"{member}_blocks", "U32", (blocks,))
        offset = self._data_start
        return TensorLocation(name, offset + listed.start, offset + listed.end, checksum, table)

    def read(self, tensor: TensorLocation) -> Array:
        """The bytes of a tensor as a writable array, checked as `verify` says."""
        if self._verify and tensor.checksum is None:
            raise ValueError(
                f"Its tensor {tensor.name!r} has no checksum, as the first release wrote none. "
                "Load it without verify=True, and save it again to add them."
            )
        data = self._map_or_copy(tensor.start, tensor.end)
        is_checked = self._verify is not False and tensor.checksum is not None
        if is_checked and as_hex(zlib.crc32(data)) != tensor.checksum:
            raise wrong_checksum(tensor.name)
        if is_checked and tensor.block_table is not None:
            self.read(tensor.block_table)  # So a file that loads also reads as a data set.
        return data

    def _map_or_copy(self, start: int, end: int) -> Array:
        if self._mapped and start < end:
            if self._map is None:
                self._map = np.frombuffer(_map_privately(self._file, self._size), np.uint8)
            return self._map[start:end]
        data = np.empty(end - start, np.uint8)
        self._file.seek(start)
        count = self._file.readinto(data)  # type: ignore[attr-defined]
        if count < len(data):  # The file has shrunk since it was opened.
            raise _truncated(self._size, start + count)
        return data

    def require_all_located(self) -> None:
        """Raise if the file has a tensor, other than padding, that the tree does not name."""
        for name in self._unlocated:
            if not name.startswith(_PADDING):
                raise damaged(f"tensor {name!r} has no place in the tree")


def _truncated(needed: int, size: int) -> ValueError:
    return ValueError(
        f"It is truncated: it needs {needed} bytes, but has {size}. Copy or save it again."
    )


def _read_header(file: BinaryIO, size: int) -> Entry:
    """The header of a file of `size` bytes. The file is left at the start of the tensors."""
    # safetensors has no magic number. The nearest thing is the "{" that follows the length.
    start = file.read(_LENGTH_BYTES + 1)
    if len(start) <= _LENGTH_BYTES:
        raise ValueError(
            f"It has only {size} bytes, so it is truncated or not a safetensors file. Copy or "
            "save it again."
        )
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if not start.endswith(b"{") or length > _MAX_HEADER:
        raise ValueError(
            f"It is not a safetensors file: it starts with {start!r}. Read it with the library "
            "that wrote it, and then use bt.save."
        )
    if _LENGTH_BYTES + length > size:
        raise _truncated(_LENGTH_BYTES + length, size)
    file.seek(_LENGTH_BYTES)
    header: Entry = from_json(file.read(length), "the header")
    return header


def _parse_tensor(name: str, entry: Any) -> _ListedTensor:
    """Read a tensor's entry in the header, whose offsets must agree with its code and shape."""
    code = read_member(entry, "dtype", str)
    shape = read_sizes(entry, "shape")
    offsets = read_sizes(entry, "data_offsets")
    if code not in ITEM_SIZES:
        raise damaged(f"tensor {name!r} has the unknown dtype {code[:20]!r}")
    if len(offsets) == 2:
        start, end = offsets
        if end - start == _byte_size(code, shape):
            return _ListedTensor(start, end, code, shape)
    raise damaged(f"tensor {name!r} is {code} {shape}, which does not fit the bytes {offsets}")


def _map_privately(file: BinaryIO, size: int) -> mmap.mmap:
    """A copy-on-write map of the file."""
    if sys.platform != "linux":
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY)
    # Without MAP_NORESERVE, Linux refuses a file larger than memory. Python names it from 3.13.
    no_reserve = 0x40 if os.uname().machine.startswith("ppc") else 0x4000
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", no_reserve)
    return mmap.mmap(file.fileno(), size, flags, mmap.PROT_READ | mmap.PROT_WRITE)
