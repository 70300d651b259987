"""When to checkpoint and pause: on a signal, at `max_time`, or before Slurm's time limit."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Self

from ptmpi.ranks import is_root, launcher

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
# Left for the last checkpoint and the launcher's exit, before Slurm ends the job: at most a fifth of the time there is.
_SLURM_MARGIN_SECONDS = 60.0
# Launchers can deliver one Ctrl-C twice, so only a later one counts as a second.
_ECHO_SECONDS = 1.0
_IMPORTED = time.monotonic()


class Interrupts:
    """Catches signals while a run lasts. A second Ctrl-C raises KeyboardInterrupt as usual."""

    def __init__(self, max_time: float | None = None) -> None:
        self._max_time = max_time
        self._reason: str | None = None
        self._deadline, self._deadline_reason = math.inf, ""
        self._last_poll = self._longest_gap = 0.0
        self._first_ctrl_c = math.inf
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._catch) for number in _SIGNALS}
        deadlines = []
        if self._max_time is not None:
            deadlines.append((_process_start() + self._max_time, "max_time"))
        if is_root() and (job := os.environ.get("SLURM_JOB_ID")) and (end := _slurm_end_time(job)):
            left = end - time.time()
            deadlines.append((time.monotonic() + left - min(_SLURM_MARGIN_SECONDS, left / 5), "Slurm's time limit"))
        self._deadline, self._deadline_reason = min(deadlines, default=(math.inf, ""))
        self._last_poll = time.monotonic()
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            if number == signal.SIGUSR1 and handler == signal.SIG_DFL and launcher.find():
                handler = signal.SIG_IGN  # the scheduler's warning must not kill a job that is already leaving
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def reason(self) -> str | None:
        """Why to pause now, if the next poll might come too late."""
        if self._deadline != math.inf:
            now = time.monotonic()
            if now - self._last_poll > self._longest_gap:
                self._longest_gap = now - self._last_poll
            self._last_poll = now
            # Rounds grow, so the next gap may be the longest yet.
            if now + 2 * self._longest_gap > self._deadline:
                self._reason = self._reason or self._deadline_reason
        return self._reason

    def _catch(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            if time.monotonic() > self._first_ctrl_c + _ECHO_SECONDS:
                raise KeyboardInterrupt
            self._first_ctrl_c = min(self._first_ctrl_c, time.monotonic())
        self._reason = self._reason or ("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)


def _process_start() -> float:
    """On the monotonic clock. Imports from a shared disk can take minutes, and the scheduler counts them."""
    if hasattr(sys, "ps1") or "ipykernel" in sys.modules:
        return time.monotonic()  # an interactive session may be days old
    with suppress(OSError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return min(time.monotonic() - age, _IMPORTED)
    return _IMPORTED


@cache
def _slurm_end_time(job: str) -> float | None:
    """In seconds since the epoch. squeue is asked first, as the variable is older than any change of the limit."""
    with suppress(OSError, subprocess.SubprocessError, ValueError, IndexError):
        # A user's SQUEUE_* defaults could filter the job out.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        query = ["squeue", "--noheader", f"--jobs={job}", "--format=%A %e"]
        answer = subprocess.check_output(
            query, env={**variables, "SLURM_TIME_FORMAT": "%s"}, stderr=subprocess.DEVNULL, text=True, timeout=10
        )
        # The job that bears an array's number also brings up the array's other jobs.
        return float(next((line.split()[1] for line in answer.splitlines() if line.split()[0] == job), ""))
    with suppress(KeyError, ValueError):
        end = float(os.environ["SLURM_JOB_END_TIME"])
        return end if end > time.time() else None
    return None
