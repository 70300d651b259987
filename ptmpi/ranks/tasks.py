"""Which rank gets which of root's tasks, and what comes back."""

import heapq
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from ptmpi.errors import InputError, RunError
from ptmpi.ranks.reports import portable
from ptmpi.ranks.single import Task


class Attempt(NamedTuple):
    result: Any = None
    seconds: float = 0.0
    error: Exception | None = None


def attempt(perform: Callable[[Any], Any], tasks: list[Any], rank: int) -> list[Attempt]:
    """Up to the first error."""
    attempts = []
    try:
        for task in tasks:
            began = perf_counter()
            attempts.append(Attempt(perform(task), perf_counter() - began))
    except (InputError, RunError) as error:
        attempts.append(Attempt(error=portable(error, rank) if rank else error))
    return attempts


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


class Dealer:
    """Takes each task to last as long as the one in its place did the last time."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._seconds: dict[Task, list[float]] = {}

    def hands(self, function: Task, count: int) -> list[list[int]]:
        seconds = self._seconds.get(function, [1.0])
        return deal((seconds + seconds[-1:] * count)[:count], self._ranks)

    def results(self, function: Task, hands: list[list[int]], attempts: list[list[Attempt]]) -> list[Any]:
        """In the order of the tasks. The error of the first that failed is raised."""
        done = dict(pair for hand, made in zip(hands, attempts, strict=True) for pair in zip(hand, made, strict=False))
        ordered = [done[task] for task in sorted(done)]
        for each in ordered:
            if each.error is not None:
                raise each.error
        self._seconds[function] = [each.seconds for each in ordered]
        return [each.result for each in ordered]
