"""MPI, and who owns what. Importing this loads neither NumPy nor MPI."""

from typing import Any

from ptmpi.errors import InputError
from ptmpi.ranks import launcher
from ptmpi.ranks.failures import exit_with, install_excepthook
from ptmpi.ranks.ownership import Ownership
from ptmpi.ranks.single import Ranks

__all__ = ["Ownership", "Ranks", "connect", "exit_with", "is_root"]


def connect(comm: Any = None, ranks_per_call: int = 1) -> Ranks:
    """The ranks of `comm`, or of the job. Collective."""
    if comm is None and not launcher.has_peers():
        launcher.check_groups(1, ranks_per_call)
        return Ranks(launched=launcher.find() is not None)

    from ptmpi.ranks import many, mpi

    if comm is None:
        comm = mpi.world()
    elif not mpi.is_communicator(comm):
        raise InputError(f"comm must be an mpi4py intracommunicator, not {comm!r}")
    launcher.check_groups(comm.size, ranks_per_call)
    if comm.size == 1:
        return Ranks(launched=launcher.find() is not None)
    return many.MpiRanks(comm, ranks_per_call)


def is_root() -> bool:
    """Whether this is the job's first or only process: the one that should print and plot."""
    return launcher.own_rank() == 0


if _launch := launcher.find():
    install_excepthook(_launch)
