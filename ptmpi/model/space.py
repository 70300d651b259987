"""What every form of prior offers the model: a normalised law of positions, and their map to parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

LARGEST = np.finfo(float).max
# Functions and results get whole numbers as int64, and a larger one would come out as the most negative.
LARGEST_WHOLE = np.nextafter(2.0**63, 0)
RELATIVE_STEP = np.finfo(float).eps ** (1 / 3)


class Space(ABC):
    """An integer parameter k is any position in [k - ½, k + ½), so that continuous moves serve it unchanged."""

    from_cube = False
    _rounding = 8 * np.finfo(float).eps

    def __init__(self, names: tuple[str, ...], low: np.ndarray, high: np.ndarray, integer: np.ndarray) -> None:
        """`low` and `high` bound the parameters; the attributes of those names bound the positions."""
        self.names = names
        self.integer = integer
        self.low, self.high = low - 0.5 * integer, high + 0.5 * integer
        self.log_scaled = np.zeros(len(names), bool)
        self.log_origin = np.zeros(len(names))
        self._integer_columns = np.flatnonzero(integer)
        # Finite limits, so that one comparison also turns away infinities and NaN.
        largest = np.where(integer, LARGEST_WHOLE, LARGEST)
        self._least, self._most = np.maximum(low, -largest), np.minimum(high, largest)

    @abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray:
        """A new array: finite inside the support, -inf elsewhere."""

    @abstractmethod
    def gradient(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def describe(self) -> Any: ...

    def independent(self, names: Sequence[str]) -> Any:
        """The law of these coordinates as an `Independent`, if each is independent of all others. Otherwise None."""
        return None

    def to_parameters(self, x: np.ndarray) -> np.ndarray:
        if not self._integer_columns.size:
            return x
        parameters = x.copy()
        parameters[:, self._integer_columns] = np.floor(x[:, self._integer_columns] + 0.5)
        return parameters

    def to_positions(self, parameters: np.ndarray) -> np.ndarray:
        return parameters

    def at_bound(self, x: np.ndarray) -> np.ndarray:
        """Which positions lie so near a bound that a function's own rounding may put them on it, as in 1 - x²."""
        span = self.high - self.low
        unit = np.where(np.isfinite(span), span, 1.0)
        near = [np.abs(x - end) < self._rounding * np.maximum(unit, np.abs(end)) for end in (self.low, self.high)]
        return (near[0] | near[1]).any(axis=1)

    def _inside(self, parameters: np.ndarray) -> np.ndarray:
        inside = parameters >= self._least
        inside &= parameters <= self._most
        # Reducing short rows is slow; this is several times faster where few values are outside.
        outside = (~inside).ravel().nonzero()[0]
        return np.bincount(outside // inside.shape[1], minlength=len(inside)) == 0

    def spread_integers(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Turn drawn parameters into drawn positions, in place."""
        if self._integer_columns.size:
            parameters[:, self._integer_columns] += rng.random((len(parameters), self._integer_columns.size)) - 0.5
        return parameters


def central_difference(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The slope of an elementwise `function` that varies over lengths of about `scale`."""
    step = np.maximum(RELATIVE_STEP * scale, 4 * np.spacing(np.abs(x)))
    above, below = x + step, x - step
    return (function(above) - function(below)) / (above - below)
