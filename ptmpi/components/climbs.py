"""Newton's method for many starts at once, in the few fields of one component.

Differences are taken over one standard deviation of the peak as last measured. So they find the scale by themselves,
and noise or small steps in the likelihood do no harm.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FIRST_WIDTH = 0.003
ITERATIONS = 20
# In one iteration a width may shrink to a tenth, or triple.
CURVATURES = 1 / 9, 100
# In widths.
LONGEST_STEP = 12.0
STEP_LENGTHS = np.array([1.0, 0.3])
# A climb has ended once it gains less than this many nats, and its widths no longer change by a factor of two.
LEAST_GAIN = 0.1
# A smaller rise is not taken. On a flat step it would lead to the edge, where the peak seems to have no width.
LEAST_RISE = 0.03
# Ground that lies less than this many nats below a peak is part of its flat top.
FALL = 0.5

LogDensity = Callable[[np.ndarray], np.ndarray]


class Peaks(NamedTuple):
    u: np.ndarray
    value: np.ndarray
    covariance: np.ndarray


def climb(log_density: LogDensity, starts: np.ndarray, values: np.ndarray) -> Peaks:
    """`log_density` takes points (n, field), in which the prior's width is 1. `values` are those at the starts."""
    u, values, (count, ndim) = starts.copy(), values.copy(), starts.shape
    frames, running = np.tile(FIRST_WIDTH * np.eye(ndim), (count, 1, 1)), np.arange(count)
    unit, (first, second) = np.eye(ndim), np.triu_indices(ndim, 1)
    stencil = np.vstack([unit, -unit, unit[first] + unit[second]])

    def tried(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = u[running, None] + offsets @ frames[running]
        return points, log_density(points.reshape(-1, ndim)).reshape(len(running), -1) - values[running, None]

    for _ in range(ITERATIONS):
        if not len(running):
            break
        points, rises = tried(stencil)
        ahead, behind, across = np.hsplit(np.fmax(rises, -CURVATURES[1]), [ndim, 2 * ndim])
        curvature = unit * -(ahead + behind)[:, None]
        curvature[:, first, second] = curvature[:, second, first] = ahead[:, first] + ahead[:, second] - across
        sizes, axes = np.linalg.eigh(curvature)
        sizes = np.abs(sizes).clip(*CURVATURES)
        turn = (axes / np.sqrt(sizes)[:, None]).swapaxes(1, 2)
        step = (turn @ (ahead - behind)[..., None] / 2).swapaxes(1, 2)
        step *= LONGEST_STEP / np.maximum(np.linalg.norm(step, axis=2, keepdims=True), LONGEST_STEP)
        # No peak is wider than the prior.
        _, widths, directions = np.linalg.svd(turn @ frames[running])
        stepped, stepped_rises = tried(STEP_LENGTHS[:, None] * (step @ turn))
        points, rises = np.hstack([points, stepped]), np.hstack([rises, stepped_rises])
        best, gain = rises.argmax(axis=1), rises.max(axis=1)
        gain[gain < LEAST_RISE] = 0
        u[running] = np.where(gain[:, None] > 0, points[np.arange(len(best)), best], u[running])
        values[running] += gain
        last = np.linalg.svd(frames[running], compute_uv=False)
        frames[running] = widths.clip(1e-13, 1)[..., None] * directions
        running = running[(gain > LEAST_GAIN) | (np.abs(np.log2(widths.clip(1e-13, 1) / last)) > 1).any(axis=1)]
    return _widened(log_density, u, values, frames)


def _widened(log_density: LogDensity, u: np.ndarray, values: np.ndarray, frames: np.ndarray) -> Peaks:
    """Beside a cliff, as at the edge of an integer's cell, differences give the distance to it and not the width.

    So each axis is followed both ways, in doubling steps, for as long as the density stays high.
    """
    axes = np.stack([frames, -frames])
    reach, length = np.zeros(axes.shape[:3]), 4.0
    going = np.ones(reach.shape, bool)
    # No peak is wider than the prior.
    while (going := going & (length * np.linalg.norm(axes, axis=3) < 2)).any():
        peak = going.nonzero()[1]
        going[going] = log_density(u[peak] + length * axes[going]) > values[peak] - FALL
        reach[going], length = length, 2 * length
    frames = frames * np.maximum(reach.sum(axis=0) / 4, 1)[..., None]
    return Peaks(u, values, frames.swapaxes(1, 2) @ frames)
