"""The search for modes with no sampler after it, which is quick enough to run on many seeds."""

import numpy as np

from ptmpi.core.parts import Goal, Setup
from ptmpi.core.randomness import Randomness
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.ranks import Ranks
from ptmpi.search import ModeSearch

DEFAULT_GOAL = Goal(20_000_000, ess=4000)


def begin(model, seed=1, goal=DEFAULT_GOAL):
    """A prepared search, its setup, and the evaluator that counts its calls and batches."""
    evaluator = Evaluator(model, Ranks())
    setup = Setup(
        model,
        goal,
        Randomness(seed),
        lambda x, gradient=False: evaluator.evaluate(x, gradient=gradient),
        evaluator.evaluate_each,
        evaluator.spread,
        lambda: evaluator.calls,
        print,
        start_tries=100_000,
        start=None if model.start is None else model.start[None],
    )
    search = ModeSearch()
    search.bind(model)
    with np.errstate(all="ignore"):
        search.prepare(setup)
    return search, setup, evaluator


@np.errstate(all="ignore")
def finish(search, setup):
    while search.busy:
        search.advance(setup)
    return search


def searched(model, seed=1, goal=DEFAULT_GOAL):
    return finish(*begin(model, seed, goal)[:2])
