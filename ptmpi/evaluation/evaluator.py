"""The object through which every likelihood call of a run goes. It places, counts and records each one."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import ceil
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.core.points import Points, Walkers
from ptmpi.core.target import Target, Values
from ptmpi.evaluation.archive import Archive
from ptmpi.evaluation.caller import Caller
from ptmpi.evaluation.faults import NO_WALKER, Faults
from ptmpi.evaluation.prefetched import Mismatch, Prefetched
from ptmpi.evaluation.scheduler import MESSAGE_SECONDS, Piece, Scheduler
from ptmpi.model import Model
from ptmpi.ranks import Ranks
from ptmpi.ranks.workers import Workers

# Yields (positions, whether it wants gradients), is sent their Points, and returns its result.
Routine = Generator[tuple[np.ndarray, bool], Points, Any]

# So many of a run's first evaluated points, and of its latest, are kept to recognise its model by.
FIRST_POINTS, LATEST_POINTS = 128, 64


def call(caller: Caller, x: np.ndarray, gradient: bool) -> Values:
    return caller(x, gradient)


class Evaluator(Target):
    """A call is counted by the rank that asked for it, whichever process made it."""

    def __init__(self, model: Model, ranks: Ranks, workers: Workers | None = None) -> None:
        super().__init__(model)
        self.caller = Caller(model, ranks)
        self.scheduler = Scheduler(workers or ranks.workers, self.caller)
        self.prefetched = Prefetched()
        self.calls = self.batches = 0
        # For this rank's calls: the time spent in the likelihood on any process, and the time that it waited for them.
        self.busy_seconds = self.blocked_seconds = 0.0
        self.faults, self.archive = Faults(), Archive()
        # These hold the values that first came back, not ones that a chain selected, which matters if they are noisy.
        self.first_points = np.empty((0, self.width))
        self.latest_points: deque[np.ndarray] = deque(maxlen=LATEST_POINTS)
        self.attribute_to(0)

    def attribute_to(self, scan: int, walkers: Walkers | None = None, kept: bool = False) -> None:
        """Say whose calls follow: those of `walkers` in a scan, `kept` if it is after warm-up, or those before it."""
        self._scan, self._walkers = scan, walkers
        self.prefetched.start_step(scan)
        self._kept_rows = len(walkers.cold) if walkers is not None and kept else 0

    def take_faults(self) -> Faults:
        faults, self.faults = self.faults, Faults()
        return faults

    def evaluate_unrecorded(self, x: np.ndarray) -> Points:
        """For checks and for estimates of the evidence, which are no part of the run's count."""
        points = self.locate(x)
        if len(rows := np.flatnonzero(points.log_prior > -np.inf)):
            Target._fill(self, points, rows, self._placed(points, rows, gradient=False))
        return points

    def evaluate_each(self, routines: Iterable[Routine]) -> list[Any]:
        """Run the routines to their ends. Each goes on as soon as its own points are back, where that saves time."""
        routines = list(routines)
        results: list[Any] = [None] * len(routines)
        finished: list[list[tuple[Points, np.ndarray, Values]]] = [[] for _ in routines]

        def advance(number: int, points: Any) -> tuple[np.ndarray, bool] | None:
            try:
                return routines[number].send(points)
            except StopIteration as end:
                results[number] = end.value
                return None

        alone = self.model.vectorized or self.scheduler.processes == 1
        if alone or self.scheduler.seconds_per_call < MESSAGE_SECONDS:
            self._run_in_step(advance, finished)
        else:
            self._run_out_of_step(advance, finished)
        # In an order that does not depend on which came back first.
        for batches in finished:
            for batch in batches:
                self._record(*batch)
        return results

    def spread(self, function: Callable[[Any, Any], Any], tasks: Iterable[Any]) -> list[Any]:
        """`function(caller, task)` for each task, such as a fit, on whichever processes are free."""
        tasks = list(tasks)
        if len(tasks) < 2 or self.scheduler.processes == 1:
            return [_reproducibly(function, self.caller, [task]) for task in tasks]
        return [piece.result for piece in self.scheduler.map(partial(_reproducibly, function), tasks, chunk=1)]

    def _values(self, points: Points, rows: np.ndarray, gradient: bool) -> Values:
        if self.prefetched.entries and self._walkers is not None:
            with suppress(KeyError, Mismatch):
                keys = self.prefetched.keys(self._walkers.index.start + rows)
                return self.prefetched.look_up(keys, points.x[rows], gradient)
        began, busy = perf_counter(), sum(self.scheduler.seconds) if self.scheduler.workers.are_free else None
        values = self._placed(points, rows, gradient)
        self.blocked_seconds += (blocked := perf_counter() - began)
        self.busy_seconds += blocked if busy is None else sum(self.scheduler.seconds) - busy
        return values

    def _placed(self, points: Points, rows: np.ndarray, gradient: bool) -> Values:
        """Here or on the workers, whichever is quicker."""
        scheduler = self.scheduler
        x = points.x.copy() if len(rows) == len(points) else points.x.take(rows, axis=0)
        if not scheduler.workers.are_free:
            return self.caller(x, gradient, points.log_prior[rows])
        # A vectorized likelihood may round by its batch, so the clock must have no say in its batches.
        chunk = ceil(len(x) / scheduler.processes) if self.model.vectorized else None
        is_quick = len(x) == 1 or (not chunk and len(x) * scheduler.seconds_per_call < 2 * MESSAGE_SECONDS)
        if is_quick and scheduler.workers.root_may_help:
            return self.caller(x, gradient, points.log_prior[rows])
        return _joined(scheduler.map(partial(call, gradient=gradient), x, chunk))

    def _fill(self, points: Points, rows: np.ndarray, values: Values) -> None:
        super()._fill(points, rows, values)
        self._record(points, rows, values)

    def _record(self, points: Points, rows: np.ndarray, values: Values) -> None:
        self.calls += len(rows)
        self.batches += 1
        self.latest_points.append(points.table[rows[0]].copy())
        if (room := FIRST_POINTS - len(self.first_points)) > 0:
            self.first_points = np.concatenate([self.first_points, points.table[rows[:room]]])
        if self._kept_rows:
            self.faults.cold_calls += int(rows.searchsorted(self._kept_rows))
        if not values.faults and not self.archive.is_kept:
            return
        walkers = chains = np.full(len(rows), NO_WALKER)
        if self._walkers is not None and len(self._walkers) == len(points):
            walkers, chains = self._walkers.index.start + rows, self._walkers.chain[rows]
        if self.archive.is_kept:
            self.archive.add(self._scan, walkers, chains, points[rows])
        for place, cause in sorted(values.faults.items()):
            row = rows.item(place)
            self.faults.record(cause, self._scan, walkers[place], chains[place], points.x[row], row < self._kept_rows)

    def _run_in_step(self, advance: Callable[[int, Any], Any], finished: list[list[Any]]) -> None:
        """All routines' points make one batch, or two if only some want gradients."""
        wanted = {number: request for number in range(len(finished)) if (request := advance(number, None))}
        while wanted:
            current, wanted = wanted, {}
            for gradient in (False, True):
                if not (group := [number for number, request in current.items() if request[1] == gradient]):
                    continue
                points = self.locate(np.concatenate([current[number][0] for number in group]))
                faults: Mapping[int, str] = {}
                if len(rows := np.flatnonzero(points.log_prior > -np.inf)):
                    values = self._placed(points, rows, gradient)
                    Target._fill(self, points, rows, values)
                    faults = values.faults
                ends = np.cumsum([0, *(len(current[number][0]) for number in group)])
                cuts = rows.searchsorted(ends).tolist()
                for number, start, stop, low, high in zip(group, ends, ends[1:], cuts, cuts[1:], strict=False):
                    own = points[start:stop]
                    if high > low:
                        own_faults = {row - low: cause for row, cause in faults.items() if low <= row < high}
                        batch = self.points(own.table.copy()), rows[low:high] - start, Values(own.table, own_faults)
                        finished[number].append(batch)
                    if request := advance(number, own):
                        wanted[number] = request

    def _run_out_of_step(self, advance: Callable[[int, Any], Any], finished: list[list[Any]]) -> None:
        pending: dict[int, tuple[Points, np.ndarray, list[Piece]]] = {}

        def go_on(number: int, points: Points | None) -> None:
            while request := advance(number, points):
                points = self.locate(request[0])
                if len(rows := np.flatnonzero(points.log_prior > -np.inf)):
                    pending[number] = points, rows, []
                    # Those that have taken fewest steps go first, so that all end at about the same time.
                    function, steps = partial(call, gradient=request[1]), len(finished[number])
                    return self.scheduler.submit(function, points.x[rows], priority=steps, tag=number)

        for number in range(len(finished)):
            go_on(number, None)
        while pending:
            for piece in self.scheduler.poll():
                points, rows, pieces = pending[number := piece.request.tag]
                pieces.append(piece)
                if sum(len(each.result.table) for each in pieces) == len(rows):
                    del pending[number]
                    values = _joined(sorted(pieces, key=lambda each: each.items.start))
                    Target._fill(self, points, rows, values)
                    finished[number].append((self.points(points.table.copy()), rows, values))
                    go_on(number, points)


def _joined(pieces: Sequence[Piece]) -> Values:
    faults = {piece.items.start + row: cause for piece in pieces for row, cause in piece.result.faults.items()}
    return Values(np.concatenate([piece.result.table for piece in pieces]), faults)


def _reproducibly(function: Callable[[Any, Any], Any], caller: Caller, tasks: list[Any]) -> Any:
    """The last bits of a fit depend on the number of BLAS threads, and on its arrays' aliasing and memory layout."""
    with caller.ranks.one_thread(), np.errstate(all="ignore"):
        return pickle.loads(pickle.dumps(function(caller, pickle.loads(pickle.dumps(tasks[0])))))
