"""A learned change of coordinates for hierarchical models, in which a few parameters set the scale of many.

No one metric suits such a posterior, whether the model is written centred or not. So the other coordinates are shifted
and scaled by functions of those few, the hyperparameters h: y = (v - c(h)) exp(-s(h)) - m(h). This is one affine
coupling layer (Dinh et al. 2017), and includes every degree of centring (Gorinova et al. 2020). The pivot c, on which a
funnel closes, is linear and so can be exact. An error in m is a share of the funnel's width at any depth. A second map
takes the skew out of each hyperparameter. Both are fitted, with the metric, to the least Fisher divergence.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptmpi.estimators.factor import Factor, Sloped, fitted

MOST_HYPERPARAMETERS = 5
# A hyperparameter is compared with the gradients of this many coordinates at most, and must explain this much of the
# variance of their log squares, summed over them, beyond this many times the most that chance is seen to give.
MOST_COLUMNS, LEAST_EXPLAINED, CHANCE_MARGIN = 256, 0.1, 2.0
# The gradient of a mean is about minus the sum of its effects'. So its squared correlations with the other gradients
# add up to nearly 1, and must exceed those of a usual coordinate by this much.
LEAST_SHARED = 0.3
# The two tails of a hyperparameter may be stretched by factors of 1 ± this.
MOST_SKEW = 0.9
# The precision of each coefficient's normal prior.
RIDGE = 10.0
# The fit alternates so many times between the metric and so many steps of L-BFGS.
ALTERNATIONS, STEPS = 4, 30

Centre = Callable[[np.ndarray], np.ndarray]


class Coupling(NamedTuple):
    """c, s and m are sums of `_terms` of the hyperparameters, standardised by `centre` and `spread`."""

    columns: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    # (term, coordinate), with zeros for coordinates that are left alone.
    pivot: np.ndarray
    log_scale: np.ndarray
    shift: np.ndarray
    # A standardised hyperparameter h becomes h + skew √(2 + (h - knee)²).
    skew: np.ndarray
    knee: np.ndarray

    def forward(self, v: np.ndarray) -> np.ndarray:
        h = (v[..., self.columns] - self.centre) / self.spread
        terms = _terms(h)
        y = (v - terms @ self.pivot) * np.exp(-(terms @ self.log_scale)) - terms @ self.shift
        y[..., self.columns] = _skewed(h, self.skew, self.knee)[0] * self.spread
        return y

    def backward(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """v, and log |det dy/dv|."""
        offset, flatness = y[..., self.columns] / self.spread - self.knee, 1 - self.skew**2
        h = self.knee + (offset - self.skew * np.sqrt(offset**2 + 2 * flatness)) / flatness
        terms = _terms(h)
        log_scale = terms @ self.log_scale
        v = terms @ self.pivot + (y + terms @ self.shift) * np.exp(log_scale)
        v[..., self.columns] = self.centre + h * self.spread
        return v, np.log(_skewed(h, self.skew, self.knee)[1]).sum(axis=-1) - log_scale.sum(axis=-1)

    def gradients(self, v: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Those of the log density of y, from those of v."""
        h = (v[..., self.columns] - self.centre) / self.spread
        terms = _terms(h)
        result = gradients * np.exp(terms @ self.log_scale)
        by_term = gradients @ self.pivot.T + result @ self.shift.T
        by_term += (gradients * (v - terms @ self.pivot) + 1) @ self.log_scale.T
        by_h = gradients[..., self.columns] * self.spread + (by_term[..., None] * _term_slopes(h)).sum(axis=-2)
        _, slope, bend = _skewed(h, self.skew, self.knee)
        result[..., self.columns] = (by_h - bend / slope) / (slope * self.spread)
        return result


def _skewed(h: np.ndarray, skew: np.ndarray, knee: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With its first two derivatives."""
    root = np.sqrt(2 + (h - knee) ** 2)
    return h + skew * root, 1 + skew * (h - knee) / root, 2 * skew / root**3


_PAIRS = [np.triu_indices(count, 1) for count in range(MOST_HYPERPARAMETERS + 1)]


def _beyond(h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Smooth forms of max(h - 1, 0) and then of max(-h - 1, 0), and their slopes in those arguments."""
    excess = np.concatenate([h, -h], axis=-1) - 1
    root = np.sqrt(excess**2 + 0.25)
    return (root + excess) / 2, (excess / root + 1) / 2


def _terms(h: np.ndarray) -> np.ndarray:
    """1, the hyperparameters, their tails, and their products.

    So each tail goes on at the slope of its last draws, whether a funnel there keeps narrowing or has levelled off.
    """
    products = np.multiply(*(h.take(side, axis=-1) for side in _PAIRS[h.shape[-1]]))
    return np.concatenate([np.ones((*h.shape[:-1], 1)), h, _beyond(h)[0], products], axis=-1)


def _term_slopes(h: np.ndarray) -> np.ndarray:
    """(..., term, hyperparameter)."""
    count = h.shape[-1]
    (first, second), own = _PAIRS[count], np.eye(count)
    linear = np.broadcast_to(np.eye(count + 1, count, -1), (*h.shape[:-1], count + 1, count))
    tails = _beyond(h)[1][..., None] * np.vstack([own, -own])
    products = h[..., first, None] * own[second] + h[..., second, None] * own[first]
    return np.concatenate([linear, tails, products], axis=-2)


def hyperparameters(points: Sloped, free: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the `free` coordinates: the scales, on which the size of the gradient depends, and the means of their effects.

    Scales are found by forward selection. A squared correlation is the product of those in two independent parts, so
    chance is as likely to make it negative.
    """
    ndim, scales = len(free), np.empty(0, int)
    values = points.offsets * free, np.log(points.gradients**2 + 1e-300)
    parts = [[_unit_columns(each[rows]) for each in values] for rows in (held_out, ~held_out)]
    is_other = np.isin(np.arange(ndim), np.linspace(0, ndim - 1, MOST_COLUMNS).astype(int))
    while len(scales) < MOST_HYPERPARAMETERS:
        explained = np.multiply(*(x.T @ sizes[:, is_other] for x, sizes in parts)).sum(axis=1)
        explained += np.multiply(*((x * sizes).sum(axis=0) for x, sizes in parts)) * ~is_other
        if not explained.max() > LEAST_EXPLAINED + CHANCE_MARGIN * max(0, -explained.min()):
            break
        scales = np.append(scales, explained.argmax())
        for part in parts:
            direction = _unit_columns(part[0][:, scales[-1:]])
            part[:] = [each - direction @ (direction.T @ each) for each in part]

    gradients = (_unit_columns(points.gradients[rows]) for rows in (held_out, ~held_out))
    shared = (np.multiply(*(each.T @ each[:, is_other] for each in gradients)).sum(axis=1) - is_other) / is_other.mean()
    shared[scales], shared[~free] = 0, 0
    means = np.argsort(-shared)[: min(len(scales), MOST_HYPERPARAMETERS - len(scales))]
    return scales, means[shared[means] > max(0, np.median(shared)) + LEAST_SHARED]


def _unit_columns(values: np.ndarray) -> np.ndarray:
    values = values - values.mean(axis=0)
    return values / np.maximum(np.linalg.norm(values, axis=0), 1e-100)


def fit_coupling(
    v: np.ndarray,
    gradients: np.ndarray,
    scales: np.ndarray,
    means: np.ndarray,
    free: np.ndarray,
    centred: Centre,
    factor: Factor,
    earlier: Coupling | None,
) -> Coupling:
    """From draws and their gradients, starting from the `earlier` fit and its metric `factor`.

    Once draws lie far down a funnel, the optimiser would get nowhere from the identity.
    """
    from scipy.optimize import minimize

    loss = _Divergence(v, gradients, scales, means, free, centred)
    values = loss.values_near(earlier) if earlier else np.zeros(loss.size)
    for _ in range(ALTERNATIONS):
        coupling = loss.coupling(values)
        points = Sloped(centred(coupling.forward(v)), centred(coupling.gradients(v, gradients)))
        factor = fitted(factor, points, np.arange(len(v)) >= 0.75 * len(v))
        values = minimize(loss, values, (factor,), "L-BFGS-B", jac=True, options={"maxfun": STEPS}).x
    return loss.coupling(values)


class _Divergence:
    """The mean of |z + g|² over the draws, in whitened coordinates, as a function of the coupling's coefficients."""

    def __init__(
        self,
        v: np.ndarray,
        gradients: np.ndarray,
        scales: np.ndarray,
        means: np.ndarray,
        free: np.ndarray,
        centred: Centre,
    ) -> None:
        self.v, self.gradients, self.centred = v, gradients, centred
        self.columns = columns = np.append(means, scales)
        self.mean, self.spread = v.mean(axis=0), v.std(axis=0)
        self.h = (v - self.mean)[:, columns] / self.spread[columns]
        self.terms, self.term_slopes = _terms(self.h), _term_slopes(self.h)
        # The pivot is linear in the means. Constant terms of s and m would only do the metric's work.
        self.moved, term = free & ~np.isin(np.arange(len(free)), columns), np.arange(self.terms.shape[1])[:, None]
        self.is_fitted = np.array([term <= len(means), term > 0, term > 0]) & self.moved
        # The optimiser's variables are the coefficients over these units. Stiff coordinates get small ones.
        units = np.array([self.spread, np.ones(len(free)), self.spread])[:, None]
        self.units = np.broadcast_to(units, self.is_fitted.shape)[self.is_fitted]
        self.size = self.units.size + 2 * len(columns)
        # The pivot may lie far off.
        self.ridge = np.broadcast_to(RIDGE / len(v) * (term > 0), self.is_fitted.shape)[self.is_fitted]

    def coupling(self, values: np.ndarray) -> Coupling:
        pivot, log_scale, shift = coefficients = np.zeros(self.is_fitted.shape)
        coefficients[self.is_fitted] = values[: self.units.size] * self.units
        pivot[0] += self.mean * self.moved
        skew, knee = values[self.units.size :].reshape(2, -1)
        place = self.columns, self.mean[self.columns], self.spread[self.columns]
        return Coupling(*place, pivot, log_scale, shift, MOST_SKEW * np.tanh(skew), knee)

    def values_near(self, other: Coupling) -> np.ndarray:
        """By least squares at the draws, since its hyperparameters are standardised otherwise, or are others."""
        terms = _terms((self.v[:, other.columns] - other.centre) / other.spread)
        pivot, log_scale, shift = coefficients = np.zeros(self.is_fitted.shape)
        linear = self.is_fitted[0].any(axis=1)
        pivot[linear] = np.linalg.lstsq(self.terms[:, linear], terms)[0] @ other.pivot
        pivot[0] -= self.mean * other.pivot.any(axis=0)
        log_scale[:], shift[:] = np.linalg.lstsq(self.terms, terms)[0] @ np.array([other.log_scale, other.shift])
        shift *= np.exp(log_scale[0])
        return np.append(coefficients[self.is_fitted] / self.units, np.zeros(2 * len(self.columns)))

    def __call__(self, values: np.ndarray, factor: Factor) -> tuple[float, np.ndarray]:
        """With its gradient, by the chain rule through `Coupling.forward` and `Coupling.gradients`."""
        coupling, columns, terms, g = self.coupling(values), self.columns, self.terms, self.gradients
        y, g_y = coupling.forward(self.v), coupling.gradients(self.v, g)
        residual = factor.whitened(self.centred(y)) + factor.white_gradients(g_y)
        by_y, by_g = self.centred(factor.inverse().coloured(residual)), factor.coloured(residual)

        _, slope, bend = _skewed(self.h, coupling.skew, coupling.knee)
        by_own = by_g[:, columns] / (slope * coupling.spread)
        by_term = (self.term_slopes * by_own[:, None]).sum(axis=2)
        by_c = -by_y * np.exp(-(terms @ coupling.log_scale)) - g * (by_term @ coupling.log_scale)
        by_s = (by_g + by_term @ coupling.shift) * g_y - by_y * (y + terms @ coupling.shift)
        by_coefficient = [
            terms.T @ by_c + by_term.T @ g,
            terms.T @ by_s + by_term.T @ (g * (self.v - terms @ coupling.pivot) + 1),
            by_term.T @ g_y - terms.T @ by_y,
        ]

        # The skew's two derivatives are taken by a complex step.
        by_h, by_skew = g_y[:, columns] * slope * coupling.spread + bend / slope, []
        skew, knee = values[self.units.size :].reshape(2, -1)
        for to_skew, to_knee in 1e-20j * np.eye(2):
            skewed, slope, bend = _skewed(self.h, MOST_SKEW * np.tanh(skew + to_skew), knee + to_knee)
            change = by_y[:, columns] * skewed * coupling.spread
            change += by_g[:, columns] * (by_h - bend / slope) / (slope * coupling.spread)
            by_skew.append(1e20 * change.imag.sum(axis=0))

        gradient = np.append(np.array(by_coefficient)[self.is_fitted] * self.units, by_skew) / len(y)
        pull = np.append(self.ridge, np.full(2 * len(columns), 1 / len(y))) * values
        return float((residual**2).sum() / len(y) + pull @ values), 2 * (gradient + pull)
