"""Refits each chain's proposal after a round, and shares the scans out among the moves."""

from dataclasses import replace

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, State, Tuner
from ptmpi.errors import InputError
from ptmpi.kernels.fitted.aligned_fitter import AlignedFitter
from ptmpi.kernels.fitted.dense_fitter import DenseFitter
from ptmpi.kernels.fitted.moves import CRANK_NICOLSON, GROUPS, INDEPENDENT, NECK, RANDOM_WALK, FittedMoves
from ptmpi.kernels.scouts.search import Scouts
from ptmpi.kernels.scouts.symmetry import relabellings
from ptmpi.model import Model
from ptmpi.tempering.starts import nearest_chains

# Past the first size, no chain has the draws or the memory for a covariance of its own.
MOST_DENSE_PARAMETERS = 128
MOST_PARAMETERS = 3000
ARCHIVE_SIZE = 64
# The least share of scans for each move but the prior's, whatever it seems to be worth.
LEAST_WEIGHTS = np.array([0.1, 0.025, 0.02, 0.02, 0.015])
FIRST_WEIGHTS = np.array([0.5, 0.25, 0.2, 0.05, 0.0])
RELABEL_WEIGHT, NECK_WEIGHT = 0.02, 0.15
STEP_ACCEPTANCE = 0.3


class FitTuner(Tuner):
    def __init__(self, proposal: FittedMoves, scouts: Scouts) -> None:
        self.proposal, self.scouts = proposal, scouts
        self.fitters = DenseFitter(scouts), AlignedFitter(scouts)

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
        archives = np.tile(setup.prior_draws[:ARCHIVE_SIZE], (chains, 1, 1))
        self._install(setup, self._fitter.first_fit(setup), archives, np.tile(FIRST_WEIGHTS, (chains, 1)))

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        # The chain at β = 0 makes none of these moves, so it has nothing to hand on.
        old, rng = nearest_chains(setup.betas, report.betas[:-1]), setup.random.independent("fit")
        rates = np.array([report.acceptance[move] for move in self.proposal.moves[:3]])[:, old]
        table = relabellings(self.scouts.swaps(self.proposal.chart), rng)
        if len(table):
            # A relabelled draw is as good as the draw, and teaches the fit that twin modes weigh the same.
            report = replace(report, history=report.history[np.arange(len(report.history))])
            x = report.history.x
            x[:] = np.take_along_axis(x, table[rng.integers(len(table), size=x.shape[:2])], axis=2)
        fit = self._fitter.refit(report, setup, old, rates[INDEPENDENT], rng) | {"relabellings": table}

        archives = []
        for chain in old:
            x = report.history.x[:, report.layout.of_chain(chain)]
            archives.append(x[tuple(rng.integers(x.shape[:2], size=(ARCHIVE_SIZE, 2)).T)])
        crank_step, walk_step = self.state["crank_step"][old], self.state["walk_step"][old]
        self.state["crank_step"] = np.minimum(_retuned(crank_step, rates[CRANK_NICOLSON]), 0.8)
        self.state["walk_step"] = np.minimum(_retuned(walk_step, rates[RANDOM_WALK]), 3)
        weights = _move_weights(rates, crank_step, setup.model.ndim)
        # A neck keeps its share only while the cold chain accepts its moves.
        fit["necks"], rate = self.scouts.state["necks"], report.acceptance[self.proposal.moves[NECK]][0]
        special = np.tile([RELABEL_WEIGHT * bool(len(table)), NECK_WEIGHT * bool(fit["necks"])], (len(weights), 1))
        special[:, 1] *= np.where(setup.betas == 1, 1, 0.3) * (0.1 if rate < 0.03 else 1)
        self._install(setup, fit, np.array(archives), np.hstack([weights, special]))

    def _install(self, setup: Setup, fit: State, archives: np.ndarray, weights: np.ndarray) -> None:
        for name, chains in GROUPS.items():
            fit[name] |= {step: sizes[chains] for step, sizes in self.state.items()}
            fit[name] |= {"archive": archives[chains], "weights": weights[chains].mean(axis=0)}
        self.proposal.state = fit | {"prior_spread": setup.prior_spread}


def _retuned(step: np.ndarray, acceptance: np.ndarray) -> np.ndarray:
    return step * np.clip(np.nan_to_num(acceptance, nan=STEP_ACCEPTANCE) / STEP_ACCEPTANCE, 0.2, 2) ** 0.7


def _move_weights(rates: np.ndarray, crank_step: np.ndarray, ndim: int) -> np.ndarray:
    """By chain. Scans go mostly to the move that promises most effective draws."""
    independent, crank, walk = np.nan_to_num(rates, nan=0.1)
    # Only independent draws pass between modes, so they count for more than their rate.
    worth = [2 * independent / (2 - independent), crank * (1 - np.sqrt(1 - crank_step**2)) / 2, walk * 0.4 / ndim]
    claims = np.column_stack([*worth, worth[-1], np.zeros(len(walk))]) ** 2 + 1e-12
    return LEAST_WEIGHTS + (1 - LEAST_WEIGHTS.sum()) * claims / claims.sum(axis=1, keepdims=True)
