"""The file operations that differ between Linux, macOS and Windows."""

import errno
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TypeVar

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

WINDOWS = sys.platform == "win32"
FORBIDDEN_ON_WINDOWS = '<>:"/\\|?*'
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\..*)?", re.IGNORECASE)
# Windows refuses to rename over or delete a file that a reader or a virus scanner has open, and to open one that is
# being replaced. A writer waits long enough for a reader to check a large run.
_WRITER_WAIT_SECONDS, _READER_WAIT_SECONDS = 20.0, 1.0
# Windows keeps readers from a locked byte, so we lock one that is far past the end of the file.
_LOCKED_BYTE = 2**30

T = TypeVar("T")


def rename(source: Path, target: Path) -> None:
    _when_free(lambda: os.replace(source, target), _WRITER_WAIT_SECONDS)


def remove(path: Path) -> None:
    _when_free(lambda: path.unlink(missing_ok=True), _WRITER_WAIT_SECONDS)


def open_to_read(path: Path) -> FileIO:
    return _when_free(lambda: open(path, "rb", buffering=0), _READER_WAIT_SECONDS)


def sync_to_disk(descriptor: int) -> None:
    """macOS's fsync leaves data in the drive's cache. F_FULLFSYNC empties that, for all files synced before too."""
    if sys.platform == "darwin":
        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path) -> None:
    # Windows flushes only what is open for writing.
    descriptor = os.open(path, os.O_RDWR if WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    """Put the folder's latest renames on the disk, before anything that relies on them is written or deleted."""
    if WINDOWS:  # which cannot open a folder; NTFS logs renames in order
        return
    with suppress(OSError):  # some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_to_disk(descriptor)
        finally:
            os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """False if another process holds the lock, and OSError if the file system has none. Closing the file unlocks it."""
    try:
        if sys.platform == "win32":
            os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True


def forbidden_name(path: Path) -> str | None:
    """The first part of an absolute path that this system does not allow as a name."""
    for name in path.parts[1:] if WINDOWS else ():
        if _WINDOWS_DEVICE.fullmatch(name) or any(letter in FORBIDDEN_ON_WINDOWS or letter < " " for letter in name):
            return name
    return None


def _when_free(action: Callable[[], T], seconds: float) -> T:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except PermissionError:
            if not WINDOWS or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
