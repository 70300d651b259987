"""How failed ranks agree on one report, and end a job whose other ranks go on."""

import os
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from ptmpi.errors import EXIT_FAILED
from ptmpi.ranks import mpi
from ptmpi.ranks.reports import describe, exit_code, on_every_rank, say

# These travel on the user's communicator, so they keep clear of likely tags.
_FAILED, _ALL_FAILED = 32766, 32767
# How long failed ranks wait to learn whether all the others fail too.
SETTLE_SECONDS = 1.0
_POLL_SECONDS = 0.001

under_way = False


def settle(comm: Any, error: BaseException) -> None:
    """Called by a failed rank. Return if all ranks have failed; otherwise have one of them report, and abort."""
    report = (describe(error, comm.rank), exit_code(error))
    if comm.rank == 0:
        deadline = time.monotonic() + SETTLE_SECONDS + comm.size / 1000
        for _ in range(comm.size - 1):
            if _receive_before(deadline, comm, mpi.MPI.ANY_SOURCE, _FAILED) is None:
                _abort(comm, *report)
        for rank in range(1, comm.size):
            comm.send(True, rank, _ALL_FAILED)
    else:
        sending = comm.isend(report, 0, _FAILED)
        if _receive_before(time.monotonic() + _turn_to_speak(comm), comm, 0, _ALL_FAILED) is None:
            _abort(comm, *report)
        sending.wait()
    on_every_rank(error, comm.rank)


def end_job(comm: Any, message: str) -> NoReturn:
    """From any thread. Root speaks for all, if it is free to: a whole group, or every rank, may have the same news."""
    if comm.rank:
        if mpi.MPI.Query_thread() == mpi.MPI.THREAD_MULTIPLE:
            _sending = comm.isend((message, EXIT_FAILED), 0, _FAILED)  # which holds the message's buffer
        time.sleep(_turn_to_speak(comm))
    _abort(comm, message, EXIT_FAILED)


def end_job_if_a_rank_failed(comm: Any) -> None:
    """For root to call while it waits."""
    if news := comm.improbe(tag=_FAILED):
        _abort(comm, *news.recv())


def _turn_to_speak(comm: Any) -> float:
    """Root may be deep in a likelihood. Failed ranks then speak in turn, and the first ends the rest."""
    return 3 * SETTLE_SECONDS + 3 * comm.rank / comm.size


def _receive_before(deadline: float, comm: Any, source: int, tag: int) -> Any:
    while (message := comm.improbe(source, tag)) is None:
        if time.monotonic() > deadline:
            return None
        time.sleep(_POLL_SECONDS)
    return message.recv()


def _abort(comm: Any, text: str, code: int) -> NoReturn:
    global under_way
    under_way = True
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        say(text)
    time.sleep(0.1)  # an aborting launcher drops output that it has not yet forwarded
    comm.Abort(code)
    os._exit(code)
