"""Tuning of gradient moves: their steps, the length of trajectories, and their share of the scans."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, ScanReport, Setup, Tuner
from ptmpi.core.points import Points
from ptmpi.kernels.base import Cycle
from ptmpi.kernels.gradient_check import GradientCheck
from ptmpi.kernels.hamiltonian import FEW_STEPS, Hamiltonian, length_of, shortness_of
from ptmpi.kernels.hamiltonian_metric import MetricTuner
from ptmpi.kernels.peaks import lie_in_several_modes
from ptmpi.search.objective import centre_and_spread
from ptmpi.storage.info import SHORT_STEP_SHARE
from ptmpi.tempering.starts import nearest_chains

# On a normal posterior, one such step gives an independent draw.
LARGEST_SIZE = np.pi / 2
LANGEVIN_ACCEPTANCE, USUAL_ACCEPTANCE = 0.6, 0.75
# Where trajectories diverge, a step that suits most of the posterior is too long for the rest. So up to this share of
# the scans is refined, as the share that diverged among the latest so many trajectories rises to this.
MOST_REFINED_SHARE, REMEMBERED_TRAJECTORIES, MANY_DIVERGENCES = 0.5, 1000, 0.004
# What noise or jumps of the likelihood leave of the acceptance rate is taken to be at least this, and to be 1 for
# this many trajectories before any is seen. Walls excuse up to this share of the trajectories.
LEAST_CEILING, CEILING_PRIOR, MOST_AT_WALLS = 0.25, 4.0, 0.5
# The short and the long trajectories are compared once there are this many of each.
LEAST_TRAJECTORIES = 48
# In a round, the duration changes by this factor at most.
MOST_CHANGE = 1.5
# Quantities count by this power of their correlation time, so that the slowest decide, but no one by chance.
SLOWNESS_POWER = 4
# Values are squashed beyond this many standard deviations, so that no one walker decides.
SQUASHING = 6.0
# It would be 1 if one jump told the whole correlation time. Slow trips to the tails gain more from long trajectories.
BEST_ELASTICITY = 0.7
LEAST_SHARE, MOST_SHARE = 0.02, 0.8
# Below this rate, independent draws are not worth half of the calls for the sake of passing between modes.
CROSSING_ACCEPTANCE = 0.04
# After each round, so many of its draws are evaluated again. A likelihood is noisy if one changes by this much.
REPEATED_DRAWS, NOISE_NATS = 8, 0.01


@dataclass
class StepTuning:
    # By chain. The gain falls with this count of scans.
    scans: np.ndarray
    # The sum of the acceptance probabilities of trajectories with short steps, and their number.
    short: np.ndarray
    # The share of the cold chain's latest trajectories that diverged.
    diverging: float = 0.0
    seen_noise: bool = False


@dataclass(eq=False)
class StepTuner(Tuner):
    """Steers each chain's step size every scan, toward the rate `acceptance`.

    No step is short enough to mend noise in the likelihood, or to keep a trajectory from a wall. So the rate is taken
    as a share of what trajectories with short steps achieve, and of those that meet no wall.
    """

    metric: MetricTuner
    acceptance: float | None
    state: StepTuning = field(init=False, repr=False)

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        self.state = StepTuning(np.zeros(chains := len(setup.betas)), np.zeros((2, chains)))

    def after_scan(self, scan: ScanReport) -> None:
        state, kernel, mine = self.state, self.metric.kernel, scan.move == self.metric.kernel.first_move
        if not mine.any() or kernel.refined_steps(scan.number) > kernel.steps(scan.number)[0]:
            return

        def sums(values: np.ndarray) -> np.ndarray:
            return np.bincount(scan.layout.chain, values * mine, scan.layout.chains)

        state.diverging *= float(np.exp(-sums(mine)[0] / REMEMBERED_TRAJECTORIES))
        state.diverging += float(sums(scan.diverged)[0] / REMEMBERED_TRAJECTORIES)
        # A wall counts against the step where there are few steps, and otherwise against the duration.
        has_few_steps = kernel.steps(scan.number) <= FEW_STEPS
        is_free = scan.proposed.feasible | (kernel.step_limit == 1)
        is_short = is_free & (shortness_of(scan.number, slice(0, len(mine))) > 1 - SHORT_STEP_SHARE)
        state.short += sums(scan.probability * is_short), sums(is_short)
        ceiling = np.maximum(np.divide(*state.short + CEILING_PRIOR), LEAST_CEILING)
        counted = np.maximum(sums(is_free), (1 - MOST_AT_WALLS) * sums(mine) * has_few_steps)
        target = self.acceptance or (LANGEVIN_ACCEPTANCE if kernel.step_limit == 1 else USUAL_ACCEPTANCE)
        excess = np.nan_to_num(np.minimum(sums(scan.probability) / (ceiling * counted), 1) - target)
        state.scans += sums(mine) > 0
        gain = 2.5 / (state.scans + 1) ** 0.6
        kernel.state.step_size = np.minimum(kernel.state.step_size * np.exp(excess * gain), LARGEST_SIZE)
        if (at_walls := sums(~is_free)[0] / sums(mine)[0]) > MOST_AT_WALLS:
            kernel.state.duration *= float(np.exp((MOST_AT_WALLS - at_walls) * gain[0]))

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, tuned = self.state, self.metric.kernel.state
        tuned.noisy = state.seen_noise = state.seen_noise or _is_noisy(report, setup)
        tuned.step_size, tuned.is_frozen = np.minimum(tuned.step_size, LARGEST_SIZE), False
        chains, changed = nearest_chains(setup.betas, report.betas), self.metric.state.changed
        state.scans = np.minimum(state.scans[chains], np.where(changed, 2, 12))
        state.short = state.short[:, chains] * np.where(changed, 0, 0.5)
        tuned.refined_share = MOST_REFINED_SHARE * min(1, state.diverging / MANY_DIVERGENCES)
        state.diverging *= not changed[0]

    def after_tuning(self, setup: Setup) -> None:
        self.metric.kernel.state.is_frozen = True


def _is_noisy(report: RoundReport, setup: Setup) -> bool:
    """Walkers are taken evenly from the whole layout, so from cold and hot chains."""
    draws = report.history[
        *(np.linspace(0, size - 1, REPEATED_DRAWS).astype(int) for size in report.history.x.shape[:2])
    ]
    return not np.allclose(setup.evaluate(draws.x).log_likelihood, draws.log_likelihood, rtol=1e-9, atol=NOISE_NATS)


@dataclass
class Jumps:
    """Sums over the cold chain's trajectories: for the shorter half, and for the longer."""

    # Of the continuous parameters and the log likelihood, in the round before.
    centre: np.ndarray
    spread: np.ndarray
    # By half: the trajectories and their steps; and by half and quantity, the values, their squares and squared jumps.
    counts: np.ndarray
    steps: np.ndarray
    moments: np.ndarray

    @classmethod
    def about(cls, centre: np.ndarray, spread: np.ndarray) -> "Jumps":
        return cls(centre, spread, np.zeros(2), np.zeros(2), np.zeros((3, 2, 2 * len(centre))))

    def quantities(self, values: np.ndarray) -> np.ndarray:
        """Each value, and its square for the tails."""
        squashed = np.tanh((values - self.centre) / (SQUASHING * self.spread))
        return np.hstack([squashed, squashed**2])


@dataclass(eq=False)
class DurationTuner(Tuner):
    """Sets the length of trajectories for the most effective draws of the slowest quantity for each gradient.

    Like ChEES (Hoffman et al. 2021) it compares squared jumps across walkers in lock-step, and like SNAPER (Sountsov &
    Hoffman 2021) it looks to the hardest direction. A quantity with a mean squared jump of 2j times its variance has
    a correlation time of about τ = (2 - j) / j. Trajectories grow while τ falls faster than their cost rises.
    """

    kernel: Hamiltonian
    state: Jumps = field(init=False, repr=False)

    every_scan = True

    def prepare(self, setup: Setup) -> None:
        self.state = Jumps.about(np.empty(0), np.empty(0))

    def after_scan(self, scan: ScanReport) -> None:
        state, rows = self.state, np.flatnonzero(scan.move[scan.layout.of_chain(0)] == self.kernel.first_move)
        if len(rows) and len(state.centre):
            before, after = (state.quantities(self._values(points[rows])) for points in (scan.before, scan.after))
            half = int(2 * length_of(scan.number))
            state.counts[half] += len(rows)
            state.steps[half] += len(rows) * self.kernel.steps(scan.number)[0]
            state.moments[:, half] += [each.sum(axis=0) for each in (after, after**2, (after - before) ** 2)]

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, tuned = self.state, self.kernel.state
        is_measured = state.counts.min() >= LEAST_TRAJECTORIES
        if is_measured:
            # On a normal posterior the elasticity falls by about 4 as the log of the duration rises by 1.
            duration = tuned.duration * np.clip(
                np.exp((self._elasticity() - BEST_ELASTICITY) / 4), 1 / MOST_CHANGE, MOST_CHANGE
            )
            longest = max(tuned.duration, self.kernel.step_limit * tuned.step_size[0])
            tuned.duration = float(min(max(duration, tuned.step_size[0]), longest))
        if is_measured or not len(state.centre):
            cold = report.history[:: -(-len(report.history) // 16), report.layout.of_chain(0)]
            values = self._values(cold[*np.indices(cold.log_prior.shape).reshape(2, -1)])
            self.state = Jumps.about(*centre_and_spread(values))

    def _values(self, points: Points) -> np.ndarray:
        return np.column_stack([self.kernel.unbounded(points.x)[:, ~self.kernel.model.integer], points.log_likelihood])

    def _elasticity(self) -> float:
        """-d log τ / d log steps, averaged over the slowest quantities."""
        state = self.state
        mean, square, jump = state.moments.sum(axis=1) / state.counts.sum()
        varies = (square - mean**2 > 1e-9) & (jump > 0)
        if not varies.any():
            return BEST_ELASTICITY
        j = np.minimum(jump / (2 * (square - mean**2)), 1.5)[varies]
        weight = (j.min() * (2 - j) / j) ** SLOWNESS_POWER
        (shorter, longer), (few, many) = state.moments[2] / state.counts[:, None], state.steps / state.counts
        if many < 1.1 * few:
            # All took one step, or the most allowed. A longer one may pay if the slowest has far to go.
            return 2.0 if np.average(j, weights=weight) < 0.3 else BEST_ELASTICITY
        gain = ((longer - shorter) / jump)[varies] * 2 / (2 - j)
        return float(np.average(gain, weights=weight) * (many + few) / (2 * (many - few)))


def tuners_of(metric: MetricTuner, acceptance: float | None = None) -> tuple[Tuner, ...]:
    """In the order in which they must act."""
    kernel = metric.kernel
    return GradientCheck(), metric, StepTuner(metric, acceptance), *[DurationTuner(kernel)] * (kernel.most_steps != 1)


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
            odds = (rival_cost / (3 * calls)) ** 2 / calls
            # No trajectory leads from one mode to another, so a rival that can gets half of the calls.
            search, cold = self.kernel.search, report.history.x[-1, report.layout.of_chain(0)]
            has_modes = search is not None and lie_in_several_modes(search, cold, setup.model)
            self._share(min(odds, 1 / calls) if has_modes and rate > CROSSING_ACCEPTANCE else odds)
