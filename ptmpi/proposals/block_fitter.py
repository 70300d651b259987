"""Draws for each chain's pair histograms. Where those carry a run, one chain's round has few independent draws."""

import numpy as np

from ptmpi.core.parts import Part, RoundReport, State
from ptmpi.kernels.chart import Chart
from ptmpi.model import Model
from ptmpi.proposals.blocks import Blocks, fit_blocks, pair_up
from ptmpi.proposals.pooling import some_draws

LEAST_PARAMETERS, MANY_PARAMETERS = 4, 12
POOR_ACCEPTANCE = 0.25
# A correlation time that brings blocks in, and one that keeps them, since they may be why it fell.
SLOW_SCANS_TO_BEGIN, SLOW_SCANS_TO_KEEP = 10, 3
REMEMBERED_ROUNDS = 3
# Taken from each round, for the cold chain and for a hot one: at most so many draws, and so many values.
MOST_DRAWS, MOST_VALUES = (2000, 160), (2**18, 2**14)
# Chains share draws up to this distance for each square root of a parameter. It is minus the log of the swap rates.
NEIGHBOURLY = 0.17


class BlockFitter(Part):
    """A chain also learns from earlier rounds, and from its neighbours, which differ little in any one pair.

    `state` holds the draws as (round, draw, d), and for the hot chains by chain.
    Odd and even draws come from different walkers, and are the two halves by which a histogram is judged.
    """

    def bind(self, model: Model) -> None:
        self._chart, self._ndim = Chart(model), model.ndim
        self._sizes = np.minimum(MOST_DRAWS, np.array(MOST_VALUES) // model.ndim) // 2 * 2

    def refit(
        self, report: RoundReport, old: np.ndarray, acceptance: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, State] | None:
        """The pairs and the histograms by chain, if they may help.

        Chain k follows on from chain old[k] of the round, whose independent draws had acceptance[k].
        """
        if not self._may_help(report, acceptance):
            self.state = {}
            return None
        draws = [self._remembered(report, chain, rng) for chain in range(report.layout.chains - 1)]
        self.state = {"cold": draws[0], "hot": np.array([draws[chain][:, : self._sizes[1]] for chain in old[1:]])}

        distance = np.cumsum([0, *-np.log(np.fmax(report.swap_probability[:-1], 1e-30))])
        bounds, fits = self._chart.bounds(self._chart.default_cut), {}
        for chain in np.unique(old):
            near = np.flatnonzero(np.abs(distance - distance[chain]) <= NEIGHBOURLY * np.sqrt(self._ndim))
            # A hot chain takes no more from the cold one than from any other.
            u = np.concatenate([draws[other][:, : len(draws[chain][0])].reshape(-1, self._ndim) for other in near])
            if chain == 0:
                pairs = pair_up(u)
            fits[chain] = fit_blocks(u, np.arange(len(u)) % 2 == 0, pairs, *bounds)
        return pairs, Blocks(*map(np.array, zip(*(fits[chain] for chain in old), strict=True)))._asdict()

    def _may_help(self, report: RoundReport, acceptance: np.ndarray) -> bool:
        """Where the cold chain is slow; with many parameters, also where any chain accepts few independent draws."""
        if self._ndim >= MANY_PARAMETERS and not (acceptance > POOR_ACCEPTANCE).all():
            return True
        slow = report.correlation_time > (SLOW_SCANS_TO_KEEP if self.state else SLOW_SCANS_TO_BEGIN)
        return self._ndim >= LEAST_PARAMETERS and slow

    def _remembered(self, report: RoundReport, chain: int, rng: np.random.Generator) -> np.ndarray:
        u = self._chart.forward(some_draws(report, chain, self._sizes[min(chain, 1)], rng))[0][None]
        if not self.state:
            return u
        earlier = self.state["hot"][chain - 1] if chain else self.state["cold"]
        return np.concatenate([u, earlier[: REMEMBERED_ROUNDS - 1]])
