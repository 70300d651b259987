"""BFGS for many scouts at once: one batch of evaluations holds whatever each of them needs next.

scipy's optimisers take one start at a time and keep their state to themselves, which would leave
ranks idle and allow no checkpoint on the way.
"""

from dataclasses import dataclass

import numpy as np

from ptmpi.search.modes import Modes
from ptmpi.search.terrain import Terrain

LONGEST_STEP = 1.5
LINE_TRIES = 10
# In units of the prior's spread.
EDGE, FAR_OUT = 1.6, 3.0
# A scout has arrived when this many steps in a row have each gained, and promised, less than this many nats.
CALM_STEPS, CALM_GAIN = 2, 0.001
# Of the greatest curvature to the least. BFGS is slow to widen a direction that it has taken for narrow.
MOST_BORROWED_RATIO = 1000.0


@dataclass
class Wave:
    """Scouts under way, one row each. A scout tries lengths along a line, and measures its slope at the last."""

    v: np.ndarray
    height: np.ndarray
    slope: np.ndarray
    # The estimate of minus the inverse Hessian, and the diagonal of its inverse.
    covariance: np.ndarray
    stiffness: np.ndarray
    # The line: the length to try next, and the best so far (0 while nowhere is higher) with its height.
    direction: np.ndarray
    length: np.ndarray
    best_length: np.ndarray
    best_height: np.ndarray
    # Whether the next try should be the line's last.
    measuring: np.ndarray
    tries: np.ndarray
    calm: np.ndarray
    steps: np.ndarray
    restarts: np.ndarray

    @classmethod
    def launch(cls, v: np.ndarray, modes: Modes, terrain: Terrain) -> "Wave":
        (count, ndim), (height, slope) = v.shape, terrain.probe(v, np.full(v.shape, 1e-6))
        shape = np.tile(np.eye(ndim), (count, 1, 1)), np.ones(v.shape)
        line = np.zeros(v.shape), *np.zeros((3, count)), np.zeros(count, bool)
        wave = cls(v, height, slope, *shape, *line, *np.zeros((4, count), int))
        if len(modes.mean):
            wave._borrow_shapes(modes, terrain)
        wave._aim(np.arange(count), terrain)
        return wave.without(~np.isfinite(height))

    def _borrow_shapes(self, modes: Modes, terrain: Terrain) -> None:
        """Start from the nearest known mode's shape, which shortens climbs. Its size would mislead far from it."""
        for row, mode in enumerate(modes.foreseen(terrain.charted(self.v), terrain.chart).argmax(axis=0)):
            axes, precision = modes.axes[mode], modes.precision[mode]
            precision = np.minimum(precision / precision.min(), MOST_BORROWED_RATIO)
            self.covariance[row], self.stiffness[row] = axes / precision @ axes.T, axes**2 @ precision

    def take(self, chosen: np.ndarray | int) -> "Wave":
        return Wave(**{name: values[chosen] for name, values in vars(self).items()})

    def without(self, unwanted: np.ndarray) -> "Wave":
        return self.take(~unwanted) if unwanted.any() else self

    @property
    def climbing(self) -> np.ndarray:
        return (self.calm < CALM_STEPS) & (self.steps < 60 + 6 * self.v.shape[1])

    @property
    def at_peak(self) -> bool:
        """Of one scout: whether it stopped on level ground, rather than at a wall or for lack of steps."""
        return bool(self.calm >= CALM_STEPS and (self.slope**2 / self.stiffness).sum() < 0.1)

    @property
    def runaway_columns(self) -> np.ndarray:
        """Of one scout. Down a funnel's neck the density rises without end, and walkers sent there would stick."""
        # A scout that stalls again and again may be in one before it is far out.
        far = np.flatnonzero((np.abs(self.v) > FAR_OUT - 0.3 * self.restarts) & (not self.at_peak))
        return far[np.argsort(-np.abs(self.v[far]))]

    def climb(self, terrain: Terrain) -> None:
        """One batch: the next point on each scout's line, with its slope if the scout expects to move there."""
        climbing = self.climbing
        measuring = np.flatnonzero(climbing & self.measuring)
        rows = np.concatenate([measuring, np.flatnonzero(climbing & ~self.measuring)])
        tried = self.length[rows]
        v = self.v[rows] + tried[:, None] * self.direction[rows]
        reached, slope = terrain.probe(v, self._differences(measuring))
        self._follow_line(rows, reached, terrain)
        if len(higher := np.flatnonzero(reached[: len(measuring)] > self.height[measuring])):
            moved = rows[higher]
            self._move(moved, v[higher], reached[higher])
            self._learn(moved, tried[higher], slope[higher])
            self._aim(moved, terrain)
        self.calm[self.tries >= LINE_TRIES + 2 * self.measuring] = CALM_STEPS

    def climb_on(self, row: int, covariance: np.ndarray, terrain: Terrain) -> bool:
        """Set a scout going again if a measured `covariance` shows that its own had stopped it short."""
        if self.restarts[row] >= 2 or self.slope[row] @ covariance @ self.slope[row] < 0.2:
            return False
        self.covariance[row], self.calm[row], self.steps[row] = covariance, 0, 0
        self.stiffness[row] = np.linalg.pinv(covariance, rcond=1e-30, hermitian=True).diagonal()
        self.restarts[row] += 1
        rows = np.array([row])
        self.slope[rows] = terrain.probe(self.v[rows], self._differences(rows))[1]
        self._aim(rows, terrain)
        return True

    def _differences(self, rows: np.ndarray) -> np.ndarray:
        return np.clip(1e-3 / np.sqrt(self.stiffness[rows]), 1e-13, 1e-4)

    def _aim(self, rows: np.ndarray, terrain: Terrain) -> None:
        """Lay a new line for scouts whose slope is fresh. Those for which it does not rise have arrived."""
        v, slope = self.v[rows], self.slope[rows]
        direction = self._times_covariance(rows, slope)
        # A coordinate goes deeper into a bound's edge only on its own slope, and is not dragged there by others.
        direction[terrain.bounded & (np.abs(v) > EDGE) & (direction * v > 0) & (slope * v < 0)] = 0
        self.direction[rows], self.measuring[rows], self.tries[rows] = direction, False, 0
        self.length[rows] = np.minimum(1, self._longest(rows, terrain))
        self.best_length[rows], self.best_height[rows] = 0, self.height[rows]
        self.calm[rows[~(self._promise(rows) > 0)]] = CALM_STEPS

    def _promise(self, rows: np.ndarray) -> np.ndarray:
        """The rise along each line, for a length of 1 at its present slope."""
        return (self.direction[rows] * self.slope[rows]).sum(axis=1)

    def _longest(self, rows: np.ndarray, terrain: Terrain) -> np.ndarray:
        # Past a bound's edge the slope all but vanishes, so a scout that leapt there would not come back.
        direction = self.direction[rows]
        room = np.clip(EDGE + 0.4 - self.v[rows] * np.sign(direction), 0.4, LONGEST_STEP)
        return (np.where(terrain.bounded, room, LONGEST_STEP) / np.abs(direction)).min(axis=1)

    def _follow_line(self, rows: np.ndarray, reached: np.ndarray, terrain: Terrain) -> None:
        """Take in the heights `reached`, and choose the next lengths."""
        tried, found_before, higher = self.length[rows], self.best_length[rows] > 0, reached > self.best_height[rows]
        self.best_length[rows[higher]], self.best_height[rows[higher]] = tried[higher], reached[higher]
        # The top of the parabola through the two heights, as a multiple of the length tried.
        shortfall = 1 - (reached - self.height[rows]) / (tried * self._promise(rows))
        factor = np.where(np.isfinite(reached), np.clip(0.5 / np.maximum(shortfall, 1e-9), 0.01, 4), 0.25)
        length = np.minimum(tried * factor, self._longest(rows, terrain))
        overshot = found_before & ~higher
        self.length[rows] = np.where(overshot, self.best_length[rows], length)
        self.tries[rows] += 1
        near_top = ~(np.abs(np.log(length / tried)) > 0.5) | (self.tries[rows] >= LINE_TRIES)
        self.measuring[rows] = overshot | (higher & near_top)

    def _move(self, rows: np.ndarray, v: np.ndarray, height: np.ndarray) -> None:
        calm = (height - self.height[rows] < CALM_GAIN) & (self._promise(rows) < 2 * CALM_GAIN)
        self.calm[rows] = (self.calm[rows] + 1) * calm
        self.v[rows], self.height[rows] = v, height
        self.steps[rows] += 1

    def _learn(self, rows: np.ndarray, length: np.ndarray, slope: np.ndarray) -> None:
        """The BFGS update for the new `slope`, with Powell's damping where it fell by much less than expected."""
        length, old = length[:, None], self.slope[rows]
        step, change, expected = length * self.direction[rows], old - slope, length * old
        self.slope[rows] = slope
        foreseen, found = ((step * values).sum(axis=1, keepdims=True) for values in (expected, change))
        trust = np.where(found < 0.2 * foreseen, 0.8 * foreseen / (foreseen - found), 1)
        change = trust * change + (1 - trust) * expected
        found = (step * change).sum(axis=1, keepdims=True)
        image = self._times_covariance(rows, change)
        half = step * (1 + (image * change).sum(axis=1, keepdims=True) / found) / (2 * found) - image / found
        stiffness = self.stiffness[rows] + change**2 / found - expected**2 / foreseen
        sound = np.isfinite(half + stiffness).all(axis=1)
        rows, pair = rows[sound], np.stack([step, half], axis=1)[sound]
        self.stiffness[rows] = np.maximum(stiffness[sound], 1e-6 * self.stiffness[rows])
        for row, vectors, crossed in zip(rows.tolist(), pair.swapaxes(1, 2), pair[:, [1, 0]], strict=True):
            self.covariance[row] += vectors @ crossed

    def _times_covariance(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Scout by scout, since with many parameters a copy of the matrices would cost more than the products."""
        return np.array([self.covariance[row] @ vector for row, vector in zip(rows.tolist(), vectors, strict=True)])
