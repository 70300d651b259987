"""A ladder from the posterior to the prior that sizes and spaces itself (Syed et al. 2021)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.tempering.ladders import Ladder

CHAINS_PER_BARRIER = 1.7
MOST_CHAINS = 400
# The barrier of a normal posterior grows by this, times sqrt(d), for each factor of e in β.
NORMAL_BARRIER = 0.4


def _departure(prior_log_likelihood: np.ndarray, most_beta: float) -> tuple[np.ndarray, np.ndarray]:
    """A grid of log β, and how far the prior draws, reweighted to each, are from the prior in total variation."""
    deficit = prior_log_likelihood.max() - prior_log_likelihood
    least = np.log(0.01 * min(most_beta, 1 / max(deficit.max(), 1e-300)))
    grid = np.linspace(max(least, -700), np.log(most_beta), 200)
    weight = np.exp(-np.exp(grid)[:, None] * deficit)
    return grid, np.maximum.accumulate(np.abs(weight / weight.mean(axis=1, keepdims=True) - 1).mean(axis=1) / 2)


def respaced(betas: np.ndarray, rejection: np.ndarray, chains: int, prior_log_likelihood: np.ndarray) -> np.ndarray:
    """β at equal steps of the barrier, which is the running sum of the pairs' rejection rates."""
    rejection = rejection + 1e-6
    barrier = np.concatenate([[0], rejection.cumsum()])
    # The last gap is endless in log β, so the prior's draws must say where within it the barrier lies.
    grid, distance = _departure(prior_log_likelihood, betas[-2])
    within = barrier[-1] - rejection[-1] * (distance + 1e-12 * np.exp(grid - grid[-1])) / (distance[-1] + 1e-12)
    knots = np.concatenate([barrier[:-2], within[::-1]]), np.concatenate([np.log(betas[:-2]), grid[::-1]])
    inner = np.exp(np.interp(np.linspace(0, barrier[-1], chains)[1:-1], *knots))
    return np.concatenate([[1], np.unique(inner[inner < 1])[::-1], [0]])


@dataclass(eq=False)
class PriorLadder(Ladder):
    """Starts geometric, down to the β at which the likelihood of prior draws begins to tell."""

    prior_log_likelihood: Callable[[], np.ndarray]
    chains: int | None = None

    def prepare(self, setup: Setup) -> None:
        grid, distance = _departure(self.prior_log_likelihood(), 1.0)
        log_least, root = min(np.interp(0.4, distance, grid), -1), np.sqrt(setup.model.ndim)
        chains = self.chains or int(min(3 - CHAINS_PER_BARRIER * NORMAL_BARRIER * root * log_least, 20 + 6 * root))
        betas = np.append(np.exp(np.linspace(0, log_least, chains - 1)), 0)
        self.state.update(betas=betas, cold_walkers=max(1, chains // 2))


@dataclass(eq=False)
class LadderTuner(Tuner):
    ladder: PriorLadder

    def prepare(self, setup: Setup) -> None:
        self.state.update(barrier=0.0, steady=False)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        rejection = 1 - np.nan_to_num(report.swap_probability, nan=0.5)
        barrier, chains = float(rejection.sum()), report.layout.chains
        wanted = min(CHAINS_PER_BARRIER * barrier + 2, MOST_CHAINS)
        if self.ladder.chains is None and abs(wanted - chains) > 0.6 + 0.03 * chains:
            chains = round(wanted)
        prior = report.history.log_likelihood[:, report.layout.of_chain(-1 % report.layout.chains)].ravel()[-1000:]
        self.ladder.state["betas"] = respaced(report.betas, rejection, chains, prior)
        even = rejection.max() < max(0.85, rejection.mean() + 0.05)
        self.state.update(
            steady=bool(even and abs(barrier - self.state["barrier"]) < 0.3 + 0.08 * barrier), barrier=barrier
        )

    @property
    def settled(self) -> bool:
        return self.state["steady"]
