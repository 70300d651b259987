"""Learns a thin ridge from its thicker versions, by adaptive importance sampling of prior × likelihood^β.

Walkers creep along a thin ridge, so a fit to their draws knows only the stretch that they have seen. Networks are
first fitted near the prior. Each batch that they propose is weighted to a higher β, and they are fitted again.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import RoundReport, Setup
from ptmpi.core.points import Points
from ptmpi.proposals.archive import FOLDS, Evaluated
from ptmpi.proposals.density import Fit
from ptmpi.proposals.mixture import log_sum_exp
from ptmpi.proposals.ridges.autoregressive import Autoregressive
from ptmpi.proposals.ridges.fit import Training, fitted_networks, networks_of
from ptmpi.proposals.ridges.projection import Projection, calls_per_projection
from ptmpi.transforms import Reparameterisation

# A fit uses this many of the latest batches.
POOLED_BATCHES = 3
# In each stage β rises until the points are worth this share of the draws that they were.
KEPT_WORTH = 0.5
# That takes about this many stages for each unit of the ladder's barrier. Then so many are made at β = 1.
STAGES_PER_BARRIER, LAST_STAGES = 1.7, 5
# While β rises there is one map, whose order is chosen again after this many stages. At β = 1 there are several.
ORDER_STAGES, MAPS = 2, 3
# Weights are cut at this many times their mean, so that no single point decides a fit (Ionides 2008).
MOST_WEIGHT = 10
# If a batch is worth less than this share of its size, projected points follow it, for this many times its calls,
# and β rises by this factor at the most.
FAIR_EFFICIENCY, PROJECTED_CALLS, POOR_RISE = 0.25, 2, 2


def calls_per_batch_point(report: RoundReport) -> float:
    """Of the whole annealing, if all of its stages project points."""
    return (1 + PROJECTED_CALLS) * (STAGES_PER_BARRIER * float(np.nansum(1 - report.swap_probability)) + LAST_STAGES)


class Stage(NamedTuple):
    """The feasible points of a batch from a proposal q, and then the projected ones.

    q's own draws stand for min(p, c q), where c is the level at which their weights are cut. The projected points
    stand for the rest of p. Their weights alone would be too low where a ridge has several branches.
    """

    points: Evaluated
    # At β = 0: log p/q, and the log of p over the density of the point's own source.
    log_ratio: np.ndarray
    log_weight: np.ndarray
    # The size of the batch that each point came from, and whether that was of projected points.
    batch_size: np.ndarray
    is_projected: np.ndarray

    @classmethod
    def of(cls, drawn: Points, log_proposal: np.ndarray, log_source: np.ndarray | None = None) -> "Stage":
        size, log_ratio = len(drawn), drawn.log_prior - log_proposal
        log_weight = log_ratio if log_source is None else drawn.log_prior - log_source
        rows = np.flatnonzero(drawn.feasible & np.isfinite(log_weight))
        origin = np.full(len(rows), size), np.full(len(rows), log_source is not None)
        return cls(Evaluated.of(drawn, np.arange(size) % FOLDS).take(rows), log_ratio[rows], log_weight[rows], *origin)

    def joined(self, other: "Stage") -> "Stage":
        points = Evaluated(*map(np.concatenate, zip(self.points, other.points, strict=True)))
        return Stage(points, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))

    def weights(self, beta: float) -> np.ndarray:
        """They sum to the number of independent draws that they are worth, which is how batches are best pooled."""
        log_ratio, log_weight = (each + beta * self.points.log_likelihood for each in (self.log_ratio, self.log_weight))
        own = ~self.is_projected
        log_cut = log_sum_exp(log_weight[own]) + np.log(MOST_WEIGHT / self.batch_size[0])
        log_share = np.where(own, 0, np.log(-np.expm1(np.minimum(log_cut - log_ratio, 0))))
        weight = np.exp(np.minimum(log_weight + log_share - log_cut, 0)) / self.batch_size
        return weight * (weight.sum() / (weight @ weight))


@dataclass
class Annealing:
    batch_size: int
    beta: float = 0.0
    # None before the first batch, and if annealing has failed.
    proposal: Fit | None = None
    latest: list[Stage] = field(default_factory=list)
    # Those made so far, and those of them at β = 1.
    stages: int = 0
    last_stages: int = 0

    @property
    def is_done(self) -> bool:
        return self.last_stages >= LAST_STAGES or (self.stages > 0 and self.proposal is None)

    @property
    def efficiency(self) -> float:
        """The posterior draws that the latest stage is worth, for each point of its batch."""
        return float(self.latest[-1].weights(1).sum()) / self.batch_size if self.proposal else 0.0

    def advance(self, space: Reparameterisation, setup: Setup) -> None:
        """One stage: draw a batch, raise β, add projected points if the batch is poor, and fit again."""
        rng, before = setup.random.independent("annealing", self.stages), self.beta
        stage, self.stages = self._drawn(space, setup, rng), self.stages + 1
        if not len(stage.log_weight):
            self.proposal = None
            return
        self.latest = [*self.latest, stage][-POOLED_BATCHES:]
        self.beta = self._raised()
        is_poor = before and stage.weights(before).sum() < FAIR_EFFICIENCY * self.batch_size
        if is_poor:
            # So poor a batch cannot show how far β may rise.
            self.beta = min(self.beta, before * POOR_RISE)
        # A fair batch does not show what it has missed, so the last ones are always checked.
        maps = [each for each in networks_of(self.proposal) if each.thin]
        if maps and (is_poor or self.beta == 1):
            self.latest[-1] = stage.joined(self._projected(maps[self.stages % len(maps)], space, setup, rng))

        pieces = [(each.points.x, each.points.fold, each.weights(self.beta)) for each in self.latest]
        training = Training(*map(np.concatenate, zip(*pieces, strict=True)))
        new_orders = MAPS * (before < 1) if self.beta == 1 else int(self.stages % ORDER_STAGES == 0)
        self.proposal = fitted_networks(self.proposal, training, new_orders, space, setup.spread, rng)
        self.last_stages += self.beta == 1

    def _drawn(self, space: Reparameterisation, setup: Setup, rng: np.random.Generator) -> Stage:
        size, proposal = self.batch_size, self.proposal
        drawn = setup.evaluate(proposal.draw(size, space, rng) if proposal else setup.model.draw_prior(size, rng))
        return Stage.of(drawn, proposal.log_density(drawn.x, space) if proposal else drawn.log_prior)

    def _raised(self) -> float:
        """By bisection in log β."""

        def worth(beta: float) -> float:
            return float(self.latest[-1].weights(beta).sum())

        wanted, low, high = KEPT_WORTH * worth(self.beta), max(self.beta, 1e-300), 1.0
        if worth(1) >= wanted:
            return 1.0
        while high > 1.01 * low:
            middle = float(np.sqrt(low) * np.sqrt(high))
            low, high = (middle, high) if worth(middle) >= wanted else (low, middle)
        return low

    def _projected(
        self, networks: Autoregressive, space: Reparameterisation, setup: Setup, rng: np.random.Generator
    ) -> Stage:
        assert self.proposal
        size = PROJECTED_CALLS * self.batch_size // calls_per_projection(networks)
        z, noise = rng.standard_normal((2, size, setup.model.ndim))
        drawn, log_source = Projection(networks, space, setup.evaluate, self.beta).draw(z, noise, np.ones(size, bool))
        return Stage.of(drawn, self.proposal.log_density(drawn.x, space), log_source)
