"""Every later version must open the runs of format 2 whole, and continue them."""

import json

import format_2_runs
import job
import numpy as np
import pytest

import ptmpi

pytestmark = pytest.mark.parametrize("name", format_2_runs.RUNS)


def test_it_opens_whole(name):
    recorded = json.loads((format_2_runs.FOLDER / "contents.json").read_text())[name]
    assert format_2_runs.contents(format_2_runs.FOLDER / name) == recorded
    result = ptmpi.load(format_2_runs.FOLDER / name)
    assert result.summary() and result.status == ("finished" if name.endswith("finished") else "paused")
    if name.startswith("components"):
        assert np.array_equal(np.isfinite(result["peaks.centre"]).sum(axis=-1), result["peaks.count"])
    elif name != "auto_search":
        assert np.array_equal(result["total"], result["beta"].sum(axis=-1))
        assert np.array_equal(result["terms"].sum(axis=-1), result["log_likelihood"])
        assert result["shares"].sum(axis=-1) == pytest.approx(1)


def test_it_continues_to_the_right_answer(name, tmp_path):
    folder, before = format_2_runs.copy(name, tmp_path), job.stored_arrays(format_2_runs.FOLDER / name)
    more = {"draws": 1500} if name.startswith("apt") else {"max_evaluations": 8000}
    result = format_2_runs.sample(name, folder, **more)
    values = result["level"] if name.startswith("components") else result["beta"][..., 0]
    assert result.status == "finished" and result.verdict.ess > 50
    assert values.mean() == pytest.approx(0.5, abs=4 / np.sqrt(result.verdict.ess))
    if name == "auto_search":
        return
    # Few earlier draws may be set aside, but are never lost.
    kept = next(folder.glob("superseded/1.h5"), folder)
    for array, first_part in zip(job.stored_arrays(kept), before, strict=True):
        assert array[..., : first_part.shape[-1]].tobytes() == first_part.tobytes()
