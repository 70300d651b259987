"""What the driver asks of its ranks, as messages between many."""

import pickle
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ptmpi.errors import InputError, RunError
from ptmpi.ranks import aborts, mpi
from ptmpi.ranks.ownership import Ownership
from ptmpi.ranks.rank_workers import RankWorkers
from ptmpi.ranks.reports import describe, is_on_every_rank, on_every_rank, portable
from ptmpi.ranks.single import Ranks, T
from ptmpi.ranks.waiting import Waiter

_ROWS, _OBJECT = 1, 2


class MpiRanks(Ranks):
    workers: RankWorkers

    def __init__(self, comm: Any, ranks_per_call: int) -> None:
        super().__init__(launched=True)
        self.world_rank, self.world_size = comm.rank, comm.size
        self.rank, place_in_group = divmod(comm.rank, ranks_per_call)
        self.size = comm.size // ranks_per_call
        self.is_root = comm.rank == 0
        self.is_follower = place_in_group > 0
        self._everyone = comm
        self._wait = Waiter(comm)
        if self.threads is not None:
            self.threads = max(1, int(self._wait.cores_per_rank))

        # Communicators of our own keep our messages apart from the user's.
        self._group = self._users_group = None
        if ranks_per_call == 1:
            self.comm, request = comm.Idup()
            self._wait.until(request.Test)
        else:
            self.comm = comm.Split(mpi.MPI.UNDEFINED if self.is_follower else 0)
            self._group = comm.Split(self.rank)
            self._users_group = self._group.Dup()
        for own in (self.comm, self._group, self._users_group):
            if own is not None:
                weakref.finalize(self, own.free)
        if not self.is_follower:
            self.workers = RankWorkers(self.comm, self._wait, ranks_per_call)
        self._wait.seconds = 0.0

    @property
    def waiting_seconds(self) -> float:
        return self._wait.seconds

    def gather(self, local: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        local = np.ascontiguousarray(local, float)
        rows, layout = _room_for(local, counts) if self.is_root else (None, None)
        self._wait.until(self.comm.Igatherv(local, layout).Test)
        return rows

    def allgather(self, local: np.ndarray, counts: np.ndarray) -> np.ndarray:
        local = np.ascontiguousarray(local, float)
        rows, layout = _room_for(local, counts)
        self._wait.until(self.comm.Iallgatherv(local, layout).Test)
        return rows

    def broadcast(self, buffer: np.ndarray) -> None:
        self._wait.until(self.comm.Ibcast(buffer).Test)

    def permute(self, rows: np.ndarray, source: np.ndarray, ownership: Ownership) -> None:
        mine = ownership.of(self.rank)
        first, stop = mine.start, mine.stop
        holders = ownership.owners.take(source)
        # Both ends list a message's rows in the order of their destinations.
        departures: dict[int, list[int]] = {}
        for row in (holders == self.rank).nonzero()[0].tolist():
            if not first <= row < stop:
                departures.setdefault(ownership.owners.item(row), []).append(source.item(row) - first)
        arrivals: dict[int, list[int]] = {}
        for row in (holders[mine] != self.rank).nonzero()[0].tolist():
            arrivals.setdefault(holders.item(first + row), []).append(row)

        requests = [self.comm.Isend(rows.take(sent, axis=0), peer, _ROWS) for peer, sent in departures.items()]
        inbox = {peer: np.empty((len(places), *rows.shape[1:]), rows.dtype) for peer, places in arrivals.items()}
        requests += [self.comm.Irecv(buffer, peer, _ROWS) for peer, buffer in inbox.items()]
        if len(rows):
            rows[:] = rows.take(source[mine] - first, axis=0, mode="clip")
        if requests:
            self._wait.for_all(requests)
        for peer, places in arrivals.items():
            rows[places] = inbox[peer]

    def collect(self, value: T) -> list[T] | None:
        if self.is_root:
            return [value, *(self._receive(self.comm, rank) for rank in range(1, self.size))]
        self._wait.until(self.comm.isend(value, 0, _OBJECT).Test)
        return None

    def scatter(self, values: list[T] | None) -> T:
        if values is None:
            return self._receive(self.comm, 0)
        self._wait.for_all([self.comm.isend(values[rank], rank, _OBJECT) for rank in range(1, self.size)])
        return values[0]

    def lead(self, work: Callable[[], T], context: Any = None) -> T:
        self.workers.next_lead()
        if not self.is_root:
            result, error = self._share(self.comm, None, partial(self.workers.serve, context=context))
            if error is not None:
                raise on_every_rank(error, self.world_rank)
            return result
        self.workers.are_free = True
        try:
            result = work()
        except (InputError, RunError) as error:
            if self.workers.drain():
                self._share(self.comm, (None, portable(error, self.world_rank)))
                on_every_rank(error, self.world_rank)
            raise
        finally:
            self.workers.are_free = False
        self._share(self.comm, (result, None))
        return result

    def tell_all(self, value: T) -> T:
        return self._share(self._everyone, value)

    def all_say(self, answer: bool) -> bool:
        answers = np.array([answer])
        self._wait.until(self._everyone.Iallreduce(mpi.MPI.IN_PLACE, answers, mpi.MPI.LAND).Test)
        return bool(answers[0])

    def together(self, function: Callable[..., T], *args: Any) -> T:
        if self._group is not None:
            self._wait.for_all(self._tell_followers("call", args))
        return function(*args, self._users_group)

    def follow(self, function: Callable[..., Any]) -> None:
        while (order := self._receive(self._group, 0))[0] == "call":
            function(*order[1], self._users_group)
        if order[0] == "error":
            raise order[1]

    def release(self) -> None:
        self._wait.for_all(self._tell_followers("release", None))

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            with super().guard():
                yield
        except BaseException as error:
            if self._group is not None or not is_on_every_rank(error):
                # Followers fail with their leader, but may be past listening, so nothing waits on these requests.
                ours = isinstance(error, InputError | RunError | SystemExit)
                news = portable(error, self.world_rank) if ours else RunError(describe(error, self.world_rank))
                self._unanswered = self._tell_followers("error", news)
                aborts.settle(self._everyone, error)
            raise

    def abort(self, message: str) -> NoReturn:
        aborts.end_job(self._everyone, message)

    def _share(self, comm: Any, value: Any, wait: Callable[[Callable[[], bool]], None] | None = None) -> Any:
        """Root's value on every rank of `comm`. The others `wait` until root has it."""
        pickled = pickle.dumps(value) if self.is_root else b""
        length = np.array([len(pickled)])
        (wait or self._wait.until)(comm.Ibcast(length).Test)
        buffer = np.frombuffer(pickled, np.uint8) if self.is_root else np.empty(length[0], np.uint8)
        for start in range(0, len(buffer), 2**30):  # MPI counts are 32-bit
            self._wait.until(comm.Ibcast(buffer[start : start + 2**30]).Test)
        return value if self.is_root else pickle.loads(buffer.data)

    def _tell_followers(self, kind: str, value: Any) -> list[Any]:
        if self._group is None or self.is_follower:
            return []
        return [self._group.isend((kind, value), rank, _OBJECT) for rank in range(1, self._group.size)]

    def _receive(self, comm: Any, source: int) -> Any:
        self._wait.until(lambda: comm.Iprobe(source, _OBJECT))
        return comm.recv(None, source, _OBJECT)


def _room_for(local: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """An array for all ranks' rows, and its description for MPI."""
    rows_by_rank = counts.tolist()
    rows = np.empty((sum(rows_by_rank), *local.shape[1:]))
    width = rows.size // max(len(rows), 1)
    return rows, [rows, [count * width for count in rows_by_rank], mpi.MPI.DOUBLE]
