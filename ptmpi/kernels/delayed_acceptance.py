"""Delayed acceptance (Christen & Fox 2005): a surrogate refuses most proposals before the likelihood is paid for."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.core.points import Points, Walkers
from ptmpi.errors import InputError, LikelihoodError
from ptmpi.kernels.shapes import chain_draws
from ptmpi.model import Model
from ptmpi.tempering.starts import nearest_chains

# The first stage's log ratio is held within this, so that no surrogate can close off a region (Banterle et al. 2019).
LARGEST_LOG_RATIO = 5.0
CHECKED_DRAWS = 100


@dataclass
class SurrogateState:
    # By chain, whether the surrogate is in use.
    trusted: np.ndarray


class DelayedAcceptance(Tuner):
    """The model's own surrogate. After each round, a chain goes on using it only if it explains the chain's draws."""

    state: SurrogateState

    def bind(self, model: Model) -> None:
        if not model.has_surrogate:
            raise InputError('surrogate = "model" needs a model with a `surrogate`; "fitted" makes one in warm-up')
        self.model = model

    def prepare(self, setup: Setup) -> None:
        self.state = SurrogateState(np.ones(len(setup.betas), bool))

    def log_ratio(self, walkers: Walkers, proposed: Points, untempered: np.ndarray) -> np.ndarray:
        """The first stage's. It changes sign with the direction of the move, which is all that exactness needs."""
        wanted = walkers.active & self.state.trusted[walkers.chain] & (proposed.log_prior > -np.inf)
        log_ratio = walkers.beta * self._change(walkers, proposed, wanted) + untempered
        return np.where(wanted & ~np.isnan(log_ratio), log_ratio.clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO), 0.0)

    def _change(self, walkers: Walkers, proposed: Points, wanted: np.ndarray) -> np.ndarray:
        for points in (walkers, proposed):
            rows = np.flatnonzero(wanted & np.isnan(points.surrogate))
            if len(rows):
                try:
                    points.surrogate[rows] = np.fmax(self.model.evaluate_surrogate(points.x[rows]), -np.inf)
                except LikelihoodError as error:
                    error.row = None if error.row is None else int(rows[error.row])
                    raise
        return proposed.surrogate - walkers.surrogate

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        trusted = []
        for beta, chain in zip(setup.betas, nearest_chains(setup.betas, report.betas), strict=True):
            draws = chain_draws(report, chain)
            draws = draws[:: -(-len(draws) // CHECKED_DRAWS)]
            trusted.append(explains(self.model.evaluate_surrogate(draws.x), draws.log_likelihood, beta))
        self.state.trusted = np.array(trusted)

    def after_tuning(self, setup: Setup) -> None:
        if not self.state.trusted[0]:
            setup.warn("The surrogate did not follow the likelihood in warm-up, so the cold chain ran without it.")


def explains(guess: np.ndarray, log_likelihood: np.ndarray, beta: float) -> bool:
    """Whether the errors vary little, or well less than the log likelihood does. A constant error does no harm."""
    errors = np.nan_to_num(guess - log_likelihood, nan=-1e300, neginf=-1e300)
    error, signal = (beta * np.ptp(np.quantile(values, [0.1, 0.9])) for values in (errors, log_likelihood))
    return bool(beta > 0 and np.isfinite(guess).any() and error < max(1.5, 0.6 * signal))
