"""Refits each chain's proposal after a round, and shares the scans out among the moves."""

from dataclasses import replace

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, State, Tuner
from ptmpi.errors import InputError
from ptmpi.model import Model
from ptmpi.proposals.aligned_fitter import AlignedFitter
from ptmpi.proposals.block_fitter import BlockFitter
from ptmpi.proposals.dense_fitter import DenseFitter
from ptmpi.proposals.moves import (
    BLOCKS,
    CRANK_NICOLSON,
    DIFFERENCE,
    GROUPS,
    INDEPENDENT,
    NECK,
    RANDOM_WALK,
    FittedMoves,
    of_chains,
)
from ptmpi.proposals.pooling import some_draws
from ptmpi.search import ModeSearch
from ptmpi.search.symmetry import relabellings
from ptmpi.tempering.starts import nearest_chains

# Past the first size, no chain has the draws or the memory for a covariance of its own.
MOST_DENSE_PARAMETERS = 128
MOST_PARAMETERS = 3000
ARCHIVE_SIZE = 64
# Shares of the scans for the moves up to "scouted": at first, and the least, whatever a move seems to be worth.
FIRST_WEIGHTS = np.array([0.5, 0.25, 0.2, 0.0, 0.05, 0.0])
LEAST_WEIGHTS = np.array([0.06, 0.025, 0.02, 0.02, 0.02, 0.015])
RELABEL_WEIGHT, NECK_WEIGHT = 0.02, 0.15
# The moves that have a size: its name, its limit, and the power by which it follows the acceptance rate.
SIZES = (
    (CRANK_NICOLSON, "crank_step", 0.8, 0.7),
    (RANDOM_WALK, "walk_step", 3.0, 0.7),
    (BLOCKS, "block_share", 0.8, 1.3),
)
STEP_ACCEPTANCE = 0.3


class FitTuner(Tuner):
    def __init__(self, proposal: FittedMoves, scouts: ModeSearch) -> None:
        self.proposal, self.scouts = proposal, scouts
        self.fitters = DenseFitter(scouts), AlignedFitter(scouts)
        self.block_fitter = BlockFitter()

    def bind(self, model: Model) -> None:
        if model.ndim > MOST_PARAMETERS:
            raise InputError(
                f"the auto sampler takes up to {MOST_PARAMETERS:,} parameters, and the model has {model.ndim:,}"
            )
        self._fitter = self.fitters[model.ndim > MOST_DENSE_PARAMETERS]

    def prepare(self, setup: Setup) -> None:
        """Until there are draws, the scouts' modes are the fit."""
        chains, root = len(setup.betas), np.sqrt(setup.model.ndim)
        self.state.update(crank_step=np.full(chains, min(0.7, 2 / root)), walk_step=np.full(chains, 2 / root))
        self.state["block_share"] = np.full(chains, min(0.5, 4 / setup.model.ndim))
        archives, weights = (
            np.tile(setup.prior_draws[:ARCHIVE_SIZE], (chains, 1, 1)),
            np.tile(FIRST_WEIGHTS, (chains, 1)),
        )
        self._install(setup, self._fitter.first_fit(setup), {"archive": archives}, weights)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        # The chain at β = 0 makes none of these moves, so it has nothing to hand on.
        old, rng = nearest_chains(setup.betas, report.betas[:-1]), setup.random.independent("fit")
        rates = np.array([report.acceptance[move] for move in self.proposal.moves])[:, old]
        blocks = self.block_fitter.refit(report, old, rates[INDEPENDENT], rng)
        table = relabellings(self.scouts.symmetries, rng)
        report = _relabelled(report, table, rng) if len(table) else report
        fit = self._fitter.refit(report, setup, old, rates[INDEPENDENT], rng)
        fit |= {"relabellings": table, "necks": self.scouts.funnels}

        by_chain: State = {"archive": np.array([some_draws(report, chain, ARCHIVE_SIZE, rng) for chain in old])}
        if blocks:
            fit["pairs"], by_chain["blocks"] = blocks
        self.state = {name: self.state[name][old] for _, name, *_ in SIZES}
        weights = self._weights(rates, setup, fit)
        for move, name, most, power in SIZES:
            factor = np.clip(np.nan_to_num(rates[move], nan=STEP_ACCEPTANCE) / STEP_ACCEPTANCE, 0.2, 2) ** power
            self.state[name] = np.minimum(self.state[name] * factor, most)
        # The move redraws one pair at the least, so a far smaller share would only be slow to recover.
        self.state["block_share"] = np.maximum(self.state["block_share"], 1 / setup.model.ndim)
        self._install(setup, fit, by_chain, weights)

    def after_tuning(self, setup: Setup) -> None:
        # Its draws would only weigh on every checkpoint.
        self.block_fitter.state = {}

    def _weights(self, rates: np.ndarray, setup: Setup, fit: State) -> np.ndarray:
        """By chain and move. Scans go mostly to the move that promises most effective draws."""
        ndim, known = setup.model.ndim, np.nan_to_num(rates, nan=0.15)
        worth = np.zeros((len(setup.betas), len(LEAST_WEIGHTS)))
        # Only fresh draws, of all parameters or of blocks, pass between modes, so they count for twice their rate.
        worth[:, INDEPENDENT] = (
            2 * known[INDEPENDENT] / (2 - known[INDEPENDENT]) * (known[INDEPENDENT] > 0.002 * ndim**0.5)
        )
        worth[:, CRANK_NICOLSON] = known[CRANK_NICOLSON] * (1 - np.sqrt(1 - self.state["crank_step"] ** 2)) / 2
        worth[:, RANDOM_WALK] = worth[:, DIFFERENCE] = known[RANDOM_WALK] * 0.4 / ndim
        worth[:, BLOCKS] = known[BLOCKS] * np.maximum(self.state["block_share"], 2 / ndim) * ("pairs" in fit)
        claims = worth**2 + 1e-300
        weights = LEAST_WEIGHTS + (1 - LEAST_WEIGHTS.sum()) * claims / claims.sum(axis=1, keepdims=True)
        weights[:, BLOCKS] *= "pairs" in fit
        # A neck keeps its share only while the cold chain accepts its moves.
        neck = (
            NECK_WEIGHT
            * bool(fit["necks"])
            * np.where(setup.betas == 1, 1, 0.3)
            * (0.1 if rates[NECK, 0] < 0.03 else 1)
        )
        return np.column_stack([weights, np.full(len(weights), RELABEL_WEIGHT * bool(len(fit["relabellings"]))), neck])

    def _install(self, setup: Setup, fit: State, by_chain: State, weights: np.ndarray) -> None:
        for name, chains in GROUPS.items():
            fit[name] |= of_chains(by_chain | self.state, chains) | {"weights": weights[chains].mean(axis=0)}
        self.proposal.state = fit | {"prior_spread": setup.prior_spread}


def _relabelled(report: RoundReport, table: np.ndarray, rng: np.random.Generator) -> RoundReport:
    """A relabelled draw is as good as the draw, and teaches the fit that twin modes weigh the same."""
    history = report.history[np.arange(len(report.history))]
    history.x[:] = np.take_along_axis(history.x, table[rng.integers(len(table), size=history.x.shape[:2])], axis=2)
    return replace(report, history=history)
