"""Draws that nearly satisfy constraints which plain draws almost never do.

Cut the line into cells, and ask only that a's cell is not above b's. Along a tree of constraints that law can be
summed and drawn exactly, one parameter after another. It contains the constrained law, so rejecting the few draws
that are out of order within a cell leaves exact draws, and its mass times their share is the constraints' mass.
"""

import numpy as np

from ptmpi.model.independent import Independent
from ptmpi.model.ordering import Ordering

# Parameters times cells.
MAX_TABLE = 2**23


class CellProposal:
    def __init__(self, prior: Independent, ordering: Ordering) -> None:
        """The columns of `prior` are connected by `ordering`, and each pair has its lesser column first."""
        self._prior = prior
        laws = {marginal: marginal.law() for marginal in prior.marginals}
        self._laws = [laws[marginal] for marginal in prior.marginals]
        self._links = ordering.tree(0)
        edges = self._edges(list(laws.values()), len(self._laws))
        self._cdf = np.array([np.concatenate([[0], law.cdf(edges), [1]]) for law in self._laws])
        # Entry j of a row ends as the log mass of the parameter's subtree, summed over its cells up to j:
        # from below for a parameter that its parent caps, from above for one that its parent supports.
        with np.errstate(divide="ignore"):
            self._log_sums = np.log(np.diff(self._cdf).clip(0))
        for parent, child in reversed(self._links):
            facing = slice(None, None, 1 if child < parent else -1)
            self._log_sums[child] = np.logaddexp.accumulate(self._log_sums[child, facing])
            self._log_sums[parent] += self._log_sums[child, facing]
        self._log_sums[0] = np.logaddexp.accumulate(self._log_sums[0])
        self.log_mass = float(self._log_sums[0, -1])

    @staticmethod
    def _edges(laws: list, parameters: int) -> np.ndarray:
        # About parameters² / cells neighbours share a cell.
        cells = min(max(4096, 16 * parameters**2), MAX_TABLE // parameters)
        tail = np.geomspace(1e-12, 0.01, max(2, cells // (8 * len(laws))))
        shares = np.concatenate([tail, np.linspace(0, 1, max(3, cells // len(laws)))[1:-1], 1 - tail])
        edges = np.unique([law.ppf(shares) for law in laws])
        return edges[np.isfinite(edges)]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        last = self._log_sums.shape[1] - 1
        cells = np.empty((len(self._laws), n), int)
        cells[0] = self._pick(0, np.full(n, last), rng)
        for parent, child in self._links:
            if child < parent:
                cells[child] = self._pick(child, cells[parent], rng)
            else:
                cells[child] = last - self._pick(child, last - cells[parent], rng)
        parameters = np.empty((n, len(self._laws)))
        for column, (law, cdf, cell) in enumerate(zip(self._laws, self._cdf, cells, strict=True)):
            parameters[:, column] = law.ppf(rng.uniform(cdf[cell], cdf[cell + 1]))
        return self._prior.spread_integers(parameters, rng)

    def _pick(self, column: int, limit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        log_sums = self._log_sums[column]
        return np.searchsorted(log_sums, log_sums[limit] - rng.standard_exponential(len(limit)))
