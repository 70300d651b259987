"""The posterior as the optimiser sees it: without bounds, and in units of the prior's spread."""

from collections.abc import Generator
from typing import TypeVar

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.core.points import Points
from ptmpi.transforms import Reparameterisation

Result = TypeVar("Result")
# Work for `Setup.evaluate_each`: it yields positions and whether it wants gradients, and is sent their Points.
Routine = Generator[tuple[np.ndarray, bool], Points, Result]

# Between two bounds the map is straight, but for margins of about this share of the way.
MARGIN = 1 / 12


def centre_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of a normal law with the same 10% and 90% points; tails may be too heavy for moments."""
    lower, upper = np.quantile(values.clip(-1e150, 1e150), [0.1, 0.9], axis=0)
    return (lower + upper) / 2, np.maximum((upper - lower) / 2.563, 1e-300)


class Objective:
    """The log density of the reparameterised position u, plus the log distance from each bound.

    That penalty puts every peak inside the bounds, also where the posterior is flat or highest at one. The optimiser
    moves in free coordinates v, which approach the bounds exponentially. Elsewhere the map is straight, unlike a probit
    or a logit, so that a correlated normal posterior stays a quadratic.
    """

    def __init__(self, setup: Setup, widening: np.ndarray | float = 1.0) -> None:
        """The prior is taken to be `widening` times as wide as it is. See reach.py."""
        self.model, self.space = setup.model, Reparameterisation(setup.model)
        self._above, self._below = np.isfinite(self.space.low), np.isfinite(self.space.high)
        self.bounded = self._above | self._below
        self._centre, self._spread = np.zeros(1), np.ones(1)
        bound = np.where(np.isfinite(self.model.low), self.model.low, self.model.high)
        self.anchor, self._widening = (
            np.where(np.isfinite(bound), bound, np.median(setup.prior_draws, axis=0)),
            widening,
        )
        self.prior_draws = self.widened(setup.prior_draws)
        draws = self.space.forward(self.prior_draws)[0]
        self.prior_centre, self.prior_spread = centre_and_spread(draws)
        width = self.space.high - self.space.low
        self._margin = np.where(self._above & self._below, MARGIN * width, self.prior_spread)
        self._centre, self._spread = centre_and_spread(self.to_free(draws))

    def widened(self, x: np.ndarray) -> np.ndarray:
        return x if np.all(self._widening == 1) else self.anchor + (x - self.anchor) * self._widening

    def to_free(self, u: np.ndarray) -> np.ndarray:
        below, above = (np.log(-np.expm1(-room)) for room in self._room(u))
        return (u + self._margin * (below - above) - self._centre) / self._spread

    def from_free(self, v: np.ndarray) -> np.ndarray:
        w, low, high, margin = v * self._spread + self._centre, self.space.low, self.space.high, self._margin
        # Written from the nearer bound, so that a point close to it keeps all its digits.
        under, over = margin * np.logaddexp(0, (low - w) / margin), margin * np.logaddexp(0, (w - high) / margin)
        from_low = low + margin * np.logaddexp(0, (w - low) / margin) - over
        from_high = high - margin * np.logaddexp(0, (high - w) / margin) + under
        return np.where(w < low + margin, from_low, np.where(w > high - margin, from_high, w + under - over))

    def stretch(self, u: np.ndarray) -> np.ndarray:
        """du/dv of each coordinate."""
        below, above = self._room(u)
        return self._spread / (1 + 1 / np.expm1(below) + 1 / np.expm1(above))

    def penalty(self, u: np.ndarray) -> np.ndarray:
        below, above = self._room(u)
        return np.log(np.where(self._above, below, 1) * np.where(self._below, above, 1)).sum(axis=-1)

    def penalty_derivatives(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By coordinate: the penalty's slope, and minus its second derivative."""
        below, above = (1 / (room * self._margin) for room in self._room(u))
        return below - above, below**2 + above**2

    def log_density_of(self, points: Points) -> np.ndarray:
        """As a density of u."""
        return np.fmax(points.log_density() - self.space.forward(points.x)[1], -np.inf)

    def as_returned(self, points: Points) -> np.ndarray:
        """What the user's function returned, which is where rounding, noise and flat ground show."""
        return points.log_density() if self.model.reference else points.log_likelihood

    def points(self, u: np.ndarray, gradient: bool = False) -> Routine[Points]:
        return (yield self.space.backward(u)[0], gradient)

    def values(self, u: np.ndarray) -> Routine[np.ndarray]:
        return self._values_of(u, (yield from self.points(u)))

    def values_and_slopes(self, v: np.ndarray, steps: np.ndarray, central: bool) -> Routine[tuple[np.ndarray, ...]]:
        """In one batch: the values at `v`, and the gradients at as many of the first as there are rows of `steps`.

        The gradients are the model's, or else differences over those steps.
        """
        model, (count, ndim), u = self.model, steps.shape, self.from_free(v)
        if not count:
            return (yield from self.values(u)), steps
        if model.has_gradient:
            points = yield from self.points(u, gradient=True)
            values, u = self._values_of(u, points), u[:count]
            slopes = (self.gradient_of(u, points[:count]) + self.penalty_derivatives(u)[0]) * self.stretch(u)
        else:
            steps = np.where(model.integer, 1 / self.stretch(u[:count]), steps) if model.integer.any() else steps
            ends = self.from_free(v[:count] + np.multiply.outer([1, -1][: 1 + central], steps))
            stepped = np.where(np.eye(ndim, dtype=bool), ends[:, :, None], u[:count, None])
            found = yield from self.values(np.concatenate([u, stepped.reshape(-1, ndim)]))
            values, beside = found[: len(v)], found[len(v) :].reshape(-1, count, ndim)
            slopes = (beside[0] - (beside[1] if central else values[:count, None])) / (len(beside) * steps)
        return values, np.where(np.isfinite(slopes), slopes, 0)

    def gradient_of(self, u: np.ndarray, points: Points) -> np.ndarray:
        """Of the log density of u, from the model's own gradient."""
        model = self.model
        own = points.gradient + model.log_prior_gradient(points.x)
        return np.where(model.log_scaled, own * np.exp(u) + 1, own)

    def _values_of(self, u: np.ndarray, points: Points) -> np.ndarray:
        return np.fmax(self.log_density_of(points) + self.penalty(u), -np.inf)

    def _room(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances from the lower and the upper bound, in margins."""
        below, above = (np.maximum(room / self._margin, 1e-300) for room in (u - self.space.low, self.space.high - u))
        return below, above
