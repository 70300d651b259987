"""A histogram for each pair of parameters, from which some pairs are drawn afresh while the others stay.

With many parameters no fit of them all at once is good enough to be accepted. But where most depend
little on each other, as in a hierarchical model, a fit of a few at a time is nearly a Gibbs step.
"""

from typing import NamedTuple

import numpy as np

from ptmpi.kernels.fitted.mixture import choose

LEVELS = np.array([0, 0.012, 0.06, 0.17, 0.33, 0.5, 0.67, 0.83, 0.94, 0.988, 1])
BINS = len(LEVELS) - 1


class Blocks(NamedTuple):
    """Stacked by chain, like `Mixture`: `edges` by (pair, side, edge), and `chance` by (pair, cell)."""

    edges: np.ndarray
    chance: np.ndarray

    def redrawn(self, u: np.ndarray, chosen: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Paired points (row, replica, pair, side) with the `chosen` pairs drawn afresh, and the log proposal ratio."""
        row, replica, pair = np.nonzero(chosen)
        chain = row if len(self.edges) > 1 else 0
        edges, chance, uniform = self.edges[chain, pair], self.chance[chain, pair], uniform[chosen]
        new_bins = np.column_stack(np.divmod(choose(chance.cumsum(axis=1), uniform[:, 0]), BINS))
        old_bins = (u[chosen][..., None] >= edges).sum(axis=-1) - 1
        inside = ((old_bins >= 0) & (old_bins < BINS)).all(axis=1)

        def cell(bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            start, stop = (np.take_along_axis(edges, bins[..., None] + end, -1)[..., 0] for end in (0, 1))
            log_chance = np.log(chance[np.arange(len(bins)), bins[:, 0] * BINS + bins[:, 1]])
            return start, stop - start, log_chance - np.log(stop - start).sum(axis=1)

        start, width, there = cell(new_bins)
        new = u.copy()
        new[chosen] = start + width * uniform[:, 1:]
        ratio = np.where(inside, cell(old_bins.clip(0, BINS - 1))[2] - there, -np.inf)
        return new, np.bincount(row * u.shape[1] + replica, ratio, u[..., 0, 0].size).reshape(u.shape[:2])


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


def fit_blocks(u: np.ndarray, first_half: np.ndarray, pairs: np.ndarray, low: np.ndarray, high: np.ndarray) -> Blocks:
    """For one chain. Bins are cut at quantiles, and the outer ones reach a little past the draws."""
    ordered = np.sort(u, axis=0)
    edges = ordered[(LEVELS * (len(u) - 1)).round().astype(int)]
    reach = 0.4 * (edges[-4] - edges[3]) + 1e-9 * np.abs(edges).max(axis=0) + 1e-300
    edges[0], edges[-1] = np.maximum(edges[0] - reach, low), np.minimum(edges[-1] + reach, high)
    # A walker that stuck leaves equal quantiles, and a bin must have some width.
    edges += 0.05 * (edges[0] + LEVELS[:, None] * (edges[-1] - edges[0]) - edges)
    edges = np.vstack([edges.T, np.arange(BINS + 1.0)])[pairs]

    bins = (paired(u, pairs)[..., None] >= edges[..., 1:-1]).sum(axis=-1)
    cells = (np.arange(len(pairs)) * BINS + bins[..., 0]) * BINS + bins[..., 1]
    margins = np.vstack([np.tile(np.diff(LEVELS), (u.shape[1], 1)), np.eye(BINS)[0]])[pairs]
    product = (margins[:, 0, :, None] * margins[:, 1, None, :]).reshape(len(pairs), -1)
    first, second = (
        np.bincount(cells[half].ravel(), minlength=product.size).reshape(product.shape) / max(1, half.sum()) - product
        for half in (first_half, ~first_half)
    )
    # The departure from independence is kept as far as the two halves of the draws agree on it.
    both, weight = (first + second) / 2, 1 / (product + 0.002)
    trust = (first * second * weight).sum(axis=1) / ((both * both * weight).sum(axis=1) + 1e-300)
    return Blocks(edges, product + np.clip(trust, 0, 0.97)[:, None] * both)
