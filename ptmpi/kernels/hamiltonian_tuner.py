"""Tuning of gradient moves: their steps, and their share of the scans."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, ScanReport, Setup, Tuner
from ptmpi.core.points import Points
from ptmpi.kernels.base import Cycle
from ptmpi.kernels.hamiltonian import Hamiltonian
from ptmpi.kernels.peaks import nearest_fits, normal_fits
from ptmpi.kernels.shapes import centred, chain_draws, change_of_widths, reshaped, whitened
from ptmpi.kernels.steering import excess_acceptance
from ptmpi.tempering.starts import nearest_chains

LARGEST_SIZE, LONGEST_AXIS = 2.0, 8.0
STEADY_CHANGE = 2.0
# For walkers that are still on their way in.
MOST_ROUNDS_TO_WAIT = 12
LEAST_SHARE, MOST_SHARE = 0.02, 0.7
# After each round, so many of its draws are evaluated again. A likelihood is noisy if one changes by this much.
REPEATED_DRAWS, NOISE_NATS = 8, 0.01


@dataclass
class HamiltonianTuning:
    # The gain falls with this count of scans.
    steps: int = 0
    seen_noise: bool = False
    settled: bool = False


@dataclass(eq=False)
class HamiltonianTuner(Tuner):
    """Steers each chain's step size every scan, and gives it the shape of its draws every round."""

    kernel: Hamiltonian
    acceptance: float = 0.75
    state: HamiltonianTuning = field(init=False, repr=False)

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        self.state = HamiltonianTuning()

    def after_scan(self, scan: ScanReport) -> None:
        if (excess := excess_acceptance(scan, self.kernel.first_move, self.acceptance)) is not None:
            self.state.steps += 1
            size = self.kernel.state.step_size * np.exp(excess * 1.5 / (self.state.steps + 1) ** 0.6)
            self.kernel.state.step_size = np.minimum(size, LARGEST_SIZE)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, search = self.kernel.state, self.kernel.search
        state.noisy = self.state.seen_noise = self.state.seen_noise or _is_noisy(report, setup)
        modes = normal_fits(search, setup, 1.0) if search else None
        to_basis = whitened(np.eye(setup.model.ndim), state.basis * state.units) if state.basis.size else None
        for chain, old in enumerate(state.factor):
            draws = chain_draws(report, chain)
            x = _arrived(draws, report.betas[chain])
            # Steps should suit one mode, not the gaps between them.
            offsets = centred(self.kernel.unbounded(x), setup.model, modes and nearest_fits(modes, x, setup.model))
            offsets = offsets if to_basis is None else offsets @ to_basis
            factor = reshaped(old, offsets)
            # The step keeps its length in the narrowest directions, and so its acceptance rate, near enough.
            kept = np.sqrt((whitened(old, factor) ** 2).sum() / len(factor))
            state.step_size[chain] = min(state.step_size[chain] * kept, LARGEST_SIZE)
            if chain == 0:
                waiting = len(x) < len(draws) and report.number < MOST_ROUNDS_TO_WAIT
                self.state.settled = change_of_widths(old, factor) < STEADY_CHANGE and not waiting
                state.longest_axis = _longest_axis(whitened(offsets, factor))
            state.factor[chain] = factor
        chains = nearest_chains(setup.betas, report.betas)
        if len(chains) != len(report.betas) or (setup.betas != report.betas).any():
            state.factor, state.step_size = state.factor[chains], state.step_size[chains]
        self.state.steps = min(self.state.steps, 20)

    @property
    def settled(self) -> bool:
        return self.state.settled


def _is_noisy(report: RoundReport, setup: Setup) -> bool:
    """Walkers are taken evenly from the whole layout, so from cold and hot chains."""
    draws = report.history[
        *(np.linspace(0, size - 1, REPEATED_DRAWS).astype(int) for size in report.history.x.shape[:2])
    ]
    return not np.allclose(setup.evaluate(draws.x).log_likelihood, draws.log_likelihood, rtol=1e-9, atol=NOISE_NATS)


def _arrived(draws: Points, beta: float) -> np.ndarray:
    """The positions of all but those draws that are still on their way in, far below the rest."""
    log_density = draws.log_density(beta)
    return draws.x[log_density >= np.quantile(log_density, 0.75) - 20 - 5 * np.sqrt(draws.ndim)]


def _longest_axis(white: np.ndarray) -> float:
    """The spread along the longest axis. Half the draws find it and half measure it, so that noise cannot add to it."""
    first, second = np.array_split(white, 2)
    axis = first[0]
    for _ in range(8):
        axis = first @ axis @ first
        axis /= np.linalg.norm(axis)
    spread = np.sqrt(((second @ axis) ** 2).sum() / max(1, len(second)))
    return float(np.clip(np.nan_to_num(spread), 1, LONGEST_AXIS))


@dataclass(eq=False)
class ShareTuner(Tuner):
    """Gives `kernel` most scans of `cycle` where the cold chain seldom accepts `rival`, an independent draw."""

    cycle: Cycle
    kernel: Hamiltonian
    rival: str

    def prepare(self, setup: Setup) -> None:
        """Until the rival's rate is known: few evaluations with few parameters, and most of them with many."""
        self._share(setup.model.ndim / (100 + setup.model.ndim) * 4 / (self.kernel.usual_steps + 1))

    def _share(self, odds: float) -> None:
        share = np.clip(odds / (1 + odds), LEAST_SHARE, MOST_SHARE)
        self.cycle.state.weights = np.array([1 - share, share])

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        if np.isfinite(rate := report.acceptance[self.rival][0]):
            # Evaluations for one effective draw. The rival's cost is that under log-normal importance weights,
            # and more with many parameters, where a few walkers stick for long.
            rival_cost = 1.2 / max(rate, 1e-3) ** 2.4 * (1 + setup.model.ndim / 100)
            calls = self.kernel.usual_steps + 1
            self._share((rival_cost / (3 * calls)) ** 2 / calls)
