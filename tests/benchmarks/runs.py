"""One scored run of one sampler, and the file that collects them."""

import importlib
import json
import resource
import signal
import sys
import time
import traceback
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import ours
import score
from outcome import Counted, Outcome
from peers import PEERS
from problems import PROBLEMS, Problem

FINISHED, OUT_OF_TIME, FAILED, WITHDRAWN = "finished", "out of time", "failed", "withdrawn"
# A run that asks for more fails alone, with a traceback, and the machine is spared.
MEMORY_BYTES = 8 << 30


class Run(NamedTuple):
    problem: str
    sampler: str
    # An ensemble's shape, or the name of one of ptmpi's samplers.
    setting: str
    # None: the sampler stops by its own rule.
    budget: int | None
    seed: int


class OutOfTime(BaseException):
    """Not an Exception, so that no sampler catches it."""


@contextmanager
def cpu_limit(seconds: float):
    def expire(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def sample(run: Run, problem: Problem, peer_seconds: float) -> Outcome:
    if run.sampler == "ptmpi":
        return ours.run_ptmpi(problem, run.seed, run.budget, run.setting)
    setting = [run.setting] if run.setting else []
    with cpu_limit(peer_seconds):
        return PEERS[run.sampler].run(problem, run.seed, run.budget or problem.budget, *setting)


def scores(problem: Problem, outcome: Outcome, known: dict) -> dict:
    found = {"squared_error": score.squared_error(outcome.draws, outcome.weights, known)}
    if problem.mode_of:
        modes = problem.mode_of(outcome.draws)
        found["mode_shares"] = score.mode_shares(modes, outcome.weights, len(known["mode_weights"]))
    claims = asdict(outcome.claims())
    return found | {name: float(value) for name, value in claims.items() if value is not None and np.isfinite(value)}


def measure(run: Run, peer_seconds: float) -> dict:
    """The run's record. It costs every point given to the likelihood or its gradient, and all CPU time."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    problem = PROBLEMS[run.problem]()
    known = score.answer(run.problem)
    if not np.isclose(score.probe(problem, known), known["probe"], rtol=1e-9):
        raise RuntimeError(f"{run.problem} is no longer the problem that its answer was made for")
    likelihood, gradient = Counted(problem.log_likelihood), Counted(problem.gradient)
    counted = replace(problem, log_likelihood=likelihood, gradient=problem.gradient and gradient)
    with redirect_stdout(sys.stderr):
        for module in ours.MODULES if run.sampler == "ptmpi" else PEERS[run.sampler].modules:
            importlib.import_module(module)
        start = time.process_time()

        def cost() -> dict:
            # A value and a gradient at one point share their work, so they count once.
            evaluations = max(likelihood.evaluations, gradient.evaluations)
            return {"seconds": time.process_time() - start, "evaluations": evaluations}

        try:
            outcome = sample(run, counted, peer_seconds)
            return {"status": FINISHED} | cost() | scores(problem, outcome, known)
        except OutOfTime:
            return {"status": OUT_OF_TIME} | cost()
        except Exception as error:
            traceback.print_exc()
            return {"status": FAILED, "error": repr(error)} | cost()


def read_results(path: Path) -> dict[Run, dict]:
    """The latest record of each run."""
    lines = path.read_text().splitlines() if path.exists() else []
    latest = {Run(*(record[field] for field in Run._fields)): record for record in map(json.loads, lines)}
    return {run: record for run, record in latest.items() if record["status"] != WITHDRAWN}


def append_result(path: Path, run: Run, record: dict) -> None:
    """The file only ever grows, by whole lines, so several commands can share it."""
    with path.open("a") as file:
        file.write(json.dumps(run._asdict() | record) + "\n")


def best_setting(results: dict[Run, dict], problem: str, peer: str, budget: int | None) -> str | None:
    """The peer's setting with the least error on the first seed. None if it finished with none."""
    trials = {setting: results.get(Run(problem, peer, setting, budget, 1), {}) for setting in PEERS[peer].settings}
    errors = {setting: trial["squared_error"] for setting, trial in trials.items() if "squared_error" in trial}
    return min(errors, key=errors.get, default=None)
