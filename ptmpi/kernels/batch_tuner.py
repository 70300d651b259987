"""RISE's tuner of a random walk's scale. The correction's formula is Dynare's."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import ScanReport, Setup, Tuner
from ptmpi.kernels.random_walk import RandomWalk

LEAST_BATCHES, MOST_BATCHES = 10, 200
LARGEST_CORRECTION = 100.0


@dataclass
class BatchTuning:
    # The steps of the batch under way, and the sum of their acceptance rates.
    steps: int = 0
    accepted: float = 0.0
    batches: int = 0
    overall_rate: float = 0.0
    # A running mean of how far the last few batches' rates were from the target.
    recent_miss: float = 1.0
    correction: float = 1.0
    # Batches in a row that met both tolerances.
    streak: int = 0


@dataclass(eq=False)
class BatchTuner(Tuner):
    """After each `batch` of steps, corrects the factor on the covariance toward the rate `acceptance`.

    It stops once more than `successes` batches in a row are within `batch_tolerance` of that rate, with the rate
    over all batches within `overall_tolerance`. For one chain.
    """

    walk: RandomWalk
    batch: int = 100
    acceptance: float | None = None
    persistence: float = 0.7
    batch_tolerance: float = 0.02
    overall_tolerance: float = 0.05
    successes: int = 4
    state: BatchTuning = field(init=False, repr=False)

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        self.state = BatchTuning()

    @property
    def _target(self) -> float:
        return self.acceptance or self.walk.best_acceptance()

    def after_scan(self, scan: ScanReport) -> None:
        state = self.state
        if state.streak > self.successes or scan.move[0] != self.walk.first_move:
            return
        state.steps += 1
        state.accepted += np.count_nonzero(scan.accepted) / len(scan.accepted)
        if state.steps == self.batch:
            self._correct(state.accepted / self.batch)
            state.steps, state.accepted = 0, 0.0

    def _correct(self, rate: float) -> None:
        state, ratio = self.state, rate / self._target
        state.batches += 1
        state.overall_rate += (rate - state.overall_rate) / state.batches
        state.recent_miss += (abs(rate - self._target) - state.recent_miss) / min(state.batches, 3)
        near = abs(rate - self._target) < self.batch_tolerance
        near = near and abs(state.overall_rate - self._target) < self.overall_tolerance
        state.streak = state.streak + 1 if near else 0
        if not rate:
            # A correction of 0 would persist, and take the scale to 0 at the next batch.
            state.correction = 1.0
            self.walk.rescale(0.1)
            return
        kept = self.persistence if abs(ratio - 1) > 0.05 else 0.0
        state.correction = min(state.correction**kept * ratio ** (1 - kept), LARGEST_CORRECTION)
        self.walk.rescale(np.sqrt(state.correction))

    @property
    def settled(self) -> bool:
        """Chance alone keeps small batches from meeting the rule to stop, so warm-up does not wait for that."""
        state = self.state
        near = state.batches >= LEAST_BATCHES and state.recent_miss < max(self.overall_tolerance, 0.5 / self.batch**0.5)
        stopped = state.streak > self.successes or state.batches >= MOST_BATCHES
        return bool(near or stopped or self.walk.is_widest[0])
