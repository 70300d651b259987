"""Damage to any stored value is noticed by a reader, and by a job before it samples."""

import zlib

import format_1_runs
import h5py
import numpy as np
import pytest
from stored import assert_holds, make_info, write_run

import ptmpi
from ptmpi.cli import main
from ptmpi.errors import InputError
from ptmpi.ranks import Ranks
from ptmpi.storage import checksums, open_run, open_store


def extents(path):
    """Where each dataset's bytes are in the file."""
    found = {}

    def note(name, item):
        if isinstance(item, h5py.Dataset) and item.id.get_offset():
            found[name] = item.id.get_offset(), item.nbytes

    with h5py.File(path) as file:
        file.visititems(note)
    return found


def overwritten(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


@pytest.mark.parametrize(("pattern", "datasets"), [("run.h5", 27), ("segments/*", 4)])
def test_every_dataset_is_checked(tmp_path, pattern, datasets):
    info = make_info(keep_hot=True, extras=["e"])
    write_run(tmp_path, info, [0, 10])
    write_run(tmp_path, info, [10, 14], finish=False)
    path = next(tmp_path.glob(pattern))
    sound, places = path.read_bytes(), extents(path)
    assert len(places) == datasets
    for offset, size in places.values():
        # Zeros throughout pass Fletcher's checksum, and values in another order pass a sum.
        turned = np.roll(np.frombuffer(sound, np.uint8, size, offset), 8).tobytes()
        for damage in {bytes(size), turned, b"\xff" * size} - {sound[offset : offset + size]}:
            path.write_bytes(overwritten(sound, offset, damage))
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                ptmpi.load(tmp_path)
        with pytest.raises(InputError, match=f"{path.name} is damaged"):
            open_store(tmp_path, Ranks())


@pytest.mark.parametrize("pattern", ["run.h5", "segments/*"])
def test_zeros_anywhere_are_noticed_or_harmless(tmp_path, pattern):
    write_run(tmp_path, make_info(), [0, 30], finish=pattern == "run.h5")
    path = next(tmp_path.glob(pattern))
    sound = path.read_bytes()
    for offset in range(0, len(sound), 512):
        path.write_bytes(overwritten(sound, offset, bytes(512))[: len(sound)])
        try:
            run = ptmpi.load(tmp_path).selection.run
        except InputError as error:
            assert "damaged" in str(error)
        else:
            assert_holds(run, 30)


@pytest.mark.parametrize(
    ("name", "pattern", "dataset"), [("auto_sampling", "segments/*", "draws"), ("apt_finished", "run.h5", "extras/sum")]
)
def test_damaged_draws_of_format_1_are_noticed(tmp_path, capsys, name, pattern, dataset):
    folder = format_1_runs.copy(name, tmp_path)
    path = next(folder.glob(pattern))
    path.write_bytes(overwritten(path.read_bytes(), extents(path)[dataset][0], bytes(64)))
    assert main(["summary", str(folder)]) == 2 and "is damaged" in capsys.readouterr().err
    with pytest.raises(InputError, match="is damaged"):
        format_1_runs.sample(name, folder)
    assert open_run(folder).info.evaluations == open_run(format_1_runs.FOLDER / name).info.evaluations


@pytest.mark.parametrize("shape", [(0, 3), (50,), (7, 3), (3, 20), (2, 3, 20)])
def test_a_checksum_is_the_plain_crc_of_the_bytes(monkeypatch, shape):
    monkeypatch.setattr(checksums, "_BLOCK_VALUES", 8)
    values = np.random.default_rng(0).normal(size=shape)
    assert checksums.crc32(values) == zlib.crc32(values.tobytes())
