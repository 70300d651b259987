"""How `auto` divides its calls: between warm-up and sampling, and between the cold chain and the hot ones."""

from dataclasses import dataclass, field
from math import sqrt

import numpy as np

from ptmpi.analysis.evidence.default import WATCHING_TRIPS
from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.driver.stops import ESS_MARGIN, FIRST_CHECK_SCANS, STUCK_SCANS
from ptmpi.proposals.adaptation import ProposalLearner, calls_to_goal
from ptmpi.storage.search_record import POOR_ACCEPTANCE, SearchRecord
from ptmpi.tempering.ladders import walkers_dividing
from ptmpi.tempering.spacing import TESTING_WALKERS, PriorLadder, barrier_is_steady, chains_needed
from ptmpi.tempering.swaps import EvenOddWithRests

# It takes this many rounds to space the ladder, and to test the fit against chains that did not come from it.
LEAST_ROUNDS = 3
# A round shorter than this many correlation times cannot show how long one is.
ROUND_TIMES = 8
# Sampling lasts this many correlation times at the least, so that every walker forgets its start.
SAMPLING_TIMES = 25
# Where no weights foresee the time, short rounds may have measured it this many times too short.
CAUTION = 3
# The hot chains' share of the calls: where they only keep watch, and where the result rests on them.
WATCHING_SHARE, WORKING_SHARE = 0.06, 0.3
# A working ladder needs this many scans for each chain, for every replica to make round trips.
SCANS_PER_CHAIN = 40
# Warm-up waits for long rounds and for round trips only within this share of the budget.
WAITING_SHARE = 0.15
# Over all replicas, in warm-up. More would leave the rounds too few scans.
MOST_LEARNING_WALKERS = 192
# So many hot chains are counted at the least when sizing the cold chain, since small tables of walkers are slow.
LEAST_COUNTED_CHAINS = 8
# Larger tables of cold walkers gain no speed, and leave the processor's cache.
MOST_COLD_WALKERS = 1500


def _cold_walkers_for(hot_chains: float, hot_share: float) -> float:
    return hot_chains * (1 - hot_share) / hot_share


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
    swaps: EvenOddWithRests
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
        by_batches = adaptation.importance_sampling_works
        # The scans that sent the run back were made with a proposal that has since been fitted to them.
        seen = state.time if state.is_sent_back and by_batches else report.correlation_time
        # Walkers stick seldom, so one round without it proves little. The weights, or the last round, have half a say.
        state.time = max(seen, sqrt(seen * (adaptation.state.time if by_batches else state.time)))
        if state.is_sent_back:
            state.is_sent_back, state.rounds, state.round_calls, state.round_trips = False, 0, 0, 0
        else:
            adaptation.state.calls += report.evaluations
            state.round_calls += report.evaluations
        moving_rows = report.layout.cold_walkers + self.swaps.state.hot_rate * (report.layout.chains - 1)
        state.row_cost = max(setup.replicas, report.evaluations / (report.scans * moving_rows))
        acceptance = float(np.nan_to_num(report.acceptance["independent"][0], nan=state.acceptance))
        state.acceptance = max(acceptance, adaptation.least_acceptance)
        state.rounds, state.round_trips = state.rounds + 1, state.round_trips + int(report.round_trips.sum())
        news, state.weighty_finds = adaptation.state.weighty_finds > state.weighty_finds, adaptation.state.weighty_finds
        state.chains_found_modes |= news
        state.adequate = search.settled and not news

        rejection = 1 - np.nan_to_num(report.swap_probability, nan=0.5)
        steady = barrier_is_steady(rejection, state.barrier)
        state.barrier = float(rejection.sum())
        if not setup.fixed_layout:
            self.ladder.respace(report, rejection, self._affordable_chains(setup))

        measured = (by_batches and not adaptation.lacks_places) or report.scans >= ROUND_TIMES * state.time
        learned = not adaptation.deserves_batch(setup) if by_batches else adaptation.calls_due(state.time, setup) <= 0
        crossed = state.round_trips >= setup.replicas
        mixed = (steady or not self._needs_ladder(setup)) and (crossed or not self._rests_on_ladder(setup))
        waited = setup.fixed_layout or state.round_calls > WAITING_SHARE * adaptation.budget(setup)
        state.settled = state.adequate and learned and (waited or (state.rounds >= LEAST_ROUNDS and measured and mixed))
        state.settled |= report.scans > STUCK_SCANS and not any(rates[0] > 0 for rates in report.acceptance.values())
        if not setup.fixed_layout:
            self.ladder.state.cold_walkers = self._warmup_walkers(report, are_learning=not (by_batches or learned))
        self._pace_hot_chains(report.scans, setup)

    def _warmup_walkers(self, report: RoundReport, are_learning: bool) -> int:
        """Cold walkers that only test the fit keep watch too, so a round gets that share of learning's calls."""
        replicas = report.layout.replicas
        if are_learning:
            # Once hot chains can rest, fewer walkers get further from their starts for the same calls.
            chains = len(self.ladder.betas)
            wanted = max(chains, _cold_walkers_for(chains, WORKING_SHARE) * self.swaps.state.hot_rate)
        else:
            wanted = WATCHING_SHARE * self.adaptation.state.calls / (report.scans * replicas)
        # Trajectories make a walker costly, and gradients teach more than draws do.
        most = MOST_LEARNING_WALKERS / min(self.state.row_cost, 4 * replicas)
        return int(max(min(wanted, most), TESTING_WALKERS))

    def after_tuning(self, setup: Setup) -> None:
        if not setup.fixed_layout:
            self.ladder.state.cold_walkers = self._sampling_walkers(setup)
        self._pace_hot_chains(self._planned_row_moves(setup) / self.ladder.cold_walkers, setup)

    def _sampling_walkers(self, setup: Setup) -> int:
        """As many cold walkers as leave sampling its scans, and the hot chains their share."""
        state, draws, hot = self.state, setup.goal.draws, len(self.ladder.betas) - 1
        scans = max(self._least_scans(), SCANS_PER_CHAIN * hot * self._rests_on_ladder(setup))
        # Many walkers on a short run would all lack the same slow tail, and no diagnostic would show it.
        for_tails = SAMPLING_TIMES * self.adaptation.state.tail_time if self.adaptation.state.batches else 0
        moving = hot * min(1, self._least_hot_moves(setup) / scans)
        row_moves = (setup.goal.evaluations - setup.evaluations()) / state.row_cost
        affordable = min(row_moves / scans, max(row_moves / max(for_tails, 1), TESTING_WALKERS + moving)) - moving
        wanted = min(ESS_MARGIN * setup.goal.ess * state.time / setup.replicas, draws) / scans
        # Only for the sake of round trips may the hot chains have more than a working share.
        least = moving if self._rests_on_ladder(setup) else _cold_walkers_for(moving, WORKING_SHARE)
        most = min(
            _cold_walkers_for(max(hot, LEAST_COUNTED_CHAINS), self._hot_share(setup)),
            MOST_COLD_WALKERS / setup.replicas,
        )
        walkers = max(1, int(min(max(affordable, least), wanted, most)))
        return walkers_dividing(draws, walkers) if np.isfinite(draws) else walkers

    def _planned_row_moves(self, setup: Setup) -> float:
        """In sampling."""
        affordable = (setup.goal.evaluations - setup.evaluations()) / self.state.row_cost
        return min(calls_to_goal(self.state.time, setup) / setup.replicas, affordable)

    def _pace_hot_chains(self, scans: float, setup: Setup) -> None:
        """For a stretch of about so many scans."""
        within_share = self.ladder.cold_walkers / _cold_walkers_for(len(self.ladder.betas) - 1, self._hot_share(setup))
        self.swaps.state.hot_rate = min(1.0, max(within_share, self._least_hot_moves(setup) / max(scans, 1)))

    def _least_hot_moves(self, setup: Setup) -> float:
        """Whatever their share. Twice a round trip's scans leave few replicas without one."""
        return 2 * SCANS_PER_CHAIN * (len(self.ladder.betas) - 1 if self._rests_on_ladder(setup) else 1)

    def _hot_share(self, setup: Setup) -> float:
        if self._serves_modes(setup):
            return WORKING_SHARE
        if self.state.acceptance >= POOR_ACCEPTANCE:
            # Swaps fill the places that the fit does not reach, and free the walkers that stick there.
            has_warm_chains = len(self.ladder.betas) > 2
            return WORKING_SHARE if self.adaptation.lacks_places and has_warm_chains else WATCHING_SHARE
        # If any independent draws are accepted, their evidence stands alone until the ladder has made many trips.
        row_moves = WATCHING_TRIPS * SCANS_PER_CHAIN * (len(self.ladder.betas) - 1) ** 2
        gives_evidence = not self.state.acceptance or row_moves < WORKING_SHARE * self._planned_row_moves(setup)
        return WORKING_SHARE if gives_evidence else WATCHING_SHARE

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

    def _serves_modes(self, setup: Setup) -> bool:
        """Whether hot chains must weigh the modes, or go on with a rough search."""
        found = SearchRecord.read(self.adaptation.search.record())
        return self._rests_on_ladder(setup) or (found is not None and bool(found.rough) and not found.complete)

    def _needs_ladder(self, setup: Setup) -> bool:
        """Whether hot chains have work beyond keeping watch: for the modes, or to give the evidence."""
        return self._serves_modes(setup) or self.state.acceptance < POOR_ACCEPTANCE

    def _least_scans(self) -> float:
        caution = 1 if self.adaptation.importance_sampling_works else CAUTION
        return max(FIRST_CHECK_SCANS, caution * SAMPLING_TIMES * self.state.time)

    def _affordable_chains(self, setup: Setup) -> float:
        """Warm-up takes about as many scans as sampling does."""
        state = self.state
        budget = self.adaptation.budget(setup)
        if self._needs_ladder(setup):
            # A ladder too long to make round trips within the budget would be of no more use than a short one.
            return 1 + np.sqrt(budget / (SCANS_PER_CHAIN * state.row_cost))
        chain_cost = 2 * self._least_scans() * state.row_cost
        planned = min(setup.evaluations() + calls_to_goal(state.time, setup), setup.goal.evaluations)
        return 1 + WATCHING_SHARE * planned / chain_cost
