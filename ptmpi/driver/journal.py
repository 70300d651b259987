"""What rank 0 writes about a run: its description, its checkpoints and its logs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.driver.director import Director
from ptmpi.driver.log_rows import WARMUP_COLUMNS, chain_log_rows, warmup_log_rows
from ptmpi.driver.recorder import position_notes
from ptmpi.driver.stops import Stops
from ptmpi.job.durations import parse_duration
from ptmpi.storage import RunInfo, Store
from ptmpi.storage.info import model_fields

# By default, checkpoints are this far apart, or as much further as keeps their cost to the share below.
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.01
# Each checkpoint adds a file, so a long run spaces them out: to that share of its age, up to this.
LONGEST_CHECKPOINT_SECONDS = 600.0


class Journal:
    def __init__(self, director: Director, store: Store, stops: Stops) -> None:
        self._director, self._store, self._stops = director, store, stops
        self._model, self._options = director.target.model, director.options
        self._started = self._last_checkpoint = perf_counter()
        every = self._options.checkpoint_every
        self._interval = parse_duration(every) if isinstance(every, str) else CHECKPOINT_SECONDS
        self._steps = 0
        self.writing = 0.0
        # Seconds in the likelihood, waiting and writing, by rank.
        self.rank_seconds: list[tuple[float, float, float]] = []

    def open(self, settings: dict[str, Any], saved: RunInfo | None) -> None:
        self._settings, self._saved = settings, saved
        self._first_scan = self._director.position.scan
        self._director.ledger.warnings += saved.warnings if saved else []

    def greeting(self, threads: int | None) -> str:
        place = f" in {self._options.output}" if self._options.output else ""
        action = f"Continuing the run{place} from scan {self._first_scan:,}" if self._saved else f"New run{place}"
        blas = f"; BLAS threads a rank: {threads}" if threads else ""
        line = f"{action}: sampler {self._director.sampler.name}, seed {self._settings['run']['seed']}{blas}"
        if self._saved and self._saved.warmup_cut_short:
            line += "\nIts first budget cut warm-up short, which more draws cannot mend. To start again, overwrite it."
        return line

    def farewell(self, info: RunInfo) -> str:
        if self._nothing_was_left:
            if added := info.evidence.keys() - self.recorded_evidence.keys():
                return f"This run had already finished. Added its evidence by {', '.join(sorted(added))}."
            return "This run had already finished: nothing to do. Raise draws, ess or max_evaluations to extend it."
        line = f"Finished by {info.stopped_by} after {info.evaluations:,} evaluations and {info.elapsed:,.1f} s."
        missed = info.warmup_cut_short or (self._stops.ess and info.stopped_by != "ess")
        return f"{line} It fell short of its aim: read the summary's verdict." if missed else line

    def info(self) -> RunInfo:
        model, director, options = self._model, self._director, self._options
        position, sampler, ledger = director.position, director.sampler, director.ledger.state
        total = perf_counter() - self._started
        info = RunInfo(
            **model_fields(model),
            sampler=sampler.name,
            seed=self._settings["run"]["seed"],
            replicas=max(1, position.replicas),
            notes=[*sampler.kernel.notes, *position_notes(model)],
            settings=self._settings,
            stops=self._stops.as_dict(),
            stage=position.stage,
            cold_walkers=position.cold_walkers,
            keep_hot=options.keep_hot,
            thin=options.thin,
            warmup_scans=position.warmup_scans if position.sampling else position.scan,
            warmup_cut_short=sampler.schedule.state.get("cut_short", False),
            scans=position.sampled_scans // options.thin,
            evaluations=position.evaluations,
            warmup_evaluations=position.warmup_evaluations if position.sampling else position.evaluations,
            nan_evaluations=ledger["nans"],
            first_nan_point=ledger["nan_rows"][0, 2:].tolist() if len(ledger["nan_rows"]) else None,
            elapsed=total + (self._saved.elapsed if self._saved else 0),
            warnings=list(director.ledger.warnings),
            **(director.coordinator.describe(sampler.kernel.moves) if position.chains else {}),
        )
        if position.chains:
            info.betas = sampler.ladder.betas.tolist()
        if not sampler.swaps.makes_round_trips:
            info.round_trips = []
        if self.rank_seconds:
            by_kind = np.transpose([(*seconds, total) for seconds in self.rank_seconds]).tolist()
            info.seconds = dict(zip(("likelihood", "waiting", "writing", "total"), by_kind, strict=True))
        return info

    def checkpoint_is_due(self) -> bool:
        """Asked once in each scan and each step of a search."""
        every = self._options.checkpoint_every
        self._steps += 1
        if isinstance(every, int):
            return self._steps % every == 0
        return self._options.output is not None and perf_counter() - self._last_checkpoint >= self._interval

    def checkpoint(self) -> None:
        started = perf_counter()
        self._commit(self.info())
        self._last_checkpoint = perf_counter()
        if self._options.checkpoint_every is None:
            by_age = min(LONGEST_CHECKPOINT_SECONDS, (started - self._started) * CHECKPOINT_SHARE)
            self._interval = max(CHECKPOINT_SECONDS, by_age, (self._last_checkpoint - started) / CHECKPOINT_SHARE)

    def pause(self) -> RunInfo:
        info = self.info()
        info.status = "paused"
        self._commit(info)
        return info

    def finish(self, stop: str, evidence: dict[str, Any]) -> RunInfo:
        info = self.info()
        info.status, info.stopped_by, info.evidence = "finished", stop, evidence
        if self._nothing_was_left and self._saved:
            info = replace(self._saved, evidence=self._saved.evidence | evidence)
        self._log_nans()
        self._store.finish(info, self._director.save())
        return info

    @property
    def recorded_evidence(self) -> dict[str, Any]:
        """The estimates that an earlier job made from these very draws."""
        return self._saved.evidence if self._saved and self._nothing_was_left else {}

    @property
    def _nothing_was_left(self) -> bool:
        finished = self._saved is not None and self._saved.status == "finished"
        return finished and self._director.position.scan == self._first_scan

    def _commit(self, info: RunInfo) -> None:
        self._log_nans()
        with self._timed():
            self._store.checkpoint(info, self._director.save())

    def note_nans(self, layout: Layout, nans: list[tuple[int, np.ndarray]]) -> None:
        chains = [int(layout.chain[walker]) for walker, _ in nans]
        self._director.ledger.note_nans(self._director.position.scan, chains, [x for _, x in nans])
        self._log_nans()

    def _log_nans(self) -> None:
        if len(rows := self._director.ledger.take_unwritten_nans()):
            self._store.log_table("nan", ["scan", "chain", *self._model.names], rows)

    def log_round(self) -> None:
        director, position = self._director, self._director.position
        counts, walkers = (
            (position.round, position.scan, position.evaluations),
            director.target.points(director.walkers),
        )
        rows = warmup_log_rows(counts, position.layout, director.sampler.ladder.betas, walkers, director.coordinator)
        self._store.log_table("warmup", WARMUP_COLUMNS, rows)

    def log_chains(self) -> None:
        director, position = self._director, self._director.position
        betas, walkers = director.sampler.ladder.betas, director.target.points(director.walkers)
        with self._timed():
            rows = chain_log_rows(
                position.sampled_scans, position.layout, betas, walkers, director.coordinator, self._model
            )
            self._store.log_chains(*self._log_head, rows)

    @cached_property
    def _log_head(self) -> tuple[RunInfo, np.ndarray]:
        sampler = self._director.sampler
        return self.info(), sampler.kernel.width_factors(sampler.ladder.betas)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = perf_counter()
        yield
        self.writing += perf_counter() - started
