"""What users get back from a run."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ptmpi.analysis.evidence.default import default_evidence
from ptmpi.analysis.selection import Selection
from ptmpi.analysis.verdict import Verdict, judge, measure_mixing

if TYPE_CHECKING:
    from ptmpi.storage import StoredRun


class Result:
    def __init__(self, run: StoredRun) -> None:
        self.selection = Selection.whole(run)
        self.info = run.info
        self.status = run.info.status
        self.evaluations = run.info.evaluations

    def __getitem__(self, name: str) -> np.ndarray:
        return self.selection.read(name).reshape(self.info.replicas, -1)

    @cached_property
    def draws(self) -> np.ndarray:
        return np.stack([self[name] for name in self.info.parameters], -1)

    @cached_property
    def verdict(self) -> Verdict:
        target = self.info.stops.get("ess") if self.info.stopped_by == "ess" else None
        return judge(self.selection, measure_mixing(self.selection), default_evidence(self.selection), target)

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def log_evidence(self) -> float | None:
        best = default_evidence(self.selection).best
        return best.log_evidence if best else None

    @property
    def log_evidence_error(self) -> float | None:
        best = default_evidence(self.selection).best
        return best.error if best else None

    def summary(self) -> str:
        return "\n".join(self.verdict.reasons) or "Converged."


def load(path: str | PathLike[str]) -> Result:
    from ptmpi.storage import open_run

    return Result(open_run(Path(path)))
