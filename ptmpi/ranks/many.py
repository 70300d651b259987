"""What the driver asks of its ranks, as messages between many."""

import pickle
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NoReturn

import numpy as np

from ptmpi.errors import InputError, RunError
from ptmpi.ranks import aborts, mpi
from ptmpi.ranks.ownership import Ownership
from ptmpi.ranks.pool import CallPool, Calls, shared_file
from ptmpi.ranks.reports import describe, is_on_every_rank, on_every_rank, portable
from ptmpi.ranks.single import Ranks, Spread, T, Task
from ptmpi.ranks.tasks import Attempt, Dealer, attempt
from ptmpi.ranks.waiting import Waiter

_ROWS, _OBJECT = 1, 2


class MpiRanks(Ranks):
    _pool: CallPool | None = None

    def __init__(self, comm: Any, ranks_per_call: int) -> None:
        super().__init__(launched=True)
        self.world_rank, self.world_size = comm.rank, comm.size
        self.rank, place_in_group = divmod(comm.rank, ranks_per_call)
        self.size = comm.size // ranks_per_call
        self.is_root = comm.rank == 0
        self.is_follower = place_in_group > 0
        self._everyone = comm
        self._dealer = Dealer(self.size)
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

    def lead(self, work: Callable[[Spread], T], context: Any = None) -> T:
        if not self.is_root:
            while (order := self._share(None))[0] == "tasks":
                if self.rank < order[2]:
                    self.collect(self._attempt(order[1], context, self._receive(self.comm, 0)))
            if order[0] == "error":
                raise on_every_rank(order[1], self.world_rank)
            return order[1]
        try:
            with self._one_thread():
                result = work(lambda function, tasks: self._spread(function, context, list(tasks)))
        except (InputError, RunError) as error:
            self._share(("error", portable(error, self.world_rank)))
            on_every_rank(error, self.world_rank)
            raise
        self._share(("result", result))
        return result

    def open_pool(self, calls: Calls) -> CallPool | None:
        # A group whose call has failed is out of step, and could not go on serving others.
        if self._group is not None or len(self._wait.neighbours) == 1:
            return None
        pool, leads = None, self.rank == self._wait.neighbours[0]
        with shared_file(calls.bytes_for(len(self._wait.neighbours))) if leads else nullcontext() as offered:
            if path := self._ask_node(offered, lambda offers: offers[0]):
                with suppress(OSError):
                    pool = CallPool(path, calls, self._wait.neighbours, self.rank, self._wait.on_memory)
            if self._ask_node(pool is not None, all):
                self._pool = pool
            elif pool:
                pool.close()
        return self._pool

    def together(self, function: Callable[..., T], *args: Any) -> T:
        if self._group is not None:
            self._wait.for_all(self._tell_followers("call", args))
        return function(*args, self._users_group)

    def follow(self, function: Callable[..., Any]) -> Any:
        while (order := self._receive(self._group, 0))[0] == "call":
            function(*order[1], self._users_group)
        if order[0] == "error":
            raise order[1]
        return order[1]

    def release(self, value: Any = None) -> None:
        self._wait.for_all(self._tell_followers("result", value))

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
        finally:
            if pool := vars(self).pop("_pool", None):
                pool.close()

    def abort(self, message: str) -> NoReturn:
        aborts.end_job(self._everyone, message)

    def _spread(self, function: Task, context: Any, tasks: list[Any]) -> list[Any]:
        if len(tasks) < 2:
            return self._perform(function, context, tasks)
        hands = self._dealer.hands(function, len(tasks))
        self._share(("tasks", function, len(hands)))
        mine, *others = ([tasks[index] for index in hand] for hand in hands)
        self._wait.for_all([self.comm.isend(hand, rank, _OBJECT) for rank, hand in enumerate(others, 1)])
        attempts = [self._attempt(function, context, mine)]
        attempts += [self._receive(self.comm, rank) for rank in range(1, len(hands))]
        return self._dealer.results(function, hands, attempts)

    def _attempt(self, function: Task, context: Any, hand: list[Any]) -> list[Attempt]:
        return attempt(lambda task: self._perform(function, context, [task])[0], hand, self.world_rank)

    def _share(self, value: Any) -> Any:
        """Root's value on every leader."""
        pickled = pickle.dumps(value) if self.is_root else b""
        length = np.array([len(pickled)])
        announced = self.comm.Ibcast(length).Test
        (self._pool.serve_until if self._pool else self._wait.until)(announced)
        buffer = np.frombuffer(pickled, np.uint8) if self.is_root else np.empty(length[0], np.uint8)
        for start in range(0, len(buffer), 2**30):  # MPI counts are 32-bit
            self.broadcast(buffer[start : start + 2**30])
        return value if self.is_root else pickle.loads(buffer.data)

    def _ask_node(self, answer: Any, conclude: Callable[[list[Any]], Any]) -> Any:
        """What the node's first rank concludes from the answers of all its ranks."""
        first, *others = self._wait.neighbours
        if self.rank != first:
            self._wait.until(self.comm.isend(answer, first, _OBJECT).Test)
            return self._receive(self.comm, first)
        conclusion = conclude([answer, *(self._receive(self.comm, rank) for rank in others)])
        self._wait.for_all([self.comm.isend(conclusion, rank, _OBJECT) for rank in others])
        return conclusion

    def _tell_followers(self, kind: str, value: Any) -> list[Any]:
        if self._group is None or self.is_follower:
            return []
        return [self._group.isend((kind, value), rank, _OBJECT) for rank in range(1, self._group.size)]

    def _receive(self, comm: Any, source: int) -> Any:
        self._wait.until(lambda: comm.Iprobe(source, _OBJECT))
        return comm.recv(None, source, _OBJECT)


def _room_for(local: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """An array for all ranks' rows, and its description for MPI."""
    rows_by_rank = counts.tolist() if isinstance(counts, np.ndarray) else counts
    rows = np.empty((sum(rows_by_rank), *local.shape[1:]))
    width = rows.size // max(len(rows), 1)
    return rows, [rows, [count * width for count in rows_by_rank], mpi.MPI.DOUBLE]
