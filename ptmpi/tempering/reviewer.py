"""When `auto` goes back from sampling to warm-up: for a new mode, for slow mixing, or for a larger goal."""

from dataclasses import dataclass, field
from math import sqrt

from ptmpi.analysis.evidence.proposals import WEIGHTY_SHARE
from ptmpi.core.parts import Review, RoundReport, Setup, Tuner
from ptmpi.proposals.adaptation import ProposalLearner, calls_to_goal
from ptmpi.proposals.assessment import traps_a_walker
from ptmpi.proposals.density import Fit
from ptmpi.storage.search_record import POOR_ACCEPTANCE
from ptmpi.tempering.effort import Effort

# Sampling has broken warm-up's promise if its correlation time is this many times as long.
SLOWER = 2.5
# Of one part of a run beside another: what is too little to be worth keeping, or worth tuning for.
SMALL_SHARE = 0.15
# So many kept draws are held against the modes.
COMPARED_DRAWS = 10_000


@dataclass
class Promise:
    """How things stood when warm-up last ended."""

    fit: Fit | None = None
    unreached_share: float = 0.0
    discoveries: int = 0
    # Those of the search are left out.
    calls: int = 0
    budget: float = 0.0
    # The last answer, until it is followed: the budget may be spent, and be raised later.
    answer: int = Review.GO_ON.value


@dataclass(eq=False)
class Reviewer(Tuner):
    effort: Effort
    adaptation: ProposalLearner
    state: Promise = field(init=False)

    @property
    def _search_calls(self) -> int:
        return self.adaptation.search.state.calls

    def prepare(self, setup: Setup) -> None:
        self.state = Promise()

    @property
    def doubts_draws(self) -> bool:
        return self.state.discoveries != self.adaptation.search.discoveries

    def _draws_lack_a_mode(self, setup: Setup) -> bool:
        if not (self.doubts_draws and setup.fixed_layout and setup.kept_draws):
            return False
        return self.adaptation.has_mode_without(setup.kept_draws(COMPARED_DRAWS), setup.model)

    def after_tuning(self, setup: Setup) -> None:
        learned = self.adaptation.state
        discoveries = self.state.discoveries if self._draws_lack_a_mode(setup) else learned.discoveries
        # A poor fit is no measure of what walkers reach.
        fit = learned.fit if self.effort.state.acceptance >= POOR_ACCEPTANCE else None
        unreached = (fit and self.adaptation.unreached_share(fit)) or 0.0
        self.state = Promise(
            fit,
            unreached,
            discoveries,
            setup.evaluations() - self._search_calls,
            setup.goal.evaluations,
        )

    def review(self, report: RoundReport, setup: Setup) -> Review:
        answer = Review(self.state.answer) or self._answer_to_news(report, setup)
        answer = max(answer, self._answer_to_pace(report, setup))
        if answer:
            self.adaptation.take_in_draws(report)
            self.effort.state.is_sent_back = True
        self.state.answer = answer.value
        return answer

    def _answer_to_news(self, report: RoundReport, setup: Setup) -> Review:
        """A new mode, or the place of a trapped walker, is weighed by importance sampling before draws are judged."""
        state, adaptation, progress = self.state, self.adaptation, self.effort.state
        fit = state.fit
        # Where much is known to be unreached, walkers come and go there by other moves.
        is_trapped = (
            state.unreached_share < WEIGHTY_SHARE and fit is not None and traps_a_walker(fit, report, adaptation.space)
        )
        if is_trapped:
            adaptation.take_in_draws(report)
            # A long run nearly always has a walker in some light place. One more scan's calls tell if it is that.
            adaptation.weigh_again(granted_calls=report.layout.walkers)
            while adaptation.busy:
                adaptation.advance(setup)
        elif adaptation.state.discoveries == state.discoveries:
            return Review.GO_ON

        if fit and (unreached := adaptation.unreached_share(fit)) is not None:
            # Other moves have been reaching what was known to be unreached, and that share is itself uncertain.
            was_missed = unreached > 2 * state.unreached_share + WEIGHTY_SHARE
        else:
            was_missed = is_trapped or adaptation.state.weighty_finds > progress.weighty_finds
        if was_missed or self._draws_lack_a_mode(setup):
            return Review.SET_ASIDE
        state.discoveries, progress.weighty_finds = adaptation.state.discoveries, adaptation.state.weighty_finds
        return Review.ADAPT if is_trapped and setup.evaluations() < setup.goal.evaluations else Review.GO_ON

    def _answer_to_pace(self, report: RoundReport, setup: Setup) -> Review:
        """Learn again if mixing is slow and the goal is far, or if a larger goal deserves twice the learning."""
        adaptation, effort, budget = self.adaptation, self.effort, setup.goal.evaluations
        is_raised = budget > self.state.budget and setup.can_replace_draws
        if is_raised and (not effort.adequate or effort.ladder_falls_short(setup)):
            return Review.SET_ASIDE
        learned, promised = adaptation.state, effort.state.time
        is_slow = report.correlation_time > SLOWER * promised
        time = learned.time if adaptation.importance_sampling_works else promised
        # These scans saw only a part of the long stays that make a run slow.
        time = SLOWER * report.correlation_time if is_slow else time
        sampled, left = setup.evaluations() - self._search_calls - self.state.calls, budget - setup.evaluations()
        to_come = min(calls_to_goal(time, setup) - sampled, left)
        if is_slow and to_come > SMALL_SHARE * sampled:
            learned.least_calls = learned.calls + min(learned.calls, SMALL_SHARE * to_come)
        elif adaptation.has_draws_enough or adaptation.calls_due(time, setup, sampled) <= learned.calls:
            return Review.GO_ON
        # n draws with time τ lower the effective size of m more with time t, if τ / t > 2 + n / m. Here t is taken to
        # be midway between τ and the promise. Few draws are also not worth keeping the layout for.
        do_harm = sqrt(time / promised) > 2 + sampled / to_come
        return Review.SET_ASIDE if do_harm or sampled < SMALL_SHARE * to_come else Review.ADAPT
