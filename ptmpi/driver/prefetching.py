"""When to evaluate ahead, and bringing the values to the ranks that own the walkers. `evaluation.ahead` finds them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter

from ptmpi.core.parts import walk
from ptmpi.core.points import Walkers
from ptmpi.core.randomness import Randomness
from ptmpi.driver.ensemble import Ensemble, Scalars, name_the_walker
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.state import RunState
from ptmpi.errors import LikelihoodError
from ptmpi.evaluation.ahead import Advice, Horizon, LookAhead
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.evaluation.prefetched import Entry, Key, Prefetched

# Evaluating ahead repeats about this many of the kernel's steps for each batch in a scan.
REPEATS = 4
# Rank 0's work for each call that it hands out.
DISPATCH_SECONDS = 1e-4
# The values are held in memory until they are used, and a signal to another rank is noticed only then.
MOST_VALUES, MOST_SECONDS, MOST_CALL_TIMES = 2**21, 30.0, 100
# The weight that the times of earlier scans keep with each new one.
MEMORY = 0.9
# A trial may be unlucky, so it is repeated once plain scans have taken this many times as long.
RETRY_AFTER = 10


@dataclass
class _Timing:
    """Running sums over scans: the time that has passed, and the time in the likelihood on all processes."""

    wall: float = 0.0
    busy: float = 0.0

    def add(self, wall: float, busy: float) -> None:
        self.wall, self.busy = MEMORY * self.wall + wall, MEMORY * self.busy + busy

    @property
    def processes_busy(self) -> float:
        return self.busy / self.wall if self.wall else float("inf")


class Prefetcher:
    """Where evaluating ahead may pay, rank 0 times both ways, and takes the one that keeps the processes busier."""

    def __init__(self, state: RunState, sampler: Sampler, evaluator: Evaluator) -> None:
        self._state, self._sampler, self._evaluator = state, sampler, evaluator
        self._ranks, workers = evaluator.caller.ranks, evaluator.scheduler.workers
        self._processes = 1 if evaluator.model.vectorized else workers.processes
        # Values are ready for the scans before this one.
        self.end_scan = 0
        self._calls_per_step = 1.0
        # A running sum like those of `_plain`: the time that evaluating ahead would have cost rank 0.
        self._cost = 0.0
        self._plain = _Timing()
        self.forget()
        self.restart_clock()

    def forget(self) -> None:
        """Give evaluating ahead another trial."""
        self._ahead, self._plain_seconds_since = _Timing(), 0.0

    def restart_clock(self) -> None:
        self._since = perf_counter()

    def pays(self, scalars: Scalars) -> bool:
        """On rank 0 in each scan: whether to evaluate ahead for the next."""
        if self._processes == 1:
            return False
        state, wall = self._state, perf_counter() - self._since
        self.restart_clock()
        self._calls_per_step = max(1.0, scalars.batches, MEMORY * self._calls_per_step)
        if state.counters.scans < self.end_scan:
            # Any call that is made now was foreseen wrongly, and counts as lost time.
            self._ahead.wall += wall
        elif scalars.evaluations:
            self._plain.add(wall, scalars.seconds)
            self._plain_seconds_since += wall
            if self._plain_seconds_since > RETRY_AFTER * self._ahead.wall:
                self.forget()
            steps = REPEATS * self._calls_per_step * scalars.own_step_seconds
            self._cost = MEMORY * self._cost + steps + DISPATCH_SECONDS * scalars.evaluations
        plain = self._plain
        idle = self._processes * plain.wall - plain.busy
        # Rank 0 must keep up, and its work must be small beside the calls and the time that processes now spend idle.
        return self._cost < min(plain.wall, plain.busy, idle / 2) and plain.processes_busy < self._ahead.processes_busy

    def prefetch(self, ensemble: Ensemble, one_scan: bool, advise: Callable[[int], Advice]) -> None:
        """Collective, once rank 0 has all walkers. A kernel that is tuned in every scan is known for `one_scan`."""
        shares: list[dict[Key, Entry]] = [{} for _ in range(self._ranks.size)] if self._ranks.is_root else []

        def look_ahead() -> int:
            values, end_scan = self._look_ahead(one_scan, advise)
            owners = ensemble.ownership.owners.tolist()
            for key, value in values.entries.items():
                shares[owners[key[1]]][key] = value
            return end_scan

        self.end_scan = self._ranks.lead(look_ahead, self._evaluator.caller)
        self._evaluator.prefetched = Prefetched(self._ranks.scatter(shares or None))

    def _look_ahead(self, one_scan: bool, advise: Callable[[int], Advice]) -> tuple[Prefetched, int]:
        state, evaluator, kernel, layout = self._state, self._evaluator, self._sampler.kernel, self._state.layout
        random, first = Randomness(state.seed), state.counters.scans
        random.walkers = layout.walkers
        walkers = Walkers(evaluator.points(state.walkers.copy()), layout, range(layout.rows), random)
        walkers.beta[:] = state.betas[walkers.chain]
        most_scans = 1 if one_scan else max(1, int(MOST_VALUES / (state.walkers.size * self._calls_per_step)))
        calls = max(1, state.round.end_evaluations - state.counters.evaluations)
        horizon = Horizon(first, min(state.round.end_scan, first + most_scans), calls, self._calls_per_step)

        began, busy = perf_counter(), sum(evaluator.scheduler.seconds)

        def advise_in_time(calls: int) -> Advice:
            longest = max(MOST_SECONDS, MOST_CALL_TIMES * evaluator.scheduler.seconds_per_call)
            return advise(calls) or ("finish" if perf_counter() - began > longest else None)

        # Unlike ours, a user's kernel may change its state in a step, and must find it as it was.
        users = (part for _, part in walk(kernel) if not type(part.state).__module__.startswith("ptmpi."))
        states = [(part, deepcopy(part.state)) for part in users]
        look_ahead = LookAhead(evaluator, kernel, self._sampler.swaps, walkers, horizon)
        try:
            values, end_scan = look_ahead.run(advise_in_time)
        except LikelihoodError as error:
            name_the_walker(error, walkers)
            raise
        for part, part_state in states:
            part.state = part_state
        self._ahead.add(0.0, sum(evaluator.scheduler.seconds) - busy)
        if not look_ahead.is_suitable:
            self._processes = 1
        return values, end_scan
