"""Moves that follow the gradient: Hamiltonian trajectories, and Langevin steps as those of one leapfrog step."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.core.points import Points, Walkers
from ptmpi.core.target import Target
from ptmpi.errors import InputError
from ptmpi.estimators.factor import Factor
from ptmpi.kernels.base import GOLDEN_STRIDE, Kernel, Outcome, accept
from ptmpi.kernels.coupling import Coupling
from ptmpi.kernels.peaks import main_factor
from ptmpi.model import Model
from ptmpi.search import ModeSearch
from ptmpi.search.objective import centre_and_spread
from ptmpi.storage.info import SHORT_STEP_SHARE
from ptmpi.transforms import LogJacobian, Unbounded

# In a trajectory, unless the user sets a limit.
MOST_STEPS = 512
# A hot chain may take this many even where the cold chain takes fewer.
FEW_STEPS = 3
# In standard deviations. On a normal posterior π/2 gives an independent draw, and a little less is cheapest.
FIRST_DURATION = 1.4
# A walker's step is the tuned one times exp(-SHORTEST u^SHORTENING), with u uniform. So most are nearly whole, and a
# few are far shorter, for where the posterior narrows.
SHORTEST, SHORTENING = 3.0, 8
# A refined trajectory lasts as long as any, in up to this many times as many steps.
MOST_REFINEMENT = 16
# A trajectory has diverged once its energy has risen by this many nats.
DIVERGENT_ENERGY = 200.0
# The most that half a step adds to the momentum, per √d, so that a cliff cannot fling a walker to where the
# likelihood may fail. Any force keeps the move exact.
LARGEST_UPDATE = 3.0
# A start on a bound has no unbounded coordinate, and is taken to lie this far inside, in units of the prior's spread.
NUDGE = 1e-6
# For the gradient at a point whose likelihood is known to be finite. A solver may fail too seldom for warm-up to
# notice, and a trajectory that began without its gradient would not be reversible.
GRADIENT_TRIES = 3


@dataclass
class HamiltonianState:
    """Walkers move in unbounded coordinates, which `coupling` changes further for the chains that are `coupled`."""

    # By chain. All chains share the axes of the metric, which is given as a factor of its inverse.
    step_size: np.ndarray
    metric: Factor
    coupled: np.ndarray
    # Of positions, and of unbounded coordinates.
    prior_spread: np.ndarray
    prior_widths: np.ndarray = field(default_factory=lambda: np.empty(0))
    # Of a typical trajectory, in units of the metric.
    duration: float = FIRST_DURATION
    # Of the cold chain's scans.
    refined_share: float = 0.0
    coupling: Coupling | None = None
    noisy: bool = True
    is_frozen: bool = False


@dataclass(eq=False)
class Hamiltonian(Kernel):
    """Hamiltonian Monte Carlo in which all walkers of a chain take the same number of steps. Integers stay in place.

    A step of size ε adds tan(ε/2) times the force to the momentum, sin ε times that to the position, and the force
    again. That is leapfrog's scheme, but follows a standard normal law exactly, so only the rest limits the step.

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
        self.step_limit = self.most_steps or MOST_STEPS
        self._largest_update = LARGEST_UPDATE * np.sqrt(model.ndim)
        self._continuous = np.where(model.integer, 0.0, 1.0)

    def prepare(self, setup: Setup) -> None:
        chains, ndim = len(setup.betas), setup.model.ndim
        metric, first_size = Factor.diagonal(np.ones(ndim)), np.full(chains, 1.5 * ndim**-0.25)
        self.state = HamiltonianState(first_size, metric, np.zeros(chains, bool), setup.prior_spread)
        self.state.prior_widths = prior_widths = centre_and_spread(self.unbounded(setup.prior_draws))[1]
        if self.search:
            factors = [self.unbounded_fit(*main_factor(self.search, setup, beta))[1] for beta in setup.betas]
        else:
            factors = [Factor.diagonal(prior_widths / (10 if beta > 0 else 1)) for beta in setup.betas]
        self.state.metric = stacked(factors)

    def unbounded_fit(self, mean: np.ndarray, factor: Factor) -> tuple[np.ndarray, Factor]:
        """A normal law of positions as one of unbounded coordinates, but no wider than the prior."""
        v, prior_widths = self.unbounded(mean[None]), self.state.prior_widths
        factor = factor._replace(widths=factor.widths / np.ravel(self.space.derivatives(v)[0]))
        widths = factor.widths * np.minimum(1, prior_widths / factor.deviations())
        return v[0], factor._replace(widths=np.where(np.isfinite(widths) & (widths > 0), widths, prior_widths))

    def unbounded(self, x: np.ndarray) -> np.ndarray:
        inward = ((x == self.model.low) * 1.0 - (x == self.model.high)) * ~(self.model.integer | self.model.periodic)
        return self.space.forward(x + inward * NUDGE * self.state.prior_spread if inward.any() else x)[0]

    def slopes(self, points: Points, v: np.ndarray, beta: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The gradient of the tempered log density of the unbounded coordinates `v`, at the `wanted` points."""
        slope = beta[:, None] * points.gradient
        slope[wanted] += self.model.log_prior_gradient(points.x[wanted])
        stretch, pull = self.space.derivatives(v)
        return (slope * stretch + pull) * self._continuous

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        _fetch_gradients(walkers, walkers.active & np.isnan(walkers.gradient[:, 0]), target)
        scan, frame = walkers.random.source.scan, _Frame(self.state, walkers)
        steps, shortness = self.steps(scan)[walkers.chain], shortness_of(scan, walkers.index)
        refined = np.where(walkers.chain == 0, self.refined_steps(scan), steps)
        size = self.state.step_size[walkers.chain] * np.exp(-SHORTEST * shortness**SHORTENING) * steps / refined
        size, steps = size[:, None], refined
        kick, drift = np.tan(size / 2), np.sin(size) * self._continuous

        def half_update(points: Points, v: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            force = frame.force(v, self.slopes(points, v, walkers.beta, wanted))
            return force * np.minimum(kick, self._largest_update / np.sqrt((force * force).sum(axis=1, keepdims=True)))

        def energy(points: Points, log_jacobian: LogJacobian) -> np.ndarray:
            return (momentum * momentum).sum(axis=1) / 2 - points.log_density(walkers.beta) + log_jacobian

        y, momentum = frame.forward(self.unbounded(walkers.x)), walkers.random.normal("momentum", walkers.ndim)
        v, coupling = frame.backward(y)
        start = energy(walkers, self.space.backward(v)[1] + coupling)
        end, going = target.points(walkers.table.copy()), walkers.active.copy()
        update, highest, last = half_update(walkers, v, going), start.copy(), start.copy()

        for number in range(1, int(steps.max()) + 1):
            momentum += update
            np.add(y, drift * frame.velocity(momentum), out=y, where=going[:, None])
            v, coupling = frame.backward(y)
            x, unbounding = self.space.backward(v)
            points = target.evaluate(x, going, gradient=True)
            if self.state.noisy:
                _fetch_gradients(points, going & points.feasible & (steps == number), target)
            update = half_update(points, v, going & points.feasible)
            momentum += update
            np.copyto(last, energy(points, unbounding + coupling), where=going)
            np.fmax(highest, last, out=highest, where=np.isfinite(last))
            if len(rows := np.flatnonzero(going & ((steps == number) | ~(last - start < DIVERGENT_ENERGY)))):
                end.table[rows], going[rows] = points.table[rows], False
                if not going.any():
                    break

        # The reverse trajectory must not have diverged either. In warm-up that would hold up walkers on their way in.
        diverged = highest - (np.fmin(start, last) if self.state.is_frozen else start) >= DIVERGENT_ENERGY
        outcome = accept(walkers, end, np.where(diverged | np.isnan(last), -np.inf, start - last))
        return outcome._replace(diverged=diverged * (1 + (shortness > 1 - SHORT_STEP_SHARE)))

    def steps(self, scan: int) -> np.ndarray:
        """By chain. Trajectories last from half to one and a half times the duration; hot ones cost no more."""
        steps = np.rint(self.state.duration * (0.5 + length_of(scan)) / self.state.step_size)
        return np.clip(steps, 1, min(max(steps[0], FEW_STEPS), self.step_limit))

    def refined_steps(self, scan: int) -> float:
        """Of the cold chain. A share `refined_share` / r of the scans has r times its `steps` or more.

        So each halving of the step gets as many gradients, and a walker that needs it waits about r scans. With short
        steps alone it would diffuse, and take r² of them.
        """
        refinement = np.clip(self.state.refined_share / (1 - scan * np.sqrt(7) % 1), 1, MOST_REFINEMENT)
        return float(min(np.rint(refinement * self.steps(scan)[0]), self.step_limit))

    @property
    def usual_steps(self) -> float:
        """Of the cold chain."""
        return float(np.clip(self.state.duration / self.state.step_size[0], 1, self.step_limit))

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        log_width = np.log(self.state.step_size) + np.log(self.state.metric.deviations()).mean(axis=1)
        return np.exp(log_width - log_width[0])


def length_of(scan: int) -> float:
    """In [0, 1). This and `shortness_of` are even sequences, not random numbers, so that tuners know them too."""
    return scan * GOLDEN_STRIDE % 1


def shortness_of(scan: int, walkers: slice) -> np.ndarray:
    return (scan * np.sqrt(2) + np.arange(walkers.start, walkers.stop) * np.sqrt(3)) % 1


def stacked(factors: list[Factor]) -> Factor:
    """The chains' factors, which have the same axes."""
    widths, scales = np.array([each.widths for each in factors]), np.array([each.scales for each in factors])
    return Factor(widths, factors[0].axes, scales).quickened()


class _Frame:
    """The coordinates and the metric of each of a rank's walkers. Products are taken row by row."""

    def __init__(self, state: HamiltonianState, walkers: Walkers) -> None:
        chains, self._by_row = walkers.by_row(walkers.chain)[:, :1], walkers.by_row
        self._metric = Factor(state.metric.widths[chains], state.metric.axes, state.metric.scales[chains])
        self._coupled = state.coupled[walkers.chain]
        self._coupling = state.coupling if self._coupled.any() else None

    def forward(self, v: np.ndarray) -> np.ndarray:
        return self._where_coupled(self._coupling.forward(self._by_row(v)), v) if self._coupling else v

    def backward(self, y: np.ndarray) -> tuple[np.ndarray, LogJacobian]:
        if not self._coupling:
            return y, 0.0
        v, log_jacobian = self._coupling.backward(self._by_row(y))
        return self._where_coupled(v, y), np.where(self._coupled, log_jacobian.ravel(), 0)

    def force(self, v: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        if self._coupling:
            slopes = self._where_coupled(self._coupling.gradients(self._by_row(v), self._by_row(slopes)), slopes)
        return self._metric.white_gradients(self._by_row(slopes)).reshape(v.shape)

    def velocity(self, momentum: np.ndarray) -> np.ndarray:
        return self._metric.coloured(self._by_row(momentum)).reshape(momentum.shape)

    def _where_coupled(self, by_row: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        return np.where(self._coupled[:, None], by_row.reshape(otherwise.shape), otherwise)


def _fetch_gradients(points: Points, wanted: np.ndarray, target: Target) -> None:
    """From new calls, whose values are thrown away. Where all tries fail, the gradient is 0."""
    for _ in range(GRADIENT_TRIES):
        if not wanted.any():
            return
        fresh = target.evaluate(points.x, wanted, gradient=True)
        points.gradient[wanted] = np.where(fresh.feasible[wanted, None], fresh.gradient[wanted], 0)
        wanted = wanted & ~fresh.feasible
