"""Densities on regular grids, from which known answers are made."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Marginals(NamedTuple):
    """For each parameter, the edges of its cells and their posterior masses."""

    edges: list[np.ndarray]
    masses: list[np.ndarray]
    log_evidence: float


def midpoints(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def centres(*edges: np.ndarray) -> np.ndarray:
    """Every cell's centre, shape (cells, axes), the last axis varying fastest."""
    return np.stack(np.meshgrid(*map(midpoints, edges), indexing="ij"), -1).reshape(-1, len(edges))


class Cells:
    """A proposal that is flat in each cell and follows a log density.

    Each cell takes the highest value among its neighbours, and 2% is spread evenly, to bound importance weights.
    """

    def __init__(self, log_density: Callable[[np.ndarray], np.ndarray], *edges: np.ndarray) -> None:
        points = centres(*edges)
        values = np.concatenate([log_density(part) for part in np.array_split(points, 1 + len(points) // 5000)])
        self.edges, self.shape = edges, [len(axis) - 1 for axis in edges]
        height = ndimage.maximum_filter(np.exp(values - values.max()).reshape(self.shape), 3).ravel()
        self.mass = 0.98 * height / height.sum() + 0.02 / height.size
        self.cumulative = self.mass.cumsum()

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        cell = self.cumulative.searchsorted(rng.random(n) * self.cumulative[-1])
        places = np.unravel_index(cell, self.shape)
        low, high = np.array([(axis[i], axis[i + 1]) for axis, i in zip(self.edges, places, strict=True)]).swapaxes(
            0, 1
        )
        return rng.uniform(low, high).T, np.log(self.mass[cell]) - np.log(high - low).sum(0)
