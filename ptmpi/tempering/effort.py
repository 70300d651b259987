"""How `auto` divides its calls: between warm-up and sampling, and between the cold chain and the hot ones."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.proposals.adaptation import ProposalLearner, calls_to_goal
from ptmpi.storage.search_record import POOR_ACCEPTANCE, SearchRecord
from ptmpi.tempering.ladders import walkers_dividing
from ptmpi.tempering.spacing import PriorLadder, barrier_is_steady, chains_needed, replicas_agree

# It takes this many rounds to space the ladder, and to test the fit against chains that did not come from it.
LEAST_ROUNDS = 3
# A round shorter than this many correlation times cannot show how long one is.
ROUND_TIMES = 8
# Walkers stick seldom, so one round without it proves little. This share of the last time is still believed.
TIME_MEMORY = 0.6
# The weights' forecast of the time counts up to this many times the measured one.
MOST_FORESEEN = 3
# Sampling lasts this many scans or correlation times at the least, so that every walker forgets its start.
LEAST_SCANS, SAMPLING_TIMES = 64, 25
# Where no weights foresee the time, short rounds may have measured it this many times too short.
CAUTION = 3
# The hot chains' share of the calls: where they only keep watch, and where the result rests on them.
WATCHING_SHARE, WORKING_SHARE = 0.06, 0.3
# A watching ladder may take this many calls however few the cold chain needs, so that it can reach the prior.
WATCHING_CALLS = 20_000
# A working ladder needs this many scans for each chain, for every replica to make round trips.
SCANS_PER_CHAIN = 40
# Warm-up waits for long rounds and for round trips only within this share of the budget.
WAITING_SHARE = 0.15
# Warm-up gives up after a round this long in which no cold walker moved.
STUCK_SCANS = 500
# Cold walkers in warm-up, over all replicas: the least, and the most.
TESTING_WALKERS, LEARNING_WALKERS = 16, 192
# While batches do the learning, there is a cold walker for so many of their calls.
CALLS_PER_TESTING_WALKER = 400
# Larger tables of cold walkers gain no speed, and leave the processor's cache.
MOST_COLD_WALKERS = 1500


@dataclass
class WarmupState:
    # Of the cold chain: its correlation time in scans, and its acceptance rate of independent draws.
    time: float = 1.0
    acceptance: float = 1.0
    # The calls that a row of walkers takes in a scan.
    row_cost: float = 1.0
    # Since warm-up began, or was last taken up again.
    rounds: int = 0
    round_calls: int = 0
    round_trips: int = 0
    # The adaptation's count at the last round, and whether that has ever risen since the chains began.
    weighty_finds: int = 0
    chains_found_modes: bool = False
    barrier: float = 0.0
    adequate: bool = False
    settled: bool = False
    # Whether sampling has sent the run back to warm-up, so that the next report is of its scans.
    is_sent_back: bool = False


@dataclass(eq=False)
class Effort(Tuner):
    """Sizes the ladder and the cold chain, and says when warm-up may end."""

    ladder: PriorLadder
    adaptation: ProposalLearner
    state: WarmupState = field(init=False)

    def prepare(self, setup: Setup) -> None:
        self.state = WarmupState(weighty_finds=self.adaptation.state.weighty_finds, row_cost=setup.replicas)

    @property
    def settled(self) -> bool:
        return self.state.settled

    @property
    def adequate(self) -> bool:
        return self.state.adequate

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, adaptation, search = self.state, self.adaptation, self.adaptation.search
        # The scans that sent the run back were made with a proposal that has since been fitted to them.
        is_outdated = state.is_sent_back and adaptation.importance_sampling_works
        if state.is_sent_back:
            state.is_sent_back, state.rounds, state.round_calls, state.round_trips = False, 0, 0, 0
        else:
            adaptation.state.calls += report.evaluations
            state.round_calls += report.evaluations
        # The weights see rare places where walkers would stick. But their figure is from before the last fit,
        # and knows of no other move than independent draws.
        foreseen = min(adaptation.state.time, MOST_FORESEEN * report.correlation_time)
        foreseen *= adaptation.importance_sampling_works
        state.time = max(
            1 if is_outdated else report.correlation_time, TIME_MEMORY * state.time, TIME_MEMORY * foreseen
        )
        state.row_cost = report.row_cost
        state.acceptance = float(np.nan_to_num(report.acceptance["independent"][0], nan=state.acceptance))
        state.rounds, state.round_trips = state.rounds + 1, state.round_trips + int(report.round_trips.sum())
        news, state.weighty_finds = adaptation.state.weighty_finds > state.weighty_finds, adaptation.state.weighty_finds
        state.chains_found_modes |= news
        state.adequate = search.settled and not news

        rejection = 1 - np.nan_to_num(report.swap_probability, nan=0.5)
        steady = barrier_is_steady(rejection, state.barrier)
        state.barrier = float(rejection.sum())
        if not setup.fixed_layout:
            self.ladder.respace(report, rejection, self._affordable_chains(setup))

        measured = report.scans >= ROUND_TIMES * state.time
        by_batches = adaptation.importance_sampling_works
        learned = not adaptation.deserves_batch(setup) if by_batches else adaptation.calls_due(state.time, setup) <= 0
        crossed = state.round_trips >= setup.replicas and replicas_agree(report)
        mixed = (steady or not self._needs_ladder(setup)) and (crossed or not self._rests_on_ladder(setup))
        waited = setup.fixed_layout or state.round_calls > WAITING_SHARE * adaptation.budget(setup)
        state.settled = state.adequate and learned and (waited or (state.rounds >= LEAST_ROUNDS and measured and mixed))
        state.settled |= report.scans > STUCK_SCANS and not any(rates[0] > 0 for rates in report.acceptance.values())
        if not setup.fixed_layout:
            # Trajectories make a walker costly, and gradients teach more than draws do.
            most = max(LEARNING_WALKERS / state.row_cost, LEARNING_WALKERS / 4 / setup.replicas)
            rows = adaptation.state.calls / (CALLS_PER_TESTING_WALKER * setup.replicas)
            rows = rows if by_batches or learned else max(2 * len(self.ladder.betas), 8)
            self.ladder.state.cold_walkers = int(max(min(rows, most), TESTING_WALKERS / setup.replicas, 1))

    def after_tuning(self, setup: Setup) -> None:
        """As many cold walkers as leave sampling its scans, and the hot chains their share."""
        state, draws, hot = self.state, setup.goal.draws, len(self.ladder.betas) - 1
        if setup.fixed_layout:
            return
        share = WORKING_SHARE if self._needs_ladder(setup) else WATCHING_SHARE
        scans = max(self._least_scans(), SCANS_PER_CHAIN * hot * self._rests_on_ladder(setup))
        affordable = (setup.goal.evaluations - setup.evaluations()) / (state.row_cost * scans) - hot
        wanted = min(1.5 * setup.goal.ess * state.time / setup.replicas, draws) / scans
        most = min(max(hot, 8) * (1 - share) / share, MOST_COLD_WALKERS / setup.replicas)
        walkers = max(1, int(min(max(affordable, hot), wanted, most)))
        if np.isfinite(draws):
            walkers = walkers_dividing(draws, walkers)
        self.ladder.state.cold_walkers = walkers

    def ladder_falls_short(self, setup: Setup) -> bool:
        """Whether round trips are needed, and a budget that has been raised can now carry the chains for them."""
        wanted = min(self._affordable_chains(setup), chains_needed(self.state.barrier))
        return self.ladder.chains is None and self._rests_on_ladder(setup) and wanted > len(self.ladder.betas) + 1

    def _rests_on_ladder(self, setup: Setup) -> bool:
        """Whether walkers must make round trips: the user asked for hot chains, or modes depend on them."""
        search, state = self.adaptation.search, self.state
        asked = setup.goal.hot_chains or self.ladder.chains is not None
        found = SearchRecord.read(search.record())
        unweighed = state.acceptance < POOR_ACCEPTANCE and found and found.weighty_modes > 1
        return bool(asked or search.needs_ladder or state.chains_found_modes or unweighed)

    def _needs_ladder(self, setup: Setup) -> bool:
        """Whether hot chains have work beyond keeping watch: to give the evidence, or to go on with a rough search."""
        found = SearchRecord.read(self.adaptation.search.record())
        is_unexplored = found is not None and bool(found.rough) and not found.complete
        return self._rests_on_ladder(setup) or is_unexplored or self.state.acceptance < POOR_ACCEPTANCE

    def _least_scans(self) -> float:
        caution = 1 if self.adaptation.importance_sampling_works else CAUTION
        return max(LEAST_SCANS, caution * SAMPLING_TIMES * self.state.time)

    def _affordable_chains(self, setup: Setup) -> float:
        """Warm-up takes about as many scans as sampling does."""
        state = self.state
        budget = self.adaptation.budget(setup)
        if self._needs_ladder(setup):
            # A ladder too long to make round trips within the budget would be of no more use than a short one.
            return 1 + np.sqrt(budget / (SCANS_PER_CHAIN * state.row_cost))
        chain_cost = 2 * self._least_scans() * state.row_cost
        planned = min(calls_to_goal(state.time, setup), budget)
        return 1 + max(WATCHING_SHARE * planned, min(2 * WATCHING_SHARE * budget, WATCHING_CALLS)) / chain_cost
