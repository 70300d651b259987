"""The watchdog's second process, which acts when compiled code keeps Python's threads and signal handlers from running.

It runs this file as a script, with the standard library alone. Each byte on its input is a heartbeat or a signal.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

PAUSE_SIGNALS = [
    getattr(signal, name) for name in ("SIGUSR1", "SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, name)
]
# Launchers can deliver one signal twice, so only a later one counts as a second.
ECHO_SECONDS = 1.0
EXIT_NEWS = "compiled code called exit(), as Fortran's STOP does"
HEARTBEAT = b"\0"
# Asks the watched process to print its stack. With no handler it does nothing.
STACK_SIGNAL = getattr(signal, "SIGURG", None)
# How long the watched process has to end by itself, after a second signal and after a call of exit().
_SIGNAL_GRACE, _EXIT_GRACE = 2.0, 8.0
_LOOK_SECONDS = 0.1


class Monitor:
    def __init__(self, pid: int, who: str, tick: float, patience: float, is_limit: bool, spare_ctrl_c: bool) -> None:
        self._pid, self._who, self._tick, self._patience, self._is_limit = pid, who, tick, patience, is_limit
        self._signals = set(PAUSE_SIGNALS) - ({signal.SIGINT} if spare_ctrl_c else set())
        self._heartbeats: SimpleQueue[None] = SimpleQueue()

    def listen(self) -> None:
        """Until the pipe closes, which it does when the watched process exits."""
        first_signal = float("inf")
        while byte := os.read(0, 1):
            if byte == HEARTBEAT:
                self._heartbeats.put(None)
            elif byte[0] in self._signals:
                first_signal = min(first_signal, time.monotonic())
                if time.monotonic() > first_signal + ECHO_SECONDS:
                    return self._kill_after(_SIGNAL_GRACE, "a second signal came while it was stuck in compiled code")
        if os.name == "posix":
            self._kill_after(_EXIT_GRACE, EXIT_NEWS)

    def time_heartbeats(self) -> None:
        """Silence is counted in ticks, not read from a clock, so that time spent suspended does not count."""
        silence, reported = 0.0, False
        while not self._has_ended():
            try:
                self._heartbeats.get(timeout=self._tick)
            except Empty:
                silence += 0 if self._is_suspended() else self._tick
            else:
                if not self._is_limit:
                    self._patience = max(self._patience, 10 * silence)
                silence, reported = 0.0, False
            if silence > self._patience + self._tick + 1 and not reported:
                news = f"it has been stuck in compiled code for {silence:.3g} s"
                if self._is_limit:
                    return self._kill_after(0, f"{news}. That is over call_timeout")
                self._say(f"warning on {self._who}: {news}. Set call_timeout to end the job when this happens.")
                reported = True

    def _kill_after(self, seconds: float, news: str) -> None:
        for _ in range(round(seconds / _LOOK_SECONDS)):
            if self._has_ended():
                return
            time.sleep(_LOOK_SECONDS)
        self._say(f"error on {self._who}: {news}. The last checkpoint is intact.")
        if not self._has_ended():
            # Windows takes the number for the exit code.
            os.kill(self._pid, getattr(signal, "SIGKILL", 137))

    def _say(self, text: str) -> None:
        with suppress(OSError):
            os.write(2, f"ptmpi: {text}\n".encode())
        if STACK_SIGNAL and not self._has_ended():
            os.kill(self._pid, STACK_SIGNAL)
            time.sleep(_LOOK_SECONDS)

    def _has_ended(self) -> bool:
        return os.name == "posix" and os.getppid() != self._pid

    def _is_suspended(self) -> bool:
        """Needed only if the watched process was stopped alone. Ctrl-Z and schedulers stop this one with it."""
        try:
            with open(f"/proc/{self._pid}/stat", "rb") as file:
                return file.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
        except OSError:
            return False


def _exit_after(work: Callable[[], None]) -> None:
    try:
        work()
    finally:
        os._exit(0)


if __name__ == "__main__":
    for number in PAUSE_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    pid, who, tick, patience, is_limit, spare_ctrl_c = sys.argv[1:]
    monitor = Monitor(int(pid), who, float(tick), float(patience), is_limit == "True", spare_ctrl_c == "True")
    # A forked child may keep the pipe open, so either thread may be the one to see the end.
    threading.Thread(target=_exit_after, args=(monitor.time_heartbeats,)).start()
    _exit_after(monitor.listen)
