"""A ladder from the posterior to the prior that sizes and spaces itself (Syed et al. 2021)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.tempering.ladders import Ladder, LadderState

CHAINS_PER_BARRIER = 1.7
MOST_CHAINS = 400
# The barrier of a normal posterior grows by this, times sqrt(d), for each factor of e in β.
NORMAL_BARRIER = 0.4
# A run of fewer scans than this has no time to settle and to make round trips.
LEAST_SCANS = 600


def affordable_rows(setup: Setup, row_cost: float) -> float:
    """The most rows of walkers that leave the run enough scans within its budget."""
    return setup.goal.evaluations / (row_cost * LEAST_SCANS)


def _affordable_chains(wanted: float, setup: Setup, row_cost: float) -> float:
    """A ladder that the budget cannot carry makes no round trips anyway, so it leaves most of it to the cold chain."""
    rows = affordable_rows(setup, row_cost)
    return min(wanted, MOST_CHAINS) if wanted <= max(8, 0.6 * rows) else max(6, rows / 4)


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
        guess = min(3 - CHAINS_PER_BARRIER * NORMAL_BARRIER * root * log_least, 10 + 4 * root)
        chains = self.chains or int(min(guess, max(6, affordable_rows(setup, 8))))
        betas = np.append(np.exp(np.linspace(0, log_least, chains - 1)), 0)
        self.state = LadderState(betas, max(1, chains // 2))


@dataclass(eq=False)
class LadderTuner(Tuner):
    ladder: PriorLadder

    def prepare(self, setup: Setup) -> None:
        self.state.update(barrier=0.0, steady=False, connected=False, limited=False)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        rejection = 1 - np.nan_to_num(report.swap_probability, nan=0.5)
        barrier, chains = float(rejection.sum()), report.layout.chains
        needed = CHAINS_PER_BARRIER * barrier + 2
        # Rejection rates saturate, so a ladder once cut down would not show that it needs more than it can have.
        wanted = chains if self.state["limited"] else _affordable_chains(needed, setup, report.row_cost)
        self.state["limited"] = limited = bool(self.state["limited"] or wanted < needed)
        if self.ladder.chains is None and abs(wanted - chains) > 0.6 + 0.03 * chains:
            chains = round(wanted)
        prior = report.history.log_likelihood[:, report.layout.of_chain(report.layout.chains - 1)].ravel()[-1000:]
        self.ladder.state.betas = respaced(report.betas, rejection, chains, prior)
        steady = abs(barrier - self.state["barrier"]) < 0.3 + 0.08 * barrier
        # Where the number of chains is given, high rejection rates cannot be helped.
        fixed = limited or self.ladder.chains is not None
        even = rejection.max() < max(0.85, rejection.mean() + 0.1 * fixed)
        self.state.update(
            barrier=barrier, steady=bool(steady and even), connected=bool(fixed or rejection.max() < 0.95)
        )

    @property
    def settled(self) -> bool:
        return self.state["steady"]

    @property
    def adequate(self) -> bool:
        return self.state["connected"]
