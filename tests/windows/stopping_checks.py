"""Signals and stuck calls on Windows, where run.sh runs these. tests/cluster has the same for other systems."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="uses Windows' console")

SCRIPT = """
import ctypes, os, signal, sys, time
import numpy as np
from ptmpi.job.interrupts import Interrupts
from ptmpi.job.watchdog import Watchdog
from ptmpi.ranks import Ranks

ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a test runner may have passed on an order to ignore Ctrl-C
kernel = ctypes.PyDLL("kernel32")  # whose calls keep the interpreter lock
call = lambda: (1, np.zeros((1, 1)))
with Interrupts(1000) as interrupts, Watchdog(call, ["a"], "rank 0", Ranks().abort, {limit}):
    time.sleep(0.5)
    {action}
    print(interrupts.reason())
"""


def run(action, limit=None):
    command = [sys.executable, "-c", SCRIPT.format(action=action, limit=limit)]
    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, timeout=60, creationflags=subprocess.CREATE_NEW_CONSOLE, **pipes)


@pytest.mark.parametrize(
    ("press", "reason"),
    [("os.kill(0, signal.CTRL_C_EVENT)", "Ctrl-C"), ("signal.raise_signal(signal.SIGBREAK)", "Ctrl-Break")],
)
def test_a_key_asks_for_a_pause(press, reason):
    ended = run(f"{press}; time.sleep(1)")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, f"{reason}\n", "")


def test_a_second_ctrl_c_ends_a_call_that_is_stuck_in_compiled_code():
    press = "kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)"
    ended = run(f"{press}; time.sleep(1.5); {press}; kernel.Sleep(10**6)")
    assert ended.returncode != 0 and "second signal" in ended.stderr


@pytest.mark.parametrize(("sleep", "news"), [("time.sleep(1000)", "at a=0"), ("kernel.Sleep(10**6)", "compiled code")])
def test_call_timeout_ends_the_job(sleep, news):
    ended = run(sleep, limit=2)
    assert ended.returncode != 0 and news in ended.stderr and "call_timeout" in ended.stderr
