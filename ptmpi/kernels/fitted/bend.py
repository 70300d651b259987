"""A sparse triangular map that straightens curved ridges and evens out funnels.

Each coordinate loses a quadratic of the coordinates before it, and is divided by the exponential of
a linear function of them. It is a transport map in the sense of Parno & Marzouk (2018), with terms
chosen one at a time by least squares.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Inputs to the terms are clipped at this many standard deviations, so that the map is a mere shift far out.
REACH = 8.0
MOST_LOG_SCALE = 20.0
MOST_TERMS = 8
# Above this dimension the terms are too many to include products of two different coordinates.
MOST_DIMENSIONS_WITH_PRODUCTS = 20


class Bend(NamedTuple):
    """Stacked by chain, like `Mixture`. Both directions also return log |dz/du|."""

    centre: np.ndarray
    basis: np.ndarray
    inverse_basis: np.ndarray
    log_volume: np.ndarray
    # Each term is the product of two entries of (coordinates, 1), picked out by these matrices.
    first: np.ndarray
    second: np.ndarray
    # From terms to shifts and log scales, side by side.
    coefficients: np.ndarray
    # The longest line of coordinates that each depend on the last; 0 where the map does nothing.
    depth: np.ndarray

    @classmethod
    def straight(cls, ndim: int) -> "Bend":
        eye, no_terms = np.eye(ndim), np.zeros((ndim + 1, 0))
        return cls(
            np.zeros((1, ndim)), eye, eye, np.zeros(1), no_terms, no_terms, np.zeros((0, 2 * ndim)), np.zeros(1, int)
        )

    def forward(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        s = (u - self.centre) @ self.basis
        shift, log_scale = self._shift_and_log_scale(s)
        return (s - shift) * np.exp(-log_scale), self.log_volume - log_scale.sum(axis=-1)

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Each pass settles one more generation of coordinates, and leaves the settled ones as they are.
        s, log_scale = z, np.zeros(z.shape)
        for _ in range(self.depth.max() + 1):
            shift, log_scale = self._shift_and_log_scale(s)
            s = z * np.exp(log_scale) + shift
        return s @ self.inverse_basis + self.centre, self.log_volume - log_scale.sum(axis=-1)

    def _shift_and_log_scale(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs = _inputs(s)
        both = ((inputs @ self.first) * (inputs @ self.second)) @ self.coefficients
        return both[..., : s.shape[-1]], np.clip(both[..., s.shape[-1] :], -MOST_LOG_SCALE, MOST_LOG_SCALE)


def _inputs(s: np.ndarray) -> np.ndarray:
    inputs = np.ones((*s.shape[:-1], s.shape[-1] + 1))
    np.clip(s, -REACH, REACH, out=inputs[..., :-1])
    return inputs


def candidate_bends(u: np.ndarray) -> Iterator[Bend]:
    """A bend for each of a few orders of the coordinates, where it finds anything that is not linear."""
    centre, spread = u.mean(axis=0), u.std(axis=0)
    if u.shape[1] < 2 or not (spread > 0).all():
        return
    standard, axes = (u - centre) / spread, np.eye(u.shape[1])
    variances, principal = np.linalg.eigh(standard.T @ standard / len(u))
    # What depends on others tends to have the heavier tails, or to be the thinner direction.
    by_tails = np.argsort(((standard**2) ** 2).mean(axis=0))
    bases = [axes[:, by_tails], axes, (principal / np.sqrt(np.maximum(variances, 1e-14)))[:, ::-1]]
    for basis in bases:
        if terms := _fit_terms(standard @ basis):
            log_volume = np.linalg.slogdet(basis)[1] - np.log(spread).sum()
            yield Bend(
                centre[None], basis / spread[:, None], np.linalg.inv(basis) * spread, np.array([log_volume]), *terms
            )


def _fit_terms(s: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    count, ndim = s.shape
    columns = np.arange(ndim)
    left, right = np.triu_indices(ndim) if ndim <= MOST_DIMENSIONS_WITH_PRODUCTS else (columns, columns)
    # Linear terms come first: their other factor is the constant.
    left, right = np.concatenate([np.full(ndim, ndim), left]), np.concatenate([columns, right])
    inputs = np.ascontiguousarray(_inputs(s).T)
    terms = inputs[left] * inputs[right]
    means = terms.mean(axis=1)
    terms -= means[:, None]
    gram, earlier = terms @ terms.T / count, right < columns[:, None]

    shift = _select(gram, terms @ s / count, s.var(axis=0), earlier, max(0.03, 40 / count))
    log_square = np.log((s - terms.T @ shift) ** 2 + 1e-300)
    log_square -= log_square.mean(axis=0)
    linear = earlier & (left == ndim)
    log_scale = _select(gram, terms @ log_square / count, log_square.var(axis=0), linear, max(0.008, 25 / count)) / 2
    if not (shift[ndim:].any() or log_scale.any()):
        return None

    coefficients = np.hstack([shift, log_scale])
    used = np.flatnonzero(coefficients.any(axis=1))
    depth = np.zeros(ndim + 1, int)
    for column in columns:
        needs = np.flatnonzero((shift[:, column] != 0) | (log_scale[:, column] != 0))
        depth[column] = 1 + np.maximum(depth[left[needs]], depth[right[needs]]).max(initial=-1)
    pick = np.eye(ndim + 1)
    first, second = (pick[:, [*factor[used], ndim]] for factor in (left, right))
    return first, second, np.vstack([coefficients[used], -means @ coefficients]), depth.max(keepdims=True)


def _select(gram: np.ndarray, cross: np.ndarray, variance: np.ndarray, allowed: np.ndarray, least: float) -> np.ndarray:
    """Forward selection for all targets at once. A term must explain the share `least` of the variance left."""
    targets = np.arange(len(variance))
    covariance, variance = cross.T.copy(), variance.copy()
    term_variance = np.tile(gram.diagonal(), (len(targets), 1))
    chosen, removed = np.zeros(allowed.shape, bool), []
    for _ in range(MOST_TERMS):
        usable = allowed & (term_variance > 1e-10 * gram.diagonal())
        gain = np.where(usable, covariance**2 / term_variance, 0)
        best = gain.argmax(axis=1)
        taken = gain[targets, best] > least * variance
        if not taken.any():
            break
        chosen[targets[taken], best[taken]] = True
        # Take the new term's direction out of all other terms and of the target.
        norm = np.where(taken, np.sqrt(term_variance[targets, best]), np.inf)[:, None]
        direction = (gram[best] - sum(past * past[targets, best][:, None] for past in removed)) / norm
        explained = covariance[targets, best][:, None] / norm
        covariance -= explained * direction
        term_variance -= direction**2
        variance -= explained[:, 0] ** 2
        removed.append(direction)
    coefficients = np.zeros(cross.shape)
    for target in np.flatnonzero(chosen.any(axis=1)):
        terms = np.flatnonzero(chosen[target])
        coefficients[terms, target] = np.linalg.solve(gram[np.ix_(terms, terms)], cross[terms, target])
    return coefficients
