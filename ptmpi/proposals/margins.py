"""A map of each coordinate by itself that makes a bounded, skewed or heavy-tailed margin nearly normal.

Bounds are removed by `Unbounded`, and the shape by the sinh-arcsinh map (Jones & Pewsey 2009).
"""

from typing import NamedTuple

import numpy as np

from ptmpi.transforms import Unbounded

POWERS, SKEWS = (
    grid.ravel()
    for grid in np.meshgrid([0.15, 0.25, 0.4, 0.55, 0.7, 0.85, 1, 1.25], [-0.9, -0.5, -0.2, 0, 0.2, 0.5, 0.9])
)
QUANTILES = 96
# A coordinate is left alone, which keeps its linear relations, unless mapping it gains this many nats.
LEAST_GAIN = 0.015


class Margins(NamedTuple):
    """Stacked by chain, like `Mixture`. Both directions also return log |dz/du|."""

    mapped: np.ndarray
    boxed: np.ndarray
    # Infinite where a coordinate is not `boxed`.
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    power: np.ndarray
    skew: np.ndarray

    @classmethod
    def straight(cls, ndim: int) -> "Margins":
        no, zero, one = np.zeros((1, ndim), bool), np.zeros((1, ndim)), np.ones((1, ndim))
        return cls(no, no, zero - np.inf, zero + np.inf, zero, one, one, zero)

    @classmethod
    def unboxing(
        cls, boxed: np.ndarray, low: np.ndarray, high: np.ndarray, centre: np.ndarray, spread: np.ndarray
    ) -> "Margins":
        """Makes a flat law between the bounds a normal one with this centre and spread."""
        low, high, one = np.where(boxed, low, -np.inf), np.where(boxed, high, np.inf), np.ones(len(boxed))
        return cls(*(values[None] for values in (boxed, boxed, low, high, -centre / spread, 1 / spread, one, 0 * one)))

    def forward(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        v, unboxing = Unbounded(self.low, self.high).forward(u) if self.boxed.any() else (u, 0.0)
        y = (v - self.centre) / self.scale
        z = np.sinh(self.power * np.arcsinh(y) - self.skew)
        return np.where(self.mapped, z, u), unboxing + self._log_jacobian(y, z)

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = np.sinh((np.arcsinh(z) + self.skew) / self.power)
        v = np.where(self.mapped, y * self.scale + self.centre, z)
        u, unboxing = Unbounded(self.low, self.high).backward(v) if self.boxed.any() else (v, 0.0)
        return u, unboxing + self._log_jacobian(y, z)

    def _log_jacobian(self, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        shaping = np.log((1 + z * z) / (1 + y * y)) / 2 + np.log(self.power / self.scale)
        return np.where(self.mapped, shaping, 0).sum(axis=-1)


def fit_margins(u: np.ndarray, low: np.ndarray, high: np.ndarray) -> Margins:
    """By maximum likelihood over a grid of shapes, with evenly spaced quantiles standing in for the draws."""
    quantiles = np.sort(u, axis=0)[((np.arange(QUANTILES) + 0.5) / QUANTILES * len(u)).astype(int)]
    spread = quantiles.std(axis=0)
    boxed = np.minimum(quantiles[0] - low, high - quantiles[-1]) < spread / 2
    unbounded = Unbounded(np.where(boxed, low, -np.inf), np.where(boxed, high, np.inf))
    v = unbounded.forward(quantiles)[0]

    # Each shape is placed to match the points at one standard deviation either side.
    below, above = (np.sinh((np.arcsinh(side) + SKEWS) / POWERS)[:, None] for side in (-1, 1))
    lower, upper = v[round(0.1587 * QUANTILES - 0.5)], v[round(0.8413 * QUANTILES - 0.5)]
    scale = (upper - lower) / (above - below)
    centre = lower - below * scale
    y = (v[:, None] - centre) / scale
    square = np.sinh(POWERS[:, None] * np.arcsinh(y) - SKEWS[:, None]) ** 2
    fit = (np.log((1 + square) / (1 + y * y)) - square).mean(axis=0) / 2 + np.log(POWERS[:, None] / scale)
    # The plain shape wins near ties.
    fit = np.fmax(fit, -np.inf) - 0.003 * ((POWERS != 1) * 1.0 + (SKEWS != 0))[:, None]
    best, columns = fit.argmax(axis=0), np.arange(u.shape[1])
    gain = fit[best, columns] - np.log(unbounded.derivatives(v)[0] * np.ones(v.shape)).mean(axis=0)
    mapped = gain + np.log(spread) + 0.5 > LEAST_GAIN + 5 / len(u)
    boxed &= mapped
    low, high = np.where(boxed, low, -np.inf), np.where(boxed, high, np.inf)
    fields = mapped, boxed, low, high, centre[best, columns], scale[best, columns], POWERS[best], SKEWS[best]
    return Margins(*(values[None] for values in fields))
