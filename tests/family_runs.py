"""A short run of every named sampler: `python family_runs.py FOLDER` makes them all."""

import itertools
import signal
import sys
from pathlib import Path

import numpy as np

import ptmpi


def flip(x, beta, rng):
    return -x + rng.normal(0, 0.1), 0.0


# The sampler, its options, and those of the run. Replicas are so many that ranks share a chain unevenly.
CASES = {
    "auto": ("auto", {"jumps": [ptmpi.Jump(flip, 0.1, "a")]}, {"warmup": 60}),
    "parallel": ("parallel", {"chains": 4, "jumps": [ptmpi.Jump(flip, 0.5, "a")]}, {}),
    "hierarchical": ("hierarchical", {"chains": 4, "kernel": "rotated_slice"}, {"warmup": 30, "draws": 8}),
    "rwmh": ("rwmh", {"batch": 7, "step": "student"}, {}),
    "rwmh, fitted surrogate": ("rwmh", {"batch": 7, "surrogate": "fitted"}, {"replicas": 11}),
    "imh": ("imh", {"batch": 6}, {}),
    "apt": ("apt", {"chains": 4, "fixed_share": 0.2}, {}),
    "apt, robust": ("apt", {"chains": 3, "robust": True, "swap_scheme": "random_pair"}, {}),
    "dram": ("dram", {"interval": 9}, {}),
    "slice": ("slice", {}, {"warmup": 25, "draws": 8}),
    "lmc": ("lmc", {"cold_walkers": 2, "max_leaps": 3}, {}),
    "ptlmc": ("ptlmc", {"cold_walkers": 2, "hot_chains": 3}, {}),
}


def make_model(pause_every=None):
    """Two modes and a periodic parameter, with a gradient and a surrogate. It can ask its own job to pause."""
    calls = itertools.count(1)

    def value(x):
        return -((x[:, 0] ** 2 - 2) ** 2) - (x[:, 1] - x[:, 0]) ** 2 + np.cos(x[:, 2])

    def log_likelihood(x):
        if pause_every and next(calls) == pause_every:
            signal.raise_signal(signal.SIGUSR1)
        a, b, phase = x.T
        return value(x), np.column_stack([2 * (b - a) - 4 * a * (a**2 - 2), 2 * (a - b), -np.sin(phase)])

    bounds = {"a": (-5, 5), "b": (-1, None), "phase": (0, 2 * np.pi)}
    options = {"vectorized": True, "gradient": True, "periodic": ["phase"], "surrogate": lambda x: 0.8 * value(x)}
    return ptmpi.Model.from_log_posterior(log_likelihood, bounds, **options)


def run(case, folder, pause_every=None):
    name, options, run_options = CASES[case]
    settings = {"seed": 3, "progress": False, "replicas": 5, "warmup": 100, "draws": 40} | run_options
    sampler = ptmpi.samplers.build(name, **options)
    return ptmpi.sample(make_model(pause_every), sampler, output=Path(folder, case), **settings)


if __name__ == "__main__":
    for each in CASES:
        run(each, sys.argv[1])
