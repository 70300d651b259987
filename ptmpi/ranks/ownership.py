"""Which rank owns which walkers."""


class Ownership:
    """A contiguous split of the walkers, as even as can be. With more ranks than walkers, the last own none."""

    def __init__(self, walkers: int, size: int) -> None:
        import numpy as np

        self.walkers = walkers
        self.size = size
        self.counts = walkers // size + (np.arange(size) < walkers % size)
        self.bounds = np.concatenate([[0], np.cumsum(self.counts)])
        self.owners = np.repeat(np.arange(size), self.counts)
        self._shares = [slice(*ends) for ends in zip(self.bounds[:-1].tolist(), self.bounds[1:].tolist(), strict=True)]

    def of(self, rank: int) -> slice:
        return self._shares[rank]
