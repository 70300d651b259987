"""Learns each chain's metric, and the coupling of a hierarchical model, from draws and their gradients."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.core.points import Points
from ptmpi.estimators.factor import Factor, Sloped, fitted, on_the_same_axes
from ptmpi.kernels.coupling import Coupling, fit_coupling, hyperparameters
from ptmpi.kernels.hamiltonian import Hamiltonian, stacked
from ptmpi.kernels.peaks import nearest_modes, weighty_modes
from ptmpi.kernels.shapes import centred
from ptmpi.model import Model
from ptmpi.tempering.starts import nearest_chains

# Draws for a fit: the least, and the most by their number and by their values. A hot chain has fewer.
LEAST_DRAWS, MOST_DRAWS, MOST_VALUES, MOST_HOT_DRAWS = 12, 3000, 2**19, 200
# A coupling is first fitted to this many draws, and again whenever warm-up has made this many times as many.
COUPLING_DRAWS, COUPLING_GROWTH = 150, 2.0
# It is fitted to this many values at most, and must remove this share of the misfit that is left.
COUPLING_VALUES, COUPLING_GAIN = 2**17, 0.1
# Warm-up goes on while a round lowers the misfit by this factor, or walkers are on their way in, up to so many rounds.
STEADY_GAIN, MOST_ROUNDS_TO_WAIT = 1.15, 12


class Draws(NamedTuple):
    """In unbounded coordinates."""

    v: np.ndarray
    slopes: np.ndarray
    # The nearest mode. Steps should suit one mode, not the gaps between them.
    mode: np.ndarray
    held_out: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Draws":
        return Draws(*(values[rows] for values in self))

    @property
    def suffice(self) -> bool:
        return bool(min(self.held_out.sum(), (~self.held_out).sum()) >= LEAST_DRAWS / 4 and len(self.v) >= LEAST_DRAWS)

    def coupled(self, coupling: Coupling | None) -> tuple[np.ndarray, np.ndarray]:
        return (coupling.forward(self.v), coupling.gradients(self.v, self.slopes)) if coupling else self[:2]

    def points(self, coupling: Coupling | None, model: Model) -> Sloped:
        y, slopes = self.coupled(coupling)
        return Sloped(centred(y, model, self.mode) * ~model.integer, less_means(slopes, self.mode))


def less_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    members = groups[:, None] == np.unique(groups)
    return values - members @ (members.T @ values / members.sum(axis=0)[:, None])


@dataclass
class MetricLearning:
    # The cold chain's, from the latest rounds.
    draws: Draws | None = None
    # All that it has made, and as many as there were when a coupling was last fitted.
    count: int = 0
    count_at_coupling: float = COUPLING_DRAWS / COUPLING_GROWTH
    # The median log density in the last round.
    level: float = -np.inf
    # Whether the last fit of a coupling gained much, or was made while the level was still changing.
    is_coupling_stale: bool = False
    # By chain, whether the last round changed the metric much.
    changed: np.ndarray = field(default_factory=lambda: np.ones(1, bool))
    settled: bool = False


@dataclass(eq=False)
class MetricTuner(Tuner):
    """The cold chain's draws choose the axes. Each hot chain learns only its widths, and its scales along those."""

    kernel: Hamiltonian
    state: MetricLearning = field(init=False, repr=False)

    def prepare(self, setup: Setup) -> None:
        self.state = MetricLearning()

    @property
    def settled(self) -> bool:
        return self.state.settled

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        state, tuned, model = self.state, self.kernel.state, setup.model
        old = [Factor(widths, tuned.metric.axes, scales) for widths, scales in zip(*tuned.metric[::2], strict=True)]
        couplings = [tuned.coupling if coupled else None for coupled in tuned.coupled]
        most = max(MOST_HOT_DRAWS, min(MOST_DRAWS, MOST_VALUES // model.ndim))
        latest, have_arrived = self._draws(report, 0, most, setup)
        lower, level, upper = np.quantile(report.history[:, report.layout.of_chain(0)].log_density(), [0.25, 0.5, 0.75])
        have_arrived &= bool(abs(level - state.level) < 1 + min(upper - lower, 3 * np.sqrt(model.ndim)))
        state.count, state.level = state.count + len(latest.v), float(level)
        if state.draws and have_arrived:
            # Earlier draws give way to the latest, since they may still have been on their way.
            earlier = state.draws.take(slice(max(0, min(most - len(latest.v), len(latest.v)))))
            latest = Draws(*map(np.concatenate, zip(latest, earlier, strict=True)))
        state.draws, factors, state.changed = latest, old[:1], np.zeros(len(old), bool)
        if latest.suffice:
            factors = [self._fit_cold(latest, old[0], have_arrived, model)]
        tuned.coupled[0] = tuned.coupling is not None

        for chain in range(len(old)):
            draws = self._draws(report, chain, MOST_HOT_DRAWS, setup)[0] if chain else latest
            if len(draws.v) < LEAST_DRAWS:
                if chain:
                    factors.append(self._without_draws(chain, old[chain], factors[0], couplings[chain]))
                continue
            before = draws.points(couplings[chain], model).white(old[chain])
            if chain:
                factors.append(self._fit_hot(chain, draws, old[chain], factors[-1], model))
            after = draws.points(tuned.coupling if tuned.coupled[chain] else None, model).white(factors[chain])
            # A step keeps its length beside the steepness of the posterior, and so its acceptance rate, near enough.
            kept = np.sqrt(np.mean(before.gradients**2) / np.mean(after.gradients**2))
            tuned.step_size[chain] *= np.clip(np.nan_to_num(kept, nan=1), 1e-3, 1e3)
            is_recoupled = tuned.coupled[chain] == (couplings[chain] is None)
            state.changed[chain] = before.misfit() > STEADY_GAIN * after.misfit() or is_recoupled
        is_steady = have_arrived and not (state.changed[0] or state.is_coupling_stale)
        state.settled = bool(is_steady) or report.number >= MOST_ROUNDS_TO_WAIT

        chains = nearest_chains(setup.betas, report.betas)
        if np.array_equal(setup.betas, report.betas):
            chains = np.arange(len(old))
        tuned.metric, tuned.coupled = stacked([factors[chain] for chain in chains]), tuned.coupled[chains]
        tuned.step_size, state.changed = tuned.step_size[chains], state.changed[chains]

    def after_tuning(self, setup: Setup) -> None:
        # These would only weigh on every checkpoint.
        self.state.draws = None

    def _fit_cold(self, draws: Draws, old: Factor, have_arrived: bool, model: Model) -> Factor:
        """The metric; and a new coupling, if one is due and the held-out draws gain by it."""
        state, tuned, held_out = self.state, self.kernel.state, draws.held_out
        points = draws.points(tuned.coupling, model)
        factor = fitted(old, points, held_out)
        is_due = state.count >= COUPLING_GROWTH * state.count_at_coupling or (state.is_coupling_stale and have_arrived)
        if not is_due or self.kernel.step_limit == 1:
            return factor
        state.count_at_coupling, state.is_coupling_stale = state.count, not have_arrived
        coupling, free = None, ~(model.periodic | model.integer)
        scales, means = hyperparameters(draws.points(None, model), free, held_out)
        if len(scales):
            training = draws.take(np.flatnonzero(~held_out)[: max(COUPLING_DRAWS, COUPLING_VALUES // model.ndim)])
            centre = partial(less_means, groups=training.mode)
            coupling = fit_coupling(*training[:2], scales, means, free, centre, factor, tuned.coupling)
        elif not tuned.coupling:
            return factor
        new = fitted(factor, coupled := draws.points(coupling, model), held_out)
        left = _divergence(coupled.take(held_out).white(new)) / _divergence(points.take(held_out).white(factor))
        if not left < 1 - COUPLING_GAIN:
            return factor
        # After a large gain walkers go further into a funnel, and their draws will show more of it.
        tuned.coupling, state.is_coupling_stale = coupling, state.is_coupling_stale or bool(left < 1 / 2)
        return new

    def _fit_hot(self, chain: int, draws: Draws, old: Factor, colder: Factor, model: Model) -> Factor:
        """From the next colder chain's metric, or from its own if the axes are the same."""
        tuned, choices = self.kernel.state, []
        for coupled in {False, tuned.coupling is not None}:
            points = draws.points(tuned.coupling if coupled else None, model)
            for factor in [colder, *[old] * (old.axes is colder.axes)]:
                choices += [(points.white(each).misfit(), coupled, each) for each in on_the_same_axes(factor, points)]
        _, tuned.coupled[chain], factor = min(choices, key=lambda choice: choice[0])
        return factor

    def _without_draws(self, chain: int, old: Factor, cold: Factor, coupling: Coupling | None) -> Factor:
        """As it was, but for axes or a coupling that are gone."""
        tuned = self.kernel.state
        tuned.coupled[chain] &= coupling is tuned.coupling
        return old if old.axes is cold.axes else Factor(old.deviations(), cold.axes, np.ones(len(cold.scales)))

    def _draws(self, report: RoundReport, chain: int, most: int, setup: Setup) -> tuple[Draws, bool]:
        """Those of the round that have a gradient, latest first; and whether none was far below the rest."""
        kernel, beta, history = self.kernel, report.betas[chain], report.history[::-1, report.layout.of_chain(chain)]
        log_density = history.log_density(beta)
        high, highest = np.quantile(log_density, [0.75, 0.95])
        arrived = log_density >= high - 20 - 5 * max(np.sqrt(history.ndim), highest - high)
        # A walker that stays adds nothing to what gradients tell.
        is_new = np.diff(history.log_likelihood + history.log_prior, axis=0, prepend=np.inf) != 0
        is_new |= np.diff(history.x[..., 0], axis=0, prepend=np.inf) != 0
        shot, walker = np.nonzero(arrived & is_new & ~np.isnan(history.gradient[..., 0]))
        chosen = np.linspace(0, len(shot) - 1, min(most, len(shot))).astype(int)
        points: Points = history[shot[chosen], walker[chosen]]
        v = kernel.unbounded(points.x)
        slopes = kernel.slopes(points, v, np.full(len(v), beta), np.ones(len(v), bool))
        modes = kernel.search and weighty_modes(kernel.search)
        mode = nearest_modes(modes, points.x, setup.model) if modes else np.zeros(len(v), int)
        # Walkers are independent, and a walker's own draws are not.
        walkers = history.x.shape[1]
        held_out = (walker[chosen] + walker[chosen] // 4) % 4 == 3 if walkers >= 4 else chosen < len(shot) / 4
        draws = Draws(v, slopes, mode, held_out)
        return draws.take(np.isfinite(v + slopes).all(axis=1)), bool(arrived.all())


def _divergence(white: Sloped) -> np.floating:
    """The Fisher divergence from a standard normal law."""
    return np.mean((white.offsets + white.gradients) ** 2)
