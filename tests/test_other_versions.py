"""Continuing a run whose adaptation another version made: the draws and walkers stay, and tuning is done again."""

import format_1_runs as old
import hidden_mode
import job
import numpy as np
import pytest

import ptmpi
from ptmpi.core.records import OtherVersion, decode, encode
from ptmpi.driver import saving
from ptmpi.driver.state import Counters, Round
from ptmpi.storage import checkpoint, files, open_run

NEWS = "tuned again"


def assert_right(result):
    for name, mean in old.MEANS.items():
        assert result[name].mean() == pytest.approx(mean, abs=5 / np.sqrt(result.verdict.ess))
        assert result[name].std() == pytest.approx(1, abs=5 / np.sqrt(result.verdict.ess))


@pytest.mark.parametrize("name", old.RUNS)
def test_a_format_1_run_continues_with_its_draws_and_says_so(name, tmp_path, capsys):
    folder, before = old.copy(name, tmp_path), open_run(old.FOLDER / name)
    more = {"max_evaluations": 15_000} if name.startswith("auto") else {"draws": 1500}
    result = old.sample(name, folder, progress=True, **more)
    assert NEWS in capsys.readouterr().err and NEWS in result.summary()
    assert result.status == "finished" and result.verdict.ess > 100 and result.info.version == ptmpi.__version__
    assert_right(result)
    if before.info.warmup_cut_short and before.scans and name.startswith("auto"):
        # Today's `auto` sets such draws aside too, once a larger budget can replace them.
        assert not result.info.warmup_cut_short
        for array, same in zip(
            job.stored_arrays(folder / "superseded/1.h5"), job.stored_arrays(before.path), strict=True
        ):
            assert array.tobytes() == same.tobytes()
    elif before.scans:
        assert result.betas.tolist() == before.info.betas and result.info.scans > before.scans
        for array, first_part in zip(job.stored_arrays(folder), job.stored_arrays(before.path), strict=True):
            assert array[..., : before.scans].tobytes() == first_part.tobytes()
        attempts = sum(counts[0] for counts in result.info.move_attempts.values())
        assert attempts == result.draws[..., 0].size


@pytest.mark.parametrize("name", old.RUNS)
def test_the_same_command_finishes_it_within_its_budget(name, tmp_path):
    result = old.sample(name, old.copy(name, tmp_path))
    assert result.status == "finished" and result.draws.size
    assert (NEWS in result.summary()) != name.endswith("finished")
    assert result.evaluations < 1600 or name.startswith("apt")


def rewrite_checkpoint(folder, change):
    commit, state = checkpoint.read(folder / "checkpoint.h5")
    change(state["adaptation"])
    with files.create(folder / "checkpoint.h5") as file:
        checkpoint.write(file, commit, state)


def rename_a_field(adaptation):
    walk = next(state for name, state in adaptation["state"]["4"].items() if name.startswith("RandomWalk "))
    walk["renamed"] = walk.pop("scale")


@pytest.mark.parametrize(
    "change",
    [
        lambda adaptation: adaptation.update(version=saving.ADAPTATION_VERSION + 1),
        lambda adaptation: adaptation.update(moves=["another move"]),
        lambda adaptation: adaptation["state"]["4"].popitem(),
        rename_a_field,
        None,
    ],
)
def test_any_mismatch_in_the_adaptation_leads_to_tuning_again(change, tmp_path):
    def run(draws):
        sampler = ptmpi.samplers.apt(chains=3)
        return ptmpi.sample(old.model(), sampler, output=tmp_path, warmup=100, draws=draws, **old.OPTIONS)

    first = run(100)
    draws = first.draws
    if change:
        rewrite_checkpoint(tmp_path, change)
    result = run(400)
    assert (NEWS in result.summary()) == bool(change) and result.info.warmup_scans == (200 if change else 100)
    assert np.array_equal(result.draws[:, :100], draws) and np.array_equal(result.betas, first.betas)


@pytest.mark.parametrize("weight", [0, 0.05])
def test_its_draws_stay_unless_the_new_search_finds_a_mode_that_they_lack(weight, tmp_path):
    first = hidden_mode.run(tmp_path, weight, max_evaluations=6000)
    draws = first.selection.read("x0")
    assert not first.info.warmup_cut_short and draws.max() < 4.5
    rewrite_checkpoint(tmp_path, lambda adaptation: adaptation.update(version=saving.ADAPTATION_VERSION + 1))
    result = hidden_mode.run(tmp_path, weight, max_evaluations=120_000)
    assert NEWS in result.summary() and (tmp_path / "superseded").exists() == bool(weight)
    assert np.array_equal(result.selection.read("x0")[..., : draws.shape[-1]], draws) != bool(weight)
    hidden_mode.assert_right(result, weight)


def test_records_come_back_with_their_types():
    value = {"rounds": [Round(1, 2), (Counters(3), None)], "text": "a"}
    assert decode(encode(value)) == value


@pytest.mark.parametrize("kind", ["os:system", "subprocess:Popen", "not_imported:Thing"])
def test_a_checkpoint_cannot_name_anything_but_a_record(kind):
    with pytest.raises(OtherVersion):
        decode({"@type": kind, "args": "true"})
