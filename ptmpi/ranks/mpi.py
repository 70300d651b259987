"""The one module that imports mpi4py.

Every wait polls. So a rank can give up its core when ranks outnumber cores, and root can hear of a failure.
"""

import hashlib
import os
import pickle
import socket
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ptmpi.errors import EXIT_FAILED, InputError, RunError
from ptmpi.ranks import launcher, threads
from ptmpi.ranks.ownership import Ownership, deal
from ptmpi.ranks.pool import CallPool, Calls, shared_file
from ptmpi.ranks.reports import describe, exit_code, is_on_every_rank, on_every_rank, portable, say
from ptmpi.ranks.single import Ranks, Spread, T, Task

MPI: Any = None

_ROWS, _OBJECT = 1, 2
# These two travel on the user's communicator, so they keep clear of likely tags.
_FAILED, _ALL_FAILED = 32766, 32767
# How long failed ranks wait to learn whether all the others fail too.
_SETTLE_SECONDS = 1.0
# A rank with a core of its own polls for this long before it begins to sleep. One without sleeps from the start.
_SPIN_SECONDS = 1.0
_LONGEST_SLEEP = 0.001
# A rank sleeps at least this long for each rank on its core, or waking up would take the whole core.
_WAKING_SECONDS = 30e-6
_CORE_BITS = 1024


def _load() -> None:
    """Load the library, without initialising it."""
    global MPI
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=True)
        import mpi4py.MPI
    except (ImportError, RuntimeError) as error:
        raise launcher.no_library(error) from None
    MPI = mpi4py.MPI


def is_communicator(comm: Any) -> bool:
    if not launcher.mpi_is_running():
        return False
    _load()
    return isinstance(comm, MPI.Intracomm) and comm != MPI.COMM_NULL


def world() -> Any:
    """Start MPI, and refuse a launcher whose processes it cannot join."""
    _load()
    launch = launcher.find()
    version = MPI.Get_library_version()
    library = " ".join(version.splitlines()[0].split(",")[0].strip("\0").replace("Version:", "").split())
    if not MPI.Is_initialized():
        # MPICH built without PMIx would abort in Init, with no advice.
        only_pmix = "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT"} & set(os.environ)
        if launch and only_pmix and version.startswith("MPICH Version") and "pmix" not in version.lower():
            raise launcher.mismatch(launch, library)
        MPI.Init_thread()
    if launch and MPI.COMM_WORLD.size == 1 and ((launch.size or 1) > 1 or launch.rank > 0):
        raise launcher.mismatch(launch, library)
    return MPI.COMM_WORLD


def settle(comm: Any, error: BaseException) -> None:
    """Called by a failed rank. Return if all ranks have failed; otherwise have one of them report, and abort."""
    report = (describe(error, comm.rank), exit_code(error))
    if comm.rank == 0:
        deadline = time.monotonic() + _SETTLE_SECONDS + comm.size / 1000
        for _ in range(comm.size - 1):
            if _receive_before(deadline, comm, MPI.ANY_SOURCE, _FAILED) is None:
                _abort(comm, *report)
        for rank in range(1, comm.size):
            comm.send(True, rank, _ALL_FAILED)
    else:
        sending = comm.isend(report, 0, _FAILED)
        if _receive_before(time.monotonic() + _turn_to_speak(comm), comm, 0, _ALL_FAILED) is None:
            _abort(comm, *report)
        sending.wait()
    vars(on_every_rank(error))["rank_in_run"] = comm.rank


def _turn_to_speak(comm: Any) -> float:
    """Root may be deep in a likelihood. Failed ranks then speak in turn, and the first ends the rest."""
    return 3 * _SETTLE_SECONDS + 3 * comm.rank / comm.size


def _receive_before(deadline: float, comm: Any, source: int, tag: int) -> Any:
    while (message := comm.improbe(source, tag)) is None:
        if time.monotonic() > deadline:
            return None
        time.sleep(_LONGEST_SLEEP)
    return message.recv()


def _abort(comm: Any, text: str, code: int) -> NoReturn:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        say(text)
    time.sleep(0.1)  # an aborting launcher drops output that it has not yet forwarded
    comm.Abort(code)
    os._exit(code)


class _Attempt(NamedTuple):
    result: Any = None
    seconds: float = 0.0
    error: Exception | None = None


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
        self._task_seconds: dict[Task, list[float]] = {}
        # A poll takes in at most one message, and root has one coming from every rank.
        self._polls = range(8 + (2 * comm.size if self.is_root else 0))
        self._spin_seconds = self._shortest_sleep = 0.0

        cores, (self._neighbours, sharers) = len(threads.own_cores()), self._survey_node()
        if sharers <= cores:
            self._spin_seconds = _SPIN_SECONDS
        self._shortest_sleep = _WAKING_SECONDS * sharers / cores
        if self.threads is not None:
            self.threads = max(1, cores // sharers)

        # Communicators of our own keep our messages apart from the user's.
        self._group = self._users_group = None
        if ranks_per_call == 1:
            self.comm, request = comm.Idup()
            self._wait(request.Test)
        else:
            self.comm = comm.Split(MPI.UNDEFINED if self.is_follower else 0)
            self._group = comm.Split(self.rank)
            self._users_group = self._group.Dup()
        for own in (self.comm, self._group, self._users_group):
            if own is not None:
                weakref.finalize(self, own.free)
        self.waiting_seconds = 0.0

    def gather(self, local: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        local = np.ascontiguousarray(local, float)
        rows, layout = _room_for(local, counts) if self.is_root else (None, None)
        self._wait(self.comm.Igatherv(local, layout).Test)
        return rows

    def allgather(self, local: np.ndarray, counts: np.ndarray) -> np.ndarray:
        local = np.ascontiguousarray(local, float)
        rows, layout = _room_for(local, counts)
        self._wait(self.comm.Iallgatherv(local, layout).Test)
        return rows

    def broadcast(self, buffer: np.ndarray) -> None:
        self._wait(self.comm.Ibcast(buffer).Test)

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
            self._wait_for_all(requests)
        for peer, places in arrivals.items():
            rows[places] = inbox[peer]

    def collect(self, value: T) -> list[T] | None:
        if self.is_root:
            return [value, *(self._receive(self.comm, rank) for rank in range(1, self.size))]
        self._wait(self.comm.isend(value, 0, _OBJECT).Test)
        return None

    def lead(self, work: Callable[[Spread], T], context: Any = None) -> T:
        if not self.is_root:
            while (order := self._share(None))[0] == "tasks":
                if self.rank < order[2]:
                    self.collect(self._attempt(order[1], context, self._receive(self.comm, 0)))
            if order[0] == "error":
                raise self._shared(order[1])
            return order[1]
        try:
            with self._one_thread():
                result = work(lambda function, tasks: self._spread(function, context, list(tasks)))
        except (InputError, RunError) as error:
            self._share(("error", portable(error, self.world_rank)))
            self._shared(error)
            raise
        self._share(("result", result))
        return result

    def open_pool(self, calls: Calls) -> CallPool | None:
        # A group whose call has failed is out of step, and could not go on serving others.
        if self._group is not None or len(self._neighbours) == 1:
            return None
        pool, leads = None, self.rank == self._neighbours[0]
        with shared_file(calls.bytes_for(len(self._neighbours))) if leads else nullcontext() as offered:
            if path := self._ask_node(offered, lambda offers: offers[0]):
                with suppress(OSError):
                    pool = CallPool(path, calls, self._neighbours, self.rank, self._watch)
            if self._ask_node(pool is not None, all):
                self._pool = pool
            elif pool:
                pool.close()
        return self._pool

    def together(self, function: Callable[..., T], *args: Any) -> T:
        if self._group is not None:
            self._wait_for_all(self._tell_followers("call", args))
        return function(*args, self._users_group)

    def follow(self, function: Callable[..., Any]) -> Any:
        while (order := self._receive(self._group, 0))[0] == "call":
            function(*order[1], self._users_group)
        if order[0] == "error":
            raise order[1]
        return order[1]

    def release(self, value: Any = None) -> None:
        self._wait_for_all(self._tell_followers("result", value))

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
                settle(self._everyone, error)
            raise
        finally:
            if pool := vars(self).pop("_pool", None):
                pool.close()

    def abort(self, message: str) -> NoReturn:
        # Root speaks for all, if it is free to: a whole group, or every rank, may have the same news.
        if not self.is_root and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            self._unanswered = [self._everyone.isend((message, EXIT_FAILED), 0, _FAILED)]
        time.sleep(0 if self.is_root else _turn_to_speak(self._everyone))
        _abort(self._everyone, message, EXIT_FAILED)

    def _spread(self, function: Task, context: Any, tasks: list[Any]) -> list[Any]:
        if len(tasks) < 2:
            return self._perform(function, context, tasks)
        # Tasks are taken to last as long as those in their places did the last time.
        seconds = self._task_seconds.get(function, [1.0])
        hands = deal((seconds + seconds[-1:] * len(tasks))[: len(tasks)], self.size)
        self._share(("tasks", function, len(hands)))
        mine, *others = ([tasks[index] for index in hand] for hand in hands)
        self._wait_for_all([self.comm.isend(hand, rank, _OBJECT) for rank, hand in enumerate(others, 1)])
        shares = [self._attempt(function, context, mine)]
        shares += [self._receive(self.comm, rank) for rank in range(1, len(hands))]
        done = dict(pair for hand, share in zip(hands, shares, strict=True) for pair in zip(hand, share, strict=False))
        for index in range(len(tasks)):
            if (error := done[index].error) is not None:
                raise error
        self._task_seconds[function] = [done[index].seconds for index in range(len(tasks))]
        return [done[index].result for index in range(len(tasks))]

    def _attempt(self, function: Task, context: Any, tasks: Iterable[Any]) -> list[_Attempt]:
        """Up to the first error."""
        attempts = []
        try:
            for task in tasks:
                began = time.perf_counter()
                attempts.append(_Attempt(self._perform(function, context, [task])[0], time.perf_counter() - began))
        except (InputError, RunError) as error:
            attempts.append(_Attempt(error=error if self.is_root else portable(error, self.world_rank)))
        return attempts

    def _shared(self, error: BaseException) -> BaseException:
        vars(error)["rank_in_run"] = self.world_rank
        return on_every_rank(error)

    def _share(self, value: Any) -> Any:
        """Root's value on every leader."""
        pickled = pickle.dumps(value) if self.is_root else b""
        length = np.array([len(pickled)])
        announced = self.comm.Ibcast(length).Test
        (self._pool.serve_until if self._pool else self._wait)(announced)
        buffer = np.frombuffer(pickled, np.uint8) if self.is_root else np.empty(length[0], np.uint8)
        for start in range(0, len(buffer), 2**30):  # MPI counts are 32-bit
            self.broadcast(buffer[start : start + 2**30])
        return value if self.is_root else pickle.loads(buffer.data)

    def _ask_node(self, answer: Any, conclude: Callable[[list[Any]], Any]) -> Any:
        """What the node's first rank concludes from the answers of all its ranks."""
        first, *others = self._neighbours
        if self.rank != first:
            self._wait(self.comm.isend(answer, first, _OBJECT).Test)
            return self._receive(self.comm, first)
        conclusion = conclude([answer, *(self._receive(self.comm, rank) for rank in others)])
        self._wait_for_all([self.comm.isend(conclusion, rank, _OBJECT) for rank in others])
        return conclusion

    def _tell_followers(self, kind: str, value: Any) -> list[Any]:
        if self._group is None or self.is_follower:
            return []
        return [self._group.isend((kind, value), rank, _OBJECT) for rank in range(1, self._group.size)]

    def _receive(self, comm: Any, source: int) -> Any:
        self._wait(lambda: comm.Iprobe(source, _OBJECT))
        return comm.recv(None, source, _OBJECT)

    def _survey_node(self) -> tuple[list[int], int]:
        """The ranks on this host, and how many of them may run on this rank's cores."""
        cores = np.zeros(_CORE_BITS, bool)
        cores[[core % _CORE_BITS for core in threads.own_cores()]] = True
        host = np.frombuffer(hashlib.sha256(socket.gethostname().encode()).digest()[:8], np.uint8)
        mine = np.concatenate([host, np.packbits(cores)])
        places = np.empty((self.world_size, len(mine)), np.uint8)
        self._wait(self._everyone.Iallgather(mine, places).Test)
        neighbours = np.flatnonzero((places[:, :8] == host).all(axis=1))
        return neighbours.tolist(), int((places[neighbours, 8:] & mine[8:]).any(axis=1).sum())

    def _wait_for_all(self, requests: list[Any]) -> None:
        self._wait(lambda: MPI.Request.Testall(requests))

    def _watch(self, is_done: Callable[[], bool]) -> None:
        """Wait on shared memory, at which one look is enough."""
        self._wait(is_done, range(2))

    def _wait(self, is_done: Callable[[], bool], polls: range | None = None) -> None:
        if is_done():
            return
        began = time.perf_counter()
        while True:
            for _ in polls or self._polls:
                if is_done():
                    self.waiting_seconds += time.perf_counter() - began
                    return
            waited = time.perf_counter() - began
            if waited < self._spin_seconds:
                os.sched_yield()
            else:
                time.sleep(max(self._shortest_sleep, min(waited / 16, _LONGEST_SLEEP)))
            if self.is_root and waited > _SETTLE_SECONDS / 2 and (news := self._everyone.improbe(tag=_FAILED)):
                _abort(self._everyone, *news.recv())


def _room_for(local: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """An array for all ranks' rows, and its description for MPI."""
    rows_by_rank = counts.tolist() if isinstance(counts, np.ndarray) else counts
    rows = np.empty((sum(rows_by_rank), *local.shape[1:]))
    width = rows.size // max(len(rows), 1)
    return rows, [rows, [count * width for count in rows_by_rank], MPI.DOUBLE]
