"""What the search knows so far, and the rules that say whether that is enough."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.search.bfgs import Climbs
from ptmpi.search.draws import Draws
from ptmpi.search.funnels import Funnel
from ptmpi.search.objective import Objective
from ptmpi.search.optima import WEIGHTY_SHARE, Optima, capacity
from ptmpi.search.rays import Rays
from ptmpi.search.surprise import Surprise

# A region of 1e-4 of the prior holds one of this many draws 19 times in 20.
PRIOR_DRAWS = 30_000
# Where the landscape is rugged, stepped or flat, the search takes this many times as many points.
ROUGH_FACTOR = 5
# Noise above this many nats is rounding or simulation. Less comes from floating point, or a solver's tolerance.
ROUGH_NOISE = 1e-3
# The search goes on for this many times as long as it took to find its latest mode.
PATIENCE = 2
# A mode that was reached this often says that others of its size would have been reached too.
ARRIVALS = 3
# The share of the posterior that modes with fewer arrivals may hold.
UNSEEN_MASS = 0.02
# Of this many peaks of noise, half lie within a nat of the highest less than once in a thousand times.
LEVEL_OPTIMA = 32


@dataclass
class Stage:
    """A set of cheap points, from which batches of climbs start."""

    size: int
    lines: Draws
    # The climbs that were started before it.
    started_before: int
    # Drawn once the lines have been read.
    scattered: Draws | None = None
    surprise: Surprise | None = None
    # The optima that had been found when its latest batch of climbs began.
    optima_at_batch: int = -1
    rays: Rays = field(default_factory=Rays)


@dataclass
class SearchFindings:
    prior_centre: np.ndarray
    prior_spread: np.ndarray
    # The table of unselected prior draws at which the likelihood is finite.
    survey: np.ndarray
    symmetries: np.ndarray
    optima: Optima
    # By parameter: whether lines along it were flat, and the typical log density on those that were rugged, or NaN.
    flat: np.ndarray
    rugged_level: np.ndarray
    flat_prior: bool = False
    noise: float = 0.0
    funnels: list[Funnel] = field(default_factory=list)

    # For a bare log posterior: by parameter, how far its reference has been widened, and in how many steps.
    widening: np.ndarray | float = 1.0
    widenings: int = 0
    # The highest point at which a climb diverged, reparameterised.
    diverged_at: np.ndarray = field(default_factory=lambda: np.empty(0))
    diverged_value: float = -np.inf

    busy: bool = True
    climbs: Climbs | None = None
    latest_batch: int = 0
    stage: Stage | None = None
    stages: int = 0

    # Likelihood calls: all, those for climbs, and about those for climbs from points that the sampler handed over.
    calls: int = 0
    climb_calls: int = 0
    late_calls: float = 0.0
    # Cheap points: all, those from the prior, and as many as there were when a mode above UNSEEN_MASS was last found.
    points: int = 0
    prior_draws: int = 0
    points_at_news: int = 0
    # Those on rays.
    ray_points: int = 0
    # As many as it takes for lines to meet the narrowest peaks of rugged parameters.
    resolving_points: int = 0
    # Prior draws, each counted by the chance that it would have led to a climb had it lain in a narrow mode.
    effective_draws: float = 0.0
    # Climbs: all, and those up to the one that found the latest mode above UNSEEN_MASS.
    started: int = 0
    started_at_news: int = 0
    stalled: int = 0
    diverged: int = 0
    # Optima ever added, and weighty ones.
    numbered: int = 0
    discoveries: int = 0

    @classmethod
    def none(cls, objective: Objective, survey: np.ndarray, symmetries: np.ndarray) -> "SearchFindings":
        ndim, prior = objective.model.ndim, (objective.prior_centre, objective.prior_spread)
        return cls(
            *prior, survey, symmetries, Optima.none(objective.model), np.zeros(ndim, bool), np.full(ndim, np.nan)
        )

    @property
    def rugged(self) -> np.ndarray:
        return ~np.isnan(self.rugged_level)

    @property
    def rough(self) -> list[str]:
        """What has been seen that hides modes from an optimiser."""
        seen = {
            "ruggedness": self.rugged.any(),
            "steps or noise": self.noise > ROUGH_NOISE,
            "flat ground": self.flat.any() or self.flat_prior,
        }
        return [name for name, found in seen.items() if found]

    @property
    def required_points(self) -> int:
        if not self.rough:
            return PRIOR_DRAWS
        if self.rough == ["flat ground"] and not self.flat_prior:
            # A point tries all F flat parameters at once. So each still gets √F times the points of lines of its own.
            return int(PRIOR_DRAWS * (1 + (ROUGH_FACTOR - 1) / np.sqrt(self.flat.sum())))
        # Among very many peaks, the best so far stands only once as much search again has not beaten it.
        patience = PATIENCE * self.points_at_news if self.rugged.any() and not self.crowded else 0
        return max(ROUGH_FACTOR * PRIOR_DRAWS, self.resolving_points, patience)

    @property
    def owed_points(self) -> int:
        return max(0, PRIOR_DRAWS - self.prior_draws, self.required_points - self.points)

    @property
    def weighty_modes(self) -> int:
        """Not counting label-switched copies."""
        return len(np.unique(self.optima.number[self.optima.weighty()]))

    @property
    def unconfirmed(self) -> np.ndarray:
        """Which optima are weighty, and have too few arrivals."""
        return self.optima.weighty() & (self.optima.arrivals < ARRIVALS)

    @property
    def confirmed(self) -> bool:
        """The mass of modes that were seldom reached estimates that of modes never reached (Good 1953)."""
        optima = self.optima
        return bool(optima.shares()[optima.converged & (optima.arrivals >= ARRIVALS)].sum() > 1 - UNSEEN_MASS)

    @property
    def unseen_mass(self) -> float:
        """Good's estimate: the share of the modes that were reached once. It holds only for confirmed findings."""
        return float(self.optima.shares()[self.optima.arrivals <= 1].sum()) if self.confirmed else 0.0

    @property
    def crowded(self) -> bool:
        """Whether there are more like optima than can be listed, as along a curved ridge or on a lattice."""
        optima = self.optima
        full = len(optima) >= capacity(optima.mean.shape[1]) and optima.shares().min() > WEIGHTY_SHARE**2
        return bool(full or self.level)

    @property
    def level(self) -> bool:
        """Whether a rugged landscape's peaks are of one height, so that they are no noise about a higher one."""
        heights = self.optima.log_likelihood[self.optima.distinct()]
        return bool(self.rugged.any() and len(heights) >= LEVEL_OPTIMA and np.median(heights) > heights.max() - 1)

    @property
    def inconclusive(self) -> bool:
        """Whether the modes are unconfirmed, and more climbs would not change that."""
        # A rugged landscape is crowded with low peaks until a high one is found, so there it takes longer to tell.
        crowded = self.level or (
            self.crowded and self.points >= bool(self.rugged.any()) * ROUGH_FACTOR**2 * PRIOR_DRAWS
        )
        # The place where a climb stalled may seem heavy, but it is no peak, and arrivals there confirm nothing.
        shares, converged, often = self.optima.shares(), self.optima.converged, self.optima.arrivals >= ARRIVALS
        awaited, stalling = shares[converged & ~often].sum(), shares[~converged & often].sum()
        failing = awaited < UNSEEN_MASS or stalling > UNSEEN_MASS or 2 * (self.stalled + self.diverged) > self.started
        return not self.confirmed and (crowded or bool(failing))

    @property
    def complete(self) -> bool:
        return not self.owed_points and (self.confirmed or self.inconclusive)
