"""Draws for any β, from all chains of a round, by multistate reweighting (Shirts & Chodera 2008)."""

from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.proposals.mixture import log_sum_exp

FOLDS = 4


class Sample(NamedTuple):
    """Points in chart coordinates, with their log density there. Points of different folds are independent."""

    u: np.ndarray
    fold: np.ndarray
    log_target: np.ndarray


class Pool:
    """A fit from the pool sees a mode as soon as any chain holds it, and can be made for a ladder not yet run."""

    def __init__(self, report: RoundReport, cold_size: int, hot_size: int) -> None:
        layout, history, snapshots = report.layout, report.history, len(report.history)
        chosen = []
        for chain in range(layout.chains):
            walkers = np.arange(layout.walkers)[layout.of_chain(chain)]
            stride = max(1.0, snapshots * len(walkers) / (hot_size if chain else cold_size))
            shots = np.arange(snapshots - 1, -0.5, -stride).round().astype(int)
            chosen.append((shots[:, None] * layout.walkers + walkers).ravel())
        snapshot, walker = np.divmod(np.concatenate(chosen), layout.walkers)
        self.points = history[snapshot, walker]
        # Replicas are independent. With too few of them, stretches of the round have to do.
        self.fold = layout.replica[walker] % FOLDS if layout.replicas >= FOLDS else snapshot * FOLDS // snapshots

        sizes = np.array([len(indices) for indices in chosen])
        self._level = self.points.log_likelihood - self.points.log_likelihood.max()
        by_chain = np.split(self._level, sizes.cumsum()[:-1])
        steps = [
            _log_mean_exp(-gap / 2 * colder) - _log_mean_exp(gap / 2 * hotter)
            for gap, colder, hotter in zip(-np.diff(report.betas), by_chain, by_chain[1:], strict=False)
        ]
        offsets = np.log(sizes) - np.cumsum([0, *steps])
        self._log_source = log_sum_exp(self._level[:, None] * report.betas + offsets)

    def log_weights(self, beta: float) -> np.ndarray:
        return beta * self._level - self._log_source


def resample(log_weight: np.ndarray, fold: np.ndarray, most: int, least: int, rng: np.random.Generator) -> np.ndarray:
    """Indices, sorted by fold. Weights are evened out until they are worth `least` draws, or a quarter of all."""
    log_weight = log_weight - log_weight.max()
    for _ in range(200):
        weight = np.exp(log_weight)
        effective = weight.sum() ** 2 / (weight @ weight)
        if effective >= min(least, len(weight) / 4):
            break
        log_weight *= 0.7
    size, edges = int(min(most, effective)), weight.cumsum()
    indices = np.searchsorted(edges, (np.arange(size) + rng.random()) * (edges[-1] / size)).clip(max=len(edges) - 1)
    return indices[np.argsort(fold[indices], kind="stable")]


def some_draws(report: RoundReport, chain: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """A chain's positions from the round. The odd ones come from other walkers than the even ones, if there are any."""
    x = report.history.x[:, report.layout.of_chain(chain)]
    snapshots, walkers = x.shape[:2]
    parity = np.arange(count) % min(2, walkers)
    walker = 2 * rng.integers((walkers + 1 - parity) // 2) + parity
    return x[rng.integers(snapshots, size=count), walker]


def _log_mean_exp(values: np.ndarray) -> float:
    return float(log_sum_exp(values) - np.log(len(values)))
