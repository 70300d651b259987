"""How far a run has come. Every rank keeps the same copy."""

from dataclasses import dataclass

from ptmpi.core.layout import Layout
from ptmpi.storage.info import Stage


@dataclass
class Position:
    scan: int = 0
    evaluations: int = 0
    # The layout of the walkers; there are none until the first search is over.
    chains: int = 0
    replicas: int = 0
    cold_walkers: int = 1

    # The latest round of warm-up.
    round: int = 0
    round_start: int = 0
    round_end: int = 0
    round_cost: int = 0
    round_end_evaluations: float = 0.0
    tuning: bool = False
    between_rounds: bool = True

    # Set when warm-up ends.
    sampling: bool = False
    warmup_scans: int = 0
    warmup_evaluations: int = 0
    next_check: int = 0

    @property
    def layout(self) -> Layout:
        return Layout(self.chains, self.replicas, self.cold_walkers)

    @property
    def stage(self) -> Stage:
        return "sampling" if self.sampling else "warmup" if self.chains else "search"

    @property
    def sampled_scans(self) -> int:
        return self.scan - self.warmup_scans if self.sampling else 0

    @property
    def round_is_over(self) -> bool:
        return self.scan >= self.round_end or self.evaluations >= self.round_end_evaluations
