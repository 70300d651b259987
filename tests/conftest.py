import os
import sys

import pytest

# Before NumPy loads: tests run side by side, and start several ranks each.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_logreport(report):
    """Under mpiexec, a rank that fails would leave the others waiting for ever."""
    mpi = sys.modules.get("mpi4py.MPI")
    if report.failed and mpi and mpi.Is_initialized() and mpi.COMM_WORLD.size > 1:
        os.write(2, f"rank {mpi.COMM_WORLD.rank}: {report.longreprtext}\n".encode())
        mpi.COMM_WORLD.Abort(1)


@pytest.fixture
def interactive(monkeypatch):
    """As at Python's prompt, a run that a signal pauses returns its result, where a script would exit."""
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
