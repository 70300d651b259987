"""Relabellings that leave the posterior unchanged, as between the parts of a mixture or the planets of a star.

They are only ever used to propose, so one found in error costs time and never bias.
"""

from collections.abc import Iterator

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.core.points import Points
from ptmpi.model import Model

MOST_PARAMETERS = 64
MOST_TRIES = 120
TABLE_SIZE = 64


def _block_swaps(model: Model) -> Iterator[np.ndarray]:
    """Swaps of neighbouring parts, laid out as a1 b1 a2 b2 or as a1 a2 b1 b2, among parameters of one kind."""
    kinds = np.column_stack([model.low, model.high, model.periodic, model.integer, model.log_scaled])
    kind, ndim = np.unique(kinds, axis=0, return_inverse=True)[1].ravel(), model.ndim
    for size in range(1, ndim // 2 + 1):
        for start in range(ndim - 2 * size + 1):
            block = np.arange(start, start + size)
            layouts = [(block, block + size)] + [(f, f + 1) for f in (start + n * np.arange(size) for n in range(2, 9))]
            for first, second in layouts[: 1 if size == 1 else None]:
                if second[-1] < ndim and (kind[first] == kind[second]).all():
                    order = np.arange(ndim)
                    order[first], order[second] = second, first
                    yield order


def find_symmetries(survey: Points, setup: Setup) -> np.ndarray:
    """Rows that reorder a point and leave its densities as they were, at two points of the survey."""
    ndim, check_points = setup.model.ndim, survey[np.argsort(-survey.log_likelihood)[:2]]
    swaps = np.array(list(_block_swaps(setup.model)) if ndim <= MOST_PARAMETERS else [], int).reshape(-1, ndim)
    swaps = swaps[: int(min(MOST_TRIES, setup.goal.evaluations / 200))]
    for x in check_points.x:
        swaps = holding_at(x, swaps, setup)
    return swaps


def holding_at(x: np.ndarray, swaps: np.ndarray, setup: Setup) -> np.ndarray:
    """Those of `swaps` that leave the density at `x` as it is. On flat ground all do, so each mode tests them again."""
    if not len(swaps):
        return swaps
    expected, *found = setup.evaluate(np.vstack([x, x[swaps]])).log_density()
    return swaps[np.abs(np.array(found) - expected) <= 1e-10 * (1 + abs(expected))]


def relabellings(swaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random products of `swaps`, each with its inverse, so that a random row is a symmetric proposal."""
    if not len(swaps):
        return swaps
    table = np.tile(np.arange(swaps.shape[1]), (TABLE_SIZE // 2, 1))
    choices = np.vstack([swaps, table[:1]])
    for _ in range(min(4 * len(swaps) ** 2, 400)):
        table = np.take_along_axis(table, choices[rng.integers(len(choices), size=len(table))], axis=1)
    return np.vstack([table, np.argsort(table, axis=1)])
