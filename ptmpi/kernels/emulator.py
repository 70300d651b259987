"""A surrogate for each chain, fitted in warm-up with scipy's radial basis functions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, Setup
from ptmpi.core.points import Points, Walkers
from ptmpi.errors import InputError
from ptmpi.kernels.delayed_acceptance import DelayedAcceptance, SurrogateState, explains
from ptmpi.kernels.shapes import chain_draws
from ptmpi.model import Model
from ptmpi.tempering.starts import nearest_chains

MOST_PARAMETERS = 30
Emulator = Callable[[np.ndarray], np.ndarray]


def fit_emulator(known: np.ndarray) -> Emulator:
    """A quadratic plus cubic radial terms through rows of a position and its log likelihood."""
    from scipy.interpolate import RBFInterpolator
    from threadpoolctl import threadpool_limits

    x, centre, spread = known[:, :-1], known[:, :-1].mean(axis=0), known[:, :-1].std(axis=0)
    # One thread, so that every rank of every job gets the same bits.
    with threadpool_limits(1):
        factor = np.linalg.cholesky(np.atleast_2d(np.cov((x - centre) / spread, rowvar=False)))
        whiten = np.linalg.inv(factor).T / spread[:, None]
        surface = RBFInterpolator((x - centre) @ whiten, known[:, -1], kernel="cubic", degree=2, smoothing=1e-3)
    return lambda points: surface((points - centre) @ whiten)


@dataclass
class EmulatorState(SurrogateState):
    # By chain, the rows of a position and its log likelihood that its emulator is fitted to.
    known: list[np.ndarray]


class FittedDelayedAcceptance(DelayedAcceptance):
    """The state holds only each chain's known points. A rank fits to them when it first needs to."""

    state: EmulatorState

    def bind(self, model: Model) -> None:
        if model.ndim > MOST_PARAMETERS:
            raise InputError(f'surrogate = "fitted" takes up to {MOST_PARAMETERS} parameters, not {model.ndim:,}')
        self.model, self._terms = model, (model.ndim + 1) * (model.ndim + 2) // 2
        self._fits: dict[int, tuple[np.ndarray, Emulator]] = {}

    def prepare(self, setup: Setup) -> None:
        known = [np.empty((0, setup.model.ndim + 1)) for _ in setup.betas]
        self.state = EmulatorState(np.zeros(len(known), bool), known)

    def _change(self, walkers: Walkers, proposed: Points, wanted: np.ndarray) -> np.ndarray:
        """Whole rows at a time, and never cached: the fit changes with each round."""
        here, there = walkers.by_row(walkers.x), walkers.by_row(np.where(wanted[:, None], proposed.x, walkers.x))
        change, chains = np.zeros(here.shape[:2]), walkers.by_row(walkers.chain)[:, 0].tolist()
        for row in np.flatnonzero(walkers.by_row(wanted).any(axis=1)):
            old, new = self._emulator(chains[row])(np.concatenate([here[row], there[row]])).reshape(2, -1)
            change[row] = new - old
        return change.ravel()

    def _emulator(self, chain: int) -> Emulator:
        known = self.state.known[chain]
        if chain not in self._fits or self._fits[chain][0] is not known:
            self._fits[chain] = known, fit_emulator(known)
        return self._fits[chain][1]

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        chains = zip(setup.betas, nearest_chains(setup.betas, report.betas), strict=True)
        known = [self._newest(self.state.known[old], chain_draws(report, old), beta) for beta, old in chains]
        self.state = EmulatorState(np.array(list(map(self._foretells, known, setup.betas))), known)

    def _newest(self, known: np.ndarray, draws: Points, beta: float) -> np.ndarray:
        """Distinct points, those of the latest round last, without those from the way in."""
        most, new = max(150, 3 * self._terms), np.column_stack([draws.x, draws.log_likelihood])
        new = new[np.sort(np.unique(new, axis=0, return_index=True)[1])]
        known = np.concatenate([known, new[:: max(1, len(new) // most)]])
        depth = beta * (np.median(draws.log_likelihood) - known[:, -1])
        return known[depth < 10 + 4 * np.sqrt(self.model.ndim)][-most:]

    def _foretells(self, known: np.ndarray, beta: float) -> bool:
        """Whether a fit to the older points explains the newest."""
        older, newest = np.split(known, [len(known) * 3 // 4])
        if beta > 0 and len(older) >= 1.25 * self._terms + 10:
            with suppress(np.linalg.LinAlgError, ValueError):
                return explains(fit_emulator(older)(newest[:, :-1]), newest[:, -1], beta)
        return False
