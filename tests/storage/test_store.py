import pickle
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

import h5py
import numpy as np
import pytest
from stored import append, arrays, assert_holds, make_info, write_run

from ptmpi.errors import InputError, RunError
from ptmpi.ranks import Ranks
from ptmpi.storage import chain_logs, memory_run, merged, open_run, open_store
from ptmpi.storage import run as run_module

SHAPES = [{}, {"keep_hot": True, "extras": ["e"], "notes": ["n"]}, {"replicas": 1, "cold_walkers": 1, "betas": [1.0]}]
SELECTIONS = [slice(None), slice(3, 29, 4), slice(None, None, -3), slice(-1, None), slice(9, 9), slice(1, None, 100)]
AWKWARD_NAMES = ["a/b", ".", "chain", "draw", "hot_chain", "%2F", "two words", "line\nbreak", "nul\0", "θ$#", "/"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "fit"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tile", [5, 64, 2**18])
def test_segments_and_run_file_give_back_what_was_appended(folder, monkeypatch, shape, tile):
    monkeypatch.setattr(merged, "TILE_VALUES", tile)
    monkeypatch.setattr(merged, "_TILE_SCANS", 16)
    monkeypatch.setattr(run_module, "TILE_VALUES", tile)
    write_run(folder, make_info(**shape), [0, 1, 8, 30], finish=False)
    early = open_run(folder)
    assert_holds(early, 30, SELECTIONS[1])
    write_run(folder, make_info(**shape), [30, 37])
    assert not list((folder / "segments").iterdir())
    assert_holds(early, 30)
    for selection in SELECTIONS:
        assert_holds(open_run(folder), 37, selection)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_run_in_memory_reads_the_same(shape):
    info = make_info(**shape)
    for run in (write_run(None, info, [0, 7, 30]), memory_run(info, *arrays(info, 0, 30))):
        for selection in SELECTIONS:
            assert_holds(pickle.loads(pickle.dumps(run)), 30, selection)


def test_a_finished_run_is_extended_from_run_file_alone(folder, tmp_path):
    write_run(folder, make_info(keep_hot=True), [0, 10])
    before = open_run(folder)
    (tmp_path / "copy").mkdir()
    shutil.copy(folder / "run.h5", tmp_path / "copy")
    assert_holds(open_run(shutil.copy(folder / "run.h5", tmp_path / "any name.nc")), 10)
    for each in (folder, tmp_path / "copy"):
        write_run(each, make_info(keep_hot=True), [10, 14], finish=False)
        assert_holds(open_run(each), 14)
        write_run(each, make_info(keep_hot=True), [14, 20])
        assert_holds(open_run(each / "run.h5"), 20)
    assert_holds(before, 10)


def test_finishing_again_changes_nothing_but_completes_a_merge(folder):
    write_run(folder, make_info(status="finished"), [0, 10], finish=False)
    write_run(folder, make_info(), [10])
    assert_holds(open_run(folder / "run.h5"), 10)
    before = contents(folder)
    write_run(folder, make_info(elapsed=5.0), [10])
    assert contents(folder) == before


def test_a_run_with_no_draws_can_finish(folder):
    write_run(folder, make_info(keep_hot=True), [0])
    assert_holds(open_run(folder / "run.h5"), 0)


def test_state_comes_back_bit_for_bit(folder):
    state = {
        "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        "a/b": {"empty": np.empty((0, 3), np.int32), "nothing": {}, "mask": np.array([True, False])},
        "numbers": {"big": 2**127, "flag": True, "whole": 1.0, "nan": -np.nan, "scalar": np.uint64(2**63)},
        "zero_d": np.array(2.5),
    }
    with open_store(folder, Ranks()) as store:
        store.begin()
        store.checkpoint(make_info(), state)
    with open_store(folder, Ranks()) as store:
        info, loaded = store.saved

    def exact(value):
        if isinstance(value, dict):
            return [(key, exact(item)) for key, item in value.items()]
        array = np.asarray(value)
        return type(value), array.dtype, array.shape, value if isinstance(value, int) else array.tobytes()

    assert info == make_info()
    assert exact(loaded) == exact(state) == exact(open_run(folder).state())
    assert loaded["fortran"].flags.c_contiguous and loaded["fortran"].flags.writeable


def test_what_came_after_the_checkpoint_is_rolled_back(folder):
    info = make_info()
    write_run(folder, info, [0, 10], finish=False)
    committed = contents(folder)
    with open_store(folder, Ranks()) as store:
        store.begin()
        append(store, info, 10, 15)
        store.log_table("nan", ["a"], np.ones((1, 1)))
        assert_holds(store.read(info), 15)
        assert_holds(open_run(folder), 10)
    with open_store(folder, Ranks()) as store:
        store.begin()
    assert contents(folder) == committed


def test_no_change_to_a_checkpoint_goes_unnoticed(folder):
    write_run(folder, make_info(), [0, 10], finish=False)
    path = folder / "checkpoint.h5"
    sound = path.read_bytes()
    rng = np.random.default_rng(1)
    variants = [sound[:length] for length in (0, 100, len(sound) - 1)]
    for place in rng.integers(len(sound), size=150):
        variants.append(sound[:place] + bytes([sound[place] ^ 1 << rng.integers(8)]) + sound[place + 1 :])
    refusals = 0
    for variant in variants:
        path.write_bytes(variant)
        try:
            with open_store(folder, Ranks()) as store:
                assert store.saved == (make_info(), {"scans": 10})  # the bit was padding
        except InputError as error:
            assert "checkpoint.h5 is damaged" in str(error)
            refusals += 1
        assert path.read_bytes() == variant
    assert refusals > 20  # most of so small a file is padding


@pytest.mark.parametrize("lost", ["checkpoint.h5", "segments/*-000000000004.h5"])
def test_a_run_with_a_part_missing_is_refused_and_kept(folder, lost):
    write_run(folder, make_info(), [0, 4, 10], finish=False)
    next(folder.glob(lost)).unlink()
    before = contents(folder)
    with pytest.raises(InputError, match="Nothing was changed"):
        open_store(folder, Ranks())
    assert contents(folder) == before


def test_changed_draws_are_not_merged(folder):
    write_run(folder, make_info(), [0, 10], finish=False)
    with open_store(folder, Ranks()) as store:
        store.begin()
        with h5py.File(next(folder.glob("segments/*")), "r+") as file:
            file["draws"][0, 1, 2] += 1e-6
        with pytest.raises(RunError, match="checksum"):
            store.finish(make_info(status="finished"), {})
    assert not list(folder.glob("run.h5*"))


def test_a_later_format_is_refused(folder):
    write_run(folder, make_info(), [0, 3])
    with h5py.File(folder / "checkpoint.h5", "r+") as file:
        file.attrs["ptmpi_format"] = 3
    with pytest.raises(InputError, match="format 3"):
        open_run(folder)


def test_overwrite_deletes_our_files_alone(tmp_path):
    write_run(tmp_path / "old name", make_info(), [0, 10])
    folder = (tmp_path / "old name").rename(tmp_path / "fit")
    write_run(folder, make_info(), [10, 12], finish=False)
    old = open_run(folder)
    theirs = [folder / name for name in ("notes.txt", "logs/slurm.out", "logs/fit.chainlog.0.bak", "segments/1.h5")]
    for path in theirs:
        path.write_text("theirs")
    before = contents(folder)
    with open_store(folder, Ranks(), overwrite=True) as store:
        assert store.saved is None and contents(folder) == before
        store.begin()
    assert set(contents(folder)) == {*theirs, folder / "checkpoint.h5", folder / ".ptmpi-lock"}
    write_run(folder, make_info(), [0, 12])
    with pytest.raises(InputError, match="overwritten"):
        old.read("a")


def test_a_requeued_job_does_not_overwrite_its_own_work(folder, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    write_run(folder, make_info(), [0, 10], finish=False)
    for job, restarts, continues in [("7", "1", True), ("8", "1", False), ("7", "0", False)]:
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        with open_store(folder, Ranks(), overwrite=True) as store:
            assert (store.saved is not None) == continues


def test_overwrite_replaces_a_damaged_run(folder):
    write_run(folder, make_info(), [0, 10])
    (folder / "checkpoint.h5").write_text("rubbish")
    write_run(folder, make_info(), [0, 4], overwrite=True)
    assert_holds(open_run(folder), 4)


@pytest.mark.parametrize("name", ["checkpoint.h5", "run.h5", "logs/fit.chainlog.0"])
def test_another_programs_file_is_never_overwritten(folder, name):
    (folder / "logs").mkdir(parents=True)
    h5py.File(folder / name, "w").close()
    before = contents(folder)
    with pytest.raises(InputError, match=Path(name).name):
        open_store(folder, Ranks(), overwrite=True)
    assert contents(folder) == before


def test_of_two_jobs_that_start_together_one_is_refused(folder):
    with open_store(folder, Ranks()) as late:
        assert not folder.exists()
        write_run(folder, make_info(), [0, 5])
        with pytest.raises(InputError, match="Another job"):
            late.begin()
    assert_holds(open_run(folder), 5)


def test_paths_that_hold_no_run_are_named(tmp_path):
    (tmp_path / "file").write_text("text")
    for path in (tmp_path / "absent", tmp_path / "file", tmp_path):
        with pytest.raises(InputError, match=path.name):
            open_run(path)
    with pytest.raises(InputError, match="is a file"):
        open_store(tmp_path / "file" / "fit", Ranks())


def test_logs_keep_every_bit(folder):
    info, rng = make_info(), np.random.default_rng(2)
    rows = rng.normal(size=(3, 400, 9)) * 10.0 ** rng.integers(-300, 300, size=(3, 400, 9))
    rows[..., :2], rows[..., 5:7], rows[:, 0, 3] = 10**12, [0.25, np.nan], -np.inf
    with open_store(folder, Ranks()) as store:
        store.begin()
        store.checkpoint(info, {})
        store.log_chains(info, np.array([1.0, 2.0, 4.0]), rows[:, :1])
        store.log_chains(info, np.array([1.0, 2.0, 4.0]), rows[:, 1:])
    log = chain_logs(folder)[1]
    assert log.header == {"components": 1, "dimension": 2, "beta": 0.5, "width_factor": 2, "weighting_factor": 1}
    assert np.array_equal(np.loadtxt(log.path), rows[1], equal_nan=True)
    whole = log.path.read_text()
    log.path.write_text(whole + "12 half a li", newline="\n")
    assert log.text_from() == (whole, len(whole))
    for count in (1, 300, 1000):
        assert np.array_equal(log.tail(count), rows[1, -count:], equal_nan=True)


def test_a_run_goes_on_when_its_logs_were_deleted_or_cut(folder):
    write_run(folder, make_info(), [0, 10], finish=False)
    first, second, _ = (log.path for log in chain_logs(folder))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-5])
    write_run(folder, make_info(), [10, 12])
    assert [np.loadtxt(log.path)[:, 0].tolist() for log in chain_logs(folder)] == [
        [10, 11],
        [*range(9), 10, 11],
        [*range(12)],
    ]


def test_any_text_can_name_a_parameter_or_a_folder(tmp_path):
    folder = tmp_path / ("my [fit] θ%s" if sys.platform == "win32" else "my [fit] *%s")
    write_run(folder, make_info(parameters=AWKWARD_NAMES, keep_hot=True), [0, 4])
    assert_holds(open_run(folder), 4)
    log = chain_logs(folder)[0]
    assert log.columns[7:] == AWKWARD_NAMES and np.loadtxt(log.path).shape == (4, 7 + len(AWKWARD_NAMES))
    with h5py.File(folder / "run.h5") as file:
        assert [unquote(name.removeprefix("_")) for name in file["posterior"]][2:] == AWKWARD_NAMES
