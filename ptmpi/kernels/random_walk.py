"""A random walk with a shape and a scale for each chain, and the tuner that learns both."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ptmpi.core.parts import RoundReport, ScanReport, Setup, Tuner
from ptmpi.core.points import Walkers
from ptmpi.kernels.given import Given
from ptmpi.kernels.metropolis import Offer, Proposal
from ptmpi.kernels.peaks import Peaks, main_fit
from ptmpi.kernels.shapes import check_room_for_matrices, shortest, whitened, widths_of
from ptmpi.kernels.steering import excess_acceptance
from ptmpi.model import Model

# For a normal target, the best steps have its shape, times this over √d (Gelman, Roberts & Gilks 1996).
BEST_SCALE = 2.38
# Where a surrogate makes refusals cheap, longer steps pay (Sherlock, Thiery & Golightly 2021).
SCREENED_ACCEPTANCE = 0.1
MOST_PERIODS = 1000


@dataclass
class WalkState:
    # By chain: a covariance factor (d, d), and the number that multiplies it.
    factor: np.ndarray
    scale: np.ndarray
    largest_scale: float


@dataclass(eq=False)
class RandomWalk(Proposal):
    """Steps of scale * z @ factor, with z standard normal, Student-t of `dof` degrees of freedom, or uniform in ±½.

    The factor starts as the user's `widths` or `covariance`, widened by T ** `width_exponent`; or else as the inverse
    Hessian at the mode, if there are `peaks`. The covariance is multiplied by `scale`.
    """

    widths: Given | None = None
    width_exponent: float = 0.5
    covariance: Given | None = None
    scale: float | None = None
    step: Literal["normal", "student", "uniform"] = "normal"
    dof: float = 3.0
    peaks: Peaks | None = None
    move: str = "random walk"
    state: WalkState = field(init=False, repr=False)

    def bind(self, model: Model) -> None:
        self.model, self.moves = model, (self.move,)
        self._widths = self.widths.widths(model) if self.widths else None
        self._factor = self.covariance.factor(model) if self.covariance else None

    def prepare(self, setup: Setup) -> None:
        betas = setup.betas
        check_room_for_matrices(len(betas), setup.model.ndim)
        if self.peaks and not (self.widths or self.covariance):
            factor = np.array([main_fit(self.peaks, setup, beta)[1] for beta in betas])
            scale = np.full(len(betas), np.sqrt(self.scale) if self.scale else self._fitted_scale())
        else:
            widths = setup.prior_spread / 10 if self._widths is None else self._widths
            factor = np.tile(np.diag(widths) if self._factor is None else self._factor, (len(betas), 1, 1))
            scale = np.sqrt(self.scale or 1) * np.maximum(betas, betas[betas > 0].min()) ** -self.width_exponent
        # A uniform step's widths are its whole extent, but a covariance is a covariance.
        factor = factor * (np.sqrt(12) if self.step == "uniform" and not self.widths else 1)
        # Round a circle, steps of any length are accepted: nothing else would stop their growth.
        periods = (self.model.high - self.model.low) / widths_of(factor[0])
        largest_scale = float(MOST_PERIODS * periods.max()) if self.model.periodic.all() else np.inf
        self.state = WalkState(factor, scale, largest_scale)

    def _fitted_scale(self) -> float:
        return BEST_SCALE / np.sqrt(self.model.ndim)

    def best_acceptance(self, unscreened: float = 0.234) -> float:
        return SCREENED_ACCEPTANCE if self.is_screened() else unscreened

    def rescale(self, factors: np.ndarray | float) -> None:
        self.state.scale = np.minimum(self.state.scale * factors, self.state.largest_scale)

    @property
    def is_widest(self) -> np.ndarray:
        return self.state.scale > self.state.largest_scale / 2

    def propose(self, walkers: Walkers) -> Offer:
        return Offer(self.moved(walkers, self.noise(walkers)))

    def noise(self, walkers: Walkers) -> np.ndarray:
        if self.step == "uniform":
            return walkers.random.uniform("step", walkers.ndim) - 0.5
        noise = walkers.random.normal("step", walkers.ndim)
        if self.step == "student":
            noise *= np.sqrt(self.dof / walkers.random.chi_square("tail", self.dof))[:, None]
        return noise

    def shaped(self, walkers: Walkers, noise: np.ndarray) -> np.ndarray:
        step = walkers.transform(noise, self.state.factor)
        step *= self.state.scale[walkers.chain][:, None]
        return step

    def moved(self, walkers: Walkers, noise: np.ndarray) -> np.ndarray:
        return walkers.x + self.shaped(walkers, noise)

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        log_width = np.log(self.state.scale) + np.linalg.slogdet(self.state.factor)[1] / self.state.factor.shape[1]
        return np.exp(log_width - log_width[0])


@dataclass
class WalkTuning:
    # The gain falls with this count of scans.
    steps: int = 0
    # The median over chains of the largest ratio by which the last round stretched a step.
    growth: float = np.inf


@dataclass(eq=False)
class RandomWalkTuner(Tuner):
    """Steers each chain's acceptance rate every scan, and gives its steps the shape of its draws every round."""

    proposal: RandomWalk
    acceptance: float | None = None
    state: WalkTuning = field(init=False, repr=False)

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        self.state = WalkTuning()

    def after_scan(self, scan: ScanReport) -> None:
        # The best rates for a normal target fall from 0.44 in one dimension to 0.234.
        rate = self.acceptance or self.proposal.best_acceptance(0.234 + 0.206 / scan.after.ndim)
        if (excess := excess_acceptance(scan, self.proposal.first_move, rate)) is not None:
            self.state.steps += 1
            self.proposal.rescale(np.exp(excess * 2 / np.sqrt(self.state.steps + 1)))

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        walk, ndim, growth = self.proposal.state, setup.model.ndim, []
        for chain in range(report.layout.chains):
            x = report.history.x[:, report.layout.of_chain(chain)]
            moves = np.count_nonzero((x[1:] != x[:-1]).any(axis=2))
            # In units of the present step, so that no parameter's own units matter.
            factor = walk.factor[chain] * walk.scale[chain]
            turned = shortest(x - x[0], setup.model)
            z = whitened((turned - turned.mean(axis=0)).reshape(-1, ndim), factor).T
            covariance = z @ z.T / z.shape[1]
            if moves < 2 or not np.isfinite(covariance).all():
                continue
            trust = moves / (moves + ndim**2 / 2 + 2)
            variances, axes = np.linalg.eigh(covariance)
            variances = trust * variances / variances.mean() + (1 - trust)
            # Keeping the narrowest direction's width keeps the acceptance rate, near enough.
            variances *= np.mean(1 / variances)
            walk.factor[chain] = (axes * np.sqrt(variances)).T @ walk.factor[chain]
            growth.append(np.sqrt(variances.max()))
        self.state = WalkTuning(min(self.state.steps, 25), float(np.median(growth)) if growth else 1.0)

    @property
    def settled(self) -> bool:
        return self.state.growth < 2.5
