"""A random walk that follows a refused step with a shorter one (Haario, Laine, Mira & Saksman 2006)."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.points import Walkers
from ptmpi.core.target import Target
from ptmpi.kernels.base import Kernel, Outcome, accept, log_target_ratio
from ptmpi.kernels.random_walk import RandomWalk
from ptmpi.model import Model


@dataclass(eq=False)
class DelayedRejection(Kernel):
    """Both steps are normal, and the second is `shrink` times shorter."""

    walk: RandomWalk
    shrink: float = 3.0

    def bind(self, model: Model) -> None:
        self.moves = self.walk.moves

    def number_moves(self, first: int) -> None:
        self.first_move = self.walk.first_move = first

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        long = walkers.random.normal("step", walkers.ndim)
        short = walkers.random.normal("second step", walkers.ndim) / self.shrink
        first = target.evaluate(self.walk.moved(walkers, long), walkers.active)
        outcome = accept(walkers, first, log_target_ratio(walkers, first))

        second = target.evaluate(self.walk.moved(walkers, short), walkers.active & ~outcome.accepted)
        here, refused, there = (points.log_density(walkers.beta) for points in (walkers, first, second))
        log_ratio = there - here + self._log_path_ratio(long, short, refused - here, refused - there)
        return outcome._replace(accepted=outcome.accepted | accept(walkers, second, log_ratio, "second").accepted)

    @staticmethod
    def _log_path_ratio(long: np.ndarray, short: np.ndarray, forth: np.ndarray, back: np.ndarray) -> np.ndarray:
        """The way back must also offer the first point, and refuse it."""
        refusal_back, refusal_forth = (np.log(-np.expm1(np.minimum(ratio, 0))) for ratio in (back, forth))
        return (long**2 - (long - short) ** 2).sum(axis=1) / 2 + refusal_back - refusal_forth

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        return self.walk.width_factors(betas)
