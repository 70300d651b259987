"""Positions with all that is known about them, and the walkers that a rank moves."""

from functools import cached_property
from typing import Any

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.randomness import Randomness, WalkerRandomness


class Points:
    """A table with a row per point, so that accepting, swapping or saving a point is one copy.

    The other attributes are views of it. `surrogate` and `gradient` (of the log likelihood) are NaN until computed.
    """

    def __init__(self, table: np.ndarray, ndim: int, extras: int) -> None:
        self.table, self.ndim, self._extras = table, ndim, extras
        self.x = table[..., :ndim]
        self.log_likelihood = table[..., ndim]
        self.log_prior = table[..., ndim + 1]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> "Points":
        return Points(self.table[index], self.ndim, self._extras)

    @property
    def extras(self) -> np.ndarray:
        return self.table[..., self.ndim + 2 : self.ndim + 2 + self._extras]

    @property
    def surrogate(self) -> np.ndarray:
        return self.table[..., self.ndim + 2 + self._extras]

    @property
    def gradient(self) -> np.ndarray:
        return self.table[..., self.ndim + 3 + self._extras :]

    @property
    def feasible(self) -> np.ndarray:
        return self.log_likelihood > -np.inf

    def log_density(self, beta: np.ndarray | float = 1.0) -> np.ndarray:
        """The tempered log posterior, up to a constant: -inf where infeasible, even at β = 0."""
        return np.fmax(beta * self.log_likelihood + self.log_prior, -np.inf)


class Walkers(Points):
    """Whole rows of the layout, as a kernel sees them on one rank.

    Only `active` walkers may be evaluated and moved. The others rest in this scan, or belong to
    another rank and only fill the row: products of matrices give the same bits on every rank
    only if they have one shape, so they are taken row by row.
    """

    def __init__(self, points: Points, layout: Layout, rows: range, source: Randomness, group: str = "all") -> None:
        super().__init__(points.table, points.ndim, points.extras.shape[-1])
        self.layout, self.rows = layout, rows
        self.index = slice(rows.start * layout.replicas, rows.stop * layout.replicas)
        self.chain = layout.chain[self.index]
        self.beta = np.ones(len(points))
        self.active = np.ones(len(points), bool)
        origin = layout.of_chain(0).stop if group == "hot" else 0
        self.random = WalkerRandomness(source, group, self.index.start - origin, self.index.stop - origin)

    @cached_property
    def cold(self) -> "Walkers":
        """The cold chain's walkers, which come first; maybe none."""
        return self._group("cold", slice(0, self._cold_rows))

    @cached_property
    def hot(self) -> "Walkers":
        return self._group("hot", slice(self._cold_rows, len(self.rows)))

    @property
    def _cold_rows(self) -> int:
        return int(np.count_nonzero(self.chain == 0)) // self.layout.replicas

    def _group(self, name: str, rows: slice) -> "Walkers":
        within = slice(rows.start * self.layout.replicas, rows.stop * self.layout.replicas)
        group = Walkers(self[within], self.layout, self.rows[rows], self.random.source, name)
        group.beta, group.active = self.beta[within], self.active[within]
        return group

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """An array with an entry per walker, as (row, replica, ...)."""
        return values.reshape(len(self.rows), self.layout.replicas, *values.shape[1:])

    def transform(self, vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """Each walker's row vector times a matrix: one for all, (d, m), or its chain's, (chains, d, m)."""
        if matrices.ndim == 3:
            first, last = self.chain[0], self.chain[-1]
            one_each = first == last or last - first + 1 == len(self.rows)
            matrices = matrices[first : last + 1] if one_each else matrices[self.chain[:: self.layout.replicas]]
        return (self.by_row(vectors) @ matrices).reshape(len(vectors), -1)
