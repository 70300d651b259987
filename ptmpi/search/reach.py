"""A bare log posterior has no prior, only a reference that was guessed from its start. The search checks that guess.

It widens its own copy of the reference until that covers the posterior. If no width does, the posterior is improper.
"""

from typing import NoReturn

import numpy as np

from ptmpi.errors import InputError
from ptmpi.model.reference import BREADTH
from ptmpi.search.endings import FAR_OUT
from ptmpi.search.findings import SearchFindings
from ptmpi.search.limited_memory import is_limited
from ptmpi.search.objective import Objective, Routine

# A flat direction is widened by this factor at a time, and taken for improper after this many widenings.
FLAT_FACTOR, MOST_WIDENINGS = 100.0, 6
# A ridge whose curvature is this share of that across it is level, as far as differences can tell.
LEVEL_RIDGE = 1e-11
# Tails are followed from FAR_OUT spreads, for up to this many decades while they do not fall.
TAIL_DECADES = 8
# So many at a time, which bounds the memory.
TAIL_BATCH = 512
# A tail that lies more than this many nats below the peak is out of any sampler's reach, however long it is.
HARMLESS_DEPTH = 100.0


def needed_widening(state: SearchFindings, objective: Objective) -> np.ndarray:
    """By parameter, the factor by which the highest point found, or its mode's width, exceeds the reference."""
    factor, optima = np.ones(objective.model.ndim), state.optima
    spread = objective.prior_spread
    if len(optima) and optima.value[0] >= state.diverged_value:
        u = optima.mean[0]
        factor = optima.factor(0, widest=FLAT_FACTOR / BREADTH).deviations()
        factor = np.where(factor > 1, BREADTH * factor, 1)
        if state.widenings > 1 and not is_limited(objective.model):
            hessian = optima.axes[0] * optima.precision[0] @ optima.axes[0].T
            values, axes = np.linalg.eigh(hessian / np.sqrt(np.outer(hessian.diagonal(), hessian.diagonal())))
            if values[0] < LEVEL_RIDGE:
                _refuse(objective, int(np.abs(axes[:, 0]).argmax()))
    elif state.diverged_value > -np.inf:
        u = state.diverged_at
    else:
        return factor
    x = objective.space.backward(u[None])[0][0]
    typical = np.median(np.abs(objective.prior_draws - objective.anchor), axis=0)
    far = (np.abs(u - objective.prior_centre) > FAR_OUT * spread) & (np.abs(x - objective.anchor) > typical)
    factor = np.maximum(factor, np.where(far, np.abs(x - objective.anchor) / typical, 1))
    factor = np.where(np.isfinite(objective.model.high - objective.model.low), 1, factor)
    if state.widenings >= MOST_WIDENINGS and factor.max() > 1:
        _refuse(objective, int(np.argmax(state.widening * (factor > 1))))
    return factor


def check_tails(state: SearchFindings, objective: Objective) -> Routine[None]:
    """Refuse a posterior whose mass in each decade of some parameter does not fall, going out from the main mode."""
    model, peak = objective.model, objective.space.backward(state.optima.mean[:1])[0][0]
    sides, columns = np.nonzero(np.isinf([model.low, model.high]))
    offsets = FAR_OUT * np.median(np.abs(objective.prior_draws - objective.anchor), axis=0)[columns] * (2 * sides - 1)
    top, before = (yield peak[None], False).log_density()[0], np.full(len(columns), -np.inf)
    for _ in range(TAIL_DECADES):
        if not len(columns):
            return
        values = np.empty(len(columns))
        for rows in np.array_split(np.arange(len(columns)), -(-len(columns) // TAIL_BATCH)):
            x = np.tile(peak, (len(rows), 1))
            x[np.arange(len(rows)), columns[rows]] += offsets[rows]
            values[rows] = (yield x, False).log_density()
        # A density that falls as 1/x has the same mass in each decade.
        level = (values > before - 1.01 * np.log(10)) & (values > top - HARMLESS_DEPTH)
        columns, offsets, before = columns[level], 10 * offsets[level], values[level]
    if len(columns):
        _refuse(objective, int(columns[before.argmax()]))


def _refuse(objective: Objective, column: int) -> NoReturn:
    name = objective.model.names[column]
    raise InputError(
        f"the posterior looks improper: its density does not fall off, however far {name!r} goes. Give {name!r} bounds "
        'or a proper prior, and overwrite this run. To sample only the mode at `start`, use auto(search="local")'
    )
