"""Where the walkers begin."""

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Part, Setup
from ptmpi.core.points import Points


class Start(Part):
    """Draws from the prior."""

    def points(self, setup: Setup, layout: Layout) -> Points:
        """Feasible points, which the walkers take in order, and again from the first if there are too few."""
        return setup.feasible_draws(layout.walkers, "start")


def nearest_chains(betas: np.ndarray, old_betas: np.ndarray) -> np.ndarray:
    """For each β, the chain of another ladder whose temperature is nearest in ratio."""
    new, old = (np.log(np.maximum(values, np.finfo(float).tiny)) for values in (betas, old_betas))
    return np.abs(new[:, None] - old).argmin(axis=1)


def nearest_walkers(layout: Layout, betas: np.ndarray, old: Layout, old_betas: np.ndarray) -> np.ndarray:
    """For each walker, the one of another layout that is most fit to stand in for it."""
    chain = nearest_chains(betas, old_betas)[layout.chain_of_row]
    row = np.where(chain == 0, np.arange(layout.rows) % old.cold_walkers, chain + old.cold_walkers - 1)
    return np.repeat(row, layout.replicas) * old.replicas + layout.replica % old.replicas
