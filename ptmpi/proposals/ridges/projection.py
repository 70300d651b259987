"""Places points along a ridge by a map, and across it by Newton's method and Laplace's approximation.

Where networks misplace a ridge by many times its width, none of their draws lands on it. Newton's method still finds
it from there. So these points need the networks to be right only along the ridge, where the posterior is broad.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ptmpi.core.points import Points
from ptmpi.proposals.ridges.autoregressive import Autoregressive, wrapped
from ptmpi.transforms import LOG_SQRT_2PI, Reparameterisation

# Newton's method ends with a step shorter than this many standard deviations, or gives up after so many steps.
# Few points need many, but those are in the far tails, where walkers stay longest.
LAST_STEP, MOST_STEPS = 3, 16

# Positions that are NaN come back infeasible, at no cost.
Evaluate = Callable[[np.ndarray], Points]


class Laplace(NamedTuple):
    """For each point, a normal law of its thin coordinates. Its widths are NaN where no peak was found."""

    mean: np.ndarray
    axes: np.ndarray
    widths: np.ndarray

    def log_density(self, scores: np.ndarray) -> np.ndarray:
        return -(scores**2 / 2 + np.log(self.widths) + LOG_SQRT_2PI).sum(axis=1)


class Projection:
    """A proposal for prior × likelihood^β. No point's bits depend on another point.

    Scores z for the map may come in rows, as (row, replica, d). All else has one entry for each point.
    """

    def __init__(
        self, networks: Autoregressive, space: Reparameterisation, evaluate: Evaluate, beta: np.ndarray | float
    ) -> None:
        self._networks, self._space, self._evaluate, self._beta = networks, space, evaluate, beta
        self._columns = [each.column for each in networks.thin]
        self._periods = [each.period for each in networks.thin]
        # Thin coordinates are measured in these, which are also the steps of finite differences.
        self._units = np.array([each.width for each in networks.thin])

    def draw(self, z: np.ndarray, noise: np.ndarray, wanted: np.ndarray) -> tuple[Points, np.ndarray]:
        """Points, infeasible where there is none, and their log density given the start that z makes."""
        start, log_along = self._networks.placed(z)
        laplace, scores = self._laplace(start, wanted), noise[:, : len(self._columns)]
        u, offsets = laplace.mean, _times(laplace.axes, laplace.widths * scores) * self._units
        # Beyond half a turn of an angle, two draws would share one position.
        u[:, self._columns] += np.where(self._wrapped(offsets) == offsets, offsets, np.nan)
        x, log_jacobian = self._space.backward(u)
        log_across = laplace.log_density(scores) - np.log(self._units).sum()
        return self._evaluate(x), log_along.ravel() + log_across + log_jacobian

    def log_density(self, x: np.ndarray, z: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Of positions shaped like z, given a start with their own coordinates along the ridge; NaN for none."""
        u, log_jacobian = self._space.forward(x)
        start, log_along = self._networks.placed(z, kept=u)
        laplace = self._laplace(start, wanted)
        offsets = self._wrapped((u.reshape(laplace.mean.shape) - laplace.mean).take(self._columns, axis=1))
        scores = _times(laplace.axes.swapaxes(1, 2), offsets / self._units) / laplace.widths
        return (log_along + log_jacobian).ravel() + laplace.log_density(scores) - np.log(self._units).sum()

    def _laplace(self, start: np.ndarray, wanted: np.ndarray) -> Laplace:
        """About the peak that Newton's method reaches from each start, with only the thin coordinates moving."""
        u, count = start.reshape(len(wanted), -1), len(self._columns)
        axes, widths = np.zeros((len(u), count, count)), np.full((len(u), count), np.nan)
        going = wanted & np.isfinite(u).all(axis=1)
        for _ in range(MOST_STEPS):
            if not going.any():
                break
            rows, slopes, hessians = self._derivatives(u, going)
            precisions, axes[rows] = np.linalg.eigh(-hessians)
            # Far from the ridge the curvature may have the wrong sign, and its size still gives a step that climbs.
            scales = np.abs(precisions) ** -0.5
            step = _times(axes[rows].swapaxes(1, 2), slopes) * scales
            u[rows[:, None], self._columns] += _times(axes[rows], step * scales) * self._units
            is_done = ((step**2).sum(axis=1) < LAST_STEP**2) & (precisions[:, 0] > 0)
            widths[rows[is_done]], going = scales[is_done], np.zeros(len(u), bool)
            going[rows[~is_done & np.isfinite(step).all(axis=1)]] = True
        return Laplace(u, axes, widths)

    def _derivatives(self, u: np.ndarray, going: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows at which the log density has a gradient and a Hessian, and those, by differences of one unit."""
        count = len(self._columns)
        first, second = np.array(list(combinations(range(count), 2)), int).reshape(-1, 2).T
        steps, own, values = np.eye(u.shape[1])[self._columns] * self._units[:, None], np.arange(count), []
        for offset in (0, *steps, *-steps, *(steps[first] + steps[second])):
            x, log_jacobian = self._space.backward(np.where(going[:, None], u + offset, np.nan))
            values.append(self._evaluate(x).log_density(self._beta) - log_jacobian)
            going = going & np.isfinite(values[-1])
        table = np.column_stack(values)[going]
        ahead, behind, across = np.split(table[:, 1:] - table[:, :1], [count, 2 * count], axis=1)
        hessians = np.empty((len(table), count, count))
        hessians[:, own, own] = ahead + behind
        hessians[:, first, second] = hessians[:, second, first] = across - ahead[:, first] - ahead[:, second]
        is_finite = np.isfinite(hessians).all(axis=(1, 2))
        return np.flatnonzero(going)[is_finite], (ahead - behind)[is_finite] / 2, hessians[is_finite]

    def _wrapped(self, offsets: np.ndarray) -> np.ndarray:
        return np.column_stack(list(map(wrapped, offsets.T, self._periods)))


def calls_per_projection(networks: Autoregressive) -> int:
    """For one step of Newton's method, which mostly suffices, and the point that is then drawn."""
    count = len(networks.thin)
    return (count + 1) * (count + 2) // 2 + 1


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Summed in one order, however many there are."""
    return sum((matrices[:, :, k] * vectors[:, k, None] for k in range(vectors.shape[1])), np.zeros(vectors.shape))
