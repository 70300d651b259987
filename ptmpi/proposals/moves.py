"""The moves of `auto`. In a scan, the cold walkers all make one kind of move, and so do the hot ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ptmpi.core.points import Walkers
from ptmpi.core.saved import rebuilt
from ptmpi.kernels.base import take_turns
from ptmpi.kernels.chart import Chart
from ptmpi.kernels.metropolis import Offer, Proposal
from ptmpi.model import Model
from ptmpi.model.names import mask_of
from ptmpi.proposals.bend import Bend
from ptmpi.proposals.blocks import UNIFORMS, Blocks, paired, unpaired
from ptmpi.proposals.margins import Margins
from ptmpi.proposals.mixture import AlignedMixture, DenseMixture, Mixture, choose, log_sum_exp
from ptmpi.proposals.warp import Warp
from ptmpi.storage.info import PRIOR_MOVE

INDEPENDENT, CRANK_NICOLSON, RANDOM_WALK, BLOCKS, DIFFERENCE, SCOUTED, RELABEL, NECK, PRIOR = range(9)
GROUPS = {"cold": slice(1), "hot": slice(1, None)}


def of_chains(arrays: dict[str, Any], chains: slice) -> dict[str, Any]:
    """Some chains' part of arrays, or of dicts of arrays, that are stacked by chain."""
    return {name: of_chains(item, chains) if isinstance(item, dict) else item[chains] for name, item in arrays.items()}


class Step(NamedTuple):
    """Positions as (row, replica, d), and two terms whose difference is the log proposal ratio."""

    x: np.ndarray
    here: np.ndarray | float = 0.0
    there: np.ndarray | float = 0.0


class FittedMoves(Proposal):
    """`state` holds a dict for the cold chain and one for the hot chains, as `FitTuner` makes them."""

    moves = (
        *("independent", "Crank-Nicolson", "random walk", "blocks"),
        *("difference", "scouted", "relabel", "neck", PRIOR_MOVE),
    )
    weighs_draws = True

    def __init__(self, groups: Sequence[Sequence[str]] = ()) -> None:
        self._group_names = groups

    def bind(self, model: Model) -> None:
        self.model, self.chart = model, Chart(model)
        self.groups = np.array([mask_of(group, model.names, "groups") for group in self._group_names])

    def propose(self, walkers: Walkers) -> Offer:
        x, log_ratio = np.empty(walkers.x.shape), np.empty(len(walkers))
        moves, log_densities = np.empty(len(walkers), int), None
        cold = len(walkers.cold)
        for name, group, rows in (("cold", walkers.cold, slice(cold)), ("hot", walkers.hot, slice(cold, None))):
            if not len(group):
                continue
            state = self.state[name]
            moves[rows] = move = take_turns(state["weights"], group.random.source.scan)
            step = MOVES[move](_Group(self, group, state))
            x[rows], log_ratio[rows] = step.x.reshape(group.x.shape), np.ravel(step.here - step.there)
            if name == "cold" and move == INDEPENDENT:
                log_densities = np.full((len(walkers), 2), np.nan)
                # NaN marks a point that the warp cannot reach: one that is never proposed, or has no posterior.
                log_densities[rows] = np.fmax(np.column_stack([np.ravel(step.here), np.ravel(step.there)]), -1e300)
        if walkers.rows.stop == walkers.layout.rows:
            hottest = slice(-walkers.layout.replicas, None)
            x[hottest] = self.model.draw_prior(walkers.layout.replicas, walkers.random.shared("prior"))
            log_ratio[hottest], moves[hottest] = walkers.log_prior[hottest] - self.model.log_prior(x[hottest]), PRIOR
        return Offer(x, log_ratio, moves, log_densities)


class _Group:
    """The cold or the hot walkers of a rank, with their chains' part of the fit, for one scan."""

    def __init__(self, proposal: FittedMoves, walkers: Walkers, state: dict[str, Any]) -> None:
        self.proposal, self.walkers, self.state, self.random = proposal, walkers, state, walkers.random
        self.chains = slice(max(walkers.chain[0] - 1, 0), max(walkers.chain[-1], 1))
        self.x, self.ndim = walkers.by_row(walkers.x), walkers.ndim
        self.cut = state["cut"][self.chains]

    def mixture(self, arrays: dict[str, Any]) -> Mixture:
        frames, mine = self.proposal.state.get("frames"), of_chains(arrays, self.chains)
        return rebuilt(AlignedMixture, mine | frames) if frames else rebuilt(DenseMixture, mine)

    def fit(self, island: dict[str, Any] | None = None) -> tuple[Mixture, Warp]:
        state = island or self.state
        margins, bend = of_chains(state["margins"], self.chains), of_chains(state["bend"], self.chains)
        warp = Warp(rebuilt(Margins, margins) if margins else None, rebuilt(Bend, bend) if bend else None)
        return self.mixture(state["mixture"]), warp

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        return self.walkers.by_row(self.random.uniform(purpose, *shape))

    def noise(self) -> np.ndarray:
        return self.walkers.by_row(self.random.normal("noise", self.ndim))

    def chi_square(self, dof: float) -> np.ndarray:
        return self.walkers.by_row(self.random.chi_square("tail", dof))

    def student_noise(self, mixture: Mixture) -> np.ndarray:
        dof = float(mixture.dof[0])
        return self.noise() * np.sqrt(dof / self.chi_square(dof))[..., None]

    def forward(self, warp: Warp) -> tuple[np.ndarray, np.ndarray | float]:
        u, log_jacobian = self.proposal.chart.forward(self.x, self.cut)
        z, warping = warp.forward(u)
        return z, log_jacobian + warping

    def backward(self, z: np.ndarray, warp: Warp) -> tuple[np.ndarray, np.ndarray | float]:
        u, warping = warp.backward(z)
        x, log_jacobian = self.proposal.chart.backward(u, self.cut)
        return x, log_jacobian + warping


def _draw_afresh(group: _Group, mixture: Mixture, warp: Warp) -> Step:
    z, here = group.forward(warp)
    new = mixture.drawn(group.uniform("component"), group.student_noise(mixture))
    x, there = group.backward(new, warp)
    return Step(x, here + mixture.log_density(z), there + mixture.log_density(new))


def _draw_from_islands(group: _Group) -> Step:
    """From one of the islands or the whole fit. Any of them could have offered either point, so all count."""
    chart, islands, weights = group.proposal.chart, group.state["islands"], group.state["island_weights"]
    fits = [*(group.fit(islands[str(k)]) for k in range(len(islands))), group.fit()]
    u, here = chart.forward(group.x, group.cut)
    chance, noise = group.uniform("choices", 2), group.student_noise(fits[0][0])
    offers = [warp.backward(mixture.drawn(chance[..., 0], noise))[0] for mixture, warp in fits]
    new = np.choose(choose(weights.cumsum(), chance[..., 1])[..., None], offers)

    both, terms = np.concatenate([u, new], axis=1), []
    for (mixture, warp), weight in zip(fits, weights, strict=True):
        z, log_jacobian = warp.forward(both)
        terms.append(np.fmax(np.log(weight) + mixture.log_density(z) + log_jacobian, -np.inf))
    at_old, at_new = np.split(log_sum_exp(np.stack(terms, axis=-1)), 2, axis=1)
    x, there = chart.backward(new, group.cut)
    return Step(x, here + at_old, there + at_new)


def _independent(group: _Group) -> Step:
    return _draw_from_islands(group) if "islands" in group.state else _draw_afresh(group, *group.fit())


def _scouted(group: _Group) -> Step:
    """A draw from the scouts' modes, which keeps open the way to any mode that the fit has dropped."""
    return _draw_afresh(group, group.mixture(group.state["scouted"]), Warp())


def _crank_nicolson(group: _Group) -> Step:
    """A step that is reversible for the mixture: the component and its t scale are drawn given the point."""
    mixture, warp = group.fit()
    dof, (z, here) = float(mixture.dof[0]), group.forward(warp)
    distances = mixture.distances(z)
    terms = mixture.log_terms(distances)
    density, chance = log_sum_exp(terms), group.uniform("choices", 2)
    component = choose(np.exp(terms - density[..., None]).cumsum(axis=-1), chance[..., 0])
    distance = np.take_along_axis(distances, component[..., None], -1)[..., 0]
    scale = np.sqrt((dof + distance) / group.chi_square(dof + group.ndim))

    size = np.minimum(group.state["crank_step"][group.chains, None] * np.exp(chance[..., 1] - 0.5), 1)
    mean, noise = mixture.mean_of(component), group.noise() * (size * scale)[..., None]
    new = mean + np.sqrt(1 - size**2)[..., None] * (z - mean) + mixture.coloured(noise, component)
    x, there = group.backward(new, warp)
    return Step(x, here + density, there + mixture.log_density(new))


def _random_walk(group: _Group) -> Step:
    """Symmetric steps over a wide spread of sizes, which work however wrong the fit is."""
    mixture, warp = group.fit()
    (z, here), chance = group.forward(warp), group.uniform("choices", 2)
    component = choose(mixture.cumulative_weight, chance[..., 0])
    size = group.state["walk_step"][group.chains, None] * np.exp(1 - 5 * chance[..., 1] ** 2)
    x, there = group.backward(z + mixture.coloured(group.noise() * size[..., None], component), warp)
    return Step(x, here, there)


def _blocks(group: _Group) -> Step:
    chart, pairs = group.proposal.chart, group.proposal.state["pairs"]
    (u, here), order = chart.forward(group.x), group.uniform("subset", len(pairs))
    chosen = order <= np.maximum(group.state["block_share"][group.chains, None, None], order.min(-1, keepdims=True))
    new, log_ratio = rebuilt(Blocks, of_chains(group.state["blocks"], group.chains)).redrawn(
        paired(u, pairs), chosen, group.uniform("cell", len(pairs), UNIFORMS)
    )
    x, there = chart.backward(unpaired(new, pairs, group.ndim))
    return Step(x, here + log_ratio, there)


def _difference(group: _Group) -> Step:
    """Some parameters move by the difference of two earlier draws (ter Braak & Vrugt 2008). It needs no fit."""
    archive, groups, ndim = group.state["archive"][group.chains], group.proposal.groups, group.ndim
    chance, order = group.uniform("choices", 6), group.uniform("subset", ndim)
    chain, picks = np.arange(len(archive))[:, None], (chance[..., :2] * archive.shape[1]).astype(int)
    step = archive[chain, picks[..., 0]] - archive[chain, picks[..., 1]]

    # Subsets run from one parameter to all, evenly in the log of their size.
    moved = order <= np.maximum(np.exp(-np.log(ndim) * (1.2 * chance[..., 2:3] - 0.2)), order.min(-1, keepdims=True))
    if len(groups):
        pick = (2 * len(groups) * chance[..., 3]).astype(int)
        moved = np.where((pick < len(groups))[..., None], groups[pick % len(groups)], moved)
    kind, spread = chance[..., 4:5], np.exp(0.7 - 5 * chance[..., 5:6] ** 2)
    # A whole difference can carry a walker between modes; a step on the prior's scale can leave the archive's span.
    step *= np.where(kind < 0.2, 1, spread * 1.7 / np.sqrt(moved.sum(axis=-1, keepdims=True)))
    step = np.where(kind > 0.9, group.noise() * spread**3 * group.proposal.state["prior_spread"] / 4, step)
    return Step(group.x + step * moved)


def _relabel(group: _Group) -> Step:
    table = group.proposal.state["relabellings"]
    return Step(np.take_along_axis(group.x, table[(group.uniform("choices") * len(table)).astype(int)], axis=-1))


def _neck(group: _Group) -> Step:
    necks, chart = group.proposal.state["necks"], group.proposal.chart
    neck = necks[group.random.shared("neck").integers(len(necks))]
    u, here = chart.forward(group.x)
    rise = group.walkers.by_row(group.random.normal("rise")) * np.exp(1.2 - 3 * group.uniform("choices") ** 2)
    new, log_jacobian = neck.moved(u, rise)
    x, there = chart.backward(new)
    return Step(x, here + log_jacobian, there)


MOVES = (_independent, _crank_nicolson, _random_walk, _blocks, _difference, _scouted, _relabel, _neck)
