"""Draws for any β, from all chains of a round, by multistate reweighting (Shirts & Chodera 2008)."""

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.kernels.fitted.fit import FOLDS
from ptmpi.kernels.fitted.mixture import log_sum_exp


class Pool:
    """A fit from the pool sees a mode as soon as any chain holds it, and can be made for a ladder not yet run."""

    def __init__(self, report: RoundReport, cold_size: int, hot_size: int, rng: np.random.Generator) -> None:
        layout, history, self._rng = report.layout, report.history, rng
        snapshots = len(history)
        chosen = []
        for chain in range(layout.chains):
            walkers = np.arange(layout.walkers)[layout.of_chain(chain)]
            stride = max(1.0, snapshots * len(walkers) / (hot_size if chain else cold_size))
            chosen.append(
                (
                    np.arange(snapshots - 1, -0.5, -stride).round().astype(int)[:, None] * layout.walkers + walkers
                ).ravel()
            )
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

    def draw(self, beta: float, most: int, least: int) -> np.ndarray:
        """Indices of `points`, sorted by fold. Weights are evened out until they are worth `least` draws."""
        log_weight = beta * self._level - self._log_source
        log_weight -= log_weight.max()
        for _ in range(60):
            weight = np.exp(log_weight)
            effective = weight.sum() ** 2 / (weight @ weight)
            if effective >= min(least, len(weight) / 4):
                break
            log_weight *= 0.7
        size, edges = int(min(most, effective)), weight.cumsum()
        indices = np.searchsorted(edges, (np.arange(size) + self._rng.random()) * (edges[-1] / size)).clip(
            max=len(edges) - 1
        )
        return indices[np.argsort(self.fold[indices], kind="stable")]


def _log_mean_exp(values: np.ndarray) -> float:
    return float(log_sum_exp(values) - np.log(len(values)))
