"""The other ranks as rank 0's workers, on any node, while it leads."""

import time
from collections.abc import Callable
from typing import Any

from ptmpi.ranks import mpi
from ptmpi.ranks.reports import portable
from ptmpi.ranks.waiting import Waiter
from ptmpi.ranks.workers import Reply, Task, Workers, perform

_REPLY, _FIRST_TASK_TAG, _TASK_TAGS = 3, 4, 30_000
# After an error, calls under way get this long to end. The error can then be raised on every rank, and be caught.
_DRAIN_SECONDS = 2.0


class RankWorkers(Workers):
    """Worker k is rank k + 1 of `comm`."""

    def __init__(self, comm: Any, wait: Waiter, ranks_per_call: int) -> None:
        self._comm, self._wait, self._ranks_per_call = comm, wait, ranks_per_call
        self.size = comm.size - 1
        self._unanswered = [0] * self.size
        self._tag = _FIRST_TASK_TAG
        # A request holds its message's buffer.
        self._sending: list[Any] = []

    def next_lead(self) -> None:
        """On every rank. Rank 0 may be a lead ahead of a worker, which must leave the new tasks until then."""
        self._tag = _FIRST_TASK_TAG + (self._tag + 1 - _FIRST_TASK_TAG) % _TASK_TAGS

    def name(self, worker: int) -> str:
        return f"rank {(worker + 1) * self._ranks_per_call}"

    def send(self, worker: int, task: Task) -> None:
        request = self._comm.isend(task, worker + 1, self._tag)
        if not self._unanswered[worker]:
            # A large message moves only while both ends are inside MPI, and rank 0 may next make a call of its own.
            self._wait.until(request.Test)
        elif not request.Test():
            self._sending.append(request)
        self._unanswered[worker] += 1

    def receive(self, block: bool) -> list[tuple[int, Reply]]:
        if block:
            self._wait.until(self._has_reply)
        replies, status = [], mpi.MPI.Status()
        # The first look may only move a message along.
        while self._has_reply() or self._has_reply():
            reply = self._comm.recv(None, mpi.MPI.ANY_SOURCE, _REPLY, status)
            self._unanswered[status.source - 1] -= 1
            replies.append((status.source - 1, reply))
        self._sending = [request for request in self._sending if not request.Test()]
        return replies

    def drain(self) -> bool:
        """Drop the replies that are still to come. False if they take too long."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while any(self._unanswered) and time.monotonic() < deadline:
            self._wait.until(lambda: self._has_reply() or time.monotonic() > deadline)
            self.receive(block=False)
        return not any(self._unanswered)

    def serve(self, is_over: Callable[[], bool], context: Any) -> None:
        """On the other ranks: perform tasks until `is_over`."""
        comm, failure = self._comm, None
        while True:
            self._wait.until(lambda: is_over() or comm.Iprobe(0, self._tag))
            if is_over():
                return
            task = comm.recv(None, 0, self._tag)
            # A group whose call has failed is out of step, and could not make another.
            reply = failure or perform(task, context)
            if reply.error is not None:
                failure = reply = reply._replace(error=portable(reply.error, comm.rank * self._ranks_per_call))
            self._wait.until(comm.isend(reply, 0, _REPLY).Test)

    def _has_reply(self) -> bool:
        return self._comm.Iprobe(mpi.MPI.ANY_SOURCE, _REPLY)
