"""How many calls the search may make, and how many points and climbs they pay for."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.search.curvature import hessian_cost
from ptmpi.search.findings import SearchFindings
from ptmpi.search.limited_memory import is_limited
from ptmpi.search.optima import MOST_VALUES

# Of a budget: the search's own share, and the most that the points which it requires may take on top of that.
SEARCH_SHARE, REQUIRED_SHARE = 0.25, 0.6
# Of a long run, for further points; and of a short one, for further climbs.
POINTS_SHARE = 0.1
# The budget that is assumed for a run that has none.
MOST_CALLS = 20_000_000
# A batch has this many starts divided by the number of parameters, since a climb's cost grows with that.
BATCH_PARAMETERS = 64
LEAST_STARTS, MOST_STARTS = 4, 256


@dataclass
class SearchBudget:
    state: SearchFindings
    setup: Setup
    # Whether the search aims to be complete. If not, it ends after `most_starts` climbs.
    thorough: bool
    most_starts: float

    @property
    def whole(self) -> float:
        return self.setup.goal.evaluations if np.isfinite(self.setup.goal.evaluations) else MOST_CALLS

    @property
    def affords_points(self) -> bool:
        """Whether all the required points are within reach."""
        return self.thorough and self.state.required_points <= REQUIRED_SHARE * self.whole

    @property
    def favours_climbs(self) -> bool:
        """A small budget that has met several modes is best spent on more: a lost one costs more than any precision."""
        return self.thorough and not (self.affords_points or self.state.rough) and self.state.weighty_modes > 1

    @property
    def allowance(self) -> float:
        """The calls still open to the search. A part of the required points is not worth more than its usual share."""
        share = SEARCH_SHARE + POINTS_SHARE * self.favours_climbs
        granted = share * self.whole + self.state.required_points * self.affords_points
        return min(granted - self.state.calls, self.whole - self.setup.evaluations())

    @property
    def optional_points(self) -> float:
        """More budget searches more. If a run stops by other rules, its length is known only as it grows."""
        goal, state = self.setup.goal, self.state
        length = goal.evaluations if np.isinf(min(goal.ess, goal.draws)) else self.setup.evaluations() - state.calls
        return POINTS_SHARE * length - state.points

    @property
    def batch_size(self) -> int:
        return int(np.clip(BATCH_PARAMETERS // self.setup.model.ndim, LEAST_STARTS, 4 * LEAST_STARTS))

    @property
    def cost_of_climb(self) -> float:
        """In calls, as measured. At first: BFGS takes about 2d + 15 steps, each with a gradient and two more calls."""
        state, model = self.state, self.setup.model
        guess = (2 * model.ndim + 15) * (3 if model.has_gradient else model.ndim + 3)
        # Those under way count as half done.
        made = state.started - len(state.climbs or ()) / 2
        return max(1, state.climb_calls / made) if made else guess

    @property
    def hessians_are_cheap(self) -> bool:
        """And whole, as a Newton step needs them."""
        return hessian_cost(self.setup.model) <= self.cost_of_climb and not is_limited(self.setup.model)

    @property
    def affordable_starts(self) -> int:
        # Each climb may hold a d by d matrix.
        room = min(MOST_STARTS, max(3, MOST_VALUES // 2 // self.setup.model.ndim**2))
        return int(max(0, min(self.allowance / self.cost_of_climb, room, self.most_starts - self.state.started)))
