"""The fields of `RunInfo.search`: how far `auto` has searched for modes, and what it has found."""

from dataclasses import dataclass, replace
from typing import Any

# Below this acceptance rate, independent draws cannot weigh the modes that were found, and the ladder must.
POOR_ACCEPTANCE = 0.1


@dataclass(frozen=True)
class ProvisionalMode:
    """By Laplace's approximation, before any draw. `peak` and `sd` follow `RunInfo.point_names`."""

    weight: float
    peak: list[float]
    sd: list[float]


@dataclass(frozen=True)
class SearchRecord:
    # Whether the user asked for a climb from `start` alone.
    local: bool
    complete: bool
    # Whether climbs could not vouch for the modes, so that round trips of the ladder must.
    needs_ladder: bool
    # If the search is not complete: whether it lacks cheap points, or else only arrivals at its modes.
    lacks_points: bool
    # What it has seen that hides modes, in words.
    rough: list[str]
    calls: int
    prior_draws: int
    climbs: int
    optima: int
    weighty_modes: int
    # Shares of the prior. A mode would have been found 19 times in 20 if it were the highest thing on `bound`,
    # or if it rose above nearly all other draws on `prominent_bound`.
    bound: float
    prominent_bound: float
    # A value of max_evaluations at which an incomplete search goes on.
    budget_needed: int
    # The heaviest.
    modes: list[ProvisionalMode]
    # An estimate of the posterior's share in light modes that were never reached.
    unseen_mass: float = 0.0
    # With components, `bound` is a share of one component's prior, and this is that for the ordinary parameters.
    ordinary_bound: float = 0.0

    @classmethod
    def read(cls, stored: dict[str, Any] | None) -> "SearchRecord | None":
        """None for a run that kept no record: one of another sampler, or of format 1."""
        if not stored:
            return None
        return replace(cls(**stored), modes=[ProvisionalMode(**mode) for mode in stored["modes"]])
