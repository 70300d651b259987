"""A triangular (Knothe-Rosenblatt) map, which straightens curved ridges and evens out funnels.

With s the standardised coordinates in some order, z_j = (s_j - a_j) exp(-b_j). The shift a_j and the log scale b_j are
sums of features of the coordinates before j (Parno & Marzouk 2018). This file chooses a few features by regression
on draws; `least_squares.py` then fits them to the posterior's values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import numpy as np

from ptmpi.proposals.limits import ENOUGH_POINTS, LEAST_DRAWS, LEAST_GAIN

# Features see coordinates clipped at this many standard deviations, so that the map is a mere shift far out.
CLIP = 8.0
# Against overflow.
MOST_LOG_SCALE = 20.0
# Products of two coordinates are features only while the points suffice for all d² pairs. Above that, only squares are.
MOST_PARAMETERS_FOR_PRODUCTS = isqrt(ENOUGH_POINTS // LEAST_DRAWS)
# For each coordinate's shift, and for its log scale.
MOST_FEATURES = 8
# The share s of the variance left that a feature must explain to gain `LEAST_GAIN`. For a shift it gains s / 2 nats.
# For a log scale it gains s π² / 8, since the log of a squared normal residual has the variance π² / 2.
LEAST_SHIFT_SHARE, LEAST_SCALE_SHARE = 2 * LEAST_GAIN, 8 / np.pi**2 * LEAST_GAIN
# A feature must also beat chance. The best of many explains this many times 1 / n of draws that repeat.
CHANCE = 40


@dataclass(frozen=True)
class Triangular:
    """A `Transform`. Feature t is the product of inputs left[t] and right[t], and needs no coordinate past last[t].

    The inputs are the coordinates, and then 1. Features are sorted by `last`, and the first is the constant.
    `coefficients` is (feature, shift or log scale, d).
    """

    centre: np.ndarray
    basis: np.ndarray
    left: np.ndarray
    right: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def linear(cls, centre: np.ndarray, basis: np.ndarray) -> "Triangular":
        """With every feature, each at a coefficient of zero."""
        ndim = len(centre)
        columns, one = np.arange(ndim), ndim
        first, second = np.triu_indices(ndim) if ndim <= MOST_PARAMETERS_FOR_PRODUCTS else (columns, columns)
        left, right = np.r_[one, np.full(ndim, one), first], np.r_[one, columns, second]
        order = np.argsort(_last_coordinate(right, ndim), kind="stable")
        # One order in memory, as after a checkpoint, so that products have the same bits.
        return cls(centre, np.ascontiguousarray(basis), left[order], right[order], np.zeros((len(order), 2, ndim)))

    @cached_property
    def last(self) -> np.ndarray:
        return _last_coordinate(self.right, len(self.centre))

    @property
    def earlier(self) -> np.ndarray:
        """Which features each coordinate may use, as (feature, d)."""
        return self.last[:, None] < np.arange(len(self.centre))

    @property
    def is_linear(self) -> np.ndarray:
        """Which features are the constant or a coordinate."""
        return self.left == len(self.centre)

    def with_coefficients(self, coefficients: np.ndarray) -> "Triangular":
        return Triangular(self.centre, self.basis, self.left, self.right, coefficients)

    def pruned(self) -> "Triangular":
        """Without the features that it does not use."""
        used = self.coefficients.any(axis=(1, 2)) | (self.last < 0)
        return Triangular(self.centre, self.basis, self.left[used], self.right[used], self.coefficients[used])

    def standardised(self, u: np.ndarray) -> np.ndarray:
        return (u - self.centre) @ self.basis

    def features(self, s: np.ndarray) -> np.ndarray:
        inputs = np.concatenate([s.clip(-CLIP, CLIP), np.ones((*s.shape[:-1], 1))], axis=-1)
        return inputs.take(self.left, axis=-1) * inputs.take(self.right, axis=-1)

    def forward(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        s, ndim = self.standardised(u), len(self.centre)
        both = self.features(s) @ self._table
        log_scale = both[..., ndim:].clip(-MOST_LOG_SCALE, MOST_LOG_SCALE)
        return (s - both[..., :ndim]) * np.exp(-log_scale), self._log_volume - log_scale.sum(axis=-1)

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates are settled in their order, and each adds its features to the sums of those after it."""
        ndim = len(self.centre)
        inputs, both = np.ones((*z.shape[:-1], ndim + 1)), np.tile(self._table[0], (*z.shape[:-1], 1))
        for column, rows in self._features_by_coordinate:
            log_scale = both[..., ndim + column].clip(-MOST_LOG_SCALE, MOST_LOG_SCALE)
            inputs[..., column] = (z[..., column] * np.exp(log_scale) + both[..., column]).clip(-CLIP, CLIP)
            both += (inputs.take(self.left[rows], axis=-1) * inputs.take(self.right[rows], axis=-1)) @ self._table[rows]
        log_scale = both[..., ndim:].clip(-MOST_LOG_SCALE, MOST_LOG_SCALE)
        s = z * np.exp(log_scale) + both[..., :ndim]
        return s @ self._inverse_basis + self.centre, self._log_volume - log_scale.sum(axis=-1)

    @cached_property
    def _table(self) -> np.ndarray:
        return np.ascontiguousarray(self.coefficients.reshape(len(self.left), -1))

    @cached_property
    def _features_by_coordinate(self) -> list[tuple[int, slice]]:
        columns = np.unique(self.last[1:]).tolist()
        return [(column, slice(*np.searchsorted(self.last, [column, column + 1]))) for column in columns]

    @cached_property
    def _inverse_basis(self) -> np.ndarray:
        units = np.abs(self.basis).max(axis=1)
        return np.linalg.inv(self.basis / units[:, None]) / units

    @cached_property
    def _log_volume(self) -> float:
        units = np.abs(self.basis).max(axis=1)
        return float(np.linalg.slogdet(self.basis / units[:, None])[1] + np.log(units).sum())


def _last_coordinate(right: np.ndarray, ndim: int) -> np.ndarray:
    return np.where(right == ndim, -1, right)


def triangular_maps(u: np.ndarray) -> Iterator[Triangular]:
    """A map for each of three orders: by the weight of the tails, the user's, and the principal axes from the longest.

    What depends on other coordinates tends to have the heavier tails, to be listed later, or to be the thinner axis.
    """
    centre, spread = u.mean(axis=0), u.std(axis=0)
    if not (spread > 0).all():
        return
    standard, axes = (u - centre) / spread, np.eye(u.shape[1])
    variances, principal = np.linalg.eigh(standard.T @ standard / len(u))
    principal /= np.sqrt(np.maximum(variances, 1e-14))
    by_tails = np.argsort(((standard**2) ** 2).mean(axis=0))
    for basis in (axes[:, by_tails], axes, principal[:, ::-1]):
        yield _regressed(Triangular.linear(centre, basis / spread[:, None]), u)


def _log_square(residuals: np.ndarray) -> np.ndarray:
    logs = np.log(residuals**2 + 1e-300)
    return logs - logs.mean(axis=0)


def _regressed(linear: Triangular, u: np.ndarray) -> Triangular:
    """Regress each coordinate, and then the log of its squared residual, on a few features of those before it."""
    s = linear.standardised(u)
    features = linear.features(s)
    means = features.mean(axis=0)
    features -= means
    gram, chance = features.T @ features / len(s), CHANCE / len(np.unique(s[:, 0]))
    for_scales = linear.earlier & (linear.is_linear | (linear.left == linear.right))[:, None]

    def regress(targets: np.ndarray, allowed: np.ndarray, least: float) -> np.ndarray:
        return _select(gram, features.T @ targets / len(s), targets.var(axis=0), allowed.T, max(least, chance))

    shift = regress(s, linear.earlier, LEAST_SHIFT_SHARE)
    residuals = s - features @ shift
    log_scale = regress(_log_square(residuals), for_scales, LEAST_SCALE_SHARE) / 2
    precision = np.exp(-2 * (features @ log_scale).clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))
    offset = (precision * residuals).sum(axis=0) / precision.sum(axis=0)
    variance = (precision * (residuals - offset) ** 2).mean(axis=0)
    shift[0], log_scale[0] = offset - means @ shift, np.log(variance) / 2 - means @ log_scale
    return linear.with_coefficients(np.stack([shift, log_scale], axis=1))


def _select(gram: np.ndarray, cross: np.ndarray, variance: np.ndarray, allowed: np.ndarray, least: float) -> np.ndarray:
    """Forward selection for all targets at once. A feature must explain the share `least` of the variance left."""
    targets = np.arange(len(variance))
    covariance, variance = cross.T.copy(), variance.copy()
    term_variance = np.tile(gram.diagonal(), (len(targets), 1))
    chosen = np.zeros(allowed.shape, bool)
    removed: list[np.ndarray] = []
    for _ in range(MOST_FEATURES):
        usable = allowed & (term_variance > 1e-10 * gram.diagonal())
        gain = np.where(usable, covariance**2 / term_variance, 0)
        best = gain.argmax(axis=1)
        taken = gain[targets, best] > least * variance
        if not taken.any():
            break
        chosen[targets[taken], best[taken]] = True
        # Take the new feature's direction out of all the others and of the target.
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
