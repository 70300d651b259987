"""A map of each coordinate by itself that makes a bounded, skewed or heavy-tailed margin nearly normal.

Bounds are removed by the normal quantile function, and the shape by the sinh-arcsinh map (Jones & Pewsey 2009).
"""

from typing import NamedTuple

import numpy as np

LOG_SQRT_2PI = np.log(2 * np.pi) / 2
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
    low: np.ndarray
    width: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    power: np.ndarray
    skew: np.ndarray

    @classmethod
    def straight(cls, ndim: int) -> "Margins":
        no, zero, one = np.zeros((1, ndim), bool), np.zeros((1, ndim)), np.ones((1, ndim))
        return cls(no, no, zero, one, zero, one, one, zero)

    @classmethod
    def unboxing(
        cls, boxed: np.ndarray, low: np.ndarray, high: np.ndarray, centre: np.ndarray, spread: np.ndarray
    ) -> "Margins":
        """Makes a flat law between the bounds a normal one with this centre and spread."""
        low, width, one = np.where(boxed, low, 0), np.where(boxed, high - low, 1), np.ones(len(boxed))
        return cls(*(values[None] for values in (boxed, boxed, low, width, -centre / spread, 1 / spread, one, 0 * one)))

    def forward(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        v = np.where(self.boxed, _within_reach(_unboxed(u, self.low, self.width)), u) if self.boxed.any() else u
        y = (v - self.centre) / self.scale
        z = np.sinh(self.power * np.arcsinh(y) - self.skew)
        return np.where(self.mapped, z, u), self._log_jacobian(v, y, z)

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import ndtr

        y = np.sinh((np.arcsinh(z) + self.skew) / self.power)
        u = v = y * self.scale + self.centre
        if self.boxed.any():
            u = np.where(self.boxed, self.low + self.width * ndtr(_within_reach(v)), v)
        return np.where(self.mapped, u, z), self._log_jacobian(v, y, z)

    def _log_jacobian(self, v: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        shaping = np.log((1 + z * z) / (1 + y * y)) / 2 + np.log(self.power / self.scale)
        unboxing = np.where(self.boxed, v * v / 2 + (LOG_SQRT_2PI - np.log(self.width)), 0)
        return np.where(self.mapped, shaping + unboxing, 0).sum(axis=-1)


def _within_reach(v: np.ndarray) -> np.ndarray:
    """Very near a bound, rounding keeps the map from being undone. NaN bars moves to and from there."""
    return np.where(np.abs(v) < 7.5, v, np.nan)


def _unboxed(u: np.ndarray, low: np.ndarray, width: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri((u - low) / width)


def fit_margins(u: np.ndarray, low: np.ndarray, high: np.ndarray) -> Margins:
    """By maximum likelihood over a grid of shapes, with evenly spaced quantiles standing in for the draws."""
    quantiles = np.sort(u, axis=0)[((np.arange(QUANTILES) + 0.5) / QUANTILES * len(u)).astype(int)]
    spread = quantiles.std(axis=0)
    boxed = np.isfinite(high - low) & (np.minimum(quantiles[0] - low, high - quantiles[-1]) < spread / 2)
    low, width = np.where(boxed, low, 0), np.where(boxed, high - low, 1)
    v = np.where(boxed, _unboxed(quantiles, low, width), quantiles)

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
    gain = fit[best, columns] + np.where(boxed, (v * v).mean(axis=0) / 2 + LOG_SQRT_2PI - np.log(width), 0)
    mapped = gain + np.log(spread) + 0.5 > LEAST_GAIN + 5 / len(u)
    fields = mapped, boxed & mapped, low, width, centre[best, columns], scale[best, columns], POWERS[best], SKEWS[best]
    return Margins(*(values[None] for values in fields))
