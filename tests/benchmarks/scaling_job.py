"""One timed job of scaling.py, run on every rank. It takes a Job as JSON, and rank 0 prints its findings as JSON."""

import hashlib
import importlib
import json
import sys
import time
import zlib
from dataclasses import dataclass, field, replace

import numpy as np
import ours
import score
from outcome import LogDensity
from peers import PEERS
from problems import PROBLEMS, Problem

BARE_STEPS = 50


@dataclass(frozen=True)
class Job:
    problem: str
    # "ptmcmcsampler", or one of ptmpi's.
    sampler: str
    evaluations: int
    # Seconds that one point takes: asleep, which lets ranks outnumber cores, or else busy.
    cost: float = 0.0
    sleep: bool = False
    # The cost grows tenfold across the prior of the second parameter.
    uneven: bool = False
    # One call in a hundred takes a hundred times as long, and nothing but its last bits tells which.
    long_tail: bool = False
    vectorized: bool = False
    processes: int = 1
    replicas: int | str | None = None
    seed: int = 1
    bare_loop: bool = False


@dataclass
class Slowed:
    """The problem's likelihood, made to take the job's time."""

    problem: Problem
    job: Job
    # When each call began and ended.
    calls: list[tuple[float, float]] = field(default_factory=list)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        start, cost = time.perf_counter(), self.job.cost * len(x)
        if self.job.uneven:
            _, low, high = self.problem.priors[1]
            cost *= np.mean(10 ** ((x[:, 1] - low) / (high - low)))
        if self.job.long_tail and zlib.crc32(x.tobytes()) % 100 == 0:
            cost *= 100
        value = self.problem.log_likelihood(x)
        while (left := start + cost - time.perf_counter()) > 0:
            if self.job.sleep:
                time.sleep(left)
        self.calls.append((start, time.perf_counter()))
        return value


def nap_until(request) -> None:
    while not request.Test():
        time.sleep(2e-4)


def bare_loop_busy(comm, likelihood: LogDensity, x: np.ndarray, wait) -> float:
    """The share of time in the likelihood when each call is followed by one gather and one broadcast."""
    gathered, busy = np.empty((comm.size, x.size)), 0.0
    wait(comm.Ibarrier())
    start = time.perf_counter()
    for _ in range(BARE_STEPS):
        before = time.perf_counter()
        likelihood(x)
        busy += time.perf_counter() - before
        wait(comm.Igather(x, gathered))
        wait(comm.Ibcast(x))
    seconds = time.perf_counter() - start
    return comm.allreduce(busy) / comm.allreduce(seconds)


def sample(job: Job, problem: Problem, output: str) -> tuple[np.ndarray, dict]:
    """The draws, (replica, draw, parameter), and the size of ptmpi's run after warm-up."""
    if job.sampler == "ptmcmcsampler":
        return PEERS[job.sampler].run(problem, job.seed, job.evaluations).draws[None], {}
    import ptmpi

    options = {"seed": job.seed, "max_evaluations": job.evaluations, "output": output, "progress": False}
    options["processes"] = job.processes
    if job.replicas:
        options["replicas"] = job.replicas
    result = ptmpi.sample(ours.model_of(problem, job.vectorized), sampler=job.sampler, **options)
    info = result.info
    sizes = {
        "walkers": (len(info.betas) + info.cold_walkers - 1) * info.replicas,
        "sampling_calls": info.evaluations - info.warmup_evaluations,
    }
    return result.draws if ptmpi.is_root() else np.empty(0), sizes


def busy_share(calls: np.ndarray, ranks: int, start: float, end: float) -> float:
    return float(np.diff(calls).sum() / (ranks * (end - start)))


def main(job: Job, output: str) -> None:
    from mpi4py.MPI import COMM_WORLD as comm

    for module in PEERS[job.sampler].modules if job.sampler in PEERS else ours.MODULES:
        importlib.import_module(module)
    problem, found = PROBLEMS[job.problem](), {}
    if job.bare_loop:
        x = problem.from_unit_cube(np.full((1, problem.ndim), 0.5))
        waits = (nap_until, lambda request: request.Wait())
        found["bare_busy"] = max(bare_loop_busy(comm, Slowed(problem, job), x, wait) for wait in waits)
    likelihood = Slowed(problem, job)
    nap_until(comm.Ibarrier())
    start = time.perf_counter()
    draws, sizes = sample(job, replace(problem, log_likelihood=likelihood), output)
    seconds = time.perf_counter() - start
    nap_until(comm.Ibarrier())
    calls = comm.gather(np.reshape(likelihood.calls, (-1, 2)))
    if comm.rank == 0:
        calls = np.concatenate(calls)
        last = calls[np.argsort(calls[:, 0])[-sizes.get("sampling_calls", 0) :]]
        found |= sizes | {
            "seconds": seconds,
            "calls": len(calls),
            "busy": busy_share(calls, comm.size, start, start + seconds),
            # To the job's end, since scans that were evaluated ahead are still to be made after the last call.
            "sampling_busy": busy_share(last, comm.size, last.min(), start + seconds),
            "replicas": len(draws),
            "digest": hashlib.sha256(draws.tobytes()).hexdigest(),
            "squared_error": score.squared_error(draws.reshape(-1, problem.ndim), None, score.answer(job.problem)),
        }
        print(json.dumps(found))


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])), sys.argv[2])
