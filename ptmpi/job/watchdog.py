"""Reports a likelihood call that does not return, because it is stuck or because it ends the process."""

import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn, Self

import numpy as np

from ptmpi.job import monitor, signals
from ptmpi.job.exit_hook import on_compiled_exit, run_remaining_hooks
from ptmpi.model.names import named_point
from ptmpi.ranks import aborts
from ptmpi.ranks.launcher import is_interactive, running_world
from ptmpi.ranks.reports import say

InProgress = Callable[[], tuple[object, np.ndarray] | None]

# With no limit, a call is reported once it has lasted this long, and ten times as long as any before it.
REPORT_SECONDS = 300.0
_STDERR = 2


class Watchdog:
    """Looks at the call under way from a thread, so that the calls themselves pay nothing.

    Compiled code may hold the interpreter lock and stop that thread. So the thread sends heartbeats to a process,
    the monitor. `who` is a name such as "rank 3", and `abort(message)` ends the job from any thread.
    """

    def __init__(
        self,
        in_progress: InProgress,
        names: Sequence[str],
        who: str,
        abort: Callable[[str], NoReturn],
        limit: float | None = None,
    ) -> None:
        self._in_progress, self._names, self._who, self._abort, self._limit = in_progress, names, who, abort, limit
        self._tick = min(5.0, (limit or REPORT_SECONDS) / 10)
        self._done = threading.Event()
        self._monitor: subprocess.Popen | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            reading, self._pipe = os.pipe()
            stack.enter_context(on_compiled_exit(self._report_exit, self._pipe))
            with suppress(AttributeError, OSError):  # Windows before Python 3.12 has only blocking pipes
                os.set_blocking(self._pipe, False)
            self._start_monitor(reading)
            stack.callback(self._stop_monitor)
            if self._monitor and threading.current_thread() is threading.main_thread():
                self._copy_signals_to_monitor(stack)
            thread = threading.Thread(target=self._watch, name="ptmpi-watchdog", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._done.set)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _start_monitor(self, pipe: int) -> None:
        # A notebook's interrupt button must never kill its kernel.
        settings = (
            os.getpid(),
            self._who,
            self._tick,
            self._limit or REPORT_SECONDS,
            bool(self._limit),
            is_interactive(),
        )
        command = [sys.executable, "-I", "-S", monitor.__file__, *map(str, settings)]
        signals.hold()
        try:
            with suppress(OSError):  # at the limit on processes, the thread alone keeps watch
                self._monitor = subprocess.Popen(command, stdin=pipe, stdout=subprocess.DEVNULL)
        finally:
            signals.release()
            os.close(pipe)

    def _stop_monitor(self) -> None:
        if self._monitor:
            self._monitor.kill()
            self._monitor.wait()

    def _copy_signals_to_monitor(self, stack: ExitStack) -> None:
        """Both of these work in C, when Python's own handlers cannot run."""
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._pipe, warn_on_full_buffer=False))
        if monitor.STACK_SIGNAL:
            faulthandler.register(monitor.STACK_SIGNAL, file=_STDERR, chain=True)
            stack.callback(faulthandler.unregister, monitor.STACK_SIGNAL)

    def _watch(self) -> None:
        token, age, longest, reported = None, 0.0, 0.0, False
        while True:
            began, cpu_began = time.monotonic(), time.process_time()
            if self._done.wait(self._tick):
                return
            if self._monitor:
                with suppress(OSError):
                    os.write(self._pipe, monitor.HEARTBEAT)
            # A late wake-up with no work done means that the job was suspended, which is not the call's fault.
            gap = min(time.monotonic() - began, max(2 * self._tick, time.process_time() - cpu_began))
            call = self._in_progress()
            if call is None or call[0] != token:
                token, age, longest, reported = call and call[0], 0.0, max(longest, age + gap), False
                continue
            age += gap
            tries = 2 if len(signals.received) > signals.answered else 1  # a signal has the call made again
            if age > tries * (self._limit or max(REPORT_SECONDS, 10 * longest)) and not reported:
                news = f"the likelihood has not returned for {age:.3g} s at {self._place(call[1])}"
                if self._limit:
                    self._end_job(f"{news}. That is over call_timeout")
                say(f"ptmpi: warning on {self._who}: {news}. Set call_timeout to end the job when this happens.\n")
                reported = True

    def _report_exit(self) -> None:
        if not self._done.is_set() and not aborts.under_way:  # MPI_Abort calls exit() too
            where = f", in the likelihood at {self._place(call[1])}" if (call := self._in_progress()) else ""
            if running_world() is None:  # MPI could not abort after its own hooks
                run_remaining_hooks()
            self._end_job(f"{monitor.EXIT_NEWS}{where}")

    def _end_job(self, news: str) -> NoReturn:
        self._done.set()
        self._stop_monitor()
        self._abort(f"ptmpi: error on {self._who}: {news}. The last checkpoint is intact.\n")

    def _place(self, points: np.ndarray) -> str:
        first = named_point(self._names, points[0])
        return first if len(points) == 1 else f"a batch of {len(points)} points, the first being {first}"
