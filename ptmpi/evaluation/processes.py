"""Workers on this machine with no launcher: new Python processes, each with a copy of the model."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Any, NoReturn, Self

import numpy as np

from ptmpi.errors import EXIT_FAILED, InputError, RunError
from ptmpi.evaluation.caller import Caller
from ptmpi.evaluation.model_copy import ModelCopy
from ptmpi.job import signals
from ptmpi.job.watchdog import Watchdog
from ptmpi.model import Model
from ptmpi.ranks import Ranks, threads
from ptmpi.ranks.reports import cause_text
from ptmpi.ranks.workers import Reply, Task, Workers, perform

# How long idle workers get to flush their output and run their exit handlers.
_EXIT_SECONDS = 2.0
_PR_SET_PDEATHSIG = 1
_ADVICE = "Move the likelihood and that object to a module that the script imports, or run under mpiexec"


class WorkerTraceback(Exception):
    """Stands in for the exception in a worker, which may not survive being pickled."""


class ProcessPool(Workers):
    """Workers start when they are first wanted, and the main process makes the calls until they are ready.

    With a `call_timeout` it makes none, since it could not give one up without ending a notebook or a script.
    """

    are_free = True

    def __init__(self, model: Model, size: int, call_timeout: float | None) -> None:
        self.size, self._call_timeout, self._float_errors = size, call_timeout, np.geterr()
        self.root_may_help = self.has_stand_in = call_timeout is None
        self._blas_threads = max(1, len(threads.own_cores()) // size)
        try:
            self._model = pickle.dumps(ModelCopy(model))
        except Exception as error:
            raise InputError(f"`processes` copies the model to other processes, but {error}. {_ADVICE}") from error
        self._processes: list[Any] = []
        self._pipes: list[Any] = []
        self._senders: list[threading.Thread] = []
        # So many have been given tasks. Of the others, these have not yet said that they have the model.
        self._admitted, self._starting = 0, set[int]()
        self._check: Callable[[range], None] | None = None
        # Those whose replies `receive` waits for.
        self._heard = range(0)

    def __enter__(self) -> Self:
        self._limits = ExitStack()
        if not threads.user_chose():
            self._limits.enter_context(threads.at_most(self._blas_threads))
        return self

    def __exit__(self, failure: Any, *_: object) -> None:
        self._limits.close()
        _end(self._processes[self._admitted :], 0)
        for sender in self._senders:
            sender.join(_EXIT_SECONDS)
        for worker, pipe in enumerate(self._pipes):
            with suppress(OSError):
                if failure is None and worker < self._admitted:
                    pipe.send_bytes(b"")
            pipe.close()
        # After a failure, a worker that has not left at once is stuck in compiled code.
        _end(self._processes, _EXIT_SECONDS if failure is None else _EXIT_SECONDS / 10)

    def available(self, wanted: int) -> int:
        if self._admitted >= wanted:
            return wanted
        while len(self._processes) < wanted:
            self._start_worker()
        while self._starting and (greetings := self._receive_from(self._starting, block=not self.root_may_help)):
            self._starting -= {worker for worker, _ in greetings}
        if not self._starting:
            self._heard = new = range(self._admitted, len(self._processes))
            if self._check:
                self._check(new)
            self._admitted, self._heard = new.stop, range(new.stop)
        return min(self._admitted, wanted)

    def admit_by(self, check: Callable[[range], None]) -> None:
        self._check = check
        if self._admitted:
            check(range(self._admitted))

    def _start_worker(self) -> None:
        # loky starts a process without running the script again, so that it needs no `__main__` guard.
        from loky.backend import get_context

        context, worker = get_context("loky"), len(self._processes)
        if os.name == "posix":  # left to the worker's start, this would let in the signals that we hold back
            signals.hold()
            resource_tracker.ensure_running()
            signals.release()
        ours, theirs = context.Pipe()
        arguments = theirs, self.name(worker), self._call_timeout, self._float_errors
        process = context.Process(target=_work, args=arguments, env=threads.environment(self._blas_threads))
        signals.hold()
        _ignore_ctrl_c_on_windows(True)
        try:
            process.start()
        finally:
            _ignore_ctrl_c_on_windows(False)
            signals.release()
        theirs.close()
        self._processes.append(process)
        self._pipes.append(ours)
        self._starting.add(worker)
        # A large model does not fit in the pipe, and the worker is not yet reading.
        self._senders.append(threading.Thread(target=self._send_model, args=(ours,), daemon=True))
        self._senders[-1].start()

    def _send_model(self, pipe: Any) -> None:
        with suppress(OSError):  # waiting for the worker will show why it has ended
            pipe.send_bytes(self._model)

    def name(self, worker: int) -> str:
        return f"worker {worker + 1}"

    def send(self, worker: int, task: Task) -> None:
        try:
            self._pipes[worker].send_bytes(pickle.dumps(task))
        except OSError:
            while True:  # it may have said why it ended
                self._reply(worker)

    def receive(self, block: bool) -> list[tuple[int, Reply]]:
        return self._receive_from(self._heard, block)

    def _receive_from(self, workers: Collection[int], block: bool) -> list[tuple[int, Reply]]:
        pipes = {self._pipes[worker]: worker for worker in workers}
        # A pipe stays open if the likelihood's own children hold it, so the processes are looked at too.
        while not (ready := _readable(list(pipes), 1.0 if block else 0)) and block:
            for worker in workers:
                if not self._processes[worker].is_alive():
                    self._report_death(worker)
        return [self._reply(pipes[pipe]) for pipe in ready]

    def _reply(self, worker: int) -> tuple[int, Reply]:
        try:
            message = pickle.loads(self._pipes[worker].recv_bytes())
        except (EOFError, OSError):
            self._report_death(worker)
        if isinstance(message, Exception):
            raise message
        reply, cause = message
        if cause:
            reply.error.__cause__ = WorkerTraceback(f"in {self.name(worker)}:\n{cause}")
        return worker, reply

    def _report_death(self, worker: int) -> NoReturn:
        process = self._processes[worker]
        process.join(_EXIT_SECONDS)
        code = process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        raise RunError(
            f"{self.name(worker)} {how}, perhaps by a crash in the likelihood or for lack of memory. "
            "The last checkpoint is intact"
        ) from None


def _readable(pipes: list[Any], seconds: float) -> list[Any]:
    try:
        return wait(pipes, seconds)
    except InterruptedError:  # on Windows, Ctrl-C breaks off a wait even if its handler returns
        return []


def _ignore_ctrl_c_on_windows(ignore: bool) -> None:
    """Windows cannot hold a signal back. A new process inherits this setting, and so outlives one while it starts."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, ignore)


def _end(processes: list[Any], patience: float) -> None:
    deadline = time.monotonic() + patience
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        if process.is_alive():
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            process.join()


def _work(pipe: Any, name: str, call_timeout: float | None, float_errors: Any) -> None:
    """A worker's life. Signals that pause the job reach it too, and it goes on until the main process ends it."""
    inbox: SimpleQueue[bytes] = SimpleQueue()
    sending = threading.Lock()

    def answer(message: Any) -> None:
        with sending, suppress(OSError):
            pipe.send_bytes(pickle.dumps(message))

    def abort(report: str) -> NoReturn:
        answer(RunError(report.strip().removeprefix("ptmpi: error ")))
        os._exit(EXIT_FAILED)

    with suppress(KeyboardInterrupt), signals.caught():
        signals.admit()
        _ignore_ctrl_c_on_windows(False)
        if sys.platform == "linux":  # so that it ends with its parent even while compiled code holds the interpreter
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for variable in [key for key in os.environ if key.startswith(("PMI_", "PMIX_", "OMPI_COMM_WORLD_"))]:
            del os.environ[variable]  # a worker is no rank, and a module that starts MPI must not join as one
        threading.Thread(target=_listen, args=(pipe, inbox), daemon=True).start()
        try:
            model = pickle.loads(inbox.get()).rebuild()
        except Exception as error:
            return answer(InputError(f"{name} could not rebuild the model: {error!r}. {_ADVICE}"))
        np.seterr(**float_errors)
        caller = Caller(model, Ranks())
        with Watchdog(model.in_progress, model.vector_names, name, abort, call_timeout):
            answer((Reply(None, 0.0, None), None))
            while message := inbox.get():
                reply = perform(pickle.loads(message), caller)
                answer((reply, reply.error and cause_text(reply.error)))


def _listen(pipe: Any, inbox: SimpleQueue[bytes]) -> None:
    """Takes in tasks during a call, so that the main process never blocks. A closed pipe means that it has gone."""
    try:
        while message := pipe.recv_bytes():
            inbox.put(message)
    except (EOFError, OSError):
        os._exit(EXIT_FAILED)
    inbox.put(b"")
