"""Snapshots of all walkers in a round, for tuners to learn from."""

from ptmpi.driver.state import RunState

# In a round of warm-up, and between two checks in sampling.
MOST_SNAPSHOTS, MOST_SNAPSHOTS_FOR_REVIEW = 400, 64
MOST_VALUES = 2**22


def _span(state: RunState) -> int:
    """All of the round but its first quarter, in which walkers settle after the last refit."""
    return (state.round.end_scan - state.round.first_scan) * 3 // 4


def snapshot_stride(state: RunState) -> int:
    """In scans."""
    snapshots = min(max(MOST_VALUES // state.walkers.size, 8), state.round.snapshots or 1)
    return max(1, -(-_span(state) // snapshots))


def snapshot_is_due(state: RunState) -> bool:
    left = state.round.end_scan - state.counters.scans
    return state.round.is_over(state.counters) or (left < _span(state) and left % snapshot_stride(state) == 0)
