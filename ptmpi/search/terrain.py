"""The posterior as scouts see it: without bounds, and in units of the prior's spread."""

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.core.points import Points
from ptmpi.kernels.chart import Chart

BARRIER_STEP = 1e-5
# Between two bounds the map is straight, but for edges of about this share of the way.
EDGE_SHARE = 1 / 12


def centre_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of a normal law with the same 10% and 90% points; tails may be too heavy for moments."""
    lower, upper = np.quantile(values.clip(-1e150, 1e150), [0.1, 0.9], axis=0)
    return (lower + upper) / 2, np.maximum((upper - lower) / 2.563, 1e-300)


class Terrain:
    """Free coordinates v map one by one to the chart's u, and approach its bounds exponentially.

    The height is the log density of u plus the log distance from each bound. So every peak lies inside the
    bounds, also where the posterior is flat or highest at one.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.chart = setup, Chart(setup.model)
        self._above, self._below = np.isfinite(self.chart.low), np.isfinite(self.chart.high)
        self.bounded = self._above | self._below
        self._centre, self._spread = np.zeros(1), np.ones(1)
        draws = self.chart.forward(setup.prior_draws)[0]
        self.prior_centre, self.prior_spread = centre_and_spread(draws)
        self._edge = np.where(
            self._above & self._below, EDGE_SHARE * (self.chart.high - self.chart.low), self.prior_spread
        )
        self._centre, self._spread = centre_and_spread(self.free(draws))

    def _room(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances from the lower and the upper bound, in edges."""
        below, above = (np.maximum(room / self._edge, 1e-300) for room in (u - self.chart.low, self.chart.high - u))
        return below, above

    def free(self, u: np.ndarray) -> np.ndarray:
        below, above = (np.log(-np.expm1(-room)) for room in self._room(u))
        return (u + self._edge * (below - above) - self._centre) / self._spread

    def charted(self, v: np.ndarray) -> np.ndarray:
        w, low, high, edge = v * self._spread + self._centre, self.chart.low, self.chart.high, self._edge
        # Written from the nearer bound, so that a point close to it keeps all its digits.
        under, over = edge * np.logaddexp(0, (low - w) / edge), edge * np.logaddexp(0, (w - high) / edge)
        from_low = low + edge * np.logaddexp(0, (w - low) / edge) - over
        from_high = high - edge * np.logaddexp(0, (high - w) / edge) + under
        return np.where(w < low + edge, from_low, np.where(w > high - edge, from_high, w + under - over))

    def stretch(self, u: np.ndarray) -> np.ndarray:
        """du/dv of each coordinate."""
        below, above = self._room(u)
        return self._spread / (1 + 1 / np.expm1(below) + 1 / np.expm1(above))

    def barrier(self, u: np.ndarray) -> np.ndarray:
        """Each coordinate's part of the height."""
        below, above = self._room(u)
        return np.log(np.where(self._above, below, 1) * np.where(self._below, above, 1))

    def height_at(self, u: np.ndarray) -> np.ndarray:
        return self._survey(u)[0]

    def probe(self, v: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In one batch: the heights at `v`, and the slopes at as many of the first as there are rows of `steps`.

        The slopes come from the model's gradient, or else from forward differences over those steps.
        """
        model, (count, ndim), u = self.setup.model, steps.shape, self.charted(v)
        if not count:
            return self.height_at(u), steps
        if model.has_gradient:
            height, points = self._survey(u, gradient=True)
            slope = self._slope_from_gradient(v[:count], u[:count], points[:count])
        else:
            steps = np.where(model.integer, 1 / self.stretch(u[:count]), steps) if model.integer.any() else steps
            # Only the coordinate that a point steps along is mapped anew.
            stepped = np.where(np.eye(ndim, dtype=bool), self.charted(v[:count] + steps)[:, None], u[:count, None])
            height, ahead = np.split(self.height_at(np.concatenate([u, stepped.reshape(-1, ndim)])), [len(v)])
            slope = (ahead.reshape(count, ndim) - height[:count, None]) / steps
        return height, np.where(np.isfinite(slope), slope, 0)

    def _survey(self, u: np.ndarray, gradient: bool = False) -> tuple[np.ndarray, Points]:
        x, log_jacobian = self.chart.backward(u)
        points = self.setup.evaluate(x, gradient)
        return np.fmax(points.log_density() - log_jacobian + self.barrier(u).sum(axis=1), -np.inf), points

    def _slope_from_gradient(self, v: np.ndarray, u: np.ndarray, points: Points) -> np.ndarray:
        model = self.setup.model
        own = (points.gradient + model.log_prior_gradient(points.x)) * np.where(model.log_scaled, np.exp(u), 1)
        ends = (self.charted(v + step) for step in (BARRIER_STEP, -BARRIER_STEP))
        ahead, behind = (self.barrier(end) + np.where(model.log_scaled, end, 0) for end in ends)
        return own * self.stretch(u) + (ahead - behind) / (2 * BARRIER_STEP)
