"""How the walkers of a run are numbered."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Layout:
    """Walkers stand in rows of one walker per replica: the cold chain's rows, then a row for each hot chain."""

    chains: int
    replicas: int
    cold_walkers: int = 1

    @cached_property
    def rows(self) -> int:
        return self.cold_walkers + self.chains - 1

    @cached_property
    def walkers(self) -> int:
        return self.rows * self.replicas

    @cached_property
    def chain_of_row(self) -> np.ndarray:
        return np.maximum(np.arange(self.rows) - (self.cold_walkers - 1), 0)

    @cached_property
    def chain(self) -> np.ndarray:
        """Each walker's chain."""
        return np.repeat(self.chain_of_row, self.replicas)

    @cached_property
    def replica(self) -> np.ndarray:
        """Each walker's replica."""
        return np.tile(np.arange(self.replicas), self.rows)

    def of_chain(self, chain: int) -> slice:
        stop = (self.cold_walkers + chain) * self.replicas
        return slice(stop - self.replicas if chain else 0, stop)

    def ladder(self, scan: int = 0) -> np.ndarray:
        """The walker that stands for each (chain, replica) in a scan's swaps.

        Cold walkers take turns of two scans, since even/odd swaps reach the cold chain in every other one.
        """
        if self.cold_walkers == 1:
            return self._last_rows
        walkers = self._last_rows.copy()
        walkers[0] -= (self.cold_walkers - 1 - scan // 2 % self.cold_walkers) * self.replicas
        return walkers

    @cached_property
    def _last_rows(self) -> np.ndarray:
        return np.arange(self.of_chain(0).stop - self.replicas, self.walkers).reshape(self.chains, -1)
