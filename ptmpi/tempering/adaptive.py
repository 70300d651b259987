"""The ladder of Miasojedow, Moulines & Vihola (2013), whose gaps follow the swap rates scan by scan."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, ScanReport, Setup, Tuner
from ptmpi.tempering.ladders import Ladder

# Chains that have all but reached the prior always swap, so their gaps would grow without end.
LOG_GAP_LIMITS = -12.0, 100.0


@dataclass(eq=False)
class AdaptiveLadder(Ladder, Tuner):
    """T_(k+1) = T_k + exp(log_gaps[k]). The gain falls as the number of scans to the power -`decay`."""

    chains: int
    swap_rate: float = 0.234
    decay: float = 0.6

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        self.state.update(cold_walkers=1, steps=0, settled=False)
        self._place(np.ones(self.chains - 1))

    def _place(self, log_gaps: np.ndarray) -> None:
        self.state.update(log_gaps=log_gaps, betas=1 / np.concatenate([[1], 1 + np.exp(log_gaps).cumsum()]))

    def after_scan(self, scan: ScanReport) -> None:
        tried = ~np.isnan(scan.swap_probability)
        if count := np.count_nonzero(tried):
            self.state["steps"] += 1
            gain = min(2, len(tried) / count * (self.state["steps"] + 1) ** -self.decay)
            change = np.where(tried, gain * (scan.swap_probability - self.swap_rate), 0)
            self._place((self.state["log_gaps"] + change).clip(*LOG_GAP_LIMITS))

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        self.state["settled"] = bool((report.swap_probability > self.swap_rate / 2).all())

    @property
    def settled(self) -> bool:
        return self.state["settled"]
