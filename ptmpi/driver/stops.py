"""When a run is finished."""

from dataclasses import asdict, dataclass
from math import ceil, inf, sqrt

from ptmpi.analysis.verdict import Verdict
from ptmpi.core.layout import Layout
from ptmpi.core.parts import Goal
from ptmpi.driver.options import RunOptions

DEFAULT_ESS = 4000
# A run that stops by `ess` alone gives up after this many evaluations, or this many a parameter if that is more.
EVALUATION_CAP = 20_000_000
EVALUATION_CAP_PER_PARAMETER = 500_000
FIRST_CHECK_SCANS = 64
# The verdict goes by the least of many noisy sizes, so an effective size takes about this many times its draws.
ESS_MARGIN = 1.5
# Few looks, each a good way on, leave little chance of stopping on a lucky estimate.
LEAST_GROWTH, MOST_GROWTH = 1.2, 2.5
LADDER_METHODS = {"stepping_stone", "thermodynamic"}
STUCK_SCANS = 1000


@dataclass(frozen=True)
class Stops:
    draws: int | None
    ess: float | None
    max_evaluations: int | None

    @classmethod
    def of(cls, options: RunOptions, ndim: int) -> "Stops":
        if options.draws or options.max_evaluations:
            return cls(options.draws, options.ess, options.max_evaluations)
        return cls(None, options.ess or DEFAULT_ESS, max(EVALUATION_CAP, EVALUATION_CAP_PER_PARAMETER * ndim))

    def as_dict(self) -> dict[str, float | None]:
        return asdict(self)

    def goal(self, options: RunOptions) -> Goal:
        hot_chains = options.keep_hot or not LADDER_METHODS.isdisjoint(options.evidence)
        draws = float(self.draws or inf) * options.thin
        return Goal(float(self.max_evaluations or inf), float(self.ess or inf), draws, hot_chains)

    def kept_scans(self, layout: Layout) -> float:
        """The most that `draws` allows."""
        return ceil(self.draws / layout.cold_walkers) if self.draws else inf

    def reached(self, draws: int, evaluations: int) -> str | None:
        """The stop that counts alone can tell."""
        if self.draws and draws >= self.draws:
            return "draws"
        if self.max_evaluations and evaluations >= self.max_evaluations and draws:
            return "max_evaluations"
        return None

    def judged(self, verdict: Verdict, kept_scans: int) -> str | None:
        """The stop that a verdict tells. A run does not go on for the sake of a fault that no more draws can mend."""
        if verdict.converged or (verdict.incurable and verdict.ess >= (self.ess or inf)):
            return "ess"
        return "lack of movement" if verdict.ess == 0 and kept_scans >= STUCK_SCANS else None

    def first_check(self, layout: Layout) -> int:
        """The kept scan at which to ask first whether `ess` is reached."""
        return max(FIRST_CHECK_SCANS, ceil(ESS_MARGIN * (self.ess or 0) / (layout.cold_walkers * layout.replicas)))

    @staticmethod
    def next_check(kept_scans: int, shortfall: float | None) -> int:
        """`shortfall` is the factor by which the effective sample size is too small, if that is a stop.

        Where one long stay of a walker has lowered that size, it grows as the square of the run's length.
        """
        growth = MOST_GROWTH if shortfall is None else min(LEAST_GROWTH * sqrt(shortfall), MOST_GROWTH)
        return ceil(kept_scans * growth)
