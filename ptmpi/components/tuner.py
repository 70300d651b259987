"""Warm-up for a model with components: it refits the moves, spaces the ladder, and says when it may end."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from ptmpi.components.density import fit_density
from ptmpi.components.joint import JointFit
from ptmpi.components.joint_fitting import fit_joint, with_solutions
from ptmpi.components.moves import CRANK_NICOLSON, INDEPENDENT, JOINT_STEP, ComponentMoves
from ptmpi.components.normals import Terms
from ptmpi.components.probes import check_likelihood
from ptmpi.components.search import ComponentSearch, budget_of
from ptmpi.core.parts import Review, RoundReport, Setup, Tuner
from ptmpi.core.points import Points
from ptmpi.estimators.correlation import correlation_time
from ptmpi.tempering.ladders import walkers_dividing
from ptmpi.tempering.spacing import PriorLadder, barrier_is_steady
from ptmpi.tempering.starts import nearest_chains

TARGET_ACCEPTANCE = 0.35
# Independent draws get this many times their acceptance rate as their share of the cold scans, within limits.
SHARE_PER_ACCEPTANCE, INDEPENDENT_SHARES, JOINT_STEP_SHARE = 2.0, (0.02, 0.55), 0.18
FIRST_ACCEPTANCE, USELESS_ACCEPTANCE, USEFUL_STEP = 0.03, 0.002, 0.15
LEAST_ROUNDS = 4
# In correlation times: a round that can measure one, and sampling.
ROUND_TIMES, SAMPLING_TIMES = 6, 30
# For each replica: the round trips that end warm-up, and those that sampling is planned to make.
WARMUP_TRIPS, SAMPLING_TRIPS = 1, 8
# Learning takes this share of the calls that sampling is expected to, and ends anyway at this share of the budget.
LEARNING_SHARE, WAITING_SHARE = 0.12, 0.2
# A ladder has at most one chain for so many scans of the whole run.
SCANS_PER_CHAIN = 100
# Cold walkers for each hot one: in warm-up, and at most in sampling.
LEARNING_WALKERS, MOST_WALKERS = 2, 6
LEAST_COLD_WALKERS, MOST_COLD_WALKERS = 32, 1500
# The moves are refitted to a stretch of sampling that took this many times the calls of any before it,
# if the replicas have on average made so many round trips.
REFIT_GROWTH, REFIT_TRIPS = 1.2, 1
# Two chains that swap less often than this block the ladder.
LEAST_SWAP_RATE = 0.1


def _is_blocked(report: RoundReport) -> bool:
    return bool((report.swap_probability < LEAST_SWAP_RATE).any())


@dataclass
class Learning:
    # By block, the cold chain's density of components.
    terms: list[Terms]
    # Of the cold chain, in scans.
    time: float = 1.0
    barrier: float = 0.0
    # In one replica and one scan.
    trip_rate: float = 1.0
    longest_round: int = 0
    # Whether the next report is of sampling, which goes on as soon as the moves are refitted to it.
    is_refitting: bool = False
    # The search's count of new components, and the rounds, calls and round trips since it last rose.
    news: int = 0
    rounds: int = 0
    calls: int = 0
    round_trips: int = 0
    settled: bool = False
    adequate: bool = False
    budget: float = 0.0


@dataclass(eq=False)
class ComponentTuner(Tuner):
    moves: ComponentMoves
    ladder: PriorLadder
    search: ComponentSearch
    state: Learning = field(init=False)

    def prepare(self, setup: Setup) -> None:
        self.state = Learning([Terms.standard(block.ndim) for block in self.moves.blocks])
        for number, kind in enumerate(self.search.state.kinds):
            self.moves.state.amplitudes[number] = kind.amplitude

    @property
    def doubts_draws(self) -> bool:
        return self.search.state.news > self.state.news

    @property
    def settled(self) -> bool:
        return self.state.settled

    @property
    def adequate(self) -> bool:
        return self.state.adequate

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, search, trips = self.state, self.search, int(report.round_trips.sum())
        state.longest_round = max(report.evaluations, state.longest_round * setup.fixed_layout)
        state.time, state.calls = self._correlation_time(report), state.calls + report.evaluations
        state.rounds, state.round_trips = state.rounds + 1, state.round_trips + trips
        state.trip_rate = max(trips, 0.1) / (report.scans * setup.replicas)
        if search.state.news > state.news:
            state.news, state.rounds, state.round_trips, state.calls = search.state.news, 0, 0, 0
        rejection = 1 - np.nan_to_num(report.swap_probability, nan=0.5)
        steady = barrier_is_steady(rejection, state.barrier)
        state.barrier = float(rejection.sum())
        # A phase transition needs a chain at just its β, which respacing would lose again.
        enough_trips = WARMUP_TRIPS * setup.replicas
        is_crossed = bool(self.moves.state.transition) and trips >= enough_trips and not _is_blocked(report)
        if not setup.fixed_layout:
            affordable = 1 + np.sqrt(setup.goal.evaluations / (SCANS_PER_CHAIN * setup.replicas))
            if not is_crossed:
                self.ladder.respace(report, rejection, affordable)
            rows = LEARNING_WALKERS * len(self.ladder.betas) * (state.rounds > 1)
            self.ladder.state.cold_walkers = max(rows, -(-LEAST_COLD_WALKERS // setup.replicas))
        self._refit(report, setup)
        if state.is_refitting:
            state.is_refitting, state.settled = False, True
            return

        goal = setup.goal
        planned = min(goal.ess * state.time, goal.draws * setup.replicas, goal.evaluations)
        learned = state.calls >= LEARNING_SHARE * planned
        mixed = is_crossed if self.moves.state.transition else steady and state.round_trips >= enough_trips
        measured = report.number >= LEAST_ROUNDS and report.scans >= ROUND_TIMES * state.time
        waited = state.calls >= WAITING_SHARE * budget_of(setup)
        state.adequate = state.rounds > 0 and report.number >= LEAST_ROUNDS
        state.settled = state.adequate and not search.wants_more and (waited or (learned and mixed and measured))

    def _correlation_time(self, report: RoundReport) -> float:
        """Of the slowest among the counts, the ordinary parameters and the log likelihood."""
        cold = report.history[:, report.layout.of_chain(0)]
        values = [b.counts(cold.x)[..., None] if b.kind else cold.x[..., b.columns[0]] for b in self.moves.blocks]
        snapshots = correlation_time(np.concatenate([*values, cold.log_likelihood[..., None]], axis=2))
        return 1 + (snapshots - 1) * report.stride

    def _refit(self, report: RoundReport, setup: Setup) -> None:
        state, tuning, blocks, layout = self.state, self.moves.state, self.moves.blocks, report.layout
        rng, nearest = setup.random.independent("fit"), nearest_chains(self.ladder.betas, report.betas)
        tables = (report.history.table[:, layout.of_chain(chain)] for chain in range(layout.chains))
        chains = [Points(each.reshape(-1, each.shape[2]), setup.model.ndim, len(setup.model.extras)) for each in tables]
        cold = chains[0]
        for number, block in enumerate(blocks):
            peaks = self.search.peaks_of(number)
            state.terms[number], density = fit_density(block, state.terms[number], peaks, chains, report.betas, rng)
            tuning.densities[number] = density.of_chains(nearest)
        tuning.has_ordinary_modes = self.search.state.ordinary_peaks is not None

        def size_factor(move: str, possible: np.ndarray | float) -> np.ndarray:
            """Only the share `possible` of the walkers can make the move at all, whatever its size."""
            acceptance = np.minimum(report.acceptance[move] / possible, 1)
            return np.exp(3 * np.nan_to_num(acceptance - TARGET_ACCEPTANCE))

        most = max(block.counts(cold.x).max() for block in blocks)
        occupied = np.mean([[(b.counts(states.x) > 0).mean() for states in chains] for b in blocks if b.kind], axis=0)
        tuning.sizes = (tuning.sizes * size_factor(CRANK_NICOLSON, occupied)).clip(0.02, 2 * most + 1)[nearest]
        coverage = tuning.joint.coverage if tuning.joint else 1.0
        tuning.joint_step = float(np.clip(tuning.joint_step * size_factor(JOINT_STEP, coverage)[0], 0.02, 1))
        self._refit_joint(cold, report, rng)
        is_used = (report.acceptance[INDEPENDENT][1:] > FIRST_ACCEPTANCE).any()
        tuning.transition = (
            self._fit_transition(chains, report, rng) if is_used or (state.rounds and _is_blocked(report)) else None
        )

    def _fit_transition(self, chains: list[Points], report: RoundReport, rng: np.random.Generator) -> JointFit | None:
        """Where no birth leads to a solution, it and the states without it meet at one β, which no walker can pass.

        That is where the heat capacity β² Var(log L) peaks. A fit to the chains on both sides lets walkers jump across.
        """
        size = len(chains[-1])
        pairs = [np.vstack([colder.table[-size:], hotter.table]) for colder, hotter in pairwise(chains)]
        pooled = [Points(table, chains[0].ndim, chains[0].extras.shape[1]) for table in pairs]
        spread = [np.nan_to_num(each.log_likelihood.std()) for each in pooled]
        widest = np.argmax(report.betas[1:] * spread)
        return fit_joint(None, self.moves.blocks, self.state.terms, pooled[widest], self._worth(report), rng)

    def _worth(self, report: RoundReport) -> float:
        """Of a snapshot, in independent draws. The slowest quantity sets the time, and most of a fit is quicker."""
        return min(1, report.stride / np.sqrt(2 * self.state.time))

    def _refit_joint(self, cold: Points, report: RoundReport, rng: np.random.Generator) -> None:
        """Whole-state moves get scans as far as they work. With many components that come and go, they do not."""
        state, tuning, solutions = self.state, self.moves.state, self.search.state.solutions
        acceptance = float(np.nan_to_num(report.acceptance[INDEPENDENT][0], nan=FIRST_ACCEPTANCE))
        # A useless fit may be one that began before the walkers had settled.
        last = tuning.joint if acceptance > USELESS_ACCEPTANCE else None
        worth = self._worth(report)
        tuning.joint = (
            fit_joint(last, self.moves.blocks, state.terms, cold, worth, rng) if state.rounds or solutions else None
        )
        if tuning.joint is None:
            tuning.independent_share = tuning.joint_step_share = 0.0
            return
        if solutions:
            tuning.joint, acceptance = with_solutions(tuning.joint, solutions, self.moves.blocks), max(acceptance, 0.1)
        tuning.independent_share = float(np.clip(SHARE_PER_ACCEPTANCE * acceptance, *INDEPENDENT_SHARES))
        worth_of_step = min(1, tuning.joint_step / USEFUL_STEP) * tuning.joint.coverage
        tuning.joint_step_share = JOINT_STEP_SHARE * worth_of_step * (1 - tuning.independent_share) ** 2

    def after_tuning(self, setup: Setup) -> None:
        """As many cold walkers as leave sampling the scans for its round trips, and for each to forget its start."""
        state, goal, hot = self.state, setup.goal, len(self.ladder.betas) - 1
        state.budget = goal.evaluations
        # Far from the data, a fault of a few nats is lost in the rounding of a huge log likelihood.
        for block in self.search.blocks if len(bases := self.search.state.bases) else ():
            check_likelihood(block, bases, setup, on_posterior=True)
        if setup.fixed_layout:
            return
        least_scans = SAMPLING_TIMES * state.time
        scans = max(least_scans, SAMPLING_TRIPS / state.trip_rate)
        affordable = (goal.evaluations - setup.evaluations()) / (setup.replicas * scans) - hot
        wanted = goal.ess * state.time / (setup.replicas * scans)
        # While round trips are scarce, the calls are better spent on the ladder.
        fewest = hot * (LEARNING_WALKERS if state.round_trips >= SAMPLING_TRIPS * setup.replicas else 1)
        most = min(MOST_WALKERS * max(hot, 8), MOST_COLD_WALKERS / setup.replicas, goal.draws / least_scans)
        walkers = max(1, int(min(max(min(affordable, wanted), fewest), most)))
        if np.isfinite(goal.draws):
            walkers = walkers_dividing(goal.draws, walkers)
        self.ladder.state.cold_walkers = walkers

    def review(self, report: RoundReport, setup: Setup) -> Review:
        """Sampling starts afresh for a new component, or for a budget that can now finish warm-up.

        Otherwise its draws are a longer round than warm-up could afford, and the moves are refitted to them.
        """
        state, budget = self.state, setup.goal.evaluations
        has_news = self.doubts_draws or self.search.walkers_have_risen(report)
        is_raised = budget > state.budget and setup.can_replace_draws
        if has_news or (is_raised and not (state.adequate and state.round_trips)):
            return Review.SET_ASIDE
        teaches = state.longest_round * REFIT_GROWTH <= report.evaluations <= 2 * (budget - setup.evaluations())
        # Round trips under way are lost to the count.
        state.is_refitting = bool(teaches and report.round_trips.mean() >= REFIT_TRIPS)
        return Review.ADAPT if state.is_refitting else Review.GO_ON
