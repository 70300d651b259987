"""Draws that the sampler set aside: superseded/N.h5 is a whole run file, and superseded/logs/ has its chain logs.

The checkpoint counts them. Any with a higher number were set aside by a job that was killed before its next checkpoint.
"""

import re
from dataclasses import replace
from pathlib import Path

from ptmpi.storage.files import UNFINISHED_SUFFIX
from ptmpi.storage.info import RunInfo

FOLDER = "superseded"
_WARNING = "The sampler set these draws aside and started again. They are kept for inspection, and not for inference."
_RUN_FILE = re.compile(rf"([1-9][0-9]*)\.h5({re.escape(UNFINISHED_SUFFIX)})?")


def described(info: RunInfo) -> RunInfo:
    return replace(info, status="superseded", warnings=[_WARNING, *info.warnings])


def path(folder: Path, number: int) -> Path:
    return folder / FOLDER / f"{number}.h5"


def numbers(folder: Path) -> list[int]:
    """Of the run files that are there, whole or not, in rising order."""
    matches = (_RUN_FILE.fullmatch(file.name) for file in folder.glob(f"{FOLDER}/*"))
    return sorted({int(match[1]) for match in matches if match})
