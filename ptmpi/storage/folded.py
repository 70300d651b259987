"""run.h5: the whole run in one file, laid out as netCDF-4 so that ArviZ and xarray open it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ptmpi.errors import RunError
from ptmpi.storage import checkpoint, files, segments
from ptmpi.storage.checkpoint import Commit, State
from ptmpi.storage.info import RunInfo
from ptmpi.storage.run import DRAW_TYPE, LADDER_TYPES, TILE_VALUES, Key, StoredRun

NAME = files.RESULT_NAME
_COLD_DIMENSIONS = ("chain", "draw")
_HOT_DIMENSIONS = ("hot_chain", "chain", "draw")
_LADDER_DIMENSIONS = ("ladder_chain", "replica", "scan")
# Long enough for large writes, short enough that a tile spans many walkers and so makes large reads.
_TILE_SCANS = 2**13


@dataclass
class Folded:
    """The scans that run.h5 holds. A later fold of the same run may replace the file, and holds them too."""

    path: Path
    run_id: str
    info: RunInfo
    stop: int
    first: int = 0

    def read(self, key: Key, rows: slice, scans: slice) -> np.ndarray:
        cold, replicas = self.info.cold_walkers, self.info.replicas
        with files.read(self.path) as file:
            if file.attrs["run_id"] != int(self.run_id, 16):
                raise FileNotFoundError("another run has taken its place")
            dataset = file[_dataset_name(self.info, key, hot=rows.start >= cold)]
            if isinstance(key, str):
                return dataset[rows, :, scans]
            if rows.start >= cold:
                return dataset[rows.start - cold : rows.stop - cold, :, scans]
            values = dataset[:, _draws_of(rows, scans, dataset.shape[1] // cold)]
            return values.reshape(replicas, rows.stop - rows.start, -1).transpose(1, 0, 2)


def fold(run: StoredRun, path: Path, commit: Commit, state: State) -> None:
    """Write run.h5, a tile at a time."""
    info, scans = run.info, run.scans
    cold, chains, replicas = info.cold_walkers, len(info.betas), info.replicas
    checksum = 0
    with files.create(path) as file:
        file.attrs["run_id"] = int(commit.run_id, 16)
        checkpoint.write(file, commit, state)
        for column in range(len(info.columns)):
            dataset = _create(file, _dataset_name(info, column), _COLD_DIMENSIONS, (replicas, cold * scans))
            for rows, stretch in _tiles(cold, replicas, scans):
                values = run.tile(column, rows, stretch)
                dataset[:, _draws_of(rows, stretch, scans)] = values.transpose(1, 0, 2).reshape(replicas, -1)
                checksum += segments.checksum(values)
            if info.keep_hot and chains > 1:
                name = _dataset_name(info, column, hot=True)
                dataset = _create(file, name, _HOT_DIMENSIONS, (chains - 1, replicas, scans))
                for rows, stretch in _tiles(chains - 1, replicas, scans):
                    values = run.tile(column, slice(cold + rows.start, cold + rows.stop), stretch)
                    dataset[rows, :, stretch] = values
                    checksum += segments.checksum(values)
        for key, dtype in LADDER_TYPES.items():
            dataset = _create(file, _dataset_name(info, key), _LADDER_DIMENSIONS, (chains, replicas, scans), dtype)
            for rows, stretch in _tiles(chains, replicas, scans):
                dataset[rows, :, stretch] = run.tile(key, rows, stretch)
        _create(file, "ladder/beta", _LADDER_DIMENSIONS[:1], (chains,))[:] = info.betas
        if checksum % 2**64 != commit.checksum:
            raise RunError(
                f"The draws in {path.parent} have changed since they were written: their checksum does not match. "
                "Restore the folder from a backup, or start afresh with overwrite."
            )


def stored_name(name: str) -> str:
    """A column's name as HDF5 and netCDF can hold it, distinct from the names of the dimensions."""
    text = files.escape(name, lambda letter: letter == "/")
    return f"%{ord(text[0]):02X}{text[1:]}" if text in (*_HOT_DIMENSIONS, ".", "..") else text


def _dataset_name(info: RunInfo, key: Key, hot: bool = False) -> str:
    if isinstance(key, str):
        return key.replace("_", "/", 1)
    name = info.columns[key]
    group = "posterior" if key < len(info.parameters) else "extras" if name in info.extras else "sample_stats"
    return f"{'hot_chains' if hot else group}/{stored_name(name)}"


def _draws_of(walkers: slice, scans: slice, all_scans: int) -> Any:
    """Where some scans of some cold walkers lie on the draw axis, which runs walker by walker."""
    import h5py

    count, length = walkers.stop - walkers.start, scans.stop - scans.start
    start = walkers.start * all_scans + scans.start
    if count == 1 or length == all_scans:
        return slice(start, start + count * length)
    return h5py.MultiBlockSlice(start, all_scans, count, length)


def _tiles(rows: int, replicas: int, scans: int) -> Iterator[tuple[slice, slice]]:
    length = max(1, min(scans, TILE_VALUES // replicas, max(_TILE_SCANS, TILE_VALUES // (rows * replicas))))
    height = max(1, TILE_VALUES // (replicas * length))
    for row in range(0, rows, height):
        for scan in range(0, scans, length):
            yield slice(row, min(row + height, rows)), slice(scan, min(scan + length, scans))


def _create(
    file: Any, name: str, dimensions: tuple[str, ...], shape: tuple[int, ...], dtype: np.dtype = DRAW_TYPE
) -> Any:
    group_name, name = name.split("/")
    # The order of creation is the user's order of parameters.
    group = file[group_name] if group_name in file else file.create_group(group_name, track_order=True)
    for dimension, length in zip(dimensions, shape, strict=True):
        if dimension not in group:
            scale = group.create_dataset(dimension, (length,), np.int64)
            first = 1 if dimension == "hot_chain" else 0
            for start in range(0, length, TILE_VALUES):
                scale[start : start + TILE_VALUES] = np.arange(start, min(start + TILE_VALUES, length)) + first
            scale.make_scale(dimension)
    dataset = group.create_dataset(name, shape, dtype)
    for axis, dimension in enumerate(dimensions):
        dataset.dims[axis].attach_scale(group[dimension])
    return dataset
