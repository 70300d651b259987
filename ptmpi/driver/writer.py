"""What rank 0 writes about a run: its description, its checkpoints and its logs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.driver import saving
from ptmpi.driver.log_rows import (
    DIVERGENCE_COLUMNS,
    WARMUP_COLUMNS,
    chain_log_rows,
    divergence_log_rows,
    warmup_log_rows,
)
from ptmpi.driver.options import RunOptions
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.state import RunState
from ptmpi.driver.stops import Stops
from ptmpi.evaluation import archive
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.evaluation.faults import CHAIN, POSITION, SCAN, Faults
from ptmpi.job.durations import parse_duration
from ptmpi.model.rejections import NAN
from ptmpi.storage import RunInfo, Store
from ptmpi.storage.info import LOG_LIKELIHOOD, LOG_PRIOR, model_fields
from ptmpi.version import __version__

# By default, checkpoints are this far apart, or as much further as keeps their cost to the share below.
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.01
# Each checkpoint adds a file, so a long run spaces them out: to that share of its age, up to this.
LONGEST_CHECKPOINT_SECONDS = 600.0


class RunWriter:
    def __init__(
        self,
        state: RunState,
        sampler: Sampler,
        evaluator: Evaluator,
        options: RunOptions,
        store: Store,
        draws_are_in_doubt: Callable[[], bool],
    ) -> None:
        self._draws_are_in_doubt = draws_are_in_doubt
        self._state, self._sampler, self._evaluator, self._options = state, sampler, evaluator, options
        self.store = store
        self._started = self._last_checkpoint = perf_counter()
        every = options.checkpoint_every
        self._interval = parse_duration(every) if isinstance(every, str) else CHECKPOINT_SECONDS
        self._steps = 0
        self._log_head: tuple[RunInfo, np.ndarray] | None = None
        self.writing_seconds = 0.0
        # In the likelihood, waiting and writing.
        self.seconds_by_rank: list[tuple[float, float, float]] = []

    def open(self, settings: dict[str, Any], stops: Stops) -> None:
        self._settings, self._stops, self._saved = settings, stops, self.store.saved and self.store.saved[0]
        self._counters_at_opening = replace(self._state.counters)

    def opening_line(self) -> str:
        options, threads = self._options, self._evaluator.caller.ranks.threads
        place = f" in {options.output}" if options.output else ""
        scan = self._state.counters.scans
        action = f"Continuing the run{place} from scan {scan:,}" if self._saved else f"New run{place}"
        cores = f"; BLAS threads a rank: {threads}" if threads else ""
        cores = f"; processes: {options.processes}" if options.processes > 1 else cores
        line = f"{action}: sampler {self._sampler.name}, seed {self._state.seed}{cores}"
        return line

    def closing_line(self, info: RunInfo) -> str:
        if self._nothing_was_left:
            if added := info.evidence.keys() - self.recorded_evidence.keys():
                return f"This run had already finished. Added its evidence by {', '.join(sorted(added))}."
            if info.stopped_by == "max_evaluations":
                return "This run had already finished: nothing to do. Raise max_evaluations to extend it."
            return "This run had already finished: nothing to do. Raise draws, ess or max_evaluations to extend it."
        line = f"Finished by {info.stopped_by} after {info.evaluations:,} evaluations and {info.elapsed:,.1f} s."
        missed = info.warmup_cut_short or (self._stops.ess and info.stopped_by != "ess")
        return f"{line} It fell short of its aim: read the summary's verdict." if missed else line

    def info(self) -> RunInfo:
        state, counters, options, model = self._state, self._state.counters, self._options, self._evaluator.model
        state.faults.add([self._evaluator.take_faults()])
        faults, counts = state.faults, state.sampling_counts or state.round_counts
        elapsed = perf_counter() - self._started
        info = RunInfo(
            **model_fields(model),
            version=__version__,
            sampler=self._sampler.name,
            seed=state.seed,
            replicas=state.layout.replicas,
            notes=state.notes,
            settings=self._settings,
            stops=self._stops.as_dict(),
            stage="sampling" if state.sampling_counts else "warmup" if state.layout.chains else "search",
            betas=state.betas.tolist(),
            cold_walkers=state.layout.cold_walkers,
            keep_hot=options.keep_hot,
            thin=options.thin,
            warmup_scans=counters.scans - counters.sampled_scans,
            warmup_cut_short=state.warmup_cut_short,
            awaits_review=self._draws_are_in_doubt(),
            search=self._search_record(),
            scans=counters.sampled_scans // options.thin,
            evaluations=counters.evaluations,
            warmup_evaluations=counters.evaluations - counters.sampling_evaluations,
            nan_evaluations=faults.counts[NAN],
            first_nan_point=model.to_declared(_positions(faults.nan_points[:1]))[0].tolist()
            if faults.nan_points
            else None,
            rejections=dict(sorted(faults.counts.items())),
            cold_rejections=dict(sorted(faults.cold_counts.items())),
            cold_rejected_points={
                cause: self._rejected_rows(points).tolist() for cause, points in sorted(faults.cold_points.items())
            },
            cold_evaluations=faults.cold_calls,
            seconds=self._seconds(elapsed),
            elapsed=elapsed + (self._saved.elapsed if self._saved else 0),
            warnings=list(state.warnings),
            **(counts.describe() if counts else {}),
        )
        if not self._sampler.swaps.makes_round_trips:
            info.round_trips = []
        return info

    def _search_record(self) -> dict[str, Any] | None:
        if self._state.adaptation is None:
            return self._saved.search if self._saved else None
        return self._sampler.mode_search()[1]

    def _seconds(self, total: float) -> dict[str, list[float]]:
        rows = self.seconds_by_rank
        if self._options.processes > 1:
            *seconds, own = self._evaluator.scheduler.seconds
            seconds[-1] += own  # the last worker and the main process take turns on one core
            rows = [(busy, total - busy, 0.0) for busy in seconds]
        by_kind = np.transpose([(*row, total) for row in rows]).tolist()
        return dict(zip(("likelihood", "waiting", "writing", "total"), by_kind, strict=False))

    def checkpoint_is_due(self, may_be_timed: bool = True) -> bool:
        """Asked once in each scan and each step of a search."""
        self._steps += 1
        if isinstance(every := self._options.checkpoint_every, int):
            return self._steps % every == 0
        return may_be_timed and self.checkpoint_is_near()

    def checkpoint_is_near(self) -> bool:
        """For work whose scans are not yet counted, and that should be brought to an end."""
        is_counted = isinstance(self._options.checkpoint_every, int)
        return self._options.output is not None and (
            is_counted or perf_counter() - self._last_checkpoint >= self._interval
        )

    def checkpoint(self) -> None:
        started = perf_counter()
        self._commit(self.info())
        self._last_checkpoint = perf_counter()
        if self._options.checkpoint_every is None:
            by_age = min(LONGEST_CHECKPOINT_SECONDS, (started - self._started) * CHECKPOINT_SHARE)
            self._interval = max(CHECKPOINT_SECONDS, by_age, (self._last_checkpoint - started) / CHECKPOINT_SHARE)

    def pause(self) -> RunInfo:
        info = replace(self.info(), status="paused")
        self._commit(info)
        return info

    def finish(self, stop: str, evidence: dict[str, Any]) -> RunInfo:
        info = replace(self.info(), status="finished", stopped_by=stop, evidence=evidence, awaits_review=False)
        if self._nothing_was_left and self._saved:
            saved = replace(self._saved, evidence=self._saved.evidence | evidence)
            # The verdict goes by the effective size that was last asked for.
            info = (
                saved
                if saved.stops.get("ess") == self._stops.ess
                else replace(saved, stops=info.stops, stopped_by=stop)
            )
        self._log_calls()
        self.store.finish(info, self._save())
        return info

    def set_aside(self) -> None:
        """The draws so far leave the result. From here on, their scans and evaluations count as warm-up."""
        state, counters = self._state, self._state.counters
        self.store.set_aside(self.info(), self._save())
        place = "in the folder superseded/" if self._options.output else "not kept"
        state.warn(f"Warm-up was taken up again after sampling had begun. The draws made before that are {place}.")
        counters.sampled_scans = counters.sampling_evaluations = 0
        state.sampling_counts, self._log_head = None, None
        state.faults = Faults(state.faults.counts, nan_points=state.faults.nan_points)

    @property
    def recorded_evidence(self) -> dict[str, Any]:
        """The estimates that an earlier job made from these very draws."""
        return self._saved.evidence if self._saved and self._nothing_was_left else {}

    @property
    def _nothing_was_left(self) -> bool:
        was_finished = self._saved is not None and self._saved.status == "finished"
        return was_finished and self._state.counters == self._counters_at_opening

    def _save(self) -> dict[str, Any]:
        return saving.save(self._state, self._sampler, self._evaluator)

    def _commit(self, info: RunInfo) -> None:
        self._log_calls()
        if self._options.output:
            with self.timed():
                self.store.checkpoint(info, self._save())

    def _rejected_rows(self, fault_points: list[np.ndarray]) -> np.ndarray:
        model, x = self._evaluator.model, _positions(fault_points)
        parameters = model.to_parameters(x)
        return parameters if model.outputs.declared == model.names else np.hstack([parameters, model.to_declared(x)])

    def log_evaluations(self, tables: list[np.ndarray]) -> None:
        if tables:
            model, rows = self._evaluator.model, archive.in_order(tables)
            x, values = np.hsplit(rows[:, POSITION], [model.ndim])
            columns = ["scan", "chain", *model.names, LOG_LIKELIHOOD, LOG_PRIOR, *model.extras]
            table = np.column_stack([rows[:, [SCAN, CHAIN]], model.to_parameters(x.copy()), values])
            self.store.log_table("evaluations", columns, table)

    def _log_calls(self) -> None:
        """Rank 0's calls between scans, and the NaNs of all ranks."""
        self.log_evaluations(self._evaluator.archive.take())
        if points := self._state.faults.nan_points[self._state.logged_nans :]:
            parameters = self._evaluator.model.to_parameters(_positions(points))
            rows = np.column_stack([np.array(points)[:, [SCAN, CHAIN]], parameters])
            self.store.log_table("nan", ["scan", "chain", *self._evaluator.model.names], rows)
            self._state.logged_nans += len(points)

    def log_round(self) -> None:
        self._log_calls()
        walkers = self._evaluator.points(self._state.walkers)
        self.store.log_table("warmup", WARMUP_COLUMNS, warmup_log_rows(self._state, walkers))
        self.store.log_table("divergences", DIVERGENCE_COLUMNS, divergence_log_rows(self._state))

    def log_chains(self) -> None:
        state, evaluator = self._state, self._evaluator
        with self.timed():
            self._log_head = self._log_head or (self.info(), self._sampler.kernel.width_factors(state.betas))
            rows = chain_log_rows(state, evaluator.points(state.walkers), evaluator.model)
            self.store.log_chains(*self._log_head, rows)
            self.store.log_table("divergences", DIVERGENCE_COLUMNS, divergence_log_rows(state))

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = perf_counter()
        yield
        self.writing_seconds += perf_counter() - started


def _positions(fault_points: list[np.ndarray]) -> np.ndarray:
    return np.array([point[POSITION] for point in fault_points])
