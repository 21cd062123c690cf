"""Replacing a file so that, whatever happens, it is either the old one or the whole new one."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, TypeAlias

Write: TypeAlias = Callable[[BinaryIO], object]


def write_atomically(path: str, write: Write) -> None:
    """Fill a new file with `write`, sync it, and rename it to `path` or to what that links to."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".batchtree-{os.urandom(8).hex()}.tmp")
    try:
        old = _file_to_replace(path)
        if not _write_unnamed(temporary, old, write):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
            with open(os.open(temporary, flags, _initial_mode(old)), "wb") as file:
                _fill(file, old, write)
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno:  # Name the user's file, not ours.
            raise OSError(error.errno, error.strerror, path) from None
        raise
    _sync_folder(folder)


def _file_to_replace(path: str) -> os.stat_result | None:
    """The status of the file at `path`; None if there is none.

    A rename would also replace a device or a read-only file, so those are refused here.
    """
    if not os.path.basename(path) or os.path.isdir(path):
        raise OSError(errno.EISDIR, "Name a file to save to, not a directory")
    try:
        old = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Name a regular file to save to, not a pipe or a device")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "The file is read-only; remove it or make it writable")
    return old


def _initial_mode(old: os.stat_result | None) -> int:
    """The mode to create a file with. A replacement is private until it has the old file's mode."""
    return 0o666 if old is None else 0o600


def _write_unnamed(temporary: str, old: os.stat_result | None, write: Write) -> bool:
    """Write a file that gets its name only once it is whole, so that a kill leaves no litter.

    That name is `temporary`. Returns False if the system has no such files.
    """
    unnamed = getattr(os, "O_TMPFILE", 0)
    if not unnamed or not os.path.isdir("/proc/self/fd"):
        return False
    try:
        descriptor = os.open(os.path.dirname(temporary), unnamed | os.O_WRONLY, _initial_mode(old))
    except OSError:
        return False
    with open(descriptor, "wb") as file:
        _fill(file, old, write)
        try:
            # The path in /proc is a link, which Python follows only if it is given a `src_dir_fd`.
            # Any descriptor will do, since the path is absolute.
            os.link(f"/proc/self/fd/{descriptor}", temporary, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _fill(file: BinaryIO, old: os.stat_result | None, write: Write) -> None:
    """Give a new file the owner and mode of the `old` one, write its content, and sync it."""
    if old is not None and os.name == "posix":
        # Only root may give a file away, and some file systems have no owners or modes.
        with suppress(OSError):
            os.fchown(file.fileno(), -1, old.st_gid)
        with suppress(OSError):
            os.fchown(file.fileno(), old.st_uid, -1)
        with suppress(OSError):
            os.fchmod(file.fileno(), old.st_mode & 0o777)
    write(file)
    file.flush()
    os.fsync(file.fileno())


def _sync_folder(folder: str) -> None:
    """Make the rename last. Not every system can, and the new file is in place regardless."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
