"""Ending a job on an uncaught error: one message, the right exit code, and no rank left waiting."""

import os
import sys
import time
from types import TracebackType
from typing import NoReturn

from ptmpi.errors import InputError
from ptmpi.ranks import launcher
from ptmpi.ranks.reports import describe, exit_code, is_on_every_rank, on_every_rank, say


def exit_with(error: BaseException) -> NoReturn:
    """Print the error once for the whole job, and end the job with its exit code."""
    if not launcher.has_peers():
        say(describe(error))
        raise SystemExit(exit_code(error))
    if not is_on_every_rank(error):
        _meet_other_ranks(error)
    rank = getattr(error, "rank_in_run", launcher.own_rank())
    if rank == 0:
        say(describe(error, rank))
    elif launcher.joined_rank() is None:
        time.sleep(1)  # nothing else holds this rank back, and its exit may kill rank 0 before that has spoken
    raise SystemExit(exit_code(error))


def install_excepthook(launch: launcher.Launch) -> None:
    """Programs that a rank starts inherit its launcher's variables, but are no ranks, and fail in the usual way."""
    variable, usual = f"PTMPI_PID_OF_RANK_{launch.rank}_OF_{launch.size}", sys.excepthook
    pid = os.environ.setdefault(variable, str(os.getpid()))

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if pid == str(os.getpid()):
            exit_with(error)
        usual(kind, error, trace)

    sys.excepthook = hook


def _meet_other_ranks(error: BaseException) -> None:
    """Return only if all ranks have failed."""
    from ptmpi.ranks import aborts, mpi

    try:
        world = mpi.world(last_word=describe(error, launcher.own_rank()))
    except InputError:
        if not isinstance(error, InputError):  # with no way to ask, only bad input is surely the same everywhere
            say(describe(error))
            raise SystemExit(exit_code(error)) from None
        on_every_rank(error)
        return
    aborts.settle(world, error)
