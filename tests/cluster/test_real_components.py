"""Slurm and parallel HDF5, for real. They are skipped where absent, unless PTMPI_REQUIRE_CLUSTER is set."""

import json
import os
import shutil
from pathlib import Path

import h5py
import job
import numpy as np
import pytest
from launching import PRIVATE_MOUNTS, ROOT, can_mount, mpiexec
from stored import assert_holds

import ptmpi
from ptmpi.storage import open_run

SLURM = Path(__file__).parent / "slurm"
OPTIONS = {"sampler": "parallel", "draws": 300, "warmup": 50, "replicas": 3, "checkpoint_every": 100, "log_every": 20}


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("PTMPI_REQUIRE_CLUSTER") else pytest.skip)(f"needs {what}; .ci/run installs it")


@pytest.fixture
def slurm():
    programs = all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "script"]))
    usable = programs and mpiexec(None, "unshare", "--net", "--pid", "--mount-proc", "--fork", "true").returncode == 0
    require(usable, "Slurm's daemons, and root to run them")


def test_slurms_inherited_variables_mislead_nothing_and_an_array_task_requeues_alone(tmp_path, slurm):
    scripts = SLURM / "with-slurm.sh", SLURM / "launchers.sh", ROOT / "launch/slurm.sh"
    ended = mpiexec(None, *scripts, cwd=tmp_path, timeout=150)
    said = {path.stem: path.read_text() for path in tmp_path.glob("*.out")}
    assert ended.returncode == 0, ended.stderr
    assert "does not match the MPI library" in said.pop("wrong_mpi_from_shell")
    assert said.pop("task_1") == "undisturbed\n"
    del said["task_2"]
    alone, together = "ranks=1 launched=False\n", "ranks=2 launched=True\n"
    assert said.pop("pmix_shell", alone) == alone  # where Slurm has PMIx
    assert said == {
        **dict.fromkeys(["shell", "batch_from_step", "exec_from_step"], alone),
        **dict.fromkeys(["mpiexec_in_shell", "step_in_shell", "step_from_shell"], together),
    }


def test_slurm_jobs_are_requeued_paused_in_time_refused_or_ended(tmp_path, slurm):
    quick = {**OPTIONS, "pause": 0.02, "overwrite": True, "progress": True}
    endless = {**quick, "draws": 10**6, "pause": 0.2, "checkpoint_every": "1h"}
    failing = {**OPTIONS, "trouble": ["raise", 1, 100]}
    scripts = SLURM / "with-slurm.sh", SLURM / "scenario.sh", ROOT / "launch/slurm.sh", job.__file__
    ended = mpiexec(None, *scripts, *map(json.dumps, [quick, endless, failing]), cwd=tmp_path, timeout=240)
    assert ended.returncode == 0, ended.stderr

    def record(name):
        return (tmp_path / f"{name}.job").read_text() + (tmp_path / f"{name}.out").read_text()

    for sign in ("JobState=COMPLETED", "Restarts=1", "Paused (SIGUSR1)", "Continuing the run"):
        assert sign in record("requeued")
    job.run(tmp_path / "reference", **OPTIONS)
    job.assert_identical(tmp_path / "requeued", tmp_path / "reference")

    assert "ExitCode=75:0" in record("limited") and "Paused (Slurm's time limit)" in record("limited")
    assert open_run(tmp_path / "limited").scans > 0

    assert "ExitCode=2:0" in record("mismatched") and record("mismatched").count("does not match the MPI") == 1
    assert not (tmp_path / "mismatched").exists()

    assert "JobState=FAILED" in record("failed") and "Restarts=0" in record("failed")
    assert record("failed").count("ptmpi: error on rank 1") == 1


@pytest.fixture
def prefix():
    prefix = os.environ.get("PTMPI_PARALLEL_HDF5")
    require(prefix, "an environment made from launch/parallel-hdf5.yml, named in PTMPI_PARALLEL_HDF5")
    return prefix


def test_a_disk_that_fills_in_a_collective_write_ends_the_job(tmp_path, prefix):
    require(can_mount(), "user namespaces, to mount a small disk")
    options = {**OPTIONS, "replicas": 8, "keep_hot": True, "log_every": 1000}
    launch = [f"{prefix}/bin/mpiexec", "-n", 3, f"{prefix}/bin/python", *job.arguments(tmp_path / "fit", **options)]
    on_small_disk = ["sh", "-c", 'mount -t tmpfs -o size=500k tmpfs "$0" && exec "$@"', tmp_path]
    ended = mpiexec(None, *PRIVATE_MOUNTS, *on_small_disk, *launch, timeout=60)
    assert ended.returncode == 1 and ended.stderr.count("MPI-IO failed") == 1 and "No space left" in ended.stderr


def test_collective_writes_follow_root_when_it_sets_draws_aside_and_show_damage(tmp_path, prefix):
    script = """
import sys, stored, ptmpi.ranks, ptmpi.storage
old, new = stored.make_info(keep_hot=True), stored.make_info(betas=[1.0, 0.1], replicas=1, cold_walkers=2)
with ptmpi.storage.open_store(sys.argv[1], ptmpi.ranks.connect(None, 1)) as store:
    store.begin()
    stored.append(store, old, 0, 14)
    stored.set_aside_and_go_on(store, old, new)
"""
    ended = mpiexec(None, f"{prefix}/bin/mpiexec", "-n", 3, f"{prefix}/bin/python", "-c", script, tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert_holds(ptmpi.load(tmp_path / "superseded/1.h5").selection.run, 16)
    assert_holds(ptmpi.load(tmp_path).selection.run, 5)
    with h5py.File(next(tmp_path.glob("segments/*")), "r+") as file:
        file["ladder_walker"][1] = 0
    with pytest.raises(ptmpi.InputError, match="ladder_walker does not match"):
        ptmpi.load(tmp_path)


@pytest.mark.parametrize("keep_hot", [False, True])
def test_parallel_hdf5_writes_what_one_process_would(tmp_path, prefix, keep_hot):
    # Stops short of the merge, so that the segments remain, and tells how they were written.
    script = f"""
import sys, h5py, job, ptmpi.storage.folder_store as store
store.FolderStore.finish = store.FolderStore.checkpoint
drivers, original = set(), h5py.File.__init__
h5py.File.__init__ = lambda *args, **options: drivers.add(options.get("driver")) or original(*args, **options)
job.run(sys.argv[1], keep_hot={keep_hot}, **{OPTIONS})
sys.stdout.write(f"{{'mpio' in drivers}} ")
"""
    python = f"{prefix}/bin/python"
    assert (
        mpiexec(None, f"{prefix}/bin/mpiexec", "-n", 3, python, "-c", script, tmp_path / "mpio").stdout == "True " * 3
    )
    assert mpiexec(None, python, "-c", script, tmp_path / "serial").stdout == "False "

    collective, serial = (sorted(tmp_path.glob(f"{name}/segments/*")) for name in ("mpio", "serial"))
    assert len(serial) > 1
    for one, other in zip(collective, serial, strict=True):
        with h5py.File(one) as first, h5py.File(other) as second:
            assert (list(first), dict(first.attrs)) == (list(second), dict(second.attrs))
            for name, dataset in first.items():
                assert dataset.dtype == second[name].dtype and np.array_equal(dataset, second[name])
                assert dict(dataset.attrs) == dict(second[name].attrs)

    # This build of h5py merges what the other wrote, and finds the ranks' checksums right.
    for name in ("mpio", "serial"):
        job.run(tmp_path / name, keep_hot=keep_hot, **OPTIONS)
    job.assert_identical(tmp_path / "mpio", tmp_path / "serial")
