"""Step sizes that follow the acceptance rate, scan by scan."""

import numpy as np

from ptmpi.core.parts import ScanReport


def excess_acceptance(scan: ScanReport, move: int, target: float) -> np.ndarray | None:
    """By chain, and 0 for a chain that did not make `move`. None if none did."""
    mine = scan.move == move
    chain, chains = scan.layout.chain[mine], scan.layout.chains
    if not len(chain):
        return None
    excess = np.bincount(chain, scan.probability[mine], chains) / np.bincount(chain, minlength=chains) - target
    excess[np.isnan(excess)] = 0
    return excess
