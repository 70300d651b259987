"""The posterior as scouts see it: without bounds, and in units of the prior's spread."""

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.kernels.chart import Chart

JACOBIAN_STEP = 1e-5


def centre_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of a normal law with the same 10% and 90% points; tails may be too heavy for moments."""
    lower, upper = np.quantile(values.clip(-1e150, 1e150), [0.1, 0.9], axis=0)
    return (lower + upper) / 2, np.maximum((upper - lower) / 2.563, 1e-300)


class Terrain:
    """Free coordinates v map one by one to the chart's u, by a logistic or exponential curve where u has bounds.

    The height is the log density of v. So every peak lies inside the bounds, also where the posterior is highest at one.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.chart = setup, Chart(setup.model)
        self._above, self._below = np.isfinite(self.chart.low), np.isfinite(self.chart.high)
        self._centre, self._spread = np.zeros(1), np.ones(1)
        draws = self.chart.forward(setup.prior_draws)[0]
        self.prior_centre, self.prior_spread = centre_and_spread(draws)
        self._centre, self._spread = centre_and_spread(self.free(draws))

    def free(self, u: np.ndarray) -> np.ndarray:
        above, below = np.log(np.maximum(u - self.chart.low, 1e-300)), np.log(np.maximum(self.chart.high - u, 1e-300))
        v = np.where(self._above | self._below, np.where(self._above, above, 0) - np.where(self._below, below, 0), u)
        return (v - self._centre) / self._spread

    def charted(self, v: np.ndarray) -> np.ndarray:
        low, high, w = self.chart.low, self.chart.high, v * self._spread + self._centre
        between = low + (high - low) / (1 + np.exp(-w))
        return np.select(
            [self._above & self._below, self._above, self._below], [between, low + np.exp(w), high - np.exp(-w)], w
        )

    def stretch(self, u: np.ndarray) -> np.ndarray:
        """du/dv of each coordinate."""
        low, high = self.chart.low, self.chart.high
        slope = np.where(self._above, u - low, 1) * np.where(self._below, high - u, 1)
        return slope / np.where(self._above & self._below, high - low, 1) * self._spread

    def height_at(self, u: np.ndarray) -> np.ndarray:
        x, log_jacobian = self.chart.backward(u)
        return np.fmax(
            self.setup.evaluate(x).log_density() - log_jacobian + np.log(self.stretch(u)).sum(axis=1), -np.inf
        )

    def height(self, v: np.ndarray) -> np.ndarray:
        return self.height_at(self.charted(v))

    def slope(self, v: np.ndarray, height: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The height's gradient: the model's own, or else by forward differences, all in one batch."""
        model, (count, ndim) = self.setup.model, v.shape
        if model.has_gradient:
            x = self.chart.backward(self.charted(v))[0]
            own = self.setup.evaluate(x, gradient=True).gradient + model.log_prior_gradient(x)
            ahead, behind = (np.log(self._position_stretch(v + step)) for step in (JACOBIAN_STEP, -JACOBIAN_STEP))
            slope = own * self._position_stretch(v) + (ahead - behind) / (2 * JACOBIAN_STEP)
        else:
            steps = np.where(model.integer, 1 / self.stretch(self.charted(v)), steps)
            ahead = self.height((v[:, None] + steps[:, None] * np.eye(ndim)).reshape(-1, ndim)).reshape(count, ndim)
            slope = (ahead - height[:, None]) / steps
        return np.where(np.isfinite(slope), slope, 0)

    def _position_stretch(self, v: np.ndarray) -> np.ndarray:
        u = self.charted(v)
        return self.stretch(u) * np.where(self.setup.model.log_scaled, np.exp(u), 1)
