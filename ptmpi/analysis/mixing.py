"""Rank-based R-hat and effective sample sizes of one column.

Draws are ranked into a few bins, not sorted. The counts of each bin in each block of scans then give every
statistic, in one pass and in memory that does not grow with the run.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import nan
from statistics import NormalDist

import numpy as np

from ptmpi.analysis.selection import PIECE_VALUES, Selection
from ptmpi.estimators.correlation import MIN_SCANS, blocking, chance_ratio, variance_of_mean

LEVELS = np.array([0.01, 0.05, 0.12, 0.21, 0.31, 0.41, 0.5, 0.59, 0.69, 0.79, 0.88, 0.95, 0.99])
TAIL_LEVELS = np.isin(LEVELS, (0.05, 0.95))
DRAWS_FOR_EDGES = 2**14
CACHED_VALUES = 2**16
# How often chance alone may let the spread between replicas lower an effective size.
SPREAD_FALSE_ALARMS = 0.002
# The walkers of all replicas are split into at most this many groups, each of which is taken as a series.
MOST_GROUPS = 128
# A sum of autocovariances is about as noisy as a variance with one degree of freedom for this many blocks.
BLOCKS_PER_DEGREE = 8
# A series that wanders off without bound has an effective size of two to four, however long it runs.
SETTLED_ESS_PER_REPLICA = 5


@dataclass(frozen=True)
class Mixing:
    """NaN where there is nothing to measure: too few scans, or a column that never changes."""

    ess_bulk: float = nan
    ess_tail: float = nan
    r_hat: float = nan
    # How many stretches of the run R-hat compares.
    halves: int = 2

    @property
    def ess(self) -> float:
        return float(np.fmin(self.ess_bulk, self.ess_tail))


def column_mixing(selection: Selection, column: str) -> Mixing:
    replicas, _, scans = selection.shape
    if scans < MIN_SCANS:
        return Mixing()
    if selection.size <= PIECE_VALUES:
        return array_mixing(selection.read(column))
    count, length = blocking(replicas, scans)
    pieces = (piece.read(column) for piece in selection.in_blocks(count, length))
    return _mixing(pieces, selection.sample.read(column), length)


def array_mixing(values: np.ndarray) -> Mixing:
    """`values` has shape (replicas, walkers, scans)."""
    replicas, _, scans = values.shape
    if scans < MIN_SCANS:
        return Mixing()
    count, length = blocking(replicas, scans)
    stride = max(1, min(values.size // DRAWS_FOR_EDGES, scans // 64))
    return _mixing([values[..., scans - count * length :]], values[..., ::stride], length)


def drifts(series: np.ndarray) -> bool:
    """Whether a (replicas, scans) series is still on its way, or stuck."""
    return array_mixing(series[:, None]).ess_bulk < SETTLED_ESS_PER_REPLICA * len(series)


def _mixing(pieces: Iterable[np.ndarray], sample: np.ndarray, length: int) -> Mixing:
    replicas, walkers, _ = sample.shape
    ordered = np.sort(sample, axis=None)
    quantiles = ordered[(LEVELS * (len(ordered) - 1)).astype(int)]
    # A value that many draws share gets a bin of its own.
    shared = quantiles[1:][quantiles[1:] == quantiles[:-1]]
    edges = np.unique(np.concatenate([quantiles, np.nextafter(shared, -np.inf)]))
    tails = np.searchsorted(edges, quantiles[TAIL_LEVELS])
    size = -(-walkers // max(1, MOST_GROUPS // replicas))
    whole = walkers // size * size
    by_group, by_replica = [], []
    # Walkers start in patterns, which groups of neighbours could balance out.
    order = np.random.default_rng(0).permutation(walkers) if 1 < size < walkers else slice(None)
    for piece in (piece[:, order] for piece in pieces):
        by_group.append(_count(piece[:, :whole].reshape(-1, size, piece.shape[2]), edges, length))
        by_replica.append(by_group[-1].reshape(replicas, -1, *by_group[-1].shape[1:]).sum(axis=1))
        if whole < walkers:
            by_replica[-1] += _count(piece[:, whole:], edges, length)
    counts = np.concatenate(by_replica, 1)
    together = _from_counts(counts, tails)
    if whole == size:
        return together
    return _combined(together, _from_counts(np.concatenate(by_group, 1), tails), counts[..., 0].size, replicas)


def _combined(together: Mixing, apart: Mixing, blocks: int, replicas: int) -> Mixing:
    """Groups of walkers give the more precise sizes, and show walkers that sit in different places.

    Whole replicas show walkers that move alike. Their sizes count as far as chance cannot explain them.
    """
    chance = chance_ratio(max(1, blocks // BLOCKS_PER_DEGREE), SPREAD_FALSE_ALARMS)
    pairs = (together.ess_bulk, apart.ess_bulk), (together.ess_tail, apart.ess_tail)
    bulk, tail = (few if few * chance**2 < many else min(few * chance, many) for few, many in pairs)
    # With no second replica, R-hat has only the walkers to compare.
    compared = apart if replicas == 1 and apart.ess < together.ess else together
    return Mixing(bulk, tail, compared.r_hat, compared.halves)


def _count(values: np.ndarray, edges: np.ndarray, length: int) -> np.ndarray:
    """Draws in each bin, with shape (replicas, blocks, bins)."""
    replicas, walkers, scans = values.shape
    bins = len(edges) + 1
    counts = np.empty((replicas, scans // length, bins))
    step = max(1, CACHED_VALUES // (walkers * length))
    offsets = np.repeat(bins * np.arange(min(step, scans // length)), length)
    for replica in range(replicas):
        for first in range(0, scans // length, step):
            chunk = np.ascontiguousarray(values[replica, :, first * length : (first + step) * length])
            # A few comparisons of whole arrays are several times faster than a binary search for each draw.
            ranks = np.zeros(chunk.shape, np.uint8)
            for edge in edges:
                ranks += (chunk > edge).view(np.uint8)
            into = counts[replica, first : first + step]
            into[:] = np.bincount((ranks + offsets[: chunk.shape[1]]).ravel(), minlength=into.size).reshape(-1, bins)
    return counts


def _from_counts(counts: np.ndarray, tails: np.ndarray) -> Mixing:
    replicas, _, bins = counts.shape
    totals = counts.sum((0, 1))
    draws = totals.sum()
    if totals.max() == draws:
        return Mixing()
    shares = totals / draws
    from_median = np.abs(np.cumsum(shares) - shares / 2 - 0.5)
    below = np.arange(bins) <= tails[:, None]
    scores = np.array([_normal_scores(np.arange(bins), shares), *below, _normal_scores(from_median, shares)])
    varies = np.ptp(scores[:, totals > 0], axis=1) > 0
    scores -= (scores @ shares)[:, None]
    variances = np.where(varies, scores**2 @ shares, nan)
    blocks = np.moveaxis(counts @ scores.T, -1, 0) / counts[0, 0].sum()

    allowance = chance_ratio(max(replicas - 1, 1), SPREAD_FALSE_ALARMS)
    per_half = draws / (2 * replicas)
    half_means = blocks.reshape(len(scores), 2 * replicas, -1).mean(-1)
    within = (variances - half_means.var(-1)).clip(min=0) * per_half / (per_half - 1)
    with np.errstate(divide="ignore"):
        ess = np.minimum(variances[:3] / variance_of_mean(blocks[:3], allowance), draws * np.log10(draws))
        r_hat = np.sqrt(1 - 1 / per_half + half_means.var(-1, ddof=1) / within)
    return Mixing(float(ess[0]), float(np.fmin(ess[1], ess[2])), float(np.fmax(r_hat[0], r_hat[3])), 2 * replicas)


def _normal_scores(keys: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The standard normal quantile of each bin's middle rank, with bins in the order of their keys."""
    middle = ((keys[:, None] > keys) + 0.5 * (keys[:, None] == keys)) @ shares
    quantile = NormalDist().inv_cdf
    return np.array([quantile(rank) if share else 0.0 for rank, share in zip(middle, shares, strict=True)])
