"""A map that takes a funnel to its non-centred form, in which the closing directions have one width at any depth."""

from dataclasses import dataclass

import numpy as np

from ptmpi.search.funnels import Funnel


@dataclass(frozen=True)
class Uncentring:
    """A `Transform`. It scales the funnel's offsets to what they would be at the level `middle`."""

    funnel: Funnel
    middle: float

    @classmethod
    def about(cls, funnel: Funnel, u: np.ndarray) -> "Uncentring":
        return cls(funnel, float(np.median(_level(funnel, u))))

    @property
    def moved(self) -> np.ndarray:
        """Which coordinates it changes."""
        return np.abs(self.funnel.outward).sum(axis=0) > 0

    def forward(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rise = self.funnel.power * (self.middle - _level(self.funnel, u))
        return self._scaled(u, rise), len(self.funnel.centre) * rise

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rise = self.funnel.power * (self.middle - _level(self.funnel, z))
        return self._scaled(z, -rise), len(self.funnel.centre) * rise

    def _scaled(self, u: np.ndarray, rise: np.ndarray) -> np.ndarray:
        offsets = u @ self.funnel.inward - self.funnel.centre
        return u + (offsets * np.expm1(rise)[..., None]) @ self.funnel.outward


def _level(funnel: Funnel, u: np.ndarray) -> np.ndarray:
    """NaN beyond the bound."""
    values = u[..., funnel.column]
    return funnel.sign * values if np.isinf(funnel.bound) else np.log(funnel.sign * (values - funnel.bound))
