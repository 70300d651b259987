"""Numbers that the user gives a kernel, outright or in a file."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ptmpi.errors import InputError
from ptmpi.model import Model
from ptmpi.model.bounds import is_labelled, read_point
from ptmpi.tables import read_table


class Given:
    """They are read once the model is known, since a file or a dict may name the parameters in any order."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._values = np.empty(0)

    def table(self, model: Model, what: str) -> np.ndarray:
        source = self._source
        if isinstance(source, str | PathLike):
            source = read_table(Path(source), model.names, square=what == "covariance")
        elif hasattr(source, "iterrows") and is_labelled(source):
            rows = {label: read_point(row, model.names, what) for label, row in source.iterrows()}
            # Rows without labels are in the order of the columns.
            labels = list(rows if set(rows) == set(model.names) else source.keys())
            source = np.array(list(rows.values()))
            source = source[[labels.index(name) for name in model.names]] if len(rows) == model.ndim else source
        elif is_labelled(source):
            source = read_point(source, model.names, what)
        try:
            self._values = np.array(source, float)
        except (TypeError, ValueError):
            raise InputError(f"{what} must be numbers or the path of a file, not {self._source!r}") from None
        return self._values

    def widths(self, model: Model, what: str = "widths") -> np.ndarray:
        """One positive number for each parameter."""
        widths = self.table(model, what)
        if widths.size not in (1, model.ndim) or widths.squeeze().ndim > 1:
            raise InputError(f"{what} = {self} holds {widths.size} values, but there are {model.ndim} parameters")
        if not (np.isfinite(widths) & (widths > 0)).all():
            raise InputError(f"{what} = {self} must be positive and finite")
        return widths.ravel() * np.ones(model.ndim)

    def factor(self, model: Model) -> np.ndarray:
        """F such that F.T @ F is the covariance that these numbers are."""
        matrix, ndim = self.table(model, "covariance"), model.ndim
        if np.atleast_2d(matrix).shape != (ndim, ndim):
            raise InputError(f"covariance has shape {matrix.shape}, but {ndim} parameters need ({ndim}, {ndim})")
        self._values = matrix = self._with_rows_in_order(matrix.reshape(ndim, ndim))
        if not np.isfinite(matrix).all() or not (matrix.diagonal() > 0).all():
            raise InputError("covariance must be finite, with a positive diagonal")
        widths = np.sqrt(matrix.diagonal())
        correlation = matrix / widths / widths[:, None]
        # An inverted Hessian is seldom symmetric to the last digit.
        if np.abs(correlation - correlation.T).max() > 1e-3:
            raise InputError("covariance must be symmetric")
        try:
            return np.linalg.cholesky((correlation + correlation.T) / 2).T * widths
        except np.linalg.LinAlgError:
            raise InputError("covariance must be positive definite") from None

    def _with_rows_in_order(self, matrix: np.ndarray) -> np.ndarray:
        """A file's header orders its columns by name. Rows without labels are in the header's order too."""
        if not isinstance(self._source, str | PathLike):
            return matrix
        with suppress(InputError, KeyError):
            as_written = read_table(Path(self._source), square=True)
            place = {column.tobytes(): index for index, column in enumerate(as_written.T)}
            order = [place[column.tobytes()] for column in matrix.T]
            if as_written.shape == matrix.shape:
                return matrix[order]
        return matrix

    def describe(self) -> list:
        return self._values.ravel().tolist()

    def __str__(self) -> str:
        return str(self._source)
