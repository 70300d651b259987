"""When a job pauses (on a signal, at `max_time`, or before Slurm's time limit), and what becomes of it then."""

import math
import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ptmpi.errors import EXIT_FAILED, EXIT_PAUSED
from ptmpi.job import signals
from ptmpi.ranks import is_root, launcher
from ptmpi.ranks.reports import say

if TYPE_CHECKING:
    from ptmpi.storage import RunInfo

# Left for the last checkpoint and the launcher's exit, before Slurm ends the job: at most a fifth of the time there is.
_SLURM_MARGIN_SECONDS = 60.0
_MAX_TIME, _SLURM_LIMIT = "max_time", "Slurm's time limit"
_IMPORTED = time.monotonic()


class Ending(NamedTuple):
    """Rank 0's decision for all ranks."""

    exit_code: int | None  # None lets the script go on


class Interrupts:
    """Catches signals and watches the clock while a run lasts."""

    def __init__(self, max_time: float | None = None) -> None:
        self._max_time = max_time
        self._deadline, self._deadline_name = math.inf, ""
        self._is_late = False
        self._last_poll = self._longest_gap = 0.0

    def __enter__(self) -> Self:
        deadlines = []
        if self._max_time is not None:
            deadlines.append((_process_start() + self._max_time, _MAX_TIME))
        if is_root() and (job := os.environ.get("SLURM_JOB_ID")) and (end := _slurm_end_time(job)):
            left = end - time.time()
            deadlines.append((time.monotonic() + left - min(_SLURM_MARGIN_SECONDS, left / 5), _SLURM_LIMIT))
        self._deadline, self._deadline_name = min(deadlines, default=(math.inf, ""))
        self._began = self._last_poll = time.monotonic()
        self._old_signals = signals.answered
        self._catching = signals.caught()
        self._catching.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._catching.__exit__(*exception)

    def reason(self) -> str | None:
        """Why to pause now, if the next poll might come too late."""
        if len(signals.received) > self._old_signals:
            return signals.name(signals.received[self._old_signals].number)
        if self._deadline != math.inf and not self._is_late:
            now = time.monotonic()
            self._longest_gap, self._last_poll = max(self._longest_gap, now - self._last_poll), now
            # Rounds grow, so the next gap may be the longest yet.
            self._is_late = now + 2 * self._longest_gap > self._deadline
        return self._deadline_name if self._is_late else None

    def ending(self, info: "RunInfo", output: Path | None, overwrite: bool, launched: bool) -> Ending:
        """On rank 0, after the last checkpoint: report a pause, and decide whether the script goes on."""
        is_paused = info.status == "paused"
        if not is_paused and len(signals.received) == self._old_signals:
            return Ending(None)
        # With no reason of its own, rank 0 has paused for another rank's.
        reason = self.reason() or "a signal"
        if launcher.is_interactive():
            goes_on = True
        elif reason in (_MAX_TIME, _SLURM_LIMIT):
            # A batch job must not go on to analyse half a run, unless that half is nowhere but in the result.
            goes_on = not output or (reason == _MAX_TIME and not launched)
        else:
            goes_on = False

        if is_paused:
            news = f"Paused ({reason}) after {info.evaluations:,} evaluations{'' if info.scans else ', with no draws'}."
        else:
            news = f"The run had finished when it was told to stop ({reason})."
        if reason == _MAX_TIME and self._began > self._deadline:
            news += " max_time counts from the start of the process, and had passed before this run began."
        if not output:
            news += " It has no output folder, so nothing was saved."
        elif overwrite:
            news += " To continue the run, repeat the command without overwrite. With it, the run would be deleted."
        else:
            news += " The same command continues the run."
        with suppress(OSError):  # Ctrl-C has ended the reader too, in `python fit.py 2>&1 | tee log`
            say(f"{news}\n")
        # Job scripts submit a job again on EXIT_PAUSED, which would never end if nothing is saved.
        return Ending(None if goes_on else EXIT_PAUSED if output else EXIT_FAILED)

    def leave(self, ending: Ending) -> None:
        """On every rank, after the `with` block."""
        if ending.exit_code is not None:
            raise SystemExit(ending.exit_code)
        if len(signals.received) > self._old_signals and not launcher.is_interactive():
            # It came after rank 0 had decided, so it gets the treatment of one that comes after the run.
            signal.raise_signal(signals.received[self._old_signals].number)


def _process_start() -> float:
    """On the monotonic clock. Imports from a shared disk can take minutes, and the scheduler counts them."""
    if launcher.is_interactive():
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
