"""How `auto` divides its effort: between warm-up and sampling, and between the cold chain and the hot ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.tempering.ladders import Ladder
from ptmpi.tempering.spacing import affordable_rows

MOST_COLD_WALKERS_PER_CHAIN = 8
# Cold walkers in warm-up. More would only make a long ladder's rounds cost more.
MOST_WALKERS_FOR_FITS = 48
LEAST_ROUNDS = 4
# Warm-up waits for round trips, and for the hot chains to settle, only within this share of the budget.
WAITING_SHARE = 0.2
# What one replica's estimate of a step may vary by, for a pair that always swaps.
STEP_VARIANCE = 0.06


def replicas_agree(report: RoundReport) -> bool:
    """On the log evidence, as stepping stones from both sides give it. They do not while hot walkers still sink."""
    if report.layout.replicas < 2:
        return True
    levels = report.history.log_likelihood[:, report.layout.ladder()]
    half_gaps = -np.diff(report.betas)[:, None] / 2
    up, down = (np.logaddexp.reduce(terms) for terms in (half_gaps * levels[:, 1:], -half_gaps * levels[:, :-1]))
    # A step is the less certain the less its two chains overlap.
    return bool(
        (up - down).sum(axis=0).var(ddof=1) < (STEP_VARIANCE / np.fmax(report.swap_probability, 0.05) ** 2).sum()
    )


@dataclass(eq=False)
class Pacing(Tuner):
    """`move` is the independent draw from the cold chain's fit."""

    ladder: Ladder
    move: str
    search_is_quiet: Callable[[], bool]

    def prepare(self, setup: Setup) -> None:
        self.state.update(acceptance=0.0, time=1.0, round_trips=0, ready=False, enough=False, row_cost=1.0)
        self.state["in_rounds"] = 0

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, acceptance = self.state, float(np.nan_to_num(report.acceptance[self.move][0]))
        improving = acceptance > 1.15 * state["acceptance"] + 0.01
        # Walkers stick seldom, so one round without it proves little.
        time = max(report.correlation_time, 0.6 * state["time"])
        state.update(acceptance=acceptance, time=time, row_cost=report.row_cost)
        state["in_rounds"] += report.evaluations
        state["round_trips"] += int(report.round_trips.sum())
        state["ready"] = report.number >= LEAST_ROUNDS and self.search_is_quiet()

        # The slower the mixing, the more of the whole run it is worth spending on a better fit.
        share, spent = np.clip(0.17 * np.log(state["time"] / 1.3), 0.06, 0.4), setup.evaluations()
        whole = min(setup.goal.evaluations, spent + 2 * self._wanted_draws(setup))
        # A round that is short beside the correlation time cannot show how long that is.
        fitted = not improving and state["in_rounds"] >= share * whole and report.scans > 20 * state["time"]
        fitted = fitted or spent > 0.38 * setup.goal.evaluations
        mixed = state["round_trips"] >= setup.replicas and replicas_agree(report)
        mixed = mixed or spent > WAITING_SHARE * setup.goal.evaluations
        state["enough"] = bool(state["ready"] and fitted and mixed)

        chains = len(self.ladder.betas)
        spare = max(affordable_rows(setup, report.row_cost) - chains, chains / 2)
        wanted = chains * (0.25 if fitted and state["ready"] else np.clip(6 * acceptance, 0.5, 2))
        self.ladder.state.cold_walkers = int(max(2, min(wanted, spare, MOST_WALKERS_FOR_FITS)))

    def after_tuning(self, setup: Setup) -> None:
        """Add cold walkers as far as they yield independent draws and leave scans enough for round trips."""
        state, goal, chains = self.state, setup.goal, len(self.ladder.betas)
        # A walker needs about chains² scans to cross the ladder.
        scans = max(150 + 15 * chains + 1.5 * chains**2, 25 * state["time"])
        affordable = (goal.evaluations - setup.evaluations()) / (state["row_cost"] * scans) - chains
        walkers = min(
            max(chains, 8) * np.clip(12 * state["acceptance"], 1, MOST_COLD_WALKERS_PER_CHAIN),
            max(affordable, chains * (1 + 1.5 * state["acceptance"])),
            max(2 * self._wanted_draws(setup) / (setup.replicas * scans), chains / 2),
            goal.draws / (4 * scans),
        )
        walkers = max(1, int(walkers))
        if np.isfinite(goal.draws):
            # So that whole scans give just the draws asked for.
            walkers = max(count for count in range(1, walkers + 1) if goal.draws % count == 0)
        self.ladder.state.cold_walkers = walkers

    @property
    def settled(self) -> bool:
        return self.state["enough"]

    @property
    def adequate(self) -> bool:
        return self.state["ready"]

    def _wanted_draws(self, setup: Setup) -> float:
        return min(setup.goal.ess * self.state["time"], setup.goal.draws * setup.replicas)
