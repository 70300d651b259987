"""How ptmpi uses many ranks, under a real mpiexec. Run it on a quiet machine: these are wall times.

A time covers the whole call of `sample`, with search, fitting and writing, but not Python's start.

  cores     two ranks, and processes=2, against one process, with a busy likelihood
  sleeping  more ranks than cores and a 20 ms sleep, against a bare gather-and-broadcast loop
  uneven    a likelihood that sleeps 4 to 40 ms according to the point, and costs nothing outside the prior
  tail      calls of 10 ms, of which an unpredictable 1% take 1 s
  peer      true ESS per second beside PTMCMCSampler. Where ranks outnumber cores, use Open MPI: MPICH's blocking
            calls spin, which all but stops PTMCMCSampler
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import score
from problems import PROBLEMS
from scaling_job import Job
from table import markdown, number

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
from launching import mpiexec  # noqa: E402

CALLS_PER_RANK = 1000


def run_job(ranks: int, job: Job, timeout: float, flags: Sequence[str] = (), variables: dict | None = None) -> dict:
    """What the job found. `flags` and `variables` are for the launcher."""
    with TemporaryDirectory() as folder:
        program = sys.executable, HERE / "scaling_job.py", json.dumps(asdict(job)), f"{folder}/run"
        done = mpiexec(None, "mpiexec", *flags, "-n", ranks, *program, timeout=timeout, env=variables)
    if done.returncode:
        sys.exit(f"{job} failed on {ranks} ranks:\n{done.stderr}")
    found = json.loads(done.stdout.splitlines()[-1])
    print(f"{job.sampler} on {ranks} ranks: {found['seconds']:.1f} s, {found['busy']:.0%} busy", file=sys.stderr)
    return found


def launch(ranks: int, job: Job, options: argparse.Namespace) -> dict:
    return run_job(ranks, replace(job, evaluations=int(job.evaluations * options.length)), options.timeout)


def same_draws(a: dict, b: dict) -> str:
    return "yes" if a["digest"] == b["digest"] else "no"


def cores(options: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Likelihood", "Cores", "One process, s", "All, s", "Speed-up", "Same draws"]
    jobs = {
        "1 ms": Job(options.problem, options.sampler, 20_000, cost=1e-3),
        "20 µs": Job(options.problem, options.sampler, 500_000, cost=20e-6),
        # Not a Gaussian mixture: the last bit of its matrix product depends on the batch, and so would the draws.
        "vectorized galaxies8": Job("galaxies8", options.sampler, 1_000_000, vectorized=True),
    }
    for label, job in list(jobs.items())[: options.likelihoods]:
        one = launch(1, job, options)
        for ranks in options.ranks or [2]:
            ways = {f"mpiexec -n {ranks}": (ranks, job), f"processes={ranks}": (1, replace(job, processes=ranks))}
            for way, (count, shared) in ways.items():
                many = launch(count, shared, options)
                figures = one["seconds"], many["seconds"], one["seconds"] / many["seconds"]
                yield [label, way, *map(number, figures), same_draws(one, many)]


def sleeping(options: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Ranks", "Calls a rank", "Bare loop busy", "Busy, whole run", "Ratio", "Busy after warm-up", "Ratio"]
    for ranks in options.ranks or [8, 16, 32, 64]:
        job = Job(
            options.problem, options.sampler, CALLS_PER_RANK * ranks, 0.02, sleep=True, replicas="fill", bare_loop=True
        )
        found = launch(ranks, job, options)
        bare, whole, sampling = found["bare_busy"], found["busy"], found["sampling_busy"]
        shares = bare, whole, whole / bare, sampling, sampling / bare
        yield [str(ranks), number(CALLS_PER_RANK * options.length), *(f"{share:.0%}" for share in shares)]


def uneven(options: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Ranks", "Calls a rank", "Busy, whole run", "Busy after warm-up", "Same draws as one rank"]
    for ranks in options.ranks or [16]:
        job = Job(
            options.problem, options.sampler, CALLS_PER_RANK * ranks, 0.004, sleep=True, uneven=True, replicas="fill"
        )
        found = launch(ranks, job, options)
        alone = launch(1, replace(job, cost=0.0, replicas=found["replicas"]), options)
        shares = (f"{found[name]:.0%}" for name in ("busy", "sampling_busy"))
        yield [str(ranks), number(CALLS_PER_RANK * options.length), *shares, same_draws(found, alone)]


def long_tailed(problem: str, sampler: str) -> Job:
    return Job(problem, sampler, 40_000, 0.01, sleep=True, long_tail=True)


def tail(options: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Ranks", "Seconds", "Busy, whole run", "Busy after warm-up", "Same draws as one rank"]
    job = long_tailed(options.problem, options.sampler)
    for ranks in options.ranks or [16]:
        found, alone = launch(ranks, job, options), launch(1, replace(job, cost=0.0), options)
        shares = (f"{found[name]:.0%}" for name in ("busy", "sampling_busy"))
        yield [str(ranks), number(found["seconds"]), *shares, same_draws(found, alone)]


def ess_per_second(ranks: int, job: Job, options: argparse.Namespace) -> float | None:
    try:
        runs = [launch(ranks, replace(job, seed=seed + 1), options) for seed in range(options.seeds)]
    except subprocess.TimeoutExpired:
        return None
    return score.true_ess([run["squared_error"] for run in runs]) * len(runs) / sum(run["seconds"] for run in runs)


def peer(options: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Likelihood", "Ranks", "Evaluations", "ptmpi, ESS/s", "PTMCMCSampler, ESS/s", "Ratio"]
    for label, cost, evaluations in (("50 µs", 50e-6, 200_000), ("5 ms", 5e-3, 12_000)):
        for ranks in options.ranks or [2, 8]:
            job = Job(options.problem, options.sampler, evaluations, cost, sleep=ranks > os.cpu_count())
            rates = [
                ess_per_second(ranks, replace(job, sampler=name), options) for name in (job.sampler, "ptmcmcsampler")
            ]
            shown = [number(rate) if rate else "out of time" for rate in rates]
            ratio = number(rates[0] / rates[1]) if all(rates) else ""
            yield [label, str(ranks), number(evaluations * options.length), *shown, ratio]


def main() -> None:
    measurements = {measure.__name__: measure for measure in (cores, sleeping, uneven, tail, peer)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurements", nargs="+", choices=measurements)
    parser.add_argument("--ranks", type=int, nargs="+", help="default: each measurement's own")
    parser.add_argument("--sampler", default="auto")
    parser.add_argument("--problem", choices=PROBLEMS, default="modes10", metavar="NAME", help="default: modes10")
    parser.add_argument("--length", type=float, default=1, help="multiplies the evaluations of every job")
    parser.add_argument("--likelihoods", type=int, metavar="N", help="for `cores`: only the first N")
    parser.add_argument("--seeds", type=int, default=1, help="for `peer`")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one job")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # so that the job under way is ended too
    for name in options.measurements:
        header, *rows = measurements[name](options)
        print(markdown(header, rows, labels=1), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
