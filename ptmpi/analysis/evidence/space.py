"""The posterior in coordinates where a standard normal density fits it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptmpi.analysis.circular import quiet_cut, unwrap
from ptmpi.estimators.bridge import NoEvidence
from ptmpi.model import Model
from ptmpi.transforms import Unbounded

# Positions inside the prior, to their log likelihoods.
Evaluate = Callable[[np.ndarray], np.ndarray]

# A bound within this many standard deviations of the mean is mapped to infinity.
NEAR_BOUND = 8.0


@dataclass(frozen=True)
class NormalPoints:
    """Points in normal coordinates, and the unnormalised log posterior density in those coordinates."""

    points: np.ndarray
    log_density: np.ndarray

    @property
    def squared_radius(self) -> np.ndarray:
        return np.einsum("...i,...i", self.points, self.points)

    @property
    def log_weight(self) -> np.ndarray:
        """The log ratio of the posterior to the standard normal density."""
        return self.log_density - log_normal(self.squared_radius, self.points.shape[-1])


def log_normal(squared_radius: np.ndarray, ndim: int) -> np.ndarray:
    return -0.5 * (squared_radius + ndim * np.log(2 * np.pi))


class NormalSpace:
    """Cuts periods open, sends near bounds to infinity, and whitens, all as fitted to some positions."""

    def __init__(self, model: Model, evaluate: Evaluate, positions: np.ndarray) -> None:
        self.model, self._evaluate, self.ndim = model, evaluate, model.ndim
        self._cuts = {
            int(column): quiet_cut(positions[:, column], model.low[column], model.high[column])
            for column in np.flatnonzero(model.periodic)
        }
        self._low, self._high = model.low.astype(float), model.high.astype(float)
        for column, cut in self._cuts.items():
            self._low[column], self._high[column] = cut, cut + model.high[column] - model.low[column]
        opened = self._open(positions)
        centre, reach = opened.mean(0), NEAR_BOUND * opened.std(0)
        self._unbounded = Unbounded(
            np.where(centre - self._low < reach, self._low, -np.inf),
            np.where(self._high - centre < reach, self._high, np.inf),
        )

        free, _ = self._unbounded.forward(opened)
        self._mean, scale = free.mean(0), free.std(0)
        if fixed := [name for name, span in zip(model.names, np.ptp(free, axis=0), strict=True) if span == 0]:
            raise NoEvidence(f"{fixed[0]} has the same value in every draw")
        try:
            self._factor = np.linalg.cholesky(np.atleast_2d(np.corrcoef(free, rowvar=False)))
        except np.linalg.LinAlgError:
            raise NoEvidence("the draws do not span every direction; run longer") from None
        self._scale = scale
        self._log_volume = np.log(scale).sum() + np.log(np.diag(self._factor)).sum()

    def place(self, positions: np.ndarray, log_likelihood: np.ndarray) -> NormalPoints:
        """Positions whose likelihood is known. Leading axes are kept."""
        rows = positions.reshape(-1, self.ndim)
        free, log_jacobian = self._unbounded.forward(self._open(rows))
        points = np.linalg.solve(self._factor, ((free - self._mean) / self._scale).T).T
        log_density = log_likelihood.ravel() + self.model.log_prior(rows) - log_jacobian + self._log_volume
        return NormalPoints(points.reshape(positions.shape), log_density.reshape(log_likelihood.shape))

    def evaluate(self, points: np.ndarray) -> NormalPoints:
        """Calls the likelihood, in one batch. Points outside the prior, or where it is NaN, have density zero."""
        opened, log_jacobian = self._unbounded.backward(self._mean + self._scale * (points @ self._factor.T))
        positions = self.model.wrap(opened)
        log_density = self.model.log_prior(positions)
        inside = np.isfinite(log_density) & ((opened > self._low) & (opened < self._high)).all(1)
        log_density = np.where(inside, log_density - log_jacobian, -np.inf)
        if inside.any():
            log_density[inside] += self._evaluate(positions[inside])
        return NormalPoints(points, np.where(np.isnan(log_density), -np.inf, log_density + self._log_volume))

    def _open(self, positions: np.ndarray) -> np.ndarray:
        opened = positions.copy()
        for column, cut in self._cuts.items():
            opened[:, column] = unwrap(opened[:, column], cut, self.model.low[column], self.model.high[column])
        return opened
