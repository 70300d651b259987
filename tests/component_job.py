"""Runs with components whose every bit must not depend on where they are made: `component_job.py FOLDER [whole]`."""

import sys

from component_models import two_kinds

import ptmpi


def double_or_halve(x, beta, rng):
    factor = rng.choice([0.5, 2.0])
    return x * factor, 0.6931471805599453 * (1 if factor > 1 else -1)


def run(folder, vectorized=True, **options):
    sampler = ptmpi.samplers.auto(jumps=ptmpi.Jump(double_or_halve, 0.05, "waves.rate"))
    options = {"seed": 1, "max_evaluations": 40_000, "keep_hot": True, "log_every": 7, "progress": False} | options
    return ptmpi.sample(two_kinds(vectorized), sampler, output=folder, **options)


def run_to_the_end_of_the_search(folder, **options):
    """With exchanges between kinds, and the search of the ordinary parameters."""
    options = {"seed": 1, "max_evaluations": 400_000, "ess": 400, "progress": False} | options
    return ptmpi.sample(two_kinds(), output=folder, **options)


if __name__ == "__main__":
    (run_to_the_end_of_the_search if sys.argv[2:] else run)(sys.argv[1])
