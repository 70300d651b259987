"""How far a point rises above what the known modes' quadratics predict, beside other points with the same prediction.

So a mode's tails may be heavier or lighter than normal, or end on a floor, without hiding anything.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ptmpi.search.draws import Draws
from ptmpi.search.objective import Objective
from ptmpi.search.optima import LEVEL, PREDICTING_MODES, Optima

# Points are compared within bins of this many, to which the known modes give much the same density.
BIN_POINTS = 256
# A point is a surprise if it exceeds its prediction by this many times what one in 20 does.
SURPRISE = 5.0
# If predictions err by this share of the depth, few small modes stand out.
POOR_PREDICTION = 0.02


@dataclass
class Surprise:
    """For each scattered draw: the height that is expected, on the scale of `_compressed`, and its error."""

    top: float
    ndim: int
    expected: np.ndarray
    error: np.ndarray
    # Whether the predictions are poor at a typical draw from the prior, as those of a curved or skewed mode are.
    is_poor: bool
    # How many optima had been found.
    optima: int

    @classmethod
    def of(cls, draws: Draws, known: Optima, numbered: int, objective: Objective) -> Self:
        known, ndim = known.take(slice(PREDICTING_MODES)), objective.model.ndim
        predicted, nearest = known.predicted(objective.space.forward(draws.x)[0], objective)
        top = float((known.log_likelihood + known.log_prior).max())
        expected = _compressed(np.maximum(predicted, -1e300) - top, ndim)
        excess = _compressed(draws.log_density - top, ndim) - expected
        spread, feasible = np.full(len(excess), np.inf), np.isfinite(excess)
        # Modes that predict too few points for a bin share their bins.
        group = np.where(np.bincount(nearest)[nearest] < BIN_POINTS, -1, nearest)
        for each in np.unique(group[feasible]):
            rows = np.flatnonzero(feasible & (group == each))
            rows = rows[np.argsort(expected[rows])]
            count, size = max(1, len(rows) // BIN_POINTS), min(BIN_POINTS, len(rows))
            bins = rows[np.linspace(0, len(rows) - 1, count * size).astype(int)].reshape(count, size)
            middles = expected[bins[:, size // 2]]
            usual = np.interp(expected[rows], middles, np.median(excess[bins], axis=1))
            excess[rows] -= usual
            spread[rows] = np.interp(expected[rows], middles, np.quantile(excess[bins], 0.95, axis=1))
            expected[rows] += usual
        # Even an exact prediction is allowed LEVEL nats, and a thousandth of the depth.
        error = np.maximum(spread, 0) + LEVEL / (ndim * np.cosh(expected)) + 1e-3
        is_poor = bool(np.median(spread[: max(1, draws.from_prior)]) > POOR_PREDICTION)
        return cls(top, ndim, expected, error, is_poor, numbered)

    def score(self, values: np.ndarray, rows: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        return np.fmax((_compressed(values - self.top, self.ndim) - self.expected[rows]) / self.error[rows], -np.inf)

    def count(self, draws: Draws) -> int:
        """The surprises from which no climb has started."""
        return int(np.sum(~draws.used & (self.score(draws.log_density) > SURPRISE)))


def _compressed(height: np.ndarray, ndim: int) -> np.ndarray:
    """Errors grow in proportion to the depth below the top."""
    return np.arcsinh(height / ndim)
