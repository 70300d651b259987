"""A live bar on a terminal; in a batch log, plain flushed lines."""

import sys
from datetime import timedelta
from itertools import groupby
from time import monotonic
from typing import Any

from ptmpi.core.layout import Layout
from ptmpi.driver.position import Position
from ptmpi.ranks import Ownership

BAR_SECONDS = 0.2
FIRST_LINE_SECONDS, LONGEST_LINE_SECONDS = 5.0, 300.0
SHOWN_RANKS = 32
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
    def __init__(self, enabled: bool) -> None:
        # A windowed program has no standard error.
        self._enabled = enabled = enabled and sys.stderr is not None
        self._bar: Any = None
        self._interval = BAR_SECONDS if enabled and sys.stderr.isatty() else FIRST_LINE_SECONDS
        self._due = monotonic() + self._interval if enabled else float("inf")
        # The time, evaluations and share done from which rates are measured.
        self._since: tuple[float, int, float] | None = None
        self._announced: Layout | None = None

    def say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(text, markup=False, highlight=False, emoji=False)
        elif self._enabled:
            print(text, file=sys.stderr, flush=True)

    def announce(self, position: Position, ranks: int) -> None:
        """Say who owns what: at the start, and again if warm-up has changed the ladder."""
        layout = position.layout
        if self._announced is None or (layout != self._announced and not position.tuning):
            cold = f", {layout.cold_walkers} cold walkers each" if layout.cold_walkers > 1 else ""
            sizes = f"Chains: {layout.chains}; replicas: {layout.replicas}{cold}; ranks: {ranks}"
            self.say("\n".join([sizes, *describe_ownership(layout, ranks)]))
            self._announced = layout

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._due

    def restart(self, position: Position, done: float) -> None:
        self._since = monotonic(), position.evaluations, done

    def show(self, position: Position, done: float, acceptance: float | None = None) -> None:
        """`done` is the share of the round, or of sampling, that is over."""
        now = monotonic()
        then, evaluations, done_then = self._since or (now - self._interval, 0, 0.0)
        stage = "search" if position.between_rounds else "sampling" if position.sampling else f"round {position.round}"
        text = f"{position.evaluations:,} evaluations, {(position.evaluations - evaluations) / (now - then):,.0f}/s"
        if acceptance is not None:
            text += f", {acceptance:.0%} accepted"
        if done > done_then and (left := (now - then) * max(0, 1 - done) / (done - done_then)) < LONGEST_FORECAST:
            text += f", {timedelta(seconds=round(left))} left"
        if sys.stderr.isatty():
            self._draw(stage, text, done)
        else:
            self.say(f"{stage}: {min(done, 1):.0%}, scan {position.scan:,}, {text}")
            self._interval = min(1.25 * self._interval, LONGEST_LINE_SECONDS)
        self._due = now + self._interval

    def _draw(self, stage: str, text: str, done: float) -> None:
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            columns = "{task.description}", progress.BarColumn(20), "{task.fields[text]}"
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
            self._bar.add_task(stage, total=1, text=text)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=stage, completed=done, text=text, refresh=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
