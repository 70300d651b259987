"""When the logs get rows, and what the rows hold."""

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.points import Points
from ptmpi.driver.coordinator import Coordinator
from ptmpi.model import Model

LONGEST_LOG_STRIDE = 256
WARMUP_COLUMNS = ["round", "scans", "evaluations", "chain", "beta", "log_likelihood", "acceptance", "swap_rate"]


def log_is_due(scan: int, log_every: int | None) -> bool:
    """By default the stride doubles as the run does: a slow run shows rows early, and a fast one pays little."""
    return scan % (log_every or min(LONGEST_LOG_STRIDE, 1 << max(0, scan.bit_length() - 3))) == 0


def chain_log_rows(
    scan: int, layout: Layout, betas: np.ndarray, walkers: Points, coordinator: Coordinator, model: Model
) -> np.ndarray:
    """A row for each chain and replica; of the cold chain, for its first walker."""
    points = walkers[layout.ladder().ravel()]
    by_chain = [np.repeat(values, layout.replicas) for values in (betas, *coordinator.chain_rates())]
    columns = [np.full(len(points), scan), layout.replica[: len(points)], by_chain[0], points.log_likelihood]
    columns += [points.log_prior, *by_chain[1:], model.to_parameters(points.x)]
    return np.column_stack(columns).reshape(layout.chains, layout.replicas, -1)


def warmup_log_rows(
    counts: tuple[int, int, int], layout: Layout, betas: np.ndarray, walkers: Points, coordinator: Coordinator
) -> np.ndarray:
    """`counts` holds the round, and the scans and evaluations so far."""
    medians = [np.median(walkers.log_likelihood[layout.of_chain(chain)]) for chain in range(layout.chains)]
    chains = np.arange(layout.chains)
    return np.column_stack([np.tile(counts, (layout.chains, 1)), chains, betas, medians, *coordinator.chain_rates()])
