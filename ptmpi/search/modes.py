"""Normal approximations of the modes that the search has found, at any temperature."""

from typing import NamedTuple

import numpy as np

from ptmpi.proposals.mixture import Components, log_sum_exp
from ptmpi.transforms import Reparameterisation

# Of the component that is as broad as the prior.
BROAD_WEIGHT = 0.05


class Modes(NamedTuple):
    """Reparameterised, a row per mode. In units of `prior_spread`, a mode has `precision` along its `axes`."""

    prior_centre: np.ndarray
    prior_spread: np.ndarray
    mean: np.ndarray
    log_likelihood: np.ndarray
    log_prior: np.ndarray
    precision: np.ndarray
    axes: np.ndarray

    def take(self, chosen: np.ndarray) -> "Modes":
        return Modes(*self[:2], *(values[chosen] for values in self[2:]))

    def log_masses(self, beta: float = 1.0) -> np.ndarray:
        """Laplace's estimates, up to a constant."""
        return beta * self.log_likelihood + self.log_prior - np.log(beta * (self.precision - 1) + 1).sum(axis=1) / 2

    def holds(self, u: np.ndarray, space: Reparameterisation) -> np.ndarray:
        """Which points lie well within which mode, as (mode, point). A typical draw is at a squared distance of d."""
        return self.distances(u, space) < 3 + u.shape[1] / 2

    def distances(self, u: np.ndarray, space: Reparameterisation) -> np.ndarray:
        """Squared Mahalanobis distances, as (mode, point)."""
        offsets = u - self.mean[:, None]
        space.unroll(offsets, -space.period / 2)
        return ((offsets / self.prior_spread @ self.axes) ** 2 @ self.precision[..., None])[..., 0]

    def heaviest(self, beta: float, most: int) -> "Modes":
        return self.take(np.argsort(-self.log_masses(beta))[:most])

    def along_axes(self, beta: float, evened: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each mode's weight at β, and its centre and widths along its axes: its precision is βH plus the prior's.

        Laplace's weights can be far off, so by default they are `evened` out.
        """
        precision, masses = beta * (self.precision - 1) + 1, self.log_masses(beta) / (1 + evened)
        weight = np.exp(masses - log_sum_exp(masses)) + evened * 0.1 / len(masses) if len(masses) else masses
        return weight, self._peaks() * (beta * self.precision / precision), precision**-0.5

    def tempered(self, beta: float, most: int = 24, evened: bool = True) -> Components:
        """The heaviest modes at β, and a last component as broad as the prior."""
        modes = self.heaviest(beta, most)
        weight, centre, width = modes.along_axes(beta, evened)
        mean = modes.mean + np.einsum("mj,mij->mi", centre - modes._peaks(), modes.axes) * self.prior_spread
        root = (modes.axes * width[:, None]).swapaxes(1, 2) * self.prior_spread
        broad = Components(np.array([BROAD_WEIGHT]), self.prior_centre[None], np.diag(self.prior_spread)[None])
        return Components(weight, mean, root).joined(broad)

    def _peaks(self) -> np.ndarray:
        return np.einsum("mi,mij->mj", (self.mean - self.prior_centre) / self.prior_spread, self.axes)
