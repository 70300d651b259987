"""How long each round of warm-up is, and when warm-up ends. No clock is read, so that runs repeat."""

from dataclasses import dataclass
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


@dataclass(eq=False)
class Schedule(Part):
    """Rounds that grow geometrically until the tuners have settled, then a stretch with all tuning frozen."""

    first_round: int = 25
    growth: float = 1.3
    least_scans: int = 1000
    least_scans_per_parameter: int = 100
    most_scans: int = 200_000
    frozen_share: float = 0.1

    def prepare(self, setup: Setup) -> None:
        least = self.least_scans + self.least_scans_per_parameter * setup.model.ndim
        self.state.update(rounds=0, least=least, cut_short=False, before=setup.evaluations())

    def restart(self, setup: Setup) -> None:
        """Warm-up is taken up again."""
        self.prepare(setup)

    @property
    def cut_short(self) -> bool:
        return self.state.get("cut_short", False)

    def next_round(self, setup: Setup, tuners: list[Tuner], scans: int, last_cost: int, warmup: int | None) -> Round:
        """What follows `scans` scans of warm-up, the latest round of which took `last_cost` evaluations."""
        budget, length = setup.goal.evaluations, round(self.first_round * self.growth ** self.state["rounds"])
        if warmup is None:
            long_enough = scans >= self.state["least"]
            wanted = 0 if long_enough and all(tuner.settled for tuner in tuners) else length
            adequate = long_enough and all(tuner.adequate for tuner in tuners)
            frozen = max(1, round(self.frozen_share * scans))
        else:
            frozen = -(-warmup // 10)
            left = warmup - frozen - scans
            wanted, adequate = left if left < 1.5 * length else length, False
        # A round much shorter than the last would make the tuning worse.
        before = self.state["before"]
        tuned, warm = (before + share * (budget - before) for share in (TUNING_SHARE, WARMUP_SHARE))
        affordable = tuned - setup.evaluations() > 0.4 * last_cost
        if wanted > 0 and affordable and (warmup is not None or scans < max(self.most_scans, self.state["least"])):
            self.state["rounds"] += 1
            return Round(wanted, tuned, tuning=True)
        self.state["cut_short"] = wanted > 0 and not adequate
        return Round(frozen, warm, tuning=False)
