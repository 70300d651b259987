"""A histogram for each pair of parameters, from which some pairs are drawn afresh while the others stay.

With many parameters no fit of them all at once is good enough to be accepted. But where most depend
little on each other, as in a hierarchical model, a fit of a few at a time is nearly a Gibbs step.
"""

from typing import NamedTuple

import numpy as np

from ptmpi.proposals.fitting import DEFENSIVE_WEIGHT
from ptmpi.proposals.mixture import choose

# The quantiles at which bins are cut. They are closer in the tails, where the density changes most.
LEVELS = np.array([0, 0.012, 0.06, 0.17, 0.33, 0.5, 0.67, 0.83, 0.94, 0.988, 1])
BINS = len(LEVELS) - 1
# A bin is cut into equal strips, which show a slope within it, or a gap between modes.
STRIPS = 8
# A bin has so few strips that two halves of the draws often agree by chance. So their agreement counts to this power.
STRIP_DOUBT = 3
# The uniform numbers that it takes to redraw a pair.
UNIFORMS = 5


class Histograms(NamedTuple):
    """Stacked by chain, like `Mixture`, and then by pair."""

    # By (side, edge); by cell; and by (side, bin, strip), the chance within the bin.
    edges: np.ndarray
    chance: np.ndarray
    strip_chance: np.ndarray

    def redrawn(self, u: np.ndarray, chosen: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Paired points (row, replica, pair, side) with the `chosen` pairs drawn afresh, and the log proposal ratio."""
        row, replica, pair = np.nonzero(chosen)
        chain = row if len(self.edges) > 1 else np.zeros_like(row)
        old, uniform, sides = u[chosen], uniform[chosen], (chain[:, None], pair[:, None], np.arange(2))
        old_bins = (old[..., None] >= self.edges[chain, pair]).sum(axis=-1) - 1
        inside = ((old_bins >= 0) & (old_bins < BINS)).all(axis=1)
        new_bins = np.column_stack(np.divmod(choose(self.chance[chain, pair].cumsum(axis=1), uniform[:, 0]), BINS))
        new_strips = choose(self.strip_chance[*sides, new_bins].cumsum(axis=-1), uniform[:, 1:3])

        # The old points, then the new ones.
        bins = np.array([old_bins.clip(0, BINS - 1), new_bins])
        start = self.edges[*sides, bins]
        width = (self.edges[*sides, bins + 1] - start) / STRIPS
        strips = np.array([_strips_of(old, start[0], width[0]), new_strips])
        density = self.chance[chain, pair, bins[..., 0] * BINS + bins[..., 1]]
        here, there = np.log(density) + np.log(self.strip_chance[*sides, bins, strips] / width).sum(axis=-1)
        new = u.copy()
        new[chosen] = start[1] + width[1] * (new_strips + uniform[:, 3:])
        ratio = np.where(inside, here - there, -np.inf)
        return new, np.bincount(row * u.shape[1] + replica, ratio, u[..., 0, 0].size).reshape(u.shape[:2])


def _strips_of(values: np.ndarray, start: np.ndarray, width: np.ndarray) -> np.ndarray:
    return np.fmin(np.fmax((values - start) / width, 0), STRIPS - 1).astype(int)


def pair_up(u: np.ndarray) -> np.ndarray:
    """Columns two by two, the most dependent together. An odd one out is paired with a column d of zeros."""
    ndim = u.shape[1]
    ranks = u.argsort(axis=0).argsort(axis=0) / len(u) - 0.5
    features = np.hstack([ranks, np.abs(ranks) - 0.25])
    dependence = ((features.T @ features) ** 2).reshape(2, ndim, 2, ndim).sum(axis=(0, 2))
    np.fill_diagonal(dependence, -1)
    pairs, free = [], np.ones(ndim, bool)
    for column in np.argsort(-dependence.max(axis=1)).tolist():
        if free[column]:
            free[column] = False
            partner = int(np.where(free, dependence[column], -1).argmax()) if free.any() else ndim
            free[partner % ndim] &= partner == ndim
            pairs.append((column, partner))
    return np.array(pairs)


def paired(u: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.concatenate([u, np.zeros((*u.shape[:-1], 1))], axis=-1)[..., pairs]


def unpaired(values: np.ndarray, pairs: np.ndarray, ndim: int) -> np.ndarray:
    return values.reshape(*values.shape[:-2], -1).take(np.argsort(pairs.ravel())[:ndim], axis=-1)


def fit_histograms(
    u: np.ndarray, first_half: np.ndarray, pairs: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Histograms:
    """For one chain. Bins are cut at quantiles, and the outer ones reach a mean bin's width past the draws."""
    ordered = np.sort(u, axis=0)
    edges = ordered[(LEVELS * (len(u) - 1)).round().astype(int)]
    reach = (edges[-1] - edges[0]) / BINS + 1e-9 * np.abs(edges).max(axis=0) + 1e-300
    edges[0], edges[-1] = np.maximum(edges[0] - reach, low), np.minimum(edges[-1] + reach, high)
    # A walker that stuck leaves equal quantiles, and a bin must have some width.
    edges += DEFENSIVE_WEIGHT * (edges[0] + LEVELS[:, None] * (edges[-1] - edges[0]) - edges)
    edges = np.vstack([edges.T, np.arange(BINS + 1.0)])[pairs]

    values, sides = paired(u, pairs), (np.arange(len(pairs))[:, None], np.arange(2))
    bins = (values >= np.moveaxis(edges[..., 1:-1], -1, 0)[:, None]).sum(axis=0)
    margins = np.vstack([np.tile(np.diff(LEVELS), (u.shape[1], 1)), np.eye(BINS)[0]])[pairs]
    product = (margins[:, 0, :, None] * margins[:, 1, None, :]).reshape(len(pairs), -1)
    cells = (np.arange(len(pairs)) * BINS + bins[..., 0]) * BINS + bins[..., 1]

    strips = _strips_of(values, edges[*sides, bins], np.diff(edges)[*sides, bins] / STRIPS)
    strips += ((2 * sides[0] + sides[1]) * BINS + bins) * STRIPS
    even = np.full((len(pairs), 2, BINS, STRIPS), 1 / STRIPS)
    strip_chance = _shares(strips, first_half, even, STRIP_DOUBT)
    # The column of zeros never takes the value drawn for it, so that value must have no say in the ratio.
    strip_chance[pairs == u.shape[1]] = 1 / STRIPS
    return Histograms(edges, _shares(cells, first_half, product), strip_chance)


def _shares(cells: np.ndarray, first_half: np.ndarray, plain: np.ndarray, doubt: int = 1) -> np.ndarray:
    """Shares along the last axis. They depart from the `plain` ones as far as the two halves of the draws agree."""
    counts = (np.bincount(cells[half].ravel(), minlength=plain.size) for half in (first_half, ~first_half))
    halves = np.array(list(counts)).reshape(2, *plain.shape) + plain
    first, second = halves / halves.sum(axis=-1, keepdims=True) - plain
    both, weight = (first + second) / 2, 1 / (plain + 1 / plain.shape[-1])
    trust = (first * second * weight).sum(axis=-1) / ((both * both * weight).sum(axis=-1) + 1e-300)
    return plain + np.clip(trust, 0, 1 - DEFENSIVE_WEIGHT)[..., None] ** doubt * both
