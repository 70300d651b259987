"""The normalised reference from which a bare log posterior is tempered."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ptmpi.errors import InputError
from ptmpi.model.bounds import read_bounds, read_point
from ptmpi.model.families import TRUNCATED_T
from ptmpi.model.marginal import Marginal
from ptmpi.model.names import as_names, check_columns, check_count, numbered_names

DEGREES_OF_FREEDOM = 3.0
BREADTH = 10.0


def reference_priors(bounds: Any, names: Any, start: Any, scale: Any) -> tuple[dict[str, Marginal], np.ndarray | None]:
    """Flat between finite bounds, else a Student-t about `start`. Also returns `start` as an array."""
    names = _read_names(bounds, names, start)
    low, high = read_bounds(bounds, names)
    start = None if start is None else read_point(start, names, "start")
    centre = np.clip(0.0, low, high) if start is None else start
    if (outside := (centre < low) | (centre > high)).any():
        at = int(outside.argmax())
        raise InputError(f"start has {names[at]}={centre[at]}, outside its bounds ({low[at]}, {high[at]})")
    if scale is None:
        # The start's size, or its distance from a bound, is the only hint of the parameter's units.
        room = np.minimum(centre - low, high - centre)
        size = np.maximum(np.abs(centre), np.where(np.isfinite(room), room, 0))
        widths = BREADTH * np.where(size > 0, size, 1.0)
    else:
        widths = read_point([scale] * len(names) if np.isscalar(scale) else scale, names, "scale")
        if not (widths > 0).all():
            raise InputError(f"scale must be positive, not {scale!r}")
    marginals = map(_marginal, low.tolist(), high.tolist(), centre.tolist(), widths.tolist())
    return dict(zip(names, marginals, strict=True)), start


def _read_names(bounds: Any, names: Any, start: Any) -> tuple[str, ...]:
    given = [item for item in (start, bounds) if item is not None]
    if names is None:
        # The order of a dict of bounds wins, unless it leaves out parameters that start names.
        names = max((item for item in reversed(given) if isinstance(item, Mapping)), key=len, default=None)
    if names is None:
        if not given:
            raise InputError("from_log_posterior needs bounds, names or a start, to know the parameters")
        return numbered_names(len(given[-1]) if hasattr(given[-1], "__len__") else 1)
    found = as_names(names, "names")
    check_count(len(found))
    check_columns(found)
    return found


def _marginal(low: float, high: float, centre: float, width: float) -> Marginal:
    if np.isfinite(high - low):
        return Marginal.uniform(low, high)
    if low == -np.inf and high == np.inf:
        return Marginal.common("t", DEGREES_OF_FREEDOM, loc=centre, scale=width)
    shapes = (DEGREES_OF_FREEDOM, (low - centre) / width, (high - centre) / width)
    return Marginal(TRUNCATED_T, shapes, centre, width, low, high)
