"""The checkpoint: a JSON header and the bytes of the state's arrays, each under a checksum. No pickle."""

import json
import math
import zlib
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ptmpi.storage import checksums, files, format_1
from ptmpi.storage.info import RunInfo

State = dict[str, Any]

# How netCDF marks a dimension that has no coordinates.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


@dataclass
class Commit:
    """What a checkpoint vouches for. `info` is None in the one that claims a folder for a new run."""

    run_id: str
    log_stem: str
    # The Slurm job that began the run.
    first_job: str | None = None
    number: int = 0
    info: RunInfo | None = None
    scans: int = 0
    # `format_1.bit_sum` of those draws that are still in files of format 1.
    checksum: int = 0
    log_lengths: dict[str, int] = field(default_factory=dict)
    # The `run_id` of each set of draws that was set aside.
    superseded: list[str] = field(default_factory=list)


def write(file: Any, commit: Commit, state: State) -> None:
    arrays = bytearray()
    header = {**asdict(commit), "state": _pack(state, arrays)}
    group = file.create_group("checkpoint")
    for name, data in {"header": json.dumps(header, default=_plain).encode(), "arrays": arrays or b"\0"}.items():
        dataset = group.create_dataset(name, data=np.frombuffer(data, np.uint8))
        dataset.attrs[checksums.ATTRIBUTE] = zlib.crc32(data)
        # xarray refuses a file in which any dataset lacks a dimension.
        dimension = group.create_dataset(f"{name}_byte", (len(data),), np.uint8)
        dimension.make_scale(f"{_BARE_DIMENSION}{len(data):10}")
        dataset.dims[0].attach_scale(dimension)


def read_commit(path: Path) -> Commit:
    with files.read(path) as file:
        return _commit(file, json.loads(_verified(file, "header")))


def read(path: Path) -> tuple[Commit, State]:
    with files.read(path) as file:
        header = json.loads(_verified(file, "header"))
        return _commit(file, header), _unpack(header["state"], _verified(file, "arrays"))


def verify(file: Any) -> None:
    for name in ("header", "arrays"):
        _verified(file, name)


def _commit(file: Any, header: dict[str, Any]) -> Commit:
    commit = _build(Commit, header)
    commit.info = header["info"] and _build(RunInfo, header["info"])
    if commit.info and format_1.wrote(file):
        commit.info.notes = format_1.renamed_notes(commit.info)
    return commit


def _build(kind: type, values: dict[str, Any]) -> Any:
    """Within one format, fields may come and go."""
    return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})


def _verified(file: Any, name: str) -> bytes:
    dataset = file["checkpoint"][name]
    data = dataset[:].tobytes()
    if zlib.crc32(data) != dataset.attrs[checksums.ATTRIBUTE]:
        raise checksums.mismatch(dataset)
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored in a checkpoint")


def _pack(value: Any, arrays: bytearray) -> list[Any]:
    """A [kind, description] pair for JSON. Floats join the arrays, as JSON would lose a NaN's bits."""
    if isinstance(value, dict):
        return ["dict", {key: _pack(item, arrays) for key, item in value.items()}]
    if not isinstance(value, np.ndarray | np.generic | float):
        return ["json", value]
    array = np.asarray(value)
    if array.dtype.hasobject:
        raise TypeError("an array of objects cannot be stored in a checkpoint")
    kind = "array" if isinstance(value, np.ndarray) else "scalar" if isinstance(value, np.generic) else "float"
    description = {"dtype": dtype_to_descr(array.dtype), "shape": array.shape, "offset": len(arrays)}
    arrays += array.tobytes()
    return [kind, description]


def _unpack(packed: list[Any], arrays: bytes) -> Any:
    kind, description = packed
    if kind == "dict":
        return {key: _unpack(item, arrays) for key, item in description.items()}
    if kind == "json":
        return description
    dtype, shape = descr_to_dtype(description["dtype"]), description["shape"]
    array = np.frombuffer(arrays, dtype, math.prod(shape), description["offset"]).reshape(shape).copy()
    return array if kind == "array" else array[()] if kind == "scalar" else float(array)
