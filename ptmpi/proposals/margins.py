"""A map of each coordinate by itself that makes a bounded, skewed or heavy-tailed margin nearly normal.

Bounds are removed by `Unbounded`, and the shape by the sinh-arcsinh map (Jones & Pewsey 2009).
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from ptmpi.proposals.limits import LEAST_GAIN
from ptmpi.transforms import LogJacobian, Unbounded

# The shapes that are tried: from very heavy tails to light ones, and skewed either way.
POWERS, SKEWS = (
    grid.ravel()
    for grid in np.meshgrid([0.15, 0.25, 0.4, 0.55, 0.7, 0.85, 1, 1.25], [-0.9, -0.5, -0.2, 0, 0.2, 0.5, 0.9])
)
# So many evenly spaced quantiles stand in for the draws.
QUANTILES = 96
BELOW_ONE_SD = NormalDist().cdf(-1)


@dataclass(frozen=True)
class Margins:
    """A `Transform`: z = sinh(power asinh((v - centre) / scale) - skew), where v is u without its bounds.

    Arrays are (1, d), or stacked as (chain, 1, d). A coordinate that is not `mapped` stays as it is.
    """

    mapped: np.ndarray
    # Infinite where a coordinate keeps its bounds.
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    power: np.ndarray
    skew: np.ndarray

    @classmethod
    def straight(cls, ndim: int) -> "Margins":
        zero, one = np.zeros((1, ndim)), np.ones((1, ndim))
        return cls(zero > 0, zero - np.inf, zero + np.inf, zero, one, one, zero)

    @classmethod
    def unboxing(
        cls, boxed: np.ndarray, low: np.ndarray, high: np.ndarray, centre: np.ndarray, spread: np.ndarray
    ) -> "Margins":
        """Makes a flat law between the bounds a normal one with this centre and spread."""
        low, high, one = np.where(boxed, low, -np.inf), np.where(boxed, high, np.inf), np.ones(len(boxed))
        return cls(*(values[None] for values in (boxed, low, high, -centre / spread, 1 / spread, one, 0 * one)))

    @classmethod
    def shaping(cls, power: np.ndarray, skew: np.ndarray) -> "Margins":
        return replace(cls.straight(len(power)), mapped=power[None] > 0, power=power[None], skew=skew[None])

    @property
    def arrays(self) -> list[np.ndarray]:
        return [getattr(self, each.name) for each in fields(self)]

    @property
    def boxed(self) -> np.ndarray:
        return np.isfinite(self.low) | np.isfinite(self.high)

    def forward(self, u: np.ndarray) -> tuple[np.ndarray, LogJacobian]:
        if not len(self._columns):
            return u, 0.0
        centre, scale, power, skew = self._shapes
        v, unboxing = self._unbounded.forward(self._take(u))
        z, log_slopes = _sinh_arcsinh((v - centre) / scale, power, skew)
        return self._put(u, z), unboxing + self._log_factor + log_slopes

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, LogJacobian]:
        if not len(self._columns):
            return z, 0.0
        centre, scale, power, skew = self._shapes
        y, log_slopes = _sinh_arcsinh(self._take(z), 1 / power, -skew / power)
        u, unboxing = self._unbounded.backward(y * scale + centre)
        return self._put(z, u), unboxing + self._log_factor - log_slopes

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.flatnonzero(self.mapped.reshape(-1, self.mapped.shape[-1]).any(axis=0))

    @cached_property
    def _shapes(self) -> list[np.ndarray]:
        plain = (self.centre, 0), (self.scale, 1), (self.power, 1), (self.skew, 0)
        return [self._take(np.where(self.mapped, values, otherwise)) for values, otherwise in plain]

    @cached_property
    def _unbounded(self) -> Unbounded:
        return Unbounded(self._take(self.low), self._take(self.high))

    @cached_property
    def _log_factor(self) -> np.ndarray:
        _, scale, power, _ = self._shapes
        return np.log(power / scale).sum(axis=-1)

    def _take(self, values: np.ndarray) -> np.ndarray:
        return values.take(self._columns, axis=-1)

    def _put(self, whole: np.ndarray, part: np.ndarray) -> np.ndarray:
        if self.mapped.all():
            return part
        result = whole.copy()
        result[..., self._columns] = np.where(self._take(self.mapped), part, self._take(whole))
        return result


def _sinh_arcsinh(y: np.ndarray, power: np.ndarray, skew: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """sinh(power asinh(y) - skew), and the sum of the logs of its slopes over the power. exp and log are quicker."""
    root = np.sqrt(1 + y * y)
    rising = np.exp(np.log(np.abs(y) + root) * np.copysign(power, y) - skew)
    falling = 1 / rising
    return (rising - falling) / 2, np.einsum("...j->...", np.log((rising + falling) / (2 * root)))


def fit_margins(u: np.ndarray, low: np.ndarray, high: np.ndarray) -> Margins:
    """By maximum likelihood over a grid of shapes."""
    quantiles = np.sort(u, axis=0)[((np.arange(QUANTILES) + 0.5) / QUANTILES * len(u)).astype(int)]
    spread = quantiles.std(axis=0)
    boxed = np.minimum(quantiles[0] - low, high - quantiles[-1]) < spread / 2
    unbounded = Unbounded(np.where(boxed, low, -np.inf), np.where(boxed, high, np.inf))
    v = unbounded.forward(quantiles)[0]

    # Each shape is placed to match the points at one standard deviation either side.
    below, above = (np.sinh((np.arcsinh(side) + SKEWS) / POWERS)[:, None] for side in (-1, 1))
    lower, upper = v[round(BELOW_ONE_SD * QUANTILES - 0.5)], v[round((1 - BELOW_ONE_SD) * QUANTILES - 0.5)]
    scale = (upper - lower) / (above - below)
    centre = lower - below * scale
    y = (v[:, None] - centre) / scale
    square = np.sinh(POWERS[:, None] * np.arcsinh(y) - SKEWS[:, None]) ** 2
    fit = (np.log((1 + square) / (1 + y * y)) - square).mean(axis=0) / 2 + np.log(POWERS[:, None] / scale)
    fit = np.fmax(fit, -np.inf)
    best, columns = fit.argmax(axis=0), np.arange(u.shape[1])
    gain = fit[best, columns] - np.log(unbounded.derivatives(v)[0] * np.ones(v.shape)).mean(axis=0)
    # A coordinate that is left alone keeps its linear relations. Two shape parameters cost log(n) nats (Schwarz 1978).
    mapped = gain + np.log(spread) + 0.5 > LEAST_GAIN + np.log(len(u)) / len(u)
    boxed &= mapped
    low, high = np.where(boxed, low, -np.inf), np.where(boxed, high, np.inf)
    chosen = mapped, low, high, centre[best, columns], scale[best, columns], POWERS[best], SKEWS[best]
    return Margins(*(values[None] for values in chosen))
