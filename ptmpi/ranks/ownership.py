"""Which rank owns which walkers."""

from itertools import pairwise


class Ownership:
    """A contiguous split of the walkers, as even as can be. With more ranks than walkers, the last own none."""

    def __init__(self, walkers: int, size: int) -> None:
        import numpy as np

        self.counts = walkers // size + (np.arange(size) < walkers % size)
        self.owners = np.repeat(np.arange(size), self.counts)
        self._shares = [slice(*ends) for ends in pairwise([0, *self.counts.cumsum().tolist()])]

    def of(self, rank: int) -> slice:
        return self._shares[rank]
