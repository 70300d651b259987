"""BFGS from many starts at once: one batch of evaluations holds whatever each climb needs next.

scipy's optimisers take one start at a time and keep their state to themselves. That would be slow for a vectorized
likelihood, and would allow no checkpoint on the way.
"""

from dataclasses import dataclass

import numpy as np

from ptmpi.estimators.factor import Factor
from ptmpi.model import Model
from ptmpi.search import limited_memory
from ptmpi.search.objective import Objective, Routine
from ptmpi.search.optima import LEVEL
from ptmpi.search.rows import Rows

# Lengths are in units of the prior's spread. A bound's margin begins at about MARGIN_START.
LONGEST_STEP, MARGIN_START = 1.5, 1.6
LINE_TRIES = 10
# A line's first try promises at most this many times the last gain, which saves tries that overshoot.
GAIN_GROWTH = 3.0
# A climb has converged when two steps in a row have each gained, and promised, less than this many nats.
LEAST_GAIN = 0.002
MOST_RESTARTS = 2
# Below this noise, forward differences over a thousandth of a standard deviation serve. Above it they are central.
SMOOTH = 1e-6


def covariance_of(factor: Factor, model: Model) -> np.ndarray:
    """In the form in which a climb holds it."""
    if limited_memory.is_limited(model):
        return limited_memory.blank_memory(factor.deviations() ** 2)
    if not factor.axes.size:
        return np.diag(factor.widths**2)
    root = factor.axes * factor.scales * factor.widths[:, None]
    return root @ root.T


def _are_limited(covariances: np.ndarray) -> bool:
    return covariances.shape[1] != covariances.shape[2]


def variances_of(covariances: np.ndarray) -> np.ndarray:
    return covariances[:, 0] if _are_limited(covariances) else np.diagonal(covariances, axis1=1, axis2=2)


@dataclass
class Climbs(Rows):
    """Climbs under way, one row each. A climb tries lengths along a line, and measures its slope at the last."""

    v: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    # The estimate of minus the inverse Hessian, as a matrix or a limited memory; and the diagonal of its inverse.
    covariance: np.ndarray
    curvature: np.ndarray
    # The mode from which the start was derived, or -1. A return to it is no independent arrival.
    parent: np.ndarray
    # How many climbs had been started, with this one.
    number: np.ndarray
    # The line: the length to try next, and the best so far (0 while nowhere is higher) with its value.
    direction: np.ndarray
    length: np.ndarray
    best_length: np.ndarray
    best_value: np.ndarray
    # Whether the next try also measures the slope, in the hope that it is the line's last.
    measuring: np.ndarray
    tries: np.ndarray
    small_gains: np.ndarray
    steps: np.ndarray
    restarts: np.ndarray

    @classmethod
    def start(
        cls,
        v: np.ndarray,
        parent: np.ndarray,
        number: np.ndarray,
        covariance: np.ndarray,
        top: float,
        objective: Objective,
        noise: float,
    ) -> Routine["Climbs"]:
        """`top` is the value that a peak is expected to have. It sets the first step's length (Polyak 1969)."""
        value, slope = yield from objective.values_and_slopes(
            v, np.full(v.shape, np.clip(noise, SMOOTH, LONGEST_STEP / 4)), noise > SMOOTH
        )
        count, curvature = len(v), 1 / variances_of(covariance)
        line = np.zeros(v.shape), *np.zeros((3, count)), np.zeros(count, bool)
        climbs = cls(v, value, slope, covariance, curvature, parent, number, *line, *np.zeros((4, count), int))
        climbs._aim(np.arange(count), objective, 2 * np.maximum(top - value, v.shape[1]))
        return climbs.take(np.isfinite(value))

    @property
    def running(self) -> np.ndarray:
        # On a quadratic, BFGS needs a step for each parameter. Curved ridges take several times that.
        return (self.small_gains < 2) & (self.steps < 4 * (15 + self.v.shape[1]))

    def stop(self, chosen: np.ndarray) -> None:
        self.small_gains[chosen] = 2

    def advance(self, objective: Objective, noise: float) -> Routine[None]:
        """One batch: the next point on each line, with its slope if the climb expects to move there."""
        running = self.running
        measuring = np.flatnonzero(running & self.measuring)
        rows = np.concatenate([measuring, np.flatnonzero(running & ~self.measuring)])
        tried = self.length[rows]
        v = self.v[rows] + tried[:, None] * self.direction[rows]
        reached, slope = yield from objective.values_and_slopes(v, self._differences(measuring, noise), noise > SMOOTH)
        near_top = self._follow_line(rows, reached, objective)
        if len(higher := np.flatnonzero(reached[: len(measuring)] > self.value[measuring])):
            moved = rows[higher]
            gain, quick = reached[higher] - self.value[moved], near_top[higher] & (self.tries[moved] <= 2)
            self._move(moved, v[higher], reached[higher], max(LEAST_GAIN, noise))
            self._update(moved, tried[higher], slope[higher])
            self._aim(moved, objective, GAIN_GROWTH * np.maximum(gain, LEVEL))
            # Where the last line was easy, the first try may do, which saves a batch.
            self.measuring[moved] = quick
        self.stop(self.tries >= LINE_TRIES + 2 * self.measuring)

    def restart(self, slope: np.ndarray, covariance: np.ndarray, objective: Objective) -> None:
        """Set one climb going again, with a measured slope and covariance in place of its own."""
        self.slope[0], self.covariance[0], self.small_gains[0], self.steps[0] = slope, covariance, 0, 0
        if _are_limited(self.covariance):
            self.curvature[0] = 1 / covariance[0]
        else:
            self.curvature[0] = np.linalg.pinv(covariance, rcond=1e-30, hermitian=True).diagonal()
        self.restarts[0] += 1
        self._aim(np.zeros(1, int), objective)

    def _differences(self, rows: np.ndarray, noise: float) -> np.ndarray:
        """Steps of √noise standard deviations balance the error from noise against that from curvature."""
        relative = np.sqrt(max(noise, SMOOTH))
        return np.clip(
            relative / np.sqrt(self.curvature[rows]), 1e-13, min(relative, LONGEST_STEP / 4) if noise > SMOOTH else 1e-4
        )

    def _aim(self, rows: np.ndarray, objective: Objective, most_promise: np.ndarray | float = np.inf) -> None:
        """Lay a new line for climbs whose slope is fresh. Those for which it does not rise have ended."""
        v, slope = self.v[rows], self.slope[rows]
        direction = self._times_covariance(rows, slope)
        # A coordinate goes deeper into a bound's margin only on its own slope, and is not dragged there by others.
        direction[objective.bounded & (np.abs(v) > MARGIN_START) & (direction * v > 0) & (slope * v < 0)] = 0
        self.direction[rows], self.measuring[rows], self.tries[rows] = direction, False, 0
        promise = self._promise(rows)
        self.length[rows] = np.fmin(np.fmin(1, most_promise / promise), self._longest(rows, objective))
        self.best_length[rows], self.best_value[rows] = 0, self.value[rows]
        self.stop(rows[~(promise > 0)])

    def _promise(self, rows: np.ndarray) -> np.ndarray:
        """The rise along each line, for a length of 1 at its present slope."""
        return (self.direction[rows] * self.slope[rows]).sum(axis=1)

    def _longest(self, rows: np.ndarray, objective: Objective) -> np.ndarray:
        # Deep in a margin the slope all but vanishes, so a climb that leapt there would not come back.
        v, direction = self.v[rows], self.direction[rows]
        free = np.maximum(LONGEST_STEP, np.abs(v) / 2)
        toward_bound = np.where(direction > 0, np.isfinite(objective.space.high), np.isfinite(objective.space.low))
        return (np.where(toward_bound, LONGEST_STEP, free) / np.abs(direction)).min(axis=1)

    def _follow_line(self, rows: np.ndarray, reached: np.ndarray, objective: Objective) -> np.ndarray:
        """Take in the values `reached`, and choose the next lengths. Returns which tries were near the line's top."""
        tried, found_before, higher = self.length[rows], self.best_length[rows] > 0, reached > self.best_value[rows]
        self.best_length[rows[higher]], self.best_value[rows[higher]] = tried[higher], reached[higher]
        # The top of the parabola through the two values, as a multiple of the length tried.
        shortfall = 1 - (reached - self.value[rows]) / (tried * self._promise(rows))
        factor = np.where(np.isfinite(reached), np.clip(0.5 / np.maximum(shortfall, 1e-9), 0.01, 4), 0.25)
        length = np.minimum(tried * factor, self._longest(rows, objective))
        overshot = found_before & ~higher
        self.length[rows] = np.where(overshot, self.best_length[rows], length)
        self.tries[rows] += 1
        near_top = ~(np.abs(np.log(length / tried)) > 0.5)
        self.measuring[rows] = overshot | (higher & (near_top | (self.tries[rows] >= LINE_TRIES)))
        return near_top

    def _move(self, rows: np.ndarray, v: np.ndarray, value: np.ndarray, least_gain: float) -> None:
        small = (value - self.value[rows] < least_gain) & (self._promise(rows) < 2 * least_gain)
        self.small_gains[rows] = (self.small_gains[rows] + 1) * small
        self.v[rows], self.value[rows] = v, value
        self.steps[rows] += 1

    def _update(self, rows: np.ndarray, length: np.ndarray, slope: np.ndarray) -> None:
        """The BFGS update for the new `slope`, with Powell's damping where it fell by much less than expected."""
        length, old = length[:, None], self.slope[rows]
        step, change, expected = length * self.direction[rows], old - slope, length * old
        self.slope[rows] = slope
        foreseen, found = ((step * values).sum(axis=1, keepdims=True) for values in (expected, change))
        trust = np.where(found < 0.2 * foreseen, 0.8 * foreseen / (foreseen - found), 1)
        change = trust * change + (1 - trust) * expected
        if _are_limited(self.covariance):
            for row, own_step, fall in zip(rows.tolist(), step, change, strict=True):
                limited_memory.remember(self.covariance[row], own_step, fall)
            self.curvature[rows] = 1 / self.covariance[rows, 0]
            return
        found = (step * change).sum(axis=1, keepdims=True)
        image = self._times_covariance(rows, change)
        half = step * (1 + (image * change).sum(axis=1, keepdims=True) / found) / (2 * found) - image / found
        curvature = self.curvature[rows] + change**2 / found - expected**2 / foreseen
        sound = np.isfinite(half + curvature).all(axis=1)
        rows, pair = rows[sound], np.stack([step, half], axis=1)[sound]
        self.curvature[rows] = np.maximum(curvature[sound], 1e-6 * self.curvature[rows])
        for row, vectors, crossed in zip(rows.tolist(), pair.swapaxes(1, 2), pair[:, [1, 0]], strict=True):
            self.covariance[row] += vectors @ crossed

    def _times_covariance(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Row by row, since with many parameters a copy of the matrices would cost more than the products."""
        times = limited_memory.times_covariance if _are_limited(self.covariance) else np.matmul
        products = [times(self.covariance[row], vector) for row, vector in zip(rows.tolist(), vectors, strict=True)]
        return np.reshape(products, vectors.shape)
