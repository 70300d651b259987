"""All that a run must remember: a core that every later version can continue from, and the state of adaptation."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Goal
from ptmpi.driver.counts import ChainCounts
from ptmpi.driver.origin import Origin
from ptmpi.evaluation.faults import Faults

Phase = Literal["search", "warmup", "sampling"]


class Paused(Exception):
    """The job must checkpoint and leave. Every rank raises it at the same point of the run."""


@dataclass
class Counters:
    scans: int = 0
    evaluations: int = 0
    # Of these, the ones that made the draws of the result.
    sampled_scans: int = 0
    sampling_evaluations: int = 0

    def can_sample_again(self, budget: float) -> bool:
        return budget - self.evaluations >= self.sampling_evaluations


@dataclass
class Round:
    """The scans between two decisions of rank 0: a round of warm-up, or sampling up to the next check."""

    first_scan: int = 0
    end_scan: int = 0
    # It ends early once the run has made this many evaluations, but not before `least_scan`.
    end_evaluations: float = np.inf
    least_scan: int = 0
    # Whether tuners act on it, and how many snapshots of the walkers they want at most.
    tuning: bool = False
    snapshots: int = 0
    # Made in it so far.
    evaluations: int = 0

    def is_over(self, counters: Counters) -> bool:
        is_spent = counters.evaluations >= self.end_evaluations and counters.scans >= self.least_scan
        return is_spent or counters.scans >= self.end_scan


@dataclass
class Adaptation:
    """With the states of the sampler's parts, this is what another version of ptmpi drops and works out again."""

    goal: Goal
    # The evaluations that were made before this version took the run up.
    earlier_evaluations: int = 0
    # The scan at which warm-up was last taken up, and the rounds of warm-up in all.
    first_scan: int = 0
    rounds: int = 0
    # Where the walkers are to start, until the sampler has been built.
    origin: Origin | None = None
    is_built: bool = False
    # Snapshots of all walkers in the latest round.
    history: list[np.ndarray] = field(default_factory=list)
    goal_has_changed: bool = False


@dataclass
class RunState:
    """Every rank keeps the first group of fields up to date, and rank 0 the rest."""

    seed: int = 0
    phase: Phase = "search"
    counters: Counters = field(default_factory=Counters)
    round: Round = field(default_factory=Round)
    # There are no chains until the first search is over.
    layout: Layout = field(default_factory=lambda: Layout(0, 1))
    betas: np.ndarray = field(default_factory=lambda: np.ones(1))
    # The table of all walkers, as it was last gathered or as it is to be handed out.
    walkers: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    # The names of the sampler's statistics that are stored with each draw.
    notes: list[str] = field(default_factory=list)

    # Of the present round of warm-up, and of all the scans that made the result.
    round_counts: ChainCounts | None = None
    sampling_counts: ChainCounts | None = None
    # The number of kept scans at which the next check is due.
    next_check: int = 0
    warmup_cut_short: bool = False
    faults: Faults = field(default_factory=Faults)
    logged_nans: int = 0
    warnings: list[str] = field(default_factory=list)
    # None if another version wrote the checkpoint, until the sampler is needed again.
    adaptation: Adaptation | None = None

    @property
    def counts(self) -> ChainCounts:
        """Those that a scan adds to now."""
        counts = self.sampling_counts if self.phase == "sampling" else self.round_counts
        assert counts is not None
        return counts

    def shared(self) -> dict[str, object]:
        names = "seed", "phase", "counters", "round", "layout", "betas", "walkers", "notes"
        return {name: getattr(self, name) for name in names}

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
