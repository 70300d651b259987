"""The local optima that climbs have reached, and how often each was reached."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ptmpi.estimators.factor import MOST_RANK, Factor
from ptmpi.model import Model
from ptmpi.proposals.mixture import log_sum_exp
from ptmpi.search.curvature import Quadratic
from ptmpi.search.limited_memory import is_limited
from ptmpi.search.modes import Modes
from ptmpi.search.objective import Objective, Routine
from ptmpi.search.rows import Rows

# The table keeps the heaviest optima, within this memory for their Hessians.
MOST_OPTIMA, MOST_VALUES = 128, 2**23
# Points are compared with this many of the heaviest.
PREDICTING_MODES = 24
# A mode is weighty if it seems to hold this share of the posterior.
WEIGHTY_SHARE = 0.004
# Values that differ by less than this many nats, plus four times the noise, are level with each other.
LEVEL = 0.1
# A mode's draws lie within this many standard deviations beyond the typical distance, which is √d.
RIM = 3
# Where the straight way to an optimum is tested for a valley, as shares of it.
WAYPOINTS = np.array([0.03, 0.15, 0.4, 0.7])


def tolerance(noise: float) -> float:
    return LEVEL + 4 * noise


def capacity(ndim: int) -> int:
    return min(MOST_OPTIMA, max(4, MOST_VALUES // ndim**2))


class PriorScales(Protocol):
    prior_centre: np.ndarray
    prior_spread: np.ndarray


@dataclass
class Optima(Rows):
    """A row for each, heaviest first. In units of the prior's spread, the objective has `curvature` along `axes`.

    With a limited memory there are only a few axes, the units are further multiplied by `widths`, and the curvature
    across the axes is 1.
    """

    mean: np.ndarray
    log_likelihood: np.ndarray
    log_prior: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    axes: np.ndarray
    widths: np.ndarray
    # False where the climb stalled, as at a wall or a step. The place may still hold much of the posterior.
    converged: np.ndarray
    # Label-switched copies of a mode share its number, and its count of independent arrivals.
    number: np.ndarray
    arrivals: np.ndarray

    @classmethod
    def none(cls, model: Model) -> "Optima":
        ndim, rank = model.ndim, MOST_RANK if is_limited(model) else model.ndim
        vectors, values, counts = np.empty((0, ndim)), np.empty(0), np.empty(0, int)
        shape = vectors, np.empty((0, rank)), np.empty((0, ndim, rank)), vectors
        return cls(vectors, values, values, values, *shape, np.empty(0, bool), counts, counts)

    @classmethod
    def one(cls, u: np.ndarray, quadratic: Quadratic, objective: Objective) -> "Optima":
        point, spread = quadratic.point, objective.prior_spread
        if factor := quadratic.factor:
            curvature, axes, widths = factor.scales**-2, factor.axes, factor.widths / spread
        else:
            (curvature, axes), widths = np.linalg.eigh(quadratic.hessian * np.outer(spread, spread)), np.ones(len(u))
        log_density = objective.log_density_of(point)
        densities = point.log_likelihood.copy(), log_density - point.log_likelihood, log_density + objective.penalty(u)
        shape = quadratic.slope[None], curvature[None], axes[None], widths[None]
        return cls(u[None], *densities, *shape, np.zeros(1, bool), np.full(1, -1), np.zeros(1, int))

    @property
    def precision(self) -> np.ndarray:
        """No mode is wider than the prior, whatever a flat or stepped likelihood makes of the differences."""
        return np.maximum(np.abs(self.curvature), 1) if self._is_full else self.curvature

    @property
    def _is_full(self) -> bool:
        return self.axes.shape[1] == self.axes.shape[2]

    def factor(self, row: int, widest: float = 1.0) -> Factor:
        """A covariance in units of the prior's spread, and no wider than `widest`."""
        if self._is_full:
            return Factor(self.widths[row], self.axes[row], np.maximum(np.abs(self.curvature[row]), widest**-2) ** -0.5)
        return Factor(np.minimum(self.widths[row], widest), self.axes[row], self.curvature[row] ** -0.5)

    def modes(self, prior: PriorScales) -> Modes:
        return Modes(
            prior.prior_centre,
            prior.prior_spread,
            self.mean.copy(),
            self.log_likelihood,
            self.log_prior,
            self.precision,
            self.axes,
            np.minimum(self.widths, 1),
        )

    def log_masses(self) -> np.ndarray:
        log_volume = np.log(np.minimum(self.widths, 1)).sum(axis=1) - np.log(self.precision).sum(axis=1) / 2
        return self.log_likelihood + self.log_prior + log_volume

    def shares(self) -> np.ndarray:
        """Of the posterior, by Laplace's estimate."""
        masses = self.log_masses()
        return np.exp(masses - log_sum_exp(masses)) if len(self) else masses

    def distinct(self) -> np.ndarray:
        """The rows that are no copies of earlier ones."""
        return np.sort(np.unique(self.number, return_index=True)[1])

    def weighty(self) -> np.ndarray:
        """Which rows are weighty, together with their copies."""
        return (self.number == self.number[:, None]) @ self.shares() > WEIGHTY_SHARE

    def holding(self, u: np.ndarray, value: np.ndarray, objective: Objective, noise: float) -> np.ndarray:
        """For each point, an optimum that it lies well within and does not rise above; -1 if there is none."""
        if not len(self):
            return np.full(len(u), -1)
        held = self.modes(objective).holds(u, objective.space) & (value < self.value[:, None] + 1 + tolerance(noise))
        return np.where(held.any(axis=0), held.argmax(axis=0), -1)

    def surrounding(self, u: np.ndarray, objective: Objective) -> np.ndarray:
        """For each point, the optimum from whose normal law it could be a draw; -1 if there is none."""
        if not (len(self) and len(u)):
            return np.full(len(u), -1)
        distances = np.sqrt(self.modes(objective).distances(u, objective.space))
        return np.where(distances.min(axis=0) < np.sqrt(u.shape[1]) + RIM, distances.argmin(axis=0), -1)

    def joined_to(self, u: np.ndarray, value: float, objective: Objective, noise: float) -> Routine[int]:
        """The nearest optimum, if the straight way to it from a point crosses no valley; else -1 (Ursem 1999)."""
        if not len(self):
            return -1
        nearest = int(self.modes(objective).distances(u[None], objective.space).argmin())
        offset = self.mean[nearest] - u
        objective.space.unroll(offset, -objective.space.period / 2)
        way = np.array([value, *(yield from objective.values(u + WAYPOINTS[:, None] * offset)), self.value[nearest]])
        rims = np.minimum(np.maximum.accumulate(way), np.maximum.accumulate(way[::-1])[::-1])
        return nearest if (way > rims - tolerance(noise)).all() else -1

    def predicted(self, u: np.ndarray, objective: Objective) -> tuple[np.ndarray, np.ndarray]:
        """For each point, the highest log density that any optimum's quadratic gives it, and that optimum's row."""
        best, rows = np.full(len(u), -np.inf), np.zeros(len(u), int)
        penalty_slope, penalty_curvature = objective.penalty_derivatives(self.mean)
        for row in range(len(self)):
            offsets = u - self.mean[row]
            objective.space.unroll(offsets, -objective.space.period / 2)
            factor = self.factor(row, widest=1e100)
            white = factor._replace(widths=factor.widths * objective.prior_spread).whitened(offsets)
            fall = np.einsum("ij,ij->i", white, white) - offsets**2 @ penalty_curvature[row]
            values = (
                self.log_likelihood[row] + self.log_prior[row] + offsets @ (self.slope - penalty_slope)[row] - fall / 2
            )
            # Where the density is highest at a bound, the quadratic may rise without end.
            values = np.minimum(values, self.log_likelihood[row] + self.log_prior[row] + u.shape[1])
            rows[values > best] = row
            best = np.fmax(best, values)
        return best, rows

    def with_copies(self, symmetries: np.ndarray, most: int, objective: Objective) -> "Optima":
        """One optimum, and up to `most` of its label-switched copies."""
        if not len(symmetries):
            return self
        copies, orders, spread = self, [np.arange(self.mean.shape[1])], objective.prior_spread
        hessian = self.axes[0] * self.curvature[0] @ self.axes[0].T / np.outer(spread, spread)
        for order in orders:
            if len(orders) > most:
                break
            known = copies.modes(objective).holds(self.mean[0][order[symmetries]], objective.space).any(axis=0)
            for new in order[symmetries][~known]:
                if len(orders) <= most and not copies.modes(objective).holds(self.mean[:, new], objective.space).any():
                    curvature, axes = np.linalg.eigh(hessian[np.ix_(new, new)] * np.outer(spread, spread))
                    place = {"mean": self.mean[:, new], "slope": self.slope[:, new]}
                    copy = replace(self, **place, curvature=curvature[None], axes=axes[None])
                    copies = Optima.joined([copies, copy])
                    orders.append(new)
        return copies
