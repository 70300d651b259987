"""Starting real processes from tests, always with a time limit and with none left behind."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
ROOT = TESTS.parent
# A command run under these words can mount disks that nothing else sees.
PRIVATE_MOUNTS = ("unshare", "--map-root-user", "--mount")


def environment(**changes):
    """This Python's programs come first, and Open MPI runs as root and on few cores. None removes a variable."""
    variables = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(TESTS)]),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        **changes,
    }
    return {name: str(value) for name, value in variables.items() if value is not None}


def command(ranks, *argv):
    """`argv` under mpiexec, or alone if `ranks` is None. Python is implied before a .py file or an option."""
    words = [str(word) for word in argv]
    if words[0].endswith(".py") or words[0].startswith("-"):
        words.insert(0, sys.executable)
    if ranks is None:
        return words
    launcher = shutil.which("mpiexec", path=environment()["PATH"]) or pytest.fail("mpiexec is not installed")
    return [launcher, "-n", str(ranks), *words]


@contextmanager
def started(ranks, *argv, env=None, cwd=None):
    """A running job, whose output `communicate` returns. It is ended on leaving."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command(ranks, *argv),
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        text=True,
        env=environment(**(env or {})),
        cwd=cwd,
        start_new_session=True,
    ) as job:
        try:
            yield job
        finally:
            kill(job)


def mpiexec(ranks, *argv, timeout=120, env=None, cwd=None):
    """Run a job to its end. `env` holds changes to the environment."""
    with started(ranks, *argv, env=env, cwd=cwd) as job:
        stdout, stderr = job.communicate(timeout=timeout)
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def kill(job):
    """SIGKILL a job and all that it started. Launchers put ranks in sessions of their own."""
    if job.poll() is None:
        for pid in [*descendants(job.pid), job.pid][::-1]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        job.wait()


def descendants(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return [each for child in children for each in (*descendants(child), child)]


def can_mount():
    return bool(shutil.which("unshare")) and mpiexec(None, *PRIVATE_MOUNTS, "true").returncode == 0


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
