"""A ladder from the posterior to the prior that sizes and spaces itself (Syed et al. 2021)."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ptmpi.core.parts import RoundReport, Setup
from ptmpi.core.points import Points
from ptmpi.tempering.ladders import Ladder, LadderState

# Neighbours refuse this share of their swaps. Round trips cost least at a half, and scarcely more at this.
REJECTION = 0.62
# A gap that nothing crosses asks for a further chain in every round.
MOST_CHAINS = 400
# The first round has at most this many chains, and one for each `CALLS_PER_FIRST_CHAIN` of the budget.
MOST_FIRST_CHAINS, CALLS_PER_FIRST_CHAIN = 32, 3000
# Cold walkers in each replica, while they only test the fit.
TESTING_WALKERS = 4


def chains_needed(barrier: float) -> float:
    return barrier / REJECTION + 1.5


def barrier_is_steady(rejection: np.ndarray, last_barrier: float) -> bool:
    """Whether a round's rejection rates call for about as many chains as the last round's did."""
    return bool(abs(chains_needed(rejection.sum()) - chains_needed(last_barrier)) < 1 + len(rejection) / 8)


def _departure(prior_log_likelihood: np.ndarray, most_beta: float) -> tuple[np.ndarray, np.ndarray]:
    """A grid of log β, and how far the prior draws, reweighted to each, are from the prior in total variation."""
    deficit = prior_log_likelihood.max() - prior_log_likelihood
    least = np.log(0.01 * min(most_beta, 1 / max(deficit.max(), 1e-300)))
    grid = np.linspace(max(least, -700), np.log(most_beta), 200)
    weight = np.exp(-np.exp(grid)[:, None] * deficit)
    return grid, np.maximum.accumulate(np.abs(weight / weight.mean(axis=1, keepdims=True) - 1).mean(axis=1) / 2)


def respaced(
    betas: np.ndarray, rejection: np.ndarray, chains: int, prior_log_likelihood: np.ndarray, most_step: float = np.inf
) -> np.ndarray:
    """β at equal steps of the barrier, which is the running sum of the pairs' rejection rates.

    If steps of `most_step` do not reach the prior, the last one is a leap.
    """
    rejection = rejection + 1e-6
    barrier = np.concatenate([[0], rejection.cumsum()])
    # The last gap is endless in log β, so the prior's draws must say where within it the barrier lies.
    grid, distance = _departure(prior_log_likelihood, betas[-2])
    within = barrier[-1] - rejection[-1] * (distance + 1e-12 * np.exp(grid - grid[-1])) / (distance[-1] + 1e-12)
    knots = np.concatenate([barrier[:-2], within[::-1]]), np.concatenate([np.log(betas[:-2]), grid[::-1]])
    inner = np.exp(np.interp(np.arange(1, chains - 1) * min(barrier[-1] / (chains - 1), most_step), *knots))
    return np.concatenate([[1], np.unique(inner[inner < 1])[::-1], [0]])


class Surveyed(Protocol):
    @property
    def survey(self) -> Points:
        """Evaluated draws from the prior."""


@dataclass(eq=False)
class PriorLadder(Ladder):
    """Starts geometric, down to the β at which the likelihood of prior draws begins to tell. `chains` is the user's."""

    search: Surveyed
    chains: int | None = None

    def prepare(self, setup: Setup) -> None:
        grid, distance = _departure(self.search.survey.log_likelihood, 1.0)
        log_least = min(np.interp(REJECTION / 2, distance, grid), -1)
        # The barrier of a normal posterior grows by this for each factor of e in β.
        slope = np.sqrt(setup.model.ndim / (2 * np.pi))
        needed = min(chains_needed(REJECTION - slope * log_least), MOST_FIRST_CHAINS)
        affordable = max(2, (setup.goal.evaluations - setup.evaluations()) / CALLS_PER_FIRST_CHAIN)
        chains = self.chains or int(min(needed, affordable))
        if affordable < needed and not self.chains:
            log_least = max(log_least, -(chains - 2) * REJECTION / slope)
        self.state = LadderState(np.append(np.exp(np.linspace(0, log_least, chains - 1)), 0), TESTING_WALKERS)

    def respace(self, report: RoundReport, rejection: np.ndarray, affordable: float) -> None:
        """A ladder that the budget cannot carry keeps its coldest chains, which show the fit the posterior's tails."""
        chains, needed = report.layout.chains, chains_needed(rejection.sum())
        # Rejection rates saturate, so a gap that nothing crosses may be of any width.
        needed += np.count_nonzero(rejection > (3 + REJECTION) / 4)
        wanted = max(2, min(needed, affordable, MOST_CHAINS))
        if self.chains is None and abs(wanted - chains) > 0.6:
            chains = round(wanted)
        prior = report.history.log_likelihood[:, report.layout.of_chain(report.layout.chains - 1)].ravel()[-1000:]
        most_step = REJECTION if self.chains is None and wanted < needed else np.inf
        self.state.betas = respaced(report.betas, rejection, chains, prior, most_step)
