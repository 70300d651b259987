"""Draws that are set aside leave the run, stay whole in a file of their own, and survive a kill at any step."""

import itertools
import os
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from stored import append, assert_holds, make_info, set_aside_and_go_on, write_run

import ptmpi
from ptmpi.errors import InputError, RunError
from ptmpi.ranks import Ranks
from ptmpi.storage import chain_logs, open_run, open_store

OLD, NEW = make_info(keep_hot=True), make_info(betas=[1.0, 0.1], replicas=3, cold_walkers=2, notes=["n"])


@pytest.fixture
def folder(tmp_path):
    """Finished at 10 scans, and extended to 14."""
    write_run(tmp_path / "fit", OLD, [0, 10])
    write_run(tmp_path / "fit", OLD, [10, 14], finish=False)
    return tmp_path / "fit"


def go_on(folder):
    with open_store(folder, Ranks()) as store:
        store.begin()
        set_aside_and_go_on(store, OLD, NEW)


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*") if "segments" not in path.parts)


def logged_scans(path):
    return [np.loadtxt(log.path)[:, 0].tolist() for log in chain_logs(path)]


def assert_set_aside(folder):
    assert_holds(ptmpi.load(folder).selection.run, 5)
    assert open_run(folder).info == NEW and logged_scans(folder) == [[*range(5)]] * 2
    old = ptmpi.load(folder / "superseded/1.h5")
    assert_holds(old.selection.run, 16)
    assert old.status == "superseded" and "set these draws aside" in old.summary()
    assert old.selection.run.state() == {"scans": 16}
    assert logged_scans(folder / "superseded/1.h5") == [[*range(16)]] * 3
    assert not (folder / "run.h5").exists() and len(list(folder.glob("segments/*"))) == 1


def test_the_run_starts_again_with_another_ladder(folder):
    earlier = open_run(folder)
    go_on(folder)
    assert_set_aside(folder)
    assert_holds(earlier, 14)
    with open_store(folder, Ranks()) as store:
        store.begin()
        store.set_aside(NEW, {})
        store.checkpoint(OLD, {})
    write_run(folder, OLD, [0, 3])
    for name, scans in {"run.h5": 3, "superseded/1.h5": 16, "superseded/2.h5": 5}.items():
        assert_holds(ptmpi.load(folder / name).selection.run, scans)


def test_in_memory():
    store = open_store(None, Ranks())
    append(store, OLD, 0, 14)
    set_aside_and_go_on(store, OLD, NEW)
    assert_holds(store.read(NEW), 5)
    assert_holds(*store.superseded, 16)


class Killed(BaseException):
    pass


def killed_at(step, monkeypatch, action):
    """From that rename or removal on, none happens. False if the action had fewer."""
    steps = itertools.count()

    def failing(operation):
        def attempt(*arguments, **options):
            if next(steps) >= step:
                raise Killed
            return operation(*arguments, **options)

        return attempt

    with monkeypatch.context() as patch, suppress(Killed):
        for name in ("replace", "unlink", "truncate"):
            patch.setattr(os, name, failing(getattr(os, name)))
        action()
        return False
    return True


def test_a_kill_at_any_step_leaves_the_run_before_or_after(folder, tmp_path, monkeypatch):
    before, outcomes = names(folder), set()
    for step in itertools.count():
        copy = shutil.copytree(folder, tmp_path / str(step))
        if not killed_at(step, monkeypatch, lambda copy=copy: go_on(copy)):
            break
        outcomes.add(scans := open_run(copy).scans)
        assert_holds(ptmpi.load(copy).selection.run, scans)
        # The job that clears up is killed too, before one that gets through.
        killed_at(3, monkeypatch, lambda copy=copy: write_run(copy, OLD, [], finish=False))
        write_run(copy, open_run(copy).info, [], finish=False)
        if scans == 14:
            assert names(copy) == before and logged_scans(copy) == [[*range(14)]] * 3
            go_on(copy)
        assert_set_aside(copy)
    assert outcomes == {14, 5}


def test_overwrite_clears_them_and_spares_other_files(folder):
    go_on(folder)
    (folder / "superseded/notes.txt").write_text("theirs")
    write_run(folder, OLD, [], finish=False, overwrite=True)
    assert names(folder) == [".ptmpi-lock", "checkpoint.h5", "superseded/notes.txt"]


def test_another_programs_file_of_that_name_is_refused(tmp_path):
    (tmp_path / "superseded").mkdir()
    (tmp_path / "superseded/1.h5").write_text("theirs")
    with pytest.raises(InputError, match="belongs to no ptmpi run"):
        open_store(tmp_path, Ranks(), overwrite=True)


def test_the_layout_cannot_change_under_draws_that_stay(folder):
    with pytest.raises(RunError, match="other columns"):
        write_run(folder, replace(OLD, notes=["n"]), [14, 15])
    assert_holds(open_run(folder), 14)
