"""A sparse triangular map that straightens curved ridges and evens out funnels.

Each coordinate loses a quadratic of the coordinates before it, and is divided by the exponential of
a function of them. It is a transport map in the sense of Parno & Marzouk (2018), with terms
chosen one at a time by least squares.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Inputs to the terms are clipped at this many standard deviations, so that the map is a mere shift far out.
REACH = 8.0
MOST_LOG_SCALE = 20.0
MOST_TERMS = 8
REWEIGHTINGS = 2
# Above this dimension the terms are too many to include products of two different coordinates.
MOST_DIMENSIONS_WITH_PRODUCTS = 20


class Bend(NamedTuple):
    """Stacked by chain, like `Mixture`. Both directions also return log |dz/du|."""

    centre: np.ndarray
    basis: np.ndarray
    inverse_basis: np.ndarray
    log_volume: np.ndarray
    # Each term is the product of two inputs, picked out by these matrices.
    first: np.ndarray
    second: np.ndarray
    # From terms to shifts and log scales, side by side.
    coefficients: np.ndarray
    # The longest line of coordinates that each depend on the last; 0 where the map does nothing.
    depth: np.ndarray

    @classmethod
    def straight(cls, ndim: int) -> "Bend":
        eye, no_terms = np.eye(ndim), np.zeros((2 * ndim + 1, 0))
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
    """The coordinates, their absolute values (which let a log scale change its slope) and 1."""
    ndim = s.shape[-1]
    inputs = np.ones((*s.shape[:-1], 2 * ndim + 1))
    np.abs(np.clip(s, -REACH, REACH, out=inputs[..., :ndim]), out=inputs[..., ndim:-1])
    return inputs


def candidate_bends(u: np.ndarray) -> Iterator[Bend]:
    """A bend for each of a few orders of the coordinates, where it finds anything that is not linear."""
    centre, spread = u.mean(axis=0), u.std(axis=0)
    if u.shape[1] < 2 or not (spread > 0).all():
        return
    standard, axes = (u - centre) / spread, np.eye(u.shape[1])
    variances, principal = np.linalg.eigh(standard.T @ standard / len(u))
    principal /= np.sqrt(np.maximum(variances, 1e-14))
    # What depends on others tends to have the heavier tails, or to be the thinner direction.
    by_tails = np.argsort(((standard**2) ** 2).mean(axis=0) - 1e9 * _sets_scales(standard, principal))
    for basis in (axes[:, by_tails], axes, principal[:, ::-1]):
        if terms := _Terms(standard @ basis).fit():
            log_volume = np.array([np.linalg.slogdet(basis)[1] - np.log(spread).sum()])
            yield Bend(centre[None], basis / spread[:, None], np.linalg.inv(basis) * spread, log_volume, *terms)


def _sets_scales(standard: np.ndarray, whiten: np.ndarray) -> np.ndarray:
    """Which coordinates foretell how far several others stray from their linear predictions."""
    strays = _log_square(standard @ (whiten @ whiten.T))
    correlation = standard.T @ strays / (len(strays) * strays.std(axis=0))
    np.fill_diagonal(correlation, 0)
    influence = (correlation**2 * (np.abs(correlation) > 0.1)).sum(axis=1)
    return (influence > 0.3 * influence.max()) & ((np.abs(correlation) > 0.1).sum(axis=1) >= 2)


def _log_square(residuals: np.ndarray) -> np.ndarray:
    logs = np.log(residuals**2 + 1e-300)
    return logs - logs.mean(axis=0)


class _Terms:
    """Regressions of each coordinate, and of the log of its squared residual, on terms of the coordinates before it."""

    def __init__(self, s: np.ndarray) -> None:
        self.s, (self.count, ndim) = s, s.shape
        columns, self.one = np.arange(ndim), 2 * ndim
        left, right = np.triu_indices(ndim) if ndim <= MOST_DIMENSIONS_WITH_PRODUCTS else (columns, columns)
        # Linear terms come first: their other factor is the constant.
        self.left, self.right = np.append(np.full(2 * ndim, self.one), left), np.append(np.arange(2 * ndim), right)
        inputs = np.ascontiguousarray(_inputs(s).T)
        self.values = inputs[self.left] * inputs[self.right]
        self.means = self.values.mean(axis=1)
        self.values -= self.means[:, None]
        self.gram, self.earlier = self.values @ self.values.T / self.count, self.right % ndim < columns[:, None]
        # What chance alone explains, in draws that repeat and follow on from each other.
        self.chance_share = 80 / len(np.unique(s[:, 0]))
        self.least_share = max(0.03, self.chance_share)
        # Over a short range an absolute value passes for a square, and then misleads beyond it.
        self.shifting = self.earlier & (self.right < ndim)

    def fit(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
        """The last four fields of a Bend."""
        s, ndim = self.s, self.s.shape[1]
        shift, offset = self._regress(s, self.shifting, self.least_share), np.zeros(2 * ndim)
        single = self.earlier & ((self.left == self.one) | (self.left == self.right))
        for remaining in range(REWEIGHTINGS, -1, -1):
            residuals = s - self.values.T @ shift - offset[:ndim]
            log_scale = self._regress(_log_square(residuals), single, max(0.008, self.chance_share)) / 2
            if not (remaining and log_scale.any()):
                break
            self._reweight(shift, offset, residuals, log_scale)
        if not (shift[ndim:].any() or log_scale.any()):
            return None

        coefficients = np.hstack([shift, log_scale])
        depth = np.zeros(ndim, int)
        for column in range(ndim):
            needs = np.flatnonzero((shift[:, column] != 0) | (log_scale[:, column] != 0))
            factors = np.append(self.left[needs], self.right[needs])
            depth[column] = 1 + depth[factors[factors != self.one] % ndim].max(initial=-1)
        used = np.flatnonzero(coefficients.any(axis=1))
        first, second = (np.eye(self.one + 1)[:, [*factor[used], self.one]] for factor in (self.left, self.right))
        constant = offset - self.means @ coefficients
        return first, second, np.vstack([coefficients[used], constant]), depth.max(keepdims=True)

    def _regress(self, targets: np.ndarray, allowed: np.ndarray, least: float) -> np.ndarray:
        return _select(self.gram, self.values @ targets / self.count, targets.var(axis=0), allowed, least)

    def _reweight(self, shift: np.ndarray, offset: np.ndarray, residuals: np.ndarray, log_scale: np.ndarray) -> None:
        """Fit the shifts again, in place, by weighted least squares: they must be most exact in a funnel's neck."""
        columns = np.flatnonzero(log_scale.any(axis=0))
        weights = np.exp(-2 * (self.values.T @ log_scale[:, columns]).clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))
        weights /= weights.sum(axis=0)
        promise = (self.values @ (weights * residuals[:, columns])) ** 2 / (self.values**2 @ weights)
        for column, weight, promising in zip(columns, weights.T, promise.T, strict=True):
            allowed = self.shifting[column]
            tried = np.union1d(np.flatnonzero(shift[:, column]), np.argsort(-promising * allowed)[:4])
            tried = tried[allowed[tried]]
            table = np.vstack([self.values[tried], self.s[:, column]])
            means = table @ weight
            table -= means[:, None]
            moments, anyone = (table * weight) @ table.T, np.ones((1, len(tried)), bool)
            found = _select(moments[:-1, :-1], moments[:-1, -1:], moments[-1, -1:], anyone, self.least_share)[:, 0]
            shift[tried, column], offset[column] = found, means[-1] - means[:-1] @ found


def _select(gram: np.ndarray, cross: np.ndarray, variance: np.ndarray, allowed: np.ndarray, least: float) -> np.ndarray:
    """Forward selection for all targets at once. A term must explain the share `least` of the variance left."""
    targets = np.arange(len(variance))
    covariance, variance = cross.T.copy(), variance.copy()
    term_variance = np.tile(gram.diagonal(), (len(targets), 1))
    chosen = np.zeros(allowed.shape, bool)
    removed: list[np.ndarray] = []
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
