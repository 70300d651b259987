"""Evaluating ahead: finding the values that coming scans will need, without waiting for the slowest call of each.

A walker's next move depends on its own state and on counter-based random numbers, and a swap on two walkers. So rank 0
can step a copy of each walker as soon as its own value is back, out of step with the rest. It keeps nothing but the
values. The ranks then make the same scans in the ordinary way, and find every value ready.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ptmpi.core.points import Points, Walkers
from ptmpi.core.target import Target, Values
from ptmpi.errors import LikelihoodError
from ptmpi.evaluation.evaluator import Evaluator, call
from ptmpi.evaluation.prefetched import Key, Mismatch, Prefetched
from ptmpi.kernels.base import Kernel
from ptmpi.tempering.swaps import SwapScheme, Turn, propose_swaps

# To "finish" the scans that any walker has begun, to "stop" at once, or to go on.
Advice = Literal["finish", "stop"] | None

# In scans, of any walker over the last. It bounds the work that a pause throws away.
LONGEST_LEAD = 64


class _Unknown(BaseException):
    """Breaks off a kernel's step at values that are not yet known. No `except Exception` in a kernel can catch it."""

    def __init__(self, keys: list[Key], x: np.ndarray, gradient: bool) -> None:
        self.keys, self.x, self.gradient = keys, x, gradient
        self.walkers = np.array([walker for _, walker, _ in keys])


class _KnownValues(Target):
    def __init__(self, evaluator: Evaluator, walkers: Walkers) -> None:
        super().__init__(evaluator.model)
        self.known, self._walkers = Prefetched(), walkers

    def _values(self, points: Points, rows: np.ndarray, gradient: bool) -> Values:
        if len(points) != len(self._walkers) or not self._walkers.active[rows].all():
            raise Mismatch  # there is no telling whose these points are
        keys, x = self.known.keys(rows), points.x[rows]
        if missing := [place for place, key in enumerate(keys) if key not in self.known.entries]:
            raise _Unknown([keys[place] for place in missing], x[missing], gradient)
        return self.known.look_up(keys, x, gradient)


@dataclass(frozen=True)
class Horizon:
    """No value is found that the run would not use."""

    first_scan: int
    end_scan: int
    # No scan starts once those before it may have made this many calls.
    calls: float
    # The most that a walker is expected to make in one scan.
    calls_per_step: float


class LookAhead:
    """`walkers` is a copy of all the run's walkers, as they stand before the horizon's first scan."""

    def __init__(
        self, evaluator: Evaluator, kernel: Kernel, swaps: SwapScheme, walkers: Walkers, horizon: Horizon
    ) -> None:
        self._kernel, self._swaps, self._walkers, self._horizon = kernel, swaps, walkers, horizon
        self._scheduler, self._target = evaluator.scheduler, _KnownValues(evaluator, walkers)
        self._betas = walkers.beta[walkers.layout.ladder()[:, 0]]
        # For each walker: the scan that it is in, whether it waits for a value, and whether for its partner in a swap.
        self._scan = np.full(len(walkers), horizon.first_scan)
        self._awaits_value, self._awaits_swap = np.zeros((2, len(walkers)), bool)
        self._end = horizon.end_scan
        self.is_suitable = True
        # The calls made for each scan so far, counting from the first.
        self._calls = [0]

    def run(self, advise: Callable[[int], Advice]) -> tuple[Prefetched, int]:
        """The values, and the scan up to which they are complete. `advise(calls)` is asked as each scan ends."""
        scheduler, done = self._scheduler, self._horizon.first_scan
        try:
            while done < self._end:
                if (scan := self._scan_to_step(done)) is not None:
                    self._step(scan)
                elif scheduler.is_idle:
                    break
                self._take_values(block=scan is None)
                if (last := int(self._scan.min())) > done:
                    done, advice = last, advise(sum(self._calls))
                    limit = done if advice == "stop" else self._scan.max() + 1 if advice == "finish" else self._end
                    self._end = min(self._end, int(limit))
        except Mismatch:
            self.is_suitable = False
        scheduler.cancel()
        while not scheduler.is_idle:
            self._take_values(block=True)
        return self._target.known, done

    def _scan_to_step(self, done: int) -> int | None:
        """Steps cost rank 0 less when many walkers take them together, so they wait while the workers have enough."""
        if not len(ready := self._scan[~(self._awaits_value | self._awaits_swap)]):
            return None
        scan, scheduler, horizon = int(ready.min()), self._scheduler, self._horizon
        is_needed = scheduler.waiting < 2 * scheduler.processes or scan < scheduler.first_priority() - 1
        if not is_needed or scan >= min(self._end, done + LONGEST_LEAD):
            return None
        to_come = horizon.calls_per_step * np.maximum(scan - self._scan, 0).sum()
        return scan if sum(self._calls[: scan - horizon.first_scan]) + to_come < horizon.calls else None

    def _step(self, scan: int) -> None:
        """Move the walkers that are ready for this scan, or ask for the values that some of them lack."""
        walkers, random = self._walkers, self._walkers.random.source
        ready, before = (self._scan == scan) & ~(self._awaits_value | self._awaits_swap), walkers.table.copy()
        random.start_scan(scan)
        self._target.known.start_step(scan)
        turn = self._swaps.turn(walkers.layout.chains, random)
        walkers.active[:] = ready if turn.moving is None else ready & turn.moving[walkers.chain]
        try:
            if walkers.active.any():
                self._kernel.step(walkers, self._target)
        except _Unknown as unknown:
            walkers.table[:] = before
            self._request(scan, unknown)
        else:
            self._swap(scan, turn, ready)

    def _request(self, scan: int, unknown: _Unknown) -> None:
        self._awaits_value[unknown.walkers] = True
        self._calls += [0] * (scan - self._horizon.first_scan + 1 - len(self._calls))
        self._calls[scan - self._horizon.first_scan] += len(unknown.x)
        function = partial(call, gradient=unknown.gradient)
        self._scheduler.submit(function, unknown.x, priority=scan, tag=unknown)

    def _swap(self, scan: int, turn: Turn, moved: np.ndarray) -> None:
        """Walkers with no partner go on to the next scan, and so do the pairs of which both have moved."""
        walkers = self._walkers
        if turn.has_pairs:
            swaps = propose_swaps(walkers.layout, turn, self._betas, walkers.log_likelihood, walkers.random.source)
            paired = np.zeros(len(walkers), bool)
            paired[swaps.colder] = paired[swaps.hotter] = True
            self._awaits_swap |= moved & paired
            arrived = self._awaits_swap & (self._scan == scan)
            met = arrived[swaps.colder] & arrived[swaps.hotter]
            walkers.table[:] = walkers.table[swaps._replace(accepted=swaps.accepted & met).sources(len(walkers))]
            moved = moved & ~paired
            moved[swaps.colder[met]] = moved[swaps.hotter[met]] = True
            self._awaits_swap &= ~moved
        self._scan += moved

    def _take_values(self, block: bool) -> None:
        try:
            pieces = self._scheduler.poll(block)
        except LikelihoodError as error:
            request = self._scheduler.failed
            error.row = None if error.row is None else int(request.tag.walkers[error.row])
            raise
        for request, items, values in pieces:
            unknown = request.tag
            self._target.known.add(unknown.keys[items], unknown.x[items], unknown.gradient, values)
            self._awaits_value[unknown.walkers[items]] = False
