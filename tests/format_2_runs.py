"""Runs that ptmpi 0.2.0 stored, with the models and the options that made them.

They are in storage/format_2_runs/, and must never be made again by a later version. To see how they were made, run
this file with ptmpi 0.2.0 in an empty folder.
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
from ptmpi.storage import open_run

FOLDER = Path(__file__).parent / "storage" / "format_2_runs"
OPTIONS = {"seed": 1, "replicas": 2, "progress": False}


def named(count_call):
    """The posterior of `beta` is normal, with means of 0.5 and -1."""

    def log_likelihood(p):
        count_call()
        terms = -0.5 * (p["beta"] - [1, -2]) ** 2 / p["variance"]
        return terms.sum(), {"terms": terms}

    priors = {"beta": stats.norm(np.zeros(2), 1), "shares": stats.dirichlet([1, 2, 3]), "variance": 1.0}
    outputs = {"extras": {"terms": 2}, "pointwise": "terms", "derived": lambda p: {"total": p["beta"].sum()}}
    return ptmpi.Model(log_likelihood, priors, by_name=True, **outputs)


def peaks(count_call):
    """The posterior of `level` is normal, with a mean of 0.5."""

    def log_likelihood(p):
        count_call()
        return -0.5 * ((p["level"] - 1) ** 2 + np.sum(p["peaks"]["centre"] ** 2))

    components = ptmpi.Components({"centre": stats.uniform(-2, 4)}, count=stats.randint(0, 3))
    return ptmpi.Model(log_likelihood, {"level": stats.norm(), "peaks": components}, by_name=True)


# By run: the model, the sampler, and each job's options with the likelihood call during which it was told to pause.
RUNS = {
    "auto_finished": (named, "auto", [({"max_evaluations": 1500}, None)]),
    "auto_search": (named, "auto", [({"max_evaluations": 1500}, 60)]),
    "apt_extended": (named, "apt", [({"draws": 6, "warmup": 10, "keep_hot": True}, None), ({"draws": 99}, 400)]),
    "components_finished": (peaks, "auto", [({"max_evaluations": 1500}, None)]),
}


def sample(name, output, pause_at=None, **changes):
    """Start the run of this name, or continue a copy of it."""
    (model, sampler, jobs), calls = RUNS[name], itertools.count(1)
    model = model(lambda: next(calls) == pause_at and signal.raise_signal(signal.SIGTERM))
    sampler = ptmpi.samplers.build(sampler, chains=3)
    return ptmpi.sample(model, sampler, output=output, **{**OPTIONS, **jobs[0][0], **changes})


def copy(name, parent):
    return Path(shutil.copytree(FOLDER / name, Path(parent) / name))


def contents(folder):
    """The run's state, and a CRC-32 of every array, as 0.2.0 read them."""
    run = open_run(folder)
    chains = range(len(run.info.betas) if run.info.keep_hot else 1)
    arrays = {f"{column} at {chain}": run.read(column, chain) for column in run.info.columns for chain in chains}
    arrays |= {"ladder_log_likelihood": run.ladder_log_likelihood(), "ladder_walker": run.ladder_walker()}
    sums = {name: [list(array.shape), zlib.crc32(array.tobytes())] for name, array in arrays.items()}
    return {"status": run.info.status, "stage": run.info.stage, "evaluations": run.info.evaluations, "arrays": sums}


if __name__ == "__main__":
    for name, (*_, jobs) in RUNS.items():
        for options, pause_at in jobs:
            with contextlib.suppress(SystemExit):
                sample(name, name, pause_at, **options)
        Path(name, ".ptmpi-lock").unlink()
    lines = (f'"{name}": {json.dumps(contents(name))}' for name in RUNS)
    Path("contents.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
