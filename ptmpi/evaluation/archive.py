"""Every evaluated point, for users who asked to keep them, on its way from the ranks to the log."""

import numpy as np

from ptmpi.core.points import Points
from ptmpi.evaluation.faults import SCAN, WALKER


class Archive:
    """A row holds the scan, the walker and the chain, then the position, both log densities and the extras."""

    def __init__(self, is_kept: bool = False) -> None:
        self.is_kept = is_kept
        self._tables: list[np.ndarray] = []

    def add(self, scan: int, walkers: np.ndarray, chains: np.ndarray, points: Points) -> None:
        labels = np.column_stack([np.full(len(points), scan), walkers, chains])
        self._tables.append(np.column_stack([labels, points.x, points.log_likelihood, points.log_prior, points.extras]))

    def take(self) -> list[np.ndarray]:
        tables, self._tables = self._tables, []
        return tables


def in_order(tables: list[np.ndarray]) -> np.ndarray:
    """By scan and walker, so that the order is the same on any number of ranks."""
    rows = np.concatenate(tables)
    return rows[np.lexsort((rows[:, WALKER], rows[:, SCAN]))]
