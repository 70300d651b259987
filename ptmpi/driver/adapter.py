"""What rank 0 does between scans: it searches, tunes the sampler, lays the walkers out, and plans the next round."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Goal, Review, RoundReport, Search, Setup, Tuner, walk
from ptmpi.core.randomness import Randomness
from ptmpi.driver import first_walkers, history
from ptmpi.driver.counts import ChainCounts
from ptmpi.driver.model_checks import check_model
from ptmpi.driver.options import RunOptions
from ptmpi.driver.origin import Origin, evaluate_start, read_origin
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.state import Adaptation, Round, RunState
from ptmpi.errors import InputError
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.tempering.starts import nearest_walkers

T = TypeVar("T")


class Adapter:
    def __init__(
        self,
        state: RunState,
        sampler: Sampler,
        evaluator: Evaluator,
        options: RunOptions,
        kept_draws: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        self.state, self.sampler, self.evaluator, self.options = state, sampler, evaluator, options
        self._kept_draws = kept_draws
        # Those listed act in their order, since one may change the ladder for the next.
        self._tuners = [part for _, part in walk([sampler.tuners, sampler]) if isinstance(part, Tuner)]
        self.has_reviewers = any(type(tuner).review is not Tuner.review for tuner in self._tuners)

    @property
    def adaptation(self) -> Adaptation:
        assert self.state.adaptation is not None
        return self.state.adaptation

    @property
    def draws_are_in_doubt(self) -> bool:
        """Whether the search is at work, or has found something, that the kept draws have not been held against."""
        state = self.state
        if not (self.has_reviewers and state.counters.sampled_scans and state.adaptation):
            return False
        is_searching = not state.adaptation.is_built or self.sampler.mode_search()[0].busy
        return is_searching or any(tuner.doubts_draws for tuner in self._tuners)

    def begin(self, goal: Goal) -> None:
        """Start adaptation from nothing: for a new run, or for one whose adaptation another version made."""
        state, model, options = self.state, self.evaluator.model, self.options
        state.phase, state.adaptation = "search", Adaptation(goal, state.counters.evaluations, state.counters.scans)
        if state.layout.chains:
            self.adaptation.origin = Origin(self.evaluator.points(state.walkers).x, state.layout, state.betas, True)
        elif (start := model.start if options.start is None else options.start) is not None:
            self.adaptation.origin = read_origin(start, model)
        elif options.init == "user_supplied":
            raise InputError('init = "user_supplied" needs a `start`')
        setup = self.setup()
        if options.start is not None and setup.start is not None and not state.layout.chains:
            evaluate_start(setup.start, setup)
        for _, part in walk(self.sampler.search):
            part.prepare(setup)

    def search(self, between_steps: Callable[[], None]) -> None:
        """Let the search take up the latest round or check, unless it is still at that, and run it to its end."""
        search, setup = self.sampler.search, self.setup()
        if not search.busy and self.state.phase == "sampling":
            search.review(setup)
        elif not search.busy and self.adaptation.history:
            search.follow(self._report(), setup)
        while search.busy:
            between_steps()
            search.advance(setup)

    def adapt(self) -> None:
        """Build the sampler, or tune it on the latest round. Then plan the next round of warm-up."""
        state, sampler, adaptation, setup = self.state, self.sampler, self.adaptation, self.setup()
        if not adaptation.is_built:
            self._build(setup)
        # A ladder that may not change would never settle.
        tuners = [tuner for tuner in self._tuners if not (setup.fixed_layout and tuner is sampler.ladder)]
        if adaptation.history:
            report = self._report()
            records = (part.record() for _, part in walk(sampler.search) if isinstance(part, Search))
            check_model(report, setup, any(record and not record.get("needs_ladder") for record in records))
            for tuner in tuners:
                tuner.after_round(report, setup)
                setup.betas = sampler.ladder.betas
        scans = state.counters.scans - adaptation.first_scan
        last_cost = state.round.evaluations if scans else 0
        coming = sampler.schedule.next_round(setup, tuners, scans, last_cost, self.options.warmup)
        if not coming.tuning:
            for tuner in tuners:
                tuner.after_tuning(setup)
        self._lay_out()

        if not setup.fixed_layout:  # or else the walkers were warm already
            state.warmup_cut_short = sampler.schedule.cut_short
        adaptation.rounds += 1
        first, limit = state.counters.scans, coming.evaluations + adaptation.earlier_evaluations
        snapshots = history.MOST_SNAPSHOTS if coming.tuning else 0
        state.round = Round(first, first + coming.scans, limit, tuning=coming.tuning, snapshots=snapshots)
        state.phase = "warmup"

    def review(self) -> Review:
        """Ask the tuners what they make of the scans since the last check, and of the goal."""
        adaptation = self.adaptation
        if not self.has_reviewers:
            return Review.GO_ON
        adaptation.history, adaptation.goal_has_changed = adaptation.history or [self.state.walkers], False
        report, setup = self._report(), self.setup()
        return max(tuner.review(report, setup) for tuner in self._tuners)

    def take_up_again(self) -> None:
        """Go back from sampling to warm-up, with the latest scans as its first round."""
        self.state.phase, self.adaptation.first_scan = "search", self.state.counters.scans
        self.sampler.schedule.restart(self.setup())

    def setup(self) -> Setup:
        state, evaluator, adaptation, ladder = self.state, self.evaluator, self.adaptation, self.sampler.ladder
        random, earlier = Randomness(state.seed), adaptation.earlier_evaluations
        random.start_scan(state.counters.scans)
        evaluator.attribute_to(state.counters.scans)
        setup = Setup(
            evaluator.model,
            replace(adaptation.goal, evaluations=max(1, adaptation.goal.evaluations - earlier)),
            random,
            partial(self._counted, lambda x, gradient=False: evaluator.evaluate(x, gradient=gradient)),
            partial(self._counted, evaluator.evaluate_each),
            evaluator.spread,
            lambda: state.counters.evaluations - earlier,
            state.warn,
            self.options.start_tries,
            fixed_layout=state.counters.sampled_scans > 0,
            kept_draws=self._kept_draws,
            can_replace_draws=state.counters.can_sample_again(adaptation.goal.evaluations),
        )
        if adaptation.origin is not None:
            setup.start = adaptation.origin.x[adaptation.origin.layout.of_chain(0)]
        if adaptation.is_built:
            setup.betas, setup.replicas = state.betas, state.layout.replicas
        ladder.fixed = (state.betas, state.layout.cold_walkers) if setup.fixed_layout else None
        return setup

    def _counted(self, evaluate: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        before = self.evaluator.calls
        result = evaluate(*args, **kwargs)
        self.state.counters.evaluations += self.evaluator.calls - before
        return result

    def _report(self) -> RoundReport:
        state, counts = self.state, self.state.counts
        return RoundReport(
            self.adaptation.rounds,
            max(1, state.counters.scans - state.round.first_scan),
            state.round.evaluations,
            state.layout,
            state.betas,
            self.evaluator.points(np.array(self.adaptation.history)),
            history.snapshot_stride(state),
            counts.acceptance(),
            counts.swap_probability(),
            counts.round_trips,
        )

    def _build(self, setup: Setup) -> None:
        state, sampler, ladder = self.state, self.sampler, self.sampler.ladder
        seen = {id(part) for _, part in walk(sampler.search)}
        for _, part in walk(ladder, seen):
            part.prepare(setup)
        setup.betas = state.betas = ladder.betas
        if not state.layout.chains:
            ranks = self.evaluator.caller.ranks.size
            replicas = first_walkers.replicas(self.options, sampler, setup, max(ranks, self.options.processes))
            state.layout = Layout(0, replicas)
        setup.replicas = state.layout.replicas
        state.layout = first_walkers.checked_layout(ladder, setup.replicas, self.evaluator)
        for _, part in walk(sampler, seen):
            part.prepare(setup)
        if not setup.fixed_layout:
            origin, init = self.adaptation.origin, None if state.counters.scans else self.options.init
            state.walkers = first_walkers.table(sampler.start, origin, init, setup, state.layout)
        state.round_counts = ChainCounts.zero(state.layout, sampler.kernel.moves)
        self.adaptation.origin, self.adaptation.is_built = None, True

    def _lay_out(self) -> None:
        """Carry the walkers over to the ladder as the tuners have left it."""
        state, ladder, old, snapshots = self.state, self.sampler.ladder, self.state.layout, self.adaptation.history
        layout, source = first_walkers.checked_layout(ladder, old.replicas, self.evaluator), np.arange(old.walkers)
        if layout != old or not np.array_equal(ladder.betas, state.betas):
            source = nearest_walkers(layout, ladder.betas, old, state.betas)
            state.walkers = state.walkers[source]
        # Further cold walkers start from earlier snapshots rather than as copies of the present ones.
        added = np.arange(old.of_chain(0).stop, layout.of_chain(0).stop)
        if len(added) and snapshots:
            shots = np.linspace(0, len(snapshots) - 1, len(added), endpoint=False).astype(int)
            state.walkers[added] = [snapshots[shot][source[new]] for shot, new in zip(shots, added, strict=True)]
        # Rounds are short, so a descent may span several.
        descending = state.counts.descending[source]
        state.round_counts = replace(ChainCounts.zero(layout, self.sampler.kernel.moves), descending=descending)
        state.layout, state.betas, self.adaptation.history = layout, ladder.betas, []
