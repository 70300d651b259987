"""The draws of a run and what follows from them. The summary, the plots and the report are made from these."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ptmpi.analysis.estimates import Estimate, estimate
from ptmpi.analysis.evidence.default import DefaultEvidence, default_evidence
from ptmpi.analysis.evidence.estimate import Evidence
from ptmpi.analysis.mixing import Mixing, column_mixing
from ptmpi.analysis.modes import Mode, find_modes
from ptmpi.analysis.selection import Selection
from ptmpi.analysis.verdict import MIN_ESS, Verdict, judge, measure_mixing
from ptmpi.model.names import suggestion
from ptmpi.storage import StoredRun
from ptmpi.storage.info import LOG_LIKELIHOOD, LOG_PRIOR, RunInfo, Status, rate

if TYPE_CHECKING:
    pass


class Findings:
    """Arrays are read, and diagnostics made, when first asked for.

    Arrays have shape (replica, draw). Within a replica the draws of each cold walker follow those of the last.
    """

    def __init__(self, run: StoredRun | Selection) -> None:
        self.selection = run if isinstance(run, Selection) else Selection.whole(run)

    # The draws

    @property
    def names(self) -> list[str]:
        return list(self.info.parameters)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"the run has no column {name!r}; {suggestion(str(name), self.info.columns)}")
        replicas, walkers, scans = self.selection.shape
        values = self.selection.read(name).reshape(replicas, walkers * scans)
        # Always a copy, so that changing it cannot change a run held in memory.
        return values.astype(np.int64 if name in self.info.integer else float)

    def __contains__(self, name: object) -> bool:
        return name in self.info.columns

    @cached_property
    def draws(self) -> np.ndarray:
        """Shape (replica, draw, parameter)."""
        replicas, walkers, scans = self.selection.shape
        return self.selection.table(self.names).reshape(replicas, walkers * scans, len(self.names))

    @property
    def log_likelihood(self) -> np.ndarray:
        return self[LOG_LIKELIHOOD]

    @property
    def log_prior(self) -> np.ndarray:
        return self[LOG_PRIOR]

    @cached_property
    def best(self) -> dict[str, float]:
        """The draw of highest posterior density, with its two densities and extras. Empty if there are no draws."""
        top, found = -np.inf, None
        for piece in self.selection.pieces():
            log_posterior = piece.read(LOG_LIKELIHOOD) + piece.read(LOG_PRIOR)
            replica, walker, scan = np.unravel_index(log_posterior.argmax(), log_posterior.shape)
            if log_posterior[replica, walker, scan] > top:
                top, found = log_posterior[replica, walker, scan], (piece.part(slice(scan, scan + 1)), replica, walker)
        if found is None:
            return {}
        at, replica, walker = found
        columns = [*self.names, LOG_LIKELIHOOD, LOG_PRIOR, *self.info.extras]
        return {name: self._typed(name, at.read(name)[replica, walker, 0]) for name in columns}

    def _typed(self, name: str, value: float) -> float:
        return int(value) if name in self.info.integer else float(value)

    # The run

    @property
    def info(self) -> RunInfo:
        return self.selection.info

    @property
    def path(self) -> Path | None:
        return self.selection.run.path

    @property
    def status(self) -> Status:
        return self.info.status

    @property
    def evaluations(self) -> int:
        return self.info.evaluations

    @property
    def betas(self) -> np.ndarray:
        return np.array(self.info.betas)

    @property
    def acceptance(self) -> np.ndarray:
        """By chain. NaN for a chain that made no move."""
        none = [0] * len(self.betas)
        counts = self.info.move_accepts, self.info.move_attempts
        return rate(*(np.sum([none, *by_move.values()], axis=0) for by_move in counts))

    @property
    def move_acceptance(self) -> dict[str, np.ndarray]:
        """By move, then by chain."""
        return {move: rate(self.info.move_accepts[move], tries) for move, tries in self.info.move_attempts.items()}

    @property
    def swap_rates(self) -> np.ndarray:
        """Entry k is the rate at which chain k + 1 swaps with a colder chain."""
        return rate(self.info.swap_accepts, self.info.swap_attempts)

    @property
    def round_trips(self) -> np.ndarray:
        """By replica. Empty where swaps are not between neighbours."""
        trips = np.array(self.info.round_trips, int)
        return trips[list(self.selection.replicas)] if len(trips) and len(self.betas) > 1 else trips[:0]

    @property
    def barrier(self) -> float | None:
        """The communication barrier Λ: the sum of the rejection rates between neighbouring chains."""
        rates = self.swap_rates
        return float((1 - rates).sum()) if len(self.round_trips) and np.isfinite(rates).all() else None

    # Diagnostics

    @cached_property
    def verdict(self) -> Verdict:
        asked = self.info.stops.get("ess") if self.selection.is_whole else None
        # A run that did not stop by a small `ess` is held to the usual least.
        ess = asked if self.info.stopped_by == "ess" else max(asked or 0, MIN_ESS)
        return judge(self.selection, self.mixing, self._default_evidence, ess)

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @cached_property
    def mixing(self) -> dict[str, Mixing]:
        return measure_mixing(self.selection)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """For the parameters, the extras and the log likelihood."""
        columns = [*self.names, *self.info.extras, LOG_LIKELIHOOD] if self.selection.size else []
        return {
            name: estimate(self.selection, name, self.mixing.get(name) or column_mixing(self.selection, name))
            for name in columns
        }

    @cached_property
    def modes(self) -> list[Mode]:
        return find_modes(self.selection)

    # Evidence

    @cached_property
    def _default_evidence(self) -> DefaultEvidence:
        """Before the verdict, which depends on it."""
        return default_evidence(self.selection)

    @cached_property
    def default_evidence(self) -> DefaultEvidence:
        found = self._default_evidence
        best = self._judged(found.best) if found.best else None
        return replace(found, best=best, estimates=tuple(map(self._judged, found.estimates)))

    def _judged(self, evidence: Evidence) -> Evidence:
        return replace(evidence, converged=self.converged)

    @property
    def log_evidence(self) -> float | None:
        """None where no valid estimate exists; `no_evidence_reason` then says why."""
        best = self._default_evidence.best
        return best.log_evidence if best else None

    @property
    def log_evidence_error(self) -> float | None:
        best = self._default_evidence.best
        return best.error if best else None

    @property
    def no_evidence_reason(self) -> str | None:
        return self._default_evidence.reason

    @property
    def recorded_evidence(self) -> dict[str, Evidence | str]:
        """By method, what the run option `evidence` gave: an estimate, or the reason that there is none."""
        records = self.info.evidence if self.selection.is_whole else {}
        return {method: record.get("reason") or self._judged(Evidence(**record)) for method, record in records.items()}
