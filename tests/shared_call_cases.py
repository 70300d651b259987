"""Runs whose costly calls the ranks share: `python shared_call_cases.py FOLDER [TROUBLE]`."""

import sys
import time
from pathlib import Path

import job
import numpy as np
from rank_cases import box

import ptmpi
from ptmpi.ranks import launcher

# Two walkers, so that a third rank owns none. All but `auto` make a varying number of calls in a scan.
SHORT = {"replicas": 2, "warmup": 20, "draws": 20}
CASES = {
    "slice": {"sampler": "slice", **SHORT},
    "dram": {"sampler": "dram", **SHORT},
    "lmc": {"sampler": "lmc", **SHORT},
    "hierarchical": {"sampler": ptmpi.samplers.hierarchical(chains=3), **SHORT},
    "auto": {"max_evaluations": 3000},
}


def make_model(misbehave=lambda x: None):
    def log_likelihood(x):
        misbehave(x)
        if launcher.find():
            time.sleep(0.0004 * (1 + abs(x[0])))
        return np.nan if x[1] > 1.5 else -(x**2).sum() / 2, x[0] * x[1]

    return ptmpi.Model(log_likelihood, box(2), gradient=lambda x: -x, extras=["product"])


def run_all(folder):
    for name, options in CASES.items():
        ptmpi.sample(
            make_model(),
            seed=1,
            output=Path(folder, name),
            keep_hot=True,
            keep_evaluations=True,
            progress=False,
            **options,
        )


def run_into(trouble):
    """Of two ranks, the second misbehaves at a point of the cold chain, which belongs to the first."""
    rank = launcher.find().rank

    def mark(x, beta, rng):
        return np.array([beta, rng.uniform(-1, 1)]), 0.0

    def misbehave(x):
        if rank == 1 and x[0] == 1:
            job.TROUBLES[trouble]()
        # So that the second rank is idle, and gets such points.
        time.sleep(0.01 * (x[0] == 1))

    sampler = ptmpi.samplers.parallel(chains=2, jumps=[ptmpi.Jump(mark, 1)])
    ptmpi.sample(make_model(misbehave), sampler, seed=1, replicas=8, draws=10_000, call_timeout=1, progress=False)


if __name__ == "__main__":
    run_into(sys.argv[2]) if len(sys.argv) > 2 else run_all(sys.argv[1])
