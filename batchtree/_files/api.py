"""`save` and `load`."""

import os
import stat
import zlib
from typing import Any

from .._ops.coerce import as_tree
from .._tree.tracing import breaks_graph
from .atomic import write_atomically
from .container import Reader, Writer
from .entries import damaged, from_json, read, to_json
from .structure import decode_tree, encode_tree

_VERSION = 1
_VERSION_KEY, _TREE_KEY, _CHECKSUM_KEY = "batchtree.version", "batchtree.tree", "batchtree.crc32"


@breaks_graph
def save(tree: Any, path: str | os.PathLike[str]) -> None:
    """Write a tree to one safetensors file, atomically.

    If the process dies or the disk fills, the old file stays whole, and trees that were loaded
    from it keep their values either way. Nothing is pickled: a file holds nodes, tuples, `None`,
    arrays, numbers, strings, bytes, and dates and times.

    Args:
        tree: The tree. Its arrays may be of any library, and on any device.
        path: The file. One that exists keeps its permissions, and a symbolic link is followed.

    Raises:
        TypeError: If the tree holds any other kind of object. Nothing has been written.
        OSError: If the file cannot be written.

    Examples:
        >>> steps = bt.Batch(obs=np.zeros((2, 4)), tokens=bt.pad([[5, 6], [7]]))
        >>> bt.save(steps, "steps.safetensors")
        >>> bt.load("steps.safetensors") == steps
        True
    """
    name = _file_name(path, "bt.save(tree, path)")
    writer = Writer()
    text = to_json(encode_tree(as_tree(tree), writer))
    header = writer.lay_out(
        {_VERSION_KEY: str(_VERSION), _CHECKSUM_KEY: _checksum(text), _TREE_KEY: text}
    )
    write_atomically(name, lambda file: writer.write(file, header))


def load(path: str | os.PathLike[str], *, mmap: bool = True) -> Any:
    """Open a file that `save` wrote.

    Leaves come back in the library that they were saved from, on the CPU. Writing into one never
    changes the file. No code that the file names is imported or run: a `TypedBatch` subclass or a
    namedtuple keeps its class only if the program has already defined it.

    Args:
        path: The file.
        mmap: Whether to map the file, so that rows are read only when they are used. Arrays of
            Python objects, such as strings, are always read at once. With `False`, everything is
            read now, and the tree no longer depends on the file.

    Raises:
        ValueError: If the file is truncated, damaged, not from `save`, or in a newer format.

    Examples:
        >>> bt.save({"id": np.arange(1000), "x": torch.ones(1000)}, "rows.safetensors")
        >>> rows = bt.load("rows.safetensors")[[900, 7]]
        >>> rows.id, rows.x
        (array([900,   7]), tensor([1., 1.]))
    """
    name = _file_name(path, "bt.load(path)")
    mode = os.stat(name).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # Opening a pipe could block for ever.
        raise ValueError(f"Cannot load {name!r}. It is a pipe or a device. Copy it to a file.")
    with open(name, "rb") as file:
        try:
            reader = Reader(file, mmap)
            text = _tree_text(reader.metadata)  # First, as a newer format may be laid out anew.
            reader.check_layout()
            tree = decode_tree(from_json(text, "the tree"), reader)
            reader.require_all_taken()
        except ValueError as error:
            raise ValueError(f"Cannot load {name!r}. {error}") from None
    return tree


def _file_name(path: Any, usage: str) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(
            f"`path` must be a string or a pathlib.Path, got {type(path).__name__}. Call {usage}."
        )
    return os.fsdecode(path)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _tree_text(metadata: dict[str, Any]) -> str:
    if _VERSION_KEY not in metadata:
        raise ValueError(
            f"It is a safetensors file, but not from bt.save: it has no '{_VERSION_KEY}'. Read it "
            "with the safetensors package, and pass the arrays to bt.Batch or bt.record."
        )
    version = read(metadata, _VERSION_KEY, str)
    if version != str(_VERSION):
        if version.isdecimal() and len(version) < 10 and int(version) > _VERSION:
            raise ValueError(
                f"It is in format version {version}, but this batchtree reads up to version "
                f"{_VERSION}. Upgrade batchtree."
            )
        raise damaged(f"its format version is {version[:20]!r}")
    text = read(metadata, _TREE_KEY, str)
    if _checksum(text) != read(metadata, _CHECKSUM_KEY, str):
        raise damaged("the tree in its header does not match its checksum")
    return text
