"""Fits autoregressive maps to draws by maximum likelihood, and chooses the order of their coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ptmpi.proposals.fitting import ENOUGH_POINTS, Sample
from ptmpi.proposals.ridges.autoregressive import THIN, Conditional
from ptmpi.transforms import LOG_SQRT_2PI

# A coordinate is tied to the others if its law gains this many nats.
TIED = 0.35
# Of training. The short spell does for a coordinate that is not thin, and shows whether it is.
SHORT_STEPS, LONG_STEPS = 250, 900
# Steps shrink by a factor of e for each so many nats of gain, or their noise would undo what has been learned.
STEP_SIZE, STEP_NATS = 0.03, 3

Spread = Callable[..., list[Any]]
# A coordinate, and those that are given.
Law = tuple[int, tuple[int, ...]]


class _Task(NamedTuple):
    law: Law
    previous: Conditional | None
    is_trial: bool
    along: Sample
    across: Sample
    periods: np.ndarray
    seed: int


class Trainer:
    """Thin coordinates are fitted to the draws `across`, and the others to those `along`.

    A law that is among the `known` ones goes on from its network.
    """

    def __init__(
        self,
        along: Sample,
        across: Sample,
        periods: np.ndarray,
        known: Sequence[Conditional],
        spread: Spread,
        rng: np.random.Generator,
    ) -> None:
        self._along, self._across, self._periods, self._spread, self._rng = along, across, periods, spread, rng
        self._known = {(each.column, each.given): each for each in known}
        self._trial_gains: dict[Law, float] = {}

    def orders(self, count: int) -> list[list[int]]:
        """Up to `count` orders that end in different coordinates.

        A ridge is easiest to learn where it is the graph of a smooth function. So the coordinate that the others
        foretell best comes last, and so on among those left. Where one order meets a fold, another does not.
        """
        columns = list(range(len(self._periods)))
        tied, orders = self._ranked(columns, columns), []
        for last in tied[:count]:
            ending, candidates = [last], tied
            while candidates := [each for each in candidates if each not in ending]:
                candidates = self._ranked(candidates, [each for each in columns if each not in ending])
                ending = candidates[:1] + ending
            orders.append([each for each in columns if each not in ending] + ending)
        return orders or [columns]

    def conditionals(self, orders: list[list[int]]) -> list[list[Conditional]]:
        maps = [[(column, tuple(sorted(order[:place]))) for place, column in enumerate(order)] for order in orders]
        laws = sorted({law for each in maps for law in each})
        fitted = dict(zip(laws, self._fitted(laws, is_trial=False), strict=True))
        return [[fitted[law] for law in each] for each in maps]

    def _ranked(self, candidates: list[int], columns: list[int]) -> list[int]:
        """Those that are tied to the other `columns`, the most tightly first."""
        laws, gains = [(one, tuple(each for each in columns if each != one)) for one in candidates], self._trial_gains
        untried = [law for law in laws if law not in gains]
        gains |= {law: each.gain for law, each in zip(untried, self._fitted(untried, is_trial=True), strict=True)}
        return [law[0] for law in sorted(laws, key=lambda law: -gains[law]) if gains[law] > TIED]

    def _fitted(self, laws: list[Law], is_trial: bool) -> list[Conditional]:
        """Trials all start afresh, to be fair."""
        known, shared = {} if is_trial else self._known, (self._along, self._across, self._periods)
        tasks = [_Task(law, known.get(law), is_trial, *shared, int(self._rng.integers(2**63))) for law in laws]
        return self._spread(_fit, tasks)


@np.errstate(all="ignore")
def _fit(_: Any, task: _Task) -> Conditional:
    """This is the heavy work, which rank 0 hands out."""
    rng, held_out = np.random.default_rng(task.seed), task.across.held_out.thinned(ENOUGH_POINTS).u

    def judged(new: Conditional) -> Conditional:
        gain = new.log_density(held_out).mean() + np.log(new.spread) + LOG_SQRT_2PI + 0.5
        return replace(new, gain=float(np.fmax(gain, -np.inf)))

    def improved(old: Conditional, draws: Sample, steps: int) -> Conditional:
        size = float(STEP_SIZE * np.exp(-max(0, old.gain) / STEP_NATS))
        new = judged(old.trained(draws.train.u, steps, size, rng))
        # Held-out draws flatter the network that proposed them, so only a plain failure is refused.
        return new if new.gain > old.gain - 1 else old

    if task.previous and task.previous.suits(held_out):
        fit = judged(task.previous)
    else:
        fit = judged(Conditional.untrained(*task.law, task.across.train.u, task.periods, rng))
        fit = improved(fit, task.across, SHORT_STEPS)
    if task.is_trial:
        return fit
    # The blur of the draws `along` would hide a ridge that is just forming.
    if TIED < fit.gain <= THIN:
        fit = improved(fit, task.across, SHORT_STEPS)
    return improved(fit, task.across, LONG_STEPS) if fit.gain > THIN else improved(fit, task.along, SHORT_STEPS // 2)
