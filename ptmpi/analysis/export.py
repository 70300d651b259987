"""The draws as text for other tools, written piece by piece."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from ptmpi.analysis.selection import Selection
from ptmpi.errors import InputError
from ptmpi.model.names import suggestion
from ptmpi.storage.info import LOG_LIKELIHOOD, LOG_PRIOR


def write(selection: Selection, path: Path, format: str) -> Path:
    writers = {"csv": _write_csv, "getdist": _write_getdist}
    if format not in writers:
        raise InputError(f"unknown format {format!r}; {suggestion(str(format), writers)}")
    if not selection.size:
        raise InputError("the run has no draws to export yet")
    writers[format](selection, path)
    return path


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """A text file that takes its name only once it is complete."""
    if ".h5" in (path.suffix.lower(), path.resolve().suffix.lower()) or path.is_dir():
        raise InputError(f"cannot write text to {path}: it names a folder or an HDF5 file")
    # A device, a pipe or a link must be written to, not replaced.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    partial = path if in_place else path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8", newline="") as file:
            yield file
        if not in_place:
            partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not in_place and partial.exists():
            partial.unlink()


def _write_csv(selection: Selection, path: Path) -> None:
    info = selection.info
    columns = [*info.parameters, LOG_LIKELIHOOD, LOG_PRIOR, *info.extras]
    taken = set(columns)
    with writing(path) as file:
        header = [_unused(name, taken) for name in ("replica", "walker", "scan")] + columns
        csv.writer(file, lineterminator="\n").writerow(header)
        for piece in selection.pieces(columns=len(columns)):
            indices = np.meshgrid(piece.replicas, range(piece.shape[1]), piece.scans, indexing="ij")
            values = [piece.read(name).astype(int if name in info.integer else float) for name in columns]
            file.write(_lines([*indices, *values], ","))


def _write_getdist(selection: Selection, root: Path) -> None:
    info = selection.info
    columns = [*info.parameters, *info.extras]
    if root.is_dir():
        raise InputError(f"{root} is a folder; GetDist needs the root of its files' names, such as {root / 'chain'}")
    if (stale := Path(f"{root}_{len(selection.replicas) + 1}.txt")).exists():
        raise InputError(f"{stale} is left from other draws, and GetDist would mix it in: remove it first")
    for number, replica in enumerate(selection.replicas, 1):
        with writing(Path(f"{root}_{number}.txt")) as file:
            for piece in selection.pieces(columns=len(columns)):
                piece = replace(piece, replicas=(replica,))
                cost = -(piece.read(LOG_LIKELIHOOD) + piece.read(LOG_PRIOR))
                values = [np.ones(cost.shape, int), cost, *(piece.read(name) for name in columns)]
                file.write(_lines(values, " "))

    taken: set[str] = set()
    tags = {name: _unused(re.sub(r"\W", "_", name, flags=re.ASCII), taken) for name in columns}
    with writing(Path(f"{root}.paramnames")) as file:
        # A star marks a derived value.
        file.writelines(f"{tag}{'*' * (name in info.extras)}\t{_latex(name)}\n" for name, tag in tags.items())
    with writing(Path(f"{root}.ranges")) as file:
        for name, ends in zip(info.parameters, _bounds(selection), strict=False):
            file.write(" ".join([tags[name], *("N" if end is None else repr(end) for end in ends)]) + "\n")


def _bounds(selection: Selection) -> list[list[float | None]]:
    """None are known under a unit-cube transform, whose bounds are the cube's."""
    return [] if selection.from_cube else selection.info.settings.get("model", {}).get("bounds", [])


def _lines(columns: list[np.ndarray], separator: str) -> str:
    """Scan by scan, with every digit. Pydantic's JSON writer gives them ten times as fast as `repr` does."""
    from pydantic_core import to_json

    rows = list(zip(*(column.transpose(2, 0, 1).ravel().tolist() for column in columns), strict=True))
    return to_json(rows)[2:-2].decode().replace("],[", "\n").replace(",", separator) + "\n"


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _latex(name: str) -> str:
    """GetDist typesets labels as mathematics, and reads # and ! as marks of its own."""
    plain = re.sub(r"[^\w/+\-().,\[\]<>=$%]", " ", name)
    return r"\mathrm{" + re.sub(r"([_$% ])", r"\\\1", plain) + "}"
