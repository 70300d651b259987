"""A process that keeps watch while a rank starts MPI, which waits for every other rank and lets no thread run.

It runs this file as a script, with the standard library alone.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# How long a rank that failed before MPI started waits for the others to start it.
_JOIN_SECONDS = 10.0
# Ranks may have long work of their own to do first, so lateness alone only earns a warning, from the first two.
LATE_SECONDS, SPEAKERS = 300.0, 2
# A rank must be missing at several looks in a row, since the launcher may still be starting it.
_LOOK_SECONDS, _LOOKS = 0.5, 6
# MPICH's launcher does not end a job when a rank exits before MPI has started.
_HYDRA_PROXY, _HYDRA_RANKS = "hydra_pmi_proxy", "MPI_LOCALNRANKS"


def late_warning(rank: int) -> str:
    return (
        f"ptmpi: warning on rank {rank}: it has waited {LATE_SECONDS:.0f} s for the other ranks to call ptmpi.sample. "
        "If one has exited or skips that call, the job will never go on.\n"
    )


@contextmanager
def posted(rank: int, size: int, last_word: str = "") -> Iterator[None]:
    """A rank that has failed gives its report as `last_word`, to be printed if the others do not come."""
    with ExitStack() as stack:
        if last_word or rank < SPEAKERS or _HYDRA_RANKS in os.environ:
            with suppress(OSError):
                command = [sys.executable, "-I", "-S", __file__, *map(str, (os.getpid(), rank, size))]
                sentry = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
                stack.callback(sentry.kill)
                assert sentry.stdin
                with sentry.stdin:
                    sentry.stdin.write(last_word.encode(errors="replace"))
        yield


def _watch(parent: int, rank: int, size: int) -> None:
    """Sentries speak in turn, and the first to end its rank ends the rest."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if last_word := sys.stdin.buffer.read():
        return _end(parent, last_word, _JOIN_SECONDS * (1 + rank / size))
    warn_at = time.monotonic() + LATE_SECONDS if rank < SPEAKERS else float("inf")
    missed = 0
    while os.getppid() == parent:
        time.sleep(_LOOK_SECONDS)
        missed = missed + 1 if _a_rank_is_missing(parent) else 0
        if missed == _LOOKS:
            news = "ptmpi: error: a rank exited before it called ptmpi.sample, which every rank must call.\n"
            return _end(parent, news.encode(), 3 * rank / size)
        if time.monotonic() > warn_at:
            os.write(2, late_warning(rank).encode())
            warn_at = float("inf")


def _end(parent: int, text: bytes, delay: float) -> None:
    time.sleep(delay)
    if os.getppid() == parent:
        os.write(2, text)
        os.kill(parent, signal.SIGKILL)


def _a_rank_is_missing(process: int) -> bool:
    """Whether MPICH's launcher has fewer live processes on this node than it was to start."""
    with suppress(OSError, KeyError, ValueError):
        while Path(f"/proc/{process}/comm").read_text().strip() != _HYDRA_PROXY:
            process = int(_status(process)[1])
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return 0 < sum(_status(int(child))[0] != "Z" for child in children) < int(os.environ[_HYDRA_RANKS])
    return False


def _status(process: int) -> list[str]:
    """Its state, its parent, and more."""
    return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
