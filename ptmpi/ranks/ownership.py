"""Which rank owns which walkers, and which gets which tasks."""

import heapq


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


def deal(seconds: list[float], size: int) -> list[list[int]]:
    """The tasks of each rank that gets any, in their order. The longest left goes to the rank with least to do."""
    if len(seconds) <= size:
        return [[task] for task in range(len(seconds))]
    hands: list[list[int]] = [[] for _ in range(size)]
    loads = [(0.0, rank) for rank in range(size)]
    for task in sorted(range(len(seconds)), key=lambda task: -seconds[task]):
        load, rank = loads[0]
        hands[rank].append(task)
        heapq.heapreplace(loads, (load + seconds[task], rank))
    return [sorted(hand) for hand in hands]
