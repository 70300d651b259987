"""A move of one integer parameter by whole steps, for kernels that leave integers alone."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.core.points import Walkers
from ptmpi.kernels.metropolis import Offer, Proposal
from ptmpi.model import Model


@dataclass
class IntegerStepState:
    # For each integer parameter, a length that no step reaches.
    limit: np.ndarray


class IntegerStep(Proposal):
    """The length is log-uniform from 1 to the prior's spread, so it needs no tuning.

    A random walk in all parameters is no substitute: one narrow parameter can shrink it until no integer ever changes.
    """

    moves = ("integer",)
    state: IntegerStepState

    def bind(self, model: Model) -> None:
        self._columns = np.flatnonzero(model.integer)

    def prepare(self, setup: Setup) -> None:
        self.state = IntegerStepState(2 + setup.prior_spread[self._columns])

    def propose(self, walkers: Walkers) -> Offer:
        choice, side, size = walkers.random.uniform("integer step", 3).T
        which, x = (choice * len(self._columns)).astype(int), walkers.x.copy()
        length = np.floor(self.state.limit[which] ** size)
        x[np.arange(len(x)), self._columns[which]] += np.where(side < 0.5, -length, length)
        return Offer(x)
