import signal
import time

import pytest

from ptmpi.errors import InputError
from ptmpi.job import interrupts as module
from ptmpi.job import signals
from ptmpi.job.durations import parse_duration
from ptmpi.job.interrupts import Interrupts

DURATIONS = {90: 90, "1e3": 1000, "90s": 90, " 10M ": 600, "1.5 h": 5400, "1h30min": 5400, "2-01:00:05": 176405}


@pytest.mark.parametrize(("text", "seconds"), [*DURATIONS.items(), ("100:00:00", 360000)])
def test_durations_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["12:30", "soon", "", "5 parsecs", -1, 0, float("nan"), True, "1:2:3:4", "1" * 50 + "!"]
)
def test_other_durations_are_refused(text):
    with pytest.raises(InputError, match="duration"):
        parse_duration(text)


@pytest.fixture
def clock(monkeypatch):
    """A process that started at time 1000, whose clocks move only when told."""
    now = [1000.0]
    monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: now[0], "time": lambda: now[0]}))
    monkeypatch.setattr(signals, "time", module.time)
    monkeypatch.setattr(module, "_process_start", lambda: 1000.0)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return now


@pytest.mark.parametrize("gap", [0.1, 7, 30])
def test_the_pause_comes_a_little_before_max_time(clock, gap):
    clock[0] += 20
    with Interrupts(100) as interrupts:
        while not interrupts.reason():
            clock[0] += gap
    assert 1100 - 2 * gap <= clock[0] + 1e-6 <= 1100 - gap + 1e-5


def test_slurms_variable_serves_where_squeue_does_not(clock, monkeypatch, tmp_path):
    for name, value in {"PATH": tmp_path, "SLURM_JOB_ID": 7, "SLURM_JOB_END_TIME": 1000 + 3600}.items():
        monkeypatch.setenv(name, str(value))
    with Interrupts(10**6) as interrupts:
        while not (reason := interrupts.reason()):
            clock[0] += 1
    assert "Slurm" in reason and 3500 < clock[0] - 1000 < 3540


def test_max_time_counts_from_the_start_of_the_process():
    assert module._process_start() < module._IMPORTED < time.monotonic()


def test_a_second_ctrl_c_interrupts_and_handlers_are_restored(clock):
    before = signal.getsignal(signal.SIGINT)
    with Interrupts() as interrupts:
        assert interrupts.reason() is None
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert interrupts.reason() == "Ctrl-C"
        clock[0] += 2
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before
