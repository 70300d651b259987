"""Normal approximations of the modes that scouts have found, at any temperature."""

from typing import NamedTuple

import numpy as np

from ptmpi.kernels.chart import Chart
from ptmpi.proposals.mixture import Components, log_sum_exp
from ptmpi.search.terrain import Terrain

BROAD_WEIGHT = 0.05
# Differences for the curvature are sized to lose about this many nats: far above rounding, and still near the peak.
DROP = 0.05


class Modes(NamedTuple):
    """In chart coordinates, a row per mode. In units of `prior_spread`, a mode has `precision` along its `axes`."""

    prior_centre: np.ndarray
    prior_spread: np.ndarray
    mean: np.ndarray
    log_likelihood: np.ndarray
    log_prior: np.ndarray
    precision: np.ndarray
    axes: np.ndarray

    @classmethod
    def none(cls, terrain: Terrain) -> "Modes":
        ndim = len(terrain.prior_centre)
        vectors = np.empty((0, ndim))
        return cls(
            terrain.prior_centre,
            terrain.prior_spread,
            vectors,
            np.empty(0),
            np.empty(0),
            vectors,
            np.empty((0, ndim, ndim)),
        )

    def with_mode(self, mean: np.ndarray, hessian: np.ndarray, terrain: Terrain) -> "Modes":
        x, log_jacobian = terrain.chart.backward(mean[None])
        point = terrain.setup.evaluate(x)
        precision, axes = np.linalg.eigh(hessian * np.outer(self.prior_spread, self.prior_spread))
        # No mode is wider than the prior, whatever a flat or stepped likelihood makes of the differences.
        precision = np.maximum(np.abs(precision), 1)
        row = mean[None], point.log_likelihood, point.log_prior - log_jacobian, precision[None], axes[None]
        return Modes(*self[:2], *(np.concatenate(pair) for pair in zip(self[2:], row, strict=True)))

    def with_twins(self, hessian: np.ndarray, swaps: np.ndarray, most: int, terrain: Terrain) -> "Modes":
        """With up to `most` relabelled copies of the last mode, whose `hessian` this is."""
        modes, peak, orders = self, self.mean[-1], [np.arange(len(hessian))]
        for order in orders:
            twins = order[swaps]
            if len(orders) > most:
                break
            # Most are known, which one look at all of them shows.
            for twin in twins[~modes.holds(peak[twins], terrain.chart).any(axis=0)]:
                if len(orders) <= most and not modes.holds(peak[None, twin], terrain.chart).any():
                    modes = modes.with_mode(peak[twin], hessian[np.ix_(twin, twin)], terrain)
                    orders.append(twin)
        return modes

    def take(self, chosen: np.ndarray) -> "Modes":
        return Modes(*self[:2], *(values[chosen] for values in self[2:]))

    def log_masses(self, beta: float = 1.0) -> np.ndarray:
        """Laplace's estimates, up to a constant."""
        return beta * self.log_likelihood + self.log_prior - np.log(beta * (self.precision - 1) + 1).sum(axis=1) / 2

    def heights(self, terrain: Terrain) -> np.ndarray:
        return self.log_prior + self.log_likelihood + terrain.barrier(self.mean).sum(axis=1)

    def holds(self, u: np.ndarray, chart: Chart) -> np.ndarray:
        """Which points lie in the heart of which mode, as (mode, point)."""
        return self._distances(self._offsets(u, chart)) < 3 + u.shape[1] / 2

    def slopes_up_from(self, u: np.ndarray, height: float, terrain: Terrain) -> bool:
        """Whether the straight way from a point to its nearest mode only rises, so that the point is no other peak."""
        offsets = self._offsets(u[None], terrain.chart)
        nearest = self._distances(offsets).argmin()
        way = terrain.height_at(u - np.array([0.03, 0.15, 0.4, 0.7])[:, None] * offsets[nearest])
        return bool((np.diff([height, *way, self.heights(terrain)[nearest]]) > 0).all())

    def foreseen(self, u: np.ndarray, chart: Chart) -> np.ndarray:
        """The log density that each mode's normal approximation gives each point, as (mode, point)."""
        pieces = np.array_split(u, 1 + len(self.mean) * u.size // 2**18)
        distances = np.hstack([self._distances(self._offsets(piece, chart)) for piece in pieces])
        return (self.log_likelihood + self.log_prior)[:, None] - distances / 2

    def _offsets(self, u: np.ndarray, chart: Chart) -> np.ndarray:
        offsets = u - self.mean[:, None]
        chart.unroll(offsets, -chart.period / 2)
        return offsets

    def _distances(self, offsets: np.ndarray) -> np.ndarray:
        return ((offsets / self.prior_spread @ self.axes) ** 2 * self.precision[:, None]).sum(axis=2)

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


def hessian_at(v: np.ndarray, covariance: np.ndarray, terrain: Terrain, affordable: float) -> np.ndarray:
    """Minus the height's Hessian in chart coordinates, given the climb's rough `covariance` in free ones."""
    u, model, ndim = terrain.charted(v), terrain.setup.model, len(v)
    stretch = terrain.stretch(u)
    variances, axes = np.linalg.eigh(covariance * np.outer(~model.integer, ~model.integer) + np.diag(model.integer))
    directions = (axes * np.sqrt(np.clip(variances, 1e-30, 1))).T
    if model.has_gradient:
        unused_steps = np.zeros(directions.shape)
        ahead, behind = (terrain.probe(v + step * directions, unused_steps)[1] for step in (0.01, -0.01))
        hessian = np.linalg.solve(directions, (behind - ahead) / 0.02) / np.outer(stretch, stretch)
        return (hessian + hessian.T) / 2
    directions, curvature = second_differences(u, 0.3 * directions * stretch, terrain, ndim**2 <= affordable)
    inverse = np.linalg.inv(directions / stretch) / stretch[:, None]
    return inverse @ curvature @ inverse.T


def second_differences(
    u: np.ndarray, steps: np.ndarray, terrain: Terrain, crosswise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Steps along straight lines of the chart, resized to suit, and the second differences along and across them."""
    peak = terrain.height_at(u[None])[0]

    def drop(offsets: np.ndarray) -> np.ndarray:
        return peak - terrain.height_at(np.concatenate([u + offsets, u - offsets])).reshape(2, -1).mean(axis=0)

    # An integer changes by whole steps only.
    whole = np.abs(steps[:, terrain.setup.model.integer]).max(axis=1, initial=0)
    steps[whole > 0] /= whole[whole > 0, None]
    along = drop(steps)
    for _ in range(6):
        room = 1 / np.abs(steps / terrain.prior_spread).max(axis=1)
        factor = np.minimum(
            np.clip(np.sqrt(DROP / np.maximum(along, 1e-300)), np.where(along < np.inf, 0.01, 0.3), 8), room
        )
        rows = np.flatnonzero((np.abs(np.log(factor)) > 0.7) & (whole == 0))
        if not len(rows):
            break
        steps[rows] *= factor[rows, None]
        along[rows] = drop(steps[rows])
    known = np.isfinite(along) & (along > 0)
    curvature = np.diag(
        np.where(known, 2 * np.where(whole > 0, np.minimum(along, 6), along), np.where(along > 0, 2 * DROP, 0))
    )
    first, second = np.nonzero(np.triu(np.outer(known & (along < 6), known & (along < 6)), 1))
    if crosswise and len(first):
        across = drop(steps[first] + steps[second]) - along[first] - along[second]
        limit = 2 * np.sqrt(along[first] * along[second])
        curvature[first, second] = curvature[second, first] = np.where(
            np.isfinite(across), across.clip(-limit, limit), 0
        )
    return steps, curvature
