"""The search goes in stages: lines through the known modes, then scattered points, then climbs from the best."""

from dataclasses import dataclass

import numpy as np

from ptmpi.search import draws, starts
from ptmpi.search.budget import LEAST_STARTS, POINTS_SHARE, SearchBudget
from ptmpi.search.choosing import Choosing
from ptmpi.search.draws import LINE_POINTS, PARENTS, Draws
from ptmpi.search.findings import PRIOR_DRAWS, SearchFindings, Stage
from ptmpi.search.objective import Objective
from ptmpi.search.optima import tolerance
from ptmpi.search.rays import TRIAL_RAYS
from ptmpi.search.surprise import BIN_POINTS

# A stage's points stay in memory and in checkpoints until its climbs are over.
STAGE_VALUES = 2**21
# Of a stage's points: at most for a line or two along every parameter, and likewise for draws that are not the prior's.
SIDE_SHARE = 0.06
# Once the prior has had its required draws, this share goes to lines along flat or rugged parameters.
LATER_SHARE = 0.75
# Rays test this share of the draws while one mode is known, and all once there are several: there may well be more.
FEW_RAYS = 1 / 8
# Lines along a rugged parameter must put this many points on a narrow peak. Most miss it in the other parameters.
POINTS_ON_A_PEAK = 40


@dataclass
class Stages:
    state: SearchFindings
    objective: Objective
    budget: SearchBudget

    def next_size(self) -> int:
        """0 if no further stage is wanted, or if it could not be paid for along with its climbs."""
        state, budget = self.state, self.budget
        if not budget.thorough:
            wanted: float = LEAST_STARTS * BIN_POINTS
        elif not state.complete:
            wanted = np.inf if state.owed_points > PRIOR_DRAWS / 2 or not state.confirmed else 2 * state.owed_points
        elif (wanted := budget.optional_points) < PRIOR_DRAWS / 4:
            return 0
        most = min((1 + 3 * SIDE_SHARE) * PRIOR_DRAWS, STAGE_VALUES / self.objective.model.ndim)
        for_climbs = min(budget.allowance / 2, budget.batch_size * budget.cost_of_climb)
        if budget.favours_climbs:
            for_climbs = max(for_climbs, budget.allowance - LEAST_STARTS * BIN_POINTS)
        size = min(max(wanted, BIN_POINTS), most, budget.allowance - for_climbs)
        return int(size) if size >= LINE_POINTS and budget.affordable_starts else 0

    def begin(self, size: int) -> Stage:
        state, ndim = self.state, self.objective.model.ndim
        state.stages += 1
        rng, suspect = self._random("lines"), np.flatnonzero(state.rugged | state.flat)
        columns = np.resize(rng.permutation(ndim), min(2 * ndim, int(SIDE_SHARE * size / LINE_POINTS)))
        if len(suspect) and state.prior_draws >= PRIOR_DRAWS:
            columns = np.append(columns, np.resize(rng.permutation(suspect), int(LATER_SHARE * size / LINE_POINTS)))
        lines = draws.lines(columns if len(state.optima) else columns[:0], state.optima, self.objective, rng)
        if self._shared_columns.any():
            draws.redraw_together(lines, self._shared_columns, self.objective, rng)
        return Stage(size, lines, state.started)

    @property
    def _shared_columns(self) -> np.ndarray:
        """Flat parameters share their lines, if there are several: a change in any of them will show."""
        flat = self.state.flat & ~self.state.rugged
        return flat & (flat.sum() > 1)

    def read_lines(self, lines: Draws) -> None:
        state = self.state
        levels = np.median(lines.log_density.reshape(-1, LINE_POINTS), axis=1)
        # From a mode in which those parameters do matter, a shared line is a jumble.
        rugged = starts.rugged_lines(lines, state.noise) & np.isfinite(levels) & ~self._shared_columns[lines.column]
        for column in np.unique(lines.column[rugged]):
            state.rugged_level[column] = np.median(levels[rugged & (lines.column == column)])
        # A light mode is often one in which some parameter has lost its effect.
        weighty = np.isin(lines.parent[::LINE_POINTS], state.optima.number[state.optima.weighty()])
        state.flat[lines.column[weighty & starts.flat_lines(lines, self.objective)]] = True
        state.points += len(lines.x)

    def scatter(self, stage: Stage) -> Draws:
        state = self.state
        # The lines may have shown that a complete search is out of reach, which lowers the allowance.
        count = max(LINE_POINTS, min(stage.size - len(stage.lines.x), self.next_size()))
        if owed := max(0, PRIOR_DRAWS - state.prior_draws):
            from_prior = min(owed, int(count / (1 + SIDE_SHARE)))
            others = int(SIDE_SHARE * from_prior)
        else:
            others = count // 2
            from_prior = count - others
        state.points, state.prior_draws = state.points + from_prior + others, state.prior_draws + from_prior
        return draws.scattered(from_prior, others, state.optima, self.objective, self._random("scattered"))

    def lay_rays(self, stage: Stage, scattered: Draws) -> bool:
        """Test the draws against one more mode, if its quadratic cannot tell which are its own. Returns if it does."""
        state, optima, rays = self.state, self.state.optima, stage.rays
        rays.finish(scattered)
        # A budget too small for the required points is better spent on starts by chance, which find the large modes.
        if not (self.budget.affords_points and self.choosing(stage, scattered).is_poorly_predicted):
            return False
        rows = optima.distinct()[:PARENTS]
        # Modes of one height come from a symmetry, and are no sign of further kinds. A bound can cost one a nat.
        several = np.ptp(optima.log_likelihood[optima.weighty()]) > 1 + tolerance(state.noise)
        # Until climbs have tried the draws, it may be unknown normal modes that spoil the predictions.
        share = 1 if several and state.started > stage.started_before else FEW_RAYS / len(rows)
        affordable = min(POINTS_SHARE * self.budget.whole - state.ray_points, self.budget.allowance / 2) / 2
        wanted = max(TRIAL_RAYS, share * scattered.from_prior) if rays.serve() else TRIAL_RAYS
        count = int(max(0, min(wanted, scattered.from_prior, affordable)))
        # The mode that was reached most often will explain the most draws.
        for row in rows[np.argsort(-optima.arrivals[rows], kind="stable")]:
            rays.begin(scattered, count, optima.take(optima.number == optima.number[row]), self.objective)
            if rays.points:
                state.ray_points += len(rays.points.x)
                state.points += len(rays.points.x)
                return True
        return False

    def choosing(self, stage: Stage, scattered: Draws) -> Choosing:
        return Choosing(self.state, self.objective, self.budget, stage, scattered)

    def close(self, stage: Stage, scattered: Draws) -> None:
        """Note what the stage has shown, now that its climbs are over."""
        state = self.state
        state.flat_prior |= starts.is_flat(scattered, self.objective)
        state.effective_draws += self.choosing(stage, scattered).effective_draws(self._random("detection"))
        if state.optima.converged.any() and state.rugged.any():
            suspects = np.count_nonzero(state.rugged | state.flat)
            state.resolving_points = int(suspects * POINTS_ON_A_PEAK / LATER_SHARE / self._narrow_peak_share())
        state.stage = None

    def _narrow_peak_share(self) -> float:
        """The share of a rugged parameter's prior on which a narrow peak rises above the usual level of its lines.

        Light peaks count as much as heavy ones: they show how small basins get where no heavy peak is known. The
        place where a climb stalled does not, since its width is only that of the last step.
        """
        state, optima = self.state, self.state.optima.take(self.state.optima.converged)
        optima = optima.take(optima.distinct())
        prior = np.sort(self.objective.space.forward(self.objective.prior_draws)[0], axis=0)
        levels, shares = np.linspace(0, 1, 21), []
        steepness = np.array([optima.factor(row).inverse().deviations() for row in range(len(optima))])
        for column in np.flatnonzero(state.rugged & ~self.objective.model.integer):
            width = state.prior_spread[column] / steepness[:, column]
            heights = optima.log_likelihood + optima.log_prior - state.rugged_level[column]
            edges = np.quantile(prior[:, column], levels)
            density = levels[1] / np.diff(edges)[np.searchsorted(edges[1:-1], optima.mean[:, column])]
            if (heights > 0).any():
                shares.append(np.quantile((2 * width * np.sqrt(2 * heights.max()) * density)[heights > 0], 0.25))
        return float(min(shares, default=1))

    def _random(self, purpose: str) -> np.random.Generator:
        return self.budget.setup.random.independent("search", purpose, self.state.stages)
