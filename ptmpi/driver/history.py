"""Snapshots of all walkers in a round of warm-up, for tuners to learn from."""

from ptmpi.driver.position import Position

MOST_SNAPSHOTS = 400
MOST_VALUES = 2**22


def _span(position: Position) -> int:
    """All of the round but its first quarter, in which walkers settle after the last refit."""
    return (position.round_end - position.round_start) * 3 // 4


def snapshot_stride(position: Position, width: int) -> int:
    """In scans, for walkers of `width` values."""
    snapshots = min(max(MOST_VALUES // (position.layout.walkers * width), 8), MOST_SNAPSHOTS)
    return max(1, -(-_span(position) // snapshots))


def snapshot_is_due(position: Position, width: int) -> bool:
    left = position.round_end - position.scan
    return position.round_is_over or (left < _span(position) and left % snapshot_stride(position, width) == 0)
