"""When networks are tried, what they may cost, and how they take the plain fit's place."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, Setup
from ptmpi.proposals.adaptation import MOST_LEARNING_SHARE, POOR_EFFICIENCY, Learning, ProposalLearner
from ptmpi.proposals.assessment import assessed
from ptmpi.proposals.density import Fit, Terms
from ptmpi.proposals.fitting import IDENTITY, heavy_dof, unrolled
from ptmpi.proposals.mixture import log_sum_exp
from ptmpi.proposals.ridges.annealing import Annealing, calls_per_batch_point
from ptmpi.proposals.ridges.fit import networks_of

# Each coordinate has a network, and the work of choosing their order grows as the square of their number.
MOST_PARAMETERS = 24
# Points in a batch, for each parameter. A small budget gets smaller batches, down to those for two parameters.
BATCH = 2000
# Networks are tried if the weights foresee a correlation time above the first of these, and a round has shown one
# above the second, although learning has had this share of the calls that the networks will take.
SLOW_TIME, SLOW_ROUND_TIME, TRIAL_SHARE = 50, 15, 0.1
# Annealing that takes longer than foreseen may go on to this share of the budget: the run has no answer without it.
MOST_ANNEALING_SHARE = 0.5
# Annealing can lose a narrow mode, so the plain mixture stays beside the networks with this weight.
PLAIN_WEIGHT = 0.05


def capped(log_weight: np.ndarray) -> np.ndarray:
    """Cut at the level that leaves no point more than 1/√n of the total (Ionides 2008)."""
    ordered, most_cut = np.sort(log_weight), np.sqrt(len(log_weight))
    # With k points cut, level = (the sum of the others + k level) / √n. The true k gives the least level.
    cut = np.arange(int(np.ceil(most_cut)))
    return np.minimum(log_weight, (np.logaddexp.accumulate(ordered)[-1 - cut] - np.log(most_cut - cut)).min())


@dataclass
class RidgeLearning(Learning):
    # While networks are being learned. The budget that they were last tried with, if any.
    annealing: Annealing | None = None
    annealed_budget: float = 0.0


@dataclass(eq=False)
class RidgeLearner(ProposalLearner):
    """Turns to networks where the plain fit leaves walkers slow."""

    state: RidgeLearning = field(init=False)

    def prepare(self, setup: Setup) -> None:
        self.state = RidgeLearning()

    @property
    def busy(self) -> bool:
        return self.state.annealing is not None or super().busy

    def advance(self, setup: Setup) -> None:
        if self.state.annealing and not self.search.busy:
            self._anneal(self.state.annealing, setup)
        else:
            super().advance(setup)

    def follow(self, report: RoundReport, setup: Setup) -> None:
        super().follow(report, setup)
        size = self.annealing_batch(report, setup)
        has_had_trial = self.state.calls > TRIAL_SHARE * size * calls_per_batch_point(report)
        if size and has_had_trial and all(self.signs_of_slowness(report)):
            self.state.annealing, self.state.annealed_budget = Annealing(size), setup.goal.evaluations

    def unreached_share(self, fit: Fit) -> float | None:
        """With networks, by weights that are cut: one lucky point in a tail is no new mode, which gets many."""
        weighted = self.state.archive.weighted(self.space) if networks_of(fit) and not self.state.owed else None
        if weighted is None:
            return super().unreached_share(fit)
        total = float(log_sum_exp(log_weight := capped(weighted.log_weight)))
        weighted = weighted._replace(log_weight=log_weight - total, log_evidence=weighted.log_evidence + total)
        return assessed(fit, weighted, self.space).unreached_share

    def signs_of_slowness(self, report: RoundReport) -> tuple[bool, bool]:
        """Whether the fit fails, and whether other moves do not make up for it."""
        if not self.is_dense:
            return False, False
        return self.state.time > SLOW_TIME, report.correlation_time > SLOW_ROUND_TIME

    def annealing_batch(self, report: RoundReport, setup: Setup) -> int:
        """The size of the batches that the budget allows networks; 0 if it is too small, or they cannot help."""
        affordable = (MOST_LEARNING_SHARE * self.budget(setup) - self.state.calls) / calls_per_batch_point(report)
        size = int(min(BATCH * self._ndim, affordable))
        is_untried = setup.goal.evaluations > 2 * self.state.annealed_budget
        return size * (size >= 2 * BATCH and self._may_anneal and is_untried)

    def budget_for_networks(self, report: RoundReport, setup: Setup) -> int:
        """A budget that lets them have full batches even after this one is spent; 0 if they have had those."""
        needed = BATCH * self._ndim * calls_per_batch_point(report) / MOST_LEARNING_SHARE
        if not self._may_anneal or self.state.annealed_budget > needed:
            return 0
        return int(round(needed + 2 * setup.goal.evaluations, -5))

    @property
    def _may_anneal(self) -> bool:
        return 1 < self._ndim <= MOST_PARAMETERS and not networks_of(self.state.fit)

    def _anneal(self, annealing: Annealing, setup: Setup) -> None:
        """One stage. After the last, the networks take the fit's place if their batch was worth more than its own."""
        state, before = self.state, setup.evaluations()
        if not annealing.is_done and state.calls < MOST_ANNEALING_SHARE * self.budget(setup):
            annealing.advance(self.space, setup)
            state.calls += setup.evaluations() - before
            return
        state.annealing, new = None, annealing.proposal
        if new and state.fit and annealing.efficiency > max(state.efficiency, POOR_EFFICIENCY):
            plain = Terms(IDENTITY, unrolled(state.fit.plain, new.cut, self.space), heavy_dof(self._ndim))
            bare = *new.bare, plain.weighted(PLAIN_WEIGHT)
            state.fit, state.efficiency = Fit(list(bare), new.cut, plain.components, bare), annealing.efficiency
            state.archive.keep_latest(0)
            self.weigh_again(1)
            state.draws_next, state.batch_calls = True, annealing.batch_size
