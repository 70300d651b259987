"""When scouts set out, and how many."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, Search, Setup
from ptmpi.core.points import Points
from ptmpi.core.saved import rebuilt
from ptmpi.model import Model
from ptmpi.search import trailheads
from ptmpi.search.climb import Wave
from ptmpi.search.finds import Finding, Finds
from ptmpi.search.modes import Modes
from ptmpi.search.symmetry import find_swaps
from ptmpi.search.terrain import Terrain

SURVEY_DRAWS = 256
# Shares of the budget for the scouts from the prior, and for all scouts.
FIRST_SHARE, WHOLE_SHARE = 0.1, 0.17
# A long warm-up means a hard posterior, so scouts keep this share of it.
LEAST_SHARE = 0.1
# Each wave takes about as many batches, however large. So one large wave checks the chains, once they have spread out.
CHECKING_ROUND, CHECKING_WAVES = 2, 3
# The share of scouts that end on unseen peaks estimates the chance that the next one will (Good 1953).
# While it is above RUGGED, scouts go on: from the prior up to a count, then at a share of each round's cost.
RUGGED, MOST_FROM_PRIOR, ROUND_SHARE = 0.08, 600, 0.3
# Of a wave's cost, for the prior draws from which its starts are chosen.
CANDIDATE_SHARE = 0.2


@dataclass(eq=False)
class Scouts(Search):
    """Waves of scouts start from prior draws, and then from the chains after each round, until they bring no news.

    News is a weighty mode that was not known.
    """

    most_scouts: int = 1200
    finds: Finds = field(default_factory=Finds, kw_only=True)

    def bind(self, model: Model) -> None:
        self._model = model
        self._terrain: Terrain | None = None

    def prepare(self, setup: Setup) -> None:
        survey = setup.feasible_draws(int(min(SURVEY_DRAWS, 16 + setup.goal.evaluations / 100)), "survey")
        self.finds.begin(self._terrain_for(setup), find_swaps(survey, setup))
        self.state = {"survey": survey.table, "wave": {}, "from_prior": True}
        self.state.update(sent=0, sent_at_news=0, spent=0, checked=0, lately_sent=0, unseen=0)
        # Good draws go first, since a small budget may allow no others.
        x = survey.x[np.argsort(-survey.log_density())[:: max(1, len(survey) // 32)]]
        x = x if setup.start is None else np.concatenate([setup.start[:4], x])
        self._launch(x[: self._least_wave], setup)

    @property
    def modes(self) -> Modes:
        return self.finds.modes

    @property
    def survey(self) -> Points:
        """The feasible prior draws that the first scouts were chosen from."""
        return Points(self.state["survey"], self._model.ndim, len(self._model.extras))

    @property
    def busy(self) -> bool:
        return bool(self.state["wave"])

    @property
    def quiet(self) -> bool:
        """Whether the latest scouts from the chains brought no news."""
        return self.state["checked"] > 0

    def advance(self, setup: Setup) -> None:
        wave, terrain, before = rebuilt(Wave, self.state["wave"]), self._terrain_for(setup), setup.evaluations()
        # Scouts that have arrived are examined first, so that the others can stop on reaching the same mode.
        waiting = np.flatnonzero(~wave.climbing | (self._allowance(setup) <= 0))
        if len(waiting):
            highest = waiting[wave.height[waiting].argmax()]
            finding = self.finds.examine(wave, highest, terrain, self._allowance(setup))
            self.state["unseen"] += finding in (Finding.LIGHT_PEAK, Finding.WEIGHTY_PEAK)
            if finding is Finding.WEIGHTY_PEAK:
                self.state.update(sent_at_news=self.state["sent"], checked=0)
            if finding is not Finding.SLOPE:
                wave = wave.without(np.arange(len(wave.v)) == highest)
        elif len(wave.v):
            wave.climb(terrain)
        wave = wave.without(self.finds.are_known(wave, terrain))
        self.state["spent"] += setup.evaluations() - before
        self.state["wave"] = vars(wave) if len(wave.v) else {}
        if not self.busy and self.state["from_prior"]:
            self._launch_from_prior(min(self._wanted_from_prior(), self._affordable(setup)), setup)

    def follow(self, report: RoundReport, setup: Setup) -> None:
        """Start from high points of the chains that the known modes do not explain."""
        state = self.state
        if not (wanted := self._wanted_from_chains(report, setup)):
            return
        state["from_prior"] = False
        count = min(wanted, self._affordable(setup))
        # Where no scout can go there is nothing to wait for, unless it is the budget that ends a fruitful search.
        state["checked"] = 0 if self._is_starved(setup) else state["checked"] + max(count, 1)
        if count:
            chart, rng = self._terrain_for(setup).chart, setup.random.independent("scouts")
            self._launch(trailheads.from_chains(count, report, self.modes, chart, rng), setup)

    def _terrain_for(self, setup: Setup) -> Terrain:
        if self._terrain is None or self._terrain.setup is not setup:
            self._terrain = Terrain(setup)
        return self._terrain

    @property
    def _least_wave(self) -> int:
        return int(np.clip(160 // self._model.ndim, 3, 16))

    @property
    def _cost_per_scout(self) -> float:
        ndim = self._model.ndim
        guess = (2 * ndim + 15) * (4 if self._model.has_gradient else ndim + 3)
        return max(1, self.state["spent"] / self.state["sent"]) if self.state["sent"] else guess

    @property
    def _rugged(self) -> bool:
        return self.state["unseen"] > RUGGED * self.state["lately_sent"]

    def _is_starved(self, setup: Setup) -> bool:
        state, least = self.state, self._least_wave
        fruitful = self._rugged and state["sent_at_news"] > least and state["sent"] < MOST_FROM_PRIOR
        return fruitful and self._allowance(setup) < least * self._cost_per_scout

    def _wanted_from_prior(self) -> int:
        """The size of the next wave. The more modes are known, the more scouts must go without news."""
        sent, patience = self.state["sent"], min(1 + self.finds.weighty_modes, 3) * self._least_wave
        wanted = max(patience - (sent - self.state["sent_at_news"]), self._rugged * max(self._least_wave, sent // 2))
        return wanted if sent < MOST_FROM_PRIOR else 0

    def _wanted_from_chains(self, report: RoundReport, setup: Setup) -> int:
        check = CHECKING_WAVES * self._least_wave
        if self._rugged:
            return max(self._least_wave, int(ROUND_SHARE * report.scans * report.layout.walkers / self._cost_per_scout))
        if report.number >= CHECKING_ROUND and self.state["checked"] < check:
            return check - self.state["checked"]
        owed = int((LEAST_SHARE * setup.evaluations() - self.state["spent"]) / self._cost_per_scout)
        return owed if owed >= check else 0

    def _allowance(self, setup: Setup) -> float:
        return (FIRST_SHARE if self.state["from_prior"] else WHOLE_SHARE) * setup.goal.evaluations - self.state["spent"]

    def _affordable(self, setup: Setup) -> int:
        # Where nearly all fall down a neck, more would too.
        if self.finds.state["runaways"] > 0.8 * self.state["sent"] >= 0.8 * self._least_wave:
            return 0
        # A wave holds a d by d matrix for each scout.
        room = min(self.most_scouts - self.state["sent"], max(3, 2**22 // self._model.ndim**2))
        return max(0, int(min(self._allowance(setup) / self._cost_per_scout, room)))

    def _launch_from_prior(self, count: int, setup: Setup) -> None:
        if not count:
            return
        rng, before = setup.random.independent("scouts", self.state["sent"]), setup.evaluations()
        candidates = int(CANDIDATE_SHARE * count * self._cost_per_scout)
        x = trailheads.from_prior(count, candidates, self.modes, self._terrain_for(setup), rng)
        self.state["spent"] += setup.evaluations() - before
        # Where few draws are feasible, the survey's make up the number.
        self._launch(np.concatenate([x, rng.permutation(self.survey.x)])[:count], setup)

    def _launch(self, x: np.ndarray, setup: Setup) -> None:
        state, terrain, before = self.state, self._terrain_for(setup), setup.evaluations()
        x = x[: max(self._affordable(setup), not state["sent"])]
        if len(x):
            state["wave"] = vars(Wave.launch(terrain.free(terrain.chart.forward(x)[0]), self.modes, terrain))
            # A wave that is too small to judge by is counted with the one before.
            if len(x) >= self._least_wave:
                state.update(lately_sent=0, unseen=0)
            state.update(sent=state["sent"] + len(x), lately_sent=state["lately_sent"] + len(x))
            state["spent"] += setup.evaluations() - before
