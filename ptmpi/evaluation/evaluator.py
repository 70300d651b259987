"""The object through which every likelihood call of a run goes. It places, counts and records each one."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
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
# Sends a routine, by its number, its Points; and returns its next request, if it makes one.
Advance = Callable[[int, Points | None], tuple[np.ndarray, bool] | None]
Fill = Callable[[Points, np.ndarray, Values], None]

# So many of a run's first evaluated points, and of its latest, are kept to recognise its model by.
FIRST_POINTS, LATEST_POINTS = 128, 64
# Of routines' points that wait to be recorded. A Hessian by differences has d³ values.
MOST_HELD_VALUES = 2**20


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
        points, rows = self._located(x)
        if len(rows):
            self._placed(points, rows, gradient=False).write_to(points, rows)
        return points

    def evaluate_each(self, routines: Iterable[Routine]) -> list[Any]:
        """Run the routines to their ends. Each goes on as soon as its own points are back, where that saves time."""
        routines = list(routines)
        results: list[Any] = [None] * len(routines)
        evaluated = _Unordered(self)

        def advance(number: int, points: Any) -> tuple[np.ndarray, bool] | None:
            try:
                return routines[number].send(points)
            except StopIteration as end:
                results[number] = end.value
                return None

        def fill(points: Points, rows: np.ndarray, values: Values) -> None:
            values.write_to(points, rows)
            evaluated.add(points.table[rows], values.faults)

        alone = self.model.vectorized or self.scheduler.processes == 1
        in_step = alone or self.scheduler.seconds_per_call < MESSAGE_SECONDS
        (self._run_in_step if in_step else self._run_out_of_step)(len(routines), advance, fill)
        if evaluated.tables:
            self._record(*evaluated.in_order())
            self.calls += evaluated.dropped
        return results

    def spread(self, function: Callable[[Any, Any], Any], tasks: Iterable[Any]) -> list[Any]:
        """`function(caller, task)` for each task, such as a fit, on whichever processes are free."""
        tasks = list(tasks)
        if len(tasks) < 2 or self.scheduler.processes == 1:
            return [_reproducibly(function, self.caller, [task]) for task in tasks]
        return [
            piece.result for piece in self.scheduler.map(partial(_reproducibly, function), tasks, 1, is_timed=False)
        ]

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
        if not scheduler.is_quicker_here(len(x)):
            return _joined(scheduler.map(partial(call, gradient=gradient), x, chunk))
        before = self.caller.seconds
        values = self.caller(x, gradient, points.log_prior[rows], chunk)
        scheduler.note_calls(len(x), self.caller.seconds - before)
        return values

    def _located(self, x: np.ndarray) -> tuple[Points, np.ndarray]:
        """Points with their log prior, and the rows that lie inside it."""
        points = self.locate(x)
        return points, np.flatnonzero(points.log_prior > -np.inf)

    def _record(self, points: Points, rows: np.ndarray, faults: Mapping[int, str]) -> None:
        self.calls += len(rows)
        self.batches += 1
        self.latest_points.append(points.table[rows[0]].copy())
        if (room := FIRST_POINTS - len(self.first_points)) > 0:
            self.first_points = np.concatenate([self.first_points, points.table[rows[:room]]])
        if self._kept_rows:
            self.faults.cold_calls += int(rows.searchsorted(self._kept_rows))
        if not faults and not self.archive.is_kept:
            return
        walkers = chains = np.full(len(rows), NO_WALKER)
        if self._walkers is not None and len(self._walkers) == len(points):
            walkers, chains = self._walkers.index.start + rows, self._walkers.chain[rows]
        if self.archive.is_kept:
            self.archive.add(self._scan, walkers, chains, points[rows])
        for place, cause in sorted(faults.items()):
            row = rows.item(place)
            self.faults.record(cause, self._scan, walkers[place], chains[place], points.x[row], row < self._kept_rows)

    def _run_in_step(self, count: int, advance: Advance, fill: Fill) -> None:
        """All routines' points make one batch, or two if only some want gradients."""
        wanted = {number: request for number in range(count) if (request := advance(number, None))}
        while wanted:
            current, wanted = wanted, {}
            for gradient in (False, True):
                if not (group := {number: x for number, (x, wants) in current.items() if wants == gradient}):
                    continue
                points, rows = self._located(np.concatenate(list(group.values())))
                if len(rows):
                    fill(points, rows, self._placed(points, rows, gradient))
                for (number, x), stop in zip(group.items(), accumulate(map(len, group.values())), strict=True):
                    if request := advance(number, points[stop - len(x) : stop]):
                        wanted[number] = request

    def _run_out_of_step(self, count: int, advance: Advance, fill: Fill) -> None:
        pending: dict[int, tuple[Points, np.ndarray, list[Piece]]] = {}

        def go_on(number: int, points: Points | None, steps: int) -> None:
            while request := advance(number, points):
                points, rows = self._located(request[0])
                if len(rows):
                    pending[number] = points, rows, []
                    # Those that have taken fewest steps go first, so that all end at about the same time.
                    function = partial(call, gradient=request[1])
                    return self.scheduler.submit(function, points.x[rows], priority=steps, tag=number)

        for number in range(count):
            go_on(number, None, 0)
        while pending:
            for piece in self.scheduler.poll():
                points, rows, pieces = pending[number := piece.request.tag]
                pieces.append(piece)
                if sum(len(each.result.table) for each in pieces) == len(rows):
                    del pending[number]
                    fill(points, rows, _joined(sorted(pieces, key=lambda each: each.items.start)))
                    go_on(number, points, piece.request.priority + 1)


class _Unordered:
    """Points that come back in any order, until they are recorded. Those that leave no record are only counted."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._new_values, self.dropped = evaluator, 0, 0
        self.tables: list[np.ndarray] = []
        self._causes: list[str | None] = []

    def add(self, table: np.ndarray, faults: Mapping[int, str]) -> None:
        self.tables.append(table)
        self._causes.extend(map(faults.get, range(len(table))))
        self._new_values += table.size
        if self._new_values > max(MOST_HELD_VALUES, self.tables[0].size) and not self._evaluator.archive.is_kept:
            points, order, faults = self.in_order()
            places = sorted({*range(min(FIRST_POINTS, len(order))), *faults})
            self.tables, self._causes = [points.table[order[places]]], [faults.get(place) for place in places]
            self._new_values, self.dropped = 0, self.dropped + len(order) - len(places)

    def in_order(self) -> tuple[Points, np.ndarray, dict[int, str]]:
        """By the bytes of their positions: an order that depends neither on the clock nor on whose they were."""
        points = self._evaluator.points(np.concatenate(self.tables))
        order = np.ascontiguousarray(points.x).view(f"V{points.x[0].nbytes}").ravel().argsort()
        return points, order, {place: cause for place, row in enumerate(order.tolist()) if (cause := self._causes[row])}


def _joined(pieces: Sequence[Piece]) -> Values:
    faults = {piece.items.start + row: cause for piece in pieces for row, cause in piece.result.faults.items()}
    return Values(np.concatenate([piece.result.table for piece in pieces]), faults)


def _reproducibly(function: Callable[[Any, Any], Any], caller: Caller, tasks: list[Any]) -> Any:
    """The last bits of a fit depend on the number of BLAS threads, and on its arrays' aliasing and memory layout."""
    with caller.ranks.one_thread(), np.errstate(all="ignore"):
        return pickle.loads(pickle.dumps(function(caller, pickle.loads(pickle.dumps(tasks[0])))))
