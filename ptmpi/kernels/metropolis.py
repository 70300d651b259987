"""Kernels that propose a point and then accept or reject it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import Part
from ptmpi.core.points import Walkers
from ptmpi.core.target import Target
from ptmpi.kernels.base import Kernel, Outcome, accept, log_target_ratio
from ptmpi.kernels.delayed_acceptance import DelayedAcceptance
from ptmpi.model import Model
from ptmpi.storage.info import LOG_WEIGHT, PROPOSED_LOG_WEIGHT

# Shares of scans that pass by a screen: walkers then move however wrong it is, and draws get weights for the evidence.
UNSCREENED, UNSCREENED_FOR_WEIGHTS = 0.02, 0.1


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
    # Set by the kernel: whether a surrogate now looks at the cold chain's offers first.
    is_screened: Callable[[], bool] = staticmethod(lambda: False)

    def propose(self, walkers: Walkers) -> Offer:
        raise NotImplementedError

    @property
    def may_be_screened(self) -> bool:
        return True

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        return np.ones(len(betas))


class Metropolis(Kernel):
    def __init__(self, proposal: Proposal, screen: DelayedAcceptance | None = None) -> None:
        self.proposal, self.screen = proposal, screen

    def bind(self, model: Model) -> None:
        self.moves, self.proposal.is_screened = self.proposal.moves, self._is_screened
        self.notes = (LOG_WEIGHT, PROPOSED_LOG_WEIGHT) if self.proposal.weighs_draws else ()

    def number_moves(self, first: int) -> None:
        self.first_move = self.proposal.first_move = first

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        offer = self.proposal.propose(walkers)
        proposed, wanted, log_ratio, notes = target.locate(offer.x), walkers.active, offer.log_ratio, None
        if screen := self._screen_for(walkers):
            first = screen.log_ratio(walkers, proposed, proposed.log_prior - walkers.log_prior + log_ratio)
            wanted, log_ratio = wanted & (walkers.random.log_uniform("screen") < first), log_ratio - first
        target.complete(proposed, wanted)
        # A weight is unknown for an offer that was screened out, and those that pass are no fair sample.
        if offer.log_densities is not None and not (screen and self._is_screened()):
            notes = np.array([walkers.log_density(), proposed.log_density()]).T - offer.log_densities
        outcome = accept(walkers, proposed, log_target_ratio(walkers, proposed) + log_ratio)
        return Outcome(outcome.accepted, outcome.log_ratio, proposed, offer.move, notes)

    def _is_screened(self) -> bool:
        return self.screen is not None and bool(self.screen.state.trusted[0])

    def _screen_for(self, walkers: Walkers) -> DelayedAcceptance | None:
        if self.screen is None or not self.proposal.may_be_screened:
            return None
        unscreened = UNSCREENED_FOR_WEIGHTS if self.notes else UNSCREENED
        return self.screen if walkers.random.shared("unscreened").random() >= unscreened else None

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        return self.proposal.width_factors(betas)
