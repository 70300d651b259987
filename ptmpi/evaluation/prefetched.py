"""Values that were found before the scan that needs them."""

from typing import NamedTuple

import numpy as np

from ptmpi.core.target import Values

# A call is known by its scan, its walker, and how many calls that walker has made in the scan before it.
# So two calls at one point stay two, as a noisy likelihood needs.
Key = tuple[int, int, int]


class Entry(NamedTuple):
    position: bytes
    has_gradient: bool
    row: list[float]
    fault: str | None


class Mismatch(Exception):
    """A kernel has asked for another point than it did the first time that it made this step."""


class Prefetched:
    def __init__(self, entries: dict[Key, Entry] | None = None) -> None:
        self.entries = entries or {}
        self.start_step(0)

    def start_step(self, scan: int) -> None:
        self._scan = scan
        self._calls: dict[int, int] = {}

    def keys(self, walkers: np.ndarray) -> list[Key]:
        """For the next call of each of these walkers."""
        keys = [(self._scan, walker, self._calls.get(walker, 0)) for walker in walkers.tolist()]
        self._calls.update((walker, calls + 1) for _, walker, calls in keys)
        return keys

    def add(self, keys: list[Key], x: np.ndarray, gradient: bool, values: Values) -> None:
        for place, (key, point, row) in enumerate(zip(keys, x, values.table.tolist(), strict=True)):
            self.entries[key] = Entry(point.tobytes(), gradient, row, values.faults.get(place))

    def look_up(self, keys: list[Key], x: np.ndarray, gradient: bool) -> Values:
        """Raises KeyError or Mismatch."""
        positions, gradients, rows, faults = zip(*(self.entries[key] for key in keys), strict=True)
        if b"".join(positions) != x.tobytes() or any(each != gradient for each in gradients):
            raise Mismatch
        return Values(np.array(rows), {place: fault for place, fault in enumerate(faults) if fault})
