"""How long each round of warm-up is, and when warm-up ends. No clock is read, so that runs repeat."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ptmpi.core.parts import Part, Setup, Tuner

# Shares of the budget that the search has left, by which tuning, and then all of warm-up, must be over.
TUNING_SHARE = 0.47
WARMUP_SHARE = 0.5


class Round(NamedTuple):
    scans: int
    # The round ends early once the run has made this many evaluations.
    evaluations: float
    tuning: bool


@dataclass
class Rounds:
    # The calls that had been made when the rounds began.
    earlier: int = 0
    count: int = 0
    cut_short: bool = False


@dataclass(eq=False)
class Schedule(Part):
    """Rounds that grow geometrically until the tuners have settled, then a stretch with all tuning frozen."""

    first_round: int = 25
    growth: float = 1.3
    least_scans: int = 1000
    least_scans_per_parameter: int = 100
    most_scans: int = 200_000
    frozen_share: float = 0.1
    state: Rounds = field(init=False, repr=False)

    def prepare(self, setup: Setup) -> None:
        self.state = Rounds(setup.evaluations())

    def restart(self, setup: Setup) -> None:
        """Warm-up is taken up again."""
        self.prepare(setup)

    @property
    def cut_short(self) -> bool:
        return self.state.cut_short

    def next_round(self, setup: Setup, tuners: list[Tuner], scans: int, last_cost: int, warmup: int | None) -> Round:
        """What follows `scans` scans of warm-up, the latest round of which took `last_cost` evaluations."""
        state, least = self.state, self.least_scans + self.least_scans_per_parameter * setup.model.ndim
        length = round(self.first_round * self.growth**state.count)
        if warmup is None:
            wanted = 0 if scans >= least and all(tuner.settled for tuner in tuners) else length
            adequate = scans >= least and all(tuner.adequate for tuner in tuners)
            frozen = max(1, round(self.frozen_share * scans))
        else:
            frozen = -(-warmup // 10)
            left = warmup - frozen - scans
            wanted, adequate = left if left < 1.5 * length else length, False
        budget = setup.goal.evaluations - state.earlier
        tuning_limit = state.earlier + TUNING_SHARE * budget
        # A round much shorter than the last would make the tuning worse.
        affordable = tuning_limit - setup.evaluations() > 0.4 * last_cost
        if wanted > 0 and affordable and (warmup is not None or scans < max(self.most_scans, least)):
            state.count += 1
            return Round(wanted, tuning_limit, tuning=True)
        state.cut_short = wanted > 0 and not adequate
        return Round(frozen, state.earlier + WARMUP_SHARE * budget, tuning=False)
