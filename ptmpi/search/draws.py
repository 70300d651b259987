"""Cheap points, from which the starts of climbs are chosen. A point costs one evaluation, and a climb hundreds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.model import Model
from ptmpi.search.objective import Objective
from ptmpi.search.optima import Optima
from ptmpi.search.rows import Rows

# With up to this many parameters, draws are so dense that even spacing pays, and that neighbours can be compared.
FEW_PARAMETERS = 4
LINE_POINTS = 64
# Draws about a known mode come at all scales, from this share of its width up to the prior's.
FINEST_SCALE = 0.1
# Lines and draws about modes use this many of the heaviest.
PARENTS = 8


@dataclass
class Draws:
    """Positions, of which the first `done` have been evaluated."""

    x: np.ndarray
    # The number of the mode that a point was derived from, or -1.
    parent: np.ndarray
    # As a density of reparameterised positions, and as the user's function returned it.
    log_density: np.ndarray
    returned: np.ndarray
    done: int
    # Whether a climb has started from it.
    used: np.ndarray
    # How many of the first are plain draws from the prior.
    from_prior: int
    # If they lie on lines: for each line, the parameter that varies, and the place of its parent's own value.
    column: np.ndarray
    base: np.ndarray

    @classmethod
    def at(cls, x: np.ndarray, parent: np.ndarray, from_prior: int = 0) -> Self:
        unknown, no_lines = np.full((2, len(x)), -np.inf), np.empty((2, 0), int)
        return cls(x, parent, unknown[0], unknown[1], 0, np.zeros(len(x), bool), from_prior, no_lines[0], no_lines[1])

    @property
    def pending(self) -> bool:
        return self.done < len(self.x)

    def prior_ranks(self) -> np.ndarray:
        """The draws from the prior as points of the unit cube, in which no parameter's tails outweigh the others."""
        return self.x[: self.from_prior].argsort(axis=0).argsort(axis=0) / self.from_prior

    def evaluate(self, count: int, objective: Objective, setup: Setup) -> None:
        rows = slice(self.done, self.done + count)
        points = setup.evaluate(self.x[rows])
        self.log_density[rows], self.returned[rows] = objective.log_density_of(points), objective.as_returned(points)
        self.done += len(points)


@dataclass
class Starts(Rows):
    """Positions to climb from. A `low` one was chosen for something other than its height."""

    x: np.ndarray
    parent: np.ndarray
    low: np.ndarray

    @classmethod
    def at(cls, x: np.ndarray) -> Self:
        return cls(x, np.full(len(x), -1), np.zeros(len(x), bool))


def scattered(from_prior: int, others: int, optima: Optima, objective: Objective, rng: np.random.Generator) -> Draws:
    """Draws from the prior, and `others` where small modes tend to be: beside known ones, and away from the bounds."""
    model, space = objective.model, objective.space
    beside, parent = about_modes(others // 2 if len(optima) else 0, optima, objective, rng, every_scale=True)
    inner = toward_middle(
        space.forward(objective.widened(model.draw_prior(others - len(beside), rng)))[0], objective, rng
    )
    plain = objective.widened(even_prior_draws(from_prior, model, rng))
    x = np.concatenate([plain, space.backward(np.concatenate([inner, beside]))[0]])
    return Draws.at(x, np.concatenate([np.full(len(x) - len(beside), -1), parent]), from_prior)


def toward_middle(u: np.ndarray, objective: Objective, rng: np.random.Generator) -> np.ndarray:
    """With many parameters every prior draw lies far from the middle, and priors are chosen to surround the modes."""
    return objective.prior_centre + (u - objective.prior_centre) * rng.random((len(u), 1))


def lines(columns: np.ndarray, optima: Optima, objective: Objective, rng: np.random.Generator) -> Draws:
    """For each of `columns`, a draw from a known mode, and copies of it with that parameter redrawn from its prior."""
    model, count = objective.model, len(columns)
    u, parent = about_modes(count, optima, objective, rng)
    x = np.repeat(model.wrap(objective.space.backward(u)[0])[:, None], LINE_POINTS, axis=1)
    base = np.empty(count, int)
    for column in np.unique(columns):
        rows = np.flatnonzero(columns == column)
        # The lines of one parameter interleave, so that each spans its prior.
        prior = objective.widened(model.draw_prior(len(rows) * LINE_POINTS, rng))
        values = np.sort(prior[:, column]).reshape(LINE_POINTS, -1).T
        own = x[rows, 0, column]
        base[rows] = np.abs(values - own[:, None]).argmin(axis=1)
        values[np.arange(len(rows)), base[rows]] = own
        x[rows, :, column] = values
    draws = Draws.at(x.reshape(-1, model.ndim), np.repeat(parent, LINE_POINTS))
    draws.column, draws.base = columns, base
    return draws


def redraw_together(lines: Draws, columns: np.ndarray, objective: Objective, rng: np.random.Generator) -> None:
    """Make the lines along any of the parameters marked in `columns` redraw the others of them too."""
    rows = np.flatnonzero(np.repeat(columns[lines.column], LINE_POINTS))
    prior = objective.widened(objective.model.draw_prior(len(rows), rng))
    others = columns & (np.arange(len(columns)) != lines.column[rows // LINE_POINTS, None])
    lines.x[rows] = np.where(others, prior, lines.x[rows])


def about_modes(
    count: int, optima: Optima, objective: Objective, rng: np.random.Generator, every_scale: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Reparameterised draws from the heaviest modes' normal approximations, and those modes' numbers."""
    u, rows = np.empty((count, objective.model.ndim)), optima.distinct()[:PARENTS]
    if not count:
        return u, np.empty(0, int)
    # Light modes may stand beside an unknown heavy one, so the k-th has a share of 1/k however light it is.
    shares = 1 / np.arange(1, len(rows) + 1)
    chosen = rng.choice(rows, count, p=shares / shares.sum())
    for row in np.unique(chosen):
        factor, normal = optima.factor(row), rng.standard_normal(u[chosen == row].shape)
        if every_scale:
            # Half lie within the mode, where a spike would hide.
            level, widths = rng.uniform(-1, 1, (len(normal), 1)), factor.scales if factor.is_full else factor.widths
            normal *= np.minimum(np.where(level < 0, FINEST_SCALE, widths.min()) ** -level, 1 / widths)
        u[chosen == row] = optima.mean[row] + factor.coloured(normal) * objective.prior_spread
    inside = (u > objective.space.low) & (u < objective.space.high)
    return np.where(inside, u, optima.mean[chosen]), optima.number[chosen]


def even_prior_draws(count: int, model: Model, rng: np.random.Generator) -> np.ndarray:
    """Where the priors are independent, each column is put in the order of a shifted Kronecker sequence.

    Every point is still a draw from the prior, but they leave no large gaps.
    """
    x = model.draw_prior(count, rng)
    if model.ndim > FEW_PARAMETERS:
        return x
    # Its steps are powers of the root of φ^(d+1) = φ + 1, which for d = 1 is the golden ratio.
    root = np.roots([1, *[0] * (model.ndim - 1), -1, -1]).real.max()
    sequence = (np.outer(np.arange(count), root ** -np.arange(1.0, model.ndim + 1)) + rng.random(model.ndim)) % 1
    even = np.empty(x.shape)
    np.put_along_axis(even, sequence.argsort(axis=0), np.sort(x, axis=0), axis=0)
    # Only a sum of one term for each parameter is unchanged by that.
    before, after = (model.log_prior(each).sum() for each in (x, even))
    return even if abs(after - before) < 1e-9 * count else x
