"""The evaluated points that proposals are fitted to, and the weights that make them posterior draws.

A point's weight is the posterior over the mixture of all the sources of points: the proposals used (Cornuet et al.
2012), and the chains of the latest round, whose normalising constants are estimated (Shirts & Chodera 2008).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import isqrt
from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.core.points import Points
from ptmpi.estimators.bridge import log_normalisers
from ptmpi.proposals.density import Fit
from ptmpi.proposals.limits import FOLDS
from ptmpi.proposals.mixture import log_sum_exp
from ptmpi.transforms import Reparameterisation

# Batches grow, so older ones than these hold few of the points, and came from worse proposals.
MOST_BATCHES = 4
# A larger batch is thinned to this size, which bounds the work of a fit and the size of a checkpoint.
MOST_BATCH_POINTS, MOST_BATCH_VALUES = 10_000, 2**18


class Evaluated(NamedTuple):
    x: np.ndarray
    log_likelihood: np.ndarray
    log_prior: np.ndarray
    fold: np.ndarray

    @classmethod
    def of(cls, points: Points, fold: np.ndarray) -> "Evaluated":
        return cls(points.x.copy(), points.log_likelihood.copy(), points.log_prior.copy(), fold)

    @property
    def log_posterior(self) -> np.ndarray:
        return self.log_likelihood + self.log_prior

    def take(self, rows: np.ndarray) -> "Evaluated":
        return Evaluated(*(values[rows] for values in self))


class ChainDraws(NamedTuple):
    """Draws of all chains of a round, the cold chain's first. Reweighted, they stand for draws at any β."""

    points: Evaluated
    betas: np.ndarray
    sizes: np.ndarray
    # Each chain's log normalising constant less the cold chain's, for log likelihoods measured from `top`.
    log_constants: np.ndarray
    top: float
    # The independent draws that one of these is worth.
    worth: float

    @classmethod
    def of(cls, report: RoundReport, cold_size: int, hot_size: int) -> "ChainDraws":
        layout, snapshots, chosen = report.layout, len(report.history), []
        for chain in range(layout.chains):
            walkers = np.arange(layout.walkers)[layout.of_chain(chain)]
            stride = max(1.0, snapshots * len(walkers) / (hot_size if chain else cold_size))
            shots = np.arange(snapshots - 1, -0.5, -stride).round().astype(int)
            chosen.append((shots[:, None] * layout.walkers + walkers).ravel())
        snapshot, walker = np.divmod(np.concatenate(chosen), layout.walkers)
        # Replicas are independent. With too few of them, stretches of the round have to do.
        fold = layout.replica[walker] % FOLDS if layout.replicas >= FOLDS else snapshot * FOLDS // snapshots
        points, sizes = Evaluated.of(report.history[snapshot, walker], fold), np.array([len(each) for each in chosen])

        top = float(points.log_likelihood.max())
        levels = np.split(points.log_likelihood - top, sizes.cumsum()[:-1])
        independent = snapshots * report.stride * layout.of_chain(0).stop / report.correlation_time
        return cls(
            points, report.betas, sizes, log_normalisers(report.betas, levels), top, min(1.0, independent / sizes[0])
        )

    def log_source(self, log_likelihood: np.ndarray) -> np.ndarray:
        """The log density of these draws, times their number and the evidence, over the prior."""
        offsets = np.log(self.sizes) - self.log_constants
        return self.top + log_sum_exp((log_likelihood - self.top)[:, None] * self.betas + offsets)

    def log_weights(self, betas: np.ndarray) -> Iterator[np.ndarray]:
        """For each β in turn, up to a constant."""
        log_source = self.log_source(self.points.log_likelihood) - self.top
        return (beta * (self.points.log_likelihood - self.top) - log_source for beta in betas)


class Weighted(NamedTuple):
    """The weights sum to 1."""

    points: Evaluated
    log_weight: np.ndarray
    log_evidence: float
    # The independent draws that each point is worth.
    worth: np.ndarray

    @property
    def effective_size(self) -> float:
        return float(1 / (np.exp(2 * self.log_weight) / self.worth).sum())


@dataclass
class Batch:
    """Feasible points, and the log density there of each proposal in the archive, as (point, proposal)."""

    points: Evaluated
    log_proposals: np.ndarray
    # The log of the chance with which each point was kept.
    log_chance: np.ndarray


@dataclass
class ImportanceArchive:
    proposals: list[Fit] = field(default_factory=list)
    # For each proposal, the number of points drawn from it, feasible or not, and the batch of the feasible ones.
    drawn: list[int] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    chains: ChainDraws | None = None

    def add(self, points: Points, proposal: Fit, space: Reparameterisation, rng: np.random.Generator) -> float:
        """Keep draws from a proposal. Returns the number of independent posterior draws that they alone are worth."""
        self.keep_latest(MOST_BATCHES - 1)
        for batch in self.batches:
            batch.log_proposals = np.column_stack([batch.log_proposals, proposal.log_density(batch.points.x, space)])
        self.proposals.append(proposal)
        self.drawn.append(len(points))

        new = Evaluated.of(points, np.arange(len(points)) % FOLDS).take(points.feasible)
        log_weight = new.log_posterior - proposal.log_density(new.x, space)
        weight = np.exp(log_weight - log_weight.max(initial=-np.inf))
        chance = _keeping_chance(weight, min(MOST_BATCH_POINTS, MOST_BATCH_VALUES // points.ndim))
        kept = rng.random(len(chance)) < chance
        self.batches.append(Batch(new.take(kept), self._log_proposals(new.x[kept], space), np.log(chance[kept])))
        return float(np.nan_to_num(weight.sum() ** 2 / (weight @ weight)))

    def keep_latest(self, count: int) -> None:
        kept = slice(max(0, len(self.batches) - count), None)
        self.proposals, self.drawn = self.proposals[kept], self.drawn[kept]
        self.batches = [replace(batch, log_proposals=batch.log_proposals[:, kept]) for batch in self.batches[kept]]

    def weighted(self, space: Reparameterisation) -> Weighted | None:
        """All the points, the chains' last; None if there are none."""
        batches, chains = self.batches, self.chains
        if chains is not None:
            log_proposals = self._log_proposals(chains.points.x, space)
            batches = [*batches, Batch(chains.points, log_proposals, np.zeros(len(log_proposals)))]
        if not sum(len(batch.log_proposals) for batch in batches):
            return None
        points = Evaluated(*map(np.concatenate, zip(*(batch.points for batch in batches), strict=True)))
        log_proposals = np.concatenate([batch.log_proposals for batch in batches])
        # The log of each point's source density over the posterior there: from proposals, and from chains.
        proposed = np.logaddexp.reduce(log_proposals + np.log(self.drawn), axis=1) - points.log_posterior
        worth, log_chance = np.ones(len(proposed)), np.concatenate([batch.log_chance for batch in batches])
        log_weight = -log_chance - proposed
        if chains is not None:
            worth[-len(chains.points.x) :] = chains.worth
            sampled = chains.log_source(points.log_likelihood) + np.log(chains.worth) - points.log_likelihood
            log_weight = _self_consistent(np.log(worth) - log_chance, proposed, sampled)
        log_evidence = float(log_sum_exp(log_weight))
        return Weighted(points, log_weight - log_evidence, log_evidence, worth)

    def _log_proposals(self, x: np.ndarray, space: Reparameterisation) -> np.ndarray:
        return np.array([each.log_density(x, space) for each in self.proposals]).reshape(len(self.proposals), len(x)).T


def _keeping_chance(weight: np.ndarray, most: int) -> np.ndarray:
    """min(1, weight / c), with the c that keeps about `most` points. This loses least (Fearnhead & Clifford 2003)."""
    if len(weight) <= most:
        return np.ones(len(weight))
    ordered = np.sort(weight)
    levels = ordered.cumsum()[-most:] / np.arange(1, most + 1)
    return np.minimum(weight / max(levels.min(), 1e-300), 1)


def _self_consistent(log_worth: np.ndarray, proposed: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """Log weights w = worth / (proposed + sampled / Z), with the evidence Z that makes them sum to Z."""
    from scipy.optimize import brentq

    def excess(log_evidence: float) -> float:
        return float(log_sum_exp(log_worth - np.logaddexp(proposed + log_evidence, sampled)))

    # Beyond these ends one kind of source has all the say at every point, and the weights no longer change.
    balance = (sampled - proposed)[np.abs(proposed) < 1e200]
    low, high = (balance.min() - 30, balance.max() + 30) if len(balance) else (0.0, 0.0)
    if excess(low) <= 0 or excess(high) >= 0:
        log_evidence = low if excess(low) <= 0 else high
    else:
        # Bisection takes 700 steps to close a bracket of 1e200.
        log_evidence = brentq(excess, low, high, xtol=1e-3, maxiter=2000)
    return log_worth - np.logaddexp(proposed, sampled - log_evidence)


def flattened(log_weight: np.ndarray, least: float) -> np.ndarray:
    """Weights that sum to 1, raised to the power at which they are worth `least` draws, or as many as a fold holds."""
    from scipy.optimize import brentq

    def excess(log_power: float) -> float:
        weight = np.exp(np.exp(log_power) * log_weight)
        return float(np.log(weight.sum() ** 2 / (weight @ weight) / min(least, len(weight) / FOLDS)))

    log_weight = np.fmax(log_weight - log_weight.max(), -1e12)
    log_power = 0 if excess(0) >= 0 else brentq(excess, -np.log(-log_weight.min()), 0, xtol=1e-2)
    weight = np.exp(np.exp(log_power) * log_weight)
    return weight / weight.sum()


def clipped(log_weight: np.ndarray) -> np.ndarray:
    """The √n largest made equal, so that no stray point makes a fit forget the bulk (Koblents & Míguez 2015)."""
    return np.minimum(log_weight, np.sort(log_weight)[-isqrt(len(log_weight))])


def resample(weight: np.ndarray, fold: np.ndarray, most: int, rng: np.random.Generator, copies: int = 2) -> np.ndarray:
    """Rows in proportion to their weights, sorted by fold: `copies` times as many as the weights are worth."""
    edges = weight.cumsum()
    size = int(max(1, min(most, len(weight), copies * edges[-1] ** 2 / (weight @ weight))))
    rows = np.searchsorted(edges, (np.arange(size) + rng.random()) * (edges[-1] / size)).clip(max=len(edges) - 1)
    return rows[np.argsort(fold[rows], kind="stable")]


def some_draws(report: RoundReport, chain: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """A chain's positions from the round. The odd ones come from other walkers than the even ones, if there are any."""
    x = report.history.x[:, report.layout.of_chain(chain)]
    snapshots, walkers = x.shape[:2]
    parity = np.arange(count) % min(2, walkers)
    walker = 2 * rng.integers((walkers + 1 - parity) // 2) + parity
    return x[rng.integers(snapshots, size=count), walker]
