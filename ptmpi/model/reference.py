"""The normalised reference from which a bare log posterior is tempered."""

from typing import Any

import numpy as np

from ptmpi.errors import InputError
from ptmpi.model.bounds import as_pairs, is_labelled, read_bounds, read_point
from ptmpi.model.families import TRUNCATED_T
from ptmpi.model.marginal import Marginal
from ptmpi.model.names import check_columns, read_names

# Heavier tails would reach a little further, but also hand the user's function values at which exp() overflows.
DEGREES_OF_FREEDOM = 3.0
BREADTH = 10.0
# A posterior is out of reach if it lies this many of the reference's widths away, and this many of its own.
REACH_IN_WIDTHS, REACH_IN_SDS = 1000, 30


class Reference:
    """Flat between finite bounds, else a Student-t about `start`."""

    def __init__(self, bounds: Any, names: Any, start: Any, scale: Any) -> None:
        bounds = as_pairs(bounds)
        self._names = names = _read_names(bounds, names, start)
        low, high = read_bounds(bounds, names)
        self.start = None if start is None else read_point(start, names, "start")
        self._centre = centre = np.clip(0.0, low, high) if self.start is None else self.start
        if (outside := (centre < low) | (centre > high)).any():
            at = int(outside.argmax())
            raise InputError(f"start has {names[at]}={centre[at]}, outside its bounds ({low[at]}, {high[at]})")
        # The start's size, or its distance from a bound, is the only hint of the parameter's units.
        room = np.minimum(centre - low, high - centre)
        size = np.maximum(np.abs(centre), np.where(np.isfinite(room), room, 0))
        widths = _read_widths(scale, names, BREADTH * np.where(size > 0, size, 1.0))
        self._widths = np.where(np.isfinite(high - low), high - low, widths)
        marginals = map(_marginal, low.tolist(), high.tolist(), centre.tolist(), widths.tolist())
        self.priors = dict(zip(names, marginals, strict=True))

    def check_reach(self, draws: np.ndarray) -> None:
        """Far out in the tail, tempered chains hold either the reference or the posterior, and no walker crosses."""
        middle = draws.mean(axis=0)
        distance = np.abs(middle - self._centre)
        for at in np.flatnonzero(
            distance > np.maximum(REACH_IN_WIDTHS * self._widths, REACH_IN_SDS * draws.std(axis=0))
        ):
            raise InputError(
                f"the posterior lies near {self._names[at]}={middle[at]:.6g}, over {REACH_IN_WIDTHS:,} times the scale "
                f"({self._widths[at]:g}) from the model's start ({self._centre[at]:g}), and tempering cannot bridge "
                "that. Give the model a `start` of about that size, or a larger `scale`, and overwrite this run"
            )


def _read_names(bounds: Any, names: Any, start: Any) -> tuple[str, ...]:
    given = [item for item in (bounds, start) if item is not None]
    if names is None and not given:
        raise InputError("from_log_posterior needs bounds, names or a start, to know the parameters")
    if names is None:
        # The order of a dict of bounds wins, unless it leaves out parameters that start names.
        labels = max((list(item.keys()) for item in given if is_labelled(item)), key=len, default=None)
        names = labels or (len([*given[0]]) if np.iterable(given[0]) else 1)
    found = read_names(names)
    check_columns(found)
    return found


def _read_widths(scale: Any, names: tuple[str, ...], default: np.ndarray) -> np.ndarray:
    if scale is None:
        return default
    given = dict(zip(names, default, strict=True)) | dict(scale) if is_labelled(scale) else scale
    widths = read_point([given] * len(names) if np.isscalar(given) else given, names, "scale")
    if not (widths > 0).all():
        raise InputError(f"scale must be positive, not {scale!r}")
    return widths


def _marginal(low: float, high: float, centre: float, width: float) -> Marginal:
    if np.isfinite(high - low):
        return Marginal.uniform(low, high)
    if low == -np.inf and high == np.inf:
        return Marginal.common("t", DEGREES_OF_FREEDOM, loc=centre, scale=width)
    shapes = (DEGREES_OF_FREEDOM, (low - centre) / width, (high - centre) / width)
    return Marginal(TRUNCATED_T, shapes, centre, width, low, high)
