"""Compare ptmpi with other samplers on posteriors with known answers.

Each finished run is added to the results file, and only missing runs are made. The table shows all
that the file holds on the chosen problems. A tempering peer tries three settings on seed 1, and
takes the best to the other seeds. A peer that does not finish seed 1 gets no more.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from peers import PEERS
from problems import PROBLEMS, SUITES
from runs import WITHDRAWN, Run, append_result, best_setting, measure, read_results
from table import rows_of, tables

DEFAULT_SAMPLERS = ["ptmpi", "ptemcee", "eryn", "reddemcee", "nautilus", "pocomc"]


def budget(text: str) -> int | None:
    return None if text == "none" else int(float(text))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, samplers = parser.add_argument, ["ptmpi", *PEERS]
    add("--problems", nargs="+", choices=[*SUITES, *PROBLEMS], default=["standard", "held-out"])
    add("--samplers", nargs="*", choices=samplers, default=DEFAULT_SAMPLERS, help="those to run; none: only print")
    add("--ptmpi-sampler", default="auto", metavar="NAME", help="default: auto")
    add("--seeds", type=int, default=5, metavar="N", help="run seeds 1 to N (default: 5)")
    add("--budget", type=budget, default=0, help="ptmpi's evaluations, or 'none' for its default stop")
    add("--peer-budget", type=budget, default=0, help="the default of both is the problem's own, mostly 2e6")
    add("--peer-seconds", type=float, default=150, help="CPU time allowed to one run of a peer (default: 150)")
    add("--jobs", type=int, default=1, help="runs at a time, each on one thread")
    add("--redo", nargs="+", choices=samplers, default=[], help="first drop their runs on these problems and budget")
    add("--results", type=Path, default=Path(__file__).with_name("results.jsonl"))
    options = parser.parse_args()
    options.problems = [name for choice in options.problems for name in SUITES.get(choice, [choice])]
    return options


def budget_of(sampler: str, problem: str, options: argparse.Namespace) -> int | None:
    if sampler == "ptmpi":
        return options.budget if options.budget != 0 else PROBLEMS[problem]().budget
    return None if PEERS[sampler].stops_itself else options.peer_budget or PROBLEMS[problem]().budget


def withdraw(options: argparse.Namespace) -> None:
    for run in read_results(options.results):
        chosen = run.sampler in options.redo and run.problem in options.problems
        if chosen and run.budget == budget_of(run.sampler, run.problem, options):
            append_result(options.results, run, {"status": WITHDRAWN})


def missing_runs(seeds: range, options: argparse.Namespace) -> list[Run]:
    results, runs = read_results(options.results), []
    for problem in options.problems:
        for sampler in options.samplers:
            budget = budget_of(sampler, problem, options)
            if sampler == "ptmpi":
                settings = [options.ptmpi_sampler]
            elif 1 in seeds:
                settings = PEERS[sampler].settings
            else:
                settings = {best_setting(results, problem, sampler, budget)} - {None}
            runs += [Run(problem, sampler, setting, budget, seed) for setting in settings for seed in seeds]
    return sorted((run for run in runs if run not in results), key=lambda run: run.seed)


def make(runs: list[Run], options: argparse.Namespace) -> None:
    """Each run gets a fresh process with one thread, so that none inherits another's memory or patches."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["scipy.stats"])
    pool = ProcessPoolExecutor(options.jobs, context, max_tasks_per_child=1)
    try:
        started = {pool.submit(measure, run, options.peer_seconds): run for run in runs}
        for count, future in enumerate(as_completed(started), 1):
            run, record = started[future], future.result()
            append_result(options.results, run, record)
            ess = f", true ESS {1 / record['squared_error']:,.0f}" if "squared_error" in record else ""
            name = f"{run.problem}, {run.sampler} {run.setting}".strip()
            outcome = f"{record['status']}, {record['seconds']:.1f} s{ess}"
            print(f"{count}/{len(runs)} {name}, seed {run.seed}: {outcome}", file=sys.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> None:
    options = parse_options()
    withdraw(options)
    for seeds in (range(1, 2), range(2, options.seeds + 1)):
        make(missing_runs(seeds, options), options)
    results, rows = read_results(options.results), []
    for problem in options.problems:
        budgets = {sampler: budget_of(sampler, problem, options) for sampler in ["ptmpi", *PEERS]}
        rows += rows_of(results, problem, budgets)
    print(tables(rows))


if __name__ == "__main__":
    main()
