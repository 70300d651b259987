"""BFGS for many scouts in step, so that each stage of it is one batch of evaluations.

scipy's optimisers take one start at a time and keep their state to themselves, which would leave
ranks idle and allow no checkpoint on the way.
"""

from dataclasses import dataclass

import numpy as np

from ptmpi.kernels.scouts.terrain import Terrain

LONGEST_STEP = 1.5
LINE_TRIES = 10
# In units of the prior's spread.
EDGE, FAR_OUT = 1.6, 3.0
# A scout has arrived when this many steps in a row have each gained, and promised, less than this many nats.
CALM_STEPS, CALM_GAIN = 2, 0.001


@dataclass
class Wave:
    """Scouts under way, one row each."""

    v: np.ndarray
    height: np.ndarray
    slope: np.ndarray
    # The estimate of minus the inverse Hessian, and the diagonal of its inverse.
    covariance: np.ndarray
    stiffness: np.ndarray
    calm: np.ndarray
    steps: np.ndarray
    restarts: np.ndarray

    @classmethod
    def launch(cls, v: np.ndarray, terrain: Terrain) -> "Wave":
        (count, ndim), height = v.shape, terrain.height(v)
        slope = terrain.slope(v, height, np.full(v.shape, 1e-6))
        counters = np.zeros((3, count), int)
        wave = cls(v, height, slope, np.tile(np.eye(ndim), (count, 1, 1)), np.ones(v.shape), *counters)
        return wave.take(np.isfinite(height))

    def take(self, chosen: np.ndarray | int) -> "Wave":
        return Wave(**{name: values[chosen] for name, values in vars(self).items()})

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
        far = np.flatnonzero((np.abs(self.v) > FAR_OUT) & (not self.at_peak))
        return far[np.argsort(-np.abs(self.v[far]))]

    def climb(self, terrain: Terrain) -> None:
        """One step for each scout that has not arrived."""
        rows = np.flatnonzero(self.climbing)
        direction = np.einsum("sij,sj->si", self.covariance[rows], self.slope[rows])
        # A coordinate goes deeper into a bound's edge only on its own slope, and is not dragged there by others.
        v = self.v[rows]
        direction[terrain.bounded & (np.abs(v) > EDGE) & (direction * v > 0) & (self.slope[rows] * v < 0)] = 0
        promise = (direction * self.slope[rows]).sum(axis=1)
        length, height = _line_search(v, self.height[rows], direction, promise, terrain)
        gain = height - self.height[rows]
        calm = (gain < CALM_GAIN) & (promise < 2 * CALM_GAIN)
        self.calm[rows] = np.where(length > 0, (self.calm[rows] + 1) * calm, CALM_STEPS)
        self.steps[rows] += 1

        moved = length > 0
        rows, length, step = rows[moved], length[moved], (length[:, None] * direction)[moved]
        self.v[rows], self.height[rows] = self.v[rows] + step, height[moved]
        if len(rows):
            old = self.slope[rows]
            self._measure_slope(rows, terrain)
            self._learn(rows, step, old - self.slope[rows], length[:, None] * old)

    def climb_on(self, row: int, covariance: np.ndarray, terrain: Terrain) -> bool:
        """Set a scout going again if a measured `covariance` shows that its own had stopped it short."""
        if self.restarts[row] >= 2 or self.slope[row] @ covariance @ self.slope[row] < 0.2:
            return False
        self.covariance[row], self.calm[row], self.steps[row] = covariance, 0, 0
        self.stiffness[row] = np.linalg.pinv(covariance, rcond=1e-30, hermitian=True).diagonal()
        self.restarts[row] += 1
        self._measure_slope(np.array([row]), terrain)
        return True

    def _measure_slope(self, rows: np.ndarray, terrain: Terrain) -> None:
        differences = np.clip(1e-3 / np.sqrt(self.stiffness[rows]), 1e-13, 1e-4)
        self.slope[rows] = terrain.slope(self.v[rows], self.height[rows], differences)

    def _learn(self, rows: np.ndarray, step: np.ndarray, change: np.ndarray, expected: np.ndarray) -> None:
        """The BFGS update, with Powell's damping where the slope fell by much less than `expected`."""
        foreseen, found = ((step * values).sum(axis=1, keepdims=True) for values in (expected, change))
        trust = np.where(found < 0.2 * foreseen, 0.8 * foreseen / (foreseen - found), 1)
        change = trust * change + (1 - trust) * expected
        found = (step * change).sum(axis=1, keepdims=True)
        image = np.einsum("sij,sj->si", self.covariance[rows], change)
        half = step * (1 + (image * change).sum(axis=1, keepdims=True) / found) / (2 * found) - image / found
        stiffness = self.stiffness[rows] + change**2 / found - expected**2 / foreseen
        for row, along, across, diagonal in zip(rows, step, half, stiffness, strict=True):
            if np.isfinite(across).all() and np.isfinite(diagonal).all():
                update = along[:, None] * across
                self.covariance[row] += update + update.T
                self.stiffness[row] = np.maximum(diagonal, 1e-6 * self.stiffness[row])


def _line_search(
    v: np.ndarray, height: np.ndarray, direction: np.ndarray, promise: np.ndarray, terrain: Terrain
) -> tuple[np.ndarray, np.ndarray]:
    """How far each scout goes along its direction (0 if nowhere is higher), and the height there."""
    # Past a bound's edge the slope all but vanishes, so a scout that leapt there would not come back.
    room = np.where(terrain.bounded, np.clip(EDGE + 0.4 - v * np.sign(direction), 0.4, LONGEST_STEP), LONGEST_STEP)
    longest = (room / np.abs(direction)).min(axis=1)
    length, best_length, best = np.minimum(1, longest), np.zeros(len(v)), height.copy()
    rows = np.flatnonzero(promise > 0)
    for _ in range(LINE_TRIES):
        if not len(rows):
            break
        tried, found_before = length[rows], best_length[rows] > 0
        reached = terrain.height(v[rows] + tried[:, None] * direction[rows])
        higher = reached > best[rows]
        best_length[rows[higher]], best[rows[higher]] = tried[higher], reached[higher]
        # The top of the parabola through the two heights, as a multiple of the length tried.
        shortfall = 1 - (reached - height[rows]) / (tried * promise[rows])
        factor = np.where(np.isfinite(reached), np.clip(0.5 / np.maximum(shortfall, 1e-9), 0.01, 4), 0.25)
        length[rows] = np.minimum(tried * factor, longest[rows])
        far_off = np.abs(np.log(length[rows] / tried)) > 0.5
        rows = rows[np.where(higher, far_off, ~found_before)]
    return best_length, best
