"""Moves of the components of one kind, given all the rest (Green 1995; Richardson & Green 1997).

The posterior is a density of ordered lists, the same for every order. So a birth puts its component in a slot chosen
at random, which is what lets a death choose any.
"""

from dataclasses import dataclass
from math import lgamma, log, pi
from typing import NamedTuple

import numpy as np

from ptmpi.components.blocks import Block, Slots, within_half_a_turn, wrapped
from ptmpi.components.density import ComponentDensity
from ptmpi.components.normals import Chains, normalised, pick
from ptmpi.core.points import Walkers
from ptmpi.kernels.metropolis import Offer

PRIOR_BIRTHS = 0.2
# The size of a Crank-Nicolson move is the tuned one times e^-2 to e.
LOG_SIZE_RANGE = -2.0, 1.0
# A random walk's steps are from 1 to 10⁻⁵ times the prior's width, mostly near the top.
WALK_DECADES = 5
# The two halves of a split differ by a Student-t variable, this many times as wide as the term that they lie in.
SPLIT_DOF, SPLIT_WIDTH = 2.0, 3.0
# The standard deviation of the log of the factor by which a cancelling pair is drawn apart.
STRETCH = 0.5


class Amplitude(NamedTuple):
    """A field that adds: two like components with amplitudes a and b have the effect of one with a + b.

    With a `base`, the field is the logarithm of the amplitude, and `base` is the natural log of its base.
    `phase` is a periodic field in which half a turn changes the amplitude's sign.
    """

    field: int
    base: float = 0.0
    phase: int | None = None

    def is_signed(self, block: Block) -> bool:
        return not self.base and block.prior.low[self.field] < 0 < block.prior.high[self.field]

    def may_cancel(self, block: Block) -> bool:
        return self.phase is not None or self.is_signed(block)

    def of(self, values: np.ndarray) -> np.ndarray:
        return np.exp(self.base * values[..., self.field]) if self.base else values[..., self.field]

    def given(self, values: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[:, self.field] = np.log(amplitude) / self.base if self.base else amplitude
        return values

    def log_jacobian(self, block: Block, values: np.ndarray) -> np.ndarray:
        """From the fields to the amplitude and the other fields' coordinates."""
        own = block.fields[self.field].forward(values[:, [self.field]])[1]
        return block.forward(values)[1] - own + (np.log(self.base * self.of(values)) if self.base else 0.0)


@dataclass
class Turn:
    """The cold or the hot walkers of a rank, and the block that they move in this scan."""

    walkers: Walkers
    block: Block
    density: ComponentDensity
    # By chain. Below 1 it is the step of one component; above, the number of components that are drawn afresh.
    sizes: np.ndarray
    amplitude: Amplitude | None

    def chains(self, rows: np.ndarray | slice = slice(None)) -> Chains:
        chain = self.walkers.chain
        return int(chain[0]) if chain[0] == chain[-1] else chain[rows]

    def terms_at(self, u: np.ndarray, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The terms' responsibilities for components of the walkers `rows`, and the log density of components."""
        chain = self.chains(rows)
        return normalised(self.density.normals.log_densities(u, chain) + self.density.log_weight[chain])

    def offer(self, slots: Slots, log_ratio: np.ndarray, possible: np.ndarray) -> Offer:
        """An impossible move offers no point, and costs no call."""
        x = self.block.write(self.walkers.x, slots)
        x[~possible] = np.nan
        return Offer(x, log_ratio)


def _any_of(count: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    return (uniform * count).astype(int)


def _newborn(turn: Turn, label: str = "") -> np.ndarray:
    """The ordinary parameters have no prior of their own to draw from, but their mixture has a term as broad."""
    walkers, block, normals, chain = turn.walkers, turn.block, turn.density.normals, turn.chains()
    source, choice = walkers.random.uniform(f"newborn{label}", 2).T
    term = pick(turn.density.birth_share[chain], choice)
    deviation = normals.correlated(walkers.random.normal(f"newborn noise{label}", block.ndim), term, chain)
    learned = block.backward(normals.mean_of(term, chain) + within_half_a_turn(deviation, block.period))[0]
    if not block.kind:
        return learned
    from_prior = block.prior.draw(walkers.layout.walkers, walkers.random.shared(f"prior births{label}"))[walkers.index]
    return np.where(source[:, None] < PRIOR_BIRTHS, from_prior, learned)


def log_birth_density(turn: Turn, values: np.ndarray) -> np.ndarray:
    block, density, chain = turn.block, turn.density, turn.chains()
    u, log_jacobian = block.forward(values)
    learned = normalised(density.normals.log_densities(u, chain) + np.log(density.birth_share[chain]))[1]
    if not block.kind:
        return learned + log_jacobian
    prior = block.prior.log_density(values)
    return np.logaddexp(log(PRIOR_BIRTHS) + prior, log(1 - PRIOR_BIRTHS) + learned + log_jacobian)


def _turnover_of(turn: Turn, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    shares = turn.terms_at(turn.block.forward(values)[0], rows)[0]
    return (shares * turn.density.turnover[turn.chains(rows)]).sum(axis=1)


def _turnover(turn: Turn, slots: Slots) -> np.ndarray:
    """The rates at which components are chosen to die, as (walker, slot)."""
    rows, used = slots.used.nonzero()
    rates = np.zeros(slots.values.shape[:2])
    rates[rows, used] = _turnover_of(turn, slots.values[rows, used], rows)
    return rates


def _log_chance(weights: np.ndarray, slot: np.ndarray) -> np.ndarray:
    return np.log(weights[np.arange(len(slot)), slot] / weights.cumsum(axis=1)[:, -1])


def birth_or_death(turn: Turn) -> Offer:
    """Births compete with each component's death by their rates, b and dᵢ, as in the process of Stephens (2000).

    With R the sum of a state's rates and g the birth density, a birth to k components has the ratio
    k (d / R after) / (g b / R before), where d and g are the newborn's.
    """
    block, slots = turn.block, turn.block.read(turn.walkers.x, room=1)
    direction, choice = turn.walkers.random.uniform("choices", 2).T
    rates, birth_rate = _turnover(turn, slots), turn.density.birth_rate[turn.chains()]

    def total_rate(count: np.ndarray, of_deaths: np.ndarray) -> np.ndarray:
        return birth_rate * (count < block.most) + of_deaths * (count > block.least)

    deaths = rates.cumsum(axis=1)[:, -1]
    born = direction * total_rate(slots.count, deaths) < birth_rate * (slots.count < block.most)
    slot = np.where(born, _any_of(slots.count + 1, choice), pick(rates, choice)) % rates.shape[1]
    component = np.where(born[:, None], _newborn(turn), slots.at(slot))
    rate, count = _turnover_of(turn, component), slots.count + born
    before = total_rate(count - 1, np.where(born, deaths, np.maximum(deaths - rate, 0)))
    after = total_rate(count, np.where(born, deaths + rate, deaths))
    log_ratio = np.log(count * rate * before / (birth_rate * after)) - log_birth_density(turn, component)
    slots.insert(born, slot, component)
    slots.remove(~born, slot)
    return turn.offer(slots, np.where(born, log_ratio, -log_ratio), np.isfinite(log_ratio))


def replacement(turn: Turn) -> Offer:
    """A death and a birth at once, which carries a component between aliases, or ordinary parameters between modes."""
    slots = turn.block.read(turn.walkers.x)
    weights, new = _turnover(turn, slots), _newborn(turn)
    slot = pick(weights, turn.walkers.random.uniform("choices"))
    log_ratio = log_birth_density(turn, slots.at(slot)) - log_birth_density(turn, new) - _log_chance(weights, slot)
    slots.put(slots.count > 0, slot, new)
    weights[np.arange(len(slot)), slot] = _turnover_of(turn, new)
    return turn.offer(slots, log_ratio + _log_chance(weights, slot), slots.count > 0)


def exchange(first: Turn, second: Turn) -> Offer:
    """A death of one kind and a birth of another at once, in either direction.

    Both choose their slot at random, so the ratio is that of the birth densities: the dead component's over the new.
    """
    walkers = first.walkers
    direction, *choices = walkers.random.uniform("choices", 3).T
    x, log_ratio, possible = walkers.x, np.zeros(len(walkers)), np.ones(len(walkers), bool)
    for turn, born, choice in zip((first, second), (direction < 0.5, direction >= 0.5), choices, strict=True):
        block, slots = turn.block, turn.block.read(walkers.x, room=1)
        possible &= np.where(born, slots.count < block.most, slots.count > block.least)
        slot = _any_of(slots.count + born, choice) % slots.values.shape[1]
        component = np.where(born[:, None], _newborn(turn, f" {block.count_column}"), slots.at(slot))
        log_ratio += np.where(born, -1, 1) * log_birth_density(turn, component)
        slots.insert(born & possible, slot, component)
        slots.remove(~born & possible, slot)
        x = block.write(x, slots)
    x[~possible] = np.nan
    return Offer(x, log_ratio)


def crank_nicolson(turn: Turn) -> Offer:
    """Some components each pick a term by its responsibility, and take a step that leaves that term invariant."""
    walkers, block, normals = turn.walkers, turn.block, turn.density.normals
    slots, (low, high) = block.read(walkers.x), LOG_SIZE_RANGE
    spread, first = walkers.random.uniform("choices", 2).T
    size = turn.sizes[walkers.chain] * np.exp(low + (high - low) * spread)
    reach = min(block.most, int(turn.sizes.max() * np.exp(high)) + 1)
    rows, nth = (np.arange(reach) < np.minimum(np.maximum(size.astype(int), 1), slots.count)[:, None]).nonzero()
    slot, chain = (_any_of(slots.count, first)[rows] + nth) % slots.count[rows], turn.chains(rows)

    u, log_jacobian = block.forward(slots.values[rows, slot])
    shares, here = turn.terms_at(u, rows)
    term = pick(shares, walkers.random.uniform("term", reach)[rows, nth])
    mean, step = normals.mean_of(term, chain), np.minimum(size, 1)[rows, None]
    noise = normals.correlated(walkers.random.normal("noise", reach, block.ndim)[rows, nth], term, chain)
    new = mean + within_half_a_turn(np.sqrt(1 - step**2) * wrapped(u - mean, block.period) + step * noise, block.period)
    slots.values[rows, slot], new_log_jacobian = block.backward(new)
    log_ratios = here + log_jacobian - turn.terms_at(new, rows)[1] - new_log_jacobian
    return turn.offer(slots, np.bincount(rows, log_ratios, len(walkers)), slots.count > 0)


def random_walk(turn: Turn) -> Offer:
    """One field of one component takes a step of any size. It needs no fit."""
    walkers, block, slots = turn.walkers, turn.block, turn.block.read(turn.walkers.x)
    which, field, size = walkers.random.uniform("choices", 3).T
    slot = _any_of(slots.count, which)
    u, here = block.forward(slots.at(slot))
    step = walkers.random.normal("noise") * 10 ** (-WALK_DECADES * size**2)
    u[np.arange(len(u)), (field * block.ndim).astype(int)] += step
    new, there = block.backward(u)
    slots.put(slots.count > 0, slot, new)
    return turn.offer(slots, here - there, slots.count > 0)


class _Halves:
    """How far apart the two halves of a split component lie, in all fields but the amplitude."""

    def __init__(self, turn: Turn, u: np.ndarray, amplitude: Amplitude) -> None:
        shares, chain = turn.terms_at(u)[0], turn.chains()
        self.fields = np.delete(np.arange(turn.block.ndim), amplitude.field)
        self.width = np.ones(u.shape)
        for field in self.fields:
            self.width[:, field] = SPLIT_WIDTH * np.exp((shares * turn.density.log_sd[field][chain]).sum(axis=1))

    def log_density(self, gap: np.ndarray) -> np.ndarray:
        """Of differences (walker, slot, field)."""
        ndim, squares, log_volume = len(self.fields), np.zeros(gap.shape[:2]), np.zeros((len(gap), 1))
        for field in self.fields:
            squares += (gap[..., field] / self.width[:, field, None]) ** 2
            log_volume += np.log(self.width[:, field, None])
        constant = lgamma((SPLIT_DOF + ndim) / 2) - lgamma(SPLIT_DOF / 2) - ndim / 2 * log(SPLIT_DOF * pi)
        return constant - log_volume - (SPLIT_DOF + ndim) / 2 * np.log1p(squares / SPLIT_DOF)


def _coordinates(block: Block, slots: Slots) -> np.ndarray:
    every = np.full(slots.values.shape, np.nan)
    every[slots.used] = block.forward(slots.values[slots.used])[0]
    return every


def split_or_merge(turn: Turn) -> Offer:
    """A component of amplitude a becomes two of amplitudes wa and (1 - w)a, whose weighted mean is where it was.

    A merge takes any component, and a partner for it by their nearness. w is uniform on (0, 1); but if amplitudes have
    both signs, it is a Cauchy variable with those quartiles, so that two which partly cancel can be made and merged.
    """
    walkers, block, amplitude = turn.walkers, turn.block, turn.amplitude
    assert amplitude is not None
    slots, rows = block.read(walkers.x, room=1), np.arange(len(walkers))
    direction, which, choice, share = walkers.random.uniform("choices", 4).T
    signed = amplitude.is_signed(block)
    share = (1 + np.tan(pi * (share - 0.5))) / 2 if signed else share
    splits = (direction < 0.5) & (slots.count > 0) & (slots.count < block.most)
    merges = (direction >= 0.5) & (slots.count > max(block.least, 1))

    def component(u: np.ndarray, size: np.ndarray) -> np.ndarray:
        return amplitude.given(block.backward(u)[0], size)

    first, second = _any_of(slots.count, which), _any_of(slots.count + splits, choice)
    whole = slots.at(first)
    u, size = block.forward(whole)[0], amplitude.of(whole)
    gap = walkers.random.normal("noise", block.ndim) * _Halves(turn, u, amplitude).width
    gap *= np.sqrt(SPLIT_DOF / walkers.random.chi_square("tail", SPLIT_DOF))[:, None]
    gap[:, amplitude.field] = 0
    gap = within_half_a_turn(gap, block.period)
    slots.put(splits, first, component(u + (1 - share[:, None]) * gap, share * size))
    displaced = np.where(splits & (first == second), slots.count, first)
    slots.insert(splits, second, component(u - share[:, None] * gap, (1 - share) * size))
    first = displaced

    # All walkers now hold the two halves, and the split's ratio is found from those.
    every = _coordinates(block, slots)
    gaps = wrapped(every[rows, first, None] - every, block.period)
    nearness = np.where(slots.used, np.exp(_Halves(turn, every[rows, first], amplitude).log_density(gaps)), 0)
    nearness[rows, first] = 0
    second = np.where(splits, second, pick(nearness, choice))
    halves, gap = (slots.at(first), slots.at(second)), gaps[rows, second]
    sizes = amplitude.of(halves[0]), amplitude.of(halves[1])
    size = sizes[0] + sizes[1]
    share = sizes[0] / size
    merged = component(every[rows, second] + share[:, None] * gap, size)

    log_ratio = np.log((slots.count - 1) * np.abs(size)) + _log_chance(nearness, second)
    log_ratio -= _Halves(turn, block.forward(merged)[0], amplitude).log_density(gap[:, None])[:, 0]
    log_ratio += amplitude.log_jacobian(block, merged) - sum(amplitude.log_jacobian(block, half) for half in halves)
    log_ratio += np.log(pi / 2 * (1 + (2 * share - 1) ** 2)) if signed else 0
    possible = (splits | merges) & (signed | (share > 0) & (share < 1))
    slots.put(merges, first, merged)
    slots.remove(merges, second)
    return turn.offer(slots, np.where(splits, log_ratio, -log_ratio), possible)


class _Partners:
    """For one component of each walker, the others as partners that cancel it. Arrays are (walker, slot)."""

    def __init__(self, turn: Turn, slots: Slots, first: np.ndarray, amplitude: Amplitude) -> None:
        block, rows = turn.block, np.arange(len(first))
        self.u, self.sizes = _coordinates(block, slots), amplitude.of(slots.values)
        own, own_size = self.u[rows, first], self.sizes[rows, first, None]
        self.gaps, self.signs = own[:, None] - self.u, np.ones(self.sizes.shape)
        if amplitude.phase is not None:
            # A partner of the same sign cancels from half a turn away.
            self.signs = np.where(own_size * self.sizes > 0, -1.0, 1.0)
            self.gaps[..., amplitude.phase] += (self.signs < 0) * block.period[amplitude.phase] / 2
        wrapped(self.gaps, block.period)
        nearness = np.exp(_Halves(turn, own, amplitude).log_density(self.gaps))
        self.weights = np.fmax(-np.sign(own_size) * self.signs * self.sizes * nearness, 0)
        self.weights[rows, first] = 0


def stretch_pair(turn: Turn) -> Offer:
    """Two components that nearly cancel are drawn apart by a factor λ, as their amplitudes S ± D become S ± D / λ.

    To first order their effect depends only on S, and on D times their distance. So they lie on a long, curved ridge,
    along which neither can move alone. The Jacobian is λ for each field but the amplitude, which has 1 / λ.
    """
    walkers, block, amplitude = turn.walkers, turn.block, turn.amplitude
    assert amplitude is not None
    slots, rows = block.read(walkers.x), np.arange(len(walkers))
    which, choice = walkers.random.uniform("choices", 2).T
    first = pick(np.nan_to_num(np.abs(amplitude.of(slots.values))), which)
    partners = _Partners(turn, slots, first, amplitude)
    second = pick(partners.weights, choice)

    def log_density(partners: _Partners) -> np.ndarray:
        """Of choosing this pair, less the Jacobian of the coordinates in which it moves."""
        chance = _log_chance(np.nan_to_num(np.abs(partners.sizes)), first) + _log_chance(partners.weights, second)
        return chance - sum(amplitude.log_jacobian(block, slots.at(slot)) for slot in (first, second))

    here, factor = log_density(partners), np.exp(STRETCH * walkers.random.normal("noise"))
    gap, sign = partners.gaps[rows, second], partners.signs[rows, second]
    gap[:, amplitude.field] = 0
    shift = (within_half_a_turn(factor[:, None] * gap, block.period) - gap) / 2
    sizes = partners.sizes[rows, first], partners.sizes[rows, second]
    growth = (sizes[0] - sign * sizes[1]) / 2 * (1 / factor - 1)
    new_sizes = sizes[0] + growth, sizes[1] - sign * growth
    possible = np.isfinite(here) & (sizes[0] * new_sizes[0] > 0) & (sizes[1] * new_sizes[1] > 0)
    for slot, step, size in zip((first, second), (shift, -shift), new_sizes, strict=True):
        slots.put(possible, slot, amplitude.given(block.backward(partners.u[rows, slot] + step)[0], size))
    there = log_density(_Partners(turn, slots, first, amplitude))
    return turn.offer(slots, there - here + (block.ndim - 2) * np.log(factor), possible)
