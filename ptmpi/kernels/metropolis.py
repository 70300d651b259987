"""Kernels that propose a point and then accept or reject it."""

from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import Part
from ptmpi.core.points import Walkers
from ptmpi.core.target import Target
from ptmpi.kernels.base import Kernel, Outcome, accept, log_target_ratio
from ptmpi.model import Model


class Offer(NamedTuple):
    """A position for each walker, and log q(here | there) - log q(there | here)."""

    x: np.ndarray
    log_ratio: np.ndarray | float = 0.0
    move: np.ndarray | int = 0
    # For an independent draw, the proposal's normalised log density here and there, as (walker, 2); else NaN.
    log_densities: np.ndarray | None = None


class Proposal(Part):
    """The half of a Metropolis kernel that differs from one to the next."""

    moves: tuple[str, ...] = ("step",)
    first_move = 0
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
        self.moves = self.proposal.moves
        self.notes = ("log_weight", "proposed_log_weight") if self.proposal.weighs_draws else ()

    def number_moves(self, first: int) -> None:
        self.first_move = self.proposal.first_move = first

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        offer = self.proposal.propose(walkers)
        proposed = target.evaluate(offer.x, walkers.active)
        notes = None
        if offer.log_densities is not None:
            notes = np.stack([walkers.log_density(), proposed.log_density()], axis=1) - offer.log_densities
        accepted, log_ratio, *_ = accept(walkers, proposed, log_target_ratio(walkers, proposed) + offer.log_ratio)
        return Outcome(accepted, log_ratio, proposed, offer.move, notes)

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        return self.proposal.width_factors(betas)
