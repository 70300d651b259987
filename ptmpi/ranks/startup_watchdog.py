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
# As many ranks must be missing at several looks in a row, since the launcher may still be starting them.
_LOOK_SECONDS, _LOOKS = 0.5, 6
# These launchers of MPICH and Open MPI do not end a job when a rank exits before MPI has started.
# Each is the parent of its node's ranks, and has a variable for their number.
_RANKS_ON_NODE = {
    "hydra_pmi_proxy": "MPI_LOCALNRANKS",
    "prterun": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "prted": "OMPI_COMM_WORLD_LOCAL_SIZE",
}


def late_warning(rank: int) -> str:
    return (
        f"ptmpi: warning on rank {rank}: it has waited {LATE_SECONDS:.0f} s for the other ranks to call ptmpi.sample. "
        "If one has exited or skips that call, the job will never go on.\n"
    )


@contextmanager
def watching(rank: int, size: int | None, last_word: str = "") -> Iterator[None]:
    """A rank that has failed gives its report as `last_word`, to be printed if the others do not come."""
    with ExitStack() as stack:
        if last_word or rank < SPEAKERS or any(name in os.environ for name in _RANKS_ON_NODE.values()):
            with suppress(OSError):
                command = [sys.executable, "-I", "-S", __file__, *map(str, (os.getpid(), rank, size or rank + 1))]
                watchdog = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
                stack.callback(watchdog.kill)
                assert watchdog.stdin
                with watchdog.stdin:
                    watchdog.stdin.write(last_word.encode(errors="replace"))
        yield


def _watch(parent: int, rank: int, size: int) -> None:
    """Watchdogs speak in turn, and the first to end its rank ends the rest."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if last_word := sys.stdin.buffer.read():
        return _end(parent, last_word, _JOIN_SECONDS * (1 + rank / size))
    warn_at = time.monotonic() + LATE_SECONDS if rank < SPEAKERS else float("inf")
    looks = [0] * _LOOKS
    while os.getppid() == parent:
        time.sleep(_LOOK_SECONDS)
        looks = [*looks[1:], _missing_ranks(parent)]
        if min(looks) == max(looks) > 0:
            news = "ptmpi: error: a rank exited before it called ptmpi.sample, which every rank must call.\n"
            return _end(parent, news.encode(), 3 * rank / size)
        if time.monotonic() > warn_at:
            os.write(2, late_warning(rank).encode())
            warn_at = float("inf")


def _end(parent: int, text: bytes, delay: float) -> None:
    deadline = time.monotonic() + delay
    while os.getppid() == parent:
        if (left := deadline - time.monotonic()) <= 0:
            os.write(2, text)
            return os.kill(parent, getattr(signal, "SIGKILL", signal.SIGTERM))
        time.sleep(min(left, _LOOK_SECONDS))


def _missing_ranks(process: int) -> int:
    """How many fewer live processes the launcher has on this node than it was to start; 0 if that cannot be seen."""
    with suppress(OSError, KeyError, ValueError):
        while (name := Path(f"/proc/{process}/comm").read_text().strip()) not in _RANKS_ON_NODE:
            process = int(_status(process)[1])
        children = " ".join(path.read_text() for path in Path(f"/proc/{process}").glob("task/*/children")).split()
        if live := sum(_status(int(child))[0] != "Z" for child in children):
            return int(os.environ[_RANKS_ON_NODE[name]]) - live
    return 0


def _status(process: int) -> list[str]:
    """Its state, its parent, and more."""
    return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
