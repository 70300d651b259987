"""Priors that users write as functions: a joint density, or a transform of the unit cube."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ptmpi.errors import InputError, LikelihoodError
from ptmpi.model.bounds import read_bounds
from ptmpi.model.calls import FAILURES, Convention, UserFunction
from ptmpi.model.names import mask_of, named_point, read_names
from ptmpi.model.returns import Columns, WrongReturn, as_table
from ptmpi.model.space import Space, central_difference

TRIAL_DRAWS = 64
HALVINGS = 60
SWEEPS = 3
# In units of the prior's spread: room for single precision, or for a solver that starts from its last answer.
REPEAT_TOLERANCE = 1e-4
# Relative to the gradient's size.
GRADIENT_TOLERANCE = 1e-2


class Prior:
    """A joint prior.

    `log_density(x)` is normalised and takes one point, or (n, d) points if `vectorized`. `draw(n, rng)` returns
    (n, d) independent draws from the same law, using only the NumPy generator `rng`. `names` lists the parameters,
    or counts them. `bounds` holds (low, high) pairs in order or by name; `integer` names whole-number parameters.
    `gradient` is that of `log_density`, called in the same way. Without it, gradient moves take differences.
    """

    def __init__(
        self,
        log_density: Callable,
        draw: Callable[[int, np.random.Generator], Any],
        names: Iterable[str] | int,
        *,
        bounds: Any = None,
        integer: Iterable[str] = (),
        vectorized: bool = False,
        gradient: Callable | None = None,
    ) -> None:
        convention = Convention(read_names(names), vectorized)
        self.space: Space = Joint(log_density, draw, convention, bounds, integer, gradient)

    @classmethod
    def from_unit_cube(
        cls,
        transform: Callable,
        names: Iterable[str] | int,
        *,
        inverse: Callable | None = None,
        vectorized: bool = False,
    ) -> "Prior":
        """The law of `transform(u)` for u uniform on the unit cube, as nested samplers take it.

        `inverse` maps parameters back to the cube. Without it, a given start is found by bisection.
        """
        return cls.of(Cube(transform, inverse, Convention(read_names(names), vectorized)))

    @classmethod
    def of(cls, space: Space) -> "Prior":
        """For the engine's own use."""
        prior = cls.__new__(cls)
        prior.space = space
        return prior


class Joint(Space):
    def __init__(
        self,
        log_density: Callable,
        draw: Callable,
        convention: Convention,
        bounds: Any,
        integer: Iterable[str],
        gradient: Callable | None,
    ) -> None:
        names = convention.names
        low, high = read_bounds(bounds, names)
        whole = mask_of(integer, names, "integer")
        super().__init__(names, np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high), whole)
        self._log_density = UserFunction("prior density", log_density, convention, Columns(1))
        self._gradient = None
        if gradient is not None:
            self._gradient = UserFunction("prior gradient", gradient, convention, Columns(len(names)))
        self._draw = draw
        trial = self.draw(TRIAL_DRAWS, np.random.default_rng(0))
        self._spread = _spread(trial)
        self._check(trial)
        if self._gradient:
            self._check_gradient(trial)

    def _check(self, trial: np.ndarray) -> None:
        if (outside := self.log_density(trial) == -np.inf).any():
            point = named_point(self.names, self.to_parameters(trial)[outside.argmax()])
            raise InputError(f"the prior's draw function gave {point}, outside its bounds or where its density is 0")
        if not np.array_equal(trial, self.draw(TRIAL_DRAWS, np.random.default_rng(0))):
            raise InputError("the prior's draw function must take all its random numbers from the `rng` it is given")
        if len(self.names) < TRIAL_DRAWS and _lie_in_a_plane(trial):
            raise InputError(
                "in the prior's draws, a parameter is fixed or follows from the others, as the last of weights that "
                "sum to 1 does: leave it out, and compute it in the likelihood"
            )

    def _check_gradient(self, trial: np.ndarray) -> None:
        """Along one random direction at each draw, so that the cost does not grow with the number of parameters."""
        directions = np.random.default_rng(0).standard_normal(trial.shape) * self._scale(trial) * ~self.integer
        terms = self.gradient(trial) * directions
        numeric = central_difference(
            lambda step: self.log_density(trial + step[:, None] * directions), np.zeros(len(trial)), np.ones(len(trial))
        )
        size = np.sqrt((terms**2).sum(axis=1)) + np.abs(numeric)
        # A kink, or rounding, may spoil the difference at a few draws.
        if np.median(np.abs(terms.sum(axis=1) - numeric) - GRADIENT_TOLERANCE * size) > GRADIENT_TOLERANCE**2:
            raise InputError("the prior's gradient differs from finite differences of its log density")

    def _scale(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(self._spread, np.minimum(x - self.low, self.high - x))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        parameters = self.to_parameters(x)
        inside = self._inside(parameters)
        total = np.full(len(x), -np.inf)
        with np.errstate(all="ignore"):
            total[inside] = self._log_density(parameters[inside])[:, 0]
        total[~(total < np.inf)] = -np.inf
        return total

    def gradient(self, x: np.ndarray) -> np.ndarray:
        gradient, scale = np.zeros(x.shape), self._scale(x)
        if self._gradient:
            inside = self._inside(parameters := self.to_parameters(x))
            gradient[inside] = np.where(self.integer, 0, self._gradient(parameters[inside]))
            return gradient
        for column in np.flatnonzero(~self.integer).tolist():
            along = partial(_replacing, self.log_density, x, column)
            gradient[:, column] = central_difference(along, x[:, column], scale[:, column])
        return gradient

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        try:
            parameters = as_table(self._draw(n, rng), n, len(self.names))
        except WrongReturn as error:
            raise InputError(f"the prior's draw(n, rng) returned {error}") from None
        except FAILURES as error:
            raise LikelihoodError(f"the prior's draw(n, rng) raised {error!r}") from error
        if np.mod(parameters[:, self.integer], 1).any():
            raise InputError("the prior's draw function gave a fraction for an integer parameter")
        return self.spread_integers(parameters, rng)

    def describe(self) -> str:
        return "joint"


class Cube(Space):
    """Positions are points of the open unit cube, where the density is 1."""

    from_cube = True
    # A transform such as 1000 + u rounds a point onto its bound from much further off.
    _rounding = np.sqrt(np.finfo(float).eps)

    def __init__(self, transform: Callable, inverse: Callable | None, convention: Convention) -> None:
        d = len(convention.names)
        super().__init__(convention.names, np.zeros(d), np.ones(d), np.zeros(d, bool))
        # Transforms are often infinite on the faces.
        self._least, self._most = np.nextafter(self.low, 1), np.nextafter(self.high, 0)
        on_cube = Convention(tuple(f"u[{column}]" for column in range(d)), convention.vectorized)
        self.vectorized = convention.vectorized
        self._transform = UserFunction("prior transform", transform, on_cube, Columns(d))
        self._inverse = inverse and UserFunction("inverse transform", inverse, convention, Columns(d))
        trial = self._transform(u := self.draw(TRIAL_DRAWS, np.random.default_rng(0)))
        if (bad := ~np.isfinite(trial).all(axis=1)).any():
            raise InputError(f"the prior transform gave {named_point(self.names, trial[bad.argmax()])}")
        self._spread = _spread(trial)
        self._check_repeats(u, trial)

    def _check_repeats(self, u: np.ndarray, first: np.ndarray) -> None:
        """Otherwise a stored draw is not the point that the likelihood saw, and the draws follow the prior."""
        # In another order, which also exposes a transform that seeds its own generator afresh in each call.
        again = self._transform(u[::-1])[::-1]
        same = np.abs(again - first) <= REPEAT_TOLERANCE * (self._spread + REPEAT_TOLERANCE * np.abs(first))
        if not same.all():
            row, column = np.argwhere(~same)[0]
            raise InputError(
                f"the prior transform gave {self.names[column]}={first[row, column]:.6g} and then "
                f"{again[row, column]:.6g} for the same point u of the unit cube. It must be a fixed function of "
                "that point, such as a distribution's ppf(u), and must not draw random numbers of its own"
            )

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.where(self._inside(x), 0.0, -np.inf)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return np.zeros(x.shape)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random((n, len(self.names)))

    def describe(self) -> str:
        return "unit cube"

    def to_parameters(self, x: np.ndarray) -> np.ndarray:
        inside = self._inside(x)
        parameters = np.full(x.shape, np.nan)
        parameters[inside] = self._transform(x[inside])
        return parameters

    def to_positions(self, parameters: np.ndarray) -> np.ndarray:
        if self._inverse:
            return self._inverse(parameters)
        x = np.full(parameters.shape, 0.5)
        tolerance = np.sqrt(np.finfo(float).eps) * (np.abs(parameters) + self._spread)
        for _ in range(SWEEPS):
            for column in range(len(self.names)):
                x[:, column] = self._bisect(x, column, parameters[:, column])
            missed = ~(np.abs(self._transform(x) - parameters) <= tolerance).all(axis=1)
            if not missed.any():
                return x
        raise InputError(
            f"found no point of the unit cube that the prior transform takes to "
            f"{named_point(self.names, parameters[missed.argmax()])}; if it is inside the prior, give `inverse`"
        )

    def _bisect(self, x: np.ndarray, column: int, target: np.ndarray) -> np.ndarray:
        def value(u: np.ndarray) -> np.ndarray:
            return _replacing(self._transform, x, column, u)[:, column]

        below, above = np.full(len(x), self._least[column]), np.full(len(x), self._most[column])
        with np.errstate(all="ignore"):
            sign = np.where(value(np.full(len(x), 0.999)) < value(np.full(len(x), 0.001)), -1, 1)
            for _ in range(HALVINGS):
                middle = (below + above) / 2
                gap = sign * (value(middle) - target)
                below, above = np.where(gap <= 0, middle, below), np.where(gap < 0, above, middle)
        return above


def _spread(draws: np.ndarray) -> np.ndarray:
    return np.subtract(*np.quantile(draws, [0.75, 0.25], axis=0))


def _lie_in_a_plane(draws: np.ndarray) -> bool:
    """Columns and then rows are scaled alike, so that neither units nor heavy tails can pass for that."""
    spread = _spread(draws)
    rows = np.column_stack([(draws - np.median(draws, axis=0)) / np.where(spread > 0, spread, 1), np.ones(len(draws))])
    return bool(np.linalg.matrix_rank(rows / np.abs(rows).max(axis=1, keepdims=True), rtol=1e-12) < rows.shape[1])


def _replacing(function: Callable, x: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
    moved = x.copy()
    moved[:, column] = values
    return function(moved)
