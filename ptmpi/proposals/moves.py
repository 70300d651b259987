"""The moves of `auto`. In a scan the cold walkers all make one of them, and the hot ones another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ptmpi.core.points import Walkers
from ptmpi.kernels.base import take_turns
from ptmpi.kernels.metropolis import Offer, Proposal
from ptmpi.model import Model
from ptmpi.model.names import mask_of
from ptmpi.proposals.density import Density
from ptmpi.proposals.histograms import UNIFORMS, Histograms, paired, unpaired
from ptmpi.proposals.mixture import choose, log_sum_exp
from ptmpi.search.funnels import Funnel
from ptmpi.storage.info import PRIOR_MOVE
from ptmpi.transforms import Reparameterisation

INDEPENDENT, CRANK_NICOLSON, RANDOM_WALK, PAIRS, DIFFERENCE, RELABEL, FUNNEL, PRIOR = range(8)
NAMES = ("independent", "Crank-Nicolson", "random walk", "pairs", "differential evolution", "relabel", "funnel")
# Steps that must work however wrong the fit is have sizes from e to e^-4 times the tuned one, mostly near the top.
LOG_SIZE_RANGE = 5
# The best size of a step on a normal posterior in one dimension (Gelman, Roberts & Gilks 1996).
BEST_STEP = 2.38


@dataclass
class Tuning:
    """All that the moves need. Arrays have an entry for each chain, unless they are said to be shared."""

    # Stacked by chain; and the cold chain's own, if it has one.
    densities: Density
    cold_density: Density | None
    # The shares of the scans for each move: for the cold chain, and for the hot ones together.
    shares: np.ndarray
    # The size of the Crank-Nicolson step and of the random walk's, and the share of the pairs that is redrawn.
    sizes: np.ndarray
    earlier_draws: np.ndarray
    histograms: Histograms | None
    # Shared.
    pairs: np.ndarray | None
    relabellings: np.ndarray
    funnels: list[Funnel]


class Step(NamedTuple):
    """Positions as (row, replica, d), and two terms whose difference is the log proposal ratio."""

    x: np.ndarray
    here: np.ndarray | float = 0.0
    there: np.ndarray | float = 0.0


class _Recent:
    """A density's log at the two arrays of positions that it last met: a walker stands at one of them, or was swapped.

    Whole rows are computed, so that a value has the same bits whether or not it was remembered.
    """

    def __init__(self, density: Density, space: Reparameterisation) -> None:
        self.density, self._space = density, space
        self._known: list[tuple[np.ndarray, np.ndarray]] = []

    def at_walkers(self, x: np.ndarray) -> np.ndarray:
        values = np.full(x.shape[:2], np.nan)
        for positions, known in self._known:
            if positions.shape == x.shape:
                np.copyto(values, known, where=(positions == x).all(axis=-1))
        rows = np.isnan(values).any(axis=1)
        if rows.any():
            values[rows] = self._computed(x[rows])
        self._known = [(x.copy(), values)]
        return values

    def at_offers(self, x: np.ndarray) -> np.ndarray:
        self._known.append((x, values := self._computed(x)))
        return values

    def _computed(self, x: np.ndarray) -> np.ndarray:
        u, log_jacobian = self._space.forward(x, self.density.cut)
        return self.density.log_density(u) + log_jacobian


class FittedMoves(Proposal):
    moves = (*NAMES, PRIOR_MOVE)
    weighs_draws = True
    state: Tuning

    def __init__(self, groups: Sequence[Sequence[str]] = ()) -> None:
        self._group_names = groups

    def bind(self, model: Model) -> None:
        self.model, self.space = model, Reparameterisation(model)
        self._recent: _Recent | None = None
        self.groups = np.array([mask_of(group, model.names, "groups") for group in self._group_names])

    def recent(self, density: Density) -> _Recent:
        """Only the cold chain's own density is costly enough to remember."""
        if density is not self.state.cold_density:
            return _Recent(density, self.space)
        if self._recent is None or self._recent.density is not density:
            self._recent = _Recent(density, self.space)
        return self._recent

    def propose(self, walkers: Walkers) -> Offer:
        x, log_ratio = np.empty(walkers.x.shape), np.empty(len(walkers))
        moves, log_densities = np.empty(len(walkers), int), None
        cold = len(walkers.cold)
        for hot, (group, rows) in enumerate([(walkers.cold, slice(cold)), (walkers.hot, slice(cold, None))]):
            if not len(group):
                continue
            moves[rows] = move = take_turns(self.state.shares[hot], group.random.source.scan)
            is_resting = hot and not group.active.any()
            step = Step(group.x) if is_resting else MOVES[move](_Group(self, group))
            x[rows], log_ratio[rows] = step.x.reshape(group.x.shape), np.ravel(step.here - step.there)
            if not hot and move == INDEPENDENT:
                log_densities = np.full((len(walkers), 2), np.nan)
                # NaN marks an offer that no position stands for, which has no posterior.
                log_densities[rows] = np.fmax(np.column_stack([np.ravel(step.here), np.ravel(step.there)]), -1e300)
        if walkers.rows.stop == walkers.layout.rows:
            hottest = slice(-walkers.layout.replicas, None)
            x[hottest] = self.model.draw_prior(walkers.layout.replicas, walkers.random.shared("prior"))
            log_ratio[hottest], moves[hottest] = walkers.log_prior[hottest] - self.model.log_prior(x[hottest]), PRIOR
        return Offer(x, log_ratio, moves, log_densities)


class _Group:
    """The cold or the hot walkers of a rank, for one scan. Arrays are (row, replica, ...)."""

    def __init__(self, proposal: FittedMoves, walkers: Walkers) -> None:
        self.walkers, self.tuning, self.space, self.groups = walkers, proposal.state, proposal.space, proposal.groups
        self.recent, self.wrap = proposal.recent, proposal.model.wrap
        self.chains = slice(int(walkers.chain[0]), int(walkers.chain[-1]) + 1)
        self.x, self.ndim = walkers.by_row(walkers.x), walkers.ndim

    @property
    def density(self) -> Density:
        own = self.tuning.cold_density if self.chains.start == 0 else None
        return own or self.tuning.densities.of_chains(self.chains)

    def size(self, move: int) -> np.ndarray:
        return self.tuning.sizes[self.chains, move - CRANK_NICOLSON, None]

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        return self.walkers.by_row(self.walkers.random.uniform(purpose, *shape))

    def noise(self) -> np.ndarray:
        return self.walkers.by_row(self.walkers.random.normal("noise", self.ndim))

    def chi_square(self, dof: float) -> np.ndarray:
        return self.walkers.by_row(self.walkers.random.chi_square(f"tail {dof}", dof))

    def size_factor(self) -> np.ndarray:
        return np.exp(1 - LOG_SIZE_RANGE * self.uniform("size") ** 2)


def _independent(group: _Group) -> Step:
    density = group.density
    new = density.draw(group.uniform("term"), group.noise(), cache(group.chi_square))
    x = group.wrap(group.space.backward(new, density.cut)[0].reshape(-1, group.ndim)).reshape(new.shape)
    recent = group.recent(density)
    return Step(x, recent.at_walkers(group.x), recent.at_offers(x))


def _crank_nicolson(group: _Group) -> Step:
    density = group.density
    u, here = group.space.forward(group.x, density.cut)
    located, size = density.locate(u), np.minimum(group.size(CRANK_NICOLSON) * np.exp(group.uniform("size") - 0.5), 1)
    new = density.crank_nicolson(located, size, group.uniform("term"), group.noise(), cache(group.chi_square))
    x, there = group.space.backward(new, density.cut)
    return Step(x, here + log_sum_exp(located.log_terms), there + density.log_density(new))


def _random_walk(group: _Group) -> Step:
    """Symmetric steps, shaped like one of the heaviest part's components, in that part's coordinates."""
    density = group.density
    transport, mixture = density.parts[0].transport, density.parts[0].mixture
    u, here = group.space.forward(group.x, density.cut)
    z, mapped_here = transport.forward(u)
    component = choose(mixture.weight.cumsum(axis=-1), group.uniform("term"))
    size = group.size(RANDOM_WALK) * group.size_factor()
    new, mapped_there = transport.backward(z + mixture.correlated(group.noise() * size[..., None], component))
    x, there = group.space.backward(new, density.cut)
    return Step(x, here + mapped_here, there + mapped_there)


def _pairs(group: _Group) -> Step:
    pairs, histograms = group.tuning.pairs, group.tuning.histograms
    assert pairs is not None and histograms is not None
    (u, here), order = group.space.forward(group.x), group.uniform("subset", len(pairs))
    chosen = order <= np.maximum(group.size(PAIRS)[..., None], order.min(-1, keepdims=True))
    own = Histograms(*(values[group.chains] for values in histograms))
    new, log_ratio = own.redrawn(paired(u, pairs), chosen, group.uniform("cell", len(pairs), UNIFORMS))
    x, there = group.space.backward(unpaired(new, pairs, group.ndim))
    return Step(x, here + log_ratio, there)


def _difference(group: _Group) -> Step:
    """Some parameters move by the difference of two earlier draws (ter Braak & Vrugt 2008). It needs no fit."""
    earlier, groups, ndim = group.tuning.earlier_draws[group.chains], group.groups, group.ndim
    chance, order = group.uniform("choices", 4), group.uniform("subset", ndim)
    chain, picks = np.arange(len(earlier))[:, None], (chance[..., :2] * earlier.shape[1]).astype(int)
    step = earlier[chain, picks[..., 0]] - earlier[chain, picks[..., 1]]

    # Subsets run from one parameter to all, evenly in the log of their size. Half are the user's groups, if any.
    moved = order <= np.maximum(2 * (2.0 * ndim) ** -chance[..., 2:3], order.min(-1, keepdims=True))
    if len(groups):
        pick = (2 * len(groups) * chance[..., 3]).astype(int)
        moved = np.where((pick < len(groups))[..., None], groups[pick % len(groups)], moved)
    step *= group.size_factor()[..., None] * BEST_STEP / np.sqrt(2 * moved.sum(axis=-1, keepdims=True))
    return Step(group.x + step * moved)


def _relabel(group: _Group) -> Step:
    table = group.tuning.relabellings
    return Step(np.take_along_axis(group.x, table[(group.uniform("choices") * len(table)).astype(int)], axis=-1))


def _funnel(group: _Group) -> Step:
    funnels, random = group.tuning.funnels, group.walkers.random
    funnel = funnels[random.shared("funnel").integers(len(funnels))]
    u, here = group.space.forward(group.x)
    new, log_jacobian = funnel.moved(u, group.walkers.by_row(random.normal("rise")) * group.size_factor())
    x, there = group.space.backward(new)
    return Step(x, here + log_jacobian, there)


MOVES = (_independent, _crank_nicolson, _random_walk, _pairs, _difference, _relabel, _funnel)
