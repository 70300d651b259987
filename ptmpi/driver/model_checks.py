"""Faults of a model that show only once walkers have found the posterior."""

from itertools import product

import numpy as np

from ptmpi.core.parts import RoundReport, Setup
from ptmpi.core.points import Points
from ptmpi.errors import InputError
from ptmpi.model import Model
from ptmpi.model.names import elements_of

# A difference in the log likelihood that is too small to matter, and the rounding of single precision.
HARMLESS_NATS, ROUNDING = 0.3, 1e-5
# An array extra may differ from batch to batch by this share of its largest element.
ARRAY_SHARE = 0.1
# More than a solver that fails now and then gives at one point.
FAILURES_IN_A_ROW = 100
# Only about 90 floats lie this close below 1.
CUBE_RIM = 1e-14
# A value lies near the end of the floats if it is this large, or this close to a bound: absolutely, or for its size.
HUGE, TINY, RELATIVELY_TINY = 1e100, 1e-100, 1e-13
# The prior draws that measure what lies beyond that end, and the share of the posterior that may.
PRIOR_DRAWS, MOST_LOST = 2000, 0.01
# A likelihood has levelled off if it varies by less than so many nats, over so many points near that end.
LEVEL_NATS, LEVEL_POINTS = 4.0, 12


def check_model(report: RoundReport, setup: Setup, searched: bool) -> None:
    """If a search has confirmed the modes, no walker need travel between a reference and the posterior."""
    cold = report.history[-1, report.layout.of_chain(0)]
    if setup.model.vectorized:
        _check_alone(cold, setup)
    if setup.model.from_cube:
        _check_rim(cold, setup.model)
    else:
        _check_range_of_floats(report.history.x[:, report.layout.of_chain(0)].reshape(-1, cold.ndim), setup)
    if setup.model.reference and report.betas[-1] == 0 and not searched:
        setup.model.reference.check_reach(cold.x)


def _check_alone(cold: Points, setup: Setup) -> None:
    """A sum that lacks its axis mixes the points of a batch, and can still give draws that pass every test."""
    walker = cold[np.argsort(cold.log_likelihood)[[len(cold) // 2]]]
    single = setup.evaluate(walker.x)
    in_batch, alone = walker.log_likelihood[0], single.log_likelihood[0]
    # A solver that shares its steps across the batch may differ a little. A noisy likelihood differs from itself.
    allowed = HARMLESS_NATS + cold.log_likelihood.std() + ROUNDING * abs(in_batch)
    repeats = (
        setup.evaluate(walker.x).log_likelihood[0] for _ in range(1 if np.isfinite(alone) else FAILURES_IN_A_ROW)
    )
    if abs(alone - in_batch) > allowed and all(value == alone for value in repeats):
        point = setup.model.named(walker.x[0])
        raise InputError(
            f"the log likelihood of a point depends on the others in its batch: at {point} it was {in_batch:.6g} "
            f"among them and is {alone:.6g} alone. Does a sum, max or any lack its `axis`?"
        )
    if np.isfinite(alone):
        _check_arrays_alone(walker, single, setup)


@np.errstate(invalid="ignore")
def _check_arrays_alone(walker: Points, single: Points, setup: Setup) -> None:
    """An extra that is one number may rightly belong to the batch, as a solver's count of steps does."""
    model = setup.model
    for name in model.outputs.shapes:
        columns = np.isin(model.extras, elements_of(name, model.extras))
        in_batch, alone = walker.extras[0, columns], single.extras[0, columns]
        differs = (abs(in_batch - alone) > ARRAY_SHARE * abs(alone).max(initial=0) + ROUNDING).any()
        if differs and np.array_equal(setup.evaluate(walker.x).extras[0, columns], alone):
            raise InputError(
                f"the extra {name!r} of a point depends on the others in its batch: at {model.named(walker.x[0])} "
                "it has other values among them than alone. Does a sum, mean or max lack its `axis`?"
            )


def _check_rim(cold: Points, model: Model) -> None:
    """The last float below 1 is a wall, at 8.2 standard deviations of a normal prior."""
    for column in np.flatnonzero(np.median(cold.x, axis=0) > 1 - CUBE_RIM):
        raise InputError(
            f"the data push {model.names[column]!r} further into its prior's tail than the unit cube can resolve "
            f"(u[{column}] is within {CUBE_RIM:g} of 1). Widen that prior, or give `priors` as distributions"
        )


def _end_of_floats(x: np.ndarray, model: Model) -> np.ndarray:
    """-1 for a value near the lowest float that its parameter can take, 1 for one near the highest, and otherwise 0."""
    close = TINY + RELATIVELY_TINY * abs(x)
    return 1 * ((x > HUGE) | (model.high - x < close)) - ((x < -HUGE) | (x - model.low < close))


def _check_range_of_floats(x: np.ndarray, setup: Setup) -> None:
    """A prior like gamma(0.001) has half its mass where no float is. That is harmless if the data rule it out.

    If the likelihood levels off near the end of the floats, the posterior goes on as the prior does. So the mass that
    it loses is its share near the end, times the prior's share beyond the end over the prior's share near it.
    """
    model = setup.model
    if not (ends := _end_of_floats(x, model)).any():
        return
    draws = model.draw_prior(PRIOR_DRAWS, setup.random.independent("range of floats"))
    prior_ends, is_lost = _end_of_floats(draws, model), model.log_prior(draws) == -np.inf
    for end, column in product((-1, 1), np.flatnonzero(ends.any(axis=0))):
        is_near, rows = ends[:, column] == end, prior_ends[:, column] == end
        # One walker, with this parameter at each of the prior's draws at that end.
        moved = np.tile(walker := x[is_near.argmax()], (rows.sum(), 1))
        moved[:, column] = draws[rows, column]
        is_beyond = is_lost[rows] & (model.log_prior(moved) == -np.inf)
        if is_near.mean() * is_beyond.sum() <= MOST_LOST * (~is_beyond).sum():
            continue
        # A walker may also have begun out there, and be on its way back.
        points = setup.evaluate(np.vstack([walker, moved[~is_beyond][:LEVEL_POINTS]]))
        if points.feasible.sum() > 1 and np.ptp(points.log_likelihood[points.feasible]) < LEVEL_NATS:
            raise InputError(
                f"{is_beyond.sum() / PRIOR_DRAWS:.0%} of the prior of {model.names[column]!r} is too large, or too "
                "close to a bound, for a float to hold. The data do not rule that part out, since walkers reach "
                f"{float(walker[column])!r}, so the draws and the evidence would be wrong. Use a narrower prior, or "
                "sample the logarithm of the distance from the bound"
            )
