"""Lending likelihood calls among the ranks of one node, so that none waits while another has points left.

A rank posts its batch in memory that they all map, and each takes the longest calls first. A point's value does not
depend on who computes it, so none of this changes a draw, and it may read the clock.
"""

import fcntl
import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ptmpi.errors import InputError, LikelihoodError, RunError
from ptmpi.ranks.forecast import Forecast
from ptmpi.ranks.reports import portable

Condition = Callable[[], bool]
# Each member has a place in each list. The first three count points of its batch; FAILURE is an offset in the file.
_LISTS = _POSTED, _TAKEN, _RETURNED, _GRADIENT, _FAILURE, _STEPS, _WANTED_UNTIL, _LONGEST = range(8)
# Points are taken several at a time only up to this much work.
_HANDFUL_SECONDS = 0.01
# Lending a call costs some 15 µs, partly under a lock for which all members queue.
_LEAST_SECONDS, _LEAST_SECONDS_PER_MEMBER = 3e-4, 5e-5
# Members stand by for this many scans after the latest batch.
_STANDBY_SCANS = 8
_SHARED_MEMORY = "/dev/shm"


class Calls(NamedTuple):
    """`function(x, gradient)` gives `width` values for each row of `ndim`."""

    function: Callable[[np.ndarray, bool], np.ndarray]
    ndim: int
    width: int

    def shelves(self, members: int) -> list[int]:
        """The rows that each member can post at once. The first may have a whole wave of scouts."""
        rows = min(128, max(8, 2**15 // (self.ndim + self.width)))
        return [rows * members // 2, *[rows] * (members - 1)]

    def bytes_for(self, members: int) -> int:
        return 8 * (len(_LISTS) * members + sum(self.shelves(members)) * (self.ndim + self.width + 1))


@contextmanager
def shared_file(size: int) -> Iterator[str | None]:
    """The path of a file of zeros, or None if there is no room. It loses its name on leaving, so no kill strands it."""
    with ExitStack() as stack:
        path, folder = None, _SHARED_MEMORY if os.path.isdir(_SHARED_MEMORY) else None
        with suppress(OSError):
            file = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0, prefix="ptmpi-", dir=folder))
            # Written out, since a page that could not be had later would kill the rank.
            if file.write(bytes(size)) == size:
                path = file.name
        yield path


class CallPool:
    """One member's view of the pool, in the file at `path`. `wait` returns once a condition holds."""

    def __init__(
        self, path: str, calls: Calls, members: list[int], rank: int, wait: Callable[[Condition], None]
    ) -> None:
        self.size = size = len(members)
        # Quicker calls are not worth lending.
        self.least_seconds = max(_LEAST_SECONDS, _LEAST_SECONDS_PER_MEMBER * size)
        self._function, self._rank, self._wait = calls.function, rank, wait
        self._file = open(path, "r+b")  # noqa: SIM115
        self._me = members.index(rank)
        memory = np.frombuffer(mmap.mmap(self._file.fileno(), calls.bytes_for(size)))
        counts = memory[: _LONGEST * size].view(np.int64).reshape(-1, size)
        self._posted, self._taken, self._returned = (counts[name].data for name in (_POSTED, _TAKEN, _RETURNED))
        self._gradient, self._failure = counts[_GRADIENT].data, counts[_FAILURE].data
        self._steps, self._wanted_until = counts[_STEPS].data, counts[_WANTED_UNTIL].data
        # The seconds that each member's next point should take; 0 if it has none on offer.
        self._longest = memory[_LONGEST * size : len(_LISTS) * size]
        rows = memory[len(_LISTS) * size :].reshape(-1, calls.ndim + calls.width + 1)
        shelves = np.split(rows, list(accumulate(calls.shelves(size)))[:-1])
        self._x = [shelf[:, : calls.ndim] for shelf in shelves]
        self._values = [shelf[:, calls.ndim : -1] for shelf in shelves]
        # As forecast until a point is taken, and then as measured.
        self._seconds = [shelf[:, -1] for shelf in shelves]
        self._forecast = Forecast(calls.ndim)

    def evaluate(self, x: np.ndarray, gradient: bool) -> np.ndarray:
        """The function's values at `x`, from whichever members were free."""
        seconds, room = self._forecast.seconds(x), len(self._x[self._me])
        order, values = np.argsort(-seconds), np.empty((len(x), self._values[0].shape[1]))
        for first in range(0, len(x), room):
            rows = order[first : first + room]
            self._post(x[rows], seconds[rows], gradient)
            self.serve_until(lambda: self._returned[self._me] == self._posted[self._me])
            with self:  # the lock also orders memory
                self._raise_failure(rows)
                values[rows], seconds[rows] = self._values[self._me][: len(rows)], self._seconds[self._me][: len(rows)]
        self._forecast.learn(x, seconds)
        return values

    def end_step(self) -> None:
        """Say that this member will post no more in this scan. If the pool is in use, serve until all have."""
        self._steps[self._me] = steps = self._steps[self._me] + 1
        if steps <= max(self._wanted_until):
            self.serve_until(lambda: min(self._steps) >= steps)

    def serve_until(self, is_done: Condition) -> None:
        while not is_done():
            if not self._serve():
                self._wait(lambda: is_done() or self._taken != self._posted)

    def close(self) -> None:
        self._file.close()
        vars(self).clear()

    def __enter__(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def __exit__(self, *exception: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def _post(self, x: np.ndarray, seconds: np.ndarray, gradient: bool) -> None:
        me = self._me
        self._wanted_until[me] = self._steps[me] + _STANDBY_SCANS
        self._x[me][: len(x)], self._seconds[me][: len(x)] = x, seconds
        with self:
            self._posted[me], self._returned[me], self._gradient[me], self._failure[me] = len(x), 0, gradient, 0
            self._mark_taken(me, 0)

    def _mark_taken(self, owner: int, count: int) -> None:
        self._taken[owner] = count
        self._longest[owner] = self._seconds[owner][count] if count < self._posted[owner] else 0

    def _serve(self) -> bool:
        """Evaluate a handful of one member's points, if any are on offer. Handfuls shrink as the work runs out."""
        if self._taken == self._posted:
            return False
        with self:
            owner = int(self._longest.argmax())
            if not (seconds := self._longest.item(owner)):
                return False
            share = (sum(self._posted) - sum(self._taken)) / (2 * self.size)
            first = self._taken[owner]
            stop = min(first + max(1, int(min(share, _HANDFUL_SECONDS / seconds))), self._posted[owner])
            self._mark_taken(owner, stop)
        began = perf_counter()
        try:
            values = self._function(self._x[owner][first:stop].copy(), bool(self._gradient[owner]))
            self._values[owner][first:stop] = values
        except (InputError, RunError) as error:
            self._hand_back(error, owner, first)
        self._seconds[owner][first:stop] = (perf_counter() - began) / (stop - first)
        with self:
            self._returned[owner] += stop - first
        return True

    def _hand_back(self, error: Exception, owner: int, first: int) -> None:
        """The owner raises it, since only the owner knows whose point it was. Its other points are dropped."""
        with self:
            self._returned[owner] += self._posted[owner] - self._taken[owner]
            self._mark_taken(owner, self._posted[owner])
            self._failure[owner] = self._file.seek(0, os.SEEK_END)
            pickle.dump((portable(error, self._rank), first), self._file)
            self._file.flush()

    def _raise_failure(self, rows: np.ndarray) -> None:
        if offset := self._failure[self._me]:
            self._file.seek(offset)
            error, first = pickle.load(self._file)
            if isinstance(error, LikelihoodError) and error.row is not None:
                error.row = int(rows[first + error.row])
            raise error
