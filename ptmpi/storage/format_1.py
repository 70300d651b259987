"""How format 1, which ptmpi 0.1.0 wrote, differs from today's. Such files are read for ever, and never written."""

from typing import Any

import numpy as np

from ptmpi.storage import files
from ptmpi.storage.info import LOG_WEIGHT, PROPOSED_LOG_WEIGHT, RunInfo

# Today's names of the notes, by their old ones.
RENAMED_NOTES = {"log_weight": LOG_WEIGHT, "proposed_log_weight": PROPOSED_LOG_WEIGHT}


def wrote(file: Any) -> bool:
    return bool(file.attrs[files.FORMAT_ATTRIBUTE] == 1)


def renamed_notes(info: RunInfo) -> list[str]:
    """They keep their old names if a parameter or an extra has one of the new."""
    is_free = set(RENAMED_NOTES.values()).isdisjoint([*info.parameters, *info.extras])
    return [RENAMED_NOTES.get(note, note) for note in info.notes] if is_free else info.notes


def stored_name(info: RunInfo, name: str) -> str:
    """What a column is called in run.h5."""
    if name in info.notes:
        name = next((old for old, new in RENAMED_NOTES.items() if new == name), name)
    text = files.escape(name, lambda letter: letter == "/")
    return f"%{ord(text[0]):02X}{text[1:]}" if text in ("hot_chain", "chain", "draw", ".", "..") else text


def read_cold(dataset: Any, info: RunInfo, walkers: slice, scans: slice) -> np.ndarray:
    """(replica, walker, scan). Its run.h5 has a row for each replica, in which the walkers lie end to end."""
    import h5py

    all_scans = dataset.shape[1] // info.cold_walkers
    count, length = walkers.stop - walkers.start, scans.stop - scans.start
    start = walkers.start * all_scans + scans.start
    is_one_stretch = count == 1 or length == all_scans
    draws = (
        slice(start, start + count * length)
        if is_one_stretch
        else h5py.MultiBlockSlice(start, all_scans, count, length)
    )
    return dataset[:, draws].reshape(info.replicas, count, length)


def bit_sum(draws: np.ndarray) -> int:
    """Its only checksum of draws was the sum of all their bit patterns, modulo 2**64. The ladder's arrays had none."""
    return int(draws.view("<u8").sum(dtype=np.uint64))
