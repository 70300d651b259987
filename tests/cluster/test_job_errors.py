"""Errors in a user's script under a launcher: one message, the right exit code, and no hang."""

import json

import pytest
from launching import mpiexec

from ptmpi.ranks.launcher import Launch

PRELUDE = """
import os, sys
from ptmpi.errors import InputError
from ptmpi.ranks import connect, is_root, launcher
rank = launcher.find().rank
"""


def script(ranks, text, **options):
    return mpiexec(ranks, "-c", PRELUDE + text, timeout=60, **options)


def test_bad_input_on_all_ranks_is_printed_once():
    job = script(3, "raise InputError('no such prior')")
    assert (job.returncode, job.stderr) == (2, "ptmpi: error: no such prior\n")


def test_a_bug_on_all_ranks_is_printed_once():
    job = script(3, "connect(); 1 / 0")
    assert job.returncode == 1 and job.stderr.count("Traceback") == 1 and "Abort" not in job.stderr


@pytest.mark.parametrize("failing", [0, 2])
def test_a_bug_on_one_rank_before_the_run_ends_the_job(failing):
    job = script(3, f"1 / (rank != {failing}); connect().lead(lambda: 0); connect()")
    assert job.returncode == 1 and job.stderr.count("Traceback") == 1
    assert f"ZeroDivisionError on rank {failing}" in job.stderr


def test_a_rank_that_exits_before_the_run_ends_the_job():
    job = script(3, "if rank == 0: sys.exit(0)\nconnect()")
    assert job.returncode != 0 and "a rank exited before it called ptmpi.sample" in job.stderr


def test_ranks_may_exit_early_where_none_starts_a_run():
    job = script(2, "if rank: sys.exit(0)\nimport time; time.sleep(0.3); print('done')")
    assert (job.returncode, job.stdout, job.stderr) == (0, "done\n", "")


def test_a_late_rank_is_reported_once_and_waited_for():
    text = """
import time
from mpi4py import MPI
from ptmpi.ranks import startup_watchdog
startup_watchdog.LATE_SECONDS = 0.1
time.sleep(2 * (rank == 0))
print(connect().lead(lambda: "met"), end="")
"""
    job = script(3, text)
    assert (job.returncode, job.stdout, job.stderr.count("for the other ranks to call")) == (0, "met" * 3, 1)


def test_a_program_that_a_rank_starts_fails_on_its_own():
    text = "import subprocess; connect(); print(subprocess.call([sys.executable, '-c', 'import ptmpi; 1 / 0']), end='')"
    job = script(2, text)
    assert (job.returncode, job.stdout, job.stderr.count("ZeroDivisionError")) == (0, "11", 2)


def test_a_rank_that_fails_while_root_is_busy_speaks_for_itself():
    job = script(3, "with connect().guard():\n if rank: sys.exit(0)\n import time; time.sleep(100)")
    assert job.returncode == 1 and job.stderr.count("ptmpi: stopped by SystemExit on rank") == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4},
        {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 4},
        {"PALS_RANKID": 0},
        {"ALPS_APP_PE": 0},
    ],
)
def test_a_launcher_that_the_library_cannot_join_is_refused(variables):
    job = script(None, "connect()", env=variables)
    assert job.returncode == 2 and "does not match the MPI library" in job.stderr and "srun --mpi=pmi2" in job.stderr


def test_a_lone_rank_is_believed_if_its_library_suits_the_launcher():
    launch = Launch("aprun", 0, None, "ALPS_APP_PE")
    assert launch.may_be_alone("MPI VERSION    : CRAY MPICH version 8.1.28") and not launch.may_be_alone("Open MPI v5")


@pytest.mark.parametrize(("level", "expected"), [(None, "MULTIPLE"), ("funneled", "FUNNELED")])
def test_mpi4pys_thread_level_is_honoured(level, expected):
    text = f"connect(); from mpi4py import MPI; assert MPI.Query_thread() == MPI.THREAD_{expected}"
    job = script(2, text, env={"MPI4PY_RC_THREAD_LEVEL": level})
    assert job.returncode == 0, job.stderr


def test_a_launcher_with_no_library_is_refused():
    job = script(2, "connect()", env={"MPI4PY_LIBMPI": "no-such-library"})
    assert job.returncode == 2 and job.stderr.count("cannot load an MPI library") == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"MPI4PY_LIBMPI": "no-such-library"},
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 4},
        {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 1},
    ],
    ids=["no library", "batch script", "interactive shell"],
)
def test_mpi_is_left_alone_outside_a_launcher(variables):
    text = "import sys, ptmpi.ranks as r; print(r.connect().launched, r.is_root(), 'mpi4py' in sys.modules)"
    assert mpiexec(None, "-c", text, env=variables).stdout == "False True False\n"


@pytest.mark.parametrize("chosen", [None, 2])
def test_blas_threads_are_shared_out_unless_the_user_chose(chosen):
    text = """
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import numpy, threadpoolctl
def pools():
    return sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
before = pools()
with connect().guard():
    import scipy.linalg
    if is_root():
        print([before, pools()])
"""
    unset = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"])
    before, during = json.loads(script(2, text, env={**unset, "OMP_NUM_THREADS": chosen}).stdout)
    assert during == (before if chosen else [1])
