"""Kernels that propose a point and then accept or reject it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import Part
from ptmpi.core.points import Points, Walkers
from ptmpi.core.target import Target
from ptmpi.kernels.base import Kernel, Outcome, accept, log_target_ratio
from ptmpi.model import Model


class Offer(NamedTuple):
    """A position for each walker, and log q(here | there) - log q(there | here).

    The ratio is a function of the evaluated points where it needs their gradients.
    """

    x: np.ndarray
    log_ratio: np.ndarray | float | Callable[[Points], np.ndarray] = 0.0
    move: np.ndarray | int = 0
    # For an independent draw, the proposal's normalised log density here and there, as (walker, 2); else NaN.
    log_densities: np.ndarray | None = None


class Proposal(Part):
    moves: tuple[str, ...] = ("step",)
    # With this set, walkers and proposed points come with their gradients.
    uses_gradient = False
    # With this set, offers give `log_densities`, and draws are stored with importance weights, for the evidence.
    weighs_draws = False

    def propose(self, walkers: Walkers) -> Offer:
        raise NotImplementedError

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        return np.ones(len(betas))


class Metropolis(Kernel):
    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal

    def bind(self, model: Model) -> None:
        self.moves, self.uses_gradient = self.proposal.moves, self.proposal.uses_gradient
        self.notes = ("log_weight", "proposed_log_weight") if self.proposal.weighs_draws else ()

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        if self.uses_gradient:
            target.complete(walkers, walkers.active & np.isnan(walkers.gradient[:, 0]), gradient=True)
        offer = self.proposal.propose(walkers)
        proposed = target.evaluate(offer.x, walkers.active, self.uses_gradient)
        notes = None
        if offer.log_densities is not None:
            notes = np.stack([walkers.log_density(), proposed.log_density()], axis=1) - offer.log_densities
        correction = offer.log_ratio(proposed) if callable(offer.log_ratio) else offer.log_ratio
        accepted, log_ratio, *_ = accept(walkers, proposed, log_target_ratio(walkers, proposed) + correction)
        return Outcome(accepted, log_ratio, proposed, offer.move, notes)

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        return self.proposal.width_factors(betas)
