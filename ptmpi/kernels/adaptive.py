"""Tuners that update each chain's covariance after every scan. A chain's replicas pool what they learn."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, ScanReport, Setup, Tuner
from ptmpi.kernels.random_walk import BEST_SCALE, RandomWalk
from ptmpi.kernels.shapes import change_of_widths, shortest, widths_of
from ptmpi.kernels.steering import excess_acceptance

# Each variance grows by this share before a factorisation, which rounding could otherwise break.
JITTER = 1e-12
STALLED_ACCEPTANCE = 0.03
STEADY_CHANGE = 1.25


@dataclass
class CovarianceTuning:
    # The running covariance by chain, and the running mean by chain and replica, which is empty at first.
    covariance: np.ndarray
    mean: np.ndarray
    # The cold chain's standard deviations after the last round.
    last_widths: np.ndarray
    steps: int = 0
    # The steps that the covariance remembers.
    memory: int = 0
    settled: bool = False


@dataclass(eq=False)
class CovarianceTuner(Tuner):
    walk: RandomWalk
    state: CovarianceTuning = field(init=False, repr=False)

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        factor = self.walk.state.factor
        self.state = CovarianceTuning(factor.swapaxes(1, 2) @ factor, np.empty(0), widths_of(factor[0]))

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        """While the cold chain's shape is still on the move, the past counts for less."""
        state, widths = self.state, np.sqrt(self.state.covariance[0].diagonal())
        change = change_of_widths(state.last_widths, widths)
        state.memory //= 2 if change > STEADY_CHANGE else 1
        suits = self._check_rates(report.acceptance[self.walk.moves[0]])
        state.last_widths, state.settled = widths, bool(suits and change < STEADY_CHANGE)

    def _check_rates(self, rates: np.ndarray) -> bool:
        raise NotImplementedError

    @property
    def settled(self) -> bool:
        return self.state.settled

    def _averaging_gain(self) -> float:
        """Weights that grow with the scan, so that the way in from the start fades."""
        return 2 / (self.state.memory + 50 + 2 * self.walk.model.ndim**2)

    def _observe(self, scan: ScanReport, gain: float, shared: bool = False) -> None:
        """Each walker has its own running mean."""
        state, x = self.state, scan.after.x[scan.layout.ladder()]
        state.memory += 1
        if not state.mean.size:
            state.mean = x.copy()
        offsets = shortest(x - state.mean, self.walk.model)
        state.mean += max(gain, 1 / (state.steps + 1)) * offsets
        scatter = offsets.swapaxes(1, 2) @ offsets / scan.layout.replicas
        self._add(gain * ((scatter.mean(axis=0) if shared else scatter) - state.covariance))

    def _add(self, change: np.ndarray) -> None:
        change[~np.isfinite(change.sum(axis=(1, 2)))] = 0
        self.state.covariance += change

    def _install(self, jitter: float = JITTER) -> None:
        covariance = self.state.covariance
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(covariance * (1 + jitter * np.eye(covariance.shape[1])))
            self.walk.state.factor = np.ascontiguousarray(lower.swapaxes(1, 2))


@dataclass(eq=False)
class AdaptiveMetropolis(CovarianceTuner):
    """Every `interval` steps, the steps take the covariance of the draws so far (Haario, Saksman & Tamminen 2001)."""

    interval: int = 100
    jitter: float = 1e-5

    def prepare(self, setup: Setup) -> None:
        walk, scale = self.walk.state, BEST_SCALE / np.sqrt(setup.model.ndim)
        walk.factor *= walk.scale[:, None, None] / scale
        walk.scale[:] = scale
        super().prepare(setup)

    def after_scan(self, scan: ScanReport) -> None:
        if (scan.move == self.walk.first_move).any():
            self.state.steps += 1
            self._observe(scan, self._averaging_gain())
            if self.state.steps % self.interval == 0:
                self._install(max(self.jitter, JITTER))

    def _check_rates(self, rates: np.ndarray) -> bool:
        """Draws cannot correct steps so wide that they are all refused."""
        stalled = rates < STALLED_ACCEPTANCE
        self.state.covariance[stalled] /= 25
        if stalled.any():
            self._install(max(self.jitter, JITTER))
        return not stalled[0]


@dataclass(eq=False)
class DecayingTuner(CovarianceTuner):
    """Steers toward the rate `acceptance`, with a gain that falls as the number of steps to the power -`decay`."""

    acceptance: float | None = None
    decay: float = 0.6

    @property
    def _target(self) -> float:
        return self.acceptance or self.walk.best_acceptance()

    def after_scan(self, scan: ScanReport) -> None:
        if (excess := excess_acceptance(scan, self.walk.first_move, self._target)) is not None:
            self.state.steps += 1
            self._learn(scan, excess, (self.state.steps + 1) ** -self.decay)

    def _learn(self, scan: ScanReport, excess: np.ndarray, gain: float) -> None:
        raise NotImplementedError

    def _check_rates(self, rates: np.ndarray) -> bool:
        return abs(rates[0] - self._target) < 0.1 or self.walk.is_widest[0]


@dataclass(eq=False)
class ScaleAndShapeTuner(DecayingTuner):
    """The rule of Miasojedow, Moulines & Vihola (2013). Each chain has its own scale, also with a `shared` shape."""

    shared: bool = False

    def prepare(self, setup: Setup) -> None:
        if self.shared:
            self.walk.state.factor[:] = self.walk.state.factor[0]
        super().prepare(setup)

    def _learn(self, scan: ScanReport, excess: np.ndarray, gain: float) -> None:
        ndim = self.walk.model.ndim
        self.walk.rescale(np.exp(gain * excess))
        # A covariance takes some d² steps to learn. With a shorter memory it collapses onto the walkers' last path.
        self._observe(scan, max(gain / (1 + ndim**2 / 16), self._averaging_gain()), self.shared)
        if self.state.steps % (4 + ndim // 4) == 0:
            self._install()


@dataclass(eq=False)
class RobustTuner(DecayingTuner):
    """Stretches the steps along those likely to be accepted, and shrinks them along the others (Vihola 2012)."""

    def _learn(self, scan: ScanReport, excess: np.ndarray, gain: float) -> None:
        ladder, model, factor = scan.layout.ladder(), self.walk.model, self.walk.state.factor
        steps = shortest(scan.proposed.x[ladder] - scan.before.x[ladder], model)
        widths = np.hypot.reduce(factor, axis=1, keepdims=True, initial=0)
        white = np.linalg.solve((factor / widths).swapaxes(1, 2), (steps / widths).swapaxes(1, 2))
        weight = min(0.9, model.ndim * gain) * (scan.probability[ladder] - self._target) / (white**2).sum(axis=1)
        self._add((steps * weight[..., None]).swapaxes(1, 2) @ steps / scan.layout.replicas)
        self._install()
