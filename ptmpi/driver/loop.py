"""The loop that runs every sampler."""

from collections.abc import Callable
from math import inf
from typing import Any, TypeVar

import numpy as np

from ptmpi.analysis import assess, record_evidence
from ptmpi.core.parts import Review, walk
from ptmpi.driver import history, same_model, saving
from ptmpi.driver.adapter import Adapter
from ptmpi.driver.counts import ChainCounts
from ptmpi.driver.options import RunOptions
from ptmpi.driver.progress import Progress
from ptmpi.driver.recorder import position_notes
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.scans import Scans
from ptmpi.driver.settings import settings_of
from ptmpi.driver.state import Paused, Round, RunState
from ptmpi.driver.stops import Stops
from ptmpi.driver.writer import RunWriter
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.job.interrupts import Interrupts
from ptmpi.storage import RunInfo, Store

T = TypeVar("T")


class Driver:
    """One job's part of a run. Every rank follows the same loop, and serves rank 0 while that one decides."""

    def __init__(
        self, sampler: Sampler, options: RunOptions, evaluator: Evaluator, store: Store, interrupts: Interrupts
    ) -> None:
        self.sampler, self.options, self.evaluator, self.store = sampler, options, evaluator, store
        self.ranks, self.interrupts = evaluator.caller.ranks, interrupts
        self.stops = Stops.of(options, evaluator.model.ndim)
        self.state = state = RunState()
        evaluator.archive.is_kept = options.keep_evaluations
        self.adapter = Adapter(state, sampler, evaluator, options, self._kept_draws)
        self.writer = RunWriter(state, sampler, evaluator, options, store, lambda: self.adapter.draws_are_in_doubt)
        self.progress = Progress(options.progress and self.ranks.is_root, state, sampler, evaluator)
        self.scans = Scans(state, sampler, evaluator, options, self.writer, self.progress, interrupts)
        searching = {id(part) for _, part in walk(sampler.search)}
        self._shared_parts = [part for _, part in walk(sampler) if id(part) not in searching]

    def _run_until_stopped(self) -> str:
        """The algorithm. A continued run enters it wherever its state says."""
        state = self.state
        while True:
            while state.phase != "sampling":  # warm-up, in rounds
                if state.phase == "search":
                    self._on_root(self._search)
                    self._on_root(self._adapt, hand_out=True)
                self.scans.finish_round()
                if state.round.tuning:
                    state.phase = "search"
                else:
                    self._on_root(self._begin_sampling, hand_out=True)
            self.scans.finish_round()  # sample, up to the next check
            if stop := self._on_root(self._check, hand_out=True):  # which may send the run back to warm-up
                return stop

    def run(self) -> RunInfo | None:
        """Until a stop is reached or the job must pause. Returns the run's description on rank 0."""
        self._on_root(self._open, hand_out=True)
        self.store.begin()
        if self.ranks.is_root and not self.store.saved:
            self.writer.checkpoint()
        try:
            stop = self._run_until_stopped()
        except Paused:
            return self.writer.pause() if self.ranks.is_root else None
        finally:
            self.progress.close()
        evidence = self._on_root(self._estimate_evidence) if self.options.evidence else {}
        if not self.ranks.is_root:
            return None
        info = self.writer.finish(stop, evidence)
        self.progress.say(self.writer.closing_line(info))
        return info

    def _on_root(self, work: Callable[[], T], hand_out: bool = False) -> T:
        """Every rank gets the result. With `hand_out`, it also takes over the sampler and walkers as they then are."""

        def work_and_share() -> tuple[bool, Any, Any]:
            try:
                with self.ranks.one_thread():
                    result = work()
            except Paused:
                return True, None, None
            shared = self.state.shared(), [part.state for part in self._shared_parts]
            return False, result, shared if hand_out else None

        is_paused, result, shared = self.ranks.lead(work_and_share, self.evaluator.caller)
        if is_paused:
            raise Paused
        if shared:
            fields, states = shared
            vars(self.state).update(fields)
            for part, state in zip(self._shared_parts, states, strict=True):
                part.state = state
            self.scans.hand_out()
        return result

    # What follows runs on rank 0 alone.

    def _open(self) -> None:
        """Begin or take up the run, until it is known that the model and the start work. Nothing is written."""
        state, evaluator, goal = self.state, self.evaluator, self.stops.goal(self.options)
        info, saved = self.store.saved or (None, None)
        settings = settings_of(evaluator.model, self.sampler, self.options, info.settings if info else None)
        if info is None or saved is None:
            state.seed = settings["run"]["seed"]
            self.adapter.begin(goal)
            if not self.sampler.search.busy:
                self.adapter.adapt()
        else:
            vars(state).update(vars(saving.restore(info, saved, self.sampler, evaluator)))
            same_model.check_unchanged(state, self.store.read(info), evaluator)
        evaluator.scheduler.workers.admit_by(lambda workers: same_model.check_workers(evaluator, workers))
        self.writer.open(settings, self.stops)
        self.progress.say(self.writer.opening_line())
        self.progress.restart()
        if info and state.counters.sampled_scans and goal.ess < (info.stops.get("ess") or inf):
            kept_scans = state.counters.sampled_scans // self.options.thin
            state.next_check = min(state.next_check, max(kept_scans, self.stops.first_check(state.layout)))
        if state.adaptation is None and state.phase != "sampling":
            self._tune_from_nothing()
        elif state.adaptation and state.adaptation.goal != goal:
            state.adaptation.goal_has_changed |= goal.goes_beyond(state.adaptation.goal)
            state.adaptation.goal = goal
            if state.phase == "sampling":
                state.round.end_scan = state.counters.scans

    def _kept_draws(self, count: int) -> np.ndarray:
        table = same_model.some_draws(self.store.read(self.writer.info()), count, self.evaluator)
        return self.evaluator.points(table).x

    def _tune_from_nothing(self) -> None:
        state, goal = self.state, self.stops.goal(self.options)
        is_unfinished = state.warmup_cut_short and self.adapter.has_reviewers and state.counters.sampled_scans
        if is_unfinished and state.counters.can_sample_again(goal.evaluations):
            self.writer.set_aside()
        news = "Another version of ptmpi, or of the sampler, began this run. The sampler is tuned again."
        state.warn(news)
        self.progress.say(news)
        self.adapter.begin(goal)

    def _search(self) -> None:
        def between_steps() -> None:
            if self.interrupts.reason():
                raise Paused
            if self.writer.checkpoint_is_due():
                self.writer.checkpoint()
            self.progress.update(in_scans=False)

        self.adapter.search(between_steps)

    def _adapt(self) -> None:
        known = len(self.state.warnings)
        self.adapter.adapt()
        for warning in self.state.warnings[known:]:
            self.progress.say(warning)

    def _begin_sampling(self) -> None:
        state, kernel = self.state, self.sampler.kernel
        if self.adapter.draws_are_in_doubt:
            self.writer.set_aside()
        if state.counters.sampled_scans and state.sampling_counts:
            state.sampling_counts = state.sampling_counts.continued_with(kernel.moves)
        else:
            state.sampling_counts = ChainCounts.zero(state.layout, kernel.moves)
            state.notes = [*kernel.notes, *position_notes(self.evaluator.model)]
            state.next_check = self.stops.first_check(state.layout)
        state.phase = "sampling"
        self._plan_sampling()

    def _check(self) -> str | None:
        """The stop that has been reached, if any. Otherwise it plans more sampling, or more warm-up."""
        state, stops = self.state, self.stops
        if state.adaptation and self._sent_back_to_warmup():
            return None
        kept_scans = state.counters.sampled_scans // self.options.thin
        if kept_scans >= state.next_check:
            verdict = assess(self.store.read(self.writer.info()), stops.ess) if stops.ess else None
            if verdict and (stop := stops.judged(verdict, kept_scans)):
                return stop
            state.next_check = stops.next_check(kept_scans, verdict.shortfall if verdict else None)
        if stop := stops.reached(kept_scans * state.layout.cold_walkers, state.counters.evaluations):
            return stop
        if state.adaptation:
            self._plan_sampling()
        else:
            self._tune_from_nothing()
        return None

    def _sent_back_to_warmup(self) -> bool:
        state, adaptation = self.state, self.adapter.adaptation
        if not (adaptation.history or adaptation.goal_has_changed):
            return False
        self._search()
        review = self.adapter.review()
        is_spent = state.counters.evaluations >= adaptation.goal.evaluations
        if review is Review.GO_ON or is_spent:
            state.warmup_cut_short |= review is not Review.GO_ON
            adaptation.history = []
            return False
        state.round_counts = state.counts
        if review is Review.SET_ASIDE:
            self.writer.set_aside()
        self.adapter.take_up_again()
        self.writer.checkpoint()
        return True

    def _plan_sampling(self) -> None:
        state, thin = self.state, self.options.thin
        first = state.counters.scans
        origin, kept_scans = first - state.counters.sampled_scans, self.stops.kept_scans(state.layout)
        end = origin + thin * int(min(state.next_check, kept_scans))
        snapshots = history.MOST_SNAPSHOTS_FOR_REVIEW if self.adapter.has_reviewers else 0
        # However small the budget, there is one draw.
        state.round = Round(first, end, self.adapter.adaptation.goal.evaluations, origin + thin, snapshots=snapshots)

    def _estimate_evidence(self) -> dict[str, Any]:
        run, evaluator = self.store.read(self.writer.info()), self.evaluator
        methods = [method for method in self.options.evidence if method not in self.writer.recorded_evidence]
        return record_evidence(run, methods, evaluator.model, lambda x: evaluator.evaluate_unrecorded(x).log_likelihood)
