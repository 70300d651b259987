"""Moves that follow the gradient: Hamiltonian trajectories, and Langevin steps as those of one leapfrog step."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.core.points import Points, Walkers
from ptmpi.core.target import Target
from ptmpi.errors import InputError
from ptmpi.kernels.base import Kernel, Outcome, accept
from ptmpi.kernels.peaks import main_fit
from ptmpi.kernels.shapes import widths_of
from ptmpi.model import Model
from ptmpi.search import ModeSearch
from ptmpi.search.objective import centre_and_spread
from ptmpi.transforms import Unbounded

MOST_DIMENSIONS_FOR_MATRICES = 200
# Widths alone serve a mode whose longest axis, in units of those widths, is up to this many times its shortest.
LONGEST_DIAGONAL_RATIO = 4.0
# The most that half a step adds to the momentum, per √d, so that a cliff cannot fling a walker to where the
# likelihood may fail. Any force keeps the move exact.
LARGEST_UPDATE = 3.0
# In standard deviations. On a normal posterior, π/2 gives an independent draw.
DURATIONS = 0.6, 2.0
# A start on a bound has no unbounded coordinate, and is taken to lie this far inside, in units of the prior's spread.
NUDGE = 1e-6
# For the gradient at a point whose likelihood is known to be finite, where a solver fails now and then.
GRADIENT_TRIES = 3


@dataclass
class HamiltonianState:
    """All in unbounded coordinates."""

    # By chain: the length of a leapfrog step, and a factor of the inverse metric. With many parameters the factor is
    # only widths: along the parameters, or along the rows of `basis * units`, which all chains share.
    step_size: np.ndarray
    factor: np.ndarray
    prior_spread: np.ndarray
    basis: np.ndarray = field(default_factory=lambda: np.empty(0))
    units: np.ndarray = field(default_factory=lambda: np.empty(0))
    # The cold chain's longest standard deviation, in units of its factor. It sets the length of trajectories.
    longest_axis: float = 1.0
    noisy: bool = True


@dataclass(eq=False)
class Hamiltonian(Kernel):
    """Hamiltonian Monte Carlo in unbounded coordinates. Integers stay in place.

    A walker's log likelihood changes only when a move is accepted, which keeps a `noisy` one exact (Andrieu & Roberts
    2009). Other moves leave no gradient, so a trajectory may start from one whose noise is not that of the walker's
    value. To be reversible it must then end on such a gradient too, which costs one more call. The likelihood counts
    as noisy until a round of warm-up has shown that it is not.
    """

    most_steps: int | None = None
    search: ModeSearch | None = None
    state: HamiltonianState = field(init=False, repr=False)

    def bind(self, model: Model) -> None:
        if not model.has_gradient:
            raise InputError("Langevin and Hamiltonian moves need a model with a `gradient`")
        self.model, self.space = model, Unbounded.of(model)
        self.moves = ("Langevin" if self.most_steps == 1 else "Hamiltonian",)
        self._most_steps = self.most_steps or int(np.clip(4 * np.sqrt(model.ndim), 8, 64))
        self._largest_update = LARGEST_UPDATE * np.sqrt(model.ndim)
        self._continuous = np.where(model.integer, 0.0, 1.0)

    def prepare(self, setup: Setup) -> None:
        ndim = setup.model.ndim
        self.state = state = HamiltonianState(np.full(len(setup.betas), ndim**-0.25), np.empty(0), setup.prior_spread)
        prior_widths = centre_and_spread(self.unbounded(setup.prior_draws))[1]
        factors = (self._first_factor(setup, beta, prior_widths) for beta in setup.betas)
        if ndim <= MOST_DIMENSIONS_FOR_MATRICES:
            state.factor = np.array(list(factors))
            return
        cold = next(factors)
        lengths = np.linalg.svd(cold / widths_of(cold), compute_uv=False)
        if lengths[0] < LONGEST_DIAGONAL_RATIO * lengths[-1]:
            state.factor = np.array([widths_of(factor) for factor in chain([cold], factors)])
            state.longest_axis = float(lengths[0])
            state.step_size *= 1.5 * np.mean(lengths**-4) ** -0.25
        else:
            # Heat stretches the mode's axes, which are the rows of a factor, and does not turn them.
            along = np.array([widths_of((factor / prior_widths).T) for factor in chain([cold], factors)])
            # Single precision is three times as fast here, and steps stay reversible however they round.
            state.factor, state.units = along / along[0], widths_of(cold)
            state.basis = (cold / state.units).astype(np.float32)

    def _first_factor(self, setup: Setup, beta: float, prior_widths: np.ndarray) -> np.ndarray:
        if self.search and beta > 0:
            mean, factor = main_fit(self.search, setup, beta)
            factor = factor / self.space.derivatives(self.unbounded(mean[None]))[0]
            factor = factor * np.minimum(1, prior_widths / widths_of(factor))
            if np.isfinite(factor).all():
                return factor
        return np.diag(prior_widths / (10 if beta > 0 else 1))

    def unbounded(self, x: np.ndarray) -> np.ndarray:
        inward = ((x == self.model.low) * 1.0 - (x == self.model.high)) * ~(self.model.integer | self.model.periodic)
        return self.space.forward(x + inward * NUDGE * self.state.prior_spread if inward.any() else x)[0]

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        _fetch_gradients(walkers, walkers.active & np.isnan(walkers.gradient[:, 0]), target)
        size, steps = self._plan(walkers)
        v, momentum = self.unbounded(walkers.x), walkers.random.normal("momentum", walkers.ndim)
        start = self._energy(walkers, walkers, v, momentum)
        end, going, arrived = target.points(walkers.table.copy()), walkers.active.copy(), np.zeros(len(walkers), bool)
        update = self._half_update(walkers, walkers, v, size, going)

        for number in range(1, self._most_steps + 1):
            np.add(momentum, update, out=momentum, where=going[:, None])
            drift = size * self._continuous * self._times_factor(walkers, momentum, transposed=False)
            np.add(v, drift, out=v, where=going[:, None])
            points = target.evaluate(self.space.backward(v)[0], going, gradient=True)
            going &= points.feasible
            if len(rows := np.flatnonzero(going & (steps == number))):
                end.table[rows], going[rows], arrived[rows] = points.table[rows], False, True
            if not going.any():
                break
            update = 2 * self._half_update(walkers, points, v, size, going)

        if self.state.noisy:
            _fetch_gradients(end, arrived, target)
        momentum += self._half_update(walkers, end, v, size, arrived)
        return accept(walkers, end, np.where(arrived, start - self._energy(walkers, end, v, momentum), -np.inf))

    def _plan(self, walkers: Walkers) -> tuple[np.ndarray, np.ndarray | int]:
        """Each walker's step size and number of steps. A few are far shorter, for where the posterior narrows."""
        size = self.state.step_size[walkers.chain]
        jittered = (size * np.exp(0.2 - 3 * walkers.random.uniform("size") ** 6))[:, None]
        if self._most_steps == 1:
            return jittered, 1
        duration = self.state.longest_axis * walkers.random.shared("duration").uniform(*DURATIONS)
        return jittered, np.minimum(np.ceil(duration / size), self._most_steps)

    def _half_update(
        self, walkers: Walkers, points: Points, v: np.ndarray, size: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        slope = walkers.beta[:, None] * points.gradient
        slope[wanted] += self.model.log_prior_gradient(points.x[wanted])
        stretch, pull = self.space.derivatives(v)
        force = self._times_factor(walkers, (slope * stretch + pull) * self._continuous, transposed=True)
        strength = np.sqrt((force * force).sum(axis=1, keepdims=True))
        return force * np.minimum(size / 2, self._largest_update / strength)

    def _energy(self, walkers: Walkers, points: Points, v: np.ndarray, momentum: np.ndarray) -> np.ndarray:
        return (momentum * momentum).sum(axis=1) / 2 - points.log_density(walkers.beta) + self.space.backward(v)[1]

    def _times_factor(self, walkers: Walkers, vectors: np.ndarray, transposed: bool) -> np.ndarray:
        factor, basis = self.state.factor, self.state.basis
        if factor.ndim == 3:
            return walkers.transform(vectors, factor.swapaxes(1, 2) if transposed else factor)
        widths = factor[walkers.chain]
        if not basis.size:
            return vectors * widths
        if transposed:
            return walkers.transform((vectors * self.state.units).astype(basis.dtype), basis.T) * widths
        return walkers.transform((vectors * widths).astype(basis.dtype), basis) * self.state.units

    @property
    def usual_steps(self) -> float:
        """Of the cold chain."""
        return min(np.mean(DURATIONS) * self.state.longest_axis / self.state.step_size[0] + 0.5, self._most_steps)

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        log_width = np.log(self.state.step_size) + [np.log(widths_of(factor)).mean() for factor in self.state.factor]
        return np.exp(log_width - log_width[0])


def _fetch_gradients(points: Points, wanted: np.ndarray, target: Target) -> None:
    """From new calls, whose values are thrown away. Where all tries fail, the gradient is 0."""
    for _ in range(GRADIENT_TRIES):
        if not wanted.any():
            return
        fresh = target.evaluate(points.x, wanted, gradient=True)
        points.gradient[wanted] = np.where(fresh.feasible[wanted, None], fresh.gradient[wanted], 0)
        wanted = wanted & ~fresh.feasible
