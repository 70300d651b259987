"""A mixture of logistic laws for each point. Its terms let a ridge have several branches, and heavier tails."""

from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.special on first use

from ptmpi.transforms import LOG_SQRT_2PI

TERMS = 4
# Of a term's scale, in standard deviations of its coordinate. Training cannot resolve a smaller one.
LOG_SCALE_RANGE = -14.0, 3.0
# Against overflow: distances are cut at this many scales, and the map reaches normal scores well short of that.
FAR, REACH = 700.0, 30.0
# Newton's method starts between two of these places, in scales from each term's centre.
KNOTS = np.array([-8.0, -3.0, 0.0, 3.0, 8.0])
# It ends with a step from within this of the wanted log odds, which squares the error. Bisection needs the most.
TOLERANCE, MOST_ITERATIONS = 1e-6, 100


class Logistics(NamedTuple):
    """Each array has the terms on its first axis. The map z = Φ⁻¹(F(y)) makes their law the standard normal one."""

    weight: np.ndarray
    centre: np.ndarray
    inverse_scale: np.ndarray

    @classmethod
    def of(cls, outputs: np.ndarray) -> "Logistics":
        """From a network's outputs: log weights up to a constant, centres, and log scales."""
        log_weight, centre, log_scale = outputs.reshape(3, TERMS, *outputs.shape[1:])
        weight = np.exp(log_weight - log_weight.max(axis=0))
        return cls(weight / weight.sum(axis=0), centre, np.exp(-log_scale.clip(*LOG_SCALE_RANGE)))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return np.log(self._at(y)[2])

    def forward(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """z, and log dz/dy."""
        below, above, density = self._at(y)
        z = np.copysign(scipy.special.ndtri(np.minimum(below, above)), below - above)
        z = np.where(np.abs(z) < REACH, z, np.nan)
        return z, np.log(density) + z * z / 2 + LOG_SQRT_2PI

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """y, and log dz/dy."""
        z = np.where(np.abs(z) < REACH, z, np.nan)
        log_odds = np.log(scipy.special.ndtr(z) / scipy.special.ndtr(-z))
        y = Logistics(*(values.reshape(TERMS, -1) for values in self))._solved(log_odds.ravel()).reshape(z.shape)
        return y, self.log_density(y) + z * z / 2 + LOG_SQRT_2PI

    def _at(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """F, 1 - F and the density, each to full precision in the tails."""
        odds = np.exp(((y - self.centre) * self.inverse_scale).clip(-FAR, FAR))
        above = self.weight / (1 + odds)
        below = above * odds
        return below.sum(axis=0), above.sum(axis=0), (below / (1 + odds) * self.inverse_scale).sum(axis=0)

    def _solved(self, log_odds: np.ndarray) -> np.ndarray:
        """Where log(F / (1 - F)) has these values. Each point stops by itself, so its bits depend on no other."""
        # The root lies among those of the single terms.
        offsets = np.vstack([log_odds, np.broadcast_to(KNOTS[:, None], (len(KNOTS), len(log_odds)))])
        knots = (self.centre + offsets[:, None] / self.inverse_scale).reshape(-1, len(log_odds))
        below, above, _ = Logistics(*(values[:, None] for values in self))._at(knots)
        errors, rows = np.log(below / above) - log_odds, np.arange(len(log_odds))
        low = np.where(errors < 0, knots, knots[:TERMS].min(axis=0)).max(axis=0)
        high = np.where(errors > 0, knots, knots[:TERMS].max(axis=0)).min(axis=0)
        y, mixture, found = knots[np.abs(errors).argmin(axis=0), rows], self, np.full(len(rows), np.nan)
        for _ in range(MOST_ITERATIONS):
            below, above, density = mixture._at(y)
            error = np.log(below / above) - log_odds
            low, high = np.where(error < 0, y, low), np.where(error > 0, y, high)
            newton, going = y - error * below * above / density, np.abs(error) > TOLERANCE
            y = np.where((newton > low) & (newton < high), newton, np.where(going, (low + high) / 2, y))
            if not going.all():
                found[rows[~going]] = y[~going]
                rows, y, low, high, log_odds = (values[going] for values in (rows, y, low, high, log_odds))
                mixture = Logistics(*(values.compress(going, axis=1) for values in mixture))
            if not len(rows):
                break
        return found


def first_outputs(y: np.ndarray) -> np.ndarray:
    """Terms that share standardised values evenly."""
    return np.r_[np.zeros(TERMS), np.quantile(y, (np.arange(TERMS) + 0.5) / TERMS), np.full(TERMS, -np.log(TERMS))]


def slopes(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The derivatives of the log density by a network's outputs."""
    weight, centre, inverse_scale = Logistics.of(outputs)
    t = (y - centre) * inverse_scale
    distance, pull = np.abs(t), np.tanh(t / 2)
    # A term's density is (1 + |tanh(t / 2)|)² exp(-|t|) / 4.
    share = (weight * inverse_scale + 1e-30) * (1 + np.abs(pull)) ** 2 * np.exp(distance.min(axis=0) - distance)
    share /= share.sum(axis=0)
    return np.concatenate([share - weight, share * pull * inverse_scale, share * (pull * t - 1)])
