"""Every wait polls. So a rank can give up its core when ranks outnumber cores, and root can hear of a failure."""

import hashlib
import os
import socket
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ptmpi.ranks import aborts, mpi, startup_watchdog, threads
from ptmpi.ranks.reports import say

Condition = Callable[[], bool]

# A rank with a core of its own polls for this long before it begins to sleep. One without sleeps from the start.
_SPIN_SECONDS = 1.0
_LONGEST_SLEEP = 0.001
# A rank sleeps at least this long for each rank on its core, or waking up would take the whole core.
_WAKING_SECONDS = 30e-6
_CORE_BITS = 1024
_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))


class Waiter:
    """Making one is collective: it finds how many ranks may run on this rank's cores."""

    def __init__(self, comm: Any) -> None:
        self._comm, self._is_root = comm, comm.rank == 0
        self.seconds = 0.0
        # A poll takes in at most one message, and root has one coming from every rank.
        self._polls = range(8 + (2 * comm.size if self._is_root else 0))
        self._spin_seconds = self._shortest_sleep = 0.0

        self.cores_per_rank = len(threads.own_cores()) / self._ranks_on_own_cores()
        self._spin_seconds = _SPIN_SECONDS if self.cores_per_rank >= 1 else 0.0
        self._shortest_sleep = _WAKING_SECONDS / self.cores_per_rank

    def for_all(self, requests: list[Any]) -> None:
        self.until(lambda: mpi.MPI.Request.Testall(requests))

    def until(self, is_done: Condition) -> None:
        if is_done():
            return
        began = time.perf_counter()
        while True:
            for _ in self._polls:
                if is_done():
                    self.seconds += time.perf_counter() - began
                    return
            waited = time.perf_counter() - began
            if waited < self._spin_seconds:
                _yield_core()
            else:
                time.sleep(max(self._shortest_sleep, min(waited / 16, _LONGEST_SLEEP)))
            if self._is_root and waited > aborts.SETTLE_SECONDS / 2:
                aborts.end_job_if_a_rank_failed(self._comm)

    def _ranks_on_own_cores(self) -> int:
        cores = np.zeros(_CORE_BITS, bool)
        cores[[core % _CORE_BITS for core in threads.own_cores()]] = True
        host = np.frombuffer(hashlib.sha256(socket.gethostname().encode()).digest()[:8], np.uint8)
        mine = np.concatenate([host, np.packbits(cores)])
        places = np.empty((self._comm.size, len(mine)), np.uint8)
        self._for_the_others(self._comm.Iallgather(mine, places).Test)
        neighbours = np.flatnonzero((places[:, :8] == host).all(axis=1))
        return int((places[neighbours, 8:] & mine[8:]).any(axis=1).sum())

    def _for_the_others(self, have_come: Condition) -> None:
        deadline = time.monotonic() + startup_watchdog.LATE_SECONDS
        self.until(lambda: have_come() or time.monotonic() > deadline)
        if not have_come() and self._comm.rank < startup_watchdog.SPEAKERS:
            say(startup_watchdog.late_warning(self._comm.rank))
        self.until(have_come)
