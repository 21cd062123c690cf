"""One saved file of a data set: its header, and its bytes on demand.

Files are read by position, so threads and forked workers can share a descriptor. One that is read
in many small pieces is mapped, which spares a system call for each.
"""

import io
import mmap
import os
import threading
import weakref
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import _core as core
from ..._backends.dtypes import Array, Shape
from ..._core import Path, Wrapper
from ..files import CHECKSUM_KEY, open_file, read_tree
from ..files.arrays import host_dtype_name, locate_array
from ..files.carriers import numpy_dtype
from ..files.container import BLOCK_BYTES, SafetensorsReader, TensorLocation, as_hex, block_count
from ..files.entries import Entry
from ..files.errors import cannot_load, wrong_checksum
from ..files.objects import locate_objects
from ..files.trees import TreeDecoder

try:
    import resource
except ImportError:  # Windows, whose limit on open files is in the thousands.
    resource = None  # type: ignore[assignment]

#: The most shards that a process keeps open. Each takes two descriptors once it is mapped.
_MOST_OPEN = 128
#: Mapping a file and unmapping it costs about as much as this many reads.
_WORTH_MAPPING = 32
#: macOS refuses to read 2 GiB in one call.
_LARGEST_READ = 2**30
#: A check reads this many bytes at a time, which stay in the processor's cache.
_CHECKED_AT_ONCE = 2**18


class LeafType(NamedTuple):
    library: str
    #: The dtype's name in a file, or "object" for both objects and StringDType.
    dtype: str
    #: The NumPy dtype that holds a leaf's bits until the leaf goes to its library.
    host_dtype: np.dtype[Any]
    #: The kind of JAX random key that the leaf is the data of, if any.
    key_kind: str | None = None


def leaf_type(library: str, dtype: str, key_kind: str | None = None) -> LeafType:
    return LeafType(library, dtype, numpy_dtype(host_dtype_name(library, dtype)), key_kind)


@dataclass(eq=False, repr=False, slots=True)
class StoredLeaf:
    """Stands in a shard's tree for a leaf that is left on disk."""

    type: LeafType
    shape: Shape
    #: One tensor; for objects, their kinds, offsets and bytes.
    tensors: tuple[TensorLocation, ...]
    #: For lengths or offsets, whether any is not 0. None until that has been read.
    has_items: bool | None = None


class _HeaderDecoder(TreeDecoder):
    """Builds a file's tree with a `StoredLeaf` for each array, and so reads no data."""

    def array(self, entry: Entry, path: Path) -> StoredLeaf:
        library, dtype, shape, key_kind, tensor = locate_array(entry, path, self.reader)
        return StoredLeaf(leaf_type(library, dtype, key_kind), shape, (tensor,))

    def objects(self, entry: Entry, path: Path) -> StoredLeaf:
        dtype, shape, *tensors = locate_objects(entry, self.reader)
        return StoredLeaf(LeafType("numpy", "object", dtype), shape, tuple(tensors))

    def buffer(self, entry: Entry, path: Path, depth: int) -> Any:
        raise ValueError("It holds a replay buffer, which has no rows. Save its `contents`.")

    def fault_in(self, node: Wrapper) -> str | None:
        """Check only the marker's dtype. Its values are checked when they are read."""
        kind = core.kind_of(node)
        marker = core.marker_of(node)
        if isinstance(marker, StoredLeaf) and kind.accepts(marker.type.dtype):
            return None
        return f"`{kind.marker_name}` is not an array of {kind.marker_dtype}"


class _Descriptor:
    """Closes with its last reference, so never while another thread reads from it."""

    __slots__ = ("lock", "number", "process_id")

    def __init__(self, number: int) -> None:
        self.number = number
        self.lock = threading.Lock()
        self.process_id = os.getpid()

    def __del__(self, close: Any = os.close) -> None:  # At exit, `os` may be gone.
        close(self.number)


#: The shards of all data sets that hold a descriptor, oldest first. A deque needs no lock, which a
#: fork could leave held.
_opened: deque["weakref.ref[Shard]"] = deque()


def _most_open() -> int:
    if resource is None:
        return _MOST_OPEN
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return _MOST_OPEN
    return min(_MOST_OPEN, max(1, limit // 8))  # The program needs the rest.


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    """A file whose stamp is the same is taken to be unchanged."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class Shard:
    """A saved file, opened when it is read. Each leaf of its `tree` is a `StoredLeaf`."""

    def __init__(self, path: str, checksum: str | None = None) -> None:
        """Read the header, which must have this checksum if one is given."""
        self.path = path
        self._descriptor: _Descriptor | None = None
        self.map: mmap.mmap | None = None
        self._small_reads = 0
        #: The block tables that have been read since the file was opened, by their tensors' names.
        self._block_tables: dict[str, Array] = {}
        with open_file(path) as file:
            status = os.fstat(file.fileno())
            self._stamp = _stamp(status)
            self.size = status.st_size
            try:
                reader = SafetensorsReader(file)
                self.tree = read_tree(_HeaderDecoder(reader))
                self.rows = core.length_of(core.flatten(self.tree))
            except (TypeError, ValueError) as error:
                raise cannot_load(path, error) from None
        #: The header's checksum covers those of the tensors, and so stands for the whole file.
        self.checksum: str = reader.metadata[CHECKSUM_KEY]
        if checksum is not None:
            self.require_header_checksum(checksum)

    def require_header_checksum(self, checksum: str) -> None:
        if checksum != self.checksum:
            raise self._replaced()

    def _replaced(self) -> ValueError:
        return cannot_load(
            self.path,
            "It has been replaced or changed, and is not the file that the data set was made with. "
            "Put that one back, or open the files anew as a list.",
        )

    def close_if_changed(self) -> None:
        """Close the file if its stamp has changed. The next read then checks its content."""
        if self._descriptor is not None and _stamp(os.stat(self.path)) != self._stamp:
            self._close()

    def _close(self) -> None:
        self._descriptor = None
        self.map = None
        self._small_reads = 0
        self._block_tables = {}

    def _open(self) -> _Descriptor:
        """Open the file, and close the oldest shards if too many are then open."""
        # Without O_NONBLOCK, a pipe that has taken the file's place would block for ever. Windows
        # has neither that flag nor such pipes, but needs O_BINARY.
        flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
        descriptor = _Descriptor(os.open(self.path, flags))
        stamp = _stamp(os.fstat(descriptor.number))
        if stamp != self._stamp:  # It may only have been touched, or copied back.
            self._require_same_data(stamp)
            self._stamp = stamp
        self._descriptor = descriptor
        _opened.append(weakref.ref(self))
        most_open = _most_open()
        while len(_opened) > most_open:
            oldest = _opened.popleft()()  # None if that shard has been collected.
            if oldest is not None:
                oldest._close()
        return descriptor

    def _require_same_data(self, stamp: tuple[int, int, int]) -> None:
        """Read all of the file, which has a new `stamp`, and raise if its content has changed.

        Blocks that passed before the change count for nothing here.
        """
        reopened = Shard(self.path, self.checksum)
        if reopened._stamp != stamp or reopened.tensors() != self.tensors():
            raise self._replaced()
        for tensor in self.tensors():
            if tensor.checksum is None:
                raise self._replaced()
            reopened._check_whole(tensor)

    def tensors(self) -> list[TensorLocation]:
        return [tensor for leaf in core.flatten(self.tree).leaves for tensor in leaf.tensors]

    def check_blocks(self, tensor: TensorLocation, first: int, stop: int) -> tuple[int, int]:
        """Raise unless a tensor's blocks from `first` up to `stop` match their checksums.

        Returns the bounds of the blocks that passed: without a block table, all of the tensor's.
        """
        if tensor.block_table is None:
            self._check_whole(tensor)
            return 0, block_count(tensor.end - tensor.start)
        table = self._block_tables.get(tensor.name)
        if table is None:
            table = self._block_tables[tensor.name] = self._read_table(tensor.block_table)
        start = tensor.start + first * BLOCK_BYTES
        end = min(tensor.start + stop * BLOCK_BYTES, tensor.end)
        if self._checksum_of(start, end, table.item(first)) != table.item(stop):
            raise cannot_load(self.path, wrong_checksum(tensor.name))
        return first, stop

    def _read_table(self, table: TensorLocation) -> Array:
        """A tensor's running checksum at the start of each block, and last at the tensor's end."""
        data = self.read(table.start, table.end)
        self._require_checksum(table, zlib.crc32(data))
        return np.frombuffer(bytes(4) + data, "<u4")

    def _check_whole(self, tensor: TensorLocation) -> None:
        if tensor.checksum is not None:
            self._require_checksum(tensor, self._checksum_of(tensor.start, tensor.end, 0))

    def _require_checksum(self, tensor: TensorLocation, checksum: int) -> None:
        if tensor.checksum != as_hex(checksum):
            raise cannot_load(self.path, wrong_checksum(tensor.name))

    def _checksum_of(self, start: int, end: int, checksum: int) -> int:
        """A running checksum, with the file's bytes from `start` up to `end` added."""
        mapped = self.map
        if mapped is not None and end - start <= _CHECKED_AT_ONCE:
            return zlib.crc32(mapped[start:end], checksum)
        for position in range(start, end, _CHECKED_AT_ONCE):
            piece = self.read(position, min(position + _CHECKED_AT_ONCE, end))
            checksum = zlib.crc32(piece, checksum)
        return checksum

    def read_into(self, buffer: memoryview, position: int) -> None:
        """Fill `buffer` with the file's bytes from `position` on. They are not checked."""
        while len(buffer) > 0:  # A call may read fewer bytes than it is asked for.
            descriptor = self._descriptor or self._open()
            if hasattr(os, "preadv"):
                count = os.preadv(descriptor.number, (buffer[:_LARGEST_READ],), position)
            else:
                count = self._seek_and_read(descriptor, buffer[:_LARGEST_READ], position)
            if count == len(buffer):
                return
            if not count:
                raise cannot_load(self.path, "It is truncated. Copy or save it again.")
            buffer = buffer[count:]
            position += count

    def _seek_and_read(self, descriptor: _Descriptor, buffer: memoryview, position: int) -> int:
        """`preadv`, for Windows. Threads take turns at the descriptor's one position."""
        if descriptor.process_id != os.getpid():  # A fork shares that position, but not the lock.
            descriptor = self._open()
        with descriptor.lock, io.FileIO(descriptor.number, closefd=False) as file:
            file.seek(position)
            return file.readinto(buffer)

    def read(self, start: int, end: int) -> bytearray:
        data = bytearray(end - start)
        self.read_into(memoryview(data), start)
        return data

    def __getitem__(self, span: slice) -> bytearray:
        """Read a few bytes, as from `self.map`. After enough such reads, make that map."""
        data = self.read(span.start, span.stop)
        self._small_reads += 1
        descriptor = self._descriptor
        if self._small_reads == _WORTH_MAPPING and descriptor is not None:
            with suppress(OSError, ValueError):  # Not every file system can.
                mapped = mmap.mmap(descriptor.number, self.size, access=mmap.ACCESS_READ)
                if hasattr(mapped, "madvise"):  # Else the disk is read far around each row.
                    mapped.madvise(mmap.MADV_RANDOM)
                self.map = mapped
            if self._descriptor is not descriptor:  # Another thread has closed it meanwhile.
                self.map = None
        return data
