"""Reading what users' functions return. `n` counts the points of a vectorized call, and is None for a scalar one."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


class WrongReturn(Exception):
    """Its text completes "the function returned ..."."""


def as_table(result: Any, n: int | None, width: int, what: str = "") -> np.ndarray:
    """A fresh (points, width) array, since the function may reuse its buffer."""
    if isinstance(result, np.ma.MaskedArray):
        result = np.ma.filled(result.astype(float), np.nan)
    try:
        array = np.array(result, order="C")
        if array.dtype.kind == "O":
            array = np.array([float(item) for item in array.flat]).reshape(array.shape)
    except (TypeError, ValueError, OverflowError):
        array = np.array("")
    shape = (1 if n is None else n, width)
    numeric = array.dtype.kind in "fiu" or (array.dtype.kind == "b" and bool(what))
    if numeric and (array.shape == shape or (1 in shape and array.size == max(shape) == max(array.shape, default=1))):
        return array.astype(float, copy=False).reshape(shape)
    found = f"an array of shape {array.shape}" if numeric and array.ndim else reprlib.repr(result)
    if n is None:
        wanted = "one real number" if width == 1 else f"{width} real numbers"
    else:
        wanted = f"an array of shape {(n,) if width == 1 else shape} for {n} points (vectorized is set)"
    raise WrongReturn(f"{found}{what and ' for ' + what}; expected {wanted}")


@dataclass(frozen=True)
class Columns:
    """A function that returns `width` numbers a point."""

    width: int

    def read(self, result: Any, n: int | None) -> np.ndarray:
        return as_table(result, n, self.width)


@dataclass(frozen=True)
class ValueAndMore:
    """A likelihood that returns (value, gradient, extras...), with either or both of the last two."""

    gradient_width: int
    extras: tuple[str, ...]

    @property
    def width(self) -> int:
        return 1 + self.gradient_width + len(self.extras)

    def read(self, result: Any, n: int | None) -> np.ndarray:
        several = isinstance(result, tuple | list) and len(result) > 0
        value, *rest = result if several or (n is None and np.ndim(result) == 1) else [result]
        table = np.full((1 if n is None else n, self.width), np.nan)
        table[:, :1] = as_table(value, n, 1, f"the first item of {self._form()}")
        try:
            self._read_rest(rest, n, table)
        except WrongReturn:
            # An early `return -np.inf` need not make up the rest.
            if np.isfinite(table[:, 0]).any():
                raise
        return table

    def _form(self) -> str:
        return f"({', '.join(['value', *['gradient'] * bool(self.gradient_width), *self.extras])})"

    def _read_rest(self, rest: list, n: int | None, table: np.ndarray) -> None:
        miscounted = f"{1 + len(rest)} item(s); expected {self._form()}"
        first_extra = 1 + self.gradient_width
        if self.gradient_width:
            if not rest:
                raise WrongReturn(miscounted)
            table[:, 1:first_extra] = as_table(rest.pop(0), n, self.gradient_width, "the gradient")
        if len(rest) == 1 and self.extras:
            if isinstance(rest[0], Mapping):
                if missing := [name for name in self.extras if name not in rest[0]]:
                    raise WrongReturn(f"a dict without the extra {missing[0]!r}")
                rest = [rest[0][name] for name in self.extras]
            elif isinstance(rest[0], tuple):
                rest = list(rest[0])
            else:
                table[:, first_extra:] = as_table(rest[0], n, len(self.extras), "the extras")
                return
        if len(rest) != len(self.extras):
            raise WrongReturn(miscounted)
        for column, (name, extra) in enumerate(zip(self.extras, rest, strict=True), first_extra):
            table[:, column : column + 1] = as_table(extra, n, 1, f"the extra {name!r}")
