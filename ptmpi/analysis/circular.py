"""Periodic parameters, cut open where there are fewest draws so that they can be treated as any other."""

import numpy as np

ARCS = 16


def quiet_cut(values: np.ndarray, low: float, high: float) -> float:
    """The start of a period that does not split a peak: `low`, unless some other place is clearly emptier."""
    counts, edges = np.histogram(values, ARCS, (low, high))
    around = counts + np.roll(counts, 1)
    emptiest = int(around.argmin())
    if around[0] - around[emptiest] <= 0.5 * around[0] or around[0] < 3:
        return low
    cut = float(edges[emptiest])
    # Of the two ways to write that period, the one that leaves most draws as they are.
    return cut if np.mean(values >= cut) > 0.5 else cut - (high - low)


def unwrap(values: np.ndarray, cut: float, low: float, high: float) -> np.ndarray:
    """The same angles, in the period that starts at `cut`."""
    return values if cut == low else cut + (values - cut) % (high - low)
