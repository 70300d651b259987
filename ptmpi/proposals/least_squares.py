"""Fits a transport map to the posterior's values, where regression on draws sees only their positions.

It minimises the variance of log p - log q, where q is the standard normal law carried back through the map. The noise
of this fit shrinks with that variance, so near a good fit it needs far fewer points than maximum likelihood does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ptmpi.proposals.limits import LEAST_GAIN
from ptmpi.proposals.margins import Margins
from ptmpi.proposals.transport import Transport
from ptmpi.proposals.triangular import MOST_LOG_SCALE

# The fit ends when this many iterations have not improved the held-out score by `LEAST_GAIN` nats.
PATIENCE = 10


class Values(NamedTuple):
    """Distinct points, the log posterior there up to a constant, and weights that sum to 1."""

    u: np.ndarray
    log_target: np.ndarray
    weight: np.ndarray


def misfit(log_ratio: np.ndarray, weight: np.ndarray) -> float:
    """The mean of log p/q plus half its variance. Up to a constant, it is log E[p/q] to second order."""
    mean = weight @ log_ratio
    return float(np.nan_to_num(mean + weight @ _huber(log_ratio - mean)[0], nan=np.inf, posinf=np.inf))


def _huber(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Half the square near zero and linear far out, so that no stray point decides a fit; and its slope."""
    root = np.sqrt(1 + residuals**2)
    return root - 1, residuals / root


def fitted_to_values(transport: Transport, train: Values, held_out: Values, added: float) -> Transport:
    """With the linear features, those that the map already uses, and the `added` most promising of the others."""
    from scipy.optimize import minimize

    start = transport.triangular
    assert start is not None
    loss, judge = _Loss(transport, train), _Loss(transport, held_out)
    residuals, earlier = transport.residuals, start.earlier[:, None]
    shape = np.vstack([residuals.skew, np.log(residuals.power)]) if residuals else np.zeros((2, len(start.centre)))
    free = (np.stack([start.is_linear, start.last < 0], axis=1)[..., None] & earlier) | (start.coefficients != 0)
    others = np.stack([np.ones_like(start.is_linear), start.is_linear], axis=1)[..., None] & earlier & ~free
    # The score test: a coefficient's slope, squared, over its information.
    slopes = loss.with_gradient(start.coefficients, shape)[1][0]
    promise = np.where(others, slopes**2 / (loss.features.T**2 @ loss.information).reshape(slopes.shape), -1)
    free.flat[np.argsort(-promise, axis=None)[: int(min(added, others.sum()))]] = True
    coordinates = _Whitened(start.coefficients, shape, free, loss)

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = loss.with_gradient(*coordinates.expanded(theta))
        return value, coordinates.gradient(*slopes)

    def look(theta: np.ndarray) -> None:
        tried.append((misfit(judge.log_ratio(*coordinates.expanded(theta)), held_out.weight), theta.copy()))
        scores = [score for score, _ in tried]
        if len(scores) > PATIENCE and min(scores) > min(scores[:-PATIENCE]) - LEAST_GAIN:
            raise StopIteration

    tried: list[tuple[float, np.ndarray]] = []
    look(origin := np.zeros(coordinates.size))
    minimize(objective, origin, jac=True, method="L-BFGS-B", callback=look)
    coefficients, (skew, log_power) = coordinates.expanded(min(tried, key=lambda trial: trial[0])[1])
    residuals = Margins.shaping(np.exp(log_power), skew)
    return replace(transport, triangular=start.with_coefficients(coefficients), residuals=residuals)


class _Loss:
    """As a function of the triangular map's coefficients, and of each residual's skew and log power.

    With e = (s - a) exp(-b), t = power asinh(e) - skew and z = sinh(t), a coordinate adds to log q
    -z² / 2 + log cosh(t) + log(power) - log(1 + e²) / 2 - b.
    """

    def __init__(self, transport: Transport, values: Values) -> None:
        assert transport.triangular is not None
        v, log_jacobian = transport.before_triangular.forward(values.u)
        self.s = transport.triangular.standardised(v)
        self.features, self.weight = transport.triangular.features(self.s), values.weight
        self.log_target = values.log_target - log_jacobian
        self.log_target = self.log_target - self.weight @ self.log_target

    def log_ratio(self, coefficients: np.ndarray, shape: np.ndarray) -> np.ndarray:
        ndim, (skew, log_power) = self.s.shape[1], shape
        both = self.features @ coefficients.reshape(-1, 2 * ndim)
        log_scale = both[:, ndim:].clip(-MOST_LOG_SCALE, MOST_LOG_SCALE)
        self.inverse_scale = np.exp(-log_scale)
        self._e = e = (self.s - both[:, :ndim]) * self.inverse_scale
        self._root = np.sqrt(1 + e * e)
        self._angle = np.log(np.abs(e) + self._root) * np.copysign(np.exp(log_power), e)
        rising = np.exp(self._angle - skew)
        self._z, self._cosh = (rising - 1 / rising) / 2, (rising + 1 / rising) / 2
        terms = np.log(self._cosh / self._root) - self._z**2 / 2 - log_scale
        return self.log_target - terms @ np.ones(ndim) - log_power.sum()

    @property
    def information(self) -> np.ndarray:
        """Each point's about each a and b, as last evaluated. For a normal law it is exp(-2b) and 2."""
        return np.hstack([self.inverse_scale**2, np.full(self.s.shape, 2.0)]) * self.weight[:, None]

    def with_gradient(self, coefficients: np.ndarray, shape: np.ndarray) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
        log_ratio, weight = self.log_ratio(coefficients, shape), self.weight
        mean = weight @ log_ratio
        penalty, slope = _huber(log_ratio - mean)
        # Derivatives: of the loss by each point's log q, and of log q by t and by e.
        by_log_q = -weight * (slope - weight @ slope)
        by_t = self._z / self._cosh - self._z * self._cosh
        by_e = (by_t * np.exp(shape[1]) - self._e / self._root) / self._root
        by_sums = np.hstack([-by_e * self.inverse_scale, -by_e * self._e - 1]) * by_log_q[:, None]
        by_shape = np.array([-by_log_q @ by_t, by_log_q @ (by_t * self._angle + 1)])
        return weight @ penalty, (
            (self.features.T @ by_sums).reshape(coefficients.shape),
            by_shape,
        )


class _Whitened:
    """Changes to the `free` coefficients and the shapes, in units that make the loss nearly round."""

    def __init__(self, coefficients: np.ndarray, shape: np.ndarray, free: np.ndarray, loss: _Loss) -> None:
        self._coefficients, self._shape, ndim, information = coefficients, shape, free.shape[2], loss.information
        self._blocks, self.size = [], 0
        for kind, column in np.ndindex(2, ndim):
            rows = np.flatnonzero(free[:, kind, column])
            design = loss.features[:, rows] * np.sqrt(information[:, kind * ndim + column, None])
            gram = design.T @ design
            whiten = np.linalg.inv(np.linalg.cholesky(gram + 1e-10 * np.diag(gram.diagonal())))
            self._blocks.append(((rows, kind, column), slice(self.size, self.size + len(rows)), whiten))
            self.size += len(rows)
        self.size += 2 * ndim

    def expanded(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coefficients = self._coefficients.copy()
        for where, part, whiten in self._blocks:
            coefficients[where] += theta[part] @ whiten
        return coefficients, self._shape + theta[-self._shape.size :].reshape(2, -1) / 2

    def gradient(self, by_coefficient: np.ndarray, by_shape: np.ndarray) -> np.ndarray:
        return np.concatenate([whiten @ by_coefficient[where] for where, _, whiten in self._blocks] + [*by_shape / 2])
