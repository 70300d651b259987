"""Runs whose every bit must not depend on the number of ranks: `python rank_cases.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np

import ptmpi


def curved(x):
    """Scalar, with a ridge and a bound that `auto` learns to undo, and a strip of NaN."""
    return np.nan if x[2] > 5.9 else -(x[0] ** 2) / 2 - 8 * (x[1] - x[0] ** 2) ** 2 - 3 * x[2]


def wide(x):
    return -((x - 5.5) ** 2).sum(axis=1) / 2


def box(ndim):
    density, draw = lambda x: np.full(len(x), -ndim * np.log(12)), lambda n, rng: rng.uniform(-6, 6, (n, ndim))
    return ptmpi.Prior(density, draw, [f"x{i}" for i in range(ndim)], bounds=[(-6, 6)] * ndim, vectorized=True)


CASES = {
    "parallel": (curved, 3, {"sampler": ptmpi.samplers.parallel(chains=3), "replicas": 3, "warmup": 60, "draws": 40}),
    # Fewer walkers than there are ranks.
    "hierarchical": (
        curved,
        3,
        {"sampler": ptmpi.samplers.hierarchical(chains=3), "replicas": 1, "warmup": 60, "draws": 40},
    ),
    "auto": (curved, 3, {"max_evaluations": 20_000}),
    "many_parameters": (wide, 130, {"sampler": ptmpi.samplers.auto(chains=4), "warmup": 30, "draws": 20}),
}


def run_all(folder, seed=1):
    for name, (likelihood, ndim, options) in CASES.items():
        model = ptmpi.Model(likelihood, box(ndim), vectorized=likelihood is wide)
        ptmpi.sample(model, seed=seed, output=Path(folder, name), keep_hot=True, log_every=3, **options)


if __name__ == "__main__":
    run_all(sys.argv[1])
