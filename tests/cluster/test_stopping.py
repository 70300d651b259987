"""Real jobs that are signalled, fail, hang, run out of disk or meet a second job."""

import os
import re
import signal
import sys

import job
import numpy as np
import pytest
from launching import PRIVATE_MOUNTS, ROOT, can_mount, mpiexec, started, wait_until

import ptmpi
from ptmpi.job import watchdog
from ptmpi.storage import open_run

OPTIONS = {"sampler": "parallel", "draws": 400, "warmup": 30, "replicas": 2, "log_every": 10, "checkpoint_every": 100}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopping") / "reference"
    job.run(folder, **OPTIONS)
    return folder


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "fit"


def assert_ends_like(folder, reference):
    job.run(folder, **OPTIONS)
    job.assert_identical(folder, reference)


def await_sampling(running, folder):
    wait_until(lambda: any(folder.glob("logs/*.chainlog.0")) or running.poll() is not None)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_pauses_a_job(folder, reference, number):
    with started(2, *job.arguments(folder, pause=0.05, **OPTIONS)) as running:
        await_sampling(running, folder)
        running.send_signal(number)
        running.communicate(timeout=60)
    assert running.returncode == 75 and open_run(folder).info.status == "paused"
    assert_ends_like(folder, reference)


def test_max_time_pauses_a_job(folder, reference):
    assert mpiexec(2, *job.arguments(folder, pause=0.05, max_time=2, **OPTIONS)).returncode == 75
    assert_ends_like(folder, reference)


def test_a_second_job_is_refused_and_the_first_goes_on(folder, reference):
    with started(None, *job.arguments(folder, pause=0.05, **OPTIONS)) as running:
        await_sampling(running, folder)
        with pytest.raises(ptmpi.InputError, match="Another job is running"):
            job.run(folder, overwrite=True, **OPTIONS)
        running.send_signal(signal.SIGINT)
        running.communicate(timeout=60)
    assert running.returncode == 75 and ptmpi.load(folder).status == "paused"
    assert_ends_like(folder, reference)


@pytest.mark.parametrize(("what", "rank"), [("raise", 2), ("exit", 0), ("raise", None)])
def test_a_failing_likelihood_ends_the_job_with_one_report(folder, reference, what, rank):
    ended = mpiexec(3, *job.arguments(folder, trouble=[what, rank, 100], **OPTIONS))
    assert ended.returncode == 1
    assert ended.stderr.count("Traceback") == ended.stderr.count("ptmpi: error") == 1
    assert "in log_likelihood" in ended.stderr
    assert re.search(rf"on rank {'.' if rank is None else rank}: .*hain.* a=\S+, b=\S+", ended.stderr)
    assert_ends_like(folder, reference)


def test_a_hanging_likelihood_ends_the_job_at_call_timeout(folder, reference):
    ended = mpiexec(2, *job.arguments(folder, trouble=["hang", 1, 100], call_timeout=1, **OPTIONS))
    assert ended.returncode == 1
    assert len(re.findall(r"on rank 1: the likelihood has not returned .* a=\S+, b=\S+", ended.stderr)) == 1
    assert_ends_like(folder, reference)


def test_a_hang_that_holds_the_interpreter_lock_ends_the_job_too(folder):
    ended = mpiexec(2, *job.arguments(folder, trouble=["hang in C", 1, 100], call_timeout=1, **OPTIONS))
    assert ended.returncode != 0 and "rank 1: it has been stuck in compiled code" in ended.stderr
    assert "in log_likelihood" in ended.stderr


def test_with_no_timeout_a_slow_call_is_reported_once_and_the_run_goes_on(monkeypatch, capfd):
    monkeypatch.setattr(watchdog, "REPORT_SECONDS", 0.1)
    said = []

    def slow_once():
        if not said:
            wait_until(lambda: said.append(capfd.readouterr().err) or said[-1])

    monkeypatch.setitem(job.TROUBLES, "slow", slow_once)
    assert job.run(None, trouble=["slow", None, 5], **OPTIONS).status == "finished"
    assert ("".join(said) + capfd.readouterr().err).count("warning on rank 0: the likelihood has not returned") == 1


def test_groups_of_ranks_give_the_same_draws(folder, reference):
    ended = mpiexec(4, *job.arguments(folder, ranks_per_call=2, **OPTIONS))
    assert ended.returncode == 0, ended.stderr
    job.assert_identical(folder, reference)


def test_a_failing_follower_ends_the_job(folder):
    ended = mpiexec(2, *job.arguments(folder, ranks_per_call=2, trouble=["raise", 1, 20], **OPTIONS))
    assert ended.returncode == 1 and ended.stderr.count("ptmpi: error on rank 1") == 1


def test_bad_input_reaches_followers_too(reference):
    ended = mpiexec(2, *job.arguments(reference, ranks_per_call=2, thin=2, **OPTIONS))
    assert ended.returncode == 2 and ended.stderr.count("\n") == 1 and "thin" in ended.stderr


def test_a_full_or_read_only_disk_loses_nothing(tmp_path, reference):
    if not can_mount():
        pytest.skip("needs user namespaces, to mount a small disk")
    script = f"""
import shutil, subprocess, job, ptmpi
def attempt(options):
    subprocess.run(["mount", "-o", f"remount,{{options}}", "disk"], check=True)
    try:
        print(job.run("disk/fit", **{OPTIONS}).status)
    except ptmpi.RunError as error:
        print(error)
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "disk"], check=True)
for options in ["size=12k", "size=120k", "ro", "rw,size=300k", "size=9m", "ro"]:
    attempt(options)
shutil.copytree("disk/fit", "fit")
"""
    (tmp_path / "disk").mkdir()
    ended = mpiexec(None, *PRIVATE_MOUNTS, sys.executable, "-c", script, cwd=tmp_path)
    expected = ["No space left", "No space left", "Read-only file system", "No space left", "finished", "finished"]
    assert ended.returncode == 0 and not ended.stderr
    for line, sign in zip(ended.stdout.splitlines(), expected, strict=True):
        assert sign in line
    job.assert_identical(tmp_path / "fit", reference)


def test_the_mpiexec_script_pauses_on_sigterm_and_the_pbs_script_submits_again(tmp_path):
    config = tmp_path / "my fit.toml"
    (tmp_path / "model.py").write_text("import time\ndef f(x):\n    time.sleep(0.002)\n    return -x[0] ** 2\n")
    config.write_text(
        '[model]\nlog_likelihood = "model.py:f"\n[priors]\nx = { uniform = [-5, 5] }\n'
        '[sampler]\nname = "parallel"\n[run]\nwarmup = 5\ndraws = 1000000\noutput = "fit"\n'
    )
    with started(None, ROOT / "launch/mpiexec.sh", 2, config) as running:
        await_sampling(running, tmp_path / "fit")
        running.terminate()
        assert "Paused (SIGUSR1)" in running.communicate(timeout=60)[1] and running.returncode == 75
    paused = ptmpi.load(tmp_path / "fit").draws

    # PBS itself is stood in for: a node file, and a qsub that only speaks.
    (tmp_path / "nodes").write_text("localhost\n")
    (tmp_path / "qsub").write_text('#!/bin/sh\necho "submitted $* $PTMPI_CONTINUING"\n')
    (tmp_path / "qsub").chmod(0o755)
    script = tmp_path / "pbs.sh"
    script.write_text((ROOT / "launch/pbs.sh").read_text().replace("max_time=11:50:00", "max_time=00:00:02"))
    path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = {"PATH": path, "CONFIG": config.name, "PBS_O_WORKDIR": tmp_path, "PBS_NODEFILE": tmp_path / "nodes"}
    config.write_text(config.read_text() + "overwrite = true\n")  # which a continuing job must not obey
    ended = mpiexec(None, "bash", script, env={**variables, "HYDRA_LAUNCHER": "fork", "PTMPI_CONTINUING": 1})
    assert ended.returncode == 75 and f"submitted {script} 1" in ended.stdout and "Continuing the run" in ended.stderr
    assert "ncpus=8:mpiprocs=8:ompthreads=1" in script.read_text()
    assert np.array_equal(ptmpi.load(tmp_path / "fit").draws[:, : paused.shape[1]], paused)
