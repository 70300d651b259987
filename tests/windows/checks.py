"""What must work on Windows, tried as a user would. run.sh runs these under Wine; they pass on other systems too."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import format_1_runs
import numpy as np
import pytest
from stored import assert_holds, make_info, write_run

import ptmpi
from ptmpi.errors import EXIT_PAUSED, InputError, RunError
from ptmpi.ranks import Ranks
from ptmpi.storage import chain_logs, checkpoint, files, open_run, open_store, system

WINDOWS = sys.platform == "win32"
only_on_windows = pytest.mark.skipif(not WINDOWS, reason="other systems allow this")
# A console of its own keeps a job's Ctrl-C from the tests.
APART = {"creationflags": subprocess.CREATE_NEW_CONSOLE} if WINDOWS else {"start_new_session": True}
SHORT = {"sampler": "parallel", "warmup": 50, "draws": 400, "replicas": 2}

CONFIG = """
[model]
log_likelihood = "model.py:log_likelihood"
args = [{ table = "données.csv" }]
[priors]
"θ" = { uniform = [-10, 10] }
"größe" = { uniform = [-10, 10] }
[run]
seed = 1
max_evaluations = 20000
"""


def python(*arguments, cwd=None):
    """With cp1252 for its output, as a redirected program has in western Europe and the Americas."""
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}
    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "encoding": "cp1252"}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, env=environment, timeout=300, **pipes, **APART
    )


def fit(folder, code=0, **options):
    ended = python(Path(__file__).with_name("fit.py"), folder, json.dumps(options))
    assert ended.returncode == code and "Traceback" not in ended.stderr, ended.stderr
    return ended


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("serial") / "fit", **SHORT)
    return ptmpi.load(folder)


def test_the_default_sampler_gets_the_evidence(tmp_path):
    assert "Converged" in fit(tmp_path / "fit").stdout
    result = ptmpi.load(tmp_path / "fit")
    assert result.log_evidence == pytest.approx(np.log(np.pi * 2**0.5 / 144), abs=4 * result.log_evidence_error)


@pytest.mark.parametrize("call_timeout", [None, 600], ids=["with the main one", "workers alone"])
def test_two_processes_give_the_same_draws(tmp_path, serial, call_timeout):
    fit(tmp_path / "fit", processes=2, call_timeout=call_timeout, **SHORT)
    assert np.array_equal(ptmpi.load(tmp_path / "fit").draws, serial.draws)


@pytest.mark.parametrize(
    "options",
    [{"ctrl_c_after": 1200}, *({"ctrl_c_after": 600, "processes": 2, "call_timeout": limit} for limit in (None, 600))],
    ids=["serial", "while workers start", "on workers"],
)
def test_ctrl_c_pauses_and_the_run_resumes(tmp_path, serial, options):
    assert "Paused" in fit(tmp_path / "fit", EXIT_PAUSED, **options, **SHORT).stderr
    paused = ptmpi.load(tmp_path / "fit")
    assert paused.status == "paused" and 0 < paused.evaluations < serial.evaluations
    fit(tmp_path / "fit", **SHORT)
    assert np.array_equal(ptmpi.load(tmp_path / "fit").draws, serial.draws)
    for log, reference in zip(chain_logs(tmp_path / "fit"), chain_logs(serial.path), strict=True):
        assert log.path.read_bytes() == reference.path.read_bytes()


def test_the_lock_refuses_a_second_job_and_ends_with_a_killed_one(tmp_path):
    script = """
import sys, ptmpi.ranks, ptmpi.storage
ptmpi.storage.open_store(sys.argv[1], ptmpi.ranks.Ranks()).begin()
input("locked\\n")
"""
    folder = tmp_path / "fit"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script, folder], **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(InputError, match="Another job"):
            open_store(folder, Ranks())
        shutil.copytree(folder, tmp_path / "backup")
        holder.kill()
    assert_holds(write_run(folder, make_info(), [0, 5]), 5)


def test_a_job_waits_for_readers_of_the_files_that_it_replaces(tmp_path):
    write_run(tmp_path, make_info(), [0, 5])
    write_run(tmp_path, make_info(), [5, 8], finish=False)
    for turn, path in enumerate([tmp_path / "checkpoint.h5", tmp_path / "run.h5", *tmp_path.glob("segments/*")], 1):
        threading.Timer(0.5 * turn, path.open("rb").close).start()
    write_run(tmp_path, make_info(), [8, 12])
    assert_holds(open_run(tmp_path / "run.h5"), 12)
    assert not list(tmp_path.glob("segments/*"))


@only_on_windows
def test_a_reader_that_stays_is_named_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_WRITER_WAIT_SECONDS", 0.1)
    write_run(tmp_path, make_info(), [0, 5])
    with (tmp_path / "run.h5").open("rb"), pytest.raises(RunError, match="Close any program"):
        write_run(tmp_path, make_info(), [5, 8])
    write_run(tmp_path, make_info(), [8])
    assert_holds(open_run(tmp_path / "run.h5"), 8)


@only_on_windows
@pytest.mark.parametrize("name", ["fit 12:30", "fit?", "aux/fit"])
def test_a_name_that_windows_forbids_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="Windows does not allow"):
        open_store(tmp_path / name, Ranks())


def test_a_run_that_was_begun_under_such_a_name_continues(tmp_path):
    write_run(tmp_path, make_info(), [0, 5], finish=False)
    commit, state = checkpoint.read(tmp_path / "checkpoint.h5")
    commit.log_stem = "fit 12:30?"
    with files.create(tmp_path / "checkpoint.h5") as file:
        checkpoint.write(file, commit, state)
    write_run(tmp_path, make_info(), [5, 8])
    assert [len(log.tail(9)) for log in chain_logs(tmp_path)] == [3, 3, 3]


def test_every_command_on_a_cp1252_console(tmp_path):
    def command(*arguments, code=0):
        ended = python("-m", "ptmpi", *arguments, cwd=tmp_path)
        assert ended.returncode == code and "Traceback" not in ended.stderr, ended.stderr
        assert "?" not in ended.stdout
        return ended.stdout + ended.stderr

    (tmp_path / "fit.toml").write_text(CONFIG, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "données.csv").write_text("θ;größe\n1,5;-2,5\n", encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "model.py").write_text("def log_likelihood(x, data):\n    return -((x - data[0]) ** 2).sum()\n")
    assert "summary" in command("--help")
    assert "theta, größe" in command("check", "fit.toml")
    assert "±" in command("run", "fit.toml")
    assert "theta" in command("summary", "fit")
    assert "θ" in json.dumps(json.loads(command("summary", "fit", "--json")), ensure_ascii=False)
    assert "swap rate" in command("logs", "fit") and "theta größe" in command("logs", "fit", "--chain", 0, "--follow")
    assert "auto_finished" in command("compare", "fit", format_1_runs.copy("auto_finished", tmp_path))
    assert "no run at lambda" in command("summary", "λ", code=2)
    for arguments in (["report"], ["export"], ["export", "--format", "getdist"]):
        command(*arguments, "fit")
    assert "θ" in (tmp_path / "fit/report.html").read_text(encoding="utf-8")
    assert (tmp_path / "fit/getdist/draws.paramnames").exists()
    exported = (tmp_path / "fit/draws.csv").read_bytes()
    assert "θ,größe".encode() in exported and b"\r" not in exported
    assert np.loadtxt(exported.splitlines()[1:], delimiter=",")[:, 3:5].mean(0) == pytest.approx([1.5, -2.5], abs=0.15)
