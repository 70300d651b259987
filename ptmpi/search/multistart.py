"""The search's loop: evaluate cheap points, climb from the most promising, and go on until the findings suffice."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.core.parts import RoundReport, Search, Setup
from ptmpi.core.points import Points
from ptmpi.errors import InputError
from ptmpi.model import Model
from ptmpi.search.budget import LEAST_STARTS, POINTS_SHARE, SearchBudget
from ptmpi.search.climbing import Climbing
from ptmpi.search.draws import LINE_POINTS, Draws, Starts
from ptmpi.search.findings import SearchFindings, Stage
from ptmpi.search.funnels import Funnel
from ptmpi.search.modes import Modes
from ptmpi.search.objective import Objective
from ptmpi.search.optima import tolerance
from ptmpi.search.reach import check_tails, needed_widening
from ptmpi.search.record import record_of
from ptmpi.search.stages import Stages
from ptmpi.search.symmetry import find_symmetries
from ptmpi.transforms import Reparameterisation

SURVEY_DRAWS = 256
# Modes that are lighter than the heaviest by more than this many nats, and d/4, are not handed on.
MODE_DEPTH = 8.0
# Cheap points are evaluated in steps of about this long, after each of which a run can pause.
STEP_SECONDS = 5.0
# A vectorized likelihood's memory may grow with its batch, so its steps have this many points.
VECTORIZED_ROWS = 4096
# Above this time for a call, it pays to let each climb go at its own pace.
SLOW_CALL_SECONDS = 1e-3
# The slowest climbs, up to this share of a batch, hold up nothing that can be done beside them.
STRAGGLERS = 0.25


@dataclass(eq=False)
class ModeSearch(Search):
    """`most_starts` makes it a brief search, for samplers that need only a place to begin.

    A `local` search climbs from the user's start alone.
    """

    most_starts: int | None = None
    local: bool = False
    state: SearchFindings = field(init=False, repr=False)

    def bind(self, model: Model) -> None:
        self._model = model
        self._objective: Objective | None = None
        # These follow the clock, so they only divide work whose results do not depend on how it is divided.
        self._rows = VECTORIZED_ROWS if model.vectorized else LINE_POINTS
        self._quickest_step, self._slow_calls = np.inf, False

    def prepare(self, setup: Setup) -> None:
        if self.local and setup.start is None:
            raise InputError('search="local" needs a `start`, near the mode that is to be sampled')
        before, ndim = setup.evaluations(), setup.model.ndim
        self._objective = objective = Objective(setup)
        survey = setup.feasible_draws(int(min(SURVEY_DRAWS, 16 + setup.goal.evaluations / 100)), "survey")
        symmetries = np.empty((0, ndim), int) if self.local else find_symmetries(survey, setup)
        self.state = SearchFindings.none(objective, survey.table, symmetries)
        self.state.calls = setup.evaluations() - before
        # Good draws, but not only the best, which may all lie on one slope.
        x = survey.x[np.argsort(-objective.log_density_of(survey))[:: max(1, len(survey) // 32)]]
        if setup.start is not None:
            x = np.concatenate([setup.start[:LEAST_STARTS], x[: 0 if self.local else None]])
        budget = self._budget(setup)
        x = x[: max(1, min(budget.batch_size, budget.affordable_starts))]
        with self._climbing(setup) as climbing:
            climbing.start(Starts.at(x))

    @property
    def modes(self) -> Modes:
        masses = self.state.optima.log_masses()
        least = masses.max(initial=-np.inf) - MODE_DEPTH - self._model.ndim / 4
        return self.state.optima.take(masses > least).modes(self.state)

    @property
    def survey(self) -> Points:
        """Unselected draws from the prior, at which the likelihood is finite."""
        return Points(self.state.survey, self._model.ndim, len(self._model.extras))

    @property
    def symmetries(self) -> np.ndarray:
        """The relabellings that lead from the heaviest mode to another."""
        best, found = self.modes.heaviest(1.0, 1), self.state.symmetries
        if not len(best.mean):
            return found[:0]
        return found[~best.holds(best.mean[0][found], Reparameterisation(self._model))[0]]

    @property
    def funnels(self) -> tuple[Funnel, ...]:
        return tuple(self.state.funnels)

    @property
    def discoveries(self) -> int:
        """Rises whenever a weighty mode is added."""
        return self.state.discoveries

    @property
    def needs_ladder(self) -> bool:
        """Whether climbs cannot vouch for the modes, so that hot chains must."""
        return not self.local and self.state.inconclusive

    @property
    def busy(self) -> bool:
        return self.state.busy

    @property
    def settled(self) -> bool:
        return not self.busy

    def record(self) -> dict[str, Any] | None:
        """For `RunInfo.search`. A brief search makes no claim."""
        if self.most_starts or not isinstance(self.state, SearchFindings):
            return None
        return record_of(self.state, self._model, self.local)

    def advance(self, setup: Setup) -> None:
        state = self.state
        only_stragglers = len(state.optima) and len(state.climbs or ()) <= STRAGGLERS * state.latest_batch
        if (only_stragglers or not state.climbs) and self._advance_stages(setup):
            return
        if state.climbs:
            with self._climbing(setup) as climbing:
                climbing.advance(state.climbs, self._slow_calls)
        else:
            state.busy = False

    def review(self, setup: Setup) -> None:
        """A larger budget, or a longer run, may call for more."""
        self.state.busy = self.state.busy or (not self.local and self._stages(setup).next_size() > 0)

    def follow(self, report: RoundReport, setup: Setup) -> None:
        """Walkers may have come upon a mode that no climb has reached. The highest point of each chain is tested."""
        history, objective = report.history, self._objective_for(setup)
        values = objective.log_density_of(history)
        best = history[values.argmax(axis=0), np.arange(values.shape[1])]
        self.investigate(best[np.argsort(-values.max(axis=0))[:LEAST_STARTS]], setup)

    def investigate(self, points: Points, setup: Setup) -> None:
        """Climb from those of `points` that are higher than the nearest known mode, or across a valley from it."""
        state, objective, budget = self.state, self._objective_for(setup), self._budget(setup)
        # Whatever the sampler brings, such climbs take only a small share of its calls.
        spent = state.late_calls > POINTS_SHARE / 2 * (setup.evaluations() - state.calls)
        if state.busy or spent or not len(state.optima) or budget.allowance <= 0:
            return
        u, optima = objective.space.forward(points.x)[0], state.optima
        values = objective.log_density_of(points) + objective.penalty(u)
        # A curved mode's tails lie across valleys too, so points far below a typical draw are left to the fit.
        high = values > optima.value[optima.weighty()].min(initial=np.inf) - self._model.ndim - MODE_DEPTH
        rows = np.flatnonzero(high & (optima.holding(u, values, objective, state.noise) < 0))
        with self._climbing(setup) as climbing:
            near = setup.evaluate_each([optima.joined_to(u[row], values[row], objective, state.noise) for row in rows])
            ceiling = np.append(optima.value + 1 + tolerance(state.noise), -np.inf)[near]
            if len(x := points.x[rows[values[rows] > ceiling][:LEAST_STARTS]]):
                climbing.start(Starts.at(x))
                state.busy, state.late_calls = True, state.late_calls + len(x) * budget.cost_of_climb

    def _widen(self, setup: Setup) -> bool:
        """Begin again with a wider reference, if the posterior lies beyond it. If not, check that it is proper."""
        old, objective = self.state, self._objective_for(setup)
        if (factor := needed_widening(old, objective)).max() == 1 or self._budget(setup).allowance <= 0:
            if len(old.optima) and not self.local and old.stages < 2:
                with self._climbing(setup):
                    setup.evaluate_each([check_tails(old, objective)])
            return False
        best = np.vstack([old.optima.mean[:1], old.diverged_at.reshape(-1, self._model.ndim)])
        self._objective = objective = Objective(setup, old.widening * factor)
        self.state = state = SearchFindings.none(objective, old.survey, old.symmetries)
        state.widening, state.widenings = old.widening * factor, old.widenings + 1
        state.calls, state.discoveries = old.calls, old.discoveries
        with self._climbing(setup) as climbing:
            climbing.start(Starts.at(objective.space.backward(best)[0]))
        return True

    def _advance_stages(self, setup: Setup) -> bool:
        """Returns whether there was anything to do but climb."""
        state, stages = self.state, self._stages(setup)
        if state.stage:
            return self._advance_stage(state.stage, stages, setup)
        if self._model.reference and state.climbs:
            return False
        if self._model.reference and not self.most_starts and self._widen(setup):
            return True
        if size := 0 if self.local else stages.next_size():
            state.stage = stages.begin(size)
        return size > 0

    def _advance_stage(self, stage: Stage, stages: Stages, setup: Setup) -> bool:
        if stage.lines.pending:
            self._evaluate(stage.lines, setup)
        elif not stage.scattered:
            stages.read_lines(stage.lines)
            stage.scattered = stages.scatter(stage)
        elif stage.scattered.pending:
            self._evaluate(stage.scattered, setup)
        elif stage.rays.points and stage.rays.points.pending:
            self._evaluate(stage.rays.points, setup)
        elif stages.lay_rays(stage, stage.scattered):
            pass
        elif starts := stages.choosing(stage, stage.scattered).next_starts():
            with self._climbing(setup) as climbing:
                climbing.start(starts)
        elif self.state.climbs:
            return False
        else:
            stages.close(stage, stage.scattered)
        return True

    def _evaluate(self, draws: Draws, setup: Setup) -> None:
        before, began, rows = setup.evaluations(), perf_counter(), min(self._rows, len(draws.x) - draws.done)
        draws.evaluate(rows, self._objective_for(setup), setup)
        self.state.calls += setup.evaluations() - before
        if not self._model.vectorized and rows == self._rows:
            # Steps grow while they are short, or while idle cores make a larger one take no longer.
            seconds = perf_counter() - began
            self._quickest_step = min(self._quickest_step, seconds)
            self._rows *= 4 if 4 * seconds < STEP_SECONDS else 2 if seconds < 1.5 * self._quickest_step else 1

    @contextmanager
    def _climbing(self, setup: Setup) -> Iterator[Climbing]:
        """Counts the calls that are made within it, and notes whether they are slow."""
        state, before, began = self.state, setup.evaluations(), perf_counter()
        yield Climbing(state, self._objective_for(setup), self._budget(setup))
        calls = setup.evaluations() - before
        state.calls, state.climb_calls = state.calls + calls, state.climb_calls + calls
        if calls and not self._model.vectorized:
            self._slow_calls = perf_counter() - began > SLOW_CALL_SECONDS * calls

    def _objective_for(self, setup: Setup) -> Objective:
        self._objective = self._objective or Objective(setup, self.state.widening)
        return self._objective

    def _budget(self, setup: Setup) -> SearchBudget:
        return SearchBudget(self.state, setup, not (self.local or self.most_starts), self.most_starts or np.inf)

    def _stages(self, setup: Setup) -> Stages:
        return Stages(self.state, self._objective_for(setup), self._budget(setup))
