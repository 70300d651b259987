"""How `auto` divides its effort: between warm-up and sampling, and between the cold chain and the hot ones."""

from collections.abc import Callable
from dataclasses import dataclass
from math import gcd

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.tempering.ladders import Ladder

MOST_COLD_WALKERS_PER_CHAIN = 6
LEAST_ROUNDS = 4


@dataclass(eq=False)
class Pacing(Tuner):
    """Goes by how often the cold chain accepts `move`, an independent draw from its fit."""

    ladder: Ladder
    move: str
    search_is_quiet: Callable[[], bool]

    def prepare(self, setup: Setup) -> None:
        self.state.update(acceptance=0.0, round_trips=0, enough=False)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, acceptance = self.state, float(np.nan_to_num(report.acceptance[self.move][0]))
        improving = acceptance > 1.15 * state["acceptance"] + 0.01
        state.update(acceptance=acceptance, round_trips=state["round_trips"] + int(report.round_trips.sum()))
        # The worse the fit, the more of the whole run it is worth spending on a better one.
        share = np.clip(0.45 * (1 - self._efficiency) ** 1.5, 0.08, 0.4)
        whole = min(setup.goal.evaluations, setup.evaluations() + 2 * self._wanted_draws(setup))
        state["ready"] = report.number >= LEAST_ROUNDS and self.search_is_quiet()
        mixed = state["round_trips"] >= setup.replicas
        state["enough"] = bool(state["ready"] and mixed and not improving and setup.evaluations() >= share * whole)
        self.ladder.state["cold_walkers"] = round(len(self.ladder.betas) * np.clip(5 * acceptance, 0.5, 2))

    def after_tuning(self, setup: Setup) -> None:
        """Add cold walkers as far as they yield independent draws and leave scans enough for round trips."""
        goal, chains, replicas = setup.goal, len(self.ladder.betas), setup.replicas
        scans = 150 + 15 * chains
        walkers = min(
            max(chains, 8) * np.clip(12 * self.state["acceptance"], 0.5, MOST_COLD_WALKERS_PER_CHAIN),
            max((goal.evaluations - setup.evaluations()) / (replicas * scans) - chains, 2 * chains * self._efficiency),
            2 * self._wanted_draws(setup) / (replicas * scans),
            goal.draws / (4 * scans),
        )
        walkers = max(1, int(walkers))
        if np.isfinite(goal.draws):
            # So that whole scans give just the draws asked for.
            walkers = max(count for count in range(1, walkers + 1) if gcd(count, int(goal.draws)) == count)
        self.ladder.state["cold_walkers"] = walkers

    @property
    def settled(self) -> bool:
        return self.state["enough"]

    @property
    def _efficiency(self) -> float:
        """Effective draws per draw, were the fit's errors spread evenly."""
        return max(self.state["acceptance"] / (2 - self.state["acceptance"]), 0.02)

    def _wanted_draws(self, setup: Setup) -> float:
        return min(setup.goal.ess / self._efficiency, setup.goal.draws * setup.replicas)
