"""The loop that runs every sampler."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.analysis import assess, record_evidence
from ptmpi.core.parts import Tuner, walk
from ptmpi.core.randomness import Randomness
from ptmpi.core.target import Target
from ptmpi.driver.director import Director
from ptmpi.driver.ensemble import Ensemble, Scalars
from ptmpi.driver.history import snapshot_is_due
from ptmpi.driver.journal import Journal
from ptmpi.driver.log_rows import log_is_due
from ptmpi.driver.options import RunOptions
from ptmpi.driver.position import Position
from ptmpi.driver.progress import Progress
from ptmpi.driver.recorder import Recorder
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.settings import settings_of
from ptmpi.driver.stops import Stops
from ptmpi.job.interrupts import Interrupts
from ptmpi.model import Model
from ptmpi.ranks import Ranks
from ptmpi.ranks.single import Spread
from ptmpi.storage import RunInfo, Store
from ptmpi.tempering.swaps import MOVES_ONLY, Turn

# Rank 0's orders after a scan begin with these; then come the swaps' chances, and each walker's source.
EVALUATIONS, SEND_NANS, CHECKPOINT, PAUSE, FLAGS = range(5)


class Driver:
    """One job's part of a run. Every rank has one; only rank 0 uses its director and its journal."""

    def __init__(
        self, model: Model, sampler: Sampler, options: RunOptions, ranks: Ranks, store: Store, interrupts: Interrupts
    ) -> None:
        self.sampler, self.options, self.ranks, self.store, self.interrupts = sampler, options, ranks, store, interrupts
        # The search's state stays on rank 0.
        self.shared_parts = [part for _, part in walk(sampler) if part is not sampler.search]
        self.scan_tuners = [part for _, part in walk(sampler) if isinstance(part, Tuner) and part.every_scan]
        self.target = Target(model, ranks, model.has_gradient)
        self.stops = Stops.of(options, model.ndim)
        self.random = Randomness(0)
        self.director = Director(sampler, self.target, options, self.stops.goal(options.thin), ranks.size)
        self.journal = Journal(self.director, store, self.stops)
        self.progress = Progress(options.progress and ranks.is_root)
        self.recorder: Recorder | None = None
        self.paused = False

    @property
    def position(self) -> Position:
        return self.director.position

    @property
    def kept_scans(self) -> int:
        return self.position.sampled_scans // self.options.thin

    def run(self) -> RunInfo | None:
        """Until a stop is reached or the job must pause. Returns the run's description on rank 0."""
        self._direct(self._open)
        self.store.begin()
        if self.ranks.is_root and not self.store.saved:
            self.journal.checkpoint()
        stop = None
        try:
            while not self.paused and not (stop := self._stop_reached()):
                if self.position.between_rounds:
                    self._direct(self._search_and_tune)
                elif not self.position.sampling and self.position.round_is_over:
                    self._end_round()
                else:
                    self._scan()
        finally:
            self.progress.close()
        self._gather_state()
        evidence = self.ranks.lead(self._estimate_evidence, self.target) if stop and self.options.evidence else {}
        if not self.ranks.is_root:
            return None
        info = self.journal.pause() if stop is None else self.journal.finish(stop, evidence)
        if stop:
            self.progress.say(self.journal.farewell(info))
        return info

    def _scan(self) -> None:
        """Move the walkers, let rank 0 decide the swaps, swap, then tune or record."""
        position, ensemble, layout = self.position, self.ensemble, self.ensemble.layout
        tune = position.tuning and self.scan_tuners
        before = ensemble.owned.table.copy() if tune else None
        self.random.start_scan(position.scan)
        turn = self.sampler.swaps.plan(layout.chains, self.random) if layout.chains > 1 else MOVES_ONLY
        keep = position.sampling and (position.sampled_scans + 1) % self.options.thin == 0

        ensemble.move(self.sampler.kernel, turn.moving)
        self.target.help_others()
        if scalars := ensemble.report(self.interrupts.reason() is not None):
            self._give_orders(scalars, turn, keep)
        self.ranks.broadcast(self._orders)
        evaluations, send_nans, checkpoint, pause = self._orders[:FLAGS].tolist()
        if before is not None:
            self._tune(before)
        if turn.has_pairs:
            ensemble.swap(self._source.astype(np.intp))

        if send_nans:
            self.journal.note_nans(layout, ensemble.gather_nans())
        if position.sampling:
            self._record(keep)
        position.round_cost += int(evaluations) - position.evaluations
        position.scan, position.evaluations, self.paused = position.scan + 1, int(evaluations), bool(pause)
        if position.tuning and snapshot_is_due(position, self.target.width):
            self._take_snapshot()
        if checkpoint and not pause:
            self._gather_state()
            if self.ranks.is_root:
                self.journal.checkpoint()
        if self.progress.is_due:
            self.progress.show(position, self._share_done(), self.director.coordinator.cold_acceptance)

    def _give_orders(self, scalars: Scalars, turn: Turn, keep: bool) -> None:
        coordinator, ledger, layout = self.director.coordinator, self.director.ledger, self.ensemble.layout
        coordinator.count_moves(layout, scalars)
        betas, log_likelihood = self.sampler.ladder.betas, scalars.log_likelihood
        if turn.has_pairs:
            source, self._swap_chance[:] = coordinator.decide_swaps(layout, turn, betas, log_likelihood, self.random)
            self._source[:], log_likelihood = source, log_likelihood[source]
        else:
            self._swap_chance.fill(np.nan)
        if keep and self.recorder:
            ladder = layout.ladder(self.position.scan)
            self.recorder.keep_ladder(log_likelihood[ladder], coordinator.state["identity"][ladder])
        ledger.state["nans"] += scalars.nans
        self._orders[EVALUATIONS] = self.position.evaluations + scalars.evaluations
        self._orders[SEND_NANS] = scalars.nans and ledger.wants_nans
        self._orders[CHECKPOINT] = self.journal.checkpoint_is_due()
        self._orders[PAUSE] = scalars.interrupts

    def _tune(self, before: np.ndarray) -> None:
        ladder = self.sampler.ladder
        report = self.ensemble.share_scan(self.position.scan, before, ladder.betas, self._swap_chance)
        for tuner in self.scan_tuners:
            tuner.after_scan(report)
        self.ensemble.set_betas(ladder.betas)

    def _take_snapshot(self) -> None:
        if (table := self.ensemble.gather()) is not None:
            self.director.history.append(table)

    def _record(self, keep: bool) -> None:
        if keep and self.recorder:
            self.recorder.keep_draws()
        if self.options.output and log_is_due(self.position.sampled_scans, self.options.log_every):
            self._gather_walkers()
            if self.ranks.is_root:
                self.journal.log_chains()

    def _end_round(self) -> None:
        position = self.position
        self._gather_walkers()
        if self.ranks.is_root:
            self.journal.log_round()
        self._direct(self._follow_round if position.tuning else self._begin_sampling)

    def _stop_reached(self) -> str | None:
        position = self.position
        if not position.sampling:
            return None
        if self.stops.ess and self.kept_scans >= position.next_check:
            self._gather_state()
            stop, shortfall = self.ranks.lead(self._assess)
            if stop:
                return stop
            position.next_check = self.stops.next_check(self.kept_scans, shortfall)
        return self.stops.reached(self.kept_scans * position.cold_walkers, position.evaluations)

    def _share_done(self) -> float:
        position = self.position
        if not position.sampling:
            return (position.scan - position.round_start) / (position.round_end - position.round_start)
        return self.stops.share_done(position, self.kept_scans)

    def _gather_walkers(self) -> None:
        if self.position.chains and (table := self.ensemble.gather()) is not None:
            self.director.walkers = table

    def _gather_state(self) -> None:
        """Bring all that a checkpoint needs to rank 0 or the store."""
        started = perf_counter()
        if self.recorder:
            self.recorder.flush()
        self._gather_walkers()
        self.journal.writing += perf_counter() - started
        seconds = self.ranks.collect((self.target.seconds, self.ranks.waiting_seconds, self.journal.writing))
        self.journal.rank_seconds = seconds or []

    def _direct(self, work: Callable[[Spread], None]) -> None:
        """Let rank 0 work, with the other ranks at its service, then take over the sampler as it has left it."""

        def work_and_share(spread: Spread) -> Any:
            work(spread)
            states = [part.state for part in self.shared_parts]
            return self.position, self.paused, self.random.seed, self.director.walkers, states

        shared = self.ranks.lead(work_and_share, self.target)
        self.director.position, self.paused, self.random.seed, walkers, states = shared
        for part, state in zip(self.shared_parts, states, strict=True):
            part.state = state
        if self.position.chains:
            self._hand_out(walkers)
        self.progress.restart(self.position, self._share_done() if self.position.round_end > self.position.scan else 0)

    def _hand_out(self, walkers: np.ndarray) -> None:
        layout, ranks = self.position.layout, self.ranks
        self.ensemble = Ensemble(layout, walkers, self.target, ranks, self.random)
        self.ensemble.set_betas(self.sampler.ladder.betas)
        self._orders = np.zeros(FLAGS + layout.chains - 1 + layout.walkers)
        self._swap_chance, self._source = np.split(self._orders[FLAGS:], [layout.chains - 1])
        if self.position.sampling:
            notes, model = len(self.sampler.kernel.notes), self.target.model
            self.recorder = Recorder(self.store, self.ensemble, model, notes, self.options.keep_hot, ranks.is_root)
        self.progress.announce(self.position, ranks.size)

    # What follows runs on rank 0 alone.

    def _open(self, spread: Spread) -> None:
        info, state = self.store.saved or (None, None)
        settings = settings_of(self.target.model, self.sampler, self.options, info.settings if info else None)
        self.random.seed = settings["run"]["seed"]
        if state is None:
            self.director.open(spread, self.random)
        else:
            self.director.restore(state, spread, self.random)
        self.journal.open(settings, info)
        self.progress.say(self.journal.greeting(self.ranks.threads))

    def _follow_round(self, spread: Spread) -> None:
        self.position.between_rounds = True
        self.sampler.search.follow(self.director.report(), self.director.setup(spread, self.random))
        self._search_and_tune(spread)

    def _search_and_tune(self, spread: Spread) -> None:
        setup, search = self.director.setup(spread, self.random), self.sampler.search
        while search.busy:
            search.advance(setup)
            if self.interrupts.reason():
                self.paused = True
                return
            if self.journal.checkpoint_is_due():
                self.journal.checkpoint()
            if self.progress.is_due:
                self.progress.show(self.position, 0)
        self.director.next_round(setup)

    def _begin_sampling(self, _: Spread) -> None:
        position = self.position
        position.sampling = True
        position.warmup_scans, position.warmup_evaluations = position.scan, position.evaluations
        position.next_check = self.stops.first_check(position.layout)
        self.director.restart_counts()

    def _assess(self, _: Spread) -> tuple[str | None, float]:
        verdict = assess(self.store.read(self.journal.info()), self.stops.ess)
        return self.stops.judged(verdict, self.kept_scans), verdict.shortfall

    def _estimate_evidence(self, spread: Spread) -> dict[str, Any]:
        setup, run = self.director.setup(spread, self.random, counted=False), self.store.read(self.journal.info())
        methods = [method for method in self.options.evidence if method not in self.journal.recorded_evidence]
        return record_evidence(run, methods, setup.model, lambda x: setup.evaluate(x).log_likelihood)
