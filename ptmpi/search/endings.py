"""What a climb that has stopped has found: a known optimum, a new one, a funnel, or nothing yet."""

from dataclasses import dataclass

import numpy as np

from ptmpi.search.bfgs import MOST_RESTARTS, Climbs, covariance_of
from ptmpi.search.curvature import hessian_cost, measure_quadratic
from ptmpi.search.funnels import Funnel, measure_funnel
from ptmpi.search.objective import Objective, Routine
from ptmpi.search.optima import LEVEL, Optima, capacity, tolerance

# A climb that is still rising this many of the prior's spreads from its centre has diverged.
FAR_OUT = 3.0
MOST_FUNNELS = 8


@dataclass
class Ending:
    """If no field says otherwise, the climb stalled."""

    climb: Climbs
    # The number of the known mode that it reached.
    reached: int | None = None
    optimum: Optima | None = None
    # The number of a stalled optimum that the new one improves on.
    replaces: int | None = None
    restarted: bool = False
    # Not None if it diverged.
    funnels: list[Funnel] | None = None
    too_light: bool = False


def examine(
    climb: Climbs, optima: Optima, columns: set[int], objective: Objective, noise: float, affordable: float
) -> Routine[Ending]:
    """`climb` has one row. Funnels are looked for along `columns`."""
    v, value, ndim = climb.v[0], float(climb.value[0]), objective.model.ndim
    level = not climb.running[0] and (climb.slope**2 / climb.curvature).sum() < LEVEL + tolerance(noise)
    if not level and np.abs(v).max() > FAR_OUT:
        # Down a funnel the density rises without end, and walkers that were sent there would stick.
        funnels, cost = [], 2 * hessian_cost(objective.model)
        # Trajectories learn funnels by themselves, so with a gradient one look is enough.
        for column in np.argsort(-np.abs(v))[: 1 if objective.model.has_gradient else MOST_FUNNELS].tolist():
            if abs(v[column]) > FAR_OUT and column in columns and (affordable := affordable - cost) > 0:
                funnels.append((yield from measure_funnel(v, climb.covariance[0], column, objective, noise)))
        return Ending(climb, funnels=[funnel for funnel in funnels if funnel])
    if len(optima) >= capacity(ndim) and value < optima.value.min():
        return Ending(climb, too_light=True)

    u = objective.from_free(v)
    near = yield from optima.joined_to(u, value, objective, noise)
    if near >= 0 and value < optima.value[near] + tolerance(noise):
        # Within d/2 of the top it has come as far as a typical draw from the mode.
        arrived = level or value > optima.value[near] - ndim / 2 - tolerance(noise)
        return Ending(climb, reached=int(optima.number[near]) if arrived else None)

    quadratic = yield from measure_quadratic(u, climb.covariance[0], objective, noise, ndim**2 <= affordable)
    if not (np.isfinite(quadratic.hessian).all() and quadratic.point.feasible.all()):
        return Ending(climb)
    optimum, stretch = Optima.one(u, quadratic, objective), objective.stretch(u)
    factor, slope = optimum.factor(0), quadratic.slope * stretch
    factor = factor._replace(widths=factor.widths * objective.prior_spread / stretch)
    # A climb that could still gain by a Newton step has stalled, and is no evidence of a peak.
    short = (factor.white_gradients(slope) ** 2).sum() / 2 > LEVEL + ndim * noise
    optimum.converged[:] = not (short or quadratic.at_wall)
    if short and climb.restarts[0] < MOST_RESTARTS and affordable > 2 * hessian_cost(objective.model):
        climb.restart(slope, covariance_of(factor, objective.model), objective)
        return Ending(climb, restarted=True)
    replaces = int(optima.number[near]) if near >= 0 and not optima.converged[near] else None
    return Ending(climb, optimum=optimum, replaces=replaces)
