"""The one module that imports mpi4py: it loads the library and starts it. Others then use it as `mpi.MPI`."""

import os
import sys
from contextlib import nullcontext
from typing import Any

from ptmpi.errors import InputError
from ptmpi.ranks import launcher, startup_watchdog
from ptmpi.ranks.reports import on_every_rank

MPI: Any = None


def _load() -> None:
    """Load the library, without initialising it."""
    global MPI
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=True)
        import mpi4py.MPI
    except (ImportError, RuntimeError) as error:
        raise launcher.no_library(error) from None
    MPI = mpi4py.MPI


def is_communicator(comm: Any) -> bool:
    if launcher.running_world() is None:
        return False
    _load()
    return isinstance(comm, MPI.Intracomm) and comm != MPI.COMM_NULL


def world(last_word: str = "") -> Any:
    """Start MPI, and refuse a launcher whose processes it cannot join. A rank that has failed gives its report."""
    _load()
    launch = launcher.find()
    version = MPI.Get_library_version()
    library = " ".join(version.splitlines()[0].split(",")[0].strip("\0").replace("Version:", "").split())
    if not MPI.Is_initialized():
        for name in launcher.inherited_variables():
            if name.startswith("PMI"):
                del os.environ[name]  # or the library would call a launcher that is not there
        # MPICH built without PMIx would abort in Init, with no advice.
        only_pmix = "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT"} & set(os.environ)
        if launch and only_pmix and version.startswith("MPICH Version") and "pmix" not in version.lower():
            raise launcher.mismatch(launch, library)
        with startup_watchdog.watching(launch.rank, launch.size, last_word) if launch else nullcontext():
            MPI.Init_thread(_thread_level())
    if launch and MPI.COMM_WORLD.size == 1 and not launch.may_be_alone(version):
        raise launcher.mismatch(launch, library)
    return MPI.COMM_WORLD


def _thread_level() -> int:
    """What mpi4py would have asked for. It has read MPI4PY_RC_THREAD_LEVEL and MPI4PY_RC_THREADS into `rc`."""
    from mpi4py import rc

    level = rc.thread_level if rc.threads else "single"
    if level not in ("single", "funneled", "serialized", "multiple"):
        message = f"MPI4PY_RC_THREAD_LEVEL must be single, funneled, serialized or multiple, not {level!r}"
        raise on_every_rank(InputError(message))
    return getattr(MPI, f"THREAD_{level.upper()}")
