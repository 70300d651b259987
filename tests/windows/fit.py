"""A user's script, with no `__main__` guard: `python fit.py FOLDER OPTIONS`, with the options as JSON.

With the option `ctrl_c_after`, the process that makes that many calls presses Ctrl-C, for all on its console.
"""

import ctypes
import itertools
import json
import os
import signal
import sys
import threading
import time

import numpy as np
from scipy import stats

import ptmpi

options = json.loads(sys.argv[2])
ctrl_c_after, calls, pressed = options.pop("ctrl_c_after", None), itertools.count(1), f"{sys.argv[1]}.pressed"
if sys.platform == "win32":
    # A test runner may have passed on an order to ignore Ctrl-C.
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)


def press_ctrl_c():
    try:
        os.mkdir(pressed)
    except FileExistsError:  # another worker has, and a second press would end the job at once
        return
    if sys.platform == "win32":
        os.kill(0, signal.CTRL_C_EVENT)
        time.sleep(3)  # it arrives on a thread of its own, and on a busy machine the run could end first
    else:
        os.killpg(0, signal.SIGINT)


def pass_on_a_workers_press():
    """Wine keeps the event within the worker's own process group. One from the keyboard reaches every group."""
    while not os.path.exists(pressed):
        time.sleep(0.02)
    os.kill(0, signal.CTRL_C_EVENT)


if sys.platform == "win32" and ctrl_c_after and options.get("call_timeout"):
    threading.Thread(target=pass_on_a_workers_press, daemon=True).start()


def log_likelihood(x):
    if next(calls) == ctrl_c_after:
        press_ctrl_c()
    return np.logaddexp(-2 * (x[0] - 3) ** 2, -2 * (x[0] + 3) ** 2) - x[1] ** 2


model = ptmpi.Model(log_likelihood, {"a": stats.uniform(-6, 12), "b": stats.uniform(-6, 12)})
print(ptmpi.sample(model, output=sys.argv[1], seed=1, **options).summary())
