"""The one load balancer: a queue on rank 0, from which each worker gets a little more work whenever it answers."""

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from math import ceil, sqrt
from typing import Any, NamedTuple

from ptmpi.errors import LikelihoodError
from ptmpi.evaluation.caller import Caller
from ptmpi.ranks.workers import Task, Workers, perform

# About what it costs to send out a task and to collect its result. No chunk is made shorter than this.
MESSAGE_SECONDS = 3e-4
# Longer chunks would save no more. Where calls are uneven, chunks are shorter, since a slow one holds up the rest.
LONGEST_CHUNK_SECONDS = 0.1
# The weight that the times of earlier calls keep with each new one.
MEMORY = 0.998
# Handing out work takes about this share of rank 0's time for each worker.
DISPATCH_SHARE = 1 / 16


@dataclass(order=True)
class Request:
    """`function(caller, items[i:j])` is to be called for slices that cover the items."""

    priority: int
    number: int
    function: Callable[[Caller, Any], Any] = field(compare=False)
    items: Any = field(compare=False)
    # The length of the slices. None leaves it to the clock, which suits the calls of a scalar likelihood only.
    chunk: int | None = field(compare=False)
    # Whether the items are points for the likelihood, whose times tell those of later calls.
    is_timed: bool = field(compare=False)
    # For whoever made the request.
    tag: Any = field(compare=False)
    taken: int = field(default=0, compare=False)


class Piece(NamedTuple):
    request: Request
    items: slice
    result: Any = None


class Scheduler:
    # The request that an error came from. The error's `row` counts within it.
    failed: Request

    def __init__(self, workers: Workers, caller: Caller) -> None:
        self.workers, self._caller = workers, caller
        self._queue: list[Request] = []
        self._numbers = count()
        self._sent: list[deque[Piece]] = [deque() for _ in range(workers.size)]
        # The items that wait in the queue.
        self.waiting = 0
        self._chunk, self._root_helps = 1, workers.root_may_help
        # Spent on calls, by worker; rank 0 itself comes last.
        self.seconds = [0.0] * (workers.size + 1)
        # Running sums over recent calls: their number, their time, its part beyond twice the mean, and its variance.
        self._calls = self._time = self._excess = self._squares = 0.0

    @property
    def seconds_per_call(self) -> float:
        """Infinite until it has been measured."""
        return self._time / self._calls if self._calls else float("inf")

    @property
    def processes(self) -> int:
        """That may be given work now."""
        return self.workers.processes if self.workers.are_free else 1

    @property
    def is_idle(self) -> bool:
        return not self._queue and not any(self._sent)

    def submit(
        self,
        function: Any,
        items: Any,
        chunk: int | None = None,
        priority: int = 0,
        tag: Any = None,
        is_timed: bool = True,
    ) -> None:
        """The lowest priority goes first. Nothing is sent until the next `poll`."""
        heapq.heappush(self._queue, Request(priority, next(self._numbers), function, items, chunk, is_timed, tag))
        self.waiting += len(items)

    def first_priority(self) -> float:
        return self._queue[0].priority if self._queue else float("inf")

    def cancel(self) -> None:
        """Drop all that has not been sent."""
        self._queue, self.waiting = [], 0

    def poll(self, block: bool = True) -> list[Piece]:
        """The pieces that have been finished since the last call. With `block`, there is at least one."""
        self._dispatch()
        may_help = block and self._queue and self._root_helps
        pieces = self._receive(block and not may_help)
        if may_help and not pieces:
            piece = self._take(self._chunk)
            return [self._finished(piece, *perform(self._task(piece), self._caller), worker=-1)]
        self._dispatch()
        return pieces

    def map(
        self, function: Callable[[Caller, Any], Any], items: Any, chunk: int | None, is_timed: bool = True
    ) -> list[Piece]:
        """Wait for all of one request. Its pieces come back in order."""
        self.submit(function, items, chunk, is_timed=is_timed)
        pieces = []
        while not self.is_idle:
            pieces += self.poll()
        return sorted(pieces, key=lambda piece: piece.items.start)

    def is_quicker_here(self, calls: int) -> bool:
        """Whether rank 0 could make so many calls alone in the time that sharing them would cost."""
        return self.workers.root_may_help and (calls == 1 or calls * self.seconds_per_call < 2 * MESSAGE_SECONDS)

    def note_calls(self, calls: int, seconds: float, worker: int = -1) -> None:
        # A process's first call may load data or compile.
        if self.seconds[worker]:
            self._note_time(calls, seconds)
        self.seconds[worker] += seconds

    def _note_time(self, calls: int, seconds: float) -> None:
        kept, expected = MEMORY**calls, calls * self.seconds_per_call if self._calls else seconds
        self._calls, self._time = kept * self._calls + calls, kept * self._time + seconds
        self._excess = kept * self._excess + max(0.0, seconds - 2 * expected)
        self._squares = kept * self._squares + (seconds - expected) ** 2

    def _root_should_help(self) -> bool:
        """While rank 0 is in an unusually long call, all others run out of work. That must cost less than it adds.

        If a worker can stand in for it, all that it adds is the messages that it spares.
        """
        if self.workers.has_stand_in and self._calls and self.seconds_per_call > MESSAGE_SECONDS:
            return False
        stalled_share = self._excess / self._time if self._time else 0.0
        return self.workers.root_may_help and (self.processes - 1) * (stalled_share + DISPATCH_SHARE) < 1

    def _dispatch(self) -> None:
        """Give each idle worker a chunk. If calls are plenty, give each a second, so that it never waits for us."""
        if not self._queue or not self.workers.are_free:
            return
        should_help = self._root_should_help()
        available = self.workers.available(wanted := self.workers.size - (should_help and self.workers.has_stand_in))
        self._chunk = self._chunk_size(self.waiting, alone=not available)
        self._root_helps = should_help or available < wanted
        self._hand_out(self._chunk, available, held=0, kept=0)
        # Second chunks share out what the first have left. One as long as a first would finish long after the rest.
        for_root = self._chunk if self._root_helps else 0
        if self.waiting > for_root:
            self._hand_out(self._chunk_size(self.waiting - for_root, alone=False), available, held=1, kept=for_root)

    def _hand_out(self, chunk: int, available: int, held: int, kept: int) -> None:
        """A chunk for each worker that has `held` already, while more than `kept` items wait."""
        for worker, sent in enumerate(self._sent[:available]):
            if self.waiting <= kept or (held and self._queue[0].chunk):
                return
            if len(sent) == held:
                sent.append(piece := self._take(chunk))
                self.workers.send(worker, self._task(piece))

    def _take(self, chunk: int) -> Piece:
        request = self._queue[0]
        first, request.taken = request.taken, min(len(request.items), request.taken + (request.chunk or chunk))
        if request.taken == len(request.items):
            heapq.heappop(self._queue)
        self.waiting -= request.taken - first
        return Piece(request, slice(first, request.taken))

    def _chunk_size(self, waiting: int, alone: bool) -> int:
        """An equal share of the `waiting` items, less what its time may vary by, so that all finish together.

        With n calls each and a coefficient of variation v, that is n / (1 + 2v / sqrt(n)), after Hummel et al. (1992).
        """
        if not self._calls:
            return 1
        each = max(self.seconds_per_call, 1e-9)
        if alone:
            return ceil(LONGEST_CHUNK_SECONDS / each)
        variation, share = sqrt(self._squares / self._calls) / each, waiting / self.processes
        longest = LONGEST_CHUNK_SECONDS / each / (1 + 10 * variation**2)
        return max(ceil(MESSAGE_SECONDS / each), round(min(share / (1 + 2 * variation / sqrt(share)), longest)))

    @staticmethod
    def _task(piece: Piece) -> Task:
        return Task(piece.request.function, piece.request.items[piece.items])

    def _receive(self, block: bool) -> list[Piece]:
        replies = self.workers.receive(block) if any(self._sent) else []
        return [self._finished(self._sent[worker].popleft(), *reply, worker=worker) for worker, reply in replies]

    def _finished(self, piece: Piece, result: Any, seconds: float, error: Exception | None, worker: int) -> Piece:
        if error is not None:
            if isinstance(error, LikelihoodError) and error.row is not None:
                error.row += piece.items.start
            self.failed = piece.request
            self.cancel()
            self._sent = [deque() for _ in self._sent]
            raise error
        if piece.request.is_timed:
            self.note_calls(piece.items.stop - piece.items.start, seconds, worker)
        else:
            self.seconds[worker] += seconds
        return piece._replace(result=result)
