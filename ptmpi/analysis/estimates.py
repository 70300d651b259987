"""The numbers that describe one column of the draws."""

from dataclasses import dataclass
from math import isnan, nan, sqrt

import numpy as np

from ptmpi.analysis.circular import quiet_cut, unwrap
from ptmpi.analysis.mixing import Mixing
from ptmpi.analysis.selection import Selection
from ptmpi.estimators.correlation import MIN_SCANS, blocking, variance_of_mean

QUANTILES = (0.05, 0.16, 0.5, 0.84, 0.95)
# Quantiles of longer runs come from evenly spaced scans, at a cost of under 0.002 standard deviations.
QUANTILE_DRAWS = 2**21


@dataclass(frozen=True)
class Estimate:
    """`mc_error` is the standard error of the mean."""

    mean: float
    sd: float
    mc_error: float
    quantiles: dict[float, float]
    ess_bulk: float
    ess_tail: float
    r_hat: float


def estimate(selection: Selection, column: str, mixing: Mixing) -> Estimate:
    """In one pass over the draws. A periodic column is described over a period that does not split its peak."""
    replicas, walkers, scans = selection.shape
    sample, period = selection.sample.read(column), selection.info.periodic.get(column)
    cut = quiet_cut(sample, *period) if period else nan
    # Sums are taken about a draw and in units of the range, so that no scale or offset loses digits.
    centre, unit = float(sample.flat[0]), float(sample.max()) - float(sample.min()) or 1.0
    stride = -(-selection.size // QUANTILE_DRAWS)
    kept = []

    def sums(piece: Selection, length: int) -> tuple[np.ndarray, float]:
        values = unwrap(piece.read(column), cut, *period) if period else piece.read(column)
        kept.append(values[..., ::stride].flatten())
        values = (values - centre) / unit
        return values.sum(1).reshape(replicas, len(piece.scans) // length, length).sum(-1), np.vdot(values, values)

    count, length = blocking(replicas, scans)
    with np.errstate(invalid="ignore", over="ignore"):
        spare = sums(selection.part(slice(scans - count * length)), 1)
        blocked = [sums(piece, length) for piece in selection.in_blocks(count, length)]
        total, squares = np.sum([(by_block.sum(), squared) for by_block, squared in [spare, *blocked]], axis=0)
        variance = np.maximum(squares - total**2 / selection.size, 0) / max(selection.size - 1, 1)
        error = nan
        if scans >= MIN_SCANS:
            error = sqrt(variance_of_mean(np.hstack([by_block for by_block, _ in blocked]))) / (walkers * length)
    ordered = np.concatenate(kept)
    ordered.sort()
    places = {level: round(level * (len(ordered) - 1)) for level in QUANTILES}
    quantiles = {level: nan if isnan(ordered[-1]) else float(ordered[place]) for level, place in places.items()}
    mean, sd = centre + unit * float(total) / selection.size, unit * sqrt(variance)
    return Estimate(mean, sd, unit * error, quantiles, mixing.ess_bulk, mixing.ess_tail, mixing.r_hat)
