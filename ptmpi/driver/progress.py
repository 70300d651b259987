"""A live bar on a terminal; in a batch log, plain flushed lines."""

import sys
from datetime import timedelta
from itertools import groupby
from time import monotonic, process_time
from typing import Any

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.state import RunState
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.ranks import Ownership, threads

BAR_SECONDS = 0.2
FIRST_LINE_SECONDS, LONGEST_LINE_SECONDS = 5.0, 300.0
SHOWN_RANKS = 32
# More processes are suggested once a run has spent this long in a likelihood whose batches take at least so long.
SLOW_RUN_SECONDS, SLOW_BATCH_SECONDS = 10.0, 0.002
# A stop that is further off than this was set never to be reached.
LONGEST_FORECAST = timedelta(days=3650).total_seconds()


def describe_ownership(layout: Layout, ranks: int) -> list[str]:
    def span(word: str, first: int, last: int) -> str:
        return f"{word} {first}" if first == last else f"{word}s {first}-{last}"

    ownership = Ownership(layout.walkers, ranks)
    shares = [layout.chain[ownership.of(rank)] for rank in range(ranks)]
    chains = [span("chain", share[0], share[-1]) if len(share) else "no chain" for share in shares]
    lines = []
    for owned, group in groupby(range(ranks), key=chains.__getitem__):
        members = list(group)
        walkers = sum(len(shares[rank]) for rank in members)
        lines.append(f"  {span('rank', members[0], members[-1])}: {owned} ({walkers:,} walker{'s' * (walkers != 1)})")
    return lines if len(lines) <= SHOWN_RANKS else [*lines[: SHOWN_RANKS - 2], "  ...", lines[-1]]


class Progress:
    def __init__(self, enabled: bool, state: RunState, sampler: Sampler, evaluator: Evaluator) -> None:
        self._state, self._sampler, self._evaluator = state, sampler, evaluator
        # A windowed program has no standard error.
        self._enabled = enabled = enabled and sys.stderr is not None
        self._bar: Any = None
        self._interval = BAR_SECONDS if enabled and sys.stderr.isatty() else FIRST_LINE_SECONDS
        self._due = monotonic() + self._interval if enabled else float("inf")
        # The time, evaluations and share done from which rates are measured.
        self._since: tuple[float, int, float | None] = monotonic(), 0, None
        self._began, self._cpu_began = monotonic(), process_time()
        self._may_suggest = not evaluator.caller.ranks.launched and not evaluator.scheduler.workers.size
        self._announced: Layout | None = None

    def say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(text, markup=False, highlight=False, emoji=False)
        elif self._enabled:
            print(text, file=sys.stderr, flush=True)

    def announce(self, ranks: int) -> None:
        """Say who owns what: at the start, and again if warm-up has changed the ladder."""
        layout = self._state.layout
        if self._announced is None or (layout != self._announced and not self._state.round.tuning):
            cold = f", {layout.cold_walkers} cold walkers each" if layout.cold_walkers > 1 else ""
            sizes = f"Chains: {layout.chains}; replicas: {layout.replicas}{cold}; ranks: {ranks}"
            self.say("\n".join([sizes, *describe_ownership(layout, ranks)]))
            self._announced = layout

    def restart(self) -> None:
        self._since = monotonic(), self._state.counters.evaluations, self._share_done()

    def update(self, in_scans: bool = True, calls_ahead: int = 0) -> None:
        """Cheap unless a line is due."""
        if (now := monotonic()) < self._due:
            return
        state, (then, evaluations_then, done_then) = self._state, self._since
        evaluations, done = (
            state.counters.evaluations + calls_ahead,
            self._share_done(calls_ahead) if in_scans else None,
        )
        search, record = self._sampler.mode_search()
        stage = "search" if search.busy else "sampling" if state.phase == "sampling" else "warm-up"
        text = f"{evaluations:,} evaluations, {(evaluations - evaluations_then) / max(now - then, 1e-9):,.0f}/s"
        if record and (modes := record["weighty_modes"]):
            text += f", {modes:,} mode{'s' * (modes > 1)} found"
        if in_scans and not np.isnan(acceptance := state.counts.chain_rates()[0][0]):
            text += f", {acceptance:.0%} accepted"
        if done is not None and done_then is not None and done > done_then:
            left = (now - then) * max(0, 1 - done) / (done - done_then)
            text += f", {timedelta(seconds=round(left))} left" if left < LONGEST_FORECAST else ""
        if sys.stderr.isatty():
            self._draw(stage, text, done)
        else:
            self.say(f"{stage}: scan {state.counters.scans:,}, {text}")
            self._interval = min(1.25 * self._interval, LONGEST_LINE_SECONDS)
        self._suggest_processes(now)
        self._due = now + self._interval

    def _share_done(self, calls_ahead: int = 0) -> float | None:
        """Of sampling, where counts alone will end it. No one can say beforehand when a verdict will pass."""
        state, counters = self._state, self._state.counters
        if state.phase != "sampling" or not state.adaptation or np.isfinite((goal := state.adaptation.goal).ess):
            return None
        budget = max(1, goal.evaluations - counters.evaluations + counters.sampling_evaluations)
        draws = counters.sampled_scans * state.layout.cold_walkers
        return max(draws / goal.draws, (counters.sampling_evaluations + calls_ahead) / budget)

    def _suggest_processes(self, now: float) -> None:
        busy, wall = self._evaluator.caller.seconds, now - self._began
        is_slow = busy > max(SLOW_RUN_SECONDS, wall / 2, SLOW_BATCH_SECONDS * self._evaluator.batches)
        if self._may_suggest and is_slow:
            self._may_suggest, cores = False, len(threads.own_cores())
            # A likelihood with threads of its own may already use them.
            if process_time() - self._cpu_began < 0.6 * cores * wall and cores > 1:
                self.say(f"This run uses one of {cores} cores. With processes={cores} it gives the same draws sooner.")

    def _draw(self, stage: str, text: str, done: float | None) -> None:
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            columns = "{task.description}", progress.BarColumn(20), "{task.fields[text]}"
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
            self._bar.add_task(stage, total=1, text=text)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=stage, completed=done or 0, text=text, refresh=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
