"""Ending a job on an uncaught error: one message, the right exit code, and no rank left waiting."""

import os
import select
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import TracebackType
from typing import NoReturn

from ptmpi.errors import InputError
from ptmpi.ranks import launcher
from ptmpi.ranks.reports import describe, exit_code, is_on_every_rank, on_every_rank, say

# How long a rank that failed before MPI started waits for the others to start it.
_JOIN_SECONDS = 10


def exit_with(error: BaseException) -> NoReturn:
    """Print the error once for the whole job, and end the job with its exit code."""
    if not launcher.has_peers():
        say(describe(error))
        raise SystemExit(exit_code(error))
    launch = launcher.find()
    if not is_on_every_rank(error):
        _meet_other_ranks(error)
    rank = getattr(error, "rank_in_run", launch.rank if launch else _world_rank())
    if rank == 0:
        say(describe(error, rank))
    elif not launcher.mpi_is_running() or sys.modules["mpi4py.MPI"].COMM_WORLD.size == 1:
        time.sleep(1)  # nothing else holds this rank back, and its exit may kill rank 0 before that has spoken
    raise SystemExit(exit_code(error))


def install_excepthook() -> None:
    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        exit_with(error)

    sys.excepthook = hook


def _world_rank() -> int:
    return int(sys.modules["mpi4py.MPI"].COMM_WORLD.rank)


def _meet_other_ranks(error: BaseException) -> None:
    """Return only if all ranks have failed."""
    from ptmpi.ranks import mpi

    try:
        with nullcontext() if launcher.mpi_is_running() else _last_word(error):
            world = mpi.world()
    except InputError:
        if not isinstance(error, InputError):  # with no way to ask, only bad input is surely the same everywhere
            say(describe(error))
            raise SystemExit(exit_code(error)) from None
        on_every_rank(error)
        return
    mpi.settle(world, error)


@contextmanager
def _last_word(error: BaseException) -> Iterator[None]:
    """Starting MPI waits for every rank and lets no thread run, so a child process bounds it and reports the error."""
    launch = launcher.find()
    rank, size = (launch.rank, launch.size or launch.rank + 1) if launch else (0, 1)
    text = describe(error, rank).encode(errors="replace")
    parent, (reader, writer) = os.getpid(), os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the child takes no lock
        child = os.fork()
    if child == 0:
        os.close(writer)
        if not select.select([reader], [], [], _JOIN_SECONDS * (1 + rank / size))[0]:
            os.write(2, text)
            os.kill(parent, signal.SIGKILL)
        os._exit(0)
    try:
        yield
    finally:
        os.write(writer, b".")
        os.waitpid(child, 0)
