"""Step sizes that follow the acceptance rate, scan by scan."""

import numpy as np

from ptmpi.core.parts import ScanReport


def chain_means(scan: ScanReport, move: int, values: np.ndarray) -> np.ndarray:
    """For each chain, the mean of `values` over its walkers that made `move`; NaN if none did."""
    mine = scan.move == move
    chain, chains = scan.layout.chain[mine], scan.layout.chains
    return np.bincount(chain, values[mine], chains) / np.bincount(chain, minlength=chains)


def excess_acceptance(scan: ScanReport, move: int, target: float) -> np.ndarray | None:
    """By chain, and 0 for a chain that did not make `move`. None if none did."""
    excess = chain_means(scan, move, scan.probability) - target
    resting = np.isnan(excess)
    excess[resting] = 0
    return None if resting.all() else excess
