"""How many climbs a stage makes, and from which of its points."""

from dataclasses import dataclass

import numpy as np

from ptmpi.search import starts
from ptmpi.search.budget import POINTS_SHARE, SearchBudget
from ptmpi.search.draws import LINE_POINTS, PARENTS, Draws, Starts
from ptmpi.search.findings import PATIENCE, SearchFindings, Stage
from ptmpi.search.objective import Objective
from ptmpi.search.optima import PREDICTING_MODES, Optima
from ptmpi.search.starts import Ranking
from ptmpi.search.surprise import Surprise

# While there is something to look for, a stage's climbs may cost this share of its points, or else of its rays.
CLIMB_SHARE, RAY_CLIMB_SHARE = 0.2, 0.5
# Where the known modes predict badly, each of the heaviest calls for this many starts. A batch may have as many.
STARTS_PER_MODE = 24
# The rankings that suit the known modes best get this many turns where each other gets one.
MAIN_TURNS = 3
# About this share of the climbs that start where a mode is the highest thing end on it.
CHANCE_OF_ARRIVAL = 0.7


@dataclass
class Choosing:
    state: SearchFindings
    objective: Objective
    budget: SearchBudget
    stage: Stage
    scattered: Draws

    @property
    def surprise(self) -> Surprise | None:
        state, stage = self.state, self.stage
        if len(state.optima) and not (stage.surprise and stage.surprise.optima == state.numbered):
            stage.surprise = Surprise.of(self.scattered, state.optima, state.numbered, self.objective)
        return stage.surprise

    @property
    def is_poorly_predicted(self) -> bool:
        """Whether the known modes are curved or skewed, so that surprise cannot tell which draws are their own."""
        # A rugged landscape has peaks everywhere, and lines are the way to them.
        return bool(self.budget.thorough and not self.state.rugged.any() and self.surprise and self.surprise.is_poor)

    def next_starts(self) -> Starts | None:
        count = min(self._wanted(), self.budget.affordable_starts)
        if count <= 0:
            return None
        self.stage.optima_at_batch = self.state.numbered
        return starts.best_in_turn(self._rankings(count), count)

    def effective_draws(self, rng: np.random.Generator) -> float:
        """The stage's prior draws, each counted by the chance that it would have led to a mode in which it lay."""
        scattered, rays = self.scattered, self.stage.rays
        if not (surprise := self.surprise):
            return 0
        # Neighbours find many small modes, but far fewer than lifting single draws would promise.
        rate = starts.detection_rate(scattered, [surprise.score, starts.height_score(scattered)], surprise.top, rng)
        if rays.serve():
            return max(rate * scattered.from_prior, rays.effective_draws(scattered))
        by_chance = np.cumprod(scattered.used[starts.chance_score(scattered) > -np.inf]).sum()
        return rate * scattered.from_prior + CHANCE_OF_ARRIVAL * by_chance

    def _wanted(self) -> int:
        """The size of the next batch."""
        state, budget, usual = self.state, self.budget, self.budget.batch_size
        made = state.started - self.stage.started_before
        if state.rugged.any():
            # New peaks are the rule here, and the next stage's lines are the better way to more.
            return 0 if made else max(usual, int(CLIMB_SHARE * self.stage.size / budget.cost_of_climb))
        calls = max(CLIMB_SHARE * len(self.scattered.x), RAY_CLIMB_SHARE * self.stage.rays.calls)
        share, surprises = int(calls / budget.cost_of_climb) - made, self._surprises()
        unconfirmed = not (state.confirmed or state.inconclusive)
        wanted = share if unconfirmed or self.is_poorly_predicted else min(share, surprises)
        if not state.inconclusive:
            wanted = max(wanted, self._owed_starts())
        # Each new mode may have hidden surprises behind its own, and those are climbed whatever they cost.
        if surprises and self.stage.optima_at_batch < state.numbered and not (made and self.is_poorly_predicted):
            wanted = max(wanted, usual)
        if made:
            # A few more climbs would take as many batches of calls as the usual number.
            return min(wanted, max(STARTS_PER_MODE, made)) if wanted >= usual else 0
        # With many parameters the required points fill many stages, each of which costs less than a climb.
        must_climb = state.stages == 1 or unconfirmed or not budget.thorough
        return max(usual if must_climb else min(usual, share), min(wanted, STARTS_PER_MODE))

    def _surprises(self) -> int:
        """Points far above their prediction, and peaks along a parameter that was flat, from which nothing climbed."""
        lines = self.stage.lines
        on_flat = np.repeat(self.state.flat[lines.column], LINE_POINTS) & ~lines.used
        peaks = np.sum(on_flat & (starts.line_peaks(lines, self.state.optima) > -np.inf))
        return int(peaks) + (self.surprise.count(self.scattered) if self.surprise else 0)

    def _owed_starts(self) -> int:
        """The search goes on for as many climbs again as it took to find its latest mode."""
        state, budget = self.state, self.budget
        wanted = PATIENCE * state.started_at_news
        if self.is_poorly_predicted:
            affordable = int((1 if budget.favours_climbs else POINTS_SHARE) * budget.whole / budget.cost_of_climb)
            wanted = max(wanted, min(STARTS_PER_MODE * min(state.weighty_modes, PARENTS), affordable))
        # Less than a batch is rounded up.
        return max(wanted - state.started, budget.batch_size) * (wanted > state.started)

    def _confirmed(self) -> Optima:
        """Modes that lack arrivals are left out of some rankings, to be found again just as unknown ones would be."""
        return self.state.optima.take(~self.state.unconfirmed)

    def _line_rankings(self) -> list[Ranking]:
        """Peaks in no known mode, and those that could confirm one. In one ranking, heavy aliases hide the rest."""
        state, lines = self.state, self.stage.lines
        scores = starts.line_peaks(lines, state.optima)
        known, owner = state.optima.take(slice(PREDICTING_MODES)), np.full(len(scores), -1)
        rows = np.flatnonzero(scores > -np.inf)
        owner[rows] = known.surrounding(self.objective.space.forward(lines.x[rows])[0], self.objective)
        # A mode spans the prior of a flat parameter, and does not explain a peak on its own line.
        owner[np.append(known.number, -1)[owner] == lines.parent] = -1
        kinds = owner < 0, np.isin(owner, np.flatnonzero(state.unconfirmed))
        return [Ranking(lines, np.where(kind, scores, -np.inf), low=False) for kind in kinds]

    def _rankings(self, count: int) -> list[Ranking]:
        state, scattered, rays = self.state, self.scattered, self.stage.rays
        values, rows = scattered.log_density, np.arange(len(scattered.x))
        is_poor = self.is_poorly_predicted
        turns = 1 if is_poor or state.rugged.any() else MAIN_TURNS
        rankings = [Ranking(scattered, self.surprise.score(values), True, turns)] if self.surprise else []
        confirmed = self._confirmed()
        if 0 < len(confirmed) < len(state.optima):
            again = Surprise.of(scattered, confirmed, state.numbered, self.objective).score(values)
            derived = np.isin(scattered.parent, state.optima.number[state.unconfirmed])
            rankings.append(Ranking(scattered, np.where(derived, -np.inf, again), low=True))
        rankings += self._line_rankings()
        rankings.append(
            Ranking(scattered, starts.height_score(scattered)(values, rows), False, MAIN_TURNS if is_poor else 1)
        )
        if not state.rugged.any():
            rankings.append(Ranking(scattered, starts.neighbour_score(scattered), low=True))
        if rays.serve():
            among = confirmed.number if np.isin(confirmed.number, rays.modes).any() else None
            rankings.append(Ranking(scattered, rays.scores(scattered, among, count), True, MAIN_TURNS))
        elif is_poor:
            # A mode may lie just where the known ones are lowest, and there no score would point to it.
            # Blind starts need more turns than chosen ones.
            rankings.append(Ranking(scattered, starts.chance_score(scattered), True, 2 * MAIN_TURNS))
        return rankings
