"""format_1/ holds a run as format 1 stores it: finished, then extended and paused. Every later version must open it.

It was made by `PYTHONPATH=tests python tests/storage/test_format_1.py`. A new format gets a new folder.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import format_1_runs
import job
import numpy as np
import pytest
from stored import append

import ptmpi
from ptmpi.ranks import Ranks
from ptmpi.storage import chain_logs, format_1, open_run, open_store
from ptmpi.storage.info import PROPOSED_LOG_WEIGHT

FOLDER = Path(__file__).parent / "format_1"


def test_the_stored_draws_are_those_in_the_text_logs():
    run, logs = open_run(FOLDER), chain_logs(FOLDER)
    assert (run.info.status, run.info.seed, run.info.parameters, len(logs)) == ("paused", 1, ["a", "b"], 2)
    assert 6 == open_run(FOLDER / "run.h5").scans < run.scans
    for log in logs:
        logged = dict(zip(log.columns, np.loadtxt(log.path).reshape(run.scans, 2, -1).T, strict=True))
        assert log.header["beta"] == run.info.betas[log.chain]
        for column in ("a", "b", "log_likelihood", "log_prior"):
            assert np.array_equal(run.read(column, log.chain)[:, 0], logged[column])
        assert np.array_equal(run.ladder_log_likelihood()[log.chain], logged["log_likelihood"])
    assert np.array_equal(run.read("sum"), run.read("a") + run.read("b"))
    assert run.state()["walkers"].shape[0] == 4


def test_it_loads_as_a_result():
    result = ptmpi.load(FOLDER)
    assert np.array_equal(result["a"], open_run(FOLDER).read("a")[:, 0])
    assert result.status == "paused" and not result.converged and result.summary()


@pytest.mark.parametrize("name", format_1_runs.RUNS)
def test_runs_of_auto_and_apt_open_whole(name):
    recorded = json.loads((format_1_runs.FOLDER / "contents.json").read_text())[name]
    run = open_run(format_1_runs.FOLDER / name)
    assert (run.info.status, run.info.stage) == (recorded["status"], recorded["stage"])
    assert name.endswith(run.info.stage if run.info.status == "paused" else "finished")
    assert format_1_runs.contents(run) == recorded["arrays"]
    assert run.state()["position"]["evaluations"] == run.info.evaluations
    assert len(chain_logs(run.path)) == (3 if run.scans else 0)
    result = ptmpi.load(run.path)
    assert result.summary() and result.draws.size == 2 * run.read("a").size
    if name == "auto_finished":
        assert abs(result.log_evidence - format_1_runs.LOG_EVIDENCE) < 4 * result.log_evidence_error < 1


@pytest.mark.parametrize(
    "source", [FOLDER, *(format_1_runs.FOLDER / name for name in format_1_runs.RUNS)], ids=lambda path: path.name
)
def test_its_files_take_new_draws_and_are_merged(tmp_path, source):
    folder, old = shutil.copytree(source, tmp_path / "fit"), open_run(source)
    before = job.stored_arrays(source)
    for added, ending in [(3, "checkpoint"), (6, "finish")]:
        with open_store(folder, Ranks()) as store:
            store.begin()
            info, state = store.saved
            append(store, info, store.scans, store.scans + 3)
            getattr(store, ending)(replace(info, status="running" if ending == "checkpoint" else "finished"), state)
        run = ptmpi.load(folder).selection.run
        assert run.read("a")[0, 0, old.scans :].tolist() == [*range(old.scans, old.scans + added)]
        for array, first_part in zip(job.stored_arrays(folder), before, strict=True):
            assert array[..., : old.scans].tobytes() == first_part.tobytes()
    assert not list(folder.glob("segments/*")) and ptmpi.load(folder / "run.h5").info.columns == old.info.columns


def test_a_parameter_may_have_one_of_the_new_names_of_the_notes():
    info = open_run(format_1_runs.FOLDER / "auto_finished").info
    info = replace(info, parameters=["a", PROPOSED_LOG_WEIGHT], notes=list(format_1.RENAMED_NOTES))
    info.notes = format_1.renamed_notes(info)
    stored = [format_1.stored_name(info, name) for name in info.parameters + info.notes]
    assert stored == ["a", PROPOSED_LOG_WEIGHT, *format_1.RENAMED_NOTES]


if __name__ == "__main__":
    options = {"warmup": 10, "replicas": 2, "keep_hot": True, "log_every": 1}
    job.run(FOLDER, sampler=ptmpi.samplers.parallel(chains=2), draws=6, overwrite=True, **options)
    with pytest.raises(SystemExit):
        job.run(FOLDER, sampler=ptmpi.samplers.parallel(chains=2), draws=99, trouble=["signal", None, 3], **options)
    (FOLDER / ".ptmpi-lock").unlink()
