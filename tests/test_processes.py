"""`processes=N`, with real processes."""

import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import job
import numpy as np
import pytest
import shared_call_cases
from launching import descendants, environment, mpiexec, started, wait_until
from rank_cases import box

import ptmpi
from ptmpi.driver import progress

SHORT = {"warmup": 20, "draws": 20, "seed": 1, "progress": False}
# With a limit, workers make every call, however short the run.
ON_WORKERS = {"processes": 2, "call_timeout": 1000}
# There is no `__main__` guard, and the likelihood is a closure.
SCRIPT = """
import ctypes, os, signal, sys, time
import numpy as np, ptmpi
from rank_cases import box

def fit(trouble=lambda: None, **options):
    centre, main = np.array([1.0, 2.0]), os.getpid()
    def log_likelihood(x):
        if os.getpid() != main and ("output" not in options or os.path.exists("fit/logs/fit.warmup")):
            trouble()
        return -((x - centre) ** 2).sum()
    options = {"warmup": 50, "draws": 100, "seed": 1, "progress": False, "processes": 2, "call_timeout": 1000} | options
    return ptmpi.sample(ptmpi.Model(log_likelihood, box(2)), "rwmh", **options)

def announce():
    open("ready", "w").close()
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(text):
    Path("fit.py").write_text(SCRIPT + text)
    return "fit.py"


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    try:
        return status.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def slow_until_workers_call(workers, seconds):
    """Something for a likelihood to do. The first call on a worker comes after the four that compare the models."""
    main, calls = os.getpid(), []

    def act(x):
        calls.append(None)
        if os.getpid() != main and len(calls) == 5:
            Path(f"{os.getpid()}.called").touch()
        if len(list(Path().glob("*.called"))) < workers:
            time.sleep(seconds)

    return act


@pytest.mark.parametrize("name", ["auto", "lmc"])
def test_draws_counts_and_logs_are_those_of_one_process_whenever_the_workers_join(name, tmp_path):
    for folder, count in (("alone", 1), ("pool", 2)):
        model = shared_call_cases.make_model(slow_until_workers_call(count * (count > 1), 0.03))
        options = {"output": folder, "processes": count, "keep_hot": True, **shared_call_cases.CASES[name]}
        result = ptmpi.sample(model, seed=1, progress=False, **options)
    job.assert_identical(tmp_path / "pool", tmp_path / "alone")
    assert len(list(Path().glob("*.called"))) == len(result.info.seconds["likelihood"]) == 2
    assert min(result.info.seconds["likelihood"]) > 0


def test_a_run_does_not_wait_for_its_workers_and_leaves_none(monkeypatch, tmp_path):
    Path("slow_to_load.py").write_text(
        f"import os, time\nif os.getpid() != {os.getpid()}: time.sleep(1000)\ndef f(x, data): return -x @ x"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = ptmpi.Model(__import__("slow_to_load").f, box(2), args=[np.zeros(10**6)])
    shared, alone = (ptmpi.sample(model, "rwmh", processes=count, **SHORT) for count in (3, 1))
    assert np.array_equal(shared.draws, alone.draws)
    assert not any(b"popen_loky" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in descendants(os.getpid()))


def test_a_vectorized_likelihood_gets_the_same_batches_on_any_process():
    """Its rounding may depend on them, and the clock decides where they go."""
    model = ptmpi.Model(lambda x: (-(x**2).sum(axis=1), np.full(len(x), len(x))), box(2), vectorized=True, extras=["n"])
    here, there = (ptmpi.sample(model, "rwmh", replicas=9, **SHORT, **each) for each in ({"processes": 2}, ON_WORKERS))
    assert np.array_equal(here["n"], there["n"]) and here["n"].max() == 5


def test_a_script_with_no_main_guard_runs_once():
    ended = mpiexec(None, script("print('begun'); print(np.array_equal(fit().draws, fit(processes=1).draws))"))
    assert (ended.stdout, ended.stderr) == ("begun\nTrue\n", "")


def test_a_notebook_gets_its_draws_and_outlives_a_crash():
    manager = pytest.importorskip("jupyter_client").KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.transport, manager.ip = "ipc", str(Path("kernel").absolute())
    manager.start_kernel(env=environment())
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        cell = SCRIPT + "assert np.array_equal(fit().draws, fit(processes=1).draws)"
        assert client.execute(cell, reply=True, timeout=60)["content"]["status"] == "ok"
        crash = client.execute("fit(lambda: ctypes.string_at(0))", reply=True, timeout=60)["content"]
        assert crash["ename"] == "RunError" and "killed by SIGSEGV" in crash["evalue"] and manager.is_alive()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("1 / 0", r"(?s)in log_likelihood.*Chain 0, replica \d: .*ZeroDivisionError.* at x0"),
        ("time.sleep(1000)", r"on worker \d: the likelihood has not returned .* at x0.*over call_timeout"),
        ("os._exit(3)", r"worker \d exited with code 3"),
        ("ctypes.CDLL(None).exit(0)", r"on worker \d: compiled code called exit"),
    ],
)
def test_trouble_ends_the_job_with_its_cause_and_the_run_continues(trouble, message):
    text = f"fit(lambda: (announce(), time.sleep(0.2), {trouble}), output='fit', call_timeout=1, checkpoint_every=5)"
    with started(None, script(text)) as running:
        wait_until(Path("ready").exists)
        children = descendants(running.pid)
        said = running.communicate(timeout=60)[1]
    assert running.returncode == 1 and re.search(message, said), said
    wait_until(lambda: not any(map(is_alive, children)), timeout=20)
    assert ptmpi.load("fit").evaluations > 100


def test_ctrl_c_to_the_whole_group_pauses_and_the_run_continues(tmp_path):
    with started(None, script("fit(lambda: (announce(), time.sleep(0.02)), output='fit')")) as running:
        wait_until(Path("ready").exists)
        children = descendants(running.pid)
        os.killpg(running.pid, signal.SIGINT)
        said = running.communicate(timeout=60)[1]
    assert running.returncode == 75 and "Paused (Ctrl-C)" in said and "Traceback" not in said
    wait_until(lambda: not any(map(is_alive, children)), timeout=20)
    assert mpiexec(None, script("fit(output='fit', processes=1); fit(output='whole', processes=1)")).returncode == 0
    job.assert_identical(tmp_path / "fit", tmp_path / "whole")


def test_workers_stuck_in_compiled_code_end_with_a_killed_main_process():
    with started(None, script("fit(lambda: (announce(), ctypes.PyDLL(None).sleep(1000)))")) as running:
        wait_until(Path("ready").exists)
        children = descendants(running.pid)
        running.kill()
    assert len(children) >= 2
    wait_until(lambda: not any(map(is_alive, children)), timeout=20)


def test_it_is_refused_under_a_launcher_of_several_ranks():
    ended = mpiexec(2, script("fit(output='fit')"))
    assert ended.returncode == 2 and ended.stderr.count("this job has 2 ranks") == 1 and not Path("fit").exists()


def test_a_model_that_cannot_be_copied_is_refused():
    lock = threading.Lock()
    with pytest.raises(ptmpi.InputError, match=r"copies the model.*cannot pickle.*lock"):
        ptmpi.sample(ptmpi.Model(lambda x: lock.locked() - x @ x, box(2)), processes=2, output="fit")
    assert not Path("fit").exists()


def test_workers_that_simulate_other_data_on_import_are_refused(monkeypatch, tmp_path):
    Path("unseeded.py").write_text(
        "import numpy as np\ny = np.random.normal(size=2)\ndef f(x): return -(x - y) @ (x - y)"
    )
    options = SHORT | {"replicas": 1000, "warmup": 100_000}
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ptmpi.InputError, match=r"different models.*in the main process.*on worker 1.*seed"):
        ptmpi.sample(ptmpi.Model(__import__("unseeded").f, box(2)), "rwmh", processes=2, **options)


@pytest.mark.parametrize(("cores", "seconds", "hints"), [(4, 0.001, 1), (1, 0.001, 0), (4, 0, 0)])
def test_a_slow_run_on_one_of_several_cores_is_told_once(cores, seconds, hints, monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "SLOW_RUN_SECONDS", 0.05)
    monkeypatch.setattr(progress.threads, "own_cores", lambda: set(range(cores)))
    model = ptmpi.Model(lambda x: (seconds and time.sleep(seconds)) or -np.sum(x**2), box(2))
    ptmpi.sample(model, "rwmh", replicas=8, **SHORT | {"progress": True})
    assert capsys.readouterr().err.count(f"processes={cores}") == hints


@pytest.mark.parametrize("name", ["code", "model.v2"])
def test_a_config_may_name_a_file_that_no_import_would_find(name):
    Path("job").mkdir()
    Path(f"job/{name}.py").write_text("from tabnanny import centre\ndef f(x, y): return -(x[0] - y - centre) ** 2")
    Path("job/tabnanny.py").write_text("centre = 1")  # a sibling with a standard module's name
    Path("job/fit.toml").write_text(
        f"[model]\nlog_likelihood = '{name}.py:f'\nargs = [2]\n[priors]\na = {{ uniform = [-9, 9] }}\n"
        "[sampler]\nname = 'rwmh'\n[run]\nprocesses = 2\ncall_timeout = 1000\nwarmup = 20\ndraws = 20"
    )
    ended = mpiexec(None, "-m", "ptmpi", "run", "job/fit.toml")
    assert ended.returncode == 0, ended.stderr


def test_a_likelihood_may_give_its_own_pool_a_function_of_the_script():
    text = """
import multiprocessing
multiprocessing.set_start_method("fork")
def square(value):
    return value**2
def pooled(x):
    with multiprocessing.Pool(1) as pool:
        return -sum(pool.map(square, x))
sampler = ptmpi.samplers.parallel(chains=2)
ptmpi.sample(ptmpi.Model(pooled, box(1)), sampler, replicas=1, warmup=0, draws=2, processes=2, call_timeout=1000,
             progress=False)
"""
    ended = mpiexec(None, script(text))
    assert (ended.returncode, ended.stderr) == (0, "")


def test_ctrl_c_while_the_workers_start_pauses_the_run():
    def has_a_worker():
        return any(b"popen_loky" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in descendants(running.pid))

    with started(None, script("fit(output='fit', call_timeout=None, warmup=10**6)")) as running:
        wait_until(has_a_worker)
        os.killpg(running.pid, signal.SIGINT)
        said = running.communicate(timeout=60)[1]
    assert running.returncode == 75 and "Traceback" not in said, said


def test_under_a_launcher_of_one_rank_workers_may_import_mpi():
    Path("with_mpi.py").write_text("from mpi4py import MPI\ndef f(x): return -x @ x * MPI.COMM_WORLD.size")
    text = f"import with_mpi; ptmpi.sample(ptmpi.Model(with_mpi.f, box(1)), 'rwmh', **{SHORT | ON_WORKERS})"
    ended = mpiexec(1, script(text))
    assert ended.returncode == 0, ended.stderr


def test_workers_start_without_importing_the_driver():
    """It would double the time before their first call."""
    model = ptmpi.Model(lambda x: (-x @ x, "ptmpi.driver" in sys.modules), box(2), extras=["imported"])
    assert not ptmpi.sample(model, "rwmh", **ON_WORKERS, **SHORT)["imported"].any()
