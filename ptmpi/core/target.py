"""The posterior as kernels see it: positions in, points out."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ptmpi.core.points import Points
from ptmpi.errors import LikelihoodError
from ptmpi.model import Model

# Extras are copied several times on their way, so a batch with more of them than this is taken in parts.
BATCH_EXTRAS = 2**19


class Values(NamedTuple):
    """What the likelihood gave for a batch of points."""

    # A row for each point: the log likelihood, the extras, and the gradient if it was asked for.
    table: np.ndarray
    # By row, why a point has no value: NaN, or the name of an exception in `reject`. Its log likelihood is -inf.
    faults: Mapping[int, str]

    def write_to(self, points: Points, rows: np.ndarray) -> None:
        table, first_slope = self.table, 1 + points.extras.shape[-1]
        points.log_likelihood[rows] = table[:, 0]
        if first_slope > 1:
            points.extras[rows] = table[:, 1:first_slope]
        if table.shape[1] > first_slope:
            points.gradient[rows] = table[:, first_slope:]


def call_likelihood(model: Model, x: np.ndarray, gradient: bool, log_prior: np.ndarray | None, comm: Any) -> Values:
    """The one place where the engine calls the likelihood. With `comm`, every rank of a group calls it together."""
    chunk = BATCH_EXTRAS // len(model.extras) if model.extras else len(x)
    return in_chunks(partial(_call_at_once, model, comm=comm), x, gradient, log_prior, chunk)


def in_chunks(
    call: Callable[..., Values], x: np.ndarray, gradient: bool, log_prior: np.ndarray | None, chunk: int
) -> Values:
    if len(x) <= chunk:
        return call(x, gradient, log_prior)
    faults: dict[int, str] = {}
    for first in range(0, len(x), chunk):
        rows = slice(first, first + chunk)
        try:
            part = call(x[rows], gradient, None if log_prior is None else log_prior[rows])
        except LikelihoodError as error:
            error.row = None if error.row is None else first + error.row
            raise
        if not first:
            table = np.empty((len(x), part.table.shape[1]))
        table[rows] = part.table
        faults |= {first + row: cause for row, cause in part.faults.items()}
    return Values(table, faults)


def _call_at_once(model: Model, x: np.ndarray, gradient: bool, log_prior: np.ndarray | None, comm: Any) -> Values:
    found = model.evaluate(x, gradient, comm, log_prior)
    table = (np.fmax(found.log_likelihood, -np.inf) if found.rejected else found.log_likelihood)[:, None]
    if more := [columns for columns in (found.extras, found.gradient) if columns is not None]:
        table = np.hstack([table, *more])
    return Values(table, found.rejected)


class Target:
    """Evaluates points, and never outside the prior. In a run, it is the subclass `Evaluator`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.width = model.ndim * (1 + model.has_gradient) + len(model.extras) + 3
        self._blank = np.full((1, self.width), np.nan)
        self.points(self._blank).log_likelihood[:] = -np.inf

    def points(self, table: np.ndarray) -> Points:
        return Points(table, self.model.ndim, len(self.model.extras))

    def evaluate(self, x: np.ndarray, where: np.ndarray | None = None, gradient: bool = False) -> Points:
        """Points at `x`, periodic parameters wrapped. Those not in `where` come back infeasible, at no cost."""
        points = self.locate(x)
        self.complete(points, where, gradient)
        return points

    def locate(self, x: np.ndarray) -> Points:
        """Points with their log prior only."""
        points = self.points(self._blank.repeat(len(x), axis=0))
        points.x[:] = x = self.model.wrap(x)
        points.log_prior[:] = self.model.log_prior(x)
        return points

    def complete(self, points: Points, where: np.ndarray | None = None, gradient: bool = False) -> None:
        """Fill in the likelihood, in place."""
        inside = points.log_prior > -np.inf
        rows = (inside if where is None else inside & where).nonzero()[0]
        if not len(rows):
            return
        try:
            values = self._values(points, rows, gradient)
        except LikelihoodError as error:
            error.row = None if error.row is None else int(rows[error.row])
            raise
        values.write_to(points, rows)
        self._record(points, rows, values.faults)

    def _values(self, points: Points, rows: np.ndarray, gradient: bool) -> Values:
        return call_likelihood(self.model, points.x.take(rows, axis=0), gradient, points.log_prior[rows], None)

    def _record(self, points: Points, rows: np.ndarray, faults: Mapping[int, str]) -> None:
        """Told of the `rows` that have been evaluated. `faults` is by place among them."""
