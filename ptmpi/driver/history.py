"""Snapshots of all walkers in a round of warm-up, for tuners to learn from."""

from ptmpi.driver.position import Position

MOST_SNAPSHOTS = 400
MOST_VALUES = 2**22


def snapshot_span(scans: int) -> int:
    """All of a round but its first quarter, in which walkers settle after the last refit."""
    return scans * 3 // 4


def snapshot_is_due(position: Position, values: int) -> bool:
    if position.round_is_over:
        return True
    span = snapshot_span(position.round_end - position.round_start)
    stride = -(-span // min(max(MOST_VALUES // values, 8), MOST_SNAPSHOTS))
    left = position.round_end - position.scan
    return left < span and left % stride == 0
