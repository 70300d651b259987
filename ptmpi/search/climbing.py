"""Starts batches of climbs, moves them on, and enters their results in the findings."""

from dataclasses import dataclass

import numpy as np

from ptmpi.estimators.factor import Factor
from ptmpi.search.bfgs import MOST_RESTARTS, Climbs, covariance_of, variances_of
from ptmpi.search.budget import SEARCH_SHARE, SearchBudget
from ptmpi.search.curvature import newton_step
from ptmpi.search.draws import FEW_PARAMETERS, Starts, about_modes
from ptmpi.search.endings import MOST_FUNNELS, Ending, examine
from ptmpi.search.findings import UNSEEN_MASS, SearchFindings
from ptmpi.search.limited_memory import is_limited
from ptmpi.search.noise import measure_noise, ties
from ptmpi.search.objective import Objective, Routine
from ptmpi.search.optima import PREDICTING_MODES, WEIGHTY_SHARE, Optima, capacity, tolerance
from ptmpi.search.symmetry import holding_at

# A step of the search, after which a run can pause, has this many batches of climbing.
STEP_BATCHES = 8
# In spreads of the prior: steps of every size along a flat parameter, which find the way up a faint trace.
TRACE_STEPS, TRACE_ROUNDS = np.append(0, np.outer([1, -1], 4.0 ** -np.arange(2, 14))), 3
# Noise may differ from place to place, so it is measured at this many.
NOISE_PLACES = 3
# Optima of one height are taken for the same within this many of the prior's spreads.
SAME_PLACE = 0.05


@dataclass
class Climbing:
    state: SearchFindings
    objective: Objective
    budget: SearchBudget

    def start(self, starts: Starts) -> None:
        state, objective, setup = self.state, self.objective, self.budget.setup
        u, parent = objective.space.forward(starts.x)[0], starts.parent
        if not state.stage or state.started == state.stage.started_before:
            self._measure_noise(u)
        if len(flat := np.flatnonzero(state.flat)) and len(flat) <= FEW_PARAMETERS:
            u = np.array(setup.evaluate_each([_follow_trace(start, flat, objective) for start in u]))
        unit = covariance_of(Factor.diagonal(np.ones(u.shape[1])), objective.model)
        covariance, top = np.tile(unit, (len(u), 1, 1)), np.inf
        if len(optima := state.optima.take(slice(PREDICTING_MODES))):
            top = optima.value.max()
            for mode in np.unique(nearest := optima.predicted(u, objective)[1]):
                covariance[nearest == mode] = covariance_of(optima.factor(mode), objective.model)
            # Among very many peaks one is always near, and a long step would only pass it by.
            if starts.low.any() and self.budget.hessians_are_cheap and not state.rugged.any():
                low = np.flatnonzero(starts.low)
                steps = setup.evaluate_each(
                    [newton_step(u[row], covariance[row], objective, state.noise) for row in low]
                )
                u[low], covariance[low] = map(np.array, zip(*steps, strict=True))
            # The shape shortens a climb. The size would mislead far from the peak, and BFGS is slow to widen it.
            covariance /= variances_of(covariance).max(axis=1)[:, None, None]
        number = state.started + 1 + np.arange(len(u))
        routine = Climbs.start(objective.to_free(u), parent, number, covariance, top, objective, state.noise)
        climbs = setup.evaluate_each([routine])
        state.climbs = Climbs.joined([state.climbs, *climbs] if state.climbs else climbs)
        state.latest_batch, state.started = len(u), state.started + len(starts)

    def advance(self, climbs: Climbs, separately: bool) -> None:
        """A few batches of climbing, while those that have stopped are examined.

        Climbs that go `separately` do not wait for one another, but cost more to steer. The results are the same.
        """
        state, objective, allowance = self.state, self.objective, self.budget.allowance
        stopped = np.flatnonzero(~climbs.running)
        if allowance <= 0:
            # The highest is still examined, so that the calls spent on it are not lost. But one that is cut short
            # below the known modes would seem a broad and heavy one.
            hopeful = ~climbs.running | (climbs.value > state.optima.value.max(initial=-np.inf))
            if not hopeful.any():
                state.climbs = None
                return
            climbs, stopped = climbs.take([np.where(hopeful, climbs.value, -np.inf).argmax()]), np.zeros(1, int)
            climbs.restarts[:], allowance = MOST_RESTARTS, SEARCH_SHARE / 8 * self.budget.whole
        # The highest is recorded first, and stands for others that have ended on the same peak.
        examined = stopped[np.argsort(-climbs.value[stopped], kind="stable")]
        others = np.delete(np.arange(len(climbs)), examined)
        groups = np.split(others, len(others)) if separately and len(others) else [others]
        seek_funnels = state.diverged <= MOST_FUNNELS and len(state.funnels) < MOST_FUNNELS
        # A brief search serves samplers that have no move along funnels.
        seek_funnels &= self.budget.most_starts == np.inf and not is_limited(objective.model)
        columns = set(range(objective.model.ndim) if seek_funnels else ()) - {each.column for each in state.funnels}
        results = self.budget.setup.evaluate_each(
            [
                *(self._climb(climbs.take(rows)) for rows in groups),
                *(
                    examine(climbs.take([row]), state.optima, columns, objective, state.noise, allowance)
                    for row in examined
                ),
            ],
        )
        endings: list[Ending] = results[len(groups) :]
        for ending in endings:
            self._record(ending)
        climbs = Climbs.joined(results[: len(groups)] + [ending.climb for ending in endings if ending.restarted])
        reached = self._reached(climbs)
        for row in np.flatnonzero(reached >= 0):
            self._count_arrival(state.optima.number[reached[row]], climbs.parent[row])
        state.climbs = climbs.take(reached < 0) if (reached >= 0).any() else climbs

    def _climb(self, climbs: Climbs) -> Routine[Climbs]:
        for batch in range(STEP_BATCHES):
            # Looking costs time where there are many modes.
            if batch % 4 == 2:
                climbs.stop(self._reached(climbs) >= 0)
            if climbs.running.any():
                yield from climbs.advance(self.objective, self.state.noise)
        return climbs

    def _reached(self, climbs: Climbs) -> np.ndarray:
        """The known optimum that each has entered, or -1. One that has hardly moved may be on a small peak in it."""
        u = self.objective.from_free(climbs.v)
        held = self.state.optima.holding(u, climbs.value, self.objective, self.state.noise)
        return np.where((climbs.steps > 1) | ~climbs.running, held, -1)

    def _measure_noise(self, starts: np.ndarray) -> None:
        """Within the known modes if there are any, since noise often grows with the depth below them."""
        state, objective, setup = self.state, self.objective, self.budget.setup
        rng = setup.random.independent("search", "noise", state.started)
        u = starts[:NOISE_PLACES]
        if len(state.optima):
            u = about_modes(NOISE_PLACES, state.optima.take(state.optima.weighty()), objective, rng)[0]
        directions = rng.standard_normal(u.shape)
        routines = [measure_noise(*line, objective) for line in zip(objective.to_free(u), directions, strict=True)]
        if measured := [noise for noise in setup.evaluate_each(routines) if noise is not None]:
            state.noise = max(measured)

    def _record(self, ending: Ending) -> None:
        state, parent = self.state, int(ending.climb.parent[0])
        if ending.funnels is not None:
            known = {funnel.column for funnel in state.funnels}
            state.funnels += [funnel for funnel in ending.funnels if funnel.column not in known]
            state.diverged += 1
            if (value := float(ending.climb.value[0])) > state.diverged_value:
                state.diverged_at, state.diverged_value = self.objective.from_free(ending.climb.v[0]), value
        elif ending.reached is not None:
            self._count_arrival(ending.reached, parent)
        elif ending.optimum:
            state.stalled += not ending.optimum.converged[0]
            state.optima = state.optima.take(state.optima.number != ending.replaces)
            self._add(ending.optimum, parent, int(ending.climb.number[0]))
        elif not (ending.restarted or ending.too_light):
            state.stalled += 1

    def _count_arrival(self, number: int, parent: int) -> None:
        """A return to the mode that the start was derived from is not independent, and does not count."""
        optima = self.state.optima
        optima.arrivals[optima.number == number] += number != parent

    def _add(self, new: Optima, parent: int, climb: int) -> None:
        state, optima, most = self.state, self.state.optima, capacity(self.objective.model.ndim)
        # Another climb of the same step may have added it.
        if (row := optima.holding(new.mean, new.value + 1, self.objective, state.noise)[0]) >= 0:
            self._count_arrival(optima.number[row], parent)
            return
        if (original := self._original_of(new)) is not None:
            self._count_arrival(optima.number[original], parent)
            new.number, new.arrivals = optima.number[[original]], optima.arrivals[[original]]
        else:
            new.number[:], new.arrivals[:] = state.numbered, new.converged
            state.numbered += 1
            x = self.objective.space.backward(new.mean)[0][0]
            state.symmetries = holding_at(x, state.symmetries, self.budget.setup)
            # Copies are worth their room only in place of modes that are clearly lighter.
            room = most - int(np.sum(optima.log_masses() > new.log_masses()[0] - 1))
            new = new.with_copies(state.symmetries, min(most // 2, room), self.objective)
        optima = Optima.joined([optima, new])
        state.optima = optima = optima.take(np.argsort(-optima.log_masses(), kind="stable")[:most])
        share = optima.shares()[optima.number == new.number[0]].sum() * (original is None)
        state.discoveries += bool(share > WEIGHTY_SHARE)
        if share > UNSEEN_MASS:
            state.points_at_news, state.started_at_news = state.points, max(state.started_at_news, climb)

    def _original_of(self, new: Optima) -> int | None:
        """The row of an optimum of which `new` is a label-switched copy that the table had no room for."""
        optima, spread = self.state.optima, self.state.prior_spread[new.mean[0].argsort()]
        same_values = (np.abs(np.sort(optima.mean) - np.sort(new.mean)) < SAME_PLACE * spread).all(axis=1)
        rows = np.flatnonzero(same_values & (np.abs(optima.value - new.value) < tolerance(self.state.noise)))
        return int(rows[0]) if len(rows) and len(self.state.symmetries) else None


def _follow_trace(u: np.ndarray, flat: np.ndarray, objective: Objective) -> Routine[np.ndarray]:
    """On flat ground, the far tail of a narrow peak changes the likelihood too little for a climb to notice."""
    along = (flat[:, None] == np.arange(len(u))) * objective.prior_spread
    steps = np.multiply.outer(TRACE_STEPS, along).reshape(-1, len(u))
    for _ in range(TRACE_ROUNDS):
        values = objective.as_returned((yield from objective.points(u + steps)))
        if ties(np.array([values[0], values.max()]))[0]:
            break
        u = u + steps[values.argmax()]
    return u
