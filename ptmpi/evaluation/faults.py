"""The account of calls that gave no value, such as NaN or an exception in `reject`."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ptmpi.model.rejections import NAN

LOGGED_NANS = 100
# For each cause, the verdict gets the cold chain's first points: so many, or so many numbers, but at least a few.
MOST_COLD_POINTS, MOST_COLD_VALUES, LEAST_COLD_POINTS = 256, 8192, 16
# In place of a walker's number and of its chain, for a call between scans.
NO_WALKER = -1
# A point is kept as its scan, walker and chain, and then its position.
SCAN, WALKER, CHAIN, POSITION = 0, 1, 2, slice(3, None)


@dataclass
class Faults:
    """Of one rank since it last reported, or of the whole run. "Cold" is the cold chain while its draws are kept."""

    # By cause.
    counts: Counter[str] = field(default_factory=Counter)
    cold_counts: Counter[str] = field(default_factory=Counter)
    cold_points: dict[str, list[np.ndarray]] = field(default_factory=dict)
    # The calls that `cold_counts` is out of.
    cold_calls: int = 0
    nan_points: list[np.ndarray] = field(default_factory=list)

    def record(self, cause: str, scan: int, walker: int, chain: int, x: np.ndarray, is_cold: bool) -> None:
        self.counts[cause] += 1
        lists = [(self.nan_points, LOGGED_NANS)] if cause == NAN else []
        if is_cold:
            self.cold_counts[cause] += 1
            lists.append((self.cold_points.setdefault(cause, []), most_cold_points(len(x))))
        for points, most in lists:
            # A scan's points will be sorted by walker, so a list is not cut off within one.
            if len(points) < most or (walker != NO_WALKER and points[-1][SCAN] == scan):
                points.append(np.array([scan, walker, chain, *x]))

    def add(self, later: list["Faults"]) -> None:
        """The result is the same however the walkers are shared among ranks, and whenever the ranks report."""
        for faults in later:
            self.counts += faults.counts
            self.cold_counts += faults.cold_counts
            self.cold_calls += faults.cold_calls
        self.nan_points = _in_order([faults.nan_points for faults in (self, *later)])[:LOGGED_NANS]
        for cause in {cause for faults in later for cause in faults.cold_points}:
            points = _in_order([faults.cold_points.get(cause, []) for faults in (self, *later)])
            self.cold_points[cause] = points[: most_cold_points(len(points[0][POSITION]))]


def most_cold_points(ndim: int) -> int:
    return max(LEAST_COLD_POINTS, min(MOST_COLD_POINTS, MOST_COLD_VALUES // ndim))


def _in_order(lists: list[list[np.ndarray]]) -> list[np.ndarray]:
    return sorted((point for points in lists for point in points), key=lambda point: (point[SCAN], point[WALKER]))
