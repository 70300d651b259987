"""The objective's slope and Hessian at the end of a climb, by differences that adapt to its widths and its noise."""

from typing import NamedTuple

import numpy as np

from ptmpi.core.points import Points
from ptmpi.estimators.factor import Factor
from ptmpi.model import Model
from ptmpi.search.limited_memory import PROBE_ROUNDS, PROBES, is_limited, measure_factor
from ptmpi.search.objective import Objective, Routine

# Steps are sized to lose this many nats, which is near the peak, or this many times the noise if that is more.
DROP, DROP_PER_NOISE = 0.05, 20.0
# A step that loses more than this, as one of an integer may, says only that the neighbours do not matter.
MOST_DROP = 6.0
RESIZINGS = 6
# In standard deviations, for differences of the model's own gradient.
GRADIENT_STEP = 0.01
NEWTON_LENGTHS = np.array([0, 1, 0.5, 0.25, 0.1])
# The d² points of a Hessian are evaluated in batches of this many numbers, or of 2d points if that is more.
BATCH_VALUES = 2**20


class Quadratic(NamedTuple):
    """About `point`, in reparameterised coordinates. `hessian` is minus the objective's."""

    point: Points
    slope: np.ndarray
    hessian: np.ndarray
    # Whether even the shortest steps met impossible points.
    at_wall: bool
    # With a limited memory `hessian` is empty, and this is its inverse.
    factor: Factor | None = None


def hessian_cost(model: Model) -> int:
    if is_limited(model):
        return PROBE_ROUNDS * PROBES
    return 2 * model.ndim if model.has_gradient else model.ndim**2


def principal_steps(covariance: np.ndarray) -> np.ndarray:
    """A row for each axis, one standard deviation long, but no longer than the prior's."""
    variances, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(np.clip(variances, 1e-30, 1))).T


def measure_quadratic(
    u: np.ndarray, covariance: np.ndarray, objective: Objective, noise: float, crosswise: bool
) -> Routine[Quadratic]:
    """`covariance` is the climb's rough one, in free coordinates. Terms across its axes take d² evaluations."""
    integer, stretch = objective.model.integer, objective.stretch(u)
    penalty_slope, penalty_curvature = objective.penalty_derivatives(u)
    if is_limited(objective.model):
        point = yield from objective.points(u[None], gradient=True)
        slope = np.nan_to_num(objective.gradient_of(u[None], point)[0])
        factor = yield from measure_factor(u, slope, np.sqrt(np.clip(covariance[0], 1e-30, 1)) * stretch, objective)
        return Quadratic(point, slope + penalty_slope, np.empty(0), False, factor)
    steps = principal_steps(covariance * np.outer(~integer, ~integer) + np.diag(integer)) * stretch
    if objective.model.has_gradient:
        around = np.concatenate([u[None], u + GRADIENT_STEP * steps, u - GRADIENT_STEP * steps])
        points = yield from objective.points(around, gradient=True)
        slopes = np.nan_to_num(objective.gradient_of(around, points))
        # At a wall, the difference is taken on the open side.
        ahead, behind = np.split(np.where(points.feasible[1:, None], slopes[1:], slopes[0]), 2)
        sides = np.maximum(points.feasible[1:].reshape(2, -1).sum(axis=0), 1)[:, None]
        hessian = np.linalg.solve(steps / stretch, (behind - ahead) / (sides * GRADIENT_STEP)) / stretch[:, None]
        hessian = (hessian + hessian.T) / 2 + np.diag(penalty_curvature)
        return Quadratic(points[:1], slopes[0] + penalty_slope, hessian, not points.feasible.all())
    steps, (point, rises, curvature, at_wall, _) = yield from second_differences(u, steps, objective, noise, crosswise)
    inverse = np.linalg.inv(steps / stretch) / stretch[:, None]
    return Quadratic(point, inverse @ rises, inverse @ curvature @ inverse.T, at_wall)


def second_differences(
    u: np.ndarray, given: np.ndarray, objective: Objective, noise: float, crosswise: bool, at_wall: bool = False
) -> Routine[tuple[np.ndarray, Quadratic]]:
    """The `given` steps of about a standard deviation, resized to suit, and the quadratic in multiples of them.

    A mode that a wall cuts is as wide as it would be without. So `at_wall`, differences are taken on the open side.
    """
    wanted = min(max(DROP, DROP_PER_NOISE * noise), MOST_DROP / 2)
    penalty_slope, penalty_curvature = objective.penalty_derivatives(u)

    def probe(offsets: np.ndarray) -> Routine[tuple[Points, np.ndarray, np.ndarray]]:
        """The penalty enters by its expansion, so that it can be taken out again exactly."""
        points = yield from objective.points(np.concatenate([u[None], u + offsets, u - offsets]))
        values = objective.log_density_of(points)
        ahead, behind = np.split(values[1:], 2)
        drop, rise = values[0] - (ahead + behind) / 2, (ahead - behind) / 2 + offsets @ penalty_slope
        is_cut = (np.isinf(ahead) != np.isinf(behind)) & ~offsets[:, objective.model.integer].any(axis=1)
        if at_wall and is_cut.any():
            inward = np.sign(ahead - behind)[is_cut, None] * offsets[is_cut]
            further = objective.log_density_of((yield from objective.points(u + 2 * inward)))
            drop[is_cut], rise[is_cut] = np.maximum(ahead, behind)[is_cut] - (values[0] + further) / 2, 0
        return points[:1], rise, drop + offsets**2 @ penalty_curvature / 2

    # An integer changes by whole steps only.
    whole = np.abs(given[:, objective.model.integer]).max(axis=1, initial=0)
    steps = given * np.where(whole > 0, 1 / whole, np.sqrt(2 * wanted))[:, None]
    point, rises, along = yield from probe(steps)
    for _ in range(RESIZINGS):
        room = 1 / np.abs(steps / objective.prior_spread).max(axis=1)
        factor = np.where(along < np.inf, np.clip(np.sqrt(wanted / np.maximum(along, 1e-300)), 0.01, 8), 0.3)
        factor = np.minimum(factor, room)
        if not len(rows := np.flatnonzero((np.abs(np.log2(factor)) > 1) & (whole == 0))):
            break
        steps[rows] *= factor[rows, None]
        _, rises[rows], along[rows] = yield from probe(steps[rows])
    if not at_wall and not np.isfinite(along[whole == 0]).all():
        return (yield from second_differences(u, given, objective, noise, crosswise, at_wall=True))
    # Between two walls, the width is taken to be that of the last step.
    drops = np.where(np.isfinite(along), np.where(whole > 0, np.minimum(along, MOST_DROP), along), wanted)
    curvature, usable = np.diag(2 * drops), np.abs(along) < np.where(whole > 0, MOST_DROP, np.inf)
    first, second = np.nonzero(np.triu(np.outer(usable, usable), 1))
    if crosswise and len(first):
        across, size = -along[first] - along[second], max(len(u), BATCH_VALUES // (2 * len(u)))
        for start in range(0, len(first), size):
            batch = slice(start, start + size)
            across[batch] += (yield from probe(steps[first[batch]] + steps[second[batch]]))[2]
        limit = 2 * np.sqrt(np.abs(along[first] * along[second]))
        curvature[first, second] = curvature[second, first] = np.where(
            np.isfinite(across), across.clip(-limit, limit), 0
        )
    return steps, Quadratic(point, np.where(usable & (whole == 0), rises, 0), curvature, at_wall)


def newton_step(
    u: np.ndarray, covariance: np.ndarray, objective: Objective, noise: float
) -> Routine[tuple[np.ndarray, np.ndarray]]:
    """The best point toward the peak that the curvature at `u` points to, and that peak's covariance.

    A small mode is the highest thing only in a narrow region. A climb that follows the slope often leaves it for the
    flank of a broad mode, where this step goes straight to its centre.
    """
    quadratic = yield from measure_quadratic(u, covariance, objective, noise, crosswise=True)
    (penalty_slope, penalty_curvature), spread = objective.penalty_derivatives(u), objective.prior_spread
    hessian = (quadratic.hessian - np.diag(penalty_curvature)) * np.outer(spread, spread)
    if not np.isfinite(hessian).all():
        return u, covariance
    curvature, axes = np.linalg.eigh(hessian)
    covariance = axes / np.maximum(np.abs(curvature), 1) @ axes.T
    step = spread * (covariance @ (spread * (quadratic.slope - penalty_slope))) * ~objective.model.integer
    tried = u + NEWTON_LENGTHS[:, None] * step
    values = yield from objective.values(tried)
    return tried[values.argmax()], covariance
