"""What a run stores of a model beside its sampled coordinates, and which of it the result calls parameters."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ptmpi.errors import InputError, LikelihoodError
from ptmpi.model.calls import Convention, UserFunction
from ptmpi.model.derived import Derived
from ptmpi.model.names import Shape, all_elements, as_names, check_columns, check_known
from ptmpi.model.returns import Named
from ptmpi.model.variables import Variables


class Outputs:
    """`derived` names the columns that `derive` gives: shown parameters that are not sampled, then the user's own."""

    def __init__(
        self,
        variables: Variables,
        extras: dict[str, Shape],
        derived: Callable | Derived | None,
        pointwise: str | Iterable[str],
        convention: Convention,
        draw: Callable[[int, np.random.Generator], np.ndarray],
    ) -> None:
        self._variables, sampled = variables, variables.space.names
        given = derived if isinstance(derived, Derived | None) else Derived(derived)
        self.function: UserFunction | None = None
        own: dict[str, Shape] = {}
        if given:
            self.function, own = given.bind(convention, draw)
        chosen = {name: own[name] for name in as_names(given.parameters if given else (), "parameters")}
        self._chosen, self._inverse = chosen, given and given.inverse
        self.shown = all_elements(chosen or variables.shapes)
        # The values that the priors declare. Unlike `shown`, these follow from any point with no call of the user's.
        self.declared = all_elements(variables.shapes)
        # The names by which users give a point.
        self.given = self.shown if self._inverse or not chosen else self.declared

        is_sampled = set(sampled)
        self._unsampled = [column for column, name in enumerate(self.declared) if name not in is_sampled]
        self.derived = (*(self.declared[column] for column in self._unsampled), *all_elements(own))
        self.extra_shapes, self.own_shapes = extras, own
        self._others = [*extras.items(), *own.items()]
        arrays = [(name, shape) for name, shape in [*variables.shapes.items(), *self._others] if shape]
        check_columns([*(name for name, _ in arrays), *sampled, *all_elements(extras), *self.derived, *variables.fixed])
        self.shapes = dict(arrays)
        axes = {f"{name}_dim_{axis}" for name, shape in arrays for axis in range(len(shape))}
        for name in axes.intersection([*sampled, *extras, *own, *self.shapes]):
            raise InputError(f"the name {name!r} is taken by an axis of an array in the output: choose another")

        integer = {name: own[name] for name in as_names(given.integer if given else (), "integer")}
        integer |= {name: variables.shapes[name] for name in variables.integer}
        self.integer = [name for name in all_elements(integer) if name not in is_sampled]
        self.pointwise = as_names(pointwise, "pointwise")
        check_known(self.pointwise, [*extras, *own.keys() - chosen.keys()], "pointwise", "an extra or a derived value")
        self.dims = {name: list(axes) for name, axes in given.dims.items()} if given else {}
        self.coords = {axis: _labels(labels) for axis, labels in given.coords.items()} if given else {}

    def derive(self, vectors: np.ndarray) -> np.ndarray:
        parts = [self._variables.show(vectors)[:, self._unsampled] if self._unsampled else vectors[:, :0]]
        return np.hstack([*parts, self.function.values(vectors)] if self.function else parts)

    @np.errstate(all="ignore")
    def try_own(self, vectors: np.ndarray) -> np.ndarray:
        """A vectorized function's values at points that it need not suit. A point at which it fails gets NaN."""
        assert self.function is not None
        form = _Trimmed(self.own_shapes)
        trial = UserFunction(self.function.role, self.function.function, self.function.convention, form)
        table = np.full((len(vectors), form.width), np.nan)
        for row, vector in enumerate(vectors):
            with suppress(InputError, LikelihoodError):
                table[row] = trial.values(vector[None])[0]
        return table

    def from_given(self, values: np.ndarray) -> np.ndarray:
        """From a table of the columns `given` to the sampled parameters."""
        if not (self._inverse and self._chosen):
            return self._variables.from_shown(values)
        ends = np.cumsum([math.prod(shape) for shape in self._chosen.values()])
        sampled = np.empty((len(values), len(self._variables.space.names)))
        for row, point in enumerate(values):
            parts = zip(self._chosen.items(), np.split(point, ends[:-1]), strict=True)
            named = {name: part.reshape(shape) for (name, shape), part in parts}
            try:
                sampled[row] = self._inverse(named)
            except Exception as error:
                raise InputError(f"{named!r:.300} is not a point of this model: {error}") from error
        return sampled

    def describe(self) -> list[str]:
        """The extras and the user's derived values, each with its shape if it has one."""
        return [f"{name}{list(shape) or ''}" for name, shape in self._others]


class _Trimmed(Named):
    """Cuts arrays down to their shapes, since one with an entry for each slot grows when a test adds a slot."""

    def read(self, result: Any, n: int | None) -> np.ndarray:
        trimmed = dict(result) if isinstance(result, Mapping) else {}
        for name, shape in self.shapes.items():
            if shape and name in trimmed and np.ndim(trimmed[name]) == 1 + len(shape):
                trimmed[name] = np.asanyarray(trimmed[name])[tuple(map(slice, (n, *shape)))]
        return super().read(trimmed, n)


def _labels(labels: Iterable[Any]) -> list[Any]:
    """As JSON values. Dates and the like become text."""
    plain = (label.item() if isinstance(label, np.number | np.bool_) else label for label in labels)
    return [label if isinstance(label, int | float) else str(label) for label in plain]
