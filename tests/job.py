"""A small run to interrupt, kill and break: `python job.py FOLDER OPTIONS`, with the options as JSON.

Beside those of `ptmpi.sample` they may hold `pause`, the seconds that a likelihood call sleeps, and `trouble`,
[what, rank, call]: from that call on, that rank (null: every rank) misbehaves.
"""

import ctypes
import itertools
import json
import signal
import sys
import time
from pathlib import Path

import numpy as np

import ptmpi
from ptmpi.ranks import launcher

TROUBLES = {
    "raise": lambda: 1 / 0,
    "exit": lambda: sys.exit(0),
    "signal": lambda: signal.raise_signal(signal.SIGUSR1),
    "STOP": lambda: ctypes.PyDLL(None).exit(0),
    "hang": lambda: time.sleep(1000),
    "hang in C": lambda: ctypes.PyDLL(None).sleep(1000),  # which keeps the interpreter lock
}


def make_model(pause=0, trouble=None):
    """Two modes, an extra, and a strip of NaN, so that a run writes every kind of file."""
    calls, rank = itertools.count(), launch.rank if (launch := launcher.find()) else 0

    def log_likelihood(x, comm=None):
        if trouble and trouble[1] in (None, rank) and next(calls) >= trouble[2]:
            TROUBLES[trouble[0]]()
        if pause:
            time.sleep(pause)
        a, b = x.T
        squares = b**2 if comm is None else comm.bcast(b**2 if comm.rank == comm.size - 1 else None, comm.size - 1)
        value = np.logaddexp(-2 * (a - 3) ** 2, -2 * (a + 3) ** 2 - 1) - squares
        return np.where(b > 5.5, np.nan, value), a + b

    # Unlike scipy's, this prior costs a starting rank no import.
    prior = ptmpi.Prior(
        lambda x: np.full(len(x), -2 * np.log(12)),
        lambda n, rng: rng.uniform(-6, 6, (n, 2)),
        ["a", "b"],
        bounds=[(-6, 6)] * 2,
        vectorized=True,
    )
    return ptmpi.Model(log_likelihood, prior, vectorized=True, extras=["sum"])


def run(folder, pause=0, trouble=None, **options):
    return ptmpi.sample(make_model(pause, trouble), output=folder, **{"seed": 1, "progress": False, **options})


def arguments(folder, **options):
    return __file__, folder, json.dumps(options)


def stored_arrays(folder):
    """Every array that the run has committed, with the scans last."""
    from ptmpi.storage import open_run

    stored = open_run(folder)
    chains = range(len(stored.info.betas) if stored.info.keep_hot else 1)
    arrays = [stored.read(column, chain) for column in stored.info.columns for chain in chains]
    return [*arrays, stored.ladder_log_likelihood(), stored.ladder_walker()]


def assert_begins_like(folder, reference):
    """Returns the number of committed scans."""
    arrays = stored_arrays(folder)
    if scans := arrays[0].shape[-1]:
        for array, whole in zip(arrays, stored_arrays(reference), strict=True):
            assert array.tobytes() == whole[..., :scans].tobytes()
    return scans


def assert_identical(folder, reference):
    """Draws, logs and counts, bit for bit, and no leftovers."""
    from ptmpi.storage import open_run

    def outcome(path):
        info = {**vars(open_run(path).info), "seconds": None, "elapsed": None}
        logs = {log.name.removeprefix(path.name): log.read_bytes() for log in path.glob("logs/*")}
        return repr(info), logs, sorted(file.name for file in [*path.iterdir(), *path.glob("segments/*")])

    assert assert_begins_like(Path(folder, "run.h5"), reference) == open_run(reference).scans > 0
    assert outcome(Path(folder)) == outcome(Path(reference))


if __name__ == "__main__":
    run(sys.argv[1], **json.loads(sys.argv[2]))
