"""Reports a likelihood call that does not return, with its rank and point."""

import faulthandler
import os
import threading
import time
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Self

import numpy as np

from ptmpi.model.names import named_point
from ptmpi.ranks import Ranks
from ptmpi.ranks.reports import say

InProgress = Callable[[], tuple[object, np.ndarray] | None]

# With no limit, a call is reported once it has lasted this long, and ten times as long as any before it.
REPORT_SECONDS = 300.0
_STDERR = 2
_watching = threading.Event()


class Watchdog:
    """Looks at the call under way from a thread, so that the calls themselves pay nothing."""

    def __init__(self, in_progress: InProgress, names: Sequence[str], ranks: Ranks, limit: float | None = None) -> None:
        self._in_progress = in_progress
        self._names = names
        self._ranks = ranks
        self._limit = limit
        self._tick = min(5.0, (limit or REPORT_SECONDS) / 10)
        self._done = threading.Event()
        # Compiled code that hangs may hold the interpreter lock, and stop this thread too. Then faulthandler, which
        # needs no lock, prints each thread's stack: the name of our frame is the one message that we can put there.
        name = f"ptmpi's watchdog: rank {ranks.world_rank} is stuck in compiled code, called from the stack below"
        run = FunctionType(_call.__code__.replace(co_name=name), {})
        self._thread = threading.Thread(target=run, args=(self._watch,), name="ptmpi-watchdog", daemon=True)

    def __enter__(self) -> Self:
        _watching.set()
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()
        _disarm()
        _watching.clear()

    def _watch(self) -> None:
        token, age, longest, reported = None, 0.0, 0.0, False
        while True:
            patience = self._limit or max(REPORT_SECONDS, 10 * longest)
            faulthandler.dump_traceback_later(patience + self._tick + 1, file=_STDERR, exit=self._limit is not None)
            began = time.monotonic()
            if self._done.wait(self._tick):
                return
            call, gap = self._in_progress(), time.monotonic() - began
            if call is None or call[0] != token:
                token, age, longest, reported = call and call[0], 0.0, max(longest, age + gap), False
                continue
            age += gap
            if age > patience and not reported:
                self._report(call[1], age)
                reported = True

    def _report(self, points: np.ndarray, age: float) -> None:
        where = named_point(self._names, points[0])
        if len(points) > 1:
            where = f"a batch of {len(points)} points, the first being {where}"
        news = f"on rank {self._ranks.world_rank}: the likelihood has not returned for {age:.3g} s at {where}"
        if self._limit is None:
            say(f"ptmpi: warning {news}. Set call_timeout to end the job when this happens.\n")
        else:
            self._ranks.abort(f"ptmpi: error {news}. That is over call_timeout. The last checkpoint is intact.\n")


def _call(function: Callable[[], None]) -> None:
    function()


def _disarm() -> None:
    if _watching.is_set():
        faulthandler.cancel_dump_traceback_later()


# A child forked while faulthandler waits would hang at its exit. The next tick arms it again.
os.register_at_fork(before=_disarm)
