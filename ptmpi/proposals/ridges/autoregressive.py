"""A map that takes each coordinate in turn to a normal score, by its law given the coordinates before it.

This is Rosenblatt's map. Each of the laws is a mixture whose weights, centres and scales a network gives (Bishop 1994).
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ptmpi.proposals.ridges import logistics, network
from ptmpi.proposals.ridges.logistics import Logistics
from ptmpi.transforms import Reparameterisation

# Sums and differences of two angles are inputs too, with up to this many angles.
MOST_PAIRED_ANGLES = 6
# A network starts afresh once a mean has moved by this many standard deviations, or a log of one by as much.
MOST_DRIFT = 0.5
# A coordinate is thin, and runs across a ridge, if its law gains this many nats.
THIN = 1.0


@dataclass(frozen=True)
class Conditional:
    """The law of one coordinate, given some others.

    Angles enter as cosines and sines. An angle's own law covers the turn about its mean direction.
    """

    column: int
    given: tuple[int, ...]
    # The inputs are the coordinates `straight`, and the cosines and sines of u @ `phases`, all standardised.
    straight: np.ndarray
    phases: np.ndarray
    input_centre: np.ndarray
    input_spread: np.ndarray
    # Of the coordinate. The period is zero if it is no angle.
    centre: float
    spread: float
    period: float
    layers: network.Layers
    # The nats by which it beats a normal law of that spread, for a held-out draw.
    gain: float = 0.0

    @property
    def width(self) -> float:
        """A typical standard deviation."""
        return self.spread * float(np.exp(-self.gain))

    @classmethod
    def untrained(
        cls, column: int, given: tuple[int, ...], u: np.ndarray, periods: np.ndarray, rng: np.random.Generator
    ) -> "Conditional":
        straight, phases = np.array([each for each in given if not periods[each]], int), _phases(given, periods)
        inputs, values, period = _raw_inputs(u, straight, phases), u[:, column], float(periods[column])
        resultant = np.exp(2j * np.pi / period * values).mean() if period else 1.0
        centre = float(np.angle(resultant) * period / (2 * np.pi) if period else values.mean())
        offsets = wrapped(values - centre, period)
        spread = float(offsets.std())
        biases = logistics.first_outputs(offsets / spread)
        layers, scales = network.untrained(inputs.shape[1], biases, rng), (inputs.mean(axis=0), inputs.std(axis=0))
        return cls(column, given, straight, phases, *scales, centre, spread, period, layers)

    def suits(self, u: np.ndarray) -> bool:
        """Whether these draws are spread about as those for which it was made."""
        table = np.column_stack([self.inputs(u), self.residual(u)])
        return bool(np.abs([table.mean(axis=0), np.log(table.std(axis=0))]).max() < MOST_DRIFT)

    def trained(self, u: np.ndarray, steps: int, step_size: float, rng: np.random.Generator) -> "Conditional":
        layers = network.trained(self.layers, self.inputs(u), self.residual(u), logistics.slopes, steps, step_size, rng)
        return replace(self, layers=layers)

    def inputs(self, u: np.ndarray) -> np.ndarray:
        return (_raw_inputs(u, self.straight, self.phases) - self.input_centre) / self.input_spread

    def law(self, u: np.ndarray) -> Logistics:
        """Of the `residual`, at each point."""
        return Logistics.of(network.outputs(self.layers, self.inputs(u)))

    def log_density(self, u: np.ndarray) -> np.ndarray:
        return self.law(u).log_density(self.residual(u)) - np.log(self.spread)

    def residual(self, u: np.ndarray) -> np.ndarray:
        """The coordinate, standardised, and for an angle within half a turn of zero."""
        return wrapped(u[..., self.column] - self.centre, self.period) / self.spread

    def coordinate(self, residual: np.ndarray, cut: float) -> np.ndarray:
        """The inverse of `residual`, into the turn that starts at `cut`. More than half a turn gives NaN."""
        values = residual * self.spread + self.centre
        if not self.period:
            return values
        return np.where(np.abs(residual * self.spread) < self.period / 2, cut + (values - cut) % self.period, np.nan)


@dataclass(frozen=True)
class Autoregressive:
    """A `Transform`. `cuts` has, for each periodic coordinate of u, where its turn starts."""

    conditionals: list[Conditional]
    cuts: np.ndarray

    @property
    def thin(self) -> list[Conditional]:
        """The laws across the ridge. One that is far wider than the thinnest curves too much for Newton's method."""
        least_gain = max(THIN, max(each.gain for each in self.conditionals) / 3)
        return [each for each in self.conditionals if each.gain > least_gain]

    @np.errstate(all="ignore")
    def forward(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, total = np.empty(u.shape), np.zeros(u.shape[:-1])
        for each in self.conditionals:
            z[..., each.column], log_slope = each.law(u).forward(each.residual(u))
            total += log_slope - np.log(each.spread)
        return z, total

    @np.errstate(all="ignore")
    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u, total = np.zeros(z.shape), np.zeros(z.shape[:-1])
        for each in self.conditionals:
            residual, log_slope = each.law(u).backward(z[..., each.column])
            u[..., each.column] = each.coordinate(residual, self.cuts[each.column])
            total += log_slope - np.log(each.spread)
        return u, total

    @np.errstate(all="ignore")
    def placed(self, z: np.ndarray, kept: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The point with scores z, and the log density of its coordinates along the ridge.

        With `kept`, it has that point's coordinates along the ridge, and only the thin ones are placed by z.
        """
        u, log_along = np.zeros(z.shape) if kept is None else kept.copy(), np.zeros(z.shape[:-1])
        thin = [each.column for each in self.thin]
        for each in self.conditionals:
            law, column = each.law(u), each.column
            if kept is None or column in thin:
                u[..., column] = each.coordinate(law.backward(z[..., column])[0], self.cuts[column])
            if column not in thin:
                log_along += law.log_density(each.residual(u)) - np.log(each.spread)
        return u, log_along


def periods_of(space: Reparameterisation) -> np.ndarray:
    """Zero for a coordinate that is not periodic."""
    periods = np.zeros(len(space.low))
    periods[space.periodic] = space.period
    return periods


def _phases(given: tuple[int, ...], periods: np.ndarray) -> np.ndarray:
    """As columns: each angle, and the sum and difference of each two, in radians."""
    angles = [2 * np.pi / periods[each] * np.eye(len(periods))[each] for each in given if periods[each]]
    if len(angles) <= MOST_PAIRED_ANGLES:
        angles += [one + sign * other for one, other in combinations(angles, 2) for sign in (1, -1)]
    return np.ascontiguousarray(np.reshape(angles, (-1, len(periods))).T)


def _raw_inputs(u: np.ndarray, straight: np.ndarray, phases: np.ndarray) -> np.ndarray:
    angles = u @ phases
    return np.concatenate([u.take(straight, axis=-1), np.cos(angles), np.sin(angles)], axis=-1)


def wrapped(values: np.ndarray, period: float) -> np.ndarray:
    return values - period * np.rint(values / period) if period else values
