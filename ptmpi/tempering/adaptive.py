"""The ladder of Miasojedow, Moulines & Vihola (2013), whose gaps follow the swap rates scan by scan."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, ScanReport, Setup, Tuner
from ptmpi.tempering.ladders import Ladder, LadderState

# Chains that have all but reached the prior always swap, so their gaps would grow without end.
LOG_GAP_LIMITS = -12.0, 100.0


@dataclass(kw_only=True)
class AdaptiveLadderState(LadderState):
    log_gaps: np.ndarray
    # Scans in which a swap was tried.
    steps: int = 0
    settled: bool = False


@dataclass(eq=False)
class AdaptiveLadder(Ladder, Tuner):
    """T_(k+1) = T_k + exp(log_gaps[k]). The gain falls as the number of scans to the power -`decay`."""

    chains: int
    swap_rate: float = 0.234
    decay: float = 0.6
    state: AdaptiveLadderState = field(init=False, repr=False)

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        log_gaps = np.ones(self.chains - 1)
        self.state = AdaptiveLadderState(_betas(log_gaps), log_gaps=log_gaps)

    def after_scan(self, scan: ScanReport) -> None:
        tried = ~np.isnan(scan.swap_probability)
        if count := np.count_nonzero(tried):
            self.state.steps += 1
            gain = min(2, len(tried) / count * (self.state.steps + 1) ** -self.decay)
            change = np.where(tried, gain * (scan.swap_probability - self.swap_rate), 0)
            self.state.log_gaps = (self.state.log_gaps + change).clip(*LOG_GAP_LIMITS)
            self.state.betas = _betas(self.state.log_gaps)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        self.state.settled = bool((report.swap_probability > self.swap_rate / 2).all())

    @property
    def settled(self) -> bool:
        return self.state.settled


def _betas(log_gaps: np.ndarray) -> np.ndarray:
    return 1 / np.concatenate([[1], 1 + np.exp(log_gaps).cumsum()])
