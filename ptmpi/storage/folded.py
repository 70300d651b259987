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

# What no column may be called: the dimensions beside it, and what HDF5 takes for a path.
_RESERVED_NAMES = ("hot_chain", "chain", "draw", ".", "..")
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
    with files.create(path) as file:
        file.attrs["run_id"] = int(commit.run_id, 16)
        checkpoint.write(file, commit, state)
        checksum = _write_cold(run, file) + (_write_hot(run, file) if run.info.keep_hot else 0)
        _write_ladder(run, file)
        if checksum % 2**64 != commit.checksum:
            raise RunError(
                f"The draws in {path.parent} have changed since they were written: their checksum does not match. "
                "Restore the folder from a backup, or start afresh with overwrite."
            )


def _write_cold(run: StoredRun, file: Any) -> int:
    """Returns the checksum of the draws, as does `_write_hot`."""
    info, checksum = run.info, 0
    datasets = _Datasets(file, chain=info.replicas, draw=info.cold_walkers * run.scans)
    for column in range(len(info.columns)):
        dataset = datasets.create(_dataset_name(info, column))
        for rows, scans in _tiles(info.cold_walkers, info.replicas, run.scans):
            values = run.tile(column, rows, scans)
            dataset[:, _draws_of(rows, scans, run.scans)] = values.transpose(1, 0, 2).reshape(info.replicas, -1)
            checksum += segments.checksum(values)
    return checksum


def _write_hot(run: StoredRun, file: Any) -> int:
    info, checksum = run.info, 0
    cold, hot = info.cold_walkers, len(info.betas) - 1
    datasets = _Datasets(file, hot_chain=hot, chain=info.replicas, draw=run.scans)
    for column in range(len(info.columns) if hot else 0):
        dataset = datasets.create(_dataset_name(info, column, hot=True))
        for rows, scans in _tiles(hot, info.replicas, run.scans):
            dataset[rows, :, scans] = values = run.tile(column, slice(cold + rows.start, cold + rows.stop), scans)
            checksum += segments.checksum(values)
    return checksum


def _write_ladder(run: StoredRun, file: Any) -> None:
    chains, replicas = len(run.info.betas), run.info.replicas
    datasets = _Datasets(file, ladder_chain=chains, replica=replicas, scan=run.scans)
    for key, dtype in LADDER_TYPES.items():
        dataset = datasets.create(_dataset_name(run.info, key), dtype)
        for rows, scans in _tiles(chains, replicas, run.scans):
            dataset[rows, :, scans] = run.tile(key, rows, scans)
    datasets.create("ladder/beta", axes=1)[:] = run.info.betas


def stored_name(name: str) -> str:
    """A column's name as HDF5 and netCDF can hold it, distinct from the names of the dimensions."""
    text = files.escape(name, lambda letter: letter == "/")
    return f"%{ord(text[0]):02X}{text[1:]}" if text in _RESERVED_NAMES else text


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


class _Datasets:
    """Makes datasets of the dimensions given, in groups that have a netCDF coordinate for each."""

    def __init__(self, file: Any, **lengths: int) -> None:
        self._file, self._lengths = file, lengths
        self._groups: dict[str, tuple[Any, list[Any]]] = {}

    def create(self, path: str, dtype: np.dtype = DRAW_TYPE, axes: int | None = None) -> Any:
        """On all the dimensions, or on the first `axes`."""
        import h5py

        group_name, name = path.split("/")
        if group_name not in self._groups:
            # The order of creation is the user's order of parameters.
            group = self._file.create_group(group_name, track_order=True)
            self._groups[group_name] = group, [_coordinate(group, *each) for each in self._lengths.items()]
        group, coordinates = self._groups[group_name]
        dataset = group.create_dataset(name, tuple(self._lengths.values())[:axes], dtype)
        for axis, coordinate in enumerate(coordinates[:axes]):
            h5py.h5ds.attach_scale(dataset.id, coordinate.id, axis)
        return dataset


def _coordinate(group: Any, dimension: str, length: int) -> Any:
    scale, first = group.create_dataset(dimension, (length,), np.int64), 1 if dimension == "hot_chain" else 0
    for start in range(0, length, TILE_VALUES):
        scale[start : start + TILE_VALUES] = np.arange(start, min(start + TILE_VALUES, length)) + first
    scale.make_scale(dimension)
    return scale
