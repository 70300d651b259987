"""How every HDF5 file of a run is written and opened. None is changed once it has its name."""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ptmpi.errors import InputError, RunError
from ptmpi.storage import system

CHECKPOINT_NAME, RESULT_NAME = "checkpoint.h5", "run.h5"
FORMAT = 2
FORMAT_ATTRIBUTE = "ptmpi_format"
UNFINISHED_SUFFIX = ".ptmpi-part"
# The 1.8 layout has checksums on its metadata, and every HDF5 and netCDF-4 library reads it.
LAYOUT = ("v108", "v108")

_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your quota",
    errno.EFBIG: "Raise the limit on file size",
    errno.EROFS: "Make the folder writable",
    errno.EACCES: "Close any program that has its files open, or make it writable"
    if system.WINDOWS
    else "Make the folder writable",
    errno.EPERM: "Make the folder writable",
}


class DamagedError(InputError):
    """A file of a run that cannot be trusted."""


class ForeignError(InputError):
    """A sound file that ptmpi did not write."""


def damaged(path: Path, why: object) -> DamagedError:
    advice = "Restore it from a backup, or start afresh with overwrite."
    if path.name == CHECKPOINT_NAME and path.with_name(RESULT_NAME).exists():
        advice += f" Or remove it, to go back to the run as it last finished, in {RESULT_NAME}."
    return DamagedError(f"{path} is damaged ({why}). Nothing was changed. {advice}")


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full disk and its like into advice."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise cannot_write(folder, cause, _REMEDIES.get(error.errno or 0, "Mend that")) from None


def cannot_write(folder: Path, cause: str, remedy: str) -> RunError:
    return RunError(
        f"Cannot write to {folder}: {cause}. All that was committed is intact. {remedy}, and the same command "
        "continues the run."
    )


@contextmanager
def create(path: Path) -> Iterator[Any]:
    """An HDF5 file that takes its name only when whole and on the disk."""
    import h5py

    part = unfinished(path)
    try:
        with _Sink(part, "w+") as sink:
            try:
                with h5py.File(sink, "w", libver=LAYOUT) as file:
                    file.attrs[FORMAT_ATTRIBUTE] = FORMAT
                    yield file
            finally:
                if sink.error:
                    raise sink.error
            system.sync_to_disk(sink.fileno())
        publish(path)
    except BaseException:
        with suppress(OSError):
            part.unlink()
        raise


def unfinished(path: Path) -> Path:
    return path.with_name(path.name + UNFINISHED_SUFFIX)


def publish(path: Path) -> None:
    system.rename(unfinished(path), path)
    system.sync_folder(path.parent)


@contextmanager
def read(path: Path) -> Iterator[Any]:
    """Open a file of ours. FileNotFoundError passes; any other trouble, in the body too, is an InputError."""
    import h5py

    try:
        # Through a Python file, HDF5 takes no lock and never looks the name up again.
        with system.open_to_read(path) as handle, h5py.File(handle, "r") as file:
            if FORMAT_ATTRIBUTE not in file.attrs:
                raise ForeignError(f"{path} was not written by ptmpi. Move it, or choose another folder.")
            if (version := file.attrs[FORMAT_ATTRIBUTE]) > FORMAT:
                raise InputError(f"{path} has format {version}, and this ptmpi reads up to {FORMAT}. Upgrade ptmpi.")
            yield file
    except (FileNotFoundError, InputError):
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        code = getattr(error, "errno", None)
        if code == errno.ESTALE:  # what NFS says of a file that another host has replaced
            raise FileNotFoundError(path) from None
        if code in (errno.EACCES, errno.EISDIR):
            raise InputError(f"Cannot read {path}: {os.strerror(code)}.") from None
        raise damaged(path, error) from None


def escape(name: str, is_unsafe: Callable[[str], bool]) -> str:
    """Percent-encode what a name cannot hold, so that `urllib.parse.unquote` gives it back."""
    return "".join(
        "".join(f"%{byte:02X}" for byte in letter.encode(errors="surrogatepass"))
        if letter == "%" or not letter.isprintable() or is_unsafe(letter)
        else letter
        for letter in name
    )


class _Sink(io.FileIO):
    """Holds back a failed write until HDF5 has closed the file, since HDF5 does not survive a failed close."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while len(rest) and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0
