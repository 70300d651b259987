"""Gives the moves each chain's proposal after a round, sizes their steps, and shares the scans out among them."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.errors import InputError
from ptmpi.model import Model
from ptmpi.proposals import pairs
from ptmpi.proposals.adaptation import ProposalLearner
from ptmpi.proposals.aligned import fit_aligned
from ptmpi.proposals.archive import some_draws
from ptmpi.proposals.density import Density, Fit
from ptmpi.proposals.histograms import Histograms
from ptmpi.proposals.hot import laplace_fits, refitted, stacked
from ptmpi.proposals.moves import (
    BEST_STEP,
    CRANK_NICOLSON,
    DIFFERENCE,
    FUNNEL,
    INDEPENDENT,
    NAMES,
    PAIRS,
    RANDOM_WALK,
    RELABEL,
    FittedMoves,
    Tuning,
)
from ptmpi.search.limited_memory import is_limited
from ptmpi.search.symmetry import relabellings
from ptmpi.tempering.starts import nearest_chains

# Without a gradient, the search holds d by d matrices.
MOST_PARAMETERS = 3000
# For differential evolution, from each chain.
EARLIER_DRAWS = 64
# The least share of the scans for a move that applies: while its acceptance rate is being measured, and afterwards.
TRIAL_SHARE, LEAST_SHARE = 0.06, 0.01
# Steps are sized for this acceptance rate, which a move is taken to have until it is measured.
STEP_ACCEPTANCE = 0.3
# A round's acceptance rate is noisy, so it changes a step by this factor at most.
MOST_RESIZING = 2
# Larger Crank-Nicolson steps, or shares of the pairs, would be all but independent draws.
LARGEST_STEP = 0.8
# Steps along a funnel reach depths that no acceptance rate shows, so they keep this share while they are accepted.
FUNNEL_SHARE = 0.15


@dataclass
class Fits:
    """By chain."""

    # The latest acceptance rate of each move.
    rates: np.ndarray
    hot: list[Fit] = field(default_factory=list)
    pair_draws: list[np.ndarray] = field(default_factory=list)


@dataclass(eq=False)
class MoveTuner(Tuner):
    moves: FittedMoves
    adaptation: ProposalLearner
    state: Fits = field(init=False)

    def bind(self, model: Model) -> None:
        if model.ndim > MOST_PARAMETERS and not model.has_gradient:
            raise InputError(
                f"without a `gradient` the auto sampler takes up to {MOST_PARAMETERS:,} parameters, "
                f"and the model has {model.ndim:,}"
            )

    def prepare(self, setup: Setup) -> None:
        chains, ndim, adaptation = len(setup.betas), setup.model.ndim, self.adaptation
        self.state = Fits(np.full((chains, len(NAMES)), STEP_ACCEPTANCE))
        if adaptation.is_dense:
            self.state.hot = laplace_fits(adaptation.search.modes, setup.betas, self.moves.space)
        sizes = np.minimum([BEST_STEP / np.sqrt(ndim), BEST_STEP / np.sqrt(ndim), 4 / ndim], LARGEST_STEP)
        self._install(setup, np.tile(sizes, (chains, 1)), np.tile(setup.prior_draws[:EARLIER_DRAWS], (chains, 1, 1)))

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, adaptation, space = self.state, self.adaptation, self.moves.space
        # The chain at β = 0 makes none of these moves, so it has nothing to hand on.
        old, rng = nearest_chains(setup.betas, report.betas[:-1]), setup.random.independent("moves")
        measured = np.array([report.acceptance[name] for name in NAMES]).T[old]
        state.rates = np.where(np.isnan(measured), state.rates[old], measured)
        state.rates[0, INDEPENDENT] = max(state.rates[0, INDEPENDENT], adaptation.least_acceptance)
        if adaptation.is_dense:
            chains = adaptation.state.archive.chains
            assert chains is not None
            state.hot = refitted([state.hot[chain] for chain in old], adaptation.search.modes, chains, setup, space)

        factor = np.nan_to_num(measured[:, CRANK_NICOLSON : PAIRS + 1] / STEP_ACCEPTANCE, nan=1)
        factor = factor.clip(1 / MOST_RESIZING, MOST_RESIZING)
        # The pairs move redraws one pair at the least, so a far smaller share would only be slow to recover.
        limits = [0, 0, 1 / setup.model.ndim], [LARGEST_STEP, BEST_STEP, LARGEST_STEP]
        sizes = np.clip(self.moves.state.sizes[old] * factor, *limits)
        earlier = np.array([some_draws(report, chain, EARLIER_DRAWS, rng) for chain in old])
        # Choosing the pairs takes a d by d matrix.
        if pairs.may_help(setup.model.ndim) and not is_limited(setup.model):
            draws = pairs.remembered_draws(report, state.pair_draws, space, rng)
            state.pair_draws = [draws[chain] for chain in old]
            self._install(setup, sizes, earlier, *pairs.fit_pairs(state.pair_draws, space))
        else:
            state.pair_draws = []
            self._install(setup, sizes, earlier)

    def after_tuning(self, setup: Setup) -> None:
        self.moves.state.shares = self._shares(self.moves.state, LEAST_SHARE)
        # These would only weigh on every checkpoint.
        self.state.pair_draws, self.adaptation.state.archive.chains = [], None

    def _install(
        self,
        setup: Setup,
        sizes: np.ndarray,
        earlier: np.ndarray,
        pairs: np.ndarray | None = None,
        histograms: Histograms | None = None,
    ) -> None:
        search, learned, rng = self.adaptation.search, self.adaptation.state, setup.random.independent("install")
        if learned.fit is None:
            densities, cold = (
                fit_aligned(search.modes, learned.archive.chains, setup.betas, self.moves.space, rng),
                None,
            )
        else:
            densities, cold = stacked(self.state.hot), Density.of(learned.fit.terms, learned.fit.cut)
        orders, funnels = relabellings(search.symmetries, rng), list(search.funnels)
        tuning = Tuning(densities, cold, np.empty(0), sizes, earlier, histograms, pairs, orders, funnels)
        tuning.shares = self._shares(tuning, TRIAL_SHARE)
        self.moves.state = tuning

    def _shares(self, tuning: Tuning, least: float) -> np.ndarray:
        """Beyond the least, scans go by the cube of each move's effective draws for a call.

        That is its acceptance rate times its mean squared jump, as a share of an independent draw's.
        """
        rates, (step, _, redrawn), ndim = self.state.rates, tuning.sizes.T, self.moves.model.ndim
        jump = np.zeros(rates.shape)
        # A low rate also means walkers that stick for long.
        jump[:, INDEPENDENT] = np.sqrt(rates[:, INDEPENDENT])
        jump[:, CRANK_NICOLSON] = (1 - np.sqrt(1 - step**2)) / 2
        jump[:, RANDOM_WALK] = jump[:, DIFFERENCE] = 1 / (2 * ndim + 4)
        jump[:, PAIRS] = np.maximum(redrawn, 2 / ndim) / 2
        applies = np.ones(len(NAMES))
        applies[[PAIRS, RELABEL, FUNNEL]] = (
            tuning.pairs is not None,
            len(tuning.relabellings) > 0,
            len(tuning.funnels) > 0,
        )
        claims = ((rates * jump) ** 3 + 1e-300) * applies
        floor = np.tile(least * applies, (len(rates), 1))
        floor[:, INDEPENDENT] = TRIAL_SHARE
        floor[:, FUNNEL] += applies[FUNNEL] * FUNNEL_SHARE * np.minimum(rates[:, FUNNEL] / STEP_ACCEPTANCE, 1) ** 3
        shares = floor + (1 - floor.sum(axis=1, keepdims=True)) * claims / claims.sum(axis=1, keepdims=True)
        return np.array([shares[0], shares[1:].mean(axis=0)])
