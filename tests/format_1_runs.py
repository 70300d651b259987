"""Runs of `auto` and `apt` that ptmpi 0.1.0 stored, with the model and the options that made them.

They are in storage/format_1_runs/, and must never be made again by a later version. To see how they were made, run
this file with ptmpi 0.1.0 in an empty folder.
"""

import contextlib
import itertools
import json
import shutil
import signal
import zlib
from pathlib import Path

import numpy as np
from scipy import stats

import ptmpi
from ptmpi.storage import info

FOLDER = Path(__file__).parent / "storage" / "format_1_runs"
OPTIONS = {"seed": 1, "replicas": 2, "progress": False}
# By run: the sampler, the stop, and the likelihood call during which it was told to pause.
RUNS = {
    "auto_finished": ("auto", {"max_evaluations": 1500}, None),
    "auto_sampling": ("auto", {"max_evaluations": 1500}, 1200),
    "auto_warmup": ("auto", {"max_evaluations": 1500}, 450),
    "auto_search": ("auto", {"max_evaluations": 1500}, 5),
    "apt_finished": ("apt", {"draws": 30, "warmup": 40}, None),
    "apt_sampling": ("apt", {"draws": 30, "warmup": 40}, 1082),
    "apt_warmup": ("apt", {"draws": 30, "warmup": 40}, 895),
}
# The posterior is normal, with these means and standard deviations of 1.
MEANS = {"a": 1.0, "b": -2.0}
LOG_EVIDENCE = np.log(2 * np.pi / 20**2)


def model(pause_at=None):
    calls = itertools.count(1)

    def log_likelihood(x):
        if next(calls) == pause_at:
            signal.raise_signal(signal.SIGTERM)
        return -0.5 * ((x[0] - 1) ** 2 + (x[1] + 2) ** 2), x[0] + x[1]

    return ptmpi.Model(log_likelihood, priors=dict.fromkeys("ab", stats.uniform(-10, 20)), extras=["sum"])


def sample(name, output, pause_at=None, **changes):
    """Start the run of this name, or continue a copy of it."""
    sampler, stop, _ = RUNS[name]
    sampler = ptmpi.samplers.build(sampler, chains=3)
    return ptmpi.sample(model(pause_at), sampler, output=output, **{**OPTIONS, **stop, **changes})


def copy(name, parent):
    return Path(shutil.copytree(FOLDER / name, Path(parent) / name))


def contents(run):
    """A CRC-32 of every array, by the name that it had in 0.1.0, as 0.1.0 read it."""
    old_names = {info.LOG_WEIGHT: "log_weight", info.PROPOSED_LOG_WEIGHT: "proposed_log_weight"}
    arrays = {old_names.get(column, column): run.read(column) for column in run.info.columns}
    arrays |= {"ladder_log_likelihood": run.ladder_log_likelihood(), "ladder_walker": run.ladder_walker()}
    return {name: [list(array.shape), zlib.crc32(array.tobytes())] for name, array in arrays.items()}


if __name__ == "__main__":
    recorded = {}
    for name, (_, _, pause_at) in RUNS.items():
        with contextlib.suppress(SystemExit):
            sample(name, name, pause_at)
        Path(name, ".ptmpi-lock").unlink()
        run = ptmpi.storage.open_run(name)
        recorded[name] = {"status": run.info.status, "stage": run.info.stage, "arrays": contents(run)}
    Path("contents.json").write_text(
        "{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in recorded.items()) + "\n}\n"
    )
