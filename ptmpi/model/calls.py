"""Calling a user's function on a batch of points, whether it takes one point or many."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ptmpi.errors import InputError, LikelihoodError
from ptmpi.job.signals import repeated_if_signalled
from ptmpi.model.names import named_point
from ptmpi.model.rejections import INFINITE_AT_BOUND, NAN
from ptmpi.model.returns import Form, WrongReturn

# A stray sys.exit() in a likelihood is a failure too. Ctrl-C is not.
FAILURES = (Exception, SystemExit)


def _stand_ins() -> np.ndarray:
    """Numbers that people return in place of -inf: -1e30, half of that from a χ², the lowest float, and so on."""
    # Between 1e10 and 1e20, true values are coarse enough to hit a power of ten, and still of use.
    powers = np.array([float(f"-1e{power}") for power in (10, *range(20, 309))])
    doubles = np.concatenate([powers, powers[2:] / 2, [np.finfo(float).min, np.finfo(np.float32).min]])
    return np.union1d(doubles, doubles[doubles >= np.finfo(np.float32).min].astype(np.float32))


# Taken at face value, they would be a plateau that holds the hot chains and that no ladder can bridge.
STAND_INS = _stand_ins()
HIGHEST_STAND_IN = float(STAND_INS[-1])


@dataclass(frozen=True)
class Convention:
    """How a model's functions are called."""

    names: tuple[str, ...]
    vectorized: bool
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    reject: tuple[type[BaseException], ...] = ()
    # From flat vectors to the dict that the functions take in their place.
    by_name: Callable[[np.ndarray], dict[str, Any]] | None = None
    # From flat vectors to a row of numbers for each. Only points with the same row may share a vectorized call.
    batch_keys: Callable[[np.ndarray], np.ndarray] | None = None


def _call_by_name(function: Callable, by_name: Callable, x: np.ndarray, /, *args: Any, **kwargs: Any) -> Any:
    return function(by_name(x), *args, **kwargs)


class UserFunction:
    def __init__(self, role: str, function: Callable, convention: Convention, form: Form) -> None:
        if not callable(function):
            raise InputError(f"the {role} must be a function, not {function!r}")
        self.label = f"the {role} {getattr(function, '__name__', type(function).__name__)}()"
        self.role, self.function = role, function
        self.convention = convention
        self.form = form
        self._calls = 0
        # (call number, points, results so far or None), for the watchdog's thread.
        self._current: tuple[int, np.ndarray, list | None] | None = None

    def __call__(self, points: np.ndarray, comm: Any = None) -> np.ndarray:
        """A fresh (n, width) array. A rejected point's row is -inf, then NaN."""
        return self._call(points, comm, {})

    def values(self, points: np.ndarray) -> np.ndarray:
        """As a call, for a function that gives no density. A rejected point's row is NaN."""
        rejected: dict[int, str] = {}
        table = self._call(points, None, rejected)
        table[list(rejected)] = np.nan
        return table

    def _call(self, points: np.ndarray, comm: Any, rejected: dict[int, str]) -> np.ndarray:
        """Adds the rows that are rejected to `rejected`, each with the name of its exception's type."""
        if not len(points):
            return np.empty((0, self.form.width))
        try:
            if self.convention.vectorized:
                return self._call_by_shape(self._bind(comm), points, rejected, may_retry=comm is None)
            return self._call_each(self._bind(comm), points, rejected)
        except WrongReturn as error:
            raise InputError(f"{self.label} returned {error}") from None
        finally:
            self._current = None

    def log_values(
        self, points: np.ndarray, at_bound: Callable[[], np.ndarray], comm: Any = None
    ) -> tuple[np.ndarray, dict[int, str]]:
        """As a call, for a function whose first column is a log density. Also gives the cause of each failure, by row.

        A density may be infinite at a bound, which has no mass: +inf becomes -inf at the points that `at_bound` marks.
        """
        rejected: dict[int, str] = {}
        table = self._call(points, comm, rejected)
        if np.count_nonzero(np.abs(table[:, 0]) < -HIGHEST_STAND_IN) == len(table):
            return table, rejected
        rejected |= dict.fromkeys(np.flatnonzero(np.isnan(table[:, 0])).tolist(), NAN)
        if (infinite := table[:, 0] == np.inf).any():
            if (inside := infinite & ~at_bound()).any():
                row = int(inside.argmax())
                raise LikelihoodError(f"{self.label} returned +inf at {self._point(points, row)}", row)
            table[infinite, 0] = -np.inf
            rejected |= dict.fromkeys(np.flatnonzero(infinite).tolist(), INFINITE_AT_BOUND)
        if (low := table[:, 0] <= HIGHEST_STAND_IN).any():
            values = table[low, 0]
            table[low, 0] = np.where(STAND_INS[STAND_INS.searchsorted(values)] == values, -np.inf, values)
        return table, dict(sorted(rejected.items()))

    def in_progress(self) -> tuple[Hashable, np.ndarray] | None:
        if (current := self._current) is None:
            return None
        call, points, results = current
        if results is None:
            return (id(self), call), points
        row = min(len(results), len(points) - 1)
        return (id(self), call, row), points[row : row + 1]

    def _bind(self, comm: Any) -> Callable:
        function, args, kwargs = self.function, self.convention.args, self.convention.kwargs
        if by_name := self.convention.by_name:
            function = partial(_call_by_name, function, by_name)
        if comm is not None:
            # Ranks that share a call could not agree to repeat it.
            return lambda x, *_: function(x, *args, **{**kwargs, "comm": comm})
        return repeated_if_signalled((lambda x: function(x, *args, **kwargs)) if args or kwargs else function)

    def _announce(self, points: np.ndarray, results: list | None = None) -> np.ndarray:
        """Returns a copy that the function is free to change."""
        self._calls += 1
        self._current = (self._calls, points, results)
        return points.copy()

    def _rejected(self) -> np.ndarray:
        row = np.full((1, self.form.width), np.nan)
        row[0, 0] = -np.inf
        return row

    def _call_each(self, function: Callable, points: np.ndarray, rejected: dict[int, str]) -> np.ndarray:
        results: list = []
        read, lone = self.form.read, self.form.width == 1
        for point in self._announce(points, results):
            try:
                result = function(point, points, len(results))
            except self.convention.reject as error:
                rejected[len(results)] = type(error).__name__
                results.append(-np.inf if lone else self._rejected())
                continue
            except FAILURES as error:
                raise self._failure(error, points, len(results)) from error
            if lone:
                results.append(result if isinstance(result, float) else read(result, None).item())
            else:
                results.append(read(result, None))
        return np.fromiter(results, float, len(results))[:, None] if lone else np.concatenate(results)

    def _call_by_shape(
        self, function: Callable, points: np.ndarray, rejected: dict[int, str], may_retry: bool
    ) -> np.ndarray:
        keys = self.convention.batch_keys and self.convention.batch_keys(points)
        if keys is None or (keys == keys[0]).all():
            return self._call_whole(function, points, rejected, may_retry)
        table, left = np.empty((len(points), self.form.width)), np.ones(len(points), bool)
        while left.any():
            rows, causes = np.flatnonzero((keys == keys[left.argmax()]).all(axis=1)), dict[int, str]()
            try:
                table[rows], left[rows] = self._call_whole(function, points[rows], causes, may_retry), False
            except LikelihoodError as error:
                error.row = None if error.row is None else int(rows[error.row])
                raise
            rejected |= {int(rows[place]): cause for place, cause in causes.items()}
        return table

    def _call_whole(
        self, function: Callable, points: np.ndarray, rejected: dict[int, str], may_retry: bool, first: int = 0
    ) -> np.ndarray:
        try:
            result = function(self._announce(points), points)
        except self.convention.reject as error:
            if len(points) == 1:
                rejected[first] = type(error).__name__
                return self._rejected()
        except FAILURES as error:
            # Ranks that share a call may not all have failed, so they cannot search together.
            row, cause = self._culprit(function, points, error) if may_retry or len(points) == 1 else (None, error)
            raise self._failure(cause, points, row, first) from cause
        else:
            return self.form.read(result, len(points))
        # Reject only the points to blame: a point's value must not depend on its batch.
        half = len(points) // 2
        head = self._call_whole(function, points[:half], rejected, may_retry, first)
        return np.concatenate([head, self._call_whole(function, points[half:], rejected, may_retry, first + half)])

    def _culprit(
        self, function: Callable, points: np.ndarray, error: BaseException
    ) -> tuple[int | None, BaseException]:
        """Find by halving a point that fails alone, as the batch did."""
        if len(points) == 1:
            return 0, error
        half = len(points) // 2
        for first, part in ((0, points[:half]), (half, points[half:])):
            try:
                function(self._announce(part), part)
            except FAILURES as again:
                if type(again) is type(error):
                    if again.__context__ is error:
                        again.__context__ = None
                    row, cause = self._culprit(function, part, again)
                    return (None, error) if row is None else (first + row, cause)
        return None, error

    def _failure(self, error: BaseException, points: np.ndarray, row: int | None, first: int = 0) -> LikelihoodError:
        where = f"on a batch of {len(points)} points, the first of them" if row is None else "at"
        message = f"{self.label} raised {error!r} {where} {self._point(points, row or 0)}"
        # How a function fails that was written for the other convention.
        if self.convention.by_name:
            if isinstance(error, KeyError | IndexError | ValueError | TypeError):
                shapes = ", each with a leading axis for the points" * self.convention.vectorized
                message += f". With by_name, it is given a dict of the parameters{shapes}"
            if isinstance(error, KeyError):
                given = self.convention.by_name(points[:1] if self.convention.vectorized else points[0])
                for name, fields in given.items():
                    if isinstance(fields, dict):
                        message += f". p[{name!r}] is a dict with the keys {', '.join(map(repr, fields))}"
        elif isinstance(error, IndexError | ValueError | TypeError):
            shape = f"(n, {points.shape[1]})" if self.convention.vectorized else f"({points.shape[1]},)"
            message += f". With vectorized = {self.convention.vectorized}, it is given an array of shape {shape}"
            if self.role == "likelihood" and isinstance(error, IndexError):
                message += "; by_name=True would give it a dict"
        return LikelihoodError(message, None if row is None else first + row)

    def _point(self, points: np.ndarray, row: int) -> str:
        return named_point(self.convention.names, points[row])
