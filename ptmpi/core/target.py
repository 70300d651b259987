"""The posterior as kernels see it: positions in, points out."""

from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.core.points import Points
from ptmpi.errors import LikelihoodError
from ptmpi.model import Model
from ptmpi.model.model import Evaluation
from ptmpi.ranks import Ranks
from ptmpi.ranks.pool import Calls


def call_likelihood(model: Model, x: np.ndarray, gradient: bool, log_prior: np.ndarray | None, comm: Any) -> Any:
    """The call that every rank of a group makes together."""
    return model.evaluate(x, gradient, comm, log_prior)


class Target:
    """Evaluates points, never outside the prior, and keeps count of the work until the driver collects it.

    Making one is collective. A point counts for the rank that asked for it, and its time for the rank that spent it.
    """

    def __init__(self, model: Model, ranks: Ranks, gradients: bool = False) -> None:
        self.model = model
        self.width = model.ndim * (1 + gradients) + len(model.extras) + 3
        self.seconds = 0.0
        # The engine ignores floating-point warnings; the user's code keeps the user's settings.
        float_errors: Any = np.geterr()
        self._call = np.errstate(**float_errors)(partial(ranks.together, partial(call_likelihood, model)))
        self._blank = np.full((1, self.width), np.nan)
        self.points(self._blank).log_likelihood[:] = -np.inf
        self._evaluations = 0
        self._nans: list[tuple[int, np.ndarray]] = []
        self._calls = 0
        self._value_columns = 1 + len(model.extras) + model.ndim * model.has_gradient
        # A vectorized likelihood may round by its batch, so the clock must have no say in its batches.
        calls = Calls(self._values_as_table, model.ndim, self._value_columns)
        self._pool = None if model.vectorized else ranks.open_pool(calls)

    @property
    def seconds_per_call(self) -> float:
        """As measured on this rank; infinite until it has been."""
        return self.seconds / self._calls if self._calls else np.inf

    @property
    def ranks_at_hand(self) -> int:
        """How many ranks would work on a batch of this rank's."""
        return self._pool.size if self._pool and self.seconds_per_call > self._pool.least_seconds else 1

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
        x = points.x.copy() if len(rows) == len(inside) else points.x.take(rows, axis=0)
        try:
            if self._pool and self.ranks_at_hand > 1:
                values = self._columns_of(self._pool.evaluate(x, gradient))
            else:
                values = self._values(x, gradient, points.log_prior[rows])
        except LikelihoodError as error:
            error.row = None if error.row is None else int(rows[error.row])
            raise
        self._evaluations += len(rows)

        points.log_likelihood[rows] = values.log_likelihood
        if np.count_nonzero(nan := np.isnan(values.log_likelihood)):
            self._nans += zip(rows[nan].tolist(), x[nan], strict=True)
            points.log_likelihood[rows[nan]] = -np.inf
        if values.extras is not None:
            points.extras[rows] = values.extras
        if gradient and values.gradient is not None:
            # Any function of the position keeps a gradient move exact, and NaN marks a gradient not yet computed.
            points.gradient[rows] = np.where(np.isfinite(values.gradient), values.gradient, 0.0)

    def help_others(self) -> None:
        """Called by every rank once in each scan, when its own walkers have moved."""
        if self._pool:
            self._pool.end_step()

    def take_tally(self) -> tuple[int, list[tuple[int, np.ndarray]]]:
        """The evaluations made since the last call, and the row and position of each that gave NaN."""
        tally = self._evaluations, self._nans
        self._evaluations, self._nans = 0, []
        return tally

    def _values(self, x: np.ndarray, gradient: bool, log_prior: np.ndarray | None = None) -> Evaluation:
        started = perf_counter()
        values = self._call(x, gradient, log_prior)
        self.seconds += perf_counter() - started
        self._calls += len(x)
        return values

    def _values_as_table(self, x: np.ndarray, gradient: bool) -> np.ndarray:
        table = np.zeros((len(x), self._value_columns))
        for columns, values in zip(self._columns_of(table)[:3], self._values(x, gradient)[:3], strict=True):
            if columns is not None and values is not None:
                columns[:] = values
        return table

    def _columns_of(self, table: np.ndarray) -> Evaluation:
        slopes = 1 + len(self.model.extras)
        return Evaluation(table[:, 0], table[:, 1:slopes], table[:, slopes:])
