"""Slice sampling with stepping out and shrinkage (Neal 2003), along one direction after another."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.core.points import Points, Walkers
from ptmpi.core.target import Target
from ptmpi.kernels.base import Kernel, Outcome, move_to
from ptmpi.kernels.given import Given
from ptmpi.kernels.shapes import centred, chain_draws, change_of_widths, check_room_for_matrices, reshaped, widths_of
from ptmpi.model import Model

# An interval's width in standard deviations. Planas & Rossi (2018) advise 3 to 10.
SPAN = 4.0
# Enough to close in on the smallest float. A walker whose interval has shrunk to its own position stays sooner.
MOST_SHRINKS = 2000


@dataclass
class SliceState:
    # By chain, a covariance factor whose rows are the first intervals. Unless they are rotated, only its diagonal.
    intervals: np.ndarray


@dataclass(eq=False)
class Slice(Kernel):
    """A step is a sweep over all parameters, or if `rotated` over the principal axes of the chain's draws.

    An interval is never clipped to the bounds, which would bias the draws. Points beyond them cost no evaluation.
    """

    widths: Given | None = None
    rotated: bool = False
    max_steps: int = 32
    state: SliceState = field(init=False, repr=False)

    moves = ("slice",)

    def bind(self, model: Model) -> None:
        self._widths = self.widths.widths(model) if self.widths else None

    def prepare(self, setup: Setup) -> None:
        widths = 2 * setup.prior_spread if self._widths is None else self._widths
        if self.rotated:
            check_room_for_matrices(len(setup.betas), len(widths))
        self.state = SliceState(np.array([np.diag(widths) if self.rotated else widths] * len(setup.betas)))

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        start = walkers.x.copy()
        for axis in range(walkers.ndim):
            intervals = self.state.intervals[walkers.chain, axis]
            if not self.rotated:
                intervals = intervals[:, None] * (np.arange(walkers.ndim) == axis)
            line = _Line(walkers, target, intervals, f"slice {axis}")
            line.shrink(*self._step_out(line))
        return Outcome((walkers.x != start).any(axis=1))

    def _step_out(self, line: "_Line") -> tuple[np.ndarray, np.ndarray]:
        """Each walker tries its left end and then its right, so that all share one batch of evaluations."""
        place, split = line.walkers.random.uniform(f"{line.purpose} interval", 2).T
        left, right = -place, 1 - place
        left_steps = np.floor(split * self.max_steps) * line.walkers.active
        right_steps = (self.max_steps - 1 - left_steps) * line.walkers.active
        while np.count_nonzero(stepping := left_steps + right_steps > 0):
            leftward = left_steps > 0
            inside = line.probe(np.where(leftward, left, right), stepping)[1]
            grows_left = inside & leftward
            left -= grows_left
            right += inside & ~leftward
            left_steps = (left_steps - 1) * grows_left
            right_steps = np.where(leftward, right_steps, (right_steps - 1) * inside)
        return left, right


class _Line:
    """A line through each walker, measured in intervals, and the level that makes its slice."""

    def __init__(self, walkers: Walkers, target: Target, intervals: np.ndarray, purpose: str) -> None:
        self.walkers, self.target, self.intervals, self.purpose = walkers, target, intervals, purpose
        self.level = walkers.log_density(walkers.beta) + walkers.random.log_uniform(f"{purpose} level")

    def probe(self, along: np.ndarray, where: np.ndarray) -> tuple[Points, np.ndarray]:
        points = self.target.evaluate(self.walkers.x + along[:, None] * self.intervals, where)
        return points, points.log_density(self.walkers.beta) >= self.level

    def shrink(self, left: np.ndarray, right: np.ndarray) -> None:
        searching = self.walkers.active.copy()
        for attempt in range(MOST_SHRINKS):
            along = left + (right - left) * self.walkers.random.uniform(f"{self.purpose} draw {attempt}")
            searching &= (self.walkers.x + along[:, None] * self.intervals != self.walkers.x).any(axis=1)
            points, inside = self.probe(along, searching)
            move_to(self.walkers, points, inside)
            searching &= ~inside
            if not np.count_nonzero(searching):
                return
            leftward = along < 0
            left, right = np.where(leftward, along, left), np.where(leftward, right, along)


@dataclass
class SliceTuning:
    # The largest ratio by which the last round changed an interval of the cold chain.
    change: float = np.inf


@dataclass(eq=False)
class SliceTuner(Tuner):
    kernel: Slice
    state: SliceTuning = field(init=False, repr=False)

    def prepare(self, setup: Setup) -> None:
        self.state = SliceTuning()

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        factors, changes = self.kernel.state.intervals, []
        for chain, old in enumerate(factors):
            offsets = centred(chain_draws(report, chain).x, setup.model)
            factor = SPAN * reshaped(old / SPAN, offsets)
            changes.append(change_of_widths(old, factor))
            factors[chain] = _principal_axes(factor) if self.kernel.rotated else factor
        self.state.change = changes[0]

    @property
    def settled(self) -> bool:
        return self.state.change < 2


def _principal_axes(factor: np.ndarray) -> np.ndarray:
    """Those of the correlations, so that no parameter's units matter."""
    widths = widths_of(factor)
    _, lengths, axes = np.linalg.svd(factor / widths)
    return lengths[:, None] * axes * widths
