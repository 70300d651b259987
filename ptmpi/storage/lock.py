"""One job to a folder. The kernel holds the lock, so it ends with its process, however that ends."""

import os
import time
import warnings
from pathlib import Path

from ptmpi.errors import InputError
from ptmpi.storage import system

LOCK_NAME = ".ptmpi-lock"
# A killed job may take a moment to die.
_WAIT_SECONDS = 2.0

# POSIX locks do not pass to forked workers, which may outlive a job, but they do not exclude their own process.
_held: set[Path] = set()


class FolderLock:
    def __init__(self, folder: Path) -> None:
        self.path = folder.resolve() / LOCK_NAME
        self._descriptor: int | None = None

    def acquire(self) -> None:
        if self._descriptor is not None:
            return
        if self.path in _held:
            raise self._in_use()
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self._try(descriptor):
            if time.monotonic() > deadline:
                os.close(descriptor)
                raise self._in_use()
            time.sleep(0.05)
        self._descriptor = descriptor
        _held.add(self.path)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            _held.discard(self.path)

    def _try(self, descriptor: int) -> bool:
        try:
            return system.try_lock(descriptor)
        except OSError:
            warnings.warn(
                f"The file system of {self.path.parent} has no locks, so a second job on it would go unnoticed.",
                stacklevel=1,
            )
        return True

    def _in_use(self) -> InputError:
        return InputError(
            f"Another job is running in {self.path.parent}. Wait for it or stop it, or choose another output folder."
        )
