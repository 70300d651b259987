"""The search for modes with no sampler after it, which is quick enough to run on many seeds."""

import numpy as np

from ptmpi.core.parts import Goal, Setup
from ptmpi.core.randomness import Randomness
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.ranks import Ranks
from ptmpi.search import ModeSearch

DEFAULT_GOAL = Goal(20_000_000, ess=4000)


class Counter:
    """Counts the batches that must follow one another, however many cores there are."""

    def __init__(self, model):
        self._evaluator, self.batches = Evaluator(model, Ranks()), 0

    @property
    def calls(self):
        return self._evaluator.calls

    def evaluate(self, x, gradient=False):
        self.batches += 1
        return self._evaluator.evaluate(x, gradient=gradient)

    def evaluate_each(self, routines):
        lengths = [0] * len(routines)

        def counted(number, points=None):
            while True:
                try:
                    request = routines[number].send(points)
                except StopIteration as end:
                    return end.value
                lengths[number] += 1
                points = yield request

        results = self._evaluator.evaluate_each([counted(number) for number in range(len(routines))])
        self.batches += max(lengths, default=0)
        return results


def begin(model, seed=1, goal=DEFAULT_GOAL):
    """A prepared search, its setup, and the counter of its calls and batches."""
    counter = Counter(model)
    setup = Setup(
        model,
        goal,
        Randomness(seed),
        counter.evaluate,
        counter.evaluate_each,
        None,
        lambda: counter.calls,
        print,
        start_tries=100_000,
        start=None if model.start is None else model.start[None],
    )
    search = ModeSearch()
    search.bind(model)
    with np.errstate(all="ignore"):
        search.prepare(setup)
    return search, setup, counter


@np.errstate(all="ignore")
def finish(search, setup):
    while search.busy:
        search.advance(setup)
    return search


def searched(model, seed=1, goal=DEFAULT_GOAL):
    return finish(*begin(model, seed, goal)[:2])
